"""Replaces formulas that overflow with equal ones that do not, before they are differentiated.

The libraries do this after differentiating, when some patterns no longer match. Running their rewrites
first is no remedy: those also remove ``zero_grad``, ``grad_clip`` and their kin.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from .graphs import constant_scalar
from .library import IS_AESARA, Variable, is_float, module, producer, tensor
from .loop_bodies import with_body_improved
from .mending import has_own_gradient, mend, opened
from .nnet import categorical_crossentropy, log_softmax, softmax

Pick = Callable[[Variable], Variable]

# These pick or rearrange the elements of their first input, so an elementwise function commutes with them.
_SELECTIONS = {
    "AdvancedSubtensor",
    "AdvancedSubtensor1",
    "DimShuffle",
    "JoinDims",
    "Reshape",
    "SpecifyShape",
    "SplitDims",
    "Subtensor",
}


def stabilize(variable: Variable, is_in_loop: bool = False) -> Variable:
    """A safe and stable form of the last operation behind ``variable``, or the variable itself."""
    if IS_AESARA and producer(variable) == "OpFromGraph" and not has_own_gradient(variable.owner.op):
        return opened(variable, functools.partial(stabilize, is_in_loop=is_in_loop))
    if producer(variable) == "Scan":
        return with_body_improved(variable, functools.partial(stabilize, is_in_loop=True))
    rule = _RULES.get(producer(variable) or "")
    stable = rule(*variable.owner.inputs) if rule else None
    return mend(variable, is_in_loop) if stable is None else stable.astype(variable.dtype)


def _argument(variable: Variable | None, name: str) -> Variable | None:
    return variable.owner.inputs[0] if variable is not None and producer(variable) == name else None


def _added_to_one(variable: Variable) -> Variable | None:
    if producer(variable) == "Add" and len(variable.owner.inputs) == 2:
        first, second = variable.owner.inputs
        return second if constant_scalar(first) == 1 else first if constant_scalar(second) == 1 else None
    return None


def _taken_from_one(variable: Variable) -> Variable | None:
    first = _argument(variable, "Sub")
    return variable.owner.inputs[1] if first is not None and constant_scalar(first) == 1 else None


def _as_it_is(variable: Variable) -> Variable:
    return variable


def _unselected(x: Variable, pick: Pick) -> tuple[Variable, Pick]:
    """What ``x`` is a selection of, and how to make that selection and then ``pick`` from an array like it.

    A logarithm must be taken of what is picked alone: an infinite slope elsewhere would spoil the gradient.
    """
    if producer(x) not in _SELECTIONS:
        return x, pick
    op, (source, *indices) = x.owner.op, x.owner.inputs
    is_shuffle = producer(x) == "DimShuffle"

    def select(like: Variable) -> Variable:
        return pick(like.dimshuffle(op.new_order) if is_shuffle else op(like, *indices))

    return _unselected(source, select)


def _operands(x: Variable, pick: Pick) -> list[tuple[Variable, Pick]]:
    """The arguments of an elementwise op, each with the way to pick from it, as it may be broadcast."""

    def spread(like: Variable) -> Variable:
        for each in x.owner.inputs:
            like = like if all(each.broadcastable) else tensor.second(each, like)
        return pick(like)

    return [(each, pick if pick is _as_it_is else spread) for each in x.owner.inputs]


def _log_add_exp(a: Variable, b: Variable) -> Variable:
    larger, smaller = tensor.switch(a > b, a, b), tensor.switch(a > b, b, a)
    return larger + tensor.softplus(tensor.switch(tensor.isinf(larger), 0, smaller - larger))


def _log_sum_exp(x: Variable, axis: tuple[int, ...] | None, pick: Pick) -> Variable:
    peak = x.max(axis=axis, keepdims=True)
    shift = module("gradient").disconnected_grad(tensor.switch(tensor.isinf(peak), 0, peak))
    return tensor.log(pick(tensor.exp(x - shift).sum(axis=axis))) + pick(shift.sum(axis=axis))


def _log_erfc(x: Variable) -> Variable:
    """Far out, where ``erfc`` underflows, the asymptotic series. Each branch is given only what suits it."""
    number = np.dtype(x.dtype).type
    edge = number(15 if x.dtype == "float64" else 6)
    is_far = x > edge
    near, far = tensor.switch(is_far, edge, x), tensor.switch(is_far, x, edge)
    ratio, series = number(-0.5) / tensor.square(far), number(0)
    for odd in range(15, 0, -2):
        series = ratio * number(odd) * (1 + series)
    tail = tensor.log1p(series) - tensor.square(far) - tensor.log(far * number(math.sqrt(math.pi)))
    return tensor.switch(is_far, tail, tensor.log(tensor.erfc(near)))


def _log_softplus(x: Variable) -> Variable:
    edge = np.dtype(x.dtype).type(-40)  # Below this, softplus(x) is exp(x) to the last digit.
    return tensor.switch(x < edge, x, tensor.log(tensor.softplus(tensor.switch(x < edge, edge, x))))


# The logarithms of functions that are never negative, in terms of their argument.
_LOG_OF_POSITIVE: dict[str, Pick] = {
    "Cosh": lambda x: x + tensor.softplus(-2 * x) - np.dtype(x.dtype).type(math.log(2)),
    "Erfc": _log_erfc,
    "Exp": _as_it_is,
    "Sigmoid": lambda x: -tensor.softplus(-x),
    "Softplus": _log_softplus,
}
# The same for one less the function, and for one plus the function.
_LOG_OF_COMPLEMENT: dict[str, Pick] = {
    "Erf": _log_erfc,
    "Exp": tensor.log1mexp,
    "Sigmoid": lambda x: -tensor.softplus(x),
}
_LOG_OF_SUCCESSOR: dict[str, Pick] = {"Erf": lambda x: _log_erfc(-x), "Exp": tensor.softplus}


def _from_table(table: dict[str, Pick], x: Variable, pick: Pick) -> Variable | None:
    x, pick = _unselected(x, pick)
    function = table.get(producer(x) or "")
    return function and function(pick(x.owner.inputs[0].astype(x.dtype)))


def _log_of(x: Variable, pick: Pick = _as_it_is) -> Variable | None:
    x, pick = _unselected(x, pick)
    kind = producer(x)
    if (logarithm := _log_of_positive(x, pick)) is not None:
        return logarithm
    if kind in ("Mul", "TrueDiv", "TrueDivide"):
        return _log_of_product(x, pick)
    if (excess := _added_to_one(x)) is not None:
        return _log1p(excess, pick)
    if (shortfall := _taken_from_one(x)) is not None:
        return _from_table(_LOG_OF_COMPLEMENT, shortfall, pick)
    if kind in ("Add", "Sub") and (factored := _factored(x)) is not None:
        return _log_of(factored, pick)
    if kind == "Expm1" or (kind == "Sub" and constant_scalar(x.owner.inputs[1]) == 1):
        exponent = _argument(x, "Expm1") if kind == "Expm1" else _argument(x.owner.inputs[0], "Exp")
        if exponent is not None:
            exponent = pick(exponent.astype(x.dtype))
            return exponent + tensor.log1mexp(-exponent)
    if kind == "Sub" and (exponents := _exponents(x, pick)):
        larger, smaller = exponents
        return larger + tensor.log1mexp(smaller - larger)
    return None


def _factored(x: Variable) -> Variable | None:
    """``c * (1 + f)`` for ``c + c * f``, as the normal distribution function is often written; or with a minus."""
    terms, is_sum = x.owner.inputs, producer(x) == "Add"
    if len(terms) != 2:
        return None
    for first, second in [terms, terms[::-1]] if is_sum else [terms]:
        constant = constant_scalar(first)
        if constant and constant != 1 and (function := _scaled_by(constant, second)) is not None:
            function = function.astype(x.dtype)
            return first * (1 + function if is_sum else 1 - function)
    return None


def _scaled_by(constant: float, term: Variable) -> Variable | None:
    """The ``f`` of a term that is ``constant * f``, in either order or as a quotient."""
    kind = producer(term)
    if kind not in ("Mul", "TrueDiv", "TrueDivide"):
        return None
    numbers = [constant_scalar(each) for each in term.owner.inputs]
    forms = [[constant, None], [None, constant]] if kind == "Mul" else [[None, 1 / constant]]
    return term.owner.inputs[numbers.index(None)] if numbers in forms else None


def _log_of_positive(x: Variable, pick: Pick) -> Variable | None:
    x, pick = _unselected(x, pick)
    kind = producer(x)
    if kind == "Softmax":
        return pick(log_softmax(x.owner.inputs[0], x.owner.op.axis))
    if (exponent := _argument(_argument(x, "Sum"), "Exp")) is not None and is_float(exponent):
        return _log_sum_exp(exponent, x.owner.op.axis, pick)
    if kind == "Add" and (exponents := _exponents(x, pick)):
        return functools.reduce(_log_add_exp, exponents)
    return _from_table(_LOG_OF_POSITIVE, x, pick)


def _exponents(x: Variable, pick: Pick) -> list[Variable] | None:
    """The exponents of the terms of a sum or a difference, if each term is an exponential."""
    found = []
    for term, pick_term in _operands(x, pick):
        term, pick_term = _unselected(term, pick_term)
        if producer(term) == "Exp":
            found.append(pick_term(term.owner.inputs[0].astype(x.dtype)))
        elif producer(term) == producer(x) == "Add" and (inner := _exponents(term, pick_term)):
            found += inner
        else:
            return None
    return found


def _log_of_product(x: Variable, pick: Pick) -> Variable | None:
    """A sum of logarithms, if one of them has a stable form and none can be of a negative number in vain."""
    if len(x.owner.inputs) != 2 or not is_float(x):
        return None
    operands = _operands(x, pick)
    logarithms = [_log_of_positive(*each) for each in operands]
    for place, (factor, _) in enumerate(operands):
        if logarithms[1 - place] is None and (logarithms[place] is not None or (constant_scalar(factor) or 0) > 0):
            logarithms[1 - place] = _log_of(*operands[1 - place])
    if all(each is None for each in logarithms):
        return None
    first, second = (
        tensor.log(pick_factor(factor).astype(x.dtype)) if logarithm is None else logarithm
        for logarithm, (factor, pick_factor) in zip(logarithms, operands)
    )
    return first + second if producer(x) == "Mul" else first - second


def _log1p(x: Variable, pick: Pick = _as_it_is) -> Variable | None:
    x, pick = _unselected(x, pick)
    if (negated := _argument(x, "Neg")) is not None:
        return _from_table(_LOG_OF_COMPLEMENT, negated, pick)
    return _from_table(_LOG_OF_SUCCESSOR, x, pick)


def _ratio(top: Variable, bottom: Variable) -> Variable | None:
    exponent = _argument(_added_to_one(bottom), "Exp")
    numerator = _argument(top, "Exp")
    if exponent is not None and is_float(exponent):
        if constant_scalar(top) == 1:
            return tensor.sigmoid(-exponent)
        if numerator is exponent:
            return tensor.sigmoid(exponent)
    total = _argument(bottom, "DimShuffle")
    if numerator is not None and _argument(_argument(total, "Sum"), "Exp") is numerator:
        order = bottom.owner.op.new_order
        axes = [axis for axis, source in enumerate(order) if source == "x"]
        kept = [source for source in order if source != "x"]
        if len(axes) == 1 and tuple(axes) == bottom.owner.inputs[0].owner.op.axis and kept == sorted(kept):
            return softmax(numerator, axes[0])
    return None


def _label_crossentropy(probabilities: Variable, labels: Variable) -> Variable:
    logarithm = categorical_crossentropy(probabilities, labels).owner.inputs[0]
    return -stabilize(logarithm)


_RULES: dict[str, Callable[..., Variable | None]] = {
    "CrossentropyCategorical1Hot": _label_crossentropy,
    "Log": _log_of,
    "Log1p": _log1p,
    "TrueDiv": _ratio,
    "TrueDivide": _ratio,
}
