"""Batched matrix multiplication, which in Aesara has no gradient under that name and another meaning as ``@``."""

from typing import Any

from ..library import IS_AESARA, Variable, tensor
from .windows import last_lengths


def matmul(a: Any, b: Any) -> Variable:
    """NumPy's ``matmul``: the products of the matrices in the last two axes, whose other axes broadcast."""
    a, b = tensor.as_tensor_variable(a), tensor.as_tensor_variable(b)
    if min(a.ndim, b.ndim) == 0:
        raise ValueError("matmul takes vectors, matrices or stacks of matrices; multiply by a scalar with *")
    if not IS_AESARA:
        return tensor.matmul(a, b)
    if b.ndim <= 2 or a.ndim == 1:
        return tensor.dot(a, b)
    if a.ndim == 2:
        return tensor.dot(b.swapaxes(-1, -2), a.T).swapaxes(-1, -2)
    a, b = _broadcast_batch(a, b), _broadcast_batch(b, a)
    if a.ndim == 3:
        return tensor.batched_dot(a, b)
    product = tensor.batched_dot(*(each.reshape([-1, *last_lengths(each, 2)]) for each in (a, b)))
    return product.reshape([*last_lengths(a, a.ndim)[:-1], *last_lengths(b, 1)])


def _broadcast_batch(x: Variable, other: Variable) -> Variable:
    return tensor.second(other.sum([-2, -1], keepdims=True), x)  # Only the shape of the sum is read.
