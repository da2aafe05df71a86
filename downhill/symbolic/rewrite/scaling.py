"""Values as ``mantissa * exp(exponent)``, in which neither part overflows or underflows: the log-sum-exp trick.

In its ordinary range a function is its own mantissa, so there a formula is computed much as it was written.
"""

import functools
import math
from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import NamedTuple

import numpy as np

from ..graph.patterns import ancestors, argument
from ..library import Variable, module, sign, tensor
from ..nn.activations import log_softmax
from ..ops import Trait, axes_of, has_trait, producer, reapplied, selects, value_inputs
from .monomials import (
    Factor,
    Monomial,
    Monomials,
    Risk,
    constant,
    fixed_power,
    is_selection,
    is_sum,
    single,
    weighted_sum,
    with_shapes,
)

_MOST_POLES = 8


class Reach(Flag):
    """How a value may leave the range of floating point while its arguments are moderate."""

    NONE = 0
    UNDERFLOWS = auto()
    OVERFLOWS = auto()
    BOTH = UNDERFLOWS | OVERFLOWS


class Scaled(NamedTuple):
    mantissa: Monomial
    exponent: Variable  # None for a value that stays in range.


def asymptotic_edge(x: Variable) -> Variable:
    """Past this, ``1 + exp(x)`` is ``exp(x)`` to the last digit."""
    return constant(1 - math.log(np.finfo(x.dtype).eps), x.dtype)


def _largest_exponent(x: Variable, share: float = 1) -> Variable:
    return constant(share * (math.log(np.finfo(x.dtype).max) - 1), x.dtype)


def folded(x: Variable) -> Variable:
    """``abs(x)``, but with a slope of one at zero, so that an even function of it keeps its curvature there."""
    return tensor.switch(x < 0, -x, x)


class ErfcTail(NamedTuple):
    """Far out, ``erfc(x)`` is ``exp(-far**2) * (1 + series) / divisor``. Each branch gets only what suits it."""

    is_far: Variable
    near: Variable
    far: Variable
    series: Variable
    divisor: Variable

    @classmethod
    def of(cls, x: Variable) -> "ErfcTail":
        edge = constant(15 if x.dtype == "float64" else 5, x.dtype)
        is_far = x > edge
        near, far = tensor.switch(is_far, edge, x), tensor.switch(is_far, x, edge)
        ratio = constant(-0.5, x.dtype) * tensor.square(tensor.reciprocal(far))
        series = 15 * ratio
        for odd in range(13, 0, -2):
            series = odd * ratio * (1 + series)
        return cls(is_far, near, far, series, far * constant(math.sqrt(math.pi), x.dtype))

    @property
    def exponent(self) -> Variable:
        return tensor.switch(self.is_far, -tensor.square(self.far), 0)


def _erfc(base: Variable, x: Variable) -> Scaled:
    tail = ErfcTail.of(x)
    return Scaled(single(tensor.switch(tail.is_far, (1 + tail.series) / tail.divisor, base)), tail.exponent)


def _lower_tail(base: Variable, x: Variable) -> Scaled:
    is_far = x < -asymptotic_edge(x)
    return Scaled(single(tensor.switch(is_far, 1, base)), tensor.switch(is_far, x, 0))


def _upper_tail(base: Variable, size: Variable, limit: Variable) -> Scaled:
    is_far = size > asymptotic_edge(size)
    near = base.owner.op(tensor.switch(is_far, 0, argument(base)))
    return Scaled(single(tensor.switch(is_far, limit, near)), tensor.switch(is_far, size, 0))


_FUNCTIONS: dict[str | None, tuple[Reach, Callable[[Variable, Variable], Scaled]]] = {
    "Cosh": (Reach.OVERFLOWS, lambda base, x: _upper_tail(base, abs(x), constant(0.5, x.dtype))),
    "Erfc": (Reach.UNDERFLOWS, _erfc),
    "Exp": (Reach.BOTH, lambda base, x: Scaled(Monomial(1), x)),
    "Expm1": (Reach.OVERFLOWS, lambda base, x: _upper_tail(base, x, constant(1, x.dtype))),
    "Sigmoid": (Reach.UNDERFLOWS, _lower_tail),
    "Sinh": (Reach.OVERFLOWS, lambda base, x: _upper_tail(base, abs(x), sign(x) / 2)),
    "Softmax": (Reach.UNDERFLOWS, lambda base, x: Scaled(Monomial(1), log_softmax(x, base.owner.op.axis))),
    "Softplus": (Reach.UNDERFLOWS, _lower_tail),
}


def linear_operands(x: Variable) -> list[Variable]:
    """The arrays whose elements ``x`` adds up, chooses among or places."""
    if producer(x) == "Switch":
        return x.owner.inputs[1:]
    if has_trait(x.owner, Trait.SCATTERS):
        return x.owner.inputs[:2]
    return x.owner.inputs if is_sum(x) else x.owner.inputs[:1] if producer(x) == "Sum" or is_selection(x) else []


def times_logarithm(factor: Variable, logarithm: Variable) -> Variable:
    """Zero to the power of zero is one."""
    return factor * tensor.switch(tensor.eq(factor, 0) & tensor.isinf(logarithm), 0, logarithm)


class Scaling:
    """The scaled forms of the factors of one graph."""

    def __init__(self, forms: Monomials) -> None:
        self.forms = forms
        self.of, self._base_reach = forms.cache(self._scaled), forms.cache(self._reach)
        self.poles = forms.cache(self._poles)
        self._masks: set[Variable] = set()  # Where these are zero, a shift has passed over the exponent.

    def reach(self, factor: Factor) -> Reach:
        base, power = factor
        reach = self._base_reach(base) if power else Reach.NONE
        if reach is Reach.OVERFLOWS and power > 0 and power % 2 == 0 and is_sum(base):
            return Reach.NONE  # A squared residual stays one, as `lm` looks for those.
        return Reach.BOTH ^ reach if power < 0 and reach in (Reach.UNDERFLOWS, Reach.OVERFLOWS) else reach

    def _joint_reach(self, monomial: Monomial) -> Reach:
        return functools.reduce(Reach.__or__, map(self.reach, monomial.factors), Reach.NONE)

    def _reach(self, base: Variable) -> Reach:
        forms, kind = self.forms, producer(base)
        if not forms.risk(base):
            return Reach.NONE
        if kind == "Exp":
            exponent = forms.of(base.owner.inputs[0], True)
            is_even = all(power % 2 == 0 or producer(each) == "Abs" for each, power in exponent.live)
            return Reach.UNDERFLOWS if is_even and exponent.coefficient < 0 else Reach.BOTH
        if kind in _FUNCTIONS or kind == "Pow":
            return _FUNCTIONS[kind][0] if kind != "Pow" else Reach.BOTH if forms.is_positive(base) else Reach.NONE
        if has_trait(base.owner, Trait.SCATTERS):
            return Reach.NONE
        operands = base.owner.inputs if kind == "Abs" else linear_operands(base)
        parts = forms.terms(base) if is_sum(base) else list(map(forms.of, operands))
        reaches = [
            Reach.NONE if is_sum(base) and self._is_squared_error(each) else self._joint_reach(each) for each in parts
        ]
        reach = functools.reduce(Reach.__or__, reaches, Reach.NONE)
        if is_sum(base) and not all(Reach.UNDERFLOWS in each for each in reaches):
            return reach & Reach.OVERFLOWS
        if kind == "Switch" and not all(Reach.OVERFLOWS in each for each in reaches if each):
            return Reach.UNDERFLOWS
        if kind == "Sum" and not self.poles(base):  # Its largest term takes another pass, which only some repay.
            if not base.ndim and self._squares_in(parts[0]):  # Weighted least squares stays that.
                return Reach.NONE
            is_bounded = all(_only_underflows(each.base) for each in self._tails(parts[0]))
            return Reach.NONE if is_bounded or Reach.UNDERFLOWS not in reach else reach
        return reach

    def _is_squared_error(self, term: Monomial) -> bool:
        """Residuals in units of a scale that is a parameter, as in Student's density, are not worth the cost."""
        return any(not is_as_wide(base, square) for square in self._squares_in(term) for base, _ in self._tails(term))

    def _squares_in(self, term: Monomial) -> list[Variable]:
        return [each.base for each in term.live if 2 in (each.power, fixed_power(each.base)) and not self.reach(each)]

    def _tails(self, monomial: Monomial) -> list[Factor]:
        return [each for each in monomial.factors if self.reach(each)]

    def _poles(self, base: Variable) -> list[Variable]:
        """The nearest divisors inside a linear combination that may leave the range, as in the slope of a logarithm."""
        if self.forms.risk(base) < Risk.OVERFLOWS:
            return []
        terms = [self.forms.of(operand).live for operand in linear_operands(base)]
        own = [f.base for term in terms for f in term if f.power < 0 and self.reach(f) and not _is_share(term, f)]
        inner = [pole for term in terms for each in term if each.power == 1 for pole in self.poles(each.base)]
        return list(dict.fromkeys(own + inner))[:_MOST_POLES]

    def product(self, monomial: Monomial, dtype: str) -> Scaled:
        """Exponents that may cancel exactly are added first, so that they round no other away."""
        tails = self._tails(monomial)
        near = {base: ancestors(base, 4) for base, _ in tails}
        leaders = [base for base, _ in tails if producer(base) != "Exp"]

        def place(factor: Factor) -> tuple[int, int]:
            shared = [len(near[each] & near[factor.base]) for each in leaders]
            return (shared.index(max(shared)), -max(shared)) if any(shared) else (len(leaders), 0)

        mantissa, exponents = Monomial(monomial.coefficient, tuple(f for f in monomial.factors if f not in tails)), []
        for base, power in sorted(tails, key=place):
            part = self.of(base)
            mantissa = mantissa.times(part.mantissa.raised(power))
            exponents.append((power, part.exponent.astype(np.result_type(dtype, base.dtype).name)))
        return Scaled(mantissa, weighted_sum(exponents))

    def value(self, scaled: Scaled, dtype: str) -> Variable:
        if scaled.exponent is None:
            return self.forms.built(scaled.mantissa, dtype)
        exponent = scaled.exponent
        if not scaled.mantissa.factors:
            return self.forms.built(scaled.mantissa.times(single(tensor.exp(exponent))), dtype)
        mantissa = self.forms.built(scaled.mantissa, dtype)
        if any(_unselected(base) in self._masks for base, _ in scaled.mantissa.live):
            limit = _largest_exponent(exponent)  # Zero stays zero, and keeps its slope as long as that is finite.
            exponent = tensor.switch(tensor.eq(mantissa, 0) & (exponent > limit), limit, exponent)
        return mantissa * tensor.exp(exponent)

    def _scaled(self, base: Variable) -> Scaled:
        """For a factor that has a reach."""
        kind, dtype, built = producer(base), base.dtype, self.forms.built
        if kind in _FUNCTIONS:
            return _FUNCTIONS[kind][1](base, argument(base))
        if is_sum(base):
            terms, shift = self.aligned(self.forms.terms(base), dtype)
            return Scaled(single(tensor.add(*terms)), shift)
        if kind == "Switch":
            condition, *branches = base.owner.inputs
            parts = [self.product(self.forms.of(each), dtype) for each in branches]
            mantissa = tensor.switch(condition, *(built(each.mantissa, dtype) for each in parts))
            exponents = (0 if each.exponent is None else each.exponent for each in parts)
            return Scaled(single(mantissa), tensor.switch(condition, *exponents))
        source = base.owner.inputs[0]
        inner = self.product(self.forms.of(source), dtype)
        if kind == "Abs":
            return Scaled(self.forms.magnitude(inner.mantissa), inner.exponent)
        if kind == "Pow":
            logarithm = tensor.log(built(inner.mantissa, dtype)) + (0 if inner.exponent is None else inner.exponent)
            return Scaled(Monomial(1), times_logarithm(base.owner.inputs[1].astype(dtype), logarithm))
        if kind == "Sum":
            return self._total(base, inner)
        mantissa = built(inner.mantissa, dtype) if inner.mantissa.factors else None
        arrays = [each for each in (mantissa, inner.exponent) if each is not None]
        if producer(base) != "DimShuffle" and mantissa is not None:
            arrays = [with_shapes(each, [source]) for each in arrays]
        *picked, exponent = (reapplied(base, tensor.shape_padleft(each, source.ndim - each.ndim)) for each in arrays)
        return Scaled(single(*picked) if picked else inner.mantissa, exponent)

    def aligned(self, terms: Sequence[Monomial], dtype: str, is_lazy: bool = False) -> tuple[list[Variable], Variable]:
        """Terms over one exponent, and that. If it ``is_lazy`` it is zero until a term is about to overflow."""
        parts = [self.product(each, dtype) for each in terms]
        peak = functools.reduce(tensor.maximum, (self._height(each, dtype) for each in parts))
        shift = _finite_shift(tensor.switch(peak > _largest_exponent(peak, 0.5), peak, 0) if is_lazy else peak)
        lowered = (each._replace(exponent=-shift if each.exponent is None else each.exponent - shift) for each in parts)
        return [self.value(each, dtype) for each in lowered], shift

    def _height(self, part: Scaled, dtype: str) -> Variable:
        """A term that is masked out must not set the scale."""
        if part.exponent is None:
            return constant(0, dtype)
        masks = [base for base, power in part.mantissa.live if power > 0 and is_as_wide(part.exponent, base)]
        self._masks.update(map(_unselected, masks))
        height = part.exponent
        for mask in masks:
            height = tensor.switch(tensor.eq(mask, 0), constant(-math.inf, dtype), height)
        return height

    def _total(self, base: Variable, inner: Scaled) -> Scaled:
        source, axes, exponent = base.owner.inputs[0], axes_of(base.owner), inner.exponent
        kept = [axis for axis in range(source.ndim) if axis not in axes]
        exponent = tensor.shape_padleft(exponent, source.ndim - exponent.ndim)
        if all(exponent.broadcastable[axis] for axis in axes):
            terms = with_shapes(self.forms.built(inner.mantissa, base.dtype), [source])
            return Scaled(single(terms.sum(axis=axes)), exponent.dimshuffle(kept))
        may_be_empty = any(has_trait(each.owner, Trait.INDEXES) for each in ancestors(source, 1))
        shift = _finite_shift(_peak(self._height(inner, base.dtype), axes, may_be_empty))
        terms = self.value(inner._replace(exponent=exponent - shift), base.dtype)
        return Scaled(single(terms.sum(axis=axes)), shift.dimshuffle(kept))


def is_as_wide(x: Variable, other: Variable) -> bool:
    """Whether ``x`` varies along each axis that the other does. If not, an exponential of it is far cheaper."""
    ours, theirs = ((True,) * (max(x.ndim, other.ndim) - each.ndim) + each.broadcastable for each in (x, other))
    return all(is_fixed or not is_ours for is_ours, is_fixed in zip(ours, theirs))


def _is_share(factors: Sequence[Factor], total: Factor) -> bool:
    """Whether a divisor is a sum that has one of the other factors in it, so that their quotient is bounded."""
    if total.power != -1 or not linear_operands(total.base):
        return False
    terms = ancestors(total.base, 2)
    return any(power > 0 and base in terms and producer(base) in _FUNCTIONS for base, power in factors)


def _unselected(x: Variable) -> Variable:
    while selects(x.owner) or producer(x) == "Second":
        x = value_inputs(x.owner)[0]
    return x


def _finite_shift(peak: Variable) -> Variable:
    """Any shift gives the same value, so it needs no gradient."""
    return module("gradient").disconnected_grad(tensor.switch(tensor.isinf(peak), 0, peak))


def _peak(x: Variable, axes: Sequence[int], may_be_empty: bool) -> Variable:
    """A slice or a mask may leave no term, and the maximum of none is an error."""
    if not may_be_empty:
        return x.max(axis=axes, keepdims=True)
    for axis in axes:
        floor = tensor.full_like(x.sum(axis=axis, keepdims=True), -np.inf)
        x = tensor.concatenate([x, floor], axis).max(axis=axis, keepdims=True)
    return x


def _only_underflows(x: Variable) -> bool:
    return all(has_trait(x.owner, each) for each in (Trait.ELEMENTWISE, Trait.POSITIVE, Trait.SATURATES))
