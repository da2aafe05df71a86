"""The best copies of large parameters. They are brought up to date in place, and a table by its written rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engines import Runner
from ..symbolic.library import Variable

_LEAST_BYTES = 2**20  # A smaller array is copied anew in less time than its rows are looked up.
_MOST_SHARE_OF_ROWS = 0.25


class Reverted:
    """What a table was before some of its rows were overwritten."""

    def __init__(self, table: np.ndarray, rows: np.ndarray) -> None:
        self._table, self._rows, self._values = table, rows, table[rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        table = np.array(self._table, dtype)
        table[self._rows] = self._values
        return table


class TableCopies:
    """Knows how the copies that were last saved differ from the parameters."""

    def __init__(self, params: Sequence[Variable]) -> None:
        self._params = params
        self._copies: list[Any] = []
        self._borrower: list[Any] | None = None

    def note_saved(self, copies: Sequence[Any]) -> None:
        self._copies = list(copies)

    def lend(self, borrower: list[Any]) -> None:
        """Keep the values of this list of the present copies as they are."""
        self._borrower = borrower

    def forget(self) -> None:
        self._copies, self._borrower = [], None

    def _differences(self, copies: Sequence[Any], trainer: Runner) -> dict[Variable, np.ndarray]:
        """The rows in which each copy may differ from its parameter, where that is known. Asking forgets the copies."""
        written, triples, self._copies = trainer.written_rows(), zip(self._params, copies, self._copies), []
        return {param: written[param] for param, copy, ours in triples if copy is ours and param in written}

    def overwrite(self, copies: Sequence[Any], own: Sequence[Any], trainer: Runner) -> dict[Variable, np.ndarray]:
        """Make large ``copies`` equal to their parameters, if they are among our ``own``; return those."""
        if trainer.name != "native" or not any(map(_is_large, copies)):
            return {}
        done, differences = {}, self._differences(copies, trainer)
        for place, (param, copy) in enumerate(zip(self._params, copies)):
            table, rows = param.get_value(borrow=True), differences.get(param)
            if not (_is_large(copy) and any(copy is each for each in own) and copy.shape == table.shape):
                continue
            if rows is not None and len(rows) <= _MOST_SHARE_OF_ROWS * len(table):
                if self._borrower is not None and self._borrower[place] is copy:
                    self._borrower[place] = Reverted(copy, rows)
                _as_rows(copy)[rows] = _as_rows(table).take(rows)
                done[param] = copy
            elif self._borrower is None:
                copy[...] = table
                done[param] = copy
        return done

    def unchanged(self, copies: Sequence[Any], trainer: Runner) -> set[Variable]:
        """The large parameters that still equal their copies."""
        differences = self._differences(copies, trainer) if any(map(_is_large, self._copies)) else {}
        return {param for param, rows in differences.items() if not len(rows)}


def _is_large(copy: Any) -> bool:
    return isinstance(copy, np.ndarray) and copy.nbytes >= _LEAST_BYTES and copy.flags.c_contiguous


def _as_rows(table: np.ndarray) -> np.ndarray:
    """A vector with one opaque element for each row, which NumPy moves several times as fast."""
    return table.reshape(len(table), -1).view(f"V{table.nbytes // len(table)}")[:, 0]
