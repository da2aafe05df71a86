"""The JAX engine: runs the compiled loop, and finds the update that failed, if one did."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ...compiler.errors import ShapeMismatch, Unsupported
from ...data.batches import Batches, FullBatch
from ...helpers.interrupts import interruptible
from ...helpers.waiting import waits_for
from ...updates.step import HEALTHY, Step
from ..protocol import Outcome, shape_error
from . import devices, epochs
from .device_memory import DeviceMemory
from .feeding import Feeder, Load
from .out_of_core import RowPasses
from .state import DeviceState, failure
from .traced import Arguments, Known


class JaxEngine:
    def __init__(self, step: Step, memory: DeviceMemory, precision: str) -> None:
        self._state = DeviceState(step, memory, precision)
        self._capacity = epochs.capacity(len(step.outputs))
        self._feeder = Feeder(memory, self._capacity)
        self._listed: epochs.CompiledLoop | RowPasses | str = "Its code is generated when the first batch arrives."
        self._fitting_shapes: set[tuple] = set()
        self._too_large: tuple[Sequence[Any], RowPasses] | None = None
        self._done = 0

    def prepare(self) -> None:
        pass  # The code depends on the shapes of the data.

    def start_afresh(self) -> None:
        self._too_large = None
        if isinstance(self._listed, RowPasses):  # It holds the data.
            self._listed = self._listed.listing()
        self._fitting_shapes.clear()

    def run(self, batches: Batches, values: np.ndarray) -> Outcome:
        self._done = 0
        try:
            with self._state.on_device():
                blocks = self._blocks_if_too_large(batches)
                if blocks:
                    return self._run_in_blocks(blocks, batches.count, values)
                done, error = self._run(batches, values)
            return done, self._state.explained(error, [(batches, done)])
        except ShapeMismatch as cause:
            return self._done, shape_error(
                self._state.step.inputs, [each.shape for each in batches.batch(self._done)], cause
            )
        except Unsupported:
            raise
        except Exception as error:  # A check that failed while tracing, or a device without memory.
            return self._done, error

    def _run(self, batches: Batches, values: np.ndarray) -> Outcome:
        """A call in which anything failed is dropped, and repeated in halves until the update is found."""
        state, loads = self._state, self._feeder.loads(batches)
        following: Load | None = next(loads)
        while (load := following) is not None:
            written, arguments = state.values()
            loop = self._listed = self._loop_for(load, written, arguments)
            first, span = 0, self._capacity
            while first < len(load.starts):
                part, rest = slice(first, first + span), values[self._done :]
                count = len(load.starts[part])
                plan = epochs.make_plan(load.starts[part], load.is_short[part], state.next_keys(count), rest.shape[1])
                result, report = loop.call(written, arguments, load.arrays, plan)
                if following is load:  # The next block is sent while the device works.
                    following = next(loads, None)
                report = np.asarray(report)
                if report[-1, -1] == HEALTHY and (report[:count, -1] == HEALTHY).all():
                    state.commit(written := result, count)
                    rest[:count], first, self._done = report[:count], first + count, self._done + count
                elif count > 1:
                    span = (count + 1) // 2
                else:
                    done, error = failure(report[0], report[-1, -1], loop.context, rest)
                    return self._done + done, error
        return self._done, None

    def _loop_for(self, load: Load, written: Sequence[Any], arguments: Arguments) -> epochs.CompiledLoop:
        program, given = self._state.program, (written, arguments, load.arrays)
        setting = load.form, self._state.memory.device, self._state.precision
        shapes = tuple((each.shape, each.dtype) for each in jax.tree.leaves(given))

        @waits_for("compiling with JAX")
        def compiled(known: Known) -> epochs.CompiledLoop:
            with contextlib.nullcontext() if self._done else interruptible():
                return epochs.CompiledLoop(program, *setting, known, given)

        def build(known: Known) -> epochs.CompiledLoop:
            key = setting, shapes, tuple(each.tobytes() for each in known.values())
            return program.loops.get(key, lambda: compiled(known))

        return self._state.with_known(build)

    def in_blocks(self, batch: FullBatch) -> RowPasses:
        blocks = RowPasses(self._state, batch.read, batch.rows, batch.axes, False)
        try:
            blocks.plan()
        except ShapeMismatch as cause:
            raise shape_error(self._state.step.inputs, [column.shape for column in batch.columns], cause) from None
        return blocks

    def _blocks_if_too_large(self, batches: Batches) -> RowPasses | None:
        """For a whole batch in memory that is more than the device can work on at once, if it can be split."""
        arrays, memory = batches.arrays, self._state.memory
        shapes = tuple(each.shape for each in arrays)
        if batches.starts is not None or batches.source == "passing" or shapes in self._fitting_shapes:
            return None
        if self._too_large and all(ours is theirs for ours, theirs in zip(self._too_large[0], arrays)):
            return self._too_large[1]
        free = devices.free_bytes(memory.device) + sum(memory.bytes_of(each) for each in arrays)
        if free < math.inf and {shape[:1] for shape in shapes} == {(batches.weights,)}:

            def read(start: int, stop: int) -> Batches:
                rows = slice(start, stop)
                return Batches([each[rows] for each in arrays], stop - start, axes=batches.axes, origin=rows)

            try:
                blocks = RowPasses(self._state, read, batches.weights, batches.axes, batches.source == "shared")
                if blocks.bytes_if_whole() > free:
                    blocks.plan()
                    self._too_large, self._listed = (arrays, blocks), blocks
                    return blocks
            except Unsupported:
                pass  # The estimate is rough, so the whole may yet fit.
        self._fitting_shapes.add(shapes)
        return None

    def _run_in_blocks(self, blocks: RowPasses, count: int, values: np.ndarray) -> Outcome:
        while self._done < count:
            blocks.sum_rows()
            done, error = blocks.finish(values[self._done :])
            self._done += done
            if error or values[self._done - 1, -1] != HEALTHY:
                return self._done, error
        return self._done, None

    def listing(self) -> str:
        return self._listed if isinstance(self._listed, str) else self._listed.listing()
