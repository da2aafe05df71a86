"""Triangular structure: tells it from how a matrix was computed, so that work on its zeros can be left out."""

import numpy as np

from .elementwise import Fn
from .linalg import Cholesky, Linalg, Triangular, Zeros
from .nodes import Iota, Map, Node, Stored, View
from .sizes import Dim, now

_MOST_DEPTH = 12
# The signs of a difference for which each test holds.
_SIGNS = {Fn.LESS: {-1}, Fn.LESS_EQUAL: {-1, 0}, Fn.EQUAL: {0}, Fn.GREATER_EQUAL: {0, 1}, Fn.GREATER: {1}}
_KEEP_ZEROS = (Fn.ADD, Fn.SUBTRACT, Fn.NEGATIVE, Fn.CAST, Fn.COPY, Fn.ABSOLUTE, Fn.SQUARE, Fn.OR)


def zeros_of(x: Node) -> Zeros:
    """For the matrices in the last two axes."""
    rows, columns = len(x.shape) - 2, len(x.shape) - 1
    if _vanishes(x, rows, columns, _MOST_DEPTH):
        return Zeros.BELOW
    return Zeros.ABOVE if _vanishes(x, columns, rows, _MOST_DEPTH) else Zeros.NOWHERE


def _vanishes(x: Node, larger: int, smaller: int, depth: int) -> bool:
    """Whether ``x`` is zero wherever the index along one axis is larger than that along another."""
    if x.number is not None or not depth:
        return x.number == 0

    def vanishes(arg: Node) -> bool:
        return _vanishes(arg, larger, smaller, depth - 1)

    side = {(1, 2): Zeros.BELOW, (2, 1): Zeros.ABOVE}.get((larger, smaller))
    match x:
        case View():
            axes = _axes_in_base(x, larger, smaller)
            return axes is not None and _vanishes(x.base, axes[0], axes[1], depth)
        case Stored(array=array):
            matrices = np.moveaxis(array.reshape([now(each) for each in x.shape]), (larger, smaller), (-2, -1))
            return not np.tril(matrices, -1).any()
        case Linalg(task=Cholesky()):
            return side is Zeros.BELOW
        case Linalg(task=Triangular(is_upper=is_upper, zeros=zeros)):
            return side is zeros is (Zeros.BELOW if is_upper else Zeros.ABOVE)
        case Map(function=Fn.MULTIPLY | Fn.AND):
            return any(map(vanishes, x.args))
        case Map(function=Fn.DIVIDE):
            return vanishes(x.args[0])
        case Map(function=Fn.SWITCH, args=(test, then, otherwise)):
            known = _outcome(test, larger, smaller)
            return (known is True or vanishes(otherwise)) and (known is False or vanishes(then) or vanishes(test))
        case Map(function=function) if function in _KEEP_ZEROS:
            return all(map(vanishes, x.args))
    return _outcome(x, larger, smaller) is False


def _axes_in_base(view: Node, *axes: int) -> list[int] | None:
    """The axes of the base that those of a view run along, if its others run along others."""
    base = view.base
    pairs = [(stride, length) for stride, length in zip(base.strides, base.shape)]
    moving = [pair for pair in zip(view.strides, view.shape) if pair[0] != 0]
    wanted = [(view.strides[axis], view.shape[axis]) for axis in axes]
    is_plain = view.offset == 0 and len(set(moving)) == len(moving) and all(pair in pairs for pair in moving)
    return [pairs.index(pair) for pair in wanted] if is_plain and all(pair in moving for pair in wanted) else None


def _outcome(test: Node, larger: int, smaller: int) -> bool | None:
    """The one result on that side of the diagonal of a comparison of positions, if it has one."""
    if isinstance(test, View) and (axes := _axes_in_base(test, larger, smaller)):
        return _outcome(test.base, *axes)
    if not isinstance(test, Map) or test.function not in _SIGNS:
        return None
    left, right = map(_as_grid, test.args)
    if left is None or right is None:
        return None
    offset, *slopes = (a - b for a, b in zip(left, right))
    slope = slopes[larger]
    is_distance = slope in (1, -1) and slopes[smaller] == -slope and sum(each != 0 for each in slopes) == 2
    if not (is_distance and isinstance(offset, int) and isinstance(slope, int)):
        return None
    signs = {slope, *range(int(np.sign(offset + slope)), slope, slope)}
    return True if signs <= _SIGNS[test.function] else None if signs & _SIGNS[test.function] else False


def _as_grid(x: Node) -> list[Dim] | None:
    """The first value of an array of integers, and what a step along each axis adds."""
    if isinstance(x.base, Iota):
        return [x.offset, *x.strides]
    base = x.base
    if isinstance(base, Stored) and base.shape and base.dtype == "int64" and x.offset == 0:  # A folded `arange`.
        lines = base.array.reshape(-1, length := now(base.shape[-1]))
        runs = [
            each for each in zip(x.strides, x.shape) if each[0] != 0 and each not in zip(base.strides, base.shape[:-1])
        ]
        if runs == [(1, length)] and (lines == lines[0, 0] + np.arange(length)).all():
            return [int(lines[0, 0]), *(int(stride == 1) for stride in x.strides)]
    return [x.number, *x.strides] if isinstance(x.number, int) else None
