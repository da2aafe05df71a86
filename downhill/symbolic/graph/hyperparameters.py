"""Options as shared variables, so that another value needs neither a new graph nor new code."""

import functools
from typing import Any

import numpy as np

from ..library import AnyVariable, Variable, evaluate, shared, tensor


def number(value: Any, dtype: str) -> Variable:
    """A number or an array as a shared variable of ``dtype``, which remembers the value before rounding."""
    exact = np.array(value, dtype="float64")
    option = quickly_shared(exact.astype(dtype))
    option.tag.exact_value = exact
    return option


def quickly_shared(array: np.ndarray, name: str | None = None) -> Variable:
    """``shared``, which spends most of its time on finding the type. Lengths of one broadcast."""
    model = _model_for(array.dtype, tuple([1 if length == 1 else None for length in array.shape]))
    return type(model)(type=model.type, value=array, strict=False, name=name)


@functools.cache
def _model_for(dtype: np.dtype, shape: tuple[int | None, ...]) -> Variable:
    return shared(np.zeros([1] * len(shape), dtype), shape=shape)


def set_number(option: Variable, exact: np.ndarray) -> None:
    option.tag.exact_value = exact
    option.set_value(exact.astype(option.dtype), borrow=True)
    if hasattr(option.tag, "precise"):
        option.tag.precise.set_value(exact)


def is_number(value: Any) -> bool:
    return isinstance(value, AnyVariable) and hasattr(value.tag, "exact_value")


def in_dtype(option: Variable, dtype: str) -> Variable:
    """An option in ``dtype``, without the rounding that a narrower ``floatX`` caused."""
    if not is_number(option) or (option.dtype, dtype) != ("float32", "float64"):
        return option.astype(dtype)
    if not hasattr(option.tag, "precise"):
        option.tag.precise = shared(option.tag.exact_value, shape=option.type.shape)
    precise = option.tag.precise
    return tensor.switch(tensor.eq(option, precise.astype(option.dtype)), precise, option)


def filled(like: Variable, value: Any) -> np.ndarray:
    """An array like a shared variable's, of one value, which may be an option or an expression without inputs."""
    if isinstance(value, AnyVariable):
        value = value.tag.exact_value if is_number(value) else evaluate(value)
    shape = np.shape(like.get_value(borrow=True))
    # Zeros are not written, which for a large table takes as long as thousands of updates.
    return np.full(shape, value, like.dtype) if np.count_nonzero(value) else np.zeros(shape, like.dtype)
