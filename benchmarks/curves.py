"""Times downhill.fit on curves: small ones again and again beside curve_fit, and large ones beside least_squares."""

import statistics
from time import perf_counter

import click
import numpy as np
import scipy.optimize

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T


def peaks(m, x, b):
    return b[0] * m.exp(-b[1] * x) + sum(b[i] * m.exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))


def peaks_jacobian(x, b):
    fading = np.exp(-b[1] * x)
    columns = [fading, -b[0] * x * fading]
    for i in (2, 5):
        z = (x - b[i + 1]) / b[i + 2]
        bell = np.exp(-z * z)
        slope = 2 * b[i] / b[i + 2] * z * bell
        columns += [bell, slope, slope * z]
    return np.transpose(columns)


def waves(m, x, b):
    return b[0] + b[1] * x + sum(b[i] * m.sin(b[i + 1] * x + b[i + 2]) for i in (2, 5))


def waves_jacobian(x, b):
    columns = [np.ones_like(x), x]
    for i in (2, 5):
        phase = b[i + 1] * x + b[i + 2]
        slope = b[i] * np.cos(phase)
        columns += [np.sin(phase), slope * x, slope]
    return np.transpose(columns)


# The curve, the true parameters, the start, and for the large ones the Jacobian.
SMALL = {
    "saturation": (lambda m, x, b: b[0] * x / (b[1] + x), [3, 0.8], [1, 1]),
    "decay": (lambda m, x, b: b[0] * m.exp(-b[1] * x) + b[2], [2.5, 1.3, 0.5], [1, 1, 1]),
    "peak": (lambda m, x, b: b[0] * m.exp(-(((x - b[1]) / b[2]) ** 2)) + b[3], [3, 2.2, 0.7, 1], [2, 2, 1, 0]),
    "ringing": (
        lambda m, x, b: b[0] * m.exp(-b[1] * x) * m.cos(b[2] * x + b[3]) + b[4],
        [3, 0.5, 4, 0.4, 1],
        [2, 1, 3.6, 0, 0],
    ),
    "peaks": (peaks, [5, 0.5, 4, 1.5, 0.4, 3, 3.5, 0.5], [4, 0.6, 3, 1.6, 0.5, 2, 3.4, 0.4]),
}
LARGE = {
    "peaks": (*SMALL["peaks"], peaks_jacobian),
    "waves": (waves, [1, 0.3, 2, 3, 0.5, 1, 7, -1], [0, 0, 1, 2.9, 0.3, 0.5, 7.1, -0.8], waves_jacobian),
}


def by_downhill(curve, start):
    b, x, y = shared(np.array(start, float), name="b"), T.dvector("x"), T.dvector("y")
    loss = ((curve(T, x, b) - y) ** 2).sum()

    def solve(x, y):
        b.set_value(np.array(start, float), borrow=True)
        return downhill.fit(loss, [x, y]).params["b"]

    return solve


def by_curve_fit(curve, start):
    return lambda x, y: scipy.optimize.curve_fit(lambda x, *b: curve(np, x, b), x, y, start)[0]


def by_least_squares(curve, start, jacobian, method):
    def solve(x, y):
        return scipy.optimize.least_squares(
            lambda b: curve(np, x, b) - y, start, lambda b: jacobian(x, b), method=method
        ).x

    return solve


def race(name, solvers, samples):
    """The first solver is ours. Each sample goes to each in turn, and all must agree."""
    started = perf_counter()
    solvers[0](*samples[0])
    first, seconds = perf_counter() - started, [[] for _ in solvers]
    for sample in samples:
        found = []
        for solve, times in zip(solvers, seconds):
            started = perf_counter()
            found.append(solve(*sample))
            times.append(perf_counter() - started)
        np.testing.assert_allclose(found[1:], found[:1] * len(found[1:]), rtol=1e-3, atol=1e-4)
    ours, *theirs = (1e3 * statistics.median(times) for times in seconds)
    click.echo(f"| {name} | {first:.2f} s | {ours:.3g} ms | {min(theirs):.3g} ms | {min(theirs) / ours:.2f}x |")


@click.command(help=__doc__)
@click.option("--resamples", default=300, show_default=True, help="Of the 50 points of a small curve.")
@click.option("--rows", default=100_000, show_default=True, help="Of a large curve.")
def main(resamples, rows):
    rng, header = np.random.default_rng(0), "| {} | First fit | Another fit | {} | Speed-up |\n" + "|---" * 5 + "|"
    click.echo(header.format("50 points", "curve_fit"))
    for name, (curve, truth, start) in SMALL.items():
        x = np.linspace(0, 5, 50)
        noise = rng.choice(0.1 * rng.normal(size=50), (resamples, 50))
        solvers = [by_downhill(curve, start), by_curve_fit(curve, start)]
        race(f"{name}, {len(start)} parameters", solvers, [(x, y) for y in curve(np, x, truth) + noise])
    click.echo("\n" + header.format(f"{rows:,} points", "least_squares, the faster of trf and lm"))
    for name, (curve, truth, start, jacobian) in LARGE.items():
        x = np.linspace(0, 5, rows)
        solvers = [by_downhill(curve, start), *(by_least_squares(curve, start, jacobian, m) for m in ("trf", "lm"))]
        race(
            f"{name}, 8 parameters", solvers, [(x, curve(np, x, truth) + 0.1 * rng.normal(size=rows)) for _ in range(7)]
        )


if __name__ == "__main__":
    main()
