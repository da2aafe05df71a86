"""Losses with kinks and edges reach their minima, as users write them."""

import numpy as np
import pytest
import scipy.optimize
from support import by_library, only_pytensor, param

import downhill
from downhill.symbolic import relu, sign
from downhill.symbolic import tensor as T
from downhill.symbolic.analysis.kinks import Kinks
from downhill.symbolic.analysis.slacks import Lifting

pytestmark = pytest.mark.filterwarnings("error")
x, y = T.dmatrix("x"), T.dvector("y")


def linear_data(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    features = np.c_[np.ones(rows), rng.normal(size=(rows, columns - 1))]
    return features, features[:, :3] @ [1, 2, -1] + rng.standard_t(3, rows)


def by_linear_program(features, targets, tau):
    """The coefficients of a quantile regression and their loss, from the dual program."""
    found = scipy.optimize.linprog(-targets, A_eq=features.T, b_eq=0 * features[0], bounds=(tau - 1, tau))
    return -found.eqlin.marginals, -found.fun


def by_coordinate_descent(features, targets, penalty, ridge=0):
    """Of half the sum of squares, plus ``penalty * sum(abs(w)) + ridge * sum(w**2) / 2``."""
    gram, right, w = features.T @ features, features.T @ targets, np.zeros(features.shape[1])
    for _ in range(1000):
        for place in range(len(w)):
            pull = right[place] - gram[place] @ w + gram[place, place] * w[place]
            w[place] = np.sign(pull) * max(abs(pull) - penalty, 0) / (gram[place, place] + ridge)
    return w


QUANTILE_SPELLINGS = {
    "maximum": lambda r, m: T.maximum(0.8 * r, -0.2 * r),
    "minimum": lambda r, m: -T.minimum(-0.8 * r, 0.2 * r),
    "abs": lambda r, m: abs(r) / 2 + 0.3 * r,
    "relu": lambda r, m: 0.8 * relu(r) + 0.2 * relu(m - y),
    "clip": lambda r, m: T.clip(r, 0, np.inf) - 0.2 * r,
    "switch": lambda r, m: T.switch(y >= m, 0.8 * r, 0.2 * (m - y)),
    "indicator": lambda r, m: r * (0.8 - (r < 0)),
    "weighted abs": lambda r, m: T.switch(r < 0, np.float64(0.2), np.float64(0.8)) * abs(r),
    "sign": lambda r, m: r * (sign(r) / 2 + 0.3),
    "stack": lambda r, m: T.max(T.stack([0.8 * r, -0.2 * r]), axis=0),
    "root": lambda r, m: T.sqrt(r**2) / 2 + 0.3 * r,
}


@pytest.mark.parametrize("name", QUANTILE_SPELLINGS)
def test_each_spelling_of_a_quantile_loss_is_one_sharp_kink_with_the_same_values(name):
    w, data = param([0.5, 1, -2]), linear_data(20, 3)
    found = Kinks(QUANTILE_SPELLINGS[name](y - x @ w, x @ w).sum(), [w])
    assert [kink.is_sharp for kink in found.kinks] == [True]
    residuals = data[1] - data[0] @ w.get_value()
    assert by_library([found.loss], dict(zip((x, y), data)))[0] == pytest.approx(residuals @ (0.8 - (residuals < 0)))


@pytest.mark.parametrize("name", ["relu", "indicator"])
def test_quantile_regression_reaches_the_vertex_and_has_no_errors(name):
    w, data = param(np.zeros(4), "w"), linear_data(201, 4)
    fit = downhill.fit(QUANTILE_SPELLINGS[name](y - x @ w, x @ w).mean(), data)
    assert fit.converged and np.isnan(fit.stderr["w"]).all() and "kink in each row" in fit.reasons["w"]
    np.testing.assert_allclose(fit.params["w"], by_linear_program(*data, 0.8)[0], rtol=1e-9)


def test_least_absolute_deviations_on_untidy_data():
    w = param(np.zeros(4), "w")
    loss, (features, targets) = (y - x @ w).norm(1), linear_data(300, 4)
    units, year = np.array([1e-7, 1, 1e8, 1e3]), 2000 + np.round(10 * features[:, 1])
    for data, scale in [
        ((features * units, 1e-9 * targets), 1e-9),
        ((np.round(features), np.round(targets)), 1),  # Many rows lie on the plane.
        ((features[:, [0, 1, 1, 2]], targets), 1),
        ((features[:3], targets[:3]), 1),
        (linear_data(20_000, 4), 1),
    ]:
        w.set_value(np.zeros(4))
        fit, expected = downhill.fit(loss, data), by_linear_program(data[0] / abs(data[0]).max(0), data[1] / scale, 0.5)
        assert fit.converged and fit.loss / scale == pytest.approx(2 * expected[1], rel=1e-10, abs=1e-12)
    raw, centred = (np.c_[np.vander(each, 3), features[:, 2]] for each in (year, year - 2000))
    fit = downhill.fit(loss, [raw, targets])
    assert fit.converged and fit.loss == pytest.approx(2 * by_linear_program(centred, targets, 0.5)[1], rel=1e-9)


@pytest.mark.parametrize(("rows", "columns", "ridge"), [(80, 12, 0), (30, 50, 0), (30, 50, 4)])
def test_lasso_and_elastic_net_have_exact_zeros(rows, columns, ridge):
    data, w = linear_data(rows, columns), param(np.random.default_rng(1).normal(size=columns), "w")
    fit = downhill.fit(((y - x @ w) ** 2).sum() / 2 + 12 * abs(w).sum() + ridge * (w**2).sum() / 2, data)
    expected = by_coordinate_descent(*data, 12, ridge)
    assert fit.converged and 0 < np.count_nonzero(expected) < columns
    np.testing.assert_allclose(fit.params["w"], expected, rtol=1e-9, atol=0)
    np.testing.assert_array_equal(np.isnan(fit.stderr["w"]), expected == 0)
    assert set(fit.reasons.values()) == {"it rests on a kink"}


@pytest.mark.parametrize("algo", ["newton", "lbfgs"])
def test_minimize_solves_a_fused_lasso_within_bounds(algo):
    w = param(np.zeros(6))
    loss = ((w - np.array([1, 1.2, 0.9, 3.1, 3, 9])) ** 2).sum() / 2 + 0.6 * abs(w[1:] - w[:-1]).sum()
    optimizer = downhill.build(algo, loss)
    optimizer.minimize(bounds={w: (None, 5)}, verbose=0)
    assert optimizer.stop_reason == "converged"
    np.testing.assert_allclose(w.get_value(), [3.7 / 3] * 3 + [3.05, 3.05, 5], rtol=1e-12)


def test_hinge_loss_matches_its_dual():
    features, targets = linear_data(60, 3)
    w, signed = param(np.zeros(3), "w"), np.sign(targets)[:, None] * features
    fit = downhill.fit(T.maximum(0, 1 - y * (x @ w)).sum() + (w**2).sum() / 2, [features, np.sign(targets)])
    margins = signed @ fit.params["w"]
    is_on = abs(margins - 1) < 1e-12
    duals = scipy.optimize.lsq_linear(signed[is_on].T, fit.params["w"] - signed[(margins < 1) & ~is_on].sum(0), (0, 1))
    assert fit.converged and is_on.any() and duals.cost < 1e-20 and np.isnan(fit.stderr["w"]).all()


def test_a_laplace_likelihood_with_its_scale_and_a_curve():
    times = np.linspace(0, 3, 41)
    seen = 2 * np.exp(-times) + np.random.default_rng(0).laplace(0, 0.05, 41)
    height, rate, scale = param(1, "height"), param(3, "rate"), param(1, "scale")
    fit = downhill.fit((T.log(scale) + abs(height * T.exp(-rate * times) - seen) / scale).sum())
    pairs = [(i, j) for i in range(41) for j in range(i) if seen[i] > 0 and seen[j] > 0]
    curves = [seen[i] * (seen[j] / seen[i]) ** ((times - times[i]) / (times[j] - times[i])) for i, j in pairs]
    assert fit.converged and fit.params["scale"] == pytest.approx(abs(np.array(curves) - seen).mean(1).min(), rel=1e-10)


def test_a_kink_inside_a_square_is_followed_after_the_smooth_search():
    level = param(3.3, "level")
    fit = downhill.fit((1 + abs(level - 1)) ** 2, covariance=False)
    assert fit.converged and fit.params["level"] == 1


def test_a_concave_kink_is_no_minimum():
    w = param(0, "w")
    fit = downhill.fit(w**2 + T.minimum(0, w), covariance=False)
    assert fit.converged and fit.params["w"] == pytest.approx(-0.5)


def test_the_largest_deviation_is_minimized():
    times, height, rate = np.linspace(0, 2, 101), param(1, "height"), param(0.1, "rate")
    fit = downhill.fit(abs(height * T.exp(rate * times) - 1 - times).max())
    misses = fit.params["height"] * np.exp(fit.params["rate"] * times) - 1 - times
    np.testing.assert_allclose([misses[0], -misses.min(), misses[-1]], fit.loss, rtol=1e-12)  # Chebyshev's alternation.
    assert fit.converged and np.isnan(fit.stderr["rate"])


def test_kinks_that_meet_within_an_array_are_not_called_converged():
    a, b = param([3, 2], "a"), param([1, 4], "b")
    with pytest.warns(RuntimeWarning, match="stalled"):
        assert not downhill.fit(T.maximum(T.maximum(a, b), 1 - a - b).sum()).converged


SMOOTH = {
    "huber by switch": lambda r: T.switch(abs(r) < 1, r**2 / 2, abs(r) - 0.5),
    "huber by squares": lambda r: T.switch(r**2 < 1, r**2 / 2, abs(r) - 0.5),
    "huber by minimum": lambda r: T.minimum(abs(r), 1) ** 2 / 2 + T.maximum(abs(r) - 1, 0),
    "huber by clip": lambda r: T.clip(r, -1, 1) * (r - T.clip(r, -1, 1) / 2),
    "expectile": lambda r: (0.2 + 0.6 * (r > 0)) * r * r,
    "squared hinge": lambda r: relu(r) ** 2 + r**2,
    "logistic": lambda r: T.maximum(r, 0) - r / 2 + T.log1p(T.exp(-abs(r))),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_loss_has_no_sharp_kink(name):
    w = param(np.zeros(3))
    assert not any(kink.is_sharp for kink in Kinks(SMOOTH[name](y - x @ w).sum(), [w]).kinks)


def test_a_maximum_that_only_keeps_exponentials_finite_gets_no_slack():
    w = param([1, 2, 3])
    loss = w.max() + T.log(T.exp(w - w.max()).sum())
    assert Lifting([w]).of_loss(loss) is loss


def test_smooth_losses_and_networks_are_left_to_the_smooth_solvers(monkeypatch):
    w, v = param(np.zeros(3), "w"), param(np.ones((3, 4)))
    out = param(np.ones(4))
    assert Kinks(abs(relu(x @ v) @ out - y).sum() + abs(v).sum(), [v, out]).kinks == []
    monkeypatch.setattr("downhill.solvers.constraints.piecewise.Lagrangian", None)
    fit = downhill.fit(SMOOTH["huber by switch"](y - x @ w).sum(), linear_data(100, 3))
    assert fit.converged and np.isfinite(fit.stderr["w"]).all()


# Edges.

SAMPLE = 3 * (1 + np.random.default_rng(0).pareto(2.5, 200))
SHAPE = 1 / np.log(SAMPLE / SAMPLE.min()).mean()


def assert_is_pareto_fit(fit):
    assert fit.converged and SAMPLE.min() * (1 - 1e-12) < fit.params["scale"] <= SAMPLE.min()
    assert fit.params["shape"] == pytest.approx(SHAPE, rel=1e-9)
    assert fit.stderr["shape"] == pytest.approx(SHAPE / 200**0.5, rel=1e-6)
    assert np.isnan(fit.stderr["scale"]) and "edge" in fit.reasons["scale"]


def test_a_pareto_scale_ends_on_the_edge_of_its_support():
    shape, scale = param(1, "shape"), param(1, "scale")
    loss = T.switch(y < scale, np.inf, (shape + 1) * T.log(y) - T.log(shape) - shape * T.log(scale)).sum()
    assert_is_pareto_fit(downhill.fit(loss, [SAMPLE], likelihood=True))


def test_a_uniform_distribution_ends_on_both_edges():
    low, width = param(0, "low"), param(7, "width")
    density = T.log(T.switch((y > low) & (y < low + T.exp(width)), T.exp(-width), 0))
    fit = downhill.fit(-density.mean(), [SAMPLE])
    assert fit.converged and np.isnan(list(fit.stderr.values())).all()
    np.testing.assert_allclose([fit.params["low"], np.exp(fit.params["width"])], [SAMPLE.min(), np.ptp(SAMPLE)], 1e-12)


@only_pytensor
def test_pymc_edges_and_laplace_priors():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        pm.Pareto("y", pm.HalfFlat("shape"), pm.HalfFlat("scale"), observed=SAMPLE)
    assert_is_pareto_fit(downhill.fit(model))
    features, targets = linear_data(80, 8)
    with pm.Model() as model:
        pm.Normal("y", features @ pm.Laplace("w", 0, 1 / 20, shape=8), 1, observed=targets)
    with pytest.warns(UserWarning, match="contradict"):
        fit = downhill.fit(model)
    expected = by_coordinate_descent(features, targets, 20)
    np.testing.assert_allclose(fit.params["w"], expected, rtol=1e-9, atol=0)
    kept = features[:, expected != 0]
    np.testing.assert_allclose(fit.stderr["w"][expected != 0], np.linalg.inv(kept.T @ kept).diagonal() ** 0.5, 1e-6)
    assert fit.converged and np.isnan(fit.stderr["w"][expected == 0]).all() and not expected.all()
