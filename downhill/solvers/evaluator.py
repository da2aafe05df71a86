"""The evaluator: all that a solver knows of the loss, its derivatives, its data and its bounds."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ..data.batches import Batches, FullBatch
from ..symbolic.analysis.squares import NotSquares
from ..updates import transforms
from .formulas import ROUNDING, rounding_error
from .problem import MOST_WITHOUT_STRUCTURE, Problem
from .sparse.patterns import gram
from .sparse.structure import Structure
from .weight_function import WeightFunction


@dataclass(slots=True)
class Point:
    """All weights in one vector, with a finite loss and gradient there."""

    x: np.ndarray
    loss: float  # For least squares, the total of the squares alone.
    gradient: np.ndarray
    monitors: Sequence[float]  # The loss as it was written comes first.
    count: float  # For least squares, of the residuals that are observations. Else the divisor of a mean, or 1.
    hessian: Any = None  # For least squares, Gauss and Newton's.


class Evaluator:
    """It never changes the parameters. ``next_batch`` gives the data for each evaluation.

    From its ``deadline`` on it finds no point finite, so that a solver soon comes to an end.
    """

    def __init__(
        self,
        problem: Problem,
        next_batch: Callable[[], Batches | FullBatch],
        limits: transforms.Bounds,
        has_natural_units: bool,
    ) -> None:
        self.problem, self.next_batch, self.weights = problem, next_batch, problem.weights
        self.precision, self.epsilon = problem.precision, problem.epsilon
        self.is_bounded = bool(limits)
        self.low, self.high = problem.weights.sides(limits) if limits else problem.no_bounds
        self.has_natural_units = has_natural_units  # As logarithms and log-odds have, whose sizes say nothing.
        self.deadline = math.inf
        self.noise = 0.0  # Of the loss where a solver last measured it.
        self.has_met_wall = False  # Whether a point has not been finite.
        self.is_of_squares = False
        self._weighted = 0.0  # The squares that have had a weight.

    def of_squares(self) -> "Evaluator":
        """The same, but its points are those of the squares in the loss."""
        other = copy.copy(self)
        other.is_of_squares = True
        return other

    def holding(self, chosen: np.ndarray, x: np.ndarray) -> "Evaluator":
        """The same, with the ``chosen`` weights fixed at their values in ``x``."""
        other = copy.copy(self)
        other.low, other.high, other.is_bounded = np.where(chosen, x, self.low), np.where(chosen, x, self.high), True
        return other

    def is_late(self) -> bool:
        return self.deadline < math.inf and perf_counter() >= self.deadline

    def call(self, function: WeightFunction, x: np.ndarray, *arguments: np.ndarray) -> list[Any] | None:
        return None if self.is_late() else function(self.next_batch(), x, *arguments)

    def at(self, x: np.ndarray) -> Point | None:
        """The nearest point to ``x`` that is allowed, or None if the loss or the gradient is not finite there."""
        x = self.weights.rounded(x.clip(self.low, self.high) if self.is_bounded else x)
        point = self.gauss_newton(x) if self.is_of_squares else self.gradient(x)
        if point is None:
            self.has_met_wall = True
        return point

    def gradient(self, x: np.ndarray) -> Point | None:
        """The point at ``x`` itself, whatever the bounds."""
        problem = self.problem
        if (found := self.call(problem.gradient, x)) is None or not math.isfinite(found[2]):
            return None
        size, divisor, *monitors, gradient = found
        if math.isfinite(size):
            return Point(x, monitors[0], gradient, monitors, divisor)
        return self.gradient(x) if problem.become_careful() else None

    def gauss_newton(self, x: np.ndarray, basis: np.ndarray | None = None) -> Point | None:
        """With derivatives along the columns of ``basis``, on which each row is projected before it is summed.

        Without one they are along the weights, and the matrix is sparse if it can be.
        """
        problem = self.problem
        if basis is None and len(x) > MOST_WITHOUT_STRUCTURE and (structure := self.structure(of_squares=True)):
            found = self._sparse_gauss_newton(x, structure)
        else:
            found = self.call(problem.gauss_newton, x, problem.identity if basis is None else basis)
        if found is None:
            return None
        size, total, count, weighted, negatives, *monitors, gradient, hessian = found
        if negatives and not self._weighted:
            raise NotSquares(f"{negatives:,.0f} of its squares are subtracted or have negative weights")
        # Where NaN is masked, a step that makes the model NaN would seem to fit those rows perfectly.
        if negatives or weighted < self._weighted or not math.isfinite(size + monitors[0]):
            return None
        self._weighted = weighted
        return Point(x, total, gradient, monitors, count, hessian)

    def structure(self, of_squares: bool) -> Structure | None:
        is_large = self.weights.count > MOST_WITHOUT_STRUCTURE
        return self.problem.structure(self.next_batch(), of_squares) if is_large else None

    def has_matrix(self, of_squares: bool) -> bool:
        """Whether the curvature is cheap to hold as a matrix, dense or sparse."""
        return self.problem.suits_dense_steps or self.structure(of_squares) is not None

    def _sparse_gauss_newton(self, x: np.ndarray, structure: Structure) -> list[Any] | None:
        colouring, found = structure.colouring, list[Any]()
        function = self.problem.jacobian_products(colouring.pattern.shape[0], colouring.width)

        def products(directions: np.ndarray) -> np.ndarray | None:
            found[:] = self.call(function, x, directions) or ()
            return found[-1] if found else None

        if (jacobian := colouring.matrix(products)) is None:
            return None
        size, *numbers, residuals, _ = found
        hessian = gram(jacobian, structure.pattern)
        hessian.data *= 2
        return [size + hessian.data.sum(), *numbers, 2 * (residuals @ jacobian), structure.own(hessian)]

    def hessian_products(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray | None:
        """The exact Hessian times each column, or None if that is not finite. It may raise ``NoJacobian``."""
        problem, (count, wanted) = self.problem, directions.shape
        width, blocks = problem.width_for(wanted), [directions[:, :0]]
        for first in range(0, wanted, width):
            block = directions[:, first : first + width]
            padded = block if block.shape[1] == width else np.c_[block, np.zeros((count, width - block.shape[1]))]
            if (found := self.call(problem.hessian_products(width), x, padded)) is None:
                return None
            if not math.isfinite(found[0]):
                return self.hessian_products(x, directions) if problem.become_careful() else None
            blocks.append(found[-1][:, : block.shape[1]])
        return blocks[1] if len(blocks) == 2 else np.concatenate(blocks, axis=1)

    def is_free(self, point: Point) -> np.ndarray:
        """Which weights are not held by a bound."""
        x, gradient = point.x, point.gradient
        return ~(((x <= self.low) & (gradient >= 0)) | ((x >= self.high) & (gradient <= 0)))

    def is_on_bound(self, point: Point) -> np.ndarray:
        return (point.x <= self.low) | (point.x >= self.high)

    def rounding_error(self, loss: float, stiffness: float) -> float:
        """Of a sum of squared differences. ``stiffness`` is what changing each weight by its whole size would add."""
        return max(rounding_error(self.epsilon, loss, stiffness), ROUNDING * self.noise)
