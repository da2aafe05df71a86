"""Greedy colouring: columns that never meet where they are read share one product with the matrix."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse

from ...engines.native.routines import routine
from ...helpers.locks import cached_property
from ...symbolic.analysis.sparsity import MOST_COLOURS
from .patterns import Pattern, filled, rows_of

WIDEST_PASS, _MOST_IN_A_PASS = 32, 2**24  # Directions, and values in their products.

Products = Callable[[np.ndarray], np.ndarray | None]


class Colouring:
    """The product with the sum of a colour's unit vectors holds entries of the matrix, which are read off.

    Each entry of the pattern is read where ``rows`` and ``columns`` say.
    """

    def __init__(self, pattern: Pattern, colours: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        self.pattern, self.colours, self.count = pattern, colours, int(colours.max()) + 1
        passes = -(-self.count // max(1, min(WIDEST_PASS, _MOST_IN_A_PASS // max(pattern.shape))))
        self.width = width = -(-self.count // passes)
        turns, places = np.divmod(colours[columns], width)
        places += rows.astype("int64") * width
        entries = [slice(None)] if passes == 1 else [np.flatnonzero(turns == each) for each in range(passes)]
        self._reads = [(each, places[each]) for each in entries]

    def _directions(self, turn: int) -> np.ndarray:
        if len(self._reads) == 1:
            return self._all_directions
        return self.colours[:, None] == np.arange(self.width) + turn * self.width

    @cached_property
    def _all_directions(self) -> np.ndarray:
        return self.colours[:, None] == np.arange(self.width)

    def entries(self, products: Products) -> np.ndarray | None:
        """From its products with ``width`` directions at a time. None if one of them is."""
        values = np.empty(self.pattern.nnz)
        for turn, (entries, places) in enumerate(self._reads):
            if (found := products(self._directions(turn))) is None:
                return None
            values[entries] = found.take(places)
        return values

    def matrix(self, products: Products) -> scipy.sparse.csr_matrix | None:
        return None if (values := self.entries(products)) is None else filled(self.pattern, values)

    def pairs(self, factors: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Lefts and rights such that ``left @ matrix @ right``, over all their columns, sums entries times factors."""
        shape = self.pattern.shape[0], self.width
        for turn, (entries, places) in enumerate(self._reads):
            yield np.bincount(places, factors[entries], shape[0] * shape[1]).reshape(shape), self._directions(turn)


def colour_jacobian(pattern: Pattern) -> Colouring | None:
    """None if it takes too many colours."""
    order = np.argsort(-np.bincount(pattern.indices, minlength=pattern.shape[1]), kind="stable")
    return _colouring(pattern, pattern.T.tocsr(), pattern, order, rows_of(pattern), pattern.indices)


def colour_hessian(pattern: Pattern) -> Colouring | None:
    """Of two symmetric entries only that in the fuller column is read, so a full row costs one colour."""
    order, rank = np.argsort(-np.diff(pattern.indptr), kind="stable"), np.empty(pattern.shape[0], "int64")
    rank[order], rows, columns = np.arange(len(order)), rows_of(pattern), pattern.indices
    is_read = rank[columns] <= rank[rows]
    read = scipy.sparse.csr_matrix((is_read, columns, pattern.indptr), pattern.shape, copy=True)
    read.eliminate_zeros()
    where = np.where(is_read, rows, columns), np.where(is_read, columns, rows)
    return _colouring(pattern, pattern, read, order, *where)


def _colouring(
    pattern: Pattern, by_column: Pattern, read: Pattern, order: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> Colouring | None:
    if np.diff(read.indptr).max(initial=0) > MOST_COLOURS:
        return None
    colours, taken_for = np.full(len(order), MOST_COLOURS), np.full(MOST_COLOURS + 1, -1)
    arrays = by_column.indptr, by_column.indices, read.indptr, read.indices, order, colours, taken_for
    return Colouring(pattern, colours, rows, columns) if _greedy(len(order), MOST_COLOURS, *arrays) else None


@routine
def _greedy(
    size: int,
    most: int,
    column_starts: np.ndarray,
    rows: np.ndarray,
    row_starts: np.ndarray,
    read: np.ndarray,
    order: np.ndarray,
    colours: np.ndarray,
    taken_for: np.ndarray,
) -> int:
    """Each column gets the first colour that is not read in any of its rows. It gives 0 if ``most`` are too few."""
    for turn in range(size):
        column = order[turn]
        for entry in range(column_starts[column], column_starts[column + 1]):
            for other in range(row_starts[rows[entry]], row_starts[rows[entry] + 1]):
                taken_for[colours[read[other]]] = column
        colour = 0
        while colour < most and taken_for[colour] == column:
            colour += 1
        if colour == most:
            return 0
        colours[column] = colour
    return 1
