"""The inverse of the curvature at a minimum, and the directions in which there is none to give."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import scipy

from ..solvers.evaluator import Evaluator, Point
from ..solvers.linear.dense import by_cholesky
from ..solvers.linear.gauss_newton import least_singular_value, spectrum
from ..solvers.linear.hessian import dense_hessian, eigensystem, is_plain
from ..solvers.run_off import run_off

ON_BOUND = "it rests on a bound"
RUN_OFF = "it has run off to the end of its range"
UNIDENTIFIED = "the data cannot identify it"
NOT_QUADRATIC = "the loss is flat or not smooth along it, so the data cannot identify it"
NO_EFFECT = "it has no effect here, so the data cannot identify it"
NOT_LINEAR = "the residuals are far from linear in the parameters here"
NO_FREEDOM = "there are no more residuals than parameters"
NO_HESSIAN = "the second derivatives of the loss are not finite here"
NOT_CONVERGED = "the fit has not converged"

_PROBE = 1e-3  # Of a standard error.
AGREEMENT = 0.05  # Between the Hessian and the change in the gradient.


@dataclass
class Spread:
    """The covariance is ``root @ root.T``, for whatever does not change along the columns of ``blind``."""

    root: np.ndarray
    blind: np.ndarray
    reasons: dict[int, str]  # For each weight that does change along them.

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    def covariance(self) -> np.ndarray:
        matrix = self.root.dot(self.root.T)
        if self.reasons:
            matrix[list(self.reasons)] = matrix[:, list(self.reasons)] = np.nan
        return matrix

    def variances(self) -> np.ndarray:
        found = np.square(self.root).sum(axis=1)
        found[list(self.reasons)] = np.nan
        return found

    def scaled(self, variance: float) -> "Spread":
        return Spread(self.root * math.sqrt(variance), self.blind * math.sqrt(variance), self.reasons)


def unknown(count: int, reason: str) -> Spread:
    return Spread(np.empty((count, 0)), np.empty((count, 0)), dict.fromkeys(range(count), reason))


def spread_of(seen: np.ndarray, blind: np.ndarray, units: np.ndarray, least: float, reason: str) -> Spread:
    """From directions in ``units``: those along which the loss bends by one, and those with less than ``least**2``.

    A weight's part in a blind direction is ignored only if it would not double its variance even at that limit.
    """
    blind = blind / np.linalg.norm(blind, axis=0)
    is_part = abs(blind) > least * np.linalg.norm(seen, axis=1, keepdims=True)
    return Spread(seen * units[:, None], blind * is_part * units[:, None], marked(is_part.any(axis=1), reason))


def marked(weights: np.ndarray, reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(weights).tolist(), reason)


def _least_gain(evaluator: Evaluator, point: Point) -> float:
    error = evaluator.rounding_error(point.loss, point.hessian.diagonal().dot(point.x * point.x))
    return max(error, _PROBE**2 * point.loss / max(1, point.count))  # So short a step is no sign of trouble.


def idle_in_squares(evaluator: Evaluator, point: Point) -> tuple[float, np.ndarray]:
    """The least gain that matters, and which weights have no effect on the residuals."""
    error, curvatures = _least_gain(evaluator, point), point.hessian.diagonal()
    is_faint = (point.gradient**2 > 2 * error * curvatures) & (curvatures * point.x**2 < error)
    return error, (curvatures == 0) | is_faint


def inverse_gauss_newton(evaluator: Evaluator, point: Point) -> Spread:
    """Its root has a column for each direction that the residuals depend on."""
    if type(point.hessian) is not np.ndarray:
        point = dataclasses.replace(point, hessian=point.hessian.toarray())
    count, error = len(point.x), _least_gain(evaluator, point)
    is_inside = not (evaluator.is_bounded and evaluator.is_on_bound(point).any())
    if is_inside and (model := by_cholesky(point.hessian, point.gradient)) and model.gain <= error:
        root = scipy.linalg.lapack.dtrtri(model.root)[0]
        return Spread(root, root[:, :0], {})
    is_held, (_, is_idle) = evaluator.is_on_bound(point), idle_in_squares(evaluator, point)
    spread = unknown(count, "")
    if (free := ~is_idle & ~is_held).any():
        norms, values, directions, shares = spectrum(evaluator, point, free)
        if shares @ shares / 2 > error:
            return unknown(count, NOT_LINEAR)
        columns, units, is_seen = np.zeros((count, len(values))), np.zeros(count), values > 0
        columns[free], units[free] = directions.T, 1 / norms
        seen, blind = columns[:, is_seen] / values[is_seen], columns[:, ~is_seen]
        spread = spread_of(seen, blind, units, least_singular_value(evaluator), UNIDENTIFIED)
    spread.reasons |= marked(is_idle, NO_EFFECT) | marked(is_held, ON_BOUND)
    return spread


def inverse_hessian(evaluator: Evaluator, point: Point) -> Spread:
    """Of the loss as it is written. Weights that have run off are taken as fixed."""
    is_held = evaluator.is_on_bound(point)
    # The search's last one is from a point that the loss cannot tell from this. Only near a ridge does that matter.
    if not (is_plain(evaluator, point.hessian) and by_cholesky(point.hessian, point.gradient)):
        point.hessian = dense_hessian(evaluator, point)
    if point.hessian is None:
        return unknown(len(point.x), NO_HESSIAN)
    spread = _inverse_over(evaluator, point, ~is_held)
    is_gone = run_off(evaluator, point, spread.reasons)
    is_idle = np.isin(range(len(is_held)), [each for each in spread.reasons if _is_idle(evaluator, point, each)])
    if (is_gone | is_idle).any():
        spread = _inverse_over(evaluator, point, ~(is_held | is_gone | is_idle))
    spread.reasons |= marked(is_idle, NO_EFFECT) | marked(is_gone, RUN_OFF) | marked(is_held, ON_BOUND)
    return spread


def _is_idle(evaluator: Evaluator, point: Point, weight: int) -> bool:
    """Whether the loss shows next to nothing of the curvature along a weight, which then is mere rounding."""
    curvature, rise = abs(point.hessian[weight, weight]), 1e4 * evaluator.rounding_error(point.loss, 0)
    move = np.zeros(len(point.x))
    move[weight] = math.sqrt(2 * rise / curvature) if curvature else max(1, abs(point.x[weight]))
    ends = evaluator.at(point.x + move), evaluator.at(point.x - move)
    return all(end is not None and abs(end.loss - point.loss) <= rise / 100 for end in ends)


def _inverse_over(evaluator: Evaluator, point: Point, free: np.ndarray) -> Spread:
    scales, found, curvatures, _ = eigensystem(evaluator, point, free)
    directions, units, is_seen = np.zeros((len(free), len(scales))), np.ones(len(free)), curvatures > 0
    directions[free], units[free] = found / np.sqrt(np.where(is_seen, curvatures, 1)), 1 / scales
    is_seen[is_seen] = are_quadratic(evaluator, point, directions[:, is_seen])
    directions /= units[:, None]
    return spread_of(
        directions[:, is_seen], directions[:, ~is_seen], units, 10 * math.sqrt(evaluator.epsilon), NOT_QUADRATIC
    )


def are_quadratic(evaluator: Evaluator, point: Point, directions: np.ndarray) -> np.ndarray:
    """Whether the curvature of one holds as far as the loss can hide a move, unlike at a kink or on a plateau."""
    stiffness = abs(point.hessian.diagonal()).dot(point.x * point.x)
    length = 3 * math.sqrt(evaluator.rounding_error(point.loss, stiffness))

    def agrees(columns: np.ndarray) -> bool:
        move = length * columns.sum(axis=1)
        ends = {side: evaluator.weights.rounded(point.x + side * move) for side in (1, -1)}
        allowed = [side for side, x in ends.items() if (x >= evaluator.low).all() and (x <= evaluator.high).all()]
        probes = {side: probe for side in allowed or ends if (probe := evaluator.gradient(ends[side]))}
        bends = [(probe.gradient - point.gradient) @ columns / (side * length) for side, probe in probes.items()]
        return bool(bends) and bool((abs(np.array(bends) - 1) < AGREEMENT).all())

    if not length or agrees(directions):
        return np.full(directions.shape[1], True)
    return np.array([agrees(column[:, None]) for column in directions.T], bool)
