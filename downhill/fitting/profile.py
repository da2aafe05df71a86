"""Profile intervals: how far a weight can go, with the others fitted anew, before the loss has risen so much."""

import math
from collections.abc import Callable

import numpy as np

from ..helpers.warning import warn
from ..solvers.evaluator import Evaluator, Point
from .assumptions import Errors
from .covariance import Spread

_MOST_DOUBLINGS = 60
_MOST_REFINEMENTS = 60
_TOLERANCE = 1e-7  # Of the root of the rise.

Refit = Callable[[Evaluator, list[np.ndarray]], tuple[Point | None, bool]]  # As ``Search.refit``.


def profile_ends(evaluator: Evaluator, best: Point, refit: Refit, errors: Errors, reach: float) -> np.ndarray:
    """The low and the high ends. If the loss were quadratic, they would be ``reach`` standard errors away."""
    count, profile = len(best.x), Profile(evaluator, best, refit)
    ends, spread, bread = np.full((2, count), np.nan), errors.spread, errors.bread
    if not (isinstance(spread, Spread) and isinstance(bread, Spread)):
        return ends
    for weight in range(count):
        column = bread.root @ bread.root[weight]
        if weight in spread.reasons:
            variance, step = errors.variance, np.eye(1, count, weight)[0] * (abs(best.x[weight]) / 10 or 1e-3)
        else:
            error = float(np.linalg.norm(spread.root[weight]))
            variance, step = error**2 / column[weight], column / column[weight] * reach * error
        if variance == 0:
            ends[:, weight] = best.x[weight]
        elif variance > 0:
            ends[:, weight] = [profile.end(weight, side, reach**2 * variance / 2, step) for side in (-1, 1)]
    return ends


class Profile:
    def __init__(self, evaluator: Evaluator, best: Point, refit: Refit) -> None:
        self._evaluator, self._best, self._refit = evaluator, best, refit
        self._has_warned = False

    def end(self, weight: int, side: int, rise: float, step: np.ndarray) -> float:
        """The end below (-1) or above (1). ``step`` is a guess at the move of all weights that reaches it.

        It is the bound or infinite if the loss never rises that far, and NaN if a refit fails on the way.
        """
        best, limit = self._best, (self._evaluator.high if side > 0 else self._evaluator.low)[weight]
        inner, inner_height, length = best, 0.0, abs(step[weight])
        trend = step / step[weight]  # How the others follow.
        for _ in range(_MOST_DOUBLINGS):
            if inner.x[weight] == limit:
                return limit
            target = inner.x[weight] + side * min(length, abs(limit - inner.x[weight]))
            target = limit if abs(limit - inner.x[weight]) <= length else target
            outer, height = self._at(weight, target, inner, trend, rise)
            if outer is None or not height < 1:
                return self._between(weight, (inner, inner_height), target, height, trend, rise)
            if outer.x[weight] != inner.x[weight]:
                trend = (outer.x - inner.x) / (outer.x[weight] - inner.x[weight])
            # Near the end a short step will do, and on a plateau only long ones get anywhere.
            length *= min(4, 1.2 * (1 - height) / (height - inner_height)) if height > inner_height else 4
            inner, inner_height, length = outer, height, max(length, 1e-3 * abs(step[weight]))
        return side * math.inf if math.isinf(limit) else math.nan

    def _at(self, weight: int, value: float, near: Point, trend: np.ndarray, rise: float) -> tuple[Point | None, float]:
        """The refitted point, and the root of its share of the rise: infinite outside the domain, NaN if in doubt."""
        is_chosen, moved = np.arange(len(near.x)) == weight, near.x + trend * (value - near.x[weight])
        moved[weight] = value
        held = self._evaluator.holding(is_chosen, moved)
        point, has_converged = self._refit(held, [moved, np.where(is_chosen, value, near.x)])
        if point is None:
            return None, math.inf
        share = (point.loss - self._best.loss) / rise
        if share < -0.01 and not self._has_warned:
            self._has_warned = True
            warn("a profile has found a lower loss than the fit's, which is a local minimum; try starts=10")
        # A search that ends early can only have found too high a loss.
        return point, math.sqrt(max(0, share)) if has_converged or share < 1 else math.nan

    def _between(
        self, weight: int, low: tuple[Point, float], far: float, far_height: float, trend: np.ndarray, rise: float
    ) -> float:
        """By false position, with Illinois's halving, or by bisection where the far end has no height."""
        (inner, height), kept = low, 0
        near_gap, far_gap = height - 1, far_height - 1
        for _ in range(_MOST_REFINEMENTS):
            near = inner.x[weight]
            value = near + (far - near) * (near_gap / (near_gap - far_gap) if math.isfinite(far_gap) else 0.5)
            if abs(far - near) <= 4 * self._evaluator.epsilon * max(abs(near), abs(far)):
                break
            point, height = self._at(weight, value, inner, trend, rise)
            if abs(height - 1) < _TOLERANCE:
                return value
            if point is not None and height < 1:
                inner, near_gap, far_gap, kept = point, height - 1, far_gap / (2 if kept > 0 else 1), 1
            else:
                far, far_gap, near_gap, kept = value, height - 1, near_gap / (2 if kept < 0 else 1), -1
        return math.nan if math.isnan(far_gap) else value
