"""Truncated Newton: preconditioned conjugate gradients on products with a Hessian that is never formed."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ...helpers.locks import cached_property
from .. import finite_differences
from ..evaluator import ROUNDING, Evaluator, Point
from .hessian import products_along

_PROBES, _MOST_ROUNDS = 8, 20
_MOST_PRODUCTS, _MOST_AT_THE_END = 250, 2000  # In one solve.


class HessianOperator:
    """In place of the matrix. Its ``diagonal`` is the scaling that gives all rows one length, which is no smaller."""

    def __init__(self, evaluator: Evaluator, point: Point, scales: np.ndarray) -> None:
        self._evaluator, self._scales = evaluator, scales
        self._point = Point(point.x, point.loss, point.gradient, (), 1)  # Its own would hold this in a cycle.

    def diagonal(self) -> np.ndarray:
        return self._scales

    def __abs__(self) -> scipy.sparse.dia_matrix:
        return scipy.sparse.diags(self._scales)

    def dot(self, vector: np.ndarray) -> np.ndarray:
        length = math.sqrt(self._scales.dot(vector * vector)) or 1  # Differences need a known length.
        products = products_along(self._evaluator, self._point, vector[:, None] / length)
        return vector * np.nan if products is None else products[:, 0] * length


def hessian_operator(evaluator: Evaluator, point: Point, guess: np.ndarray | None) -> HessianOperator | None:
    """Ruiz's equilibration, with the lengths of the rows taken from products with random signs. None if not finite."""
    units = finite_differences.first_guess(evaluator, point).units
    if guess is not None:
        units = np.where(guess > 0, 1 / np.sqrt(guess), units)
    signs, before = np.random.default_rng(0).choice([-1.0, 1.0], (len(units), _PROBES)), 1.0
    for _ in range(_MOST_ROUNDS):
        if (products := products_along(evaluator, point, units[:, None] * signs)) is None:
            return None
        lengths = np.sqrt(np.square(units[:, None] * products).mean(axis=1))
        is_felt = lengths > 0
        lengths[~is_felt] = 1
        units = units / np.sqrt(lengths)
        # The rows of some matrices can never be made equal, and their lengths then stay as they are.
        if ((abs(np.log(lengths)) < 1) | (abs(np.log(lengths / before)) < 0.2)).all():
            break
        before = lengths
    return HessianOperator(evaluator, point, is_felt / units**2)


class Iterate(NamedTuple):
    step: np.ndarray
    gain: float
    way_down: np.ndarray | None  # Along which the curvature is -1.
    is_cut_short: bool = False


def conjugate_gradients(
    times: Callable[[np.ndarray], np.ndarray],
    slope: np.ndarray,
    shift: float,
    is_enough: Callable[[float, float], bool],
    most: int,
    radius: float = math.inf,
) -> Iterate:
    """Steihaug's method for a matrix plus ``shift``. ``is_enough`` is told the share of the slope left, and the gain.

    It ends at ``radius``. Without one, it takes a last step on which negative curvature counts by its size.
    """
    step, residual, direction, gain = np.zeros(len(slope)), slope.copy(), slope, 0.0
    first = squared = float(slope.dot(slope))
    for _ in range(most):
        if not squared or is_enough(math.sqrt(squared / first), gain):
            return Iterate(step, gain, None)
        product, size = times(direction) + shift * direction, direction.dot(direction)
        if not math.isfinite(curvature := float(direction.dot(product))):
            return Iterate(step, math.inf, None)
        length = squared / max(abs(curvature), shift * size)
        way_down = direction / math.sqrt(shift * size - curvature) if curvature <= 0 else None
        if radius < math.inf:
            along = step.dot(direction) / size
            reach = math.sqrt(along * along + max(0, radius * radius - step.dot(step)) / size) - along
            if reach <= length or way_down is not None:
                return Iterate(step + reach * direction, math.nan, way_down)
        step, gain = step + length * direction, gain + length * squared / 2
        if way_down is not None:
            return Iterate(step, gain, way_down)
        residual -= length * product
        squared, before = float(residual.dot(residual)), squared
        direction = residual + squared / before * direction
    return Iterate(step, gain, None, True)


class KrylovModel:
    """Its Newton step is rough far from a minimum, and exact where the gain decides whether this is one."""

    is_singular = False

    def __init__(self, evaluator: Evaluator, point: Point, scales: np.ndarray, free: np.ndarray) -> None:
        self._hessian, self._gradient, self._free = point.hessian, point.gradient, free
        self._factors, self._epsilon = free / np.sqrt(np.where(scales > 0, scales, 1)), evaluator.epsilon
        self._scale = finite_differences.loss_scale(point)
        self._error = evaluator.rounding_error(point.loss, point.hessian.diagonal().dot(point.x * point.x))
        found = self._solve(self._factors, point.gradient, _MOST_PRODUCTS)
        if found.is_cut_short and found.gain <= ROUNDING * self._error:
            found = self._solve(self._factors, point.gradient, _MOST_AT_THE_END)
        self.newton, self.gain, self.is_cut_short = found.step * self._factors, found.gain, found.is_cut_short
        self._met = found.way_down

    def _times(self, factors: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda vector: factors * self._hessian.dot(factors * vector)

    def _solve(self, factors: np.ndarray, slope: np.ndarray, most: int, radius: float = math.inf) -> Iterate:
        def is_enough(share: float, gain: float) -> bool:
            forcing = 0 if gain <= self._error else min(0.1, (gain / self._scale) ** 0.25)
            return share <= max(forcing, self._epsilon ** (1 / 3))

        return conjugate_gradients(self._times(factors), factors * slope, 10 * self._epsilon, is_enough, most, radius)

    @cached_property
    def way_down(self) -> np.ndarray | None:
        """The slope may have no part in it, as at a symmetric start, but a random vector has.

        The residual keeps that part until the curvature is found, so one that has become far smaller rules it out.
        """
        noise, least = np.random.default_rng(0).normal(size=len(self._free)), 1e-3 / math.sqrt(len(self._free))
        times, shift = self._times(self._factors), math.sqrt(self._epsilon)
        found = conjugate_gradients(times, noise * self._free, shift, lambda share, _: share < least, _MOST_AT_THE_END)
        direction = self._met if found.way_down is None else found.way_down
        return None if direction is None else direction * self._factors

    def fall(self, step: np.ndarray) -> float:
        return float(step.dot(self._gradient) - max(0, step.dot(self._hessian.dot(step))) / 2)

    def damped(self, units: np.ndarray, radius: float, loose: np.ndarray, step: np.ndarray) -> np.ndarray:
        step, factors = step * ~loose, loose / units
        slope = self._gradient - self._hessian.dot(step) if step.any() else self._gradient
        return step + factors * self._solve(factors, slope, _MOST_PRODUCTS, radius).step
