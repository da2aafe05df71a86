"""The covariance of the weights at a minimum, and the directions in which there is none to give."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from . import curvature
from .gauss_newton import Squares, by_cholesky, spectrum
from .landscape import Landscape, Point, rounding_error

ON_BOUND = "it rests on a bound"
UNIDENTIFIED = "the data cannot identify it"
NOT_QUADRATIC = "the loss is flat or not smooth along it, so the data cannot identify it"
NO_EFFECT = "it has no effect on the residuals here"
NOT_LINEAR = "the residuals are far from linear in the parameters here"
NO_FREEDOM = "there are no more residuals than parameters"
NOT_CONVERGED = "the fit has not converged"

_PROBE = 1e-3  # Of a standard error.
_AGREEMENT = 0.05  # Between the curvatures that a probe and one twice as long find.
_MOST_ROUNDS = 5


@dataclass
class Spread:
    """The covariance is ``root @ root.T``, for whatever does not change along the columns of ``blind``."""

    root: np.ndarray
    blind: np.ndarray
    reasons: dict[int, str]  # For each weight that does change along them.
    way_down: np.ndarray | None = None  # From a saddle.
    probe: float = _PROBE  # A share of the columns that is long enough for differences.

    def covariance(self) -> np.ndarray:
        matrix = self.root.dot(self.root.T)
        if self.reasons:
            matrix[list(self.reasons)] = matrix[:, list(self.reasons)] = np.nan
        return matrix


def unknown(count: int, reason: str) -> Spread:
    return Spread(np.empty((count, 0)), np.empty((count, 0)), dict.fromkeys(range(count), reason))


def _on_bounds(landscape: Landscape, point: Point) -> np.ndarray:
    return (point.x <= landscape.low) | (point.x >= landscape.high)


def _spread(
    landscape: Landscape, point: Point, root: np.ndarray, blind: np.ndarray, units: np.ndarray, reason: str
) -> Spread:
    """``blind`` is in ``units``. Its parts that are only rounding errors are dropped."""
    blind = blind / abs(blind).max(axis=0, initial=0)
    is_part = abs(blind) > float(landscape.precision.eps) ** (1 / 3)
    reasons = dict.fromkeys(np.flatnonzero(is_part.any(axis=1)).tolist(), reason)
    reasons |= dict.fromkeys(np.flatnonzero(_on_bounds(landscape, point)).tolist(), ON_BOUND)
    return Spread(root, blind * is_part * units[:, None], reasons)


def of_squares(landscape: Squares, point: Point, residuals: int) -> tuple[Spread, int]:
    """The classical covariance, with the variance that the residuals show; and its degrees of freedom."""
    count, epsilon, curvatures = len(point.x), float(landscape.precision.eps), point.hessian.diagonal()
    # A step of a thousandth of a standard error is no sign of trouble.
    error = max(
        rounding_error(point.loss, curvatures.dot(point.x * point.x), epsilon), 1e-6 * point.loss / max(1, residuals)
    )
    is_inside = not (landscape.is_bounded and _on_bounds(landscape, point).any())
    model = by_cholesky(point.hessian, point.gradient) if is_inside and residuals > count else None
    if model is not None and model.gain <= error:
        root = lapack.dtrtri(model.root)[0] * math.sqrt(2 * point.loss / (residuals - count))
        return Spread(root, root[:, :0], {}), residuals - count
    is_idle = (point.gradient**2 > 2 * error * curvatures) & (curvatures * point.x**2 < error)
    is_idle &= ~_on_bounds(landscape, point)
    if not (free := ~is_idle & ~_on_bounds(landscape, point)).any():
        spread, freedom = unknown(count, ON_BOUND), residuals
    else:
        norms, values, directions, shares = spectrum(landscape, point, free)
        freedom, is_seen = residuals - np.count_nonzero(values), values > 0
        if freedom <= 0 or shares @ shares / 2 > error:
            return unknown(count, NO_FREEDOM if freedom <= 0 else NOT_LINEAR), freedom
        columns, units = np.zeros((count, len(values))), np.zeros(count)
        columns[free], units[free] = directions.T, 1 / norms
        root = units[:, None] * columns[:, is_seen] / values[is_seen] * math.sqrt(2 * point.loss / freedom)
        spread = _spread(landscape, point, root, columns[:, ~is_seen], units, UNIDENTIFIED)
    spread.reasons |= dict.fromkeys(np.flatnonzero(is_idle).tolist(), NO_EFFECT)
    return spread, freedom


def of_likelihood(landscape: Landscape, point: Point, scale: float) -> tuple[Spread, Point]:
    """The inverse Hessian of ``scale`` times the loss, from differences of the exact gradient.

    Each round probes along the directions that the last one found to be independent, so that large curvatures do not
    drown small ones. Its Newton step gives the point its last digits.
    """
    count, epsilon = len(point.x), float(landscape.precision.eps)
    if not (free := ~_on_bounds(landscape, point)).any():
        return unknown(count, ON_BOUND), point
    rough = curvature.measure_matrix(landscape, point, curvature.first_guess(landscape, point))
    units, directions = rough.units, np.zeros((count, free.sum()))
    directions[free] = rough.whitening(free)
    noise = epsilon * math.sqrt(scale * (rough.stiffness(point.x) + abs(point.loss)))
    length = max(_PROBE, min(noise, 1e-3) ** (1 / 3)) / math.sqrt(scale)
    blind, signs = directions[:, :0], np.empty(0)
    for number in range(_MOST_ROUNDS):
        near, far = (_products(landscape, point, directions, each) for each in (length, 2 * length))
        products, reach = (4 * near - far) / 3, np.linalg.norm(directions / units[:, None], axis=0)
        bends, doubts = (abs((directions * each).sum(axis=0)) for each in (products, near - far))
        is_seen = (doubts < _AGREEMENT * bends) & (reach < 0.1 / math.sqrt(epsilon))
        blind, directions, products = (
            np.c_[blind, directions[:, ~is_seen]],
            directions[:, is_seen],
            products[:, is_seen],
        )
        values, vectors = np.linalg.eigh((directions.T @ products + products.T @ directions) / 2)
        turn, signs = vectors / np.sqrt(np.maximum(abs(values), epsilon)), np.sign(values)
        directions = directions @ turn
        blind = blind - directions * signs @ ((products @ turn).T @ blind)
        step = directions @ (point.gradient @ directions * (signs > 0))
        point = _stepped(
            landscape, point, step, directions, rounding_error(abs(point.loss), rough.stiffness(point.x), epsilon)
        )
        # On a curved ridge, what is left of the gradient passes for a small curvature until a step has removed it.
        if (abs(np.log10(abs(values))) < 1).all() and (number or (reach[is_seen] < 100).all()):
            break
    else:
        blind, directions, signs = np.c_[blind, directions], directions[:, :0], signs[:0]
    spread = _spread(landscape, point, directions / math.sqrt(scale), blind / units[:, None], units, NOT_QUADRATIC)
    spread.probe = length * math.sqrt(scale)
    spread.way_down = spread.root[:, 0] if (signs < 0).any() else None
    return spread, point


def _products(landscape: Landscape, point: Point, directions: np.ndarray, length: float) -> np.ndarray:
    """Of the Hessian with each direction; NaN where the loss is not finite."""
    products = np.full(directions.shape, np.nan)
    for column, move in enumerate(length * directions.T):
        ahead, behind = landscape.at(point.x + move), landscape.at(point.x - move)
        if ahead is not None and behind is not None:
            products[:, column] = (ahead.gradient - behind.gradient) / (2 * length)
    return products


def _stepped(landscape: Landscape, point: Point, step: np.ndarray, directions: np.ndarray, error: float) -> Point:
    if (trial := landscape.at(point.x - step)) is None or trial.loss > point.loss + error:
        return point
    return min(point, trial, key=lambda each: np.linalg.norm(each.gradient @ directions))
