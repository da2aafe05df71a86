"""Finds the work in a step of a scan that need not wait for the step before, so it is done for all at once."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...symbolic.graph import traversal
from ...symbolic.graph.inner_graphs import graph_of
from ...symbolic.library import Variable, is_float, is_sparse
from ...symbolic.ops import op_name, producer
from ...symbolic.rewrite.library_rewrites import simplify


class Accumulation(NamedTuple):
    """A product of matrices that each step adds to a state, as the gradient of a weight is made."""

    state: int  # Among the states with one tap.
    factors: Sequence[Variable]


class Body:
    """One step of a scan, simplified.

    ``ahead`` are floats that depend on the sequences but on no state. ``accumulations`` are left out of ``outputs``.
    """

    def __init__(self, op: Any, last_only: Sequence[bool]) -> None:
        """``last_only`` says of each state with one tap whether only its last values are kept."""
        graph = graph_of(op)
        self.inputs, self.outputs = list(graph.inputs), simplify(graph.outputs)
        self.accumulations: list[Accumulation] = []
        self.ahead: list[Variable] = []
        nodes = traversal.walk(self.outputs)[1]
        if not any(op_name(node.op) == "IfElse" for node in nodes):  # Its sides must stay under their condition.
            self._take_out_accumulations(op, last_only, nodes)
            self._find_ahead(op)
        self.size = len(traversal.walk(self.results, set(self.ahead))[1])

    @property
    def results(self) -> list[Variable]:
        return [*self.outputs, *(factor for each in self.accumulations for factor in each.factors)]

    def _take_out_accumulations(self, op: Any, last_only: Sequence[bool], nodes: Sequence[Any]) -> None:
        uses = Counter([*self.outputs, *(each for node in nodes for each in node.inputs)])
        places = op.inner_sitsot_outs(list(range(len(self.outputs))))
        for number, (state, place) in enumerate(zip(op.inner_sitsot(self.inputs), places)):
            total = self.outputs[place]
            if not (last_only[number] and producer(total) == "Add" and uses[state] == uses[total] == 1):
                continue
            products = [each for each in total.owner.inputs if _is_matrix_product(each, total)]
            rest = [each for each in total.owner.inputs if each not in products]
            if products and state in rest:
                self.outputs[place] = sum(rest[1:], rest[0])
                self.accumulations += [Accumulation(number, each.owner.inputs) for each in products]

    def _find_ahead(self, op: Any) -> None:
        varying = set(op.inner_seqs(self.inputs))
        waiting = set(self.inputs) - varying - set(op.inner_non_seqs(self.inputs))
        read = list(self.results)
        for node in traversal.walk(self.results)[1]:
            if not waiting.isdisjoint(node.inputs):
                waiting.update(node.outputs)
                read += node.inputs
            elif not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
        # Anything cheaper than a product is fused into the step, at no cost.
        self.ahead = [
            each
            for each in dict.fromkeys(read)
            if each in varying and is_float(each) and not is_sparse(each)
            if any(op_name(node.op) == "Dot" for node in traversal.walk([each])[1])
        ]


def _is_matrix_product(term: Variable, total: Variable) -> bool:
    alike = (term.dtype, term.broadcastable) == (total.dtype, total.broadcastable)
    return producer(term) == "Dot" and alike and all(each.ndim == 2 for each in term.owner.inputs)
