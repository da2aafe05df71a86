"""The quadratic model of a sparse matrix, which a shift of its diagonal makes positive definite."""

import math

import numpy as np
import scipy.sparse

from ...helpers.locks import cached_property
from ..sparse.ldl import SparseLDL
from .dense import LEAST_PIVOT, Solve, shortened

LEAST_SHIFT = 500  # Epsilons: enough to outweigh the rounding of a singular matrix.
_INVERSE_ITERATIONS = 40


class SparseModel:
    """Shifts are multiples of ``scales``, which are about the diagonal, so units do not matter."""

    def __init__(
        self,
        ldl: SparseLDL,
        hessian: scipy.sparse.csr_matrix,
        gradient: np.ndarray,
        scales: np.ndarray,
        free: np.ndarray,
        epsilon: float,
    ) -> None:
        self._ldl, self._hessian, self._gradient, self._free = ldl, hessian, gradient * free, free
        self._scales, self._shift, self._edge = np.where(scales > 0, scales, 1), 0.0, 0.0
        self.is_singular, self.nullity = False, 0  # The directions that have no effect.
        floors, least = LEAST_PIVOT * hessian.diagonal().clip(0) * free, LEAST_SHIFT * epsilon
        is_in_doubt = ldl.was_singular and not (ldl.factor(hessian, least * self._scales, free) > 2 * floors).all()
        if is_in_doubt or not (ldl.factor(hessian, 0 * scales, free) > floors).all():
            self._shift, pivots = least, ldl.factor(hessian, least * self._scales, free)
            self.is_singular, self.nullity = bool((pivots > 0).all()), (pivots < LEAST_PIVOT * self._scales)[free].sum()
            if not self.is_singular:
                self._edge = self._least_shift_above(least)
                self._shift = 1.5 * self._edge
                self._is_convex_with(self._shift)
        ldl.was_singular = self.is_singular
        self.newton = ldl.solve(self._gradient)
        self.gain = float(self._gradient.dot(self.newton)) / 2

    def _is_convex_with(self, shift: float) -> bool:
        return bool((self._ldl.factor(self._hessian, shift * self._scales, self._free) > 0).all())

    def _least_shift_above(self, low: float) -> float:
        """To a factor of two, by bisection from Gershgorin's bound."""
        inverse_units = self._free / np.sqrt(self._scales)
        high = min(2 * low + 1.01 * (inverse_units * abs(self._hessian).dot(inverse_units)).max(), 1e300)
        while high > 2 * low:
            middle = math.sqrt(low) * math.sqrt(high)
            low, high = (low, middle) if self._is_convex_with(middle) else (middle, high)
        return high

    @cached_property
    def way_down(self) -> np.ndarray | None:
        """By inverse iteration. It ends as soon as it can, so that many saddles are left at once."""
        if not self._edge:
            return None
        self._is_convex_with(self._edge)
        direction = np.random.default_rng(0).normal(size=len(self._free)) * self._free / np.sqrt(self._scales)
        for _ in range(_INVERSE_ITERATIONS):
            direction = self._ldl.solve(self._scales * direction)
            direction /= math.sqrt(self._scales.dot(direction * direction))
            if (curvature := direction.dot(self._hessian.dot(direction))) < -self._edge / 4:
                break
        return direction / math.sqrt(-curvature) if curvature < 0 else None

    def _times(self, step: np.ndarray) -> np.ndarray:
        return self._hessian.dot(step) + self._shift * self._scales * step

    def fall(self, step: np.ndarray) -> float:
        return float(step.dot(self._gradient - self._times(step) / 2))

    def damped(self, units: np.ndarray, radius: float, loose: np.ndarray, step: np.ndarray) -> np.ndarray:
        step, loose = step * ~loose, loose & self._free

        def solver(damping: float) -> Solve | None:
            pivots = self._ldl.factor(self._hessian, self._shift * self._scales + damping * units * units, loose)
            return (lambda vector: units * self._ldl.solve(units * vector)) if (pivots > 0).all() else None

        return step + shortened(solver, (self._gradient - self._times(step)) * loose / units, radius) / units
