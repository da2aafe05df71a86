"""Works out what an array holds in the rows of a table that a batch does not touch.

A scatter, or a product with a transposed sparse matrix, is zero there. From that follows which values of a rule are
zero too, and which state stays as it is. Zero times or over anything is taken for zero, and state for finite: where
that is untrue, the dense update is not finite either.
"""

import math
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple, TypeAlias

from ..ir.elementwise import Fn
from ..ir.nodes import Map, Node, Reduce, Scatter, Slot, SparseMatmul, dense_strides, is_map
from ..ir.sizes import Dim, Shape, count, now


class Vague(Enum):
    FINITE = "finite"


# One number for all elements, the elements of some state, or None for what is not known.
Rest: TypeAlias = float | Slot | Vague | None


class Untouched(NamedTuple):
    """The ``rest`` of an array, outside the rows that its ``sources`` name."""

    rest: Rest
    sources: tuple[Node, ...] = ()


_KEEP_ZERO = {
    *(Fn.ABSOLUTE, Fn.NEGATIVE, Fn.SIGN, Fn.SQUARE, Fn.SQRT, Fn.CEIL, Fn.FLOOR, Fn.TRUNC, Fn.RINT, Fn.ROUND),
    *(Fn.EXPM1, Fn.LOG1P, Fn.SIN, Fn.SINH, Fn.TANH, Fn.ASINH, Fn.ATAN, Fn.ERF, Fn.CAST, Fn.MAXIMUM, Fn.MINIMUM),
}
_TESTS: dict[Fn, Callable[..., bool]] = {
    Fn.LESS: operator.lt,
    Fn.LESS_EQUAL: operator.le,
    Fn.GREATER: operator.gt,
    Fn.GREATER_EQUAL: operator.ge,
    Fn.EQUAL: operator.eq,
    Fn.NOT_EQUAL: operator.ne,
}


def _fits_a_row(offset: Dim, strides: Shape, lengths: Shape, pitch: Dim) -> bool:
    parts = [offset, pitch, *strides, *lengths]
    if not all(isinstance(each, int) for each in parts):
        return False
    spans = [now(stride) * (now(length) - 1) for stride, length in zip(strides, lengths)]
    low, high = (now(offset) + sum(pick(span, 0) for span in spans) for pick in (min, max))
    return low >= 0 and high < now(pitch)


def follows_rows(x: Node) -> bool:
    """Whether each row of a view reads only the same row of its base."""
    base = x.base
    if not x.shape or x.shape[:1] != base.shape[:1] or x.strides[0] != base.strides[0] or x.strides[0] == 0:
        return False
    return _fits_a_row(x.offset, x.strides[1:], x.shape[1:], base.strides[0])


def row_argument(scatter: Scatter) -> int | None:
    """The place among a scatter's arguments of the index that chooses the row."""
    values, addresses, *_ = scatter.args
    for axis in range(len(values.shape), len(addresses.shape)):
        if addresses.shape[axis] == scatter.shape[0] and addresses.strides[axis] == dense_strides(scatter.shape)[0]:
            others = [a for a, stride in enumerate(addresses.strides) if a != axis and stride != 0]
            strides, lengths = (tuple(each[a] for a in others) for each in (addresses.strides, addresses.shape))
            if _fits_a_row(addresses.offset, strides, lengths, count(scatter.shape[1:])):
                return 2 + axis - len(values.shape)
    return None


def is_source(node: Node) -> bool:
    if not node.shape or not all(isinstance(length, int) for length in node.shape):
        return False
    if isinstance(node, Scatter):
        return row_argument(node) is not None
    return isinstance(node, SparseMatmul) and node.is_transposed and isinstance(node.args[0], Slot)


def _is(rest: Rest, number: float) -> bool:
    return isinstance(rest, (int, float)) and rest == number


def _of_map(node: Map, rests: Sequence[Rest]) -> Rest:
    function, first, last = node.function, rests[0], rests[-1]
    if function in _TESTS:
        if isinstance(first, (int, float)) and isinstance(last, (int, float)):
            return _TESTS[function](first, last)
        return True if function is Fn.LESS and first is Vague.FINITE and _is(last, math.inf) else None
    if function in _KEEP_ZERO and all(_is(each, 0) for each in rests):
        return 0
    match function:
        case Fn.COPY:
            return first
        case Fn.CAST if isinstance(first, Slot) and first.dtype.startswith("float"):
            return first if node.dtype in (first.dtype, "float64") else None
        case Fn.ABSOLUTE if isinstance(first, Slot):
            return Vague.FINITE
        case Fn.ADD | Fn.SUBTRACT | Fn.OR if _is(last, 0):
            return first
        case Fn.ADD | Fn.OR if _is(first, 0):
            return last
        case Fn.MULTIPLY | Fn.AND if _is(first, 0) or _is(last, 0):
            return 0
        case Fn.MULTIPLY if _is(first, 1) or _is(last, 1):
            return last if _is(first, 1) else first
        case Fn.DIVIDE if _is(first, 0):
            return 0
        case Fn.POWER if _is(first, 0) and isinstance(last, (int, float)) and last > 0:
            return 0
        case Fn.CLIP if _is(first, 0) and _straddles_zero(*node.args[1:]):
            return 0
        case Fn.SWITCH if isinstance(first, (int, float)):
            return rests[1] if first else last
        case Fn.SWITCH if rests[1] == last:
            return last
    return None


def _straddles_zero(low: Node, high: Node) -> bool:
    if low.number is not None and high.number is not None:
        return low.number <= 0 <= high.number
    return is_map(low.base, Fn.NEGATIVE) and low.base.args[0].base is high.base and not high.base.shape


class Analysis:
    """Knows the arrays whose first axis is the rows of a table. They must be noted in order."""

    def __init__(self) -> None:
        self._known: dict[Node, Untouched] = {}

    def of(self, x: Node) -> Untouched:
        if x.number is not None:
            return Untouched(x.number)
        if not follows_rows(x):
            return Untouched(None)
        base = x.base
        rest, sources = Untouched(base) if isinstance(base, Slot) else self._known.get(base, Untouched(None))
        is_rearranged = count(x.shape) != count(base.shape) or x.strides != dense_strides(x.shape)
        return Untouched(None if is_rearranged and isinstance(rest, Slot) else rest, sources)

    def note(self, node: Node) -> None:
        if is_source(node):
            self._known[node] = Untouched(0, (node,))
        elif isinstance(node, Map):
            args = list(map(self.of, node.args))
            sources = tuple(dict.fromkeys(source for each in args for source in each.sources))
            self._known[node] = Untouched(_of_map(node, [each.rest for each in args]), sources)
        elif isinstance(node, Reduce) and 0 not in node.axes:
            rest, sources = self.of(node.args[0])
            self._known[node] = Untouched(rest if is_kept_by(node, rest) else None, sources)


def is_kept_by(reduction: Reduce, rest: Rest) -> bool:
    """Whether reducing any number of elements that are ``rest`` gives that again."""
    is_idempotent = reduction.function not in (Fn.ADD, Fn.MULTIPLY)
    return isinstance(rest, (int, float)) and (is_idempotent or rest == reduction.function.traits.identity)
