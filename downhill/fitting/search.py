"""The searches of one fit: which solver it takes, and the lowest end from its starts."""

import contextlib
import math
import warnings
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ..base import algorithm_named, build
from ..solvers.constraints.feasibility import Infeasible
from ..solvers.constraints.piecewise import Piecewise
from ..solvers.constraints.sqp import ActiveSet
from ..solvers.evaluator import Evaluator, Point
from ..solvers.levenberg import LMSolver
from ..solvers.newton import NewtonSolver
from ..solvers.solver import Solver, Verdict, solve
from ..symbolic.analysis.constraints import refuse_constraints
from ..symbolic.analysis.squares import NotSquares
from ..symbolic.autodiff.jvp import NoJacobian
from ..updates.options import check_range, count
from .fit_problem import PROBLEM_OPTIONS, FitProblem
from .native import native_ends

# Any other option needs what a run has, such as a history or a validation.
_WITHOUT_A_RUN = {*PROBLEM_OPTIONS, *"algo bounds constraints max_seconds max_updates natural_units rng".split()}
_CONVERGED = Verdict.CONVERGED.value


class BadStart(ValueError):
    """The loss or its derivatives are not finite at any start."""


class End(NamedTuple):
    """Of a search."""

    point: Point
    stop_reason: str
    iterations: int
    is_singular: bool = False
    advice: str = ""
    active_set: ActiveSet | None = None


class Search:
    def __init__(
        self, problem: FitProblem, piecewise: Piecewise, evaluator: Evaluator, data: Any, options: dict[str, Any]
    ) -> None:
        self._piecewise = piecewise
        self._problem, self._any_loss, self._data, self._options = problem, evaluator, data, options
        self._most_iterations, self._most_seconds = math.inf, options.get("max_seconds", math.inf)
        if "max_updates" in options:
            self._most_iterations = count("max_updates", options["max_updates"], 0)
        if "max_seconds" in options:
            check_range("max_seconds", self._most_seconds, 0)
        self._solver: Solver | None = None  # The one at work.
        self.squares: Evaluator | None = None  # If the loss is a sum of them.
        self.lack = ""  # Why its squares have no Jacobian, if so.

    def from_all(self, points: list[np.ndarray], is_present: bool, needs_jacobian: bool) -> tuple[End, int]:
        """The lowest end, and how many are as low. ``is_present`` says that the start is the parameters' values."""
        problem, weights = self._problem, self._problem.weights
        given, ends = points[0] if is_present else weights.read(), []
        if self._piecewise.constraints:
            points = self._feasible(points)
        first = self._first_point(points[0], needs_jacobian)
        is_inherited = is_present and given.tolist() == problem.last_end
        problem.first_start = problem.first_start if is_inherited else given
        try:
            minima, lost = native_ends(problem, self._evaluator, points, self._options) if self._kind else ({}, set())
            for number, x in enumerate(points):
                if number in minima and (point := self._evaluator.at(minima[number][0])) is not None:
                    ends.append(End(point, _CONVERGED, minima[number][1]))
                elif number not in lost and (start := self._evaluator.at(x) if number else first) is not None:
                    ends.append(self._from(start))
            if is_inherited and (retried := self._from_the_first_start(ends)):
                return retried, 1
        except BaseException:  # Such as Ctrl-C. What was gained is kept.
            lowest = [end.point for end in ends] + [solver.point for solver in (self._solver,) if solver]
            if lowest:
                weights.assign(min(lowest, key=lambda point: point.loss).x)
            raise
        if not ends:
            self._refuse(points[0], given)
        return self._lowest(ends) if len(ends) > 1 else (ends[0], 1)

    def with_active_set(self, end: End) -> End:
        """A run keeps none, so a search from its end finds that again."""
        if self._kind is not None or self._piecewise.is_plain or end.stop_reason != _CONVERGED:
            return end
        return self._by_newton(end)

    def polished(self, end: End) -> End:
        """Newton's method gives another solver's end its last digits, and leaves it if it is a saddle."""
        if end.active_set is not None:
            return end._replace(point=self._any_loss.at(end.point.x) or end.point)
        if end.point.hessian is not None and self.algo != "lm":
            return end
        return self._by_newton(end)

    def refit(self, evaluator: Evaluator, starts: list[np.ndarray]) -> tuple[Point | None, bool]:
        """Over what another evaluator leaves free, from the lowest start; and whether that has converged."""
        points = []
        for x in starts:
            with contextlib.suppress(Infeasible):
                points.append(evaluator.at(self._piecewise.feasible(evaluator, x)))
        if (start := min(filter(None, points), key=lambda point: point.loss, default=None)) is None:
            return None, False
        solver = self._piecewise.solver((LMSolver if evaluator.is_of_squares else NewtonSolver)(evaluator, start))
        verdict = solve(solver, lambda _: True)
        return solver.point, verdict is Verdict.CONVERGED

    def _by_newton(self, end: End) -> End:
        if (start := self._any_loss.at(end.point.x)) is None:
            return end
        solver = self._piecewise.solver(NewtonSolver(self._any_loss, start))
        verdict = solve(solver, lambda _: True) or Verdict.STALLED
        return End(solver.point, verdict.value, end.iterations + solver.iterations, active_set=solver.active_set)

    def _feasible(self, points: list[np.ndarray]) -> list[np.ndarray]:
        """A point for each of the starts from which one is found."""
        if not hasattr(algorithm_named(algo := self._options.get("algo", NewtonSolver.name)), "solver"):
            refuse_constraints(algo)
        found, failures = [], []
        for x in points:
            try:
                found.append(self._piecewise.feasible(self._any_loss, x))
            except Infeasible as failure:
                failures.append(failure)
        if not found:
            raise failures[0]
        return found

    def _first_point(self, x: np.ndarray, needs_jacobian: bool) -> Point | None:
        """This settles the algorithm: only now does it show whether weights are negative, or a Jacobian is missing."""
        problem, asked = self._problem, self._options.get("algo")
        suits_lm, point = asked is None and problem.is_squares and self._any_loss.has_matrix(of_squares=True), None
        self.algo = "lm" if suits_lm else str(asked).lower()
        if self.algo == "lm" or (needs_jacobian and problem.is_squares):
            try:
                squares = self._any_loss.of_squares()
                point, self.squares = squares.at(x), squares
            except (NoJacobian, NotSquares) as reason:
                if self.algo == "lm" and asked is not None:
                    raise
                self.lack = str(reason) if isinstance(reason, NoJacobian) else ""
        if asked is None and (self.squares is None or not suits_lm):
            # Conjugate gradients crawl over many kinks, as a relu network has.
            is_suited = not self._piecewise.has_kinks or self._any_loss.has_matrix(of_squares=False)
            self.algo = "newton" if problem.has_exact_hessian and is_suited else "lbfgs"
        solver = getattr(algorithm_named(self.algo), "solver", None)
        is_direct = self._options.keys() <= _WITHOUT_A_RUN and not problem.prepared.updates
        self._kind: type[Solver] | None = solver if is_direct else None
        self._evaluator = self.squares if self.algo == "lm" and self.squares else self._any_loss
        return point if self._evaluator is self.squares else self._any_loss.at(x)

    def _from(self, start: Point) -> End:
        if self._kind is None:
            return self._by_a_run(start)
        evaluator, most = self._evaluator, self._most_iterations
        self._solver = solver = self._piecewise.solver(self._kind(evaluator, start))
        evaluator.deadline = perf_counter() + self._most_seconds
        verdict = solve(solver, lambda solver: solver.iterations < most) if most else None
        evaluator.deadline = math.inf
        reason = verdict.value if verdict else "max_updates" if solver.iterations >= most else "max_seconds"
        return End(solver.point, reason, solver.iterations, solver.is_singular, solver.advice, solver.active_set)

    def _from_the_first_start(self, ends: list[End]) -> End | None:
        """A fit to bad data may have ended where no later fit can get away from. Only a lower end is returned."""
        if self._kind is None or (ends and ends[0].stop_reason.startswith("max_")):
            return None
        assert self._problem.first_start is not None
        try:
            start = self._evaluator.at(self._piecewise.feasible(self._any_loss, self._problem.first_start))
        except Infeasible:
            return None
        if start is None:
            return None
        if ends and ends[0].stop_reason == _CONVERGED and not ends[0].is_singular and ends[0].point.loss <= start.loss:
            return None
        return self._lowest([*ends, self._from(start)])[0]

    def _by_a_run(self, start: Point) -> End:
        weights = self._problem.weights
        weights.assign(start.x)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* stalled after", RuntimeWarning)  # Only the fit's end counts.
            reason, iterations = self._minimize()
        if reason == "interrupted":
            raise KeyboardInterrupt
        return End(self._evaluator.at(weights.read()) or start, reason, iterations)

    def _minimize(self, **changes: Any) -> tuple[str, int]:
        options = {"verbose": 0, "keep": "last", "batch_size": 0, **self._options, **changes, "algo": self.algo}
        built = {"algo", "params", "inputs", "updates", "monitors", "monitor_gradients"} & options.keys()
        optimizer = build(loss=self._problem.objective.loss, **{name: options.pop(name) for name in built})
        optimizer.minimize(self._data, **options)
        is_elsewhere = options["keep"] == "best" and optimizer.history.best_epoch != optimizer.epoch
        is_overruled = is_elsewhere and optimizer.stop_reason == _CONVERGED
        return "kept the best validation" if is_overruled else str(optimizer.stop_reason), optimizer.epoch

    def _refuse(self, start: np.ndarray, given: np.ndarray) -> None:
        self._problem.weights.assign(start)
        try:
            self._minimize(max_updates=1, checkpoint=None, callback=None)  # It names the cause.
        except ValueError as error:
            raise BadStart(str(error).replace(" on the validation data before any training", " at the start")) from None
        finally:
            self._problem.weights.assign(given)
        raise BadStart("the derivatives of the loss are not finite at the start; try other starting parameters")

    def _lowest(self, ends: list[End]) -> tuple[End, int]:
        """The lowest end, or one as low that has converged; and how many are as low."""
        point, evaluator = min((end.point for end in ends), key=lambda point: point.loss), self._evaluator
        stiffness = 0 if point.hessian is None else abs(point.hessian.diagonal()).dot(point.x**2)
        level = (
            point.loss
            + math.sqrt(evaluator.epsilon) * abs(point.loss)
            + evaluator.rounding_error(point.loss, stiffness)
        )
        low = [end for end in ends if end.point.loss <= level]
        return min(low, key=lambda end: (end.stop_reason != _CONVERGED, end.point.loss)), len(low)
