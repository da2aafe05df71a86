"""Tells trained matrices from freshly drawn ones, whose entries are independent and alike."""

from collections.abc import Iterable

import numpy as np
import scipy.special

_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 8, 512, 64
_FALSE_ALARMS = 1e-7
# How far a statistic must also exceed its mean. Sparse or heavy-tailed draws stray further than the tests allow for.
_LEAST_CORRELATION, _LEAST_SPREAD = 1.1, 2
_LEAST_SHARE = 0.1  # Of the weights. A table of positions does not make a model trained.


def are_trained(arrays: Iterable[np.ndarray]) -> bool:
    matrices = [each.reshape(len(each), -1) for each in arrays if each.ndim > 1 and each.size]
    trained = sum(each.size for each in matrices if _has_structure(each))
    return trained > _LEAST_SHARE * sum(each.size for each in matrices)


def _has_structure(matrix: np.ndarray) -> bool:
    tall = (matrix if len(matrix) >= matrix.shape[1] else matrix.T)[:_MOST_ROWS, :_MOST_COLUMNS].astype("float64")
    with np.errstate(all="ignore"):
        tall = tall[:, np.ptp(tall, axis=0) > 0]
        if len(tall) < _FEWEST_ROWS or tall.shape[1] < 2:
            return False
        return _are_correlated(tall) or _differ_in_spread(tall)


def _are_correlated(columns: np.ndarray) -> bool:
    """Schott's test: the squares of all correlations add up to a chi-squared."""
    (rows, count), centred = columns.shape, columns - columns.mean(0)
    units = centred / np.linalg.norm(centred, axis=0)
    squares = (np.square(np.einsum("ij,ik->jk", units, units)).sum() - count) / 2
    return _stands_out((rows - 1) * squares, count * (count - 1) / 2, _LEAST_CORRELATION)


def _differ_in_spread(columns: np.ndarray) -> bool:
    """Levene's test, on absolute deviations."""
    deviations = abs(columns - columns.mean())
    between = deviations.size * deviations.mean(0).var()
    return _stands_out(between / deviations.var(), columns.shape[1] - 1, _LEAST_SPREAD)


def _stands_out(statistic: float, freedom: float, least_ratio: float) -> bool:
    return bool(statistic > least_ratio * freedom and scipy.special.chdtrc(freedom, statistic) < _FALSE_ALARMS)
