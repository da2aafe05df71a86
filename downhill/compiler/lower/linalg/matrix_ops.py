"""The libraries' linear algebra. Each rule takes stacks of matrices as well."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ....symbolic.library import IS_AESARA, Apply
from ....symbolic.ops import core_op, is_lower, op_name
from ...errors import Unsupported
from ...ir.builder import Builder
from ...ir.elementwise import Fn
from ...ir.linalg import LU, Eigh
from ...ir.linalg_builder import swapped
from ...ir.matmul import dot
from ...ir.nodes import Map, Node, is_map
from ...ir.sizes import Dim, total
from ..lowering import Array, Lowered, Lowering, rule
from ..vmap import TAKE_STACKS
from . import eigen_svd_qr, factorizations
from .factorizations import only

_MOST_TRIDIAGONAL = 128  # A larger one is not solved as a full matrix.
_MOST_FOR_A_PRODUCT = 4

MatrixRule: TypeAlias = Callable[..., list[Node]]


def _matrix_rule(*names: str) -> Callable[[MatrixRule], MatrixRule]:
    """The rule gets the op, and its inputs in one floating-point type."""

    def register(function: MatrixRule) -> MatrixRule:
        def lower(low: Lowering, node: Apply, *args: Array) -> Lowered:
            dtypes = [each.dtype for each in node.outputs]
            dtype = "float32" if "float32" in dtypes else "float64"
            given = [low.build.cast(each, dtype) for each in low.tensors(node, args)]
            results = function(low.build, core_op(node.op), *given)
            return [low.build.cast(*pair) for pair in zip(results, dtypes)]

        rule(*names)(lower)
        TAKE_STACKS.update(names)
        return function

    return register


def _as_lower(build: Builder, op: Any, a: Node) -> Node:
    """``a`` or its transpose, whichever has the triangle that the op reads as its lower one."""
    return a if is_lower(op) else swapped(build, a)


@_matrix_rule("Cholesky")
def _cholesky(build: Builder, op: Any, a: Node) -> list[Node]:
    factor = factorizations.cholesky(build, _as_lower(build, op, a))
    if getattr(op, "on_error", None) == "raise":
        is_positive = build.compare(Fn.GREATER, factorizations.diagonal_of(build, factor), build.scalar(0, a.dtype))
        build.check(is_positive, np.linalg.LinAlgError, "cholesky meets a matrix that is not positive definite")
    return [_as_lower(build, op, factor)]


@_matrix_rule("Solve", "SolveTriangular", "CholeskySolve")
def _solve(build: Builder, op: Any, a: Node, b: Node) -> list[Node]:
    kind = getattr(op, "assume_a", op_name(op))
    if kind == "SolveTriangular":
        is_transposed = getattr(op, "trans", 0) not in (0, "N")
        a = swapped(build, a) if is_transposed else a
        solver = factorizations.by_substitution(build, a, bool(op.lower) == is_transposed, bool(op.unit_diagonal))
    elif kind in ("CholeskySolve", "pos"):
        a = _as_lower(build, op, a)
        solver = factorizations.by_cholesky(build, factorizations.cholesky(build, a) if kind == "pos" else a)
    else:
        if kind in ("sym", "her"):
            factorizations.side_of(build, a, "a solve")
            a = factorizations.mirrored(build, _as_lower(build, op, a))
        elif kind == "tridiagonal":
            if build.sizes.holds(operator.gt, a.shape[-1], _MOST_TRIDIAGONAL):
                raise Unsupported("a large tridiagonal solve")
            a = only(build, only(build, a, Fn.LESS_EQUAL, 1), Fn.GREATER_EQUAL, -1)
        solver = factorizations.by_elimination(build, a)
    if len(b.shape) == len(a.shape):
        return [factorizations.solved(build, a, b, solver)]
    column = factorizations.solved(build, a, build.arrange(b, [*range(len(b.shape)), None]), solver)
    return [build.arrange(column, range(len(b.shape)))]


@_matrix_rule("MatrixInverse")
def _inverse(build: Builder, op: Any, a: Node) -> list[Node]:
    return [factorizations.inverse(build, a, factorizations.by_elimination(build, a))]


@_matrix_rule("Det")
def _determinant(build: Builder, op: Any, a: Node) -> list[Node]:
    """From logarithms if it is large, as the product of the first factors may overflow where that of all does not."""
    if build.sizes.holds(operator.le, a.shape[-1], _MOST_FOR_A_PRODUCT):
        return [build.reduce(Fn.MULTIPLY, factorizations.factors_of_determinant(build, a), [len(a.shape) - 2])]
    sign, logarithm = _log_determinant(build, op, a, "float64")
    return [build.map(Fn.MULTIPLY, sign, build.map(Fn.EXP, logarithm))]


@_matrix_rule("SLogDet", "downhill.LogDeterminant")
def _log_determinant(build: Builder, op: Any, a: Node, dtype: str | None = None) -> list[Node]:
    factors, last = build.cast(factorizations.factors_of_determinant(build, a), dtype or a.dtype), [len(a.shape) - 2]
    logarithms = build.map(Fn.LOG, build.map(Fn.ABSOLUTE, factors))
    return [build.reduce(Fn.MULTIPLY, build.map(Fn.SIGN, factors), last), build.reduce(Fn.ADD, logarithms, last)]


def _require_square(build: Builder, a: Node) -> None:
    if not build.sizes.holds(operator.eq, *a.shape[-2:]):
        raise Unsupported("lu of a matrix that is not square")
    factorizations.side_of(build, a, "lu")


@_matrix_rule("LU")
def _lu(build: Builder, op: Any, a: Node) -> list[Node]:
    _require_square(build, a)
    factors = factorizations.eliminated(build, a)
    lower = build.map(Fn.ADD, only(build, factors.both, Fn.LESS), factorizations.identity(build, a))
    upper, exchange = (
        only(build, factors.both, Fn.GREATER_EQUAL),
        factorizations.permutation_matrix(build, factors.inverse_order),
    )
    if op.permute_l:
        return [dot(build, exchange, lower, a.dtype), upper]
    return [factors.inverse_order if op.p_indices else exchange, lower, upper]


@_matrix_rule("LUFactor")
def _lu_factor(build: Builder, op: Any, a: Node) -> list[Node]:
    _require_square(build, a)
    factors, last = factorizations.eliminated(build, a), len(a.shape) - 2
    is_zero = build.compare(Fn.EQUAL, factorizations.diagonal_of(build, factors.both), build.scalar(0, a.dtype))
    is_singular = build.arrange(build.reduce(Fn.OR, is_zero, [last]), [*range(last), None, None])
    return [build.map(Fn.SWITCH, is_singular, build.scalar(np.nan, a.dtype), factors.both), factors.exchanges]


@rule("PivotToPermutations")
def _order_of_exchanges(low: Lowering, node: Apply, exchanges: Array) -> Lowered:
    """The factorization has left both orders in the rows after its exchanges."""
    build, cast = low.build, low.tensor(exchanges, node.inputs[0])
    row, side = cast.base.args[0] if is_map(cast.base, Fn.CAST) else cast, cast.shape[-1]
    is_whole_row = row.base.shape[1:] == (side + 3, side) and row.offset == side * side and cast.strides[-1] == 1
    if not (isinstance(getattr(row.base, "task", None), LU) and is_whole_row):
        raise Unsupported("pivots that are not straight from lu_factor")
    order = build.view(row.base, row.shape, row.offset + side * (1 if node.op.inverse else 2), row.strides)
    return build.view(build.add(Map((order,), order.shape, "int64", Fn.CAST)), cast.shape, cast.offset, cast.strides)


@_matrix_rule("Eigh", "Eigvalsh")
def _eigh(build: Builder, op: Any, *matrices: Node) -> list[Node]:
    """The routine is the library's own, since the signs of the vectors depend on it."""
    usual = "evr" if op_name(op) == "Eigvalsh" and hasattr(op, "overwrite_a") and len(matrices) == 1 else "evd"
    return eigen_svd_qr.eigensystem(build, Eigh("sy" + getattr(op, "driver", usual), not is_lower(op)), *matrices)


@_matrix_rule("downhill.AnyEigh")
def _any_eigh(build: Builder, op: Any, a: Node) -> list[Node]:
    return eigen_svd_qr.eigensystem(build, Eigh("syevd", not is_lower(op), eigen_svd_qr.suits_rotations(build, a)), a)


def _folded(build: Builder, op: Any, vectors: Node, middle: Node) -> Node:
    """``vectors @ middle.T``, with each element's mirror image added to it in the triangle that the op reads."""
    whole = _as_lower(build, op, dot(build, vectors, swapped(build, middle), middle.dtype))
    sums = build.map(Fn.ADD, only(build, whole, Fn.LESS_EQUAL), only(build, swapped(build, whole), Fn.LESS))
    return _as_lower(build, op, sums)


@_matrix_rule("EighGrad")
def _eigh_gradient(
    build: Builder, op: Any, a: Node, values: Node, vectors: Node, by_values: Node, by_vectors: Node
) -> list[Node]:
    middle = build.map(Fn.MULTIPLY, vectors, by_values)
    if by_vectors.number != 0:
        gaps = build.map(Fn.SUBTRACT, values, build.arrange(values, [0, None]))
        turns = build.map(Fn.DIVIDE, dot(build, swapped(build, vectors), by_vectors, a.dtype), gaps)
        middle = build.map(Fn.ADD, middle, dot(build, vectors, only(build, turns, Fn.NOT_EQUAL), a.dtype))
    return [_folded(build, op, vectors, middle)]


@_matrix_rule("EigvalshGrad")
def _eigvalsh_gradient(build: Builder, op: Any, a: Node, metric: Node, by_values: Node) -> list[Node]:
    values, vectors = _eigh(build, op, a, metric)
    weights = by_values, build.map(Fn.NEGATIVE, build.map(Fn.MULTIPLY, by_values, values))
    return [_folded(build, op, vectors, build.map(Fn.MULTIPLY, vectors, each)) for each in weights]


@_matrix_rule("SVD", "downhill.AnySVD")
def _svd(build: Builder, op: Any, a: Node) -> list[Node]:
    parts = eigen_svd_qr.singular_system(build, a, bool(op.compute_uv and op.full_matrices), op_name(op) != "SVD")
    return parts if op.compute_uv else parts[1:2]


@_matrix_rule("MatrixPinv")
def _pseudoinverse(build: Builder, op: Any, a: Node) -> list[Node]:
    """NumPy drops the singular values that are at most 1e-15 of the largest."""
    parts = eigen_svd_qr.singular_system(build, factorizations.mirrored(build, a) if op.hermitian else a, False, True)
    left, values, right = (build.cast(each, a.dtype) for each in parts)
    last = len(values.shape) - 1
    values = build.arrange(values, [*range(last), None, last])
    largest = build.view(values.base, values.shape, values.offset, (*values.strides[:-1], 0))
    is_dropped = build.compare(Fn.LESS_EQUAL, values, build.map(Fn.MULTIPLY, largest, build.scalar(1e-15, a.dtype)))
    weights = build.map(Fn.SWITCH, is_dropped, build.scalar(0, a.dtype), build.map(Fn.RECIPROCAL, values))
    return [dot(build, build.map(Fn.MULTIPLY, swapped(build, right), weights), swapped(build, left), a.dtype)]


@_matrix_rule("QR")
def _qr(build: Builder, op: Any, a: Node) -> list[Node]:
    if op.mode == "raw" or getattr(op, "pivoting", False):
        raise Unsupported("qr with pivoting, or in its raw mode")
    is_full = op.mode in ("full", "complete") or (op.mode == "r" and not IS_AESARA)
    return eigen_svd_qr.orthogonal_factors(build, a, is_full)[op.mode == "r" :]


@rule("BlockDiagonal")
def _block_diagonal(low: Lowering, node: Apply, *args: Array) -> Lowered:
    build, dtype, blocks = low.build, node.outputs[0].dtype, low.tensors(node, args)
    result = build.full(0, [total(block.shape[axis] for block in blocks) for axis in range(2)], dtype)
    starts: list[Dim] = [0, 0]
    for block in blocks:
        result = build.paste(build.cast(block, dtype), starts, result)
        starts = [start + length for start, length in zip(starts, block.shape)]
    return result
