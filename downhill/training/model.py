"""A traced algorithm on an objective: its shared state, and its training and evaluation steps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..data.convert import ports_for
from ..data.feeds import Feed, single_batch
from ..engines import Engines, Runner
from ..engines.on_device import OnDevice
from ..engines.step import Step
from ..objective import Objective, Prepared
from ..symbolic import streams
from ..symbolic.library import Variable, is_random
from .interrupts import InterruptGuard
from .passes import EvaluationPasses


@dataclass
class Best:
    """The parameters at the lowest validation loss, and the state that ``updates=`` carried then."""

    params: list[Any] = field(default_factory=list)
    carried: list[Any] = field(default_factory=list)


class Model:
    def __init__(
        self,
        algorithm: str,
        objective: Objective,
        prepared: Prepared,
        rule: Mapping[Variable, Variable],
        derived: Sequence[Variable],
        valid_loss: Variable,
        engines: Engines,
    ) -> None:
        self.algorithm, self.objective, self.engines = algorithm, objective, engines
        self.ports = ports_for(objective.inputs)
        self._evaluated = prepared if valid_loss is None else objective.prepared(valid_loss)
        # A sum is finite only if both terms are, so one pass watches a gradient and its parameter.
        watched = [
            gradient + rule[param] if param in rule else gradient
            for param, gradient in zip(objective.params, prepared.gradients)
        ]
        updates = {**prepared.updates, **rule}
        updates |= streams.implicit_updates(list(rule.values()), updates)
        model_values = [*prepared.monitors, *prepared.gradients, *prepared.updates.values(), *derived]
        self._step = Step(objective.inputs, prepared.monitors, updates, [prepared.loss, *watched], model_values)
        self.watchers = [each for each in self._step.shared if hasattr(each.tag, "on_validation")]
        params = set(objective.params)
        self.optimizer_state = [each for each in rule if each not in params] + self.watchers
        engines.keep_private(self.optimizer_state)
        self.carried = [each for each in updates if each not in rule and not is_random(each)]
        self.generators = [each for each in updates if each not in rule and is_random(each)]

    @cached_property
    def trainer(self) -> Runner:
        return self.engines.runner(self._step)

    @cached_property
    def evaluator(self) -> Runner:
        monitors, updates = self._evaluated.monitors, self._evaluated.updates
        return self.engines.runner(Step(self.objective.inputs, monitors, updates, (), [*monitors, *updates.values()]))

    @contextmanager
    def rolled_back(self) -> Iterator[None]:
        """Undo whatever an evaluation inside the block does to shared variables."""
        originals = [(variable, variable.get_value(borrow=True)) for variable in self._evaluated.updates]
        try:
            for variable, value in originals:
                variable.set_value(value)  # A copy, as engines write in place.
            yield
        finally:
            for variable, value in originals:
                variable.set_value(value, borrow=True)

    def evaluate(self, feed: Feed) -> list[float]:
        """The mean monitors of one pass."""
        try:
            with self.rolled_back():
                return EvaluationPasses(self.evaluator, feed, InterruptGuard()).one_pass().tolist()
        finally:
            self.engines.publish()

    def call(self, runner: Runner, batch: Sequence[Any]) -> list[float]:
        """The monitors of one batch."""
        values = np.empty((1, len(runner.step.outputs)))
        _, error = runner.run(single_batch(batch, self.ports), values)
        self.engines.publish()
        if error is not None:
            raise error
        return values[0, :-1].tolist()

    def save_best(self, best: Best) -> None:
        best.params = [lasting_value(param) for param in self.objective.params]
        best.carried = [lasting_value(variable) for variable in self.carried]

    def restore_best(self, best: Best) -> None:
        assign_params(self.objective.params, best.params)
        for variable, value in zip(self.carried, best.carried):
            variable.set_value(value)


def lasting_value(variable: Variable) -> Any:
    """The present value, which later updates leave alone. One that is on a device stays there."""
    value = variable.get_value(borrow=True)
    return value if isinstance(value, OnDevice) else variable.get_value()


def assign_params(params: Sequence[Variable], targets: Any) -> None:
    """Give each parameter its target, or raise before any changes."""
    targets = list(targets)
    if len(targets) != len(params):
        raise ValueError(f"targets has {len(targets)} values, but there are {len(params)} parameters: {params}")
    values = [np.array(target, dtype=param.dtype, order="C") for param, target in zip(params, targets)]
    for param, value in zip(params, values):
        if value.shape != (shape := np.shape(param.get_value(borrow=True))):
            raise ValueError(f"targets gives {param} the shape {value.shape}, but it has the shape {shape}")
    for param, value in zip(params, values):
        param.set_value(value, borrow=True)
