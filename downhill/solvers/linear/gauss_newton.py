"""The Gauss-Newton model of a sum of squares, as exact as from a QR factorization but without keeping any rows."""

from typing import NamedTuple

import numpy as np

from ..evaluator import Evaluator, Point
from .dense import LEAST_EIGENVALUE, DenseModel, by_cholesky


class Spectrum(NamedTuple):
    """The singular values and vectors of the Jacobian, with its columns divided by their ``norms``."""

    norms: np.ndarray
    values: np.ndarray  # Zero for those that are rounding noise.
    directions: np.ndarray  # One in each row.
    residuals: np.ndarray  # Their share along each.


def least_singular_value(evaluator: Evaluator) -> float:
    """That the rounding errors of the Jacobian cannot account for."""
    return evaluator.epsilon**0.75


def spectrum(evaluator: Evaluator, point: Point, free: np.ndarray) -> Spectrum:
    """A second pass, in directions that the first found to be about orthogonal, recovers the small values."""
    hessian = point.hessian[np.ix_(free, free)]
    norms = np.sqrt(hessian.diagonal())
    is_zero = norms == 0
    norms[is_zero] = 1
    values, vectors = np.linalg.eigh(hessian / norms / norms[:, None])
    rough, count = np.sqrt(np.maximum(values, LEAST_EIGENVALUE)), len(norms)
    basis = np.zeros_like(point.hessian)
    basis[free, :count] = np.where(is_zero[:, None], 0, vectors / rough / norms[:, None])
    if (turned := evaluator.gauss_newton(point.x, basis)) is None:
        return Spectrum(norms, np.zeros(count), vectors.T, np.zeros(count))
    values, turn = np.linalg.eigh(turned.hessian[:count, :count])
    roots = np.sqrt(np.where(values > LEAST_EIGENVALUE, values, 0))
    residuals = turned.gradient[:count] @ turn / np.where(roots > 0, roots, np.inf)
    left, values, directions = np.linalg.svd((roots[:, None] * turn.T * rough) @ vectors.T)
    is_real = values > least_singular_value(evaluator)
    return Spectrum(norms, values * is_real, directions, residuals @ left * is_real)


def dense_gauss_newton_model(evaluator: Evaluator, point: Point) -> DenseModel:
    if not evaluator.is_bounded or (free := evaluator.is_free(point)).all():
        return by_cholesky(point.hessian, point.gradient) or _by_spectrum(evaluator, point, np.full(len(point.x), True))
    found = by_cholesky(point.hessian[np.ix_(free, free)], point.gradient[free])
    return (found or _by_spectrum(evaluator, point, free)).among_all(free)


def _by_spectrum(evaluator: Evaluator, point: Point, free: np.ndarray) -> DenseModel:
    norms, values, directions, residuals = spectrum(evaluator, point, free)
    newton = residuals / np.where(values > 0, values, 1) @ directions / norms
    return DenseModel(values[:, None] * directions * norms, newton, float(residuals @ residuals) / 2, not values.all())
