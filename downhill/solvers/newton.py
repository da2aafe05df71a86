"""Newton's method: the trust region on the exact Hessian."""

import math

import numpy as np
import scipy

from .evaluator import ROUNDING, Point
from .formulas import GOOD, doubling_pays, falls_short, is_resolved
from .lbfgs_rounds import FALLBACK, LBFGSRounds
from .linear.choice import hessian_at, hessian_model
from .linear.dense import by_cholesky
from .linear.hessian import squared_scales
from .linear.model import QuadraticModel
from .optimizer import SolverOptimizer
from .quasi_newton import Preconditioner, quasi_newton
from .rounding import measure_noise, without_effect
from .run_off import run_off
from .solver import Steps, Verdict
from .trust_region import TrustRegion

COLLAPSE = (
    "the loss falls without end while a scale shrinks to zero, as in a centred hierarchy; "
    "integrate its effects out with random=[...], or bound the scale"
)

_MOST_DOUBLINGS = 60
_FEWEST_FOR_REUSE = 60  # Weights, whose dense Hessian costs several gradients.
_QUICK = 4  # By how much each fall must shrink.
_LATE = 1e-3  # Of the loss or its fall: what is left to gain.


class NewtonSolver(TrustRegion):
    name = "newton"
    _last_fall, _last_hessian = math.inf, None

    def search(self) -> Steps:
        start, self._first_loss, self.evaluator.noise = self.point, self.point.loss, 0.0
        if self._may_have_idle_weights(start) and (is_idle := without_effect(self.evaluator, start)).any():
            self.evaluator = self.evaluator.holding(is_idle, start.x)
        is_stationary = (yield from self._descend(start)) or self._is_as_low_as_can_be_told()
        if is_stationary and self.evaluator.noise <= ROUNDING * self.evaluator.epsilon * abs(self.point.loss):
            return Verdict.CONVERGED
        if not is_stationary and self._has_collapsed(start):
            self.advice = COLLAPSE
            return Verdict.STALLED
        # The noise from a weight that has run off may hide what the others have yet to gain.
        if self.point.hessian is not None and (is_gone := run_off(self.evaluator, self.point)).any():
            rest = NewtonSolver(self.evaluator.holding(is_gone, self.point.x), self.point)
            return (yield from self.hand_over(rest))
        if is_stationary:
            return Verdict.CONVERGED
        if self._is_creeping:
            return Verdict.STALLED
        # At a kink the Hessian says nothing, and at the edge of the domain it is not finite.
        verdict = yield from self.hand_over(LBFGSRounds(self.evaluator, self.point, FALLBACK))
        if self._model_at(self.point) is None:
            return verdict
        is_stationary = (yield from self._descend(self.point)) or self._is_as_low_as_can_be_told()
        return Verdict.CONVERGED if is_stationary else Verdict.STALLED

    def _may_have_idle_weights(self, point: Point) -> bool:
        """The rounding noise in their derivatives can pass for curvature, though never for much."""
        if (model := self._model_at(point)) is None:
            return False
        is_unfelt = (abs(point.hessian.diagonal()) * point.x * point.x < self._error_at(point)) & (point.x != 0)
        return model.is_singular or model.way_down is not None or bool(is_unfelt.any())

    def _model_at(self, point: Point) -> QuadraticModel | None:
        if point.hessian is None:
            point.hessian = hessian_at(self.evaluator, point, self._last_hessian)
        model = None if point.hessian is None else hessian_model(self.evaluator, point)
        self._last_hessian = point.hessian
        return model

    def _nearby_model(self, point: Point, neighbour: Point) -> QuadraticModel | None:
        point.hessian = neighbour.hessian
        return self._model_at(point)

    def _scales_at(self, point: Point) -> np.ndarray:
        scales = squared_scales(point)
        return np.maximum(scales, abs(point.gradient)) if self.evaluator.has_natural_units else scales

    def _first_radius(self, point: Point, model: QuadraticModel) -> float:
        """Newton's own step if the loss is convex here, and else about as far as each weight would go alone."""
        alone = math.sqrt((point.gradient**2).dot(1 / np.where(self._scales, self._scales, np.inf)))
        is_trusted = model.way_down is None and not (model.is_singular or self.evaluator.has_natural_units)
        return max(alone, math.sqrt(self._scales.dot(model.newton**2))) if is_trusted else alone

    def _improved(self, point: Point, trial: Point, length: float, ratio: float) -> Point:
        """Where the curvature fades, as on an exponential, the step falls short: double it while that pays."""
        whole, fall = max(abs(point.loss), self._first_loss - point.loss), point.loss - trial.loss
        is_late = min(self._last_fall, abs(fall / (ratio or 1))) < _LATE * whole
        if is_late and not 0 < fall < self._last_fall / 50:
            # Newton's method ends faster than this. It may be on a tail, where the loss cancels ever more.
            self.evaluator.noise = min(measure_noise(self.evaluator, point), _LATE**2 * whole)
            if fall > 0 and measure_noise(self.evaluator, trial) > min(fall / 10, _LATE**2 * whole):
                return point
        for _ in range(_MOST_DOUBLINGS if falls_short(ratio) else 0):
            further, slope = self.evaluator.at(2 * trial.x - point.x), trial.gradient.dot(point.x - trial.x)
            if further is None or not doubling_pays(point.loss - trial.loss, trial.loss - further.loss, slope):
                break
            trial = further
        self._last_fall = point.loss - trial.loss if fall > 0 else self._last_fall
        return self._with_the_same_hessian(point, trial) if ratio > GOOD else trial

    def _with_the_same_hessian(self, point: Point, trial: Point) -> Point:
        """A large one that is convex and has kept its promise preconditions quasi-Newton steps, which cost less."""
        count, evaluator = len(point.x), self.evaluator
        if count < _FEWEST_FOR_REUSE or evaluator.is_bounded or not isinstance(point.hessian, np.ndarray):
            return trial
        if (model := by_cholesky(point.hessian, point.gradient)) is None:
            return trial
        frame = Preconditioner(np.ones(count), np.ones(count, bool), scipy.linalg.lapack.dtrtri(model.root)[0])
        error, fall = self._error_at(point), point.loss - trial.loss
        for lower in quasi_newton(evaluator, trial, frame, None, memory=count):
            if not trial.loss - lower.loss < fall / _QUICK:  # It may be on a tail, which ends in noise.
                break
            trial, fall = lower, trial.loss - lower.loss
            if fall < error:
                break
        return trial

    def _has_collapsed(self, start: Point) -> bool:
        """Whether the curvature has grown without bound, as it does while a scale shrinks onto what it measures."""
        if start.hessian is None or self.point is start:
            return False
        return bool(self._scales.max() > abs(start.hessian.diagonal()).max() / self.evaluator.epsilon**1.5)

    def _is_stationary(self, point: Point, model: QuadraticModel, error: float) -> bool:
        """A scale that collapses makes any gain look like rounding, so each slope must be small on its own too."""
        if not model.gain <= error:
            return False
        noise = 10 * ROUNDING * self.evaluator.noise
        epsilon, hessian, loss = self.evaluator.epsilon, abs(point.hessian), abs(point.loss)
        fall, stiffness = self._first_loss - point.loss, hessian.diagonal().dot(point.x * point.x)
        if not is_resolved(epsilon, stiffness, max(fall, loss)) and (fall > 0 or loss > error):
            return False
        allowed = np.sqrt(2 * min(error, max(math.sqrt(epsilon) * max(loss, fall), noise)) * hessian.diagonal())
        allowed += ROUNDING * epsilon * hessian.dot(abs(point.x))
        return bool((abs(point.gradient) <= allowed)[self.evaluator.is_free(point)].all())

    def _is_as_low_as_can_be_told(self) -> bool:
        """No step gains anything. That is a minimum if the loss is itself the difference of large terms."""
        point = self.point
        if (model := self._model_at(point)) is None:
            return False
        worst = 10 * self.evaluator.epsilon * abs(point.hessian.diagonal()).dot(point.x * point.x)
        worst = max(worst, 10 * ROUNDING * self.evaluator.noise)
        # A minimum of zero at zero has no scale to compare with, and is approached until the loss underflows.
        has_underflowed = max(model.gain, abs(point.loss)) <= ROUNDING * float(self.evaluator.precision.tiny)
        return has_underflowed or self._is_stationary(point, model, worst)


class Newton(SolverOptimizer):
    r"""Newton's method with a trust region, for smooth losses on the full batch.

    Each iteration, which counts as an epoch, subtracts the :math:`\delta` that minimizes
    :math:`\delta^T |H| \delta / 2 - g^T \delta` within the region and the bounds. The Hessian :math:`H` is exact, and
    :math:`|H|` has the sizes of its eigenvalues. Lengths are scaled by its diagonal, so your own units do not matter.

    It has ``'converged'`` where a full step would gain less than the rounding error of the loss, and no direction of
    negative curvature leads further down. It has no options, and only :meth:`minimize` is available.

    Reference: J. Moré and D. Sorensen, "Computing a Trust Region Step", 1983.
    """

    solver = NewtonSolver
