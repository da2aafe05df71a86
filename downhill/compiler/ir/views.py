"""Strided views: along the first axis, and of an array that is itself only a view."""

import operator
from collections.abc import Sequence

from .builder import Builder
from .nodes import Node, dense_strides
from .sizes import Dim, Shape, Symbol, along, size_of, steps_in, total, typical


def at_step(build: Builder, x: Node, step: Symbol) -> Node:
    """The entry of an array whose first axis is the steps of a loop, or a batch."""
    return build.view(x.base, x.shape[1:], x.offset + size_of(step) * x.strides[0], x.strides[1:])


def entries(build: Builder, x: Node, start: Dim, length: Dim) -> Node:
    return build.view(x.base, (length, *x.shape[1:]), x.offset + start * x.strides[0], x.strides)


def flipped(build: Builder, x: Node) -> Node:
    return build.view(x.base, x.shape, x.offset + (x.shape[0] - 1) * x.strides[0], (-x.strides[0], *x.strides[1:]))


def view_of(build: Builder, array: Node, shape: Sequence[Dim], offset: Dim, strides: Sequence[Dim]) -> Node:
    """What ``offset`` and ``strides`` would pick from ``array`` in C order. It is copied only if no view does that."""
    if array.strides != dense_strides(array.shape) and (view := _composed(build, array, shape, offset, strides)):
        return view
    array = build.dense(array)
    return build.view(array.base, shape, array.offset + offset, strides)


def reshaped(build: Builder, x: Node, shape: Sequence[Dim]) -> Node:
    """A reshape that leaves the elements where they are whenever a view can, as when it only splits axes."""
    return build.reshape(x, shape) if 0 in shape else view_of(build, x, shape, 0, dense_strides(tuple(shape)))


def _composed(build: Builder, array: Node, shape: Sequence[Dim], offset: Dim, strides: Sequence[Dim]) -> Node | None:
    """Each move is split into moves along the axes of the array, which must then never run over an end."""
    lengths, pitches = _merged(array)
    moves = [(length - 1, stride) for length, stride in zip(shape, strides)]
    steps = steps_in(offset)
    for step in steps:
        assert step.last is not None
        offset, slope = along(offset, step)
        moves.append((step.last, slope))
    start, digits = _digits(offset, lengths), [_digits(stride, lengths) for _, stride in moves]
    for axis, length in enumerate(lengths):
        spans = [last * each[axis] for (last, _), each in zip(moves, digits)]
        lowest = start[axis] + total(span for span in spans if typical(span) < 0)
        highest = start[axis] + total(span for span in spans if typical(span) > 0)
        if not (build.sizes.holds(operator.ge, lowest, 0) and build.sizes.holds(operator.lt, highest, length)):
            return None
    first, *new = (total(map(operator.mul, each, pitches)) for each in (start, *digits))
    first += total(size_of(step) * slope for step, slope in zip(steps, new[len(shape) :]))
    return build.view(array.base, shape, array.offset + first, new[: len(shape)])


def _merged(array: Node) -> tuple[Shape, Shape]:
    """Its lengths and strides, with the axes that follow on from each other as one."""
    lengths: list[Dim] = []
    pitches: list[Dim] = []
    for length, stride in zip(array.shape, array.strides):
        if length != 1 and pitches and pitches[-1] == length * stride:
            lengths[-1], pitches[-1] = lengths[-1] * length, stride
        elif length != 1:
            lengths.append(length)
            pitches.append(stride)
    return tuple(lengths), tuple(pitches)


def _digits(distance: Dim, lengths: Shape) -> list[Dim]:
    if typical(distance) < 0:
        return [-digit for digit in _digits(-distance, lengths)]
    digits: list[Dim] = []
    for weight in dense_strides(lengths):
        digits.append(distance // weight if weight == 1 or typical(distance) >= typical(weight) else 0)
        distance -= digits[-1] * weight
    return digits
