"""The order in which a data set hands out its batches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .generators import as_rng, generator_kind, plain, set_generator

SavedOrder = dict[str, Any] | None


@dataclass
class Place:
    """How far a data set has been read. Batches are known by the rows at which they start."""

    rng: Any
    starts: np.ndarray
    row_order: np.ndarray
    position: int = 0


class Order:
    """Moves a ``place`` through a shuffled list of batches.

    With ``shuffle_rows`` the rows are permuted instead, and batches are cut from ``row_order`` in turn.
    With ``windows``, the first rows of some ranges, a shuffle visits one whole range after another.
    """

    mix: Any = None  # See MixedOrder.

    def __init__(self, rows: int, size: int, shuffle_rows: bool, windows: np.ndarray | None, rng: Any) -> None:
        self.rows, self.size, self.windows = rows, size, windows
        self.shuffles_rows = shuffle_rows and size < rows
        self.place = Place(None, np.empty(0, "int64"), np.empty(0, "int64"))
        self.restart(rng)

    @property
    def batch_count(self) -> int:
        return len(self.place.starts)

    def restart(self, rng: Any) -> None:
        place = self.place
        place.rng, place.position = as_rng(rng), 0
        place.starts = np.arange(0, self.rows, self.size, dtype="int64")
        place.row_order = np.arange(self.rows if self.shuffles_rows else 0, dtype="int64")
        self.shuffle()

    def rewind(self) -> None:
        """Go back to the start of an epoch, if epochs have a fixed one."""

    def shuffle(self) -> None:
        place = self.place
        if self.shuffles_rows:
            place.row_order = self._shuffled(place.row_order)
        elif len(place.starts) > 1:
            place.starts = self._shuffled(place.starts)

    def _shuffled(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.copy()  # Batches already handed out still refer to the old order.
        self.place.rng.shuffle(rows)
        if self.windows is None:
            return rows
        ranks = self.place.rng.permutation(len(self.windows))
        return rows[np.argsort(ranks[np.searchsorted(self.windows, rows, side="right") - 1], kind="stable")]

    def upcoming(self, most: int) -> np.ndarray:
        """The starts of up to ``most`` batches, from one pass over the data."""
        place = self.place
        return place.starts[place.position : place.position + most]

    def take(self, most: int, shuffle: bool = True) -> np.ndarray:
        """Like ``upcoming``, and move past them."""
        place, taken = self.place, self.upcoming(most)
        place.position += len(taken)
        if place.position == len(place.starts):
            place.position = 0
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
        row_order, start = self.place.row_order, int(self.take(1, shuffle)[0])
        span = slice(start, min(start + self.size, self.rows))
        return row_order[span] if self.shuffles_rows else span

    def saved(self) -> SavedOrder:
        place = self.place
        return {
            "rows": self.rows,
            "batch_size": self.size,
            "position": place.position,
            "starts": place.starts,
            "row_order": place.row_order,
            "rng": plain(place.rng),
            "mix": self.mix and self.mix.seed,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        place = self.place
        place.position, place.starts, place.row_order = saved["position"], saved["starts"], saved["row_order"]
        set_generator(place.rng, saved["rng"])


class FixedOrder(Order):
    """Evenly spaced batches, front to back and the same each time, so there is nothing to save."""

    def __init__(self, rows: int, size: int, count: int) -> None:
        self.rows, self.size, self.shuffles_rows = rows, size, False
        starts = np.arange(count, dtype="int64") * -(-rows // size) // count * size
        self.place = Place(None, starts, starts[:0])

    def rewind(self) -> None:
        self.place.position = 0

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
