"""Restates operations that the libraries' rewrites, types or back ends get wrong, in forms that they get right.

This comes before the gradient, which then has the same safe forms, and so it serves every engine.
"""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from ..graph.inner_graphs import graph_of
from ..graph.traversal import constant_scalar, rebuild, walk
from ..library import (
    IS_AESARA,
    IS_BEFORE_3,
    RELEASE,
    Apply,
    Constant,
    Variable,
    is_float,
    is_sparse,
    module,
    shared,
    tensor,
)
from ..ops import Trait, core_producer, has_trait, kind_of, producer
from .convolution import FORMS, restated_result
from .incomplete_gamma import with_exact_derivative
from .indexing import plain_indexing, with_lengths, with_masks_checked, with_values_fitted


def mend(variable: Variable, is_in_loop: bool = False) -> Variable:
    """A safe form of the last operation behind ``variable``, or the variable itself."""
    node = variable.owner
    if node and kind_of(node.op) == "CAReduce" and node.op.axis and not node.inputs[0].ndim:
        return mend(_reduction_of_scalar(node))
    rule = _RULES.get(producer(variable) or "")
    if rule is None or (rule is _rounding and is_in_loop):  # The body of a loop cannot hold a shared variable.
        return variable
    mended = rule(node)
    return variable if mended is None else mended


def opened(variable: Variable) -> Variable:
    """The graph inside an ``OpFromGraph`` in its place. Aesara's crash on static shapes and on shared variables."""
    if producer(variable) != "OpFromGraph":
        return variable
    op, inputs = variable.owner.op, variable.owner.inputs
    graph = graph_of(op)
    return rebuild([graph.outputs[variable.index]], dict(zip(graph.inputs, inputs)), opened)[0]


def with_same_gradient(node: Apply, inputs: Sequence[Variable], results: Sequence[Variable]) -> list[Variable]:
    """The outputs of an ``OpFromGraph`` like that of ``node``, over another graph."""
    op = node.op
    if IS_BEFORE_3:
        names = ("lop_overrides", "grad_overrides", "rop_overrides")
        overrides = {name: getattr(op, name) for name in names}
    else:
        overrides = {"pullback": op.pullback_overrides, "pushforward": op.pushforward_overrides}
    new = type(op)(
        list(inputs), list(results), **overrides, connection_pattern=op._connection_pattern, on_unused_input="ignore"
    )
    return new(*node.inputs, return_list=True)


def _indexing(node: Apply) -> Variable:
    node = with_masks_checked(node)
    return plain_indexing(node) if IS_AESARA else node.outputs[0]


def _cumulation(node: Apply) -> Variable | None:
    """The libraries give the result the type of its terms, in which a count of booleans is an "or"."""
    (x,) = node.inputs
    wide = np.ones(1, x.dtype).cumsum().dtype.name
    return None if wide == x.dtype else node.op(x.astype(wide))


def _reduction_of_scalar(node: Apply) -> Variable:
    """NumPy lets a scalar be reduced along 0 or -1. The libraries do too, but only through a rewrite."""
    op = copy.copy(node.op)
    op.axis = None
    return op(*node.inputs)


def _of_floats(node: Apply) -> Variable | None:
    """The result is declared to have the type of the input, though it is no integer."""
    if is_float(node.outputs[0]) or node.outputs[0].dtype.startswith("complex"):
        return None
    return node.op(*(each.astype("float64") for each in node.inputs))


def _batch_of_floats(node: Apply) -> Variable | None:
    return _of_floats(node) if _RULES.get(core_producer(node.outputs[0]) or "") is _of_floats else None


def _total(node: Apply) -> Variable | None:
    """Rewrites move factors out of a sum as if its result had the type of its terms."""
    op, (x,), (total,) = node.op, node.inputs, node.outputs
    if op.dtype == x.dtype or not is_float(x):
        return None
    wide = np.result_type(op.acc_dtype, x.dtype).name
    return type(op)(op.axis, dtype=wide, acc_dtype=wide)(x.astype(wide)).astype(total.dtype)


def _power(node: Apply) -> Variable | None:
    """Rewrites compute a square or a root in the type of the base, where the square of a ``uint8`` overflows."""
    (base, exponent), (power,) = node.inputs, node.outputs
    return None if base.dtype == power.dtype else base.astype(power.dtype) ** exponent


def _repeat(node: Apply) -> Variable | None:
    """Rewrites work out the length of the result without a look at the number of counts."""
    x, counts = node.inputs
    x, axis = (x.flatten(), 0) if node.op.axis is None else (x, node.op.axis % x.ndim)
    if isinstance(counts, Constant) and counts.data.size != 1:
        x = with_lengths(x, [*[None] * axis, counts.data.size], "a list of repeat counts")
        # As a gather it has a gradient, and the native engine covers it.
        return mend(x[(*[slice(None)] * axis, np.arange(counts.data.size).repeat(counts.data))])
    return None


def _sparse_product(node: Apply) -> Variable | None:
    """Aesara has no gradient for a sparse matrix times a vector, but has one for a column."""
    a, b = node.inputs
    return node.op(a, b[:, None])[:, 0] if is_sparse(a) and b.ndim == 1 else None


def _floor_division(node: Apply) -> Variable | None:
    """Aesara and older PyTensor round the quotient before they take the floor, so that ``1.0 // 0.1`` is 10."""
    (a, b), (rough,) = node.inputs, node.outputs
    if not is_float(rough):
        return None
    whole = tensor.round((a - a % b) / b)
    return module("gradient").zero_grad(tensor.switch(tensor.isnan(whole), rough, whole).astype(rough.dtype))


def _rounding(node: Apply) -> Variable | None:
    """Rewrites turn ``x / 49`` into ``x * (1 / 49)``, and the floor of ``49 / 49`` is then 0.

    They leave alone a divisor that is a shared variable.
    """
    (x,), (result,) = node.inputs, node.outputs
    if not is_float(x) or (producer(result) == "Cast" and is_float(result)):
        return None
    outside = _NotArithmetic()
    nodes = walk([x], outside)[1]
    divisors = [each.inputs[1] for each in nodes if producer(each.outputs[0]) == "TrueDiv"]
    hidden = {
        each: shared(np.array(number, each.dtype)).dimshuffle(["x"] * each.ndim)
        for each in divisors
        if (number := constant_scalar(each)) and abs(np.frexp(number)[0]) != 0.5
    }
    return node.op(*rebuild([x], hidden, stop=outside)) if hidden else None


class _NotArithmetic:
    def __contains__(self, variable: Variable) -> bool:
        is_arithmetic = all(has_trait(variable.owner, each) for each in (Trait.ELEMENTWISE, Trait.ARITHMETIC))
        return not is_arithmetic and producer(variable) != "Clip"


_RULES: dict[str | Trait, Callable[[Apply], Variable | None]] = {
    "AdvancedIncSubtensor": _indexing,
    "AdvancedSubtensor": _indexing,
    "CumOp": _cumulation,
    "Pow": _power,
    "Prod": _total,
    "Repeat": _repeat,
    "Sum": _total,
    **dict.fromkeys(["Cast", "Ceil", "Floor", "RoundHalfAwayFromZero", "RoundHalfToEven", "Trunc"], _rounding),
    "IntDiv": _floor_division,
    **({"sparse.Dot": _sparse_product, "IncSubtensor": with_values_fitted} if IS_AESARA else {}),
    **(dict.fromkeys(["Eigvalsh", "Expm", "LogSoftmax", "Softmax"], _of_floats) if IS_BEFORE_3 else {}),
    **({"Blockwise": _batch_of_floats} if IS_BEFORE_3 else {}),
    **(dict.fromkeys(["GammaInc", "GammaIncC"], with_exact_derivative) if RELEASE < (3, 4) and not IS_AESARA else {}),
    # Its own convolutions compile only with a BLAS to link, and some of its poolings have no gradient.
    **(dict.fromkeys(FORMS, restated_result) if IS_AESARA else {}),
}
