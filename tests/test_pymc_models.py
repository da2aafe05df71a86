"""PyMC models whose graphs are unusual: minibatches, unchecked bounds, and kernels."""

import warnings

import numpy as np
import pytest
import scipy.optimize

import downhill
from downhill.symbolic import scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import Mode

pm = pytest.importorskip("pymc")

X = np.linspace(0, 1, 50)
Y = np.sin(7 * X) + 1.5
LINE = X @ Y / (X @ X)


def test_a_minibatch_is_fitted_on_all_its_rows():
    with pm.Model() as model:
        x, y = pm.Minibatch(pm.Data("x", X), Y, batch_size=8)
        slope, scale = pm.Flat("slope", initval=3), pm.HalfFlat("scale")
        pm.Normal("y", pm.Deterministic("line", slope * x), scale, observed=y, total_size=50)
    fit, scatter = downhill.fit(model), np.sqrt(np.mean((Y - LINE * X) ** 2))
    assert fit.converged
    assert (fit.params["slope"], fit.params["scale"]) == pytest.approx((LINE, scatter), rel=1e-8)
    assert fit.stderr["slope"] == pytest.approx(scatter / np.sqrt(X @ X), rel=1e-6)
    np.testing.assert_allclose(fit.params["line"], LINE * X, rtol=1e-8)
    assert model["line"].type.shape == (8,)


def test_total_size_scales_a_part_of_the_data():
    with pm.Model() as model:
        x, y = pm.Minibatch(X, Y, batch_size=8)
        slope = pm.Flat("slope")
        pm.Normal("y", slope * x, 1, observed=y, total_size=200)
        pm.Potential("prior", -(slope**2) / 2)
    assert downhill.fit(model).params["slope"] == pytest.approx(4 * X @ Y / (4 * X @ X + 1), rel=1e-8)


LIKELIHOODS = {
    "mixture": lambda mean, **given: pm.NormalMixture("y", [0.3, 0.7], T.stack([mean, 2 * mean], -1), 1, **given),
    "censored": lambda mean, **given: pm.Censored("y", pm.Normal.dist(mean), 0, 3, **given),
    "truncated": lambda mean, **given: pm.Truncated("y", pm.Logistic.dist(mean), 0, 3, **given),
    "custom": lambda mean, **given: pm.CustomDist(
        "y", mean, dist=lambda mean, size: pm.Normal.dist(mean, size=size).exp(), **given
    ),
    "einsum": lambda mean, **given: pm.Normal("y", T.einsum("i,j->i", mean, np.ones(2)), **given),
    "scan": lambda mean, **given: pm.Normal("y", scan(T.sin, [mean])[0], **given),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_minibatch_gives_the_density_of_the_whole_data(name):
    from downhill.interop.pymc_graphs import posterior_graph

    with pm.Model() as batched:
        x, y = pm.Minibatch(X, Y, batch_size=8)
        LIKELIHOODS[name](pm.Flat("slope", initval=0.7) * x, observed=y, total_size=50)
    with pm.Model() as whole:
        LIKELIHOODS[name](pm.Flat("slope") * X, observed=Y)
    expected = whole.logp().eval({whole.value_vars[0]: 0.7}, mode=Mode("py", None))
    assert posterior_graph(batched)[1].eval(mode=Mode("py", None)) == pytest.approx(expected, rel=1e-12)


def test_shapes_that_are_tied_to_a_minibatch_are_refused():
    with pm.Model() as model:
        y = pm.Minibatch(Y, batch_size=8)
        pm.Normal("y", pm.Normal("effect", shape=8), observed=y, total_size=50)
    with pytest.raises(ValueError, match="tied to batch_size"):
        downhill.fit(model)
    with pm.Model() as model:
        x, y = pm.Minibatch(X, Y, batch_size=8)
        pm.Normal("y", pm.Normal("effect", x), observed=y, total_size=50)
    with pytest.raises(ValueError, match=r"\['effect'\] have a value for each row"):
        downhill.fit(model)


def test_unchecked_bounds():
    """The shares do not add up to one."""
    models = {}
    for checks in (True, False):
        with pm.Model(check_bounds=checks) as models[checks]:
            share = pm.Beta("share", 2, 6)
            pm.Multinomial("counts", 10, T.stack([share, 0.3]), observed=[6, 4])
    assert downhill.fit(models[False]).params["share"] == pytest.approx(7 / 12, rel=1e-8)
    with pytest.raises(ValueError, match="not finite at the start"):
        downhill.fit(models[True])


@pytest.mark.filterwarnings("error::UserWarning")
def test_as_many_cut_points_as_rows_get_no_warning():
    with pm.Model() as model:
        pm.OrderedLogistic("y", pm.Normal("slope") * X[:3], [0.0, 1, 2], observed=[0, 2, 3])
    assert downhill.fit(model).converged


def test_a_gaussian_process_gets_no_warning():
    x, y = X[::4], Y[::4] - 1.5
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.HalfFlat("length", initval=0.3))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, sigma=0.2, jitter=0)

    def loss(length):
        covariance = np.exp(-((x[:, None] - x) ** 2) / (2 * length**2)) + 0.04 * np.eye(len(x))
        return y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        fit = downhill.fit(model)
    assert fit.params["length"] == pytest.approx(scipy.optimize.brent(loss, brack=(0.2, 0.3)), rel=1e-6)
