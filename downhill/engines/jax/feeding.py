"""Brings batches to the device, and cuts them there."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO

from ...data.batches import BLOCK_BYTES, Batches
from .device_memory import DeviceMemory


class Cutting(NamedTuple):
    """How a compiled loop finds its batches in the arrays that it is given.

    They are one ``'whole'`` batch; or all rows, to be ``'sliced'``, or ``'gathered'`` by a last array of row
    numbers; or some batches ``'stacked'`` along a new first axis.
    """

    kind: Literal["whole", "sliced", "gathered", "stacked"]
    axes: tuple[int, ...] | None
    sparse_shapes: tuple[tuple[int, int] | None, ...]
    size: int = 0
    short: int = 0  # The rows of the short batch, if there is one.

    def cut(self, arrays: Sequence[Any], start: Any, rows: int) -> list[Any]:
        """One batch, in the shapes of the inputs."""
        if self.kind == "gathered":
            chosen = _slice(arrays[-1], start, rows)
            arrays = [
                each.at[chosen].get(mode="promise_in_bounds", wrap_negative_indices=False) for each in arrays[:-1]
            ]
        elif self.kind == "sliced":
            arrays = [_slice(each, start, rows) for each in arrays]
        elif self.kind == "stacked":
            arrays = jax.tree.map(lambda each: _slice(each, start, 1)[0], arrays)
            arrays = [each if shape else each[:rows] for each, shape in zip(arrays, self.sparse_shapes)]
        batch = []
        for array, shape, axis in zip(arrays, self.sparse_shapes, self.axes or [0] * len(arrays)):
            if shape:
                matrix = BCOO(tuple(array), shape=(rows or shape[0], shape[1]))
                batch.append(matrix.T if axis else matrix)
            else:
                batch.append(jnp.moveaxis(array, 0, axis) if axis else array)
        return batch


class Load(NamedTuple):
    """Arrays on the device, with the start of each batch in them and whether it is the short one."""

    arrays: list[Any]
    form: Cutting
    starts: np.ndarray
    is_short: np.ndarray


def _slice(array: Any, start: Any, rows: int) -> Any:
    return jax.lax.dynamic_slice_in_dim(array, start, rows, allow_negative_indices=False)


def _power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def _entries(matrix: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The values of a sparse matrix and their places. JAX ignores the padding, which lies outside it."""
    listed = matrix.tocoo()
    values, places = np.zeros(count, matrix.dtype), np.full((count, 2), matrix.shape, "int64")
    values[: listed.nnz], places[: listed.nnz, 0], places[: listed.nnz, 1] = listed.data, listed.row, listed.col
    return values, places


def byte_count(array: Any) -> int:
    return 48 * array.nnz if scipy.sparse.issparse(array) else array.nbytes


@partial(jax.jit, static_argnums=1)
def _lengthened(arrays: Any, length: int) -> Any:
    return jax.tree.map(lambda each: jnp.pad(each, [(0, length - len(each))] + [(0, 0)] * (each.ndim - 1)), arrays)


class Feeder:
    """Shapes are rounded up and remembered, since each new one costs a compilation."""

    def __init__(self, memory: DeviceMemory, most_batches: int) -> None:
        self._memory, self._most_batches = memory, most_batches
        self._short = 0
        self._entry_counts: dict[int, int] = {}

    def loads(self, batches: Batches) -> Iterator[Load]:
        arrays, memory = batches.arrays, self._memory
        sparse_shapes = tuple(each.shape if scipy.sparse.issparse(each) else None for each in arrays)
        new_bytes = sum(byte_count(each) for each in arrays if not memory.bytes_of(each))
        stays = batches.source != "passing" and (not new_bytes or memory.has_room(new_bytes))
        if batches.starts is not None and (any(sparse_shapes) or not stays):
            yield from self._streamed(batches, sparse_shapes)
            return
        on_device = [
            memory.keep(each, batches.source == "shared", self._upload) if stays else self._upload(each)
            for each in arrays
        ]
        if batches.starts is None:
            nothing = np.zeros(batches.count, "int64")
            yield Load(on_device, Cutting("whole", batches.axes, sparse_shapes), nothing, nothing != 0)
            return
        rows, size = len(arrays[0]), batches.size
        form = Cutting("sliced", batches.axes, sparse_shapes, size, rows % size)
        if batches.row_order is not None:
            on_device, form = [*on_device, memory.keep(batches.row_order)], form._replace(kind="gathered")
        yield Load(on_device, form, batches.starts, batches.starts + size > rows)

    def _upload(self, array: Any) -> Any:
        return self._memory.upload(_entries(array, _power_of_two(array.nnz)) if scipy.sparse.issparse(array) else array)

    def _streamed(self, batches: Batches, sparse_shapes: Sequence[Any]) -> Iterator[Load]:
        assert batches.starts is not None
        size, total = batches.size, batches.arrays[0].shape[0]
        batch_bytes = size * sum(map(byte_count, batches.arrays)) // total
        slots = min(self._most_batches, _power_of_two(BLOCK_BYTES // max(1, batch_bytes)))
        self._short = total % size or self._short % size
        shapes = tuple(shape and (size, shape[1]) for shape in sparse_shapes)
        form = Cutting("stacked", batches.axes, shapes, size, self._short)
        for first in range(0, batches.count, slots):
            chosen = range(first, min(first + slots, batches.count))
            columns = zip(*(batches.rows_first(index) for index in chosen))
            stacks = [self._stack(place, column, size) for place, column in enumerate(columns)]
            is_short = batches.starts[first : chosen.stop] + size > total
            yield Load(_lengthened(self._memory.upload(stacks), slots), form, np.arange(len(chosen)), is_short)

    def _stack(self, place: int, pieces: Sequence[Any], size: int) -> Any:
        if not scipy.sparse.issparse(pieces[0]):
            return _stacked(pieces, size)
        count = _power_of_two(max(self._entry_counts.get(place, 0), *(each.nnz for each in pieces)))
        self._entry_counts[place] = count
        return tuple(_stacked(part, count) for part in zip(*(_entries(each, count) for each in pieces)))


def _stacked(pieces: Sequence[np.ndarray], length: int) -> np.ndarray:
    stack = np.zeros((_power_of_two(len(pieces)), length, *pieces[0].shape[1:]), pieces[0].dtype)
    for slot, piece in zip(stack, pieces):
        slot[: len(piece)] = piece
    return stack
