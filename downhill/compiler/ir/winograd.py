"""Winograd's transforms, which take small squares of pixels, or of filters, to his points and back."""

from dataclasses import dataclass
from typing import TypeAlias

from .contraction import verify_pitches
from .nodes import KernelOp
from .sizes import Shape
from .verifier import require, verify_node

Coefficients: TypeAlias = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, eq=False, repr=False)
class WinogradTransform(KernelOp):
    """``matrix @ square @ matrix.T`` for each square of a view (..., rows, columns, channels).

    Each element is added to the one of the result that ``pitches`` lead to. Zeros of the matrix are skipped.
    """

    matrix: Coefficients
    pitches: Shape

    @property
    def lengths(self) -> Shape:
        """Of the axes that ``pitches`` are for."""
        *outer, _, _, channels = self.args[0].shape
        return *outer, len(self.matrix), len(self.matrix), channels


@verify_node.register
def _mixture(node: WinogradTransform) -> None:
    (squares,) = node.args
    require(squares.shape[-3:-1] == (len(node.matrix[0]),) * 2, node, "its matrix fits the squares")
    require(squares.strides[-1] == node.pitches[-1] == 1, node, "channels are consecutive")
    verify_pitches(node, node.pitches, node.lengths, 0)
