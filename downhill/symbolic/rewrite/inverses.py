"""Cancels functions against their inverses, and joins exponentials, where a step between may overflow or round."""

import math
from collections.abc import Callable

import numpy as np

from ..graph.patterns import (
    added_to_one,
    argument_of,
    broadcast_argument_of,
    factor_of,
    is_same,
    squared_in,
    taken_from_one,
)
from ..graph.traversal import constant_scalar
from ..library import Variable, is_float, tensor
from ..nn.activations import log_softmax, softmax
from ..ops import producer

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Pow": 1, "TrueDiv": 1}


def _where(is_defined: Variable, value: Variable) -> Variable:
    return tensor.switch(is_defined, value, np.array(np.nan, value.dtype))


# One function of another, in terms of the inner argument.
_COMPOSED: dict[tuple[str, str], Callable[[Variable], Variable]] = {
    ("Exp", "Log"): lambda x: _where(x >= 0, x),
    ("Exp", "Log1p"): lambda x: _where(x >= -1, 1 + x),
    ("Exp", "Log1mexp"): lambda x: _where(x <= 0, -tensor.expm1(x)),
    ("Exp", "Softplus"): lambda x: 1 + tensor.exp(x),
    ("Expm1", "Log"): lambda x: _where(x >= 0, x - 1),
    ("Expm1", "Log1p"): lambda x: _where(x >= -1, x),
    ("Expm1", "Log1mexp"): lambda x: _where(x <= 0, -tensor.exp(x)),
    ("Expm1", "Softplus"): tensor.exp,
    ("Log1p", "Expm1"): lambda x: x,
    ("Log1mexp", "Log"): lambda x: _where(x >= 0, tensor.log1p(-x)),
    ("Log1mexp", "Log1mexp"): lambda x: _where(x <= 0, x),
    ("Softplus", "Log"): lambda x: _where(x >= 0, tensor.log1p(x)),
    ("Sqr", "Sqrt"): lambda x: _where(x >= 0, x),
    ("Sqrt", "Sqr"): abs,
    ("ArcCosh", "Cosh"): abs,
    ("ArcSinh", "Sinh"): lambda x: x,
    ("ArcTanh", "Tanh"): lambda x: x,
    ("Cosh", "ArcCosh"): lambda x: _where(x >= 1, x),
    ("Sinh", "ArcSinh"): lambda x: x,
    ("Tanh", "ArcTanh"): lambda x: _where(abs(x) <= 1, x),
}
_OUTER = {outer for outer, _ in _COMPOSED}


def _kind(variable: Variable) -> str:
    return "Sqr" if squared_in(variable) is not None else producer(variable) or ""


def without_detour(variable: Variable) -> Variable | None:
    """A shorter way to the last operation behind ``variable``, if there is one."""
    kind, inputs = _kind(variable), variable.owner.inputs
    if not is_float(variable):
        return None
    if (operand := _unchanged_operand(kind, inputs)) is not None:
        return operand
    if kind in _OUTER and (direct := _COMPOSED.get((kind, _kind(inputs[0])))):
        return direct(inputs[0].owner.inputs[0].astype(variable.dtype))
    return _RULES[kind](*inputs) if kind in _RULES else None


def _unchanged_operand(kind: str, inputs: list[Variable]) -> Variable | None:
    """Settings such as a temperature of one or an epsilon of zero would hide a formula from the other rules."""
    if kind not in _NEUTRAL or len(inputs) != 2:
        return None
    for operand, other in (inputs, inputs[::-1]) if kind in ("Add", "Mul") else (inputs,):
        if operand.owner is not None and constant_scalar(other) == _NEUTRAL[kind]:
            return operand
    return None


def _exponential(x: Variable) -> Variable | None:
    logits = argument_of(x, "LogSoftmax")
    return None if logits is None else softmax(logits, x.owner.op.axis)


def _is_negation(first: Variable, second: Variable) -> bool:
    return is_same(argument_of(first, "Neg"), second) or is_same(argument_of(second, "Neg"), first)


def _is_exponential(x: Variable) -> bool:
    return broadcast_argument_of(x, "Exp") is not None


def _times(first: Variable, others: list[Variable]) -> Variable:
    return math.prod(others, start=first)


def _product(*factors: Variable) -> Variable | None:
    if len(factors) != 2:
        return None
    for first, second in (factors, factors[::-1]):
        if producer(first) == "TrueDiv" and first.owner.inputs[1] is second:
            return tensor.second(second, first.owner.inputs[0])
        if (exponent := broadcast_argument_of(first, "Exp")) is None:
            continue
        found = factor_of(second, _is_exponential)
        if found and not is_same(first, second):  # `lm` looks for squares.
            return _times(tensor.exp(exponent + broadcast_argument_of(found[0], "Exp")), found[1])
        if (logit := argument_of(second, "Sigmoid")) is not None and _is_negation(exponent, logit):
            return tensor.sigmoid(exponent)
    return _of_one_base(*factors, tensor.add)


def _of_one_base(first: Variable, second: Variable, join: Callable[..., Variable]) -> Variable | None:
    """Powers of one positive number."""
    if producer(first) == producer(second) == "Pow" and is_float(first) and first.dtype == second.dtype:
        (base, a), (other, b) = first.owner.inputs, second.owner.inputs
        ours, theirs = (
            constant_scalar(each.owner.inputs[0] if producer(each) == "Cast" else each) for each in (base, other)
        )
        if (ours or 0) > 0 and ours == theirs:
            return base ** join(a.astype(first.dtype), b.astype(first.dtype))
    return None


def _times_logistic(top: Variable, exponent: Variable) -> Variable:
    """``top / (1 + exp(exponent))``."""
    if constant_scalar(top) == 1:
        return tensor.sigmoid(-exponent)
    if found := factor_of(top, lambda factor: is_same(argument_of(factor, "Exp"), exponent)):
        return _times(tensor.sigmoid(exponent), found[1])
    return top * tensor.sigmoid(-exponent)


def _inverse_square(x: Variable) -> Variable | None:
    """For the square of an exponential, as a variance often is. The gradient of a quotient would square it again."""
    if (source := argument_of(x, "DimShuffle")) is not None:
        inverse = _inverse_square(source)
        return None if inverse is None else inverse.dimshuffle(x.owner.op.new_order)
    exponent = broadcast_argument_of(squared_in(x), "Exp")
    return None if exponent is None else tensor.square(tensor.exp(-exponent.astype(x.dtype)))


def _normalized_axis(logits: Variable, total: Variable, reduction: Variable) -> int | None:
    """The one axis that ``reduction`` removes and that ``total`` puts back."""
    if producer(total) != "DimShuffle" or total.owner.inputs[0] is not reduction:
        return None
    order, reduced = total.owner.op.new_order, reduction.owner.op.axis
    axes = [axis for axis, source in enumerate(order) if source == "x"]
    kept = [source for source in order if source != "x"]
    is_undone = tuple(axes) == (tuple(range(logits.ndim)) if reduced is None else tuple(reduced))
    return axes[0] if len(axes) == 1 and is_undone and kept == sorted(kept) else None


def _quotient(top: Variable, bottom: Variable) -> Variable | None:
    factors = list(top.owner.inputs) if producer(top) == "Mul" else [top, tensor.constant(np.int8(1))]
    if len(factors) == 2 and bottom in factors:
        return tensor.second(bottom, factors[1 - factors.index(bottom)])
    exponent = argument_of(added_to_one(bottom), "Exp")
    if exponent is not None and is_float(exponent):
        return _times_logistic(top, exponent)
    logits, total = argument_of(top, "Exp"), argument_of(bottom, "DimShuffle")
    is_own_total = is_same(argument_of(argument_of(total, "Sum"), "Exp"), logits)
    if is_own_total and (axis := _normalized_axis(logits, bottom, total)) is not None:
        return softmax(logits, axis)
    if (exponent := broadcast_argument_of(bottom, "Exp")) is not None:
        if found := factor_of(top, _is_exponential):
            return _times(tensor.exp(broadcast_argument_of(found[0], "Exp") - exponent), found[1])
        return top * tensor.exp(-exponent)
    if (inverse := _inverse_square(bottom)) is not None:
        return top * inverse
    for chance, rest, sign in ((top, bottom, 1), (bottom, top, -1)):
        logit = argument_of(chance, "Sigmoid")
        if is_same(argument_of(taken_from_one(rest), "Sigmoid"), logit):
            return tensor.exp(logit if sign > 0 else tensor.neg(logit))
    return _of_one_base(top, bottom, tensor.sub)


def _reciprocal(x: Variable) -> Variable | None:
    return _quotient(tensor.constant(np.int8(1)), x)


def _difference(x: Variable, total: Variable) -> Variable | None:
    if constant_scalar(x) == 1 and (chance := taken_from_one(total)) is not None and chance.owner is not None:
        return chance
    reduction = argument_of(total, "DimShuffle")
    axis = _normalized_axis(x, total, reduction) if is_same(argument_of(reduction, "LogSumExp"), x) else None
    return None if axis is None else log_softmax(x, axis)


def _logistic(x: Variable) -> Variable | None:
    odds = argument_of(x, "Log")
    if odds is None or producer(odds) != "TrueDiv":
        return None
    chance, rest = odds.owner.inputs
    inside = (chance >= 0) & (chance <= 1)
    return _where(inside, chance) if is_same(taken_from_one(rest), chance) and is_float(chance) else None


def _root(base: Variable, exponent: Variable) -> Variable | None:
    inner = squared_in(base) if constant_scalar(exponent) == 0.5 else None
    return None if inner is None else abs(inner.astype(base.dtype))


_RULES: dict[str, Callable[..., Variable | None]] = {
    "Exp": _exponential,
    "Mul": _product,
    "Pow": _root,
    "Reciprocal": _reciprocal,
    "Sigmoid": _logistic,
    "Sub": _difference,
    "TrueDiv": _quotient,
}
