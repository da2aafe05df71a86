"""Engines compute a step for batches of data; this module chooses between them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.batches import Batches, FullBatch
from ..symbolic.library import Variable
from .base import Engine, Outcome, Uncovered
from .graph import GraphEngine
from .step import Step

CHOICES = ("auto", "native", "graph")
# A full batch that cannot be taken in blocks is read whole, up to this size.
WHOLE_READ_BYTES = 2**30


def check_choice(engine: str, device: Any, precision: Any) -> None:
    if engine not in CHOICES:
        raise ValueError(f"engine must be one of {CHOICES}, not {engine!r}")


class Engines:
    """Makes the runners of one model, and minds the values that they keep on a device."""

    def __init__(self, choice: str, mode: Any, threads: int | None, device: Any, precision: Any) -> None:
        self._options = choice, mode, threads
        self._memory: Any = None

    def runner(self, step: Step) -> "Runner":
        return Runner(step, *self._options)

    def keep_private(self, variables: Iterable[Variable]) -> None:
        """Name the variables that the user's functions do not read, which need not return from a device."""

    def publish(self) -> None:
        """Call this before the user's code runs: it may read and change shared variables as NumPy arrays."""

    def release(self) -> None:
        """Publish, and free the copies of the data."""


class Runner:
    """Runs a step on the native engine where that covers it, and otherwise on the graph engine."""

    def __init__(self, step: Step, choice: str, mode: Any, threads: int | None) -> None:
        from .native.engine import NativeEngine  # Loads LLVM, which `import downhill` should not.

        self.step = step
        self._choice, self._mode, self._threads = choice, mode, threads
        self._full_batch: FullBatch | None = None
        self._in_blocks: Any = None
        self._engine: Engine
        self.memory: Any = None  # Of the device, if the engine has one.
        if choice == "graph":
            self._use_graph_engine("engine='graph' asked for it")
        elif choice == "auto" and mode is not None:
            self._use_graph_engine("mode= applies to it alone")
        else:
            try:
                self._engine = NativeEngine(step, threads)
                self.name, self.reason = "native", "it covers every operation"
            except Uncovered as uncovered:
                self._fall_back(uncovered)

    def _use_graph_engine(self, reason: str) -> None:
        self._engine = GraphEngine(self.step, self._mode)
        self.name, self.reason = "graph", reason

    def _fall_back(self, uncovered: Uncovered) -> None:
        reason = f"the native engine does not cover {uncovered}"
        if self._choice == "native":
            raise ValueError(f"{reason}; use engine='auto' or 'graph'") from None
        self._use_graph_engine(reason)

    @property
    def remark(self) -> str:
        """What the console adds to the engine's name."""
        return "" if self.name == "native" else f", because {self.reason}"

    def prepare(self) -> None:
        self._engine.prepare()

    def take_in(self, batch: FullBatch) -> Batches | FullBatch:
        """Do the long part of an update on a full batch, which changes nothing; return what ``run`` needs."""
        if batch is not self._full_batch:
            self._in_blocks, self._full_batch = self._blockwise_engine(batch), batch
        if self._in_blocks is None:
            return batch.read(0, batch.rows)
        self._in_blocks.sum_rows()
        return batch

    def _blockwise_engine(self, batch: FullBatch) -> Any:
        from .native.blockwise import BlockwiseEngine

        try:
            if self.name != "native":
                raise Uncovered(f"the graph engine, which runs because {self.reason}")
            return BlockwiseEngine(self.step, batch, self._threads)
        except Uncovered as uncovered:
            if not batch.is_dask and batch.rows * batch.row_bytes <= WHOLE_READ_BYTES:
                return None
            raise ValueError(
                f"a full batch of this data is summed block by block, which cannot be done exactly with {uncovered}; "
                "use mini-batches, or load the data into memory"
            ) from None

    def run(self, batches: Batches | FullBatch, values: np.ndarray) -> Outcome:
        if isinstance(batches, FullBatch):
            return self._in_blocks.finish(values)
        try:
            return self._engine.run(batches, values)
        except Uncovered as uncovered:  # Some cases show only with the shapes of a batch.
            self._fall_back(uncovered)
            return self._engine.run(batches, values)

    def explain(self) -> str:
        return f"The {self.name} engine ran, because {self.reason}.\n\n{(self._in_blocks or self._engine).listing()}"
