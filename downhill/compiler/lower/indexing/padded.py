"""Padding: sorts, slices and gathers among what a mask has selected, over all the entries and with no measured length.

They pass over the entries that are left out too, so they serve only where measuring takes too many plans.
"""

from collections.abc import Callable

import numpy as np

from ...ir.builder import Builder
from ...ir.elementwise import Fn
from ...ir.nodes import Node
from ...ir.sizes import Dim
from .masked import Masked
from .nonzero import count_of, places_and_room
from .selection import read


def _ranks(build: Builder, mask: Node) -> Node:
    """The place of each true element among those that are."""
    return build.map(Fn.SUBTRACT, build.cumulate(Fn.ADD, build.cast(mask, "int64"), 0), build.scalar(1, "int64"))


def _from_front(build: Builder, index: Node, length: Node) -> Node:
    is_negative = build.compare(Fn.LESS, index, build.scalar(0, "int64"))
    return build.map(Fn.SWITCH, is_negative, build.map(Fn.ADD, index, length), index)


def _places_at(build: Builder, mask: Node, ranks: Node, is_valid: Node) -> Node:
    zero = build.scalar(0, "int64")
    places = read(build, places_and_room(build, mask), [build.map(Fn.SWITCH, is_valid, ranks, zero)])
    return build.map(Fn.SWITCH, is_valid, places, zero)


def sliced_mask(build: Builder, mask: Node, start: Dim | None, stop: Dim | None, step: int) -> Node:
    """The mask of a slice with a positive step."""
    ranks, length, zero = _ranks(build, mask), count_of(build, mask), build.scalar(0, "int64")
    first = build.map(Fn.MAXIMUM, _from_front(build, build.scalar(start or 0, "int64"), length), zero)
    tests = [build.compare(Fn.GREATER_EQUAL, ranks, first)]
    if stop is not None:
        tests.append(build.compare(Fn.LESS, ranks, _from_front(build, build.scalar(stop, "int64"), length)))
    if step > 1:
        beyond = build.map(Fn.REMAINDER, build.map(Fn.SUBTRACT, ranks, first), build.scalar(step, "int64"))
        tests.append(build.compare(Fn.EQUAL, beyond, zero))
    for test in tests:
        mask = build.map(Fn.AND, mask, test)
    return mask


def places_of(build: Builder, mask: Node, index: Node, is_used: Node) -> Node:
    """An index into what ``mask`` selects, as one into all the entries. It is checked wherever it ``is_used``."""
    length = count_of(build, mask)
    ranks = _from_front(build, build.cast(index, "int64"), length)
    is_natural = build.compare(Fn.GREATER_EQUAL, ranks, build.scalar(0, "int64"))
    is_inside = build.map(Fn.AND, is_natural, build.compare(Fn.LESS, ranks, length))
    build.check(build.map(Fn.OR, is_inside, build.map(Fn.INVERT, is_used)), IndexError, "an index is out of bounds")
    return _places_at(build, mask, ranks, is_inside)


def sorted_in_place(build: Builder, x: Masked, sort: Callable[[Node], Node]) -> Masked:
    """A stable ``sort`` or argsort of a vector. The padding comes after the entries, so it stays behind its equals."""
    positions, dtype = build.position(x.mask.shape, 0), x.values.dtype
    is_entry = build.compare(Fn.LESS, positions, count_of(build, x.mask))
    packed = read(build, x.values, [_places_at(build, x.mask, positions, is_entry)])
    last = build.scalar(np.nan if dtype.startswith("float") else Fn.MINIMUM.identity(dtype), dtype)
    ranks = build.map(Fn.MAXIMUM, _ranks(build, x.mask), build.scalar(0, "int64"))
    return x.like(read(build, sort(build.map(Fn.SWITCH, is_entry, packed, last)), [ranks]))
