"""Restates linear algebra, before the gradient, in forms that cost less, lose less, or have the right gradient."""

from collections.abc import Callable
from typing import Any

from ..library import IS_AESARA, Apply, Variable, is_float, is_sparse, linalg, tensor
from ..ops import core_producer, producer

_linalg = linalg("slinalg")


def better_matrix_form(variable: Variable) -> Variable | None:
    rule = _RULES.get(core_producer(variable) or "")
    return rule(variable.owner, getattr(variable.owner.op, "core_op", variable.owner.op)) if rule else None


def _swapped(x: Variable) -> Variable:
    return x.swapaxes(x.ndim - 2, x.ndim - 1)


def _sides(a: Variable, b: Variable) -> dict[str, int]:
    return {} if IS_AESARA else {"b_ndim": 2 - (b.ndim < a.ndim)}


def _substituted(a: Variable, b: Variable, lower: bool) -> Variable:
    solution = _linalg.solve_triangular(a, b, lower=lower, **_sides(a, b))
    return better if (better := better_matrix_form(solution)) is not None else solution


def _solve(node: Apply, op: Any) -> Variable | None:
    a, b = node.inputs
    if not IS_AESARA:
        return _vectors_as_columns(node, op) if op.b_ndim == 1 and a.ndim > 2 else None
    # Aesara's gradient takes no notice of either setting.
    is_transposed = getattr(op, "trans", 0) not in (0, "N")
    if not (is_transposed or getattr(op, "unit_diagonal", False)):
        return None
    a = tensor.switch(tensor.eye(a.shape[0], dtype="bool"), 1, a) if op.unit_diagonal else a
    return _substituted(a.T if is_transposed else a, b, bool(op.lower) != is_transposed)


def _vectors_as_columns(node: Apply, op: Any) -> Variable | None:
    """Vectors that meet the same matrix. Its gradient is then one product, and not a matrix for each of them."""
    a, b = node.inputs
    shared = [axis for axis in range(a.ndim - 2) if a.broadcastable[axis] and not b.broadcastable[axis]]
    if not shared:
        return None
    axis, last = shared[0], b.ndim - 1
    solve = type(node.op)(type(op)(**op._props_dict() | {"b_ndim": 2}))
    return tensor.moveaxis(solve(a.squeeze(axis), tensor.moveaxis(b, axis, last)), last, axis)


def _solve_with_factor(node: Apply, op: Any) -> Variable:
    """Aesara's has no gradient, and PyTensor's has one that costs as much as factorizing."""
    factor, b = node.inputs
    factor = factor if op.lower else _swapped(factor)
    return _substituted(_swapped(factor), _substituted(factor, b, True), False)


def _inverted(x: Variable) -> Variable | None:
    """The matrix of which ``x`` is the inverse."""
    if core_producer(x) == "MatrixInverse":
        return x.owner.inputs[0].astype(x.dtype) if is_float(x) else None
    if producer(x) == "DimShuffle" and (inner := _inverted(x.owner.inputs[0])) is not None:
        order = list(x.owner.op.new_order)
        if set(order[-2:]) == {inner.ndim - 2, inner.ndim - 1}:
            return inner.dimshuffle(order)
    return None


def _diagonal_in(x: Variable) -> Variable | None:
    is_diagonal = producer(x) == "AllocDiag" and x.ndim == 2 and x.owner.op.offset == 0
    return x.owner.inputs[0] if is_diagonal else None


def _product(node: Apply, op: Any) -> Variable | None:
    """A solve is more accurate than an inverse, and for a vector its gradient needs no product of matrices."""
    left, right = node.inputs
    if any(map(is_sparse, node.inputs)) or not all(map(is_float, node.inputs)):
        return None
    for factor, other, axis in ((right, left, -1), (left, right, -min(2, right.ndim))):
        if (scales := _diagonal_in(factor)) is not None and other.ndim <= 2:
            scales = tensor.specify_shape(scales, [other.shape[axis]])
            return other * (scales[:, None] if axis == -2 else scales)
    if (a := _inverted(left)) is not None and right.ndim in (1, a.ndim):
        return _linalg.solve(a, right)
    if (a := _inverted(right)) is not None and left.ndim in (1, a.ndim):
        return _linalg.solve(a.T, left) if left.ndim == 1 else _swapped(_linalg.solve(_swapped(a), _swapped(left)))
    return None


def _diagonal_of_product(node: Apply, op: Any) -> Variable | None:
    (x,) = node.inputs
    is_main = op.offset == 0 and {op.axis1 % x.ndim, op.axis2 % x.ndim} == {x.ndim - 2, x.ndim - 1}
    if not is_main or core_producer(x) != "Dot" or any(map(is_sparse, x.owner.inputs)) or not is_float(x):
        return None
    left, right = (each.astype(x.dtype) for each in x.owner.inputs)
    if left.broadcastable[-1] != right.broadcastable[-2] or left.broadcastable[-2] or right.broadcastable[-1]:
        return None
    length = tensor.minimum(left.shape[-2], right.shape[-1])
    return (left[..., :length, :] * _swapped(right)[..., :length, :]).sum(axis=-1)


def _block_diagonal(node: Apply, op: Any) -> Variable:
    """The gradient of this is slices, where the op's own indexes by arrays."""
    (whole,), blocks = node.outputs, node.inputs
    batch = tensor.add(*(block.sum(axis=(-2, -1)) for block in blocks))  # Only for its shape.
    sides = (sum(block.shape[axis] for block in blocks) for axis in (-2, -1))
    result, top, left = tensor.zeros([*(batch.shape[axis] for axis in range(batch.ndim)), *sides], whole.dtype), 0, 0
    for block in blocks:
        bottom, right = top + block.shape[-2], left + block.shape[-1]
        result, top, left = result[..., top:bottom, left:right].set(block), bottom, right
    return tensor.specify_shape(result, whole.type.shape)


def _pseudoinverse(node: Apply, op: Any) -> Variable | None:
    """Aesara's has the type of its argument, whose shape is the transpose."""
    return type(node)(op, node.inputs, [node.inputs[0].T.type()]).outputs[0] if IS_AESARA else None


_RULES: dict[str, Callable[[Apply, Any], Variable | None]] = {
    "BlockDiagonal": _block_diagonal,
    "CholeskySolve": _solve_with_factor,
    "ExtractDiag": _diagonal_of_product,
    "MatrixPinv": _pseudoinverse,
    "Dot": _product,
    "MatrixInverse": lambda node, op: _inverted(node.inputs[0]),
    **dict.fromkeys(["Solve", "SolveTriangular"], _solve),
}
