"""Find the mode of a PyMC model, with standard errors. Needs PyTensor and PyMC."""

import warnings

import click
import numpy as np
import pymc as pm

import downhill


@click.command(help=__doc__)
@click.option("--rows", default=5000, show_default=True)
@click.option("--quick", is_flag=True, help="Leave out the comparison with find_MAP.")
def main(rows, quick):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, 3))
    targets = features @ [1, -2, 0.5] + 0.4 * rng.standard_t(4, rows)
    with pm.Model() as model:
        x = pm.Data("x", features)
        slopes = pm.Normal("slopes", 0, 5, shape=3)
        scale, tails = pm.HalfNormal("scale", 2), pm.Gamma("tails", 2, 0.1)
        pm.Deterministic("deviation", scale * pm.math.sqrt(tails / (tails - 2)))
        pm.StudentT("y", nu=tails, mu=x @ slopes, sigma=scale, observed=targets)

    fit = downhill.fit(model)
    click.echo(fit)

    if not quick:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            reference = pm.find_MAP(model=model, progressbar=False)
        gap = max(np.max(abs(value - reference[name]) / fit.stderr[name]) for name, value in fit.params.items())
        click.echo(f"find_MAP ends within {gap:.1g} standard errors of that.")


if __name__ == "__main__":
    main()
