"""Reductions, and the ops that are built on them."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ...symbolic.library import Apply
from ...symbolic.ops import axes_of, op_name
from ..errors import ShapeMismatch, Unsupported
from ..ir.builder import Builder
from ..ir.elementwise import OF_SCALAR_OP, Fn
from ..ir.nodes import (
    Node,
    is_map,
)
from ..ir.sizes import count
from .indexing.nonzero import flat
from .lowering import Array, Lowered, Lowering, rule, sizes
from .shape_folding import ON_SIZES

_NEVER_NEGATIVE = (Fn.ABSOLUTE, Fn.EXP, Fn.SIGMOID, Fn.SOFTPLUS, Fn.SQUARE)


def _reduced(build: Builder, function: Fn, x: Node, axes: Sequence[int], has_initial: bool = False) -> Node:
    if function in (Fn.MAXIMUM, Fn.MINIMUM) and not has_initial and any(x.shape[axis] == 0 for axis in axes):
        raise ShapeMismatch(f"the {function.label} of an empty axis has no value")
    return build.reduce(function, x, axes)


@rule("CAReduce")
def _reduce(low: Lowering, node: Apply, x: Array) -> Lowered:
    if op_name(node.op) == "ProdWithoutZeros":
        return _product_without_zeros(low, node, x)
    build, dtype, axes = low.build, node.outputs[0].dtype, axes_of(node)
    function = OF_SCALAR_OP.get(op_name(node.op.scalar_op), Fn.COPY)
    if function.traits.identity is None or (function in (Fn.AND, Fn.OR) and dtype != "bool"):
        raise Unsupported(str(node.op))
    if isinstance(x, np.ndarray) and x.size and len(axes) >= x.ndim and dtype.startswith(("int", "bool")):
        dims = [int(build.sizes.holds(operator.ne, each, 0)) if dtype == "bool" else each for each in x.flat]
        return sizes(functools.reduce(functools.partial(ON_SIZES[function], build.sizes), dims))
    x, accumulator = low.tensor(x, node.inputs[0]), getattr(node.op, "acc_dtype", None) or dtype
    may_cancel = node in low.reported and not is_map(x.base, *_NEVER_NEGATIVE)
    if x.dtype == dtype == "float32" and not may_cancel:
        accumulator = dtype  # Faster, and the builder still widens a long sum.
    whole = _reduced(build, function, build.cast(x, accumulator), axes, getattr(node.op, "initial", False))
    return build.cast(whole, dtype)


def _kept(build: Builder, reduced: Node, x: Node, axes: Sequence[int]) -> Node:
    """A reduction of ``x``, broadcast back over it."""
    places = iter(range(len(x.shape)))
    return build.arrange(reduced, [None if axis in axes else next(places) for axis in range(len(x.shape))], x.shape)


def _product_without_zeros(low: Lowering, node: Apply, x: Array) -> Lowered:
    build, axes = low.build, axes_of(node)
    x = build.cast(low.tensor(x, node.inputs[0]), node.outputs[0].dtype)
    is_factor = build.cast(x, "bool")
    product = build.reduce(Fn.MULTIPLY, build.map(Fn.SWITCH, is_factor, x, build.scalar(1, x.dtype)), axes)
    return build.map(Fn.SWITCH, build.reduce(Fn.OR, is_factor, axes), product, build.scalar(0, x.dtype))


@rule("Argmax", "MaxAndArgmax")
def _argmax(low: Lowering, node: Apply, x: Array) -> Lowered:
    build, x = low.build, low.tensor(x, node.inputs[0])
    axes = sorted(axes_of(node))
    peak = _reduced(build, Fn.MAXIMUM, x, axes)
    at_peak = build.compare(Fn.EQUAL, x, _kept(build, peak, x, axes))
    at_peak = build.map(Fn.OR, at_peak, build.map(Fn.ISNAN, x, dtype="bool"))
    strides = [count(x.shape[later] for later in axes if later > a) if a in axes else 0 for a in range(len(x.shape))]
    places = build.map(Fn.SWITCH, at_peak, build.iota(x.shape, strides), build.scalar(2**62, "int64"))
    return [peak, build.reduce(Fn.MINIMUM, places, axes)][-len(node.outputs) :]


@rule("Softmax", "LogSoftmax")
def _softmax(low: Lowering, node: Apply, x: Node) -> Lowered:
    build, axes = low.build, axes_of(node)
    shifted = build.map(Fn.SUBTRACT, x, _kept(build, build.reduce(Fn.MAXIMUM, x, axes), x, axes))
    powers = build.map(Fn.EXP, shifted)
    whole = _kept(build, build.reduce(Fn.ADD, powers, axes), x, axes)
    if op_name(node.op) == "Softmax":
        return build.map(Fn.DIVIDE, powers, whole)
    return build.map(Fn.SUBTRACT, shifted, build.map(Fn.LOG, whole))


@rule("SoftmaxGrad")
def _softmax_gradient(low: Lowering, node: Apply, gradient: Node, softmax: Node) -> Lowered:
    build, axes, dtype = low.build, axes_of(node), node.outputs[0].dtype
    softmax = build.cast(softmax, dtype)
    weighted = build.map(Fn.MULTIPLY, build.cast(gradient, dtype), softmax)
    whole = _kept(build, build.reduce(Fn.ADD, weighted, axes), weighted, axes)
    return build.map(Fn.SUBTRACT, weighted, build.map(Fn.MULTIPLY, whole, softmax))


@rule("CumOp")
def _cumulate(low: Lowering, node: Apply, x: Array) -> Lowered:
    x = low.build.cast(low.tensor(x, node.inputs[0]), node.outputs[0].dtype)
    x = flat(low.build, x) if node.op.axis is None else x
    return low.build.cumulate(Fn.ADD if node.op.mode == "add" else Fn.MULTIPLY, x, (node.op.axis or 0) % len(x.shape))
