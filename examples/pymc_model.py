"""Find the mode of a PyMC model's log-density, and check it against `find_MAP`. Needs PyTensor and PyMC."""

import warnings

import click
import numpy as np
import pymc as pm
import pytensor

import downhill


@click.command(help=__doc__)
@click.option("--rows", default=5000, show_default=True)
@click.option("--quick", is_flag=True, help="Use a tenth of the rows.")
def main(rows, quick):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows // 10 if quick else rows, 3))
    targets = features @ [1, -2, 0.5] + 0.4 * rng.standard_t(4, len(features))
    with pm.Model() as model:
        x = pm.Data("x", features)
        slopes = pm.Normal("slopes", 0, 5, shape=3)
        scale, tails = pm.HalfNormal("scale", 2), pm.Gamma("tails", 2, 0.1)
        pm.StudentT("y", nu=tails, mu=x @ slopes, sigma=scale, observed=targets)

    # Shared variables take the place of the value variables, which are on the unconstrained scale.
    start = model.initial_point()
    params = {value: pytensor.shared(start[value.name], name=value.name) for value in model.value_vars}
    loss = pytensor.graph.replace.graph_replace(-model.logp(jacobian=False), params)
    downhill.minimize(loss, params=params.values(), algo="lbfgs")  # With params=, pm.Data stays data.

    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        reference = pm.find_MAP(model=model, progressbar=False)
    for param in params.values():
        click.echo(f"{param.name:12} downhill {param.get_value().round(4)}, find_MAP {reference[param.name].round(4)}")
        np.testing.assert_allclose(param.get_value(), reference[param.name], atol=2e-3)


if __name__ == "__main__":
    main()
