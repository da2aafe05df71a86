"""Lays out one update for known shapes: blocks, threads and memory, as the table that the driver walks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...engines.native.runtime import layout, loading
from ...engines.native.runtime.memory import address
from ...locks import cached_property
from ..ir.nodes import Node
from ..ir.sizes import Dim
from .kernels import Code, Instruction, Loop, Product, Ref
from .stages import Placed, Stage

_BLOCK_BYTES = 192 * 1024  # What one block touches, so that it stays in a core's own cache.
_LEAST_PRODUCT_BLOCK = 96  # Rows that repay reading the other operand.
_TASK_COST = 150_000  # In hundredths of a nanosecond: less work than this is not worth a thread.
_MERGE_COST = 40  # For each byte of a partial result that crosses to another core.


class StageOutline(NamedTuple):
    position: int  # In the table.
    units: int
    block: int
    tasks: int
    codes: list[Code]


@dataclass
class Schedule:
    """It refers to no graph and to no address, so it can go to another machine."""

    words: list[Any]  # Numbers, and kernels and constants that stand for their addresses.
    memory: int
    errors: list[tuple[type[Exception], str]]
    outline: list[StageOutline]
    kept: list[tuple[int, int, str]]  # The offset, length and dtype of each buffer that outlasts the update.

    @cached_property
    def tasks(self) -> int:
        return max((stage.tasks for stage in self.outline), default=1)

    @cached_property
    def table(self) -> np.ndarray:
        """The words for this process, with every kernel compiled."""
        return np.array([*map(_linked, self.words), 0], "int64")


def _linked(word: Any) -> int:
    if isinstance(word, np.ndarray):
        return address(word)
    return loading.kernel_address(word) if isinstance(word, Code) else word


def merge_code(function: str, dtype: str) -> Loop:
    """The kernel that merges one partial result into another."""
    into, other = Ref(0, 0, (1,)), Ref(1, 0, (1,))
    loads = Instruction("load", dtype, ref=into), Instruction("load", dtype, ref=other)
    return Loop((), (*loads, Instruction(function, dtype, (0, 1)), Instruction("store", dtype, (2,), into)))


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _pack(lifetimes: dict[Node, tuple[int, int, int]]) -> tuple[dict[Node, int], int]:
    """Offsets for buffers given as (first use, last use, bytes), such that live ones never overlap."""
    offsets: dict[Node, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for buffer, (first, last, size) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        live = sorted(each for each in live if each[2] >= first)
        offset = 0
        for start, end, _ in live:
            if offset + size <= start:
                break
            offset = end
        offsets[buffer] = offset
        live.append((offset, offset + _round_up(size, layout.CACHE_LINE), last))
        total = max(total, live[-1][1])
    return offsets, total


class _Planner:
    def __init__(
        self, stages: Sequence[Stage], value: Callable[[Dim], int], threads: int, kept: Sequence[Node]
    ) -> None:
        self.stages, self.value, self.kept = stages, value, kept
        self.stages_of: dict[Node, list[int]] = {}
        for number, stage in enumerate(stages):
            for buffer in dict.fromkeys(buffer for each in stage.kernels for buffer in each.by_block):
                self.stages_of.setdefault(buffer, []).append(number)
        self.cuts = [self._cut(stage, threads) for stage in stages]
        # For each buffer: its offset, and how far that moves with each unit and with each task.
        self.homes: dict[Node, tuple[int, int, int]] = {}
        self.memory = self._place_lasting()
        self.memory += max((self._place_passing(number) for number in range(len(stages))), default=0)

    def bytes_of(self, buffer: Node) -> int:
        return math.prod(map(self.value, buffer.shape)) * np.dtype(buffer.dtype).itemsize

    @staticmethod
    def partials(stage: Stage) -> dict[Node, str]:
        return {buffer: merge for each in stage.kernels for buffer, merge in each.writes.items() if merge}

    def _cut(self, stage: Stage, threads: int) -> tuple[int, int, int]:
        """The units in a block and in a task, and the number of tasks."""
        units = stage.kernels[0].units
        partials = self.partials(stage)
        cost = sum(self.value(each.kernel.cost) for each in stage.kernels)
        overhead = _TASK_COST + _MERGE_COST * sum(map(self.bytes_of, partials))
        tasks = 1 if "set" in partials.values() else max(1, min(threads, units, cost // overhead))
        span = -(-units // tasks)
        span = min(units, _round_up(span, 16) if span >= 64 else span)
        streamed = {buffer for each in stage.kernels for buffer, fits in each.by_block.items() if fits}
        block = max(1, _BLOCK_BYTES * units // max(1, sum(map(self.bytes_of, streamed))))
        for each in stage.kernels:
            if isinstance(each.kernel.code, Product) and not each.kernel.code.is_batched:
                fixed_bytes = sum(self.bytes_of(buffer) for buffer, fits in each.by_block.items() if not fits)
                least = _LEAST_PRODUCT_BLOCK if fixed_bytes > _BLOCK_BYTES else _LEAST_PRODUCT_BLOCK // 2
                block = max(block, -(-least // each.steps))
        if len(stage.kernels) == 1 and isinstance(stage.kernels[0].kernel.code, Loop):
            block = span
        block = -(-span // -(-span // block))  # Even blocks.
        return min(span, _round_up(block, 16) if block >= 32 else block), span, -(-units // span)

    def _is_passing(self, buffer: Node) -> bool:
        """Whether a buffer only carries blocks between the kernels of one stage."""
        numbers = self.stages_of[buffer]
        kernels = self.stages[numbers[0]].kernels
        return (
            len(numbers) == 1 and buffer not in self.kept and all(each.by_block.get(buffer, True) for each in kernels)
        )

    def _place_lasting(self) -> int:
        lifetimes, pitches = {}, {}
        for buffer, numbers in self.stages_of.items():
            if buffer.op not in ("slot", "constant") and not self._is_passing(buffer):
                copies = self.cuts[numbers[0]][2] if buffer in self.partials(self.stages[numbers[0]]) else 1
                pitches[buffer] = _round_up(self.bytes_of(buffer), layout.CACHE_LINE) if copies > 1 else 0
                first, last = (0, len(self.stages)) if buffer in self.kept else (numbers[0], numbers[-1])
                lifetimes[buffer] = (first, last, max(self.bytes_of(buffer), copies * pitches[buffer]))
        offsets, total = _pack(lifetimes)
        self.homes.update({buffer: (offset, 0, pitches[buffer]) for buffer, offset in offsets.items()})
        return total

    def _place_passing(self, number: int) -> int:
        kernels, (block, _, tasks) = self.stages[number].kernels, self.cuts[number]
        units = kernels[0].units
        lifetimes: dict[Node, tuple[int, int, int]] = {}
        for place_in_stage, each in enumerate(kernels):
            for buffer in each.by_block:
                if buffer.op not in ("slot", "constant") and self._is_passing(buffer):
                    first = lifetimes.get(buffer, (place_in_stage,))[0]
                    lifetimes[buffer] = (first, place_in_stage, self.bytes_of(buffer) // units * block)
        offsets, total = _pack(lifetimes)
        # Whole pages apart, so that one core's prefetching leaves another's lines alone.
        pitch = _round_up(total, 4096) + 4096
        for buffer, offset in offsets.items():
            self.homes[buffer] = (self.memory + offset, -self.bytes_of(buffer) // units, pitch)
        return tasks * pitch

    def argument(self, buffer: Node, writer_of_partial: bool) -> list[Any]:
        if buffer.op == "slot":
            return [buffer.detail, 0, 0, 0]
        if buffer.op == "constant":
            return [layout.NULL_SLOT, buffer.detail, 0, 0]
        offset, per_unit, per_task = self.homes[buffer]
        return [layout.MEMORY_SLOT, offset, per_unit, per_task if per_unit or writer_of_partial else 0]


def schedule(stages: Sequence[Stage], value: Callable[[Dim], int], threads: int, kept: Sequence[Node] = ()) -> Schedule:
    planner = _Planner(stages, value, threads, kept)
    places = [(planner.homes[each][0], math.prod(map(value, each.shape)), each.dtype) for each in kept]
    result = Schedule([], planner.memory, [], [], places)

    def add_stage(units: int, block: int, span: int, calls: list[list[Any]]) -> None:
        codes = [call[layout.CALL_CODE] for call in calls]
        result.outline.append(StageOutline(len(result.words), units, block, -(-units // span), codes))
        result.words += layout.stage_record(units, block, span, calls)

    def call(each: Placed) -> list[Any]:
        kernel, first_error = each.kernel, len(result.errors)
        result.errors += kernel.errors
        sizes = [value(size) for size in kernel.sizes]
        if isinstance(kernel.code, Product):
            sizes[0] = each.axis
        buffers = [planner.argument(buffer, bool(each.writes.get(buffer))) for buffer in kernel.buffers]
        return layout.call_record(kernel.code, each.steps, first_error, sizes, buffers)

    for stage, (block, span, tasks) in zip(stages, planner.cuts):
        add_stage(stage.kernels[0].units, block, span, [call(each) for each in stage.kernels])
        merges = []
        for buffer, function in planner.partials(stage).items():
            offset, _, pitch = planner.homes[buffer]
            count = math.prod(map(value, buffer.shape))
            for task in range(1, tasks):
                pair = [[layout.MEMORY_SLOT, offset + copy * pitch, 0, 0] for copy in (0, task)]
                merges.append(layout.call_record(merge_code(function, buffer.dtype), count, 0, [], pair))
        if merges:
            add_stage(1, 1, 1, merges)
    return result
