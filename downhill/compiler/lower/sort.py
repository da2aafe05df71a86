"""Sorts, and the ops that are built on them."""

import operator

import numpy as np

from ...symbolic.library import Apply
from ...symbolic.ops import op_name
from ..errors import Unsupported
from ..ir.builder import Builder
from ..ir.nodes import Node, Output
from ..ir.sizes import count, fixed
from ..ir.sort import SearchSorted, Sort, Sorted
from .indexing.selection import read
from .lowering import Array, Lowered, Lowering, rule


def sort(build: Builder, x: Node, axis: int, wanted: Sorted) -> Node:
    if x.shape[axis] == 1 or 0 in x.shape:
        return x if wanted is Sorted.VALUES else build.full(0, x.shape, "int64")
    order = [*build.loop_order([x], [each for each in range(len(x.shape)) if each != axis]), axis]
    lines = build.arrange(x, order)
    rows = build.dense(build.reshape(lines, (count(lines.shape[:-1]), x.shape[axis])))
    source = rows.args[0] if isinstance(rows, Output) else None
    if isinstance(rows, Output) and isinstance(source, Sort) and rows.index and wanted is Sorted.ORDER:
        # The order of a permutation is its inverse, which is how the gradient of a sort asks for the ranks.
        wanted = Sorted.RANKS if rows.index == Sorted.ORDER else Sorted.ORDER
    else:
        source = build.add(Sort((rows,), rows.shape, x.dtype))
    result = build.add(Output((source,), rows.shape, x.dtype if wanted is Sorted.VALUES else "int64", int(wanted)))
    return build.put_back(build.reshape(result, lines.shape), order)


@rule("SortOp", "ArgSortOp")
def _sort(low: Lowering, node: Apply, x: Array, *axis: Array) -> Lowered:
    if getattr(node.op, "order", None) is not None:
        raise Unsupported("a sort by fields")
    x = low.tensor(x, node.inputs[0])
    along = low.axis(node, [x, *axis])
    return sort(low.build, x, along, Sorted.VALUES if op_name(node.op) == "SortOp" else Sorted.ORDER)


@rule("TopKOp")
def _top(low: Lowering, node: Apply, x: Array, number: Array) -> Lowered:
    """Aesara's, which promises no order among the k."""
    build, op, x, k = low.build, node.op, low.tensor(x, node.inputs[0]), low.dim(number)
    axis = op.axis % len(x.shape)
    if fixed(k) == 0 or build.sizes.holds(operator.gt, abs(fixed(k)), x.shape[axis]):
        raise Unsupported("a k that perform refuses in its own words")
    index = [*[slice(None)] * axis, slice(-k, None) if fixed(k) > 0 else slice(-k)]
    wanted = [Sorted.VALUES] * op.return_values + [Sorted.ORDER] * op.return_indices
    results = [read(build, sort(build, x, axis, each), index) for each in wanted]
    return [build.cast(result, output.dtype) for result, output in zip(results, node.outputs)]


@rule("SearchsortedOp")
def _search(low: Lowering, node: Apply, *args: Array) -> Lowered:
    build, (table, values, *sorter) = low.build, low.tensors(node, args)
    if len(table.shape) != 1:
        raise Unsupported("searchsorted in several arrays")
    if 0 in table.shape or 0 in values.shape:
        return build.full(0, values.shape, "int64")
    dtype, flat = np.result_type(table.dtype, values.dtype).name, (count(values.shape),)
    both = read(build, table, sorter), build.reshape(values, flat)
    vectors = tuple(build.dense(build.cast(each, dtype)) for each in both)
    return build.reshape(build.add(SearchSorted(vectors, flat, "int64", node.op.side == "right")), values.shape)
