"""Sparse LDLᵀ factorization by QDLDL, and the selected inverse: the inverse's entries where the matrix has some."""

from typing import Any

import numpy as np
import qdldl
import scipy.sparse
import scipy.sparse.linalg

from ...engines.native.routines import routine
from .patterns import Pattern, filled, rows_of
from .schur import places_in, schur_factor

MOST_ENTRIES = 50_000_000  # Of a factor. With its copies and its selected inverse it then takes about 2 GB.
_MOST_WORK = 2e10  # Multiplications in one factorization, which then takes some ten seconds.


class SparseLDL:
    """It factors one matrix after another on a symmetric pattern with a whole diagonal, and holds the last."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.size, rows = pattern, pattern.shape[0], rows_of(pattern)
        self._kept = np.flatnonzero(pattern.indices <= rows)  # The lower triangle by rows is the upper by columns.
        starts = np.r_[0, np.bincount(rows[self._kept], minlength=self.size).cumsum()]
        self._upper = scipy.sparse.csc_matrix(
            (np.zeros(starts[-1]), pattern.indices[self._kept], starts), pattern.shape
        )
        self._diagonal = starts[1:] - 1
        self._upper.data[self._diagonal] = 1
        self._solver = qdldl.Solver(self._upper, upper=True)
        self._lower, _, self._order = self._solver.factors()
        self._schur = schur_factor(self._upper, self._lower, self._order)
        if self._schur is not None:
            self._solver, self._lower, self._order = self._schur, self._schur.lower, self._schur.order
        self._places: np.ndarray | None = None
        self._pivots: np.ndarray | None = None
        self._inverse: tuple[Any, Any] = (), None  # The pivots that it belongs to, and its entries.
        self.was_singular = False  # A hint at what to try first.

    def factor(self, matrix: scipy.sparse.csr_matrix, shifts: np.ndarray, free: np.ndarray) -> np.ndarray:
        """Of the ``free`` rows and columns, with ``shifts`` added to their diagonal; the rest is the identity.

        It gives the pivot of each row. Only if all are above zero is the matrix positive definite, and fit for use.
        """
        upper, values = self._upper, matrix.data[self._kept]
        values[self._diagonal] += shifts
        if not free.all():
            values *= free[upper.indices] & np.repeat(free, np.diff(upper.indptr))
            values[self._diagonal[~free]] = 1
        if self._pivots is None or not np.array_equal(values, upper.data):
            self._pivots, upper.data = None, values  # Ctrl-C may come before the new ones.
            self._pivots = self._by_qdldl() if self._schur is None else self._schur.factor(values)
        pivots = np.empty(self.size)
        pivots[self._order] = self._pivots
        return pivots

    def _by_qdldl(self) -> np.ndarray:
        self._solver.update(self._upper, upper=True)
        self._lower, pivots, _ = self._solver.factors()
        return pivots

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self._solver.solve(vector)

    def _inverse_on_the_factor(self) -> np.ndarray:
        if self._inverse[0] is self._pivots:
            return self._inverse[1]
        lower, (size, head) = self._lower, self._lower.shape
        inverse = np.concatenate([np.zeros(lower.nnz + head), self._schur.corner_inverse() if self._schur else []])
        arrays = lower.indptr, lower.indices, lower.data, self._pivots, inverse, np.zeros(size), np.zeros(size)
        if head:
            _takahashi(head, size - head, *arrays)
        self._inverse = self._pivots, inverse
        return inverse

    def inverse_diagonal(self) -> np.ndarray:
        found, head, rest = np.empty(self.size), self._lower.shape[1], self._inverse_on_the_factor()[self._lower.nnz :]
        found[self._order] = np.r_[rest[:head], rest[head :: self.size - head + 1]]
        return found

    def selected_inverse(self) -> scipy.sparse.csr_matrix:
        if self._places is None:
            self._places = places_in(self._lower, self._order, rows_of(self.pattern), self.pattern.indices)
        return filled(self.pattern, self._inverse_on_the_factor()[self._places])


@routine
def _takahashi(
    head: int,
    shared: int,
    starts: np.ndarray,
    rows: np.ndarray,
    lower: np.ndarray,
    pivots: np.ndarray,
    inverse: np.ndarray,
    column: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Takahashi's recurrence, from the last sparse column back. ``places_in`` gives the layout of ``inverse``."""
    diagonal = starts[head]
    for j in range(head - 1, -1, -1):
        first, stop = starts[j], starts[j + 1]
        for entry in range(first, stop):
            column[rows[entry]], sums[rows[entry]] = lower[entry], 0.0
        for entry in range(first, stop):
            k, factor = rows[entry], lower[entry]
            if k < head:
                total, other, end, last = factor * inverse[diagonal + k], starts[k], starts[k + 1], rows[stop - 1]
                while other < end and rows[other] <= last:
                    sums[rows[other]] += factor * inverse[other]
                    total += column[rows[other]] * inverse[other]
                    other += 1
            else:
                place = diagonal + (k - head) * shared
                total = factor * inverse[place + k]
                for other in range(entry + 1, stop):
                    sums[rows[other]] += factor * inverse[place + rows[other]]
                    total += lower[other] * inverse[place + rows[other]]
            sums[k] += total
        total = 1.0 / pivots[j]
        for entry in range(first, stop):
            inverse[entry], column[rows[entry]] = 0.0 - sums[rows[entry]], 0.0
            total += lower[entry] * sums[rows[entry]]
        inverse[diagonal + j] = total
    return 0


def is_affordable(pattern: Pattern) -> bool:
    """Whether the factor stays within the limits. QDLDL cannot be asked, so this counts in other orders."""
    lengths, size = np.diff(pattern.indptr), pattern.shape[0]
    if size**3 / 3 <= _MOST_WORK:
        return True
    is_full = lengths > 10 * np.sqrt(size)
    rest, full = np.flatnonzero(~is_full), np.flatnonzero(is_full)
    if _fits(pattern, np.r_[rest, full]):
        return True
    # An incomplete factorization that drops everything is the one way to SuperLU's ordering.
    part = filled(pattern, np.where(pattern.indices == rows_of(pattern), 1, 1e-9))[rest][:, rest].tocsc()
    places = scipy.sparse.linalg.spilu(part, drop_tol=1, fill_factor=1, permc_spec="COLAMD").perm_c
    return _fits(pattern, np.r_[rest[np.argsort(places)], full])


def _fits(pattern: Pattern, order: np.ndarray) -> bool:
    size = len(order)
    counts, scratch = np.zeros(size, "int64"), (np.full(size, -1), np.full(size, -1))
    total = _count(size, MOST_ENTRIES, pattern.indptr, pattern.indices, order, np.argsort(order), counts, *scratch)
    return total <= MOST_ENTRIES and counts.dot(counts) <= _MOST_WORK


@routine
def _count(
    size: int,
    most: int,
    starts: np.ndarray,
    columns: np.ndarray,
    order: np.ndarray,
    rank: np.ndarray,
    counts: np.ndarray,
    parents: np.ndarray,
    seen_in: np.ndarray,
) -> int:
    """The entries in each column of the factor, by walks up the elimination tree. It stops once there are too many."""
    total = 0
    for row in range(size):
        for entry in range(starts[order[row]], starts[order[row] + 1]):
            node = rank[columns[entry]]
            while node < row and seen_in[node] != row:
                if parents[node] < 0:
                    parents[node] = row
                seen_in[node], counts[node], total = row, counts[node] + 1, total + 1
                node = parents[node]
        if total > most:
            break
    return total
