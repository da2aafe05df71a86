"""Reads rows from the kinds of array that a data set can hold."""

import itertools
import math
import mmap
import sys
from collections import OrderedDict
from typing import Any

import numpy as np
import scipy.sparse

from ..symbolic.library import SharedVariable

CACHE_BYTES = 128 * 2**20

RowIndex = slice | np.ndarray


def held_by(source: Any) -> Any:
    """The array in a shared variable or a ``DataArray``. One that xarray reads lazily from a file stays wrapped."""
    if isinstance(source, SharedVariable):
        return source.get_value(borrow=True)
    return source.data if is_xarray(source) and (is_dask(source) or source._in_memory) else source


def loaded(array: Any) -> Any:
    """Dask's own result for a lazy array, and NaN for masked values. ``numpy.asarray`` would drop the mask."""
    array = held_by(array)
    array = array.compute() if is_dask(array) else array
    if not isinstance(array, np.ma.MaskedArray):
        return array
    if not np.ma.is_masked(array):
        return array.data
    return np.ma.filled(array.astype(np.promote_types(array.dtype, "float32")), np.nan)


def is_xarray(array: Any) -> bool:
    return "xarray" in sys.modules and isinstance(array, sys.modules["xarray"].DataArray)


def is_external(array: Any) -> bool:
    """Whether an array lives outside this process, as those of HDF5, Zarr and Dask do."""
    return not (isinstance(array, np.ndarray) or hasattr(array, "iloc") or scipy.sparse.issparse(array))


def is_dask(array: Any) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(array)


def is_mapped(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def cut(array: Any, axis: int, rows: RowIndex) -> Any:
    return getattr(array, "iloc", array)[(slice(None),) * axis + (rows,) if axis else rows]


def bytes_in(array: Any) -> int:
    """The size of a dense or sparse array in memory."""
    return array.data.nbytes + array.indices.nbytes if scipy.sparse.issparse(array) else array.nbytes


def row_bytes(array: Any, axis: int) -> int:
    """An upper bound on one row once it is converted."""
    return 8 * max(1, math.prod(array.shape) // array.shape[axis])


def outgrows_cache(array: Any, axis: int) -> bool:
    """Whether an array is stored, and too large to keep in memory."""
    return (is_external(array) or is_mapped(array)) and row_bytes(array, axis) * array.shape[axis] > CACHE_BYTES


def chunk_edges(array: Any, axis: int) -> np.ndarray | None:
    """The first row of each stored chunk and the end of the last, or None if rows are not in chunks."""
    chunks = getattr(array, "chunks", None) if is_external(array) else None
    if not chunks:
        return None
    lengths, rows = chunks[axis], array.shape[axis]
    return np.unique(np.cumsum((0, *lengths)) if np.ndim(lengths) else np.r_[0:rows:lengths, rows])


def window_edges(edges: np.ndarray, bytes_per_row: int) -> np.ndarray:
    """The first rows of runs of chunks that fit in the cache together."""
    return edges[np.unique(edges[:-1] * bytes_per_row // (CACHE_BYTES // 2), return_index=True)[1]]


class ChunkCache:
    """Serves any rows of an external array from whole chunks, and keeps the latest of those.

    With a ``row_order``, rows and edges are places in that order.
    """

    def __init__(self, array: Any, axis: int, edges: np.ndarray, row_order: np.ndarray | None = None) -> None:
        self._array, self._axis, self._edges, self._row_order = array, axis, edges, row_order
        self._chunks: OrderedDict[int, np.ndarray] = OrderedDict()
        self._bytes = 0

    def read(self, rows: RowIndex) -> np.ndarray:
        wanted = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        order = np.argsort(wanted, kind="stable")
        ascending = wanted[order]
        owners = np.searchsorted(self._edges, ascending, side="right") - 1
        breaks = [0, *(np.flatnonzero(np.diff(owners)) + 1), len(owners)]
        pieces = [
            self._chunk(owners[first]).take(ascending[first:last] - self._edges[owners[first]], self._axis)
            for first, last in itertools.pairwise(breaks)
        ]
        return np.concatenate(pieces, self._axis).take(np.argsort(order), self._axis)

    def _chunk(self, index: int) -> np.ndarray:
        if index not in self._chunks:
            rows = slice(int(self._edges[index]), int(self._edges[index + 1]))
            self._chunks[index] = self._load(rows) if self._row_order is None else self._gather(self._row_order[rows])
            self._bytes += self._chunks[index].nbytes
            while self._bytes > CACHE_BYTES and len(self._chunks) > 2:
                self._bytes -= self._chunks.popitem(last=False)[1].nbytes
        self._chunks.move_to_end(index)
        return self._chunks[index]

    def _load(self, rows: slice) -> np.ndarray:
        return np.asarray(loaded(cut(self._array, self._axis, rows)))

    def _gather(self, rows: np.ndarray) -> np.ndarray:
        """Rows in any order, read as runs of neighbours."""
        ascending = np.sort(rows)
        runs = np.split(ascending, np.flatnonzero(np.diff(ascending) > 1) + 1)
        joined = np.concatenate([self._load(slice(int(run[0]), int(run[-1]) + 1)) for run in runs], self._axis)
        return joined.take(np.searchsorted(ascending, rows), self._axis)
