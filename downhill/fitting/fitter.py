"""One fit: a search from each start, and the errors at the lowest end."""

import contextlib
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from ..base import build
from ..helpers.warning import warn
from ..solvers.landscape import Point, rounding_error
from ..solvers.normal_equations import require_room_for_matrix
from ..solvers.problem import PROBLEM_OPTIONS, SquaresTerrain, Terrain, problem_for
from ..solvers.searching import blas_threads_for, stall_message
from ..solvers.trust_region import TrustRegion
from ..symbolic.analysis.squares import NotSquares
from ..symbolic.autodiff.jvp import NoJacobian
from ..updates import transforms
from ..updates.trace import by_param
from . import covariance as uncertainty
from .result import Fit, by_label
from .starts import starting_points

MOST_WEIGHTS = 500  # For least squares, and for a covariance that has not been asked for.
_MOST_FOR_ANY_THREADS = 16  # BLAS leaves its threads asleep for these anyway.
_MOST_SADDLES = 10
_NO_SPREAD = uncertainty.unknown(0, "")
# With any other option, the search goes through an optimizer and its run.
_DIRECT_OPTIONS = {*PROBLEM_OPTIONS, "algo", "bounds", "rng"}


class BadStart(ValueError):
    """The loss or its derivatives are not finite at any start."""


class End(NamedTuple):
    """Of a search."""

    point: Point
    stop_reason: str
    iterations: int


def _is_default(name: str, value: Any) -> bool:
    return value is None or (name in ("verbose", "batch_size") and value == 0)


def _search(terrain: Terrain, start: Point, iterations: int = 0) -> End:
    terrain.iterations = iterations
    if isinstance(terrain, SquaresTerrain):
        search: Any = TrustRegion(terrain, start)
    else:
        from ..solvers.lbfgs import LBFGSSolver, Settings  # Imports scipy.optimize, which is slow.

        search = LBFGSSolver(terrain, start, Settings())
    reason = "converged" if search.converges() else "stalled"
    return End(search.point, reason, terrain.iterations)


class Fitter:
    def __init__(self, loss: Any, data: Any, options: dict[str, Any], is_total: bool = False) -> None:
        """A loss that ``is_total`` is not scaled up, even if it looks like a mean."""
        options = {name: value for name, value in options.items() if not _is_default(name, value)}
        self._problem = problem = problem_for(loss, options)
        self._data, self._options = options.pop("train", data), options
        limits = transforms.check_bounds(by_param(options.get("bounds"), "bounds", problem.objective.params))
        batch = problem.open(self._data)
        self._slopes = Terrain(problem, batch, limits)
        self._terrain = self._slopes  # The one that is searched.
        self._squares = SquaresTerrain(problem, batch, limits)
        self._is_squares, self._lack = problem.is_squares, ""
        self.weights, self._is_total = problem.weights, is_total
        self.spread = _NO_SPREAD

    def fit(self, starts: Any, covariance: bool | None, likelihood: bool) -> Fit:
        problem, options = self._problem, self._options
        weights, names = problem.weights, problem.objective.param_names
        is_small = weights.count <= MOST_WEIGHTS
        wants_errors = is_small if covariance is None else covariance
        if covariance:
            require_room_for_matrix(weights)
        threads: contextlib.AbstractContextManager = contextlib.nullcontext()
        if weights.count > _MOST_FOR_ANY_THREADS or not self._is_squares:
            threads = blas_threads_for(weights.count, "native")
        with threads, np.errstate(all="ignore"):
            points = starting_points(starts, weights, names, self._slopes, options.get("rng"))
            if len(points) > 1 and options.get("checkpoint") is not None:
                raise ValueError("a checkpoint holds one search; leave out either checkpoint or starts")
            ends = self._search_all(points, is_small, wants_errors and not likelihood)
            end, reached = self._lowest(ends) if len(ends) > 1 else (ends[0], 1)
            weights.assign(end.point.x)
            if not wants_errors:
                assumption = "Standard errors were not computed; covariance=True asks for them."
            elif self._lack and not likelihood:
                assumption = self._no_errors(self._lack)
            elif (likelihood or not self._is_squares) and end.stop_reason in ("converged", "stalled"):
                end, assumption = self._likelihood_errors(end)
                weights.assign(end.point.x)
            elif end.stop_reason == "converged":
                assumption = self._classical_errors(end.point)
            else:
                assumption = self._no_errors(uncertainty.NOT_CONVERGED)
            matrix = self.spread.covariance() if wants_errors else None
        if end.stop_reason == "stalled":
            warn(stall_message(self._algo, end.iterations, bool(problem.prepared.updates), False), RuntimeWarning)
        errors = np.full(weights.count, np.nan) if matrix is None else np.sqrt(matrix.diagonal())
        params, stderr = dict(zip(names, weights.split(end.point.x))), dict(zip(names, weights.split(errors)))
        reasons = by_label(self.spread.reasons, params)
        found = end.point.monitors[0], end.stop_reason, self._algo, end.iterations
        return Fit(params, stderr, matrix, *found, assumption, reasons, len(points), reached)

    # Searching.

    def _search_all(self, points: list[np.ndarray], is_small: bool, needs_jacobian: bool) -> list[End]:
        options, weights = self._options, self.weights
        asked = options.get("algo")
        self._algo = str(asked).lower() if asked is not None else "lm" if self._is_squares and is_small else "lbfgs"
        is_direct = (
            self._algo in ("lm", "lbfgs") and options.keys() <= _DIRECT_OPTIONS and not self._problem.prepared.updates
        )
        first = self._first_point(points[0], self._algo == "lm" or (self._is_squares and needs_jacobian), asked is None)
        given, ends = points[0] if len(points) == 1 else weights.read(), []
        try:
            for number, x in enumerate(points):
                if (start := self._terrain.at(x) if number else first) is not None:
                    ends.append(_search(self._terrain, start) if is_direct else self._search_by_optimizer(start))
        except BaseException:  # Such as Ctrl-C. What was gained is kept.
            lowest = [end.point for end in ends] + [each for each in (self._terrain.accepted,) if each is not None]
            if lowest and (is_direct or ends):
                weights.assign(min(lowest, key=lambda point: point.loss).x)
            raise
        if not ends:
            weights.assign(points[0])
            try:
                self._minimize(max_updates=1, checkpoint=None, callback=None)  # It names the cause.
            except ValueError as error:
                raise BadStart(
                    str(error).replace(" on the validation data before any training", " at the start")
                ) from None
            finally:
                weights.assign(given)
            raise BadStart("the derivatives of the loss are not finite at the start; try other starting parameters")
        return ends

    def _first_point(self, x: np.ndarray, tries_squares: bool, may_change: bool) -> Point | None:
        """This settles the algorithm: only now does it show whether weights are negative, or a Jacobian is missing."""
        if tries_squares:
            try:
                point, self._terrain = self._squares.at(x), self._squares
                if self._algo == "lm":
                    return point
            except (NoJacobian, NotSquares) as reason:
                if self._algo == "lm" and not may_change:
                    raise
                self._is_squares, self._lack = False, str(reason) if isinstance(reason, NoJacobian) else ""
                self._algo = "lbfgs" if may_change else self._algo
        self._terrain = self._slopes
        return self._slopes.at(x)

    def _search_by_optimizer(self, start: Point) -> End:
        self.weights.assign(start.x)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* stalled after", RuntimeWarning)  # Only the fit's end counts.
            reason, iterations = self._minimize()
        if reason == "interrupted":
            raise KeyboardInterrupt
        return End(self._terrain.at(self.weights.read()) or start, reason, iterations)

    def _minimize(self, **changes: Any) -> tuple[str, int]:
        options = {"verbose": 0, "keep": "last", "batch_size": 0, **self._options, **changes, "algo": self._algo}
        built = {"algo", "params", "inputs", "updates", "monitors", "monitor_gradients"} & options.keys()
        optimizer = build(loss=self._problem.objective.loss, **{name: options.pop(name) for name in built})
        optimizer.minimize(self._data, **options)
        is_elsewhere = options["keep"] == "best" and optimizer.history.best_epoch != optimizer.epoch
        is_overruled = is_elsewhere and optimizer.stop_reason == "converged"
        return "kept the best validation" if is_overruled else str(optimizer.stop_reason), optimizer.epoch

    def _lowest(self, ends: list[End]) -> tuple[End, int]:
        """The lowest end, or one as low that has converged; and how many are as low."""
        point = min((end.point for end in ends), key=lambda point: point.loss)
        epsilon, loss = float(self._problem.precision.eps), abs(point.loss)
        stiffness = 0 if point.hessian is None else point.hessian.diagonal().dot(point.x**2)
        level = point.loss + math.sqrt(epsilon) * loss + rounding_error(loss, stiffness, epsilon)
        low = [end for end in ends if end.point.loss <= level]
        return min(low, key=lambda end: (end.stop_reason != "converged", end.point.loss)), len(low)

    # Errors.

    def _classical_errors(self, point: Point) -> str:
        point = point if point.hessian is not None else self._squares.at(point.x) or point
        if point.hessian is None:
            return self._no_errors(uncertainty.NOT_LINEAR)
        residuals = int(point.monitors[1])
        self.spread, freedom = uncertainty.of_squares(self._squares, point, residuals)
        return (
            f"Errors assume least squares, with the scatter of the {residuals:,} residuals "
            f"({max(0, freedom):,} degrees of freedom)."
        )

    def _likelihood_errors(self, end: End) -> tuple[End, str]:
        """They may show that the search is to go on: down from a saddle, or without weights that have run off."""
        slopes = self._slopes
        end = end._replace(point=slopes.at(end.point.x) or end.point)
        divisor = 1 if self._is_total else end.point.monitors[1]
        if (is_gone := uncertainty.run_off(slopes, end.point)).any():
            slopes.hold(is_gone, end.point.x)
            end = _search(slopes, end.point, end.iterations)
        for _ in range(_MOST_SADDLES):
            spread, point = uncertainty.of_likelihood(slopes, end.point, divisor)
            if spread.way_down is None and end.stop_reason == "converged":
                spread.reasons |= uncertainty.marked(is_gone, uncertainty.RUN_OFF)
                self.spread, scaled = spread, f", scaled up from a mean by {divisor:,.10g}" if divisor != 1 else ""
                return end._replace(point=point), f"Errors assume a negative log-likelihood{scaled}."
            start = None if spread.way_down is None else slopes.at(point.x + spread.way_down / 10)
            if start is None or not (further := _search(slopes, start, end.iterations)).point.loss < end.point.loss:
                break
            end = further
        if end.stop_reason == "converged":
            end = end._replace(stop_reason="saddle")
            warn("the fit has ended on a saddle and not at a minimum; try starts=10", RuntimeWarning)
        return end, self._no_errors(uncertainty.NOT_CONVERGED)

    def _no_errors(self, reason: str) -> str:
        self.spread = uncertainty.unknown(self.weights.count, reason)
        return "There are no standard errors."
