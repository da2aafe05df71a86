"""Works out integers that pass through arrays on their way to being a shape, an axis or a slice."""

from collections.abc import Sequence

from ...engines.protocol import Uncovered
from ..ir.nodes import Node
from ..ir.sizes import Dim, compute, fixed
from .elementwise import ON_SIZES


def size_at(node: Node, index: tuple[int, ...]) -> Dim:
    if node.op == "view":
        place = node.offset + sum(i * stride for i, stride in zip(index, node.strides) if i)
        return place if node.base.op == "iota" else size_at(node.base, _unravel(fixed(place), node.base.shape))
    if not node.dtype.startswith("float"):
        if node.op in ("literal", "size"):
            return node.detail
        if node.op == "constant":
            return int(node.detail.reshape(node.shape)[index])
        if node.op == "paste":
            piece, background = node.args
            inner = tuple(i - fixed(start) for i, start in zip(index, node.detail))
            is_inside = all(fixed(compute(_is_below, i, length)) for i, length in zip(inner, piece.shape))
            return size_at(piece, inner) if is_inside else size_at(background, index)
        if node.op == "map" and (node.detail == "copy" or (node.detail, node.dtype) == ("cast", "int64")):
            return size_at(node.args[0], index)
        if node.op == "map" and node.detail in ON_SIZES:
            return compute(ON_SIZES[node.detail], *(size_at(arg, index) for arg in node.args))
    raise Uncovered("a shape, an axis or a slice that depends on the values of the data")


def _is_below(index: int, length: int) -> bool:
    return 0 <= index < length


def _unravel(place: int, shape: Sequence[Dim]) -> tuple[int, ...]:
    index = []
    for length in reversed(shape[1:]):
        place, within = divmod(place, fixed(length)) if place else (0, 0)
        index.append(within)
    return (place, *reversed(index)) if shape else ()
