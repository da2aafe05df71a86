"""The search on a marginal loss. Each gradient takes an inner search, so it seldom measures its Hessian."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from ..data.batches import Batches
from ..updates import transforms
from .evaluator import ROUNDING, Evaluator, Point
from .laplace import Laplace, Marginal, Mode, NoMode
from .linear.dense import DenseModel
from .linear.model import QuadraticModel
from .newton import NewtonSolver
from .plateaus import survey
from .problem import Problem
from .solver import Steps, Verdict
from .weights import Weights

_MOST_ERROR = 1e-3
_LEAST_RATIO = 0.2  # To which one update lowers the curvature along its step.
_NEAR = 1e-3  # Standard errors, within which a Hessian is not measured again.
_MOST_STEPS_AWAY = 200


class FixedPart(Problem):
    """What an evaluator needs to know of the fixed weights. It compiles nothing."""

    has_exact_hessian, predictor_hessian, suits_dense_steps = True, None, True

    def __init__(self, joint: Problem, laplace: Laplace) -> None:
        self.weights = Weights(laplace.fixed)
        self.no_bounds = self.weights.sides({})
        self.first_start, self.last_end, self.has_lacked_errors = None, list[float](), False  # Of earlier fits.
        self.objective, self.prepared = joint.objective, joint.prepared
        self.precision, self.epsilon = joint.precision, joint.epsilon


class _Memory:
    """Shared by the copies of an evaluator."""

    def __init__(self, x: np.ndarray, count: int) -> None:
        self.given = x
        self.best: tuple[float, Mode] | None = None
        self.error = 0.0  # Of rounding, in that loss.
        self.most_error, self.is_noisy, self.has_met_noise = 0.0, False, False  # The last point, or any of a descent.
        self.steps = np.zeros(count)  # For differences.
        self.measured: tuple[np.ndarray, np.ndarray] | None = None  # Where, and the Hessian.
        self.recent: deque[Point] = deque(maxlen=8)
        self.has_run_off: dict[bytes, np.ndarray] = {}  # By the end of each search.
        self.failure = ""


class MarginalEvaluator(Evaluator):
    """Its weights are the fixed ones. Each inner search starts from the effects of the lowest point so far."""

    problem: FixedPart

    def __init__(self, joint: Evaluator, laplace: Laplace, problem: FixedPart, limits: transforms.Bounds) -> None:
        self._is_fixed = ~laplace.is_random
        super().__init__(problem, joint.next_batch, limits, joint.has_natural_units)
        batch = joint.next_batch()
        assert isinstance(batch, Batches)
        self.marginal = Marginal(laplace, joint.problem.values_in(batch), joint.call, joint.epsilon)
        self.memory = _Memory(joint.weights.read(), self.weights.count)

    def mode_at(self, x: np.ndarray) -> Mode:
        """It may raise ``NoMode``."""
        memory, starts = self.memory, [self.memory.given.copy()]
        if memory.best is not None:
            if np.array_equal((known := memory.best[1]).x[self._is_fixed], x):
                return known
            starts.insert(0, known.x.copy())
        for start in starts:
            start[self._is_fixed] = x
            try:
                return self.marginal.mode(start)
            except NoMode:
                if start is starts[-1]:
                    raise
        raise AssertionError

    def at(self, x: np.ndarray) -> Point | None:
        """As a correlation nears one, the loss turns into noise, whose dips a search must not follow."""
        if (point := super().at(x)) is None or not self.memory.is_noisy:
            return point
        self.memory.has_met_noise = True
        return None

    def gradient(self, x: np.ndarray) -> Point | None:
        memory = self.memory
        if self.is_late():
            return None
        try:
            loss, error, gradient = self.marginal.loss_and_gradient(mode := self.mode_at(x))
        except NoMode as reason:
            memory.failure = str(reason)
            return None
        if memory.best is None:
            memory.most_error = max(self.epsilon**0.4, 100 * error)
        memory.is_noisy = error > max(memory.most_error, 100 * ROUNDING * self.epsilon * abs(mode.loss))
        if memory.best is None or (loss < memory.best[0] and not memory.is_noisy):
            memory.best, memory.error = (loss, mode), error
        memory.recent.append(Point(x, loss, gradient, [loss], 1))
        return Point(x, loss, gradient, [loss], 1)

    def structure(self, of_squares: bool) -> None:
        return None

    def rounding_error(self, loss: float, stiffness: float) -> float:
        return super().rounding_error(loss, stiffness) + self.memory.error

    def hessian_products(self, x: np.ndarray, directions: np.ndarray) -> np.ndarray | None:
        """By differences of the exact gradient."""
        memory = self.memory
        if memory.measured is None or not self._is_near(x - memory.measured[0], memory.measured[1]):
            here = next((each for each in memory.recent if np.array_equal(each.x, x)), None) or self.gradient(x)
            if here is None:
                return None
            columns = [self._column(here, weight) for weight in range(len(x))]
            if any(each is None for each in columns):
                return None
            memory.measured = x, np.array(columns)
        return memory.measured[1].T @ directions

    def _is_near(self, move: np.ndarray, hessian: np.ndarray) -> bool:
        """On a plateau any move is short by the curvature, but not by the steps that measured it."""
        is_short = (abs(move) <= _MOST_STEPS_AWAY * self.memory.steps).all()
        return bool(is_short and abs(hessian.diagonal()).dot(move**2) < _NEAR**2)

    def _column(self, here: Point, weight: int) -> np.ndarray | None:
        """The step is a set share of a standard error, as the last measurement or a first try shows that."""
        share = max(self.epsilon ** (1 / 3), math.sqrt(self.memory.error / 100))
        size, steps = abs(here.x[weight]), self.memory.steps
        longest = max(steps[weight], 1e-3 * size) or math.inf  # On a tail, a standard error is no guide.
        step, column = steps[weight] or share * (size or 1), None
        for _ in range(6):
            for side in (1, -1) if here.x[weight] + step <= self.high[weight] else (-1, 1):
                x = here.x.copy()
                x[weight] += side * max(step, 1e4 * self.epsilon * size)
                if (probe := self.gradient(self.weights.rounded(x))) is not None:
                    break
            if probe is None:
                step /= 100
                continue
            column = (probe.gradient - here.gradient) / (probe.x[weight] - here.x[weight])
            better = min(share / math.sqrt(abs(column[weight])) if column[weight] else 1e4 * step, longest)
            is_good, step = better / 100 < step < better * 100, better
            if is_good:
                break
        steps[weight] = step
        return column


class MarginalSolver(NewtonSolver):
    """Between measurements it updates the Hessian by BFGS. The verdict rests on a measured one."""

    name = "laplace"
    _before: tuple[Point, np.ndarray] | None = None  # The last point, with the matrix of its model.
    _updates = 0  # Since the last measurement.

    def search(self) -> Steps:
        """Descents, each with the weights held that the one before has left on a plateau."""
        assert isinstance(self.evaluator, MarginalEvaluator)
        self._first_loss, whole, memory = self.point.loss, self.evaluator, self.evaluator.memory
        is_held = np.zeros(len(self.point.x), bool)
        for _ in range(10 * len(is_held)):
            self._before, self.point.hessian, memory.has_met_noise = None, None, False
            self.evaluator = whole.holding(is_held, self.point.x) if is_held.any() else whole
            has_converged = (yield from self._descend(self.point)) or self._is_as_low_as_can_be_told()
            is_walled_in, self.evaluator = memory.has_met_noise, whole
            if self.point.hessian is None:
                break
            lower, has_run_off = survey(whole, self.point, self._error_at(self.point))
            if lower is not None:
                is_held[:] = False
                yield lower
            elif has_converged and not (is_held & ~has_run_off).any():
                memory.has_run_off[self.point.x.tobytes()] = has_run_off
                return Verdict.CONVERGED
            elif not np.array_equal(is_held, has_run_off):
                is_held = has_run_off
            elif is_walled_in and memory.most_error < _MOST_ERROR:  # The minimum itself is that ill-conditioned.
                memory.most_error *= 30
            else:
                break
        return Verdict.STALLED

    def _model_at(self, point: Point) -> QuadraticModel | None:
        is_guessed = point.hessian is None and self._update(point)
        model = super()._model_at(point)
        if is_guessed and model is not None and model.gain <= self._error_at(point):
            point.hessian, is_guessed = None, False
            model = super()._model_at(point)
        self._updates = self._updates + 1 if is_guessed else 0
        self._before = (point, model.root.T @ model.root) if isinstance(model, DenseModel) else None
        return model

    def _update(self, point: Point) -> bool:
        if self._before is None:
            return False
        before, matrix = self._before
        step, change = point.x - before.x, point.gradient - before.gradient
        expected = matrix @ step
        ratio = change.dot(step) / expected.dot(step)
        is_stale = self._updates >= len(step) and not 1 / 4 < ratio < 4
        if not math.isfinite(ratio) or is_stale or not matrix.diagonal().all():
            return False
        if ratio < _LEAST_RATIO:  # Powell's damping.
            change = expected + (1 - _LEAST_RATIO) / (1 - ratio) * (change - expected)
        point.hessian = (
            matrix + np.outer(change, change / change.dot(step)) - np.outer(expected, expected / expected.dot(step))
        )
        return True

    def _improved(self, point: Point, trial: Point, length: float, ratio: float) -> Point:
        self._last_fall = math.inf  # Updates end more slowly than Newton's method, which is no sign of noise.
        is_measured = not self._updates  # Otherwise a step that falls short says nothing of a tail.
        return super()._improved(point, trial, length, ratio) if is_measured and trial.loss < point.loss else trial

    def _polish(self, point: Point, model: QuadraticModel, error: float) -> Iterator[Point]:
        """One full step gains all the digits that the gradient has."""
        evaluator, x = self.evaluator, point.x - model.newton * (not model.is_singular)
        for bound in (evaluator.low, evaluator.high):  # A scale that multiplies its effects has no slope at zero.
            x = np.where(abs(point.hessian.diagonal()) * (x - bound) ** 2 < error, bound, x)
        if (trial := evaluator.at(x)) is not None and trial.loss <= point.loss + error:
            nearby = self._nearby_model(trial, point)
            if nearby is not None and (nearby.gain < model.gain or evaluator.is_on_bound(trial).any()):
                yield trial
