"""What all engines have in common."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..data.batches import Batches
from ..symbolic.graphs import label
from ..symbolic.library import Variable

# The updates that were finished, and the error that stopped the next one.
Outcome = tuple[int, Exception | None]


class Engine(Protocol):
    def prepare(self) -> None:
        """Compile now what needs no data and would otherwise wait for the first batch."""

    def run(self, batches: Batches, values: np.ndarray) -> Outcome:
        """Make an update for each batch, writing its outputs to the next row of ``values``."""

    def listing(self) -> str:
        """The code that runs."""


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
