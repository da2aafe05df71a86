"""The IR builder: makes nodes in a normal form, and eliminates common subexpressions."""

import math
import operator
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..errors import ShapeMismatch
from .callback import Outside
from .elementwise import Fn
from .loop import Motion
from .nodes import (
    Check,
    Cumulate,
    Iota,
    Map,
    Node,
    Number,
    Paste,
    Reduce,
    SizeValue,
    Slot,
    Stored,
    View,
    Virtual,
    dense_strides,
    varying_axes,
)
from .sizes import Dim, Shape, Size, Sizes, Symbol, count, fixed, is_rows, now, steps_in, typical
from .transpose import Transpose, for_transposition

# Sums of this many terms are as accurate in float32 as NumPy's pairwise ones: along a row, and down a column.
_SHORT_ROW, _SHORT_COLUMN = 256, 16
_SHORT_LINE, _LONG_LINE, _MOST_TURNED = 7, 64, 2**15


def _best_order(shape: Shape, axes: list[int]) -> list[int]:
    """Long lines fill their vectors. An array that outgrows the cache keeps its order, to be cut in blocks."""
    lengths = [length for axis in axes if isinstance(length := shape[axis], int)]
    if len(axes) == len(lengths) == 2 and math.prod(lengths) <= _MOST_TURNED:
        return axes[::-1] if lengths[0] >= _LONG_LINE and lengths[1] <= _SHORT_LINE else axes
    return axes


def _small_table(x: Node) -> np.ndarray | None:
    """The constant matrix that ``x`` is, in either order, if it can as well be stored in the other."""
    base = x.base
    if not isinstance(base, Stored) or len(base.shape) != 2 or base.array.size > _MOST_TURNED or x.offset != 0:
        return None
    axes = [axis for axis in zip(x.shape, x.strides) if axis[0] != 1]
    return base.array.squeeze() if list(zip(base.shape, base.strides)) in (axes, axes[::-1]) else None


class Builder:
    """It returns the same node for the same computation."""

    def __init__(self) -> None:
        self.sizes, self.motion, self.outside = Sizes(), Motion(), Outside()
        self.rounds_factors = False  # Whether the matrix products that are being lowered may use bfloat16.
        self.checks: dict[Node, None] = {}
        self.equated: dict[Node, Node] = {}
        self._nodes: dict[tuple[type, tuple[Hashable, ...]], Node] = {}

    def add(self, node: Node) -> Node:
        """``node``, or the equal one that was made before."""
        if 0 in node.shape and not isinstance(node, (Slot, View)):
            return self.full(0, node.shape, node.dtype)
        # By repr, since 0.0 and -0.0 are equal but are not the same number.
        fields = (node.dtype, repr(node.value)) if isinstance(node, Number) else tuple(vars(node).values())
        return self._nodes.setdefault((type(node), fields), node)

    def equate(self, view: Node, same: Node) -> None:
        """Give ``same`` to whoever asks for a view from now on."""
        if isinstance(view, View):
            self._nodes[View, tuple(vars(view).values())] = self.equated[view] = same

    @contextmanager
    def body_of(self, step: Symbol) -> Iterator[list[Node]]:
        """For lowering the body of a loop. The list gets the checks that move with it, which are the loop's."""
        known, own = len(self.checks), list[Node]()
        self.motion.open.append(step)
        try:
            yield own
        finally:
            self.motion.open.pop()
            own += [check for check in list(self.checks)[known:] if self.motion.moves(check, step)]
            for check in own:
                del self.checks[check]

    # Lengths.

    def length(self, dim: Dim) -> Dim:
        """``dim`` as the length of an axis. One that can vary is never zero, so no kernel is empty."""
        if now(dim) < 0:
            raise ShapeMismatch(f"an axis would have the length {dim}")
        return dim if not steps_in(dim) and self.sizes.holds(operator.gt, dim, 0) else fixed(dim)

    def same(self, first: Dim, second: Dim, what: str) -> Dim:
        if first == second:
            return first
        if not self.sizes.holds(operator.eq, first, second):
            raise ShapeMismatch(f"{what} meets the lengths {first} and {second}")
        return first if isinstance(first, Size) and isinstance(second, Size) else fixed(first) and fixed(second)

    # Leaves.

    def scalar(self, value: Dim | float, dtype: str) -> Node:
        if isinstance(value, Size):
            return self.cast(
                self.iota((), (), value) if steps_in(value) else self.add(SizeValue((), (), "int64", value)), dtype
            )
        return self.add(Number((), (), dtype, np.array(value).astype(dtype).item()))

    def full(self, value: Dim | float, shape: Sequence[Dim], dtype: str) -> Node:
        return self.arrange(self.scalar(value, dtype), [None] * len(shape), shape)

    def constant(self, array: np.ndarray) -> Node:
        """A constant of the graph. Most are read from memory, so that other values reuse the code."""
        dtype = array.dtype.name
        if array.size == 0:
            return self.full(0, array.shape, dtype)
        if array.size == 1:
            value = array.item()
            if array.dtype.kind != "f" or value in (0, 1, -1) or not math.isfinite(value):
                return self.full(value, array.shape, dtype)
            return self.view(Stored((), (), dtype, array.reshape(()).copy()), array.shape, 0, (0,) * array.ndim)
        return self.squeezed(Stored((), array.shape, dtype, np.require(array, requirements=["C", "A"])))

    def slot(self, number: int, shape: Shape, dtype: str) -> Node:
        return self.squeezed(Slot((), shape, dtype, number))

    def squeezed(self, leaf: Node) -> Node:
        """A leaf without its axes of length one, as maps have none, and a view that puts them back."""
        inner = replace(leaf, shape=tuple(length for length in leaf.shape if length != 1))
        return self.view(inner, leaf.shape, 0, leaf.strides)

    def iota(self, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim = 0) -> Node:
        return self.view(self.add(Iota((), (), "int64")), shape, offset, strides)

    def position(self, shape: Shape, axis: int) -> Node:
        return self.iota(shape, [int(each == axis) for each in range(len(shape))])

    # Views.

    def view(self, base: Node, shape: Sequence[Dim], offset: Dim, strides: Sequence[Dim]) -> Node:
        shape = tuple(shape)
        strides = tuple(0 if length == 1 else stride for length, stride in zip(shape, strides))
        if not isinstance(base, Iota) and shape == base.shape and offset == 0 and strides == base.strides:
            return base
        return self.add(View((base,), shape, base.dtype, offset, strides))

    def arrange(self, x: Node, axes: Sequence[int | None], shape: Sequence[Dim] | None = None) -> Node:
        """A view with the given axes of ``x``; None is a new axis, of length one or as ``shape`` says."""
        shape = [1 if axis is None else x.shape[axis] for axis in axes] if shape is None else shape
        return self.view(x.base, shape, x.offset, [0 if axis is None else x.strides[axis] for axis in axes])

    def put_back(
        self, x: Node, order: Sequence[int], axes: Sequence[int] | None = None, shape: Sequence[Dim] | None = None
    ) -> Node:
        """Undo ``arrange(whole, order)``. Any of the whole's ``axes`` that was left out is a new one."""
        axes = range(len(order)) if axes is None else axes
        return self.arrange(x, [order.index(axis) if axis in order else None for axis in axes], shape)

    def broadcast(self, x: Node, shape: Sequence[Dim]) -> Node:
        extra = len(shape) - len(x.shape)
        for ours, theirs in zip(x.shape[::-1], [*shape[::-1], *[1] * -extra]):
            if ours != 1:
                self.same(ours, theirs, "a broadcast") if now(ours) != 1 or now(theirs) == 1 else fixed(ours)
        return self.arrange(x, [axis - extra if axis >= extra else None for axis in range(len(shape))], shape)

    def common_shape(self, shapes: Sequence[Shape], what: str) -> Shape:
        result = []
        for back in range(max(map(len, shapes)), 0, -1):
            lengths = [shape[-back] for shape in shapes if len(shape) >= back]
            longest = max(lengths, key=lambda length: (now(length) != 1, length != 1))
            for length in lengths:
                if now(length) == 1 and now(longest) != 1:
                    fixed(length)
                elif length != 1:
                    longest = self.same(longest, length, what)
            result.append(longest)
        return tuple(result)

    def dense(self, x: Node) -> Node:
        """``x`` in memory and in C order."""
        if not isinstance(x.base, Virtual) and x.strides == dense_strides(x.shape):
            return x
        return self._transposed(x) or self.add(Map((x,), x.shape, x.dtype, Fn.COPY))

    def _transposed(self, x: Node) -> Node | None:
        """Images or filters in C order, by a kernel of their own, if a map would gather them. Loops keep their maps."""
        if len(x.shape) < 3 or self.motion.open or not (found := for_transposition(x)):
            return None
        source = self.add(found[0])
        copy = self.add(Transpose((source,), source.shape, x.dtype, found[1]))
        return self.view(copy, x.shape, 0, dense_strides(x.shape))

    def _in_line(self, x: Node) -> Node:
        """An argument of a map, with consecutive elements along its last axis if that is worth a copy."""
        if len(x.shape) == 2 and x.strides[-1] != 1 and (table := _small_table(x)) is not None:
            return self.constant(table.T)
        if len(x.shape) < 3 or x.strides[-1] in (0, 1):
            return x
        axes = varying_axes(x)
        copy = self._transposed(self.arrange(x, axes))
        return x if copy is None else self.put_back(copy, axes, range(len(x.shape)), x.shape)

    def reshape(self, x: Node, shape: Sequence[Dim]) -> Node:
        shape = tuple(shape)
        self.same(count(x.shape), count(shape), "a reshape")
        kept = [axis for axis, length in enumerate(x.shape) if length != 1]
        if [x.shape[axis] for axis in kept] == [length for length in shape if length != 1]:
            axes = iter(kept)
            return self.arrange(x, [None if length == 1 else next(axes) for length in shape])
        if not any(x.strides) or 0 in shape:
            return self.view(x.base, shape, x.offset, (0,) * len(shape))
        x = x if x.strides == dense_strides(x.shape) else self.dense(x)
        return self.view(x.base, shape, x.offset, dense_strides(shape))

    # Computations.

    def loop_order(self, args: Sequence[Node], axes: list[int]) -> list[int]:
        """Follow memory where an argument allows; put an axis of rows first, so that it can be cut in blocks."""
        orders = [
            sorted(axes, key=lambda axis: -abs(typical(arg.strides[axis])))
            for arg in args
            if not isinstance(arg.base, Virtual) and all(arg.strides[axis] != 0 for axis in axes)
        ]
        best = _best_order(args[0].shape, axes)
        order = best if not orders or best in orders else orders[0]
        rows = [axis for axis in order if is_rows(args[0].shape[axis])][:1]
        return rows + [axis for axis in order if axis not in rows]

    def map(self, function: Fn, *args: Node, dtype: str | None = None) -> Node:
        """An elementwise function, computed once along axes on which no argument varies."""
        shape = self.common_shape([arg.shape for arg in args], "an elementwise operation")
        dtype = dtype or args[-1].dtype
        if 0 in shape:
            return self.full(0, shape, dtype)
        args = tuple(arg if arg.shape == shape else self.broadcast(arg, shape) for arg in args)
        if function is Fn.ADD and 0 in (numbers := [arg.number for arg in args]):
            return args[1 - numbers.index(0)]
        guides = [arg for arg in args if _small_table(arg) is None] or args
        order = self.loop_order(guides, [a for a in range(len(shape)) if any(arg.strides[a] != 0 for arg in args)])
        inner = tuple(self._in_line(self.arrange(arg, order)) for arg in args)
        result = self.add(Map(inner, inner[0].shape, dtype, function))
        return self.put_back(result, order, range(len(shape)), shape)

    def cast(self, x: Node, dtype: str) -> Node:
        if x.dtype == dtype:
            return x
        if isinstance(x.base, Number):
            with np.errstate(invalid="ignore", over="ignore"):
                return self.broadcast(self.constant(np.array(x.number, x.dtype).astype(dtype)), x.shape)
        return self.map(Fn.CAST, x, dtype=dtype)

    def compare(self, function: Fn, first: Node, second: Node) -> Node:
        return self.map(function, first, second, dtype="bool")

    def reduce(self, function: Fn, x: Node, axes: Sequence[int]) -> Node:
        kept = [axis for axis in range(len(x.shape)) if axis not in axes]
        shape = [x.shape[axis] for axis in kept]
        if 0 in x.shape:
            return self.full(function.identity(x.dtype), shape, x.dtype)
        distinct = [a for a, length in enumerate(x.shape) if length != 1 and (a in axes or x.strides[a] != 0)]
        order = self.loop_order([x], distinct)
        reduced = tuple(place for place, axis in enumerate(order) if axis in axes)
        if not reduced:
            return self.arrange(x, kept)
        inner = self.arrange(x, order)
        terms = typical(count(inner.shape[place] for place in reduced))
        is_long = terms > (_SHORT_ROW if reduced == (len(order) - 1,) else _SHORT_COLUMN)
        widens = x.dtype == "float32" and (function is Fn.MULTIPLY or (function is Fn.ADD and is_long))
        left = [axis for axis in order if axis not in axes]
        dtype = "float64" if widens else x.dtype
        total = self.add(Reduce((inner,), tuple(x.shape[a] for a in left), dtype, function, reduced))
        return self.put_back(self.cast(total, x.dtype), left, kept, shape)

    def cumulate(self, function: Fn, x: Node, axis: int) -> Node:
        return x if x.shape[axis] == 1 else self.add(Cumulate((x,), x.shape, x.dtype, function, axis))

    def paste(self, piece: Node, starts: Sequence[Dim], background: Node) -> Node:
        if 0 in piece.shape or piece.shape == background.shape:
            return background if 0 in piece.shape else piece
        axes = [axis for axis, length in enumerate(background.shape) if length != 1]
        if not piece.dtype.startswith("float"):  # A shape that is joined for each item of a batch stays one shape.
            varying = {*varying_axes(piece), *varying_axes(background)}
            axes = [axis for axis in axes if axis in varying or piece.shape[axis] != background.shape[axis]]
        order = self.loop_order([background, piece], axes)
        args = self.arrange(piece, order), self.arrange(background, order)
        pasted = self.add(Paste(args, args[1].shape, piece.dtype, tuple(starts[axis] for axis in order)))
        return self.put_back(pasted, order, range(len(background.shape)), background.shape)

    def check(self, condition: Node, error: type[Exception], message: str) -> None:
        if not condition.shape and isinstance(condition.base, Reduce) and condition.base.function is Fn.AND:
            condition = condition if condition.base.shape else condition.base.args[0]  # Needs no total over the rows.
        if 0 not in condition.shape and condition.number is not True:
            varying = varying_axes(condition)
            self.checks[self.add(Check((self.arrange(condition, varying),), (), "bool", error, message))] = None
