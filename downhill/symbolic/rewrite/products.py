"""Stable products, in which one factor may overflow while another underflows.

Such factors cancel exactly where an identity allows, and otherwise their exponents are added. This needs no knowledge
of where a product came from, so it also mends a gradient that the user took of a logarithm: ``g / u * du``.
"""

import itertools
import operator
from collections.abc import Callable

from ..graph.patterns import ancestors, are_related, argument, is_filled_with, negated, number_in
from ..library import Variable, sign, tensor
from ..ops import Trait, axes_of, has_trait, index_of, producer
from .monomials import Factor, Monomial, Monomials, Risk, divisor_in, exponential_parts, is_sum, single
from .scaling import Reach, Scaling, is_as_wide
from .workarounds import mend

_DEEPEST_SUM = 4


def cancelled(forms: Monomials, monomial: Monomial) -> Monomial:
    """By ``sigmoid(x) = exp(x) * sigmoid(-x)``, with as small a power of ``exp(x)`` as is left."""
    for base in [each.base for each in monomial.live if producer(each.base) == "Sigmoid"]:
        if base not in dict(monomial.live):
            continue
        x = argument(base)
        kin, total, rate = [], 0.0, 0.0  # Together they are sigmoid(-x) ** total * exp(rate * x).
        for other, power in monomial.live:
            kind = producer(other)
            ratio = forms.ratio(other.owner.inputs[0], base.owner.inputs[0]) if kind in ("Exp", "Sigmoid") else None
            if ratio and (kind == "Exp" or abs(ratio) == 1):
                kin.append(Factor(other, power))
                total += power * (kind == "Sigmoid")
                rate += power * (ratio if kind == "Exp" else ratio > 0)
        rising = min(max(rate, min(total, 0)), max(total, 0))
        if abs(total) + abs(rate - rising) < sum(abs(each.power) for each in kin) or (len(kin) > 1 and rate == rising):
            rest = tuple(each._replace(power=0) if each in kin else each for each in monomial.factors)
            parts = [(base, rising), (tensor.sigmoid(negated(x)), total - rising), (tensor.exp(x), rate - rising)]
            monomial = forms.merged(Monomial(monomial.coefficient, rest + tuple(Factor(*p) for p in parts if p[1])))
    return monomial


class Products:
    """The rules for the products and the sums of one graph. Each gives None for what is stable as it is."""

    def __init__(self, scaling: Scaling, stable_sign: Callable[[Variable], Variable | None]) -> None:
        self._scaling, self._forms, self._sign = scaling, scaling.forms, stable_sign

    def product(self, x: Variable, depth: int = _DEEPEST_SUM) -> Variable | None:
        """For a product, a quotient or a negative power."""
        forms, divisor = self._forms, divisor_in(x)
        risky = [each for each in x.owner.inputs if forms.risk(each)]
        if forms.risk(x) < Risk.OVERFLOWS or (len(risky) < 2 and divisor not in risky):
            return None
        written = forms.of(x)
        monomial = self._with_signs(cancelled(forms, written))
        if (result := self._distributed(monomial, x.dtype, depth)) is not None:
            return result
        has_gained = self._gains(monomial, [forms.of(each) for each in risky]) or self._overflows(divisor)
        return self._restated(monomial, written, x.dtype) if has_gained or self._needs_scaling(monomial) else None

    def _restated(self, monomial: Monomial, written: Monomial, dtype: str) -> Variable:
        if self._needs_scaling(monomial):
            result = self._scaling.value(self._scaling.product(monomial, dtype), dtype)
        else:
            result = self._forms.built(monomial, dtype)
        if (result := result.astype(dtype)) not in dict(written.factors):
            self._forms.remember(result, written)
        return result

    def sum(self, x: Variable) -> Variable | None:
        """One term for two that cancel, as in ``c - c * erf(x)``."""
        forms, operands = self._forms, x.owner.inputs
        if not forms.risk(x) or len(operands) != 2 or any(_is_plain(*pair) for pair in (operands, operands[::-1])):
            return None
        has_number = any(number_in(each) is not None or is_filled_with(each, 1) for each in operands)
        if not has_number and ancestors(operands[0], 2).isdisjoint(ancestors(operands[1], 2)):
            return None
        terms = forms.terms(x)
        if len(terms) > 1 or any(producer(each) == "Tanh" for operand in operands for each in ancestors(operand, 2)):
            return None  # The slope of tanh is too common to pay for a second function.
        return self._restated(cancelled(forms, terms[0]), terms[0], x.dtype)

    def softmax_gradient(self, x: Variable) -> Variable | None:
        """Aesara has an op for it, which would hide its product."""
        slopes, chances = x.owner.inputs
        if self._forms.risk(slopes) < Risk.OVERFLOWS or (weighted := self.product(slopes * chances)) is None:
            return None
        return weighted - chances * weighted.sum(axis=axes_of(chances.owner), keepdims=True)

    def _gains(self, monomial: Monomial, operands: list[Monomial]) -> bool:
        """Whether factors have cancelled, or two powers of one radix have met."""

        def weight(of: Monomial) -> float:
            return sum(abs(power) for base, power in of.live if self._forms.risk(base))

        radices = [parts[0] for base, _ in monomial.live if (parts := exponential_parts(base))]
        have_met = any(a is b or self._forms.is_same(a, b) for a, b in itertools.combinations(radices, 2))
        return have_met or weight(monomial) < sum(map(weight, operands))

    def _overflows(self, divisor: Variable | None) -> bool:
        """Whether it has a factor whose reciprocal is a function too."""
        factors = [] if divisor is None else self._forms.of(divisor).live
        return any((producer(base), power > 0) in (("Exp", True), ("Sigmoid", False)) for base, power in factors)

    def _with_signs(self, monomial: Monomial) -> Monomial:
        """``u / abs(u)``, as in the gradient of the logarithm of a determinant's magnitude."""
        for size, power in monomial.live:
            if producer(size) != "Abs" or power != -1 or not self._forms.risk(size):
                continue
            inner = size.owner.inputs[0]
            if any(own == 1 and self._forms.is_same(base, inner) for base, own in monomial.live):
                its_sign = self._sign(plain := sign(inner))
                its_sign = plain if its_sign is None else its_sign
                monomial = self._forms.merged(monomial.times(single(size), single(inner, -1), single(its_sign)))
        return monomial

    def _needs_scaling(self, monomial: Monomial) -> bool:
        factors = [each for each in monomial.live if not self._is_grand_total(each)]
        reaches = [(each, reach) for each in factors if (reach := self._scaling.reach(each))]
        for (large, rises), (small, falls) in itertools.permutations(reaches, 2):
            if Reach.OVERFLOWS not in rises or Reach.UNDERFLOWS not in falls:
                continue
            if any(power < 0 and not exponential_parts(base) for base, power in (large, small)):
                return True
            if self._meets_pole(large, [small]) or self._meets_pole(small, [large]):
                return True
            if self._are_opposed(large, small):
                return True
        return False

    def _is_grand_total(self, factor: Factor) -> bool:
        """A weighted mean stays a ratio of totals, which is what lets its batches be pooled."""
        base, power = factor
        return power > 0 and not base.ndim and producer(base) == "Sum" and not self._scaling.poles(base)

    def _are_opposed(self, large: Factor, small: Factor) -> bool:
        """Whether one is likely to grow as the other shrinks. Not so ``exp(scale) * sigmoid(x)``, nor a residual."""
        forms, kind = self._forms, producer(small.base)
        if not exponential_parts(small.base):
            if is_sum(small.base) or not is_as_wide(large.base, small.base):
                return False
            return (kind == "Erfc" and producer(large.base) == "Exp") or are_related(large.base, small.base)
        inner = large.base.owner.inputs[0] if producer(large.base) == "Abs" else large.base
        if not is_sum(inner):
            return not exponential_parts(inner) and are_related(inner, small.base)
        rising = [each for term in forms.terms(inner) for each in term.live if producer(each.base) == "Exp"]
        ratios = (power * (forms.ratio(argument(base), small.base.owner.inputs[-1]) or 0) for base, power in rising)
        return any(each * small.power < 0 for each in ratios)

    def _meets_pole(self, factor: Factor, others: list[Factor]) -> bool:
        poles = self._scaling.poles(factor.base) if factor.power == 1 else []
        return any(are_related(pole, base) for pole in poles for base, power in others if power > 0)

    def _distributed(self, monomial: Monomial, dtype: str, depth: int) -> Variable | None:
        """``(a / p + b / q) * p`` term by term. The chain rule adds up the slopes of all that read ``p`` first."""
        for factor in monomial.live if depth else ():
            base = factor.base
            if not (is_sum(base) or producer(base) == "Switch" or has_trait(base.owner, Trait.SCATTERS)):
                continue
            others = [each for each in monomial.live if each is not factor and self._scaling.reach(each)]
            if not self._meets_pole(factor, others):
                continue
            weight = self._restated(product := Monomial(1, tuple(others)), product, dtype)
            if (inner := self._inside(base, weight, depth - 1)) is not None:
                rest = tuple(each for each in monomial.factors if each is not factor and each not in others)
                return self._forms.built(Monomial(monomial.coefficient, rest).times(single(inner)), dtype)
        return None

    def _inside(self, x: Variable, weight: Variable, depth: int) -> Variable | None:
        def times(term: Variable, by: Variable = weight) -> Variable:
            if is_filled_with(term, 0):
                return term
            stable = self.product(plain := term * by, depth)
            return plain if stable is None else stable

        node = x.owner
        if is_sum(x):
            terms = list(map(times, node.inputs))
            return operator.sub(*terms) if producer(x) == "Sub" else tensor.add(*terms)
        if producer(x) == "Switch":
            return tensor.switch(node.inputs[0], *map(times, node.inputs[1:]))
        if (weight.broadcastable, weight.dtype) != (x.broadcastable, x.dtype):
            return None
        whole, part, *indices = node.inputs
        return node.op(times(whole), times(part, mend(weight[tuple(index_of(node))])).astype(x.dtype), *indices)


def _is_plain(one: Variable, other: Variable) -> bool:
    """Every engine mends ``1 - sigmoid(x)`` and its kin itself, after the gradient, which is then cheaper."""
    return number_in(one) in (1, -1) and has_trait(other.owner, Trait.HAS_COMPLEMENT)
