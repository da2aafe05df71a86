"""Tiling and producer-consumer fusion: merges kernels into stages that run one block of rows at a time.

Two kernels share a stage when each block of the second needs only the same block of the first. What passes
between them then stays in cache and never has the size of the batch, and blocks can go to threads.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..ir.elementwise import Fn
from ..ir.nodes import OUTPUT_SLOT, Node, Slot
from ..ir.sizes import Binding, Dim, has_rows, is_rows, unit_of
from .kernels import Access, Gemm, Kernel

# Axes of a product. A range of columns is rounded to whole panels, so it keeps to no block, but it meets no other.
DEPTH, COLUMNS = 1, 2
_LEAST_SHARED_WEIGHTS = 2**14
_LEAST_BUSY = 0.93  # The share of the threads' time that has work, below which rows are cut into parts.
_LEAST_COST_TO_CUT = 100_000  # Of a row in each kernel, as a mean. Less does not repay the stages that parts need.


@dataclass(eq=False)
class TiledKernel:
    """A kernel with known sizes, and the axis along which it is cut."""

    kernel: Kernel
    axis: int
    units: int  # The number of pieces that it can be cut into.
    steps: int  # Steps of its outermost loop in each piece.
    by_block: dict[Node, bool]  # For each buffer, whether each piece touches only its own share.
    writes: dict[Node, Fn | None]  # For each that it writes, how the results of pieces merge, if they must.


@dataclass(eq=False)
class Stage:
    kernels: list[TiledKernel]
    parts: int = 1  # Into how many each piece of its kernels is cut in turn.
    # Each stage that must run earlier, and whether it could run block by block with this one.
    needs: dict["Stage", bool] = field(default_factory=dict)


def _are_large(cut: int, across: int, rows: int) -> bool:
    """Whether weights with these sides are better cut among the threads than the rows of the batch are."""
    return cut * across >= _LEAST_SHARED_WEIGHTS and cut >= 4 * rows


def _axis_of_product(kernel: Kernel, value: Binding) -> int:
    """Whether it is cut by its rows, its depth or its columns."""
    rows, depth, columns = map(value, kernel.shape)
    if not is_rows(kernel.shape[0]):
        # One that sums over rows of data follows them, unless its result is larger than its operands.
        sums_rows = is_rows(kernel.shape[1]) or kernel.accesses[0].strides[1] != 1
        if is_rows(kernel.shape[1]) and _are_large(rows, columns, depth):  # A gradient stays with its weights.
            return 0
        return int(rows == 1 or (sums_rows and depth * (rows + columns) > 2 * rows * columns))
    # Few rows and large weights: each core keeps the share of the weights that it updates, and the rows travel.
    weights = kernel.accesses[1]
    axis = DEPTH if weights.strides[COLUMNS] == 1 else COLUMNS
    is_large = _are_large(*((depth, columns) if axis == DEPTH else (columns, depth)), rows)
    return axis if is_large and isinstance(weights.buffer, Slot) and not has_rows(kernel.shape[1:]) else 0


def is_block_local(access: Access, axis: int, length: Dim, value: Binding) -> bool:
    """Whether each index along an axis of a kernel touches only its own share of a buffer."""
    if value(access.extents[axis]) != value(length):
        return False
    stride = value(access.strides[axis])
    spans = [value(s) * (value(n) - 1) for i, (s, n) in enumerate(zip(access.strides, access.extents)) if i != axis]
    lowest = value(access.offset) + sum(span for span in spans if span < 0)
    highest = value(access.offset) + sum(span for span in spans if span > 0)
    return stride * value(length) == math.prod(map(value, access.buffer.shape)) and lowest >= 0 and highest < stride


def tile_kernel(kernel: Kernel, value: Binding, must_follow_rows: bool = False) -> TiledKernel:
    axis = 0
    if isinstance(kernel.code, Gemm) and not kernel.code.is_batched:
        axis = int(is_rows(kernel.shape[1])) if must_follow_rows else _axis_of_product(kernel, value)
    length = value(kernel.shape[axis])
    units = value(unit_of(kernel.shape[axis])) if kernel.is_divisible else 1

    by_block: dict[Node, bool] = {}
    writes = {}
    for access in kernel.accesses:
        fits = kernel.is_divisible and axis != COLUMNS and is_block_local(access, axis, kernel.shape[axis], value)
        by_block[access.buffer] = by_block.get(access.buffer, True) and fits
        if access.writes:
            writes[access.buffer] = None if fits or axis == COLUMNS else access.combine
    return TiledKernel(kernel, axis, units, length // units * value(kernel.scale), by_block, writes)


def _busy_share(units: int, threads: int) -> float:
    return units / (threads * -(-units // threads))


def _unmerged_stages(placed: Sequence[TiledKernel], value: Binding, threads: int) -> list[Stage]:
    """Long rows that are too few to keep the threads busy are cut into parts, such as their steps or their heads.

    A kernel that keeps to its share of a buffer for each row does so for each step of its outermost loop.
    """
    by_rows = [each for each in placed if each.kernel.is_divisible and is_rows(each.kernel.shape[each.axis])]
    uneven = {each for each in by_rows if _busy_share(each.units, threads) < _LEAST_BUSY}
    are_long = sum(value(each.kernel.cost) // each.units for each in uneven) >= _LEAST_COST_TO_CUT * len(uneven)
    return [Stage([each], each.steps if are_long and each in uneven else 1) for each in placed]


def _stay_busy(first: Stage, second: Stage, threads: int) -> bool:
    """Whether the parts that two stages have in common keep the threads as busy as their own would."""
    units, parts = first.kernels[0].units, (first.parts, second.parts)
    best = max(_busy_share(units * each, threads) for each in parts)
    return _busy_share(units * math.gcd(*parts), threads) >= min(best, _LEAST_BUSY)


def _is_state(buffer: Node) -> bool:
    return isinstance(buffer, Slot) and buffer.slot != OUTPUT_SLOT


def by_shared_state(stages: Sequence[Stage], matters: Callable[[Node], bool]) -> list[list[Stage]]:
    """The stages in groups. Those that are cut along the same array of state, where one writes it, are in one."""
    written = {buffer for stage in stages for each in stage.kernels for buffer in each.writes if _is_state(buffer)}
    groups: dict[Stage, set[Node]] = {}  # By its last stage, the state of each.
    members: dict[Stage, list[Stage]] = {}
    for stage in stages:
        cut = {buffer for each in stage.kernels for buffer, fits in each.by_block.items() if fits}
        cut |= {each.kernel.accesses[1].buffer for each in stage.kernels if each.axis == COLUMNS}
        state, members[stage] = set(filter(matters, cut & written)), [stage]
        for other in [other for other, theirs in groups.items() if not state.isdisjoint(theirs)]:
            state |= groups.pop(other)
            members[stage] += members.pop(other)
        groups |= {stage: state} if state else {}
    return list(members.values())


def form_stages(kernels: Sequence[Kernel], value: Binding, threads: int = 1) -> list[Stage]:
    """Stages in an order in which they can run. None passes a measure, and state is written after every check."""
    placed = [tile_kernel(kernel, value) for kernel in kernels]
    stages = _unmerged_stages(placed, value, threads)
    users: dict[Node, list[Stage]] = {}
    writers: dict[Node, list[Stage]] = {}
    checks = [stage for stage in stages if stage.kernels[0].kernel.errors]
    measure: list[Stage] = []
    for stage in stages:
        (later,) = stage.kernels
        stage.needs.update(dict.fromkeys(measure, False))
        measure = [stage] if later.kernel.is_measure else measure
        for buffer, is_by_block in later.by_block.items():
            for other in (users if buffer in later.writes else writers).get(buffer, ()):
                (earlier,) = other.kernels
                together = is_by_block and earlier.by_block[buffer] and earlier.units == later.units
                stage.needs[other] = stage.needs.get(other, True) and together
            users.setdefault(buffer, []).append(stage)
            if buffer in later.writes:
                writers.setdefault(buffer, []).append(stage)
        if any(map(_is_state, later.writes)):
            stage.needs.update(dict.fromkeys(checks, False))
    followers: dict[Stage, set[Stage]] = {stage: set() for stage in stages}
    for stage in stages:
        for need in stage.needs:
            followers[need].add(stage)
    while _merge_pass(stages, followers, threads):
        pass
    position = {each: number for number, each in enumerate(placed)}
    for stage in stages:
        stage.kernels.sort(key=position.__getitem__)
        for each in stage.kernels:
            each.units, each.steps = each.units * stage.parts, each.steps // stage.parts
    return stages


def _ancestors(stage: Stage, among: set[Stage]) -> set[Stage]:
    found: set[Stage] = set()
    stack = [stage]
    while stack:
        fresh = among.intersection(stack.pop().needs) - found
        found |= fresh
        stack += fresh
    return found


def _merge_pass(stages: list[Stage], followers: dict[Stage, set[Stage]], threads: int) -> bool:
    """Merge each stage with those it follows block by block, unless a third must run between them."""
    has_merged = False
    for stage in list(stages):
        for earlier in list(stage.needs) if stage in followers else ():
            if not (stage.needs.get(earlier) and _stay_busy(earlier, stage, threads)):
                continue
            first, last = stages.index(earlier), stages.index(stage)
            between = stages[first + 1 : last]
            before = _ancestors(stage, set(between))
            if followers[earlier].isdisjoint(before):
                _absorb(earlier, stage, followers)
                # The merged stage takes the earlier place, behind whatever else it needs from between the two.
                after = [each for each in between if each not in before] if before else between
                stages[first : last + 1] = [*(filter(before.__contains__, between) if before else ()), earlier, *after]
                stage, has_merged = earlier, True
    return has_merged


def _absorb(stage: Stage, later: Stage, followers: dict[Stage, set[Stage]]) -> None:
    stage.kernels += later.kernels
    stage.parts = math.gcd(stage.parts, later.parts)
    for need, together in later.needs.items():
        followers[need].remove(later)
        if need is not stage:
            stage.needs[need] = stage.needs.get(need, True) and together
            followers[need].add(stage)
    for other in followers.pop(later):
        other.needs[stage] = other.needs.pop(later) and other.needs.get(stage, True)
        followers[stage].add(other)
