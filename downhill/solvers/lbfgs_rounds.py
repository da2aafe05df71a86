"""L-BFGS, in rounds that each measure their units anew, until the point is stationary or no round gains anything."""

import itertools
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from . import finite_differences
from .evaluator import ROUNDING, Evaluator, Point
from .finite_differences import Curvature
from .quasi_newton import Preconditioner, quasi_newton
from .solver import Solver, Steps, Verdict

_FIRST_STEP = 0.1  # Of the weights' sizes.
_FIRST_ROUND, _ROUND_WITH_A_MATRIX, _LONGEST_ROUND = 100, 50, 1600  # Iterations.
_MOST_IDLE_ROUNDS = 3
_NEGLIGIBLE = 1e-4  # Of the loss. A round that gains more is not idle, whatever rounding may hide.
# A search creeps if its last _CREEPING_ITERATIONS have added less than this share to its fall.
_CREEPING, _CREEPING_ITERATIONS = 1e-5, 1000


Round = Generator[Point, None, bool]  # It says whether it has ended by itself.


class Settings(NamedTuple):
    memory: int = 10
    ftol: float = 0
    gtol: float = 0
    most_iterations: float = math.inf


FALLBACK = Settings(most_iterations=2000)  # For another solver that is stuck.


class LBFGSRounds(Solver):
    def __init__(self, evaluator: Evaluator, start: Point, settings: Settings) -> None:
        super().__init__(evaluator, start)
        self._settings, self._losses = settings, [start.loss]
        self.curvature: Curvature | None = None  # As it was last measured.

    def search(self) -> Steps:
        return Verdict.CONVERGED if (yield from self._rounds()) else Verdict.STALLED

    def _rounds(self) -> Generator[Point, None, bool]:
        """Say whether the end is a stationary point."""
        if self._is_flat():
            return True
        evaluator, iterations = self.evaluator, _FIRST_ROUND
        curvature = finite_differences.first_guess(evaluator, self.point)
        # Far from a minimum the curvature misleads, so the first round goes by the sizes of the weights.
        if evaluator.has_natural_units:
            is_settled = yield from self._round(Preconditioner(np.ones_like(self.point.x)), 1, iterations)
        else:
            is_settled = yield from self._round_by_size(curvature, iterations)
        idle_rounds, is_idle = 0, False
        while not self._is_flat():
            is_repeatable = self._repeats() or self._repeats()  # A callback may have changed the loss, but only once.
            curvature = finite_differences.measure(evaluator, self.point, curvature)
            self.curvature = curvature
            gain, before = curvature.gain(self.point.gradient, evaluator.is_free(self.point)), self.point.loss
            likely_error, worst_error = self._rounding_errors(curvature)
            is_checkable = is_repeatable and curvature.is_basin
            is_stationary = gain <= likely_error and is_checkable
            # A minimum of zero at zero has no scale to compare with, and is approached until the loss underflows.
            # Without a matrix the gain is a rough guess, so the rounds must bear it out.
            is_done = is_stationary and is_settled and (is_idle or curvature.matrix is not None)
            if is_done or max(gain, abs(before)) <= ROUNDING * float(evaluator.precision.tiny):
                return True
            has_matrix = curvature.matrix is not None
            iterations = _ROUND_WITH_A_MATRIX if has_matrix else min(2 * iterations, _LONGEST_ROUND)
            rounds = [self._round_by_curvature, self._round_by_size]
            # Units for each weight of a large model inflate those that hardly matter, so they need a reason.
            if not (has_matrix or is_settled or gain > self._losses[-min(len(self._losses), 50)] - before):
                rounds.reverse()
            is_settled = (yield from rounds[0](curvature, iterations)) or is_stationary
            negligible = min(likely_error, max(_NEGLIGIBLE, self._settings.ftol) * abs(before))
            if before - self.point.loss <= negligible and not (is_stationary and has_matrix):
                yield from rounds[1](curvature, iterations)
            is_idle = before - self.point.loss <= negligible
            idle_rounds = idle_rounds + 1 if is_idle else 0
            if self.point.loss == before or idle_rounds == _MOST_IDLE_ROUNDS:
                return gain <= worst_error and is_checkable
            if self._creeps() or len(self._losses) > self._settings.most_iterations:
                return False
        return True

    def _repeats(self) -> bool:
        """Evaluate the point again, and say whether its loss is the same."""
        before, self.point = self.point.loss, self.evaluator.at(self.point.x) or self.point
        return abs(self.point.loss - before) <= ROUNDING * self.evaluator.epsilon * abs(before)

    def _is_flat(self) -> bool:
        return abs(self.point.gradient[self.evaluator.is_free(self.point)]).max(initial=0) <= self._settings.gtol

    def _creeps(self) -> bool:
        losses = self._losses
        if len(losses) <= _FIRST_ROUND + _CREEPING_ITERATIONS:
            return False
        fall = losses[-_CREEPING_ITERATIONS] - losses[-1]
        return fall <= min(_CREEPING * (losses[_FIRST_ROUND] - losses[-1]), abs(losses[-1]))

    def _rounding_errors(self, curvature: Curvature) -> tuple[float, float]:
        """Of the loss: if it is a sum of squared differences, and if it is itself the difference of large terms."""
        epsilon, loss = self.evaluator.epsilon, abs(self.point.loss)
        stiffness = curvature.stiffness(self.point.x)
        likely = max(self.evaluator.rounding_error(loss, stiffness), self._settings.ftol * loss)
        return likely, max(likely, 10 * epsilon * stiffness)

    def _round_by_size(self, curvature: Curvature, iterations: int) -> Round:
        sizes = finite_differences.sizes_of(self.evaluator, self.point)
        # A weight that has no size gets one at which it is as stiff as the others.
        ratios = (sizes / curvature.units)[sizes > 0]
        ratio = np.median(ratios) if len(ratios) else np.sqrt(finite_differences.loss_scale(self.point))
        return self._round(Preconditioner(np.where(sizes > 0, sizes, ratio * curvature.units)), _FIRST_STEP, iterations)

    def _round_by_curvature(self, curvature: Curvature, iterations: int) -> Round:
        return self._round(self._whitened(curvature), None, iterations)

    def _whitened(self, curvature: Curvature) -> Preconditioner:
        """A frame in which the curvature is one. Weights that may meet a bound keep their own axes."""
        point, evaluator = self.point, self.evaluator
        free = evaluator.is_free(point)
        if curvature.matrix is None:
            # No weight may leap far beyond its size or its own Newton step, just because it hardly matters here.
            steps = abs(point.gradient) * curvature.units**2
            reach = np.maximum(np.maximum(abs(point.x), finite_differences.sizes_of(evaluator, point)), steps)
            at_stake = min(finite_differences.loss_scale(point), 1e4 * curvature.gain(point.gradient, free))
            return Preconditioner(
                np.where(reach > 0, np.minimum(curvature.units, reach / np.sqrt(at_stake)), curvature.units)
            )
        directions, step = curvature.whitening(free), np.zeros(len(free))
        step[free] = directions @ (point.gradient[free] @ directions)
        turned = free & (np.minimum(point.x - evaluator.low, evaluator.high - point.x) > 2 * abs(step))
        return Preconditioner(curvature.units, turned, curvature.whitening(turned))

    def _round(self, frame: Preconditioner, first_step: float | None, iterations: int) -> Round:
        if self._is_flat():
            return True
        points, made = quasi_newton(self.evaluator, self.point, frame, first_step, self._settings.memory), 0
        for point in itertools.islice(points, iterations):
            fall, self.point, made = self.point.loss - point.loss, point, made + 1
            self._losses.append(point.loss)
            yield point
            if fall <= self._settings.ftol * abs(point.loss) or self._is_flat():
                return True
        return made < iterations
