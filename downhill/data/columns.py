"""One array of a data set, bound to one input of the loss."""

from typing import Any

import numpy as np
import scipy.sparse

from . import sources
from .convert import Port


class Column:
    """Serves converted rows, with the axis of the rows first.

    An array in memory is converted once, and is then ``resident``. One that conversion would pull into
    memory or inflate is converted as it is read.
    """

    def __init__(self, source: Any, axis: int, port: Port, batch_size: int) -> None:
        self.source, self.axis, self.port = source, axis, port
        self.array: Any = sources.held_by(source)
        self.rows = self.array.shape[axis]
        self.shape = (self.rows, *self.array.shape[:axis], *self.array.shape[axis + 1 :])
        for length in {batch_size, self.rows % batch_size or batch_size}:
            port.check_shape((*self.array.shape[:axis], length, *self.array.shape[axis + 1 :]))
        self.resident = self._convert_whole()
        self._cache = None
        if sources.is_external(self.array):
            edges = sources.chunk_edges(self.array, axis)
            batch_edges = np.r_[0 : self.rows : batch_size, self.rows]
            self._cache = sources.ChunkCache(self.array, axis, batch_edges if edges is None else edges)

    def _convert_whole(self) -> Any:
        array, port = self.array, self.port
        if sources.is_external(array) or (scipy.sparse.issparse(array) and not port.is_sparse):
            return None
        if sources.is_mapped(array) and (self.axis or not port.takes_as_is(array)):
            return None
        return port.convert(array, self.axis)

    def refresh(self) -> None:
        """Follow ``set_value`` on a shared variable that is the data."""
        array = sources.held_by(self.source)
        if array is not self.array:
            if array.shape != self.array.shape:
                raise ValueError(
                    f"the data for the input {self.port.name!r} changed its shape from {self.array.shape} "
                    f"to {array.shape}; make a new Dataset"
                )
            self.array = array
            self.resident = self._convert_whole()

    def read(self, rows: sources.Rows) -> Any:
        if self._cache:
            return self.port.convert(self._cache.read(rows), self.axis)
        return self.read_once(rows)

    def read_once(self, rows: sources.Rows) -> Any:
        """Like ``read``, for a pass that would gain nothing from a cache."""
        if self.resident is None:
            return self.port.convert(sources.cut(self.array, self.axis, rows), self.axis)
        if isinstance(rows, slice) or self.port.is_sparse:
            return self.resident[rows]
        return self.resident.take(rows, axis=0)
