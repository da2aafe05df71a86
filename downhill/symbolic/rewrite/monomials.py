"""A normal form for elementwise formulas: a monomial is a number times powers of factors, and a sum is a list of them.

A stable form is looked for among all the factors or terms, so no further factor, sign, term or ``abs`` hides it. Each
variable is read once, and its normal form has a bounded size, so the time is linear in the graph.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..graph.memo import Memo
from ..graph.patterns import Equality, argument, is_filled_with, negated, number_in
from ..library import Variable, tensor
from ..ops import (
    Trait,
    core_op,
    has_trait,
    kind_of,
    producer,
    reapplied,
    selects,
    traits_of,
    value_inputs,
)

_MOST_FACTORS, _MOST_TERMS, _MOST_LIFTS = 24, 8, 6
_DEEPEST_SUM = 3  # Sums within products within sums. Past this, as along a recurrence, a formula starts afresh.


class Factor(NamedTuple):
    base: Variable
    power: float  # With zero, the factor only gives its shape.


class Monomial(NamedTuple):
    coefficient: float
    factors: tuple[Factor, ...] = ()

    @property
    def live(self) -> list[Factor]:
        return [each for each in self.factors if each.power]

    def times(self, *others: "Monomial") -> "Monomial":
        coefficient = math.prod((each.coefficient for each in others), start=self.coefficient)
        return Monomial(coefficient, sum((each.factors for each in others), self.factors))

    def raised(self, power: float) -> "Monomial":
        with np.errstate(all="ignore"):
            coefficient = float(np.float64(self.coefficient) ** power)
        return Monomial(coefficient, tuple(Factor(base, own * power) for base, own in self.factors))


def single(base: Variable, power: float = 1, coefficient: float = 1) -> Monomial:
    return Monomial(coefficient, (Factor(base, power),))


class Risk(IntEnum):
    """A quick upper bound, which spares most of a graph any closer look."""

    NONE = 0
    SATURATES = 1
    OVERFLOWS = 2


_FIXED_POWERS = {"Reciprocal": -1, "Sqr": 2, "Sqrt": 0.5}

# ``1 + ratio * f(x) ** power`` as a product, by (f, power, ratio).
_COMPLEMENTS: dict[tuple[str | None, float, float], Callable[[Variable], Monomial]] = {
    ("Erf", 1, 1): lambda x: single(tensor.erfc(negated(x))),
    ("Erf", 1, -1): lambda x: single(tensor.erfc(x)),
    ("Erfc", 1, -1): lambda x: single(tensor.erf(x)),
    ("Erfc", 1, -0.5): lambda x: single(tensor.erfc(negated(x)), 1, 0.5),
    ("Exp", 1, -1): lambda x: single(tensor.expm1(x), 1, -1),
    ("Expm1", 1, 1): lambda x: single(tensor.exp(x)),
    ("Sigmoid", 1, -1): lambda x: single(tensor.sigmoid(negated(x))),
    ("Tanh", 1, 1): lambda x: single(tensor.sigmoid(2 * x), 1, 2),
    ("Tanh", 1, -1): lambda x: single(tensor.sigmoid(-2 * x), 1, 2),
    ("Tanh", 2, -1): lambda x: single(tensor.cosh(x), -2),
}
# This one gains no digits, so it serves only where the sum is a factor.
_LOGISTIC = {("Exp", 1, 1): lambda x: single(tensor.sigmoid(negated(x)), -1)}


def is_real(x: Variable) -> bool:
    return isinstance(x.type, tensor.TensorType) and x.type.dtype in ("float32", "float64")


def is_sum(x: Variable) -> bool:
    return producer(x) in ("Add", "Sub") and is_real(x)


def is_selection(x: Variable) -> bool:
    """Whether an elementwise function commutes with its op. An assertion must stay where it is."""
    return selects(x.owner) and kind_of(x.owner.op) != "CheckAndRaise" and is_real(x.owner.inputs[0])


def fixed_power(x: Variable) -> float | None:
    """The power to which the last op raises its first input, if that is a number."""
    kind = producer(x)
    power = number_in(x.owner.inputs[1]) if kind == "Pow" else _FIXED_POWERS.get(kind or "")
    return power if power and math.isfinite(power) else None


def divisor_in(x: Variable) -> Variable | None:
    return x.owner.inputs[1] if producer(x) == "TrueDiv" else x.owner.inputs[0] if (fixed_power(x) or 0) < 0 else None


def exponential_parts(x: Variable) -> tuple[Variable | None, Variable] | None:
    """The radix, which is None for e, and the exponent."""
    if producer(x) == "Exp":
        return None, argument(x)
    if producer(x) == "Pow" and is_real(x) and number_in(x.owner.inputs[1]) is None:
        return x.owner.inputs[0], x.owner.inputs[1].astype(x.dtype)
    return None


def _is_moderate(number: float | None) -> bool:
    return number is not None and 1e-30 <= abs(number) <= 1e30


class Monomials:
    """The normal forms of the variables of one graph."""

    def __init__(self) -> None:
        self.is_same = Equality()
        self.cache = cache = Memo().cache  # For the analyses that stand on these too.
        self.risk, self.lifted = cache(self._risk), cache(self._lifted)
        self.terms, self.is_positive = cache(self._terms), cache(self._is_positive)
        self._read = cache(self._monomial)
        self._lifts: dict[Variable, int] = {}
        self._nesting: dict[Variable, int] = {}
        self._origins: dict[Variable, Monomial] = {}

    def of(self, x: Variable, is_deep: bool = False) -> Monomial:
        """Products without risk stay whole, in the user's order of rounding, unless it ``is_deep``."""
        return self._read(x, is_deep)

    def remember(self, x: Variable, origin: Monomial) -> None:
        """Lets later rules see a restated product as it was written."""
        self._origins[x] = origin
        self.risk(x)
        self._nesting[x] = max((self._nesting.get(base, 0) for base, _ in origin.live), default=0)

    def merged(self, monomial: Monomial) -> Monomial:
        """With each factor only once."""
        powers: dict[Variable, float] = {}
        for base, power in monomial.factors:
            base = base if base in powers else next((each for each in powers if self.is_same(each, base)), base)
            powers[base] = powers.get(base, 0) + power
        return Monomial(monomial.coefficient, tuple(itertools.starmap(Factor, powers.items())))

    def sign_of(self, monomial: Monomial) -> int:
        """Zero unless each factor is known to be above zero."""
        is_known = all(self.is_positive(base) for base, _ in monomial.live)
        return int(math.copysign(is_known, monomial.coefficient))

    def magnitude(self, monomial: Monomial) -> Monomial:
        factors = (
            Factor(base if power % 2 == 0 or self.is_positive(base) or producer(base) == "Abs" else abs(base), power)
            for base, power in monomial.factors
        )
        return Monomial(abs(monomial.coefficient), tuple(factors))

    def ratio(self, x: Variable, y: Variable) -> float | None:
        """The number of which ``x`` is that multiple of ``y``, however their signs and terms are arranged."""
        if self.is_same(x, y):
            return 1
        ours, theirs = self._linear(x), self._linear(y)
        if len(ours) != len(theirs):
            return None
        ratios = set()
        for term in ours:
            other = next((each for each in theirs if not self.merged(term.times(each.raised(-1))).live), None)
            if other is None:
                return None
            theirs.remove(other)
            ratios.add(term.coefficient / other.coefficient)
        return ratios.pop() if len(ratios) == 1 else None

    def _linear(self, x: Variable, depth: int = 3) -> list[Monomial]:
        monomial = self.of(x, True)
        match monomial.live:
            case [(base, 1)] if depth and is_sum(base):
                scale = Monomial(monomial.coefficient)
                return [each.times(scale) for each in _summands(base, lambda term: self._linear(term, depth - 1))]
        return [monomial]

    def _risk(self, x: Variable) -> Risk:
        if x.owner is None or not is_real(x):
            return Risk.NONE
        traits = traits_of(core_op(x.owner.op)) if x.owner else frozenset()
        if Trait.SATURATES in traits:
            return Risk.SATURATES
        if Trait.OVERFLOWS in traits or exponential_parts(x):
            return Risk.OVERFLOWS
        if not has_trait(x.owner, Trait.ARITHMETIC, Trait.SCATTERS) and not is_selection(x):
            return Risk.NONE
        if not (risky := [each for each in value_inputs(x.owner) if self.risk(each)]):
            return Risk.NONE
        nesting = max(self._nesting.get(each, 0) + (is_sum(x) and not is_sum(each)) for each in risky)
        if nesting > _DEEPEST_SUM:
            return Risk.NONE
        self._nesting[x] = nesting
        return Risk.OVERFLOWS if divisor_in(x) in risky else max(map(self.risk, risky))

    def _lifted(self, x: Variable) -> Variable:
        """``f(x[i])`` for ``f(x)[i]``. An infinite slope at an element that is not picked then spoils no gradient."""
        is_fill, lifts = producer(x) == "Second", self._lifts.get(x, 0) + 1
        if lifts > _MOST_LIFTS or not (is_fill or is_selection(x)):
            return x
        source = self.lifted(x.owner.inputs[is_fill])
        if not is_real(source) or kind_of(getattr(source.owner, "op", None)) != "Elemwise":
            return x
        arrays = [each for each in source.owner.inputs if number_in(each) is None]
        if not arrays or producer(source) == "Second" or source.owner.nout > 1:
            return x

        def picked(operand: Variable) -> Variable:
            if operand not in arrays:
                return tensor.constant(np.array(number_in(operand), operand.dtype))
            if producer(x) != "DimShuffle" and not is_fill:  # The operand may be broadcast.
                operand = with_shapes(operand, (each for each in arrays if each is not operand))
            result = tensor.second(x.owner.inputs[0], operand) if is_fill else reapplied(x, operand)
            self._lifts[result] = lifts
            return result

        return source.owner.op(*map(picked, source.owner.inputs))

    def _is_positive(self, base: Variable) -> bool:
        kind, is_positive = producer(base), has_trait(base.owner, Trait.POSITIVE)
        if is_positive or not self.risk(base):
            return is_positive and is_real(base)
        if is_sum(base):
            return all(self.sign_of(each) > 0 for each in self.terms(base))
        return (kind in ("Pow", "Sum") or is_selection(base)) and self.sign_of(self.of(base.owner.inputs[0])) > 0

    def _monomial(self, x: Variable, is_deep: bool) -> Monomial:
        if x in self._origins:
            origin = self._origins[x]
            parts = (self.of(base, is_deep).raised(power) for base, power in origin.factors)
            return self.merged(Monomial(origin.coefficient).times(*parts)) if is_deep else origin
        if (number := number_in(x)) is not None:
            return Monomial(number) if _is_moderate(number) else single(x)
        if is_filled_with(x, 1):
            return single(x, 0)
        if not is_real(x):
            return single(x)
        is_open = is_deep or bool(self.risk(x))
        x = self.lifted(x) if is_open and producer(x) != "Second" else x
        found = self._factored(x, is_deep, is_open)
        if found is None or len(found.factors) > _MOST_FACTORS or not _is_moderate(found.coefficient):
            return single(x)
        return self.merged(found)

    def _factored(self, x: Variable, is_deep: bool, is_open: bool) -> Monomial | None:
        kind, inputs = producer(x), x.owner.inputs if x.owner else []
        if kind == "Neg":
            return self.of(inputs[0], is_deep).times(Monomial(-1))
        if kind == "Second":
            return self.of(inputs[1], is_deep).times(single(inputs[0], 0))
        if kind in ("Mul", "TrueDiv") and (is_open or sum(number_in(each) is None for each in inputs) < 2):
            first, *others = (self.of(each, is_deep) for each in inputs)
            return first.times(*others) if kind == "Mul" else first.times(others[0].raised(-1))
        if not is_open or not inputs or not (is_sum(x) or is_real(inputs[0])):
            return None
        if kind in ("Abs", "Cast"):
            return self.of(inputs[0], is_deep) if kind == "Cast" else self.magnitude(self.of(inputs[0], is_deep))
        if power := fixed_power(x):
            inner = self.of(inputs[0])
            return inner.raised(power) if power % 1 == 0 or self.sign_of(inner) > 0 else None
        if is_sum(x) and self.risk(x):
            terms = self.terms(x)
            terms = self._paired(terms, _LOGISTIC) if len(terms) == 2 else terms
            return terms[0] if len(terms) == 1 else None
        return None

    def _terms(self, x: Variable) -> list[Monomial]:
        """Those of a sum, in their order. Two that would cancel each other's digits become one."""
        terms = _summands(x, self._expanded)
        terms = terms if len(terms) <= _MOST_TERMS else _summands(x, lambda each: [self.of(each)])
        numbers = [each for each in terms if not each.factors]
        total = sum(Fraction(each.coefficient) for each in numbers)
        if 1 < len(numbers) < len(terms) and float(np.array(float(total), x.dtype)) == total:  # Not 1 + 1e-30.
            terms = [Monomial(float(total))] * bool(total) + [each for each in terms if each.factors]
        return _in_lower_tail(self._paired(terms, _COMPLEMENTS)) if len(terms) <= _MOST_TERMS else terms

    def _expanded(self, x: Variable) -> list[Monomial]:
        monomial = self.of(x)
        inner = self.lifted(x) if self.risk(x) and producer(x) != "Second" else x
        if is_sum(inner) and (
            self.risk(inner) or (producer(inner) == "Add" and 1 in map(number_in, inner.owner.inputs))
        ):
            return self.terms(inner)
        match monomial.factors:
            case [(base, 1)] if is_sum(base) and self.risk(base):
                return [each.times(Monomial(monomial.coefficient)) for each in self.terms(base)]
        return [monomial]

    def _paired(self, terms: list[Monomial], table: dict) -> list[Monomial]:
        for (i, first), (j, second) in itertools.permutations(enumerate(terms), 2):
            quotient = self.merged(second.times(first.raised(-1)))
            if len(quotient.live) != 1 or not is_real(base := quotient.live[0].base):
                continue
            rule = table.get((producer(base), quotient.live[0].power, second.coefficient / first.coefficient))
            if rule is None:
                continue
            shapes = Monomial(1, tuple(each for each in second.factors if not each.power))
            joined = [self.merged(first.times(rule(argument(base)), shapes))]
            joined += [each for place, each in enumerate(terms) if place not in (i, j)]
            # Among other terms, the new order of the sum must not cancel digits of its own.
            if len(joined) == 1 or {self.sign_of(each) for each in joined} in ({1}, {-1}):
                return joined
        return terms

    def built(self, monomial: Monomial, dtype: str) -> Variable:
        """The product as a variable, with one power for each radix. Small arrays are multiplied first."""
        dtype = np.result_type(dtype, *(base.dtype for base, _ in monomial.live if is_real(base))).name
        result = None if abs(monomial.coefficient) == 1 else constant(monomial.coefficient, dtype)
        factors = sorted(self._joined(monomial.live, dtype), key=lambda each: each.base.broadcastable.count(False))
        if result is None and factors and factors[0].power < 0:  # A quotient, where a reciprocal might overflow.
            factors.sort(key=lambda each: each.power < 0)
        for base, power in factors:
            size, base = abs(power), base.astype(dtype)
            base = base if size == 1 else tensor.square(base) if size == 2 else base ** constant(size, dtype)
            if result is None:
                result = base if power > 0 else tensor.reciprocal(base)
            else:
                result = result * base if power > 0 else result / base
        result = constant(1, dtype) if result is None else result
        result = negated(result) if monomial.coefficient == -1 else result
        return with_shapes(result, (base for base, power in monomial.factors if not power))

    def _joined(self, factors: Sequence[Factor], dtype: str) -> list[Factor]:
        """Nothing that overflows is a divisor, since the gradient of a quotient squares that."""
        joined, groups = [], dict[Variable | None, list[Factor]]()
        for base, power in factors:
            if producer(base) == "Sigmoid" and power < 0:
                joined.append(Factor(1 + tensor.exp(negated(argument(base))), -power))
            elif is_real(base) and (parts := exponential_parts(base)):
                radix = next((each for each in groups if self.is_same(each, parts[0])), parts[0])
                groups.setdefault(radix, []).append(Factor(base, power))
            else:
                joined.append(Factor(base, power))
        for radix, group in groups.items():
            if len(group) == 1 and (group[0].power > 0 or radix is not None):
                joined += group
                continue
            size = -group[0].power if len(group) == 1 else 1  # A square stays one, as `lm` looks for those.
            exponent = weighted_sum((power / size, base.owner.inputs[-1].astype(dtype)) for base, power in group)
            joined.append(Factor(tensor.exp(exponent) if radix is None else radix.astype(dtype) ** exponent, size))
        return joined


def _in_lower_tail(terms: list[Monomial]) -> list[Monomial]:
    """The chance of an interval, ``f(a) - f(b)``, is ``f(-b) - f(-a)`` too. Where both are small it has its digits."""
    match terms:
        case [Monomial(ours, [(first, 1)]), Monomial(theirs, [(second, 1)])] if ours == -theirs:
            if (kind := producer(first)) in ("Erfc", "Sigmoid") and kind == producer(second):
                a, b = argument(first), argument(second)
                is_mirrored = a > -b if kind == "Sigmoid" else a < -b
                ends = tensor.switch(is_mirrored, -b, a), tensor.switch(is_mirrored, -a, b)
                return [single(first.owner.op(end), 1, weight) for end, weight in zip(ends, (ours, theirs))]
    return terms


def _summands(x: Variable, expand: Callable[[Variable], list[Monomial]]) -> list[Monomial]:
    signs = (1, -1) if producer(x) == "Sub" else itertools.repeat(1)
    return [term.times(Monomial(sign)) for sign, each in zip(signs, x.owner.inputs) for term in expand(each)]


def constant(number: float, dtype: str) -> Variable:
    """The libraries would choose the dtype of a plain number by ``floatX``."""
    return tensor.constant(np.array(number, dtype))


def with_shapes(x: Variable, others: Iterable[Variable]) -> Variable:
    """``x`` broadcast against the others."""
    for each in others:
        x = x if all(each.broadcastable) and each.ndim <= x.ndim else tensor.second(each, x)
    return x


def weighted_sum(terms: Iterable[tuple[float, Variable]]) -> Variable:
    """Added from left to right."""
    total = None
    for weight, x in terms:
        x = x if abs(weight) == 1 else constant(abs(weight), x.dtype) * x
        total = (x if weight > 0 else negated(x)) if total is None else total + x if weight > 0 else total - x
    return total
