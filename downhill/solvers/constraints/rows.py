"""The rows of a Lagrangian on the data at hand: their gaps and Jacobian, and the loss's derivatives among them."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.batches import Batches
from ..evaluator import Evaluator, Point
from ..linear.hessian import dense_hessian
from ..problem import MOST_FOR_A_MATRIX
from ..weight_function import WeightFunction
from .lagrangian import Lagrangian, Role

MOST_ENTRIES = 5 * 10**7  # Of the Jacobian. It then has 400 MB, and a step takes several.
_ROUNDING = 32  # The error of a gap, in epsilons of its terms.


class TooLarge(ValueError):
    """The matrices of the rows would not fit in memory."""


def require_room(count: int) -> None:
    if count > MOST_FOR_A_MATRIX:
        raise TooLarge(f"constraints take up to {MOST_FOR_A_MATRIX:,} values in the parameters, not {count:,}")


@dataclass
class Iterate:
    """The weights and the slacks, with the rows there."""

    x: np.ndarray
    gaps: np.ndarray
    jacobian: np.ndarray
    errors: np.ndarray  # Of the gaps, from rounding.
    violations: np.ndarray  # Signed. Zero for a kink, and for a constraint that holds to rounding.
    point: Point | None = None  # Of the loss itself, once it has been evaluated and if it is finite.

    @property
    def loss(self) -> float:
        return math.inf if self.point is None else self.point.monitors[0]


class RowEvaluator:
    def __init__(self, lagrangian: Lagrangian, evaluator: Evaluator) -> None:
        self.lagrangian, self.of_loss, self.count = lagrangian, evaluator, evaluator.weights.count
        self.evaluator = own = copy.copy(evaluator)
        own.problem, own.weights = lagrangian.problem, lagrangian.problem.weights
        own.is_of_squares, own.deadline = False, math.inf
        unbounded = np.full(own.weights.count - self.count, np.inf)
        own.low, own.high = np.concatenate([own.low, -unbounded]), np.concatenate([own.high, unbounded])
        self._jacobian: np.ndarray | None = None
        self.roles = self.blocks = np.zeros(0, int)  # Of each row.
        self.is_undefined = np.zeros(0, bool)  # The constraints that were not finite at the last point.
        self._ends: list[int] = []  # Of the kinks' blocks.

    def start_at(self, x: np.ndarray) -> Iterate | None:
        """From the weights alone."""
        evaluator, lagrangian, count = self.evaluator, self.lagrangian, self.evaluator.weights.count
        require_room(count)
        x = np.concatenate([x, np.zeros(count - self.count)]).clip(evaluator.low, evaluator.high)
        if count > self.count:
            self._tighten(x)
        if (found := self._call(lagrangian.gaps, x)) is None:
            return None
        lengths = np.array(found[:-2], int)
        if (rows := lengths.sum()) * count > MOST_ENTRIES:
            raise TooLarge(
                f"the rows of the constraints times the values in the parameters may be up to {MOST_ENTRIES:,}, "
                f"and these are {rows:,} times {count:,}"
            )
        self.blocks = np.repeat(np.arange(len(lengths)), lengths)
        self.roles = np.array([block.role for block in lagrangian.blocks])[self.blocks]
        self._ends = lengths.cumsum()[: len(lagrangian.kinks)].tolist()
        return self.at(x, x)

    def _call(self, function: WeightFunction, x: np.ndarray, *arguments: np.ndarray) -> list[Any] | None:
        return function(
            self.evaluator.next_batch() if self.lagrangian.rows_read_data else Batches([], 1), x, *arguments
        )

    def _tighten(self, x: np.ndarray, chosen: slice = slice(None)) -> None:
        """Give slacks the values that they stand for."""
        if found := self._call(self.lagrangian.tight_slacks, x):
            x[self.count :][chosen] = found[-1][chosen]

    def at(self, x: np.ndarray, origin: np.ndarray) -> Iterate | None:
        """After a step from ``origin``, whose rounding counts too. None if a constraint is not finite."""
        evaluator, lagrangian, roles = self.evaluator, self.lagrangian, self.roles
        x = evaluator.weights.rounded(x.clip(evaluator.low, evaluator.high))
        if lagrangian.slacks_of_loss:  # Or the model would promise what the loss has gained already.
            self._tighten(x, slice(lagrangian.slacks_of_loss))
        if not np.isfinite(x).all() or (found := self._call(lagrangian.gaps, x)) is None:
            return None
        gaps, sizes = found[-2:]
        if len(gaps) != len(roles):
            raise ValueError("the number of elements in a constraint must not depend on the parameters")
        is_absent = ~np.isfinite(gaps)  # As a missing value or an infinite limit is.
        self.is_undefined = is_absent & (roles >= Role.INEQUALITY) & ~((gaps < 0) & (roles == Role.INEQUALITY))
        if self.is_undefined.any():
            return None
        if (jacobian := self._jacobian) is None:
            if (found := self._call(lagrangian.jacobian, x, lagrangian.problem.identity)) is None:
                return None
            jacobian = found[-1].reshape(len(gaps), len(x))
            jacobian[~np.isfinite(jacobian) | is_absent[:, None]] = 0
            self._jacobian = jacobian if lagrangian.is_linear else None
        share, is_edge, slopes = _ROUNDING * evaluator.epsilon, roles == Role.EDGE, abs(jacobian)
        errors = share * (np.where(is_absent, 0, sizes) + slopes.dot(abs(x)))
        gaps = np.where(is_absent, np.where(gaps == np.inf, 1, -1), gaps + 2 * errors * is_edge)  # It must stay inside.
        errors += share * slopes.dot(abs(x - origin)) * ~is_edge
        violations = gaps * (np.where(roles == Role.EQUALITY, abs(gaps), gaps) > errors) * (roles != Role.KINK)
        return Iterate(x, gaps, jacobian, errors, violations * ~is_absent)

    def with_loss(self, iterate: Iterate) -> Iterate:
        iterate.point = iterate.point or self.of_loss.at(iterate.x[: self.count])
        return iterate

    def gradient(self, iterate: Iterate, multipliers: np.ndarray) -> Point | None:
        """Of the Lagrangian, with each kink on its present side. The evaluator stays so until the next call."""
        lagrangian = self.lagrangian
        for side, probe, gaps in zip(lagrangian.sides, lagrangian.probes, np.split(iterate.gaps, self._ends)):
            side.set_value(gaps.copy(), borrow=True)
            probe.set_value(np.zeros(len(gaps)), borrow=True)
        lagrangian.multipliers.set_value(np.array(multipliers, "float64"), borrow=True)
        return self.evaluator.gradient(iterate.x)

    def jumps(self, iterate: Iterate) -> np.ndarray:
        """For each row, after ``gradient``. It is positive for a convex kink, and zero for all but kinks."""
        jumps = np.zeros(len(iterate.gaps))
        if self._ends and (found := self.evaluator.call(self.lagrangian.jumps, iterate.x)):
            jumps[: self._ends[-1]] = found[-1]
        return np.where(np.isfinite(jumps), jumps, 0)

    def curved(self, iterate: Iterate, multipliers: np.ndarray) -> Point | None:
        """With the Hessian too, unless that is not finite."""
        if (point := self.gradient(iterate, multipliers)) is not None:
            point.hessian = dense_hessian(self.evaluator, point)
        return point
