"""Fit two overlapping peaks on a falling background, and draw the curve with its 95% confidence band."""

import click
import matplotlib.pyplot as plt
import numpy as np
import scipy.stats

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

TRUTH = {"background": 3.0, "rate": 0.25, "heights": [4.0, 2.5], "centres": [4.0, 6.2], "widths": [0.7, 1.0]}
START = {"background": 1.0, "rate": 0.1, "heights": [1.0, 1.0], "centres": [3.0, 7.0], "widths": [1.0, 1.0]}


def spectrum(library, x, background, rate, heights, centres, widths):
    """In NumPy, or as an expression."""
    peaks = heights * library.exp(-(((x[:, None] - centres) / widths) ** 2) / 2)
    return background * library.exp(-rate * x) + peaks.sum(axis=1)


@click.command(help=__doc__)
@click.option("--points", default=80, show_default=True)
@click.option("--quick", is_flag=True, help="Draw the band at a tenth of the places.")
@click.option("--picture", type=click.Path(dir_okay=False), help="Save the fit here.")
def main(points, quick, picture):
    rng = np.random.default_rng(0)
    places = np.sort(rng.uniform(0, 10, points))
    counts = spectrum(np, places, **TRUTH) + rng.normal(0, 0.35, points)

    params = {name: shared(np.array(value), name=name) for name, value in START.items()}
    x, y = T.dvector("x"), T.dvector("y")
    curve = spectrum(T, x, **params)
    bounds = {"centres": ([0, 5], [5, 10]), "widths": (0.1, 3)}
    fit = downhill.fit(((curve - y) ** 2).sum(), [places, counts], bounds=bounds, starts=10)
    click.echo(fit)

    grid = np.linspace(0, 10, 40 if quick else 400)
    middle, errors = fit.derive(curve, grid)
    reach = scipy.stats.t.ppf(0.975, fit.degrees_of_freedom) * errors
    gap, error = fit.derive(params["centres"][1] - params["centres"][0])
    click.echo(f"The peaks are {gap:.2f} +- {error:.2f} apart.")

    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    axes.plot(places, counts, "k.", markersize=4, label="data")
    axes.plot(grid, spectrum(np, grid, **TRUTH), "--", color="crimson", linewidth=1, label="truth")
    axes.plot(grid, middle, label="fit")
    axes.fill_between(grid, middle - reach, middle + reach, alpha=0.25, label="95% band")
    axes.set(xlabel="x", ylabel="y", xlim=(0, 10))
    axes.legend(frameon=False)
    if picture:
        figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main()
