"""The trust region's step within its radius and the bounds, as ``TrustRegion._step`` and ``DenseModel`` find it."""

from typing import NamedTuple

from ...engines.native.codegen.frame import Frame, Register
from ...engines.native.codegen.vector import Value
from ..formulas import MOST_DAMPINGS, NEAR, OVERSHOOT, least_damping, next_damping
from .layout import SearchCode
from .linalg import Cholesky, Matrix, Vector, among, any_of, dot, in_any_lane, larger, only, smaller, sqrt, times


class Box(NamedTuple):
    low: Vector
    high: Vector

    def clip(self, x: Vector) -> Vector:
        return [smaller(larger(each, low), high) for each, low, high in zip(x, self.low, self.high)]

    def is_on_bound(self, x: Vector) -> Vector:
        return [(each <= low) | (each >= high) for each, low, high in zip(x, self.low, self.high)]

    def is_free(self, x: Vector, gradient: Vector) -> Vector:
        return [
            ~(((each <= low) & (slope >= 0)) | ((each >= high) & (slope <= 0)))
            for each, slope, low, high in zip(x, gradient, self.low, self.high)
        ]


def allowed(code: SearchCode, box: Box | None, x: Vector) -> Vector:
    """Within the bounds, and rounded to what the parameters can hold."""
    x = x if box is None else box.clip(x)
    return [each.cast("float32").cast("float64") if is_single else each for each, is_single in zip(x, code.singles)]


class Model(NamedTuple):
    """Around the point ``x``. A weight that is not ``free`` has no slope, and a row of the identity."""

    x: Vector
    loss: Value
    gradient: Vector
    matrix: Matrix
    free: Vector | None
    newton: Vector
    gain: Value


def length_of(step: Vector, scales: Vector) -> Value:
    return sqrt(dot(scales, [each * each for each in step]))


class Step:
    """The best one to subtract in the lanes ``where``, its ``length``, and the ``fall`` that it promises."""

    def __init__(
        self, frame: Frame, model: Model, scales: Vector, radius: Value, box: Box | None, epsilon: Value, where: Value
    ) -> None:
        self._frame, self._model, self._scales, self._radius = frame, model, scales, radius
        self._step = [Register(frame, each) for each in model.newton]
        length, fall = Register(frame, length_of(model.newton, scales)), Register(frame, model.gain)
        is_long = where & ~(length.get() <= radius)
        is_cut = is_long if box is None else is_long | (where & any_of(self._crossing(box)))
        with frame.when(in_any_lane(is_cut)):
            if box is None:
                self._damp(model.gradient, None, is_long)
            else:
                self._keep_within(box, epsilon, is_long, is_cut)
            step = self.get()
            length.set(length_of(step, scales))
            bend = dot(step, times(model.matrix, step))
            fall.set(is_cut.select(dot(step, model.gradient) - 0.5 * bend, model.gain))
        self.length, self.fall = length.get(), fall.get()

    def get(self) -> Vector:
        return [each.get() for each in self._step]

    def _crossing(self, box: Box) -> Vector:
        return [(s < x - high) | (s > x - low) for s, x, low, high in zip(self.get(), self._model.x, *box)]

    def _damp(self, slopes: Vector, loose: Vector | None, where: Value) -> None:
        """Moré's iteration."""
        frame, radius, matrix = self._frame, self._radius, among(self._model.matrix, loose)
        scales = [(each == 0).select(1, each) for each in self._scales]
        inverses = only([1 / each for each in scales], loose)
        least = least_damping(length_of(slopes, inverses), dot([row[-1] for row in matrix], inverses), radius)
        damping, is_open, rounds = (Register(frame, each) for each in (larger(least, 0), where, frame.number(0)))
        with frame.repeat_while(lambda: in_any_lane(is_open.get()) & (rounds.get() < MOST_DAMPINGS)):
            factor = Cholesky([[*row[:-1], damping.get().fma(scale, row[-1])] for row, scale in zip(matrix, scales)])
            step = factor.solve(slopes)
            for place, (cell, each) in enumerate(zip(self._step, step)):
                cell.set((is_open.get() if loose is None else is_open.get() & loose[place]).select(each, cell.get()))
            pulls = [scale * each for scale, each in zip(scales, step)]
            length = sqrt(dot(pulls, step))
            is_open.set(is_open.get() & (length > OVERSHOOT * radius))
            with frame.when(in_any_lane(is_open.get())):
                damping.set(next_damping(damping.get(), length, radius, factor.inverse_form(pulls)))
            rounds.set(rounds.get() + 1)

    def _keep_within(self, box: Box, epsilon: Value, is_long: Value, where: Value) -> None:
        """Weights that would cross a bound stop short, and the others adapt."""
        frame, model = self._frame, self._model
        assert model.free is not None
        cells = [Register(frame, each) for each in model.free]
        adapts, is_open = Register(frame, is_long), Register(frame, where)
        with frame.repeat_while(lambda: in_any_lane(is_open.get())):
            loose = [each.get() for each in cells]
            pushes = times(model.matrix, only(self.get(), [~each for each in loose]))
            self._damp(only([a - b for a, b in zip(model.gradient, pushes)], loose), loose, adapts.get())
            crossing = [is_open.get() & a & b for a, b in zip(loose, self._crossing(box))]
            for cell, step, crosses, x, low, high, scale in zip(
                cells, self._step, crossing, model.x, *box, self._scales
            ):
                gap = smaller(larger(step.get(), x - high), x - low)
                share = (scale * gap * gap > NEAR * abs(model.loss)).select(0.5, 1 + 4 * epsilon)
                step.set(crosses.select(share * gap, step.get()))
                cell.set(cell.get() & ~crosses)
            is_open.set(any_of(crossing))
            adapts.set(is_open.get())
