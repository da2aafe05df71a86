"""Restarts: take a run that has overshot back to its best, with other steps."""

import numpy as np

from ..symbolic.graph.optimizer_state import Seed, State, StepLimit, StepSize, UpdateCount, ValidationWatcher
from ..symbolic.library import Variable
from .early_stopping import StoppingState
from .history import History
from .model import Model

_FIRST_FRACTION, _SHRINKAGE = 1e-2, 1e-3
_MOST_FRUITLESS = 3
_NEGLIGIBLE_RISE, _NEGLIGIBLE_GAIN = 1e-9, 1e-4
_PATIENCE_AT_THE_START = 5
_RECENT_EPOCHS = 10
_LEAST_SHARE = 1e-4  # Where steps this short still fail, their length is not the cause.


def is_overdue(record: StoppingState, history: History, patience: float) -> bool:
    """However great the patience, a run does not wait long for its first improvement."""
    return record.stale_validations > (patience if history.best_epoch else min(patience, _PATIENCE_AT_THE_START))


def has_overshot(history: History) -> bool:
    """Whether the training loss is above where it was at the best. If it is below, the model overfits instead."""
    losses, best = history.train["loss"], history.best_epoch or 0
    if best >= len(losses) - 1:
        return False
    recent = losses[-min(_RECENT_EPOCHS, (len(losses) - best) // 2) :]  # Steps that are too long make it swing.
    return not recent.max() <= losses[best] + _NEGLIGIBLE_RISE * abs(losses[0] - losses[best])


def next_fraction(record: StoppingState) -> float | None:
    """Note a restart, and give its steps as a fraction of each weight; or None if restarts no longer help."""
    gain = record.loss_at_restart - record.lowest_loss
    fruitless = record.fruitless_restarts + (gain <= _NEGLIGIBLE_GAIN * abs(record.lowest_loss))
    if fruitless >= _MOST_FRUITLESS:
        return None
    record.restarts, record.fruitless_restarts = record.restarts + 1, fruitless
    record.loss_at_restart, record.stale_validations = record.lowest_loss, 0
    return _FIRST_FRACTION * _SHRINKAGE**fruitless


def restart(model: Model, fraction: float) -> None:
    """Start the algorithm afresh, with steps that are this fraction of each weight."""
    for state in model.optimizer_state:
        if isinstance(state, StepSize):
            sizes = np.abs(state.param.get_value())
            state.set_value(np.asarray(fraction * np.where(sizes > 0, sizes, 1), state.dtype))
        elif isinstance(state, State) and not isinstance(state, UpdateCount):
            state.reset()
    lift_step_limits(model)


def has_diverged(record: StoppingState, history: History) -> bool:
    """Whether training and validation have both lost half of the run's gain, and half as much as the best loss."""
    losses, best = history.valid["loss"], record.lowest_loss
    limit = best + max(losses[0] - best, abs(best)) / 2
    return bool(len(history)) and not record.is_tied and losses[-1] > limit and history.train["loss"][-1] > limit


def back_off(record: StoppingState, factor: float) -> bool:
    """Note that all steps are to be shorter by the factor, unless that no longer helps."""
    if helps := record.step_share * factor >= _LEAST_SHARE:
        record.step_share *= factor
    return helps


def memory_of_the_rule(model: Model) -> list[Variable]:
    """What a run that backs off forgets, since it would take long to come down from where the run diverged."""
    lasting = UpdateCount, ValidationWatcher, Seed, StepSize
    return [each for each in model.optimizer_state if not isinstance(each, lasting)]


def lift_step_limits(model: Model) -> None:
    for limit in model.variables_of(StepLimit):
        limit.set_value(np.array(limit.after_restart, limit.dtype))
