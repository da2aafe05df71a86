"""Shape folding: works out integers on their way to being a shape, an axis or a slice, before any kernel runs."""

import itertools
import operator
from collections.abc import Callable, Sequence

from ..errors import Unsupported
from ..ir.elementwise import Fn
from ..ir.nodes import Iota, Map, Node, Number, Paste, Reduce, SizeValue, Stored, View
from ..ir.sizes import Dim, Relation, Sizes, fixed, floor_divide, now, total

Measure = Callable[[Node, tuple[int, ...]], Dim]


def _comparison(compare: Relation) -> Callable[[Sizes, Dim, Dim], Dim]:
    return lambda known, a, b: int(known.holds(compare, a, b))


def _sign(known: Sizes, a: Dim) -> Dim:
    return 1 if known.holds(operator.gt, a, 0) else -known.holds(operator.lt, a, 0)


ON_SIZES: dict[Fn, Callable[..., Dim]] = {
    Fn.ADD: lambda known, a, b: a + b,
    Fn.SUBTRACT: lambda known, a, b: a - b,
    Fn.MULTIPLY: lambda known, a, b: a * b,
    Fn.FLOOR_DIVIDE: lambda known, a, b: floor_divide(a, b),
    Fn.REMAINDER: lambda known, a, b: a - a // b * b if known.holds(operator.ne, b, 0) else 0,
    Fn.NEGATIVE: lambda known, a: -a,
    Fn.ABSOLUTE: lambda known, a: known.maximum(a, -a),
    Fn.SIGN: _sign,
    Fn.SQUARE: lambda known, a: a * a,
    Fn.MAXIMUM: Sizes.maximum,
    Fn.MINIMUM: Sizes.minimum,
    Fn.AND: lambda known, a, b: fixed(a) & fixed(b),
    Fn.OR: lambda known, a, b: fixed(a) | fixed(b),
    Fn.LESS: _comparison(operator.lt),
    Fn.LESS_EQUAL: _comparison(operator.le),
    Fn.GREATER: _comparison(operator.gt),
    Fn.GREATER_EQUAL: _comparison(operator.ge),
    Fn.EQUAL: _comparison(operator.eq),
    Fn.NOT_EQUAL: _comparison(operator.ne),
    Fn.SWITCH: lambda known, test, a, b: a if known.holds(operator.ne, test, 0) else b,
    Fn.CLIP: lambda known, a, low, high: low if known.holds(operator.lt, a, low) else known.minimum(a, high),
}


def size_at(known: Sizes, node: Node, index: tuple[int, ...], measure: Measure | None = None) -> Dim:
    """An element of an array that was built from sizes. What depends on values is left to ``measure``, if there is one.

    It gets the terms and factors, so that ``x[i * 32 : (i + 1) * 32]`` measures only ``i`` and has a known length.
    """
    try:
        return _size_at(known, node, index, measure)
    except Unsupported:
        if measure is None or node.dtype.startswith("float"):
            raise
        return measure(node, index)


def _size_at(known: Sizes, node: Node, index: tuple[int, ...], measure: Measure | None) -> Dim:
    if isinstance(node, View):
        place = node.offset + total(i * stride for i, stride in zip(index, node.strides))
        base = node.base
        return place if isinstance(base, Iota) else size_at(known, base, _unravel(fixed(place), base.shape), measure)
    match node:
        case _ if node.dtype.startswith("float"):
            pass
        case Number(value=value):
            return int(value)
        case SizeValue(size=size):
            return size
        case Stored(array=array):
            return int(array.reshape([now(length) for length in node.shape])[index])
        case Paste(args=(piece, background), starts=starts):
            inner = tuple(i - fixed(start) for i, start in zip(index, starts))
            is_inside = all(i >= 0 and known.holds(operator.lt, i, length) for i, length in zip(inner, piece.shape))
            return size_at(known, piece, inner, measure) if is_inside else size_at(known, background, index, measure)
        case Map(function=Fn.COPY) | Map(function=Fn.CAST, dtype="int64"):
            return size_at(known, node.args[0], index, measure)
        case Map(function=Fn.INVERT, dtype="bool"):
            return 1 - size_at(known, node.args[0], index)
        case Reduce(function=Fn.OR, args=(terms,), axes=axes) if all(isinstance(terms.shape[a], int) for a in axes):
            kept = iter(index)
            ranges = [range(fixed(n)) if axis in axes else [next(kept)] for axis, n in enumerate(terms.shape)]
            return int(any(size_at(known, terms, place) for place in itertools.product(*ranges)))
        case Map(function=function) if function in ON_SIZES:
            measure = measure if function in (Fn.ADD, Fn.SUBTRACT, Fn.MULTIPLY, Fn.NEGATIVE) else None
            return ON_SIZES[function](known, *(size_at(known, arg, index, measure) for arg in node.args))
    raise Unsupported("a shape, an axis or a slice that depends on the values of the data")


def _unravel(place: int, shape: Sequence[Dim]) -> tuple[int, ...]:
    index = []
    for length in reversed(shape[1:]):
        place, within = divmod(place, fixed(length)) if place else (0, 0)
        index.append(within)
    return (place, *reversed(index)) if shape else ()
