"""Times downhill.fit beside PyMC's find_MAP, each in a new process, with empty caches and then with warm ones.

The clock runs from a built model to the result. Only fit gives standard errors in that time.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from time import perf_counter

import click
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import downhill

MODELS = {}


def model(build):
    MODELS[build.__name__] = build
    return build


@model
def linear(rng):
    x = pm.Data("x", rng.normal(size=(1000, 5)))
    seen = x.get_value() @ rng.normal(size=5) + 1 + rng.normal(0, 0.5, 1000)
    mean = pm.Normal("level", 0, 5) + x @ pm.Normal("slopes", 0, 5, shape=5)
    pm.Normal("y", mean, pm.HalfNormal("scale", 2), observed=seen)


@model
def logistic(rng):
    x = rng.normal(size=(5000, 20))
    seen = rng.logistic(x @ rng.normal(0, 0.5, 20)) > 0
    pm.Bernoulli("y", logit_p=x @ pm.Normal("slopes", 0, 2, shape=20), observed=seen)


@model
def robust(rng):
    x = rng.normal(size=(2000, 3))
    seen = x @ [1, -2, 0.5] + 0.4 * rng.standard_t(4, 2000)
    mean = x @ pm.Normal("slopes", 0, 5, shape=3)
    pm.StudentT("y", nu=pm.Gamma("tails", 2, 0.1), mu=mean, sigma=pm.HalfNormal("scale", 2), observed=seen)


@model
def counts(rng):
    x = rng.normal(size=(1500, 4))
    seen = rng.poisson(rng.gamma(3, np.exp(1 + x @ [0.3, -0.2, 0.1, 0.4]) / 3))
    mean = pt.exp(pm.Normal("level", 0, 3) + x @ pm.Normal("slopes", 0, 1, shape=4))
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("shape", 0.1), observed=seen)


@model
def hierarchical(rng):
    group, x = rng.integers(40, size=900), rng.normal(size=900)
    seen = rng.normal(1, 1, 40)[group] + 0.7 * x + rng.normal(0, 0.5, 900)
    levels = pm.Normal("levels", pm.Normal("mean", 0, 5), pm.InverseGamma("spread", 5, 5), shape=40)
    pm.Normal("y", levels[group] + pm.Normal("slope", 0, 5) * x, pm.HalfNormal("scale", 2), observed=seen)


@model
def mixture(rng):
    seen = rng.normal(rng.choice([-4, 0, 5], 1200, p=[0.2, 0.5, 0.3]))
    means = pm.Normal("means", 0, 10, shape=3, transform=pm.distributions.transforms.ordered, initval=[-2, 0.5, 2])
    shares, scales = pm.Dirichlet("shares", np.ones(3)), pm.HalfNormal("scales", 2, shape=3)
    pm.NormalMixture("y", shares, means, scales, observed=seen)


@model
def ordinal(rng):
    x = rng.normal(size=(800, 2))
    seen = np.digitize(rng.logistic(x @ [1, -0.5]), [-1, 0.5, 2])
    cuts = pm.Normal("cuts", 0, 5, shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    pm.OrderedLogistic("y", x @ pm.Normal("slopes", 0, 2, shape=2), cuts, observed=seen, compute_p=False)


@model
def growth(rng):
    days = np.linspace(0, 30, 120)
    seen = rng.lognormal(np.log(50 / (1 + np.exp(-0.3 * (days - 12)))), 0.1)
    rate, middle = pm.LogNormal("rate", -1, 1), pm.Uniform("middle", 0, 30)
    size = pm.Deterministic("size", pm.HalfNormal("limit", 100) * pm.math.sigmoid(rate * (days - middle)))
    pm.LogNormal("y", pt.log(size), pm.HalfNormal("scale", 1), observed=seen)


@model
def gaussian_process(rng):
    x = rng.uniform(0, 5, (150, 2))
    seen = np.sin(x[:, 0]) * np.cos(x[:, 1]) + rng.normal(0, 0.2, 150)
    kernel = pm.HalfNormal("height", 2) ** 2 * pm.gp.cov.Matern52(2, pm.Gamma("lengths", 3, 2, shape=2))
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, seen, sigma=pm.HalfNormal("scale", 1))


@model
def lkj_normal(rng):
    seen = rng.normal(size=(400, 4)) @ rng.normal(size=(4, 4)) + [1, 2, 3, 4]
    root, _, _ = pm.LKJCholeskyCov("root", n=4, eta=2, sd_dist=pm.Exponential.dist(1, shape=4))
    pm.MvNormal("y", pm.Normal("means", 0, 5, shape=4), chol=root, observed=seen)


@model
def garch(rng):
    seen, variance = [0.0], 1.0
    for shock in rng.normal(size=1500):
        variance = 0.1 + 0.15 * seen[-1] ** 2 + 0.75 * variance
        seen.append(np.sqrt(variance) * shock)
    alpha = pm.Uniform("alpha", 0, 1)
    beta = pm.Uniform("beta", 0, 1 - alpha)
    pm.GARCH11("y", omega=pm.HalfNormal("omega", 1), alpha_1=alpha, beta_1=beta, initial_vol=1.0, observed=seen[1:])


@model
def censored_gamma(rng):
    lifetimes = pm.Gamma.dist(pm.HalfNormal("shape", 5), pm.HalfNormal("rate", 5))
    pm.Censored("y", lifetimes, lower=None, upper=3.0, observed=np.minimum(rng.gamma(3, 0.8, 600), 3))


def measure(name, method):
    with pm.Model() as built:
        MODELS[name](np.random.default_rng(0))
    started = perf_counter()
    if method == "fit":
        fit = downhill.fit(built)
        found = {"loss": fit.loss, "stop_reason": fit.stop_reason, "params": fit.params, "stderr": fit.stderr}
    else:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            found = {"params": pm.find_MAP(model=built, progressbar=False)}
    found["seconds"] = perf_counter() - started
    if method != "fit":
        point = {each.name: found["params"][each.name] for each in built.value_vars}
        found["loss"] = -built.compile_logp(jacobian=False, mode="FAST_COMPILE")(point)
    click.echo(json.dumps(found, default=lambda array: array.tolist()))


def cold_and_warm(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            "DOWNHILL_CACHE_DIR": str(Path(folder, "downhill")),
            "NUMBA_CACHE_DIR": str(Path(folder, "numba")),
            "PYTENSOR_FLAGS": f"base_compiledir={Path(folder, 'pytensor')}",
        }
        command = [sys.executable, *arguments]
        return [json.loads(subprocess.check_output(command, env=os.environ | caches)) for _ in range(2)]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MODELS)))
@click.option(
    "--measure", "method", type=click.Choice(["fit", "find_MAP"]), help="Only time this one, in this process."
)
def main(names, method):
    if method:
        for name in names:
            measure(name, method)
        return
    click.echo(
        "| Model | fit, cold | find_MAP, cold | fit, warm | find_MAP, warm | fit's verdict | Its gain in log density "
        "| Largest gap, in standard errors |\n" + "|---" * 8 + "|"
    )
    ratios = []
    for name in names or MODELS:
        pairs = list(zip(*(cold_and_warm(__file__, name, "--measure", each) for each in ("fit", "find_MAP"))))
        ratios.append([theirs["seconds"] / ours["seconds"] for ours, theirs in pairs])
        times, (ours, theirs) = " | ".join(f"{each['seconds']:.2f} s" for pair in pairs for each in pair), pairs[0]
        gaps = [
            abs(np.subtract(value, theirs["params"][key])) / np.maximum(error, 1e-9)  # A constant has none.
            for (key, value), error in zip(ours["params"].items(), ours["stderr"].values())
        ]
        gain, gap = theirs["loss"] - ours["loss"], np.concatenate(gaps, axis=None).max()
        click.echo(f"| {name} | {times} | {ours['stop_reason']} | {gain:.1e} | {gap:.1e} |")
    cold, warm = map(statistics.geometric_mean, zip(*ratios))
    click.echo(f"\nAs geometric means, fit is {cold:.1f}x sooner with empty caches and {warm:.1f}x with warm ones.")


if __name__ == "__main__":
    main()
