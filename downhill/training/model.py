"""A traced algorithm on an objective: its shared state, and its training and evaluation steps."""

import copy
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..data.batch_feeds import single_batch
from ..data.batches import Batches, FullBatch
from ..data.convert import ports_for
from ..data.feeds import Feed
from ..data.generators import plain, set_generator
from ..engines import Engines, Runner
from ..engines.on_device import OnDevice
from ..engines.protocol import Outcome
from ..helpers.interrupts import InterruptGuard
from ..symbolic.graph import traversal
from ..symbolic.graph.hyperparameters import put
from ..symbolic.graph.optimizer_state import StepSize, ValidationWatcher
from ..symbolic.library import Apply, Variable, is_random
from ..updates.averaging import averages_in
from ..updates.objective import Objective
from ..updates.options import RunOptions
from ..updates.prepared import Prepared
from ..updates.step import Step
from ..updates.trace import Trace
from .backtracking import PreviousParams
from .best_copies import TableCopies
from .evaluation import Evaluation
from .passes import EvaluationPasses
from .snapshot import Snapshot
from .update_step import update_step

Reading = Literal["params", "averages", "others"]  # The values that an evaluation takes for the parameters.


@dataclass
class Best:
    """The parameters at the lowest validation loss, and the state that ``updates=`` carried then."""

    params: list[Any] = field(default_factory=list)
    carried: list[Any] = field(default_factory=list)
    own: list[Any] = field(default_factory=list)  # The arrays that nobody else has seen, which may be overwritten.


class Model:
    def __init__(self, objective: Objective, trace: Trace, options: RunOptions, engines: Engines) -> None:
        self.algorithm, self.advice, self.objective, self.engines = trace.algorithm, trace.advice, objective, engines
        self._trace = trace
        # Without the other options, which may hold a callback and, through that, the user's data.
        self._validated = RunOptions(valid_loss=options.valid_loss, valid_monitors=copy.copy(options.valid_monitors))
        self.ports = ports_for(objective.inputs, objective.column_names)
        self.is_careful = False
        self.validates_training_loss = (
            options.valid_loss is None
            and objective.prepared_for_validation(RunOptions(), trace.prepared) is trace.prepared
        )
        self._trainer: Runner | None = None
        self._evaluations: dict[Reading, Evaluation] = {}
        self.problem: Any = None  # What a solver has compiled, for another run that takes over this model.
        self.table_copies = TableCopies(objective.params)
        self.precision = np.finfo(min(each.dtype for each in (objective.loss, *objective.params)))  # The coarsest.
        rule, params = trace.rule, set(objective.params)
        self.has_rule = bool(rule)  # A solver has none.
        self.averages = averages_in(rule)
        self.previous = PreviousParams([each for each in objective.params if each in rule], trace.prepared)
        self._step, self.pooling = self._step_for(trace.prepared, rule), trace.prepared.pooling
        self.watchers = self.variables_of(ValidationWatcher)
        self.optimizer_state = [each for each in rule if each not in params] + self.watchers
        engines.keep_private([*self.optimizer_state, *self.previous.updates])
        others = [each for each in self._step.updates if each not in rule and each not in self.previous.updates]
        self.carried = [each for each in others if not is_random(each)]
        self.generators = [each for each in others if is_random(each)]
        self.can_restart = bool(self.variables_of(StepSize)) and not self.generators

    def _step_for(self, prepared: Prepared, rule: Mapping[Variable, Variable]) -> Step:
        return update_step(self.objective, prepared, {**rule, **self.previous.updates}, self._trace.derive(prepared))

    def serve(self, objective: Objective) -> None:
        """Start another run, for an objective with the same graphs."""
        self.objective, self.ports = objective, ports_for(objective.inputs, objective.column_names)
        self.forget_data()

    def forget_data(self) -> None:
        self.table_copies.forget()
        for runner in self._runners():
            runner.start_afresh()

    def _runners(self) -> list[Runner]:
        return [*filter(None, [self._trainer]), *(each.runner for each in self._evaluations.values())]

    @property
    def is_tied_to_data(self) -> bool:
        return any(runner.is_tied_to_data for runner in self._runners())

    def nodes(self) -> list[Apply]:
        return [*self._step.nodes, *self.validation.runner.step.nodes]

    def state_bytes(self) -> int:
        return sum(getattr(each.container.storage[0], "nbytes", 0) for each in self._step.updates)

    def variables_of(self, kind: type) -> list[Variable]:
        return [each for each in self._step.shared if isinstance(each, kind)]

    def set_all(self, kind: type, number: float) -> None:
        """Give each scalar of that kind this value."""
        for each in self.variables_of(kind):
            put(each, np.array(number, each.dtype))

    @property
    def trainer(self) -> Runner:
        self._trainer = self._trainer or self.engines.runner(self._step)
        return self._trainer

    def _evaluation(self, reading: Reading) -> Evaluation:
        if reading not in self._evaluations:
            careful = self.is_careful and self.objective.monitor_gradients
            prepared = self.objective.prepared_for_validation(self._validated, careful=careful)
            replaced = [*self.objective.params, *self.carried] if reading == "others" else []
            averages = self.averages if reading == "averages" else {}
            self._evaluations[reading] = Evaluation(self.objective.inputs, prepared, self.engines, replaced, averages)
        return self._evaluations[reading]

    @property
    def evaluation(self) -> Evaluation:
        return self._evaluation("params")

    @property
    def validation(self) -> Evaluation:
        """Of what a run would keep."""
        return self._evaluation("averages" if self.averages else "params")

    def start_averages(self) -> None:
        for param, average in self.averages.items():
            put(average, np.array(param.get_value(borrow=True), order="C"))

    def keep_averages(self) -> list[Any]:
        """Give the parameters the values that were validated, and return those."""
        assign_params(list(self.averages), [each.get_value(borrow=True) for each in self.averages.values()])
        return [lasting_value(each) for each in self.objective.params]

    def evaluation_of(self, best: Best) -> Evaluation:
        (evaluation := self._evaluation("others")).load([*best.params, *best.carried])
        return evaluation

    def become_careful(self) -> Runner:
        """Switch to gradients in which zero times anything is zero, with the same state; return the new trainer."""
        fast, careful, derive = self._trace.prepared, self.objective.prepared(careful=True), self._trace.derive
        forms = dict(zip([*fast.gradients, *derive(fast)], [*careful.gradients, *derive(careful)]))
        rule = traversal.rebuild(list(self._trace.rule.values()), forms, stop=forms)
        self._step, self.is_careful = self._step_for(careful, dict(zip(self._trace.rule, rule))), True
        self._trainer, self._evaluations = None, {}
        return self.trainer

    def redo_carefully(
        self, batches: Batches | FullBatch, done: int, values: np.ndarray
    ) -> tuple[Runner, Outcome] | None:
        """If the last of ``done`` updates failed under a finite loss, go on from it with careful gradients."""
        failed = done - 1
        if self.is_careful or not values[failed, -1] < 0:
            return None
        runner = self.become_careful()
        if isinstance(batches, FullBatch):
            return runner, runner.run(runner.take_in(batches), values)
        rest = copy.copy(batches)
        rest.count, rest.starts = batches.count - failed, None if batches.starts is None else batches.starts[failed:]
        more, error = runner.run(rest, values[failed:])
        return runner, (failed + more, error)

    def evaluate(self, feed: Feed) -> list[float]:
        """The mean monitors of one pass."""
        self.evaluation.seed()
        try:
            passes = EvaluationPasses(self.evaluation.runner, self.evaluation.pooling, feed, InterruptGuard())
            return passes.one_pass().tolist()
        finally:
            self.engines.publish()

    def call(self, batch: Sequence[Any], trains: bool) -> list[float]:
        """The monitors of one batch."""
        batches = single_batch(batch, self.ports)
        with self.engines.mutex.lock:  # Threads lose no update.
            if not trains:
                self.evaluation.seed()
            runner = self.trainer if trains else self.evaluation.runner
            _, error = runner.run(batches, values := np.empty((1, len(runner.step.outputs))))
            if error is None and (redone := self.redo_carefully(batches, 1, values)):
                _, (_, error) = redone
            self.engines.publish()
        if error is not None:
            raise error
        return values[0, : self.pooling.width].tolist()

    def save_best(self, best: Best) -> None:
        if self.averages:
            best.params = [lasting_value(self.averages.get(each, each)) for each in self.objective.params]
        else:
            done = self.table_copies.overwrite(best.params, best.own, self.trainer)
            best.params = [done[each] if each in done else lasting_value(each) for each in self.objective.params]
            self.table_copies.note_saved(best.params)
        best.own = list(best.params)
        best.carried = [lasting_value(variable) for variable in self.carried]

    def restore_best(self, best: Best) -> None:
        assign_params(self.objective.params, best.params, self.table_copies.unchanged(best.params, self.trainer))
        for variable, value in zip(self.carried, best.carried):
            variable.set_value(value)

    def saved(self) -> Snapshot:
        """The model's part of a snapshot. Arrays are not copied."""
        return {
            "algorithm": self.algorithm,
            "param_names": self.objective.param_names,
            "monitor_names": self.objective.monitor_names,
            "params": _plain_values(self.objective.params),
            "previous_params": _plain_values(list(self.previous.updates)),
            "optimizer_state": _plain_values(self.optimizer_state),
            "carried": _plain_values(self.carried),
            "generators": _plain_values(self.generators),
            "is_careful": self.is_careful,
        }

    def restore(self, saved: Snapshot, with_params: bool) -> None:
        if with_params:
            _assign_plain([*self.objective.params, *self.carried], [*saved["params"], *saved["carried"]])
        self.previous.restore(saved["previous_params"] if with_params else [])
        _assign_plain(self.optimizer_state, saved["optimizer_state"] or ())
        _assign_plain(self.generators, saved["generators"])
        if saved["is_careful"]:
            self.become_careful()


def _plain_values(variables: Sequence[Variable]) -> list[Any]:
    return [plain(variable.get_value(borrow=True)) for variable in variables]


def _assign_plain(variables: Sequence[Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values):
        if isinstance(value, dict):
            generator = variable.get_value()
            set_generator(generator, value)
            value = generator
        variable.set_value(value)


def lasting_value(variable: Variable) -> Any:
    """The present value, which later updates leave alone. One that is on a device stays there."""
    value = variable.get_value(borrow=True)
    return value if isinstance(value, OnDevice) else variable.get_value()


def assign_params(params: Sequence[Variable], targets: Any, but: Container[Variable] = ()) -> None:
    """Give each parameter its target, or raise before any changes."""
    targets = list(targets)
    if len(targets) != len(params):
        raise ValueError(f"targets has {len(targets)} values, but there are {len(params)} parameters: {params}")
    values = {each: np.array(target, each.dtype, order="C") for each, target in zip(params, targets) if each not in but}
    for param, value in values.items():
        if value.shape != (shape := np.shape(param.get_value(borrow=True))):
            raise ValueError(f"targets gives {param} the shape {value.shape}, but it has the shape {shape}")
    for param, value in values.items():
        put(param, value)
