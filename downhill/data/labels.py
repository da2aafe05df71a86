"""The labels that pandas and xarray put on rows and columns, and what they say about how arrays belong together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import sources

_MOST_SHOWN = 8


def _labels(array: Any, axis: int) -> Any:
    """The pandas index along an axis, or None."""
    if hasattr(array, "iloc"):
        return array.axes[axis] if -array.ndim <= axis < array.ndim else None
    if sources.is_xarray(array) and -array.ndim <= axis < array.ndim:
        return array.indexes.get(array.dims[axis])
    return None


def _shown(labels: Any) -> str:
    return str(list(labels[:_MOST_SHOWN]))[:-1] + (", ...]" if len(labels) > _MOST_SHOWN else "]")


def _are_alike(first: Any, second: Any) -> bool:
    """Whether two indexes hold the same labels, in any order."""
    return len(first) == len(second) and first.to_flat_index().symmetric_difference(second, sort=False).empty


def check_rows_agree(arrays: Sequence[Any], axis: int) -> None:
    """Rows go by position, which is surely wrong if the labels say otherwise. Unrelated labels say nothing."""
    indexes = [labels for array in arrays if (labels := _labels(array, axis)) is not None]
    for position, index in enumerate(indexes):
        for other in indexes[:position]:
            if not index.equals(other) and _are_alike(index, other):
                raise ValueError(
                    f"two arrays label the same rows in different orders, {_shown(other)} and {_shown(index)}; "
                    "align them, as with y.loc[x.index], or pair them by position with to_numpy()"
                )


def columns_named(table: Any, names: Sequence[str]) -> list[Any] | None:
    """The columns of a frame or a structured array, if it has one for each of these names."""
    is_frame = hasattr(table, "iloc") and table.ndim == 2
    columns = table.columns if is_frame else (isinstance(table, np.ndarray) and table.dtype.names) or ()
    if len(set(names)) == len(names) and all(name in columns for name in names):
        return [table[name] for name in names]
    return None


class ColumnNames:
    """The columns that one input was last trained on. Other data for that input is put in their order."""

    def __init__(self) -> None:
        self._known: Any = None
        self._is_open = False

    def reopen(self) -> None:
        """Let the next training data bring other names."""
        self._is_open = True

    def match(self, array: Any, rows_axis: int, input_name: str, is_training: bool) -> Any:
        axis = 1 - rows_axis % 2
        found, known = _labels(array, axis) if getattr(array, "ndim", 0) == 2 else None, self._known
        if found is not None and known is not None and not found.equals(known):
            if found.is_unique and _are_alike(found, known):
                array, found = sources.cut(array, axis, found.get_indexer(known)), known
            elif not (is_training or _are_positions(found) or _are_positions(known)):
                raise ValueError(
                    f"the input {input_name!r} is trained on the columns {_shown(known)}, but other data for it has "
                    f"{_shown(found)}, which differ in {_shown(found.symmetric_difference(known, sort=False))}; "
                    "give them the same names, or take them by position with to_numpy()"
                )
        if is_training and self._is_open:
            self._known, self._is_open = found, False
        return array


def _are_positions(labels: Any) -> bool:
    """Whether these are the numbers that a frame gets when no names are given."""
    return list(labels) == list(range(len(labels)))
