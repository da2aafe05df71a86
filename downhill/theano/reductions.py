"""Reductions, with Theano's arguments and its spellings of axes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..symbolic.library import Variable, tensor


def _plain(axis: Any) -> int | list[int] | None:
    """Axes may also come as an array or a constant."""
    axis = axis.data if isinstance(axis, tensor.TensorConstant) else axis
    return axis.tolist() if isinstance(axis, np.ndarray) else axis


def with_plain_axes(reduce: Callable[..., Variable]) -> Callable[..., Variable]:
    @functools.wraps(reduce)
    def call(*args: Any, **kwargs: Any) -> Variable:
        kwargs |= {"axis": _plain(kwargs["axis"])} if "axis" in kwargs else {}
        return reduce(*args[:1], *map(_plain, args[1:2]), *args[2:], **kwargs)

    return call


def _extremum(find: Callable[..., Any]) -> Callable[..., Any]:
    """To ``max`` and its kin, an empty list of axes means all of them."""

    def call(x: Any, axis: Any = None, keepdims: bool = False, **kwargs: Any) -> Any:
        axis = _plain(axis)
        return find(x, None if isinstance(axis, (list, tuple)) and not axis else axis, keepdims, **kwargs)

    return call


def _mean(
    input: Any, axis: Any = None, dtype: Any = None, op: bool = False, keepdims: bool = False, acc_dtype: Any = None
) -> Variable:
    """``op`` chose another implementation, in float64."""
    return tensor.mean(input, _plain(axis), "float64" if op else dtype, keepdims=keepdims, acc_dtype=acc_dtype)


def _var(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False) -> Variable:
    """Theano takes ``ddof`` from the length of each axis, and not from their product."""
    x, axis = tensor.as_tensor_variable(input), _plain(axis)
    variance = tensor.var(x, axis, keepdims=keepdims, corrected=corrected)
    for each in () if not ddof else range(x.ndim) if axis is None else np.ravel(axis).tolist():
        variance = variance * x.shape[each] / (x.shape[each] - ddof)
    return variance


def _std(input: Any, axis: Any = None, ddof: int = 0, keepdims: bool = False, corrected: bool = False) -> Variable:
    return tensor.sqrt(_var(input, axis, ddof, keepdims, corrected))


_max, _min = _extremum(tensor.max), _extremum(tensor.min)
REDUCTIONS: dict[str, Any] = {
    "argmax": _extremum(tensor.argmax),
    "argmin": _extremum(tensor.argmin),
    "max": _max,
    "max_and_argmax": lambda a, axis=None, keepdims=False: _extremum(tensor.max_and_argmax)(a, axis, keepdims),
    "min": _min,
    "ptp": lambda a, axis=None: _max(a, axis) - _min(a, axis),
    **{name: with_plain_axes(getattr(tensor, name)) for name in ("all", "any", "prod", "sum")},
    "mean": _mean,
    "std": _std,
    "var": _var,
}
