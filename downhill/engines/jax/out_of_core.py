"""Makes an update on a full batch that is too large for the device, or for the host, a block of rows at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ...compiler.errors import ShapeMismatch, Unsupported
from ...data.batches import Batches
from ...updates.step import HEALTHY
from ..protocol import Outcome
from . import devices
from .epochs import split_key
from .feeding import Cutting
from .row_splitting import FlatTrace, Split
from .state import DeviceState, failure
from .traced import Known
from .translation import MOST_KNOWN, Context

# No array of a block, whether data or computed, is larger than this.
BLOCK_BYTES = 2**26
# A step holds about this many of its largest values at once.
_LARGEST_AT_ONCE = 4

Read = Callable[[int, int], Batches]


class RowPasses:
    """``sum_rows`` changes nothing, and ``finish`` then makes the update.

    ``read(start, stop)`` gives those rows. Unless they ``may_change``, as many blocks as there is
    room for stay on the device.
    """

    def __init__(
        self, state: DeviceState, read: Read, rows: int, axes: tuple[int, ...] | None, may_change: bool
    ) -> None:
        self._state, self._read, self._rows, self._may_change = state, read, rows, may_change
        self._first = read(0, 1).arrays
        if not all(isinstance(each, np.ndarray) for each in self._first):
            raise Unsupported("a sparse input")
        self._form = Cutting("whole", axes, (None,) * len(self._first))
        self._data_bytes = rows * sum(each.nbytes for each in self._first)
        self._context = Context(0)
        self._planned_for: Any = None
        self._split: Split

    def _fixed(self) -> Any:
        return *self._state.values(), [keys[0] for keys in self._state.next_keys(1)]

    def _trace(self, known: Known, rows: int) -> FlatTrace:
        program = self._state.program

        def update(fixed: Any, arrays: Sequence[Any]) -> Any:
            written, arguments, keys = fixed
            batch, keys = self._form.cut(arrays, 0, 0), [split_key(each) for each in keys]
            outputs, written = program.update(self._context, written, arguments, known, batch, keys)
            return written, outputs, program.spoiled(written)

        self._context.checks.clear()
        arrays = [jax.ShapeDtypeStruct((rows, *each.shape[1:]), each.dtype) for each in self._first]
        try:
            with devices.tracing(self._state.precision):
                return FlatTrace(update, self._fixed(), arrays)
        except ShapeMismatch:
            if rows == self._rows:
                raise
            raise Unsupported("a parameter or a constant that has an entry for each row") from None

    def bytes_if_whole(self) -> int:
        """About what the update needs if it is not split."""
        whole = self._state.with_known(lambda known: self._trace(known, self._rows))
        return self._data_bytes + _LARGEST_AT_ONCE * whole.largest

    def plan(self) -> None:
        with self._state.on_device():
            self._state.with_known(self._plan)

    def _plan(self, known: Known) -> None:
        shapes = [each.shape for each in jax.tree.leaves(self._fixed())], [each.tobytes() for each in known.values()]
        if shapes != self._planned_for:
            trace_for = functools.cache(functools.partial(self._trace, known))
            largest = max(self._data_bytes, trace_for(self._rows).largest)
            # A shorter block would be traced in another way.
            count = min(max(2, -(-largest // BLOCK_BYTES)), self._rows // (MOST_KNOWN + 1))
            if count < 2:
                raise Unsupported("so few rows")
            self._split, self._planned_for = Split(trace_for, self._rows, count), shapes

    def _block(self, start: int, stop: int) -> Sequence[Any]:
        memory = self._state.memory
        if (arrays := memory.blocks.get((self, start, stop))) is None:
            arrays = memory.upload(list(self._read(start, stop).arrays))
            if not self._may_change and devices.is_half_free(memory.device):
                memory.blocks[self, start, stop] = arrays
        return arrays

    def sum_rows(self) -> None:
        self.plan()
        with self._state.on_device():
            written, outputs, status = self._split(self._fixed(), self._block)
        self._pending = written, np.asarray(outputs), float(status)

    def finish(self, values: np.ndarray) -> Outcome:
        written, outputs, status = self._pending
        del self._pending
        if outputs[-1] != HEALTHY or status != HEALTHY:
            done, error = failure(outputs, status, self._context, values)
            return done, self._state.explained(error, ((self._read(*rows), 0) for rows in self._split.blocks))
        self._state.commit(written, 1)
        values[0] = outputs
        return 1, None

    def listing(self) -> str:
        return self._split.listing()
