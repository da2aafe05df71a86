"""The values of shared variables, and their saved copies, as native code reads and writes them."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...compiler.program import Shapes, Slots
from ...data.convert import packed
from ...data.generators import plain, set_generator
from ...symbolic.random.streams import draw_keys, is_frozen
from ...updates.step import Step
from ..ownership import own, owns
from .codegen import layout
from .runtime.memory import aligned
from .runtime.pointers import addresses_in, new_words, pointers

_KEY_SHAPE = (2,)


class SharedValues:
    """The values of a step's shared variables, by number. Dense real ones are arrays that native code can use in place.

    The others stay the objects that they are, which only callbacks see.
    """

    def __init__(self, step: Step, slots: Slots) -> None:
        self._variables = step.shared
        self.cells = [variable.container.storage for variable in step.shared]
        self.values: list[Any] = [None] * len(step.shared)
        self.shapes: Shapes = ()
        self._written, self._read, self._generators = (
            [slot - slots.shared.start for slot in each] for each in (slots.written, slots.read, slots.keys)
        )
        self._updated = [number for number, variable in enumerate(step.shared) if variable in step.updates]
        self._is_written = dict.fromkeys(self._read, False) | dict.fromkeys(self._written, True)
        self._frozen = [is_frozen(step.shared[number], step.updates) for number in self._generators]

    def written(self) -> list[np.ndarray]:
        """The arrays that an update writes in place."""
        return list(map(self.values.__getitem__, self._written))

    def read(self) -> list[np.ndarray]:
        """The arrays that it only reads."""
        return list(map(self.values.__getitem__, self._read))

    def updated(self) -> dict[int, Any]:
        """The values that it changes or replaces."""
        return {number: self.values[number] for number in self._updated}

    def adopt(self) -> None:
        """Take up the present values."""
        for number, (cell, known) in enumerate(zip(self.cells, self.values)):
            if (value := cell[0]) is not known:
                if (usable := self._usable(number, value)) is not value:  # Or another thread's set_value could be lost.
                    cell[0] = usable
                self.values[number] = usable
        self.replace({})

    def _usable(self, number: int, value: Any) -> Any:
        variable, is_written = self._variables[number], self._is_written.get(number)
        if is_written is None or (is_written and owns(variable, value)):
            return value
        if not is_written:
            return packed(value, variable.type.dtype)
        array = aligned(np.shape(value), variable.type.dtype)
        array[...] = value
        own(variable, array)
        return array

    def replace(self, values: Mapping[int, Any]) -> None:
        """Give some variables values that nobody else holds."""
        for number, value in values.items():
            if self._is_written.get(number):
                own(self._variables[number], value := packed(value, self._variables[number].type.dtype))
            self.cells[number][0] = self.values[number] = value
        self.shapes = tuple([getattr(value, "shape", _KEY_SHAPE) for value in self.values])

    def apart(self, array: np.ndarray) -> np.ndarray:
        """The array, or a copy if it overlaps one that is written."""
        return array.copy() if any(np.may_share_memory(array, each) for each in self.written()) else array

    def separate(self) -> None:
        """Give a copy to each variable that has borrowed the memory of one that is written."""
        self.replace({number: self.apart(self.values[number]) for number in self._read})

    def draw_keys(self, count: int) -> list[np.ndarray]:
        return [draw_keys(self.values[number], count, frozen) for number, frozen in zip(self._generators, self._frozen)]

    def generator_states(self) -> list[Any]:
        return [plain(self.values[number]) for number in self._generators]

    def rewind(self, states: list[Any], updates: int) -> None:
        """Leave the generators as they would be after this many updates from these states."""
        for number, state in zip(self._generators, states):
            set_generator(self.values[number], state)
        self.draw_keys(updates)


class SavedState:
    """Room for a copy of the arrays that an update writes, and the table by which the driver fills it."""

    def __init__(self, count: int) -> None:
        self._arrays: list[np.ndarray] = []
        self._rooms: list[np.ndarray] = []
        self._table = table = new_words(layout.COPY_WORDS * count + 1)
        ends = [range(end, len(table) - 1, layout.COPY_WORDS) for end in (layout.COPY_SOURCE, layout.COPY_TARGET)]
        self._point_at = pointers(addresses_in(table, [*ends[0], *ends[1]]))
        self.copies = ctypes.addressof(table)

    def follow(self, arrays: list[np.ndarray]) -> None:
        if [room.shape for room in self._rooms] != [array.shape for array in arrays]:
            self._rooms = [np.empty_like(array) for array in arrays]
        self._arrays = arrays
        self._point_at([*arrays, *self._rooms])
        self._table[layout.COPY_BYTES :: layout.COPY_WORDS] = [array.nbytes for array in arrays]

    def restore(self) -> None:
        for array, room in zip(self._arrays, self._rooms):
            array[...] = room
