"""Teach a recurrent network to recall its input from three steps ago."""

import click
import numpy as np

import downhill
from downhill.symbolic import scan, shared
from downhill.symbolic import tensor as T

DELAY = 3


@click.command(help=__doc__)
@click.option("--hidden", default=12, show_default=True)
@click.option("--quick", is_flag=True, help="Train for a few epochs only.")
def main(hidden, quick):
    rng = np.random.default_rng(0)
    sequences = rng.uniform(-1, 1, (12, 64 if quick else 512))  # Time first, so batches are cut on axis 1.
    w_in, w_out = (shared(rng.normal(0, 0.3, hidden), name=name) for name in ("w_in", "w_out"))
    w_state = shared(rng.normal(0, 0.5 * hidden**-0.5, (hidden, hidden)), name="w_state")

    x = T.dmatrix("x")
    states, updates = scan(
        lambda x_t, state: T.tanh(T.outer(x_t, w_in) + state @ w_state),
        sequences=x,
        outputs_info=T.zeros((x.shape[1], hidden), "float64"),
    )
    loss = (((states[DELAY:] * w_out).sum(axis=2) - x[:-DELAY]) ** 2).mean()

    _, valid = downhill.minimize(
        loss, downhill.Dataset(sequences, axis=1), algo="adam", updates=updates, learning_rate=0.02,
        max_global_gradient_norm=1, max_updates=20 if quick else 60,
    )  # fmt: skip
    click.echo(f"squared error {valid['loss']:.5f}; guessing zero gives {np.mean(sequences**2):.5f}")


if __name__ == "__main__":
    main()
