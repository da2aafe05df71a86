"""Solves, inverses and determinants from factors. Equal factorizations are one node, so each is made once."""

import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ...ir.builder import Builder
from ...ir.elementwise import Fn
from ...ir.linalg import LU, Cholesky, Linalg, Triangular, Zeros
from ...ir.linalg_builder import on_stacks, shared_axes, swapped
from ...ir.matmul import dot
from ...ir.nodes import Gather, Matmul, Node
from ...ir.sizes import Dim, count, is_rows, typical
from ...ir.triangular import zeros_of
from ..indexing.selection import read

_MOST_TO_INVERT, _USES_OF_AN_INVERSE = 64, 4  # A side, and the columns for each of its rows that repay inverting.
_MOST_WITHOUT_LAPACK = 128
_MOST_TO_PERMUTE_BY_PRODUCT = 4

# Applies the inverse of a matrix, or if told so that of its transpose.
Solver: TypeAlias = Callable[[Node, bool], Node]


def side_of(build: Builder, a: Node, what: str) -> Dim:
    return build.same(a.shape[-2], a.shape[-1], f"{what} needs a square matrix, but")


def band(build: Builder, x: Node, test: Fn, diagonal: int = 0) -> Node:
    """Where the number of an element's diagonal passes a test."""
    return build.compare(test, build.iota(x.shape[-2:], [-1, 1]), build.scalar(diagonal, "int64"))


def only(build: Builder, x: Node, test: Fn, diagonal: int = 0) -> Node:
    return build.map(Fn.SWITCH, band(build, x, test, diagonal), x, build.scalar(0, x.dtype))


def identity(build: Builder, a: Node) -> Node:
    return build.cast(band(build, a, Fn.EQUAL), a.dtype)


def diagonal_of(build: Builder, a: Node) -> Node:
    return build.view(a.base, a.shape[:-1], a.offset, (*a.strides[:-2], a.strides[-2] + a.strides[-1]))


def mirrored(build: Builder, lower: Node) -> Node:
    return build.map(Fn.SWITCH, band(build, lower, Fn.LESS_EQUAL), lower, swapped(build, lower))


def _known_factor(build: Builder, a: Node) -> Node | None:
    """The lower triangular matrix whose product with its transpose is ``a``, which has lost half of its digits."""
    product = a.base
    is_product = isinstance(product, Matmul) or (
        isinstance(product, Linalg) and not getattr(product.task, "solves", True)
    )
    if not is_product or count(a.shape) != count(product.shape) or a.offset != 0:
        return None
    whole = build.reshape(product, a.shape)
    left, right = product.args
    if a not in (whole, swapped(build, whole)) or right is not swapped(build, left) or left.shape != product.shape:
        return None
    return build.reshape(left, a.shape) if zeros_of(left) is Zeros.ABOVE else None


def cholesky(build: Builder, lower: Node) -> Node:
    side_of(build, lower, "cholesky")
    if (factor := _known_factor(build, lower)) is not None:
        pivots = build.arrange(diagonal_of(build, factor), [*range(len(factor.shape) - 2), None, len(factor.shape) - 2])
        return build.map(Fn.MULTIPLY, factor, build.map(Fn.DIVIDE, pivots, build.map(Fn.ABSOLUTE, pivots)))
    return swapped(build, on_stacks(build, Cholesky(), swapped(build, lower)))


def solved(build: Builder, a: Node, b: Node, solver: Solver) -> Node:
    """Many columns are multiplied by the inverse, which runs with its neighbours and can leave a loop.

    The inverse is solved for row by row. The bound on the error is then the same as that of solving for ``b``.
    """
    side = build.same(side_of(build, a, "a solve"), b.shape[-2], "a solve")
    uses = b.shape[-1] * count(b.shape[axis] for axis in shared_axes(a, b.shape[:-2]))
    is_in_loop = any(build.motion.moves(b, step) and not build.motion.moves(a, step) for step in build.motion.open)
    holds = build.sizes.holds
    if holds(operator.le, side, _MOST_TO_INVERT) and (
        is_in_loop or holds(operator.gt, uses, _USES_OF_AN_INVERSE * side)
    ):
        if is_rows(b.shape[-1]) and b.strides[-1] != 1:  # The result is laid out as what reads it will be.
            return swapped(build, dot(build, swapped(build, b), swapped(build, inverse(build, a, solver)), b.dtype))
        return dot(build, inverse(build, a, solver), b, b.dtype)
    return solver(b, False)


def inverse(build: Builder, a: Node, solver: Solver) -> Node:
    return swapped(build, solver(identity(build, a), True))


def by_substitution(build: Builder, a: Node, is_upper: bool, is_unit: bool = False) -> Solver:
    def solve(b: Node, is_transposed: bool) -> Node:
        task = Triangular(is_upper != is_transposed, True, is_unit, zeros_of(b))
        if task.zeros is Zeros.BELOW and not task.is_upper and zeros_of(swapped(build, b)) is Zeros.BELOW:
            task = Triangular(False, True, is_unit, Zeros.ABOVE)  # A diagonal matrix has zeros on the useful side too.
        return on_stacks(build, task, swapped(build, a) if is_transposed else a, b)

    return solve


def by_cholesky(build: Builder, lower_factor: Node) -> Solver:
    substitute = by_substitution(build, lower_factor, is_upper=False)
    return lambda b, is_transposed: substitute(substitute(b, False), True)


class Factors(NamedTuple):
    """``both`` has the two triangular factors of the matrix whose rows are in ``order``."""

    both: Node
    exchanges: Node
    order: Node
    inverse_order: Node


def eliminated(build: Builder, a: Node) -> Factors:
    side = a.shape[-1]
    packed = on_stacks(build, LU(build.sizes.holds(operator.gt, side, _MOST_WITHOUT_LAPACK)), a)
    batch = [slice(None)] * (len(a.shape) - 2)
    indices = (read(build, packed, [*batch, side + row]) for row in range(3))
    return Factors(swapped(build, read(build, packed, [*batch, slice(side)])), *indices)


def permutation_matrix(build: Builder, order: Node) -> Node:
    places = build.cast(build.iota(order.shape[-1:], [1]), order.dtype)
    return build.cast(
        build.compare(Fn.EQUAL, build.arrange(order, [*range(len(order.shape)), None]), places), order.dtype
    )


def _rows_in_order(build: Builder, b: Node, order: Node) -> Node:
    if build.sizes.holds(operator.le, order.shape[-1], _MOST_TO_PERMUTE_BY_PRODUCT):  # A loop can unroll that.
        return dot(build, permutation_matrix(build, order), b, b.dtype)
    index = build.cast(build.arrange(order, [*range(len(order.shape)), None]), "int64")
    shape = build.common_shape([index.shape, b.shape], "a solve")
    b = build.broadcast(b if b.strides[-1] in (0, 1) and b.base.shape else build.dense(b), shape)
    source = build.view(b.base, (*shape, shape[-2]), b.offset, (*b.strides[:-2], 0, b.strides[-1], b.strides[-2]))
    return build.add(Gather((source, build.broadcast(index, shape)), shape, b.dtype))


def _is_by_columns(a: Node) -> bool:
    """One of a matrix and its transpose is, so the two can share their factors."""
    return abs(typical(a.strides[-2])) < abs(typical(a.strides[-1]))


def by_elimination(build: Builder, a: Node) -> Solver:
    side_of(build, a, "a solve or an inverse")
    if (zeros := zeros_of(a)) is not Zeros.NOWHERE:
        return by_substitution(build, a, zeros is Zeros.BELOW)
    if (factor := _known_factor(build, a)) is not None:
        return by_cholesky(build, factor)
    is_swapped = _is_by_columns(a)
    factors = eliminated(build, swapped(build, a) if is_swapped else a)
    lower, upper = (by_substitution(build, factors.both, is_upper, not is_upper) for is_upper in (False, True))

    def solve(b: Node, is_transposed: bool) -> Node:
        if is_transposed != is_swapped:
            return _rows_in_order(build, lower(upper(b, True), True), factors.inverse_order)
        return upper(lower(_rows_in_order(build, b, factors.order), False), False)

    return solve


def factors_of_determinant(build: Builder, a: Node) -> Node:
    """Numbers along the last axis whose product is the determinant."""
    side = side_of(build, a, "a determinant")
    if zeros_of(a) is not Zeros.NOWHERE:
        return diagonal_of(build, a)
    if (factor := _known_factor(build, a)) is not None:
        return build.map(Fn.SQUARE, diagonal_of(build, factor))
    factors = eliminated(build, swapped(build, a) if _is_by_columns(a) else a)
    pivots = diagonal_of(build, factors.both)
    stays = build.compare(Fn.EQUAL, factors.exchanges, build.cast(build.iota([side], [1]), a.dtype))
    return build.map(Fn.SWITCH, stays, pivots, build.map(Fn.NEGATIVE, pivots))
