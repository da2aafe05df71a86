"""Elementwise ops: the libraries' scalar ops, on arrays and on sizes."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ...symbolic.library import IS_AESARA, Apply
from ...symbolic.ops import op_name
from ..errors import ShapeMismatch, Unsupported
from ..ir.builder import Builder
from ..ir.elementwise import OF_SCALAR_OP, Fn
from ..ir.nodes import (
    Node,
)
from ..ir.sizes import Sizes, now
from .lowering import Array, Lowered, Lowering, are_sizes, rule, sizes
from .scalar_loop import iterate
from .shape_folding import ON_SIZES

Item = TypeVar("Item")

_LOOPS = ("ScalarLoop", "Grad2F1Loop")
# Bessel functions of the orders 0 and 1, which are ten times as fast as those of any order.
_BY_ORDER = {Fn.IV: (Fn.I0, Fn.I1), Fn.IVE: (Fn.I0E, Fn.I1E)}


def is_covered(scalar_op: object) -> bool:
    return op_name(scalar_op) in OF_SCALAR_OP or op_name(scalar_op) in ("Composite", "Second", *_LOOPS)


def _fold(function: Fn, apply: Callable[..., Item], args: Sequence[Item]) -> Item:
    """The libraries' associative functions take any number of arguments."""
    is_variadic = function.traits.identity is not None or function is Fn.XOR
    return functools.reduce(apply, args) if is_variadic else apply(*args)


@rule("Elemwise")
def _elementwise(low: Lowering, node: Apply, *args: Array) -> Lowered:
    scalar_op = getattr(node.op, "scalar_op", node.op)
    name, dtype = op_name(scalar_op), node.outputs[0].type.dtype
    if not is_covered(scalar_op):
        raise Unsupported(str(scalar_op))
    if name == "Composite":
        return low.inner(scalar_op.inputs, args).graph(scalar_op.outputs)
    if are_sizes(*args) and dtype.startswith(("int", "bool")):
        folded = _of_sizes(low.build.sizes, node, name, [np.asarray(each) for each in args])
        if folded is not None:
            return folded
    build, tensors = low.build, low.tensors(node, args)
    if not IS_AESARA:
        _refuse_undeclared_broadcast(node, tensors)
    if name in _LOOPS:
        return iterate(low, node, tensors)
    if name == "Second":
        shape = build.common_shape([each.shape for each in tensors], "fill")
        return build.broadcast(build.cast(tensors[1], dtype), shape)
    return apply(build, OF_SCALAR_OP[name], tensors, dtype)


def _of_sizes(known: Sizes, node: Apply, name: str, args: Sequence[np.ndarray]) -> np.ndarray | None:
    dtype, function = node.outputs[0].type.dtype, OF_SCALAR_OP.get(name, Fn.COPY)
    if function in (Fn.CAST, Fn.COPY) and (dtype == "int64" or dtype == node.inputs[-1].type.dtype):
        return np.broadcast_arrays(*args)[-1]
    if dtype == "bool" and function in (Fn.CAST, Fn.INVERT):
        function, args = Fn.NOT_EQUAL if function is Fn.CAST else Fn.EQUAL, [*args, sizes(0)]
    if function not in ON_SIZES:
        return None
    on_sizes = functools.partial(ON_SIZES[function], known)
    return sizes(np.frompyfunc(lambda *dims: _fold(function, on_sizes, dims), len(args), 1)(*args))


def _refuse_undeclared_broadcast(node: Apply, args: Sequence[Node]) -> None:
    """PyTensor refuses this too: the gradient would not sum over the axis."""
    for arg, variable in zip(args, node.inputs):
        for axis, declared in enumerate(getattr(variable.type, "shape", ())[: len(arg.shape)]):
            if declared != 1 and now(arg.shape[axis]) == 1 and any(now(each.shape[axis]) != 1 for each in args):
                shapes = " and ".join(str(each.shape) for each in args)
                raise ShapeMismatch(f"broadcasting {shapes} needs a length of 1 that is declared, as by tensor.col")


def apply(build: Builder, function: Fn, args: Sequence[Node], dtype: str) -> Node:
    """A function of arguments of any dtypes, which are converted as the libraries do."""
    if function.traits.is_test:
        common = np.result_type(*(arg.dtype for arg in args)).name
        return build.map(function, *(build.cast(arg, common) for arg in args), dtype="bool")
    if function is Fn.SWITCH:
        return build.map(function, build.cast(args[0], "bool"), *(build.cast(arg, dtype) for arg in args[1:]))
    if function is Fn.POWER:
        shape = build.common_shape([arg.shape for arg in args], "a power")
        return build.broadcast(_power(build, build.cast(args[0], dtype), args[1]), shape)
    args = [build.cast(arg, dtype) for arg in args]
    if function in _BY_ORDER and args[0].number in (-1, 0, 1):
        shape = build.common_shape([arg.shape for arg in args], "a Bessel function")
        return build.broadcast(build.map(_BY_ORDER[function][args[0].number != 0], args[1]), shape)
    return args[0] if function in (Fn.CAST, Fn.COPY) else _fold(function, functools.partial(build.map, function), args)


def _power(build: Builder, base: Node, exponent: Node) -> Node:
    number, is_float = exponent.number, base.dtype.startswith("float")
    if number == 0.5:
        return build.map(Fn.SQRT, base)
    if number is not None and abs(number) <= 16 and number == int(number) and (number >= 0 or is_float):
        result = build.full(1, base.shape, base.dtype) if number == 0 else base
        for digit in f"{abs(int(number)):b}"[1:]:
            result = build.map(Fn.SQUARE, result)
            result = build.map(Fn.MULTIPLY, result, base) if digit == "1" else result
        return build.map(Fn.RECIPROCAL, result) if number < 0 else result
    if not is_float:
        raise Unsupported("an integer raised to a variable power")
    return build.map(Fn.POWER, base, build.cast(exponent, base.dtype))
