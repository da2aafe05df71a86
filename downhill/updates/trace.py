"""Tracing: calls an algorithm's rule for each parameter, and builds the updates with the stages around it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from ..symbolic.library import Variable, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from . import averaging, transforms
from .accumulation import Accumulator
from .prepared import Prepared, fit_update
from .settings import Configurable, Settings, bind, temporarily
from .transforms import Updates

Rule = Iterator[tuple[Variable, Variable]]
# What the library derives for a rule besides the gradients, given the loss in one of its forms.
Derive = Callable[[Prepared], Sequence[Variable]]


class Algorithm(Configurable, Protocol):
    """What tracing needs of an optimizer."""

    _advice: ClassVar[str]
    _derived: Sequence[Variable]
    learning_rate: Variable

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule: ...
    def _get_shared_updates(self, grads: list[Variable]) -> Rule: ...
    def _join(self, updates: Updates) -> Updates: ...
    def _derivation(self) -> Derive: ...


@dataclass
class Trace:
    """An algorithm's rule on a prepared loss. It does not hold the optimizer."""

    algorithm: str
    prepared: Prepared
    rule: Mapping[Variable, Variable]
    derive: Derive
    advice: str  # For a step that leads to values that are not finite.


def trace(algorithm: Algorithm, prepared: Prepared, settings: Settings) -> Trace:
    """Build the updates of the parameters and of fresh optimizer state. This leaves ``settings`` bound."""
    bind(algorithm, settings)
    with quick_building():
        algorithm._loss = prepared.loss
        accumulator = Accumulator(settings.options.accumulate, algorithm._objective.params, prepared.gradients)
        gradients = transforms.clip_together(accumulator.gradients, settings.stages.global_norm_limit)
        updates = dict(algorithm._get_shared_updates(accumulator.gradients))
        derive = functools.cache(algorithm._derivation())
        algorithm._derived = derive(prepared)
        for param, gradient in zip(algorithm._objective.params, gradients):
            if param not in settings.overrides:
                updates |= _updates_of(algorithm, param, gradient)
                continue
            with temporarily(algorithm):
                bind(algorithm, settings.overrides[param])
                updates |= _updates_of(algorithm, param, gradient)
        updates = algorithm._join(updates)
        if transforms.reads(updates, count := settings.count, [*algorithm._derived, *gradients]):
            updates[count] = count + 1
        rule = {target: fit_update(target, value) for target, value in accumulator.when_due(updates).items()}
    return Trace(type(algorithm).__name__, prepared, rule, derive, algorithm._advice)


def _updates_of(algorithm: Algorithm, param: Variable, gradient: Variable) -> Updates:
    stages, bounds = algorithm._bound_settings.stages, algorithm._bound_settings.bounds
    transforms.check_rate(algorithm.learning_rate, param)
    unclipped, gradient = gradient, transforms.clip(gradient, stages)
    updates = {
        target: tensor.as_tensor_variable(value) for target, value in algorithm._get_updates_for(param, gradient)
    }
    rate = algorithm.learning_rate
    if param in updates:
        updates |= transforms.move(param, updates.pop(param), rate, stages)
    updates = transforms.follow_dtype(updates, param.dtype, [gradient, *algorithm._derived], rate)
    if param in updates and param in bounds:
        for target in (param, *averaging.averages_in(updates).values()):
            updates[target] = tensor.clip(updates[target].astype(param.dtype), *bounds[param])
    if param in stages.lazy:
        updates = transforms.only_rows_with_gradient(updates, param, unclipped)
    if param in updates and stages.average is not None:
        updates |= averaging.moving_average(param, updates, stages.average)
    return updates
