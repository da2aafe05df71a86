"""A full batch in Dask arrays, as chunks of whole rows on which Dask can run a function."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array
import distributed

from . import sources
from .columns import Column
from .convert import Port

_FAN_IN = 8


class Chunks:
    """With a client active the chunks are persisted, so each is made once and stays on its worker."""

    def __init__(self, columns: Sequence[Column]) -> None:
        lazy = [column for column in columns if sources.is_dask(column.array)]
        widest = max(lazy, key=lambda column: sources.row_bytes(column.array, column.axis))
        lengths = tuple(length for length in widest.array.chunks[widest.axis] if length)
        self._starts = [0, *itertools.accumulate(lengths[:-1])]
        self._ports = [(column.port, column.axis) for column in columns]
        self._arrays = self.keep(*(_in_chunks_of_rows(column, lengths) for column in columns))
        self._pieces = list(zip(*(array.to_delayed(optimize_graph=False).ravel() for array in self._arrays)))

    @staticmethod
    def keep(*collections: Any) -> Sequence[Any]:
        """Dask collections, computed and held on the cluster if there is one."""
        try:
            return distributed.get_client().persist(list(collections))
        except ValueError:  # No client is active.
            return collections

    def ship(self, value: Any) -> Any:
        """A value for many calls of ``fold``, which is sent once."""
        return self.keep(_task((value, self._ports)))[0]

    def fold(self, apply: Callable[..., Any], merge: Callable[..., Any], shipped: Any, argument: Any) -> Any:
        """``apply(shipped, argument, first row, arrays)`` for each chunk, merged in a fixed order."""
        argument = _task(argument)
        results = [
            _call(_apply, apply, shipped, argument, start, *pieces) for start, pieces in zip(self._starts, self._pieces)
        ]
        while len(results) > _FAN_IN:
            results = [_call(merge, *results[i : i + _FAN_IN]) for i in range(0, len(results), _FAN_IN)]
        return merge(*dask.compute(*results, optimize_graph=False))


class _Held:
    """Hides a value from Dask, which would search it for collections."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value


def _call(function: Callable[..., Any], *args: Any) -> Any:
    """A task with a key of its own, whatever Dask's ``delayed_pure`` says."""
    return dask.delayed(function, name="downhill", pure=False)(*args)


def _task(value: Any) -> Any:
    return _call(_Held(value))


def _in_chunks_of_rows(column: Column, lengths: tuple[int, ...]) -> Any:
    array = column.array
    chunks = tuple(lengths if axis == column.axis else -1 for axis in range(len(array.shape)))
    if not sources.is_dask(array):
        array = array if column.resident is None or column.axis else column.resident
        return dask.array.from_array(array, chunks, name=False, asarray=False)
    array = array.rechunk(chunks)
    are_floats = array.dtype.kind == column.port.dtype.kind == "f"
    return array.astype(column.port.dtype) if are_floats else array


def _apply(
    apply: Callable[..., Any], shipped: tuple[Any, Sequence[tuple[Port, int]]], argument: Any, start: int, *pieces: Any
) -> Any:
    value, ports = shipped
    return apply(value, argument, start, [port.convert(piece, axis) for (port, axis), piece in zip(ports, pieces)])
