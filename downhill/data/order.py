"""The order in which a data set hands out its batches."""

import numbers
from typing import Any

import numpy as np

from .generators import generator_kind, plain, set_generator


def as_rng(rng: Any) -> np.random.RandomState | np.random.Generator:
    """A generator from a seed; with None, one seeded by NumPy's global generator."""
    if rng is None:
        rng = np.random.randint(2**32, dtype="uint32")
    if isinstance(rng, numbers.Integral):
        return np.random.RandomState(int(rng))
    if not isinstance(rng, (np.random.RandomState, np.random.Generator)):
        raise TypeError(f"rng must be an integer, a RandomState or a Generator, not {rng!r}")
    return rng


class Order:
    """A position in a shuffled list of batches, each known by the row at which it starts.

    With ``shuffle_rows`` the rows are permuted instead, and batches are cut from ``row_order`` in turn.
    With ``windows``, the first rows of some ranges, a shuffle visits one whole range after another.
    """

    mix: Any = None  # See MixedOrder.

    def __init__(self, rows: int, size: int, shuffle_rows: bool, windows: np.ndarray | None, rng: Any) -> None:
        self.rows, self.size = rows, size
        self.shuffles_rows = shuffle_rows and size < rows
        self._windows = windows
        self.restart(rng)

    def restart(self, rng: Any) -> None:
        self.rng: Any = as_rng(rng)
        self.starts = np.arange(0, self.rows, self.size, dtype="int64")
        self.row_order = np.arange(self.rows if self.shuffles_rows else 0, dtype="int64")
        self.position = 0
        self.shuffle()

    def remix(self, seed: int | None) -> None:
        """Take up the mix that a checkpoint names, if this order is one that mixes."""

    def shuffle(self) -> None:
        if self.shuffles_rows:
            self.row_order = self._shuffled(self.row_order)
        elif len(self.starts) > 1:
            self.starts = self._shuffled(self.starts)

    def _shuffled(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.copy()  # Batches already handed out still refer to the old order.
        self.rng.shuffle(rows)
        if self._windows is None:
            return rows
        ranks = self.rng.permutation(len(self._windows))
        return rows[np.argsort(ranks[np.searchsorted(self._windows, rows, side="right") - 1], kind="stable")]

    def take(self, most: int, shuffle: bool = True) -> np.ndarray:
        """The starts of up to ``most`` batches, from one pass over the data."""
        taken = self.starts[self.position : self.position + most]
        self.position += len(taken)
        if self.position == len(self.starts):
            self.position = 0
            if shuffle:
                self.shuffle()
        return taken

    def take_across_passes(self, count: int) -> np.ndarray:
        if len(self.starts) == 1:
            return np.zeros(count, "int64")
        pieces = [self.take(count)]
        while count := count - len(pieces[-1]):
            pieces.append(self.take(count))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def rows_of(self, start: int) -> slice | np.ndarray:
        span = slice(start, min(start + self.size, self.rows))
        return self.row_order[span] if self.shuffles_rows else span


def order_state(order: Order | None) -> dict[str, Any] | None:
    if order is None or order.rng is None:
        return None
    return {
        "rows": order.rows,
        "batch_size": order.size,
        "position": order.position,
        "starts": order.starts,
        "row_order": order.row_order,
        "rng": plain(order.rng),
        "mix": order.mix and order.mix.seed,
    }


def restore_order(order: Order | None, state: dict[str, Any] | None) -> None:
    if order is not None and state is not None:
        order.position, order.starts, order.row_order = state["position"], state["starts"], state["row_order"]
        set_generator(order.rng, state["rng"])
        order.remix(state.get("mix"))  # Release 1.0.0 did not mix.


def describe_order(state: dict[str, Any] | None) -> str | None:
    """What must agree between a saved order and the one that resumes it."""
    if state is None:
        return None
    shuffled = "rows" if len(state["row_order"]) else "batches"
    return f"{state['rows']} rows by {state['batch_size']}, {shuffled} shuffled by a {generator_kind(state['rng'])}"
