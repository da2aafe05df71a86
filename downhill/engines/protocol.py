"""What all engines have in common."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from ..data.batches import Batches
from ..locks import cache_lock, compile_lock
from ..symbolic.graphs import label
from ..symbolic.library import Variable

Built = TypeVar("Built")

# The updates that were finished, and the error that stopped the next one.
Outcome = tuple[int, Exception | None]


class Engine(Protocol):
    def prepare(self) -> None:
        """Compile now what needs no data and would otherwise wait for the first batch."""

    def run(self, batches: Batches, values: np.ndarray) -> Outcome:
        """Make an update for each batch, writing its outputs to the next row of ``values``."""

    def listing(self) -> str:
        """The code that runs."""


class Uncovered(Exception):
    """The native engine cannot compute this step."""


class Misfit(Exception):
    """Shapes that the graph cannot combine."""


def misfit(inputs: Sequence[Variable], shapes: Sequence[tuple[int, ...]], cause: object) -> ValueError:
    """The error for a batch whose shapes the loss cannot use."""
    listed = ", ".join(f"{label(each, i)!r} {shape}" for i, (each, shape) in enumerate(zip(inputs, shapes)))
    reason = str(cause).strip().partition("\n")[0]
    if not shapes:
        return ValueError(f"the shapes in the loss do not fit: {reason}")
    return ValueError(
        f"the data does not fit the loss: {reason}. The inputs got the shapes {listed}; "
        "reshape the data, or set the order of the arrays with inputs="
    )


class Recent:
    """Keeps the things that were last built, by key."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, key: Hashable, build: Callable[[], Built]) -> Built:
        if (item := self._find(key)) is None:
            with compile_lock:
                if (item := self._find(key)) is None:
                    self._add(key, item := build())
        return item

    def _find(self, key: Hashable) -> Any:
        with cache_lock:
            if (item := self._items.get(key)) is not None:
                self._items.move_to_end(key)
            return item

    def _add(self, key: Hashable, item: Any) -> None:
        with cache_lock:
            self._items[key] = item
            if len(self._items) > self._capacity:
                self._items.popitem(last=False)
