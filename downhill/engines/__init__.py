"""Engines compute a step for batches of data; this module chooses between them, and loads each when it is needed."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..compiler.errors import Unsupported
from ..data.batches import Batches, FullBatch
from ..helpers.interrupts import interruptible
from ..helpers.locks import Mutex, building, compile_lock
from ..helpers.waiting import waits_for
from ..symbolic.backends.theano_settings import settings
from ..symbolic.graph.accesses import accesses
from ..symbolic.library import Variable
from ..updates.step import Step
from .choice import check_choice, jax_device, parse_device, refuse_bfloat16
from .ownership import disown
from .protocol import Blocks, Engine, Outcome, Residence, RowWriter
from .rollback import UserCode

__all__ = ["Engines", "Runner", "check_choice", "refuse_bfloat16"]

# A full batch that cannot be taken in blocks is read whole, up to this size.
WHOLE_READ_BYTES = 2**30


class Engines:
    """Makes the runners of one model, and minds the values that they keep on a device."""

    def __init__(
        self, choice: str, mode: Any = None, threads: int | None = None, device: Any = None, precision: str = "highest"
    ) -> None:
        self.choice, self.mode, self.threads, self.precision = choice, mode, threads, precision
        self.memory: Residence | None = None
        self.user_code = UserCode()
        self.mutex = Mutex()  # For threads that would otherwise share an engine's state, or a device.
        self.native = functools.partial(_native_engine, threads=threads, user_code=self.user_code)
        self.preferred: Callable[[Step], Engine] = self.native
        self.device_request = self.aside = ""
        self._updated: set[Variable] = set()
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

    @waits_for("starting JAX")
    def _use(self, device: Any) -> None:
        with compile_lock:
            found = jax_device(device)
            from .jax.device_memory import DeviceMemory
            from .jax.training import JaxEngine

        self.memory = memory = DeviceMemory(found)
        self.preferred = functools.partial(JaxEngine, memory=memory, precision=self.precision)
        self.aside = f", on {found.device_kind}"

    def runner(self, step: Step) -> "Runner":
        self._updated.update(step.updates)
        return Runner(step.in_bfloat16() if self.precision == "bfloat16" else step, self)

    def keep_private(self, variables: Iterable[Variable]) -> None:
        """Name the variables that the user's functions do not read, which need not return from a device."""
        if self.memory is not None:
            self.memory.private.update(variables)

    def publish(self) -> None:
        """Call this before the user's code runs: it may read and change shared variables as NumPy arrays."""
        self.user_code.runs += 1
        accesses.count += 1
        if self.memory is not None:
            with self.mutex.lock:
                self.memory.publish()

    def release(self) -> None:
        """Publish, and free the copies of the data. The run's last snapshot keeps the arrays that were updated."""
        disown(self._updated)
        self.publish()
        if self.memory is not None:
            with self.mutex.lock:
                self.memory.release()


def _native_engine(step: Step, threads: int | None, user_code: UserCode) -> Engine:
    with building():  # A fork during an import would leave the child waiting for it.
        from .native.engine import NativeEngine

    return NativeEngine(step, threads, user_code)


def _graph_engine(step: Step, mode: Any, user_code: UserCode) -> Engine:
    with compile_lock:
        from .graph import GraphEngine

    return GraphEngine(step, mode, user_code)


class _TakenIn(threading.local):
    """The full batch that a thread has last taken in."""

    batch: FullBatch | None = None
    in_blocks: Blocks | None = None
    whole: Batches | None = None


class Runner:
    """Runs a step on the engine that was asked for, or by default on the native one, which covers every step."""

    def __init__(self, step: Step, engines: Engines) -> None:
        self.step, self._engines = step, engines
        self.memory = engines.memory  # Of the device, if the engine has one.
        self._mutex, self._taken_in = engines.mutex, _TakenIn()
        self._runs_seen = -1  # Of the user's code, when written rows were last asked for.
        self._engine: Engine
        self._choose()

    @waits_for("preparing the graph")
    def _choose(self) -> None:
        engines = self._engines
        self._aside, self._has_met_unsupported_data = engines.aside, False
        if engines.choice == "graph":
            self._use_graph_engine("engine='graph' asked for it")
        elif engines.choice == "auto" and engines.mode is not None:
            self._use_graph_engine("mode= applies to it alone")
        else:
            self.name = "native" if self.memory is None else "jax"
            self.reason = f"{engines.device_request} asked for it" if self.memory else "it is the default"
            try:
                with interruptible():
                    self._engine = engines.preferred(self.step)
            except Unsupported as unsupported:
                self._fall_back(unsupported)

    def _use_graph_engine(self, reason: str) -> None:
        self._engine = _graph_engine(self.step, self._engines.mode, self._engines.user_code)
        self.name, self.reason = "graph", reason

    def _fall_back(self, unsupported: Unsupported) -> None:
        """From a device. Only Theano's setting for one may go unheeded."""
        reason = f"the {self.name} engine does not cover {unsupported}"
        if self._engines.choice != "auto" or self.name != "jax":
            raise ValueError(f"{reason}; use engine='auto' or 'graph', on the CPU") from None
        self._engine = self._engines.native(self.step)
        self.name, self.reason, self._aside = "native", reason, f"; it stays on the CPU, because {reason}"

    @property
    def remark(self) -> str:
        """What the console adds to the engine's name."""
        return (f", because {self.reason}" if self.name == "graph" else "") + self._aside

    def prepare(self) -> None:
        """Start a run. It copies the arrays that it updates, so that no earlier function holds them at its end."""
        disown(self.step.updates)
        self._engine.prepare()

    @property
    def is_tied_to_data(self) -> bool:
        """Whether forgetting the data would change the engine that it names, or the code that it lists."""
        return self._taken_in.batch is not None or self._has_met_unsupported_data

    def start_afresh(self) -> None:
        """Forget the data, and keep the code for another run."""
        self._taken_in = _TakenIn()
        if self._has_met_unsupported_data:
            self._choose()
        self._engine.start_afresh()

    @waits_for("passing over all rows")
    def take_in(self, batch: FullBatch) -> Batches | FullBatch:
        """Do the long part of an update on a full batch, which changes nothing; return what ``run`` needs."""
        taken = self._taken_in
        with self._mutex.lock:
            if batch is not taken.batch:
                taken.in_blocks, taken.batch, taken.whole = self._split(batch), batch, None
            if taken.in_blocks is not None:
                taken.in_blocks.sum_rows()
                return batch
        whole = taken.whole or batch.read(0, batch.rows)
        if self.name == "jax":  # It keeps its copy for as long as the arrays last.
            whole.source, taken.whole = "fixed", whole
        return whole

    def _split(self, batch: FullBatch) -> Blocks | None:
        is_small = batch.rows * batch.row_bytes <= WHOLE_READ_BYTES
        try:
            return None if is_small and self.name == "jax" else self._engine.in_blocks(batch)
        except Unsupported as unsupported:
            if not batch.is_dask and is_small:
                return None
            cause = f"{unsupported}, which runs because {self.reason}" if self.name == "graph" else unsupported
            raise ValueError(
                f"a full batch of this data is summed block by block, which cannot be done exactly with {cause}; "
                "use mini-batches, or load the data into memory"
            ) from None

    def run(self, batches: Batches | FullBatch, values: np.ndarray) -> Outcome:
        try:
            if self.name == "native" and self.memory is None and type(batches) is Batches:
                return self._engine.run(batches, values)  # Each thread has a workspace of its own.
            with self._mutex.lock:
                return self._run_in_turn(batches, values)
        except Unsupported as unsupported:  # Some cases show only with the shapes of a batch.
            self._fall_back(unsupported)
            self._has_met_unsupported_data = True
            return self.run(batches, values)

    def _run_in_turn(self, batches: Batches | FullBatch, values: np.ndarray) -> Outcome:
        if isinstance(batches, FullBatch):
            assert self._taken_in.in_blocks is not None
            return self._taken_in.in_blocks.finish(values)
        if self.memory is not None and self.name != "jax":
            self.memory.publish(with_private=True)
            batches = batches.in_row_order()
        return self._engine.run(batches, values)

    def publish(self) -> None:
        self._engines.publish()

    def written_rows(self) -> dict[Variable, np.ndarray]:
        """For each table of which nothing else can have changed, the rows that were written since the last call."""
        rows = self._engine.written_rows() if isinstance(self._engine, RowWriter) else {}
        seen, self._runs_seen = self._runs_seen, self._engines.user_code.runs
        return rows if seen == self._runs_seen else {}

    def explain(self) -> str:
        listing = (self._taken_in.in_blocks or self._engine).listing()
        return f"The {self.name} engine ran, because {self.reason}.\n\n{listing}"
