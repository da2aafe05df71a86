"""Winograd's transforms, with a vector of channels for each place of a tile."""

import functools
import operator
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from ....compiler.ir.winograd import Coefficients
from ....compiler.plan.winograd import WinogradCode
from .frame import Frame, emit_code
from .vector import Value


def _transformed(matrix: Coefficients, values: Sequence[Value]) -> list[Value]:
    return [
        functools.reduce(operator.add, (value * weight for weight, value in zip(row, values) if weight))
        for row in matrix
    ]


@emit_code.register
def _emit(code: WinogradCode, frame: Frame) -> None:
    source, target = frame.buffer(0, code.dtype).shifted(frame.length(code.offset)), frame.buffer(1, code.dtype)
    *outer, side, _, channels = code.inner
    lanes = frame.target.vector_bytes // np.dtype(code.dtype).itemsize
    if code.cleared:
        target.shifted(frame.first * code.cleared).clear((frame.end - frame.first) * code.cleared)
    with ExitStack() as loops:
        for axis, bounds in enumerate([(frame.first, frame.end), *((0, length) for length in outer)]):
            index = loops.enter_context(frame.loop(*bounds))
            source, target = source.shifted(index * code.strides[axis]), target.shifted(index * code.pitches[axis])
        for channel, mask in frame.vectors(0, channels, lanes):
            here, there, (down, across) = source.shifted(channel), target.shifted(channel), code.strides[-3:-1]
            rows = [
                _transformed(
                    code.matrix, [here.load(row * down + column * across, lanes, mask) for column in range(side)]
                )
                for row in range(side)
            ]
            for column, values in enumerate(zip(*rows)):
                for row, value in enumerate(_transformed(code.matrix, values)):
                    place = row * code.pitches[-3] + column * code.pitches[-2]
                    there.store(place, value + there.load(place, lanes, mask) if code.cleared else value, mask)
