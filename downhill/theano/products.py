"""Theano's batched dot products."""

import math
from typing import Any

import numpy as np

from ..symbolic.library import IS_AESARA, Variable, module, tensor
from .stand_ins import stand_in

_batched_matmul = tensor.batched_dot if IS_AESARA else tensor.matmul


def _batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Variable:
    """``tensordot`` of each pair of rows. The axes count the first, which is the batch."""
    x, y = tensor.as_tensor_variable(x), tensor.as_tensor_variable(y)
    if isinstance(axes, (int, np.integer)):
        axes = np.arange(x.ndim - axes, x.ndim), np.arange(1, axes + 1)
    x_summed, y_summed = (np.arange(each.ndim)[np.array(side, int, ndmin=1)] for each, side in zip((x, y), axes))
    if len(x_summed) != len(y_summed) or 0 in (*x_summed, *y_summed):
        raise ValueError(f"axes must name as many axes of x as of y, and not the first, which is the batch: {axes}")
    x_kept, y_kept = np.setdiff1d(range(1, x.ndim), x_summed), np.setdiff1d(range(1, y.ndim), y_summed)
    product = _batched_matmul(_as_matrices(x, x_kept, x_summed), _as_matrices(y, y_summed, y_kept))
    return product.reshape([x.shape[0], *_lengths(x, x_kept), *_lengths(y, y_kept)])


def _lengths(x: Variable, axes: np.ndarray) -> list[Any]:
    return [x.type.shape[axis] or x.shape[axis] for axis in map(int, axes)]


def _as_matrices(x: Variable, rows: np.ndarray, columns: np.ndarray) -> Variable:
    sizes = [math.prod(_lengths(x, axes)) for axes in (rows, columns)]
    return x.dimshuffle(0, *map(int, rows), *map(int, columns)).reshape([x.shape[0], *sizes])


def _batched_dot(a: Any, b: Any) -> Variable:
    a, b = tensor.as_tensor_variable(a), tensor.as_tensor_variable(b)
    if min(a.ndim, b.ndim) == 0:
        raise TypeError("batched_dot needs a first axis, the batch, in both of its arguments")
    if min(a.ndim, b.ndim) == 1:
        return tensor.shape_padright(a, b.ndim - 1) * tensor.shape_padright(b, a.ndim - 1)
    if max(a.ndim, b.ndim) > 3:
        return _batched_tensordot(a, b, (a.ndim - 1, max(1, b.ndim - 2)))
    product = _batched_matmul(a if a.ndim == 3 else a[:, None], b if b.ndim == 3 else b[:, :, None])
    return product[:, slice(None) if a.ndim == 3 else 0, slice(None) if b.ndim == 3 else 0]


PRODUCTS = {
    "batched_dot": _batched_dot,
    "batched_tensordot": _batched_tensordot,
    "Dot": stand_in(module("tensor.math").Dot, lambda: tensor.dot),
    "dot": lambda a, b: tensor.dot(a, b),
}
