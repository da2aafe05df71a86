"""Plateaus: the logarithm of a scale that is far too small has no slope, whether or not its best value is zero.

Only the loss at the plateau's edge can tell: it dips there, or it rises at once.
"""

import math
from typing import NamedTuple

import numpy as np

from .evaluator import Evaluator, Point

_PROBE = 0.02  # Of a standard error.
_MOST_TRIALS, _FURTHEST = 60, 2**20
_LOPSIDED = 4  # How much further the loss stays flat on one side.


class Survey(NamedTuple):
    lower: Point | None
    has_run_off: np.ndarray


def survey(evaluator: Evaluator, point: Point, error: float) -> Survey:
    """At a seeming minimum, to the rounding ``error`` of its loss. Without a plateau it takes one gradient."""
    curvatures, gaps = abs(point.hessian.diagonal()), np.minimum(point.x - evaluator.low, evaluator.high - point.x)
    has_run_off = (gaps > 0) & (curvatures * gaps**2 < 10 * error)  # The bound itself may be outside the domain.
    moves = _PROBE / np.sqrt(np.where(curvatures > 0, curvatures, 1)) * ~evaluator.is_on_bound(point)
    moves = np.where(point.x + moves < evaluator.high, moves, -moves)
    if curvatures.all() and _is_quadratic(evaluator, point, moves):
        return Survey(None, has_run_off)
    for weight in np.flatnonzero(moves).tolist():
        axis = np.eye(1, len(moves), weight)[0]
        if not (curvatures[weight] and _is_quadratic(evaluator, point, moves * axis)):
            sizes = abs(point.x[weight]), abs(moves[weight]) * bool(curvatures[weight])
            first = min(filter(None, sizes), default=_PROBE) / 16
            up, above = _edge(evaluator, point, weight, first, 10 * error, _FURTHEST)
            most = _FURTHEST if above is None else _LOPSIDED * up
            down, below = _edge(evaluator, point, weight, -first, 10 * error, most)
            if lower := [each for each in (above, below) if each is not None and each.loss < point.loss]:
                return Survey(min(lower, key=lambda each: each.loss), has_run_off)
            up, down = (math.inf if edge is None else length for length, edge in ((up, above), (down, below)))
            has_run_off[weight] |= max(up, down) > _LOPSIDED * min(up, down)
    return Survey(None, has_run_off)


def _is_quadratic(evaluator: Evaluator, point: Point, move: np.ndarray) -> bool:
    if (probe := evaluator.at(point.x + move)) is None:
        return False
    move = probe.x - point.x
    change, allowed = point.hessian @ move, 0.3 * abs(point.hessian.diagonal() * move)
    if abs(probe.loss - point.loss - move.dot(point.gradient + change / 2)) > allowed.dot(abs(move)):
        return False
    return bool((abs(probe.gradient - point.gradient - change) <= allowed)[move != 0].all())


def _edge(
    evaluator: Evaluator, point: Point, weight: int, move: float, error: float, most: float
) -> tuple[float, Point | None]:
    """How many moves away the loss first changes, and a point there; or how far it is known not to, and None."""

    def at(value: float) -> Point | None:
        x = point.x.copy()
        x[weight] = value
        return evaluator.at(x)

    start = flat = point.x[weight]
    value, beyond, found = start + move, None, None
    for _ in range(_MOST_TRIALS):
        trial, length = at(value), (value - start) / move
        change = math.inf if trial is None else trial.loss - point.loss
        if trial is not None and change < -error:
            for _ in range(_MOST_TRIALS):
                value += math.copysign(min(abs(value - start), max(abs(value), 1)) / 4, move)
                if (further := at(value)) is None or not further.loss < trial.loss:
                    break
                trial = further
            return length, trial
        if change <= error:
            flat = value
        else:
            beyond, found = value, trial
        if error < change < 1e3 * error:
            return length, found
        if beyond is None:
            if length > most:
                break
            value = 2 * value - start
            continue
        # Halved by its orders of magnitude, since a search may have flown a long way out over the plateau.
        origin, near, far = map(math.asinh, (start, flat, beyond))
        if abs(far - near) < 0.01 * min(1, abs(near - origin)):
            return length, found
        value = math.sinh((near + far) / 2)
    return (flat - start) / move, None
