"""Gradients in which an exact zero times anything is zero.

The chain rule multiplies slopes. Where one is zero and another is infinite or NaN, as for a norm at the origin or a
row that is masked out, floating point gives NaN. Testing every product is slower, so this form is not the first choice.
"""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ..graph.inner_graphs import rebuild_throughout
from ..graph.traversal import constant_scalar, walk
from ..library import Variable, is_float, is_sparse, tensor
from ..ops import contracts, producer

# More than the length of any product, and its square is still far from the limit of float32.
_MARK = 2.0**40


def careful_gradients(gradients: Sequence[Variable], loss: Variable) -> list[Variable]:
    """The same gradients of ``loss``, but zero times infinity or NaN is zero. The loss is computed as before."""
    forward = {output for node in walk([loss])[1] for output in node.outputs}
    return rebuild_throughout(gradients, _with_strong_zeros, forward)


def _with_strong_zeros(result: Variable) -> Variable:
    op, inputs, kind = result.owner.op, result.owner.inputs, producer(result)
    if not is_float(result) or not isinstance(result.type, tensor.TensorType) or any(map(is_sparse, inputs)):
        return result
    if kind == "Mul":
        return _product(result, inputs)
    if kind == "TrueDiv":
        return _zero_for_nan(result, tensor.eq(inputs[0], 0) | tensor.isinf(inputs[1]))
    if kind == "SoftmaxGrad":
        gradient, softmax = inputs
        weighted = _product(gradient * softmax, inputs)
        total = weighted.sum(axis=op.axis, keepdims=True)
        return weighted - _product(total * softmax, [total, softmax])
    if contracts(result.owner):
        return _sum_of_products(result)
    return result


def _product(result: Variable, factors: Sequence[Variable]) -> Variable:
    zeros = [tensor.eq(factor, 0) for factor in factors if not constant_scalar(factor)]
    if len(zeros) < 2:  # A constant that is not zero spoils nothing.
        return result
    return _zero_for_nan(result, functools.reduce(operator.or_, zeros))


def _zero_for_nan(result: Variable, where: Variable) -> Variable:
    # Only a NaN is replaced, so that second derivatives stay right where a factor is zero.
    return tensor.switch(tensor.isnan(result) & where, np.zeros((), result.dtype), result)


def _sum_of_products(result: Variable) -> Variable:
    """The product of the finite elements, and NaN wherever one that is not finite meets one that is not zero."""
    first, second, *rest = result.owner.inputs
    finite, marked = [], []
    for factor in (first, second):
        factor, number = factor.astype(result.dtype), np.dtype(result.dtype).type
        is_finite = abs(factor) < number(np.inf)
        finite.append(tensor.switch(is_finite, factor, number(0)))
        marked.append(tensor.switch(is_finite, tensor.neq(factor, 0), number(_MARK)))
    op = result.owner.op
    return tensor.switch(op(*marked, *rest) < number(_MARK / 2), op(*finite, *rest), number(np.nan))
