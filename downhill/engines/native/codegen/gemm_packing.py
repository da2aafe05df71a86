"""Packing: copies of the factors of a matrix product, in the order in which its micro-kernel reads them."""

from typing import Any, NamedTuple

from .frame import Buffer, Frame
from .shuffles import interleaved
from .vector import Value


def at_most(value: Value, limit: Any) -> Value:
    return (value < limit).select(value, limit)


class Factor(NamedTuple):
    """Either factor, as lines that run along the depth: the rows of the left one, or the columns of the right."""

    memory: Buffer
    along: Any  # The stride of the depth.
    across: Any  # The stride from line to line.

    def at(self, step: Any, line: Any) -> "Factor":
        return self._replace(memory=self.memory.shifted(step * self.along + line * self.across))

    @property
    def has_consecutive_lines(self) -> bool:
        return isinstance(self.across, int) and self.across == 1

    @property
    def is_along_depth(self) -> bool:
        """Whether it can be read in vectors along the depth alone."""
        return isinstance(self.along, int) and self.along == 1 and not self.has_consecutive_lines


class Packer:
    def __init__(self, frame: Frame, lanes: int) -> None:
        self.frame, self.lanes = frame, lanes

    def panel(self, source: Factor, target: Factor, depth: Value, lines: Value, masks: list[Value | None]) -> None:
        """Lines side by side, a vector of them for each of the ``masks``. Only so many ``lines`` are there to read."""
        frame, lanes = self.frame, self.lanes
        if source.is_along_depth:
            with frame.loop(0, lanes * len(masks), lanes) as line, frame.loop(0, depth, lanes) as k:
                mask = frame.mask(depth - k, lanes)
                # Lines past the last repeat it; their results are never stored.
                square = [source.at(k, at_most(line + i, lines - 1)).memory.load(0, lanes, mask) for i in range(lanes)]
                for i, vector in enumerate(interleaved(square, lanes.bit_length() - 1)):
                    target.at(k + i, line).memory.store(0, vector)
            return
        with frame.loop(0, depth) as k:
            for first, mask in zip(range(0, lanes * len(masks), lanes), masks):
                target.at(k, first).memory.store(0, self._across(source.at(k, first), mask))

    def _across(self, source: Factor, mask: Value | None) -> Value:
        index = 0 if source.has_consecutive_lines else self.frame.number(range(self.lanes)) * source.across
        return source.memory.load(index, self.lanes, mask)
