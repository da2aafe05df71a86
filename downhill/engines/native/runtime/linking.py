"""Turns a schedule into the table that the driver walks, with the addresses of this process."""

import weakref
from typing import NamedTuple

import numpy as np

from ....compiler.plan.schedule import Call, Schedule
from ..codegen import layout
from . import jit
from .memory import address


class Linked(NamedTuple):
    table: np.ndarray
    positions: list[int]  # Of each sweep in the table.
    tasks: int
    memory: int
    errors: list[tuple[type[Exception], str]]
    kept: list[tuple[int, int, str]]
    constants: list[np.ndarray]  # Those that the table points at.
    calls_lapack: bool


_linked: weakref.WeakKeyDictionary[Schedule, Linked] = weakref.WeakKeyDictionary()


def link(schedule: Schedule) -> Linked:
    """Compiles every kernel that is not yet loaded."""
    return _linked.get(schedule) or _linked.setdefault(schedule, _new_link(schedule))


def _new_link(schedule: Schedule) -> Linked:
    words: list[int] = []
    kernels: list[int] = []
    positions, constants = [], []

    def record(call: Call) -> list[int]:
        buffers = []
        for slot, offset, per_unit, per_task in call.buffers:
            if isinstance(offset, np.ndarray):
                constants.append(offset)
                offset = address(offset)
            buffers.append([slot, offset, per_unit, per_task])
        kernels.append(kernel := jit.kernel_address(call.code))
        return layout.call_record(kernel, call.steps, call.first_error, call.sizes, buffers)

    for sweep in schedule.parallel_loops:
        positions.append(len(words))
        words += layout.stage_record(sweep.units, sweep.block, sweep.span, [record(call) for call in sweep.calls])
    table, tasks = np.array([*words, 0], "int64"), max((sweep.tasks for sweep in schedule.parallel_loops), default=1)
    calls_lapack = any(map(jit.calls_lapack, kernels))
    return Linked(table, positions, tasks, schedule.memory, schedule.errors, schedule.kept, constants, calls_lapack)
