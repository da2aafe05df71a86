"""What a data set holds, for its own batches and for a run's feed: checked arrays, and their order."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from ..symbolic.library import AnyVariable, SharedVariable
from ..updates.options import count
from . import labels, sources
from .convert import as_array, is_convertible
from .generators import as_rng
from .order import Order

DEFAULT_BATCH_SIZE = 32


class Contents:
    """Those of a callable are no arrays, and an order that only holds the generator."""

    def __init__(self, inputs: Any, name: str, batch_size: int | None, axis: int, rng: Any, shuffle_rows: bool) -> None:
        self._name, self._axis = name, axis
        self.is_seeded, self.is_size_chosen = rng is not None, batch_size is not None
        self._keys = list(inputs) if isinstance(inputs, Mapping) else None
        self.arrays: list[Any] = []
        if callable(inputs):
            self.order = Order.shuffled(1, 1, False, None, rng)
            return
        given = inputs.values() if isinstance(inputs, Mapping) else inputs
        are_several = self._keys or (isinstance(inputs, (list, tuple)) and not (inputs and np.isscalar(inputs[0])))
        self._given = [self._from_list(array) for array in (given if are_several else [inputs])]
        self.arrays = [self._sliceable(array) for array in self._given]
        rows = self._count_rows()
        labels.check_rows_agree(self.arrays, axis)
        size = min(rows, DEFAULT_BATCH_SIZE if batch_size is None else count("batch_size", batch_size, -math.inf))
        self.order = Order.shuffled(rows, size if size > 0 else rows, shuffle_rows, self._windows(shuffle_rows), rng)

    def shuffle_with(self, rng: Any) -> None:
        self.order.cursor.rng, self.is_seeded = as_rng(rng), True

    def seed_by_default(self, rng: Any) -> None:
        """Start again from a run's ``rng``, unless the data set was given its own."""
        if rng is not None and not self.is_seeded:
            self.order.restart(rng)

    def as_given(self, arrays: list[Any]) -> Any:
        """One value for each array, as a dict if the arrays came in one."""
        return dict(zip(self._keys, arrays)) if self._keys else arrays

    def next_batch(self, shuffle: bool) -> Any:
        rows = self.order.next_rows(shuffle)
        return self.as_given([self._cut(array, given, rows) for array, given in zip(self.arrays, self._given)])

    def axis_of(self, array: Any) -> int:
        ndim = len(sources.held_by(array).shape)
        if not -ndim <= self._axis < ndim:
            raise ValueError(
                f"{self._name} is cut along axis {self._axis}, but one of its arrays has {ndim} dimensions; "
                "give every array that axis, or pass a callable"
            )
        return self._axis % ndim

    def _cut(self, array: Any, given: Any, rows: sources.RowIndex) -> Any:
        axis = self.axis_of(array)
        if isinstance(rows, np.ndarray) and sources.is_external(sources.held_by(array)):
            ascending = sources.cut(array, axis, np.sort(rows))  # HDF5 reads no other order.
            return sources.cut(ascending, axis, rows.argsort().argsort())
        batch = sources.cut(array, axis, rows)
        return batch if array is given else batch.asformat(given.format)

    def _from_list(self, array: Any) -> Any:
        is_list = isinstance(array, (list, tuple, range)) or is_convertible(array)
        return as_array(array, f"a list in {self._name}") if is_list else array

    def _sliceable(self, array: Any) -> Any:
        if scipy.sparse.issparse(array):
            return array.tocsc() if self.axis_of(array) else array.tocsr()
        is_symbolic = isinstance(array, AnyVariable) and not isinstance(array, SharedVariable)
        if is_symbolic or not (hasattr(array, "shape") and hasattr(array, "__getitem__")):
            raise ValueError(
                f"{self._name} takes arrays with a shape and slicing, or a callable that returns a batch, "
                f"not a {type(array).__name__}; convert it with numpy.asarray"
            )
        return array

    def _count_rows(self) -> int:
        lengths = [sources.held_by(array).shape[self.axis_of(array)] for array in self.arrays]
        if any(math.isnan(length) for length in lengths):
            raise ValueError(f"{self._name} has an array of unknown length; call its compute_chunk_sizes()")
        if len(set(lengths)) > 1:
            raise ValueError(f"the arrays of {self._name} must be equally long on axis {self._axis}, not {lengths}")
        if not any(lengths):
            raise ValueError(f"{self._name} is empty; pass at least one row of data")
        return lengths[0]

    def _windows(self, shuffle_rows: bool) -> np.ndarray | None:
        """Ranges of rows to shuffle within, where a free shuffle would fetch every chunk many times."""
        widest, windows = 0, None
        for array in map(sources.held_by, self.arrays):
            axis = self.axis_of(array)
            edges, width = sources.chunk_edges(array, axis), sources.row_bytes(array, axis)
            if edges is None and shuffle_rows and sources.is_external(array):
                edges = np.r_[0 : array.shape[axis] : DEFAULT_BATCH_SIZE, array.shape[axis]]
            if edges is not None and width > widest and width * edges[-1] > sources.CACHE_BYTES:
                widest, windows = width, sources.window_edges(edges, width)
        return windows
