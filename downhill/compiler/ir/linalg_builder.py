"""Makes the nodes that work on stacks of matrices, from arrays with any number of axes before the last two."""

import operator
from collections.abc import Sequence

from .builder import Builder
from .linalg import LU, Linalg, Task, Triangular, Zeros
from .nodes import Node, Virtual
from .sizes import Dim, Shape, count
from .triangular import zeros_of

_LEAST_TRIANGLE = 96  # A smaller one is multiplied as fast with its zeros.
_LEAST_OUT_OF_CACHE = 1400


def swapped(build: Builder, x: Node) -> Node:
    *batch, rows, columns = range(len(x.shape))
    return build.arrange(x, [*batch, columns, rows])


class Stacking:
    """Brings the leading axes of some arrays into one, leaving out those along which none varies, and back."""

    def __init__(self, build: Builder, *args: Node) -> None:
        self._build = build
        self._batch = build.common_shape([each.shape[:-2] for each in args], "an operation on stacks of matrices")
        args = tuple(build.broadcast(each, (*self._batch, *each.shape[-2:])) for each in args)
        last = len(self._batch)
        axes = [a for a in range(last) if self._batch[a] == 0 or any(each.strides[a] != 0 for each in args)]
        self._axes = build.loop_order(args, axes)
        self.height = count(self._batch[axis] for axis in self._axes)
        self.stacks = tuple(self._stack(build.arrange(each, [*self._axes, last, last + 1])) for each in args)

    def _stack(self, x: Node) -> Node:
        build, shape = self._build, (self.height, *x.shape[-2:])
        x = build.dense(x) if isinstance(x.base, Virtual) else x
        if len(x.shape) > 3 and all(a == b * n for a, b, n in zip(x.strides, x.strides[1:-2], x.shape[1:])):
            return build.view(x.base, shape, x.offset, x.strides[-3:])
        return build.reshape(x, shape)

    def unstacked(self, x: Node) -> Node:
        axes, core = self._axes, x.shape[1:]
        x = self._build.reshape(x, [*(self._batch[axis] for axis in axes), *core])
        places = [axes.index(axis) if axis in axes else None for axis in range(len(self._batch))]
        return self._build.arrange(x, [*places, *range(len(axes), len(x.shape))], (*self._batch, *core))


def on_stacks(build: Builder, task: Task, *args: Node) -> Node:
    if isinstance(task, Triangular) and (wide := _as_more_columns(build, task, *args)) is not None:
        return wide
    if isinstance(task, Triangular) and _is_worth_transposing(build, *args):
        args = build.dense(args[0]), args[1]
    stacking, (rows, columns) = Stacking(build, *args), args[-1].shape[-2:]
    shape = stacking.height, rows + 3 * isinstance(task, LU), columns
    return stacking.unstacked(build.add(Linalg(stacking.stacks, shape, args[0].dtype, task)))


def _is_worth_transposing(build: Builder, triangle: Node, other: Node) -> bool:
    """A triangle is read again for every few columns, which is slow across its rows once it has left the cache."""
    limits = (triangle.shape[-1], _LEAST_OUT_OF_CACHE), (other.shape[-1], 4 * _LEAST_TRIANGLE)
    return triangle.strides[-1] != 1 and all(build.sizes.holds(operator.ge, *pair) for pair in limits)


def shared_axes(matrix: Node, batch: Shape) -> list[int]:
    """The axes of a stack along which the matrix stays the same."""
    strides: Sequence[Dim] = [*[0] * (len(batch) + 2 - len(matrix.shape)), *matrix.strides]
    return [axis for axis, length in enumerate(batch) if length != 1 and strides[axis] == 0]


def _as_more_columns(build: Builder, task: Triangular, triangle: Node, other: Node) -> Node | None:
    """Matrices that meet the same triangle go side by side."""
    batch = build.common_shape([triangle.shape[:-2], other.shape[:-2]], "an operation on stacks of matrices")
    triangle, other = (build.broadcast(each, (*batch, *each.shape[-2:])) for each in (triangle, other))
    shared, last = [axis for axis in shared_axes(triangle, batch) if other.strides[axis] != 0], len(batch)
    if not shared:
        return None
    own = [axis for axis in range(last) if axis not in shared]
    order = [*own, *shared, last + 1, last]
    rows = build.arrange(other, order)
    flat = build.reshape(rows, (*rows.shape[: len(own)], count(rows.shape[len(own) : -1]), rows.shape[-1]))
    plain = Triangular(task.is_upper, task.solves, task.is_unit)
    result = on_stacks(build, plain, build.arrange(triangle, [*own, last, last + 1]), swapped(build, flat))
    return build.put_back(build.reshape(swapped(build, result), rows.shape), order, range(last + 2))


def triangular_product(build: Builder, a: Node, b: Node) -> Node | None:
    """``a @ b`` without the zeros of a factor that is large and triangular."""
    for is_swapped in (False, True):
        left, right = (swapped(build, b), swapped(build, a)) if is_swapped else (a, b)
        side = left.shape[-1]
        if left.shape[-2] == side and (zeros := zeros_of(left)) is not Zeros.NOWHERE:  # noqa: SIM102
            if all(build.sizes.holds(operator.ge, each, _LEAST_TRIANGLE) for each in (side, right.shape[-1])):
                task = Triangular(zeros is Zeros.BELOW, solves=False, zeros=zeros_of(right))
                product = on_stacks(build, task, left, right)
                return swapped(build, product) if is_swapped else product
    return None
