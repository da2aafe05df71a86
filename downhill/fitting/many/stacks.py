"""Many data sets for one loss, and the blocks in which they are read."""

import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data import sources
from ...data.convert import Port, as_array, in_port_order

BLOCK_ELEMENTS, _MOST_FITS, _FEWEST_FITS = 2**20, 2**14, 256


class Block(NamedTuple):
    """An array for each input. Those that are a fit's own have the fits as a further first axis."""

    arrays: list[np.ndarray]
    is_own: tuple[bool, ...]
    starts: np.ndarray  # A vector, or a row for each fit.
    fits: int

    def part(self, chosen: Any) -> "Block":
        """The fits at an array of positions."""
        arrays = [each[chosen] if is_own else each for each, is_own in zip(self.arrays, self.is_own)]
        return Block(arrays, self.is_own, self.starts[chosen] if self.starts.ndim > 1 else self.starts, len(chosen))

    def alone(self, fit: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The data and the start of one."""
        arrays = [each[fit, ...] if is_own else each for each, is_own in zip(self.arrays, self.is_own)]
        return arrays, self.starts[fit] if self.starts.ndim > 1 else self.starts


def by_complete_rows(block: Block) -> Iterator[tuple[Any, Block]]:
    """The block in parts, without the rows that have a NaN. Each part comes with the positions of its fits.

    Inputs of one length share their rows.
    """
    lengths = [each.shape[is_own] if each.ndim > is_own else 0 for each, is_own in zip(block.arrays, block.is_own)]
    kept: dict[int, np.ndarray] = {}
    for each, is_own, length in zip(block.arrays, block.is_own, lengths):
        if length and each.dtype.kind == "f" and each.size and np.isnan(each.min()):
            is_complete = ~np.isnan(each.reshape(block.fits if is_own else 1, length, -1)).any(axis=2)
            kept[length] = np.broadcast_to(is_complete, (block.fits, length)) & kept.get(length, True)
    if not kept:
        yield slice(None), block
        return
    counts = np.ravel_multi_index([each.sum(axis=1) for each in kept.values()], [length + 1 for length in kept])
    for chosen in by_value(counts):
        arrays, owned, starts, fits = block.part(chosen)
        is_cut = [length in kept and not kept[length][chosen[0]].all() for length in lengths]
        for place, length in itertools.compress(enumerate(lengths), is_cut):
            whole = arrays[place] if owned[place] else np.broadcast_to(arrays[place], (fits, *arrays[place].shape))
            rows = whole[kept[length][chosen]]
            arrays[place] = rows.reshape(fits, len(rows) // fits, *rows.shape[1:])
        yield chosen, Block(arrays, tuple(a or b for a, b in zip(owned, is_cut)), starts, fits)


def by_value(numbers: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct number."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []


def _block_size(elements: int, fits: int, threads: int) -> int:
    return max(1, min(BLOCK_ELEMENTS // max(1, elements), _MOST_FITS, max(_FEWEST_FITS, -(-fits // (2 * threads)))))


class Starts:
    """An array for each parameter, whose axes before the parameter's own broadcast with those of the fits."""

    def __init__(self, values: Sequence[np.ndarray], shapes: Sequence[tuple[int, ...]]) -> None:
        self.values, self.shapes = values, shapes
        self.leading = [each.shape[: each.ndim - len(shape)] for each, shape in zip(values, shapes)]

    def cut(self, shape: tuple[int, ...], index: tuple[slice, ...]) -> "Starts":
        parts = zip(self.values, self.shapes, self.leading)
        values = [np.broadcast_to(each, (*shape, *own))[index] if leading else each for each, own, leading in parts]
        return Starts(values, self.shapes)

    def at(self, shape: tuple[int, ...], index: Any) -> np.ndarray:
        if not any(self.leading):
            return np.concatenate(self.values, axis=None)
        pieces = [np.broadcast_to(each, (*shape, *own))[index] for each, own in zip(self.values, self.shapes)]
        return np.concatenate(
            [each.reshape(-1, math.prod(own)) for each, own in zip(pieces, self.shapes)], axis=1
        ).copy()


class Labels(NamedTuple):
    """Of the axes of the fits."""

    dims: tuple[Any, ...] | None = None  # If the data came from xarray.
    coords: Mapping[Any, Any] | None = None
    groups: np.ndarray | None = None


class Stack:
    """Arrays whose leading axes broadcast. Stored and lazy ones are read only block by block."""

    def __init__(self, ports: Sequence[Port], given: Sequence[Any], starts: Starts) -> None:
        given, self.labels = _by_dimensions(ports, given)
        self.ports, self.starts = ports, starts
        self.sources = [_as_source(each, port) for each, port in zip(given, ports)]
        listed = ", ".join(f"{port.name!r} {tuple(each.shape)}" for port, each in zip(ports, self.sources))
        self.leading = [tuple(each.shape[: len(each.shape) - port.ndim]) for each, port in zip(self.sources, ports)]
        self.cores = [tuple(each.shape[len(leading) :]) for each, leading in zip(self.sources, self.leading)]
        for port, each, core in zip(ports, self.sources, self.cores):
            port.check_shape(core if len(each.shape) >= port.ndim else each.shape)
        if not any(self.leading):
            raise ValueError(
                f"fit_each needs data with an axis more than its input has, but the shapes are {listed}; "
                "stack the data sets along a first axis, pass groups=, or use fit"
            )
        try:
            self.shape = np.broadcast_shapes(*self.leading, *starts.leading)
        except ValueError:
            others = f", and the starts have the leading axes {starts.leading}" * any(starts.leading)
            raise ValueError(
                f"the leading axes {self.leading} do not broadcast; the data has the shapes {listed}{others}"
            ) from None
        self.is_own = tuple(map(bool, self.leading))
        self.sources = [
            each if is_own else port.convert(each) for each, port, is_own in zip(self.sources, ports, self.is_own)
        ]

    def places(self, threads: int) -> Iterator[tuple[slice, Any]]:
        """For each block, its positions among all fits in C order, and what ``read`` takes."""
        shape, elements = self.shape, sum(map(math.prod, itertools.compress(self.cores, self.is_own)))
        size = _block_size(elements, math.prod(shape), threads)
        axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
        inner, first = math.prod(shape[axis + 1 :]), 0
        for outer in np.ndindex(shape[:axis]) if inner else ():
            for start in range(0, shape[axis], size // inner):
                stop = min(start + size // inner, shape[axis])
                index = (
                    *(slice(i, i + 1) for i in outer),
                    slice(start, stop),
                    *(slice(0, n) for n in shape[axis + 1 :]),
                )
                yield slice(first, first := first + (stop - start) * inner), index

    def cut(self, index: tuple[slice, ...]) -> list[Any]:
        """What a block needs of each source, not yet broadcast."""
        return [
            each[tuple(part if n > 1 else slice(None) for part, n in zip(index[-len(leading) :], leading))]
            if leading
            else each
            for each, leading in zip(self.sources, self.leading)
        ]

    def read(self, index: tuple[slice, ...]) -> Block:
        shape, arrays = tuple(part.stop - part.start for part in index), self.cut(index)
        for place in itertools.compress(range(len(arrays)), self.is_own):
            array, core = self.ports[place].convert(arrays[place]), self.cores[place]
            arrays[place] = np.ascontiguousarray(np.broadcast_to(array, shape + core)).reshape(math.prod(shape), *core)
        return Block(arrays, self.is_own, self.starts.at(self.shape, index), math.prod(shape))


class Groups:
    """A long table. An input with a row for each label is shared out by them, and any other is the same for all."""

    def __init__(self, ports: Sequence[Port], given: Sequence[Any], starts: Starts, labels: Any) -> None:
        names, numbers = _numbered(labels)
        self.labels, self.shape, self.starts = Labels(groups=names), names.shape, starts
        self._arrays = [port.convert_batch(each) for port, each in zip(ports, given)]
        self._is_own = tuple(each.shape[:1] == numbers.shape for each in self._arrays)
        if not any(self._is_own):
            listed = ", ".join(f"{port.name!r} {each.shape}" for port, each in zip(ports, self._arrays))
            raise ValueError(f"groups needs a label for each row, and has {len(numbers):,} for the shapes {listed}")
        if any(each not in ((), (1,), self.shape) for each in starts.leading):
            raise ValueError(f"the starts have the leading axes {starts.leading}, but there are {len(names):,} groups")
        self._order, self._lengths = np.argsort(numbers, kind="stable"), np.bincount(numbers)
        self._firsts = np.cumsum(self._lengths) - self._lengths

    def places(self, threads: int) -> Iterator[tuple[np.ndarray, Any]]:
        width = sum(math.prod(each.shape[1:]) for each in itertools.compress(self._arrays, self._is_own))
        for alike in by_value(self._lengths):
            size = _block_size(width * self._lengths[alike[0]], len(self._lengths), threads)
            yield from ((alike[first : first + size],) * 2 for first in range(0, len(alike), size))

    def read(self, groups: np.ndarray) -> Block:
        rows = self._order[self._firsts[groups, None] + np.arange(self._lengths[groups[0]])]
        arrays = [each[rows] if is_own else each for each, is_own in zip(self._arrays, self._is_own)]
        return Block(arrays, self._is_own, self.starts.at(self.shape, groups), len(groups))


def stack_of(ports: Sequence[Port], data: Any, starts: Starts, groups: Any) -> Stack | Groups:
    if any(port.is_sparse for port in ports) or not ports:
        raise ValueError("fit_each needs a loss whose data are dense inputs, such as tensor.vector('y')")
    if isinstance(groups, str):
        groups, data = data[groups], [data[port.name] for port in ports]
    elif "xarray" in sys.modules and isinstance(data, sys.modules["xarray"].Dataset):
        data = [data[port.name] for port in ports]
    given = in_port_order(data, ports)
    return Stack(ports, given, starts) if groups is None else Groups(ports, given, starts, groups)


def _numbered(labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and each row's place among them."""
    if (labels := np.asarray(labels)).ndim != 1:
        raise ValueError(f"groups must be a vector with a label for each row, but has the shape {labels.shape}")
    if (missing := _are_missing(labels)).any():
        raise ValueError(f"groups has no label in row {missing.argmax()}")
    return np.unique(labels, return_inverse=True)


def _are_missing(labels: np.ndarray) -> np.ndarray:
    if labels.dtype != object:
        return labels != labels
    return np.array([not isinstance(each, str) and str(each) in ("None", "nan", "<NA>", "NaT") for each in labels])


def _as_source(value: Any, port: Port) -> Any:
    value = sources.held_by(value)
    if hasattr(value, "shape") and not hasattr(value, "iloc"):
        return value
    return port.convert(value) if hasattr(value, "iloc") else as_array(value, f"the data for {port.name!r}")


def _by_dimensions(ports: Sequence[Port], given: Sequence[Any]) -> tuple[list[Any], Labels]:
    """Arrays of xarray are matched by name. One without further dimensions names those of a single data set."""
    named = {place: each for place, each in enumerate(given) if sources.is_xarray(each)}
    inner = [dim for place, each in named.items() if each.ndim == ports[place].ndim for dim in each.dims]
    stacked = {
        place: each.transpose(..., *(dim for dim in each.dims if dim in inner))
        for place, each in named.items()
        if each.ndim > ports[place].ndim
    }
    if not stacked:
        return list(given), Labels()
    sys.modules["xarray"].align(*named.values(), join="exact", copy=False)
    leading = {place: each.dims[: each.ndim - ports[place].ndim] for place, each in stacked.items()}
    dims = tuple(dict.fromkeys(itertools.chain(*sorted(leading.values(), key=len, reverse=True))))
    coords = {name: x.variable for each in stacked.values() for name, x in each.coords.items() if {*x.dims} <= {*dims}}
    for place, each in stacked.items():
        lacking = [dim for dim in dims if dim not in each.dims]
        stacked[place] = (each.expand_dims(lacking) if lacking else each).transpose(*dims, ...)
    return [stacked.get(place, each) for place, each in enumerate(given)], Labels(dims, coords)
