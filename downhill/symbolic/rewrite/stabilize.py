"""Replaces formulas that overflow with equal ones that do not, before they are differentiated.

The libraries do this after differentiating, when some patterns no longer match, and the native engine runs none of
their rewrites. Forms whose gradient is sound as it is, such as ``log1p``, are left to ``compiler/ir/algebra.py``.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..graph.patterns import added_to_one, argument_of, is_same, squared_in, taken_from_one
from ..graph.scan_body import with_body_improved
from ..graph.traversal import constant_scalar
from ..library import Variable, is_float, module, sign, tensor
from ..nn.activations import categorical_crossentropy, log_softmax
from ..ops import producer
from .inverses import without_detour
from .linalg import better_matrix_form
from .log_determinant import log_of_determinant
from .named_axes import lowered_values
from .workarounds import has_own_gradient, mend, opened

Picker = Callable[[Variable], Variable]

# These pick or rearrange the elements of their first input, so an elementwise function commutes with them.
_SELECTIONS = {
    "AdvancedSubtensor",
    "DimShuffle",
    "JoinDims",
    "Reshape",
    "SpecifyShape",
    "SplitDims",
    "Subtensor",
}


def stabilize(variable: Variable, is_in_loop: bool = False) -> Variable:
    """A safe and stable form of the last operation behind ``variable``, or the variable itself."""
    if producer(variable) == "OpFromGraph" and not has_own_gradient(variable.owner.op):
        return opened(variable, functools.partial(stabilize, is_in_loop=is_in_loop))
    if producer(variable) == "Scan":
        return with_body_improved(variable, functools.partial(stabilize, is_in_loop=True))
    if producer(variable) == "xtensor.TensorFromXTensor":
        return lowered_values(variable, functools.partial(stabilize, is_in_loop=is_in_loop))
    rule = _RULES.get(producer(variable) or "")
    stable = rule(*variable.owner.inputs) if rule else None
    stable = without_detour(variable) if stable is None else stable
    stable = _share_of_total(variable) if stable is None else stable
    stable = better_matrix_form(variable) if stable is None else stable
    return mend(variable, is_in_loop) if stable is None else stable.astype(variable.dtype)


def _as_it_is(variable: Variable) -> Variable:
    return variable


def _unselected(x: Variable, pick: Picker) -> tuple[Variable, Picker]:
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


def _operands(x: Variable, pick: Picker) -> list[tuple[Variable, Picker]]:
    """The arguments of an elementwise op, each with the way to pick from it, as it may be broadcast."""

    def spread(like: Variable) -> Variable:
        for each in x.owner.inputs:
            like = like if all(each.broadcastable) else tensor.second(each, like)
        return pick(like)

    return [(each, pick if pick is _as_it_is else spread) for each in x.owner.inputs]


def _log_add_exp(a: Variable, b: Variable) -> Variable:
    larger, smaller = tensor.switch(a > b, a, b), tensor.switch(a > b, b, a)
    return larger + tensor.softplus(tensor.switch(tensor.isinf(larger), 0, smaller - larger))


def _shifted_total(x: Variable, axis: tuple[int, ...] | None, pick: Picker) -> tuple[Variable, Variable]:
    """The sum of the exponentials, as a total in range and the exponent that has been taken out of it."""
    peak = x.max(axis=axis, keepdims=True)
    shift = module("gradient").disconnected_grad(tensor.switch(tensor.isinf(peak), 0, peak))
    return pick(tensor.exp(x - shift).sum(axis=axis)), pick(shift.sum(axis=axis))


def _log_sum_exp(x: Variable, pick: Picker) -> Variable | None:
    """For a sum of exponentials, which may have been rearranged or partly summed."""
    terms = x.owner.inputs[0]
    if producer(terms) == "Exp":
        exponent = terms.owner.inputs[0]
    else:
        source = terms
        while producer(source) in ("DimShuffle", "Reshape", "Sum"):  # A slice or a mask could leave no maximum.
            source = source.owner.inputs[0]
        exponent = _log_of_positive(terms, _as_it_is) if producer(source) == "Exp" else None
    if exponent is None or not is_float(exponent):
        return None
    total, shift = _shifted_total(exponent, x.owner.op.axis, pick)
    return tensor.log(total) + shift


def _share_of_total(x: Variable) -> Variable | None:
    """A softmax over several axes, or one whose totals are put back in place in any other way."""
    if producer(x) != "TrueDiv":
        return None
    logits, (sums, pick) = argument_of(x.owner.inputs[0], "Exp"), _unselected(x.owner.inputs[1], _as_it_is)
    if logits is None or not is_float(logits) or not is_same(argument_of(argument_of(sums, "Sum"), "Exp"), logits):
        return None
    total, shift = _shifted_total(logits, sums.owner.op.axis, pick)
    return tensor.exp(logits - shift) / total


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
_LOG_OF_POSITIVE: dict[str, Picker] = {
    "Cosh": lambda x: x + tensor.softplus(-2 * x) - np.dtype(x.dtype).type(math.log(2)),
    "Erfc": _log_erfc,
    "Exp": _as_it_is,
    "Sigmoid": lambda x: -tensor.softplus(-x),
    "Softplus": _log_softplus,
}
# The same for one less the function, and for one plus the function.
_LOG_OF_COMPLEMENT: dict[str, Picker] = {
    "Erf": _log_erfc,
    "Exp": tensor.log1mexp,
    "Sigmoid": lambda x: -tensor.softplus(x),
}
_LOG_OF_SUCCESSOR: dict[str, Picker] = {"Erf": lambda x: _log_erfc(-x), "Exp": tensor.softplus}


def _from_table(table: dict[str, Picker], x: Variable, pick: Picker) -> Variable | None:
    x, pick = _unselected(x, pick)
    function = table.get(producer(x) or "")
    return function and function(pick(x.owner.inputs[0].astype(x.dtype)))


def _log_of(x: Variable, pick: Picker = _as_it_is) -> Variable | None:
    x, pick = _unselected(x, pick)
    kind = producer(x)
    if (logarithm := _log_of_positive(x, pick)) is not None:
        return logarithm
    if (logarithm := log_of_determinant(x)) is not None:
        return pick(logarithm)
    if kind in ("Mul", "TrueDiv"):
        return _log_of_product(x, pick)
    if kind in ("Abs", "Pow", "Prod", "Reciprocal", "Sqr", "Sqrt") and is_float(x):
        return _log_of_power(x, pick)
    if (excess := added_to_one(x)) is not None:
        return _log1p(excess, pick)
    if (shortfall := taken_from_one(x)) is not None:
        return _from_table(_LOG_OF_COMPLEMENT, shortfall, pick)
    if kind in ("Add", "Sub") and (factored := _factored(x)) is not None:
        return _log_of(factored, pick)
    if kind == "Expm1" or (kind == "Sub" and constant_scalar(x.owner.inputs[1]) == 1):
        exponent = argument_of(x, "Expm1") if kind == "Expm1" else argument_of(x.owner.inputs[0], "Exp")
        if exponent is not None:
            exponent = pick(exponent.astype(x.dtype))
            return exponent + tensor.log1mexp(-exponent)
    if kind == "Sub" and (exponents := _exponents(x, pick)):
        larger, smaller = exponents
        return larger + tensor.log1mexp(smaller - larger)
    return None


def _log_of_power(x: Variable, pick: Picker) -> Variable | None:
    """A multiple or a sum of logarithms, which cannot overflow as a power or a long product does."""

    def logarithm(of: Variable) -> Variable:
        stable = _log_of(of := of.astype(x.dtype), pick)
        return tensor.log(pick(of)) if stable is None else stable

    kind, inner = producer(x), x.owner.inputs[0]
    product = inner if kind == "Abs" else x
    if (factors := argument_of(product, "Prod")) is not None and is_float(factors):
        axis = product.owner.op.axis
        if pick is not _as_it_is:
            return None
        if (logarithms := _log_of_positive(factors, pick)) is not None:
            return logarithms.sum(axis=axis)
        total = tensor.log(abs(factors)).sum(axis=axis)
        return total if kind == "Abs" else tensor.switch(sign(factors).prod(axis=axis) < 0, np.float32(np.nan), total)
    if (base := squared_in(product)) is not None:
        stable = _log_of_positive(base := base.astype(x.dtype), pick)
        return 2 * (logarithm(abs(base)) if stable is None else stable)
    return -logarithm(inner) if kind == "Reciprocal" else logarithm(inner) / 2 if kind == "Sqrt" else None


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
    if kind not in ("Mul", "TrueDiv"):
        return None
    numbers = [constant_scalar(each) for each in term.owner.inputs]
    forms = [[constant, None], [None, constant]] if kind == "Mul" else [[None, 1 / constant]]
    return term.owner.inputs[numbers.index(None)] if numbers in forms else None


def _log_of_positive(x: Variable, pick: Picker) -> Variable | None:
    x, pick = _unselected(x, pick)
    kind = producer(x)
    if kind == "Softmax":
        return pick(log_softmax(x.owner.inputs[0], x.owner.op.axis))
    if kind == "Sum":
        return _log_sum_exp(x, pick)
    if kind == "Add" and (exponents := _exponents(x, pick)):
        return functools.reduce(_log_add_exp, exponents)
    return _from_table(_LOG_OF_POSITIVE, x, pick)


def _exponents(x: Variable, pick: Picker) -> list[Variable] | None:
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


def _log_of_product(x: Variable, pick: Picker) -> Variable | None:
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


def _log1p(x: Variable, pick: Picker = _as_it_is) -> Variable | None:
    x, pick = _unselected(x, pick)
    if (negated := argument_of(x, "Neg")) is not None:
        return _from_table(_LOG_OF_COMPLEMENT, negated, pick)
    return _from_table(_LOG_OF_SUCCESSOR, x, pick)


def _label_crossentropy(probabilities: Variable, labels: Variable) -> Variable:
    logarithm = categorical_crossentropy(probabilities, labels).owner.inputs[0]
    return -stabilize(logarithm)


_RULES: dict[str, Callable[..., Variable | None]] = {
    "CrossentropyCategorical1Hot": _label_crossentropy,
    "Log": _log_of,
    "Log1p": _log1p,
}
