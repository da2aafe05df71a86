"""Scheduling and buffer assignment: tile sizes, threads and memory of one update, for known shapes."""

import bisect
import functools
import heapq
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from ..ir.callback import Site
from ..ir.elementwise import Fn
from ..ir.nodes import MEMORY_SLOT, NULL_SLOT, Node, Scratch, Slot, Stored
from ..ir.sizes import Binding, round_up
from .kernels import Code, Gemm, Instruction, LoopNest, Opcode, Ref
from .narrow_products import with_full_vectors
from .stages import Stage, TiledKernel, by_shared_state

CACHE_LINE = 64
_BLOCK_BYTES = 192 * 1024  # What one block touches, so that it stays in a core's own cache.
_LEAST_PRODUCT_BLOCK = 96  # Rows that repay reading the other operand.
_FEW_ROWS = 8  # Where no more fit in a block, as with images, products make do with fewer.
_FETCH_COST = 100  # The work that repays fetching one byte of a product's other operand.
_TASK_COST = 150_000  # In hundredths of a nanosecond: less work than this is not worth a thread.
_LEAST_SHARED_MERGE = 8 * 1024  # Bytes of partial results that are worth merging on all the threads.
_LEAST_RESIDENT = 64 * 1024  # Bytes of state that are worth keeping in the same cores' caches.
_MERGE_COST = 40  # For each byte of a partial result that crosses to another core.


class Location(NamedTuple):
    """A buffer is at the address in ``slot`` plus ``offset``, and moves with a call's first unit and its task."""

    slot: int
    offset: int | np.ndarray  # An array stands for its address.
    per_unit: int = 0
    per_task: int = 0


class Call(NamedTuple):
    code: Code
    steps: int  # Of the outermost loop, for each unit.
    first_error: int
    sizes: list[int]
    buffers: list[Location]


class ParallelLoop(NamedTuple):
    """A stage as it runs: each task takes a ``span`` of the units, and makes the calls for one ``block`` at a time."""

    units: int
    block: int
    span: int
    calls: list[Call]
    merges: bool = False  # The partial results of the one before it.

    @property
    def tasks(self) -> int:
        return -(-self.units // self.span)


class PatchKind(Enum):
    UNITS = "units"
    SPAN = "span"
    STEPS = "steps"
    SIZE = "size"
    PER_UNIT = "per unit"
    OUTLET = "outlet"


class PatchSite(NamedTuple):
    """Where a number is in a schedule."""

    word: PatchKind
    owner: int  # The sweep, or the outlet.
    call: int = 0
    place: int = 0  # Among the call's sizes or buffers, or the outlet's axes.


class Patches(NamedTuple):
    """The numbers of a schedule that follow the measured lengths. Those of outlets come last."""

    spots: list[PatchSite]
    numbers: Callable[..., list[int] | None]  # None for lengths that the schedule does not suit.


@dataclass(eq=False)
class Schedule:
    """It refers to no address, and without ``sites`` to no graph, so it can go to another machine."""

    parallel_loops: list[ParallelLoop]
    memory: int
    errors: list[tuple[type[Exception], str]]
    kept: list[tuple[int, int, str]]  # The offset, length and dtype of each buffer that outlasts the update.
    sites: Sequence[Site] = ()  # Of its calls back to Python.
    outlets: Sequence[tuple[int, tuple[int, ...], np.dtype]] = ()  # The slot, shape and dtype of each result.
    found: tuple[int, ...] = ()  # The measured lengths that it is made for.
    stretch: Patches | None = None


def merge_code(function: Fn, dtype: str) -> LoopNest:
    """The kernel that merges ``n0`` partial results, ``n2`` elements apart, into another. A unit has ``n1`` of them."""
    into, others = Ref(0, 0, ("n1", 0, 1)), Ref(1, 0, ("n1", "n2", 1))
    loads = Instruction(Opcode.LOAD, dtype, ref=into), Instruction(Opcode.LOAD, dtype, ref=others)
    merged = Instruction(Opcode.APPLY, dtype, (0, 1), function=function)
    return LoopNest(("n0", "n1"), (*loads, merged, Instruction(Opcode.STORE, dtype, (2,), into)))


def _assign_offsets(lifetimes: dict[Node, tuple[int, int, int]]) -> tuple[dict[Node, int], int]:
    """First fit: offsets for buffers given as (first use, last use, bytes), such that live ones never overlap."""
    offsets: dict[Node, int] = {}
    live: list[tuple[int, int, int]] = []  # A heap of last use, start and end.
    holes = [(0, sys.maxsize)]  # In order, and none next to another.
    total = 0
    for buffer, (first, last, size) in sorted(lifetimes.items(), key=lambda item: item[1][0]):
        while live and live[0][0] < first:
            _, start, end = heapq.heappop(live)
            place = bisect.bisect(holes, (start, end))
            end = holes.pop(place)[1] if holes[place][0] == end else end
            start = holes.pop(place := place - 1)[0] if place and holes[place - 1][1] == start else start
            holes.insert(place, (start, end))
        size = round_up(max(size, 1), CACHE_LINE)
        place, (start, end) = next(each for each in enumerate(holes) if each[1][1] - each[1][0] >= size)
        holes[place : place + 1] = [(start + size, end)] * (start + size < end)
        heapq.heappush(live, (last, start, start + size))
        offsets[buffer], total = start, max(total, start + size)
    return offsets, total


def _partials(stage: Stage) -> dict[Node, Fn]:
    return {buffer: merge for each in stage.kernels for buffer, merge in each.writes.items() if merge}


class _Planner:
    def __init__(self, stages: Sequence[Stage], value: Binding, threads: int, kept: Sequence[Node]) -> None:
        self.stages, self.value, self.kept = stages, value, kept
        self.stages_of: dict[Node, list[int]] = {}
        for number, stage in enumerate(stages):
            for buffer in dict.fromkeys(buffer for each in stage.kernels for buffer in each.by_block):
                self.stages_of.setdefault(buffer, []).append(number)
        self._read_across = {
            buffer for stage in stages for each in stage.kernels for buffer, fits in each.by_block.items() if not fits
        }
        self.partials = functools.cache(_partials)
        self.tile_sizes = list(map(self._tile_sizes, stages, self._task_counts(threads)))
        # For each buffer: its offset, and how far that moves with each unit and with each task.
        self.addresses: dict[Node, tuple[int, int, int]] = {}
        self.memory = self._allocate_shared()
        self.memory += max((self._allocate_per_task(number) for number in range(len(stages))), default=0)

    def bytes_of(self, buffer: Node) -> int:
        return math.prod(map(self.value, buffer.shape)) * np.dtype(buffer.dtype).itemsize

    def _cost(self, stage: Stage) -> int:
        return sum(self.value(each.kernel.cost) for each in stage.kernels)

    def _tasks_for(self, stages: Sequence[Stage], threads: int) -> int:
        """As many as repay their overhead, if each of the stages has that many."""
        partials = [pair for stage in stages for pair in self.partials(stage).items()]
        if any(merge is Fn.SET for _, merge in partials):
            return 1
        overhead = len(stages) * _TASK_COST + _MERGE_COST * sum(self.bytes_of(buffer) for buffer, _ in partials)
        units = min(stage.kernels[0].units for stage in stages)
        return max(1, min(threads, units, sum(map(self._cost, stages)) // overhead))

    def _task_counts(self, threads: int) -> list[int]:
        """Stages that cut the same large state get one count, so that each share of it stays with its core."""
        counts = {stage: self._tasks_for([stage], threads) for stage in self.stages}
        parallel = [stage for stage, count in counts.items() if count > 1]
        for group in by_shared_state(parallel, lambda state: self.bytes_of(state) >= _LEAST_RESIDENT):
            counts |= dict.fromkeys(group, self._tasks_for(group, threads))
        return list(counts.values())

    def _tile_sizes(self, stage: Stage, tasks: int) -> tuple[int, int, int]:
        """The units in a block and in a task, and the number of tasks."""
        units, cost = stage.kernels[0].units, self._cost(stage)
        span = -(-units // tasks)
        span = min(units, round_up(span, 16) if span >= 64 else span)
        streamed = {buffer for each in stage.kernels for buffer, fits in each.by_block.items() if fits}
        block = max(1, _BLOCK_BYTES * units // max(1, sum(map(self.bytes_of, streamed))))
        has_large_rows = block < _FEW_ROWS
        block = max(block, *(-(-each.kernel.least_block // each.steps) for each in stage.kernels))
        fixed_bytes = {
            each: sum(self.bytes_of(buffer) for buffer, fits in each.by_block.items() if not fits)
            for each in stage.kernels
            if isinstance(each.kernel.code, Gemm) and not each.kernel.code.is_batched
        }
        repaid = _FETCH_COST * sum(fixed_bytes.values()) * units // max(cost, 1)  # Units whose work repays all fetches.
        for each, own in fixed_bytes.items():
            least = _LEAST_PRODUCT_BLOCK if own > _BLOCK_BYTES else _LEAST_PRODUCT_BLOCK // 2
            needed = -(-least // each.steps)
            block = max(block, min(needed, repaid) if has_large_rows else needed)
        if len(stage.kernels) == 1 and isinstance(stage.kernels[0].kernel.code, LoopNest):
            block = span
        block = -(-span // max(1, round(span / block)))  # Even blocks.
        return min(span, round_up(block, 16) if block >= 32 else block), span, -(-units // span)

    def _is_temporary(self, buffer: Node) -> bool:
        """Whether a buffer only carries blocks between the kernels of one stage."""
        numbers = self.stages_of[buffer]
        return len(numbers) == 1 and buffer not in self.kept and buffer not in self._read_across

    def _allocate_shared(self) -> int:
        lifetimes, pitches = {}, {}
        pairs = zip(self.stages, self.tile_sizes)
        shared = {each for stage, (_, _, tasks) in pairs for each in self._merged_by_all(stage, tasks)}
        for buffer, numbers in self.stages_of.items():
            if not isinstance(buffer, (Slot, Stored)) and not self._is_temporary(buffer):
                copies = self.tile_sizes[numbers[0]][2] if buffer in self.partials(self.stages[numbers[0]]) else 1
                lines = copies if buffer in shared else 1
                pitches[buffer] = round_up(self.bytes_of(buffer), CACHE_LINE * lines) if copies > 1 else 0
                first, last = (0, len(self.stages)) if buffer in self.kept else (numbers[0], numbers[-1])
                lifetimes[buffer] = (first, last, max(self.bytes_of(buffer), copies * pitches[buffer]))
        offsets, total = _assign_offsets(lifetimes)
        self.addresses.update({buffer: (offset, 0, pitches[buffer]) for buffer, offset in offsets.items()})
        return total

    def _allocate_per_task(self, number: int) -> int:
        kernels, (block, _, tasks) = self.stages[number].kernels, self.tile_sizes[number]
        units = kernels[0].units
        lifetimes: dict[Node, tuple[int, int, int]] = {}
        for place_in_stage, each in enumerate(kernels):
            for buffer in each.by_block:
                if not isinstance(buffer, (Slot, Stored)) and self._is_temporary(buffer):
                    first = lifetimes.get(buffer, (place_in_stage,))[0]
                    lifetimes[buffer] = (first, place_in_stage, self.bytes_of(buffer) // units * block)
            for buffer in each.kernel.buffers:
                if isinstance(buffer, Scratch):
                    lifetimes[buffer] = (place_in_stage, place_in_stage, self.bytes_of(buffer))
        offsets, total = _assign_offsets(lifetimes)
        # Whole pages apart, so that one core's prefetching leaves another's lines alone.
        pitch = round_up(total, 4096) + 4096
        for buffer, offset in offsets.items():
            per_unit = 0 if isinstance(buffer, Scratch) else -self.bytes_of(buffer) // units
            self.addresses[buffer] = (self.memory + offset, per_unit, pitch)
        return tasks * pitch

    def _merged_by_all(self, stage: Stage, tasks: int) -> list[Node]:
        """The partial results whose merging is shared out. Each task takes whole lines, so small ones would grow."""
        large = [each for each in self.partials(stage) if 2 * self.bytes_of(each) >= CACHE_LINE * tasks]
        return large if sum(map(self.bytes_of, large)) * (tasks - 1) >= _LEAST_SHARED_MERGE else []

    def merges(self, stage: Stage, tasks: int) -> list[ParallelLoop]:
        """Each task's partial results go into the first's. Shared out, this covers the padding too."""
        is_shared = set(self._merged_by_all(stage, tasks)).__contains__
        alone, by_all = ParallelLoop(1, 1, 1, [], True), ParallelLoop(tasks, 1, 1, [], True)
        for buffer, function in self.partials(stage).items() if tasks > 1 else ():
            (offset, _, pitch), itemsize = self.addresses[buffer], np.dtype(buffer.dtype).itemsize
            loop, share = (by_all, pitch // tasks) if is_shared(buffer) else (alone, self.bytes_of(buffer))
            sizes = [tasks - 1, share // itemsize, pitch // itemsize]
            pair = [Location(MEMORY_SLOT, offset), Location(MEMORY_SLOT, offset + pitch)]
            loop.calls.append(Call(merge_code(function, buffer.dtype), 1, 0, sizes, pair))
        return [loop for loop in (by_all, alone) if loop.calls]

    def location(self, buffer: Node, writer_of_partial: bool) -> Location:
        if isinstance(buffer, Slot):
            return Location(buffer.slot, 0)
        if isinstance(buffer, Stored):
            return Location(NULL_SLOT, buffer.array)
        offset, per_unit, per_task = self.addresses[buffer]
        is_private = per_unit or writer_of_partial or isinstance(buffer, Scratch)
        return Location(MEMORY_SLOT, offset, per_unit, per_task if is_private else 0)


def schedule(stages: Sequence[Stage], value: Binding, threads: int, kept: Sequence[Node] = ()) -> Schedule:
    planner = _Planner(stages, value, threads, kept)
    places = [(planner.addresses[each][0], math.prod(map(value, each.shape)), each.dtype) for each in kept]
    result = Schedule([], planner.memory, [], places)

    def call(each: TiledKernel, block: int) -> Call:
        kernel, first_error = each.kernel, len(result.errors)
        result.errors += kernel.errors
        code, sizes = kernel.code, [value(size) for size in kernel.sizes]
        if isinstance(code, Gemm):
            code, sizes[0] = with_full_vectors(code, each, block, value), each.axis
        buffers = [planner.location(buffer, bool(each.writes.get(buffer))) for buffer in kernel.buffers]
        return Call(code, each.steps, first_error, sizes, buffers)

    for stage, (block, span, tasks) in zip(stages, planner.tile_sizes):
        result.parallel_loops.append(
            ParallelLoop(stage.kernels[0].units, block, span, [call(each, block) for each in stage.kernels])
        )
        result.parallel_loops += planner.merges(stage, tasks)
    return result
