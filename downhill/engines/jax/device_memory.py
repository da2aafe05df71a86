"""Keeps shared variables and data on a device, and in step with what the user sees on the host."""

import weakref
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import scipy.sparse
import xxhash

from ...symbolic.library import Variable
from ..on_device import OnDevice
from . import devices


@dataclass
class _Copy:
    """A device's copy of a value that is on the host too."""

    array: Any
    digest: Any
    visit: int  # The last visit of the user's code after which the two were known to agree.


def _digest(value: Any) -> Any:
    """Identity would miss a change in place, as by ``set_value(borrow=True)`` or a compiled function."""
    if scipy.sparse.issparse(value):
        return [_digest(part) for part in (value.data, value.indices, value.indptr)]
    return np.shape(value), xxhash.xxh3_128_intdigest(np.ascontiguousarray(value).reshape(-1).view("uint8").data)


class DeviceMemory:
    """An updated variable holds an :class:`OnDevice` until it is published."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self.private: set[Variable] = set()
        self.blocks: dict[Any, Any] = {}  # Of full batches that are split.
        self._visit = 0
        self._away: dict[Variable, None] = {}
        self._variables: dict[Variable, tuple[Any, _Copy]] = {}
        self._data: dict[int, tuple[weakref.ref, _Copy]] = {}

    def upload(self, values: Any) -> Any:
        # Never an alias, even on the CPU: the user may write to the array later.
        return jax.device_put(values, self.device, may_alias=False)

    def has_room(self, size: int) -> bool:
        """Whether so many bytes would leave at least as many for the model."""
        return 2 * size <= devices.free_bytes(self.device)

    # Shared variables.

    def fetch(self, variables: Sequence[Variable], replaced: Container[Variable] = ()) -> list[Any]:
        """The present values. No copy is kept of those that are about to be ``replaced``."""
        return [self._fetch(variable, variable in replaced) for variable in variables]

    def _fetch(self, variable: Variable, is_replaced: bool) -> Any:
        value = variable.container.storage[0]
        if isinstance(value, OnDevice):
            return value.array if value.array.device == self.device else self.upload(value.array)
        if variable in self._variables:
            known, copy = self._variables[variable]
            if known is value and self._is_current(copy, value):
                return copy.array
        array = self.upload(np.asarray(value, variable.dtype))
        if not is_replaced:
            self._variables[variable] = value, _Copy(array, _digest(value), self._visit)
        return array

    def _is_current(self, copy: _Copy, value: Any) -> bool:
        if copy.visit != self._visit and copy.digest != _digest(value):
            return False
        copy.visit = self._visit
        return True

    def store(self, variables: Sequence[Variable], arrays: Sequence[Any]) -> None:
        for variable, array in zip(variables, arrays):
            variable.container.storage[0] = OnDevice(array)
            self._away[variable] = None
            self._variables.pop(variable, None)

    def publish(self, with_private: bool = False) -> None:
        """Give the updated variables NumPy arrays again, and expect that the user changes any."""
        due = [variable for variable in self._away if with_private or variable not in self.private]
        cells = {variable: variable.container.storage for variable in due}
        arrays = {variable: cell[0].array for variable, cell in cells.items() if isinstance(cell[0], OnDevice)}
        for array in arrays.values():
            array.copy_to_host_async()
        for variable, array in arrays.items():
            value = cells[variable][0] = np.array(array)
            self._variables[variable] = value, _Copy(array, _digest(value), self._visit)
        for variable in due:
            del self._away[variable]
        self._visit += 1

    def release(self) -> None:
        """Publish, and keep only the private variables on the device."""
        self.publish()
        self._variables.clear()
        self._data.clear()
        self.blocks.clear()

    # Data.

    def bytes_of(self, array: Any) -> int:
        """The size of the device's copy of an array, or zero."""
        copies = jax.tree.leaves(self._data[id(array)][1].array) if id(array) in self._data else []
        return sum(each.nbytes for each in copies)

    def keep(self, array: Any, may_change: bool = False, upload: Callable[[Any], Any] | None = None) -> Any:
        """The device's copy of an array, which lasts as long as the array or the run."""
        key, data = id(array), self._data
        if key in data and may_change and not self._is_current(data[key][1], array):
            del data[key]
        if key not in data:
            copy = _Copy((upload or self.upload)(array), may_change and _digest(array), self._visit)
            data[key] = weakref.ref(array, lambda _: data.pop(key, None)), copy
        return data[key][1].array
