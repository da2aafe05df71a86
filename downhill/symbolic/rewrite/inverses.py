"""Inverse pairs: cancels a function against its inverse, where the step between may overflow or round."""

from collections.abc import Callable

import numpy as np

from ..graph.patterns import Equality, argument_of, is_filled_with, number_in, squared_in, taken_from_one
from ..graph.traversal import constant_scalar
from ..library import Variable, is_float, tensor
from ..nn.activations import log_softmax, softmax
from ..ops import producer, reapplied, selects
from .monomials import is_real

_DEEPEST_GUARD = 4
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


def without_detour(variable: Variable, is_same: Equality) -> Variable | None:
    """A shorter way to the last operation behind a floating-point ``variable``, if there is one."""
    kind, inputs = _kind(variable), variable.owner.inputs
    if (operand := _unchanged_operand(kind, inputs)) is not None:
        return operand

    def composed(inner: Variable) -> Variable | None:
        direct = _COMPOSED.get((kind, _kind(inner)))
        return direct and direct(inner.owner.inputs[0].astype(variable.dtype))

    if kind in _OUTER and (shorter := behind_guards(variable, inputs[0], composed)) is not None:
        return shorter
    return _RULES[kind](is_same, *inputs) if kind in _RULES else None


def behind_guards(
    outer: Variable, x: Variable, rule: Callable[[Variable], Variable | None], depth: int = _DEEPEST_GUARD
) -> Variable | None:
    """The function behind ``outer`` at ``x`` by a rule, which selections and the edges of a support do not hide."""
    if (found := rule(x)) is not None or not depth or not is_real(x):
        return found
    if selects(x.owner) and is_real(source := x.owner.inputs[0]):
        found = behind_guards(outer, source, rule, depth - 1)
        return None if found is None else reapplied(x, found)
    if producer(x) != "Switch":
        return None
    condition, *branches = x.owner.inputs
    for place in (0, 1):
        if number_in(branches[1 - place]) is not None:
            found = behind_guards(outer, branches[place], rule, depth - 1)
            if found is not None:
                edge = reapplied(outer, branches[1 - place].astype(x.dtype))
                return tensor.switch(condition, *[found, edge][:: -1 if place else 1])
    return None


def _unchanged_operand(kind: str, inputs: list[Variable]) -> Variable | None:
    """Settings such as a temperature of one or an epsilon of zero would hide a formula from the other rules."""
    if kind not in _NEUTRAL or len(inputs) != 2:
        return None
    for operand, other in (inputs, inputs[::-1]) if kind in ("Add", "Mul") else (inputs,):
        if operand.owner is not None and constant_scalar(other) == _NEUTRAL[kind]:
            return operand
    return None


def _exponential(is_same: Equality, x: Variable) -> Variable | None:
    logits = argument_of(x, "LogSoftmax")
    return None if logits is None else softmax(logits, x.owner.op.axis)


def _product(is_same: Equality, *factors: Variable) -> Variable | None:
    for first, second in (factors, factors[::-1]) if len(factors) == 2 else ():
        if producer(first) == "TrueDiv" and first.owner.inputs[1] is second:
            return tensor.second(second, first.owner.inputs[0])
        if is_filled_with(first, 0) and number_in(first) is None and is_float(second):
            # The engines do this for a number. The factor stays in the graph, so that its parameters do.
            return tensor.switch(first, second, first)
    return None


def _normalized_axis(logits: Variable, total: Variable, reduction: Variable) -> int | None:
    """The one axis that ``reduction`` removes and that ``total`` puts back."""
    if producer(total) != "DimShuffle" or total.owner.inputs[0] is not reduction:
        return None
    order, reduced = total.owner.op.new_order, reduction.owner.op.axis
    axes = [axis for axis, source in enumerate(order) if source == "x"]
    kept = [source for source in order if source != "x"]
    is_undone = tuple(axes) == (tuple(range(logits.ndim)) if reduced is None else tuple(reduced))
    return axes[0] if len(axes) == 1 and is_undone and kept == sorted(kept) else None


def _quotient(is_same: Equality, top: Variable, bottom: Variable) -> Variable | None:
    factors = list(top.owner.inputs) if producer(top) == "Mul" else [top, tensor.constant(np.int8(1))]
    if len(factors) == 2 and bottom in factors:
        return tensor.second(bottom, factors[1 - factors.index(bottom)])
    logits, total = argument_of(top, "Exp"), argument_of(bottom, "DimShuffle")
    is_own_total = is_same(argument_of(argument_of(total, "Sum"), "Exp"), logits) and is_float(logits)
    axis = _normalized_axis(logits, bottom, total) if is_own_total else None
    return None if axis is None else softmax(logits, axis)


def _difference(is_same: Equality, x: Variable, total: Variable) -> Variable | None:
    if constant_scalar(x) == 1 and (chance := taken_from_one(total)) is not None and chance.owner is not None:
        return chance
    reduction = argument_of(total, "DimShuffle")
    axis = _normalized_axis(x, total, reduction) if is_same(argument_of(reduction, "LogSumExp"), x) else None
    return None if axis is None else log_softmax(x, axis)


def _logistic(is_same: Equality, x: Variable) -> Variable | None:
    odds = argument_of(x, "Log")
    if odds is None or producer(odds) != "TrueDiv":
        return None
    chance, rest = odds.owner.inputs
    is_logit = is_same(taken_from_one(rest), chance) and is_float(chance)
    return _where((chance >= 0) & (chance <= 1), chance) if is_logit else None


def _root(is_same: Equality, base: Variable, exponent: Variable) -> Variable | None:
    inner = squared_in(base) if constant_scalar(exponent) == 0.5 else None
    return None if inner is None else abs(inner.astype(base.dtype))


_RULES: dict[str, Callable[..., Variable | None]] = {
    "Exp": _exponential,
    "Mul": _product,
    "Pow": _root,
    "Sigmoid": _logistic,
    "Sub": _difference,
    "TrueDiv": _quotient,
}
