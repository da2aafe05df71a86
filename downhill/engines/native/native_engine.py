"""The native engine: keeps the machine in step with the shared variables and the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...compiler.ir.nodes import FIRST_FREE_SLOT
from ...compiler.plan.listing import listing
from ...compiler.plan.schedule import Schedule
from ...compiler.program import Form, Shapes, program_for, slot_count
from ...compiler.refusals import Misfit, Uncovered
from ...data.batches import Batches
from ...data.convert import packed
from ...interrupts import interruptible
from ...step import Step
from ...symbolic.library import is_random, is_sparse
from ...symbolic.streams import draw_keys, is_frozen
from ...waiting import waits_for
from ..bad_labels import naming_the_row
from ..protocol import Outcome, misfit
from ..undo import Undo
from .runtime.linking import link
from .runtime.machine import Machine, Slots, flatten, index_dtypes
from .runtime.memory import address, aligned

_KEY_SHAPE = (2,)
_MOST_SCHEDULES_KEPT = 64  # From one run to the next.


class SharedValues:
    """The values of a step's shared variables, as arrays that native code can read and write in place."""

    def __init__(self, step: Step) -> None:
        self._variables, self._written = step.shared, step.updates.keys()
        self._cells = [variable.container.storage for variable in step.shared]
        self.values: list[Any] = [None] * len(step.shared)
        self.shapes: Shapes = ()
        self.generators = [number for number, variable in enumerate(step.shared) if is_random(variable)]
        self._frozen = [is_frozen(step.shared[number], step.updates) for number in self.generators]

    def state(self) -> list[np.ndarray]:
        """The arrays that an update writes."""
        pairs = zip(self._variables, self.values)
        return [value for variable, value in pairs if variable in self._written and not is_random(variable)]

    def draw_keys(self, count: int) -> list[np.ndarray]:
        return [draw_keys(self.values[number], count, frozen) for number, frozen in zip(self.generators, self._frozen)]

    def refresh(self) -> bool:
        """Take up what ``set_value`` has put in; say whether there was anything."""
        for cell, known in zip(self._cells, self.values):
            if cell[0] is not known:
                break
        else:
            return False
        for number, (cell, known, variable) in enumerate(zip(self._cells, self.values, self._variables)):
            if cell[0] is not known:
                cell[0] = self.values[number] = self._adopt(cell[0], variable)
        self.shapes = tuple(getattr(value, "shape", _KEY_SHAPE) for value in self.values)
        return True

    def _adopt(self, value: Any, variable: Any) -> Any:
        if is_random(variable):
            if not isinstance(value, np.random.Generator):
                raise Uncovered("random streams of a RandomState")
            return value
        if variable not in self._written:
            return packed(value, variable.dtype)
        own = aligned(np.shape(value), variable.dtype)  # A copy, since the array may be the user's.
        own[...] = value
        return own


class SavedState:
    """Room for a copy of the arrays that an update writes, and the table by which the driver fills it."""

    def __init__(self) -> None:
        self._pairs: list[tuple[np.ndarray, np.ndarray]] = []
        self.copies = 0

    def follow(self, arrays: list[np.ndarray]) -> None:
        rooms = [room for _, room in self._pairs]
        if [room.shape for room in rooms] != [array.shape for array in arrays]:
            rooms = [np.empty_like(array) for array in arrays]
        self._pairs = list(zip(arrays, rooms))
        words = [word for array, room in self._pairs for word in (address(array), address(room), array.nbytes)]
        self._table = np.array([*words, 0], "int64")
        self.copies = address(self._table)

    def restore(self) -> None:
        for array, room in self._pairs:
            array[...] = room


class NativeEngine:
    errors_write = False

    def __init__(self, step: Step, threads: int | None) -> None:
        self._step, self._inputs = step, step.inputs
        self.program = program_for(step)
        self.shared = SharedValues(step)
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
        # The program keeps only the latest, and a run may come round to any number of shapes.
        self._schedules: dict[tuple[Shapes, Form], Schedule] = {}

    def prepare(self) -> None:
        pass  # Kernels depend on the shapes of the data.

    def start_afresh(self) -> None:
        self._arrays = self._parts = self._layout = None
        if len(self._schedules) > _MOST_SCHEDULES_KEPT:
            self._schedules = {key: each for key, each in self._schedules.items() if each is self._schedule}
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
            except Misfit as cause:
                return 0, misfit(self._inputs, [each.shape for each in batches.batch(0)], cause)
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

    def _suspects(self, batches: Batches, index: int) -> Iterator[tuple[Batches, int]]:
        """The batches in which to look for the cause of an error."""
        yield batches, index

    def advance(self, batches: Batches, values: np.ndarray, saves: bool) -> Outcome:
        if batches.arrays is not self._arrays:
            self._bind(batches)
        if self._slots.keys:
            self._point_at_new_keys(batches.count)
        self._machine.copy_first(self._saved.copies if saves or self._is_plain else 0)
        return self._machine.run(batches.count, batches.starts, values)

    def restore(self) -> None:
        self._saved.restore()

    def _point_at_shared(self) -> None:
        if self._undo:
            self._undo.start_afresh()
            self._saved.follow(self.shared.state())
            self._is_plain = self._undo.needs_only_saves and not self._slots.keys
            self._machine.copy_first(self._saved.copies)
        self._arrays = self._layout = None
        for slot, value in zip(self._slots.shared, self.shared.values):
            self._machine.slots[slot] = address(value) if isinstance(value, np.ndarray) else 0

    def _point_at_new_keys(self, count: int) -> None:
        self._keys = self.shared.draw_keys(count)
        for slot, keys in zip(self._slots.keys, self._keys):
            self._machine.point_at_keys(slot, keys)

    def _bind(self, batches: Batches) -> None:
        arrays, machine = batches.arrays, self._machine
        current = (
            [array.shape for array in arrays],
            batches.size,
            batches.axes,
            self._has_sparse and index_dtypes(arrays),
        )
        if current != self._layout:
            self._arrays = self._layout = None
            form = Form(batches.axes, index_dtypes(arrays))

            def schedule(rows: int | None) -> Schedule:
                shapes = tuple(shape if rows is None else (rows, *shape[1:]) for shape in current[0])
                key = shapes + self.shared.shapes, form
                if key not in self._schedules:
                    self._schedules[key] = self._compile(*key)
                return self._schedules[key]

            if batches.starts is None:
                self._schedule = schedule(None)
                machine.use(link(self._schedule))
            else:
                rows = arrays[0].shape[0]
                self._schedule = schedule(min(rows, batches.size))
                short = schedule(rows % batches.size or batches.size)
                machine.use(link(self._schedule), link(short), rows - batches.size)
                machine.set_row_bytes(flatten(arrays)[1])
        self._parts = flatten(arrays)[0] if self._has_sparse else arrays
        machine.point_at(self._parts)
        self._arrays, self._layout = arrays, current

    @waits_for("compiling kernels")
    def _compile(self, shapes: Shapes, form: Form) -> Schedule:
        with interruptible():
            link(schedule := self.program.schedule(shapes, form, self._machine.threads))
        return schedule

    def listing(self) -> str:
        if self._schedule is None:
            return "Its code is generated when the first batch arrives."
        key = next(key for key, each in self._schedules.items() if each is self._schedule)
        return f"{listing(self._schedule)}\n\n# From these primitives\n{self.program.primitives(*key)}"
