"""The names of ``theano.tensor`` that the libraries dropped or changed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..symbolic.library import IS_AESARA, Variable, module, sign, tensor
from .configuration import CONFIG
from .graph import GRADIENT
from .products import PRODUCTS
from .reductions import REDUCTIONS
from .shared_variables import shared
from .sort import SORT
from .stand_ins import stand_in
from .types import CONSTRUCTORS

_basic, _elemwise, _extra_ops = (module(f"tensor.{name}") for name in ("basic", "elemwise", "extra_ops"))


def _dim_shuffle(input_broadcastable: Sequence[Any], new_order: Sequence[Any], inplace: bool = True) -> Any:
    if IS_AESARA:
        return _elemwise.DimShuffle([bool(flag) for flag in input_broadcastable], new_order)
    return _elemwise.DimShuffle(input_ndim=len(input_broadcastable), new_order=new_order)


def _stack(*arrays: Any, tensors: Any = None, axis: int = 0) -> Variable:
    """The arrays come one by one, or as a list that the axis may follow."""
    if arrays and isinstance(arrays[0], (list, tuple)):
        tensors, axis = (*arrays, axis)[:2]
    return tensor.stack(arrays if tensors is None else tensors, axis=axis)


def _split(x: Any, splits_size: Any, n_splits: int, axis: Any = 0) -> Any:
    return tensor.split(x, splits_size, n_splits=n_splits, axis=axis)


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


def _choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Variable:
    if out is not None:
        raise ValueError("a symbolic result cannot be written to out; leave it None")
    return tensor.choose(a, choices, mode=mode)


def _diag(v: Any, k: int = 0) -> Variable:
    return tensor.diag(v, k) if tensor.as_tensor_variable(v).ndim == 1 else tensor.diagonal(v, k)


def _alloc_diag(offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    if IS_AESARA:
        return _basic.AllocDiag(offset, axis1, axis2)
    return lambda diag: _basic.alloc_diag(diag, offset, axis1, axis2)


def _unravel_index(indices: Any, dims: Any, order: str = "C", ndim: int | None = None) -> tuple[Variable, ...]:
    return _extra_ops.unravel_index(indices, dims if ndim is None else tensor.specify_shape(dims, [ndim]), order)


def _scalar_constant_value(
    orig_v: Any, elemwise: bool = True, only_process_constants: bool = False, max_recur: int = 10
) -> np.ndarray:
    """Also of an array that is filled with one."""
    find = _basic.get_scalar_constant_value if IS_AESARA else _basic.get_underlying_scalar_constant_value
    return find(orig_v, elemwise=elemwise, only_process_constants=only_process_constants, max_recur=max_recur)


def _cumulative(axis: int | None = None, mode: str = "add") -> Any:
    return lambda x: {"add": tensor.cumsum, "mul": tensor.cumprod}[mode](x, axis)


def _repeat(x: Any, repeats: Any, axis: int | None = None) -> Variable:
    return tensor.repeat(x, repeats, axis)


ASSERTIONS = {name: module("raise_op").assert_op for name in ("assert_", "assert_op")}
ASSERTIONS["Assert"] = module("raise_op").Assert
ELEMWISE = {"DimShuffle": stand_in(_elemwise.DimShuffle, _dim_shuffle)}
DIAGONALS = {"AllocDiag": stand_in(_basic.AllocDiag, _alloc_diag), "ExtractDiag": _basic.ExtractDiag}
EXTRA_OPS = {
    "CumOp": stand_in(_extra_ops.CumOp, _cumulative),
    "DiffOp": lambda n=1, axis=-1: lambda x: _extra_ops.diff(x, n, axis),
    "repeat": _repeat,
    "RepeatOp": stand_in(_extra_ops.Repeat, lambda axis=None: lambda x, repeats: _repeat(x, repeats, axis)),
    "unravel_index": _unravel_index,
}
TENSOR = {
    **CONSTRUCTORS,
    **DIAGONALS,
    **ELEMWISE,
    **EXTRA_OPS,
    **GRADIENT,
    **PRODUCTS,
    **REDUCTIONS,
    **SORT,
    "_shared": shared,
    "abs_": tensor.abs,
    "choose": _choose,
    "config": CONFIG,
    "diag": _diag,
    "flatten": lambda x, ndim=None, outdim=None: tensor.flatten(x, ndim or outdim or 1),
    "get_scalar_constant_value": _scalar_constant_value,
    "inv": tensor.reciprocal,
    "is_flat": lambda var, ndim=None, outdim=None: var.ndim == (ndim or outdim or 1),
    "Join": stand_in(_basic.Join, lambda view=-1: tensor.join),
    "MaxAndArgmax": lambda axis: lambda x: REDUCTIONS["max_and_argmax"](x, axis),
    "PermuteRowElements": stand_in(_basic.PermuteRowElements, lambda: tensor.permute_row_elements),
    "reshape": lambda x, newshape, ndim=None: tensor.reshape(x, newshape, ndim=ndim),
    "sgn": sign,
    "Split": stand_in(_basic.Split, lambda len_splits: lambda x, axis, splits: _split(x, splits, len_splits, axis)),
    "split": _split,
    "sqr": tensor.square,
    "stack": _stack,
    "tile": _tile,
}
