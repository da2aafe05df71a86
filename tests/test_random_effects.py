"""Laplace's method, against closed forms and against the same approximation worked out in NumPy."""

import functools
import os
import pickle

import numpy as np
import pytest
import scipy
from support import param

import downhill
from downhill.solvers.marginal_search import MarginalEvaluator
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

thorough = pytest.mark.skipif("DOWNHILL_TEST_SEEDS" not in os.environ, reason="slow; set DOWNHILL_TEST_SEEDS")


def normal(x, log_scale):
    return (log_scale + (x / T.exp(log_scale)) ** 2 / 2 + np.log(2 * np.pi) / 2).sum()


def check_minimum(fit, names, marginal, rtol=1e-4):
    """The loss is the reference's, which is stationary there and has these errors. It gives their covariance."""
    x, errors = (np.concatenate([each[name] for name in names], axis=None) for each in (fit.params, fit.stderr))
    moves = np.diag(errors) / 200
    slopes = [(marginal(x + move) - marginal(x - move)) * 100 for move in moves]
    corners = [
        [sum(s * t * marginal(x + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in moves] for b in moves
    ]
    scaled = np.linalg.inv(np.array(corners) * 1e4)
    assert fit.converged and fit.loss == pytest.approx(marginal(x), abs=1e-7) and max(map(abs, slopes)) < 1e-4
    np.testing.assert_allclose(scaled.diagonal(), 1, 2 * rtol)
    return x, scaled * errors * errors[:, None]


@functools.cache
def crossed(is_centred):
    """With 7 and 5 levels."""
    b, logs, u, v = (param(np.zeros(size), name) for name, size in {"b": 2, "logs": 3, "u": 7, "v": 5}.items())
    x, first, second, y = T.dvector("x"), T.lvector("first"), T.lvector("second"), T.dvector("y")
    if is_centred:
        mean, prior = u[first] + v[second], normal(u, logs[0]) + normal(v, logs[1])
    else:
        mean, prior = (T.exp(logs[0]) * u)[first] + T.exp(logs[1]) * v[second], normal(u, 0.0) + normal(v, 0.0)
    return normal(y - b[0] - b[1] * x - mean, logs[2]) + prior, (b, logs, u, v)


def crossed_fit(is_centred, seed=0, unit=1, has_second=True, **options):
    rng, (loss, params) = np.random.default_rng(seed), crossed(is_centred)
    x, first, second = rng.normal(size=35).repeat(2) * unit, np.arange(70) % 7, np.arange(70) % 5
    y = 20 + x / unit + rng.normal(0, 3, 7)[first] + rng.normal(0, 2, 5)[second] + rng.normal(size=70)
    if not has_second:
        y -= (np.bincount(second, y - x / unit) / 14)[second]
    levels = np.c_[np.eye(7)[first], np.eye(5)[second]]

    def marginal(values):
        variances = np.exp(2 * values[2:])
        matrix = levels * variances[:2].repeat([7, 5]) @ levels.T + variances[2] * np.eye(70)
        residuals = y - values[0] - values[1] * x
        return (np.linalg.slogdet(2 * np.pi * matrix)[1] + residuals @ np.linalg.solve(matrix, residuals)) / 2

    options.setdefault("starts", [{"b": 0, "logs": 0}])
    return downhill.fit(loss, [x, first, second, y], random=["u", params[3]], **options), marginal, (levels, x, y)


@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize("unit", [1e-7, 1, 1e7])
def test_a_linear_model_has_its_exact_likelihood(is_centred, unit):
    fit, marginal, _ = crossed_fit(is_centred, unit=unit)
    check_minimum(fit, ["b", "logs"], marginal)
    assert fit.aic == pytest.approx(2 * fit.loss + 10) and fit.algo == "laplace" and not fit.reasons
    assert pickle.loads(pickle.dumps(fit)).loss == fit.loss


def test_the_effects_have_errors_that_allow_for_the_estimates():
    fit, marginal, (levels, x, y) = crossed_fit(True)
    found, covariance = check_minimum(fit, ["b", "logs"], marginal)

    def posterior(values):
        precisions = np.exp(-2 * values[2:])
        inverse = np.linalg.inv(precisions[2] * levels.T @ levels + np.diag(precisions[:2].repeat([7, 5])))
        return precisions[2] * inverse @ levels.T @ (y - values[0] - values[1] * x), inverse

    slopes = np.transpose(
        [(posterior(found + move)[0] - posterior(found - move)[0]) / 2e-5 for move in 1e-5 * np.eye(5)]
    )
    means, inverse = posterior(found)
    np.testing.assert_allclose(np.r_[fit.params["u"], fit.params["v"]], means, atol=1e-9)
    np.testing.assert_allclose(fit.covariance[5:, 5:], inverse + slopes @ covariance @ slopes.T, atol=1e-3)
    assert np.array_equal(crossed(True)[1][2].get_value(), fit.params["u"])


def test_a_profile_is_that_of_the_marginal():
    fit, marginal, _ = crossed_fit(True, intervals="profile")
    found = np.r_[fit.params["b"], fit.params["logs"]]
    for end in np.array(fit.intervals["logs"])[:, 1]:
        rest = scipy.optimize.minimize(lambda x: marginal(np.insert(x, 3, end)), np.delete(found, 3))  # noqa: B023
        assert rest.fun - fit.loss == pytest.approx(1.959964**2 / 2, 1e-5)


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_scale_of_zero_is_reported_and_does_not_spoil_the_next_fit(is_centred):
    for each in crossed(is_centred)[1]:
        each.set_value(0 * each.get_value())
    fit, marginal, _ = crossed_fit(is_centred, has_second=False, starts=None)
    assert fit.converged and fit.reasons == {"logs[1]": "it has run off to the end of its range"}
    assert fit.loss == pytest.approx(marginal(np.r_[fit.params["b"], fit.params["logs"] - [0, 30, 0]]), abs=1e-6)
    fit, marginal, _ = crossed_fit(is_centred, starts=None)
    check_minimum(fit, ["b", "logs"], marginal)


@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize("start", [-14, -25, -100])
def test_a_scale_that_starts_far_too_small_is_not_taken_for_zero(is_centred, start, monkeypatch):
    calls, gradient = [], MarginalEvaluator.gradient
    monkeypatch.setattr(MarginalEvaluator, "gradient", lambda self, x: calls.append(x) or gradient(self, x))
    fit, marginal, _ = crossed_fit(is_centred, starts=[{"b": 0, "logs": [start, 0, 0]}])
    check_minimum(fit, ["b", "logs"], marginal)
    assert len(calls) < 5000  # About a hundred, by a path that rounding decides.


@pytest.mark.parametrize(("is_centred", "spread"), [(True, 0), (False, 0), pytest.param(True, 1, marks=thorough)])
def test_a_scale_with_a_bound_at_zero(is_centred, spread):
    rng = np.random.default_rng(0)
    y = (y := rng.normal(size=(12, 6))) - y.mean(axis=1)[:, None] * 0.7 + rng.normal(0, spread, (12, 1))
    scale, mean, u = param(1.0, "scale"), param(0.0, "mean"), param(np.zeros(12), "u")
    effects, prior = (u, normal(u, T.log(scale))) if is_centred else (scale * u, normal(u, 0.0))
    fit = downhill.fit(normal(y - mean - effects[:, None], 0.0) + prior, random=u, bounds={scale: (0, None)})
    variance = max(0, y.mean(axis=1).var() - 1 / 6)
    assert fit.converged and fit.params["scale"] == pytest.approx(np.sqrt(variance), abs=1e-4)
    assert fit.stderr["mean"] == pytest.approx(np.sqrt((variance + 1 / 6) / 12), 1e-4)
    assert list(fit.reasons) == ["scale"] * (not spread)


@thorough
def test_spellings_agree_where_a_correlation_runs_off_to_one():
    rng, days, fits = np.random.default_rng(0), np.arange(8.0), []
    y = 250 + rng.normal(0, 20, (15, 1)) * (1 + days / 10) + (noise := rng.normal(0, 25, (15, 8)))
    y -= np.outer(noise @ (days - 3.5), days - 3.5) / 42  # The slopes have no scatter of their own.
    for is_centred in (True, False):
        b, logs, tilt, u = param([0, 0], "b"), param([0, 0, 0], "logs"), param(0, "tilt"), param(np.zeros((2, 15)), "u")
        if is_centred:
            gaps = u[1] - T.tanh(tilt) * T.exp(logs[1] - logs[0]) * u[0]
            effects, prior = u, normal(u[0], logs[0]) + normal(gaps, logs[1] - T.log(T.cosh(tilt)))
        else:
            effects = T.exp(logs[0]) * u[0], T.exp(logs[1]) * (T.tanh(tilt) * u[0] + u[1] / T.cosh(tilt))
            prior = normal(u, 0.0)
        line = (b[0] + effects[0])[:, None] + (b[1] + effects[1])[:, None] * days
        fits.append(fit := downhill.fit(normal(y - line, logs[2]) + prior, random=u))
        assert fit.converged and fit.reasons == {"tilt": "it has run off to the end of its range"}
    assert fits[0].loss == pytest.approx(fits[1].loss, abs=1e-5)
    np.testing.assert_allclose(fits[0].stderr["b"], fits[1].stderr["b"], 1e-3)


def by_hand(joint, size):
    """Laplace's marginal, from the loss, the gradient and the Hessian in the effects."""

    def marginal(values):
        u = np.zeros(size)
        for _ in range(25):
            loss, slopes, hessian = joint(u, values)
            u = u - np.linalg.solve(hessian, slopes).clip(-0.5, 0.5)
        return loss + np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2

    return marginal


def test_a_nonlinear_curve_with_a_dose_of_zero():
    rng, dose, subject = np.random.default_rng(0), np.tile([0, 0.3, 1, 3, 10], 15), np.arange(15).repeat(5)
    y = 10 * dose / (dose + np.exp(rng.normal(0, 0.5, 15))[subject]) + rng.normal(0, 0.3, 75)
    values, u = param([5, 1, 0, 0, 0], "values"), param(np.zeros(15), "u")
    curve = values[0] * dose ** values[1] / (dose ** values[1] + T.exp(values[2] + u[subject]))
    fit = downhill.fit(normal(y - curve, values[3]) + normal(u, values[4]), random=[u])

    def joint(u, values):
        share = dose ** values[1] / (dose ** values[1] + np.exp(values[2] + u[subject]))
        residuals, slope, (noise, spread) = values[0] * share - y, -values[0] * share * (1 - share), np.exp(values[3:])
        loss = -scipy.stats.norm.logpdf(np.r_[residuals, u], 0, np.repeat([noise, spread], [75, 15])).sum()
        bends = np.bincount(subject, slope**2 + residuals * slope * (2 * share - 1)) / noise**2
        return loss, np.bincount(subject, residuals * slope) / noise**2 + u / spread**2, np.diag(bends + spread**-2)

    check_minimum(fit, ["values"], by_hand(joint, 15))


def volatility(steps, seed):
    rng = np.random.default_rng(seed)
    y = np.exp(scipy.signal.lfilter([0.4], [1, -0.9], rng.normal(size=steps)) / 2 - 1) * rng.normal(size=steps)
    values, h = param([0, 0.5, 0], "values"), param(np.zeros(steps), "h")
    prior = normal(h[0], values[2] + T.log(T.cosh(values[1]))) + normal(h[1:] - T.tanh(values[1]) * h[:-1], values[2])
    return downhill.fit(normal(y, values[0] + h / 2) + prior, random=[h]), y, values


@thorough
def test_stochastic_volatility():
    fit, y, _ = volatility(60, 1)

    def joint(h, values):
        root = (np.diag(np.r_[1 / np.cosh(values[1]), np.ones(59)]) - np.tanh(values[1]) * np.eye(60, k=-1)) / np.exp(
            values[2]
        )
        squares, precision = y**2 * np.exp(-2 * values[0] - h), root.T @ root
        loss = (squares + h).sum() / 2 + 60 * (values[0] + np.log(2 * np.pi)) + h @ precision @ h / 2
        return loss - np.log(root.diagonal()).sum(), (1 - squares) / 2 + precision @ h, precision + np.diag(squares / 2)

    check_minimum(fit, ["values"], by_hand(joint, 60), 1e-3)


def test_a_long_series_recovers_its_truth_without_a_covariance():
    fit, _, values = volatility(2000, 0)
    (low, high), truth = fit.intervals["values"], [-1, np.arctanh(0.9), np.log(0.4)]
    assert fit.covariance is None and ((low < truth) & (truth < high)).all() and (fit.stderr["h"] < 1).all()
    assert fit.derive(T.exp(values[2]))[1] == pytest.approx(np.exp(fit.params["values"][2]) * fit.stderr["values"][2])


@thorough
def test_effects_that_all_act_on_each_other():
    rng = np.random.default_rng(0)
    basis, logs, u = rng.normal(size=(90, 40)), param(np.zeros(2), "logs"), param(np.zeros(40), "u")
    y = basis @ rng.normal(0, 0.3, 40) + rng.normal(size=90)
    fit = downhill.fit(normal(y - T.dot(basis, u), logs[0]) + normal(u, logs[1]), random=[u])

    def marginal(values):
        matrix = np.exp(2 * values[0]) * np.eye(90) + np.exp(2 * values[1]) * basis @ basis.T
        return -scipy.stats.multivariate_normal.logpdf(y, cov=matrix)

    check_minimum(fit, ["logs"], marginal)


def test_what_cannot_be_integrated_is_refused():
    y, mean, u = np.random.default_rng(0).normal(size=6), param(0.0, "mean"), param(np.zeros(6), "u")
    loss, counts = normal(y - mean - u, 0.0) + normal(u, 0.0), shared(np.arange(6), name="counts")
    seen = T.dvector("seen")
    for bad, options, message in [
        (normal(y - mean - u * counts, 0.0), {"random": [counts], "params": [mean, u]}, "discrete"),
        (normal(y[0] - mean - u[0], 0.0), {}, "no minimum"),
        (normal(y - mean, 0.0) - ((u - y) ** 2).sum(), {}, "no minimum"),
        (loss + T.log(mean - 1), {}, "not finite"),
        (((seen - mean - u) ** 2 + u**2).mean(), {"data": [y]}, "is a mean"),
        (loss, {"random": ["w"]}, "the parameters are"),
        (loss, {"random": [u, mean]}, "nothing to estimate"),
        (loss, {"bounds": {u: (0, 1)}}, "cannot have bounds"),
        (loss, {"algo": "adam"}, "takes none of"),
        (loss, {"robust": True}, "not independent"),
    ]:
        with pytest.raises(ValueError, match=message):
            downhill.fit(bad, **{"random": [u]} | options)
        assert not u.get_value().any() and mean.get_value() == 0


@pytest.mark.parametrize("groups", [pytest.param(20, marks=thorough), 1100])
def test_a_pymc_model_keeps_the_jacobian_of_its_effects(groups):
    pm, rng = pytest.importorskip("pymc"), np.random.default_rng(0)
    y = rng.normal(1, 0.8, (groups, 1)) + rng.normal(size=(groups, 4))
    with pm.Model() as model:
        centre, scale = pm.Flat("centre"), pm.HalfFlat("scale")
        sizes = pm.LogNormal("sizes", centre, scale, shape=groups)
        pm.Deterministic("gaps", pm.math.log(sizes) - centre)
        pm.Normal("y", pm.math.log(sizes)[:, None], 1, observed=y)
    fit, means = downhill.fit(model, random=["sizes"]), y.mean(axis=1)
    variance, kept = means.var(), 1 - 0.25 / means.var()
    np.testing.assert_allclose([fit.params["centre"], fit.params["scale"]], [y.mean(), np.sqrt(variance - 0.25)], 1e-6)
    assert fit.stderr["centre"] == pytest.approx(np.sqrt(variance / groups), 1e-4)
    expected = kept / 4 + (kept**2 * variance + 2 * ((means - y.mean()) * (1 - kept)) ** 2) / groups
    np.testing.assert_allclose(fit.stderr["gaps"], np.sqrt(expected), 1e-4)
