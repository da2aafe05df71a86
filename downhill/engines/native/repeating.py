"""A workspace whose graph native code evaluates again and again, with new values in the same arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from ...compiler.errors import ShapeMismatch
from ...helpers.blas import one_blas_thread
from .workspace import Workspace


class RepeatingWorkspace(Workspace):
    """For a graph without updates, on one thread. Its ``results`` are the same arrays for as long as the shapes are."""

    results: Sequence[np.ndarray] = ()
    _shapes: Sequence[tuple[int, ...]] | None = None

    @property
    def job_address(self) -> int:
        """The driver takes it, and returns zero if a check has failed."""
        return self._machine.job_address

    def bind(self, arrays: list[np.ndarray]) -> bool:
        """The caller must keep the arrays. False if they do not fit, or if the graph needs Python."""
        shapes, seen = [each.shape for each in arrays], self._seen
        self._refresh()
        if shapes == self._shapes and self._seen is seen:
            self._machine.point_at(arrays)
            return True
        self._shapes, self._one_batch.arrays = None, arrays
        try:
            self._bind(self._one_batch)
        except ShapeMismatch:
            return False
        if self._callbacks or self._slots.keys:
            return False
        self.evaluate()  # This sets up the job.
        self._one_batch.arrays = self._parts = ()
        self.results, self._shapes, self._arrays = self._results, shapes, None
        return True

    def evaluate(self) -> bool:
        """Once, from Python. False if a check has failed."""
        return self._machine.run(1, None, self._one_row)[1] is None

    def run(self, function: Callable[[int], int], argument: int) -> None:
        """Call native code that calls the driver."""
        if self._machine.calls_lapack:
            with one_blas_thread():
                function(argument)
        else:
            function(argument)
