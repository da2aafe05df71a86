"""The trust region: steps on a quadratic model, within a radius that grows and shrinks."""

import math
import operator
from collections.abc import Generator, Iterator
from enum import Enum, auto

import numpy as np

from . import formulas
from .evaluator import Point
from .linear.dense import DenseModel
from .linear.model import QuadraticModel
from .rounding import lower_along_flats, measure_noise
from .solver import Solver

_MOST_ITERATIONS = 2000
_MOST_BEHIND = 500  # Iterations of another descent before it has passed the first.

Descent = Generator[Point, None, bool]  # It says whether it has ended at a minimum of its model.


class Manner(Enum):
    """How a descent sets out."""

    USUAL = auto()
    CAUTIOUS = auto()  # No weight moves by more than its own size, lest it leap to where it has no effect.
    BOLD = auto()  # With the whole step, which a shortened one may not point along.


class TrustRegion(Solver):
    """Lengths are measured by the curvature along each weight, so units do not matter. A subclass gives the model."""

    polishes = True
    _scales: np.ndarray  # The squares of the units.
    _radius: float
    _is_creeping, _manner = False, Manner.USUAL

    def _model_at(self, point: Point) -> QuadraticModel | None:
        """None if the curvature is not finite."""
        raise NotImplementedError

    def _scales_at(self, point: Point) -> np.ndarray:
        raise NotImplementedError

    def _first_radius(self, point: Point, model: QuadraticModel) -> float:
        raise NotImplementedError

    def _improved(self, point: Point, trial: Point, length: float, ratio: float) -> Point:
        """A trial that is no worse, given the share of the model's promise that this one has kept."""
        raise NotImplementedError

    def _is_stationary(self, point: Point, model: QuadraticModel, error: float) -> bool:
        return model.gain <= error

    def _nearby_model(self, point: Point, neighbour: Point) -> QuadraticModel | None:
        """For a point so close to ``neighbour`` that their losses cannot be told apart."""
        return self._model_at(point)

    def _error_at(self, point: Point) -> float:
        return self.evaluator.rounding_error(point.loss, abs(point.hessian.diagonal()).dot(point.x * point.x))

    def _descend(self, point: Point) -> Descent:
        for iteration in range(_MOST_ITERATIONS):
            if (model := self._model_at(point)) is None:
                return False
            self._rescale(point, model, not iteration)
            self.is_singular, error = model.is_singular, self._error_at(point)
            is_stationary = self._is_stationary(point, model, error)
            found = None if is_stationary else self._lower_point(point, model, error)
            if found is None and model.way_down is not None:
                found = self._off_the_saddle(point, model.way_down, error)
            if found is None and model.is_singular and isinstance(model, DenseModel):
                found = lower_along_flats(self.evaluator, point, model.root, self._scales_at(point))
            if found is None:
                if is_stationary:
                    yield from self._polish(point, model, error)
                return is_stationary
            yield (point := found)
        self._is_creeping = True
        return False

    def _descend_again(self, start: Point, is_stationary: bool) -> Descent:
        """From elsewhere. Only points below the present one count, and without any its verdict stands."""
        before, state = self.point, (self.is_singular, self._is_creeping)
        to_beat = before.loss - (self._error_at(before) if is_stationary else 0)
        descent, self._is_creeping = self._descend(start), False
        behind = 0
        while behind < _MOST_BEHIND:
            try:
                point = next(descent)
            except StopIteration as end:
                if self.point is before:
                    break
                return end.value
            if point.loss < to_beat:
                yield point
            else:
                behind += 1
        self.is_singular, self._is_creeping = state
        return is_stationary

    def _descend_otherwise(self, start: Point, is_stationary: bool) -> Descent:
        """After a bad end, set out in the other two ways. The first few steps decide which valley is reached."""
        for self._manner in (Manner.CAUTIOUS, Manner.BOLD):
            if (self.is_singular or not is_stationary) and abs(self.point.loss) > self._error_at(self.point):
                is_stationary = yield from self._descend_again(start, is_stationary)
        self._manner = Manner.USUAL
        return is_stationary

    def _rescale(self, point: Point, model: QuadraticModel, is_first: bool) -> None:
        scales = self._scales_at(point)
        if self._manner is Manner.CAUTIOUS:
            scales = np.maximum(scales, abs(point.loss) / np.where(point.x, point.x * point.x, np.inf))
        # A weight whose effect fades is let loose slowly, or it would run off to where it has none.
        self._scales = scales if is_first else np.maximum(self._scales * formulas.FADING, scales)
        if is_first:
            self._radius = self._first_radius(point, model)
            if self._manner is not Manner.USUAL:
                whole_step = math.sqrt(scales.dot(model.newton * model.newton))
                self._radius = whole_step if self._manner is Manner.BOLD else formulas.cautious_radius(point.loss)

    def _lower_point(self, point: Point, model: QuadraticModel, error: float) -> Point | None:
        """Shrink the region until a step lowers the loss."""
        while True:
            step, length, expected = self._step(point, model, self._radius)
            trial, ratio = self.evaluator.at(point.x - step) if expected > 0 else None, -1.0
            if trial is not None:
                trial = self._improved(point, trial, length, (point.loss - trial.loss) / expected)
                ratio = (point.loss - trial.loss) / expected
            self._radius = formulas.next_radius(self._radius, length, ratio)
            if ratio > formulas.ANY:
                return trial
            if not formulas.has_room(self._radius, point.loss, error):
                return None

    def _off_the_saddle(self, point: Point, way_down: np.ndarray, error: float) -> Point | None:
        """The loss itself must bear out the negative curvature, which on a curved ridge is only rounding."""
        length = math.sqrt(max(abs(point.loss), 1e4 * error) or 1)
        while length * length > 10 * error and length > 1e-150:
            trials = filter(None, (self.evaluator.at(point.x + side * way_down) for side in (length, -length)))
            trial = min(trials, key=lambda each: each.loss, default=point)
            if point.loss - trial.loss > max(error, length * length / 20):
                if measure_noise(self.evaluator, trial) > (point.loss - trial.loss) / 1000:
                    return None
                self._radius = max(self._radius, math.sqrt(self._scales.dot((trial.x - point.x) ** 2)))
                return trial
            length /= 4
        return None

    def _polish(self, point: Point, model: QuadraticModel, error: float) -> Iterator[Point]:
        """The loss can no longer tell a better point, but the gradient can: take full steps while they shrink."""
        best, least, level, failures, stretch = None, model.gain, point.loss, 0, 1.0
        enough = (formulas.ENOUGH * abs(point.x)).tolist()
        while (
            failures < formulas.POLISH_FAILURES
            and model.gain > 0
            and any(map(operator.gt, map(abs, model.newton.tolist()), enough))
        ):
            trial = self.evaluator.at(point.x - stretch * model.newton)
            if trial is None or (nearby := self._nearby_model(trial, point)) is None:
                break
            stretch = formulas.next_stretch(stretch, trial.gradient.dot(model.newton), model.gain)
            point, model, failures = trial, nearby, failures + 1
            if formulas.is_polished(model.gain, least, point.loss - level, error):
                best, least, failures = point, model.gain, 0
        if best is not None:
            yield best

    def _step(self, point: Point, model: QuadraticModel, radius: float) -> tuple[np.ndarray, float, float]:
        """The best step to subtract within the region and the bounds, its length, and the fall that it promises."""
        evaluator, scales, step = self.evaluator, self._scales, model.newton
        length = math.sqrt(scales.dot(step * step))
        if length <= radius and not evaluator.is_bounded:
            return step, length, model.gain
        units, loose = np.sqrt(scales), evaluator.is_free(point)
        units[units == 0] = 1
        if not length <= radius and loose.any():
            step = model.damped(units, radius, loose, np.zeros(len(step)))
        if evaluator.is_bounded:  # Weights that would cross a bound stop short, and the others adapt.
            least, most, step = point.x - evaluator.high, point.x - evaluator.low, step * loose
            while (crossing := loose & ((step < least) | (step > most))).any():
                gaps = np.clip(step, least, most)
                # From afar only halfway, since a bound is hard to leave. Clipping undoes the rounding of the rest.
                shares = np.where(scales * gaps**2 > formulas.NEAR * abs(point.loss), 0.5, 1 + 4 * evaluator.epsilon)
                step, loose = np.where(crossing, shares * gaps, step), loose & ~crossing
                if loose.any():
                    step = model.damped(units, radius, loose, step)
        return step, math.sqrt(scales.dot(step * step)), model.fall(step)
