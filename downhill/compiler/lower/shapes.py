"""Shapes, and the ops that are views."""

from collections.abc import Sequence

import numpy as np

from ...symbolic.library import Apply
from ..errors import Unsupported
from ..ir.elementwise import Fn
from ..ir.sizes import Dim, count, fixed, now, total
from .indexing.nonzero import flat
from .lowering import Array, Lowered, Lowering, rule, sizes


@rule("Shape")
def _shape(low: Lowering, node: Apply, x: Array) -> Lowered:
    return sizes(list(x.shape))


@rule("Shape_i")
def _length(low: Lowering, node: Apply, x: Array) -> Lowered:
    return sizes(x.shape[node.op.i])


@rule("SpecifyShape")
def _specify_shape(low: Lowering, node: Apply, x: Array, *lengths: Array | None) -> Lowered:
    for actual, length in zip(x.shape, lengths):
        if length is not None:
            low.build.same(actual, low.dim(length), "an array whose shape is specified")
    return x


@rule("DimShuffle")
def _shuffle(low: Lowering, node: Apply, x: Array) -> Lowered:
    order = [None if axis == "x" else axis for axis in node.op.new_order]
    for axis, length in enumerate(x.shape):
        if axis not in order:
            low.build.same(length, 1, "dropping an axis")
    if isinstance(x, np.ndarray):
        kept = [axis for axis in order if axis is not None]
        moved = x.transpose([*kept, *(axis for axis in range(x.ndim) if axis not in kept)])
        return moved.reshape([1 if axis is None else x.shape[axis] for axis in order])
    return low.build.arrange(x, order)


def reshaped(low: Lowering, node: Apply, x: Array, shape: Sequence[Dim]) -> Lowered:
    x = low.tensor(x, node.inputs[0]) if len(shape) > 1 else x
    shape = [fixed(length) if now(length) == -1 else length for length in shape]
    rest = count(length for length in shape if length != -1)
    shape = [count(x.shape) // rest if length == -1 and rest != 0 else length for length in shape]
    if isinstance(x, np.ndarray):
        return x.reshape([fixed(length) for length in shape])
    return low.build.reshape(x, [low.build.length(length) for length in shape])


@rule("Reshape")
def _reshape(low: Lowering, node: Apply, x: Array, shape: Array) -> Lowered:
    return reshaped(low, node, x, low.dims(shape))


@rule("JoinDims")
def _join_dims(low: Lowering, node: Apply, x: Array) -> Lowered:
    start, end = node.op.start_axis, node.op.start_axis + node.op.n_axes
    return reshaped(low, node, x, [*x.shape[:start], count(x.shape[start:end]), *x.shape[end:]])


@rule("SplitDims")
def _split_dims(low: Lowering, node: Apply, x: Array, shape: Array) -> Lowered:
    return reshaped(low, node, x, [*x.shape[: node.op.axis], *low.dims(shape), *x.shape[node.op.axis + 1 :]])


@rule("Alloc")
def _broadcast(low: Lowering, node: Apply, x: Array, *shape: Array) -> Lowered:
    return low.build.broadcast(low.tensor(x, node.inputs[0]), low.shape(shape))


@rule("AllocEmpty")
def _empty(low: Lowering, node: Apply, *shape: Array) -> Lowered:
    return low.build.full(0, low.shape(shape), node.op.dtype)


@rule("Repeat")
def _repeat(low: Lowering, node: Apply, x: Array, repeats: Array) -> Lowered:
    counts = set(low.dims(repeats))
    if len(counts) != 1:
        raise Unsupported("repeat with unequal counts")
    x, times = low.tensor(x, node.inputs[0]), low.build.length(counts.pop())
    x = flat(low.build, x) if node.op.axis is None else x
    axis = (node.op.axis or 0) % len(x.shape)
    if (given := count(repeats.shape)) != 1:
        low.build.same(given, x.shape[axis], "repeat, with a count for each element,")
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    axes = [*range(axis + 1), None, *range(axis + 1, len(x.shape))]
    spread = low.build.arrange(x, axes, [*before, times, *after])
    return low.build.reshape(spread, [*before[:-1], before[-1] * times, *after])


@rule("ExtractDiag")
def _diagonal(low: Lowering, node: Apply, x: Array) -> Lowered:
    x = low.tensor(x, node.inputs[0])
    axes = [node.op.axis1 % len(x.shape), node.op.axis2 % len(x.shape)]
    skipped = [max(0, -node.op.offset), max(0, node.op.offset)]
    length = low.build.sizes.minimum(*(x.shape[axis] - skip for axis, skip in zip(axes, skipped)))
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    return low.build.view(
        x.base,
        [*(x.shape[axis] for axis in others), low.build.length(low.build.sizes.maximum(length, 0))],
        x.offset + total(x.strides[axis] * skip for axis, skip in zip(axes, skipped)),
        [*(x.strides[axis] for axis in others), total(x.strides[axis] for axis in axes)],
    )


@rule("AllocDiag")
def _from_diagonal(low: Lowering, node: Apply, x: Array) -> Lowered:
    build, x = low.build, low.tensor(x, node.inputs[0])
    if len(x.shape) != 1 or node.op.offset:
        raise Unsupported(str(node.op))
    on_diagonal = build.compare(Fn.EQUAL, build.iota(x.shape * 2, [-1, 1]), build.scalar(0, "int64"))
    return build.map(Fn.SWITCH, on_diagonal, x, build.scalar(0, x.dtype))
