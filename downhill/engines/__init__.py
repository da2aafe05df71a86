"""Engines compute a step for batches of data; this module chooses between them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..compiler.refusals import Uncovered
from ..data.batches import Batches, FullBatch
from ..locks import compile_lock
from ..step import Step
from ..symbolic.library import Variable
from ..symbolic.theano_settings import settings
from .choice import check_choice, jax_device, parse_device
from .graph import GraphEngine
from .protocol import Engine, Outcome

__all__ = ["Engines", "Runner", "check_choice"]

# A full batch that cannot be taken in blocks is read whole, up to this size.
WHOLE_READ_BYTES = 2**30


class Engines:
    """Makes the runners of one model, and minds the values that they keep on a device."""

    def __init__(
        self, choice: str, mode: Any = None, threads: int | None = None, device: Any = None, precision: str = "highest"
    ) -> None:
        self.choice, self.mode, self.threads, self.precision = choice, mode, threads, precision
        self.memory: Any = None
        self.device_request = self.aside = ""
        if choice == "jax" or parse_device(device)[0] == "gpu":
            self.choice, self.device_request = "jax", "engine='jax'" if choice == "jax" else f"device={device!r}"
            self._use(device)
        elif (choice, mode, device) == ("auto", None, None) and settings.device.startswith(("cuda", "gpu")):
            # Theano itself went on without a GPU, so its programs expect that.
            self.device_request = f"Theano's setting device={settings.device}"
            try:
                self._use(settings.device)
            except ValueError as reason:
                self.aside = f"; it stays on the CPU in spite of {self.device_request}: {reason}"

    def _use(self, device: Any) -> None:
        with compile_lock:
            found = jax_device(device)
            from .jax.residence import DeviceMemory

        self.memory = DeviceMemory(found)

    def runner(self, step: Step) -> "Runner":
        return Runner(step, self)

    def keep_private(self, variables: Iterable[Variable]) -> None:
        """Name the variables that the user's functions do not read, which need not return from a device."""
        if self.memory is not None:
            self.memory.private.update(variables)

    def publish(self) -> None:
        """Call this before the user's code runs: it may read and change shared variables as NumPy arrays."""
        if self.memory is not None:
            self.memory.publish()

    def release(self) -> None:
        """Publish, and free the copies of the data."""
        if self.memory is not None:
            self.memory.release()


class Runner:
    """Runs a step on the engine that was asked for, or by default on the native one where that covers it."""

    def __init__(self, step: Step, engines: Engines) -> None:
        self.step, self._engines = step, engines
        self._full_batch: FullBatch | None = None
        self._in_blocks: Any = None
        self._whole: Batches | None = None
        self._engine: Engine
        self._aside = engines.aside
        self.memory = engines.memory  # Of the device, if the engine has one.
        if engines.choice == "graph":
            self._use_graph_engine("engine='graph' asked for it")
        elif engines.choice == "auto" and engines.mode is not None:
            self._use_graph_engine("mode= applies to it alone")
        else:
            self.name = "native" if self.memory is None else "jax"
            try:
                self._use_native_engine() if self.memory is None else self._use_jax_engine()
            except Uncovered as uncovered:
                self._fall_back(uncovered)

    def _use_native_engine(self) -> None:
        with compile_lock:  # A fork during an import would leave the child waiting for it.
            from .native.native_engine import NativeEngine  # Loads LLVM, which `import downhill` should not.

        self._engine, self.reason = NativeEngine(self.step, self._engines.threads), "it covers every operation"

    def _use_jax_engine(self) -> None:
        with compile_lock:
            from .jax.jax_engine import JaxEngine

        self._engine = JaxEngine(self.step, self.memory, self._engines.precision)
        self.reason = f"{self._engines.device_request} asked for it"
        self._aside = f", on {self.memory.device.device_kind}"

    def _use_graph_engine(self, reason: str) -> None:
        self._engine = GraphEngine(self.step, self._engines.mode)
        self.name, self.reason = "graph", reason

    def _fall_back(self, uncovered: Uncovered) -> None:
        reason = f"the {self.name} engine does not cover {uncovered}"
        if self._engines.choice != "auto":
            remedy = "use engine='auto' or 'graph'" + ("" if self.memory is None else ", on the CPU")
            raise ValueError(f"{reason}; {remedy}") from None
        if self.memory is not None:
            self._aside = "; it stays on the CPU"
        self._use_graph_engine(reason)

    @property
    def remark(self) -> str:
        """What the console adds to the engine's name."""
        return (f", because {self.reason}" if self.name == "graph" else "") + self._aside

    def prepare(self) -> None:
        self._engine.prepare()

    def take_in(self, batch: FullBatch) -> Batches | FullBatch:
        """Do the long part of an update on a full batch, which changes nothing; return what ``run`` needs."""
        if batch is not self._full_batch:
            self._in_blocks, self._full_batch = self._blockwise_engine(batch), batch
            self._whole = None
        if self._in_blocks is None:
            whole = self._whole or batch.read(0, batch.rows)
            if self.name == "jax":  # It keeps its copy for as long as the arrays last.
                whole.source, self._whole = "fixed", whole
            return whole
        self._in_blocks.sum_rows()
        return batch

    def _blockwise_engine(self, batch: FullBatch) -> Any:
        is_small = batch.rows * batch.row_bytes <= WHOLE_READ_BYTES
        try:
            if self.name == "jax":
                return None if is_small else self._engine.in_blocks(batch)  # type: ignore[attr-defined]
            if self.name != "native":
                raise Uncovered(f"the graph engine, which runs because {self.reason}")
            with compile_lock:
                from .native.blockwise import BlockwiseEngine

            return BlockwiseEngine(self.step, batch, self._engines.threads)
        except Uncovered as uncovered:
            if not batch.is_dask and is_small:
                return None
            raise ValueError(
                f"a full batch of this data is summed block by block, which cannot be done exactly with {uncovered}; "
                "use mini-batches, or load the data into memory"
            ) from None

    def run(self, batches: Batches | FullBatch, values: np.ndarray) -> Outcome:
        if isinstance(batches, FullBatch):
            return self._in_blocks.finish(values)
        if self.memory is not None and self.name != "jax":
            self.memory.publish(with_private=True)
        try:
            return self._engine.run(batches, values)
        except Uncovered as uncovered:  # Some cases show only with the shapes of a batch.
            self._fall_back(uncovered)
            return self.run(batches, values)

    def explain(self) -> str:
        return f"The {self.name} engine ran, because {self.reason}.\n\n{(self._in_blocks or self._engine).listing()}"
