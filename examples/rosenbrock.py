"""Follow six algorithms down Rosenbrock's curved valley, whose lowest point is (1, 1)."""

import click
import matplotlib.pyplot as plt
import numpy as np

import downhill
from downhill.symbolic import shared

START = (-1.2, 1.6)
SETTINGS = {
    "sgd": {"learning_rate": 1e-3},
    "nag": {"learning_rate": 5e-4, "momentum": 0.95},
    "rmsprop": {"learning_rate": 3e-3},
    "adam": {"learning_rate": 0.1},
    "irprop+": {"learning_rate": 0.01},
    "lbfgs": {},
}


def rosenbrock(x, y):
    return 100 * (y - x**2) ** 2 + (1 - x) ** 2


def path_of(algo, updates):
    point, path = shared(np.array(START)), [START]
    downhill.minimize(
        rosenbrock(point[0], point[1]), algo=algo, max_updates=updates, patience=np.inf, verbose=0,
        callback=lambda _: path.append(point.get_value()), **SETTINGS[algo],
    )  # fmt: skip
    return np.array(path)


@click.command(help=__doc__)
@click.option("--updates", default=500, show_default=True)
@click.option("--quick", is_flag=True, help="Make a tenth of the updates.")
@click.option("--picture", type=click.Path(dir_okay=False), help="Save the paths here.")
def main(updates, quick, picture):
    figure, axes = plt.subplots(2, 3, figsize=(10, 5.4), sharex=True, sharey=True, layout="constrained")
    grid = np.meshgrid(np.linspace(-1.6, 1.4, 200), np.linspace(-0.4, 2, 200))
    for algo, panel in zip(SETTINGS, axes.flat):
        path = path_of(algo, updates // 10 if quick else updates)
        summary = f"{algo}: {rosenbrock(*path[-1]):.1e} after {len(path) - 1} updates"
        click.echo(summary)
        panel.contourf(*grid, np.log1p(rosenbrock(*grid)), 14, cmap="Blues", alpha=0.6)
        panel.plot(*path.T, ".-", color="crimson", markersize=3, linewidth=0.8)
        panel.plot(1, 1, "k*", markersize=10)
        panel.set_title(summary, fontsize=10)
    if picture:
        figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main()
