"""Ops on what a mask has selected. Each gives None for a case that needs the elements side by side."""

import functools
from collections.abc import Sequence

import numpy as np

from ....symbolic.library import Apply
from ....symbolic.ops import axes_of, core_op, kind_of, op_name, operands
from ...ir.elementwise import OF_SCALAR_OP, Fn
from ...ir.nodes import Node
from ...ir.sizes import count, now
from ..identity import UNCHANGED
from ..lowering import RULES, Lowered, Lowering, Result, shortcut
from .masked import Counts, Masked, Postponed, common, counts, items_of
from .padded import sorted_in_place
from .ragged import Ragged

# Multiplications for each row of a product. With more, it pays to move the selected rows together first.
_WIDEST_KEPT = 2**12


def _dense(low: Lowering, node: Apply, args: Sequence[Result]) -> list[Node]:
    """What the op's own rule gives for all entries."""
    given = [each.values if isinstance(each, Masked) else low.settled(each) for each in args]
    results = RULES[kind_of(node.op)](low, node, *given)
    return [low.tensor(*pair) for pair in zip(results if isinstance(results, Sequence) else [results], node.outputs)]


@shortcut("OpFromGraph", *UNCHANGED)
def _passed_on(low: Lowering, node: Apply, *args: Result) -> Lowered:
    return RULES[kind_of(node.op)](low, node, *args)


@shortcut("CheckAndRaise")
def _checked(low: Lowering, node: Apply, x: Result, *conditions: Result) -> Lowered:
    return RULES["CheckAndRaise"](low, node, x, *map(low.settled, conditions))


@shortcut("Elemwise")
def _elementwise(low: Lowering, node: Apply, *args: Result) -> Lowered:
    name = op_name(getattr(node.op, "scalar_op", node.op))
    if isinstance(args[0], Counts) and name in ("Cast", "Identity") and node.outputs[0].type.dtype == "int64":
        return args[0]
    if (x := common(args)) is None:
        return None
    others = [variable for each, variable in zip(args, node.inputs) if not isinstance(each, Masked)]
    if not all(each.broadcastable[x.axis] for each in others):
        return None
    return [x.like(each) for each in _dense(low, node, args)]


@shortcut("CAReduce", "Argmax", "MaxAndArgmax")
def _reduction(low: Lowering, node: Apply, x: Result) -> Lowered:
    if not isinstance(x, Masked):
        return None
    build, kind, axes = low.build, op_name(node.op), axes_of(node)
    if x.axis not in axes:
        return [x.like(each, x.axis - sum(axis < x.axis for axis in axes)) for each in _dense(low, node, [x])]
    if kind == "ProdWithoutZeros":
        return _dense(low, node, [x.over(build, 0)])
    function = Fn.MAXIMUM if kind == "MaxAndArgmax" else OF_SCALAR_OP.get(op_name(getattr(node.op, "scalar_op", None)))
    if function is None or function.traits.identity is None:
        return None
    if function in (Fn.MAXIMUM, Fn.MINIMUM) and not getattr(node.op, "initial", False):
        message = f"the {function.label} of what a mask selects has no value, as it selects nothing"
        build.check(build.reduce(Fn.OR, x.mask, [0]), ValueError, message)
    whole = _dense(low, node, [x.over(build, function.identity(x.values.dtype))])[0]
    return (whole, Postponed(lambda: _dense(low, node, [x.settled(build)])[1]))[: len(node.outputs)]


@shortcut("Softmax", "LogSoftmax", "SoftmaxGrad", "CumOp")
def _along_axes(low: Lowering, node: Apply, *args: Result) -> Lowered:
    given, kind = [each for each in args if isinstance(each, Masked)], kind_of(node.op)
    x = common(given)
    if x is None or len(given) < len(args) or node.outputs[0].ndim != len(x.values.shape):
        return None
    if x.axis not in axes_of(node):
        return x.like(_dense(low, node, args)[0])
    neutral = int(node.op.mode == "mul") if kind == "CumOp" else 0 if kind == "SoftmaxGrad" else -np.inf
    return x.like(_dense(low, node, [each.over(low.build, neutral) for each in given])[0])


@shortcut("SortOp", "ArgSortOp")
def _sort(low: Lowering, node: Apply, x: Result, *axis: Result) -> Lowered:
    if not isinstance(x, Masked):
        return None
    along = low.axis(node, [x, *axis])
    if along != x.axis:
        return x.like(_dense(low, node, [x, *axis])[0])
    if low.build.outside.may_measure or len(x.values.shape) > 1:
        return None
    return sorted_in_place(low.build, x, lambda padded: _dense(low, node, [padded, *axis])[0])


@shortcut("Dot", "Blockwise")
def _product(low: Lowering, node: Apply, *args: Result) -> Lowered:
    is_product = op_name(core_op(node.op)) == "Dot"
    if not is_product or max(each.ndim for each in node.inputs) > 2:
        return None
    a, b = args
    sums_a = isinstance(a, Masked) and a.axis == node.inputs[0].ndim - 1
    sums_b = isinstance(b, Masked) and b.axis == 0
    if isinstance(a, Masked) and isinstance(b, Masked):  # Both are cleared, since zero times NaN is NaN.
        is_sum = sums_a and sums_b and a.mask is b.mask
        return _dense(low, node, [a.over(low.build, 0), b.over(low.build, 0)]) if is_sum else None
    if sums_a or sums_b or (x := common(args)) is None:
        return None
    weights = low.settled(b if x is a else a)
    if now(count(weights.shape)) > _WIDEST_KEPT and not low.build.motion.open:
        return None
    (product,) = _dense(low, node, args)
    return x.like(product, 0 if x is a else len(product.shape) - 1)


@shortcut("DimShuffle")
def _shuffle(low: Lowering, node: Apply, x: Result) -> Lowered:
    order = list(node.op.new_order)
    if isinstance(x, Counts) and x.items.size == 1 and len(order) <= 1:
        return Counts(x.items.reshape([1] * len(order)))
    if not isinstance(x, Masked) or x.axis not in order:
        return None
    return Masked(_dense(low, node, [x])[0], x.mask, order.index(x.axis), x.is_counting)


@shortcut("SpecifyShape")
def _specify_shape(low: Lowering, node: Apply, x: Result, *lengths: Result) -> Lowered:
    if not isinstance(x, Masked) or lengths[x.axis] is not None:
        return None
    _dense(low, node, [x, *lengths])
    return x


@shortcut("Shape", "Shape_i")
def _shape(low: Lowering, node: Apply, x: Result) -> Lowered:
    if isinstance(x, Ragged) and not x.lengths.shape:
        return x.shape(low.build) if kind_of(node.op) == "Shape" else None
    if not isinstance(x, Masked):
        return counts(x.items.shape) if isinstance(x, Counts) and kind_of(node.op) == "Shape" else None
    shape = [x.mask if axis == x.axis else length for axis, length in enumerate(x.values.shape)]
    return counts(shape if kind_of(node.op) == "Shape" else shape[node.op.i])


@shortcut("MakeVector")
def _make_vector(low: Lowering, node: Apply, *args: Result) -> Lowered:
    items = items_of(args)
    return counts([each.item() for each in items]) if items and node.op.dtype == "int64" else None


@shortcut("Join")
def _join(low: Lowering, node: Apply, *args: Result) -> Lowered:
    first, axis = len(args) - len(operands(node)), low.axis(node, args)
    if (items := items_of(args[first:])) and node.outputs[0].ndim == 1:
        return counts(np.concatenate(items))
    x = common(args)
    if x is None or axis == x.axis or not all(isinstance(each, Masked) for each in args[first:]):
        return None
    return x.like(_dense(low, node, args)[0])


@shortcut("Split")
def _split(low: Lowering, node: Apply, x: Result, *args: Result) -> Lowered:
    if not isinstance(x, Masked):
        return None
    axis = low.axis(node, [x, *args])
    return None if axis == x.axis else [x.like(each) for each in _dense(low, node, [x, *args])]


@shortcut("Alloc")
def _broadcast(low: Lowering, node: Apply, x: Result, *lengths: Result) -> Lowered:
    shape = [each.item() for each in items_of(lengths) or ()]
    masked = [axis for axis, length in enumerate(shape) if isinstance(length, Node)]
    if len(masked) != 1:
        return None
    (axis,), extra = masked, len(shape) - node.inputs[0].ndim
    mask, values = shape[axis], x.values if isinstance(x, Masked) else low.tensor(x, node.inputs[0])
    is_alike = (
        (x.mask, x.axis) == (mask, axis - extra)
        if isinstance(x, Masked)
        else axis < extra or values.shape[axis - extra] == 1
    )
    shape = [mask.shape[0] if length is mask else low.build.length(length) for length in shape]
    return Masked(low.build.broadcast(values, shape), mask, axis) if is_alike else None


@shortcut("Reshape")
def _reshape(low: Lowering, node: Apply, x: Result, wanted: Result) -> Lowered:
    if not isinstance(x, Masked) or x.axis != 0 or not (items := items_of([wanted])) or not items[0].size:
        return None
    first, *rest = items[0].flat
    if first not in (x.mask, -1) or any(isinstance(each, Node) for each in rest):
        return None
    width = count(x.values.shape[1:])
    if first is x.mask and -1 in rest:
        rest[rest.index(-1)] = width // count(each for each in rest if each != -1)
    if count(rest) != width or width == 0:
        return None
    return Masked(low.build.reshape(x.values, [x.values.shape[0], *rest]), x.mask, 0, x.is_counting)


@shortcut("ARange")
def _arange(low: Lowering, node: Apply, *bounds: Result) -> Lowered:
    start, stop, step = (each.item() for each in items_of(bounds) or [np.array(None)] * 3)
    if start != 0 or step != 1 or not isinstance(stop, Node):
        return None
    cast = functools.partial(low.build.cast, dtype=node.op.dtype)
    through = low.build.cumulate(Fn.ADD, low.build.cast(stop, "int64"), 0)
    return Masked(cast(low.build.map(Fn.SUBTRACT, through, low.build.scalar(1, "int64"))), stop, is_counting=True)
