"""One round of the trust region in each lane: it takes in an evaluation, and chooses the next point.

It takes the steps of ``TrustRegion._descend`` and its polish. Only a plain minimum counts as converged here.
"""

import math

from ...engines.native.codegen.frame import Frame, Register
from ...engines.native.codegen.vector import Value
from .. import formulas
from ..linear.dense import LEAST_PIVOT
from . import layout as at
from .layout import SearchCode
from .linalg import (
    LANES,
    Cholesky,
    Matrix,
    Vector,
    absolute,
    among,
    any_of,
    diagonal,
    dot,
    full_rows,
    in_any_lane,
    larger,
    only,
    sqrt,
    total,
)
from .state import Cell, Phase, State, get_all, set_all
from .step import Box, Model, Step, allowed, length_of
from .verdict import CAUTIOUS, USUAL, Progress, Verdicts

_LOST_PIVOT = 1e-11  # Below it, a step would be rounding in its fifth digit.


class Descent:
    def __init__(
        self, frame: Frame, code: SearchCode, state: State, trial: list[Cell], box: Box | None, settings: Vector
    ) -> None:
        self._frame, self._code, self._state, self._trial, self._box = frame, code, state, trial, box
        self._epsilon, self._settled, self._is_quick = settings
        self._phase = state.phase.get()

    def _is(self, phase: Phase) -> Value:
        return self._phase == phase

    def advance(self, sums: Vector) -> None:
        state, base = self._state, self._state.base
        factor = 2 if self._code.is_squares else 1
        derivatives = [factor * each for each in sums[at.SUM_GRADIENT :]]
        new = [sums[at.SUM_LOSS], sums[at.SUM_COUNT], sums[at.SUM_SHOWN], *get_all(self._trial), *derivatives]
        is_finite = self._is_allowed(sums)
        is_accepted, tries_again, is_rejected, gives_up = self._judge(new, is_finite)

        model, cholesky, is_convex = self._model(is_accepted | is_rejected)
        stiffness = dot(map(abs, diagonal(base.hessian())), [each * each for each in model.x])
        error = formulas.rounding_error(self._epsilon, model.loss, stiffness, LANES)
        state.error.set(error, is_accepted)
        self._rescale(model, is_convex, is_accepted)
        is_stationary = is_accepted & (model.gain <= error)
        is_polished, is_done = self._polish(model, stiffness, is_stationary, is_finite & is_convex, derivatives)
        set_all(state.point.all, get_all(base.all), is_accepted | is_polished)

        steps = (is_accepted & ~is_stationary) | is_rejected
        self._step(model, steps, tries_again)
        is_regular = ~cholesky.has_pivot_below(LEAST_PIVOT) & ~cholesky.has_zero_row()
        state.was_regular.set(1, is_accepted & is_regular)
        if not self._code.is_squares:
            set_all(state.reciprocals, [0] * self._code.weights, self._is(Phase.START))
            set_all(state.reciprocals, cholesky.reciprocals, is_accepted & ~is_stationary)
        state.evaluations.set(state.evaluations.get() + 1)
        progress = Progress(
            is_finite,
            is_regular & is_convex,
            is_at_rest=is_done | self._is(Phase.RETURN),
            is_stuck=gives_up | (is_accepted & cholesky.has_pivot_below(_LOST_PIVOT)),
            steps=steps,
        )
        verdicts = Verdicts(self._frame, self._code, state, self._trial, self._box, self._epsilon, self._phase)
        verdicts.give(progress, model, cholesky, stiffness, sums)
        verdicts.end(at.Ending.NOT_FINITE, ~is_finite & ~self._is(Phase.IDLE) & (self._is_quick != 0))
        set_all(self._trial, allowed(self._code, self._box, get_all(self._trial)))

    def _is_allowed(self, sums: Vector) -> Value:
        """As in ``Evaluator.at``."""
        state, count = self._state, self._code.weights
        hessian = sums[at.SUM_GRADIENT + count :]
        if not self._code.is_squares:
            state.weighted.set(sums[at.SUM_WEIGHTED])
            return abs(total([sums[at.SUM_LOSS], *sums[at.SUM_GRADIENT :]])) < math.inf
        size = total([sums[at.SUM_LOSS], sums[at.SUM_SHOWN], *(hessian[i * (i + 3) // 2] for i in range(count))])
        has_weights = (sums[at.SUM_NEGATIVES] == 0) & (sums[at.SUM_WEIGHTED] >= state.weighted.get())
        state.weighted.set(sums[at.SUM_WEIGHTED], is_allowed := has_weights & (abs(size) < math.inf))
        return is_allowed

    def _judge(self, new: Vector, is_finite: Value) -> tuple[Value, Value, Value, Value]:
        """Settles the radius and the base. Which lanes accept it, try to improve it, shrink the step, or give up."""
        state, base, point = self._state, self._state.base, self._state.point
        is_first, is_second = self._is(Phase.TRIAL), self._is(Phase.SECOND_TRY)
        expected, loss, held = state.expected.get(), point.loss.get(), base.loss.get()
        is_tried, per_expected = is_first & is_finite & (expected > 0), 1 / expected
        ratio = (loss - new[0]) * per_expected
        if self._code.is_squares:
            is_better, tries_again = is_second & is_finite & (new[0] < held), is_tried & (ratio < formulas.GOOD)
        else:
            slope = dot(get_all(base.gradient), [a - b for a, b in zip(get_all(point.x), get_all(base.x))])
            is_better = is_second & is_finite & formulas.doubling_pays(loss - held, held - new[0], slope)
            tries_again = is_better | (is_tried & formulas.falls_short(ratio))
        set_all(base.all, new, is_tried | is_better | self._is(Phase.START) | self._is(Phase.POLISH))

        is_decided = (is_first | is_second) & ~tries_again
        ratio = (is_tried | is_second).select((loss - base.loss.get()) * per_expected, -1)
        state.radius.set(
            radius := formulas.next_radius(state.radius.get(), state.length.get(), ratio, LANES), is_decided
        )
        is_lower = is_decided & (ratio > formulas.ANY)
        state.iterations.set(state.iterations.get() + 1, is_lower)
        is_rejected, gives_up = is_decided & ~is_lower, Register(self._frame, is_lower & ~is_lower)
        with self._frame.when(in_any_lane(goes_back := is_rejected | self._is(Phase.RETURN))):
            set_all(base.all, get_all(point.all), goes_back)
            gives_up.set(is_rejected & ~formulas.has_room(radius, loss, state.error.get(), LANES))
        return is_lower | (self._is(Phase.START) & is_finite), tries_again, is_rejected, gives_up.get()

    def _model(self, may_step: Value) -> tuple[Model, Cholesky, Value]:
        """At the base; and whether the Hessian was convex by itself. It is made so only for a step."""
        base = self._state.base
        x, gradient = get_all(base.x), get_all(base.gradient)
        free = None if self._box is None else self._box.is_free(x, gradient)
        matrix, gradient, is_convex = among(base.hessian(), free), only(gradient, free), self._phase == self._phase
        if not self._code.is_squares:
            is_convex = ~Cholesky(matrix).has_pivot_below(LEAST_PIVOT)
            matrix = self._made_convex(matrix, ~is_convex & may_step)
        cholesky = Cholesky(matrix)
        newton = cholesky.solve(gradient)
        return (
            Model(x, base.loss.get(), gradient, matrix, free, newton, 0.5 * dot(gradient, newton)),
            cholesky,
            is_convex,
        )

    def _made_convex(self, matrix: Matrix, where: Value) -> Matrix:
        cells = [[Register(self._frame, each) for each in row] for row in matrix]
        with self._frame.when(in_any_lane(where)):
            units = [(each == 0).select(1, sqrt(each)) for each in self._scales()]
            inverses = [1 / each for each in units]
            scaled = [[each * inverses[i] * inverses[j] for j, each in enumerate(row)] for i, row in enumerate(matrix)]
            for i, row in enumerate(absolute(self._frame, scaled, where)):
                for j, each in enumerate(row):
                    cells[i][j].set(where.select(each * units[i] * units[j], matrix[i][j]))
        return [[each.get() for each in row] for row in cells]

    def _scales(self) -> Vector:
        """As ``_scales_at`` of each solver."""
        base = self._state.base
        hessian = base.hessian()
        if self._code.is_squares:
            return diagonal(hessian)
        loss = abs(base.loss.get())
        share = formulas.SLOPE_SCALE / (loss == 0).select(1, loss)
        scales = [larger(abs(a), share * b * b) for a, b in zip(diagonal(hessian), get_all(base.gradient))]
        is_known = [(scale > 0) & (scale == abs(own)) for scale, own in zip(scales, diagonal(hessian))]
        cells = [Register(self._frame, each) for each in scales]
        with self._frame.when(in_any_lane(any_of(~each for each in is_known))):
            inverses = [1 / each for each in scales]
            for cell, stays, row in zip(cells, is_known, full_rows(hessian)):
                for each, scale, inverse, is_firm in zip(row, scales, inverses, is_known):
                    coupled = is_firm.select(each * each * inverse, (scale == 0).select(abs(each), 0))
                    cell.set(stays.select(cell.get(), larger(coupled, cell.get())))
        return [each.get() for each in cells]

    def _rescale(self, model: Model, is_convex: Value, where: Value) -> None:
        state, frame, is_first = self._state, self._frame, self._is(Phase.START)
        cells, manner, loss = [Register(frame, each) for each in self._scales()], state.manner.get(), abs(model.loss)
        with frame.when(in_any_lane(manner == CAUTIOUS)):
            for cell, x in zip(cells, model.x):
                cell.set(((manner == CAUTIOUS) & (x != 0)).select(larger(cell.get(), loss / (x * x)), cell.get()))
        scales = [each.get() for each in cells]
        faded = [is_first.select(0, formulas.FADING * each) for each in get_all(state.scales)]
        set_all(state.scales, map(larger, faded, scales), where)
        with frame.when(in_any_lane(is_first)):
            whole = length_of(model.newton, scales)
            if self._code.is_squares:
                usual = formulas.first_radius_for_squares(length_of(model.x, scales), loss, LANES)
                other = (manner == CAUTIOUS).select(formulas.cautious_radius(loss, LANES), whole)
                radius = (manner == USUAL).select(usual, other)
            else:
                alone = length_of(get_all(state.base.gradient), [(each > 0).select(1 / each, 0) for each in scales])
                radius = is_convex.select(larger(alone, whole), alone)
            state.radius.set(radius, is_first)
            set_all([state.first_loss, state.recent_loss], [model.loss] * 2, is_first)

    def _polish(
        self, model: Model, stiffness: Value, begins: Value, is_finite: Value, derivatives: Vector
    ) -> tuple[Value, Value]:
        """Full steps while they shrink. Which lanes have gained by one, and which are done with it."""
        state, has_stepped = self._state, self._is(Phase.POLISH)
        rise, error, least = model.loss - state.level.get(), state.error.get(), state.least_gain.get()
        has_gained = has_stepped & is_finite & formulas.is_polished(model.gain, least, rise, error)
        is_best, failures = begins | has_gained, state.failures.get() + 1
        is_felt = model.gain > self._settled * abs(model.loss) + self._epsilon * self._epsilon * stiffness
        is_long = any_of(abs(step) > formulas.ENOUGH * abs(x) for step, x in zip(model.newton, model.x))
        goes_on = (is_best | (has_stepped & is_finite & (failures < formulas.POLISH_FAILURES))) & is_felt & is_long
        with self._frame.when(in_any_lane(goes_on | has_stepped)):
            slope = dot(derivatives, get_all(state.step))
            stretch = has_stepped.select(formulas.next_stretch(state.stretch.get(), slope, state.gain.get(), LANES), 1)
            state.iterations.set(state.iterations.get() + 1 - state.was_polished.get(), has_gained)  # All count as one.
            state.was_polished.set(has_gained.cast("float64"), is_best)
            state.failures.set(is_best.select(0, failures))
            state.least_gain.set(model.gain, is_best)
            state.level.set(model.loss, begins)
            set_all([state.gain, state.stretch, *state.step], [model.gain, stretch, *model.newton], goes_on)
            set_all(self._trial, [x - stretch * step for x, step in zip(model.x, model.newton)], goes_on)
            state.phase.set(Phase.POLISH, goes_on)
            set_all(self._trial, get_all(state.point.x), returns := has_stepped & ~has_gained & ~goes_on)
            state.phase.set(Phase.RETURN, returns)
        return has_gained, is_best & ~goes_on

    def _step(self, model: Model, steps: Value, tries_again: Value) -> None:
        """Squares try a shorter step from the trial, and Newton's method one twice as long."""
        state, is_squares = self._state, self._code.is_squares
        radius = tries_again.select(0.5 * state.length.get(), state.radius.get())
        where = steps | tries_again if is_squares else steps
        step = Step(self._frame, model, get_all(state.scales), radius, self._box, self._epsilon, where)
        set_all(self._trial, [x - each for x, each in zip(model.x, step.get())], where)
        if not is_squares:
            set_all(self._trial, [2 * x - each for x, each in zip(model.x, get_all(state.point.x))], tries_again)
        set_all([state.length, state.expected], [step.length, step.fall], steps)
        state.phase.set(Phase.TRIAL, steps)
        state.phase.set(Phase.SECOND_TRY, tries_again)
