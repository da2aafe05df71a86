"""Monkey patches: all that ``import theano`` changes inside the library."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..symbolic.library import IS_AESARA, NAME, AnyVariable, Variable, config, module, tensor
from .function import function
from .reductions import REDUCTIONS, with_plain_axes
from .tensor import TENSOR
from .types import retyped

_OPERATORS = module("tensor.var" if IS_AESARA else "tensor.variable")._tensor_py_operators
# These are written for the library, and keep its methods.
_PACKAGES_OF_THE_LIBRARY = {NAME, "downhill", "pymc", "pymc_extras", "pytensor_ml"}
_comparisons: weakref.WeakSet[Variable] = weakref.WeakSet()
_library_eval, _library_getitem = AnyVariable.eval, _OPERATORS.__getitem__


def _for_programs(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    original = getattr(tensor.TensorVariable, name)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        return (original if caller in _PACKAGES_OF_THE_LIBRARY else method)(*args, **kwargs)

    return call


def _getitem(x: Variable, index: Any) -> Variable:
    if isinstance(index, list) and any(isinstance(each, slice) for each in index):
        index = tuple(index)
    entries = [list(each) if isinstance(each, range) else each for each in (index if type(index) is tuple else [index])]
    result = _library_getitem(x, tuple(entries))
    arrays = [place for place, each in enumerate(entries) if _is_array(each)]
    if any(each is Ellipsis for each in entries) or len(arrays) > 1:
        return result
    if arrays:
        return _with_ones_kept(x, entries, arrays[0], result) if IS_AESARA else result
    # A new axis makes Theano drop the axes that the index leaves out, which must be broadcastable.
    left_out = x.broadcastable[sum(each is not None for each in entries) :]
    if any(each is None for each in entries) and left_out and all(left_out):
        return result.dimshuffle(*range(result.ndim - len(left_out)))
    return result


def _is_array(entry: Any) -> bool:
    return isinstance(entry, (list, tuple)) or getattr(entry, "ndim", 0) > 0


def _with_ones_kept(x: Variable, entries: list[Any], place: int, result: Variable) -> Variable:
    """When Aesara gathers along one axis, it forgets which of the others are broadcastable."""
    others = entries[:place] + entries[place + 1 :]
    is_mask = np.dtype(getattr(entries[place], "dtype", int)) == np.bool_
    if is_mask or not all(isinstance(each, slice) and each.start is each.stop is None for each in others):
        return result
    gathered = result.broadcastable[place : place + 1 + result.ndim - x.ndim]
    return retyped(result, [*x.broadcastable[:place], *gathered, *x.broadcastable[place + 1 :]])


def _eval(x: Variable, inputs_to_values: Any = None, **kwargs: Any) -> Any:
    """On the native engine: programs evaluate each initial weight so, and the libraries take seconds for one."""
    values = inputs_to_values or {}
    if kwargs or not all(isinstance(each, AnyVariable) for each in values):
        return _library_eval(x, inputs_to_values, **kwargs)
    functions, key = x.__dict__.setdefault("_fn_cache", {}), ("theano", *values)  # Pickles leave that attribute out.
    if key not in functions:
        functions[key] = function(list(values), x)
    return functions[key](*values.values())


def _is_true(variable: Variable) -> bool:
    """Programs write ``if not W:``. Only the result of ``<``, ``<=``, ``>`` or ``>=`` is neither true nor false."""
    if variable in _comparisons:
        raise TypeError("a symbolic comparison has no truth value; choose by it with switch or ifelse")
    return True


def _comparing(name: str) -> Callable[[Variable, Any], Variable]:
    compare = getattr(_OPERATORS, name)

    def call(left: Variable, right: Any) -> Variable:
        _comparisons.add(result := compare(left, right))
        return result

    return call


_CHANGED = {
    **{name: REDUCTIONS[name] for name in ("argmax", "argmin", "max", "min", "ptp", "std", "var")},
    **{name: with_plain_axes(getattr(_OPERATORS, name)) for name in ("all", "any", "mean", "prod", "sum")},
    "__getitem__": _getitem,
    "choose": TENSOR["choose"],
    "eval": _eval,
    "reshape": lambda x, shape, ndim=None: tensor.reshape(x, shape, ndim=ndim),
}
_METHODS = {name: _for_programs(name, method) for name, method in _CHANGED.items()}
_METHODS["get_scalar_constant_value"] = TENSOR["get_scalar_constant_value"]
if not IS_AESARA:
    _METHODS |= {"__bool__": _is_true} | {name: _comparing(name) for name in ("__lt__", "__le__", "__gt__", "__ge__")}

# The arguments of `setattr`. Under Theano's policy a Python number has the smallest dtype that holds it.
PATCHES: list[tuple[Any, str, Any]] = [
    (config, "cast_policy", "custom"),
    *((_OPERATORS, name, method) for name, method in _METHODS.items()),
]
