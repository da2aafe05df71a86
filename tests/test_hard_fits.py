"""Searches on problems with saddles, tails, collapsing scales and little precision."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from support import NATIVE, only_pytensor, param

import downhill
from downhill.symbolic import tensor as T

RNG = np.random.default_rng(0)


def logistic(design, labels):
    odds = T.dot(design, param(np.zeros(design.shape[1]), "b"))
    return (T.log1p(T.exp(odds)) - labels * odds).sum()


def test_newton_takes_newtons_steps(on):
    w, path = param([0.3, 0.2]), []
    optimizer = downhill.build("newton", T.cosh(w[0]) + T.cosh(w[0] - w[1]))
    optimizer.minimize(callback=lambda _: path.append(w.get_value()), **on)
    hessian = np.cosh(0.1) * np.array([[1, -1], [-1, 1]]) + np.diag([np.cosh(0.3), 0])
    step = np.linalg.solve(hessian, [np.sinh(0.3) + np.sinh(0.1), -np.sinh(0.1)])
    np.testing.assert_allclose(path[0], [0.3, 0.2] - step, rtol=1e-12)
    assert optimizer.stop_reason == "converged" and abs(w.get_value()).max() < 1e-12


@pytest.mark.parametrize("columns", [33, 100])
def test_raw_covariates_take_a_few_steps(columns):
    standard = RNG.normal(size=(2000, columns - 1))
    design = np.c_[
        np.ones(2000), standard * 10 ** RNG.uniform(-2, 3, columns - 1) + 10 ** RNG.uniform(0, 3, columns - 1)
    ]
    labels = RNG.uniform(size=2000) < scipy.special.expit(standard @ RNG.normal(0, 0.3, columns - 1))
    fit = downhill.fit(logistic(design, labels))
    chances = scipy.special.expit(design @ fit.params["b"])
    assert (fit.algo, fit.converged) == ("newton", True) and fit.iterations <= 10
    np.testing.assert_allclose((chances - labels) @ np.c_[np.ones(2000), standard], 0, atol=1e-6)


def test_many_covariates_share_a_hessian_and_bear_out_their_likelihood():
    design = RNG.normal(size=(8000, 400))
    labels = RNG.uniform(size=8000) < scipy.special.expit(design @ RNG.normal(0, 0.05, 400))
    fit = downhill.fit(logistic(design, labels))
    chances = scipy.special.expit(design @ fit.params["b"])
    assert fit.converged and fit.iterations <= 3
    np.testing.assert_allclose((chances - labels) @ design, 0, atol=1e-8)
    covariance = np.linalg.inv(design.T * (chances * (1 - chances)) @ design)
    np.testing.assert_allclose(fit.stderr["b"], np.sqrt(covariance.diagonal()), rtol=1e-5)


@pytest.mark.parametrize("algo", ["newton", "lbfgs"])
def test_a_product_of_zeros_is_no_minimum(algo):
    u, v, seen = param(np.zeros(20)), param(np.zeros(30)), RNG.normal(size=(20, 30))
    optimizer = downhill.build(algo, ((T.outer(u, v) - seen) ** 2).sum())
    _, end = optimizer.minimize(**NATIVE)
    assert optimizer.stop_reason == "converged"
    assert end["loss"] == pytest.approx(np.square(np.linalg.svd(seen)[1][1:]).sum(), rel=1e-10)


@only_pytensor
def test_a_mixture_leaves_its_symmetric_start():
    pm, seen = pytest.importorskip("pymc"), np.r_[RNG.normal(-9, 1, 100), RNG.normal(9, 1, 150)]
    with pm.Model() as model:
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), pm.Flat("means", shape=2), 1, observed=seen)
    fit = downhill.fit(model, covariance=False)
    np.testing.assert_allclose(np.sort(fit.params["means"]), [seen[:100].mean(), seen[100:].mean()], rtol=1e-9)


def test_a_scale_that_collapses_has_not_converged():
    groups, effects, level, size = np.arange(60) % 6, param(np.zeros(6), "u"), param(0, "level"), param(0, "size")
    prior = 6 * size + (((effects - level) * T.exp(-size)) ** 2).sum() / 2
    with pytest.warns(RuntimeWarning, match="random="):
        fit = downhill.fit(((effects[groups] - RNG.normal(1, 1, 60)) ** 2).sum() / 2 + prior)
    assert not fit.converged and "random=" in fit.reasons["size"]


def test_what_lbfgs_calls_converged_has_nothing_left_to_gain():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 4)).astype("float32")
    w, v = (param(rng.normal(0, 0.3, shape), dtype="float32") for shape in ((4, 30), 30))
    optimizer = downhill.LBFGS(((T.tanh(features @ w) @ v - np.sin(features.prod(axis=1))) ** 2).mean())
    first, second = (optimizer.minimize(**NATIVE)[1]["loss"] for _ in range(2))
    assert first - second < 1e-12


@pytest.mark.parametrize("algo", ["lm", "newton"])
def test_a_parabola_over_an_hour_of_unix_time(algo):
    times, places, c = 1.7e9 + np.linspace(0, 3600, 60), np.linspace(-1, 1, 60), param([1, 1, 1])
    seen = 1 + places + 2 * places**2 + np.random.default_rng(0).normal(0, 0.07, 60)
    fit = downhill.fit(((c[0] + c[1] * times + c[2] * times**2 - seen) ** 2).sum(), algo=algo)
    assert fit.loss == pytest.approx(np.polyfit(places, seen, 2, full=True)[1][0], rel=0.01)


def test_a_fit_to_noise_does_not_spoil_the_next():
    times, (x, y), height, rate = np.linspace(0, 4, 50), T.dvectors("x", "y"), param(1, "height"), param(1, "rate")
    loss, noise = ((height * T.exp(-rate * x) - y) ** 2).sum(), np.r_[3, -1, RNG.normal(0, 0.1, 48)]
    assert downhill.fit(loss, [times, noise]).params["rate"] > 100
    assert downhill.fit(loss, [times + 1, 2.5 * np.exp(-1.3 * times)]).params["rate"] == pytest.approx(1.3)


@pytest.mark.parametrize("size_of", [lambda a: a, T.exp, lambda a: 1 / a], ids=["size", "logarithm", "dispersion"])
def test_a_negative_binomial_runs_off_to_the_poisson(size_of):
    seen, level = np.random.default_rng(7).binomial(10, 0.5, 200) * 1.0, param(1, "level")
    size, mean = size_of(param(1, "a")), T.exp(level)
    terms = T.gammaln(seen + size) - T.gammaln(size) + size * T.log(size / (size + mean))
    fit = downhill.fit(-(terms + seen * T.log(mean / (size + mean))).sum(), likelihood=True)
    assert fit.converged and "run off" in fit.reasons["a"]
    assert (fit.params["level"], fit.stderr["level"]) == pytest.approx((np.log(seen.mean()), seen.sum() ** -0.5), 1e-3)


def test_a_group_of_ones_leaves_the_other_errors():
    groups = np.arange(120) % 3
    labels = np.where(groups == 2, 1, RNG.uniform(size=120) < 0.4)
    fit = downhill.fit(logistic(np.eye(3)[groups], labels))
    shares = np.array([labels[groups == each].mean() for each in range(2)])
    assert fit.converged and list(fit.reasons) == ["b[2]"] and "run off" in fit.reasons["b[2]"]
    np.testing.assert_allclose(fit.stderr["b"][:2], (40 * shares * (1 - shares)) ** -0.5, rtol=1e-8)


@pytest.mark.filterwarnings("ignore:the data contradict")  # They have no noise.
def test_a_weight_without_effect_leaves_the_other_errors():
    (x, y), slope, bias = T.dvectors("x", "y"), param(0, "slope"), param(0, "bias")
    line = slope * x + bias
    loss = T.cosh(line - line.mean() - y).sum()
    for places in np.random.default_rng(0).normal(size=(60, 50)):  # Its derivatives are rounding noise, or zero.
        centred = places - places.mean()
        fit = downhill.fit(loss, [places, centred], likelihood=True, starts=[[0.3, 0.5]])
        assert fit.converged and list(fit.reasons) == ["bias"]
        assert fit.stderr["slope"] == pytest.approx((centred @ centred) ** -0.5)


def test_an_estimate_near_zero_in_float32_has_not_run_off():
    (x, y), b, rng = T.fvectors("x", "y"), param([0, 0], "b", "float32"), np.random.default_rng(0)
    loss = (T.exp(b[0] + b[1] * x) - y * (b[0] + b[1] * x)).sum()
    for places in rng.normal(size=(30, 200)):
        fit, design = downhill.fit(loss, [places, rng.poisson(1, 200)], likelihood=True), np.c_[np.ones(200), places]
        covariance = np.linalg.inv(design.T * np.exp(design @ fit.params["b"]) @ design)
        np.testing.assert_allclose(fit.stderr["b"], np.sqrt(covariance.diagonal()), rtol=1e-3)


def test_powells_badly_scaled_function_from_afar():
    w = param([0, 10])
    assert downhill.fit((1e4 * w[0] * w[1] - 1) ** 2 + (T.exp(-w).sum() - 1.0001) ** 2).converged
    root = scipy.optimize.brentq(lambda v: np.exp(-1e-4 / v) + np.exp(-v) - 1.0001, 5, 12, xtol=1e-14)
    np.testing.assert_allclose(w.get_value(), [1e-4 / root, root], rtol=1e-9)


@pytest.mark.parametrize("limit", [{"max_updates": 2}, {"max_seconds": 1e-9}], ids=str)
def test_a_limit_needs_no_run(limit, monkeypatch):
    monkeypatch.setattr(downhill.Optimizer, "minimize", None)
    w = param([-1.2, 1])
    fit = downhill.fit(100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2, **limit)
    assert [fit.stop_reason] == list(limit) and fit.iterations == limit.get("max_updates", 0)


@pytest.mark.parametrize("is_squares", [True, False])
def test_two_data_sets_share_a_parameter(is_squares):
    (first, second), level = T.dvectors("first", "second"), param(0, "level")
    data = [np.random.default_rng(1).normal(3, 1, rows) for rows in (40, 15)]
    terms = [(each - level) ** 2 / 2 if is_squares else level**2 / 2 - each * level for each in (first, second)]
    fit, joined = downhill.fit(terms[0].sum() + terms[1].sum(), data), np.concatenate(data)
    assert fit.params["level"] == pytest.approx(joined.mean()) and " 55 r" in fit.assumption
    assert fit.stderr["level"] == pytest.approx((joined.std(ddof=1) if is_squares else 1) / np.sqrt(55))


class Convertible:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: [each], lambda each: {"y": each}])
def test_a_column_that_numpy_can_convert(wrap):
    fit = downhill.fit(((T.dvector("y") - param(0, "mean")) ** 2).sum(), wrap(Convertible(np.arange(9.0))))
    assert fit.params["mean"] == pytest.approx(4)


COMPLEX = {
    "impedance": lambda m, b, w: b[0] + b[1] / (1 + 1j * w * b[2]),
    "constant phase": lambda m, b, w: b[0] + b[1] / (1 + (1j * w) ** b[2]),
    "line": lambda m, b, w: b[0] * m.tanh(m.sqrt(1j * w * b[1])) + m.exp(-1j * w * b[2] / 9).conj() ** 2,
    "waves": lambda m, b, w: (
        m.dot(np.exp(1j * np.outer(np.arange(30), [1, 2, 3])), b)[::-1] + m.sin(b[0] + 1j) - m.cos(1j * b[1])
    ),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_data_has_two_residuals_for_each_point(name):
    rates, b, z = np.geomspace(0.1, 10, 30), param([0.8, 1.7, 0.6], "b"), T.zvector("z")
    seen = COMPLEX[name](np, np.array([1, 2, 0.5]), rates) + RNG.normal(0, 0.01, (30, 2)) @ [1, 1j]
    fit = downhill.fit((abs(COMPLEX[name](T, b, rates) - z) ** 2).sum(), seen)
    both = scipy.optimize.curve_fit(
        lambda _, *b: COMPLEX[name](np, np.array(b), rates).view(float), 0, seen.view(float), [1, 2, 0.5]
    )
    assert fit.algo == "lm" and "60 residuals" in fit.assumption
    np.testing.assert_allclose(fit.params["b"], both[0], rtol=1e-6)
    np.testing.assert_allclose(fit.covariance.diagonal(), both[1].diagonal(), rtol=1e-4)


def test_a_parameter_of_length_one_moves_inside_a_loop():
    level, seen = param([0], "level"), RNG.normal(3, 1, 20)
    terms, _ = downhill.symbolic.scan(lambda each, level: T.cosh(level[0] - each), [seen], non_sequences=[level])
    fit, best = downhill.fit(terms.sum()), np.log(np.exp(seen).sum() / np.exp(-seen).sum()) / 2
    level.set_value([9.0])
    assert fit.params["level"] == pytest.approx(best) and fit.derive(terms)[0] == pytest.approx(np.cosh(best - seen))
