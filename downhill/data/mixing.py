"""Mixes the rows of a data set once for a run, so that a batch of sorted data is a fair sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..helpers.locks import cached_property
from . import sources
from .generators import plain, random_state, set_generator
from .order import Order

# Stored data without chunks is read in pieces of about this size.
PIECE_BYTES = 2**18


class Mix:
    """One permutation of the rows.

    Stored data that is too large for the cache is mixed in two steps, so that each chunk is still read about once:
    its chunks are dealt at random into ``windows``, and the rows are permuted within each window.
    """

    def __init__(self, seed: int, rows: int, batch_size: int, arrays: Sequence[tuple[Any, int]]) -> None:
        self.seed, self._count, self._batch_size = seed, rows, batch_size
        self._rng = random_state(seed)  # Its stream never changes, so a checkpoint needs only the seed.
        self._chunks: list[tuple[int, int]] = [(0, rows)]
        self.windows: np.ndarray | None = None
        if large := [(array, axis) for array, axis in arrays if sources.outgrows_cache(array, axis)]:
            self._deal_chunks(*max(large, key=lambda each: sources.row_bytes(*each)))

    def _deal_chunks(self, array: Any, axis: int) -> None:
        edges, width, size = sources.chunk_edges(array, axis), sources.row_bytes(array, axis), self._batch_size
        if edges is None:
            edges = np.r_[0 : self._count : size * max(1, PIECE_BYTES // (size * width)), self._count]
        dealt = self._rng.permutation(len(edges) - 1)
        self._chunks = list(zip(edges[dealt], edges[dealt + 1]))
        windows = sources.window_edges(np.r_[0, np.cumsum(np.diff(edges)[dealt])], width)
        self.windows = np.unique(windows // size * size)  # No batch lies in two.

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of the data at each place."""
        rows = np.concatenate([np.arange(*chunk, dtype="int64") for chunk in self._chunks])
        for window in [rows] if self.windows is None else np.split(rows, self.windows[1:]):
            self._rng.shuffle(window)
        return rows


class MixedOrder(Order):
    """One run's view of a data set's order, in which the starts of batches are places in a ``mix``.

    It moves the data set's own ``cursor``, so the position carries over to whatever reads that next.
    """

    def __init__(self, order: Order, arrays: Sequence[tuple[Any, int]], is_seeded: bool) -> None:
        super().__init__(order.rows, order.size, order.shuffles_rows, order.windows, cursor := order.cursor)
        self._arrays, self._unmixed_windows = arrays, order.windows
        before = plain(cursor.rng) if is_seeded else None
        self._remix(int.from_bytes(cursor.rng.bytes(4), "little"))
        if before is not None:  # A seed gives the same order of batches whether or not the rows are mixed.
            set_generator(cursor.rng, before)
        if self.windows is not None:
            cursor.starts = np.r_[cursor.starts[: cursor.position], self._shuffled(cursor.starts[cursor.position :])]

    def _remix(self, seed: int | None) -> None:
        if self.mix is None or seed != self.mix.seed:
            self.mix = None if seed is None else Mix(seed, self.rows, self.size, self._arrays)
        self.windows = self._unmixed_windows if self.mix is None else self.mix.windows

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._remix(saved["mix"])
