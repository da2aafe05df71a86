"""Simplifies primitives as they are made.

Each rule looks only a few nodes back, so the time grows with the graph. No rule knows who else reads a node, so none
may repeat more than a little arithmetic. Forms that must be stable before the gradient is taken are in
``symbolic/rewrite/stabilize.py``.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .builder import Builder
from .elementwise import Fn
from .matmul import sum_as_product, with_products_turned
from .nodes import Map, Node, Paste, Reduce, View, is_map, varying_axes
from .paste import add_pastes, read_paste
from .sizes import count

_DEPTH, _MOST_MEMBERS = 8, 30
# For each function of a sum or a product, whether each argument is added or multiplied (1), or the inverse (-1).
_SIGNS: dict[Fn, dict[Fn, tuple[int, ...]]] = {
    Fn.ADD: {Fn.ADD: (1, 1), Fn.SUBTRACT: (1, -1), Fn.NEGATIVE: (-1,)},
    Fn.MULTIPLY: {Fn.MULTIPLY: (1, 1), Fn.DIVIDE: (1, -1), Fn.RECIPROCAL: (-1,), Fn.NEGATIVE: (1,)},
}
# These lose their digits near zero. ``1 + sign * f(x)`` is ``outer * g(inner * x)``, as (f, sign): (outer, g, inner).
_NEAR_ONE = {
    (Fn.SIGMOID, -1): (1, Fn.SIGMOID, -1),
    (Fn.EXP, -1): (-1, Fn.EXPM1, 1),
    (Fn.ERF, 1): (1, Fn.ERFC, -1),
    (Fn.ERF, -1): (1, Fn.ERFC, 1),
    (Fn.ERFC, -1): (1, Fn.ERF, 1),
}


class _Member(NamedTuple):
    """A term of a sum or a factor of a product, at any depth."""

    node: Node
    sign: int
    path: tuple[int, ...]  # The place of each argument on the way to it.


def _members(x: Node, group: Fn) -> list[_Member]:
    """Those nearest to ``x`` come first."""
    found = [_Member(x, 1, ())]
    for node, sign, path in found:
        if group is Fn.MULTIPLY and is_map(node, Fn.SQUARE) and not is_map(node.args[0], *_SIGNS[group], Fn.SQUARE):
            found.append(_Member(node.args[0], sign, (*path, 0)))  # One of its two factors.
        elif isinstance(node, Map) and len(path) < _DEPTH and len(found) < _MOST_MEMBERS:
            for place, its_sign in enumerate(_SIGNS[group].get(node.function, ())):
                found.append(_Member(node.args[place], sign * its_sign, (*path, place)))
    return found[1:]


def _merged_constant(group: Fn, first: _Member, second: _Member) -> float | None:
    """One number for two, unless that loses something: ``(1 - p) + 1e-9`` must not become ``1 - p``."""
    a, b, kind = first.node.number, second.node.number, np.dtype(first.node.dtype).type
    if a is None or b is None or not (math.isfinite(a) and math.isfinite(b)):
        return None
    if group is Fn.ADD:
        total = Fraction(a) * first.sign * second.sign + Fraction(b)
        return float(total) if abs(total) < 1e30 and float(kind(total)) == total else None
    return a * b if first.sign == second.sign == 1 and 1e-30 < abs(a * b) < 1e30 else None


def _over_own_magnitude(*members: _Member) -> tuple[_Member, _Member] | None:
    """The two of ``x / abs(x)``, in that order."""
    for top, bottom in (members, members[::-1]):
        if top.sign > 0 > bottom.sign and is_map(bottom.node, Fn.ABSOLUTE) and bottom.node.args[0] is top.node:
            return top, bottom
    return None


def _mask_of(x: Node) -> tuple[Node, Node, int] | None:
    """For a choice between a value and zero: the condition, the value, and the place of the value."""
    if is_map(x, Fn.SWITCH):
        for place in (1, 2):
            if x.args[3 - place].number == 0:
                return x.args[0], x.args[place], place
    return None


class Algebra(Builder):
    """A builder that may change how a value is rounded, and may give a number where the formula gives NaN."""

    def __init__(self) -> None:
        super().__init__()
        self._is_exact = False
        self._constants: dict[tuple[object, ...], Node] = {}

    @contextmanager
    def exactly(self) -> Iterator[None]:
        before, self._is_exact = self._is_exact, True
        try:
            yield
        finally:
            self._is_exact = before

    def add(self, node: Node) -> Node:
        simpler = None
        match node:
            case _ if 0 in node.shape:
                pass
            case View():
                simpler = self._view(node)
            case Map():
                simpler = with_products_turned(self, node) or (None if self._is_exact else self._map(node))
            case Reduce() if not self._is_exact:
                simpler = self._total(node)
        return simpler or super().add(node)

    def constant(self, array: np.ndarray) -> Node:
        """Equal constants are one node, so that what is computed from them is computed once."""
        key = array.dtype, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest()
        if key not in self._constants:
            self._constants[key] = super().constant(array)
        return self._constants[key]

    def _like(self, node: Node, number: float) -> Node:
        with np.errstate(all="ignore"):
            return self.broadcast(self.constant(np.array(number).astype(node.dtype)), node.shape)

    def _signed(self, x: Node, sign: int) -> Node:
        return x if sign > 0 else self.map(Fn.NEGATIVE, x)

    def _view(self, node: View) -> Node | None:
        base = node.base
        if is_map(base, Fn.CAST) and isinstance(base.args[0], Paste) and not node.shape:  # A length, in a mean.
            return self.cast(self.view(base.args[0], (), node.offset, ()), node.dtype)
        return read_paste(self, node) if isinstance(base, Paste) else None

    def _map(self, node: Map) -> Node | None:
        function, first = node.function, node.args[0]
        if not node.shape and (folded := self._folded(node)):
            return folded
        if function is Fn.CAST:
            is_of_floats = node.dtype.startswith("float") and first.dtype.startswith("float")
            return self._cast(node) or (self._under_mask(node) if is_of_floats else None)
        if function is Fn.SWITCH:
            return self._choice(node)
        if not node.dtype.startswith("float"):
            return None
        if function in (Fn.ADD, Fn.SUBTRACT):
            return self._sum(node) or self._cancelled(node, Fn.ADD) or self._of_one_mask(node) or add_pastes(self, node)
        if function in (Fn.MULTIPLY, Fn.DIVIDE):
            return self._product(node) or self._cancelled(node, Fn.MULTIPLY) or self._under_mask(node)
        if function in (Fn.NEGATIVE, Fn.RECIPROCAL) and is_map(first, function):
            return first.args[0]
        if function in (Fn.ABSOLUTE, Fn.SQUARE) and is_map(first, Fn.NEGATIVE, Fn.ABSOLUTE):
            return self.map(function, first.args[0])
        if function is Fn.NEGATIVE:
            return self._under_mask(node)
        return self._logarithm(first) if function is Fn.LOG else None

    def _folded(self, node: Map) -> Node | None:
        if any(arg.number is None for arg in node.args):
            return None
        values = [np.array(arg.number, arg.dtype) for arg in node.args]
        with np.errstate(all="ignore"):
            if node.function is Fn.CAST:
                return self.constant(values[0].astype(node.dtype))
            if isinstance(ufunc := getattr(np, node.function.label, None), np.ufunc) and values[0].dtype != "bool":
                return self.constant(np.asarray(ufunc(*values)).astype(node.dtype))
        return None

    def _cast(self, node: Map) -> Node | None:
        """One cast for two, if the first loses nothing."""
        (middle,) = node.args
        if not is_map(middle, Fn.CAST):
            return None
        source, between = np.dtype(middle.args[0].dtype), np.dtype(middle.dtype)
        is_whole = np.can_cast(source, between) and (source.itemsize < between.itemsize or source.kind == "b")
        stays_in_range = between.kind != "f" or source.kind == "f" or np.dtype(node.dtype).kind in "fb"
        return self.cast(middle.args[0], node.dtype) if is_whole and stays_in_range else None

    def _choice(self, node: Map) -> Node | None:
        condition, *branches = node.args
        if condition.number is not None or branches[0] is branches[1]:
            return branches[0 if condition.number else 1]
        for place, branch in enumerate(branches):
            if is_map(branch, Fn.SWITCH) and branch.args[0] is condition:
                branches[place] = branch.args[1 + place]
                return self.map(Fn.SWITCH, condition, *branches)
        # Masks within masks become one, or each product would have to pass through them all.
        if (outer := _mask_of(node)) and (inner := _mask_of(outer[1])):
            both = (test if place == 1 else self.map(Fn.INVERT, test) for test, _, place in (outer, inner))
            return self.map(Fn.SWITCH, self.map(Fn.AND, *both), inner[1], self.scalar(0, node.dtype))
        return None

    def _under_mask(self, node: Map) -> Node | None:
        """What is masked stays zero, so the branch that a ``switch`` does not take cannot spoil the gradient."""
        for place, arg in enumerate(node.args[: 1 if node.function is Fn.DIVIDE else 2]):
            if mask := _mask_of(arg):
                condition, value, side = mask
                args = *node.args[:place], value, *node.args[place + 1 :]
                return self._masked(condition, self.map(node.function, *args, dtype=node.dtype), side)
        return None

    def _of_one_mask(self, node: Map) -> Node | None:
        """The slopes of a value that a branch reads twice stay under its mask."""
        first, second = map(_mask_of, node.args)
        if not (first and second and first[0] is second[0] and first[2] == second[2]):
            return None
        return self._masked(first[0], self.map(node.function, first[1], second[1]), first[2])

    def _masked(self, condition: Node, value: Node, side: int) -> Node:
        return self.map(Fn.SWITCH, condition, *[value, self.scalar(0, value.dtype)][:: 1 if side == 1 else -1])

    def _sum(self, node: Map) -> Node | None:
        (a, b), sign = node.args, 1 if node.function is Fn.ADD else -1
        if b.number == 0 or a.number == 0:
            return a if b.number == 0 else self._signed(b, sign)
        if is_map(b, Fn.NEGATIVE):
            return self.map(Fn.SUBTRACT if sign > 0 else Fn.ADD, a, b.args[0])
        if is_map(a, Fn.NEGATIVE) and sign > 0:
            return self.map(Fn.SUBTRACT, b, a.args[0])
        for constant, its_sign, term, term_sign in ((a, 1, b, sign), (b, sign, a, 1)):
            if constant.number in (1, -1) and isinstance(term, Map):
                one = its_sign * int(constant.number or 0)
                if form := _NEAR_ONE.get((term.function, one * term_sign)):
                    outer, function, inner = form
                    return self._signed(self.map(function, self._signed(term.args[0], inner)), one * outer)
        return None

    def _product(self, node: Map) -> Node | None:
        a, b = node.args
        if node.function is Fn.DIVIDE:
            if a.number == 0 and b.number is None:
                return a
            if (divisor := b.number) and abs(math.frexp(divisor)[0]) == 0.5 and 1e-30 < abs(divisor) < 1e30:
                return self.map(Fn.MULTIPLY, a, self._like(b, 1 / divisor))  # Any other would round differently.
            return None
        for constant, other in ((a, b), (b, a)):
            if constant.number in (0, 1, -1):
                return self._signed(other, int(constant.number)) if constant.number else constant
        return self.map(Fn.SQUARE, a) if a is b else None

    def _replaced(self, x: Node, changes: dict[tuple[int, ...], Node]) -> Node:
        """``x`` with other members at the given paths."""
        if not changes or () in changes:
            return changes.get((), x)
        assert isinstance(x, Map)
        if x.function is Fn.SQUARE:
            return self.map(Fn.MULTIPLY, x.args[0], changes[0,])
        parts = ({path[1:]: new for path, new in changes.items() if path[0] == place} for place in range(len(x.args)))
        return self.map(x.function, *map(self._replaced, x.args, parts))

    def _cancelled(self, node: Map, group: Fn) -> Node | None:
        """Drop a member that meets its inverse, or merge two constants. Each side has had its own turn."""
        members = [each for each in _members(node, group) if each.node.number != group.traits.identity]
        left = [each for each in members if each.path[0] == 0]
        for second in (each for each in members if each.path[0] == 1):
            is_constant = second.node.number is not None
            for first in left:
                if group is Fn.MULTIPLY and (pair := _over_own_magnitude(first, second)):
                    top, bottom = pair
                    return self._replaced(
                        node, {top.path: self.map(Fn.SIGN, top.node), bottom.path: self._like(node, 1)}
                    )
                if first.node is second.node and first.sign != second.sign:
                    merged = group.traits.identity
                elif not is_constant or (merged := _merged_constant(group, first, second)) is None:
                    continue
                numbers = {first.path: group.identity(node.dtype), second.path: merged or 0}
                return self._replaced(node, {path: self._like(node, value) for path, value in numbers.items()})
        return None

    def _logarithm(self, x: Node) -> Node | None:
        """``log1p``, where one is the only number in a sum, and so cannot be there to keep it from zero."""
        terms = _members(x, Fn.ADD)
        numbers = [each for each in terms if each.node.number is not None]
        if len(numbers) != 1 or numbers[0].node.number != numbers[0].sign:
            return None
        if len(numbers[0].path) > 1 and any(each.sign < 0 for each in terms):
            return None
        return self.map(Fn.LOG1P, self._replaced(x, {numbers[0].path: self._like(x, 0)}))

    def _total(self, node: Reduce) -> Node | None:
        (x,), function = node.args, node.function
        kept = [axis for axis in range(len(x.shape)) if axis not in node.axes]
        varying = varying_axes(x)
        is_sum = function is Fn.ADD and x.dtype != "bool"
        if len(varying) < len(x.shape) and function is not Fn.MULTIPLY:  # Each distinct element is read once.
            axes = [place for place, axis in enumerate(varying) if axis in node.axes]
            total = self.cast(self.reduce(function, self.arrange(x, varying), axes), node.dtype)
            if is_sum:
                copies = count(x.shape[axis] for axis in node.axes if axis not in varying)
                total = self.map(Fn.MULTIPLY, total, self.scalar(copies, node.dtype))
            left = [axis for axis in varying if axis in kept]
            return self.put_back(total, left, kept, node.shape)
        if not (is_sum and x.dtype.startswith("float")):
            return None
        if product := sum_as_product(self, node):
            return self.cast(product, node.dtype)
        inner = x
        while is_map(inner, Fn.CAST) and inner.args[0].dtype.startswith("float"):
            inner = inner.args[0]
        if isinstance(inner, Reduce) and inner.function is Fn.ADD and not kept:
            terms = self.cast(inner.args[0], np.result_type(x.dtype, inner.args[0].dtype).name)
            return self.cast(self.reduce(Fn.ADD, terms, range(len(terms.shape))), node.dtype)
        for factor, sign, path in _members(x, Fn.MULTIPLY):  # One division for each total, and none for its terms.
            if sign < 0 and factor.number != 1 and not any(factor.strides[axis] != 0 for axis in node.axes):
                total = self.reduce(Fn.ADD, self._replaced(x, {path: self._like(x, 1)}), node.axes)
                return self.cast(self.map(Fn.DIVIDE, total, self.arrange(factor, kept)), node.dtype)
        return None
