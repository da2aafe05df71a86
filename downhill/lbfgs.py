"""Limited-memory BFGS over the compiled loss and gradient."""

from typing import Any

import numpy as np

from .base import Rule
from .solvers.landscape import Point
from .solvers.searching import RunLandscape, Searcher
from .symbolic.library import Variable
from .training.run import Run
from .updates import transforms
from .updates.options import check_range, count
from .util import shared_like


class LBFGS(Searcher):
    r"""SciPy's L-BFGS-B: a quasi-Newton method for smooth losses on the full batch.

    Each iteration, which counts as an epoch, searches along :math:`-B g`, where :math:`B` estimates the
    inverse Hessian from the latest changes in the parameters and the gradient. The search goes in rounds, each
    in units that it takes from the sizes of the weights or from the curvature of the loss, so your own units
    do not matter. It has ``'converged'`` where a Newton step would gain less than the rounding error of the
    loss, and has ``'stalled'`` if it can go no further before that. Only :meth:`minimize` is available.

    Options: ``lbfgs_memory=10`` (changes kept). To stop sooner: ``lbfgs_ftol=0`` (when that step would gain
    less than this fraction of the loss), ``lbfgs_gtol=0`` (when no element of the projected gradient is larger,
    in your own units).

    Reference: R. Byrd, P. Lu, J. Nocedal and C. Zhu, "A Limited Memory Algorithm for Bound Constrained
    Optimization", 1995.
    """

    _name = "lbfgs"

    def _prepare(self, *, lbfgs_memory: int = 10, lbfgs_ftol: float = 0, lbfgs_gtol: float = 0, **kwargs: Any) -> None:
        check_range("lbfgs_ftol", lbfgs_ftol, 0, 1)
        check_range("lbfgs_gtol", lbfgs_gtol, 0)
        self._settings = count("lbfgs_memory", lbfgs_memory, 1), max(0, lbfgs_ftol), max(0, lbfgs_gtol)
        self._gradients: tuple[Variable, ...] = ()
        super()._prepare(**kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        self._gradients += (shared_like(param, "gradient"),)
        yield self._gradients[-1], grad

    def _landscape(self, run: Run) -> RunLandscape:
        return _Slopes(run, self._limits, list(self._gradients))

    def _converges(self, landscape: RunLandscape, start: Point) -> bool:
        from .solvers.lbfgs import LBFGSSolver, Settings  # Imports scipy.optimize, which is slow.

        return LBFGSSolver(landscape, start, Settings(*self._settings)).converges()


class _Slopes(RunLandscape):
    def __init__(self, run: Run, limits: transforms.Bounds, gradients: list[Variable]) -> None:
        super().__init__(run, limits)
        self._gradients = gradients

    def _point(self, x: np.ndarray, monitors: np.ndarray) -> Point:
        return Point(x, float(monitors[0, 0]), self._weights.read(self._gradients), monitors)
