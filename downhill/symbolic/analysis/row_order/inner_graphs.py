"""Follows the labels into ops that hold a graph."""

from collections.abc import Mapping
from typing import Any

from ...graph.inner_graphs import graph_of
from ...library import Apply, Variable
from ..shapes import Lengths, Unknown
from .axes import FIXED, Axes, Flow, Ordered, RowAxis, broadcast, meet, ndim_of, rule, tolerant


def _lengths_inside(outside: Lengths, sources: Mapping[Variable, Variable]) -> Lengths:
    """A loop's input may lack the first axis of its source."""

    def shape(variable: Variable) -> tuple[int, ...]:
        return outside.shape(sources[variable])[ndim_of(sources[variable]) - ndim_of(variable) :]

    def value(variable: Variable) -> Any:
        if ndim_of(sources[variable]) != ndim_of(variable):
            raise Unknown
        return outside.value(sources[variable])

    return Lengths(shape, value)


@rule("OpFromGraph")
@tolerant
def _inline(flow: Flow, node: Apply) -> list[Axes | str]:
    graph = graph_of(node.op)
    sources = dict(zip(graph.inputs, node.inputs))
    known = {inner: flow.state(outer) for inner, outer in sources.items()}
    inside = Flow(known, _lengths_inside(flow.lengths, sources), flow.rows).follow(graph.outputs)
    return [inside.state(output) for output in graph.outputs]


@rule("Scan")
def _loop(flow: Flow, node: Apply) -> list[Axes | str]:
    """Rows may lie across the steps. They may be the steps only if no step leaves anything to the next."""
    op, graph = node.op, graph_of(node.op)
    links = op.get_oinp_iinp_iout_oout_mappings()
    sources = {inner: node.inputs[links["outer_inp_from_inner_inp"][i]] for i, inner in enumerate(graph.inputs)}
    known = {inner: flow[outer][ndim_of(outer) - ndim_of(inner) :] for inner, outer in sources.items()}
    fed_back = [
        (graph.inputs[tap], graph.outputs[place])
        for place, taps in links["inner_inp_from_inner_out"].items()
        for tap in taps
    ]
    steps = meet(*(flow[outer][0] for inner, outer in sources.items() if ndim_of(outer) > ndim_of(inner)))
    if isinstance(steps, RowAxis) and (op.info.as_while or any(hasattr(state.type, "dtype") for state, _ in fed_back)):
        raise Ordered
    lengths = _lengths_inside(flow.lengths, sources)
    while True:  # A state that starts as zeros takes on the labels of what the steps put into it.
        inside, before = Flow(known, lengths, flow.rows).follow(graph.outputs), dict(known)
        for state, new in fed_back:
            known[state] = broadcast(known[state], inside[new])
        if known == before:
            break
    if op.info.as_while:
        inside.require_indifferent(graph.outputs[-1])
    results: list[Axes | str] = []
    for place, output in enumerate(node.outputs):
        inner = [graph.outputs[each] for each in links["inner_out_from_outer_out"][place]]
        starts = [known[graph.inputs[tap]] for tap in links["inner_inp_from_outer_out"][place]]
        stacked = (steps if isinstance(steps, RowAxis) else FIXED,) * (ndim_of(output) - ndim_of(inner[0]))
        results.append((*stacked, *broadcast(*(inside[each] for each in inner), *starts)))
    return results
