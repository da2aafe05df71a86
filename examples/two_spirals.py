"""Compare the four RProp variants on two intertwined spirals, from the same starting weights."""

from itertools import pairwise

import click
import matplotlib.pyplot as plt
import numpy as np

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

VARIANTS = ("rprop-", "rprop+", "irprop-", "irprop+")


def spirals():
    turn = np.linspace(0.5, 5 * np.pi, 100)
    arm = np.c_[np.cos(turn), np.sin(turn)] * turn[:, None] / 8
    return np.r_[arm, -arm], np.repeat([1, -1], 100)


def network(x, params, tanh):
    for w, b in zip(params[:-2:2], params[1:-2:2]):
        x = tanh(x @ w + b)
    return (x @ params[-2] + params[-1])[:, 0]


@click.command(help=__doc__)
@click.option("--epochs", default=600, show_default=True)
@click.option("--quick", is_flag=True, help="Train for a tenth of the epochs.")
@click.option("--picture", type=click.Path(dir_okay=False), help="Save the curves and a boundary here.")
def main(epochs, quick, picture):
    rng = np.random.default_rng(0)
    start = [rng.normal(0, a**-0.5, shape) for a, b in pairwise([2, 20, 20, 1]) for shape in [(a, b), (b,)]]
    params, x, y = [shared(each) for each in start], T.dmatrix("x"), T.dvector("y")
    margin = y * network(x, params, T.tanh)
    points, sides = spirals()

    figure, (curves, plane) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for variant in VARIANTS:
        optimizer = downhill.build(variant, T.softplus(-margin).mean(), monitors={"wrong": (margin <= 0).sum()})
        optimizer.set_params(start)
        _, valid = optimizer.minimize(
            [points, sides],
            max_updates=epochs // 10 if quick else epochs,
            learning_rate=0.01,
            rprop_max_step=1,
            verbose=0,
        )
        click.echo(f"{variant:8} loss {valid['loss']:.2e}, {valid['wrong']:.0f} of {len(sides)} points wrong")
        curves.semilogy(optimizer.history.train["loss"], label=variant)

    curves.set(xlabel="epoch", ylabel="loss")
    curves.legend()
    grid = np.mgrid[-2.2:2.2:200j, -2.2:2.2:200j]
    logits = network(grid.reshape(2, -1).T, [each.get_value() for each in params], np.tanh)
    plane.contourf(*grid, np.tanh(logits).reshape(200, 200), cmap="coolwarm", alpha=0.4)
    plane.scatter(*points.T, c=sides, cmap="coolwarm", s=12)
    plane.set(title=VARIANTS[-1], aspect="equal")
    if picture:
        figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main()
