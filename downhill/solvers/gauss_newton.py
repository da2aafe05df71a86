"""The Gauss-Newton model of a sum of squares, as exact as from a QR factorization but without keeping any rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from .landscape import Landscape, Point, is_free

_LEAST_PIVOT = 1e-7  # Of the scaled Hessian. Below it, squaring the Jacobian has cost too many digits.
_LEAST_EIGENVALUE = 1e-14


class Squares(Landscape, Protocol):
    """Its points have a ``hessian``: twice the product of the Jacobian with itself."""

    is_bounded: bool

    def along(self, x: np.ndarray, basis: np.ndarray) -> Point | None:
        """The point with its derivatives along the columns of ``basis``, which each row is projected on first."""


class Spectrum(NamedTuple):
    """The singular values and vectors of the Jacobian, with its columns divided by their ``norms``."""

    norms: np.ndarray
    values: np.ndarray  # Zero for those that are rounding noise.
    directions: np.ndarray  # One in each row.
    residuals: np.ndarray  # Their share along each.


def least_singular_value(landscape: Landscape) -> float:
    """That the rounding errors of the Jacobian cannot account for."""
    return float(landscape.precision.eps) ** 0.75


def spectrum(landscape: Squares, point: Point, free: np.ndarray) -> Spectrum:
    """A second pass, in directions that the first found to be about orthogonal, recovers the small values."""
    hessian = point.hessian[np.ix_(free, free)]
    norms = np.sqrt(hessian.diagonal())
    is_zero = norms == 0
    norms[is_zero] = 1
    values, vectors = np.linalg.eigh(hessian / norms / norms[:, None])
    rough, count = np.sqrt(np.maximum(values, _LEAST_EIGENVALUE)), len(norms)
    basis = np.zeros_like(point.hessian)
    basis[free, :count] = np.where(is_zero[:, None], 0, vectors / rough / norms[:, None])
    if (turned := landscape.along(point.x, basis)) is None:
        return Spectrum(norms, np.zeros(count), vectors.T, np.zeros(count))
    values, turn = np.linalg.eigh(turned.hessian[:count, :count])
    roots = np.sqrt(np.where(values > _LEAST_EIGENVALUE, values, 0))
    residuals = turned.gradient[:count] @ turn / np.where(roots > 0, roots, np.inf)
    left, values, directions = np.linalg.svd((roots[:, None] * turn.T * rough) @ vectors.T)
    is_real = values > least_singular_value(landscape)
    return Spectrum(norms, values * is_real, directions, residuals @ left * is_real)


@dataclass(slots=True)
class Quadratic:
    """Subtracting a step changes the loss by ``|root @ (newton - step)|**2 / 2 - gain``."""

    root: np.ndarray
    newton: np.ndarray
    gain: float
    is_singular: bool = False


def quadratic(landscape: Squares, point: Point) -> Quadratic:
    """Over the weights that no bound holds; the others have zeros."""
    if not landscape.is_bounded or (free := is_free(landscape, point)).all():
        return by_cholesky(point.hessian, point.gradient) or _by_spectrum(landscape, point, np.full(len(point.x), True))
    root, newton = np.zeros_like(point.hessian), np.zeros_like(point.x)
    if not free.any():
        return Quadratic(root, newton, 0)
    block = np.ix_(free, free)
    found = by_cholesky(point.hessian[block], point.gradient[free]) or _by_spectrum(landscape, point, free)
    root[block], newton[free] = found.root, found.newton
    return Quadratic(root, newton, found.gain, found.is_singular)


def by_cholesky(hessian: np.ndarray, gradient: np.ndarray) -> Quadratic | None:
    """With a triangular root; or None if that would not be accurate."""
    root, failed = lapack.dpotrf(hessian)
    if failed:
        return None
    for pivot, whole in zip(root.diagonal().tolist(), hessian.diagonal().tolist()):  # Quicker than NumPy for few.
        if pivot * pivot < _LEAST_PIVOT * whole:
            return None
    newton = lapack.dpotrs(root, gradient)[0]
    return Quadratic(root, newton, float(gradient.dot(newton)) / 2)


def _by_spectrum(landscape: Squares, point: Point, free: np.ndarray) -> Quadratic:
    norms, values, directions, residuals = spectrum(landscape, point, free)
    newton = residuals / np.where(values > 0, values, 1) @ directions / norms
    return Quadratic(values[:, None] * directions * norms, newton, float(residuals @ residuals) / 2, not values.all())


def damped_step(root: np.ndarray, target: np.ndarray, radius: float) -> np.ndarray:
    """The step of about ``radius`` or less that brings ``root @ step`` nearest to ``target``."""
    left, values, directions, _ = lapack.dgesdd(root, full_matrices=False)
    slopes, curvatures = values * target.dot(left), values * values
    # From below, Newton's method on the reciprocal of the length cannot overshoot.
    damping = max(*(abs(slopes) / radius - curvatures).tolist(), _LEAST_EIGENVALUE**2 * curvatures[0], 1e-300)
    for _ in range(20):
        damped = curvatures + damping
        step = slopes / damped
        if not (length := math.sqrt(step.dot(step))) > 1.1 * radius:
            break
        damping += (length / radius - 1) * length * length / step.dot(step / damped)
    return step.dot(directions)
