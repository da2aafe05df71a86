"""The order in which a data set hands out its batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .generators import as_rng, generator_kind, plain, set_generator

SavedOrder = dict[str, Any] | None

_NO_ROWS = np.empty(0, "int64")


@dataclass
class Cursor:
    """How far a data set has been read. Batches are known by the rows at which they start."""

    rng: Any
    starts: np.ndarray
    row_order: np.ndarray
    position: int = 0


class Order:
    """Moves a ``cursor`` through a shuffled list of batches.

    With ``shuffle_rows`` the rows are permuted instead, and batches are cut from ``row_order`` in turn.
    With ``windows``, the first rows of some ranges, a shuffle visits one whole range after another.
    """

    mix: Any = None  # See MixedOrder.

    def __init__(self, rows: int, size: int, shuffle_rows: bool, windows: np.ndarray | None, cursor: Cursor) -> None:
        self.rows, self.size, self.windows, self.cursor = rows, size, windows, cursor
        self.shuffles_rows = shuffle_rows and size < rows

    @classmethod
    def shuffled(cls, rows: int, size: int, shuffle_rows: bool, windows: np.ndarray | None, rng: Any) -> "Order":
        order = cls(rows, size, shuffle_rows, windows, Cursor(None, _NO_ROWS, _NO_ROWS))
        order.restart(rng)
        return order

    @property
    def batch_count(self) -> int:
        return len(self.cursor.starts)

    def restart(self, rng: Any) -> None:
        cursor = self.cursor
        cursor.rng, cursor.position = as_rng(rng), 0
        cursor.starts = np.arange(0, self.rows, self.size, dtype="int64")
        cursor.row_order = np.arange(self.rows if self.shuffles_rows else 0, dtype="int64")
        self.shuffle()

    def rewind(self) -> None:
        """Go back to the start of an epoch, if epochs have a fixed one."""

    def shuffle(self) -> None:
        cursor = self.cursor
        if self.shuffles_rows:
            cursor.row_order = self._shuffled(cursor.row_order)
        elif len(cursor.starts) > 1:
            cursor.starts = self._shuffled(cursor.starts)

    def _shuffled(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.copy()  # Batches already handed out still refer to the old order.
        self.cursor.rng.shuffle(rows)
        if self.windows is None:
            return rows
        ranks = self.cursor.rng.permutation(len(self.windows))
        return rows[np.argsort(ranks[np.searchsorted(self.windows, rows, side="right") - 1], kind="stable")]

    def upcoming(self, most: int) -> np.ndarray:
        """The starts of up to ``most`` batches, from one pass over the data."""
        cursor = self.cursor
        return cursor.starts[cursor.position : cursor.position + most]

    def take(self, most: int, shuffle: bool = True) -> np.ndarray:
        """Like ``upcoming``, and move past them."""
        cursor, taken = self.cursor, self.upcoming(most)
        cursor.position += len(taken)
        if cursor.position == len(cursor.starts):
            cursor.position = 0
            if shuffle:
                self.shuffle()
        return taken

    def take_across_passes(self, count: int) -> np.ndarray:
        if self.batch_count == 1:
            return np.zeros(count, "int64")
        pieces = [self.take(count)]
        while count := count - len(pieces[-1]):
            pieces.append(self.take(count))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def next_rows(self, shuffle: bool) -> slice | np.ndarray:
        """Take one batch, and give its rows."""
        row_order, start = self.cursor.row_order, int(self.take(1, shuffle)[0])
        span = slice(start, min(start + self.size, self.rows))
        return row_order[span] if self.shuffles_rows else span

    def saved(self) -> SavedOrder:
        cursor = self.cursor
        return {
            "rows": self.rows,
            "batch_size": self.size,
            "position": cursor.position,
            "starts": cursor.starts,
            "row_order": cursor.row_order,
            "rng": plain(cursor.rng),
            "mix": self.mix and self.mix.seed,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        cursor = self.cursor
        cursor.position, cursor.starts, cursor.row_order = saved["position"], saved["starts"], saved["row_order"]
        set_generator(cursor.rng, saved["rng"])


class FixedOrder(Order):
    """Evenly spaced batches, front to back and the same each time, so there is nothing to save."""

    def __init__(self, rows: int, size: int, count: int) -> None:
        starts = np.arange(count, dtype="int64") * -(-rows // size) // count * size
        super().__init__(rows, size, False, None, Cursor(None, starts, _NO_ROWS))

    def rewind(self) -> None:
        self.cursor.position = 0

    def shuffle(self) -> None:
        pass

    def saved(self) -> SavedOrder:
        return None


def describe_order(state: SavedOrder) -> str | None:
    """What must agree between a saved order and the one that resumes it."""
    if state is None:
        return None
    shuffled = "rows" if len(state["row_order"]) else "batches"
    return f"{state['rows']} rows by {state['batch_size']}, {shuffled} shuffled by a {generator_kind(state['rng'])}"
