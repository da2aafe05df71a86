"""A dense quadratic model, held as a square root of its matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from ..formulas import MOST_DAMPINGS, OVERSHOOT, least_damping, next_damping

LEAST_PIVOT = 1e-7  # Of the scaled matrix. Below it, a Cholesky factor has lost too many digits.
LEAST_EIGENVALUE = 1e-14
_MOST_FOR_AN_SVD = 100

Solve = Callable[[np.ndarray], np.ndarray]  # Times the inverse of a matrix.


@dataclass(slots=True)
class DenseModel:
    """Subtracting a step changes the loss by ``|root @ (newton - step)|**2 / 2 - gain``."""

    root: np.ndarray
    newton: np.ndarray
    gain: float
    is_singular: bool = False
    way_down: np.ndarray | None = None

    def fall(self, step: np.ndarray) -> float:
        change = self.root.dot(step)
        return float(change.dot(self.root.dot(self.newton) - change / 2))

    def damped(self, units: np.ndarray, radius: float, loose: np.ndarray, step: np.ndarray) -> np.ndarray:
        if loose.all():
            return _damped_step(self.root / units, self.root.dot(self.newton), radius) / units
        step = step * ~loose
        target = self.root.dot(self.newton - step)
        step[loose] = _damped_step(self.root[:, loose] / units[loose], target, radius) / units[loose]
        return step

    def among_all(self, free: np.ndarray) -> "DenseModel":
        """From the model of the ``free`` weights alone."""
        root, newton, way_down = np.zeros((len(free),) * 2), np.zeros(len(free)), None
        root[np.ix_(free, free)], newton[free] = self.root, self.newton
        if self.way_down is not None:
            way_down = np.zeros(len(free))
            way_down[free] = self.way_down
        return DenseModel(root, newton, self.gain, self.is_singular, way_down)


def by_cholesky(hessian: np.ndarray, gradient: np.ndarray) -> DenseModel | None:
    """With a triangular root; or None if that would not be accurate."""
    if not len(gradient):
        return DenseModel(hessian, gradient, 0)
    lapack = scipy.linalg.lapack
    root, failed = lapack.dpotrf(hessian)
    if failed:
        return None
    for pivot, whole in zip(root.diagonal().tolist(), hessian.diagonal().tolist()):  # Quicker than NumPy for few.
        if pivot * pivot < LEAST_PIVOT * whole:
            return None
    newton = lapack.dpotrs(root, gradient)[0]
    return DenseModel(root, newton, float(gradient.dot(newton)) / 2)


def shortened(solver: Callable[[float], Solve | None], slope: np.ndarray, radius: float) -> np.ndarray:
    """Moré's iteration for the step of about ``radius`` or less. ``solver`` factors the matrix plus a damping."""
    damping, step = 0.0, slope
    for _ in range(20):
        if (solve := solver(damping)) is None:
            damping = max(100 * damping, LEAST_EIGENVALUE)
            continue
        step = solve(slope)
        if not (length := math.sqrt(step.dot(step))) > 1.25 * radius:
            return step
        damping = next_damping(damping, length, radius, step.dot(solve(step)))
    return step * (radius / math.sqrt(step.dot(step)))


def _cholesky_solver(matrix: np.ndarray, damping: float) -> Solve | None:
    root, failed = scipy.linalg.lapack.dpotrf(matrix + damping * np.eye(len(matrix)))
    return None if failed else lambda vector: scipy.linalg.lapack.dpotrs(root, vector)[0]


def _damped_step(root: np.ndarray, target: np.ndarray, radius: float) -> np.ndarray:
    """The step of about ``radius`` or less that brings ``root @ step`` nearest to ``target``."""
    if root.shape[1] > _MOST_FOR_AN_SVD and by_cholesky(matrix := root.T @ root, slope := target.dot(root)):
        return shortened(lambda damping: _cholesky_solver(matrix, damping), slope, radius)
    left, values, directions, _ = scipy.linalg.lapack.dgesdd(root, full_matrices=False)
    slopes, curvatures = values * target.dot(left), values * values
    least = least_damping(math.sqrt(slopes.dot(slopes)), curvatures.sum(), radius)
    damping = max(least, LEAST_EIGENVALUE**2 * curvatures[0], 1e-300)
    for _ in range(MOST_DAMPINGS):
        damped = curvatures + damping
        step = slopes / damped
        if not (length := math.sqrt(step.dot(step))) > OVERSHOOT * radius:
            break
        damping = next_damping(damping, length, radius, step.dot(step / damped))
    return step.dot(directions)
