"""The record of a run's epochs and validations."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from ..helpers.printing import printable

_MOST_SHOWN = 8  # Validations.


class _Table:
    """Rows of numbers in one array that doubles as it fills, since millions of epochs are normal."""

    def __init__(self, rows: np.ndarray) -> None:
        self._array, self.count = rows.copy(), len(rows)

    def extend(self, rows: np.ndarray) -> None:
        end = self.count + len(rows)
        if end > len(self._array):
            larger = np.empty((2 * end, self._array.shape[1]))
            larger[: self.count] = self.rows
            self._array = larger
        self._array[self.count : end] = rows
        self.count = end

    @property
    def rows(self) -> np.ndarray:
        return self._array[: self.count]


class History:
    """The monitors of every epoch and every validation. Its length is the number of epochs."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._epochs, self._validations = _Table(np.empty((0, len(names)))), _Table(np.empty((0, 1 + len(names))))
        self.best_validation: int | None = None  # Its position in ``valid``.

    def __len__(self) -> int:
        return self._epochs.count

    def __repr__(self) -> str:
        rows = self._shown_rows()
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join([self._title(), *("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for place, row in enumerate(self._shown_rows())
            for tag in ["td" if place else "th"]
        )
        return f"<table><caption>{self._title()}</caption>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"

    def _title(self) -> str:
        return f"History of {len(self):,} epochs and {self._validations.count:,} validations"

    def _shown_rows(self) -> list[list[str]]:
        """A heading, and validations from all over the run with the epochs before them."""
        if not (count := self._validations.count):
            return []
        places = {*np.linspace(0, count - 1, _MOST_SHOWN).round().astype(int).tolist(), self.best_validation or 0}
        names = list(map(printable, self.names))
        rows = [["epoch", *names, *(f"valid {name}" for name in names), ""]]
        for place in sorted(places):
            epoch, *valid = self._validations.rows[place]
            train = [f"{each:.6g}" for each in self._epochs.rows[int(epoch) - 1]] if epoch else [""] * len(names)
            mark = "best" if place == self.best_validation else ""
            rows.append([f"{epoch:,.0f}", *train, *(f"{each:.6g}" for each in valid), mark])
        return rows

    @property
    def train(self) -> dict[str, np.ndarray]:
        """Each training monitor, with a value for epoch 1, 2, and so on."""
        return dict(zip(self.names, self._epochs.rows.T))

    @property
    def valid(self) -> dict[str, np.ndarray]:
        """Each validation monitor, with a value for each of :attr:`valid_epochs`."""
        return dict(zip(self.names, self._validations.rows[:, 1:].T))

    @property
    def valid_epochs(self) -> np.ndarray:
        """How many epochs had finished at each validation."""
        return self._validations.rows[:, 0].astype("int64")

    @property
    def best_epoch(self) -> int | None:
        """The epoch of the best validation, or None before the first."""
        return None if self.best_validation is None else int(self._validations.rows[self.best_validation, 0])

    def to_frame(self) -> Any:
        """A pandas frame indexed by epoch, from 0. Validation monitors are named ``valid <name>``."""
        import pandas as pd

        train = pd.DataFrame(self._epochs.rows, index=range(1, len(self) + 1), columns=self.names)
        valid = pd.DataFrame(self.valid, index=self.valid_epochs).add_prefix("valid ")
        valid = valid[~valid.index.duplicated(keep="last")]
        return pd.concat([train, valid], axis=1).sort_index().rename_axis("epoch")

    def plot(self) -> Any:
        """Draw the losses with the best point marked, and any gradient norms; return the figure."""
        from .plot import plot_history

        return plot_history(self)

    def add_epochs(self, means: np.ndarray) -> None:
        self._epochs.extend(means)

    def add_validation(self, epoch: int, monitors: list[float], is_best: bool) -> None:
        self._validations.extend(np.array([[epoch, *monitors]]))
        if is_best:
            self.prefer_last()

    def prefer_last(self) -> None:
        self.best_validation = self._validations.count - 1

    def fell_since_best(self) -> bool:
        """Whether the last finite training loss is below that of the epoch after the best validation."""
        losses = self._epochs.rows[self.best_epoch :, 0]
        losses = losses[np.isfinite(losses)]
        return bool(len(losses) and losses[-1] <= losses[0])

    def last_epoch(self) -> np.ndarray | None:
        return self._epochs.rows[-1] if len(self) else None

    def saved(self) -> dict[str, Any]:
        return {"epochs": self._epochs.rows, "validations": self._validations.rows, "best": self.best_validation}

    def restore(self, saved: dict[str, Any]) -> None:
        self._epochs, self._validations = _Table(saved["epochs"]), _Table(saved["validations"])
        self.best_validation = saved["best"]
