"""Hyperparameters as shared variables, so that another value needs neither a new graph nor new code."""

import functools
from typing import Any

import numpy as np

from ..library import AnyVariable, Variable, evaluate, module, shared, tensor

TensorShared = module("tensor.sharedvar").TensorSharedVariable


class Hyperparameter(TensorShared):  # type: ignore[misc,valid-type]
    exact: np.ndarray  # The value before it was rounded to the variable's dtype.
    precise: Variable | None = None  # That value as a shared variable, once a graph has needed it.

    def clone(self, **changes: Any) -> "Hyperparameter":
        copy = super().clone(**changes)
        copy.exact, copy.precise = self.exact, self.precise
        return copy


def number(value: Any, dtype: str, kind: type[Hyperparameter] = Hyperparameter) -> Variable:
    """A number or an array as a hyperparameter of ``dtype``."""
    exact = np.array(value, dtype="float64")
    option = quickly_shared(exact.astype(dtype), kind=kind)
    option.exact = exact
    return option


def quickly_shared(array: np.ndarray, name: str | None = None, kind: Any = TensorShared) -> Variable:
    """``shared``, which spends most of its time on finding the type. Lengths of one broadcast."""
    shape = tuple([1 if length == 1 else None for length in array.shape])
    return kind(type=_type_for(array.dtype, shape), value=array, strict=False, name=name)


@functools.cache
def _type_for(dtype: np.dtype, shape: tuple[int | None, ...]) -> Any:
    return tensor.TensorType(dtype.name, shape=shape)


def put(variable: Variable, array: np.ndarray) -> None:
    """``set_value`` of an array that is known to have the variable's type, without the time that checking it takes."""
    variable.container.storage[0] = array


def set_number(option: Variable, exact: np.ndarray) -> None:
    option.exact = exact
    put(option, exact.astype(option.dtype))
    if option.precise is not None:
        option.precise.set_value(exact)


def is_number(value: Any) -> bool:
    return Hyperparameter in type(value).__mro__  # Quicker than isinstance, as variables have abstract classes.


def in_dtype(option: Variable, dtype: str) -> Variable:
    """An option in ``dtype``, without the rounding that a narrower ``floatX`` caused."""
    if not is_number(option) or (option.dtype, dtype) != ("float32", "float64"):
        return option.astype(dtype)
    if option.precise is None:
        option.precise = shared(option.exact, shape=option.type.shape)
    return tensor.switch(tensor.eq(option, option.precise.astype(option.dtype)), option.precise, option)


def filled(like: Variable, value: Any) -> np.ndarray:
    """An array like a shared variable's, of one value, which may be an option or an expression without inputs."""
    if isinstance(value, AnyVariable):
        value = value.exact if is_number(value) else evaluate(value)
    shape = np.shape(like.get_value(borrow=True))
    # Zeros are not written, which for a large table takes as long as thousands of updates.
    return np.full(shape, value, like.dtype) if np.count_nonzero(value) else np.zeros(shape, like.dtype)
