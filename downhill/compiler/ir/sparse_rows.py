"""Sparse updates: the primitives by which an update keeps to the rows of a table that its batch touches."""

from dataclasses import dataclass

from .nodes import KernelOp
from .sizes import Shape

# The outputs of ``DistinctRows``. Those of each source follow.
ROWS, ROW_COUNT, FIRST_OF_SOURCES = range(3)


@dataclass(frozen=True, eq=False, repr=False)
class DistinctRows(KernelOp):
    """The distinct rows that some sources name, in a vector whose spare places repeat the first.

    The arguments are vectors of rows, and then the pointers, indices and data of each sparse matrix. Each has an output
    like itself, with places among the distinct rows instead of rows, and with a matrix's entries counted from zero.
    """

    vectors: int
    matrix_rows: Shape  # Of each matrix.


class RowWrite(KernelOp):
    """Writes rows of a table in place, and marks them.

    The arguments are the table, its marks, the new values, the distinct rows, and how many of them to write.
    """
