"""The statistics of a noisy validation: whether one model is better than another, given losses in pairs."""

import math
from dataclasses import dataclass

import numpy as np

from ..updates.pooling import Pooling

_FEWEST_BATCHES = 4
_CHANCE_OF_ERROR = 1e-3


@dataclass(frozen=True)
class Effort:
    """How many batches a comparison may take, and which draws."""

    least: int
    most: int
    branch: int


@dataclass(frozen=True)
class Comparison:
    best_monitors: list[float]  # Of the best parameters, on the batches and draws of this validation.
    is_tie: bool


class Samples:
    """The outputs of two models for each batch of some whole passes."""

    def __init__(self, pooling: Pooling, has_fixed_data: bool) -> None:
        self._pooling, self._has_fixed_data = pooling, has_fixed_data
        self._parts: list[tuple[np.ndarray, ...]] = []
        self.passes = self.count = 0

    def add(self, ours: np.ndarray, theirs: np.ndarray, weights: np.ndarray) -> None:
        self._parts.append((ours, theirs, weights))
        self.count += len(weights)

    def _joined(self) -> tuple[np.ndarray, ...]:
        if len(self._parts) > 1:
            self._parts = [tuple(map(np.concatenate, zip(*self._parts)))]
        return self._parts[0]

    def means(self) -> list[list[float]]:
        """The monitors of each model."""
        *both, weights = self._joined()
        return [self._pooling.means(values, weights)[0].tolist() for values in both]

    def _losses(self, model: int) -> np.ndarray:
        joined = self._joined()
        return self._pooling.shares_of_loss(joined[model], joined[2])

    def is_finite(self) -> bool:
        return all(np.isfinite(self._losses(model)).all() for model in (0, 1))

    def is_empty(self) -> bool:
        return bool(self._pooling.is_empty(self._joined()[1]).all()) and not self.is_finite()

    def varies(self) -> bool:
        return bool(np.ptp(self._losses(1)))

    def _standard_error(self, losses: np.ndarray) -> tuple[float, int]:
        """Of the mean, with its degrees of freedom. What sets fixed batches apart is no noise."""
        columns = self.count // self.passes if self._has_fixed_data and self.passes > 1 else 1
        losses, weights = losses.reshape(-1, columns), self._joined()[2].reshape(-1, columns)
        shifted = losses - losses[0]  # So that equal losses have no error at all.
        errors = weights * (shifted - np.average(shifted, 0, weights)) / weights.sum()
        freedom = self.count - columns
        return math.hypot(*errors.ravel()) * math.sqrt(self.count / freedom), freedom

    def deviation_of_a_pass(self) -> float:
        return self._standard_error(self._losses(1))[0] * math.sqrt(self.passes)

    def _gap_and_margin(self) -> tuple[float, float]:
        """Student's paired test."""
        from scipy.special import stdtrit  # Slow to import, and most runs have no noise.

        differences, weights = self._losses(0) - self._losses(1), self._joined()[2]
        error, freedom = self._standard_error(differences)
        return abs(np.average(differences, weights=weights)), error * stdtrit(freedom, 1 - _CHANCE_OF_ERROR)

    def suffice(self, effort: Effort) -> bool:
        if self.count < _FEWEST_BATCHES:
            return False
        gap, margin = self._gap_and_margin()
        if margin == 0 or (gap > margin and self.count >= effort.least):
            return True
        return 2 * self.count > effort.most and (self.passes > 1 or not self._has_fixed_data)

    def comparison(self) -> Comparison:
        gap, margin = self._gap_and_margin()
        return Comparison(self.means()[1], bool(gap < margin))
