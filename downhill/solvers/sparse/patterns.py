"""Sparse matrices on a fixed pattern. SciPy's own arithmetic drops the entries that happen to be zero."""

import copy

import numpy as np
import scipy.sparse

from ...engines.native.routines import routine
from ...symbolic.analysis.sparsity import Pattern

__all__ = ["Pattern", "filled", "gram", "quadratic_forms", "rows_of", "symmetric"]


def rows_of(pattern: Pattern) -> np.ndarray:
    """The row of each entry."""
    return np.repeat(np.arange(pattern.shape[0], dtype=pattern.indices.dtype), np.diff(pattern.indptr))


def filled(pattern: Pattern, values: np.ndarray) -> scipy.sparse.csr_matrix:
    matrix = copy.copy(pattern)  # The constructor's checks cost more than a small factorization.
    matrix.data, matrix.has_canonical_format = values, True
    return matrix


def symmetric(pattern: Pattern) -> Pattern:
    """With its transpose and a whole diagonal."""
    found = (pattern + pattern.T + scipy.sparse.identity(pattern.shape[0], bool)).tocsr()
    found.sort_indices()
    return found


def gram(matrix: scipy.sparse.csr_matrix, pattern: Pattern) -> scipy.sparse.csr_matrix:
    """``matrix.T @ matrix``, at the entries of a pattern that covers it."""
    turned, values, size = matrix.tocsc(), np.empty(pattern.nnz), pattern.shape[0]
    arrays = (each for one in (turned, matrix) for each in (one.indptr, one.indices, one.data))
    _gram(size, *arrays, pattern.indptr, pattern.indices, values, np.zeros(size))
    return filled(pattern, values)


@routine
def _gram(
    size: int,
    column_starts: np.ndarray,
    rows: np.ndarray,
    by_column: np.ndarray,
    row_starts: np.ndarray,
    columns: np.ndarray,
    by_row: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
) -> int:
    for column in range(size):
        for entry in range(column_starts[column], column_starts[column + 1]):
            row, factor = rows[entry], by_column[entry]
            for other in range(row_starts[row], row_starts[row + 1]):
                sums[columns[other]] += factor * by_row[other]
        for entry in range(starts[column], starts[column + 1]):
            values[entry] = sums[places[entry]]
            sums[places[entry]] = 0.0
    return 0


def quadratic_forms(vectors: scipy.sparse.csr_matrix, matrix: scipy.sparse.csr_matrix) -> np.ndarray:
    """``v @ matrix @ v`` for each row ``v``. The matrix must have an entry for each pair of that row's."""
    forms = np.zeros(vectors.shape[0])
    _forms(len(forms), *(each for one in (vectors, matrix) for each in (one.indptr, one.indices, one.data)), forms)
    return forms


@routine
def _forms(
    count: int,
    vector_starts: np.ndarray,
    places: np.ndarray,
    parts: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    forms: np.ndarray,
) -> int:
    for vector in range(count):
        for one in range(vector_starts[vector], vector_starts[vector + 1]):
            for other in range(vector_starts[vector], vector_starts[vector + 1]):
                low, high = starts[places[one]], starts[places[one] + 1] - 1
                while low < high:
                    if columns[(low + high) // 2] < places[other]:
                        low = (low + high) // 2 + 1
                    else:
                        high = (low + high) // 2
                forms[vector] += parts[one] * parts[other] * values[low]
    return 0
