"""Lengths that depend on values."""

from collections.abc import Sequence

from ..errors import Unsupported
from ..ir.builder import Builder
from ..ir.callback import NOT_MEASURED, Argument, Perform, Site, Unmeasured
from ..ir.nodes import Node
from ..ir.sizes import Dim, Shape
from .opaque import copied


def require_outside_loops(build: Builder, nodes: Sequence[Node]) -> None:
    if any(map(build.motion.causes, nodes)):
        raise Unsupported("a length that depends on values inside a loop")


def add_call(
    build: Builder,
    site: Site,
    parts: Sequence[tuple[Node, Shape]],
    shapes: Sequence[Shape] = (),
    unless: Dim | None = None,
) -> Node:
    """A call that reads ``parts``, which are in C order, and has results of these ``shapes``."""
    outside = build.outside
    site.arrays = [(node.dtype, len(shape)) for node, shape in parts]
    outside.sites.append(site)
    args, every_shape = (outside.caller, *(node for node, _ in parts)), (*(shape for _, shape in parts), *shapes)
    call = Perform(args, (), "bool", site, every_shape, unless)
    (build.checks if site.first_measure is None else outside.measures)[call] = None
    if unless == NOT_MEASURED or any(NOT_MEASURED in shape for shape in shapes):
        raise Unmeasured
    return call


def measured(build: Builder, value: Node) -> Dim:
    """An integer of no axes as a size. Raises ``Unsupported`` for one that changes from step to step of a loop."""
    outside = build.outside
    if value not in outside.made:
        require_outside_loops(build, [value])
        site = Site("a length", [Argument(1, copied)], first_measure=len(outside.lengths))
        outside.made[value] = outside.next_length()
        add_call(build, site, [(build.dense(build.cast(value, "int64")), ())], unless=outside.made[value])
    return outside.made[value]
