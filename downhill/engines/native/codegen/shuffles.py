"""SIMD shuffles: lanes at fixed offsets in memory are moved by a few plain loads or stores, and no gather."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from .frame import Buffer, FunctionBuilder
from .vector import Value

Offsets = tuple[int | None, ...]  # One for each lane, or None where it is idle.


class ContiguousRun(NamedTuple):
    """Consecutive elements that one instruction moves."""

    start: int
    width: int
    used: frozenset[int]  # Counted from the start.


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@functools.lru_cache(4096)
def runs_of(offsets: Offsets) -> list[ContiguousRun]:
    runs, left = [], sorted({offset for offset in offsets if offset is not None})
    while left:
        used = [offset - left[0] for offset in left if offset - left[0] < len(offsets)]
        runs.append(ContiguousRun(left[0], power_of_two(used[-1] + 1), frozenset(used)))
        left = left[len(used) :]
    return runs


def shuffles_to_load(offsets: Offsets) -> int:
    """A run that is only repeated needs none, as the load does that."""
    (start, width, used), *others = runs_of(offsets)
    is_repeated = all(offset is None or offset - start == lane % width for lane, offset in enumerate(offsets))
    is_whole = width == len(offsets) or width - 1 in used
    return 0 if is_repeated and is_whole and not others else 1 + len(others)


def _shuffled(value: Value, picks: Sequence[int | None]) -> Value:
    """Where there is no pick, LLVM may leave whatever is cheapest."""
    anything = value.like(ir.Constant(value.llvm.type, ir.Undefined))
    return value.shuffle([value.lanes if pick is None else pick for pick in picks], anything)


def interleaved(vectors: list[Value], rounds: int) -> list[Value]:
    """Each round interleaves the first half of all the lanes with the second. That transposes ``2 ** rounds`` rows."""
    lanes, half = vectors[0].lanes, len(vectors) // 2
    low = [side + lane for lane in range(lanes // 2) for side in (0, lanes if half else lanes // 2)]
    for _ in range(rounds):
        vectors = [
            vectors[row].shuffle([pick + shift for pick in low], vectors[row + half])
            for row in range(half)
            for shift in (0, lanes // 2)
        ] or [vectors[0].shuffle(low)]
    return vectors


def _mask(code: FunctionBuilder, run: ContiguousRun) -> Value:
    return code.number([lane in run.used for lane in range(run.width)], "bool")


def load_lanes(code: FunctionBuilder, buffer: Buffer, at: int, offsets: Offsets, clears_idle: bool = False) -> Value:
    """No element is read that lies before or after those asked for."""
    lanes = len(offsets)
    result = code.number([0] * lanes, buffer.dtype) if clears_idle else None
    for run in runs_of(offsets):
        loaded = buffer.load(at + run.start, run.width, None if run.width - 1 in run.used else _mask(code, run))
        picks = [None if each is None or each - run.start not in run.used else each - run.start for each in offsets]
        if picks != list(range(lanes)):
            loaded = _shuffled(loaded, picks)
        if result is not None:
            loaded = result.shuffle([lane + lanes * (pick is not None) for lane, pick in enumerate(picks)], loaded)
        result = loaded
    assert result is not None
    return result


def store_sums(code: FunctionBuilder, buffer: Buffer, at: int, offsets: Offsets, value: Value, adds: bool) -> None:
    """Store at each offset the sum of its lanes, or add that to what is there."""
    lanes_at: dict[int, list[int]] = {}
    for lane, offset in enumerate(offsets):
        if offset is not None:
            lanes_at.setdefault(offset, []).append(lane)
    # Sums stay in their lanes. Packed, they would become horizontal additions, which half the registers lack.
    while (terms := max(map(len, lanes_at.values()))) > 1:
        half = -(-terms // 2)
        partners = {lane: other for lanes in lanes_at.values() for lane, other in zip(lanes, lanes[half:])}
        lanes_at = {offset: lanes[:half] for offset, lanes in lanes_at.items()}
        total = value + _shuffled(value, [partners.get(lane) for lane in range(value.lanes)])
        alone = {lane for lanes in lanes_at.values() for lane in lanes} - partners.keys()
        value = total.shuffle([lane + value.lanes * (lane in alone) for lane in range(value.lanes)], value)
    for run in runs_of(offsets):
        picks = [lanes_at[run.start + lane][0] if lane in run.used else None for lane in range(run.width)]
        part = value if picks == list(range(value.lanes)) else _shuffled(value, picks)
        mask = None if len(run.used) == run.width else _mask(code, run)
        buffer.store(at + run.start, part + buffer.load(at + run.start, run.width, mask) if adds else part, mask)
