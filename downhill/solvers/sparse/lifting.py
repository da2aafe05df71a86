"""Lifting: each pick from the effects, such as ``u[group]``, becomes a variable of its own.

Crossed effects need hundreds of colours, since a level meets so many others. But a pick meets only the picks in its own
row, so the lifted Hessian needs about one colour for each term, and its entries add up to those of the true one.
"""

import functools
from collections.abc import Collection, Sequence

import numpy as np
import scipy.sparse

from ...symbolic import ops
from ...symbolic.analysis.sparsity import Sparsity
from ...symbolic.autodiff.jvp import moved_by
from ...symbolic.graph.traversal import rebuild, remake, walk
from ...symbolic.library import AnyVariable, Variable, shared
from ...symbolic.ops import Trait, has_trait
from .colouring import Colouring
from .patterns import filled, rows_of, symmetric
from .structure import SparseMatrix, Structure


def with_early_picks(loss: Variable, effects: Sequence[Variable]) -> Variable:
    """``(scale * z)[group]`` becomes ``scale * z[group]``, and ``(z @ root)[group]`` likewise."""
    moved = moved_by(effects, [loss])

    @functools.cache
    def picked(array: Variable, rows: Variable) -> Variable:
        node = array.owner if array in moved else None
        if node is not None and ops.op_name(node.op) == "Elemwise":
            inputs = [each if each.broadcastable[0] else picked(each, rows) for each in node.inputs]
            return remake(node, inputs)[array.index]
        if node is not None and ops.is_dense_product(node) and node.inputs[0].ndim == 2 and node.inputs[1] not in moved:
            return remake(node, [picked(node.inputs[0], rows), node.inputs[1]])[0]
        return array[rows]

    early = {}
    for node in walk([loss])[1]:
        index = list(ops.index_of(node)) if has_trait(node, Trait.INDEXES) and node.inputs[0] in moved else []
        is_by_rows = len(index) == 1 and isinstance(index[0], AnyVariable) and index[0].type.ndim == 1
        if is_by_rows and index[0].dtype != "bool" and not node.inputs[0].broadcastable[0]:
            early[node.outputs[0]] = picked(node.inputs[0], index[0])
    return rebuild([loss], early, stop=early)[0]


def picks_in(loss: Variable, effects: Collection[Variable]) -> list[Variable]:
    """The last arrays on the way to the loss that an index has picked straight from the effects."""
    selected, found = set(effects), set[Variable]()
    for node in walk([loss])[1]:
        if ops.selects(node) and node.inputs[0] in selected:
            selected.update(node.outputs)
            found.update(node.outputs if ops.op_name(node.op) == "AdvancedSubtensor" else ())
    return [each for each in walk([loss], found)[0] if each in found]


def lifted(loss: Variable, picks: Sequence[Variable], sparsity: Sparsity) -> tuple[Variable, list[Variable]]:
    """The loss with a shared variable in place of each pick, and those."""
    shapes = list(map(sparsity.shape, picks))
    stand_ins = {pick: shared(np.zeros(shape, pick.dtype), shape=shape) for pick, shape in zip(picks, shapes)}
    return rebuild([loss], stand_ins, stop=stand_ins)[0], list(stand_ins.values())


class Lifting:
    """``origins`` has the effect that each lifted value is, and ``colouring`` is that of the lifted Hessian."""

    def __init__(self, origins: np.ndarray, count: int, colouring: Colouring) -> None:
        self.origins, self._count, self.colouring = origins, count, colouring
        rows, columns = origins[rows_of(colouring.pattern)], origins[colouring.pattern.indices]
        pattern = symmetric(scipy.sparse.csr_matrix((np.ones(len(rows), bool), (rows, columns)), (count, count)))
        self.structure = Structure(colouring, pattern)
        keys = rows_of(pattern).astype("int64") * count + pattern.indices
        self._targets = keys.searchsorted(rows.astype("int64") * count + columns)

    def lowered(self, vector: np.ndarray) -> np.ndarray:
        """A gradient in the effects."""
        return np.bincount(self.origins, vector, self._count)

    def matrix(self, entries: np.ndarray) -> SparseMatrix:
        """The Hessian in the effects."""
        pattern = self.structure.pattern
        return self.structure.own(filled(pattern, np.bincount(self._targets, entries, pattern.nnz)))

    def entries(self, matrix: scipy.sparse.csr_matrix) -> np.ndarray:
        """For each lifted entry, the one of this matrix that it adds to."""
        return matrix.data[self._targets]
