"""``vmap``: a graph that is written for one item, over a batch of them.

It is a ``scan`` without states, so the library can run and differentiate it. The native and JAX engines know it by its
name, and compute all items at once.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from .graph.scan_parts import ScanParts, scan_of
from .graph.traversal import always_needed, rebuild, walk
from .library import Constant, Variable, tensor

_NAME = "downhill.vmap"


def is_vmap(scan_op: Any) -> bool:
    return scan_op.name == _NAME and scan_op.info.n_nit_sot == scan_op.info.n_outer_outputs


def vmap(outputs: Sequence[Variable], batches: Mapping[Variable, Variable], length: Any) -> list[Variable]:
    """``outputs`` with a first axis of ``length``, given a batch with such an axis for some of their inputs."""
    outside = _Outside(outputs, batches)
    read = [each for each in walk(outputs, outside)[0] if each in outside and each not in batches]
    inner = {each: each.type() for each in (*batches, *read)}
    length = tensor.as_tensor_variable(length).astype("int64")
    sequences = [(batch, inner[item]) for item, batch in batches.items()]
    mapped = [(length, each) for each in rebuild(outputs, inner, stop=inner)]
    parts = ScanParts(length, sequences, [], mapped, [], [(each, inner[each]) for each in read], None)
    return scan_of(parts, name=_NAME).outputs


class _Outside:
    """The items, and the arrays that no item reaches. What only a branch of ``ifelse`` needs stays under it."""

    def __init__(self, outputs: Sequence[Variable], items: Mapping[Variable, Variable]) -> None:
        self._items, self._needed, self._reached = items, always_needed(outputs, items), set(items)
        for node in walk(outputs, items)[1]:
            if not self._reached.isdisjoint(node.inputs):
                self._reached.update(node.outputs)

    def __contains__(self, variable: Variable) -> bool:
        if isinstance(variable, Constant):
            return getattr(variable.type, "ndim", 0) > 0
        if variable.owner is None or variable in self._items:
            return True
        is_array = isinstance(variable.type, tensor.TensorType)
        return is_array and variable in self._needed and variable not in self._reached
