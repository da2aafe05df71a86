"""Out of core: an update on a full batch that is never in memory at once, block by block here or by Dask."""

import functools
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...compiler.errors import ShapeMismatch, Unsupported
from ...compiler.ir.callback import Callback, is_measure
from ...compiler.ir.elementwise import Fn
from ...compiler.ir.loop import Loop
from ...compiler.ir.nodes import Slot, in_order
from ...compiler.ir.sizes import has_rows
from ...compiler.plan.out_of_core import split_at_reductions
from ...compiler.plan.printer import listing
from ...compiler.plan.schedule import Schedule, schedule
from ...compiler.program import Form, Plan, Program, Slots
from ...data.batches import Batches, FullBatch
from ...data.convert import packed
from ...helpers.lru_cache import LRUCache
from ...helpers.waiting import waits_for
from ...symbolic.random.streams import draw_keys
from ...updates.step import Step
from ..label_errors import naming_the_row
from ..protocol import Outcome, shape_error
from ..rollback import Rollback
from .codegen import layout
from .runtime.linking import link
from .runtime.machine import Machine, flatten, index_dtypes
from .runtime.memory import address
from .training import TrainingWorkspace

# The totals of some rows, each with the way in which it merges; or the error that those rows met.
Totals = list[tuple[Fn, np.ndarray]] | Exception

_linked = LRUCache(32)
_NO_KEYS = np.empty(0, "uint64")


@dataclass
class RowPass:
    """The part of an update that passes over rows. It holds no graph and no address, so workers can run it."""

    schedule: Schedule
    stage: int  # The one over rows, among the schedule's sweeps.
    merges: list[Fn]
    slots: Slots
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def run(self, machine: Machine, shared: dict[int, np.ndarray], start: int, arrays: Sequence[Any]) -> Totals:
        """Kernels count rows from the start of all data, so a mean or a random draw ignores the blocks."""
        linked, rows = _linked.get(self.name, lambda: link(self.schedule)), arrays[0].shape[0]
        ours = linked._replace(table=linked.table.copy())
        stage = ours.table[linked.positions[self.stage] :]
        stage[layout.STAGE_START], stage[layout.STAGE_STOP] = start, start + rows
        stage[layout.STAGE_SPAN] = -(-rows // self.schedule.parallel_loops[self.stage].tasks)
        machine.use(ours)
        for slot, value in shared.items():
            machine.slots[slot] = address(value)
        machine.point_at_keys([shared.get(slot, _NO_KEYS) for slot in self.slots.keys])
        parts, row_bytes = flatten(arrays)
        machine.point_at(parts)
        machine.set_row_bytes(row_bytes)
        _, error = machine.run(1, np.array([-start], "int64"), np.empty((1, self.slots.outputs)))
        return error or [(merge, total.copy()) for merge, total in zip(self.merges, machine.kept())]


def _run_on_worker(row_pass: RowPass, shared: dict[int, np.ndarray], start: int, arrays: Sequence[Any]) -> Totals:
    shared = {slot: packed(value, value.dtype) for slot, value in shared.items()}
    return row_pass.run(Machine(row_pass.slots, 1), shared, start, arrays)


def _merge(first: Totals, second: Totals) -> Totals:
    if isinstance(first, Exception) or isinstance(second, Exception):
        return first if isinstance(first, Exception) else second
    with np.errstate(all="ignore"):
        return [
            (merge, merge.ufunc(a, b, dtype="float64" if a.dtype.kind == "f" else a.dtype))
            for (merge, a), (_, b) in zip(first, second)
        ]


def _merge_all(*results: Totals) -> Totals:
    return functools.reduce(_merge, results)


def _refuse_calls_for_rows(plan: Plan) -> None:
    """An op's ``perform`` takes whole arrays and stays in this process, so it can have nothing to do with rows."""
    nodes = in_order([*plan.checks, *(store.value for store in plan.stores)])
    for_rows = set(in_order(node for node in nodes if any(has_rows(each.shape) for each in (node, *node.args))))
    for node in nodes:
        for call in node.checks if isinstance(node, Loop) else [node]:
            if isinstance(call, Callback) and (node in for_rows or is_measure(call) or any(map(has_rows, call.shapes))):
                is_op = call.site.new_function is not None
                raise Unsupported(
                    f"the op {call.site}, which runs by its perform" if is_op else "a length that depends on values"
                )


class OutOfCoreWorkspace(TrainingWorkspace):
    """``sum_rows`` changes nothing, and ``finish`` then makes the update. Each points the machine anew."""

    def __init__(
        self, step: Step, program: Program, threads: int, verbose: int, rollback: Rollback | None, batch: FullBatch
    ) -> None:
        super().__init__(step, program, threads, verbose, rollback)
        self._batch = batch
        self._shapes = tuple(column.shape for column in batch.columns)
        sparse_rows = [column.read_once(slice(0, 1)) for column in batch.columns if column.port.is_sparse]
        self._form = Form(batch.axes, index_dtypes(sparse_rows))
        self._planned_for: Any = None
        self._totals: Totals = []
        self._follow_shared()

    def _follow_shared(self) -> None:
        self._refresh()
        if self._planned_for != self._shared.shapes:
            self._planned_for = None
            self._plan()
            self._planned_for = self._shared.shapes

    @waits_for("compiling kernels")
    def _plan(self) -> None:
        try:
            plan, value = self._program.plan(self._shapes + self._shared.shapes, self._form)
        except ShapeMismatch as cause:
            raise shape_error(self._step.inputs, self._shapes, cause) from None
        _refuse_calls_for_rows(plan)
        parts = split_at_reductions(plan.kernels, plan.pattern[0], value)
        totals, threads = list(parts.totals), self._threads
        self.schedule = schedule(parts.finish, value, threads, totals)
        if plan.sites:
            self.schedule.sites = plan.sites
            self._expect_callbacks(self.schedule)

        def row_pass(threads: int) -> RowPass:
            over_rows = schedule(parts.over_rows, value, threads, totals)
            codes = [each.kernel.code for each in parts.over_rows[-1].kernels]
            stage = max(
                number
                for number, each in enumerate(over_rows.parallel_loops)
                if [call.code for call in each.calls] == codes
            )
            return RowPass(over_rows, stage, list(parts.totals.values()), self._slots)

        self._alone, self._threaded = row_pass(1), row_pass(threads)
        buffers = (buffer for stage in parts.over_rows for each in stage.kernels for buffer in each.by_block)
        self._read_slots = {buffer.slot for buffer in buffers if isinstance(buffer, Slot)}
        self._shipped = self._batch.chunks.ship(self._alone) if self._batch.is_dask else None

    def sum_rows(self) -> None:
        self._follow_shared()
        self._machine.copy_first(0)  # Blocks of rows change no state.
        # The generators stay as they are; `finish` draws the same keys for good.
        shared = {
            slot: draw_keys(value, 1, is_frozen=True) if slot in self._slots.keys else value
            for slot, value in zip(self._slots.shared, self._shared.values)
            if slot in self._read_slots
        }
        if self._batch.is_dask:
            self._totals = self._batch.chunks.fold(_run_on_worker, _merge_all, self._shipped, shared)
        else:
            self._totals = functools.reduce(_merge, self._blocks(shared))

    def _blocks(self, shared: dict[int, np.ndarray]) -> Iterable[Totals]:
        for start, stop in self._batch.blocks():
            has_rows_for_all = stop - start >= link(self._threaded.schedule).tasks ** 2
            row_pass = self._threaded if has_rows_for_all else self._alone
            yield row_pass.run(self._machine, shared, start, self._batch.read(start, stop).arrays)

    def finish(self, values: np.ndarray) -> Outcome:
        if isinstance(self._totals, Exception):
            return 0, naming_the_row(self._totals, self._step, self._suspects())
        assert self.schedule is not None
        self._machine.use(link(self.schedule))
        with np.errstate(over="ignore"):
            for place, (_, total) in zip(self._machine.kept(), self._totals):
                place[:] = total
        if self._rollback:
            self._rollback.start_afresh()  # Earlier updates cannot be made again without their totals.
        return self._train(Batches((), 1), values)

    def _bind(self, batches: Batches) -> None:
        pass  # What is left of the update reads no rows.

    def _suspects(self, *_: Any) -> Iterator[tuple[Batches, int]]:
        return ((self._batch.read(*block), 0) for block in self._batch.blocks())

    def listing(self) -> str:
        assert self.schedule is not None
        over_rows, finish = listing(self._alone.schedule), listing(self.schedule)
        return f"{self._about_callbacks()}# For each block of rows\n{over_rows}\n\n# With their totals\n{finish}"
