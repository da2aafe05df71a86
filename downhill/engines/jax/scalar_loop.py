"""Elementwise loops, such as the series in the gradients of special functions. PyTensor does not translate them."""

import jax
import jax.numpy as jnp

from ...symbolic.graph.inner_graphs import graph_of
from ...symbolic.library import Apply
from .translation import JaxValue, Translation, cast


def iterate(translation: Translation, node: Apply, steps: JaxValue, *inputs: JaxValue) -> list[JaxValue]:
    """All elements go round together, and each keeps its state once it is done."""
    op = getattr(node.op, "scalar_op", node.op)
    body, count = graph_of(op), len(node.outputs) - op.is_while
    steps, *values = jnp.broadcast_arrays(steps, *(cast(x, each.dtype) for x, each in zip(inputs, body.inputs)))

    def is_active(carry: tuple) -> JaxValue:
        step, is_done, _ = carry
        return (step < steps) & ~is_done

    def advance(carry: tuple) -> tuple:
        (step, is_done, states), active = carry, is_active(carry)
        results = translation.inside(body.inputs, [*states, *values[count:]]).values(body.outputs)
        states = [jnp.where(active, new, old) for new, old in zip(results, states)]
        return step + 1, is_done | (active & results[-1]) if op.is_while else is_done, states

    start = jnp.int64(0), jnp.zeros(steps.shape, bool), values[:count]
    _, is_done, states = jax.lax.while_loop(lambda carry: is_active(carry).any(), advance, start)
    return [*states, is_done] if op.is_while else states
