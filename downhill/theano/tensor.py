"""The names of ``theano.tensor`` that the libraries dropped or changed."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..symbolic.library import IS_AESARA, Constant, SharedVariable, Variable, module, sign, tensor
from .configuration import CONFIG
from .graph import GRADIENT, ownerless
from .stand_ins import stand_in

_elemwise, _shape = module("tensor.elemwise"), module("tensor.shape")
_matmul = tensor.batched_dot if IS_AESARA else tensor.matmul  # Aesara's `matmul` has no gradient.


def _tensor_type(dtype: Any, broadcastable: Sequence[Any], name: str | None = None) -> Any:
    return tensor.TensorType(dtype, [1 if is_one else None for is_one in broadcastable], name=name)


def _dim_shuffle(input_broadcastable: Sequence[Any], new_order: Sequence[Any], inplace: bool = True) -> Any:
    if IS_AESARA:
        return _elemwise.DimShuffle([bool(flag) for flag in input_broadcastable], new_order)
    return _elemwise.DimShuffle(input_ndim=len(input_broadcastable), new_order=new_order)


def _stack(*tensors: Any, axis: int = 0) -> Variable:
    if isinstance(tensors[0], (list, tuple)):
        return tensor.stack(tensors[0], axis=tensors[1] if len(tensors) > 1 else axis)
    return tensor.stack(tensors, axis=axis)


def _batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Variable:
    """``tensordot`` of each pair of rows. The axes count the first, which is the batch."""
    x, y = tensor.as_tensor_variable(x), tensor.as_tensor_variable(y)
    if isinstance(axes, (int, np.integer)):
        axes = np.arange(x.ndim - axes, x.ndim), np.arange(1, axes + 1)
    x_summed, y_summed = (np.arange(each.ndim)[np.array(side, int, ndmin=1)] for each, side in zip((x, y), axes))
    if len(x_summed) != len(y_summed) or 0 in (*x_summed, *y_summed):
        raise ValueError(f"axes must name as many axes of x as of y, and not the first, which is the batch: {axes}")
    x_kept, y_kept = np.setdiff1d(range(1, x.ndim), x_summed), np.setdiff1d(range(1, y.ndim), y_summed)
    product = _matmul(_as_matrices(x, x_kept, x_summed), _as_matrices(y, y_summed, y_kept))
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
    product = _matmul(a if a.ndim == 3 else a[:, None], b if b.ndim == 3 else b[:, :, None])
    return product[:, slice(None) if a.ndim == 3 else 0, slice(None) if b.ndim == 3 else 0]


def _extreme(find: Callable[..., Any]) -> Callable[..., Any]:
    """To ``max`` and its kin, an empty list of axes means all of them."""

    def call(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        return find(x, None if isinstance(axis, (list, tuple)) and not axis else axis, keepdims)

    return call


def _tile(x: Any, reps: Any, ndim: int | None = None) -> Variable:
    x = tensor.as_tensor_variable(x)
    if ndim is not None:
        if getattr(reps, "ndim", 0) == 1:  # The length of a symbolic vector may be unknown.
            padded = tensor.concatenate([np.ones(ndim, "int64"), reps])
            reps = [padded[axis] for axis in range(-ndim, 0)]
        if ndim < max(x.ndim, len(reps) if isinstance(reps, (list, tuple)) else 1):
            raise ValueError(f"ndim={ndim} is less than the dimensions of x or the length of reps")
        x = tensor.shape_padleft(x, ndim - x.ndim)
    return tensor.tile(x, reps)


def _unbroadcast(x: Variable, *axes: int) -> Variable:
    return _shape.unbroadcast(x, *axes) if IS_AESARA else x  # PyTensor accepts a known length anywhere.


def _patternbroadcast(x: Variable, broadcastable: Sequence[bool]) -> Variable:
    ones, others = ([axis for axis, flag in enumerate(broadcastable) if bool(flag) is side] for side in (True, False))
    return _unbroadcast(_shape.specify_broadcastable(x, *ones), *others)


ASSERTIONS = {name: module("raise_op").assert_op for name in ("assert_", "assert_op")}
ASSERTIONS["Assert"] = module("raise_op").Assert
ELEMWISE = {
    "CAReduce": _elemwise.CAReduce,
    "DimShuffle": stand_in(_elemwise.DimShuffle, _dim_shuffle),
    "Elemwise": _elemwise.Elemwise,
}
TENSOR = {
    **ELEMWISE,
    **GRADIENT,
    **{name: _extreme(getattr(tensor, name)) for name in ("argmax", "argmin", "max", "max_and_argmax", "min")},
    "abs_": tensor.abs,
    "addbroadcast": _shape.specify_broadcastable,
    "batched_dot": _batched_dot,
    "batched_tensordot": _batched_tensordot,
    "config": CONFIG,
    "flatten": lambda x, ndim=None, outdim=None: tensor.flatten(x, ndim or outdim or 1),
    "floor_div": operator.floordiv,
    "int_div": operator.floordiv,
    "inv": tensor.reciprocal,
    "NotScalarConstantError": module("tensor.exceptions").NotScalarConstantError,
    "patternbroadcast": _patternbroadcast,
    "sgn": sign,
    "sqr": tensor.square,
    "stack": _stack,
    "tensor": lambda dtype, broadcastable, name=None: _tensor_type(dtype, broadcastable)(name),
    "TensorType": stand_in(tensor.TensorType, _tensor_type),
    # Programs tell an expression from a parameter by this class.
    "TensorVariable": stand_in(tensor.TensorVariable, ownerless(tensor.TensorVariable), (Constant, SharedVariable)),
    "tile": _tile,
    "true_div": operator.truediv,
    "unbroadcast": _unbroadcast,
    "verify_grad": module("gradient").verify_grad,
}
