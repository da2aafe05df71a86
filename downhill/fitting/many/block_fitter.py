"""The fits of one block: natively where that can vouch for them, and the rest one by one, as ``fit`` makes them."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ...data.batches import Batches
from ...solvers.simd import layout as at
from ...solvers.simd.layout import Ending
from ...solvers.simd.search import NativeSearch
from ...symbolic.analysis.row_terms import NoRows
from ...updates import transforms
from ...updates.settings import by_param
from .. import assumptions, covariance
from ..assumptions import Request
from ..fit_problem import lock_of, problem_for
from ..fitter import Fitter
from ..native import borrowed_search, suits_native_search
from ..sandwich import FEW_UNITS
from ..scores import Scores
from ..search import BadStart
from .errors import RowSums, Sandwiches
from .stacks import Block, by_complete_rows
from .table import BAD_START, CONVERGED, NO_ROWS, UNDETERMINED, Table, Texts, reasons_in_order

SQUARES, LIKELIHOOD, SANDWICH = "least squares", "likelihood", "sandwich"
# Of the loss: a full step that would gain less is taken on trust. It is about 1e-6 standard errors long in float64.
_SETTLED = {"float64": 1e-14, "float32": 1e-10}


class BlockFitter:
    """``fit_natively`` is for any number of threads, and leaves the parameters alone."""

    def __init__(self, loss: Any, request: Request, options: dict[str, Any], is_thorough: bool) -> None:
        self._loss, self._request, self._options, self._is_thorough = loss, request, options, is_thorough
        with lock_of(loss):
            self.problem = problem = problem_for(loss, options)
            limits = transforms.check_bounds(by_param(options.get("bounds"), "bounds", problem.objective.params))
            self._is_native = suits_native_search(problem, options)
        self._bounds = problem.weights.sides(limits) if limits else None
        self._lock = threading.Lock()
        self._running: set[NativeSearch] = set()
        self._is_stopped = False
        self.texts, self.contradicted = Texts(), 0  # The fits whose data contradict a declared likelihood.

    def stop(self) -> None:
        self._is_stopped = True
        for search in list(self._running):
            search.stop()

    def new_table(self, fits: int) -> Table:
        return Table(self.problem.weights.count, fits, self.texts)

    def fit_natively(self, block: Block) -> list[tuple[Any, Block, Table]]:
        """Parts of the block, each with the positions of its fits and their results so far."""
        return [(chosen, part, self.fit_whole(part)) for chosen, part in by_complete_rows(block)]

    def fit_whole(self, block: Block) -> Table:
        """The same with all rows, whatever they hold."""
        table = self.new_table(block.fits)
        if any(is_own and not each.size for each, is_own in zip(block.arrays, block.is_own)):
            table.fail(slice(None), NO_ROWS)
        elif self._is_native:
            with np.errstate(all="ignore"):
                self._fit_part(block, table)
        return table

    def _search(self, block: Block, is_squares: bool, has_covariance: bool, quick: bool = True) -> np.ndarray | None:
        settled = _SETTLED.get(self.problem.precision.dtype.name, 0)
        with borrowed_search(
            self.problem, is_squares, block.is_own, self._bounds, settled, has_covariance, quick
        ) as search:
            if search is None:
                return None
            self._running.add(search)
            found = None if self._is_stopped else search.run_apart(block.arrays, block.starts, block.fits)
            self._running.remove(search)
        if found is None or self._is_stopped:
            return None
        if len(again := np.flatnonzero(found[at.RESULT_ENDING] == Ending.NOT_FINITE)):
            if (guarded := self._search(block.part(again), is_squares, has_covariance, quick=False)) is None:
                return None
            found[:, again] = guarded
        return found

    def _fit_part(self, block: Block, table: Table) -> None:
        request, texts, count = self._request, self.texts, len(table.x)
        is_squares = self.problem.is_squares
        is_classical = request.covariance is False or (is_squares and not (request.robust or request.likelihood))
        if (found := self._search(block, is_squares, not is_classical)) is None:
            return
        if is_squares and request.likelihood:  # Its errors need the whole Hessian.
            ends = np.ascontiguousarray(found[at.RESULT_WEIGHTS :][:count].T)
            chosen, is_squares = np.flatnonzero(found[at.RESULT_ENDING] == Ending.CONVERGED), False
            if len(chosen):
                if (polished := self._search(block._replace(starts=ends).part(chosen), False, True)) is None:
                    return
                polished[at.RESULT_ITERATIONS] += found[at.RESULT_ITERATIONS, chosen]
                found[:, chosen] = polished
        ending, rest = found[at.RESULT_ENDING], found[at.RESULT_WEIGHTS :]
        table.loss[:], table.iterations[:] = found[at.RESULT_LOSS], found[at.RESULT_ITERATIONS]
        table.x[:], table.stderr[:] = rest[:count], rest[count : 2 * count]
        table.stop_reason[:] = (is_plain := ending == Ending.CONVERGED) * texts[CONVERGED]
        if is_classical:
            table.assumption[:] = texts[SQUARES]
        elif len(chosen := np.flatnonzero(is_plain)):
            own, plain = (block, found) if is_plain.all() else (block.part(chosen), found[:, chosen])
            self._errors_from_the_rows(own, plain, is_squares, table, slice(None) if own is block else chosen)
        if self._bounds is not None:
            table.reasons[np.isnan(rest[count : 2 * count])] = texts[covariance.ON_BOUND]
        if not is_plain.all():
            table.fail(np.flatnonzero(ending == Ending.BAD_START), BAD_START)
            if not self._is_thorough:
                table.fail(np.flatnonzero(ending == Ending.UNDETERMINED), UNDETERMINED)

    def _sandwiches(self, block: Block, found: np.ndarray, of_squares: bool) -> Sandwiches:
        problem, count, (arrays, _) = self.problem, self.problem.weights.count, block.alone(0)
        with self._lock:
            rows = max((len(each) for each in arrays if each.ndim), default=1)
            terms = Scores(problem, Batches(arrays, rows), of_squares, None).terms
            if (key := (terms.values, block.is_own)) not in problem.natives:
                problem.natives[key] = RowSums(problem, terms, block.is_own)
        x, inverse = found[at.RESULT_WEIGHTS :][:count], found[at.RESULT_WEIGHTS + 2 * count :]
        return Sandwiches(problem.natives[key], block, x, inverse.reshape(count, count, -1) / found[at.RESULT_VARIANCE])

    def _errors_from_the_rows(self, block: Block, found: np.ndarray, of_squares: bool, table: Table, fits: Any) -> None:
        """As ``errors_of_any_loss``. What that would withhold as a whole is left to it, for its reason."""
        request, texts, divisor = self._request, self.texts, found[at.RESULT_COUNT]
        is_declared = request.likelihood and not request.robust
        try:
            sandwiches: Sandwiches | None = self._sandwiches(block, found, of_squares)
        except NoRows as reason:
            sandwiches = None
            if not is_declared:
                lacking = texts[assumptions.without_rows(reason, request)]
                table.stderr[:, fits], table.reasons[:, fits] = np.nan, lacking
                return
        if is_declared or sandwiches is None:
            table.stderr[:, fits] /= np.sqrt(divisor)
            table.assumption[fits] = texts[LIKELIHOOD]
            table.stop_reason[fits] *= ~np.isnan(divisor)
            if sandwiches is not None:
                with self._lock:
                    self.contradicted += int(sandwiches.is_contradicted(divisor).any(axis=0).sum())
            return
        scale = np.full(block.fits, np.nan) if request.robust else sandwiches.scale_borne_out(divisor)
        is_sandwich, (errors, is_unseen) = np.isnan(scale), sandwiches.errors()
        reasons = (is_unseen & is_sandwich) * texts[FEW_UNITS]
        is_serial = sandwiches.is_serially_correlated()
        is_unclear = is_sandwich & (sandwiches.terms.has_several_sets and not request.robust)
        reasons[:, is_unclear], reasons[:, is_serial] = texts[assumptions.SEVERAL_SETS], texts[assumptions.SERIAL]
        errors = np.where(is_sandwich, errors, sandwiches.bread / np.sqrt(scale))
        table.stderr[:, fits], table.reasons[:, fits] = np.where(reasons, np.nan, errors), reasons
        table.assumption[fits] = np.where(is_sandwich, texts[SANDWICH], texts[LIKELIHOOD]) * ~(is_serial | is_unclear)
        table.stop_reason[fits] *= sandwiches.is_finite

    def finish(self, block: Block, table: Table, after_each: Callable[[], None] = lambda: None) -> None:
        """Make the fits that are left with the general solvers."""
        if not len(left := np.flatnonzero(table.stop_reason == 0)):
            return
        problem = self.problem
        with lock_of(self._loss), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Each fit has its reason instead.
            values = [param.get_value(borrow=True) for param in problem.weights.params]
            history = problem.first_start, problem.last_end
            try:
                for fit in left.tolist():
                    self._fit_alone(*block.alone(fit), table, fit)
                    after_each()
            finally:
                problem.first_start, problem.last_end = history
                for param, value in zip(problem.weights.params, values):
                    param.set_value(value, borrow=True)

    def _fit_alone(self, arrays: list[np.ndarray], start: np.ndarray, table: Table, fit: int) -> None:
        self.problem.weights.assign(start)
        self.problem.last_end, table.iterations[fit] = [], 0
        try:
            found = Fitter(self._loss, arrays, self._options).fit(None, self._request)
        except (ValueError, IndexError, AssertionError, ArithmeticError) as error:
            cause = str(error).strip().partition("\n")[0]
            table.fail(fit, BAD_START if isinstance(error, BadStart) else f"failed: {cause}")
            return
        table.x[:, fit] = np.concatenate(list(found.params.values()), axis=None)
        table.stderr[:, fit] = np.concatenate(list(found.stderr.values()), axis=None)
        table.loss[fit], table.iterations[fit] = found.loss, found.iterations
        table.stop_reason[fit] = self.texts[found.stop_reason]
        kinds = (each for each in (SANDWICH, SQUARES, LIKELIHOOD) if each in found.assumption)
        table.assumption[fit] = self.texts[next(kinds, "")]
        table.reasons[:, fit] = self.texts.of_all(reasons_in_order(found))
