"""NumPy's indexing, in terms of views, gathers and scatters."""

import operator
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from ...errors import ShapeMismatch, Unsupported
from ...ir.builder import Builder
from ...ir.elementwise import Fn
from ...ir.nodes import Gather, Iota, Node, Number, Scatter, Stored, dense_strides, varying_axes
from ...ir.sizes import Dim, Sizes, fixed, now
from .nonzero import true_places

# None is a new axis, and the parts of a slice are sizes.
Entry: TypeAlias = slice | Dim | Node | None
Index: TypeAlias = Sequence[Entry]
Item = TypeVar("Item")


def range_length(sizes: Sizes, start: Dim, stop: Dim, step: int) -> Dim:
    distance = sizes.maximum(0, stop - start if step > 0 else start - stop)  # One guard serves all empty ranges.
    return (distance + (abs(step) - 1)) // abs(step)


def _span(sizes: Sizes, entry: slice, length: Dim) -> tuple[Dim, Dim, int]:
    """The start, the length and the step of a slice, as ``slice.indices`` has them."""
    step = 1 if entry.step is None else fixed(entry.step)
    if not step:
        raise ShapeMismatch("the step of a slice is zero")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def bound(given: Dim | None, default: Dim) -> Dim:
        if given is None:
            return default
        return sizes.maximum(given + length, low) if sizes.holds(operator.lt, given, 0) else sizes.minimum(given, high)

    start = bound(entry.start, low if step > 0 else high)
    return start, range_length(sizes, start, bound(entry.stop, high if step > 0 else low), step), step


def _position(sizes: Sizes, index: Dim, length: Dim) -> Dim:
    place = index + length if sizes.holds(operator.lt, index, 0) else index
    if not (sizes.holds(operator.ge, place, 0) and sizes.holds(operator.lt, place, length)):
        raise IndexError(f"the index {index} is out of bounds for an axis of length {length}")
    return place


def constant_mask(entry: Node) -> np.ndarray | None:
    base, shape = entry.base, [now(length) for length in entry.shape]
    if isinstance(base, Number) and set(entry.shape) == {1}:
        return np.full(shape, base.value)
    is_whole = entry.strides == dense_strides(entry.shape) and entry.offset == 0
    return base.array.reshape(shape) if isinstance(base, Stored) and is_whole else None


def _without_masks(build: Builder, x: Node, index: Index) -> list[Entry]:
    entries: list[Entry] = []
    for entry in index:
        if not isinstance(entry, Node) or entry.dtype != "bool":
            entries.append(entry)
        elif not entry.shape:
            raise Unsupported("a mask without axes")
        else:
            for length, masked in zip(x.shape[sum(each is not None for each in entries) :], entry.shape):
                build.same(length, masked, "a boolean mask")
            mask = constant_mask(entry)
            entries += true_places(build, entry) if mask is None else map(build.constant, np.nonzero(mask))
    return entries


class Selection:
    """What an index selects from ``x``: the view after slicing, and the arrays that index its axes."""

    def __init__(self, build: Builder, x: Node, index: Index) -> None:
        self._build = build
        index = _without_masks(build, x, index)
        offset, strides = x.offset, []
        shape: list[Dim] = []
        self.arrays: dict[int, Node] = {}
        axes = iter(zip(x.shape, x.strides))
        for entry in index:
            length, stride = (1, 0) if entry is None else next(axes)
            if isinstance(entry, slice):
                start, length, step = _span(build.sizes, entry, length)
                offset, length, stride = offset + start * stride, build.length(length), stride * step
            elif isinstance(entry, Node):
                self.arrays[len(shape)] = build.cast(entry, "int64")
            elif entry is not None:
                offset += _position(build.sizes, entry, length) * stride
                continue
            shape.append(length)
            strides.append(stride)
        for length, stride in axes:
            shape.append(length)
            strides.append(stride)
        self.sliced = build.view(x.base, shape, offset, strides)
        self._plain = [axis for axis in range(len(shape)) if axis not in self.arrays]
        self.index_shape = build.common_shape([(), *(each.shape for each in self.arrays.values())], "indexing")
        # NumPy puts the indexed axes first, unless they and any integers stand together.
        advanced = [i for i, entry in enumerate(index) if entry is not None and not isinstance(entry, slice)]
        together = self.arrays and advanced[-1] - advanced[0] + 1 == len(advanced)
        self.place = min(self.arrays) if together else 0
        self.shape = tuple(self._around([shape[axis] for axis in self._plain], self.index_shape))

    def _around(self, plain: Sequence[Item], indexed: Sequence[Item]) -> list[Item]:
        return [*plain[: self.place], *indexed, *plain[self.place :]]

    def _counting_axis(self, axis: int) -> int | None:
        """The axis of the indices along which one of them counts 0, 1, 2, ... as ``arange`` does."""
        array = self._build.broadcast(self.arrays[axis], self.index_shape)
        varying = varying_axes(array)
        if isinstance(array.base, Iota) and array.offset == 0 and [array.strides[place] for place in varying] == [1]:
            return varying[0] if array.shape[varying[0]] == self.sliced.shape[axis] else None
        return None

    def _checked(self, axis: int) -> Node:
        """An index made non-negative. It is clamped too, as a kernel reports errors only when it ends."""
        build, array, length = self._build, self.arrays[axis], self.sliced.shape[axis]
        message = f"an index is out of bounds for an axis of length {now(length)}; check the labels or ids"
        if length == 0 and 0 not in self.index_shape:
            raise IndexError(message)
        if isinstance(array.base, Stored) and isinstance(length, int):
            known = array.base.array
            if known.min() >= 0 and known.max() < length:
                return build.broadcast(array, self.index_shape)
        limit, zero = build.scalar(length, "int64"), build.scalar(0, "int64")
        array = build.map(Fn.SWITCH, build.compare(Fn.LESS, array, zero), build.map(Fn.ADD, array, limit), array)
        inside = build.map(Fn.AND, build.compare(Fn.GREATER_EQUAL, array, zero), build.compare(Fn.LESS, array, limit))
        if 0 not in self.index_shape:
            build.check(inside, IndexError, message if isinstance(length, int) else "an index is out of bounds")
        return build.broadcast(build.map(Fn.SWITCH, inside, array, zero), self.index_shape)

    def addressing(self) -> list[Node]:
        """The arguments of a gather: a view with a further axis for each index that follows it."""
        build, sliced = self._build, self.sliced
        along: list[Dim] = [0] * len(self.index_shape)
        indexed = []
        for axis in self.arrays:
            if (counted := self._counting_axis(axis)) is None:
                indexed.append(axis)
            else:
                along[counted] += sliced.strides[axis]
        strides = self._around([sliced.strides[axis] for axis in self._plain], along)
        source = build.view(
            sliced.base,
            [*self.shape, *(sliced.shape[axis] for axis in indexed)],
            sliced.offset,
            [*strides, *(sliced.strides[axis] for axis in indexed)],
        )
        places = self._around([None] * len(self._plain), range(len(self.index_shape)))
        return [source, *(build.arrange(self._checked(axis), places, self.shape) for axis in indexed)]

    def as_mask(self, values: Node) -> tuple[Node, Node] | None:
        """Where each element of the view is selected and with what value, if counting indices make that plain."""
        build, shape = self._build, self.sliced.shape
        counting = {axis: place for axis in self.arrays if (place := self._counting_axis(axis)) is not None}
        axis_at = {place: axis for axis, place in counting.items()}
        counted = {axis: place for place, axis in axis_at.items()}
        if any(place not in axis_at and (length != 1 or not counted) for place, length in enumerate(self.index_shape)):
            return None
        places = [counted.get(axis) for axis in range(len(shape))]
        mask = build.full(True, shape, "bool")
        for axis in sorted(self.arrays.keys() - counted.keys()):
            index = self.arrays[axis] if axis in counting else self._checked(axis)  # The first is a diagonal.
            index = build.arrange(build.broadcast(index, self.index_shape), places, shape)
            hit = build.compare(Fn.EQUAL, build.position(shape, axis), index)
            mask = hit if mask.number is True else build.map(Fn.AND, mask, hit)
        sources = self._around(self._plain, [axis_at.get(place, -1) for place in range(len(self.index_shape))])
        return mask, build.put_back(values, sources, range(len(shape)), shape)


def read(build: Builder, x: Node, index: Index) -> Node:
    selection = Selection(build, x, index)
    if not selection.arrays:
        return selection.sliced
    args = selection.addressing()
    return args[0] if len(args) == 1 else build.add(Gather(tuple(args), selection.shape, x.dtype))


def _window(build: Builder, x: Node, index: Index) -> tuple[list[Dim], list[Dim]] | None:
    """The starts and lengths of an index that selects one solid box."""
    starts, lengths = [], []
    for entry, length in zip([*index, *[slice(None)] * len(x.shape)], x.shape):
        if entry is None or isinstance(entry, Node) or (isinstance(entry, slice) and entry.step not in (None, 1)):
            return None
        start, length, _ = (
            _span(build.sizes, entry, length)
            if isinstance(entry, slice)
            else (_position(build.sizes, entry, length), 1, 1)
        )
        starts.append(start)
        lengths.append(length)
    return starts, lengths


def write(build: Builder, x: Node, index: Index, values: Node, adds: bool) -> Node:
    """``x`` with ``values`` set or added at ``index``."""
    addresses = build.iota(x.shape, dense_strides(x.shape))
    selection = Selection(build, addresses, index)
    values = build.broadcast(build.cast(values, x.dtype), selection.shape)
    zeros = build.full(0, x.shape, x.dtype)
    if 0 in selection.shape:
        return x
    if not selection.arrays and (window := _window(build, x, index)):
        pasted = build.paste(build.reshape(values, window[1]), window[0], zeros if adds else x)
        return build.map(Fn.ADD, x, pasted) if adds else pasted
    if selection.sliced is addresses and (masked := selection.as_mask(values)):
        chosen = build.map(Fn.SWITCH, *masked, zeros if adds else x)
        return build.map(Fn.ADD, x, chosen) if adds else chosen

    def scatter(function: Fn, scattered: Node) -> Node:
        return build.add(Scatter((scattered, *selection.addressing()), x.shape, scattered.dtype, function))

    if adds:
        return build.map(Fn.ADD, x, scatter(Fn.ADD, values))
    return build.map(Fn.SWITCH, scatter(Fn.SET, build.full(True, values.shape, "bool")), scatter(Fn.SET, values), x)
