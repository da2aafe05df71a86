"""LDLᵀ with a dense Schur complement: blocks are eliminated one by one, and LAPACK factors what they all share.

QDLDL works entry by entry, which is far slower on the dense corner that crossed effects or cameras leave.
"""

import numpy as np
import scipy

from ...engines.native.routines import routine

_MOST_SHARED = 5000
_MOST_WITHOUT_BLOCKS = 48  # LAPACK then factors the whole in less time than a call of QDLDL takes.
_LEAST_WORK = 1e6
_DENSE_SPEED = 30  # Multiplications by LAPACK in the time of one on a sparse column.


class SchurFactor:
    """The first ``head`` columns of ``order`` are sparse, with the pattern ``lower``. The rest are ``corner``."""

    def __init__(self, upper: scipy.sparse.csc_matrix, lower: scipy.sparse.csc_matrix, order: np.ndarray) -> None:
        (self.size, self.head), self.order, self.lower = lower.shape, order, lower
        self._shared = self.size - self.head
        self._values = np.zeros(lower.nnz + self.head + self._shared**2)
        lower.data, self._head_pivots, corner = np.split(self._values, [lower.nnz, lower.nnz + self.head])
        self.corner = corner.reshape((self._shared,) * 2, order="F")
        entries = upper.tocoo()
        self._places = places_in(lower, order, entries.row, entries.col)

    def factor(self, values: np.ndarray) -> np.ndarray:
        """The pivots, in its own order."""
        self._values.fill(0)
        self._values[self._places] = values
        if self.head and not _eliminate(self.head, self._shared, self.lower.indptr, self.lower.indices, self._values):
            return np.zeros(self.size)
        _, failed = scipy.linalg.lapack.dpotrf(self.corner, lower=True, clean=False, overwrite_a=True)
        return np.concatenate([self._head_pivots, self.corner.diagonal() ** 2 * (not failed)])

    def solve(self, vector: np.ndarray) -> np.ndarray:
        x, head, arrays = vector[self.order], self.head, (self.lower.indptr, self.lower.indices, self._values)
        if head:
            _forward(head, *arrays, x)
            x[:head] /= self._head_pivots
        x[head:] = scipy.linalg.lapack.dpotrs(self.corner, x[head:], lower=True)[0]
        if head:
            _backward(head, *arrays, x)
        found = np.empty(self.size)
        found[self.order] = x
        return found

    def corner_inverse(self) -> np.ndarray:
        """Its lower triangle counts, column by column."""
        return scipy.linalg.lapack.dpotri(self.corner, lower=True)[0].ravel("F")


def places_in(lower: scipy.sparse.csc_matrix, order: np.ndarray, ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of a matrix's entries in a factor's values: the sparse columns, their diagonal, and then the dense corner."""
    (size, head), rank = lower.shape, np.argsort(order)
    columns, rows = np.minimum(rank[ones], rank[others]), np.maximum(rank[ones], rank[others])
    keys = np.repeat(np.arange(head), np.diff(lower.indptr)) * size + lower.indices
    in_head = np.where(rows == columns, lower.nnz + rows, keys.searchsorted(columns * size + rows))
    return np.where(columns < head, in_head, lower.nnz + head + (columns - head) * (size - head) + rows - head)


def schur_factor(
    upper: scipy.sparse.csc_matrix, lower: scipy.sparse.csc_matrix, order: np.ndarray
) -> SchurFactor | None:
    """From QDLDL's order and the pattern of its factor. None unless most of the work ends in a dense corner."""
    size, counts = len(order), np.diff(lower.indptr).astype("int64")
    if size <= _MOST_WITHOUT_BLOCKS:
        return SchurFactor(upper, scipy.sparse.csc_matrix((size, 0)), order)
    # By the longest column at or below each in the elimination tree, the order changes and the pattern does not.
    longest = counts.copy()
    _longest_below(size, lower.indptr, lower.indices, longest)
    turn = np.argsort(longest, kind="stable")
    shared, work = np.arange(min(size, _MOST_SHARED + 1)), (counts[turn] ** 2.0).cumsum()
    costs = work[size - 1 - shared] + shared**3 / (3 * _DENSE_SPEED) + 4 * shared**2
    head = size - costs.argmin()
    if work[-1] < _LEAST_WORK or head > size - 2:
        return None
    marks = scipy.sparse.csc_matrix((np.ones(lower.nnz), lower.indices, lower.indptr), lower.shape)
    pattern = marks[:, turn[:head]][turn].tocsc()
    pattern.sort_indices()
    in_head = work[head - 1] - (pattern[head:].getnnz(axis=0) ** 2.0).sum()
    return SchurFactor(upper, pattern, order[turn]) if in_head < work[-1] / 4 else None


@routine
def _longest_below(size: int, starts: np.ndarray, rows: np.ndarray, longest: np.ndarray) -> int:
    for j in range(size):
        if starts[j] < starts[j + 1] and longest[rows[starts[j]]] < longest[j]:
            longest[rows[starts[j]]] = longest[j]
    return 0


@routine
def _eliminate(head: int, shared: int, starts: np.ndarray, rows: np.ndarray, values: np.ndarray) -> int:
    """Each column takes its outer product off the later ones. It gives 0 at a pivot that is not above zero."""
    diagonal = starts[head]
    for j in range(head):
        pivot, stop = values[diagonal + j], starts[j + 1]
        if pivot <= 0.0:
            return 0
        for entry in range(starts[j], stop):
            k, factor = rows[entry], values[entry] / pivot
            if k < head:
                values[diagonal + k] -= factor * values[entry]
                place = starts[k]
                for other in range(entry + 1, stop):
                    while rows[place] < rows[other]:
                        place += 1
                    values[place] -= factor * values[other]
            else:
                place = diagonal + (k - head) * shared
                for other in range(entry, stop):
                    values[place + rows[other]] -= factor * values[other]
            values[entry] = factor
    return 1


@routine
def _forward(head: int, starts: np.ndarray, rows: np.ndarray, lower: np.ndarray, x: np.ndarray) -> int:
    for j in range(head):
        for entry in range(starts[j], starts[j + 1]):
            x[rows[entry]] -= lower[entry] * x[j]
    return 0


@routine
def _backward(head: int, starts: np.ndarray, rows: np.ndarray, lower: np.ndarray, x: np.ndarray) -> int:
    for j in range(head - 1, -1, -1):
        for entry in range(starts[j], starts[j + 1]):
            x[j] -= lower[entry] * x[rows[entry]]
    return 0
