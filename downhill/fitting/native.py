"""When a fit takes the native search, and the shortest way through a repeated fit of a small curve."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.batches import Batches, FullBatch
from ..helpers.locks import building
from ..solvers.constraints.piecewise import piecewise_of
from ..solvers.evaluator import Evaluator
from ..solvers.simd import layout as at
from ..solvers.simd.layout import Ending
from ..solvers.solver import Verdict
from ..symbolic.autodiff.jvp import NoJacobian
from ..symbolic.graph.cache import kept_with
from .assumptions import about_squares
from .criteria import criteria_of_squares
from .derived import Directions
from .fit_problem import FitProblem, key_of
from .result import Fit, Uncertainty

if TYPE_CHECKING:
    from ..solvers.simd.search import NativeSearch

MOST_WEIGHTS = 24  # The kernel grows with the cube of their number.
_MOST_FOR_ONE_FIT = 12  # Compiling then takes about a second.
FITS_BEFORE_COMPILING = 8  # Compiling takes as long as hundreds of fits, so a few fits go without.
_MANY = 1000  # The same for other losses, where the errors take most of the time.
_FEWEST_STARTS = 32
_MOST_ELEMENTS = 20_000  # Of the data. With more, Python's share is small, and threads matter.
PLAIN_OPTIONS = {"params", "inputs"}
_OPTIONS = {*PLAIN_OPTIONS, "bounds", "rng", "threads"}
_CONVERGED = Verdict.CONVERGED.value


def suits_native_search(problem: FitProblem, options: Mapping[str, Any]) -> bool:
    if not (0 < problem.weights.count <= MOST_WEIGHTS and options.keys() <= _OPTIONS) or problem.prepared.updates:
        return False
    return problem.engines.memory is None and piecewise_of(problem, ()).begins_smoothly


@contextmanager
def borrowed_search(
    problem: FitProblem,
    is_squares: bool,
    is_own: tuple[bool, ...] | None,
    bounds: Sequence[np.ndarray] | None,
    settled: float = 0,
    has_covariance: bool = False,
    quick: bool = False,
) -> Iterator["NativeSearch | None"]:
    """For fits that each have some inputs of their own, or with None for one fit. None if an op lacks a derivative."""
    idle = problem.natives.setdefault((is_squares, is_own, bounds is None, has_covariance, quick), [])
    try:
        search = idle.pop()
    except IndexError:
        search = _new_search(problem, is_squares, is_own, bounds is not None, has_covariance, quick)
    if search is not None:
        search.set_up(bounds, settled)
    yield search
    idle.append(search)


def _new_search(
    problem: FitProblem,
    is_squares: bool,
    is_own: tuple[bool, ...] | None,
    is_bounded: bool,
    has_covariance: bool,
    quick: bool,
) -> "NativeSearch | None":
    with building():  # This loads LLVM. A fork during an import would leave the child waiting for it.
        from ..solvers.simd.search import Evaluation, NativeSearch

        if (key := (is_squares, is_own, quick)) not in problem.natives:
            try:
                problem.natives[key] = Evaluation(problem, is_squares, is_own, quick)
            except NoJacobian:
                problem.natives[key] = None
    return problem.natives[key] and NativeSearch(problem.natives[key], is_bounded, has_covariance)


def native_ends(
    problem: FitProblem, evaluator: Evaluator, starts: Sequence[np.ndarray], options: Mapping[str, Any]
) -> tuple[dict[int, tuple[np.ndarray, int]], set[int]]:
    """By the number of a start, the plain minimum and the iterations; and the starts that lead nowhere as low.

    Any other is for the general solvers, and all are unless there are many or the loss is fitted often.
    """
    if type(evaluator) is not Evaluator:  # Its loss is not the graph's.
        return {}, set()
    problem.fits += 1
    is_worth_it = (
        problem.fits > (FITS_BEFORE_COMPILING if evaluator.is_of_squares else _MANY) or len(starts) >= _FEWEST_STARTS
    )
    if not (is_worth_it and (arrays := small_arrays(evaluator.next_batch())) is not None):
        return {}, set()
    if problem.weights.count > _MOST_FOR_ONE_FIT or not suits_native_search(problem, options):
        return {}, set()
    bounds, is_squares = (evaluator.low, evaluator.high) if evaluator.is_bounded else None, evaluator.is_of_squares
    is_own = None if len(starts) == 1 else (False,) * len(arrays)
    with borrowed_search(problem, is_squares, is_own, bounds, 0, is_own is None and bounds is None) as search:
        found = None if search is None else search.run_apart(arrays, np.array(starts), len(starts))
    if found is None:
        return {}, set()
    endings, losses = found[at.RESULT_ENDING], found[at.RESULT_LOSS]
    minima = {
        each: (found[at.RESULT_WEIGHTS :, each][: len(starts[0])], int(found[at.RESULT_ITERATIONS, each]))
        for each in np.flatnonzero(endings == Ending.CONVERGED).tolist()
    }
    lowest = losses[list(minima)].min(initial=np.inf)
    is_higher = (endings == Ending.UNDETERMINED) & (losses > lowest + abs(lowest) / 2)
    return minima, set(np.flatnonzero(is_higher).tolist())


def small_arrays(batch: Batches | FullBatch) -> list[np.ndarray] | None:
    """The data, if it is a few plain arrays."""
    if not isinstance(batch, Batches) or any(batch.axes or ()):
        return None
    arrays = list(batch.batch(0))
    is_plain = all(type(each) is np.ndarray and each.flags.c_contiguous for each in arrays)
    return arrays if is_plain and sum(each.size for each in arrays) <= _MOST_ELEMENTS else None


def remember(loss: Any, problem: FitProblem, batch: Batches | FullBatch, options: Mapping[str, Any]) -> None:
    """After a fit with only ``PLAIN_OPTIONS``. The next takes the shortest way, once the search is compiled."""
    if problem.natives.get((True, None, False)) and (arrays := small_arrays(batch)) is not None:
        with borrowed_search(problem, True, None, None, 0, True) as search:  # The loss's lock keeps others from it.
            kept_with(loss, "downhill_refit")[key_of(options)] = search and Refit(problem, search, arrays)


def refit(loss: Any, data: Any, level: float, options: Mapping[str, Any]) -> Fit | None:
    way = kept_with(loss, "downhill_refit").get(key_of(options))
    return way and way(data, level)


class Refit:
    """Plain least squares, on arrays like the last ones. It gives what the ``Fitter`` would, or nothing."""

    def __init__(self, problem: FitProblem, search: "NativeSearch", arrays: Sequence[np.ndarray]) -> None:
        weights, self._problem, self._search = problem.weights, problem, search
        self._layout = [(np.ndarray, each.dtype, each.shape) for each in arrays]
        self._cells = [param.container.storage for param in weights.params]
        self._parts = list(zip(problem.objective.param_names, weights.spans, weights.shapes))
        self._dtypes, self._blind = [np.dtype(param.dtype) for param in weights.params], np.empty((weights.count, 0))

    def __call__(self, data: Any, level: float) -> Fit | None:
        problem, search, cells, count = self._problem, self._search, self._cells, len(self._blind)
        data = () if data is None else (data,) if type(data) is np.ndarray else data
        if type(data) not in (list, tuple) or len(data) != len(self._layout):
            return None
        for each, (kind, dtype, shape) in zip(data, self._layout):
            if type(each) is not kind or each.dtype != dtype or each.shape != shape:
                return None
        if not problem.is_current():
            return None
        arrays = [each if each.flags.carray else np.require(each, None, ["C", "A"]) for each in data]
        start = np.concatenate([cell[0] for cell in cells], axis=None, dtype="float64")
        if (results := search.run(arrays, start, 1)) is None:
            return None
        column = results.ravel()
        ending, iterations, loss, rows, variance, *x = column[: at.RESULT_WEIGHTS + count].tolist()
        if ending != Ending.CONVERGED:
            return None
        rows, weight = int(rows), search.mean_weight()
        total = variance * (freedom := rows - count) / 2
        if start.tolist() != problem.last_end:
            problem.first_start = start
        elif total > search.loss_at(problem.first_start):  # Then the fitter tries that start too.
            return None
        problem.last_end, params, stderr = x, {}, {}
        estimates, errors = column[at.RESULT_WEIGHTS :], column[at.RESULT_WEIGHTS + count :]
        for (name, span, shape), cell, dtype in zip(self._parts, cells, self._dtypes):
            params[name], stderr[name] = estimates[span].reshape(shape), errors[span].reshape(shape)
            cell[0] = params[name].astype(dtype)
        matrices = errors[count:].reshape(2, count, count)
        uncertainty = Uncertainty(problem.marks, Directions(matrices[1], self._blind, []), *problem.no_bounds, freedom)
        ended = loss, _CONVERGED, "lm", int(iterations), about_squares(rows, freedom)
        criteria = criteria_of_squares(total / weight, rows, count)
        return Fit(params, stderr, matrices[0], *ended, {}, 1, 1, level, rows, freedom, *criteria, None, uncertainty)
