"""Points the driver at arrays and calls it."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....compiler.ir.nodes import MEMORY_SLOT, OUTPUT_SLOT
from ....helpers.blas import one_blas_thread
from ...protocol import Outcome
from . import jit, layout
from .cores import usable_cores
from .linking import Linked
from .memory import address, aligned
from .thread_pool import ThreadPool

_NO_SHORT_BATCH = 2**62
_LITTLE_MEMORY = 2**20


class Slots(NamedTuple):
    """Which slots hold what, and how many outputs an update has."""

    inputs: range
    shared: range
    keys: list[int]  # Those among the shared ones that stand for random generators.
    outputs: int


class Machine:
    """The tables and the working memory of one engine."""

    def __init__(self, slots: Slots, threads: int | None) -> None:
        self.threads = threads or usable_cores()
        self._drive = jit.driver_function()
        self._team = ThreadPool(self._drive, self.threads)
        self._memory = aligned((0,), "uint8")
        self._schedules: tuple[Linked, Linked]
        self._tasks, self._updates, self._calls_lapack = 1, 0, False
        self._starts: np.ndarray | None = None
        self._values: np.ndarray | None = None
        self.has_stopped = 0  # Whether the last run ended on an error or on an update that was not healthy.
        self.slots = (ctypes.c_int64 * (slots.shared.stop + len(slots.shared)))()  # The last are for marks of rows.
        moving = [OUTPUT_SLOT, *slots.inputs, *slots.keys]
        self.job = job = (ctypes.c_int64 * (layout.JOB_HEADER + layout.MOVER_WORDS * len(moving)))()
        self.mover_of = {slot: layout.JOB_HEADER + layout.MOVER_WORDS * number for number, slot in enumerate(moving)}
        for slot, mover in self.mover_of.items():
            job[mover + layout.MOVER_SLOT] = slot
        job[self.mover_of[OUTPUT_SLOT] + layout.MOVER_PER_UPDATE] = slots.outputs * layout.WORD
        job[layout.JOB_SLOTS], job[layout.JOB_BOARD] = ctypes.addressof(self.slots), address(self._team.board)
        job[layout.JOB_MOVERS], job[layout.JOB_HEALTH] = len(moving), slots.outputs - 1
        self._job_address = ctypes.addressof(job)
        self._alone: Any = ctypes.c_int64(self._job_address), ctypes.c_int64(0)  # Converted once.
        self._output_base = self.mover_of[OUTPUT_SLOT] + layout.MOVER_BASE
        self._input_bases = [self.mover_of[slot] + layout.MOVER_BASE for slot in slots.inputs]

    def use(self, full: Linked, short: Linked | None = None, last_full_start: int | None = None) -> None:
        self._schedules = full, short = full, short or full
        if (needed := max(full.memory, short.memory)) > len(self._memory):
            self._memory = aligned((needed,), "uint8")
            self.slots[MEMORY_SLOT] = address(self._memory)
        self._tasks, self._calls_lapack = max(full.tasks, short.tasks), full.calls_lapack or short.calls_lapack
        self.job[layout.JOB_SCHEDULE], self.job[layout.JOB_SHORT_SCHEDULE] = address(full.table), address(short.table)
        self.job[layout.JOB_LAST_FULL_START] = _NO_SHORT_BATCH if last_full_start is None else last_full_start

    def free_memory(self) -> None:
        """Give back the working memory, unless it is little. ``use`` must come before the next run."""
        if len(self._memory) > _LITTLE_MEMORY:
            self._memory = aligned((0,), "uint8")

    def point_at(self, arrays: Sequence[np.ndarray]) -> None:
        job = self.job
        for base, array in zip(self._input_bases, arrays):
            job[base] = address(array)

    def point_at_keys(self, slot: int, keys: np.ndarray) -> None:
        """Give a slot the next of these keys at each update."""
        mover = self.mover_of[slot]
        self.job[mover + layout.MOVER_BASE], self.job[mover + layout.MOVER_PER_UPDATE] = address(keys), keys.itemsize

    def copy_first(self, table: int) -> None:
        """Start each run with the copies in the table at this address, or with none if it is zero."""
        self.job[layout.JOB_COPIES] = table

    def kept(self) -> list[np.ndarray]:
        """Views of the buffers that the schedule keeps."""
        return [np.frombuffer(self._memory, dtype, count, offset) for offset, count, dtype in self._schedules[0].kept]

    def set_row_bytes(self, row_bytes: Sequence[int]) -> None:
        for base, pitch in zip(self._input_bases, row_bytes):
            self.job[base - layout.MOVER_BASE + layout.MOVER_PER_ROW] = pitch

    def run(self, updates: int, starts: np.ndarray | None, values: np.ndarray) -> Outcome:
        job = self.job
        if values is not self._values or starts is not self._starts or updates != self._updates:
            job[layout.JOB_UPDATES], job[self._output_base] = updates, address(values)
            assert starts is None or starts.itemsize == layout.WORD  # Not NumPy 1's default on Windows.
            job[layout.JOB_STARTS] = 0 if starts is None else address(starts)
            self._updates, self._starts, self._values = updates, starts, values
        if self._calls_lapack:
            with one_blas_thread:
                done = self._team.run(self._job_address, self._tasks) if self._tasks > 1 else self._drive(*self._alone)
        else:
            done = self._team.run(self._job_address, self._tasks) if self._tasks > 1 else self._drive(*self._alone)
        self.has_stopped = job[layout.JOB_ERROR]
        if self.has_stopped <= 0:
            return done, None
        kind, message = self._schedules[self.is_short(starts, done)].errors[job[layout.JOB_ERROR] - 1]
        return done, kind(message)

    def is_on_short_batch(self) -> bool:
        """For a call back to Python. The place of the outputs tells which update is running."""
        job, mover = self.job, self.mover_of[OUTPUT_SLOT]
        if not job[layout.JOB_STARTS]:
            return False
        update = (self.slots[OUTPUT_SLOT] - job[self._output_base]) // job[mover + layout.MOVER_PER_UPDATE]
        start = ctypes.c_int64.from_address(job[layout.JOB_STARTS] + update * layout.WORD).value
        return start > job[layout.JOB_LAST_FULL_START]

    def is_short(self, starts: np.ndarray | None, update: int) -> bool:
        return starts is not None and bool(starts[update] > self.job[layout.JOB_LAST_FULL_START])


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
