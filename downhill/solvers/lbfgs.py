"""Rounds of search, each in units measured anew, until the point is stationary or no round gains anything."""

from dataclasses import dataclass

import numpy as np

from . import curvature as curvatures
from .curvature import Curvature
from .landscape import ROUNDING, Landscape, Point, is_free, rounding_error
from .rounds import SearchFrame, SearchRound

_FIRST_STEP = 0.1  # Of the weights' sizes.
_FIRST_ROUND, _ROUND_WITH_A_MATRIX, _LONGEST_ROUND = 100, 50, 1600  # Iterations.
_MOST_IDLE_ROUNDS = 3
# A search creeps if its last _CREEPING_ITERATIONS have added less than this share to its fall.
_CREEPING, _CREEPING_ITERATIONS = 1e-5, 1000


@dataclass
class Settings:
    memory: int = 10
    ftol: float = 0
    gtol: float = 0


class LBFGSSolver:
    def __init__(self, landscape: Landscape, start: Point, settings: Settings) -> None:
        self._landscape, self.point, self._settings = landscape, start, settings
        self._losses = [start.loss]

    def converges(self) -> bool:
        """Search to the end, and say whether that is a stationary point."""
        if self._is_flat():
            return True
        landscape, iterations = self._landscape, _FIRST_ROUND
        curvature = curvatures.first_guess(landscape, self.point)
        # Far from a minimum the curvature misleads, so the first round goes by the sizes of the weights.
        if landscape.has_natural_units:
            is_settled = self._round(SearchFrame(np.ones_like(self.point.x)), 1, iterations)
        else:
            is_settled = self._round_by_size(curvature, iterations)
        idle_rounds = 0
        while not self._is_flat():
            is_repeatable = self._repeats() or self._repeats()  # A callback may have changed the loss, but only once.
            curvature = curvatures.measure(landscape, self.point, curvature)
            gain, before = curvature.gain(self.point.gradient, is_free(landscape, self.point)), self.point.loss
            likely_error, worst_error = self._rounding_errors(curvature)
            is_checkable = is_repeatable and curvature.is_basin
            is_stationary = gain <= likely_error and is_checkable
            # A minimum of zero at zero has no scale to compare with, and is approached until the loss underflows.
            if (is_stationary and is_settled) or max(gain, abs(before)) <= ROUNDING * float(landscape.precision.tiny):
                return True
            has_matrix = curvature.matrix is not None
            iterations = _ROUND_WITH_A_MATRIX if has_matrix else min(2 * iterations, _LONGEST_ROUND)
            rounds = [self._round_by_curvature, self._round_by_size]
            # Units for each weight of a large model inflate those that hardly matter, so they need a reason.
            if not (has_matrix or is_settled or gain > self._losses[-min(len(self._losses), 50)] - before):
                rounds.reverse()
            is_settled = rounds[0](curvature, iterations) or is_stationary
            if before - self.point.loss <= likely_error and not is_stationary:
                rounds[1](curvature, iterations)
            idle_rounds = idle_rounds + 1 if before - self.point.loss <= likely_error else 0
            if self.point.loss == before or idle_rounds == _MOST_IDLE_ROUNDS:
                return gain <= worst_error and is_checkable
            if self._creeps():
                return False
        return True

    def _repeats(self) -> bool:
        """Evaluate the point again, and say whether its loss is the same."""
        before, self.point = self.point.loss, self._landscape.at(self.point.x) or self.point
        return abs(self.point.loss - before) <= ROUNDING * float(self._landscape.precision.eps) * abs(before)

    def _is_flat(self) -> bool:
        return abs(self.point.gradient[is_free(self._landscape, self.point)]).max(initial=0) <= self._settings.gtol

    def _creeps(self) -> bool:
        losses = self._losses
        if len(losses) <= _FIRST_ROUND + _CREEPING_ITERATIONS:
            return False
        fall = losses[-_CREEPING_ITERATIONS] - losses[-1]
        return fall <= min(_CREEPING * (losses[_FIRST_ROUND] - losses[-1]), abs(losses[-1]))

    def _rounding_errors(self, curvature: Curvature) -> tuple[float, float]:
        """Of the loss: if it is a sum of squared differences, and if it is itself the difference of large terms."""
        epsilon, loss = float(self._landscape.precision.eps), abs(self.point.loss)
        stiffness = curvature.stiffness(self.point.x)
        likely = max(rounding_error(loss, stiffness, epsilon), self._settings.ftol * loss)
        return likely, max(likely, 10 * epsilon * stiffness)

    def _round_by_size(self, curvature: Curvature, iterations: int) -> bool:
        sizes = curvatures.sizes_of(self._landscape, self.point)
        # A weight that has no size gets one at which it is as stiff as the others.
        ratios = (sizes / curvature.units)[sizes > 0]
        ratio = np.median(ratios) if len(ratios) else np.sqrt(curvatures.loss_scale(self.point))
        return self._round(SearchFrame(np.where(sizes > 0, sizes, ratio * curvature.units)), _FIRST_STEP, iterations)

    def _round_by_curvature(self, curvature: Curvature, iterations: int) -> bool:
        return self._round(self._whitened(curvature), None, iterations)

    def _whitened(self, curvature: Curvature) -> SearchFrame:
        """A frame in which the curvature is one. Weights that may meet a bound keep their own axes."""
        point, landscape = self.point, self._landscape
        free = is_free(landscape, point)
        if curvature.matrix is None:
            # No weight may leap far beyond its size or its own Newton step, just because it hardly matters here.
            steps = abs(point.gradient) * curvature.units**2
            reach = np.maximum(np.maximum(abs(point.x), curvatures.sizes_of(landscape, point)), steps)
            at_stake = min(curvatures.loss_scale(point), 1e4 * curvature.gain(point.gradient, free))
            return SearchFrame(
                np.where(reach > 0, np.minimum(curvature.units, reach / np.sqrt(at_stake)), curvature.units)
            )
        directions, step = curvature.whitening(free), np.zeros(len(free))
        step[free] = directions @ (point.gradient[free] @ directions)
        turned = free & (np.minimum(point.x - landscape.low, landscape.high - point.x) > 2 * abs(step))
        return SearchFrame(curvature.units, turned, curvature.whitening(turned))

    def _round(self, frame: SearchFrame, first_step: float | None, iterations: int) -> bool:
        if self._is_flat():
            return True
        search = SearchRound(self._landscape, self.point, frame, first_step, self._accept)
        return search.run(self._settings.memory, iterations)

    def _accept(self, point: Point) -> bool:
        fall, self.point = self.point.loss - point.loss, point
        self._losses.append(point.loss)
        self._landscape.accept(point)
        return fall > self._settings.ftol * abs(point.loss) and not self._is_flat()
