"""Polyak averaging: a moving average of a parameter, which a run validates and keeps."""

from collections.abc import Iterable

import numpy as np

from ..symbolic.graph.hyperparameters import in_dtype
from ..symbolic.graph.optimizer_state import Average
from ..symbolic.library import Variable, shared, tensor
from .transforms import Updates

_POWER = 9  # Without a decay, update t weighs as t to this power: the average is mostly of the run's last tenth.


def averages_in(states: Iterable[Variable]) -> dict[Variable, Variable]:
    """For each parameter that has any, its last."""
    return {each.param: each for each in states if isinstance(each, Average)}


def moving_average(param: Variable, updates: Updates, decay: Variable) -> Updates:
    """Of the parameter's new values, or of its rule's own average. The start has no part in it."""
    count, average = shared(np.zeros((), param.dtype), name=f"{param.name}_averaged"), Average.of(param)
    latest, t = updates[averages_in(updates).get(param, param)], count + 1
    if decay is True:
        share = (_POWER + 1) / (t + _POWER)
    else:
        exponent = tensor.log(in_dtype(decay, param.dtype))
        share = tensor.expm1(exponent) / tensor.expm1(t * exponent)
    return {count: t, average: average + share * (latest.astype(param.dtype) - average)}
