"""One array of a data set, bound to one input of the loss."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from ..symbolic.library import SharedVariable
from . import sources
from .convert import Port
from .mixing import Mix


class Column:
    """Serves converted rows, with the axis of the rows first.

    An array in memory is converted once, and is then ``resident``. One that conversion would pull into
    memory or inflate is converted as it is read.
    """

    def __init__(self, source: Any, axis: int, port: Port, batch_size: int) -> None:
        self.source, self.axis, self.port = port.with_known_columns(source, axis), axis, port
        self.array: Any = sources.held_by(self.source)
        self.is_shared = isinstance(source, SharedVariable)
        self.batch_shape = (*self.array.shape[:axis], batch_size, *self.array.shape[axis + 1 :])
        self.rows = self.array.shape[axis]
        self.shape = (self.rows, *self.array.shape[:axis], *self.array.shape[axis + 1 :])
        for length in {batch_size, self.rows % batch_size or batch_size}:
            port.check_shape((*self.array.shape[:axis], length, *self.array.shape[axis + 1 :]))
        self.resident = self._convert_whole()
        self._batch_size = batch_size
        self._mix: Mix | None = None
        self._lookup: np.ndarray | None = None
        self._cache = self._new_cache()

    def _new_cache(self) -> sources.ChunkCache | None:
        array, axis, mix = self.array, self.axis, self._mix
        if not sources.is_external(array):
            return None
        if mix is not None:
            windows = mix.windows if sources.outgrows_cache(array, axis) else 0
            return sources.ChunkCache(array, axis, np.r_[windows, self.rows], mix.rows)
        edges = sources.chunk_edges(array, axis)
        batch_edges = np.r_[0 : self.rows : self._batch_size, self.rows]
        return sources.ChunkCache(array, axis, batch_edges if edges is None else edges)

    @property
    def copy_bytes(self) -> float:
        """The size of a mixed copy, which is infinite for data that is to stay where it is stored."""
        array = self.array if self.resident is None else self.resident
        if sources.is_external(array) or sources.outgrows_cache(self.array, self.axis):
            return math.inf
        return sources.bytes_in(array)

    def arrange(self, mix: Mix | None, as_copy: bool) -> None:
        """Serve rows by their places in ``mix``: from a mixed copy, or by gathering them as they are read."""
        if mix is self._mix:
            return
        if self._mix is not None:
            self.array = sources.held_by(self.source)
            self.resident = self._convert_whole()
        self._mix, self._lookup = mix, None if mix is None or as_copy else mix.rows
        self._cache = self._new_cache()
        if mix is not None and as_copy:
            if self.resident is None:
                self.array = sources.cut(self.array, self.axis, mix.rows)
            else:
                self.resident = self.read_once(mix.rows)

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

    def read(self, rows: sources.RowIndex) -> Any:
        if self._cache:
            return self.port.convert(self._cache.read(rows), self.axis)
        return self.read_once(rows)

    def read_once(self, rows: sources.RowIndex) -> Any:
        """Like ``read``, for a pass that would gain nothing from a cache."""
        rows = rows if self._lookup is None else self._lookup[rows]
        if self.resident is None:
            return self.port.convert(sources.cut(self.array, self.axis, rows), self.axis)
        if isinstance(rows, slice) or self.port.is_sparse:
            return self.resident[rows]
        return self.resident.take(rows, axis=0)
