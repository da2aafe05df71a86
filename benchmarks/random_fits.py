"""Fits generated curves from poor starts in random units, beside SciPy. No constant was chosen on these."""

import warnings
from collections import Counter

import click
import numpy as np
import scipy.optimize

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

PLACES = np.linspace(0.1, 5, 60)
# Each with typical parameters.
CURVES = {
    "two decays": (lambda m, x, b: b[0] * m.exp(-b[1] * x) + b[2] * m.exp(-b[3] * x), [2, 3, 1, 0.3]),
    "Hill": (lambda m, x, b: b[0] + b[1] / (1 + (b[2] / x) ** b[3]), [0.3, 2, 1.5, 2]),
    "Gompertz": (lambda m, x, b: b[0] * m.exp(-b[1] * m.exp(-b[2] * x)), [3, 4, 1]),
    "Lorentz": (lambda m, x, b: b[0] / (1 + ((x - b[1]) / b[2]) ** 2) + b[3], [2, 2, 0.7, 0.5]),
    "power": (lambda m, x, b: b[0] * x ** b[1] + b[2], [1, 1.5, 1]),
    "stretched": (lambda m, x, b: b[0] * m.exp(-((x / b[1]) ** b[2])), [2, 1.5, 0.8]),
}


def by_scipy(curve, start, seen):
    try:
        return 2 * scipy.optimize.least_squares(lambda b: curve(np, PLACES, b) - seen, start, "cs", x_scale="jac").cost
    except ValueError:  # It has met NaN.
        return np.inf


@click.command(help=__doc__)
@click.option("--repeats", default=100, show_default=True, help="For each curve.")
@click.option("--seed", default=0, show_default=True)
def main(repeats, seed):
    warnings.simplefilter("ignore")
    rng, solvers, totals = np.random.default_rng(seed), ["lm", "newton", "least_squares"], Counter()
    click.echo(f"| As low as from the truth, of {repeats} | {' | '.join(solvers)} |\n|---|--:|--:|--:|")
    for name, (curve, typical) in CURVES.items():
        b, y, units = shared(np.ones(len(typical)), name="b"), T.dvector("y"), shared(np.ones(len(typical)))
        loss, right = ((curve(T, PLACES, b / units) - y) ** 2).sum(), Counter()
        for _ in range(repeats):
            truth = typical * np.exp(rng.normal(0, 0.3, len(typical)))
            seen, start = (
                curve(np, PLACES, truth) + rng.normal(0, 0.03, 60),
                truth * np.exp(rng.normal(0, 1.2, len(truth))),
            )
            units.set_value(scales := 10.0 ** rng.integers(-6, 7, len(truth)))
            found = {
                algo: downhill.fit(loss, seen, params=[b], algo=algo, starts=[start * scales]).loss
                for algo in solvers[:2]
            }
            found["least_squares"], lowest = by_scipy(curve, start, seen), by_scipy(curve, truth, seen)
            right.update(solver for solver in solvers if found[solver] <= 1.001 * lowest)
        click.echo(f"| {name} | {' | '.join(str(right[solver]) for solver in solvers)} |")
        totals += right
    click.echo(f"| All | {' | '.join(str(totals[solver]) for solver in solvers)} |")


if __name__ == "__main__":
    main()
