"""The workspace: one caller's binding of an executable to arrays, schedules and working memory."""

import weakref
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ...compiler.errors import ShapeMismatch
from ...compiler.ir.nodes import CALLER_SLOT
from ...compiler.plan.callback import CallStopped
from ...compiler.plan.printer import listing
from ...compiler.plan.schedule import Schedule
from ...compiler.plan.sparse_rows import slots_written_by_rows
from ...compiler.program import Form, Program
from ...data.batches import Batches
from ...symbolic.library import is_sparse
from ...updates.step import Step
from ..protocol import Outcome
from .runtime.callback import Callbacks
from .runtime.machine import Machine, flatten, index_dtypes
from .schedule_cache import Key, ScheduleCache
from .shared_values import SharedValues
from .sparse_rows import RowMarks, room_for_entries

NOT_COMPILED = "Its code is generated when the first batch arrives."
# An update takes one for each length that it measures, unless the same values give different lengths.
_MOST_ATTEMPTS = 1000
_MOST_SHAPES = 512
_NOTHING_SEEN: list[tuple[list[Any], Any]] = [([True], False)]  # A cell that never holds what was seen in it.


class Workspace:
    """For one thread at a time. Drop it if it raises, or if it returns an error and is no longer ``is_sound``."""

    def __init__(self, step: Step, program: Program, threads: int, verbose: int) -> None:
        self.is_sound = True
        self.most_shapes = _MOST_SHAPES  # For which it keeps schedules.
        self.schedule: Schedule | None = None  # Of a full batch.
        self._step, self._program, self._slots = step, program, program.slots
        self._threads, self._verbose = threads, verbose
        self._machine = Machine(program.slots, threads)
        self._schedules = ScheduleCache(program, threads, verbose)
        self._shared = SharedValues(step, program.slots)
        self._has_sparse = any(map(is_sparse, step.inputs))
        self._one_batch, self._one_row = Batches((), 1), np.empty((1, len(step.outputs)))
        # What the machine is pointed at.
        self._seen = _NOTHING_SEEN  # Each shared variable's cell, and its value.
        self._arrays: Any = None
        self._parts: Sequence[np.ndarray] = ()
        self._results: list[Any] = []
        self._keys: list[np.ndarray] = []
        self._marks = RowMarks()
        # What the schedules are for.
        self._layout: Any = None
        self._bound: list[Key] = []  # Of a full batch, and then of a short one.
        self._last_full_start: int | None = None
        self._entries: tuple[int, ...] = ()
        # What follows from them.
        self._outlets: Sequence[tuple[int, tuple[int, ...], np.dtype]] = ()
        self._row_slots: frozenset[int] = frozenset()  # Of the tables that they write by rows.
        self._callbacks: Callbacks | None = None
        self._hands_over = self._has_past_lengths = False
        self._seconds = 0.0

    def call(self, arrays: Sequence[Any]) -> tuple[list[Any], Exception | None]:
        """The results of one update, or its error. Neither the arguments nor the results are kept."""
        batches = self._one_batch
        batches.arrays = arrays
        self._refresh()
        try:
            self._bind(batches)
        except ShapeMismatch as error:
            self.is_sound = False
            return [], error
        if self._slots.keys or self._callbacks:
            failure = self._advance(batches, self._one_row, self._shared.generator_states())[1]
        else:
            failure = self._machine.run(1, None, self._one_row)[1]
        results, self._results = self._results, []
        batches.arrays = self._parts = ()
        self._arrays = None
        return results, failure

    # Binding.

    def _refresh(self) -> None:
        """Take up what ``set_value`` has put in."""
        for cell, value in self._seen:
            if cell[0] is not value:
                self._seen = _NOTHING_SEEN
                self._adopt()
                return self._point_at_shared()

    def _adopt(self) -> None:
        self._shared.adopt()

    def _forget_shared(self) -> None:
        self._seen, self._shared.values = _NOTHING_SEEN, [None] * len(self._shared.values)

    def _replace(self, values: Mapping[int, Any]) -> None:
        self._seen = _NOTHING_SEEN
        self._shared.replace(values)
        self._point_at_shared()

    def _point_at_shared(self) -> None:
        shared, machine, self._arrays = self._shared, self._machine, None
        machine.point_at_written(shared.written())
        if machine.point_at_read(shared.read()):
            shared.separate()
            machine.point_at_read(shared.read())
        self._seen = list(zip(shared.cells, shared.values))

    def _bind(self, batches: Batches) -> None:
        self._parts = arrays = batches.arrays
        sparsity: Any = ((), ())
        if self._has_sparse:
            self._parts, self._entries = flatten(arrays)[0], room_for_entries(batches, self._entries)
            sparsity = index_dtypes(arrays), self._entries
        shapes = [array.shape for array in arrays]
        layout = shapes, batches.size, batches.axes, sparsity, self._shared.shapes
        if layout == self._layout:
            self._point_at_arrays()
        else:
            cuts, self._last_full_start = [tuple(shapes)], None
            if batches.starts is not None:
                rows, size = shapes[0][0], batches.size
                lengths = min(rows, size), rows % size or size
                cuts = [tuple((length, *shape[1:]) for shape in shapes) for length in lengths]
                self._last_full_start = rows - size
                self._machine.set_row_bytes(flatten(arrays)[1])
            form = Form(batches.axes, *sparsity)
            self._bound, self._layout = [(each + self._shared.shapes, form) for each in cuts], layout
            self._trim(self.most_shapes)
            self._use_schedules()
        self._arrays = arrays

    def _point_at_arrays(self) -> None:
        """The inputs, and new arrays for the results. An input is read from a copy if it overlaps what is written."""
        self._results = results = []
        for _, shape, dtype in self._outlets:
            results.append(np.empty(shape, dtype))
        if self._machine.point_at([*self._parts, *results]):
            self._parts = list(map(self._shared.apart, self._parts))
            self._machine.point_at([*self._parts, *results])

    def _trim(self, most_shapes: int) -> None:
        """Only before schedules are chosen, as it may drop those that are bound."""
        if self._schedules.trim(most_shapes) and self._callbacks:
            self._callbacks.forget()

    def _use_schedules(self) -> None:
        """Lengths that are not yet measured are taken from earlier updates. With those of this one they may not fit."""
        try:
            self._point_at_schedules()
        except MemoryError:
            if not self._has_past_lengths:
                raise
            self._schedules, self._has_past_lengths = ScheduleCache(self._program, self._threads, self._verbose), False
            self._point_at_schedules()

    def _point_at_schedules(self) -> None:
        full, short = self._schedules[self._bound[0]], self._schedules[self._bound[-1]]
        self._machine.use(full.linked, short.linked, self._last_full_start)
        self.schedule, self._outlets = full.schedule, full.outlets
        self._point_at_marks(slots_written_by_rows(full.schedule), slots_written_by_rows(short.schedule))
        if full.schedule.sites or short.schedule.sites:
            self._expect_callbacks(full.schedule)
            self._expect_callbacks(short.schedule)
        self._point_at_arrays()

    def _point_at_marks(self, of_full: frozenset[int], of_short: frozenset[int]) -> None:
        shared, self._row_slots = self._slots.shared, of_full & of_short
        for slot in of_full | of_short:
            self._machine.slots[slot + len(shared)] = self._marks.address_for(self._shared.values[shared.index(slot)])
        self._marks.trust_only(self._row_slots)

    def _expect_callbacks(self, schedule: Schedule) -> None:
        if self._callbacks is None:
            callbacks = Callbacks(self._shared.cells, weakref.WeakMethod(self._stretch))
            self._callbacks, self._machine.slots[CALLER_SLOT] = callbacks, callbacks.address
        self._callbacks.learn(schedule.sites)
        self._hands_over = self._callbacks.may_hand_over

    def _stretch(self, place: int, values: list[int]) -> bool:
        """Results are written after every measure, so their arrays can still be replaced."""
        key = self._bound[-self._machine.is_on_short_batch()]
        if (has_stretched := self._schedules.stretch(key, place, values)) and self._outlets:
            self._outlets = self._schedules[key].outlets
            self._point_at_arrays()
        return has_stretched

    # Running.

    def _advance(self, batches: Batches, values: np.ndarray, states: list[Any], by_rows: bool = False) -> Outcome:
        """Make the updates of the bound batches. Each is made whole or not at all, and counted, whatever is raised.

        Generators go back to their ``states``, if there are any, and then forward by the updates that stand.
        """
        machine = self._machine
        before = machine.finished()
        try:
            if self._slots.keys:
                self._keys = self._shared.draw_keys(batches.count)
                machine.point_at_keys(self._keys)
            if self._callbacks is None:
                return machine.run(batches.count, batches.starts, values)
            started = perf_counter()
            outcome = self._run_with_callbacks(self._callbacks, batches, values, by_rows)
            self._seconds += perf_counter() - started
            return outcome
        except BaseException as error:
            self.is_sound = False
            self._take_handed_values()
            return machine.finished() - before, error  # type: ignore[return-value]
        finally:
            if states and (standing := machine.finished() - before) < batches.count:
                self._shared.rewind(states, standing)

    def _run_with_callbacks(self, callbacks: Callbacks, batches: Batches, values: np.ndarray, by_rows: bool) -> Outcome:
        """An update that finds another length is made again. One that hands over a value is made alone.

        With ``by_rows`` it ends early if a length leads to a schedule that does not keep to some rows.
        """
        machine, starts, done, attempts = self._machine, batches.starts, 0, 0
        while done < batches.count:
            callbacks.begin(is_retrying=attempts > 0)
            count = 1 if attempts or self._hands_over else batches.count - done
            rest = (None if starts is None else starts[done:], values[done:]) if done else (starts, values)
            more, error = machine.run(count, *rest)
            done, attempts = done + more, 0 if more else attempts
            if more:
                self._has_past_lengths = True
            if machine.has_stopped and not isinstance(error, CallStopped):
                return done, error
            if machine.has_stopped and not callbacks.found:
                raise callbacks.take_error()
            machine.copy_first(0)
            if self._keys:
                machine.point_at_keys([keys[done:] for keys in self._keys])
            if callbacks.found:
                if (attempts := attempts + 1) > _MOST_ATTEMPTS:
                    raise ValueError("a length in the graph is different each time that it is computed")
                self._schedules.revise(self._bound[-machine.is_short(starts, done)], *callbacks.found)
                self._use_schedules()
                if by_rows and (self._hands_over or not self._row_slots):
                    break
            elif callbacks.handed:
                self._take_handed_values()
                if done < batches.count:
                    self._bind(batches)
        return done, None

    def _take_handed_values(self) -> None:
        """Finish an update with the values that could not be written in place. If that is cut short, do it again."""
        callbacks, first_result = self._callbacks, len(self._slots.shared)
        if callbacks and callbacks.handed and self._machine.has_succeeded():
            handed = sorted(callbacks.handed.items())
            if handed[0][0] < first_result:
                self._replace({number: value for number, value in handed if number < first_result})
            for number, value in handed:
                if number >= first_result:
                    self._results.insert(number - first_result, value)
            callbacks.handed = {}

    # Explaining.

    def called_ops(self) -> dict[str, float]:
        """The ops that run by their ``perform``, each with its share of the time of all updates so far."""
        spent = self._callbacks.seconds() if self._callbacks else {}
        return {title: seconds / (self._seconds or 1) for title, seconds in spent.items()}

    def _about_callbacks(self) -> str:
        shares = sorted(self.called_ops().items(), key=lambda pair: -pair[1])
        lines = "".join(f"#   {share:4.0%}  {title}\n" for title, share in shares)
        return lines and f"# These ops run by their perform, and took this share of the time:\n{lines}\n"

    def listing(self) -> str:
        if self.schedule is None:
            return NOT_COMPILED
        primitives = self._program.primitives(*self._bound[0], self._schedules[self._bound[0]].found)
        return f"{self._about_callbacks()}{listing(self.schedule)}\n\n# From these primitives\n{primitives}"
