"""A convex quadratic program with piecewise linear terms: Mehrotra's interior point method, ended on an active set.

It minimizes ``gradient @ z + |root @ z|**2 / 2 + sum(max(least * r, most * r))`` for ``r = gaps + jacobian @ z``,
within a box. A row's multiplier lies between its two slopes. So a kink is a row, and so is a constraint, whose slopes
are 0 and infinity. An iteration costs in proportion to the rows, and degenerate ones do no harm.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..linear.dense import by_cholesky
from .matrix import RowMatrix, split_space

_STEEPEST = 1e10  # What stands for an infinite slope, where the objective changes by one across the box.
_MOST_ITERATIONS = 150
_ROUNDING = 1e-13
_TO_THE_BOUNDARY = 0.995
_MOST_IMBALANCE = 1e-3
_LEAST_SOFTNESS = 1e-12  # Of an equality. Its multiplier gets the rounding of its gap, divided by this.


class Rows(NamedTuple):
    gaps: np.ndarray
    jacobian: np.ndarray
    least: np.ndarray  # The slope where the gap is negative.
    most: np.ndarray  # Where it is positive.
    errors: np.ndarray  # The rounding errors of the gaps.


class Solution(NamedTuple):
    step: np.ndarray
    multipliers: np.ndarray
    sides: np.ndarray  # The sign of each row's gap after the step: zero for the active ones.
    walls: np.ndarray  # For each weight, -1 or 1 if that side of the box holds it, and else 0.
    is_lost: bool = False  # To rounding, so that neither its gain nor its multipliers prove anything.


def solve_program(
    gradient: np.ndarray, root: np.ndarray, rows: Rows, low: np.ndarray, high: np.ndarray, guess: Solution | None
) -> Solution:
    """For a box that holds zero and lies within -1 and 1. The active set of ``guess`` is tried first."""
    count, sizes = len(gradient), abs(rows.jacobian)
    reach = sizes.sum(axis=1)
    is_near = (abs(rows.gaps) <= reach) & (reach > 0) & (rows.least < rows.most)
    sides = np.where(rows.gaps > 0, 1, -1)
    multipliers = np.nan_to_num(np.where(sides > 0, rows.most, rows.least), posinf=0, neginf=0) * ~is_near
    gradient = gradient + multipliers.dot(rows.jacobian)  # Rows that cannot change sides are linear.

    is_single = np.count_nonzero(sizes, axis=1) == 1
    dense, single = np.flatnonzero(is_near & ~is_single), np.flatnonzero(is_near & is_single)
    near, columns, ones = np.concatenate([dense, single]), sizes[single].argmax(axis=1), np.ones(count)
    matrix = RowMatrix(
        rows.jacobian[dense] / reach[dense, None],
        np.concatenate([columns, np.arange(count), np.arange(count)]),
        np.concatenate([np.sign(rows.jacobian[single, columns]), ones, -ones]),
    )
    reach, zeros = reach[near], np.zeros(2 * count)
    least, most = np.concatenate([rows.least[near] * reach, zeros]), np.r_[rows.most[near] * reach, zeros + np.inf]
    slopes = np.nan_to_num(np.maximum(-least, most), posinf=0)
    scale = (abs(gradient) + abs(matrix).combined(slopes) + (root * root).sum(axis=0)).max() or 1
    program = _Program(
        gradient / scale,
        root / np.sqrt(scale),
        matrix,
        np.concatenate([rows.gaps[near] / reach, -high, low]),
        np.maximum(least / scale, -_STEEPEST),
        np.minimum(most / scale, _STEEPEST),
        np.concatenate([rows.errors[near] / reach, zeros]),
    )
    found = None
    if guess is not None:
        guessed = np.concatenate([guess.sides[near], (guess.walls > 0) - 1, (guess.walls < 0) - 1])
        found = program.on_active_set(0 * ones, np.r_[guess.multipliers[near] * reach / scale, zeros], guessed)
    step, found_multipliers, found_sides = found or program.by_interior_points()
    multipliers[near], sides[near] = found_multipliers[: len(near)] * scale / reach, found_sides[: len(near)]
    on_high, on_low = ((found_sides >= 0) & (found_multipliers > 0))[len(near) :].reshape(2, count)
    is_lost = found is None and not program.is_balanced(step, found_multipliers)
    return Solution(step.clip(low, high), multipliers, sides, on_high * 1 - on_low, is_lost)


_Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # The step, the multipliers and the sides.


class _Program:
    """Scaled, and with the sides of the box among its rows."""

    def __init__(
        self,
        gradient: np.ndarray,
        root: np.ndarray,
        matrix: RowMatrix,
        gaps: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
        errors: np.ndarray,
    ) -> None:
        self._gradient, self._root, self._hessian = gradient, root, root.T.dot(root)
        self._matrix, self._sizes, self._gaps, self._errors = matrix, abs(matrix), gaps, errors
        self._least, self._most = least, most

    def _slope(self, step: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        return self._gradient + self._root.dot(step).dot(self._root) + self._matrix.combined(multipliers)

    def is_balanced(self, step: np.ndarray, multipliers: np.ndarray) -> bool:
        """Whether the slope is small beside its terms, as it is at any solution."""
        terms = abs(self._gradient) + self._sizes.combined(abs(multipliers))
        terms += _ROUNDING * abs(self._root).dot(abs(step)).dot(abs(self._root)) / _MOST_IMBALANCE
        return abs(self._slope(step, multipliers)).max() <= _MOST_IMBALANCE * terms.max()

    def by_interior_points(self) -> _Found:
        """Each gap is the difference of two ``parts``, and each of those pairs with the multiplier's ``room``."""
        matrix, least, most = self._matrix, self._least, self._most
        gaps = np.where(abs(self._gaps) <= self._errors, 0, self._gaps)  # Or redundant rows would contradict.
        margin = np.minimum(1, (most - least) / 2)
        step, multipliers = np.zeros(len(self._gradient)), np.clip(0, least + margin, most - margin)
        room, signs = np.array([most - multipliers, multipliers - least]), np.array([[1.0], [-1.0]])
        parts = (1 + np.maximum(signs * gaps, 0) * np.minimum(room, 1)) / room
        sides, tried = np.full(len(gaps), 2), None
        for _ in range(_MOST_ITERATIONS):
            products, slope = parts * room, self._slope(step, multipliers)
            mean, misfit = products.mean(), gaps + matrix.times(step) - parts[0] + parts[1]
            weights = 1 / ((parts / room).sum(axis=0) + max(1e-8 * np.sqrt(mean), _LEAST_SOFTNESS))
            factor, wanted = matrix.normal_factor(weights, self._hessian, self._root), -products
            for is_corrector in (False, True):
                shifts = wanted / room
                misses = misfit - shifts[0] + shifts[1]
                move = -scipy.linalg.lapack.dpotrs(factor, slope + matrix.combined(weights * misses))[0]
                change = weights * (matrix.times(move) + misses)
                of_room = signs * -change / room  # Relative changes, as are those of the parts.
                of_parts = wanted / products - of_room
                length = 1 / max(1, -min(of_room.min(), of_parts.min()) / _TO_THE_BOUNDARY)
                if not is_corrector:
                    reached = (products * (1 + length * of_room) * (1 + length * of_parts)).mean()
                    wanted = mean * (reached / mean) ** 3 - products * (1 + length * of_room * of_parts)
            if not np.isfinite(length + move.sum()):
                break
            step, multipliers = step + length * move, multipliers + length * change
            room, parts = room * (1 + length * of_room), parts * (1 + length * of_parts)
            # Of each pair one goes to zero, and it is the one that shrinks faster.
            remains, before = of_parts > of_room, sides
            sides = remains[0] * 1 - remains[1]
            is_due = np.array_equal(sides, before) or mean < 1e-14
            if is_due and mean < 1e-3 and (tried is None or mean < tried / 30):
                tried = mean
                if found := self.on_active_set(step, multipliers, sides):
                    return found
            if mean < 1e-24:
                break
        return step, multipliers, sides

    def on_active_set(self, step: np.ndarray, multipliers: np.ndarray, sides: np.ndarray) -> _Found | None:
        """The exact solution that is nearest to these values, if ``sides`` are right."""
        matrix, least, most, count = self._matrix, self._least, self._most, len(self._matrix.dense)
        multipliers = np.where(sides > 0, most, np.where(sides < 0, least, multipliers.clip(least, most)))
        if abs(multipliers).max() >= _STEEPEST:
            return None
        dense, single = np.flatnonzero(sides[:count] == 0), sides[count:] == 0
        step, is_free, held = step.copy(), np.full(len(step), True), matrix.columns[single]
        step[held], is_free[held] = -(self._gaps[count:] / matrix.entries)[single], False
        active, null_space = matrix.dense[dense], None
        if len(dense):
            left, values, right, null_space = split_space(active[:, is_free], _ROUNDING)
            step[is_free] -= ((self._gaps[dense] + active.dot(step)).dot(left) / values).dot(right)
        step[is_free] -= self._newton_step(self._slope(step, multipliers)[is_free], is_free, null_space)

        gaps = self._gaps + matrix.times(step)
        if not (np.where(sides, -sides * gaps, abs(gaps)) <= self._errors + _ROUNDING * abs(step).max()).all():
            return None
        if len(dense):
            multipliers[dense] -= left.dot(right.dot(self._slope(step, multipliers)[is_free]) / values)
        is_solved = is_free & ((least <= multipliers) & (multipliers <= most)).all()  # Its slope is only rounding.
        multipliers = multipliers.clip(least, most)
        # The rows that hold one weight share its slope, by the room that each has.
        needed = -self._slope(step, multipliers)[matrix.columns] / matrix.entries
        room = abs(np.where(needed > 0, most[count:], least[count:]) - multipliers[count:]) * single
        multipliers[count:] += needed * room / np.maximum(matrix.by_column(room)[matrix.columns], 1e-300)
        multipliers = multipliers.clip(least, most)
        sizes = abs(self._root)
        terms = abs(self._gradient) + abs(self._root.dot(step)).dot(sizes) + self._sizes.combined(abs(multipliers))
        terms = np.where(is_solved, 100 * terms + sizes.dot(abs(step)).dot(sizes) / 10, terms)
        is_stationary = abs(self._slope(step, multipliers)) <= _ROUNDING / 10 * (terms + terms.max() / 100)
        return (step, multipliers, sides) if is_stationary.all() else None

    def _newton_step(self, slope: np.ndarray, is_free: np.ndarray, null_space: np.ndarray | None) -> np.ndarray:
        """Of the free weights, within the null space. It does not move along a flat direction."""
        root = self._root[:, is_free]
        if null_space is not None:
            root, slope = root.dot(null_space), slope.dot(null_space)
        is_curved = (root * root).sum(axis=0).min(initial=1) > _ROUNDING**2
        if is_curved and (model := by_cholesky(root.T.dot(root), slope)):
            step = model.newton
        else:
            _, values, right, _ = split_space(root, _ROUNDING)
            step = (right.dot(slope) / values**2).dot(right)
        return step if null_space is None else null_space.dot(step)
