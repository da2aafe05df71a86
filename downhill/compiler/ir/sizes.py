"""Lengths that are known only when a batch arrives, such as its number of rows."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

Dim: TypeAlias = Any  # An int or a Size.


class Pin(Exception):
    """Lowering needs the value of these symbols, and must start again with them fixed."""

    def __init__(self, symbols: frozenset[int]) -> None:
        self.symbols = symbols


class Size:
    """An integer expression, known by its values for the batch at hand and for two imagined ones.

    Expressions that agree on all three are one object, and one that agrees on a constant is an ``int``.
    Each such guess is checked again for every new shape, so a coincidence costs time and nothing else.
    """

    def __init__(self, owner: "Sizes", index: int, probes: tuple[int, ...], symbols: frozenset[int]) -> None:
        self.owner, self.index, self.probes, self.symbols = owner, index, probes, symbols

    def __add__(self, other: Dim) -> Dim:
        return compute(operator.add, self, other)

    def __sub__(self, other: Dim) -> Dim:
        return compute(operator.sub, self, other)

    def __rsub__(self, other: Dim) -> Dim:
        return compute(operator.sub, other, self)

    def __mul__(self, other: Dim) -> Dim:
        return compute(operator.mul, self, other)

    def __neg__(self) -> Dim:
        return compute(operator.neg, self)

    def __floordiv__(self, other: Dim) -> Dim:
        return compute(floor_divide, self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return compute(floor_divide, other, self)

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return str(self.probes[0])


class Sizes:
    """The symbols of one lowering, the expressions over them, and the conditions that it assumed."""

    def __init__(self) -> None:
        self.symbols: list[Size] = []
        self._by_probes: dict[tuple[int, ...], Size] = {}
        self._steps: dict[tuple[Callable[..., int], tuple[Dim, ...]], Dim] = {}

    def symbol(self, value: int) -> Size:
        """The symbol for an input length. Equal lengths are assumed to stay equal."""
        for symbol in self.symbols:
            if symbol.probes[0] == value:
                return symbol
        number = len(self.symbols)
        probes = (value, 720720 * (1009 + 37 * number**2), 1000000007 + 7919104 * number)
        self.symbols.append(self._intern(probes, frozenset([value])))
        return self.symbols[-1]

    def _intern(self, probes: tuple[int, ...], symbols: frozenset[int]) -> Size:
        return self._by_probes.setdefault(probes, Size(self, len(self._by_probes), probes, symbols))

    def step(self, function: Callable[..., int], args: tuple[Dim, ...]) -> Dim:
        if (function, args) not in self._steps:
            columns = [arg.probes if isinstance(arg, Size) else (arg,) * 3 for arg in args]
            probes = tuple(int(function(*values)) for values in zip(*columns))
            symbols = frozenset().union(*(arg.symbols for arg in args if isinstance(arg, Size)))
            self._steps[function, args] = probes[0] if len(set(probes)) == 1 else self._intern(probes, symbols)
        return self._steps[function, args]

    def assume(self, function: Callable[..., Any], *args: Dim) -> bool:
        """Whether a condition holds now; shapes for which that differs are lowered anew."""
        holds = bool(function(*map(now, args)))
        if any(isinstance(arg, Size) for arg in args):
            self._steps[_Truth(function), args] = int(holds)
        return holds

    def bind(self, patterns: Sequence[Dim], lengths: Sequence[int]) -> Callable[[Dim], int] | None:
        """The value of every size, given the ``lengths`` of ``patterns``; None if an assumption fails."""
        values: dict[Dim, int] = {}

        def value_of(dim: Dim) -> int:
            return values[dim] if isinstance(dim, Size) else dim

        def agrees(dim: Dim, value: int) -> bool:
            return (values.setdefault(dim, value) if isinstance(dim, Size) else dim) == value

        if not all(map(agrees, patterns, lengths)):
            return None
        steps = self._steps.items()
        if not all(agrees(result, int(function(*map(value_of, args)))) for (function, args), result in steps):
            return None
        return value_of


class _Truth:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: int) -> int:
        return bool(self._function(*args))


def compute(function: Callable[..., Any], *args: Dim) -> Dim:
    owner = next((arg.owner for arg in args if isinstance(arg, Size)), None)
    return int(function(*args)) if owner is None else owner.step(function, args)


def floor_divide(a: int, b: int) -> int:
    return a // b if b else 0


def now(dim: Dim) -> int:
    """The value for the batch at hand."""
    return dim.probes[0] if isinstance(dim, Size) else dim


def typical(dim: Dim) -> int:
    """A value to compare by that is the same for every batch."""
    return dim.probes[1] if isinstance(dim, Size) else dim


def fixed(dim: Dim) -> int:
    if isinstance(dim, Size):
        raise Pin(dim.symbols)
    return dim


def has_rows(shape: Sequence[Dim]) -> bool:
    """Whether a shape follows the batch."""
    return any(isinstance(length, Size) for length in shape)


def unit_of(dim: Dim) -> Dim:
    """The symbol of which ``dim`` is a multiple, or ``dim`` itself."""
    if isinstance(dim, Size):
        for symbol in dim.owner.symbols:
            factor = dim.probes[2] // symbol.probes[2]
            if dim.probes == tuple(factor * probe for probe in symbol.probes) and symbol * factor is dim:
                return symbol
    return dim
