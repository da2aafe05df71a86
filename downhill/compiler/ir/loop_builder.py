"""Makes loops, their states and their records."""

from collections.abc import Sequence

from .builder import Builder
from .loop import Carry, Kept, Loop, Record
from .nodes import Node
from .sizes import Dim, Shape, Symbol, is_rows


def storage_order(shape: Shape) -> list[int]:
    """The axes of a state as it is stored: rows first, so that it can be cut in blocks, and none of length one."""
    return sorted((axis for axis, length in enumerate(shape) if length != 1), key=lambda a: not is_rows(shape[a]))


def new_loop(
    build: Builder,
    step: Symbol,
    steps: Dim,
    rows: Shape,
    carries: Sequence[Carry] = (),
    results: Sequence[Node] = (),
    checks: Sequence[Node] = (),
    until: Node | None = None,
    when: Node | None = None,
    is_reversed: bool = False,
    stops_by_rows: bool = False,
) -> Loop:
    ends = [*(carry.next for carry in carries), *checks, *filter(None, [until])]
    read = [*ends, *results, *(carry.start for carry in carries), *filter(None, [when])]
    args, causes = build.motion.captures(read, step), build.motion.around(read, step)
    body = tuple(carries), tuple(results), tuple(checks), until
    return Loop(args, rows, "bool", step, steps, is_reversed, *body, causes, when, stops_by_rows)


def record(build: Builder, loop: Loop, kept: Kept, value: Node) -> Node:
    """What a loop keeps of a value. If that is an entry for each step, the steps are the first axis.

    In memory the rows come first where there are any, so that a block of them stays together through all the steps.
    """
    if kept in (Kept.FINAL, Kept.COUNT):
        return build.add(Record((loop,), value.shape, "int64" if kept is Kept.COUNT else value.dtype, 0, kept, value))
    axis = int(len(value.shape) > 1 and value.shape[:1] == loop.shape and not is_rows(loop.steps))
    shape = (*value.shape[:axis], loop.steps + (kept is Kept.TRACE), *value.shape[axis:])
    whole = build.add(Record((loop,), shape, value.dtype, axis, kept, value))
    return build.arrange(whole, [axis, *(each for each in range(len(shape)) if each != axis)])
