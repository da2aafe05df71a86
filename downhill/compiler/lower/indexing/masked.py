"""What a mask has selected, kept in place among what it has not, and shapes that count it.

Most uses never need the elements side by side, and then run as dense code, whatever their number.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...ir.builder import Builder
from ...ir.callback import Objects
from ...ir.concatenate import concatenate
from ...ir.elementwise import Fn
from ...ir.nodes import Node
from ..lowering import Array, Deferred, Result, sizes
from ..opaque import Opaque
from .nonzero import count_of, true_places
from .selection import read


@dataclass(frozen=True, eq=False)
class Masked(Deferred):
    """The entries of ``values`` along ``axis`` at which ``mask``, a vector, is true. The others may hold anything."""

    values: Node
    mask: Node
    axis: int = 0
    is_counting: bool = False  # They are 0, 1, 2, ...
    places_in: tuple[Node, int] | None = None  # They are where this mask is true, along this one of its axes.

    def settled(self, build: Builder) -> Node:
        (places,) = true_places(build, self.mask)
        if self.is_counting:
            return build.cast(build.position(places.shape, 0), self.values.dtype)
        return read(build, self.values, [*[slice(None)] * self.axis, places])

    def unmeasured(self, build: Builder) -> Opaque:
        axis, is_counting = self.axis, self.is_counting

        def make(objects: Objects, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
            return np.arange(mask.sum(), dtype=values.dtype) if is_counting else values.compress(mask, axis)

        return Opaque(make, tuple((build.dense(each), each.shape) for each in (self.values, self.mask)))

    def over(self, build: Builder, others: Node | float) -> Node:
        """The values, with ``others`` in the place of those that are left out."""
        mask = build.arrange(self.mask, [0 if axis == self.axis else None for axis in range(len(self.values.shape))])
        others = others if isinstance(others, Node) else build.scalar(others, self.values.dtype)
        return build.map(Fn.SWITCH, mask, self.values, others)

    def like(self, values: Node, axis: int | None = None) -> "Masked":
        return Masked(values, self.mask, self.axis if axis is None else axis)


@dataclass(frozen=True, eq=False)
class Counts(Deferred):
    """A length, or a vector of them, in which a mask stands for the number of its true elements."""

    items: np.ndarray

    def settled(self, build: Builder) -> Node:
        scalars = [count_of(build, n) if isinstance(n, Node) else build.scalar(n, "int64") for n in self.items.flat]
        pieces = [build.reshape(each, [1]) for each in scalars]
        return build.reshape(concatenate(build, pieces, 0, "int64"), self.items.shape)


@dataclass(frozen=True, eq=False)
class Postponed(Deferred):
    """An output that would cost a measure, and that is seldom read."""

    lower: Callable[[], Array]

    def settled(self, build: Builder) -> Array:
        return self.lower()


def counts(items: object) -> Counts | np.ndarray:
    array = sizes(items)
    return Counts(array) if any(isinstance(each, Node) for each in array.flat) else array


def items_of(values: Sequence[Result]) -> list[np.ndarray] | None:
    """The lengths and masks in each value, if all are shapes."""
    items = [each.items if isinstance(each, Counts) else each for each in values]
    arrays = [each for each in items if isinstance(each, np.ndarray)]
    return arrays if len(arrays) == len(values) else None


def common(values: Sequence[object]) -> Masked | None:
    """One of the selections among ``values``, if they all have one mask along one axis."""
    found = [each for each in values if isinstance(each, Masked)]
    return found[0] if len({(each.mask, each.axis) for each in found}) == 1 else None
