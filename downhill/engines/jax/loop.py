"""``scan`` as JAX's, with the checks inside it kept, and unrolled where launches would set the pace."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...compiler.errors import Unsupported
from ...symbolic.graph.cache import kept_with
from ...symbolic.library import Apply, Variable
from ...symbolic.vmap import is_vmap
from .hoisting import Body
from .translation import JaxValue, NeedsValue, Translation, is_known, rule

_MOST_UNROLLED = 32
_sum_of_products = functools.partial(jnp.einsum, "tij,tjk->ik")


class _Window:
    """The entries of a recurrent output that one step can see, which slide along its buffer."""

    def __init__(self, buffer: JaxValue, reads: Sequence[int], writes: Sequence[int], is_filled: bool) -> None:
        first = min((*reads, *writes))
        self.buffer, self.is_filled = jnp.asarray(buffer), is_filled
        self.reads, self.writes = ([tap - first for tap in taps] for taps in (reads, writes))
        self.length = max(*self.reads, *self.writes)

    def start(self) -> list[JaxValue]:
        return [self.buffer[place] for place in range(self.length)]

    def arrivals(self, steps: int) -> JaxValue | None:
        """The entries that come into view, if the buffer holds more than the starting state."""
        return self.buffer[self.length : self.length + steps] if self.is_filled else None

    def result(self, trace: JaxValue, last: Sequence[JaxValue], steps: int) -> JaxValue:
        if self.is_filled:
            return jnp.concatenate([trace, *(each[None] for each in last), self.buffer[self.length + steps :]])
        # The library shortens a buffer of which only the end is read, and a truncated gradient leaves some unused.
        whole = jnp.concatenate([self.buffer[: self.length], trace])
        return _fit(whole, len(self.buffer))


def _fit(trace: JaxValue, length: int) -> JaxValue:
    missing = length - len(trace)
    return jnp.pad(trace, [(0, missing)] + [(0, 0)] * (trace.ndim - 1)) if missing > 0 else trace[-missing:]


def _vmap(
    translation: Translation,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    items: Sequence[JaxValue],
    constants: Sequence[JaxValue],
) -> list[JaxValue]:
    """Values of a body that need no state, for all steps."""
    given = [*inputs[: len(items)], *inputs[len(inputs) - len(constants) :]]
    inners = []

    def one_step(*items: JaxValue) -> Any:
        inners.append(inner := translation.inside(given, [*items, *constants]))
        return inner.values(outputs), inner.failure

    values, failures = jax.vmap(one_step)(*items)
    if not is_known(inners[0].failure):
        translation.note(failures.max(initial=0))
    return values


@rule("Scan")
def _scan(translation: Translation, node: Apply, *outer: JaxValue) -> list[JaxValue]:
    op, info, given = node.op, node.op.info, list(outer)
    if info.as_while:
        raise Unsupported("scan with until")
    if not is_known(given[0], *op.outer_nitsot(given)):
        raise NeedsValue(node)
    steps = int(given[0])
    if any(len(each) < steps for each in op.outer_seqs(given)):
        raise ValueError(f"a sequence is shorter than the {steps} steps of its scan")
    sequences, constants = [each[:steps] for each in op.outer_seqs(given)], op.outer_non_seqs(given)
    if is_vmap(op):
        return _vmap(translation, op.inner_inputs, op.inner_outputs, sequences, constants)
    filled = zip(op.outer_mitmot(given), info.mit_mot_in_slices, info.mit_mot_out_slices)
    started = zip(
        [*op.outer_mitsot(given), *op.outer_sitsot(given)], [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    )
    windows = [_Window(*each, True) for each in filled] + [_Window(*each, [0], False) for each in started]
    last_only = tuple(steps > 0 and len(each) <= 2 for each in op.outer_sitsot(given))
    bodies = kept_with(op, "downhill_bodies")  # So that the constants in them go with the loss.
    body = bodies[op, last_only] = bodies.get((op, last_only)) or Body(op, last_only)
    failures = []

    def step(carry: Any, arrived: Any) -> Any:
        (states, untraced, failure), (items, ahead, arrivals) = carry, arrived
        views = [[*state, arrival] for state, arrival in zip(states, arrivals)]
        taps = [view[tap] for view, window in zip(views, windows) for tap in window.reads]
        inner = translation.inside([*body.inputs, *body.ahead], [*items, *taps, *untraced, *constants, *ahead])
        results = iter(inner.values(body.outputs))
        factors = [inner.values(each.factors) for each in body.accumulations]
        for view, window in zip(views, windows):
            for tap in window.writes:
                view[tap] = next(results)
        traced = [view[0 if window.is_filled else -1] for view, window in zip(views, windows)]
        traced += [next(results) for _ in range(info.n_nit_sot)]
        failures.append(inner.failure)
        if not is_known(inner.failure):
            failure = jnp.where(failure, failure, inner.failure)
        return ([view[1:] for view in views], list(results), failure), (traced, factors)

    first = [each.start() for each in windows], list(op.outer_untraced_sit_sot(given)), np.int32(0)
    ahead = _vmap(translation, body.inputs, body.ahead, sequences, constants) if body.ahead else []
    arrivals = sequences, ahead, [each.arrivals(steps) for each in windows]
    unroll = max(1, min(steps, _MOST_UNROLLED, translation.context.unrolled_nodes // max(body.size, 1)))
    (states, untraced, failure), (traces, factors) = translation.call(
        node, lambda: jax.lax.scan(step, first, arrivals, length=steps, unroll=unroll)
    )
    if not is_known(*failures):
        translation.note(failure)
    results = [window.result(trace, state, steps) for window, trace, state in zip(windows, traces, states)]
    for each, pair in zip(body.accumulations, factors):
        place = len(windows) - len(last_only) + each.state
        # The buffer may have room for the step before the last too. Nothing reads that, so XLA drops it.
        ends = range(steps + 1 - len(results[place]), steps + 1)
        sums = [translation.context.multiply(_sum_of_products, pair[0][:end], pair[1][:end]) for end in ends]
        results[place] += jnp.stack(sums)
    results += [_fit(trace, int(length)) for trace, length in zip(traces[len(windows) :], op.outer_nitsot(given))]
    return [*results, *untraced]
