"""The stages around every algorithm's rule: clipping before it; momentum, decay and bounds after it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..symbolic.analysis.tables import tables_in
from ..symbolic.graph import traversal
from ..symbolic.graph.hyperparameters import in_dtype, is_number, number
from ..symbolic.graph.optimizer_state import OverfitDecay, StepShare
from ..symbolic.library import AnyVariable, Constant, SharedVariable, Variable, is_float, tensor
from ..util import as_float, shared_like
from .options import EACH, UpdateOptions

Updates = dict[Variable, Variable]
Bounds = dict[Variable, tuple[np.ndarray, np.ndarray]]


def is_on(option: Any) -> bool:
    return isinstance(option, AnyVariable) or bool(np.count_nonzero(option))


def _is_limit(option: Any) -> bool:
    return isinstance(option, AnyVariable) or (
        is_on(option) and bool(np.all(np.greater(option, 0) & np.isfinite(option)))
    )


class Stages(NamedTuple):
    """The options of these stages as variables, or None for a stage that is off."""

    global_norm_limit: Variable
    norm_limit: Variable
    element_limit: Variable
    weight_decay: Variable
    momentum: Variable
    nesterov: bool
    lazy: frozenset[Variable]  # The parameters whose rows wait for a gradient.
    least_scale: Variable = None  # Of relative steps, or ``EACH``.
    average: Variable = None  # Its decay, or True for one that rises with the count.
    backs_off: bool = False
    decays_on_overfit: bool = False


NO_STAGES = Stages(None, None, None, None, None, False, frozenset())


def stages_for(options: UpdateOptions, lazy: frozenset[Variable]) -> Stages:
    def norm_limit(limit: Any) -> Variable:
        return limit if isinstance(limit, AnyVariable) else number(limit, "float64") if _is_limit(limit) else None

    relative = options.relative_steps
    return Stages(
        norm_limit(options.max_global_gradient_norm),
        norm_limit(options.max_gradient_norm),
        as_float(options.max_gradient_elem) if _is_limit(options.max_gradient_elem) else None,
        as_float(options.weight_decay) if is_on(options.weight_decay) else None,
        as_float(options.momentum) if is_on(options.momentum) else None,
        bool(options.nesterov),
        lazy if options.lazy_rows else frozenset(),
        EACH if isinstance(relative, str) else as_float(relative) if is_on(relative) else None,
        True if options.average is True else as_float(options.average) if is_on(options.average) else None,
        bool(options.backoff),
        bool(options.overfit_decay),
    )


def tables_among(params: Sequence[Variable], loss: Variable) -> frozenset[Variable]:
    if not (tables := frozenset(tables_in([loss]).intersection(params))):
        raise ValueError(
            "lazy_rows=True applies to parameters that are indexed by an array of ids or multiplied by a sparse input, "
            "and this loss has none; leave it out, or set it for a parameter in param_options"
        )
    return tables


def clip_together(gradients: Sequence[Variable], limit: Variable) -> list[Variable]:
    """Rescale all gradients by one factor, so that their joint norm is at most ``limit``, if there is one."""
    if limit is None:
        return list(gradients)
    # In float64, since it is large gradients that get clipped and their squares overflow float32.
    squares = sum(tensor.square(each.astype("float64")).sum() for each in gradients)
    norm = tensor.sqrt(squares + np.finfo("float64").tiny)  # PyTensor 2 makes sqrt(x**2) NaN for a negative x.
    factor = limit / tensor.maximum(norm, limit)
    return [gradient * factor.astype(gradient.dtype) for gradient in gradients]


def clip(gradient: Variable, stages: Stages) -> Variable:
    if stages.element_limit is not None:
        limit = in_dtype(stages.element_limit, gradient.dtype)
        return tensor.clip(gradient, -limit, limit)
    return clip_together([gradient], stages.norm_limit)[0]


def check_rate(rate: Variable, param: Variable) -> None:
    if rate.ndim and isinstance(rate, SharedVariable):
        ours, theirs = _shape_of(rate), _shape_of(param)
        if len(ours) > len(theirs) or any(a not in (1, b) for a, b in zip(ours[::-1], theirs[::-1])):
            raise ValueError(
                f"learning_rate has the shape {ours}, which does not fit {param}, of shape {theirs}; "
                "give each parameter its own array in param_options"
            )


def move(param: Variable, delta: Variable, rate: Variable, stages: Stages) -> Updates:
    """Subtract ``delta``, through momentum and with decoupled weight decay."""
    if stages.least_scale is EACH:
        delta = delta * abs(param)
    elif stages.least_scale is not None:
        delta = delta * tensor.maximum(_root_mean_square(param, by_row=param in stages.lazy), stages.least_scale)
    if stages.backs_off:
        delta = delta * StepShare.of(param)
    start = param if stages.weight_decay is None else param * (1 - rate * stages.weight_decay)
    if stages.decays_on_overfit and param.ndim > 1:
        start = start * (1 - rate * OverfitDecay.of(param))
    if (momentum := stages.momentum) is None:
        return {param: start - delta}
    velocity = shared_like(param, "velocity")
    new_velocity = momentum * velocity - delta
    change = momentum * new_velocity - delta if stages.nesterov else new_velocity
    return {velocity: new_velocity, param: start + change}


def _root_mean_square(param: Variable, by_row: bool) -> Variable:
    first = int(by_row)
    squares = tensor.square(param).sum(tuple(range(first, param.ndim)), keepdims=by_row)
    return tensor.sqrt(squares * np.float64(1 / max(1, math.prod(_shape_of(param)[first:]))))


def only_rows_with_gradient(updates: Updates, param: Variable, gradient: Variable) -> Updates:
    """Leave a row as it is, with its state, if all of its gradient is zero. Other state, such as a count, goes on."""
    has_gradient, shape = tensor.neq(gradient, 0), _shape_of(param)
    if param.ndim > 1:
        has_gradient = has_gradient.any(axis=tuple(range(1, param.ndim)))

    def by_row(target: Variable, value: Variable) -> Variable:
        if not target.ndim or _shape_of(target)[:1] != shape[:1]:
            return value
        mask = tensor.shape_padright(has_gradient, target.ndim - 1)
        return tensor.switch(mask, value.astype(target.dtype), target)

    return {target: by_row(target, value) for target, value in updates.items()}


def _shape_of(variable: Variable) -> tuple[int, ...]:
    return np.shape(variable.get_value(borrow=True))


def check_bounds(bounds: Mapping[Variable, Any]) -> Bounds:
    checked = {}
    for param, pair in bounds.items():
        shape = _shape_of(param)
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


def symbolic_bounds(bounds: Bounds) -> dict[Variable, tuple[Variable, Variable]]:
    return {param: (number(low, param.dtype), number(high, param.dtype)) for param, (low, high) in bounds.items()}


def unless_blocked(gradient: Variable, param: Variable, low: Variable, high: Variable) -> Variable:
    """The gradient, or zero where it only presses a weight against its bound."""
    return tensor.switch(((param <= low) & (gradient > 0)) | ((param >= high) & (gradient < 0)), 0, gradient)


def follow_dtype(updates: Updates, dtype: str, given: Sequence[Variable], rate: Variable) -> Updates:
    """Restate a rule so that its options and literals have ``dtype``; ``given`` is left as it is."""
    stop = {*given, rate}
    replacements = {}
    for leaf in traversal.walk(updates.values(), stop)[0]:
        if leaf is rate or is_number(leaf):
            replacements[leaf] = in_dtype(leaf, dtype)
        elif isinstance(leaf, Constant) and is_float(leaf) and leaf.dtype > dtype:
            replacements[leaf] = tensor.constant(leaf.data.astype(dtype))
    return dict(zip(updates, traversal.rebuild(list(updates.values()), replacements, stop=stop)))


def project(bounds: Bounds) -> None:
    """Move parameters that start outside their bounds onto them."""
    for param, (low, high) in bounds.items():
        param.set_value(np.asarray(np.clip(param.get_value(borrow=True), low, high)), borrow=True)


def reads(updates: Updates, variable: Variable, given: Sequence[Variable]) -> bool:
    return variable in traversal.walk(updates.values(), set(given))[0]
