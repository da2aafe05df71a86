"""How a lane's search ends: at a plain minimum with its errors, lost where the data say nothing, or unsettled."""

import math
from typing import NamedTuple

from ...engines.native.codegen.frame import Frame
from ...engines.native.codegen.vector import Value
from ..formulas import is_resolved
from . import layout as at
from .layout import Ending, SearchCode
from .linalg import (
    LANES,
    Cholesky,
    Matrix,
    Vector,
    any_of,
    diagonal,
    full_rows,
    in_any_lane,
    larger,
    only,
    smaller,
    sqrt,
    total,
)
from .state import Cell, Phase, State, get_all, set_all
from .step import Box, Model, allowed

USUAL, CAUTIOUS, BOLD = range(3)  # The manners of ``trust_region.Manner``.

_PATIENCE = 10  # The evaluations between two looks at the progress.
_EARLY, _MOST_ITERATIONS = 30, 500
_VAGUE = 3  # A standard error, over its weight's size now and at the start.
_SLOW = 3  # Variances of a residual: what it must gain between them.
_CLEARLY_LOWER, _PER_WEIGHT = 25, 5  # The same, for another descent to have found more than noise.
_AGREEMENT = 0.035  # Between the Hessian and the change in the gradient. The general rule for errors allows more.
_FINE = 1e-10  # An epsilon.


class Progress(NamedTuple):
    """What a round has found in each lane."""

    is_finite: Value
    is_regular: Value  # The Hessian is convex, and far from singular.
    is_at_rest: Value  # Stationary and polished.
    is_stuck: Value
    steps: Value  # From its best point.


class Verdicts:
    def __init__(
        self,
        frame: Frame,
        code: SearchCode,
        state: State,
        trial: list[Cell],
        box: Box | None,
        epsilon: Value,
        phase: Value,
    ) -> None:
        self._frame, self._code, self._state, self._trial, self._box = frame, code, state, trial, box
        self._epsilon, self._phase = epsilon, phase

    def give(self, progress: Progress, model: Model, cholesky: Cholesky, stiffness: Value, sums: Vector) -> None:
        frame, state = self._frame, self._state
        has_not_begun = (self._phase == Phase.START) & ~progress.is_finite
        is_due = progress.steps & (state.evaluations.get() >= _PATIENCE)
        with frame.when(in_any_lane(progress.is_at_rest | progress.is_stuck | is_due | has_not_begun)):
            inverse = cholesky.inverse(self._code.has_covariance)
            count = state.base.count.get()
            free = len(model.x) if model.free is None else total(each.cast("float64") for each in model.free)
            variance = 2 * model.loss / (count - free) if self._code.is_squares else model.loss.match(1)[1]
            is_plain = progress.is_at_rest & progress.is_regular & (state.manner.get() == USUAL)
            is_plain &= count > free if self._code.is_squares else self._is_resolved(model, stiffness)
            if self._box is not None:
                assert model.free is not None
                is_plain &= ~any_of(a & b for a, b in zip(model.free, self._box.is_on_bound(model.x)))
            self._record(model, cholesky, inverse, variance, progress.is_at_rest & (state.manner.get() == USUAL))
            if self._code.is_squares:
                self.end(Ending.CONVERGED, is_plain)
            else:
                self.end(Ending.CONVERGED, is_steady := is_plain & self._is_steady(cholesky))
                with frame.when(in_any_lane(is_plain & ~is_steady)):
                    state.probes.set(0, is_plain)
                    self._probe(model, cholesky, is_plain & ~is_steady)
            is_over = (progress.is_at_rest & ~is_plain) | progress.is_stuck
            with frame.when(in_any_lane(is_over | is_due | has_not_begun)):
                self._look_back(
                    model, diagonal(inverse), cholesky.has_zero_row(), is_over, progress.is_stuck, is_due & ~is_over
                )
                self.end(Ending.UNSETTLED, has_not_begun)
                self.end(Ending.BAD_START, has_not_begun & ~(abs(sums[at.SUM_SHOWN]) < math.inf))
        if not self._code.is_squares:
            self._take_probes(model, cholesky, sums)

    def end(self, ending: Ending, where: Value) -> None:
        self._state.results[at.RESULT_ENDING].set(ending, where)
        self._state.phase.set(Phase.ENDED, where)

    def _record(self, model: Model, cholesky: Cholesky, inverse: Matrix, variance: Value, where: Value) -> None:
        """The last step is too short to need an evaluation."""
        covariance = [[variance * each for each in row] for row in inverse]
        state, errors = self._state, list(map(sqrt, diagonal(covariance)))
        rows = full_rows(covariance) if self._code.has_covariance else []
        if (free := model.free) is not None:
            errors = [is_free.select(each, math.nan) for each, is_free in zip(errors, free)]
            rows = [[(a & b).select(each, math.nan) for each, b in zip(row, free)] for row, a in zip(rows, free)]
        rows += cholesky.inverse_root(variance) if self._code.has_root else []
        x = [(self._phase == Phase.RETURN).select(x, x - step) for x, step in zip(model.x, model.newton)]
        x = allowed(self._code, self._box, x)
        numbers = get_all([state.iterations, state.base.shown, state.base.count])
        set_all(state.results[1:], [*numbers, variance, *x, *errors, *(each for row in rows for each in row)], where)

    def _look_back(
        self, model: Model, inverse: Vector, has_no_effect: Value, is_over: Value, is_stuck: Value, is_due: Value
    ) -> None:
        """A descent is lost if it has all but stopped gaining, and the data leave some weight's very size open.

        Squares then set out in the other manners, as the general solver would. That takes over if they do much better.
        """
        state, count, manner = self._state, larger(self._state.base.count.get(), 1), self._state.manner.get()
        if self._code.is_squares:
            variance, can_tell = 2 * model.loss / count, count > len(inverse)
        else:  # That of a likelihood, unless the loss is in units so small that it can be none.
            variance, can_tell = smaller(1 / count, 2 * abs(model.loss) / state.weighted.get()), count > 0
        # A weight may well be near zero, but not get stuck or creep there for long.
        is_early = ~is_stuck & (state.iterations.get() < _EARLY)
        sizes = [
            larger(abs(x), is_early.select(abs(start), 0)) * _VAGUE for x, start in zip(model.x, get_all(state.start))
        ]
        is_open = [(variance * each > size * size) & (size > 0) for each, size in zip(inverse, sizes)]
        is_open = is_open if model.free is None else [a & b for a, b in zip(is_open, model.free)]
        is_vague = can_tell & (has_no_effect | any_of(is_open))
        is_slow = is_due & (state.recent_loss.get() - model.loss < _SLOW * variance / 2)
        is_late = is_due & (state.iterations.get() > _MOST_ITERATIONS)
        state.recent_loss.set(model.loss, is_due)
        state.evaluations.set(0, is_due)
        is_first = manner == USUAL
        is_over |= is_late | (is_slow & (is_vague | ~is_first))
        state.first_end.set(model.loss, is_over & is_first)
        lowest = state.results[at.RESULT_LOSS]
        lowest.set(is_first.select(shown := state.base.shown.get(), smaller(shown, lowest.get())), is_over)
        root = 1 + (_CLEARLY_LOWER + _PER_WEIGHT * len(inverse)) / (4 * count)  # Of about that likelihood ratio.
        is_beaten = model.loss * root * root * root * root < state.first_end.get()
        is_lost = is_over & is_first.select(is_vague & (state.was_regular.get() > 0), ~is_beaten)
        self.end(Ending.UNSETTLED, is_over)
        self.end(Ending.UNDETERMINED, is_lost)
        if self._code.is_squares:
            state.begin(manner + 1, again := is_lost & (manner < BOLD) & (model.loss > state.error.get()))
            set_all(self._trial, get_all(state.start), again)

    # A loss that is not squares may only seem to be at a minimum.

    def _is_resolved(self, model: Model, stiffness: Value) -> Value:
        """As in ``NewtonSolver._is_stationary``."""
        epsilon, whole = self._epsilon, larger(abs(model.loss), self._state.first_loss.get() - model.loss)
        return is_resolved(epsilon, stiffness, whole, LANES) & (model.gain <= sqrt(epsilon) * whole)

    def _is_steady(self, cholesky: Cholesky) -> Value:
        """Whether the curvature has held over the last step, which in float64 is far longer than a probe."""
        pairs = zip(get_all(self._state.reciprocals), cholesky.reciprocals)
        return (self._epsilon < _FINE) & ~any_of(~(abs(old - new) < _AGREEMENT * new) for old, new in pairs)

    def _next_move(self, model: Model) -> Vector:
        """In coordinates in which the Hessian is the identity: ahead and then behind along each in turn."""
        reach, number = 3 * sqrt(self._state.error.get()), self._state.probes.get()
        moves = [(number == 2 * i).select(reach, (number == 2 * i + 1).select(-reach, 0)) for i in range(len(model.x))]
        return only(moves, model.free)

    def _probe(self, model: Model, cholesky: Cholesky, where: Value) -> None:
        move = cholesky.backward([a * sqrt(b) for a, b in zip(self._next_move(model), cholesky.reciprocals)])
        set_all(self._trial, [x + each for x, each in zip(model.x, move)], where)
        self._state.phase.set(Phase.PROBE, where)

    def _take_probes(self, model: Model, cholesky: Cholesky, sums: Vector) -> None:
        """Whether the curvature holds as far as the loss can hide a move, unlike at a kink or on a plateau."""
        probes = self._state.probes
        with self._frame.when(in_any_lane(has_probed := self._phase == Phase.PROBE)):
            change = cholesky.forward([a - b for a, b in zip(sums[at.SUM_GRADIENT :], model.gradient)])
            pairs = zip([a * sqrt(b) for a, b in zip(change, cholesky.reciprocals)], self._next_move(model))
            disagrees = any_of((move != 0) & ~(abs(slope - move) < _AGREEMENT * abs(move)) for slope, move in pairs)
            probes.set(probes.get() + 1, has_probed)
            self._probe(model, cholesky, has_probed)
            self.end(Ending.CONVERGED, has_probed & (probes.get() == 2 * len(model.x)))
            with self._frame.when(in_any_lane(is_over := has_probed & disagrees)):
                inverse = diagonal(cholesky.inverse(False))
                self._look_back(model, inverse, cholesky.has_zero_row(), is_over, never := is_over & ~is_over, never)
