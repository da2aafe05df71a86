"""The native engine: keeps the machine in step with the shared variables and the data."""

import copy
import weakref
from collections.abc import Iterator, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from ...compiler.errors import ShapeMismatch
from ...compiler.ir.nodes import CALLER_SLOT, FIRST_FREE_SLOT
from ...compiler.plan.callback import CallStopped
from ...compiler.plan.printer import listing
from ...compiler.plan.schedule import Schedule
from ...compiler.plan.sparse_rows import slots_written_by_rows
from ...compiler.program import Form, program_for, slot_count
from ...data.batches import Batches
from ...symbolic.library import Variable, is_sparse
from ...updates.step import Step
from ..label_errors import naming_the_row
from ..protocol import Outcome, misfit
from ..rollback import Undo
from .runtime.callback import Answerer
from .runtime.machine import Machine, Slots, flatten, index_dtypes
from .runtime.memory import address
from .schedule_cache import Key, ScheduleCache
from .shared_values import SavedState, SharedValues
from .sparse_rows import RowMarks, room_for_entries

# An update takes one for each length that it measures, unless the same values give different lengths.
_MOST_ATTEMPTS = 1000


class NativeEngine:
    errors_write = False

    def __init__(self, step: Step, threads: int | None) -> None:
        self._step, self._inputs = step, step.inputs
        self.program = program_for(step)
        self.shared = SharedValues(step, self.program.held)
        inputs = range(FIRST_FREE_SLOT, FIRST_FREE_SLOT + sum(map(slot_count, step.inputs)))
        shared = range(inputs.stop, inputs.stop + len(step.shared))
        self._slots = Slots(inputs, shared, [shared[number] for number in self.shared.generators], len(step.outputs))
        self._machine = Machine(self._slots, threads)
        self._undo, self._saved = Undo(step) if step.watched else None, SavedState()
        self._is_plain = not self._slots.keys
        self._has_sparse = any(map(is_sparse, step.inputs))
        self._arrays: Any = None
        self._parts: Any = None
        self._layout: Any = None
        self._schedule: Schedule | None = None
        self._schedules = ScheduleCache(self.program, self._machine.threads)
        self._bound: list[Key] = []  # Of a full batch, and then of a short one.
        self._last_full_start: int | None = None
        self._keys: list[np.ndarray] = []
        self._caller: Answerer | None = None
        self._hands_over = False
        self._saved_values: list[Any] = []
        self._seconds = 0.0
        self._entries: tuple[int, ...] = ()
        self._marks = RowMarks()
        self._row_slots: frozenset[int] = frozenset()  # Of the tables that the bound schedules write by rows.

    def prepare(self) -> None:
        pass  # Kernels depend on the shapes of the data.

    def start_afresh(self) -> None:
        self._arrays = self._parts = self._layout = None
        self._schedules.trim(self._bound)
        self._entries, self._marks = (), RowMarks()
        self._machine.free_memory()
        self.shared.values = [None] * len(self.shared.values)
        if self._undo:
            self._undo.start_afresh()

    def run(self, batches: Batches, values: np.ndarray) -> Outcome:
        if self.shared.refresh():
            self._point_at_shared()
        if batches.arrays is not self._arrays:
            try:
                self._bind(batches)
            except ShapeMismatch as cause:
                return 0, self._misfit(batches, 0, cause)
        if self._row_slots and not self._hands_over:
            return self._run_by_rows(batches, values)
        if self._is_plain:  # The shortest way, as a small model's update takes less time than a call in Python.
            outcome = self._machine.run(batches.count, batches.starts, values)
            if not self._machine.has_stopped:
                return outcome
            if self._undo:
                self._undo.take_back(self, batches, values, outcome, [])
        else:
            outcome = self._undo.run(self, batches, values) if self._undo else self.advance(batches, values, False)
        done, error = outcome
        return done, error and naming_the_row(error, self._step, self._suspects(batches, done))

    def _run_by_rows(self, batches: Batches, values: np.ndarray) -> Outcome:
        """Such an update writes nothing unless it is healthy, so no state is saved. Only generators may go back."""
        states = self.shared.generator_states()
        done, error = self.advance(batches, values, False, while_by_rows=True)
        if self._undo:
            self._undo.start_afresh()
            self._machine.copy_first(self._saved.copies)
        if error is not None or not self._machine.has_stopped:
            return done, error and naming_the_row(error, self._step, self._suspects(batches, done))
        is_unhealthy = self._machine.has_stopped < 0
        self.shared.rewind(states, done - is_unhealthy)
        if is_unhealthy:
            return done, None
        rest = copy.copy(batches)  # A measured length has led to a schedule that needs saves.
        rest.count, rest.starts = batches.count - done, None if batches.starts is None else batches.starts[done:]
        more, error = self.run(rest, values[done:])
        return done + more, error

    def written_rows(self) -> dict[Variable, np.ndarray]:
        if self.shared.refresh():
            self._point_at_shared()
        rows = self._marks.take(dict(zip(self._slots.shared, self.shared.values)))
        if self._layout is not None:
            self._marks.trust_only(self._row_slots)
        return {self._step.shared[self._slots.shared.index(slot)]: each for slot, each in rows.items()}

    def _misfit(self, batches: Batches, index: int, cause: ShapeMismatch) -> ValueError:
        return misfit(self._inputs, [each.shape for each in batches.batch(index)], cause)

    def _suspects(self, batches: Batches, index: int) -> Iterator[tuple[Batches, int]]:
        """The batches in which to look for the cause of an error."""
        yield batches, index

    def advance(self, batches: Batches, values: np.ndarray, saves: bool, while_by_rows: bool = False) -> Outcome:
        if batches.arrays is not self._arrays:
            self._bind(batches)
        states = self.shared.generator_states() if self._caller else []
        if self._slots.keys:
            self._keys = self.shared.draw_keys(batches.count)
            self._point_at_keys(0)
        if saves and self._hands_over:
            self._follow_state()
        self._machine.copy_first(self._saved.copies if saves or self._is_plain else 0)
        if self._caller is None:
            return self._machine.run(batches.count, batches.starts, values)
        started = perf_counter()
        outcome = done, error = self._advance_with_calls(self._caller, batches, values, while_by_rows)
        self._seconds += perf_counter() - started
        if error is not None:
            self.shared.rewind(states, done)
        return outcome

    def _advance_with_calls(
        self, caller: Answerer, batches: Batches, values: np.ndarray, while_by_rows: bool
    ) -> Outcome:
        """An update that finds another length is made again. One that hands over a value is made alone."""
        machine, starts, done, attempts = self._machine, batches.starts, 0, 0
        while done < batches.count:
            caller.begin(is_retrying=attempts > 0)
            count = 1 if attempts or self._hands_over else batches.count - done
            more, error = machine.run(count, None if starts is None else starts[done:], values[done:])
            done, attempts = done + more, 0 if more else attempts
            if machine.has_stopped and not (isinstance(error, CallStopped) and caller.found):
                return done, caller.take_error() if isinstance(error, CallStopped) else error
            machine.copy_first(0)
            self._point_at_keys(done)
            try:
                if caller.found:
                    if (attempts := attempts + 1) > _MOST_ATTEMPTS:
                        raise ValueError("a length in the graph is different each time that it is computed")
                    self._schedules.revise(self._bound[-machine.is_short(starts, done)], *caller.found)
                    self._use_schedules()
                    if while_by_rows and (self._hands_over or not self._row_slots):
                        break
                elif caller.handed:
                    self._replace(caller.handed)
                    if done < batches.count:
                        self._bind(batches)
            except BaseException as cause:  # The updates so far must be counted, whatever it is.
                return done, self._misfit(batches, done, cause) if isinstance(cause, ShapeMismatch) else cause  # type: ignore[return-value]
        return done, None

    def restore(self) -> None:
        self._saved.restore()
        self._marks.trust_only(())
        if self._hands_over:
            self._replace(dict(enumerate(self._saved_values)))

    def _replace(self, values: Mapping[int, Any]) -> None:
        self.shared.replace(values)
        self._point_at_values()

    def _follow_state(self) -> None:
        self._saved.follow(self.shared.state())
        self._saved_values = list(self.shared.values)

    def _point_at_shared(self) -> None:
        if self._undo:
            self._undo.start_afresh()
            self._follow_state()
            self._is_plain = self._undo.needs_only_saves and not self._slots.keys and self._caller is None
            self._machine.copy_first(self._saved.copies)
        self._point_at_values()

    def _point_at_values(self) -> None:
        self._arrays = self._layout = None
        for slot, value in zip(self._slots.shared, self.shared.values):
            self._machine.slots[slot] = address(value) if isinstance(value, np.ndarray) else 0

    def _point_at_keys(self, update: int) -> None:
        for slot, keys in zip(self._slots.keys, self._keys):
            self._machine.point_at_keys(slot, keys[update:])

    def _bind(self, batches: Batches) -> None:
        arrays, machine = batches.arrays, self._machine
        if self._has_sparse:
            self._entries = room_for_entries(batches, self._entries)
        current = (
            [array.shape for array in arrays],
            batches.size,
            batches.axes,
            self._has_sparse and (index_dtypes(arrays), self._entries),
        )
        if current != self._layout:
            self._arrays = self._layout = self._schedule = None
            form = Form(batches.axes, index_dtypes(arrays), self._entries)
            shapes = [tuple(current[0])]
            if batches.starts is not None:
                rows = arrays[0].shape[0]
                lengths = min(rows, batches.size), rows % batches.size or batches.size
                shapes = [tuple((length, *shape[1:]) for shape in current[0]) for length in lengths]
                machine.set_row_bytes(flatten(arrays)[1])
            self._bound = [(each + self.shared.shapes, form) for each in shapes]
            self._last_full_start = None if batches.starts is None else arrays[0].shape[0] - batches.size
            self._use_schedules()
        self._parts = flatten(arrays)[0] if self._has_sparse else arrays
        machine.point_at(self._parts)
        self._arrays, self._layout = arrays, current

    def _use_schedules(self) -> None:
        fitted, fitted_short = self._schedules[self._bound[0]], self._schedules[self._bound[-1]]
        self._machine.use(fitted.linked, fitted_short.linked, self._last_full_start)
        self._schedule = full = fitted.schedule
        short = fitted_short.schedule
        self._follow_rows(slots_written_by_rows(full), slots_written_by_rows(short))
        if full.sites or short.sites:
            self._expect_calls(full)
            self._expect_calls(short)

    def _follow_rows(self, of_full: frozenset[int], of_short: frozenset[int]) -> None:
        shared, self._row_slots = self._slots.shared, of_full & of_short
        for slot in of_full | of_short:
            self._machine.slots[slot + len(shared)] = self._marks.address_for(self.shared.values[shared.index(slot)])
        self._marks.trust_only(self._row_slots)

    def _stretch(self, place: int, values: list[int]) -> bool:
        return self._schedules.stretch(self._bound[-self._machine.is_on_short_batch()], place, values)

    def _expect_calls(self, schedule: Schedule) -> None:
        if self._caller is None:
            self._caller, self._is_plain = Answerer(self.shared.cells, weakref.WeakMethod(self._stretch)), False
            self._machine.slots[CALLER_SLOT] = self._caller.address
        self._caller.learn(schedule.sites)
        self._hands_over = self._caller.may_hand_over

    def called_ops(self) -> dict[str, float]:
        """The ops that run by their ``perform``, each with its share of the time of all updates so far."""
        spent = self._caller.seconds() if self._caller else {}
        return {title: seconds / (self._seconds or 1) for title, seconds in spent.items()}

    def _about_calls(self) -> str:
        shares = sorted(self.called_ops().items(), key=lambda pair: -pair[1])
        lines = [f"#   {share:4.0%}  {title}" for title, share in shares]
        return "\n".join(["# These ops run by their perform, and took this share of the time:", *lines, "\n"]) * bool(
            lines
        )

    def listing(self) -> str:
        if self._schedule is None:
            return "Its code is generated when the first batch arrives."
        primitives = self.program.primitives(*self._bound[0], self._schedules[self._bound[0]].found)
        return f"{self._about_calls()}{listing(self._schedule)}\n\n# From these primitives\n{primitives}"
