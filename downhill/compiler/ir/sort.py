"""Sort, searchsorted and nonzero. All follow NumPy's order, in which NaN comes last."""

from dataclasses import dataclass
from enum import IntEnum

from .nodes import KernelOp, dense_strides
from .verifier import require, verify_node


class Sorted(IntEnum):
    """The outputs of a ``Sort``."""

    VALUES = 0
    ORDER = 1  # Where each sorted value was.
    RANKS = 2  # Where each value goes.


class Sort(KernelOp):
    """Of each row of a matrix. Equal values keep their order."""


@dataclass(frozen=True, eq=False, repr=False)
class SearchSorted(KernelOp):
    """How many of the first vector, which is sorted, come before each of the second."""

    counts_equal: bool


class Nonzero(KernelOp):
    """The positions at which a vector is true, and after them room that is left unwritten."""


@verify_node.register(Sort)
@verify_node.register(SearchSorted)
@verify_node.register(Nonzero)
def _verify(node: KernelOp) -> None:
    require(all(arg.strides == dense_strides(arg.shape) for arg in node.args), node, "its arguments are in C order")
    require(len({arg.dtype for arg in node.args}) == 1, node, "its arguments have one dtype")
