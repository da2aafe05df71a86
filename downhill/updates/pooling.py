"""Pools the monitors of batches into those of an epoch: a mean weighted by rows, or a ratio of totals."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..symbolic.analysis.ratios import Formula, Ratios, Statistic
from ..symbolic.library import Variable

_SMALL_STEP = 2.0**-10
_REDUCTIONS: dict[Statistic, Any] = {
    Statistic.TOTAL: np.add.reduce,
    Statistic.MAXIMUM: np.max,
    Statistic.MINIMUM: np.min,
}


class Pooling:
    """A step's outputs are the monitors, these ``statistics``, and its health.

    A batch is *empty* for a monitor if that divides by a count of zero. It has no say in what it makes NaN or infinite.
    """

    def __init__(self, scalars: Sequence[Variable], width: int, params: Sequence[Variable]) -> None:
        """``scalars`` are the loss and the user's monitors. The rest of the ``width`` are of the loss's gradients."""
        ratios = Ratios(scalars, params)
        self.width, self._first_gradient = width, len(scalars)
        self._columns: dict[Variable, int] = {}
        counts = [ratios.counts_behind(each) for each in scalars]
        self.counts_of_loss = counts[0]
        self._counts = [list(map(self._column_for, each)) for each in counts + counts[:1] * (width - len(scalars))]
        self._formulas = [*map(ratios.formula_for, scalars), *[None] * (width - len(scalars))]
        for formula in filter(None, self._formulas):
            self._add_columns(formula)
        self.statistics = [each.astype("float64") for each in self._columns]

    def _column_for(self, statistic: Variable) -> int:
        return self._columns.setdefault(statistic, self.width + len(self._columns))

    def _add_columns(self, formula: Formula) -> None:
        for variable, part in formula.parts.items():
            self._add_columns(part) if isinstance(part, Formula) else self._column_for(variable)

    def is_empty(self, values: np.ndarray, monitor: int = 0) -> np.ndarray:
        """For each batch. A count that is unknown is NaN, and stands for none."""
        return ~(abs(values[..., self._counts[monitor]]) > 0).all(axis=-1)

    def means(self, values: np.ndarray, weights: np.ndarray, epochs: int = 1) -> np.ndarray:
        """A row of monitors for each epoch, from the outputs and the rows of each batch."""
        if len(weights) == epochs:
            return values[:, : self.width]
        values, weights = values.reshape(epochs, -1, values.shape[1]), weights.reshape(epochs, -1)
        sums = np.einsum("eb,ebm->em", weights, values)
        means = sums / sums[:, -1:]  # The health is one, so its sum is the total weight.
        if self.statistics:
            self._pool_ratios(means, values, weights)
        return means[:, : self.width]

    def _pool_ratios(self, means: np.ndarray, values: np.ndarray, weights: np.ndarray) -> None:
        """First as if no batch were empty, which is quicker, and right wherever it gives a number."""

        def statistic(column: int, kind: Statistic) -> np.ndarray:
            return means[:, column] if kind is Statistic.MEAN else _REDUCTIONS[kind](values[:, :, column], 1)

        with np.errstate(all="ignore"):
            is_finite = all(self._formulas) or math.isfinite(means[:, : self.width].sum())
            for monitor, formula in enumerate(self._formulas):
                if formula:
                    means[:, monitor] = self._evaluated(formula, statistic, values.shape[1])
                if self._counts[monitor] and not (math.isfinite(means[:, monitor].sum()) if formula else is_finite):
                    means[:, monitor] = self._pooled(monitor, values, weights, lambda each: each.sum(axis=1))

    def shares_of_loss(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """A loss for each batch, such that their weighted mean is the pooled one and has its standard error."""
        if not (self._formulas[0] or self._counts[0]):
            return values[:, 0]
        # The influence function: the slope of the pooled loss as each batch in turn counts for more.
        pooled = self.means(values, weights)[0, 0]
        raised = self._pooled(0, values[None], weights[None], lambda each: each.sum() + _SMALL_STEP * each[0])
        slopes = (raised - pooled) / _SMALL_STEP
        return pooled + slopes * weights.sum() / weights - slopes.sum()

    def _pooled(
        self, monitor: int, values: np.ndarray, weights: np.ndarray, total: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The first two axes of ``values`` and ``weights`` are epochs and batches, and ``total`` sums over batches."""
        is_empty = self.is_empty(values, monitor)

        def statistic(column: int, kind: Statistic) -> np.ndarray:
            each = values[..., column]
            is_known = ~is_empty | np.isfinite(each if monitor < self._first_gradient else values[..., 0])
            if kind is Statistic.MAXIMUM:
                return each.max(axis=-1, where=is_known, initial=-np.inf)
            if kind is Statistic.MINIMUM:
                return each.min(axis=-1, where=is_known, initial=np.inf)
            if kind is Statistic.TOTAL:
                return total(np.where(is_known, each, 0))
            return total(np.where(is_known, weights * each, 0)) / total(weights * is_known)

        with np.errstate(all="ignore"):
            if (formula := self._formulas[monitor]) is None:
                return statistic(monitor, Statistic.MEAN)
            return self._evaluated(formula, statistic, total(np.ones_like(weights)))

    def _evaluated(self, formula: Formula, statistic: Callable[[int, Statistic], np.ndarray], batches: Any) -> Any:
        """Totals are those of all batches, unless a term would grow with them. Then it is one of a mean batch."""
        values = {}
        for variable, part in formula.parts.items():
            if isinstance(part, Formula):
                values[variable] = self._evaluated(part, statistic, batches)
            else:
                value = statistic(self._columns[variable], part)
                values[variable] = value / batches if part is Statistic.TOTAL and not formula.is_intensive else value
        return formula(values)
