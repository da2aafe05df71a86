"""Sparse updates: what a workspace keeps for updates that touch only some rows of a table."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ...data.batches import Batches
from .runtime.memory import address

_LEAST_ENTRIES = 64


def room_for_entries(batches: Batches, before: tuple[int, ...]) -> tuple[int, ...]:
    """For each sparse input, no fewer entries than any batch has. It grows in steps, as each needs another plan."""
    most = []
    for array in batches.arrays:
        if not isinstance(array, np.ndarray):
            rows = array.shape[0] if batches.starts is None else min(batches.size, array.shape[0])
            entries = (array.indptr[rows:] - array.indptr[: len(array.indptr) - rows]).max()
            most.append(math.ceil(2 ** (math.ceil(4 * math.log2(max(entries, _LEAST_ENTRIES))) / 4)))
    return tuple(map(max, most, before or most))


def _has_rows(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 0


class RowMarks:
    """Knows which rows have been written since it was last asked. Tables of one length share their marks."""

    def __init__(self) -> None:
        self._marks: dict[int, np.ndarray] = {}
        self._trusted: dict[int, Any] = {}  # By slot, the arrays of which every change is marked.

    def address_for(self, table: np.ndarray) -> int:
        if len(table) not in self._marks:
            self._marks[len(table)] = np.zeros(len(table), bool)
        return address(self._marks[len(table)])

    def trust_only(self, slots: Collection[int]) -> None:
        self._trusted = {slot: table for slot, table in self._trusted.items() if slot in slots}

    def take(self, tables: Mapping[int, Any]) -> dict[int, np.ndarray]:
        """The written rows of those ``tables`` for which they are known. All are trusted from here on."""
        rows = {length: np.flatnonzero(marks) for length, marks in self._marks.items()}
        for length, marked in rows.items():
            self._marks[length][marked] = False
        known = [slot for slot, table in tables.items() if self._trusted.get(slot) is table and _has_rows(table)]
        self._trusted = dict(tables)
        return {slot: rows[tables[slot].shape[0]] for slot in known if tables[slot].shape[0] in rows}
