"""Feeds of batches that the user has cut: from a callable, a list or any other iterable."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..helpers.waiting import waits_for
from . import labels, sources
from .batches import Batches
from .convert import Port, in_port_order
from .dataset import Dataset
from .feeds import Feed, Listener


class _BatchFeed(Feed):
    def __init__(self, length: int, ports: Sequence[Port], axis: int = 0) -> None:
        super().__init__(length)
        self._ports, self._axis = ports, axis
        self._listener: Listener | None = None

    def report_shapes(self, listener: Listener) -> None:
        self._listener = listener

    def _convert(self, batch: Any) -> Batches:
        converted = single_batch(batch, self._ports, self._axis)
        if self._listener is not None:
            self._report(converted)
        return converted

    def _report(self, batch: Batches) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener([array.shape for array in batch.arrays], [])


class CallableFeed(_BatchFeed):
    may_wait = runs_user_code = True
    is_fixed = False

    def __init__(self, dataset: Dataset, ports: Sequence[Port]) -> None:
        super().__init__(dataset.iteration_size, ports, dataset.axis)
        self._source = dataset.inputs

    @waits_for("waiting for the data")
    def take(self, most: int) -> Batches:
        return self._convert(self._source())


class ListFeed(_BatchFeed):
    """A list of batches, each converted once unless that would pull it into memory."""

    def __init__(self, batches: Sequence[Any], ports: Sequence[Port]) -> None:
        super().__init__(len(batches), ports)
        self._batches = [self._convert(each) if self._is_in_memory(each) else each for each in batches]
        self._position = 0
        for given, batch in zip(batches, self._batches):
            if batch is not given:
                batch.source = "fixed"

    def report_shapes(self, listener: Listener) -> None:
        super().report_shapes(listener)
        if isinstance(self._batches[0], Batches):
            self._report(self._batches[0])

    def _is_in_memory(self, batch: Any) -> bool:
        return all(
            hasattr(value, "iloc") or (isinstance(value, np.ndarray) and not sources.is_mapped(value))
            for value in in_port_order(batch, self._ports)
        )

    def take(self, most: int) -> Batches:
        batch = self._batches[self._position]
        self.skip(self._position + 1)
        batch = batch if isinstance(batch, Batches) else self._convert(batch)
        is_repeated = self.length == 1 and most > 1
        return Batches(batch.arrays, batch.weights, most, source=batch.source) if is_repeated else batch

    def skip(self, batches: int) -> None:
        self._position = batches % self.length

    def resize(self, length: int | None) -> None:
        pass


class IterableFeed(_BatchFeed):
    may_wait = runs_user_code = True
    is_fixed = False

    def __init__(self, batches: Iterable[Any], ports: Sequence[Port]) -> None:
        super().__init__(0, ports)
        self._batches = batches
        self._iterator: Iterator[Any] | None = None

    @waits_for("waiting for the data")
    def take(self, most: int) -> Batches | None:
        is_first = self._iterator is None
        self._iterator = iter(self._batches) if self._iterator is None else self._iterator
        for batch in self._iterator:
            return self._convert(batch)
        if is_first:
            raise ValueError("the data is empty; it must yield at least one batch each time it is iterated")
        self._iterator = None
        return None

    def skip(self, batches: int) -> None:
        self._iterator = itertools.islice(self._batches, batches, None) if batches else None

    def for_evaluation(self, length: int | None = None) -> Feed:
        return IterableFeed(self._batches, self._ports)

    def resize(self, length: int | None) -> None:
        pass


def single_batch(batch: Any, ports: Sequence[Port], axis: int = 0) -> Batches:
    values = in_port_order(batch, ports)
    if len(values) > 1 and (type(values[0]) is not np.ndarray or len(values) > 2):
        labels.check_rows_agree([value for value in values if type(value) is not np.ndarray], axis)
    arrays = [port.convert_batch(value, axis) for port, value in zip(ports, values)]
    shape = arrays[0].shape if arrays else ()
    rows = shape[axis] if -len(shape) <= axis < len(shape) else 1
    if not rows:
        raise ValueError(f"a batch is empty: the input {ports[0].name!r} got the shape {shape}")
    return Batches(arrays, rows)
