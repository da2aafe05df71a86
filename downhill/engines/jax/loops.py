"""``scan`` as JAX's, with the checks inside it kept, and unrolled where launches would set the pace."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...symbolic import graphs
from ...symbolic.library import Apply, Variable
from ...symbolic.rewriting import simplify
from ..base import Recent, Uncovered
from .translation import NeedsValue, Translation, Value, is_known, rule

_bodies = Recent(64)


class _Window:
    """The entries of a recurrent output that one step can see, which slide along its buffer."""

    def __init__(self, buffer: Value, reads: Sequence[int], writes: Sequence[int], is_filled: bool) -> None:
        first = min((*reads, *writes))
        self.buffer, self.is_filled = jnp.asarray(buffer), is_filled
        self.reads, self.writes = ([tap - first for tap in taps] for taps in (reads, writes))
        self.length = max(*self.reads, *self.writes)

    def start(self) -> list[Value]:
        return [self.buffer[place] for place in range(self.length)]

    def arrivals(self, steps: int) -> Value | None:
        """The entries that come into view, if the buffer holds more than the starting state."""
        return self.buffer[self.length : self.length + steps] if self.is_filled else None

    def result(self, trace: Value, last: Sequence[Value], steps: int) -> Value:
        if self.is_filled:
            return jnp.concatenate([trace, *(each[None] for each in last), self.buffer[self.length + steps :]])
        # The library shortens a buffer of which only the end is read, and a truncated gradient leaves some unused.
        whole = jnp.concatenate([self.buffer[: self.length], trace])
        return _fit(whole, len(self.buffer))


def _fit(trace: Value, length: int) -> Value:
    missing = length - len(trace)
    return jnp.pad(trace, [(0, missing)] + [(0, 0)] * (trace.ndim - 1)) if missing > 0 else trace[-missing:]


def _body(op: Any) -> tuple[list[Variable], list[Variable], int]:
    """The inputs, the simplified outputs and the number of nodes of a step."""

    def build() -> tuple[list[Variable], list[Variable], int]:
        inputs = [each.type() for each in op.inner_inputs]
        outputs = simplify(op.fgraph.bind(inputs))
        return inputs, outputs, len(graphs.walk(outputs)[1])

    return _bodies.get(op, build)


@rule("Scan")
def _scan(translation: Translation, node: Apply, *outer: Value) -> list[Value]:
    op, info, given = node.op, node.op.info, list(outer)
    if info.as_while:
        raise Uncovered("scan with until")
    if not is_known(given[0], *op.outer_nitsot(given)):
        raise NeedsValue(node)
    steps = int(given[0])
    if any(len(each) < steps for each in op.outer_seqs(given)):
        raise ValueError(f"a sequence is shorter than the {steps} steps of its scan")
    filled = zip(op.outer_mitmot(given), info.mit_mot_in_slices, info.mit_mot_out_slices)
    started = zip(
        [*op.outer_mitsot(given), *op.outer_sitsot(given)], [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    )
    windows = [_Window(*each, True) for each in filled] + [_Window(*each, [0], False) for each in started]
    inputs, outputs, size = _body(op)
    failures = []

    def step(carry: Any, arrived: Any) -> Any:
        (states, untraced, failure), (items, arrivals) = carry, arrived
        views = [[*state, arrival] for state, arrival in zip(states, arrivals)]
        taps = [view[tap] for view, window in zip(views, windows) for tap in window.reads]
        inner = translation.inside(inputs, [*items, *taps, *untraced, *op.outer_non_seqs(given)])
        results = iter(inner.values(outputs))
        for view, window in zip(views, windows):
            for tap in window.writes:
                view[tap] = next(results)
        traced = [view[0 if window.is_filled else -1] for view, window in zip(views, windows)]
        traced += [next(results) for _ in range(info.n_nit_sot)]
        failures.append(inner.failure)
        if not is_known(inner.failure):
            failure = jnp.where(failure, failure, inner.failure)
        return ([view[1:] for view in views], list(results), failure), traced

    first = [each.start() for each in windows], list(op.outer_untraced_sit_sot(given)), np.int32(0)
    arrivals = [each[:steps] for each in op.outer_seqs(given)], [each.arrivals(steps) for each in windows]
    unroll = max(1, min(steps, translation.context.unrolled_nodes // max(size, 1)))
    (states, untraced, failure), traces = translation.call(
        node, lambda: jax.lax.scan(step, first, arrivals, length=steps, unroll=unroll)
    )
    if not is_known(*failures):
        translation.note(failure)
    results = [window.result(trace, state, steps) for window, trace, state in zip(windows, traces, states)]
    results += [_fit(trace, int(length)) for trace, length in zip(traces[len(windows) :], op.outer_nitsot(given))]
    return [*results, *untraced]
