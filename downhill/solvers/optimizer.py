"""A solver as an optimizer, whose run adds validation, history, callbacks and checkpoints."""

import functools
from typing import Any, ClassVar, NoReturn

import numpy as np

from ..base import Optimizer
from ..engines import refuse_bfloat16
from ..helpers.warning import warn
from ..symbolic.analysis.constraints import check_constraints
from ..symbolic.library import Variable
from ..training.passes import Fault
from ..training.run import Monitors, Run
from ..updates import transforms
from ..updates.options import UPDATE_DEFAULTS
from ..updates.trace import Rule
from .constraints.piecewise import Piecewise, piecewise_of
from .evaluator import Evaluator, Point
from .problem import Problem
from .solver import Solver, Verdict, blas_threads_for, solve, stall_message


class SolverOptimizer(Optimizer, name=None):
    """Each iteration of the solver is an epoch. A subclass names its ``solver``."""

    solver: ClassVar[type[Solver]]
    _default_batch_size = 0
    _advice = "try bounds, or other starting parameters"

    def _new_solver(self, evaluator: Evaluator, start: Point) -> Solver:
        return self.solver(evaluator, start)

    def _prepare(self, *, natural_units: bool = False, constraints: Any = None, **kwargs: Any) -> None:
        self._has_natural_units, self._constraints = bool(natural_units), check_constraints(constraints)
        for name in [name for name in UPDATE_DEFAULTS if name != "bounds" and transforms.is_on(kwargs.pop(name, 0))]:
            warn(f"{self.solver.name} chooses its own steps, so it ignores {name}")
        refuse_bfloat16(kwargs.get("precision"), self.solver.name)
        super()._prepare(**kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        yield from ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self.solver.name} serves minimize() alone; watch it with callback=")

    _steps = get_updates = f_step = _refuse

    def minimize(
        self, train: Any = None, valid: Any = None, max_updates: float | None = None, **options: Any
    ) -> tuple[Monitors, Monitors]:
        if self.solver.polishes and (valid is None or valid is train) and options.get("valid_loss") is None:
            options.setdefault("keep", "last")
        return super().minimize(train, valid, max_updates, **options)

    def explain(self) -> str:
        problem = self._current_model().problem
        return problem.runners[0].explain() if problem and problem.runners else super().explain()

    def _drive(self, run: Run) -> None:
        feed, model, name = run.passes.feed, run.model, self.solver.name
        if feed.length != 1:
            raise ValueError(f"{name} needs the full batch; leave out batch_size, or give the Dataset batch_size=0")
        problem = model.problem = model.problem or Problem(model.objective, model.engines)
        take: Any = feed.take
        evaluator = Evaluator(problem, functools.partial(take, 1), self._limits, self._has_natural_units)
        if self.solver.needs_squares:
            evaluator, _ = evaluator.of_squares(), problem.squares  # A loss of another kind is refused here.
        piecewise, weights = piecewise_of(problem, self._constraints), problem.weights
        try:
            if self._constraints:  # Before the first validation, or the start might be kept as the best.
                with np.errstate(all="ignore"):
                    weights.assign(piecewise.feasible(evaluator, weights.read()))
            with blas_threads_for(problem.weights.count, model.trainer.name), run.active():
                while run.may_continue():  # Once more whenever a callback has moved the parameters.
                    self._search(run, evaluator, piecewise)
                if run.stop_reason == Verdict.STALLED.value:
                    is_noisy = bool(model.generators) or feed.runs_user_code
                    run.warn(stall_message(name, len(run.history), is_noisy, evaluator.has_met_wall))
        finally:
            problem.forget_data()
            piecewise.forget_data()

    def _search(self, run: Run, evaluator: Evaluator, piecewise: Piecewise) -> None:
        weights = evaluator.weights
        before: Point

        def record(solver: Solver) -> bool:
            nonlocal before
            run.guard.holding = True
            weights.assign(solver.point.x)
            run.passes.last_epoch, before = np.array([before.monitors]), solver.point
            run.note_progress(run.passes.last_epoch)
            return run.may_continue() and np.array_equal(solver.point.x, weights.read())

        with np.errstate(all="ignore"):
            if (start := evaluator.at(piecewise.feasible(evaluator, weights.read()))) is None:
                if not evaluator.is_late():
                    run.passes.advance(1)  # The run's own step finds the cause.
                    run.note_progress(None, run.passes.fault or Fault(0, 1))
                return
            run.note_progress(None)  # The clock starts here.
            evaluator.deadline, before = run.deadline, start
            if verdict := solve(piecewise.solver(self._new_solver(evaluator, start)), record):
                run.stop_reason = verdict.value
