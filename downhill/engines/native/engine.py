"""The native engine: keeps the machine in step with the shared variables and the data."""

from typing import Any

import numpy as np

from ...data.batches import Batches
from ...symbolic.library import is_random, is_sparse
from ..base import Outcome, Uncovered, misfit
from ..step import Step
from . import layout
from .ir import Misfit
from .listing import listing
from .machine import Machine, flatten, index_dtypes
from .memory import address, aligned
from .program import Form, Shapes, program_for, slot_count
from .schedule import Schedule

_KEY_SHAPE = (2,)


class SharedValues:
    """The values of a step's shared variables, as arrays that native code can read and write in place."""

    def __init__(self, step: Step) -> None:
        self._variables, self._written = step.shared, step.updates.keys()
        self._cells = [variable.container.storage for variable in step.shared]
        self.values: list[Any] = [None] * len(step.shared)
        self.shapes: Shapes = ()
        self.generators = [number for number, variable in enumerate(step.shared) if is_random(variable)]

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
            return np.require(value, variable.dtype, "CAE")
        own = aligned(np.shape(value), variable.dtype)  # A copy, since the array may be the user's.
        own[...] = value
        return own


class NativeEngine:
    def __init__(self, step: Step, threads: int | None) -> None:
        self._inputs = step.inputs
        self.program = program_for(step)
        self.shared = SharedValues(step)
        input_slots = sum(map(slot_count, step.inputs))
        self.first_shared = layout.FIRST_FREE_SLOT + input_slots
        self._key_slots = [self.first_shared + number for number in self.shared.generators]
        self._machine = Machine(self.first_shared + len(step.shared), input_slots, self._key_slots, len(step.outputs), threads)
        self._has_sparse = any(map(is_sparse, step.inputs))
        self._arrays: Any = None
        self._parts: Any = None
        self._layout: Any = None
        self._schedule: Schedule | None = None

    def run(self, batches: Batches, values: np.ndarray) -> Outcome:
        machine = self._machine
        if self.shared.refresh():
            self._arrays = self._layout = None
            for slot, value in enumerate(self.shared.values, self.first_shared):
                machine.slots[slot] = address(value) if isinstance(value, np.ndarray) else 0
        if batches.arrays is not self._arrays:
            try:
                self._bind(batches)
            except Misfit as cause:
                return 0, misfit(self._inputs, batches.batch(0), cause)
        if self._key_slots:
            self._keys = [self._draw_keys(slot, batches.count) for slot in self._key_slots]
        return machine.run(batches.count, batches.starts, values)

    def _draw_keys(self, slot: int, count: int) -> np.ndarray:
        """One key for each update, so that a run does not depend on how it is cut into calls."""
        keys = self.shared.values[slot - self.first_shared].integers(2**64, size=count, dtype="uint64")
        mover = self._machine.mover_of[slot]
        self._machine.job[mover + layout.MOVER_BASE] = address(keys)
        self._machine.job[mover + layout.MOVER_PER_UPDATE] = keys.itemsize
        return keys

    def _bind(self, batches: Batches) -> None:
        arrays, machine = batches.arrays, self._machine
        current = [array.shape for array in arrays], batches.size, batches.axes, self._has_sparse and index_dtypes(arrays)
        if current != self._layout:
            self._arrays = self._layout = None
            form = Form(batches.axes, index_dtypes(arrays))

            def schedule(rows: int | None) -> Schedule:
                shapes = tuple(shape if rows is None else (rows, *shape[1:]) for shape in current[0])
                return self.program.schedule(shapes + self.shared.shapes, form, machine.threads)

            if batches.starts is None:
                self._schedule = schedule(None)
                machine.use(self._schedule)
            else:
                rows = arrays[0].shape[0]
                self._schedule = schedule(min(rows, batches.size))
                machine.use(self._schedule, schedule(rows % batches.size or batches.size), rows - batches.size)
                machine.set_row_bytes(flatten(arrays)[1])
        self._parts = flatten(arrays)[0] if self._has_sparse else arrays
        machine.point_at(self._parts)
        self._arrays, self._layout = arrays, current

    def listing(self) -> str:
        return listing(self._schedule) if self._schedule else "Its code is generated when the first batch arrives."
