"""The values of shared variables, and their saved copies, as native code reads and writes them."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from ...compiler.program import Shapes
from ...data.convert import packed
from ...data.generators import plain, set_generator
from ...symbolic.library import is_random
from ...symbolic.random.streams import draw_keys, is_frozen
from ...updates.step import Step
from .runtime.memory import address, aligned

_KEY_SHAPE = (2,)


class SharedValues:
    """The values of a step's shared variables, as arrays that native code can read and write in place.

    Those whose numbers are ``held`` stay the objects that they are, which only calls back to Python see.
    """

    def __init__(self, step: Step, held: Container[int]) -> None:
        self._variables, self._written = step.shared, step.updates.keys()
        self._objects = {each for number, each in enumerate(step.shared) if number in held or is_random(each)}
        self.cells = [variable.container.storage for variable in step.shared]
        self.values: list[Any] = [None] * len(step.shared)
        self.shapes: Shapes = ()
        self.generators = [
            number for number, variable in enumerate(step.shared) if is_random(variable) and number not in held
        ]
        self._frozen = [is_frozen(step.shared[number], step.updates) for number in self.generators]

    def state(self) -> list[np.ndarray]:
        """The arrays that an update writes."""
        pairs = zip(self._variables, self.values)
        return [value for variable, value in pairs if variable in self._written and variable not in self._objects]

    def draw_keys(self, count: int) -> list[np.ndarray]:
        return [draw_keys(self.values[number], count, frozen) for number, frozen in zip(self.generators, self._frozen)]

    def generator_states(self) -> list[Any]:
        return [plain(self.cells[number][0]) for number in self.generators]

    def rewind(self, states: list[Any], updates: int) -> None:
        """Leave the generators as they would be after this many updates from these states."""
        for number, state in zip(self.generators, states):
            set_generator(self.cells[number][0], state)
        self.draw_keys(updates)

    def refresh(self) -> bool:
        """Take up what ``set_value`` has put in; say whether there was anything."""
        for cell, known in zip(self.cells, self.values):
            if cell[0] is not known:
                break
        else:
            return False
        for number, (cell, known, variable) in enumerate(zip(self.cells, self.values, self._variables)):
            if cell[0] is not known:
                cell[0] = self.values[number] = self._adopt(cell[0], variable)
        self.replace({})
        return True

    def replace(self, values: Mapping[int, Any]) -> None:
        """Give some variables values that nobody else holds."""
        for number, value in values.items():
            self.cells[number][0] = self.values[number] = value
        self.shapes = tuple(getattr(value, "shape", _KEY_SHAPE) for value in self.values)

    def _adopt(self, value: Any, variable: Any) -> Any:
        if variable in self._objects:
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
