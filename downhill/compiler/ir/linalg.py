"""Linear algebra: factorizations and triangular solves. Each takes stacks, whose first axis counts the matrices."""

from dataclasses import dataclass
from enum import Enum

from .nodes import KernelOp, Virtual
from .sizes import now
from .verifier import require, verify_node


class Zeros(Enum):
    """The side of its diagonal on which a matrix is known to have only zeros."""

    NOWHERE = 0
    BELOW = 1
    ABOVE = -1

    def __repr__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Task:
    """What is done to each matrix of a stack."""


@dataclass(frozen=True)
class Cholesky(Task):
    """The upper factor, from the upper triangle. It is all NaN unless the matrix is positive definite."""


@dataclass(frozen=True)
class Triangular(Task):
    """A triangular matrix times another, or its inverse times the other. A zero that it divides by gives NaN."""

    is_upper: bool
    solves: bool  # If so, only one triangle is read.
    is_unit: bool = False
    zeros: Zeros = Zeros.NOWHERE  # Of the other matrix.


@dataclass(frozen=True)
class LU(Task):
    """LU with row exchanges, as LAPACK leaves it by columns, and then three rows of indices as floats.

    They are the row that each step exchanged, the row of the matrix that each row of the factors stands for, and the
    inverse of that order.
    """

    by_lapack: bool


@dataclass(frozen=True, eq=False, repr=False)
class Linalg(KernelOp):
    task: Task


@dataclass(frozen=True)
class Eigh(Task):
    """Of one triangle: the values as they rise, and the vectors as rows. Their signs depend on both settings."""

    routine: str
    is_upper: bool
    by_rotations: bool = False  # Faster for a small matrix in float64, but with signs of its own.


@dataclass(frozen=True)
class SVD(Task):
    """The values as they fall, the left vectors as rows, and the right vectors as columns."""

    is_full: bool
    by_rotations: bool = False  # As above, and only for a matrix that is not wide.


@dataclass(frozen=True)
class QR(Task):
    """QR, by columns: R with the reflections below it, and Q."""

    is_full: bool


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(KernelOp):
    """It has an ``Output`` for each part, and the later ones cost nothing unless they are read.

    All are NaN for a matrix that is not finite. Its own shape is the height of the stack and the shorter side.
    """

    task: Task


@verify_node.register(Linalg)
@verify_node.register(Decomposition)
def _verify(node: KernelOp) -> None:
    for arg in node.args:
        require(len(arg.shape) == 3 and now(arg.shape[0]) == now(node.shape[0]), node, "its stacks are equally high")
        require(arg.dtype == node.dtype and not isinstance(arg.base, Virtual), node, "they are in memory, in its dtype")
