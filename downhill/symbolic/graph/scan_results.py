"""What the steps of a ``scan`` add up, and how to have it give out more than it did."""

import dataclasses
from collections.abc import Callable

from ..library import Apply, Variable, tensor
from ..ops import passes_through, producer
from .inner_graphs import graph_of
from .scan_parts import parts_of
from .traversal import rebuild, walk


def is_running_total(trace: Variable) -> bool:
    """Whether an output of a loop is a state that each step only adds to or subtracts from."""
    tapped, outputs = parts_of(trace.owner).tapped, trace.owner.op.inner_outputs
    if trace.index >= len(tapped) or (state := tapped[trace.index]).is_filled or list(state.reads) != [0]:
        return False
    value, nodes = state.reads[0], walk(outputs)[1]
    while value is not state.writes[1]:
        readers = [(node, place) for node in nodes for place, each in enumerate(node.inputs) if each is value]
        if len(readers) != 1:
            return False
        ((node, place),) = readers
        value = node.outputs[0]
        if producer(value) != "Add" and (place or not (producer(value) == "Sub" or passes_through(node))):
            return False
    return True


def mapped_along(
    loop: Apply, sequence: Variable, of_step: Callable[[list[Variable], list[Variable], Variable], list[Variable]]
) -> list[Variable]:
    """What ``of_step`` makes of the body's inputs, its outputs and an item of ``sequence``, stacked over the steps."""
    info, graph, parts = loop.op.info, graph_of(loop.op), parts_of(loop)
    inner, item = [each.type() for each in graph.inputs], sequence[0].type()
    body = rebuild(graph.outputs, dict(zip(graph.inputs, inner)))
    added, steps = of_step(inner, body, item), tensor.minimum(parts.steps, sequence.shape[0])
    last_result = len(body) - len(parts.untraced) - (parts.until is not None)
    op = type(loop.op)(
        [item, *inner],
        [*body[:last_result], *added, *body[last_result:]],
        dataclasses.replace(info, n_seqs=info.n_seqs + 1, n_nit_sot=info.n_nit_sot + len(added)),
        mode=loop.op.mode,
    )
    first_constant = len(loop.inputs) - len(parts.constants)
    outer = [*loop.inputs[1:first_constant], *[steps] * len(added), *loop.inputs[first_constant:]]
    first = len(parts.tapped) + len(parts.mapped)
    return op.make_node(steps, sequence, *outer).outputs[first : first + len(added)]
