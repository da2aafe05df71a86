"""A line search for the Wolfe conditions, by cubic interpolation. The strong ones would end each step on a kink."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_FALL, _FLATTENING = 1e-3, 0.9  # Wolfe's two constants.
_MOST_TRIALS = 20
_GROWTH = 4


class Trial(NamedTuple):
    length: float
    loss: float  # Infinite outside the domain of the loss.
    slope: float
    found: Any = None  # Whatever else the caller wants back.


def line_search(evaluate: Callable[[float], Trial], origin: Trial, epsilon: float) -> Trial:
    """The first trial that meets the conditions; or else the lowest, which may be ``origin``."""
    low, lowest, high, length = origin, origin, None, 1.0
    for _ in range(_MOST_TRIALS):
        trial = evaluate(length)
        lowest = trial if trial.loss < lowest.loss else lowest
        if not trial.loss <= origin.loss + _FALL * length * origin.slope or trial.loss >= low.loss:
            high = trial
        elif trial.slope >= _FLATTENING * origin.slope:
            return lowest
        else:
            low = trial
        length = _GROWTH * length if high is None else _between(low, high)
        if high is not None and -origin.slope * (high.length - low.length) <= epsilon * abs(origin.loss):
            break
    return lowest


def _between(low: Trial, high: Trial) -> float:
    """Where the cubic through both has its minimum, kept away from the ends."""
    span = high.length - low.length
    rise, first, last = high.loss - low.loss, low.slope * span, high.slope * span
    if not math.isfinite(rise + last):
        return low.length + span / 10
    square, cube = 3 * rise - 2 * first - last, first + last - 2 * rise
    divisor = square + math.sqrt(max(0, square * square - 3 * cube * first))
    share = -first / divisor if 0 < divisor < math.inf else 0.5
    if rise > -100 * first:  # So steep a wall is no cubic.
        share = min(share, 0.1)
    return low.length + span * min(max(share, 0.01), 0.9)
