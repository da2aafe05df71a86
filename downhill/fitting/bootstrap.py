"""Bootstrap intervals: percentiles of the estimates from rows that are drawn again with replacement."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy

from ..data.batches import Batches, FullBatch
from ..data.order import as_rng
from ..helpers.locks import compile_lock
from ..helpers.warning import warn
from ..symbolic.analysis.row_terms import NoRows, held_arrays
from ..symbolic.library import is_sparse
from .assumptions import Request
from .covariance import NO_EFFECT, NOT_QUADRATIC, RUN_OFF, UNIDENTIFIED
from .fit_problem import PROBLEM_OPTIONS, FitProblem
from .many.stacks import BLOCK_ELEMENTS, Block, by_value
from .many.table import CONVERGED, reasons_in_order
from .result import Fit, quantile
from .scores import Scores

_IN_A_TAIL = 50  # Resamples beyond each end, at least.
_FEWEST, _MOST = 2000, 200_000
_PASSED_ON = (*PROBLEM_OPTIONS, "bounds", "constraints", "algo")


def bootstrap_ends(
    problem: FitProblem, batch: Batches | FullBatch, found: Fit, request: Request, options: dict[str, Any]
) -> np.ndarray:
    """The low and the high ends. A resample that has no minimum counts as lying beyond both.

    Plain percentiles are too narrow for few rows, so they are widened as Student's t is.
    """
    with compile_lock:  # It loads LLVM. A fork during an import would leave the child waiting for it.
        from .many.block_fitter import BlockFitter

    arrays, best = _rows(problem, batch), np.concatenate(list(found.params.values()), axis=None)
    units = np.arange(batch.weights)[:, None] if request.clusters is None else by_value(request.clusters)
    freedom = len(units) - (len(best) if request.clusters is None else 1)
    if not found.converged or freedom <= 0:
        return np.full((2, len(best)), np.nan)
    tail = scipy.special.ndtr(-quantile(request.level, freedom) * math.sqrt(len(units) / freedom))
    resamples = int(np.clip(2 * _IN_A_TAIL / (1 - request.level), _FEWEST, _MOST))
    passed = {name: value for name, value in options.items() if name in _PASSED_ON}
    fitter, estimates = BlockFitter(problem.objective.loss, Request(False, False, False, None), passed, False), []
    is_own = tuple(each.ndim > 0 for each in arrays)
    for rows in _draws(units, resamples, sum(each.size for each in arrays), as_rng(options.get("rng", 0))):
        block = Block([each[rows] if each.ndim else each for each in arrays], is_own, best, len(rows))
        fitter.finish(block, table := fitter.fit_whole(block))
        estimates.append(np.where(table.stop_reason == table.texts[CONVERGED], table.x, np.nan))
    ordered = np.sort(np.concatenate(estimates, axis=1))  # NaN comes last.
    failed = int(np.isnan(ordered[0]).sum())
    if (place := max(0, round(tail * (resamples + 1)) - 1) - failed) < 0:
        warn(f"there are no bootstrap intervals, as {failed:,} of {resamples:,} resamples do not determine a minimum")
        return np.full((2, len(best)), np.nan)
    ends = ordered[:, [place, resamples - failed - 1 - place]].T
    is_open = [each in (UNIDENTIFIED, NO_EFFECT, NOT_QUADRATIC, RUN_OFF) for each in reasons_in_order(found)]
    return np.where(is_open, np.nan, ends)


def _rows(problem: FitProblem, batch: Batches | FullBatch) -> list[np.ndarray]:
    """The data, if the graph proves that its rows can be drawn again."""
    inputs = problem.objective.inputs
    try:
        if not inputs or not isinstance(batch, Batches) or any(map(is_sparse, inputs)) or any(batch.axes or ()):
            raise NoRows("its data are not dense arrays that are passed to fit")
        terms, arrays = Scores(problem, batch, False, None).terms, list(batch.batch(0))
        held = held_arrays(problem.prepared.loss, problem.weights.params).values()
        if any(batch.weights in each.shape for each in held):
            raise NoRows("it holds an array as long as the data, which would have to be passed as data too")
        if any(each.ndim and len(each) != batch.weights for each in arrays):
            raise NoRows("its inputs have different lengths")
        if terms.is_ordered:
            raise NoRows("its terms depend on the order of the rows")
    except NoRows as reason:
        raise ValueError(
            f"intervals='bootstrap' cannot draw the rows of this loss again, as {reason}; try intervals='profile'"
        ) from None
    return arrays


def _draws(units: Any, resamples: int, elements: int, rng: Any) -> Iterator[np.ndarray]:
    """Matrices with the rows of a resample in each line. ``units`` has those of each row or cluster."""
    size = max(1, BLOCK_ELEMENTS // elements)
    for first in range(0, resamples, size):
        chosen = rng.choice(len(units), (min(size, resamples - first), len(units)))
        if isinstance(units, np.ndarray):
            yield chosen
            continue
        drawn = [np.concatenate([units[unit] for unit in each]) for each in chosen]
        yield from (np.array([drawn[each] for each in alike]) for alike in by_value(np.array(list(map(len, drawn)))))
