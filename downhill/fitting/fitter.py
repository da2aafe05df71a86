"""One fit: the searches, the errors at their lowest end, and the result."""

import contextlib
from typing import Any

import numpy as np

from ..helpers.warning import warn
from ..solvers.constraints.leaves import with_their_leaves
from ..solvers.constraints.piecewise import piecewise_of
from ..solvers.evaluator import Evaluator, Point
from ..solvers.problem import MOST_FOR_DENSE_STEPS
from ..solvers.solver import Verdict, blas_threads_for, stall_message
from ..symbolic.analysis.constraints import check_constraints
from ..updates import transforms
from ..updates.settings import by_param
from . import active_set, covariance
from .assumptions import Errors, Request, errors_of_any_loss, errors_of_squares, is_selected, withheld
from .criteria import information_criteria
from .derived import directions_of
from .fit_problem import problem_for
from .profile import profile_ends
from .result import Fit, Uncertainty, by_label, quantile
from .scores import Scores, check_length
from .search import End, Search
from .starts import starting_points

_MOST_FOR_ANY_THREADS = 16  # BLAS leaves its threads asleep for these anyway.
NOT_ASKED = Errors(covariance.unknown(0, ""), "Standard errors were not computed; covariance=True asks for them.")


def _is_default(name: str, value: Any) -> bool:
    return value is None or (name in ("verbose", "batch_size") and value == 0)


class Fitter:
    def __init__(self, loss: Any, data: Any, options: dict[str, Any]) -> None:
        self._options = options = {name: value for name, value in options.items() if not _is_default(name, value)}
        constraints = check_constraints(options["constraints"]) if "constraints" in options else ()
        if constraints:
            loss, inputs = with_their_leaves(loss, constraints, options.get("params"), options.get("inputs"))
            options |= {} if inputs is None else {"inputs": inputs}
        self._problem = problem = problem_for(loss, options)
        data = options.pop("train", data)
        self._limits = limits = transforms.check_bounds(
            by_param(options.get("bounds"), "bounds", problem.objective.params)
        )
        self._batch = batch = problem.open(data)
        self._evaluator = Evaluator(problem, lambda: batch, limits, bool(options.get("natural_units")))
        self._search = Search(problem, piecewise_of(problem, constraints), self._evaluator, data, options)
        self.problem, self.batch = problem, batch
        self.weights, self.spread = problem.weights, NOT_ASKED.spread
        self._point_of_squares: Point | None = None  # If the errors are theirs.

    def fit(self, starts: Any, request: Request) -> Fit:
        problem, options, weights, search = self._problem, self._options, self.weights, self._search
        names, wants_errors = problem.objective.param_names, request.covariance
        of_squares = problem.is_squares and not request.likelihood
        if wants_errors is None:
            wants_errors = request.robust or self._evaluator.has_matrix(of_squares)
        has_all = not is_selected(self._evaluator, request, of_squares)  # Of the covariance.
        if request.intervals == "profile" and not (wants_errors and has_all):
            raise ValueError("intervals='profile' needs the covariance; pass covariance=True, or fewer parameters")
        if wants_errors and has_all:
            problem.require_room_for_matrix()
        if request.clusters is not None and problem.objective.inputs:
            check_length(request.clusters, self._batch.weights)
        threads: contextlib.AbstractContextManager = contextlib.nullcontext()
        if weights.count > _MOST_FOR_ANY_THREADS:
            threads = blas_threads_for(weights.count, "native")
        with threads, np.errstate(all="ignore"):
            points = starting_points(starts, weights, names, self._evaluator, options.get("rng"))
            if len(points) > 1 and options.get("checkpoint") is not None:
                raise ValueError("a checkpoint holds one search; leave out either checkpoint or starts")
            end, reached = search.from_all(points, starts is None, wants_errors and not request.likelihood)
            weights.assign(end.point.x)
            end, errors = self._errors(end, request) if wants_errors else (end, NOT_ASKED)
            if end.active_set is not None and end.active_set.holds_anything and errors.bread is not None:
                errors = errors._replace(assumption=f"{errors.assumption} {active_set.AS_GIVEN}")
            uncertainty = self._uncertainty(end, errors, request)
        problem.last_end = end.point.x.tolist()
        return self._result(end, errors, uncertainty, request, len(points), reached)

    def _result(
        self, end: End, errors: Errors, uncertainty: Uncertainty, request: Request, starts: int, reached: int
    ) -> Fit:
        problem, weights, algo = self._problem, self.weights, self._search.algo
        self.spread = spread = errors.spread
        if end.stop_reason == Verdict.STALLED.value:
            warn(stall_message(algo, end.iterations, bool(problem.prepared.updates), False, end.advice), RuntimeWarning)
        # Where the errors are all withheld, a large matrix of NaN would say nothing more.
        has_matrix = errors is not NOT_ASKED and (
            errors.bread or request.covariance or weights.count <= MOST_FOR_DENSE_STEPS
        )
        matrix = spread.covariance() if has_matrix else None
        if matrix is not None:
            deviations = np.sqrt(matrix.diagonal())
        else:
            deviations = np.full(weights.count, np.nan) if errors is NOT_ASKED else np.sqrt(spread.variances())
        params, stderr = (
            dict(zip(problem.objective.param_names, weights.split(each))) for each in (end.point.x, deviations)
        )
        rows, point = errors.observations, self._point_of_squares or end.point
        aic, bic = information_criteria(errors, point, lambda: self._mean_weight(point))
        return Fit(
            params,
            stderr,
            matrix,
            loss=end.point.monitors[0],
            stop_reason=end.stop_reason,
            algo=algo,
            iterations=end.iterations,
            assumption=errors.assumption,
            reasons=by_label(spread.reasons, params),
            starts=starts,
            starts_at_minimum=reached,
            level=request.level,
            observations=rows,
            degrees_of_freedom=None if rows is None or errors.bread is None else rows - errors.bread.rank,
            aic=aic,
            bic=bic,
            _uncertainty=uncertainty,
        )

    def _mean_weight(self, point: Point) -> float:
        return (self._problem.mean_weight(self._batch, point.x) or [np.nan])[0]

    def _uncertainty(self, end: End, errors: Errors, request: Request) -> Uncertainty:
        evaluator, ends = self._evaluator, None
        if request.intervals == "profile":
            point = self._point_of_squares or end.point
            profiled = evaluator if self._point_of_squares is None else evaluator.of_squares()
            ends = profile_ends(profiled, point, self._search.refit, errors, quantile(request.level, errors.freedom))
        directions = directions_of(errors.spread) if errors is not NOT_ASKED else None
        return Uncertainty(self._problem.marks, directions, evaluator.low, evaluator.high, errors.freedom, ends)

    def _errors(self, end: End, request: Request) -> tuple[End, Errors]:
        def scores_of(of_squares: bool) -> Scores:
            return Scores(self._problem, self._batch, of_squares, request.clusters)

        search, count = self._search, self.weights.count
        if (end := search.with_active_set(found := end)) is not found:
            self.weights.assign(end.point.x)
        if end.stop_reason != Verdict.CONVERGED.value:
            return end, withheld(count, ": ".join(filter(None, [covariance.NOT_CONVERGED, end.advice])))
        if (active := end.active_set) is not None and active_set.has_kinked_rows(active):
            return end, withheld(count, active_set.KINKED_ROWS)
        if search.lack and not request.likelihood:
            return end, withheld(count, search.lack)
        if search.squares is not None and not request.likelihood:
            point = end.point if search.algo == "lm" and end is found else search.squares.at(end.point.x)
            if point is not None and point.count:
                self._point_of_squares = point
                return end, errors_of_squares(search.squares, point, request, scores_of, active)
        end = search.polished(end)
        self.weights.assign(end.point.x)
        if end.stop_reason != Verdict.CONVERGED.value:
            return end, withheld(count, covariance.NOT_CONVERGED)
        return end, errors_of_any_loss(self._evaluator, end.point, request, scores_of, active)
