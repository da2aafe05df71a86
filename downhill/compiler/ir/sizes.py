"""Lengths that are known only when a batch arrives, as polynomials over named symbols.

Equal polynomials are equal sizes. Whatever else lowering wants to know of them is a guard: it is answered for the
batch at hand, and asked again when other shapes are bound.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ..errors import Unsupported

_TYPICAL_LENGTH = 720720


class Pin(Exception):
    """Lowering needs the value of some symbols, and must start again with these lengths fixed."""

    def __init__(self, lengths: frozenset[int]) -> None:
        self.lengths = lengths


@dataclass(frozen=True, order=True)
class Symbol:
    """A length that can vary, or with ``last`` the number of a loop's step, which runs from zero to that."""

    name: str
    value: int = field(compare=False)  # For the batch at hand.
    is_rows: bool = field(default=False, compare=False)
    last: "Dim | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class Quotient:
    """A floor division that leaves a remainder, and so is no polynomial."""

    dividend: "Dim"
    divisor: "Dim"

    @property
    def name(self) -> str:
        return f"(({formula(self.dividend)}) // ({formula(self.divisor)}))"


Atom: TypeAlias = Symbol | Quotient
Monomial: TypeAlias = tuple[Atom, ...]  # In the order of their names.


class Size:
    """A polynomial with integer coefficients. One that is constant is an ``int`` instead."""

    __slots__ = ("_hash", "now", "symbols", "terms", "typical")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self.symbols: frozenset[Symbol] = frozenset().union(*(_symbols_in(atom) for each in terms for atom in each))
        self.now = evaluate(self, lambda symbol: symbol.value)
        self.typical = evaluate(self, lambda symbol: _TYPICAL_LENGTH)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: "Dim") -> "Dim":
        return self if other == 0 else _polynomial([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: "Dim") -> "Dim":
        if other == 1:
            return self
        return _polynomial(
            (tuple(sorted(ours + theirs, key=_name_of)), a * b)
            for ours, a in self.terms.items()
            for theirs, b in _terms(other).items()
        )

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        return floor_divide(self, other)

    def __rfloordiv__(self, other: "Dim") -> "Dim":
        return floor_divide(other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return str(self.now)  # As messages about shapes show it.


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]
Binding: TypeAlias = Callable[[Dim], int]
Relation: TypeAlias = Callable[[int, int], bool]

_name_of = operator.attrgetter("name")


def _terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Size) else {(): dim} if dim else {}


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    summed: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        summed[monomial] = summed.get(monomial, 0) + coefficient
    summed = {monomial: coefficient for monomial, coefficient in summed.items() if coefficient}
    return Size(summed) if any(summed) else summed.get((), 0)


def _symbols_in(atom: Atom) -> frozenset[Symbol]:
    return frozenset([atom]) if isinstance(atom, Symbol) else symbols_of(atom.dividend) | symbols_of(atom.divisor)


def size_of(symbol: Symbol) -> Size:
    return Size({(symbol,): 1})


def symbols_of(dim: Dim) -> frozenset[Symbol]:
    return dim.symbols if isinstance(dim, Size) else frozenset()


def steps_in(dim: Dim) -> list[Symbol]:
    """The counters of loops that ``dim`` moves with."""
    return sorted(symbol for symbol in dim.symbols if symbol.last is not None) if isinstance(dim, Size) else []


def evaluate(dim: Dim, value_of: Callable[[Symbol], int]) -> int:
    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return value_of(atom)
        divisor = evaluate(atom.divisor, value_of)
        return evaluate(atom.dividend, value_of) // divisor if divisor else 0

    return sum(coefficient * math.prod(map(of_atom, monomial)) for monomial, coefficient in _terms(dim).items())


def formula(dim: Dim) -> str:
    terms = (
        "*".join([str(coefficient)] * (coefficient != 1 or not monomial) + [atom.name for atom in monomial])
        for monomial, coefficient in sorted(_terms(dim).items(), key=_by_degree, reverse=True)
    )
    return " + ".join(terms).replace("+ -", "- ") or "0"


def _by_degree(term: tuple[Monomial, int]) -> tuple[int, list[str]]:
    return len(term[0]), [atom.name for atom in term[0]]


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    """As in NumPy, where a divisor of zero gives zero. What divides evenly is taken out of the ``Quotient``."""
    if divisor == 0 or (isinstance(dividend, int) and isinstance(divisor, int)):
        return now(dividend) // now(divisor) if divisor != 0 else 0
    lead, factor = max(_terms(divisor).items(), key=_by_degree)
    whole: Dim = 0
    rest = dividend
    while (now(divisor) or steps_in(divisor)) and (multiple := _multiple_in(rest, lead, factor)) != 0:
        whole, rest = whole + multiple, rest - multiple * divisor
    if rest == 0 or (isinstance(rest, int) and isinstance(divisor, int)):
        return whole + now(rest) // (now(divisor) or 1)
    if steps_in(rest) or steps_in(divisor):
        raise Unsupported("an index that is divided inside a loop")
    return whole + Size({(Quotient(rest, divisor),): 1})


def _multiple_in(dim: Dim, lead: Monomial, factor: int) -> Dim:
    """The highest term of ``dim`` that is a multiple of ``factor * lead``, divided by that."""
    for monomial, coefficient in sorted(_terms(dim).items(), key=_by_degree, reverse=True):
        if coefficient % factor == 0 and not Counter(lead) - Counter(monomial):
            return _polynomial([(tuple((Counter(monomial) - Counter(lead)).elements()), coefficient // factor)])
    return 0


def along(dim: Dim, step: Symbol) -> tuple[Dim, Dim]:
    """The value at the first step of a loop, and what each step adds."""
    if step not in symbols_of(dim):
        return dim, 0
    start = _polynomial(term for term in _terms(dim).items() if step not in term[0])
    slope = floor_divide(dim - start, size_of(step))
    if steps_in(slope):
        raise Unsupported("an index that is a product of the counters of loops")
    return start, slope


def total(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.add, dims, 0)


def count(shape: Iterable[Dim]) -> Dim:
    """The number of elements."""
    return functools.reduce(operator.mul, shape, 1)


def now(dim: Dim) -> int:
    """The value for the batch at hand."""
    return dim.now if isinstance(dim, Size) else dim


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def typical(dim: Dim) -> int:
    """A value to compare by that is the same for every batch."""
    return dim.typical if isinstance(dim, Size) else dim


def fixed(dim: Dim) -> int:
    if steps_in(dim):
        raise Unsupported("a shape that changes from one step of a loop to the next")
    if isinstance(dim, Size):
        raise Pin(frozenset(symbol.value for symbol in dim.symbols))
    return dim


def is_rows(dim: Dim) -> bool:
    """Whether a length follows the rows of the batch."""
    return isinstance(dim, Size) and any(symbol.is_rows for symbol in dim.symbols)


def has_rows(shape: Iterable[Dim]) -> bool:
    return any(map(is_rows, shape))


def unit_of(dim: Dim) -> Dim:
    """The rows of which ``dim`` is a multiple, or ``dim`` itself."""
    for symbol in sorted(symbols_of(dim)):
        if symbol.is_rows and all(monomial.count(symbol) == 1 for monomial in _terms(dim)):
            return size_of(symbol)
    return dim


class Sizes:
    """The symbols of one lowering, and its guards."""

    def __init__(self) -> None:
        self._by_value: dict[int, Symbol] = {}
        self.guards: dict[tuple[Relation, Size], bool] = {}
        self._loops = 0

    def symbol(self, value: int, is_rows: bool = False) -> Size:
        """The symbol for an input length. Equal lengths are taken to stay equal."""
        name = f"{'rows' if is_rows else 'length'}{len(self._by_value) or ''}"
        return size_of(self._by_value.setdefault(value, Symbol(name, value, is_rows)))

    def step(self, steps: Dim) -> Symbol:
        """The counter of a new loop."""
        self._loops += 1
        return Symbol(f"step{self._loops}", 0, last=steps - 1)

    def holds(self, compare: Relation, first: Dim, second: Dim) -> bool:
        """Whether a comparison holds now; shapes for which that differs are lowered anew."""
        difference = first - second
        if isinstance(difference, int):
            return compare(difference, 0)
        if steps := steps_in(difference):
            return self._holds_throughout(compare, difference, steps[0])
        return self.guards.setdefault((compare, difference), compare(difference.now, 0))

    def _holds_throughout(self, compare: Relation, difference: Dim, step: Symbol) -> bool:
        """What is linear in a loop's counter has its extremes at the first step and the last."""
        assert step.last is not None
        start, slope = along(difference, step)
        test = operator.gt if compare in (operator.eq, operator.ne) else compare
        answers = {
            (self.holds(test, end, 0), self.holds(compare, end, 0)) for end in (start, start + slope * step.last)
        }
        if len(answers) > 1:
            raise Unsupported("a slice or a shape that changes its form from one step of a loop to the next")
        return answers.pop()[1]

    def maximum(self, first: Dim, second: Dim) -> Dim:
        return first if self.holds(operator.ge, first, second) else second

    def minimum(self, first: Dim, second: Dim) -> Dim:
        return first if self.holds(operator.le, first, second) else second

    def bind(self, patterns: Sequence[Dim], lengths: Sequence[int]) -> Binding | None:
        """The value of every size, given the ``lengths`` of ``patterns``; None if a guard fails."""
        values: dict[Symbol, int] = {}
        for pattern, length in zip(patterns, lengths):
            known = pattern if isinstance(pattern, int) else values.setdefault(min(pattern.symbols), length)
            if known != length:
                return None
        found: dict[Size, int] = {}

        def value(dim: Dim) -> int:
            if isinstance(dim, int):
                return dim
            if dim not in found:
                found[dim] = evaluate(dim, values.__getitem__)
            return found[dim]

        holds = all(compare(value(dim), 0) == answer for (compare, dim), answer in self.guards.items())
        return value if holds else None
