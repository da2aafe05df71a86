"""The stages around every algorithm's rule: clipping before it; momentum, decay and bounds after it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .options import UpdateOptions
from .symbolic import graphs
from .symbolic.library import AnyVariable, Constant, SharedVariable, Variable, is_float, shared, tensor
from .util import as_float, shared_like

Updates = dict[Variable, Variable]
Bounds = dict[Variable, tuple[np.ndarray, np.ndarray]]


def is_on(option: Any) -> bool:
    return isinstance(option, AnyVariable) or bool(np.any(option))


def _is_limit(option: Any) -> bool:
    return isinstance(option, AnyVariable) or bool(np.all(np.greater(option, 0) & np.isfinite(option)))


def _shrinkage(gradients: Sequence[Variable], limit: Any) -> Variable:
    # In float64, since it is large gradients that get clipped and their squares overflow float32.
    squares = sum(tensor.square(each.astype("float64")).sum() for each in gradients)
    norm = tensor.sqrt(squares + np.finfo("float64").tiny)  # PyTensor 2 makes sqrt(x**2) NaN for a negative x.
    limit = limit if isinstance(limit, AnyVariable) else shared(np.float64(limit))
    return limit / tensor.maximum(norm, limit)


def clip_together(gradients: Sequence[Variable], limit: Any) -> list[Variable]:
    """Rescale all gradients by one factor, so that their joint norm is at most ``limit``."""
    if not _is_limit(limit):
        return list(gradients)
    factor = _shrinkage(gradients, limit)
    return [gradient * factor.astype(gradient.dtype) for gradient in gradients]


def clip(gradient: Variable, options: UpdateOptions) -> Variable:
    if _is_limit(options.max_gradient_elem):
        limit = in_dtype(as_float(options.max_gradient_elem), gradient.dtype)
        return tensor.clip(gradient, -limit, limit)
    return clip_together([gradient], options.max_gradient_norm)[0]


def check_rate(rate: Variable, param: Variable) -> None:
    if rate.ndim and isinstance(rate, SharedVariable):
        ours, theirs = (np.shape(each.get_value(borrow=True)) for each in (rate, param))
        if len(ours) > len(theirs) or any(a not in (1, b) for a, b in zip(ours[::-1], theirs[::-1])):
            raise ValueError(
                f"learning_rate has the shape {ours}, which does not fit {param}, of shape {theirs}; "
                "give each parameter its own array in param_options"
            )


def move(param: Variable, delta: Variable, rate: Variable, options: UpdateOptions) -> Updates:
    """Subtract ``delta``, through momentum and with decoupled weight decay."""
    start = param * (1 - rate * as_float(options.weight_decay)) if is_on(options.weight_decay) else param
    if not is_on(options.momentum):
        return {param: start - delta}
    momentum = as_float(options.momentum)
    velocity = shared_like(param, "velocity")
    new_velocity = momentum * velocity - delta
    change = momentum * new_velocity - delta if options.nesterov else new_velocity
    return {velocity: new_velocity, param: start + change}


def check_bounds(bounds: Mapping[Variable, Any]) -> Bounds:
    checked = {}
    for param, pair in bounds.items():
        shape = np.shape(param.get_value(borrow=True))
        try:
            low, high = (
                np.asarray(default if given is None else given, dtype=param.dtype)
                for given, default in zip(pair, (-np.inf, np.inf), strict=True)
            )
            np.broadcast_to(low, shape), np.broadcast_to(high, shape)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"bounds for {param} must be (low, high), each None, a number or an array that fits {shape}"
            ) from error
        if not (low <= high).all():
            raise ValueError(f"bounds for {param} must have low <= high, and no NaN")
        checked[param] = (low, high)
    return checked


def _symbolic_limits(limits: tuple[np.ndarray, np.ndarray], dtype: str) -> list[Variable]:
    return [
        shared(limit.astype(dtype), shape=[1 if length == 1 else None for length in limit.shape]) for limit in limits
    ]


def confine(value: Variable, limits: tuple[np.ndarray, np.ndarray]) -> Variable:
    return tensor.clip(value, *_symbolic_limits(limits, value.dtype))


def unless_blocked(gradient: Variable, param: Variable, limits: tuple[np.ndarray, np.ndarray]) -> Variable:
    """The gradient, or zero where it only presses a weight against its bound."""
    low, high = _symbolic_limits(limits, param.dtype)
    return tensor.switch(((param <= low) & (gradient > 0)) | ((param >= high) & (gradient < 0)), 0, gradient)


def in_dtype(option: Variable, dtype: str) -> Variable:
    """An option in ``dtype``, without the rounding that a narrower ``floatX`` caused."""
    exact = getattr(option.tag, "exact_value", None)
    if exact is None or (option.dtype, dtype) != ("float32", "float64"):
        return option.astype(dtype)
    precise = shared(exact, shape=option.type.shape)
    return tensor.switch(tensor.eq(option, precise.astype(option.dtype)), precise, option)


def follow_dtype(updates: Updates, dtype: str, given: Sequence[Variable], rate: Variable) -> Updates:
    """Restate a rule so that its options and literals have ``dtype``; ``given`` is left as it is."""
    stop = {*given, rate}
    replacements = {}
    for leaf in graphs.walk(updates.values(), stop)[0]:
        if leaf is rate or hasattr(leaf.tag, "exact_value"):
            replacements[leaf] = in_dtype(leaf, dtype)
        elif isinstance(leaf, Constant) and is_float(leaf) and leaf.dtype > dtype:
            replacements[leaf] = tensor.constant(leaf.data.astype(dtype))
    return dict(zip(updates, graphs.rebuild(list(updates.values()), replacements, stop=stop)))


def project(bounds: Bounds) -> None:
    """Move parameters that start outside their bounds onto them."""
    for param, (low, high) in bounds.items():
        param.set_value(np.asarray(np.clip(param.get_value(borrow=True), low, high)), borrow=True)


def reads(updates: Updates, variable: Variable, given: Sequence[Variable]) -> bool:
    return variable in graphs.walk(updates.values(), set(given))[0]
