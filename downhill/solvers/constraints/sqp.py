"""Sequential quadratic programming in a trust region, with every iterate feasible, so the loss alone judges a step."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..evaluator import Point
from ..solver import Solver, Steps, Verdict
from .lagrangian import Role
from .matrix import split_space
from .model import Model, Step, root_if_convex
from .quadratic_program import Solution
from .region import Region
from .rows import Iterate, RowEvaluator

_MOST_WIDENINGS, _MOST_POLISHINGS, _MOST_WAYS_DOWN = 8, 8, 3
_ENOUGH = 1e-9  # After a step of this share of each weight, Newton's next would be rounding.
_MOST_GAUSS_NEWTON = 50  # Iterations.
_TANGLED = "several kinks meet there; keep a further parameter above each piece with constraints=, and minimize that"


class ActiveSet(NamedTuple):
    """At a minimum."""

    model: Model
    solution: Solution
    units: np.ndarray  # Along each, the loss changes by about one.

    @property
    def holds_anything(self) -> bool:
        return bool((self.solution.sides == 0).any())


class SQPSolver(Solver):
    name, polishes = "sqp", True

    def __init__(self, rows: RowEvaluator, start: Point, here: Iterate, most_iterations: int) -> None:
        super().__init__(rows.of_loss, start)
        self._rows, self._here, self._region = rows, here, Region(len(here.x))
        self._most_iterations, self._first_loss, here.point = most_iterations, start.monitors[0], start
        # Far from a minimum of squares their own model is the better one. Near it, only the exact one converges fast.
        self._is_exact = not rows.of_loss.is_of_squares

    def search(self) -> Steps:
        last, polishings, shortest = None, 0, math.inf
        for _ in range(self._most_iterations):
            if not (model := self._model(last)).is_known:
                break
            step, trial = self._lower(model)
            last, is_last_of_squares = step.solution, not self._is_exact and step.gain < 1e-4 * abs(self._here.loss)
            if not self._is_exact and (trial is None or is_last_of_squares or self.iterations > _MOST_GAUSS_NEWTON):
                self._is_exact = True
                if trial is None:
                    self._region = Region(len(step.end))
                    continue
            move = abs(step.end - self._here.x)
            if trial is None and not step.is_cut and polishings < _MOST_POLISHINGS and move.any():
                # The loss can no longer tell a better point, but the gradient can: take full steps while they shrink.
                length = (move / self._region.sizes).max()
                trial = model.corrected(step) if length < shortest / 2 else None
                trial = trial if trial and trial.loss <= self._here.loss + self._error(model, step) else None
                is_last = trial is None or (move <= _ENOUGH * abs(step.end)).all()
                polishings, shortest = _MOST_POLISHINGS if is_last else polishings + 1, length
            elif trial is not None:
                polishings, shortest = 0, math.inf
            if trial is None:
                if self._is_lost(step, self._error(model, step)):
                    break
                if (unsettled := self._unsettled(model, step)).any():
                    if self.evaluator.is_late() or not self._region.loosen(unsettled, model, step):
                        break
                    continue
                if (trial := self._off_the_saddle(model, step)) is None:
                    return self._verdict(model, step.solution)
                last = None
            assert trial.point is not None
            self._here = trial
            yield trial.point
        return Verdict.STALLED

    def _model(self, last: Solution | None) -> Model:
        model = Model(self._rows, self._here, last)
        model.guess = last or model.present_sides()
        evaluator = self.evaluator
        if not self._is_exact and (squares := evaluator.gauss_newton(self.point.x, evaluator.problem.identity)):
            model.take_gauss_newton(squares)
        else:
            model.take_curvature(last)
        self._region.reshape(model)
        model.convexify(self._region.units)
        return model

    def _stiffness(self, model: Model) -> float:
        return abs(model.hessian.diagonal()).dot(self._here.x**2)

    def _error(self, model: Model, step: Step) -> float:
        """Of the loss, with what the rows and weights add. A minimum of zero at zero has no scale of its own."""
        here, evaluator = self._here, self.evaluator
        errors = here.errors + abs(here.violations)  # A start may have the rounding of the long step that found it.
        of_rows = np.maximum(3 * abs(step.solution.multipliers), model.jumps).dot(errors)
        of_rows += 10 * evaluator.epsilon * abs(model.gradient).dot(abs(here.x))
        least = evaluator.epsilon**4 * abs(self._first_loss)
        return max(evaluator.rounding_error(here.loss, self._stiffness(model)) + of_rows, least)

    @staticmethod
    def _is_lost(step: Step, error: float) -> bool:
        """Whether the program has lost its digits. A gain beyond the error is worth a try even so."""
        return not step.gain >= -error or (step.solution.is_lost and step.gain <= error)

    def _lower(self, model: Model) -> tuple[Step, Iterate | None]:
        """Resize the region until a step lowers the loss, or promises nothing."""
        region, widenings, retries, whole = self._region, _MOST_WIDENINGS, _MOST_WIDENINGS, None
        while True:
            step = model.step(region.box)
            error = self._error(model, step)
            if self._is_lost(step, error) and retries:  # A smaller box keeps more digits.
                region.radius, widenings, retries = region.radius / 5, 0, retries - 1
                continue
            model.guess, whole = step.solution, whole if step.is_cut else step
            if step.gain > error and not self.evaluator.is_late():
                trial = model.corrected(step)
                ratio = -1 if trial is None else (self._here.loss - trial.loss) / step.gain
                region.adapt(step, ratio)
                if ratio > 1e-4:
                    return step, trial
                widenings = 0
            elif step.is_cut and widenings:
                region.radius, widenings = 100 * region.radius, widenings - 1
            elif retries < _MOST_WIDENINGS or (whole and whole.gain > error and self._rows.of_loss.is_of_squares):
                # A larger box lost its digits, or broke its promise. What lies beyond this one is unknown.
                return step._replace(solution=step.solution._replace(is_lost=True)), None
            elif whole and whole.gain <= 10 * self.evaluator.epsilon * self._stiffness(model):
                return whole, None  # The loss is itself the difference of large terms.
            else:
                return step, None

    def _unsettled(self, model: Model, step: Step) -> np.ndarray:
        """The weights along which the Lagrangian has a slope that neither a bound nor rounding accounts for."""
        here, evaluator, is_active = self._here, self._rows.evaluator, step.solution.sides == 0
        rows, multipliers = here.jacobian[is_active], step.solution.multipliers
        slopes, own = model.gradient + multipliers.dot(here.jacobian), multipliers[is_active]
        terms = abs(model.gradient) + abs(multipliers).dot(abs(here.jacobian)) + abs(model.hessian).dot(abs(here.x))
        reach = np.maximum(abs(rows).dot(self._region.reaches), 1e-300)
        terms += ((abs(own) * reach).max(initial=0) / reach).dot(abs(rows))  # Each has the rounding of the largest.
        allowed = 2 * np.sqrt(max(self._error(model, step), step.gain) * np.square(model.root).sum(axis=0))
        allowed += evaluator.epsilon**0.75 * terms

        def beyond(slopes: np.ndarray) -> np.ndarray:
            is_held = ((step.end <= evaluator.low) & (slopes > 0)) | ((step.end >= evaluator.high) & (slopes < 0))
            return ~(abs(slopes) <= allowed) & ~is_held

        if not (found := beyond(slopes)).any() or not len(rows):
            return found
        is_loose = (step.end > evaluator.low) & (step.end < evaluator.high) & np.isfinite(slopes / allowed + allowed)
        change = np.linalg.lstsq((rows / allowed).T[is_loose], (slopes / allowed)[is_loose], rcond=None)[0]
        other = (own - change).clip(model.least[is_active], model.most[is_active])  # Multipliers that may leave less.
        return found & beyond(slopes + (other - own).dot(rows)).any()

    def _off_the_saddle(self, model: Model, step: Step) -> Iterate | None:
        """The loss itself must bear out a way down."""
        here, units, error = self._here, self._region.units, self._error(model, step)
        for direction, slope, curvature in self._ways_down(model, step):
            length = 1.0
            while (promise := length * (slope + length * curvature / 2)) > 10 * error and length > 1e-8:
                moves = (step._replace(box=length * units, end=here.x + side * direction) for side in (length, -length))
                trial = min(filter(None, map(model.corrected, moves)), key=lambda each: each.loss, default=here)
                if here.loss - trial.loss > max(error, promise / 10):
                    self._region.radius = length
                    return trial
                length /= 4
        return None

    def _ways_down(self, model: Model, step: Step) -> Iterator[tuple[np.ndarray, float, float]]:
        """Directions that keep to the rows that hold, each with the slope and the curvature that it has downwards."""
        here, units, solution = self._here, self._region.units, step.solution
        if not self._rows.lagrangian.is_linear:
            model.take_curvature(solution)
        # A row or a bound that holds with no force may be left.
        forces = np.minimum(solution.multipliers - model.least, model.most - solution.multipliers)
        least = 1e-9 * self._region.stake
        is_firm = (solution.sides == 0) & (forces * abs(here.jacobian).dot(units) > least)
        firm = solution._replace(sides=1 - is_firm, walls=solution.walls * (abs(step.slopes) * units > least))
        is_ridge = (model.signed_jumps < 0) & (abs(here.gaps) <= here.errors)
        if root_if_convex(model.hessian) is not None and not is_ridge.any():
            return
        basis = split_space(model.active_rows(firm, units), 1e-10)[-1]
        matrix = model.hessian * units * units[:, None]
        curvatures, turn = np.linalg.eigh(basis.T @ matrix @ basis)
        for curvature, direction in list(zip(curvatures, (basis @ turn).T))[:_MOST_WAYS_DOWN]:
            if curvature < -1e-10 * abs(matrix).max():
                yield direction * units, 0, -curvature
        for row in np.flatnonzero(is_ridge)[:_MOST_WAYS_DOWN]:
            across = basis @ (basis.T @ (here.jacobian[row] * units))
            if size := np.linalg.norm(across):
                yield across * units / size, -model.signed_jumps[row] * size / 2, 0

    def _verdict(self, model: Model, solution: Solution) -> Verdict:
        """The model is not exact where one kink lies within the gap of another, and both are active."""
        rows = self._rows
        is_active = (solution.sides == 0) & (rows.roles == Role.KINK)
        active = {rows.lagrangian.kinks[block] for block in np.unique(rows.blocks[is_active])}
        if any(not active.isdisjoint(kink.inner) for kink in active):
            self.advice = _TANGLED
            return Verdict.STALLED
        self.active_set = ActiveSet(model, solution, self._region.units / math.sqrt(self._region.stake))
        return Verdict.CONVERGED
