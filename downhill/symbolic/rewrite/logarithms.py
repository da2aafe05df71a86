"""Stable logarithms: a sum of the logarithms of the factors, each of which is computed from its argument."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..graph.patterns import ancestors, argument, argument_of, negated
from ..library import Variable, sign, tensor
from ..ops import axes_of, core_producer, producer, reapplied
from .inverses import behind_guards
from .log_determinant import signed_logarithm
from .monomials import Factor, Monomial, constant, fixed_power, is_real, is_selection, is_sum, single, weighted_sum
from .products import cancelled
from .scaling import ErfcTail, Reach, Scaling, asymptotic_edge, folded, times_logarithm


class Split(NamedTuple):
    """A value as ``rest * exp(logarithm)``, times the sign of each of ``signs``."""

    logarithm: Variable
    signs: tuple[Variable, ...] = ()
    rest: Monomial = Monomial(1)


def _log_two(x: Variable) -> Variable:
    return constant(math.log(2), x.dtype)


def _log_add_exp(a: Variable, b: Variable) -> Variable:
    larger, smaller = tensor.switch(a > b, a, b), tensor.switch(a > b, b, a)
    return larger + tensor.softplus(tensor.switch(tensor.isinf(larger), 0, smaller - larger))


def _log_diff_exp(a: Variable, b: Variable) -> Split:
    larger, smaller = tensor.switch(a >= b, a, b), tensor.switch(a >= b, b, a)
    gap = tensor.switch(tensor.eq(smaller, -math.inf), smaller, smaller - larger)
    return Split(larger + tensor.log1mexp(gap), (a - b,))


def _log_expm1(x: Variable) -> Split:
    is_above = x > 0
    return Split(tensor.switch(is_above, x, 0) + tensor.log1mexp(tensor.switch(is_above, -x, x)), (x,))


def _log_erfc(x: Variable, is_halved: bool = False) -> Variable:
    """Where the value is near one, ``log1p`` of what it lacks."""
    tail = ErfcTail.of(x)
    if is_halved:
        is_near_one, value = x < 0, tensor.erfc(folded(tail.near)) / 2
        excess, divisor = -value, 2 * tail.divisor
    else:
        is_near_one, value = abs(x) < constant(0.5, x.dtype), tensor.erfc(tail.near)
        excess, divisor = -tensor.erf(tail.near), tail.divisor
    small = tensor.log1p(tensor.switch(tail.is_far, tail.series, tensor.switch(is_near_one, excess, 0)))
    large = tensor.log(tensor.switch(tail.is_far, divisor, tensor.switch(is_near_one, 1, value)))
    return small + tensor.switch(tail.is_far, -large, large) + tail.exponent


def _log_softplus(x: Variable) -> Variable:
    edge = -asymptotic_edge(x)
    return tensor.switch(x < edge, x, tensor.log(tensor.softplus(tensor.switch(x < edge, edge, x))))


def _log_cosh(x: Variable) -> Variable:
    size = folded(x)
    is_far = size > asymptotic_edge(x) / 2
    excess = tensor.expm1(tensor.switch(is_far, 0, size))
    return tensor.switch(is_far, size - _log_two(x), tensor.log1p(excess * (excess / (2 * (excess + 1)))))


def _log_twice_sigmoid(x: Variable) -> Variable:
    is_near_one = abs(x) < 1
    near = tensor.log1p(tensor.tanh(tensor.switch(is_near_one, x, 0) / 2))
    return tensor.switch(is_near_one, near, _log_two(x) - tensor.softplus(-x))


_OF_FUNCTION: dict[str | None, Callable[[Variable], Split]] = {
    "Cosh": lambda x: Split(_log_cosh(x)),
    "Erfc": lambda x: Split(_log_erfc(x)),
    "Expm1": _log_expm1,
    "Sigmoid": lambda x: Split(-tensor.softplus(negated(x))),
    "Sinh": lambda x: Split(abs(x) + tensor.log1mexp(-2 * abs(x)) - _log_two(x), (x,)),
    "Softplus": lambda x: Split(_log_softplus(x)),
}
# These multiples reach one, where the logarithm of the coefficient would cancel the digits of the function's.
_OF_MULTIPLE: dict[tuple[float, str | None], Callable[[Variable], Variable]] = {
    (0.5, "Erfc"): functools.partial(_log_erfc, is_halved=True),
    (2, "Sigmoid"): _log_twice_sigmoid,
}
_RADICES = {"Log10": 10, "Log2": 2}


class Logarithms:
    """The rules for the logarithms and the signs of one graph. Each gives None for what is stable as it is."""

    def __init__(self, scaling: Scaling, scales_sums: bool) -> None:
        self._scaling, self._forms, self._scales_sums = scaling, scaling.forms, scales_sums
        self._of_base = self._forms.cache(self._split_base)
        self._arguments: dict[Variable, Variable] = {}  # What each stable form is the logarithm of.

    def logarithm(self, x: Variable) -> Variable | None:
        kind, (value,) = producer(x), x.owner.inputs
        if kind != "Log" and not self._forms.risk(value):
            return None
        if kind in _RADICES and not any(map(self._has_own_radix, self._forms.of(value).live)):
            return None
        stable = self._log(value := 1 + value if kind == "Log1p" else value)
        if stable is not None and kind not in _RADICES:
            self._arguments[stable] = value
        return (
            stable / constant(math.log(_RADICES[kind]), x.dtype) if stable is not None and kind in _RADICES else stable
        )

    def log_complement(self, x: Variable) -> Variable | None:
        """``log1mexp`` of the logarithm of a chance, as for a censored value."""

        def rule(logarithm: Variable) -> Variable | None:
            if (logit := argument_of(argument_of(logarithm, "Neg"), "Softplus")) is not None:
                return -tensor.softplus(negated(logit.astype(logarithm.dtype)))
            is_restated = logarithm in self._arguments and producer(self._arguments[logarithm]) != "Exp"
            return self._log(1 - self._arguments[logarithm]) if is_restated else None

        return behind_guards(x, x.owner.inputs[0], rule)

    def _has_own_radix(self, factor: Factor) -> bool:
        """``log2(2**x)`` is exact as it is written."""
        return bool(self._scaling.reach(factor)) and producer(factor.base) != "Pow"

    def sign(self, x: Variable) -> Variable | None:
        """That of a value that may have underflowed."""
        (value,) = x.owner.inputs
        monomial = self._forms.of(value) if self._forms.risk(value) else Monomial(1)
        if not any(map(self._may_underflow, monomial.live)):
            return None
        if known := self._forms.sign_of(monomial):
            return sign(value + known)
        split = self._split(monomial, x.dtype)
        if split is None:
            return None
        signs = math.prod(map(sign, (*split.signs, self._forms.built(split.rest, x.dtype))))
        return tensor.switch(split.logarithm > -math.inf, signs, sign(tensor.exp(split.logarithm)))

    def _may_underflow(self, factor: Factor) -> bool:
        is_product = any(core_producer(each) in ("Det", "Prod") for each in ancestors(factor.base, 0))
        return is_product or Reach.UNDERFLOWS in self._scaling.reach(factor)

    def _log(self, value: Variable) -> Variable | None:
        if not is_real(value):
            return None
        monomial = self._forms.of(value, True)
        if not (split := self._split(monomial, value.dtype)):
            is_reciprocal = monomial.coefficient == 1 and [power for _, power in monomial.factors] == [-1]
            return -tensor.log(monomial.factors[0].base.astype(value.dtype)) if is_reciprocal else None
        if not split.signs:
            return self._with_rest(split, split.rest, value.dtype)
        signs, logarithm = self._signed(split, value.dtype)
        is_negative = (signs[0] if len(signs) == 1 else math.prod(map(sign, signs))) < 0
        return tensor.switch(is_negative, constant(math.nan, value.dtype), logarithm)

    def _log_or_plain(self, value: Variable) -> Variable:
        stable = self._log(value)
        return tensor.log(value) if stable is None else stable

    def _with_rest(self, split: Split, rest: Monomial, dtype: str) -> Variable:
        if rest.live or rest.coefficient < 0:
            return split.logarithm + tensor.log(self._forms.built(rest, dtype))
        offset = math.log(rest.coefficient)
        logarithm = split.logarithm + constant(offset, dtype) if offset else split.logarithm
        return (
            self._forms.built(Monomial(1, rest.factors).times(single(logarithm)), dtype) if rest.factors else logarithm
        )

    def _signed(self, split: Split, dtype: str) -> tuple[tuple[Variable, ...], Variable]:
        """The signs, and the logarithm of the magnitude."""
        signs, rest = split.signs, split.rest
        if rest.live or (rest.coefficient < 0 and not signs):
            signs += (self._forms.built(rest, dtype),)
        elif rest.coefficient < 0:
            signs = (negated(signs[0]), *signs[1:])
        return signs, self._with_rest(split, self._forms.magnitude(rest), dtype)

    def _split(self, monomial: Monomial, dtype: str) -> Split | None:
        """None if no factor has a better logarithm than the plain one."""
        monomial = cancelled(self._forms, monomial)
        shapes = Monomial(1, tuple(each for each in monomial.factors if not each.power))
        match monomial.live:
            case [(base, 1)] if rule := _OF_MULTIPLE.get((monomial.coefficient, producer(base))):
                return Split(rule(argument(base)), (), shapes)
        logarithms, signs, rest = [], list[Variable](), Monomial(monomial.coefficient).times(shapes)
        for base, power in monomial.live:
            split = self._of_base(base)
            if split is None and abs(power) > 1 and is_real(base):
                split = Split(tensor.log(abs(base)), (base,))
            if split is None:
                rest = rest.times(single(base, power))
                continue
            logarithms.append((power, split.logarithm))
            signs += split.signs if power % 2 else ()
            rest = rest.times(split.rest.raised(power))
        return Split(weighted_sum(logarithms), tuple(signs), rest) if logarithms else None

    def _split_base(self, base: Variable) -> Split | None:
        kind, forms, dtype = core_producer(base), self._forms, base.dtype
        if not is_real(base) or base.owner is None:
            return None
        inner = base.owner.inputs[0] if base.owner.inputs else base
        if kind in _OF_FUNCTION:
            return _OF_FUNCTION[kind](argument(base))
        if kind == "Det":
            its_sign, logarithm = signed_logarithm(base)
            return Split(logarithm, (its_sign,))
        if kind == "Prod" and is_real(inner):
            return self._of_product(base, inner)
        if kind == "Abs" and is_real(inner):
            split = self._split(forms.of(inner, True), dtype)
            return split and Split(split.logarithm, (), forms.magnitude(split.rest))
        if (power := fixed_power(base)) and power % 1 and is_real(inner):
            return Split(weighted_sum([(power, self._log_or_plain(inner))]))
        if kind == "Pow" and forms.is_positive(base):
            return Split(times_logarithm(base.owner.inputs[1].astype(dtype), self._log_or_plain(inner.astype(dtype))))
        if not self._scaling.reach(Factor(base, 1)):
            return self._of_selection(base) if forms.risk(base) and is_selection(base) else None
        if is_sum(base) and ((split := self._of_sum(forms.terms(base), dtype)) or not self._scales_sums):
            return split
        mantissa, exponent = self._scaling.of(base)
        return Split(exponent, (), mantissa)

    def _of_selection(self, base: Variable) -> Split | None:
        """Of a determinant or a product, which no selection can be moved into."""
        split = self._of_base(base.owner.inputs[0])
        if split is None or split.rest != Monomial(1):
            return None
        return Split(reapplied(base, split.logarithm), tuple(reapplied(base, each) for each in split.signs))

    def _of_product(self, base: Variable, factors: Variable) -> Split:
        axes = axes_of(base.owner)
        split = self._split(self._forms.of(factors, True), factors.dtype) or Split(tensor.log(abs(factors)), (factors,))
        signs, logarithms = self._signed(split, factors.dtype)
        signs = (tensor.second(factors, math.prod(map(sign, signs))).prod(axis=axes),) if signs else ()
        return Split(logarithms.sum(axis=axes), signs)

    def _of_sum(self, terms: Sequence[Monomial], dtype: str) -> Split | None:
        signs = [self._forms.sign_of(each) for each in terms]
        if all(signs) and (len(set(signs)) == 1 or len(terms) == 2):
            logarithms = [self._log_of_size(each, dtype) for each in terms]
            if len(set(signs)) == 1:
                return Split(functools.reduce(_log_add_exp, logarithms), (), Monomial(signs[0]))
            return _log_diff_exp(*logarithms[:: signs[0]])
        others = [each for each in terms if each.live]
        if [each for each in terms if not each.live] != [Monomial(1)]:
            return None
        if len(others) > 1 and any(each.coefficient < 0 for each in others):  # One of them may be there to cancel it.
            return None
        (one, *parts), shift = self._scaling.aligned([Monomial(1), *others], dtype, is_lazy=True)
        excess = tensor.add(*parts)
        is_near_one = tensor.eq(shift, 0) & (abs(excess) < constant(0.5, dtype))
        rest = single(tensor.switch(is_near_one, 1, one + excess))
        return Split(shift + tensor.log1p(tensor.switch(is_near_one, excess, 0)), (), rest)

    def _log_of_size(self, term: Monomial, dtype: str) -> Variable:
        size = term._replace(coefficient=abs(term.coefficient))
        split = self._split(size, dtype) or Split(constant(0, dtype), (), size)
        return self._with_rest(split, split.rest, dtype)
