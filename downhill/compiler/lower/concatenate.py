"""Concatenation and splitting, ranges, and identity matrices."""

import numpy as np

from ...symbolic.library import Apply
from ...symbolic.ops import op_name, operands
from ..ir.concatenate import concatenate
from ..ir.elementwise import Fn
from ..ir.sizes import fixed, total
from .indexing.selection import range_length, read
from .lowering import Array, Lowered, Lowering, are_sizes, rule, sizes


@rule("ARange")
def _arange(low: Lowering, node: Apply, *bounds: Array) -> Lowered:
    start, stop, step = (low.dim(each) for each in bounds)
    length = low.build.length(range_length(low.build.sizes, start, stop, fixed(step)))
    return low.build.cast(low.build.iota([length], [step], start), node.op.dtype)


@rule("Eye", "Tri")
def _eye(low: Lowering, node: Apply, rows: Array, columns: Array, diagonal: Array) -> Lowered:
    build = low.build
    above = build.iota(low.shape([rows, columns]), [-1, 1])
    test = Fn.EQUAL if op_name(node.op) == "Eye" else Fn.LESS_EQUAL
    offset = build.cast(low.tensor(diagonal, node.inputs[2]), "int64")
    return build.cast(build.compare(test, above, offset), node.op.dtype)


@rule("MakeVector")
def _make_vector(low: Lowering, node: Apply, *items: Array) -> Lowered:
    if are_sizes(*items) and not node.op.dtype.startswith("float"):
        return sizes([low.dim(item) for item in items])
    pieces = [low.build.reshape(item, [1]) for item in low.tensors(node, items)]
    return concatenate(low.build, pieces or [low.build.full(0, [0], node.op.dtype)], 0, node.op.dtype)


@rule("Join")
def _join(low: Lowering, node: Apply, *args: Array) -> Lowered:
    first, axis, result = len(args) - len(operands(node)), low.axis(node, args), node.outputs[0]
    if are_sizes(*args[first:]):
        return np.concatenate([np.asarray(each) for each in args[first:]], axis)
    return concatenate(low.build, low.tensors(node, args[first:], first), axis, result.dtype)


@rule("Split")
def _split(low: Lowering, node: Apply, x: Array, *args: Array) -> Lowered:
    x, lengths = low.tensor(x, node.inputs[0]), [low.build.length(each) for each in low.dims(args[-1])]
    axis = low.axis(node, [x, *args])
    low.build.same(total(lengths), x.shape[axis], "a split")
    spans = [slice(total(lengths[:i]), total(lengths[: i + 1])) for i in range(len(lengths))]
    return [read(low.build, x, [*[slice(None)] * axis, span]) for span in spans]
