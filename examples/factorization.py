"""Factor a noisy matrix into sparse, non-negative parts, and monitor how sparse they are."""

import click
import numpy as np

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T


@click.command(help=__doc__)
@click.option("--rank", default=6, show_default=True)
@click.option("--penalty", default=0.005, show_default=True, help="Weight of the L1 norm of the parts.")
@click.option("--quick", is_flag=True, help="Train for a few epochs only.")
def main(rank, penalty, quick):
    rng = np.random.default_rng(0)
    left, right = (rng.random(shape) * (rng.random(shape) < 0.4) for shape in [(300, rank), (rank, 200)])
    matrix = left @ right + rng.normal(0, 0.01, (300, 200))

    y = T.dmatrix("y")
    u, v = shared(rng.random(left.shape) / 2, name="u"), shared(rng.random(right.shape) / 2, name="v")
    error = ((y - u @ v) ** 2).mean()
    loss = error + penalty * (u.mean() + v.mean())
    monitors = {"error": error, "zeros in u": T.eq(u, 0).mean(), "zeros in v": T.eq(v, 0).mean()}

    optimizer = downhill.build("irprop-", loss, monitors=monitors)
    bounds = {u: (0, None), v: (0, None)}
    for train, _ in optimizer.iterate(matrix, bounds=bounds, max_updates=40 if quick else 200, verbose=0):
        if optimizer.epoch % 20 == 0:
            click.echo(f"{optimizer.epoch:4}  " + "  ".join(f"{name} {value:.4f}" for name, value in train.items()))
    click.echo(f"the true parts have {np.mean(left == 0):.2f} and {np.mean(right == 0):.2f} zeros")


if __name__ == "__main__":
    main()
