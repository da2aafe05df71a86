"""Data sets: arrays cut into batches, or a callable that makes batches."""

import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
import scipy.sparse

from .data import labels, sources
from .data.convert import as_array
from .data.order import Order, as_rng
from .options import count
from .symbolic.library import AnyVariable, SharedVariable

__all__ = ["Dataset"]

DEFAULT_BATCH_SIZE = 32
CALLABLE_EPOCH = 100
_serial_numbers = itertools.count()


class Dataset:
    """A source of batches.

    Parameters
    ----------
    inputs
        An array, a list or tuple with one array for each input of the loss, or a dict of them keyed by input
        name or variable. An array may come from NumPy, SciPy's sparse module, pandas, xarray, HDF5, Zarr or
        Dask, or be a list or a shared variable. One frame may hold a column for each input.
        Alternatively a callable, which is called once for each batch.
    name
        A label; ``dataset<N>`` by default.
    batch_size
        Rows in a batch, 32 by default; the last may have fewer. Zero or less means one batch of all rows.
    iteration_size
        Batches in an epoch. By default all of them, or for a callable its ``len()``, or else 100. The
        position carries over from one epoch to the next.
    axis
        The axis along which the arrays are cut.
    rng
        A seed, a ``RandomState`` or a ``Generator``, which shuffles the batches whenever they run out.
    shuffle_rows
        With True the rows are dealt into new batches on each pass, and with False a batch is a fixed run of rows.
        By default it is too, but training first mixes the rows once if the loss is indifferent to their order.
    """

    def __init__(
        self,
        inputs: Any,
        name: str | None = None,
        batch_size: int | None = None,
        iteration_size: int | None = None,
        axis: int = 0,
        rng: Any = None,
        shuffle_rows: bool | None = None,
    ) -> None:
        self.inputs = inputs
        self.name = name or f"dataset{next(_serial_numbers)}"
        self.batch_size = DEFAULT_BATCH_SIZE if batch_size is None else batch_size
        self.axis = operator.index(axis)
        self.shuffle_rows = shuffle_rows
        self._is_seeded, self._is_size_chosen = rng is not None, batch_size is not None
        self._keys = list(inputs) if isinstance(inputs, Mapping) else None
        if callable(inputs):
            if shuffle_rows:
                raise ValueError("shuffle_rows needs arrays; a callable must shuffle its own rows")
            self._arrays: list[Any] = []
            self._order = Order(1, 1, False, None, rng)
            batches = len(inputs) if isinstance(inputs, Sized) else CALLABLE_EPOCH
        else:
            given = inputs.values() if isinstance(inputs, Mapping) else inputs
            are_several = self._keys or (isinstance(inputs, (list, tuple)) and not (inputs and np.isscalar(inputs[0])))
            self._given = [self._from_list(array) for array in (given if are_several else [inputs])]
            self._arrays = [self._sliceable(array) for array in self._given]
            rows = self._count_rows()
            labels.check_rows_agree(self._arrays, self.axis)
            size = min(rows, count("batch_size", self.batch_size, -math.inf))
            self._order = Order(rows, size if size > 0 else rows, bool(shuffle_rows), self._windows(), rng)
            batches = len(self._order.starts)
        self.iteration_size = count("iteration_size", iteration_size or batches, 1)

    @property
    def rng(self) -> Any:
        """The generator that shuffles."""
        return self._order.rng

    @rng.setter
    def rng(self, rng: Any) -> None:
        self._order.rng, self._is_seeded = as_rng(rng), True

    def shuffle(self) -> None:
        """Shuffle the batches now."""
        self._order.shuffle()

    def iterate(self, shuffle: bool = True) -> Iterator[Any]:
        """Yield the batches of one epoch, shuffling whenever they run out unless told not to."""
        for _ in range(self.iteration_size):
            if callable(self.inputs):
                yield self.inputs()
                continue
            rows = self._order.rows_of(int(self._order.starts[self._order.position]))
            self._order.take(1, shuffle)
            batch = [self._cut(array, given, rows) for array, given in zip(self._arrays, self._given)]
            yield dict(zip(self._keys, batch)) if self._keys else batch

    def __iter__(self) -> Iterator[Any]:
        return self.iterate()

    def _axis_of(self, array: Any) -> int:
        ndim = len(sources.held_by(array).shape)
        if not -ndim <= self.axis < ndim:
            raise ValueError(
                f"{self.name} is cut along axis {self.axis}, but one of its arrays has {ndim} dimensions; "
                "give every array that axis, or pass a callable"
            )
        return self.axis % ndim

    def _cut(self, array: Any, given: Any, rows: sources.Rows) -> Any:
        axis = self._axis_of(array)
        if isinstance(rows, np.ndarray) and sources.is_external(sources.held_by(array)):
            ascending = sources.cut(array, axis, np.sort(rows))  # HDF5 reads no other order.
            return sources.cut(ascending, axis, rows.argsort().argsort())
        batch = sources.cut(array, axis, rows)
        return batch if array is given else batch.asformat(given.format)

    def _from_list(self, array: Any) -> Any:
        return as_array(array, f"a list in {self.name}") if isinstance(array, (list, tuple, range)) else array

    def _sliceable(self, array: Any) -> Any:
        if scipy.sparse.issparse(array):
            return array.tocsc() if self._axis_of(array) else array.tocsr()
        is_symbolic = isinstance(array, AnyVariable) and not isinstance(array, SharedVariable)
        if is_symbolic or not (hasattr(array, "shape") and hasattr(array, "__getitem__")):
            raise ValueError(
                f"{self.name} takes arrays with a shape and slicing, or a callable that returns a batch, "
                f"not a {type(array).__name__}; convert it with numpy.asarray"
            )
        return array

    def _count_rows(self) -> int:
        lengths = [sources.held_by(array).shape[self._axis_of(array)] for array in self._arrays]
        if any(math.isnan(length) for length in lengths):
            raise ValueError(f"{self.name} has an array of unknown length; call its compute_chunk_sizes()")
        if len(set(lengths)) > 1:
            raise ValueError(f"the arrays of {self.name} must be equally long on axis {self.axis}, not {lengths}")
        if not any(lengths):
            raise ValueError(f"{self.name} is empty; pass at least one row of data")
        return lengths[0]

    def _windows(self) -> np.ndarray | None:
        """Ranges of rows to shuffle within, where a free shuffle would fetch every chunk many times."""
        widest, windows = 0, None
        for array in map(sources.held_by, self._arrays):
            axis = self._axis_of(array)
            edges, width = sources.chunk_edges(array, axis), sources.row_bytes(array, axis)
            if edges is None and self.shuffle_rows and sources.is_external(array):
                edges = np.r_[0 : array.shape[axis] : DEFAULT_BATCH_SIZE, array.shape[axis]]
            if edges is not None and width > widest and width * edges[-1] > sources.CACHE_BYTES:
                widest, windows = width, sources.window_edges(edges, width)
        return windows
