"""A fit with random effects: the search on the marginal loss, and the errors of both kinds of parameters."""

import math
from typing import Any

import numpy as np
import scipy

from ..data.batches import FullBatch
from ..solvers.constraints.piecewise import Piecewise
from ..solvers.evaluator import Evaluator, Point
from ..solvers.laplace import Laplace, Mode
from ..solvers.marginal_search import FixedPart, MarginalEvaluator, MarginalSolver
from ..solvers.problem import MOST_FOR_DENSE_STEPS
from ..solvers.solver import Solver, Verdict, blas_threads_for
from ..symbolic.autodiff.jvp import NoJacobian
from ..symbolic.graph.traversal import shared_leaves, walk
from ..symbolic.library import AnyVariable, Variable, is_float, is_random
from . import covariance
from .assumptions import Errors, Family, Request, withheld
from .covariance import Spread
from .derived import directions_of
from .fit_problem import PROBLEM_OPTIONS, FitProblem
from .fitter import NOT_ASKED, Fitter
from .profile import profile_ends
from .result import Fit, Uncertainty, quantile
from .search import BadStart, End, Search
from .selected_errors import AnySpread, SelectedSpread, SparseInverse
from .starts import starting_points

_OPTIONS = {*PROBLEM_OPTIONS, "bounds", "max_seconds", "max_updates", "natural_units", "rng"}


class NoStart(BadStart):
    """The effects have no mode at any start."""


class _Smooth(Piecewise):
    """A marginal has no constraints, and its kinks are not followed."""

    is_plain, constraints = True, ()

    def __init__(self) -> None:
        pass

    def solver(self, smooth: Solver) -> Solver:
        return smooth

    def feasible(self, evaluator: Evaluator, x: np.ndarray) -> np.ndarray:
        return x


class _MarginalSearch(Search):
    _any_loss: MarginalEvaluator

    def _first_point(self, x: np.ndarray, needs_jacobian: bool) -> Point | None:
        self.algo, self._kind, self._evaluator = MarginalSolver.name, MarginalSolver, self._any_loss
        return self._evaluator.at(x)

    def _from_the_first_start(self, ends: list[End]) -> End | None:
        """A scale that the last fit left at zero has no slope to follow."""
        is_suspect = self._any_loss.problem.has_lacked_errors
        return super()._from_the_first_start([end._replace(is_singular=end.is_singular or is_suspect) for end in ends])

    def _refuse(self, start: np.ndarray, given: np.ndarray) -> None:
        raise NoStart(f"the random effects cannot be integrated out at the start: {self._any_loss.memory.failure}")


def listed(random: Any) -> list[Any]:
    found = [random] if isinstance(random, (str, AnyVariable)) else list(random)
    if not all(isinstance(each, (str, AnyVariable)) for each in found):
        raise TypeError(f"random must list variables or their names, not {random!r}")
    return found


def _effects(random: list[Any], problem: FitProblem) -> tuple[Variable, ...]:
    params, names = problem.objective.params, problem.objective.param_names
    leaves = [each for each in shared_leaves(walk([problem.objective.loss])[0]) if not is_random(each)]
    for each in random:
        if any(
            not is_float(leaf) and (each is leaf or (isinstance(each, str) and each == leaf.name)) for leaf in leaves
        ):
            raise ValueError(f"random names {each}, which is discrete; Laplace's method needs a density, so sum it out")
        if each not in (names if isinstance(each, str) else params):
            raise ValueError(f"random names {each}, but the parameters are {names}")
    effects = tuple(param for param, name in zip(params, names) if param in random or name in random)
    if len(effects) == len(params):
        raise ValueError("random names all the parameters, which leaves nothing to estimate")
    return effects


class RandomEffectsFitter(Fitter):
    def __init__(self, loss: Any, data: Any, options: dict[str, Any], random: list[Any]) -> None:
        super().__init__(loss, data, options)
        problem, effects = self._problem, _effects(random, self._problem)
        if others := sorted(self._options.keys() - _OPTIONS):
            raise ValueError(f"random= has a search of its own, which takes none of {others}")
        if bounded := [each for each in effects if each in self._limits]:
            raise ValueError(f"the random effects {bounded} cannot have bounds; transform them instead, as with exp")
        if isinstance(self._batch, FullBatch) or problem.prepared.updates:
            raise ValueError("random= needs data that fit in memory, and a loss that draws no noise")
        if effects not in problem.marginals:
            laplace = Laplace(problem, effects)
            problem.marginals[effects] = laplace, FixedPart(problem, laplace)
        laplace, self._fixed = problem.marginals[effects]
        self._is_random: np.ndarray = laplace.is_random
        self._marginal = MarginalEvaluator(self._evaluator, laplace, self._fixed, self._limits)
        self._search = _MarginalSearch(self._fixed, _Smooth(), self._marginal, data, self._options)

    def fit(self, starts: Any, request: Request) -> Fit:
        problem, marginal, search = self._problem, self._marginal, self._search
        if request.robust:
            raise ValueError("the rows of a model with random= are not independent; leave out robust and clusters")
        if request.covariance:
            problem.require_room_for_matrix()
        if request.intervals == "profile" and request.covariance is False:
            raise ValueError("intervals='profile' needs the errors; leave out covariance=False")
        names = [
            name
            for name, each in zip(problem.objective.param_names, self.weights.params)
            if each in marginal.weights.params
        ]
        with blas_threads_for(self.weights.count, "native"), np.errstate(all="ignore"):
            if not request.is_posterior and (start := self._evaluator.at(self.weights.read())) and start.count != 1:
                raise ValueError("random= needs the whole negative log-likelihood, but the loss is a mean; use sum()")
            points = starting_points(starts, marginal.weights, names, marginal, self._options.get("rng"))
            try:
                end, reached = search.from_all(points, starts is None, False)
            except NoJacobian as reason:
                raise ValueError(f"random= needs third derivatives of the loss, but {reason}") from None
            mode = marginal.mode_at(end.point.x)
            self.weights.assign(mode.x)
            errors = NOT_ASKED if request.covariance is False else self._marginal_errors(end, mode, request)
            uncertainty = self._marginal_uncertainty(end, mode, errors, request)
        self._fixed.last_end, self._fixed.has_lacked_errors = end.point.x.tolist(), bool(errors.spread.reasons)
        self._fixed.has_lacked_errors |= errors is NOT_ASKED
        end = end._replace(point=Point(mode.x, end.point.loss, end.point.gradient, end.point.monitors, 1))
        return self._result(end, errors, uncertainty, request, len(points), reached)

    def _marginal_errors(self, end: End, mode: Mode, request: Request) -> Errors:
        if end.stop_reason != Verdict.CONVERGED.value:
            return withheld(self.weights.count, covariance.NOT_CONVERGED)
        x, count = end.point.x, int(self._is_random.sum())
        has_run_off = self._marginal.memory.has_run_off.get(x.tobytes(), np.zeros(len(x), bool))
        fixed = covariance.inverse_hessian(self._marginal.holding(has_run_off, x), end.point)
        fixed.reasons |= covariance.marked(has_run_off, covariance.RUN_OFF)
        has_all = bool(request.covariance) or self.weights.count <= MOST_FOR_DENSE_STEPS
        subject = "a normal posterior around its mode" if request.is_posterior else "a negative log-likelihood"
        return Errors(
            self._with_effects(fixed, mode, has_all),
            f"Errors assume {subject}, with {count:,} random effects integrated out by Laplace's method.",
            fixed,
            1,
            self._batch.weights if self._problem.objective.inputs else None,
            family=Family.OTHER if request.is_posterior else Family.LIKELIHOOD,
        )

    def _with_effects(self, fixed: Spread, mode: Mode, has_all: bool) -> AnySpread:
        """The effects scatter around their mode, and that moves with the fixed weights."""
        marginal, is_random, count = self._marginal.marginal, self._is_random, self.weights.count
        if not fixed.rank + fixed.blind.shape[1] and covariance.NO_HESSIAN in fixed.reasons.values():
            return covariance.unknown(count, covariance.NO_HESSIAN)

        def followed(moves: np.ndarray) -> np.ndarray:
            columns = np.zeros((count, moves.shape[1]))
            columns[~is_random] = moves
            for column, move in zip(columns.T, moves.T):
                column[is_random] = marginal.following(mode, move)
            return columns

        root, blind, places = followed(fixed.root), followed(fixed.blind), np.flatnonzero(~is_random).tolist()
        reasons = {places[weight]: reason for weight, reason in fixed.reasons.items()}
        marginal.pivots(mode)
        variances = np.square(root).sum(axis=1)
        variances[is_random] += marginal.ldl.inverse_diagonal()
        # A blind direction has the length of a standard error with all else held.
        blind *= ~is_random[:, None] | (blind**2 > 1e-8 * variances[:, None])
        reasons |= covariance.marked(is_random & blind.any(axis=1), covariance.UNIDENTIFIED)
        if not has_all:
            inverse = SparseInverse(mode.hessian, marginal.ldl, np.zeros(marginal.ldl.size), is_random[is_random])
            return SelectedSpread(variances, count, reasons, inverse, random=(is_random, root, blind))
        own = np.zeros((count, marginal.ldl.size))
        own[is_random] = scipy.linalg.lapack.dtrtri(scipy.linalg.cholesky(mode.hessian.toarray()))[0]
        return Spread(np.c_[root, own], blind, reasons)

    def _marginal_uncertainty(self, end: End, mode: Mode, errors: Errors, request: Request) -> Uncertainty:
        """Only the fixed weights have a profile."""
        ends, spread, reach = None, errors.spread, quantile(request.level, math.inf)
        if request.intervals == "profile":
            ends = mode.x + reach * np.sqrt(spread.variances()) * [[-1], [1]]
            own = errors._replace(spread=errors.bread or spread)
            ends[:, ~self._is_random] = profile_ends(self._marginal, end.point, self._search.refit, own, reach)
        directions = None if errors is NOT_ASKED else directions_of(spread)
        return Uncertainty(self._problem.marks, directions, self._evaluator.low, self._evaluator.high, math.inf, ends)
