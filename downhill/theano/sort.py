"""Sorting, and top-k selection by a sort."""

from typing import Any

from ..symbolic.library import Variable, module, tensor
from .stand_ins import stand_in

_sort = module("tensor.sort")


def _topk_and_argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> list[Variable]:
    """The ``kth`` largest, or for a negative one the smallest, and their places. They come in ascending order."""
    x, axis = (tensor.flatten(x), 0) if axis is None else (tensor.as_tensor_variable(x), axis)
    axis = range(x.ndim)[axis]
    if isinstance(kth, int):
        chosen = slice(-kth, None) if kth > 0 else slice(-kth)
    else:
        chosen = slice(tensor.switch(kth > 0, -kth, 0), tensor.switch(kth > 0, x.shape[axis], -kth))
    places = tensor.argsort(x, axis)[(*[slice(None)] * axis, chosen)]
    return [tensor.take_along_axis(x, places, axis), places.astype(idx_dtype)]


def _topk(x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64") -> Variable:
    return _topk_and_argtopk(x, kth, axis)[0]


def _argtopk(x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64") -> Variable:
    return _topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


SORT = {
    "ArgSortOp": stand_in(
        _sort.ArgSortOp, lambda kind, order=None: lambda input, axis=-1: tensor.argsort(input, axis, kind)
    ),
    "SortOp": stand_in(_sort.SortOp, lambda kind, order=None: lambda input, axis=-1: tensor.sort(input, axis, kind)),
    "argtopk": _argtopk,
    "sort": tensor.sort,
    "topk": _topk,
    "topk_and_argtopk": _topk_and_argtopk,
}
