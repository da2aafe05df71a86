"""Levenberg and Marquardt's method: Gauss-Newton steps within a region that grows and shrinks."""

import math
import operator

import numpy as np

from .gauss_newton import Quadratic, Squares, damped_step, quadratic
from .landscape import Point, is_free, rounding_error

_MOST_ITERATIONS = 2000
_ENOUGH = 1e-11  # A step of this share of each weight ends the search.
_FADING = 0.8  # Of a weight's scale, in an iteration.
_NEAR = 0.01  # Of the loss: what a move onto a bound may change.
_NUDGE = 0.01  # Of the weights' sizes.


class TrustRegion:
    """Lengths are measured by what a weight does to the residuals, so its units do not matter.

    ``point`` is the lowest so far, and the only kind that the landscape is asked to accept.
    """

    def __init__(self, landscape: Squares, start: Point) -> None:
        self._landscape, self.point = landscape, start
        self._epsilon = float(landscape.precision.eps)
        self._scales, self._radius = start.hessian.diagonal(), 0.0  # The squares of the units, and a length in them.
        self._to_beat = math.inf
        self._is_singular = False

    def converges(self) -> bool:
        """Search to the end, and say whether that is a stationary point."""
        is_stationary = self._search(self.point)
        if self._is_singular and self.point.loss > self._error_at(self.point):
            is_stationary = self._search_nearby(is_stationary)
        if not self.point.hessian.any():  # Nothing has any effect here.
            return self.point.loss == 0
        if is_stationary:
            return True
        # The model leaves out the curvature of the residuals, which may be all that there is at a minimum.
        from .lbfgs import LBFGSSolver, Settings  # Imports scipy.optimize, which is slow.

        descent = LBFGSSolver(self._landscape, self.point, Settings())
        is_stationary, self.point = descent.converges(), descent.point
        return self._search(self.point) or is_stationary

    def _search_nearby(self, is_stationary: bool) -> bool:
        """Steps keep the symmetry of a start, such as two equal terms or a product of zeros, and end on a saddle."""
        before, noise = self.point, np.random.default_rng(0).normal(size=len(self.point.x))
        if (nudged := self._landscape.at(before.x + _NUDGE * np.where(before.x, before.x, 1) * noise)) is None:
            return is_stationary
        self._to_beat = before.loss - self._error_at(before)
        verdict, self._to_beat = self._search(nudged), math.inf
        return is_stationary if self.point is before else verdict

    def _accept(self, point: Point) -> None:
        if point.loss < self._to_beat:
            self.point = point
            self._landscape.accept(point)

    def _error_at(self, point: Point) -> float:
        return rounding_error(point.loss, point.hessian.diagonal().dot(point.x * point.x), self._epsilon)

    def _search(self, point: Point) -> bool:
        self._scales = point.hessian.diagonal()
        size, misfit = math.sqrt(self._scales.dot(point.x * point.x)), math.sqrt(point.loss)
        self._radius = max(size, misfit / 10) if size else 10 * misfit  # Linear models start from zeros.
        for _ in range(_MOST_ITERATIONS):
            model, error = quadratic(self._landscape, point), self._error_at(point)
            self._is_singular = model.is_singular
            if model.gain <= error:
                self._polish(point, model, error)
                return True
            # A weight whose effect fades is let loose slowly, or it would run off to where it has none.
            self._scales = np.maximum(self._scales * _FADING, point.hessian.diagonal())
            if (found := self._lower_point(point, model, error)) is None:
                return False
            self._accept(point := found)
        return False

    def _lower_point(self, point: Point, model: Quadratic, error: float) -> Point | None:
        """Shrink the region until a step lowers the loss."""
        while True:
            step, length, expected = self._step(point, model, self._radius)
            trial = self._landscape.at(point.x - step) if expected > 0 else None
            if trial is not None and point.loss - trial.loss < 0.75 * expected:
                trial = self._corrected(trial, length)
            ratio = -1 if trial is None else (point.loss - trial.loss) / expected
            if ratio < 0.25:
                self._radius = min(self._radius, length or math.inf) / 4
            elif ratio > 0.75:
                self._radius = max(self._radius, 2 * length)
            if ratio > 1e-4:
                return trial
            if not 1e-4 * error < self._radius * math.sqrt(point.loss) < math.inf:
                return None

    def _corrected(self, trial: Point, length: float) -> Point:
        """A straight step runs up the side of a curved valley, and a shorter one from there leads back down."""
        step, _, _ = self._step(trial, quadratic(self._landscape, trial), length / 2)
        other = self._landscape.at(trial.x - step)
        return other if other is not None and other.loss < trial.loss else trial

    def _polish(self, point: Point, model: Quadratic, error: float) -> None:
        """The loss can no longer tell a better point, but the gradient can: take full steps while they shrink."""
        best, least, highest, failures, stretch = None, model.gain, point.loss + error, 0, 1.0
        enough = (_ENOUGH * abs(point.x)).tolist()
        while failures < 3 and model.gain > 0 and any(map(operator.gt, map(abs, model.newton.tolist()), enough)):
            if (trial := self._landscape.at(point.x - stretch * model.newton)) is None:
                break
            # The slope that is left shows by how much the model's curvature is off, so the next step allows for it.
            used = 1 - trial.gradient.dot(model.newton) / (2 * model.gain)
            stretch = stretch / used if stretch / 10 < used < stretch * 10 else 1
            point, model, failures = trial, quadratic(self._landscape, trial), failures + 1
            if model.gain < 0.9 * least and point.loss <= highest:
                best, least, failures = point, model.gain, 0
        if best is not None:
            self._accept(best)

    def _step(self, point: Point, model: Quadratic, radius: float) -> tuple[np.ndarray, float, float]:
        """The best step to subtract within the region and the bounds, its length, and the fall that it promises."""
        landscape, scales, step = self._landscape, self._scales, model.newton
        length = math.sqrt(scales.dot(step * step))
        if length <= radius and not landscape.is_bounded:
            return step, length, model.gain
        units = np.sqrt(scales)
        units[units == 0] = 1
        root, target = model.root / units, model.root.dot(step)
        if not length <= radius:
            step = damped_step(root, target, radius) / units
        if landscape.is_bounded:  # Weights that would cross a bound stop short, and the others adapt.
            least, most, loose = point.x - landscape.high, point.x - landscape.low, is_free(landscape, point)
            step = step * loose
            while (crossing := loose & ((step < least) | (step > most))).any():
                gaps = np.clip(step, least, most)
                # From afar only halfway, since a bound is hard to leave. Clipping undoes the rounding of the rest.
                shares = np.where(scales * gaps**2 > _NEAR * point.loss, 0.5, 1 + 4 * self._epsilon)
                step, loose = np.where(crossing, shares * gaps, step), loose & ~crossing
                if loose.any():
                    rest = target - model.root.dot(step * ~loose)
                    step[loose] = damped_step(root[:, loose], rest, radius) / units[loose]
        change = model.root.dot(step)
        return step, math.sqrt(scales.dot(step * step)), float(change.dot(target - change / 2))
