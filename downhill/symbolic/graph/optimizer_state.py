"""Optimizer state: shared variables whose class says how a run starts them, or otherwise acts on them."""

from typing import Any

import numpy as np

from ..library import Variable
from .hyperparameters import Hyperparameter, TensorShared, filled, put, quickly_shared


class State(TensorShared):
    """Each run starts it from ``initial``: a number, a hyperparameter, or an expression of those."""

    initial: Any = 0

    @classmethod
    def like(cls, param: Variable, suffix: str, initial: Any = 0) -> Variable:
        state = cls(type=param.type, value=filled(param, initial), strict=False, name=f"{param.name}_{suffix}")
        state.initial = initial
        return state

    def reset(self) -> None:
        put(self, filled(self, self.initial))


class Seed(State):
    """Each run draws its own."""


class UpdateCount(State):
    """What a schedule reads. It goes on when the rule starts afresh."""


class Average(State):
    """An average of ``param`` over updates. It is validated and kept in the parameter's place."""

    param: Variable = None

    @classmethod
    def of(cls, param: Variable) -> Variable:
        average = cls.like(param, "average")
        average.param = param
        return average


class StepSize(State):
    """A step for each weight of ``param``, which a restart fits to that weight."""

    param: Variable = None


class StepShare(TensorShared):
    """The share of its steps that a parameter takes, which a run cuts when it backs off."""

    @classmethod
    def of(cls, param: Variable) -> Variable:
        return quickly_shared(np.ones((), param.dtype), f"{param.name}_step_share", cls)


class OverfitDecay(TensorShared):
    """Further weight decay of a parameter, which a run raises when it overfits."""

    @classmethod
    def of(cls, param: Variable) -> Variable:
        return quickly_shared(np.zeros((), param.dtype), f"{param.name}_overfit_decay", cls)


class StepLimit(Hyperparameter):
    """A default limit on step sizes, which a restart replaces."""

    after_restart = 0.0


class ValidationWatcher(TensorShared):
    """State that validations change, and updates only read."""

    def note_validation(self, staleness: float) -> None:
        """``staleness`` is zero for a new best, and otherwise the share of the patience that was used up."""
        raise NotImplementedError
