"""What all engines have in common."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from ..data.batches import Batches, FullBatch
from ..symbolic.graph.traversal import label
from ..symbolic.library import Variable

# The updates that were finished, and the error that stopped the next one.
Outcome = tuple[int, Exception | None]


class Blocks(Protocol):
    """Makes an update on a full batch in two parts."""

    def sum_rows(self) -> None:
        """The long part, which changes nothing."""

    def finish(self, values: np.ndarray) -> Outcome: ...

    def listing(self) -> str: ...


class Engine(Protocol):
    """Computes one step. It compiles inside ``interruptible()``, before it has changed anything."""

    def prepare(self) -> None:
        """Compile now what needs no data and would otherwise wait for the first batch."""

    def run(self, batches: Batches, values: np.ndarray) -> Outcome:
        """Make an update for each batch, writing its outputs to the next row of ``values``."""

    def in_blocks(self, batch: FullBatch) -> Blocks:
        """The same step for a full batch that is never in memory at once. Raises ``Unsupported`` if there is none."""

    def start_afresh(self) -> None:
        """Forget the data, and keep the code for another run."""

    def listing(self) -> str:
        """The code that runs."""


@runtime_checkable
class RowWriter(Protocol):
    """An engine whose updates may keep to some rows of a table."""

    def written_rows(self) -> dict[Variable, np.ndarray]:
        """The rows that it has written since the last call, for the tables of which it has changed nothing else."""


class Residence(Protocol):
    """Where shared variables are between the calls of an engine that has a device."""

    private: set[Variable]

    def publish(self, with_private: bool = False) -> None:
        """Give the updated variables NumPy arrays again, and expect that the user changes any."""

    def release(self) -> None:
        """Publish, and free the copies of the data."""


def shape_error(inputs: Sequence[Variable], shapes: Sequence[tuple[int, ...]], cause: object) -> ValueError:
    """The error for a batch whose shapes the loss cannot use."""
    listed = ", ".join(f"{label(each, i)!r} {shape}" for i, (each, shape) in enumerate(zip(inputs, shapes)))
    reason = str(cause).strip().partition("\n")[0]
    if not shapes:
        return ValueError(f"the shapes in the loss do not fit: {reason}")
    return ValueError(
        f"the data does not fit the loss: {reason}. The inputs got the shapes {listed}; "
        "reshape the data, or set the order of the arrays with inputs="
    )
