"""The libraries' ops that read and write by an index."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....symbolic.library import AnyVariable, Apply
from ....symbolic.ops import raw_index_of
from ...ir.elementwise import Fn
from ...ir.nodes import Node
from ...ir.sizes import fixed
from ..lowering import Array, Lowered, Lowering, are_sizes, rule, sizes
from .selection import Entry, read, write


def index_of(low: Lowering, node: Apply, values: Sequence[Array], first: int) -> list[Entry]:
    """The index that an op takes from its inputs after ``first``."""
    given = dict(zip(node.inputs[first:], values))

    def convert(entry: Any) -> Any:
        if isinstance(entry, (np.integer, np.ndarray)):  # In a constant slice.
            return int(entry)
        value = given[entry] if isinstance(entry, AnyVariable) else entry
        if isinstance(value, slice):
            parts = [convert(part) for part in (value.start, value.stop, value.step)]
            return slice(*(low.dim(part) if isinstance(part, Node) else part for part in parts))
        if not isinstance(value, np.ndarray):
            return value
        return low.tensor(value, entry) if value.ndim or entry.type.dtype == "bool" else value.item()

    return [convert(entry) for entry in raw_index_of(node)]


@rule("MakeSlice")
def _make_slice(low: Lowering, node: Apply, *parts: Array | None) -> Lowered:
    return slice(*(None if part is None else low.dim(part) for part in parts))


@rule("Subtensor", "AdvancedSubtensor")
def _read(low: Lowering, node: Apply, x: Array, *args: Array) -> Lowered:
    index = index_of(low, node, args, 1)
    if isinstance(x, np.ndarray) and all(isinstance(entry, int) for entry in index):
        return sizes(x[tuple(fixed(entry) for entry in index if isinstance(entry, int))])
    if isinstance(x, np.ndarray) and len(index) == 1 and x.ndim == 1:
        (entry,) = index
        if isinstance(entry, slice):
            return x[slice(*(None if each is None else fixed(each) for each in (entry.start, entry.stop, entry.step)))]
        if are_sizes(*args) and node.inputs[1].type.dtype != "bool":
            return sizes(x[np.vectorize(fixed, otypes=[int])(args[0])])
    return read(low.build, low.tensor(x, node.inputs[0]), index)


@rule("IncSubtensor", "AdvancedIncSubtensor")
def _write(low: Lowering, node: Apply, x: Array, values: Array, *args: Array) -> Lowered:
    index, adds = index_of(low, node, args, 2), not node.op.set_instead_of_inc
    is_one_size = isinstance(values, np.ndarray) and not adds and len(index) == 1
    if isinstance(x, np.ndarray) and x.ndim == 1 and is_one_size and isinstance(index[0], int):
        x = x.copy()
        x[index[0]] = low.dim(values)
        return x
    x, values = low.tensors(node, [x, values])
    if adds and getattr(node.op, "ignore_duplicates", False):
        values = low.build.map(Fn.ADD, read(low.build, x, index), low.build.cast(values, x.dtype))
        adds = False
    return write(low.build, x, index, values, adds)
