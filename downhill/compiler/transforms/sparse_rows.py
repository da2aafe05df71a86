"""Restates the updates that leave a table's other rows as they are, so that they pass over the touched rows alone.

Such a step writes nothing unless it is healthy, as saving a table in order to take an update back would cost far more.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...updates.step import HEALTHY
from ..ir.builder import Builder
from ..ir.elementwise import Fn
from ..ir.nodes import (
    Elementwise,
    Gather,
    Map,
    Node,
    Output,
    Reduce,
    Scatter,
    Slot,
    SparseMatmul,
    Store,
    View,
    in_order,
    varying_axes,
)
from ..ir.sizes import Dim, count, fixed, total
from ..ir.sparse_rows import FIRST_OF_SOURCES, ROW_COUNT, ROWS, DistinctRows, RowWrite
from .untouched_rows import Analysis, follows_rows, is_kept_by, row_argument

# A pass over all of a table is as fast, unless it has so many rows for each one that is named, and so many elements.
_LEAST_ROWS_FOR_EACH, _LEAST_ELEMENTS = 4, 4096


class _Touched:
    """The rows that some sources name. It restates an array over all rows as one over these."""

    def __init__(self, build: Builder, sources: Sequence[Node], entries: Mapping[Node, int]) -> None:
        self._build, self._table_rows = build, fixed(sources[0].shape[0])
        self._scatters = {each: self._index_of(each) for each in sources if isinstance(each, Scatter)}
        self._products = [each for each in sources if isinstance(each, SparseMatmul)]
        self._vectors = list(dict.fromkeys(map(self._flat, self._scatters.values())))
        self._matrices = {each.args[:3]: each.rows for each in self._products}
        self._entries = entries
        lengths = [*(each.shape[0] for each in self._vectors), *(entries[parts[0]] for parts in self._matrices)]
        self.capacity: Dim = 2 if total(lengths) == 1 else total(lengths)  # An axis of length one has no stride.
        args = (*self._vectors, *(part for parts in self._matrices for part in parts))
        self._distinct = build.add(
            DistinctRows(args, (self.capacity,), "int64", len(self._vectors), tuple(self._matrices.values()))
        )
        self.rows, self.count = self._output(ROWS, (self.capacity,)), self._output(ROW_COUNT, ())
        self._done: dict[Node, Node] = {}

    def is_worthwhile(self, elements: Dim) -> bool:
        has_few = self._build.sizes.holds(operator.le, self.capacity * _LEAST_ROWS_FOR_EACH, self._table_rows)
        return has_few and fixed(elements) >= _LEAST_ELEMENTS

    def _output(self, index: int, shape: tuple[Dim, ...], dtype: str = "int64") -> Node:
        return self._build.add(Output((self._distinct,), shape, dtype, index))

    @staticmethod
    def _index_of(scatter: Scatter) -> Node:
        return scatter.args[row_argument(scatter) or 0]

    def _flat(self, index: Node) -> Node:
        varying = self._build.arrange(index, varying_axes(index))
        return self._build.dense(self._build.reshape(varying, (count(varying.shape),)))

    def _places_like(self, index: Node) -> Node:
        vector, build = self._flat(index), self._build
        varying = varying_axes(index)
        places = self._output(FIRST_OF_SOURCES + self._vectors.index(vector), vector.shape)
        places = build.reshape(places, [index.shape[axis] for axis in varying])
        return build.put_back(places, varying, range(len(index.shape)), index.shape)

    def _scatter(self, node: Scatter) -> Node:
        args, place = list(node.args), row_argument(node) or 0
        lengths = list(args[1].shape)
        lengths[len(args[0].shape) + place - 2] = self.capacity
        args[1], args[place] = (
            self._build.iota(lengths, args[1].strides, args[1].offset),
            self._places_like(args[place]),
        )
        return self._with(node, args)

    def _product(self, node: SparseMatmul) -> Node:
        first = FIRST_OF_SOURCES + len(self._vectors) + 3 * list(self._matrices).index(node.args[:3])
        lengths = [node.rows + 1, *[self._entries[node.args[0]]] * 2]
        parts = [self._output(first + n, (length,), node.args[n].dtype) for n, length in enumerate(lengths)]
        return self._with(node, [*parts, node.args[3]])

    def _with(self, node: Node, args: Sequence[Node]) -> Node:
        return self._build.add(replace(node, args=tuple(args), shape=(self.capacity, *node.shape[1:])))

    def restricted(self, x: Node) -> Node:
        if x not in self._done:
            self._done[x] = self._restrict(x)
        return self._done[x]

    def _restrict(self, x: Node) -> Node:
        build, base, shape = self._build, x.base, (self.capacity, *x.shape[1:])
        if x.strides[0] == 0:
            return build.view(base, shape, x.offset, x.strides)
        is_by_row = isinstance(base, Map) or (isinstance(base, Reduce) and 0 not in base.axes)
        if not (follows_rows(x) and (is_by_row or base in self._scatters or base in self._products)):
            source = build.view(base, (*shape, x.shape[0]), x.offset, (0, *x.strides[1:], x.strides[0]))
            rows = build.arrange(self.rows, [0, *[None] * (len(shape) - 1)], shape)
            return build.add(Gather((source, rows), shape, x.dtype))
        if x is not base:
            return build.view(self.restricted(base), shape, x.offset, x.strides)
        if isinstance(x, Scatter):
            return self._scatter(x)
        return self._product(x) if isinstance(x, SparseMatmul) else self._with(x, list(map(self.restricted, x.args)))


class _Restatement:
    def __init__(self, build: Builder, entries: Mapping[Node, int]) -> None:
        self._build, self._entries, self.analysis = build, entries, Analysis()
        self._touched: dict[frozenset[Node], _Touched] = {}

    def touched(self, x: Node) -> _Touched | None:
        """The rows outside which something is known of ``x``, if keeping to them saves time."""
        sources = self.analysis.of(x).sources
        if not sources or not all(isinstance(length, int) for length in x.shape):
            return None
        if (key := frozenset(sources)) not in self._touched:
            self._touched[key] = _Touched(self._build, sources, self._entries)
        return self._touched[key] if self._touched[key].is_worthwhile(count(x.shape)) else None

    def with_short_totals(self, roots: Sequence[Node]) -> list[Node]:
        """The same values, but a total over a table's rows, such as a norm or the health, reads the touched ones."""
        new: dict[Node, Node] = {}
        for old in in_order(roots):
            node, args = old, tuple(new[arg] for arg in old.args)
            if args != old.args and isinstance(old, (Elementwise, Reduce, View)):
                node = self._build.add(replace(old, args=args))
            self.analysis.note(node)
            new[old] = self._short_total(node) if isinstance(node, Reduce) and 0 in node.axes else node
        return [new[root] for root in roots]

    def _short_total(self, node: Reduce) -> Node:
        build, rest = self._build, self.analysis.of(node.args[0]).rest
        if not (isinstance(rest, (int, float)) and is_kept_by(node, rest) and (touched := self.touched(node.args[0]))):
            return node
        short = build.add(replace(node, args=(touched.restricted(node.args[0]),)))
        if rest == node.function.traits.identity:
            return short
        return build.add(Map((short, build.full(rest, node.shape, node.dtype)), node.shape, node.dtype, node.function))


def by_rows(
    build: Builder, stores: Sequence[Store], entries: Mapping[Node, int], marks_after: int
) -> tuple[list[Store], list[Node]]:
    """The stores that are left, and the ``RowWrite`` nodes that take the place of the others.

    The last output is the health. ``entries`` has the most entries of each sparse input, by its pointers. The marks of
    the table in a slot are ``marks_after`` slots later.
    """
    restatement = _Restatement(build, entries)
    values = restatement.with_short_totals([store.value for store in stores])
    restated = [replace(store, value=value) for store, value in zip(stores, values)]
    tables = {
        store: touched
        for store in restated
        if store.is_state and restatement.analysis.of(store.value).rest is store.target
        if (touched := restatement.touched(store.value))
    }
    if not tables:  # A dense update needs the whole gradient anyway, but the monitors of a validation do not.
        return list(stores) if any(store.is_state for store in stores) else restated, []
    health = [store.value for store in restated if not store.is_state][-1]
    is_healthy = build.compare(Fn.EQUAL, health, build.scalar(HEALTHY, health.dtype))

    def if_healthy(value: Node, otherwise: Node) -> Node:
        return value if health.number == HEALTHY else build.map(Fn.SWITCH, is_healthy, value, otherwise)

    writes = []
    for store, touched in tables.items():
        table = store.target
        assert isinstance(table, Slot)
        marks = Slot((), table.shape[:1], "uint8", table.slot + marks_after)
        rows = build.dense(touched.restricted(store.value))
        args = (table, marks, rows, touched.rows, if_healthy(touched.count, build.scalar(0, "int64")))
        writes.append(build.add(RowWrite(args, rows.shape, table.dtype)))
    others = [store for store in restated if store not in tables]
    return [
        replace(each, value=if_healthy(each.value, each.target)) if each.is_state else each for each in others
    ], writes
