"""Feeds: they take whatever was given as ``train`` or ``valid`` and hand out converted batches."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..helpers.waiting import waits_for
from . import sources
from .batches import BLOCK_BYTES, Batches, FullBatch, Source
from .columns import Column
from .contents import DEFAULT_BATCH_SIZE
from .convert import Port, depth, in_port_order, is_convertible, is_one_array
from .dataset import Dataset
from .mixing import Mix, MixedOrder
from .order import FixedOrder, Order, SavedOrder

GATHER_BYTES = 2**19
DEVICE_BLOCK_BYTES = 2**26
# Rows are mixed in a copy of the data up to this size, and beyond it as they are read.
MIXED_COPY_BYTES = 2**30

Listener = Callable[[list[tuple[int, ...]], list[int]], None]


class Feed:
    """Hands out batches. This base class serves a loss without inputs."""

    may_wait = False  # For the user's code or for a full batch of stored data, which Ctrl-C must cut short.
    runs_user_code = False
    is_fixed = True  # Whether every epoch has the same batches in the same order.
    is_training_data = False  # Of a feed for validation.
    description: str | None = None  # For the console.

    def __init__(self, length: int = 1) -> None:
        self.length = length  # Batches in an epoch, or 0 where only running out shows that.

    def take(self, most: int) -> Batches | FullBatch | None:
        """At least one batch and at most ``most``, or None to end an epoch of unknown length."""
        return Batches((), 1, most)

    def serve_device(self) -> None:
        """Hand out many batches at once wherever that can be done, since each call of a device is slow."""

    def report_shapes(self, listener: Listener) -> None:
        """Pass on the shapes of a batch and their axes of rows: now, or else when the first batch arrives."""
        listener([], [])

    def skip(self, batches: int) -> None:
        """Move into an epoch that is resumed, unless what was saved holds the position."""

    def saved(self) -> SavedOrder:
        return None

    def restore(self, saved: SavedOrder) -> None:
        pass

    def rewind(self) -> None:
        """Go back to the start of an epoch that was cut short."""
        self.skip(0)

    def for_evaluation(self, length: int | None = None) -> "Feed":
        """A feed of the same data that does not move this one."""
        other = copy.copy(self)
        other.resize(length)
        return other

    def resize(self, length: int | None) -> None:
        """Set the batches in an epoch, if a number is given."""
        self.length = length or self.length


class ArrayFeed(Feed):
    """The batches of a data set of arrays."""

    is_fixed = False

    def __init__(self, dataset: Dataset, ports: Sequence[Port]) -> None:
        super().__init__(dataset.iteration_size)
        contents = dataset.contents
        self.order: Order = contents.order
        self._rows, self._size = self.order.rows, self.order.size
        arrays = in_port_order(contents.as_given(contents.arrays), ports)
        self._columns = [Column(array, contents.axis_of(array), port, self._size) for array, port in zip(arrays, ports)]
        self._shared = [column for column in self._columns if column.is_shared]
        axes = tuple(column.axis for column in self._columns)
        self._axes = axes if any(axes) else None
        self._resident = [column.resident for column in self._columns]
        self._is_resident = all(array is not None for array in self._resident)
        whole = FullBatch(self._columns, self._axes)
        is_large = not self._is_resident and whole.row_bytes * self._rows > BLOCK_BYTES
        is_spread = whole.is_dask and self._rows > DEFAULT_BATCH_SIZE  # Less may just be one short mini-batch.
        self._whole = whole if self._size == self._rows and (is_large or is_spread) else None
        self.may_wait = self._whole is not None
        self._batch_bytes = whole.row_bytes * self._size
        self._gathered = max(1, GATHER_BYTES // self._batch_bytes)
        self._source: Source = "shared" if self._shared else "fixed"
        self._serves_device = self._fits_copy = self._is_copied = False
        self._mixer = self.order  # The copies that evaluate have an order of their own, and follow this one's mix.
        self._mix: Mix | None = None
        is_constant = self._is_resident and self._size == self._rows and not self._shared
        self._only = Batches(self._resident, self._size, axes=self._axes, source="fixed") if is_constant else None

    def report_shapes(self, listener: Listener) -> None:
        listener(*self.layout)

    @property
    def layout(self) -> tuple[list[tuple[int, ...]], list[int]]:
        return [column.batch_shape for column in self._columns], [column.axis for column in self._columns]

    def mix_rows(self, is_seeded: bool) -> None:
        """Cut the batches from a mix of the rows. None is moved before the first batch, as a checkpoint has a say."""
        arrays = [(column.array, column.axis) for column in self._columns]
        self.order = self._mixer = MixedOrder(self.order, arrays, is_seeded)

    @waits_for("mixing the rows")
    def _arrange(self, mix: Mix | None) -> None:
        self._fits_copy = sum(column.copy_bytes for column in self._columns) <= MIXED_COPY_BYTES
        self._is_copied = self._fits_copy and not self._shared  # Their arrays may be changed in place.
        self._resident = []  # Frees each converted array as soon as it has been mixed.
        for column in self._columns:
            column.arrange(mix, self._is_copied)
        self._mix, self._resident = mix, [column.resident for column in self._columns]

    def serve_device(self) -> None:
        self._serves_device, self._gathered = True, max(1, DEVICE_BLOCK_BYTES // self._batch_bytes)

    @property
    def batch_count(self) -> int:
        return self.order.batch_count

    def take(self, most: int) -> Batches | FullBatch:
        if most == 1 and self._only is not None:
            return self._only
        if self._shared:
            for column in self._shared:
                column.refresh()
            self._resident = [column.resident for column in self._columns]
        order, size, mix = self.order, self._size, self._mixer.mix
        if mix is not self._mix:
            self._arrange(mix)
        if self._is_resident and not order.shuffles_rows:
            if size == self._rows:
                return Batches(self._resident, size, most, axes=self._axes, source=self._source)
            if mix is None or self._is_copied:
                return self._in_place(self._resident, order.take_across_passes(most), origin=mix and mix.rows)
            if self._serves_device:
                return self._in_place(self._resident, order.take_across_passes(most), row_order=mix.rows)
            if self._fits_copy and most >= self.batch_count:  # Cheaper than gathering for each pass.
                arrays = [column.read(slice(None)) for column in self._columns]
                return self._in_place(arrays, order.take_across_passes(most), mix.rows)
        if self._whole:
            return self._whole
        row_order = order.cursor.row_order
        if self._serves_device and self._is_resident:
            return self._in_place(self._resident, order.take(most), row_order=row_order)
        if (self._serves_device or self._is_resident) and not order.shuffles_rows:
            return self._take_joined(min(most, self._gathered))
        starts = order.take(min(most, self._gathered) if order.shuffles_rows else 1)
        span = slice(int(starts[0]), min(int(starts[-1]) + size, self._rows))
        return self._read(row_order[span] if order.shuffles_rows else span, starts)

    def _in_place(self, arrays: list[Any], starts: np.ndarray, origin: Any = None, row_order: Any = None) -> Batches:
        weights = self._weights(starts)
        return Batches(arrays, weights, len(starts), starts, self._size, self._axes, origin, self._source, row_order)

    def _read(self, rows: sources.RowIndex, starts: np.ndarray) -> Batches:
        """The batches at ``starts``, which are ``rows`` when laid end to end."""
        arrays = [column.read(rows) for column in self._columns]
        origin, size = rows if self._mix is None else self._mix.rows[rows], self._size
        gathered_starts = size * np.arange(len(starts), dtype="int64")
        return Batches(arrays, self._weights(starts), len(starts), gathered_starts, size, self._axes, origin)

    def _take_joined(self, most: int) -> Batches:
        """Several batches read into one block, which a short batch ends."""
        order, size = self.order, self._size
        short = np.flatnonzero(order.upcoming(most) + size > self._rows)
        starts = order.take(int(short[0]) + 1 if len(short) else most)
        rows = (starts[:, None] + np.arange(size)).ravel()
        return self._read(rows[rows < self._rows], starts)

    def rewind(self) -> None:
        self.order.rewind()

    def saved(self) -> SavedOrder:
        return self.order.saved()

    def restore(self, saved: SavedOrder) -> None:
        if saved is not None:
            self.order.restore(saved)

    def _weights(self, starts: np.ndarray) -> Any:
        return np.minimum(self._rows - starts, self._size) if self._rows % self._size else self._size

    def for_evaluation(self, length: int | None = None) -> Feed:
        other = copy.copy(self)
        other.length = min(length or self.length, self.batch_count)
        other.order, other.is_fixed = FixedOrder(self._rows, self._size, other.length), True
        return other


def is_raw(data: Any, ports: Sequence[Port]) -> bool:
    """Whether data is arrays or a callable, to be wrapped in a data set, and not a sequence of batches."""
    if isinstance(data, (list, tuple)):
        are_arrays = bool(data) and all(hasattr(each, "shape") or is_convertible(each) for each in data)
        if are_arrays and (len(ports) != 1 or len(data) == 1):  # A bare array is a batch for one input.
            return True
        # A batch is a list of arrays, so it is nested one level deeper than an array that is given as a list.
        return is_one_array(data, ports) or (bool(data) and [*map(depth, data)] == [port.ndim or -1 for port in ports])
    return hasattr(data, "shape") or is_convertible(data) or isinstance(data, Mapping) or callable(data)
