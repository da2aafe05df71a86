"""Simulates data, and counts how often the default 95% intervals of fit cover the truth, for many losses."""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import click
import numpy as np
import scipy.special

import downhill
from downhill.symbolic import scan, shared
from downhill.symbolic import tensor as T

LINE = np.array([0.5, 1.0])
NOISE = 0.3


def normal(rng, x):
    return LINE[0] + LINE[1] * x + rng.normal(0, NOISE, len(x))


def heavy_tailed(rng, x):
    return LINE[0] + LINE[1] * x + NOISE * rng.standard_t(4, len(x))


def fanning_out(rng, x):
    return LINE[0] + LINE[1] * x + NOISE * (0.2 + x**2) * rng.normal(size=len(x))


def counts(rng, x):
    return rng.poisson(np.exp(LINE[0] + LINE[1] * x))


def overdispersed(rng, x):
    return rng.poisson(np.exp(LINE[0] + LINE[1] * x) * rng.gamma(1.5, 1 / 1.5, len(x)))


def labels(rng, x):
    return rng.uniform(size=len(x)) < scipy.special.expit(LINE[0] + LINE[1] * x)


def waiting_times(rng, x):
    return rng.exponential(np.exp(LINE[0] + LINE[1] * x))


def huber(r, corner):
    return T.switch(abs(r) < corner, r**2 / 2, corner * (abs(r) - corner / 2))


def in_a_loop(r):
    return scan(lambda each, total: total + each**2, [r], [T.as_tensor(np.float64(0))])[0][-1]


def poisson(m, y):
    return T.exp(m) - y * m


def logistic(m, y):
    return T.log1p(T.exp(m)) - y * m


class Case(NamedTuple):
    """The loss takes the line, the data and their unit. One with a ``scale`` gets that as a parameter instead."""

    draw: Callable
    loss: Callable
    has_units: bool = True
    has_scale: bool = False


CASES = {
    "mean square": Case(normal, lambda m, y, u: ((m - y) ** 2).mean()),
    "norm": Case(normal, lambda m, y, u: (m - y).norm(2)),
    "log of a mean square": Case(normal, lambda m, y, u: T.log(((m - y) ** 2).mean())),
    "squares without NaN": Case(normal, lambda m, y, u: T.switch(T.isnan(m - y), 0, (m - y) ** 2).sum()),
    "squares in a scan": Case(normal, lambda m, y, u: in_a_loop(m - y)),
    "squares, multiplied out": Case(normal, lambda m, y, u: (m**2).sum() - 2 * T.dot(m, y) + (y**2).sum()),
    "fourth powers": Case(normal, lambda m, y, u: ((m - y) ** 4).mean()),
    "Huber": Case(heavy_tailed, lambda m, y, u: huber(m - y, 0.4 * u).sum()),
    "Huber, mean": Case(normal, lambda m, y, u: huber(m - y, 0.4 * u).mean()),
    "log cosh": Case(heavy_tailed, lambda m, y, u: T.log(T.cosh((m - y) / (NOISE * u))).sum()),
    "Cauchy": Case(heavy_tailed, lambda m, y, u: T.log1p(((m - y) / (2 * NOISE * u)) ** 2).mean()),
    "squares outside a tube": Case(normal, lambda m, y, u: (T.maximum(abs(m - y) - 0.2 * u, 0) ** 2).sum()),
    "normal": Case(normal, lambda m, y, s: (T.log(s) + ((m - y) / s) ** 2 / 2).sum(), has_scale=True),
    "normal, twice": Case(normal, lambda m, y, s: (T.log(s**2) + ((m - y) / s) ** 2).sum(), has_scale=True),
    "normal, mean inside": Case(normal, lambda m, y, s: T.log(s) + ((m - y) ** 2).mean() / (2 * s**2), has_scale=True),
    "normal, noise fans out": Case(fanning_out, lambda m, y, s: (T.log(s) + ((m - y) / s) ** 2 / 2).sum(), True, True),
    "Poisson": Case(counts, lambda m, y, u: poisson(m, y).sum(), False),
    "Poisson, times 1.4": Case(counts, lambda m, y, u: 1.4 * poisson(m, y).sum(), False),
    "Poisson, over 1.4": Case(counts, lambda m, y, u: poisson(m, y).sum() / 1.4, False),
    "Poisson, overdispersed": Case(overdispersed, lambda m, y, u: poisson(m, y).mean(), False),
    "logistic, over a number": Case(labels, lambda m, y, u: logistic(m, y).sum() / 200, False),
    "logistic, in bits": Case(labels, lambda m, y, u: logistic(m, y).sum() / np.log(2), False),
    "logistic, by class": Case(
        labels, lambda m, y, u: T.softplus(-m[y > 0]).sum() + T.softplus(m[y <= 0]).sum(), False
    ),
    "exponential": Case(waiting_times, lambda m, y, u: (m + y * T.exp(-m)).mean(), False),
    "exponential, twice": Case(waiting_times, lambda m, y, u: 2 * (m + y * T.exp(-m)).sum(), False),
}


def simulate(case, unit, repeats, seed=0, rows=200):
    """The share of intervals that cover each parameter, and what their errors assumed."""
    rng, x, y, places = np.random.default_rng(seed), T.dvector("x"), T.dvector("y"), np.linspace(-1, 1, rows)
    line, scale = shared(np.zeros(2), name="line"), shared(unit, name="scale")
    loss = case.loss(line[0] + line[1] * x, y, scale if case.has_scale else unit)
    spread = NOISE * (np.sqrt(np.mean((0.2 + places**2) ** 2)) if case.draw is fanning_out else 1)
    truth, hits, assumed = unit * np.r_[LINE, [spread] * case.has_scale], [], Counter()
    for _ in range(repeats):
        line.set_value(np.zeros(2))
        scale.set_value(unit)
        fit = downhill.fit(loss, [places, unit * case.draw(rng, places)])
        found, errors = (np.concatenate(list(each.values()), axis=None) for each in (fit.params, fit.stderr))
        hits.append(abs(found - truth) < 1.96 * errors)
        assumed[next((word for word in ("sandwich", "squares", "likelihood") if word in fit.assumption), "none")] += 1
    return np.mean(hits, axis=0), assumed


def simulate_kinds(repeats, seed=0):
    """For each other kind of interval, the share that covers the rate of a decay, or its half-life."""
    rng, (x, y), hits = np.random.default_rng(seed), T.dvectors("x", "y"), Counter()
    height, rate = shared(1.0, name="height"), shared(1.0, name="rate")
    curve, few, many = height * T.exp(-rate * x), np.linspace(0, 3, 8), np.linspace(0, 3, 200)
    squares, likelihood, half_life = ((curve - y) ** 2).sum(), (curve - y * T.log(curve)).sum(), np.log(2) / rate
    groups = np.arange(200) % 40
    for _ in range(repeats):
        noisy, counted = [few, 9 * np.exp(-few) + rng.normal(0, 0.3, 8)], [few, rng.poisson(9 * np.exp(-few))]
        fanning = [many, 9 * np.exp(-many) * (1 + rng.normal(0, 0.1, 200))]
        grouped = [many, 9 * np.exp(-many) + rng.normal(0, 0.2, 200) + rng.normal(0, 0.3, 40)[groups]]
        for name, loss, data, options in [
            ("Student's t, 8 points", squares, noisy, {}),
            ("Profile of squares, 8 points", squares, noisy, {"intervals": "profile"}),
            ("Profile of a likelihood, 8 counts", likelihood, counted, {"intervals": "profile", "likelihood": True}),
            ("robust=True, noise that fans out", squares, fanning, {"robust": True}),
            ("Its profile", squares, fanning, {"robust": True, "intervals": "profile"}),
            ("40 clusters", squares, grouped, {"clusters": groups}),
        ]:
            low, high = downhill.fit(loss, data, starts=[[8, 0.8]], **options).intervals["rate"]
            hits[name] += low < 1 < high
        value, error = downhill.fit(squares, noisy).derive(half_life)
        hits["A derived half-life, 8 points"] += abs(value - np.log(2)) < scipy.special.stdtrit(6, 0.975) * error
    return {name: number / repeats for name, number in hits.items()}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--repeats", default=2000, show_default=True, help="Data sets of 200 rows, for each loss and unit.")
@click.option("--seed", default=0, show_default=True)
def main(names, repeats, seed):
    warnings.simplefilter("error", RuntimeWarning)
    click.echo("| Loss | Unit | Covered, % | Errors |\n|---|--:|---|---|")
    shares = []
    for name in names or CASES:
        for unit in (1.0, 1e-6, 3e4) if CASES[name].has_units else (1.0,):
            covered, assumed = simulate(CASES[name], unit, repeats, (seed, len(shares)))
            kinds = ", ".join(f"{kind} {100 * number / repeats:.0f}%" for kind, number in assumed.most_common())
            click.echo(f"| {name} | {unit:g} | {', '.join(f'{100 * each:.1f}' for each in covered)} | {kinds} |")
            shares += covered.tolist()
    click.echo(f"\nThe {len(shares)} intervals cover {100 * min(shares):.1f} to {100 * max(shares):.1f}% of the time.")
    if not names:
        click.echo("\n| Kind | Covered, % |\n|---|--:|")
        for name, share in simulate_kinds(repeats, seed).items():
            click.echo(f"| {name} | {100 * share:.1f} |")


if __name__ == "__main__":
    main()
