"""The local model of a constrained or kinked loss: quadratic, with linear rows, in a box-shaped trust region."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from ..evaluator import Point
from ..linear.dense import by_cholesky
from ..linear.hessian import eigensystem
from .lagrangian import Role
from .matrix import split_space
from .quadratic_program import Rows, Solution, solve_program
from .rows import Iterate, RowEvaluator

_NOISE = 1e-13  # Of a step or a matrix whose elements are at most one.
_MOST_CORRECTIONS = 60


class Step(NamedTuple):
    solution: Solution
    box: np.ndarray  # How far each weight could move.
    end: np.ndarray
    gain: float  # What the model expects it to take off the loss.
    slopes: np.ndarray  # Of the model's Lagrangian at the end. Only the box or a bound makes them other than zero.
    is_cut: bool  # By the trust region.

    @property
    def length(self) -> float:
        return float(abs(self.solution.step).max())


class Model:
    """Its ``gradient`` has each convex kink on its lower side, and ``jumps`` are what the upper sides add."""

    def __init__(self, rows: RowEvaluator, here: Iterate, last: Solution | None, uses_loss: bool = True) -> None:
        self.rows, self.here, self.guess, count = rows, here, last, len(here.x)
        self.gradient, self.hessian, nothing = np.zeros(count), np.zeros((count, count)), np.zeros(len(here.gaps))
        self.is_known = uses_loss and (point := rows.gradient(here, nothing)) is not None
        self.signed_jumps = rows.jumps(here) if self.is_known else nothing
        self.jumps, is_kink = self.signed_jumps.clip(0), rows.roles == Role.KINK
        self.least, self.most = np.where(rows.roles == Role.EQUALITY, -np.inf, 0), np.where(is_kink, self.jumps, np.inf)
        if self.is_known and point is not None:
            self.gradient = point.gradient - (self.jumps * (here.gaps > 0)).dot(here.jacobian)
        self.root = self.hessian[:0]
        self._curved: Point | None = None  # Of the Lagrangian, if the Hessian is its own.

    def present_sides(self) -> Solution:
        """As a first guess: what is active now stays so."""
        here, evaluator = self.here, self.rows.evaluator
        sides = np.where(abs(here.gaps) <= here.errors, 0, np.where(here.gaps > 0, 1, -1))
        walls = (here.x >= evaluator.high) * 1 - (here.x <= evaluator.low)
        return Solution(0 * here.x, self.jumps / 2, sides, walls)

    def multipliers_of(self, solution: Solution | None) -> np.ndarray:
        """For the Lagrangian, whose kinks have the slopes of their present sides already."""
        if solution is None:
            return 0 * self.jumps
        slopes = solution.multipliers.clip(self.least, self.most) - self.jumps * (self.here.gaps > 0)
        return np.where(solution.sides == 0, slopes, 0)

    def take_curvature(self, solution: Solution | None) -> None:
        """That of the Lagrangian, with the multipliers of an earlier solution."""
        curved = self.rows.curved(self.here, self.multipliers_of(solution)) if self.is_known else None
        if curved is not None and curved.hessian is not None:
            self.hessian, self._curved = curved.hessian, curved

    def take_gauss_newton(self, squares: Point) -> None:
        """The loss may be a function of its total of squares, so the gradients give the factor between them."""
        slopes = self.gradient + (self.jumps * (self.here.gaps > 0)).dot(self.here.jacobian)
        units, count = np.nan_to_num(squares.hessian.diagonal() ** -0.5, posinf=0), self.rows.count
        if size := abs(squares.gradient).dot(units):
            self.hessian[:count, :count] = abs(slopes[:count]).dot(units) / size * squares.hessian

    def active_rows(self, solution: Solution, units: np.ndarray) -> np.ndarray:
        """With those of the bounds, over weights in ``units``, and each of length one."""
        evaluator, x = self.rows.evaluator, self.here.x
        is_held = (solution.walls != 0) & ((x <= evaluator.low) | (x >= evaluator.high))
        found = self.here.jacobian[solution.sides == 0] * units
        found = np.concatenate([found, np.eye(len(x))[is_held | (evaluator.low == evaluator.high)]])
        return found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-300)

    def convexify(self, units: np.ndarray) -> None:
        """Negative curvature counts by its size; but along the active rows, a positive one stays as it is."""
        if (root := self._accurate_root()) is None and (root := root_if_convex(self.hessian)) is None:
            matrix, bases = self.hessian * units * units[:, None], [np.eye(len(units))]
            if self.guess is not None and len(active := self.active_rows(self.guess, units)):
                *_, across, along = split_space(active, 1e-10)
                bases = [across.T, along]
            systems = [(basis, *np.linalg.eigh(basis.T @ matrix @ basis)) for basis in bases]
            root = np.concatenate([(basis @ turn * np.sqrt(abs(bends))).T for basis, bends, turn in systems]) / units
        self.root = root

    def _accurate_root(self) -> np.ndarray | None:
        """From a second pass, if the Hessian is convex but has lost digits among the weights that can move."""
        if self._curved is None or self.guess is None:
            return None
        active = self.here.jacobian[self.guess.sides == 0] != 0
        is_curved = self.hessian.any(axis=0)
        free = is_curved & (self.guess.walls == 0) & ~active[active.sum(axis=1) == 1].any(axis=0)
        if by_cholesky(self.hessian[np.ix_(free, free)], self.gradient[free]):
            return None
        _, _, curvatures, coordinates = eigensystem(self.rows.evaluator, self._curved, is_curved)
        if curvatures.min() < 0:
            return None
        root = np.zeros((len(curvatures), len(free)))
        root[:, is_curved] = np.sqrt(curvatures)[:, None] * coordinates
        return root[curvatures > 0]

    def step(self, box: np.ndarray) -> Step:
        return self.step_for(self.here, box, self.gradient, self.root, self.least, self.most, self.guess)

    def step_for(
        self,
        here: Iterate,
        box: np.ndarray,
        gradient: np.ndarray,
        root: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
        guess: Solution | None,
    ) -> Step:
        """The solution of a quadratic program on the rows at ``here``. Its gain is still that of this model."""
        evaluator, x = self.rows.evaluator, here.x
        used = box * (evaluator.low < evaluator.high)
        low, high = (
            np.where(used > 0, (each - x) / box, side) for each, side in ((evaluator.low, -1), (evaluator.high, 1))
        )
        rows = Rows(here.gaps, here.jacobian * used, least, most, here.errors)
        solution = solve_program(gradient * used, root * used, rows, low.clip(-1), high.clip(max=1), guess)
        z, walls = solution.step, solution.walls
        end = np.where(z <= low, evaluator.low, np.where(z >= high, evaluator.high, x + z * used))
        is_tied = here.jacobian[solution.sides == 0].any(axis=0)
        end[is_tied & (abs(end) <= _NOISE * abs(z).max() * box)] = 0  # What is left of a cancellation.
        move = z * used
        crossings = (here.gaps + here.jacobian.dot(move)).clip(0) - here.gaps.clip(0)
        gain = -self.gradient.dot(move) - np.square(self.root.dot(move)).sum() / 2 - self.jumps.dot(crossings)
        slopes = gradient + root.dot(move).dot(root) + solution.multipliers.dot(here.jacobian)
        is_cut = (((walls < 0) & (low < -1)) | ((walls > 0) & (high > 1))).any()
        return Step(solution, box, end, float(gain), slopes, bool(is_cut))

    def corrected(self, step: Step) -> Iterate | None:
        """The end of a step, brought back by Newton's method to the rows that it was to keep. None if infeasible."""
        rows, here, evaluator = self.rows, self.here, self.rows.evaluator
        is_active, trial, before = step.solution.sides == 0, rows.at(step.end, here.x), math.inf
        is_used, is_held = (
            is_active | (rows.roles != Role.KINK),
            (step.end <= evaluator.low) | (step.end >= evaluator.high),
        )
        least, most, multipliers = (
            np.where(is_used, self.least, 0),
            np.where(is_used, self.most, 0),
            step.solution.multipliers * is_active,
        )
        guess = step.solution._replace(walls=step.solution.walls * is_held, multipliers=multipliers)
        reach = np.maximum(abs(here.jacobian).dot(step.box), 1e-300)
        for _ in range(_MOST_CORRECTIONS):
            if trial is None:
                return None
            is_off = (trial.violations != 0) | (is_active & (abs(trial.gaps) > trial.errors))
            if not 0 < (miss := (abs(trial.gaps) / reach)[is_off].max(initial=0)) < 0.8 * before:
                break
            # Against the pull of the multipliers, the shortest move keeps each active row where it is meant to be.
            pull = multipliers.dot(trial.jacobian) - step.slopes * is_held
            root = np.diag(math.sqrt(1e-3 * abs(pull * step.box).max() or 1) / step.box)
            back = self.step_for(trial, step.box, -pull, root, least, most, guess)
            trial, guess, before = rows.at(back.end, here.x), back.solution, miss
        return None if trial is None or trial.violations.any() else rows.with_loss(trial)


def root_if_convex(hessian: np.ndarray) -> np.ndarray | None:
    """By Cholesky's factorization with pivoting, which stops at the rank."""
    sizes = np.sqrt(abs(hessian.diagonal()))
    if hessian[sizes == 0].any():
        return None
    matrix = hessian / np.where(sizes, sizes, 1) / np.where(sizes, sizes, 1)[:, None]
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(matrix, tol=_NOISE / 10)
    root, rest = np.zeros((rank, len(sizes))), order[rank:] - 1
    root[:, order - 1] = np.triu(factor[:rank])
    remainder = matrix[np.ix_(rest, rest)] - root[:, rest].T @ root[:, rest]
    return root * sizes if abs(remainder).max(initial=0) <= 1e3 * _NOISE else None
