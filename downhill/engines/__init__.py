"""Engines compute a step for batches of data; this module chooses between them."""

from typing import Any

import numpy as np

from ..data.batches import Batches, FullBatch
from .base import Engine, Outcome, Uncovered
from .graph import GraphEngine
from .step import Step

CHOICES = ("auto", "native", "graph")
# A full batch that cannot be taken in blocks is read whole, up to this size.
WHOLE_READ_BYTES = 2**30


class Runner:
    """Runs a step on the native engine where that covers it, and otherwise on the graph engine."""

    def __init__(self, step: Step, choice: str, mode: Any, threads: int | None) -> None:
        from .native.engine import NativeEngine  # Loads LLVM, which `import downhill` should not.

        self.step = step
        self._choice, self._mode, self._threads = choice, mode, threads
        self._in_blocks: Any = None
        self._engine: Engine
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

    def run(self, batches: Batches | FullBatch, values: np.ndarray) -> Outcome:
        if isinstance(batches, FullBatch):
            return self._run_in_blocks(batches, values)
        try:
            return self._engine.run(batches, values)
        except Uncovered as uncovered:  # Some cases show only with the shapes of a batch.
            self._fall_back(uncovered)
            return self._engine.run(batches, values)

    def _run_in_blocks(self, batch: FullBatch, values: np.ndarray) -> Outcome:
        from .native.blockwise import BlockwiseEngine

        if self._in_blocks is None:
            try:
                if self.name != "native":
                    raise Uncovered(f"the graph engine, used because {self.reason}")
                self._in_blocks = BlockwiseEngine(self.step, batch, self._threads)
            except Uncovered as uncovered:
                if batch.is_dask or batch.rows * batch.row_bytes > WHOLE_READ_BYTES:
                    raise ValueError(
                        f"a full batch of this data is summed block by block, which is not exact with {uncovered}; "
                        "use mini-batches, or load the data into memory"
                    ) from None
                self._in_blocks = False
        return self._in_blocks.run(batch, values) if self._in_blocks else self.run(batch.read(0, batch.rows), values)

    def explain(self) -> str:
        return f"The {self.name} engine ran, because {self.reason}.\n\n{(self._in_blocks or self._engine).listing()}"
