"""The kernel of many searches: it has all lanes evaluated, advances each, and gives one that ends the next fit."""

from ...engines.native.codegen.frame import Buffer, Frame, Register, emit_code
from ...engines.native.codegen.vector import Value
from . import layout as at
from .descent import Descent
from .layout import Ending, SearchCode
from .linalg import Vector, in_any_lane
from .state import Cell, Phase, State, get_all, set_all
from .step import Box, allowed
from .verdict import USUAL


class _Kernel:
    def __init__(self, code: SearchCode, frame: Frame) -> None:
        self._code, self._frame, self._task = code, frame, frame.memory_at(frame.parameters[0], "int64")
        self._lanes = 0 if code.width == 1 else frame.target.vector_bytes // 8
        self._memory = frame.scratch(size := State(code, self._floats(at.TASK_TRIALS), 0).size, "float64")
        self._memory.clear(size)
        self._taken, self._running = Register(frame, frame.number(0)), Register(frame, frame.number(0))

    def _floats(self, word: int) -> Buffer:
        return self._frame.memory_at(self._task.load(word), "float64")

    def _trial(self, first: Value, lanes: int) -> list[Cell]:
        buffer = self._floats(at.TASK_TRIALS).shifted(first)
        return [Cell(buffer, place * self._code.width, lanes) for place in range(self._code.weights)]

    def _settings(self, first: int, count: int) -> Vector:
        return [self._floats(at.TASK_SETTINGS).load(first + place) for place in range(count)]

    def _box(self) -> Box | None:
        count = self._code.weights
        sides = (self._settings(at.SETTING_BOUNDS + side * count, count) for side in (0, 1))
        return Box(*sides) if self._code.is_bounded else None

    def emit(self) -> None:
        frame, code, task, lanes = self._frame, self._code, self._task, self._lanes
        with frame.loop(0, code.width) as lane:
            self._take_next(lane)
        with frame.repeat_while(lambda: (self._running.get() > 0) & (task.load(at.TASK_STOP) == 0)):
            finished = frame.call_address(task.load(at.TASK_DRIVER), task.load(at.TASK_JOB), frame.number(0))
            with frame.loop(0, code.width, lanes or 1) as first:
                state = State(code, self._memory.shifted(first), lanes)
                is_running = state.phase.get() != Phase.IDLE
                with frame.when((finished != 0) & in_any_lane(is_running)):
                    sums = [self._floats(at.TASK_HEADER + place).load(first, lanes) for place in range(code.sums)]
                    settings = self._settings(0, at.SETTING_BOUNDS)
                    Descent(frame, code, state, self._trial(first, lanes), self._box(), settings).advance(sums)
                with frame.when(finished == 0, likely=False):
                    state.results[at.RESULT_ENDING].set(Ending.FAILED_CHECK)
                    state.phase.set(Phase.ENDED, is_running)
                ended = Register(frame, (state.phase.get() == Phase.ENDED).bits())
                with frame.repeat_while(lambda: ended.get() != 0):
                    lane = first + ended.get().lowest_bit()
                    ended.set(ended.get() & (ended.get() - 1))
                    self._hand_in(lane)
                    self._take_next(lane)

    def _hand_in(self, lane: Value) -> None:
        state = State(self._code, self._memory.shifted(lane), 0)
        results = self._floats(at.TASK_RESULTS).shifted(state.fit.get().cast("int64"))
        pitch = self._task.load(at.TASK_RESULT_PITCH)
        for place, value in enumerate(get_all(state.results)):
            results.store(place * pitch, value)
        self._running.set(self._running.get() - 1)

    def _take_next(self, lane: Value) -> None:
        """A lane without work stays at the start of the last fit, so that its evaluations fail no check."""
        frame, code, task = self._frame, self._code, self._task
        state, has_work = State(code, self._memory.shifted(lane), 0), self._taken.get() < task.load(at.TASK_FITS)
        fit = self._taken.get() - (~has_work).cast("int64")
        self._taken.set(fit + 1)
        self._running.set(self._running.get() + has_work.cast("int64"))
        start = self._floats(at.TASK_STARTS).shifted(fit * task.load(at.TASK_START_PITCH))
        x = allowed(code, self._box(), [start.load(place) for place in range(code.weights)])
        set_all([*state.start, *self._trial(lane, 0), state.fit], [*x, *x, fit.cast("float64")])
        state.begin(USUAL)
        state.phase.set(Phase.IDLE, ~has_work)
        for cell in (state.weighted, state.was_regular):
            cell.set(0)
        for number, size in enumerate(code.item_sizes):
            copy, dtype = task.shifted(at.TASK_HEADER + code.sums + number * at.COPY_WORDS), f"int{8 * size}"
            count = copy.load(at.COPY_ELEMENTS)
            source = frame.memory_at(copy.load(at.COPY_SOURCE), dtype).shifted(fit * count)
            target = frame.memory_at(copy.load(at.COPY_TARGET), dtype).shifted(lane)
            with frame.loop(0, count) as place:
                target.store(place * code.width, source.load(place))


@emit_code.register
def _emit(code: SearchCode, frame: Frame) -> None:
    _Kernel(code, frame).emit()
