"""Levenberg-Marquardt: the trust region on the Gauss-Newton model of a sum of squares."""

import math

import numpy as np

from .evaluator import Point
from .formulas import GOOD, first_radius_for_squares
from .lbfgs_rounds import FALLBACK, LBFGSRounds
from .linear.choice import gauss_newton_model
from .linear.model import QuadraticModel
from .linear.sparse import SparseModel
from .optimizer import SolverOptimizer
from .solver import Steps, Verdict
from .trust_region import Descent, TrustRegion

_NUDGE = 0.01  # Of the weights' sizes.


class LMSolver(TrustRegion):
    name, needs_squares = "lm", True

    def search(self) -> Steps:
        is_stationary = yield from self._descend(start := self.point)
        if is_stationary and self.is_singular and self._is_as_singular_elsewhere(start):
            return Verdict.CONVERGED
        if self.is_singular or not is_stationary:
            is_stationary = yield from self._descend_otherwise(start, is_stationary)
        if self.is_singular and self.point.loss > self._error_at(self.point):
            is_stationary = yield from self._descend_from_nearby(is_stationary)
        if not self.point.hessian.diagonal().any():  # Nothing has any effect here.
            is_stationary = self.point.loss == 0
        elif not (is_stationary or self._is_creeping):
            # The model leaves out the curvature of the residuals, which may be all that there is at a minimum.
            verdict = yield from self.hand_over(LBFGSRounds(self.evaluator, self.point, FALLBACK))
            is_stationary = (yield from self._descend(self.point)) or verdict is Verdict.CONVERGED
        return Verdict.CONVERGED if is_stationary else Verdict.STALLED

    def _nudged(self) -> Point | None:
        x = self.point.x
        return self.evaluator.at(x + _NUDGE * np.where(x, x, 1) * np.random.default_rng(0).normal(size=len(x)))

    def _is_as_singular_elsewhere(self, start: Point) -> bool:
        """Then it is the model's own freedom, as of a scene's frame, and no reason to search a large problem again."""
        if isinstance(self.point.hessian, np.ndarray) or not self.point.hessian.diagonal().any():
            return False
        if (nudged := self._nudged()) is None:
            return False
        models = [each for each in map(self._model_at, (self.point, start, nudged)) if isinstance(each, SparseModel)]
        return models[0].nullity == min(each.nullity for each in models)

    def _descend_from_nearby(self, is_stationary: bool) -> Descent:
        """Steps keep the symmetry of a start, such as two equal terms or a product of zeros, and end on a saddle."""
        if (nudged := self._nudged()) is None:
            return is_stationary
        return (yield from self._descend_again(nudged, is_stationary))

    def _model_at(self, point: Point) -> QuadraticModel:
        return gauss_newton_model(self.evaluator, point)

    def _scales_at(self, point: Point) -> np.ndarray:
        return point.hessian.diagonal()

    def _first_radius(self, point: Point, model: QuadraticModel) -> float:
        return first_radius_for_squares(math.sqrt(self._scales.dot(point.x * point.x)), point.loss)

    def _improved(self, point: Point, trial: Point, length: float, ratio: float) -> Point:
        """A straight step runs up the side of a curved valley, and a shorter one from there leads back down."""
        if ratio >= GOOD:
            return trial
        step, _, _ = self._step(trial, self._model_at(trial), length / 2)
        other = self.evaluator.at(trial.x - step)
        return other if other is not None and other.loss < trial.loss else trial


class LM(SolverOptimizer):
    r"""Levenberg-Marquardt with a trust region, for a loss that is a sum or a mean of squares.

    It finds the residuals :math:`r` in the loss, which may have weights and squared penalties, and refuses any other
    term. Each iteration, which counts as an epoch, subtracts the :math:`\delta` that minimizes
    :math:`\|J \delta - r\|` within the region and the bounds. The Jacobian :math:`J` is exact, and only its sums over
    rows are kept. Lengths are scaled by its columns, so your own units do not matter.

    It has ``'converged'`` where a full step would gain less than the rounding error of the loss. Where no step gains
    what it should, :class:`~downhill.lbfgs.LBFGS` goes on from there and gives the verdict. It has no options, and
    only :meth:`minimize` is available.

    Reference: J. Moré, "The Levenberg-Marquardt Algorithm: Implementation and Theory", 1978.
    """

    solver = LMSolver
