"""Where a mask is true, as arrays whose length is measured."""

from ...ir.builder import Builder
from ...ir.elementwise import Fn
from ...ir.nodes import Node
from ...ir.sizes import count
from ...ir.sort import Nonzero
from ..dynamic_sizes import measured


def flat(build: Builder, x: Node) -> Node:
    return build.reshape(x, [count(x.shape)])


def count_of(build: Builder, mask: Node) -> Node:
    return build.reduce(Fn.ADD, build.cast(flat(build, mask), "int64"), [0])


def places_and_room(build: Builder, mask: Node) -> Node:
    return build.add(Nonzero((build.dense(flat(build, mask)),), (count(mask.shape) + 1,), "int64"))


def true_places(build: Builder, mask: Node) -> list[Node]:
    """``numpy.nonzero``."""
    if 0 in mask.shape:
        return [build.full(0, [0], "int64")] * len(mask.shape)
    length = build.length(measured(build, count_of(build, mask)))
    rest, places = build.view(places_and_room(build, mask), [length], 0, [1]), []
    for axis in reversed(mask.shape[1:]):
        divisor = build.scalar(axis, "int64")
        places.append(build.map(Fn.REMAINDER, rest, divisor))
        rest = build.map(Fn.FLOOR_DIVIDE, rest, divisor)
    return [rest, *reversed(places)]
