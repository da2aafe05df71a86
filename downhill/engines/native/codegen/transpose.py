"""Blocked transpose: a tile is loaded along one side, shuffled in registers, and stored along the other."""

from contextlib import ExitStack

import numpy as np

from ....compiler.plan.transpose import TransposeCode
from .frame import Buffer, Frame, emit_code
from .shuffles import Offsets, interleaved, load_lanes, power_of_two, store_sums


@emit_code.register
def _emit(code: TransposeCode, frame: Frame) -> None:
    refs, last = (code.source, code.target), len(code.inner)
    buffers = [frame.buffer(i, code.dtype).shifted(frame.length(ref.offset)) for i, ref in enumerate(refs)]
    lengths = [int(code.inner[axis - 1]) for axis in (code.axis, last)]
    lanes = frame.target.vector_bytes // np.dtype(code.dtype).itemsize
    height, width = (min(lanes, power_of_two(length)) for length in lengths)
    downs, acrosses = ([int(ref.strides[axis]) for ref in refs] for axis in (code.axis, last))
    with ExitStack() as loops:
        for axis in sorted({*range(last)} - {code.axis}):
            bounds = (0, frame.length(code.inner[axis - 1])) if axis else (frame.first, frame.end)
            index = loops.enter_context(frame.loop(*bounds))
            buffers = [each.shifted(index * frame.length(ref.strides[axis])) for each, ref in zip(buffers, refs)]
        # The last rectangle of each side moves back to end with it, and copies some elements again.
        for length, side, strides in zip(lengths, (height, width), (downs, acrosses)):
            if length > side:
                start = loops.enter_context(frame.loop(0, length, side)).intrinsic("smin", length - side)
                buffers = [each.shifted(start * stride) for each, stride in zip(buffers, strides)]
        rows = _filled(min(height, lengths[0]), height, downs[0])
        columns = _filled(min(width, lengths[1]), width, 1)
        loaded = [_place(row, column, downs[0], acrosses[0]) for column in columns for row in rows]
        stored = [_place(row, column, downs[1], acrosses[1]) for row in rows for column in columns]
        _move(frame, buffers, loaded, stored, min(lanes, height * width), width)


def _filled(count: int, side: int, direction: int) -> list[int | None]:
    return [*range(count)[::direction], *[None] * (side - count)]


def _place(row: int | None, column: int | None, down: int, across: int) -> int | None:
    return None if row is None or column is None else row * down + column * across


def _move(
    frame: Frame, buffers: list[Buffer], loaded: list[int | None], stored: list[int | None], lanes: int, width: int
) -> None:
    def vectors(places: list[int | None]) -> list[Offsets]:
        return [tuple(places[start : start + lanes]) for start in range(0, len(places), lanes)]

    zeros = frame.number([0] * lanes, buffers[0].dtype)
    values = [zeros if set(each) == {None} else load_lanes(frame, buffers[0], 0, each) for each in vectors(loaded)]
    for offsets, value in zip(vectors(stored), interleaved(values, width.bit_length() - 1)):
        if set(offsets) != {None}:
            store_sums(frame, buffers[1], 0, offsets, value, adds=False)
