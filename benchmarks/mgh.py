"""Fits the 35 problems of Moré, Garbow and Hillstrom (1981) from 1, 10 and 100 times their starts, beside SciPy.

Three of them read their data from FOLDER, which holds NIST's reference problems.
"""

import warnings
from collections import Counter
from pathlib import Path
from time import perf_counter

import click
import numpy as np
import scipy.optimize

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T


def numbers(text):
    return np.array(text.split(), float)


BARD = numbers("14 18 22 25 29 32 35 39 37 58 73 96 134 210 439") / 100
BELL = numbers("9 44 175 540 1295 2420 3521 3989 3521 2420 1295 540 175 44 9") / 1e4
OSBORNE = numbers(
    "1366 1191 1112 1013 991 885 831 847 786 725 746 679 608 655 616 606 602 626 651 724 649 649 694 644 624 661 612 "
    "558 533 495 500 423 395 375 372 391 396 405 428 429 523 562 607 653 672 708 633 668 645 632 591 559 597 625 739 "
    "710 729 720 636 581 428 292 162 98 54"
)
TEN = np.arange(1.0, 11)
MESH = TEN / 11
BELOW, ABOVE = np.eye(10, k=-1), np.eye(10, k=1)


def helix(x, m):
    turn = m.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (getattr(x[0], "real", x[0]) < 0 if m is np else x[0] < 0)
    return [10 * (x[2] - 10 * turn), 10 * (m.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def gulf(x, m, t=np.arange(1, 100) / 100):  # noqa: B008
    return [m.exp(-(((25 + (-50 * np.log(t)) ** (2 / 3) - x[1]) ** 2) ** (x[2] / 2)) / x[0]) - t]


def powell(x, m):
    a, b, c, d = (x[start::4] for start in range(4))
    return [a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2]


def rosenbrock(x, m):
    return [10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]]


def wood(x, m):
    valleys = [10 * (x[1] - x[0] ** 2), 1 - x[0], 90**0.5 * (x[3] - x[2] ** 2), 1 - x[2]]
    return [*valleys, 10**0.5 * (x[1] + x[3] - 2), (x[1] - x[3]) / 10**0.5]


def brown_dennis(x, m):
    t = np.arange(1, 21) / 5
    return [(x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2]


def biggs(x, m):
    t = np.arange(1, 14) / 10
    seen = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return [x[2] * m.exp(-t * x[0]) - x[3] * m.exp(-t * x[1]) + x[5] * m.exp(-t * x[4]) - seen]


def osborne(x, m):
    t = np.arange(65) / 10
    bells = sum(x[i] * m.exp(-((t - x[i + 7]) ** 2) * x[i + 4]) for i in (1, 2, 3))
    return [x[0] * m.exp(-t * x[4]) + bells - OSBORNE / 1000]


def watson(x, m):
    powers = np.vander(np.arange(1, 30) / 29, 9, increasing=True)
    slopes = m.dot(powers[:, :-1] * np.arange(1, 9), x[1:])
    return [slopes - m.dot(powers, x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1]


def second_penalty(x, m):
    grown, seen, root = m.exp(x / 10), np.exp(TEN / 10), 1e-5**0.5
    pairs = grown[1:] + grown[:-1] - seen[1:] - seen[:-1]
    return [x[0] - 0.2, root * pairs, root * (grown[1:] - np.exp(-0.1)), (TEN[::-1] * x**2).sum() - 1]


def integral(x, m):
    kernel = np.minimum.outer(MESH, MESH) * (1 - np.maximum.outer(MESH, MESH))
    return [x + m.dot(kernel, (x + MESH + 1) ** 3) / 22]


def chebyquad(x, m):
    values = [1 + 0 * x, 2 * x - 1]
    for _ in range(7):
        values.append(2 * values[1] * values[-1] - values[-2])
    return [values[i].mean() + (0 if i % 2 else 1 / (i * i - 1)) for i in range(1, 9)]


def problems(folder):
    """For each, its arrays of residuals, its start, and the published sums of squares at its finite minima."""
    (y9, u), (y10, t10), (y17, t17) = (np.loadtxt(folder / f"MGH{each}.dat", skiprows=60).T for each in ("09", 10, 17))
    i, rows, ones = np.arange(1.0, 16), np.arange(1.0, 21), np.ones(10)
    band = np.tri(10, k=1) - np.tri(10, k=-6) - np.eye(10)
    return {
        "Rosenbrock": (rosenbrock, [-1.2, 1], 0),
        "Freudenstein and Roth": (
            lambda x, m: [x[0] - 13 + ((5 - x[1]) * x[1] - 2) * x[1], x[0] - 29 + ((x[1] + 1) * x[1] - 14) * x[1]],
            *([0.5, -2], 0, 48.9842),
        ),
        "Powell, badly scaled": (lambda x, m: [1e4 * x[0] * x[1] - 1, m.exp(-x).sum() - 1.0001], [0, 1], 0),
        "Brown, badly scaled": (lambda x, m: [x - np.array([1e6, 2e-6]), x[0] * x[1] - 2], [1, 1], 0),
        "Beale": (lambda x, m: [y - x[0] * (1 - x[1] ** k) for k, y in enumerate([1.5, 2.25, 2.625], 1)], [1, 1], 0),
        "Jennrich and Sampson": (
            lambda x, m: [2 + 2 * TEN - m.exp(TEN * x[0]) - m.exp(TEN * x[1])],
            [0.3, 0.4],
            124.362,
        ),
        "Helical valley": (helix, [-1, 0, 0], 0),
        "Bard": (
            lambda x, m: [x[0] + i / ((16 - i) * x[1] + np.minimum(i, 16 - i) * x[2]) - BARD],
            [1] * 3,
            8.21487e-3,
        ),
        "Gaussian": (
            lambda x, m: [x[0] * m.exp(-x[1] * ((8 - i) / 2 - x[2]) ** 2 / 2) - BELL],
            [0.4, 1, 0],
            1.12793e-8,
        ),
        "Meyer": (lambda x, m: [x[0] * m.exp(x[1] / (t10 + x[2])) - y10], [0.02, 4000, 250], 87.9458),
        "Gulf": (gulf, [5, 2.5, 0.15], 0),
        "Box": (
            lambda x, m: [
                m.exp(-TEN * x[0] / 10) - m.exp(-TEN * x[1] / 10) - x[2] * (np.exp(-TEN / 10) - np.exp(-TEN))
            ],
            *([0, 10, 20], 0),
        ),
        "Powell, singular": (powell, [3, -1, 0, 1], 0),
        "Wood": (wood, [-3, -1, -3, -1], 0),
        "Kowalik and Osborne": (
            lambda x, m: [x[0] * (u**2 + u * x[1]) / (u**2 + u * x[2] + x[3]) - y9],
            *([0.25, 0.39, 0.415, 0.39], 3.07505e-4),
        ),
        "Brown and Dennis": (brown_dennis, [25, 5, -5, -1], 85822.2),
        "Osborne 1": (
            lambda x, m: [x[0] + x[1] * m.exp(-t17 * x[3]) + x[2] * m.exp(-t17 * x[4]) - y17],
            *([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5),
        ),
        "Biggs": (biggs, [1, 2, 1, 1, 1, 1], 0, 5.65565e-3),
        "Osborne 2": (osborne, [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2),
        "Watson": (watson, [0] * 9, 1.39976e-6),
        "Rosenbrock, extended": (rosenbrock, [-1.2, 1] * 5, 0),
        "Powell, extended": (powell, [3, -1, 0, 1] * 3, 0),
        "Penalty 1": (lambda x, m: [1e-5**0.5 * (x - 1), (x**2).sum() - 0.25], TEN, 7.08765e-5),
        "Penalty 2": (second_penalty, ones / 2, 2.93660e-4),
        "Variably dimensioned": (lambda x, m: [x - 1, (s := (TEN * (x - 1)).sum()), s**2], 1 - TEN / 10, 0),
        "Trigonometric": (lambda x, m: [10 - m.cos(x).sum() + TEN * (1 - m.cos(x)) - m.sin(x)], ones / 10, 0),
        "Brown, almost linear": (lambda x, m: [x[:-1] + x.sum() - 11, x.prod() - 1], ones / 2, 0, 1),
        "Boundary value": (
            lambda x, m: [2 * x - m.dot(BELOW + ABOVE, x) + (x + MESH + 1) ** 3 / 242],
            *(MESH * (MESH - 1), 0),
        ),
        "Integral equation": (integral, MESH * (MESH - 1), 0),
        "Broyden, tridiagonal": (lambda x, m: [(3 - 2 * x) * x - m.dot(BELOW + 2 * ABOVE, x) + 1], -ones, 0),
        "Broyden, banded": (lambda x, m: [x * (2 + 5 * x**2) + 1 - m.dot(band, x * (1 + x))], -ones, 0),
        "Linear, full rank": (lambda x, m: [m.dot(np.eye(20, 10) - 0.1, x) - 1], ones, 10),
        "Linear, rank 1": (lambda x, m: [rows * (TEN * x).sum() - 1], ones, 380 / 82),
        "Linear, with zeros": (lambda x, m: [(rows - 1) * (rows < 20) * (TEN * x)[1:-1].sum() - 1], ones, 454 / 74),
        "Chebyquad": (chebyquad, np.arange(1, 9) / 9, 3.51687e-3),
    }


def residuals_and_jacobian(model):
    def residuals(x):
        return np.concatenate(model(x, np), axis=None)

    def jacobian(x):
        """By the complex step, which is exact to rounding."""
        steps = 1e-30 * np.where(x, abs(x), 1)
        return np.transpose([residuals(x + 1j * move).imag for move in np.diag(steps)]) / steps

    return residuals, jacobian


def by_fit(model, start, algo):
    x = shared(start.copy(), name="x")
    loss = sum((each**2).sum() for each in model(x, T))
    try:
        fit = downhill.fit(loss, algo=algo)
    except ValueError:  # The loss is not finite at the start.
        return start, False
    return fit.params["x"], fit.converged


def by_scipy(model, start, algo):
    residuals, jacobian = residuals_and_jacobian(model)
    try:
        result = scipy.optimize.least_squares(residuals, start, jacobian, max_nfev=10_000)
    except ValueError:
        return start, False
    return result.x, result.success


def can_gain(model, x):
    """Whether a step along one parameter, by Gauss and Newton or shorter, lowers the loss by more than rounding."""
    residuals, jacobian = residuals_and_jacobian(model)
    loss, slopes = np.square(residuals(x)).sum(), jacobian(x)
    steps = np.nan_to_num(np.diag(residuals(x) @ slopes / np.square(slopes).sum(axis=0)))
    losses = [np.square(residuals(x - share * step)).sum() for step in steps for share in 0.1 ** np.arange(12)]
    return np.nanmin(losses) < (1 - 1e-6) * loss - 1e-20


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--algo", default=None, help="For fit, in place of its own choice.")
def main(folder, names, algo):
    warnings.simplefilter("ignore")
    solvers = {"fit": by_fit, "least_squares": by_scipy}
    totals = {name: Counter() for name in solvers}
    click.echo("| Missed, or slow | Start | Solver | Loss | Converged | Seconds |\n" + "|---" * 6 + "|")
    for name, (model, given, *minima) in problems(folder).items():
        for factor in (1, 10, 100) if name in names or not names else ():
            start = factor * (np.array(given, float) if np.any(given) or factor == 1 else np.ones(len(given)))
            for solver, solve in solvers.items():
                started = perf_counter()
                x, has_converged = solve(model, start, algo)
                seconds, loss = perf_counter() - started, np.square(residuals_and_jacobian(model)[0](x)).sum()
                is_right = any(abs(loss - each) <= 1e-4 * each + 1e-14 for each in minima)
                is_false = has_converged and not is_right and can_gain(model, x)
                totals[solver].update(right=int(is_right), false=int(is_false), slow=int(seconds > 2))
                if not is_right or seconds > 2:
                    verdict = "falsely" if is_false else has_converged
                    click.echo(f"| {name} | {factor} | {solver} | {loss:.6g} | {verdict} | {seconds:.2f} |")
    click.echo("\n| Of 105 | Right | Falsely converged | Over two seconds |\n" + "|---" * 4 + "|")
    for solver, counts in totals.items():
        click.echo(f"| {solver} | {counts['right']} | {counts['false']} | {counts['slow']} |")


if __name__ == "__main__":
    main()
