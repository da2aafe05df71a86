"""L-BFGS as a solver: its rounds, and a verdict that second derivatives confirm."""

import math
from typing import Any

import numpy as np

from ..updates.options import check_range, count
from .evaluator import Evaluator, Point
from .lbfgs_rounds import LBFGSRounds, Settings
from .linear.choice import negative_curvature
from .newton import NewtonSolver
from .optimizer import SolverOptimizer
from .problem import MOST_FOR_DENSE_STEPS
from .solver import Solver, Steps, Verdict

_CLEARLY_CONVEX = 1e-4  # The least eigenvalue of a scaled Hessian that differences can vouch for.


class LBFGSSolver(LBFGSRounds):
    name = "lbfgs"

    def __init__(self, evaluator: Evaluator, start: Point, settings: Settings | None = None) -> None:
        super().__init__(evaluator, start, settings or Settings())

    def search(self) -> Steps:
        """First derivatives cannot tell a minimum from a saddle, or from a valley that falls too slowly to show."""
        verdict = yield from super().search()
        stops_sooner = self._settings.ftol or self._settings.gtol
        if stops_sooner or self._is_clearly_convex():
            return verdict
        if len(self.point.x) > MOST_FOR_DENSE_STEPS and not (verdict is Verdict.CONVERGED and self._is_on_a_saddle()):
            return verdict
        has_matrix = self.curvature is not None and self.curvature.matrix is not None
        if verdict is Verdict.STALLED and not has_matrix:
            return verdict
        level = self.point.loss - math.sqrt(self.evaluator.epsilon) * abs(self.point.loss)
        second_opinion = yield from self.hand_over(NewtonSolver(self.evaluator, self.point))
        return second_opinion if verdict is Verdict.CONVERGED or self.point.loss < level else verdict

    def _is_on_a_saddle(self) -> bool:
        return negative_curvature(self.evaluator, self.point) is not None

    def _is_clearly_convex(self) -> bool:
        if self.curvature is None or (matrix := self.curvature.matrix) is None:
            return False
        inside = ~self.evaluator.is_on_bound(self.point)
        return np.linalg.eigvalsh((matrix + matrix.T)[np.ix_(inside, inside)] / 2).min(initial=1) > _CLEARLY_CONVEX


class LBFGS(SolverOptimizer):
    r"""Limited-memory BFGS: a quasi-Newton method for smooth losses on the full batch.

    Each iteration, which counts as an epoch, searches along :math:`-B g`, where :math:`B` estimates the
    inverse Hessian from the latest changes in the parameters and the gradient. The search goes in rounds, each
    in units that it takes from the sizes of the weights or from the curvature of the loss, so your own units
    do not matter. It has ``'converged'`` where a Newton step would gain less than the rounding error of the
    loss, and has ``'stalled'`` if it can go no further before that. Only :meth:`minimize` is available.

    Options: ``lbfgs_memory=10`` (changes kept). To stop sooner: ``lbfgs_ftol=0`` (when that step would gain
    less than this fraction of the loss), ``lbfgs_gtol=0`` (when no element of the projected gradient is larger,
    in your own units).

    Reference: J. Nocedal, "Updating Quasi-Newton Matrices with Limited Storage", 1980.
    """

    solver = LBFGSSolver

    def _prepare(self, *, lbfgs_memory: int = 10, lbfgs_ftol: float = 0, lbfgs_gtol: float = 0, **kwargs: Any) -> None:
        check_range("lbfgs_ftol", lbfgs_ftol, 0, 1)
        check_range("lbfgs_gtol", lbfgs_gtol, 0)
        self._settings = Settings(count("lbfgs_memory", lbfgs_memory, 1), max(0, lbfgs_ftol), max(0, lbfgs_gtol))
        super()._prepare(**kwargs)

    def _new_solver(self, evaluator: Evaluator, start: Point) -> Solver:
        return LBFGSSolver(evaluator, start, self._settings)
