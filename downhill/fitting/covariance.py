"""The covariance of the weights at a minimum, and the directions in which there is none to give."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ..solvers import curvature
from ..solvers.gauss_newton import Squares, by_cholesky, least_singular_value, spectrum
from ..solvers.landscape import Landscape, Point, rounding_error

ON_BOUND = "it rests on a bound"
RUN_OFF = "it has run off to the end of its range"
UNIDENTIFIED = "the data cannot identify it"
NOT_QUADRATIC = "the loss is flat or not smooth along it, so the data cannot identify it"
NO_EFFECT = "it has no effect here, so the data cannot identify it"
NOT_LINEAR = "the residuals are far from linear in the parameters here"
NO_FREEDOM = "there are no more residuals than parameters"
NOT_CONVERGED = "the fit has not converged"

_PROBE = 1e-3  # Of a standard error.
_AGREEMENT = 0.05  # Between the curvatures that a probe and one twice as long find.
_LONG = 100  # A direction of this many units may be a ridge.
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


def _spread(seen: np.ndarray, blind: np.ndarray, units: np.ndarray, least: float, reason: str) -> Spread:
    """From directions in ``units``: those along which the loss bends by one, and those with less than ``least**2``.

    A weight's part in a blind direction is ignored only if it would not double its variance even at that limit.
    """
    blind = blind / np.linalg.norm(blind, axis=0)
    is_part = abs(blind) > least * np.linalg.norm(seen, axis=1, keepdims=True)
    return Spread(seen * units[:, None], blind * is_part * units[:, None], marked(is_part.any(axis=1), reason))


def marked(weights: np.ndarray, reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(weights).tolist(), reason)


def of_squares(landscape: Squares, point: Point, residuals: int) -> tuple[Spread, int]:
    """The classical covariance, with the variance that the residuals show; and its degrees of freedom."""
    count, epsilon, curvatures = len(point.x), float(landscape.precision.eps), point.hessian.diagonal()
    error = rounding_error(point.loss, curvatures.dot(point.x * point.x), epsilon)
    error = max(error, _PROBE**2 * point.loss / max(1, residuals))  # So short a step is no sign of trouble.
    is_inside = not (landscape.is_bounded and _on_bounds(landscape, point).any())
    model = by_cholesky(point.hessian, point.gradient) if is_inside and residuals > count else None
    if model is not None and model.gain <= error:
        root = lapack.dtrtri(model.root)[0] * math.sqrt(2 * point.loss / (residuals - count))
        return Spread(root, root[:, :0], {}), residuals - count
    is_held = _on_bounds(landscape, point)
    is_idle = (curvatures == 0) | ((point.gradient**2 > 2 * error * curvatures) & (curvatures * point.x**2 < error))
    spread, freedom = unknown(count, ""), residuals
    if (free := ~is_idle & ~is_held).any():
        norms, values, directions, shares = spectrum(landscape, point, free)
        freedom, is_seen = residuals - int(np.count_nonzero(values)), values > 0
        if freedom <= 0 or shares @ shares / 2 > error:
            return unknown(count, NO_FREEDOM if freedom <= 0 else NOT_LINEAR), freedom
        columns, units = np.zeros((count, len(values))), np.zeros(count)
        columns[free], units[free] = directions.T, math.sqrt(2 * point.loss / freedom) / norms
        seen, blind = columns[:, is_seen] / values[is_seen], columns[:, ~is_seen]
        spread = _spread(seen, blind, units, least_singular_value(landscape), UNIDENTIFIED)
    spread.reasons |= marked(is_idle, NO_EFFECT) | marked(is_held, ON_BOUND)
    return spread, freedom


def run_off(landscape: Landscape, point: Point) -> np.ndarray:
    """Which weights have gone so far downhill that further is no different, as the logarithm of a zero has."""

    def rise(weight: int, factor: float) -> float:
        x = point.x.copy()
        x[weight] *= factor
        return math.inf if (trial := landscape.at(x)) is None else trial.loss - point.loss

    error = 10 * rounding_error(abs(point.loss), 0, float(landscape.precision.eps))
    found = np.zeros(len(point.x), bool)
    for weight in np.flatnonzero(~_on_bounds(landscape, point)).tolist():
        if abs(rise(weight, 2)) <= error:
            rises = [rise(weight, factor) for factor in (1 / 2, 1 / 4, 1 / 64)]
            found[weight] = min(rises) >= -error and max(rises) > 1000 * error
    return found


def of_likelihood(landscape: Landscape, point: Point, scale: float) -> tuple[Spread, Point]:
    """The inverse Hessian of ``scale`` times the loss, from differences of the exact gradient.

    Each round probes along the directions that the last one found to be independent, so that large curvatures do not
    drown small ones. Its Newton step gives the point its last digits.
    """
    epsilon, is_held = float(landscape.precision.eps), _on_bounds(landscape, point)
    rough = curvature.measure_matrix(landscape, point, curvature.first_guess(landscape, point))
    units, stiffness, least = rough.units[:, None], rough.stiffness(point.x), 10 * math.sqrt(epsilon)
    noise = epsilon * math.sqrt(scale * (stiffness + abs(point.loss)))
    probe = max(_PROBE, min(noise, 1e-3) ** (1 / 3))
    length, error = probe / math.sqrt(scale), rounding_error(abs(point.loss), stiffness, epsilon)
    directions = np.zeros((len(is_held), (~is_held).sum()))
    directions[~is_held] = rough.whitening(~is_held)
    is_firm = np.linalg.norm(directions / units, axis=0) < _LONG
    point = _after_newton_step(landscape, point, directions[:, is_firm], error)
    blind, signs = directions[:, :0], np.empty(0)
    for number in range(_MOST_ROUNDS):
        products, is_seen = _products(landscape, point, directions, length)
        reach = np.linalg.norm(directions / units, axis=0)
        is_seen &= reach < 1 / least
        blind = np.c_[blind, directions[:, ~is_seen]]
        directions, products = directions[:, is_seen], products[:, is_seen]
        values, vectors = np.linalg.eigh((directions.T @ products + products.T @ directions) / 2)
        turn, signs = vectors / np.sqrt(np.maximum(abs(values), epsilon)), np.sign(values)
        directions = directions @ turn
        blind = blind - directions * signs @ ((products @ turn).T @ blind)
        point = _after_newton_step(landscape, point, directions[:, signs > 0], error)
        # On a curved ridge, what is left of the gradient passes for a small curvature until a step has removed it.
        if (abs(np.log10(abs(values))) < 1).all() and (number or (reach[is_seen] < _LONG).all()):
            break
    else:
        blind, directions, signs = np.c_[blind, directions], directions[:, :0], signs[:0]
    spread = _spread(directions / units, blind / units, rough.units / math.sqrt(scale), least, NOT_QUADRATIC)
    spread.reasons |= marked(is_held, ON_BOUND)
    spread.probe, spread.way_down = probe, spread.root[:, 0] if (signs < 0).any() else None
    return spread, point


def _products(
    landscape: Landscape, point: Point, directions: np.ndarray, length: float
) -> tuple[np.ndarray, np.ndarray]:
    """Of the Hessian with each direction, and whether a probe of twice the length finds the same curvature."""
    near, far = np.full((2, *directions.shape), np.nan)
    for products, step in ((near, length), (far, 2 * length)):
        for column, move in enumerate(step * directions.T):
            ahead, behind = landscape.at(point.x + move), landscape.at(point.x - move)
            if ahead is not None and behind is not None:
                products[:, column] = (ahead.gradient - behind.gradient) / (2 * step)
    bends, doubts = (abs((directions * each).sum(axis=0)) for each in (near, near - far))
    return (4 * near - far) / 3, doubts < _AGREEMENT * bends


def _after_newton_step(landscape: Landscape, point: Point, directions: np.ndarray, error: float) -> Point:
    trial = landscape.at(point.x - directions @ (point.gradient @ directions))
    if trial is None or trial.loss > point.loss + error:
        return point
    return min(point, trial, key=lambda each: float(np.linalg.norm(each.gradient @ directions)))
