"""The compiled loop, which makes an update for each batch of a plan."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from . import devices
from .feeding import Cutting
from .traced import Arguments, Known, TracedStep
from .translation import Context

# A row of a plan: where the batch starts, how many full batches in a row begin with it, and a key for each generator.
_START, _FULL_AHEAD, _KEYS = range(3)
_SHORT, _END = 0, -1
_REPORT_ENTRIES = 16384


def capacity(width: int) -> int:
    """The most updates in a call. Its report has a fixed size, so that any number of them needs the same code."""
    return max(64, _REPORT_ENTRIES // width)


def make_plan(starts: np.ndarray, is_short: np.ndarray, keys: Sequence[np.ndarray], width: int) -> np.ndarray:
    count = len(starts)
    plan = np.zeros((capacity(width) + 1, _KEYS + len(keys)), "int64")
    places = np.arange(count)
    next_short = np.minimum.accumulate(np.where(is_short, places, count)[::-1])[::-1]
    plan[:count, _START], plan[:count, _FULL_AHEAD], plan[count, _FULL_AHEAD] = starts, next_short - places, _END
    for column, each in enumerate(keys, _KEYS):
        plan[:count, column] = each
    return plan


def split_key(key: Any) -> Any:
    """The two words of a key, in the order in which the native engine reads them."""
    return jnp.stack([key, key >> 32]).astype("uint32")


class CompiledLoop:
    """Called with the state, the arguments, the data and a plan, it returns the new state and a report.

    The report has the outputs of each update, and a last row that ends in the status of the new state. The state
    is copied once, and the copy updated in place: the caller needs the original to take back a failed update.
    """

    def __init__(
        self,
        program: TracedStep,
        form: Cutting,
        device: Any,
        precision: str,
        known: Known,
        example: Sequence[Any],
    ) -> None:
        self._program, self._form, self._known = program, form, known
        self._tuning = devices.tuning_for(device)
        self.context = Context(self._tuning.unrolled_in_scan)
        nothing = np.zeros(0, "int64")
        plan = make_plan(nothing, nothing, [nothing] * len(program.generators), program.width)
        with devices.tracing(precision):
            self._lowered = jax.jit(self._run).lower(*example, plan)
        # In another thread, since Python takes no Ctrl-C while XLA works. If one comes, the result is dropped.
        helper = ThreadPoolExecutor(1, "downhill")
        compiled = helper.submit(self._compile)
        helper.shutdown(wait=False)
        self.call = compiled.result()

    def _compile(self) -> Any:
        with jax.enable_x64(True):
            return self._lowered.compile(self._tuning.compiler_options)

    def listing(self) -> str:
        return self._lowered.as_text()

    def _run(self, state: Any, arguments: Arguments, data: Sequence[Any], plan: Any) -> tuple[Any, Any]:
        program, form = self._program, self._form

        def entry(place: Any, column: int) -> Any:
            return jax.lax.dynamic_slice(plan, (place, column), (1, 1), allow_negative_indices=False)[0, 0]

        def updater(rows: int) -> Callable[[Any], Any]:
            def update(carry: Any) -> Any:
                place, state, report = carry
                batch = form.cut(data, entry(place, _START), rows)
                keys = [split_key(entry(place, column)) for column in range(_KEYS, plan.shape[1])]
                outputs, state = program.update(self.context, state, arguments, self._known, batch, keys)
                report = jax.lax.dynamic_update_index_in_dim(report, outputs, place, 0, allow_negative_indices=False)
                return place + 1, state, report

            return jax.jit(update)  # Traced once, however often it is used.

        def repeat(holds: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any) -> Any:
            return jax.lax.while_loop(lambda carry: holds(entry(carry[0], _FULL_AHEAD)), body, carry)

        full, short = updater(form.size), updater(form.short)
        carry = np.int64(0), state, jnp.zeros((len(plan), program.width))
        # Updates on one whole batch gain from unrolling at any size: they share what XLA computes from the data.
        touched = jax.tree.leaves([state, () if form.kind == "whole" else form.cut(data, np.int64(0), form.size)])
        byte_count = sum(each.size * each.dtype.itemsize for each in touched)
        times = self._tuning.updates_unrolled(jax.make_jaxpr(full)(carry), byte_count) if state else 1

        def unrolled(carry: Any) -> Any:
            for _ in range(times):
                # Fused with its neighbours an update would round differently, by where in a call it falls.
                carry = jax.lax.optimization_barrier(full(carry))
            return carry

        def full_batches(carry: Any) -> Any:
            carry = repeat(lambda ahead: ahead >= times, unrolled, carry) if times > 1 else carry
            return repeat(lambda ahead: ahead > _SHORT, full, carry)

        def all_batches(carry: Any) -> Any:
            return repeat(lambda ahead: ahead == _SHORT, short, full_batches(carry))

        _, state, report = (
            repeat(lambda ahead: ahead != _END, all_batches, carry) if form.short else full_batches(carry)
        )
        return state, report.at[-1, -1].set(program.spoiled(state))
