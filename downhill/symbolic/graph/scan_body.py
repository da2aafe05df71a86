"""Rebuilds the body of a ``scan``."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from ..library import Apply, Variable
from .inner_graphs import graph_of, with_body
from .traversal import rebuild

# All outputs of a loop must come from one new loop, though they are asked for one at a time.
_improved: WeakKeyDictionary[Apply, Apply | None] = WeakKeyDictionary()


def with_body_improved(variable: Variable, improve: Callable[[Variable], Variable]) -> Variable:
    """An output of a loop whose body has been through ``improve``, or the same output if that changes nothing."""
    node = variable.owner
    if variable.index == 0:
        _improved[node] = _new_loop(node, improve)
    return (_improved[node] or node).outputs[variable.index]


def _new_loop(node: Apply, improve: Callable[[Variable], Variable]) -> Apply | None:
    body = graph_of(node.op)
    results = rebuild(body.outputs, {}, improve)
    if results == list(body.outputs):
        return None
    return with_body(node, body.inputs, results)
