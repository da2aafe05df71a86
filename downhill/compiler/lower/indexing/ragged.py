"""Ragged arrays: the results of a loop whose ``until`` differs for each item of a batch, or of an outer loop."""

from dataclasses import dataclass

from ...ir.builder import Builder
from ...ir.concatenate import concatenate
from ...ir.elementwise import Fn
from ...ir.nodes import Node
from ..dynamic_sizes import measured
from ..lowering import Deferred
from .selection import Index, read

_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Ragged(Deferred):
    """``values`` has the axes of ``lengths``, and then the one of which only so many entries count."""

    values: Node
    lengths: Node
    last: Node  # The last entry that counts.
    least: int  # No length is less.

    def settled(self, build: Builder) -> Node:
        first = build.arrange(self.lengths, [])
        length = build.length(measured(build, first))
        message = "the loops of a batch end at different steps, so their results are no array; take each one's last"
        build.check(build.compare(Fn.EQUAL, self.lengths, first), ValueError, message)
        return read(build, self.values, [*[_ALL] * len(self.lengths.shape), slice(length)])

    def read(self, build: Builder, index: Index) -> "Node | Ragged | None":
        """The last entries, or all but the first few. For another index, None."""
        axis = len(self.lengths.shape)
        if len(index) <= axis or any(each != _ALL for each in index[:axis]):
            return None
        entry, rest = index[axis], index[axis + 1 :]
        if not all(isinstance(each, slice | int) for each in rest):
            return None
        last = read(build, self.last, [*index[:axis], *rest])
        if not isinstance(entry, slice):
            return last if entry == -1 else None
        if (entry.stop, entry.step) != (None, None) or entry.start not in range(self.least):
            return None
        lengths = build.map(Fn.SUBTRACT, self.lengths, build.scalar(entry.start, "int64"))
        return Ragged(read(build, self.values, index), lengths, last, self.least - entry.start)

    def shape(self, build: Builder) -> Node:
        """Of one that has a single length."""
        others = (build.full(length, [1], "int64") for length in self.values.shape[1:])
        return concatenate(build, [build.reshape(self.lengths, [1]), *others], 0, "int64")
