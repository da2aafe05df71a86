"""Learning rates that change during a run.

Each function returns a value for ``learning_rate=``: a function from the symbolic count of finished updates
to the rate. Lengths are in updates (batches), not epochs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .symbolic.graph.hyperparameters import Hyperparameter, number, quickly_shared
from .symbolic.graph.optimizer_state import ValidationWatcher
from .symbolic.library import Variable, tensor

RateSchedule = Callable[[Variable], Variable]


class ScheduleNumber(Hyperparameter):
    """The user cannot hold one, so another run may give it another value."""


def _number(value: float, dtype: str = "float64") -> Variable:
    return number(value, dtype, ScheduleNumber)


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} must be positive, not {value!r}")


def exponential(rate: float, factor: float, every: float = 1) -> RateSchedule:
    """Decay smoothly: ``rate * factor ** (count / every)``."""
    _require_positive(factor=factor, every=every)
    return lambda count: _number(rate) * tensor.exp(count * _number(math.log(factor) / every))


def step(rate: float, factor: float, every: int) -> RateSchedule:
    """Multiply ``rate`` by ``factor`` after each ``every`` updates."""
    _require_positive(factor=factor, every=every)
    return lambda count: _number(rate) * _number(factor) ** tensor.floor(count / _number(every))


def cosine(rate: float, updates: int, final: float = 0) -> RateSchedule:
    """Fall from ``rate`` to ``final`` along half a cosine over ``updates`` updates, and stay there."""
    _require_positive(updates=updates)

    def schedule(count: Variable) -> Variable:
        angle = np.float64(math.pi) * tensor.minimum(count / _number(updates), 1)
        return _number(final) + _number((rate - final) / 2) * (1 + tensor.cos(angle))

    return schedule


def inverse_time(rate: float, updates: int, power: float = 1) -> RateSchedule:
    """Decay with no end in view: ``rate / (1 + count / updates) ** power``."""
    _require_positive(updates=updates)
    return lambda count: _number(rate) / (1 + count / _number(updates)) ** _number(power)


def warmup(then: Any, updates: int) -> RateSchedule:
    """Rise linearly to the rate or schedule ``then``, which starts after ``updates`` updates.

    The first update uses ``1 / updates`` of the rate, so none is wasted.
    """
    _require_positive(updates=updates)

    def schedule(count: Variable) -> Variable:
        length = _number(updates, "int64")
        if callable(then):
            rate = then(tensor.maximum(count - length, 0))
        else:
            rate = _number(then) if isinstance(then, (int, float)) else then
        return rate * tensor.minimum((count + 1) / length, 1)

    return schedule


def reduce_on_plateau(rate: float, factor: float = 0.1, patience: int = 2, min_rate: float = 0) -> RateSchedule:
    """Multiply the rate by ``factor`` when more than ``patience`` validations in a row set no new low.

    Keep this ``patience`` below the run's own, or the run stops first.
    """
    _require_positive(factor=factor)

    def schedule(count: Variable) -> Variable:
        state = quickly_shared(np.array([rate, 0, 0], "float64"), "plateau", _Plateau)
        state.factor, state.patience, state.min_rate = factor, patience, min_rate
        return state[0]

    return schedule


class _Plateau(ValidationWatcher):
    """The rate, a place that checkpoints have and nothing reads, and the validations since the last low."""

    factor: float
    patience: int
    min_rate: float

    def note_validation(self, staleness: float) -> None:
        rate, _, stale = self.get_value()
        stale = stale + staleness if staleness else 0
        if stale > self.patience:
            rate, stale = max(rate * self.factor, min(self.min_rate, rate)), 0
        self.set_value(np.array([rate, 0, stale], "float64"))
