"""The forms in which data reaches an engine."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import scipy.sparse

from ..helpers.locks import cached_property
from . import sources
from .columns import Column

if TYPE_CHECKING:
    from .chunks import Chunks

BLOCK_BYTES = 16 * 2**20

Source = Literal["passing", "fixed", "shared"]


class Batches:
    """The batches for ``count`` updates in a row.

    ``arrays`` holds a converted array for each input. With ``starts``, update ``i`` reads up to ``size`` rows
    from ``starts[i]``; without, every update reads them whole. ``axes`` says where each input has the axis
    that comes first in its array. ``weights`` are the rows in each batch, as one number if all are alike.

    The rest concerns an engine with a device. It may keep its copy of arrays whose ``source`` is ``'fixed'``, and
    of ``'shared'`` ones for as long as the user leaves them alone. Only such an engine is given a ``row_order``,
    which ``starts`` then cuts instead of the arrays.
    """

    __slots__ = ("arrays", "axes", "count", "origin", "row_order", "size", "source", "starts", "weights")

    def __init__(
        self,
        arrays: Sequence[Any],
        weights: Any,
        count: int = 1,
        starts: np.ndarray | None = None,
        size: int = 0,
        axes: tuple[int, ...] | None = None,
        origin: sources.RowIndex | None = None,
        source: Source = "passing",
        row_order: np.ndarray | None = None,
    ) -> None:
        self.arrays, self.weights, self.count = arrays, weights, count
        self.starts, self.size, self.axes, self.origin = starts, size, axes, origin
        self.source, self.row_order = source, row_order

    def in_row_order(self) -> "Batches":
        """The same batches without a ``row_order``, for an engine that stands in for one with a device."""
        if (order := self.row_order) is None:
            return self
        arrays, origin = (
            [each[order] for each in self.arrays],
            order if self.origin is None else np.r_[self.origin][order],
        )
        return Batches(arrays, self.weights, self.count, self.starts, self.size, self.axes, origin)

    def rows_first(self, index: int) -> Sequence[Any]:
        """The arrays of one update, each with the axis of the rows first."""
        if self.starts is None:
            return self.arrays
        span = slice(self.starts[index], self.starts[index] + self.size)
        return [array[span if self.row_order is None else self.row_order[span]] for array in self.arrays]

    def batch(self, index: int) -> Sequence[Any]:
        """The arrays of one update, in the shapes of the inputs."""
        arrays = self.rows_first(index)
        if self.axes is None:
            return arrays
        return [
            array.T if axis and scipy.sparse.issparse(array) else np.moveaxis(array, 0, axis) if axis else array
            for array, axis in zip(arrays, self.axes)
        ]

    def find_non_finite(self, index: int) -> tuple[int, int] | None:
        """The position of an input that is NaN or infinite in one batch, and the row."""
        for position, array in enumerate(self.rows_first(index)):
            if scipy.sparse.issparse(array):
                rows = array.tocoo().row[~np.isfinite(array.data)]
            else:
                rows = np.nonzero(~np.isfinite(np.atleast_1d(array)))[0]
            if len(rows):
                return position, self.row_as_given(index, rows[0])
        return None

    def row_as_given(self, index: int, row: int) -> int:
        """The number in the user's data of a row of one batch."""
        row += 0 if self.starts is None else self.starts[index]
        row = row if self.row_order is None else self.row_order[row]
        return int(row if self.origin is None else np.r_[self.origin][row])


class FullBatch:
    """One batch of all rows, which is too large to read at once or lies in Dask arrays."""

    count = 1

    def __init__(self, columns: Sequence[Column], axes: tuple[int, ...] | None) -> None:
        self.columns, self.axes = columns, axes
        self.rows = self.weights = columns[0].rows
        self.is_dask = any(sources.is_dask(column.array) for column in columns)
        self.row_bytes = sum(sources.row_bytes(column.array, column.axis) for column in columns)

    @cached_property
    def chunks(self) -> "Chunks":
        from .chunks import Chunks  # Imports Dask.

        return Chunks(self.columns)

    def read(self, start: int, stop: int) -> Batches:
        rows = slice(start, stop)
        arrays = [column.read_once(rows) for column in self.columns]
        return Batches(arrays, stop - start, axes=self.axes, origin=rows)

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Ranges of rows that are small enough to read, and that end with stored chunks where they can."""
        widest = max(self.columns, key=lambda column: sources.row_bytes(column.array, column.axis))
        length = max(1, BLOCK_BYTES // self.row_bytes)
        edges = sources.chunk_edges(widest.array, widest.axis)
        if edges is not None and edges[1] <= 8 * length:
            length = max(1, length // edges[1]) * int(edges[1])
        return itertools.pairwise([*range(0, self.rows, length), self.rows])

    def find_non_finite(self, index: int) -> tuple[int, int] | None:
        return next(filter(None, (self.read(*block).find_non_finite(0) for block in self.blocks())), None)
