"""The step that trains: an algorithm's rule, the side updates, and what must stay finite."""

import functools
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from ..symbolic.library import Variable, ifelse, is_random, tensor
from ..symbolic.random import streams
from ..symbolic.rewrite.library_rewrites import quick_building
from ..updates.objective import Objective
from ..updates.prepared import Prepared, fit_update
from ..updates.step import Step


def update_step(
    objective: Objective, prepared: Prepared, rule: Mapping[Variable, Variable], derived: Sequence[Variable]
) -> Step:
    """``derived`` is what the rule reads of the loss besides its gradients."""
    outputs, side_updates = [*prepared.monitors, *prepared.pooling.statistics], prepared.updates
    model_values = [*outputs, *prepared.gradients, *side_updates.values(), *derived]
    with quick_building():
        watched = [prepared.loss, *prepared.gradients]
        if (counts := prepared.pooling.counts_of_loss) and not rule.keys().isdisjoint(objective.params):
            is_skipped = functools.reduce(operator.or_, (tensor.eq(count, 0) for count in counts))
            watched = [tensor.switch(is_skipped, np.zeros((), each.dtype), each) for each in watched]
            rule = {state: fit_update(state, tensor.switch(is_skipped, state, new)) for state, new in rule.items()}
            side_updates = {state: _unless(is_skipped, state, new) for state, new in side_updates.items()}
        # A sum is finite only if both terms are, so one pass watches a gradient and its parameter.
        pairs = zip(objective.params, watched[1:])
        watched[1:] = [gradient + rule[param] if param in rule else gradient for param, gradient in pairs]
    updates = {**side_updates, **rule}
    updates |= streams.implicit_updates(list(rule.values()), updates)
    return Step(objective.inputs, outputs, updates, watched, model_values)


def _unless(is_skipped: Variable, state: Variable, new: Variable) -> Variable:
    """Random streams go on. Any other state may change its shape, which ``switch`` does not allow."""
    return new if is_random(state) or state.default_update is not None else ifelse(is_skipped, state, new)
