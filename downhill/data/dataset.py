"""Data sets: arrays cut into batches, or a callable that makes batches."""

import itertools
import operator
from collections.abc import Iterator, Sized
from typing import Any

from ..updates.options import count
from .contents import DEFAULT_BATCH_SIZE, Contents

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
        if callable(inputs) and shuffle_rows:
            raise ValueError("shuffle_rows needs arrays; a callable must shuffle its own rows")
        self.contents = Contents(inputs, self.name, batch_size, self.axis, rng, bool(shuffle_rows))
        if callable(inputs):
            batches = len(inputs) if isinstance(inputs, Sized) else CALLABLE_EPOCH
        else:
            batches = self.contents.order.batch_count
        self.iteration_size = count("iteration_size", iteration_size or batches, 1)

    @property
    def rng(self) -> Any:
        """The generator that shuffles."""
        return self.contents.order.cursor.rng

    @rng.setter
    def rng(self, rng: Any) -> None:
        self.contents.shuffle_with(rng)

    def shuffle(self) -> None:
        """Shuffle the batches now."""
        self.contents.order.shuffle()

    def iterate(self, shuffle: bool = True) -> Iterator[Any]:
        """Yield the batches of one epoch, shuffling whenever they run out unless told not to."""
        for _ in range(self.iteration_size):
            yield self.inputs() if callable(self.inputs) else self.contents.next_batch(shuffle)

    def __iter__(self) -> Iterator[Any]:
        return self.iterate()
