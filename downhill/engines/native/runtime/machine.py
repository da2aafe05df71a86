"""Points the driver at arrays and calls it."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....compiler.ir.nodes import MEMORY_SLOT, OUTPUT_SLOT
from ....compiler.program import Slots
from ....helpers.blas import one_blas_thread
from ...protocol import Outcome
from ..codegen import layout
from . import jit
from .linking import Linked
from .memory import aligned
from .pointers import addresses_in, new_words, pointers
from .thread_pool import ThreadPool

_NO_SHORT_BATCH = 2**62
_LITTLE_MEMORY = 2**20


class Machine:
    """The tables and the working memory of one caller. It holds no reference to the arrays that it is pointed at."""

    def __init__(self, slots: Slots, threads: int) -> None:
        self._drive = jit.driver_function()
        self._pool = ThreadPool(self._drive, threads)
        self._memory = aligned((0,), "uint8")
        self._schedules: tuple[Linked, Linked]
        self._tasks, self._updates, self._calls_lapack = 1, 0, False
        self._starts: np.ndarray | None = None
        self._values: np.ndarray | None = None
        self.has_stopped = 0  # Whether the last run ended on an error or on an update that was not healthy.
        self.slots = new_words(slots.results.stop)
        moving = [OUTPUT_SLOT, *slots.inputs, *slots.keys]
        self._job = job = new_words(layout.JOB_HEADER + layout.MOVER_WORDS * len(moving))
        movers = {slot: layout.JOB_HEADER + layout.MOVER_WORDS * number for number, slot in enumerate(moving)}
        for slot, mover in movers.items():
            job[mover + layout.MOVER_SLOT] = slot
        for slot, words in {OUTPUT_SLOT: slots.outputs, **dict.fromkeys(slots.keys, 1)}.items():
            job[movers[slot] + layout.MOVER_PER_UPDATE] = words * layout.WORD
        job[layout.JOB_SLOTS], job[layout.JOB_BOARD] = ctypes.addressof(self.slots), self._pool.board_address
        job[layout.JOB_MOVERS], job[layout.JOB_HEALTH] = len(moving), slots.outputs - 1
        self._job_address = ctypes.addressof(job)
        self._alone: Any = ctypes.c_int64(self._job_address), ctypes.c_int64(0)  # Converted once.
        self._output_mover, self._input_movers = movers[OUTPUT_SLOT], [movers[slot] for slot in slots.inputs]
        self._make_pointers(slots, movers)

    def _make_pointers(self, slots: Slots, movers: dict[int, int]) -> None:
        def bases(moving: Sequence[int]) -> list[int]:
            return addresses_in(self._job, [movers[slot] + layout.MOVER_BASE for slot in moving])

        written: list[Any] = addresses_in(self.slots, slots.written)
        self._spans = spans = new_words(layout.SPAN_WORDS * len(written) + 1)
        spans[layout.SPAN_SLOT : -1 : layout.SPAN_WORDS] = written
        self._point_at_written = pointers(written)
        # These two say whether one of the arrays overlaps one that is written.
        self.point_at_read = pointers(addresses_in(self.slots, slots.read), spans)
        self.point_at = pointers([*bases(slots.inputs), *addresses_in(self.slots, slots.results)], spans)
        self.point_at_keys = pointers(bases(slots.keys))  # Each update takes the next of each array.
        self._point_at_rows = pointers([*bases([OUTPUT_SLOT]), *addresses_in(self._job, [layout.JOB_STARTS])])
        tables = addresses_in(self._job, [layout.JOB_SCHEDULE, layout.JOB_SHORT_SCHEDULE])
        self._point_at_tables = pointers([*tables, *addresses_in(self.slots, [MEMORY_SLOT])])

    def point_at_written(self, arrays: list[np.ndarray]) -> None:
        self._point_at_written(arrays)
        self._spans[layout.SPAN_BYTES :: layout.SPAN_WORDS] = [each.nbytes for each in arrays]

    def use(self, full: Linked, short: Linked | None = None, last_full_start: int | None = None) -> None:
        self._schedules = full, short = full, short or full
        if (needed := max(full.memory, short.memory)) > len(self._memory):
            self._memory = aligned((needed,), "uint8")
        self._point_at_tables([full.table, short.table, self._memory])
        self._tasks, self._calls_lapack = max(full.tasks, short.tasks), full.calls_lapack or short.calls_lapack
        self._job[layout.JOB_LAST_FULL_START] = _NO_SHORT_BATCH if last_full_start is None else last_full_start

    def free_memory(self) -> None:
        """Give back the working memory, unless it is little. ``use`` must come before the next run."""
        if len(self._memory) > _LITTLE_MEMORY:
            self._memory = aligned((0,), "uint8")

    def copy_first(self, table: int) -> None:
        """Start each run with the copies in the table at this address, or with none if it is zero."""
        self._job[layout.JOB_COPIES] = table

    def kept(self) -> list[np.ndarray]:
        """Views of the buffers that the schedule keeps."""
        return [np.frombuffer(self._memory, dtype, count, offset) for offset, count, dtype in self._schedules[0].kept]

    def set_row_bytes(self, row_bytes: Sequence[int]) -> None:
        for mover, pitch in zip(self._input_movers, row_bytes):
            self._job[mover + layout.MOVER_PER_ROW] = pitch

    def run(self, updates: int, starts: np.ndarray | None, values: np.ndarray) -> Outcome:
        job = self._job
        if values is not self._values or starts is not self._starts or updates != self._updates:
            assert starts is None or starts.itemsize == layout.WORD  # Not NumPy 1's default on Windows.
            self._values, job[layout.JOB_UPDATES], job[layout.JOB_STARTS] = None, updates, 0
            self._point_at_rows([values] if starts is None else [values, starts])
            self._updates, self._starts, self._values = updates, starts, values
        if self._calls_lapack:
            with one_blas_thread():
                done = self._pool.run(self._job_address, self._tasks) if self._tasks > 1 else self._drive(*self._alone)
        else:
            done = self._pool.run(self._job_address, self._tasks) if self._tasks > 1 else self._drive(*self._alone)
        self.has_stopped = job[layout.JOB_ERROR]
        if self.has_stopped <= 0:
            return done, None
        kind, message = self._schedules[self.is_short(starts, done)].errors[job[layout.JOB_ERROR] - 1]
        return done, kind(message)

    @property
    def job_address(self) -> int:
        """With which native code can have the driver make the last run again."""
        return self._job_address

    @property
    def calls_lapack(self) -> bool:
        return self._calls_lapack

    def finished(self) -> int:
        """The healthy updates of all runs. The driver counts them, so no exception can come between."""
        return self._job[layout.JOB_FINISHED]

    def has_succeeded(self) -> bool:
        """Whether the driver made all the updates of its last job, even if ``run`` did not return."""
        return not self._job[layout.JOB_ERROR]

    def is_on_short_batch(self) -> bool:
        """For a call back to Python. The place of the outputs tells which update is running."""
        job, mover = self._job, self._output_mover
        if not job[layout.JOB_STARTS]:
            return False
        update = (self.slots[OUTPUT_SLOT] - job[mover + layout.MOVER_BASE]) // job[mover + layout.MOVER_PER_UPDATE]
        start = ctypes.c_int64.from_address(job[layout.JOB_STARTS] + update * layout.WORD).value
        return start > job[layout.JOB_LAST_FULL_START]

    def is_short(self, starts: np.ndarray | None, update: int) -> bool:
        return starts is not None and bool(starts[update] > self._job[layout.JOB_LAST_FULL_START])


def flatten(arrays: Sequence[Any]) -> tuple[list[np.ndarray], list[int]]:
    """The array for each input slot, and its bytes for each row."""
    parts, row_bytes = [], []
    for array in arrays:
        if isinstance(array, np.ndarray):
            parts.append(array)
            row_bytes.append(array.nbytes // len(array) if array.ndim and len(array) else 0)
        else:
            parts += [
                np.ascontiguousarray(array.indptr, array.indices.dtype),
                np.ascontiguousarray(array.indices),
                array.data,
            ]
            row_bytes += [array.indices.itemsize, 0, 0]
    return parts, row_bytes


def index_dtypes(arrays: Sequence[Any]) -> tuple[str, ...]:
    return tuple(array.indices.dtype.name for array in arrays if not isinstance(array, np.ndarray))
