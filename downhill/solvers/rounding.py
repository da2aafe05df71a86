"""What rounding hides: the noise of a loss that cancels, weights without effect, and slopes that seem flat."""

import math

import numpy as np

from .evaluator import Evaluator, Point

_PROBES = 4
_MOST_FLAT_DIRECTIONS = 8


def _neighbours(evaluator: Evaluator, point: Point) -> list[Point]:
    """So near that the derivatives must explain them, and far enough to be rounded differently."""
    moves = evaluator.epsilon**0.75 * point.x * np.random.default_rng(0).normal(size=(_PROBES, len(point.x)))
    return [probe for move in moves if (probe := evaluator.at(point.x + move)) is not None]


def measure_noise(evaluator: Evaluator, point: Point) -> float:
    """The scatter of the loss."""
    probes = _neighbours(evaluator, point)
    misses = (each.loss - point.loss - (each.gradient + point.gradient).dot(each.x - point.x) / 2 for each in probes)
    return max(map(abs, misses), default=0)


def without_effect(evaluator: Evaluator, point: Point) -> np.ndarray:
    """Which weights have derivatives that are mere rounding, as a bias has whose layer is then centred."""
    scatter, expected = np.zeros((2, len(point.x)))
    for probe in _neighbours(evaluator, point):
        change = point.hessian.dot(probe.x - point.x)
        scatter = np.maximum(scatter, abs(probe.gradient - point.gradient - change))
        expected = np.maximum(expected, abs(change))
    is_smooth = scatter * abs(point.x) <= evaluator.rounding_error(point.loss, 0)  # A kink makes a jump too.
    return (scatter > 10 * expected) & (abs(point.gradient) <= 10 * scatter) & is_smooth


def lower_along_flats(evaluator: Evaluator, point: Point, root: np.ndarray, scales: np.ndarray) -> Point | None:
    """Try the directions in which the model ``root`` sees no curvature, over distances at which the loss may show it.

    A polynomial in Unix time has such a direction, and its minimum lies far along it.
    """
    is_felt = root.any(axis=0) & (scales > 0)
    if is_felt.sum() < 2:
        return None
    units = np.sqrt(scales[is_felt])
    _, values, rows = np.linalg.svd(root[:, is_felt] / units)
    least = 10 * evaluator.epsilon**0.75
    for row in rows[values <= least * values[0]][:_MOST_FLAT_DIRECTIONS]:
        direction = np.zeros(len(is_felt))
        direction[is_felt] = row / units
        for share in (1, 1e-2):  # Of the distance at which the least curvature that can be seen would double the loss.
            move = direction * math.sqrt(abs(point.loss)) / (share * least)
            if (found := _vertex(evaluator, point, move)) is not None:
                noise = measure_noise(evaluator, point) + measure_noise(evaluator, found)
                if point.loss - found.loss > max(2 * noise, math.sqrt(evaluator.epsilon) * abs(point.loss)):
                    return found
    return None


def _vertex(evaluator: Evaluator, point: Point, move: np.ndarray) -> Point | None:
    """Of the parabola through the losses at both ends of a move, if it is lower."""
    if (ahead := evaluator.at(point.x + move)) is None or (behind := evaluator.at(point.x - move)) is None:
        return None
    if not (bend := ahead.loss + behind.loss - 2 * point.loss) > 0:
        return None
    found = evaluator.at(point.x + move * (behind.loss - ahead.loss) / (2 * bend))
    return found if found is not None and found.loss < point.loss else None
