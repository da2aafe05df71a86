"""Narrow products: where the columns would leave many lanes of a vector idle, chooses a form that fills them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..ir.sizes import Binding, round_up
from .kernels import Gemm
from .stages import COLUMNS, TiledKernel

FOLDED_COLUMNS = 4
TRANSPOSED_VECTORS = 2  # In a panel. It is read in place, where its vectors straddle lines of the cache.
_VECTOR_BYTES = 64
_MOST_SHARE = 0.85  # Of the plain form's multiplications.
_LEAST_SIDE = 32  # The rows and the depth of one call. Less does not repay the shuffles.


@dataclass(frozen=True)
class FoldedGemm(Gemm):
    """A vector has a few steps of the depth for each of ``FOLDED_COLUMNS`` columns."""

    def lines(self) -> Iterator[str]:
        yield from (f"{line}, folded" for line in super().lines())


@dataclass(frozen=True)
class TransposedGemm(Gemm):
    """Vectors run down the rows, and the result is transposed as it is stored."""

    is_cut_by_rows: bool = False

    def lines(self) -> Iterator[str]:
        yield from (f"{line}, transposed" for line in super().lines())


def with_full_vectors(code: Gemm, tiled: TiledKernel, block: int, value: Binding) -> Gemm:
    """The form for calls of ``block`` units."""
    if code.rounds or not isinstance(code.columns, int) or tiled.axis == COLUMNS:
        return code
    lengths = list(map(value, tiled.kernel.shape))
    lengths[tiled.axis] = block * tiled.steps
    rows, depth, columns = lengths[-3:]
    lanes = _VECTOR_BYTES // np.dtype(code.dtype).itemsize
    most = _MOST_SHARE * rows * round_up(columns, lanes)
    if min(rows, depth) < _LEAST_SIDE:
        return code
    if code.a.strides[-1] == 1 and rows * round_up(columns, FOLDED_COLUMNS) <= most:
        return FoldedGemm(**vars(code))
    if code.a.strides[-2] == 1 and isinstance(code.rows, int):
        is_cut = rows < code.rows
        if round_up(rows, TRANSPOSED_VECTORS * lanes if is_cut else lanes) * columns <= most:
            return TransposedGemm(**vars(code), is_cut_by_rows=is_cut)
    return code
