"""Sparse structure: the pattern of a Hessian or of JᵀJ for the data at hand, with its colouring and its solver."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import scipy.sparse

from ...helpers.locks import cached_property
from ...symbolic.analysis.sparsity import NotSparse, Sparsity, products, value_of
from ...symbolic.graph.constants import digest_of
from ...symbolic.graph.traversal import shared_leaves, walk
from ...symbolic.library import Variable, is_random
from .colouring import Colouring, colour_hessian, colour_jacobian
from .ldl import SparseLDL, is_affordable
from .patterns import Pattern, filled, rows_of, symmetric

Data = Mapping[Variable, Any]  # The value of each input.
Found = TypeVar("Found")


class SparseMatrix(scipy.sparse.csr_matrix):
    """One that has an entry, if only a zero, wherever the pattern of its structure has."""

    structure: "Structure"

    def diagonal(self, k: int = 0) -> np.ndarray:
        is_own = not k and "structure" in vars(self)  # The results of arithmetic have none.
        return self.data[self.structure.diagonal] if is_own else super().diagonal(k)


class Structure:
    """The colouring is that of the Hessian, or of the Jacobian. The pattern is symmetric either way."""

    def __init__(self, colouring: Colouring, pattern: Pattern) -> None:
        self.colouring, self.pattern = colouring, pattern

    @cached_property
    def ldl(self) -> SparseLDL:
        return SparseLDL(self.pattern)

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The places of its entries."""
        return np.flatnonzero(rows_of(self.pattern) == self.pattern.indices)

    @cached_property
    def _blank(self) -> SparseMatrix:
        return SparseMatrix(self.pattern)

    def own(self, matrix: scipy.sparse.csr_matrix) -> SparseMatrix:
        found = filled(self._blank, matrix.data)
        found.structure = self
        return found


class Finder(Generic[Found]):
    """It keeps what it has found for as long as the shapes stay the same, and the indices on which that depends."""

    def __init__(self, outputs: Sequence[Variable], params: Sequence[Variable], fixed: Sequence[Variable] = ()) -> None:
        self._outputs, self._params, self._fixed = outputs, params, fixed
        self._shared = [each for each in shared_leaves(walk(outputs)[0]) if not is_random(each)]
        self._kept: tuple[Any, dict[Variable, bytes], Any] = None, {}, None

    def find(self, data: Data) -> Found:
        known_shapes, digests, found = self._kept
        shapes = [value_of(leaf, data).shape for leaf in (*data, *self._shared)]
        if shapes != known_shapes or any(digest_of(value_of(leaf, data)) != old for leaf, old in digests.items()):
            self._kept = None, {}, None
            found = self._analyse(sparsity := Sparsity(self._params, data, self._fixed), data)
            self._kept = shapes, {leaf: digest_of(value) for leaf, value in sparsity.values.read.items()}, found
        return found

    def _analyse(self, sparsity: Sparsity, data: Data) -> Found:
        raise NotImplementedError


class StructureFinder(Finder[Structure | None]):
    """For the Hessian of a loss, or with ``of_jacobian`` for arrays of residuals.

    It finds None if the matrix is not sparse enough to gain from it, or its factor is past the limits.
    """

    def __init__(self, outputs: Sequence[Variable], params: Sequence[Variable], of_jacobian: bool) -> None:
        super().__init__(outputs, params)
        self._of_jacobian = of_jacobian

    def _analyse(self, sparsity: Sparsity, data: Data) -> Structure | None:
        try:
            if self._of_jacobian:
                jacobian = sparsity.jacobian(self._outputs)
                pattern, colouring = symmetric(products(jacobian, jacobian)), colour_jacobian(jacobian)
            else:
                colouring = colour_hessian(pattern := symmetric(sparsity.hessian(self._outputs[0])))
        except NotSparse:
            return None
        if colouring is None or colouring.count > sparsity.count / 3 or not is_affordable(pattern):
            return None
        return Structure(colouring, pattern)
