"""The sandwich covariance, and White's test of whether it agrees with the inverse Hessian, as a likelihood's does."""

from typing import Any

import numpy as np
import scipy

from ..helpers.locks import cached_property
from .covariance import Spread, marked
from .scores import MOST_IN_PAIRS, Scores
from .selected_errors import AnySpread

FEW_UNITS = "too few rows or clusters bear on it to show its scatter"
FEWEST_UNITS = 3
_SERIAL = 0.15  # A correlation between neighbours that moves an error by about as much.
_UNREMARKABLE = 6  # A deviance whose chance is above 0.001, which saves computing that.


class Sandwich:
    """``bread`` is the inverse Hessian of the loss as it is written, at its minimum ``x``.

    Its tests also take the numbers of many fits, along a last axis. A ratio is then NaN for a weight without an error.
    """

    def __init__(self, scores: Scores, x: np.ndarray, bread: Spread) -> None:
        self._scores, self._x, self._bread = scores, x, bread
        self.terms = scores.terms
        # Along these directions a row's score is its influence on each weight, in units of the bread's error.
        inverse = bread.root @ bread.root.T
        self._units = np.sqrt(inverse.diagonal())
        self._directions = inverse / np.where(self._units > 0, self._units, 1)
        self.rows, self._moments = scores.along(x, self._directions, in_pairs=False)
        self.units = self._moments.units
        self._products = self._settle(bread.rank, self._units > 0, bread.reasons) * self._moments.products
        self.ratios = self._products.diagonal()[self._is_known]  # Of its variances to the bread's.

    def _settle(self, rank: int, has_variance: np.ndarray, reasons: dict[int, str]) -> float:
        """Note the degrees of freedom and which weights have an error, and give the correction for few rows."""
        self._freedom, self._is_known = self.rows - rank, has_variance
        self._is_known[list(reasons)] = False
        return self._correction()

    def _correction(self) -> Any:
        return (self.rows - 1) / np.maximum(1, self._freedom) * self.units / np.maximum(1, self.units - 1)

    @cached_property
    def _support(self) -> np.ndarray:
        """The units that each weight acts on."""
        return self._scores.along(self._x, np.eye(len(self._x)), in_pairs=False)[1].support

    def spread(self) -> AnySpread:
        products, sizes = self._products, np.sqrt(self._products.diagonal().clip(0))
        if len(self._x) > MOST_IN_PAIRS:
            products = self._correction() * self._scores.along(self._x, self._directions, in_pairs=True)[1].products
        values, vectors = np.linalg.eigh(products / np.outer(*[np.where(sizes > 0, sizes, 1)] * 2))
        root = (self._units * sizes)[:, None] * vectors * np.sqrt(values.clip(0))
        reasons = marked(self._is_unseen(sizes), FEW_UNITS) | self._bread.reasons
        return Spread(root, self._bread.blind * sizes.max(), reasons)

    def _is_unseen(self, sizes: np.ndarray) -> np.ndarray:
        return (self._support < FEWEST_UNITS) | (sizes <= 1e-5 * sizes.max(axis=0)) | (self._freedom <= 0)

    def _serial_correlations(self) -> np.ndarray:
        if (neighbours := self._moments.neighbours) is None:
            return np.zeros(0)
        return (neighbours / self._moments.products.diagonal())[self._is_known]

    def _kurtoses(self, is_wanted: np.ndarray) -> np.ndarray:
        """The sums of the influences' fourth powers, over the squares of those of their squares."""
        return (self._moments.fourth / self._moments.products.diagonal() ** 2)[self._is_known]

    def _known_support(self) -> np.ndarray:
        return self._support[self._is_known]

    def is_serially_correlated(self) -> Any:
        limit = np.maximum(_SERIAL, 4 / np.sqrt(np.maximum(1, self.rows)))
        return (abs(self._serial_correlations()) > limit).any(axis=0)

    def bears_out(self, scale: Any) -> Any:
        """Whether ``scale`` times the loss can pass for a likelihood.

        The sandwich is right for a likelihood too, so this would rather refuse one than let through a factor that
        matters. Its limits are those of normal scores, however heavy their tails.
        """
        ratios = self.ratios * scale
        known = (ratios == ratios).sum(axis=0)
        mean = np.where(ratios == ratios, ratios, 0).sum(axis=0, keepdims=True) / np.maximum(1, known)
        holds = (self._freedom > 0) & (mean > 1 / 20) & (mean < 5)
        holds &= ~_is_rare(mean, self._freedom, 2e-4, holds & (abs(np.log(mean)) > 0.15))
        if (is_far := _is_rare(ratios, self._freedom, 3e-6, holds & (abs(np.log(ratios)) > 0.25))).any():
            holds &= ~_is_rare(ratios, self._own_freedom(), 3e-6, is_far).any(axis=0)
        # The correction for few rows is exact only for squares, so what it alone adds refutes nothing.
        ratios = np.maximum(ratios / self._correction(), np.minimum(ratios, 1))
        return (known == 0) | (holds[0] & ~self._stands_out(ratios, 1e-3, holds).any(axis=0))

    def is_contradicted(self, scale: Any) -> np.ndarray:
        """For each ratio to the variance of a likelihood, whether it matters and chance cannot explain it."""
        ratios = self.ratios * scale
        return self._stands_out(ratios, 1e-4, (self._freedom > 0) & ((ratios > 1.3) | (ratios < 0.5)))

    def contradictions(self, scale: float) -> np.ndarray:
        return (self.ratios * scale)[self.is_contradicted(scale)]

    def _own_freedom(self) -> np.ndarray:
        return np.clip(self._known_support() - 1, 1e-3, self._freedom)

    def _stands_out(self, ratios: np.ndarray, level: Any, among: np.ndarray) -> np.ndarray:
        """By the scores' own fourth moments, and by what normal ones would allow."""
        level = level / np.maximum(1, (ratios == ratios).sum(axis=0))
        if not (is_out := _is_rare(ratios, self._freedom, level, among)).any():
            return is_out
        variances = (self._kurtoses(is_out) - 1 / self.units)[is_out].clip(1e-300)
        chances = np.ones(ratios.shape)
        chances[is_out] = scipy.special.ndtr(-abs(np.log(ratios[is_out])) / np.sqrt(variances))
        is_out &= ~(chances >= level)
        return _is_rare(ratios, self._own_freedom(), level, is_out) if is_out.any() else is_out


def _is_rare(ratios: np.ndarray, freedom: Any, level: Any, among: np.ndarray) -> np.ndarray:
    """Whether a mean square of normal values lies as far to that side of one with a chance below ``level``."""
    ratios = np.maximum(ratios, 0)
    is_rare = among & (freedom * (ratios - 1 - np.log(ratios)) > _UNREMARKABLE * (freedom >= 1))
    if is_rare.any():
        ratios, freedom, level = (np.broadcast_to(each, is_rare.shape)[is_rare] for each in (ratios, freedom, level))
        below = scipy.special.chdtr(freedom, ratios * freedom)
        is_rare[is_rare] = np.minimum(below, 1 - below) < level
    return is_rare
