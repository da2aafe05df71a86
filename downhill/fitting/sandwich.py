"""The sandwich covariance, and White's test of whether it agrees with the inverse Hessian, as a likelihood's does."""

import math

import numpy as np
import scipy

from ..helpers.locks import cached_property
from .covariance import Spread, marked
from .scores import Scores
from .selected_errors import AnySpread

FEW_UNITS = "too few rows or clusters bear on it to show its scatter"
FEWEST_UNITS = 3
_SERIAL = 0.15  # A correlation between neighbours that moves an error by about as much.


class Sandwich:
    """``bread`` is the inverse Hessian of the loss as it is written, at its minimum ``x``."""

    def __init__(self, scores: Scores, x: np.ndarray, bread: Spread) -> None:
        self._scores, self._x, self._bread = scores, x, bread
        self.terms = scores.terms
        # Along these directions a row's score is its influence on each weight, in units of the bread's error.
        inverse = bread.root @ bread.root.T
        self._units = np.sqrt(inverse.diagonal())
        self.rows, self._moments = scores.along(x, inverse / np.where(self._units > 0, self._units, 1))
        self.units = self._moments.units
        self._products = self._settle(bread.rank, self._units > 0, bread.reasons) * self._moments.products
        self.ratios = self._products.diagonal()[self._is_known]  # Of its variances to the bread's.

    def _settle(self, rank: int, has_variance: np.ndarray, reasons: dict[int, str]) -> float:
        """Note the degrees of freedom and which weights have an error, and give the correction for few rows."""
        self._freedom, self._is_known = self.rows - rank, has_variance
        self._is_known[list(reasons)] = False
        return (self.rows - 1) / max(1, self._freedom) * self.units / max(1, self.units - 1)

    @cached_property
    def _support(self) -> np.ndarray:
        """The units that each weight acts on."""
        return self._scores.along(self._x, np.eye(len(self._x)))[1].support

    def spread(self) -> AnySpread:
        sizes = np.sqrt(self._products.diagonal().clip(0))
        values, vectors = np.linalg.eigh(self._products / np.outer(*[np.where(sizes > 0, sizes, 1)] * 2))
        root = (self._units * sizes)[:, None] * vectors * np.sqrt(values.clip(0))
        is_unseen = (self._support < FEWEST_UNITS) | (sizes <= 1e-5 * sizes.max()) | (self._freedom <= 0)
        return Spread(root, self._bread.blind * sizes.max(), marked(is_unseen, FEW_UNITS) | self._bread.reasons)

    def _serial_correlations(self) -> np.ndarray:
        if (neighbours := self._moments.neighbours) is None:
            return np.zeros(0)
        return (neighbours / self._moments.products.diagonal())[self._is_known]

    def _kurtoses(self, is_wanted: np.ndarray) -> np.ndarray:
        """The sums of the influences' fourth powers, over the squares of those of their squares."""
        return (self._moments.fourth / self._moments.products.diagonal() ** 2)[self._is_known]

    def is_serially_correlated(self) -> bool:
        return bool((abs(self._serial_correlations()) > max(_SERIAL, 4 / math.sqrt(max(1, self.rows)))).any())

    def bears_out(self, scale: float) -> bool:
        """Whether ``scale`` times the loss can pass for a likelihood.

        The sandwich is right for a likelihood too, so this would rather refuse one than let through a factor that
        matters. Its limits are those of normal scores, however heavy their tails.
        """
        ratios = self.ratios * scale
        if not len(ratios):
            return True
        if self._freedom <= 0 or not 1 / 20 < ratios.mean() < 5:
            return False
        if abs(math.log(ratios.mean())) > 0.15 and _chance(ratios.mean(), self._freedom) < 2e-4:
            return False
        is_far = (abs(np.log(ratios)) > 0.25) & (_chance(ratios, self._freedom) < 3e-6)
        if is_far.any() and (_chance(ratios, self._own_freedom()) < 3e-6)[is_far].any():
            return False
        return not self._stands_out(ratios, 1e-3).any()

    def contradictions(self, scale: float) -> np.ndarray:
        """Those ratios to the variances of a likelihood that chance cannot explain and that matter."""
        ratios = self.ratios * scale
        if self._freedom <= 0 or not len(ratios):
            return ratios[:0]
        return ratios[((ratios > 1.3) | (ratios < 0.5)) & self._stands_out(ratios, 1e-4)]

    def _own_freedom(self) -> np.ndarray:
        return np.clip(self._support[self._is_known] - 1, 1e-3, self._freedom)

    def _stands_out(self, ratios: np.ndarray, level: float) -> np.ndarray:
        """By the scores' own fourth moments, and by what normal ones would allow."""
        level /= len(ratios)
        is_out = _chance(ratios, self._freedom) < level
        variances = self._kurtoses(is_out) - 1 / self.units
        is_out &= ~(scipy.special.ndtr(-abs(np.log(ratios)) / np.sqrt(variances.clip(1e-300))) >= level)
        return is_out & (_chance(ratios, self._own_freedom()) < level) if is_out.any() else is_out


def _chance(ratios: np.ndarray, freedom: np.ndarray | int) -> np.ndarray:
    """Of a mean square of normal values that lies as far to that side of one."""
    squares = np.maximum(ratios, 0) * freedom
    return np.minimum(scipy.special.chdtr(freedom, squares), scipy.special.chdtrc(freedom, squares))
