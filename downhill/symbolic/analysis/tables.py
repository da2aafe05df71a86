"""Finds the parameters that a loss uses as tables."""

from collections.abc import Iterable

from ..graph.inner_graphs import graph_of
from ..graph.traversal import walk
from ..library import Apply, Variable, is_sparse
from ..ops import Trait, has_trait, index_of, kind_of, passes_through, producer


def _looked_up(node: Apply) -> Iterable[Variable]:
    kind = kind_of(node.op)
    if kind == "AdvancedSubtensor":
        if getattr(next(index_of(node)), "dtype", "").startswith(("int", "uint")):
            yield node.inputs[0]
    elif has_trait(node, Trait.MATMUL) and is_sparse(node.inputs[0]):
        yield node.inputs[1]
    elif has_trait(node, Trait.HOLDS_GRAPH):
        graph = graph_of(node.op)
        inner = tables_in(graph.outputs)
        # A scan's last inputs are those that every step sees whole.
        whole = len(graph.inputs) if kind == "OpFromGraph" else node.op.info.n_non_seqs
        pairs = zip(node.inputs[::-1][:whole], graph.inputs[::-1])
        yield from (outer for outer, each in pairs if each in inner)


def tables_in(outputs: Iterable[Variable]) -> set[Variable]:
    """The variables whose rows are picked by an array of integers, or which a sparse matrix multiplies."""
    tables = set()
    for node in walk(outputs)[1]:
        for variable in _looked_up(node):
            while passes_through(variable.owner) or producer(variable) == "Cast" or _keeps_rows_first(variable):
                variable = variable.owner.inputs[0]
            tables.add(variable)
    return tables


def _keeps_rows_first(variable: Variable) -> bool:
    return producer(variable) == "DimShuffle" and list(variable.owner.op.new_order)[:1] == [0]
