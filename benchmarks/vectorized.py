"""Times graphs that are written for one item and then vectorized, beside the same graphs batched by hand."""

import statistics
from time import perf_counter

import click
import numpy as np

import downhill
from downhill.symbolic import NAME, conv2d, grad, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module
from downhill.symbolic.vmap import vmap

# Each takes its first argument either as one item or with a first axis of them, and the others as they are.


def filtered(x, rates):
    start = T.zeros_like(x[..., 0])
    return scan(lambda item, state, rate: rate * state + item, [x.T], [start], [rates[0]])[0].T


def recurrent(x, rates):
    start = T.zeros_like(x[..., 0])
    return scan(lambda item, state, rate: T.tanh(rate * state + item), [x.T], [start], [rates[0]])[0][-1]


def elman(x, weights):
    items = x.swapaxes(0, x.ndim - 2)
    return scan(lambda item, state, w: T.tanh(state @ w + item), [items], [T.zeros_like(items[0])], [weights])[0][-1]


def convolved(x, filters):
    return conv2d(x, filters) if x.ndim == 4 else conv2d(x[None], filters)[0]


def with_gradient(graph):
    return lambda x, others: grad(graph(x, others).sum(), x)


# The graph, the shape of an item, and that of the other argument.
CASES = {
    "scan of 20 steps, its last state": (recurrent, (20,), (1,)),
    "scan of 20 steps, all its states": (filtered, (20,), (1,)),
    "the gradient of the first": (with_gradient(recurrent), (20,), (1,)),
    "scan of 20 steps with 16 states": (elman, (20, 16), (16, 16)),
    "sort of 20": (lambda x, _: T.sort(x, axis=-1), (20,), (1,)),
    "convolution of 8 x 8 x 8": (convolved, (8, 8, 8), (8, 8, 3, 3)),
}


def vectorized(output, item, batch):
    if NAME == "aesara":  # It has no vectorize_graph.
        return vmap([output], {item: batch}, batch.shape[0])[0]
    return module("graph.replace").vectorize_graph(output, {item: batch})


@click.command(help=__doc__)
@click.option("--items", default=1000, show_default=True)
@click.option("--calls", default=200, show_default=True)
def main(items, calls):
    click.echo(f"| {items:,} of | Vectorized | By hand | Ratio |\n" + "|---" * 4 + "|")
    rng = np.random.default_rng(0)
    for name, (graph, shape, other_shape) in CASES.items():
        values = rng.normal(size=(items, *shape)), rng.normal(size=other_shape) / 4
        item, batch, other = (T.TensorType("float64", (None,) * x.ndim)() for x in (values[0][0], *values))
        outputs = vectorized(graph(item, other), item, batch), graph(batch, other)
        functions = [downhill.function([batch, other], each, on_unused_input="ignore", verbose=0) for each in outputs]
        np.testing.assert_allclose(*(each(*values) for each in functions), atol=1e-9)
        seconds = [[], []]
        for _ in range(calls):
            for function, times in zip(functions, seconds):
                started = perf_counter()
                function(*values)
                times.append(perf_counter() - started)
        ours, by_hand = (1e6 * statistics.median(times) for times in seconds)
        click.echo(f"| {name} | {ours:,.0f} µs | {by_hand:,.0f} µs | {ours / by_hand:.2f} |")


if __name__ == "__main__":
    main()
