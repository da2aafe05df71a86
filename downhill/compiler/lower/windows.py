"""Sliding windows, which are views of a padded array, and the sum of windows back into one."""

from collections.abc import Sequence

import numpy as np

from ...symbolic.library import Apply
from ...symbolic.nn.windows import Sliding
from ..errors import Unsupported
from ..ir.builder import Builder
from ..ir.contraction import Contraction
from ..ir.nodes import Node, Stored, Virtual, dense_strides
from ..ir.sizes import Dim, count, now, total, typical
from .lowering import Array, Lowered, Lowering, rule


def memory_order(strides: Sequence[Dim]) -> list[int]:
    """The first axis, and then the others from the outermost in memory."""
    return [0, *sorted(range(1, len(strides)), key=lambda axis: -abs(typical(strides[axis])))]


def laid_out(build: Builder, x: Node, order: Sequence[int]) -> Node:
    """``x``, with its axes in that order in memory. One along which it is broadcast takes no room."""
    shape = [1 if stride == 0 else length for length, stride in zip(x.shape, x.strides)]
    compact = build.arrange(build.view(x.base, shape, x.offset, x.strides), order)
    copy = build.dense(build.reshape(compact, [length for length in compact.shape if length != 1]))
    copy = build.reshape(copy, compact.shape)
    return build.broadcast(build.put_back(copy, order), x.shape)


def places(build: Builder, shape: Sequence[Dim], order: Sequence[int]) -> Node:
    """The addresses in a new array that has its axes in that order in memory."""
    stored = tuple(shape[axis] for axis in order)
    return build.put_back(build.iota(stored, dense_strides(stored)), order)


def padded_shape(shape: Sequence[Dim], sliding: Sliding) -> list[Dim]:
    outer = len(shape) - len(sliding.padding)
    return [*shape[:outer], *(length + total(sides) for length, sides in zip(shape[outer:], sliding.padding))]


def padded(build: Builder, x: Node, sliding: Sliding, fill: float = 0) -> Node:
    if not any(side != 0 for sides in sliding.padding for side in sides):
        return x
    order, shape = memory_order(x.strides), padded_shape(x.shape, sliding)
    befores = [0] * (len(shape) - len(sliding.padding)) + [before for before, _ in sliding.padding]
    starts: list[Dim] = [befores[axis] for axis in order]
    piece, whole = build.arrange(x, order), [shape[axis] for axis in order]
    lines = whole
    if len(whole) > 2 and whole[-1] == piece.shape[-1] and piece.strides[-2] == piece.strides[-1] * whole[-1]:
        # A line of pixels is copied as one run, however few its channels.
        lines, starts = [*whole[:-2], count(whole[-2:])], [*starts[:-2], starts[-2] * whole[-1]]
        run = [*piece.shape[:-2], count(piece.shape[-2:])]
        piece = build.view(x.base, run, x.offset, [*piece.strides[:-2], piece.strides[-1]])
    pasted = build.paste(piece, starts, build.full(fill, lines, x.dtype))
    return build.put_back(build.reshape(pasted, whole), order)


def cropped(build: Builder, x: Node, sliding: Sliding, lengths: Sequence[Dim]) -> Node:
    outer = len(x.shape) - len(lengths)
    start = total(before * stride for (before, _), stride in zip(sliding.padding, x.strides[outer:]))
    return build.view(x.base, [*x.shape[:outer], *lengths], x.offset + start, x.strides)


def window_counts(build: Builder, sliding: Sliding, lengths: Sequence[Dim], window: Sequence[Dim]) -> list[Dim]:
    sliding_now = Sliding(sliding.strides, sliding.dilations, tuple((now(a), now(b)) for a, b in sliding.padding))
    sliding_now.require_fit([now(each) for each in lengths], [now(each) for each in window])
    return [build.length(each) for each in sliding.counts(lengths, window)]


def windows_of(build: Builder, x: Node, sliding: Sliding, counts: Sequence[Dim], window: Sequence[Dim]) -> Node:
    """For each last axis of a padded array, an axis of windows; and then their own axes."""
    outer = len(x.shape) - len(window)
    steps = [stride * step for stride, step in zip(x.strides[outer:] * 2, (*sliding.strides, *sliding.dilations))]
    return build.view(x.base, [*x.shape[:outer], *counts, *window], x.offset, [*x.strides[:outer], *steps])


def contract(build: Builder, a: Node, b: Node, target: Node, whole: Node, loops: Sequence[int]) -> Node:
    """A new array with the ``places`` of ``whole``, and the products of ``a`` and ``b`` summed at those of ``target``.

    The three views have one shape, whose first axis is the batch. ``loops`` has their axes from the outermost.
    """
    if 0 in target.shape:
        return build.full(0, whole.shape, a.dtype)
    if not a.dtype.startswith("float"):
        raise Unsupported("a convolution of integers")
    loops = [axis for axis in loops if axis == 0 or target.shape[axis] != 1]
    args = tuple(build.arrange(each, loops, [target.shape[axis] for axis in loops]) for each in (a, b))
    pitches = build.arrange(target, loops).strides
    result = build.add(Contraction(args, (count(whole.shape),), a.dtype, pitches, loops.index(0)))
    return build.view(result, whole.shape, 0, whole.strides)


def in_memory(build: Builder, x: Node) -> Node:
    return laid_out(build, x, range(len(x.shape))) if isinstance(x.base, Virtual) else x


def unfolded(build: Builder, x: Node, sliding: Sliding, window: Sequence[int], fill: float = 0) -> Node:
    counts = window_counts(build, sliding, x.shape[-len(window) :], window)
    return windows_of(build, padded(build, x, sliding, fill), sliding, counts, window)


def folded(build: Builder, windows: Node, sliding: Sliding, lengths: Sequence[Dim]) -> Node:
    ndim = len(lengths)
    outer = len(windows.shape) - 2 * ndim
    if not outer:
        stack = build.arrange(windows, [None, *range(2 * ndim)])
        return build.arrange(folded(build, stack, sliding, lengths), range(1, ndim + 1))
    window = windows.shape[-ndim:]
    counts = window_counts(build, sliding, lengths, window)
    for given, expected in zip(windows.shape[outer:], counts):
        build.same(given, expected, "the gradient of a pooling")
    shape = padded_shape([*windows.shape[:outer], *lengths], sliding)
    between = [each or within for each, within in zip(windows.strides[outer:], windows.strides[-ndim:])]
    whole = places(build, shape, memory_order([*windows.strides[:outer], *between]))
    target = windows_of(build, whole, sliding, counts, window)
    loops = memory_order(target.strides)
    are_tiles = all(
        size == step and spacing == 1 and each * size == length
        for size, step, spacing, each, length in zip(window, sliding.strides, sliding.dilations, counts, shape[outer:])
    )
    if are_tiles:  # They are the array already.
        tiles = build.dense(build.arrange(windows, [axis for axis in loops if windows.shape[axis] != 1]))
        return cropped(build, build.view(tiles.base, shape, tiles.offset, whole.strides), sliding, lengths)
    one = build.broadcast(Stored((), (), windows.dtype, np.ones((), windows.dtype)), windows.shape)
    return cropped(build, contract(build, in_memory(build, windows), one, target, whole, loops), sliding, lengths)


@rule("downhill.Unfold")
def _unfold(low: Lowering, node: Apply, x: Array) -> Lowered:
    return unfolded(low.build, low.tensor(x, node.inputs[0]), node.op.sliding, node.op.window, node.op.fill)


@rule("downhill.Fold")
def _fold(low: Lowering, node: Apply, windows: Array, *lengths: Array) -> Lowered:
    return folded(low.build, low.tensor(windows, node.inputs[0]), node.op.sliding, low.shape(lengths))
