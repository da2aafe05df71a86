"""The sandwich's variances for a sparse Hessian, from sparse scores and without a dense inverse."""

import dataclasses

import numpy as np
import scipy.sparse

from ..solvers.sparse.patterns import gram
from ..symbolic.analysis.row_terms import NoRows
from ..symbolic.analysis.sparsity import NotSparse
from .covariance import marked
from .sandwich import FEW_UNITS, FEWEST_UNITS, Sandwich
from .scores import Scores
from .selected_errors import SelectedSpread, SparseInverse

_MOST_SOLVES = 500  # Up to this many clusters, each one's influence is solved for.
_SAMPLE = 32  # Weights for which each row's influence is solved for.
_NUDGE = 1e-3  # Of the Hessian.


class SparseSandwich(Sandwich):
    def __init__(self, scores: Scores, x: np.ndarray, bread: SelectedSpread) -> None:
        if bread.inverse is None:
            raise NoRows("the Hessian has no inverse")
        self.terms, self._selected, self._inverse = scores.terms, bread, bread.inverse
        by_unit, sizes = scores.sparse(x)
        self._scores_by_unit, self._sizes = by_unit[sizes > 0], sizes[sizes > 0]
        self.rows, self.units = int(sizes.sum()), len(self._sizes)
        self._support = np.bincount(by_unit.indices, by_unit.data != 0, len(x))
        self._mean = np.asarray(by_unit.sum(axis=0)).ravel() / max(1, self.rows)
        correction = self._settle(bread.rank, bread.diagonal > 0, bread.reasons)
        self._variances = correction * self._squared_influences()
        self.ratios = (self._variances / bread.diagonal)[self._is_known]

    def _squared_influences(self) -> np.ndarray:
        """The diagonal of ``H⁻¹ M H⁻¹``, where ``M`` sums the products of the scores around their mean."""
        scores, sizes, solve = self._scores_by_unit, self._sizes, self._inverse.solver()
        mean, total = solve(self._mean), np.zeros(len(self._mean))
        if self.units <= _MOST_SOLVES:
            for unit, size in enumerate(sizes):
                total += (solve(scores[unit].toarray()[0]) - size * mean) ** 2
            return total
        centring = sizes.dot(sizes) * mean**2 - 2 * mean * solve(sizes @ scores)
        try:
            return _by_differences(self._inverse.covering(scores), scores) + centring
        except NotSparse:
            raise NoRows("each of them joins too many weights") from None

    def _influences(self, weights: np.ndarray) -> list[np.ndarray]:
        """Of each unit on each of a few weights."""
        solve = self._inverse.solver()
        columns = (solve(np.eye(1, len(self._mean), weight)[0]) for weight in weights)
        return [self._scores_by_unit @ column - self._sizes * self._mean.dot(column) for column in columns]

    def spread(self) -> SelectedSpread:
        ratios = self._variances / np.where(self._is_known, self._selected.diagonal, np.inf)
        is_unseen = (self._support < FEWEST_UNITS) | (ratios <= 1e-7 * ratios.max()) | (self._freedom <= 0)
        reasons = marked(is_unseen, FEW_UNITS) | self._selected.reasons
        return SelectedSpread(self._variances, self._selected.rank, reasons)

    def _serial_correlations(self) -> np.ndarray:
        """For the weights that most rows bear on, and some of the rest."""
        if not self.terms.is_ordered or self.units < self.rows:
            return np.zeros(0)
        known = np.flatnonzero(self._is_known)
        known = known[np.argsort(-self._support[known], kind="stable")]
        sample = np.union1d(known[: _SAMPLE // 2], known[:: 1 + 2 * len(known) // _SAMPLE])
        return np.array([each[1:].dot(each[:-1]) / each.dot(each) for each in self._influences(sample)])

    def _kurtoses(self, is_wanted: np.ndarray) -> np.ndarray:
        """For the furthest of those that are wanted. The rest count as normal."""
        found, places = np.full(len(is_wanted), 3 / self.units), np.flatnonzero(is_wanted)
        places = places[np.argsort(-abs(np.log(self.ratios[places] / np.median(self.ratios))))[: 4 * _SAMPLE]]
        for place, weight in zip(places, np.flatnonzero(self._is_known)[places]):
            squares = self._influences(np.array([weight]))[0] ** 2
            found[place] = squares.dot(squares) / squares.sum() ** 2
        return found


def _by_differences(inverse: SparseInverse, scores: scipy.sparse.csr_matrix) -> np.ndarray:
    """``H⁻¹ M H⁻¹`` is how fast the inverse falls as ``M`` is added to ``H``."""
    meat, solve, largest = gram(scores, inverse.ldl.pattern), inverse.solver(), 1.0
    vector = np.random.default_rng(0).normal(size=meat.shape[0]) / np.sqrt(abs(inverse.matrix.diagonal()) + 1e-300)
    for _ in range(10):  # The power method, for the most that it adds in any direction.
        pulled = meat @ (vector * inverse.free)
        following = solve(pulled)
        if not (largest := following.dot(pulled) / (vector * inverse.free).dot(pulled)) > 0:
            return np.zeros(len(vector))
        vector = following / largest
    step, ends = _NUDGE / largest, []
    for side in (-step, step):
        matrix = meat.copy()
        matrix.data = inverse.matrix.data + side * meat.data
        ends.append(dataclasses.replace(inverse, matrix=matrix).diagonal())
    if ends[0] is None or ends[1] is None:
        raise NoRows("their scatter dwarfs the curvature")
    return (ends[0] - ends[1]) / (2 * step)
