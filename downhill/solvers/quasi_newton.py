"""The iterations of L-BFGS with projection on bounds, in coordinates where nothing depends on the user's units."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .evaluator import Evaluator, Point
from .line_search import Trial, line_search

_LEAST_CURVATURE = 1e-16  # Of a pair, relative to the slope along its step.


@dataclass
class Preconditioner:
    """Axes along the weights, each as long as its unit; but for the weights that are ``turned``, ``directions``."""

    units: np.ndarray
    turned: np.ndarray | None = None
    directions: np.ndarray | None = None

    def move(self, z: np.ndarray) -> np.ndarray:
        move = self.units * z
        if self.directions is not None:
            move[self.turned] = self.directions @ z[self.turned]
        return move

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        slope = self.units * gradient
        if self.directions is not None:
            slope[self.turned] = gradient[self.turned] @ self.directions
        return slope


def quasi_newton(
    evaluator: Evaluator, origin: Point, frame: Preconditioner, first_step: float | None, memory: int
) -> Iterator[Point]:
    """Ever lower points. The first trial has the length ``first_step`` in the frame, or else is Newton's step."""
    steepness = _norm(frame.slope(origin.gradient * evaluator.is_free(origin)))
    unit = first_step or steepness
    if not 0 < (scale := steepness * unit) < math.inf:
        return
    # In these coordinates the first slope and the first step both have the length one.
    point, slope = origin, frame.slope(origin.gradient) / steepness
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=memory)

    def evaluate(length: float) -> Trial:
        x = point.x + length * move
        if (found := evaluator.at(x)) is None:
            return Trial(length, math.inf, math.nan)
        followed = move * ((x >= evaluator.low) & (x <= evaluator.high)) if evaluator.is_bounded else move
        return Trial(length, found.loss / scale, float(found.gradient.dot(followed)) / scale, found)

    while True:
        if evaluator.is_bounded:
            free = evaluator.is_free(point)
            direction = -_times_inverse_hessian(slope * free, [(step * free, change * free) for step, change in pairs])
            move = frame.move(direction * unit)
            move *= ~(((point.x <= evaluator.low) & (move < 0)) | ((point.x >= evaluator.high) & (move > 0)))
        else:
            direction = -_times_inverse_hessian(slope, list(pairs))
            move = frame.move(direction * unit)
        start = Trial(0, point.loss / scale, float(point.gradient.dot(move)) / scale)
        end = line_search(evaluate, start, evaluator.epsilon) if -math.inf < start.slope < 0 else start
        if end is start:
            if not pairs:
                return
            pairs.clear()
            continue
        step, reached = end.length * direction, end.found
        if evaluator.is_bounded:  # A bound has cut the step short, along an axis that is the weight's own.
            step = np.where(evaluator.is_on_bound(reached), (reached.x - point.x) / (frame.units * unit), step)
        before, slope, point = slope, frame.slope(reached.gradient) / steepness, reached
        if step.dot(slope - before) > -_LEAST_CURVATURE * step.dot(before):
            pairs.append((step, slope - before))
        yield point


def _norm(vector: np.ndarray) -> float:
    """Without overflow."""
    largest = float(abs(vector).max(initial=0))
    return largest * float(np.linalg.norm(vector / largest)) if largest else 0


def _times_inverse_hessian(slope: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Nocedal's two loops over the steps and the changes that they made in the slope."""
    kept = [(step, change, bend) for step, change in pairs if (bend := step.dot(change)) > 0]
    result, shares = slope.copy(), []
    for step, change, bend in reversed(kept):
        shares.append(step.dot(result) / bend)
        result -= shares[-1] * change
    if kept:
        result *= kept[-1][2] / kept[-1][1].dot(kept[-1][1])
    for (step, change, bend), share in zip(kept, reversed(shares)):
        result += (share - change.dot(result) / bend) * step
    return result
