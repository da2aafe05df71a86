"""Theano's ``nnet.bn``, as plain arithmetic."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..symbolic.library import Variable, module, tensor


def _normalized_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    if isinstance(axes, str):
        if axes not in ("per-activation", "spatial"):
            raise ValueError(f"axes must be 'per-activation', 'spatial' or a list of axes, not {axes!r}")
        return (0, *range(2, ndim)) if axes == "spatial" else (0,)
    if not len(axes) or not set(axes) <= set(range(ndim)):
        raise ValueError(f"axes must name at least one of the {ndim} axes of the inputs, not {axes!r}")
    return tuple(sorted({int(axis) for axis in axes}))


def _aligned(parameter: Any, axes: Sequence[int], ndim: int) -> Variable:
    """A parameter has the axes that are not normalized, with or without ones in the place of the others."""
    parameter = tensor.as_tensor_variable(parameter)
    if parameter.ndim == ndim:
        return module("tensor.shape").specify_broadcastable(parameter, *axes)
    if parameter.ndim != ndim - len(axes):
        raise ValueError(f"gamma, beta and statistics need {ndim - len(axes)} or {ndim} axes, not {parameter.ndim}")
    kept = iter(range(parameter.ndim))
    return parameter.dimshuffle(["x" if axis in axes else next(kept) for axis in range(ndim)])


def _inverse_deviation(variance: Variable, epsilon: Any) -> Variable:
    return tensor.reciprocal(tensor.sqrt(variance + np.asarray(epsilon, variance.dtype)))


def batch_normalization(inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem") -> Variable:
    return (tensor.as_tensor_variable(inputs) - mean) * (gamma / std) + beta


def batch_normalization_train(
    inputs: Any,
    gamma: Any,
    beta: Any,
    axes: Any = "per-activation",
    epsilon: float = 1e-4,
    running_average_factor: Any = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[Variable, ...]:
    """The result, the mean and the inverse deviation; then the next running mean and unbiased variance, if given."""
    if (running_mean is None) != (running_var is None):
        raise ValueError("running_mean and running_var go together: give both or neither")
    inputs = tensor.as_tensor_variable(inputs)
    axes = _normalized_axes(axes, inputs.ndim)
    mean, variance = (find(axes, keepdims=np.ndim(gamma) == inputs.ndim) for find in (inputs.mean, inputs.var))
    result = batch_normalization_test(inputs, gamma, beta, mean, variance, axes, epsilon)
    results = result, mean, _inverse_deviation(variance, epsilon)
    if running_mean is None:
        return results
    count = tensor.cast(math.prod(inputs.shape[axis] for axis in axes), variance.dtype)
    factor = tensor.cast(running_average_factor, variance.dtype)
    pairs = (running_mean, mean), (running_var, variance * count / (count - 1))
    return *results, *((1 - factor) * old + factor * new for old, new in pairs)


def batch_normalization_test(
    inputs: Any, gamma: Any, beta: Any, mean: Any, var: Any, axes: Any = "per-activation", epsilon: float = 1e-4
) -> Variable:
    inputs = tensor.as_tensor_variable(inputs)
    axes = _normalized_axes(axes, inputs.ndim)
    gamma, beta, mean, var = (_aligned(each, axes, inputs.ndim) for each in (gamma, beta, mean, var))
    return (inputs - mean) * (gamma * _inverse_deviation(var, epsilon)) + beta


BATCH_NORM = {
    each.__name__: each for each in (batch_normalization, batch_normalization_test, batch_normalization_train)
}
