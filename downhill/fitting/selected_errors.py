"""Standard errors from the selected inverse of a sparse matrix, which has the variances but not the covariance."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from ..solvers.evaluator import Evaluator, Point
from ..solvers.linear.choice import hessian_at
from ..solvers.linear.sparse import LEAST_SHIFT
from ..solvers.run_off import run_off
from ..solvers.sparse.ldl import SparseLDL, is_affordable
from ..solvers.sparse.patterns import Pattern, filled, quadratic_forms, symmetric
from ..solvers.sparse.structure import SparseMatrix
from ..symbolic.analysis.sparsity import NotSparse, products
from . import covariance
from .covariance import marked

_MOST_EXAMINED = 200  # Of the weights that may have run off. Each takes a few evaluations.


@dataclass
class SparseInverse:
    """Of the ``free`` part of a matrix with ``shifts`` on its diagonal, and zero elsewhere."""

    matrix: scipy.sparse.csr_matrix
    ldl: SparseLDL
    shifts: np.ndarray
    free: np.ndarray

    def is_definite(self) -> bool:
        return bool((self.ldl.factor(self.matrix, self.shifts, self.free) > 0).all())

    def solver(self) -> Callable[[np.ndarray], np.ndarray]:
        """It holds until the next factorization."""
        self.is_definite()
        return lambda vector: self.ldl.solve(vector * self.free)

    def diagonal(self) -> np.ndarray | None:
        return self.ldl.inverse_diagonal() * self.free if self.is_definite() else None

    def covering(self, rows: scipy.sparse.csr_matrix) -> "SparseInverse":
        """The same, with an entry for any two weights that share one of these rows. It may raise ``NotSparse``."""
        own: Pattern = filled(rows, np.ones(rows.nnz, bool))
        if (pattern := symmetric(self.ldl.pattern + products(own, own))).nnz == self.matrix.nnz:
            return self
        if not is_affordable(pattern):
            raise NotSparse
        matrix = self.matrix + filled(pattern, np.full(pattern.nnz, 5e-324))  # SciPy would drop zeros.
        return dataclasses.replace(self, matrix=matrix, ldl=SparseLDL(pattern))


@dataclass
class SelectedSpread:
    """The covariance is ``scale`` times the ``inverse``. Without that, only its diagonal is known."""

    diagonal: np.ndarray
    rank: int
    reasons: dict[int, str]
    inverse: SparseInverse | None = None
    scale: float = 1
    # With random effects the inverse is theirs alone. Which weights they are; and a root and blind columns to add.
    random: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def covariance(self) -> None:
        return None

    def variances(self) -> np.ndarray:
        found = self.diagonal.copy()
        found[list(self.reasons)] = np.nan
        return found

    def scaled(self, variance: float) -> "SelectedSpread":
        return dataclasses.replace(self, diagonal=self.diagonal * variance, scale=self.scale * variance)

    def variances_of(self, jacobian: scipy.sparse.csr_matrix) -> np.ndarray:
        """The delta method, for values with these derivatives. It may raise ``NotSparse``."""
        apart = jacobian.multiply(jacobian) @ self.variances()
        if np.diff(jacobian.indptr).max(initial=0) <= 1:
            return apart
        if self.inverse is None:
            raise NotSparse
        own = jacobian if self.random is None else jacobian[:, self.random[0]]
        (inverse := self.inverse.covering(own)).is_definite()
        forms = quadratic_forms(own, inverse.ldl.selected_inverse())
        forms += 0 if self.random is None else np.square(jacobian @ self.random[1]).sum(axis=1)
        return np.where(np.isnan(apart), np.nan, self.scale * forms)


AnySpread = covariance.Spread | SelectedSpread


def unknown(count: int, reason: str) -> SelectedSpread:
    return SelectedSpread(np.zeros(count), 0, dict.fromkeys(range(count), reason))


def inverse_gauss_newton(evaluator: Evaluator, point: Point) -> SelectedSpread:
    is_held, (error, is_idle) = evaluator.is_on_bound(point), covariance.idle_in_squares(evaluator, point)
    spread = inverse_over(point.hessian, ~(is_held | is_idle), LEAST_SHIFT * evaluator.epsilon)
    if spread.inverse is not None and point.gradient.dot(spread.inverse.solver()(point.gradient)) / 2 > error:
        return unknown(len(point.x), covariance.NOT_LINEAR)
    spread.reasons |= marked(is_idle, covariance.NO_EFFECT) | marked(is_held, covariance.ON_BOUND)
    return spread


def inverse_hessian(evaluator: Evaluator, point: Point) -> SelectedSpread:
    """Weights along which the loss is not quadratic are taken as fixed."""
    point.hessian = hessian_at(evaluator, point)
    if point.hessian is None:
        return unknown(len(point.x), covariance.NO_HESSIAN)
    is_held, is_idle = evaluator.is_on_bound(point), point.hessian.diagonal() <= 0
    is_odd = ~_are_quadratic(evaluator, point, ~(is_held | is_idle))
    is_gone = run_off(evaluator, point, np.flatnonzero(is_odd & ~is_held)[:_MOST_EXAMINED])
    # Along a curved ridge, what is left of the gradient gives the Hessian a little curvature.
    spread = inverse_over(point.hessian, ~(is_odd | is_gone), evaluator.epsilon**0.7)
    spread.reasons |= marked(is_odd, covariance.NOT_QUADRATIC) | marked(is_idle, covariance.NO_EFFECT)
    spread.reasons |= marked(is_gone, covariance.RUN_OFF) | marked(is_held, covariance.ON_BOUND)
    return spread


def inverse_over(matrix: SparseMatrix, free: np.ndarray, least: float) -> SelectedSpread:
    """A weight is not identified if adding ``least`` times the diagonal changes its variance."""
    curvatures = matrix.diagonal()

    def shifted(shift: float) -> SparseInverse:
        return SparseInverse(matrix, matrix.structure.ldl, shift * curvatures, free)

    if (plain := shifted(0).diagonal()) is not None and least * plain.dot(curvatures) < 1e-3:
        return SelectedSpread(plain, int(free.sum()), {}, shifted(0))
    for shift in least * 10.0 ** np.arange(5):
        if shifted(shift / 2).is_definite():
            near, far = shifted(shift).diagonal(), shifted(4 * shift).diagonal()
            assert near is not None and far is not None
            slope, reasons = (near - far) / 3, marked(near > 1.01 * far, covariance.UNIDENTIFIED)
            blind = round(4 * shift * slope.dot(curvatures)) if reasons else 0
            return SelectedSpread(near + slope, int(free.sum()) - blind, reasons, shifted(shift))
    return unknown(len(free), covariance.NOT_QUADRATIC)


def _are_quadratic(evaluator: Evaluator, point: Point, chosen: np.ndarray) -> np.ndarray:
    """Whether each one's curvature holds as far as the loss can hide a move. Those of one colour do not meet."""
    curvatures, colouring, found = point.hessian.diagonal(), point.hessian.structure.colouring, chosen.copy()
    length = 3 * math.sqrt(evaluator.rounding_error(point.loss, abs(curvatures).dot(point.x * point.x)))
    for colour in range(colouring.count if length else 0):
        for side in (1, -1):
            x = evaluator.weights.rounded(point.x + side * length / np.sqrt(np.where(chosen, curvatures, 1)))
            is_moved = chosen & (colouring.colours == colour) & (x >= evaluator.low) & (x <= evaluator.high)
            if is_moved.any():
                probe = evaluator.gradient(np.where(is_moved, x, point.x))
                bends = np.nan if probe is None else (probe.gradient - point.gradient) / (x - point.x)
                found &= ~is_moved | (abs(bends / curvatures - 1) < covariance.AGREEMENT)
    return found
