"""Packing: copies of the factors of a matrix product, in the order in which its micro-kernel reads them."""

from typing import Any, NamedTuple

from ....compiler.plan.kernels import MOST_PANEL_DEPTH, PACKED_ROWS
from . import bfloat16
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
    """What it writes has a word for each step of the depth, or with ``pairs`` one for every two."""

    def __init__(self, frame: Frame, lanes: int, rounds: bool, pairs: bool) -> None:
        self.frame, self.lanes, self.rounds, self.pairs = frame, lanes, rounds, pairs
        self.steps_in_a_word, self.lines_in_a_vector = 1 + pairs, lanes

    def words(self, depth: Value) -> Value:
        return (depth + 1) >> 1 if self.pairs else depth

    def whole_words(self, depth: Value) -> tuple[Value, Value | None]:
        """Those of the left factor that can be read without a mask, and the steps after them, if there can be any."""
        return self.words(depth), None

    def spread(self, line: Buffer, word: Value, steps: Value | None) -> Value:
        """A word of the left factor, for each line of a vector."""
        return line.load(word).splat(self.lanes)

    def panel(self, source: Factor, target: Factor, depth: Value, lines: Value, masks: list[Value | None]) -> None:
        """Lines side by side, a vector of them for each of the ``masks``. Only so many ``lines`` are there to read."""
        frame, lanes = self.frame, self.lanes
        if source.is_along_depth:
            with frame.loop(0, lanes * len(masks), lanes) as line, frame.loop(0, self.words(depth), lanes) as word:
                # Lines past the last repeat it; their results are never stored.
                square = [self._along(source.at(0, at_most(line + i, lines - 1)), word, depth) for i in range(lanes)]
                for i, vector in enumerate(interleaved(square, lanes.bit_length() - 1)):
                    target.at(word + i, line).memory.store(0, vector)
            return
        with frame.loop(0, self.words(depth)) as word:
            for first, mask in zip(range(0, lanes * len(masks), lanes), masks):
                target.at(word, first).memory.store(0, self._across(source.at(0, first), word, depth, mask))

    def in_own_order(self, source: Factor, room: Buffer, depth: Value, lines: Value) -> Factor:
        frame, lanes, words = self.frame, self.lanes, self.words(depth)
        if source.is_along_depth:
            target = Factor(room, 1, MOST_PANEL_DEPTH // self.steps_in_a_word)
            with frame.loop(0, lines) as line, frame.loop(0, words, lanes) as word:
                target.at(word, line).memory.store(0, self._along(source.at(0, line), word, depth))
            return target
        target = Factor(room, PACKED_ROWS, 1)
        with frame.loop(0, words) as word, frame.loop(0, lines, lanes) as line:
            mask = frame.mask(lines - line, lanes)
            target.at(word, line).memory.store(0, self._across(source.at(0, line), word, depth, mask))
        return target

    def _along(self, line: Factor, word: Value, depth: Value) -> Value:
        """A vector of one line's words."""
        step, steps = word * self.steps_in_a_word, self.lanes * self.steps_in_a_word
        vector = line.memory.load(step, steps, self.frame.mask(depth - step, steps))
        return bfloat16.neighbours_paired(vector) if self.pairs else self._rounded(vector)

    def _across(self, source: Factor, word: Value, depth: Value, mask: Value | None) -> Value:
        """One word of each of a vector of lines."""
        index = 0 if source.has_consecutive_lines else self.frame.number(range(self.lanes)) * source.across

        def load(step: Value) -> Value:
            return source.at(step, 0).memory.load(index, self.lanes, mask)

        if not self.pairs:
            return self._rounded(load(word))
        second = 2 * word + 1
        return bfloat16.paired(load(2 * word), (second < depth).select(load(at_most(second, depth - 1)), 0))

    def _rounded(self, vector: Value) -> Value:
        return bfloat16.rounded(vector) if self.rounds else vector
