"""Finds the weights whose best value is at the end of their range, as that of the logarithm of a zero is."""

import math
from collections.abc import Iterable

import numpy as np

from .evaluator import Evaluator, Point
from .rounding import measure_noise

# A short step onward, since the loss may be mere noise further on, and ever longer ones back.
_TO_INFINITY = 1.05, (1 / 2, 1 / 4, 1 / 64, 1e-4, 1e-6)
_TO_ZERO = 1 / 2, (4, 1e2, 1e4, 1e6)
_UNFELT = 1e4  # Rounding errors.
_LOPSIDED = 2000  # The rise on the way back, over the change onward. A parabola has 400.


def run_off(evaluator: Evaluator, point: Point, suspects: Iterable[int] = ()) -> np.ndarray:
    """Which weights have gone so far downhill that further is no different.

    It looks at the ``suspects``, and at those whose whole size the curvature hardly feels.
    """

    def rise(weight: int, factor: float) -> float:
        x = point.x.copy()
        x[weight] *= factor
        return math.inf if (trial := evaluator.at(x)) is None else trial.loss - point.loss

    found, error = np.zeros(len(point.x), bool), evaluator.rounding_error(point.loss, 0)
    is_suspect = (abs(point.hessian.diagonal()) * point.x**2 < _UNFELT * error) & (point.x != 0)
    is_suspect[list(suspects)] = True
    if not (is_suspect := is_suspect & ~evaluator.is_on_bound(point)).any():
        return found
    noise = max(measure_noise(evaluator, point), evaluator.epsilon * abs(point.loss))
    error = 10 * max(error, noise)
    for weight in np.flatnonzero(is_suspect).tolist():
        for onward, back in (_TO_INFINITY, _TO_ZERO):
            if not found[weight] and (change := abs(rise(weight, onward))) <= error:
                rises = [rise(weight, factor) for factor in back]
                felt = next((factor for factor, each in zip(back, rises) if each > error), back[-1])
                is_one_sided = onward > 1 or not error < rise(weight, -felt) < math.inf
                is_steep = max(rises) > max(error, _LOPSIDED * max(change, noise))
                found[weight] = min(rises) >= -error and is_steep and is_one_sided
    return found
