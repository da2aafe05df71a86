"""Dynamic sizes: lengths that depend on values."""

from collections.abc import Sequence

import numpy as np

from ..errors import Unsupported
from ..ir.builder import Builder
from ..ir.callback import NOT_MEASURED, Argument, Callback, MeasureLater, Objects, Site, Unmeasured
from ..ir.nodes import Node
from ..ir.sizes import Dim, Shape

_CONTROL_FLOW = {"IfElse", "Scan"}  # They need their numbers at once, and keep what they hold out of Python.


def require_outside_loops(build: Builder, nodes: Sequence[Node]) -> None:
    if any(map(build.motion.causes, nodes)):
        raise Unsupported("a length that depends on values inside a loop")


def add_call(
    build: Builder,
    site: Site,
    parts: Sequence[tuple[Node, Shape]],
    shapes: Sequence[Shape] = (),
    unless: Shape = (),
) -> Node:
    """A call that reads ``parts``, which are in C order, and has results of these ``shapes``."""
    outside = build.outside
    site.arrays = [(node.dtype, len(shape)) for node, shape in parts]
    outside.sites.append(site)
    args, every_shape = (outside.caller, *(node for node, _ in parts)), (*(shape for _, shape in parts), *shapes)
    call = Callback(args, (), "bool", site, every_shape, unless)
    (build.checks if site.first_measure is None else outside.measures)[call] = None
    if any(NOT_MEASURED in shape for shape in (unless, *shapes)):
        raise Unmeasured
    return call


def measured(build: Builder, value: Node) -> Dim:
    """An integer of no axes as a size. Raises ``Unsupported`` for one that changes from step to step of a loop."""
    outside = build.outside
    if value not in outside.made:
        require_outside_loops(build, [value])
        if not outside.may_measure and outside.within and _CONTROL_FLOW.isdisjoint(outside.within[-1:]):
            raise Unsupported("a length that depends on values")
        outside.waiting[value] = None
        if outside.may_postpone and len(outside.within) < 2 and _CONTROL_FLOW.isdisjoint(outside.within):
            raise MeasureLater
        measure_waiting(build)
    return outside.made[value]


def measure_waiting(build: Builder) -> None:
    outside = build.outside
    values, outside.waiting = list(outside.waiting), {}
    if values:
        site = Site("a length", [Argument(len(values), _integers)], first_measure=len(outside.lengths))
        lengths = tuple(outside.next_length() for _ in values)
        outside.made.update(zip(values, lengths))
        add_call(build, site, [(build.dense(build.cast(value, "int64")), ()) for value in values], unless=lengths)


def _integers(objects: Objects, *views: np.ndarray) -> list[int]:
    return list(map(int, views))
