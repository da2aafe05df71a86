"""Mends Aesara's gradient of a ``scan`` that has a state and ``until``.

It counts the steps that were made by the length of the first output, which also holds the start of the state. So it
reads each sequence too far on. The count is corrected afterwards, which also serves a gradient that the user took.
"""

from collections.abc import Sequence

from ..graph.inner_graphs import graph_of, inlined, with_body
from ..graph.patterns import argument_of
from ..graph.scan_parts import parts_of
from ..graph.traversal import rebuild, walk
from ..library import IS_AESARA, Apply, Variable
from ..ops import op_name, producer


def with_scan_gradients_mended(outputs: Sequence[Variable]) -> list[Variable]:
    nodes = walk(outputs)[1] if IS_AESARA else []
    if not any(map(_has_wrong_count, nodes)):
        return list(outputs)
    counts = dict(filter(None, map(_wrong_count, nodes)))
    new: dict[Variable, Variable] = {}
    for node in nodes:
        inputs = [new.get(each, each) for each in node.inputs]
        results = rebuild(node.outputs, dict(zip(node.inputs, inputs)), stop=set(node.inputs))
        if _holds_wrong_count(node):
            results = _with_body_mended(results[0].owner)
        new |= {old: now - counts[old] if old in counts else now for old, now in zip(node.outputs, results)}
    return [new.get(each, each) for each in outputs]


def _with_body_mended(node: Apply) -> list[Variable]:
    if op_name(node.op) != "Scan":
        return with_scan_gradients_mended(inlined(node, node.inputs))
    body = graph_of(node.op)
    return with_body(node, body.inputs, with_scan_gradients_mended(body.outputs)).outputs


def _has_wrong_count(node: Apply) -> bool:
    return _wrong_count(node) is not None or _holds_wrong_count(node)


def _holds_wrong_count(node: Apply) -> bool:
    return any(map(_has_wrong_count, walk(getattr(node.op, "inner_outputs", ()))[1]))


def _wrong_count(node: Apply) -> tuple[Variable, int] | None:
    """For the gradient of such a loop, the count and by how much it is too large."""
    if op_name(node.op) != "Scan" or not (node.op.info.n_mit_mot and node.op.info.n_nit_sot):
        return None
    count = parts_of(node).mapped[0][0]
    states = argument_of(argument_of(count, "Subtensor"), "Shape")
    if states is None or producer(states) != "Scan" or not states.owner.op.info.as_while or states.index:
        return None
    tapped = parts_of(states.owner).tapped
    return (count, max(tapped[0].writes)) if tapped else None
