"""Intervals, derived values, criteria and tables of a fit."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from support import only_pytensor, param

import downhill
from downhill.symbolic import tensor as T

PLACES = np.linspace(0, 4, 12)
DESIGN = np.c_[np.ones(12), PLACES]
SEEN = 0.5 + PLACES + np.random.default_rng(0).normal(0, 0.3, 12)
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN) * np.linalg.lstsq(DESIGN, SEEN, rcond=None)[1] / 10
x, y = T.dvector("x"), T.dvector("y")


def line_fit(total=T.sum, **options):
    level, slope = param(0, "level"), param(0, "slope")
    return level, slope, downhill.fit(total((level + slope * x - y) ** 2), [PLACES, SEEN], **options)


@pytest.mark.parametrize("kind", ["errors", "profile"])
@pytest.mark.parametrize("level", [0.95, 0.5])
def test_a_line_has_students_intervals(level, kind):
    *_, fit = line_fit(T.mean, level=level, intervals=kind)
    reference = scipy.stats.linregress(PLACES, SEEN)
    expected = scipy.stats.t.interval(level, 10, reference.slope, reference.stderr)
    np.testing.assert_allclose(fit.intervals["slope"], expected, rtol=1e-7)
    assert (fit.observations, fit.degrees_of_freedom) == (12, 10)
    assert fit.correlation[0, 1] == pytest.approx(COVARIANCE[0, 1] / np.sqrt(COVARIANCE.diagonal().prod()))


def test_a_profile_of_a_likelihood_has_its_closed_form():
    rate, counts = param(1, "rate"), np.array([1.0, 0, 2, 1, 0])
    fit = downhill.fit((rate - y * T.log(rate)).mean(), counts, likelihood=True, intervals="profile")

    def excess(value):
        return 2 * (5 * value - 4 - 4 * np.log(value / 0.8)) - scipy.stats.chi2.ppf(0.95, 1)

    expected = [scipy.optimize.brentq(excess, *ends) for ends in ((1e-9, 0.8), (0.8, 9))]
    np.testing.assert_allclose(fit.intervals["rate"], expected, rtol=1e-6)


def test_a_profile_fits_the_other_weights_anew():
    seen, height, rate = 3 * np.exp(-PLACES) + SEEN - PLACES - 0.5, param(1, "height"), param(1, "rate")
    fit = downhill.fit(((height * T.exp(-rate * x) - y) ** 2).sum(), [PLACES, seen], intervals="profile")
    for end in fit.intervals["rate"]:
        squares = np.linalg.lstsq(np.exp(-end * PLACES)[:, None], seen, rcond=None)[1][0]
        assert (squares / fit.loss - 1) * 10 == pytest.approx(scipy.stats.f.ppf(0.95, 1, 10), rel=1e-6)
    assert fit.intervals["rate"][0] < fit.params["rate"] < fit.intervals["rate"][1]


@pytest.mark.parametrize("bound", [np.inf, 40])
def test_an_end_that_the_data_do_not_close(bound):
    height, rate, seen = param(1, "height"), param(1, "rate"), np.r_[3, 0.3, SEEN[2:] - PLACES[2:] - 0.5]
    loss = ((height * T.exp(-rate * x) - y) ** 2).sum()
    low, high = downhill.fit(loss, [PLACES, seen], bounds={rate: (0, bound)}, intervals="profile").intervals["rate"]
    assert 0 < low < 6 and high == bound


def test_an_estimate_on_a_bound_has_a_profile_and_no_interval_crosses_one():
    mean = param(1, "mean")
    loss, bounds = ((y - mean) ** 2).sum() / 2, {"bounds": {mean: (0, None)}, "likelihood": True}
    fit = downhill.fit(loss, np.array([-1.5, 0.5, -0.5, 0.5]), intervals="profile", **bounds)
    np.testing.assert_allclose(fit.intervals["mean"], [0, -0.25 + np.sqrt(0.25**2 + scipy.stats.chi2.ppf(0.95, 1) / 4)])
    assert downhill.fit(loss, np.array([1.5, -0.5, 0.5, -0.5]), **bounds).intervals["mean"][0] == 0


@pytest.mark.parametrize("kind", ["errors", "profile"])
def test_intervals_of_few_points_cover_as_they_claim(kind):
    height, rate, rng, hits = param(3, "height"), param(1, "rate"), np.random.default_rng(0), 0
    loss = ((height * T.exp(-rate * x) - y) ** 2).sum()
    for _ in range(400):
        seen = 3 * np.exp(-PLACES[::2]) + rng.normal(0, 0.1, 6)
        low, high = downhill.fit(loss, [PLACES[::2], seen], level=0.9, intervals=kind).intervals["rate"]
        hits += low < 1 < high
    assert 0.86 < hits / 400 < 0.94


def test_a_ratio_and_a_band():
    level, slope, fit = line_fit()
    (a, b), grid = fit.params.values(), np.linspace(-1, 9, 7)
    level.set_value(99.0)
    slopes = np.array([-1 / b, a / b**2])
    assert fit.derive(-level / slope) == pytest.approx((-a / b, np.sqrt(slopes @ COVARIANCE @ slopes)))
    rows = np.c_[np.ones(7), grid]
    expected = rows @ [a, b], np.sqrt(np.diag(rows @ COVARIANCE @ rows.T))
    for data in (grid, [grid], {"x": list(grid)}):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(fit)).derive(level + slope * x, data), expected)
    np.testing.assert_allclose(fit.derive(param(0, "level") + param(0, "slope") * grid), expected)


def test_only_what_the_data_determine_is_derived():
    a, b, c = param(1), param(2), param(3)
    fit = downhill.fit(((a * b * x + c - y) ** 2).sum(), [PLACES, SEEN], bounds={c: (1, None)})
    slope, (squares,), *_ = np.linalg.lstsq(PLACES[:, None], SEEN - 1, rcond=None)
    assert fit.derive(a * b) == pytest.approx((slope[0], np.sqrt(squares / 11 / (PLACES @ PLACES))))
    assert np.isnan(fit.derive([a, a + b, a * b + c])[1]).all()
    with pytest.raises(ValueError, match="cannot tell which"):
        fit.derive(param(1) * 2)


def test_squares_have_the_criteria_of_a_normal_likelihood():
    level, slope, scale = param(0, "level"), param(0, "slope"), param(1, "scale")
    terms = T.log(2 * np.pi * scale**2) / 2 + ((level + slope * x - y) / scale) ** 2 / 2
    fits = [downhill.fit(terms.mean(), [PLACES, SEEN], likelihood=True), line_fit()[2], line_fit(T.mean)[2]]
    residuals = SEEN - np.polyval(np.polyfit(PLACES, SEEN, 1), PLACES)
    deviance = -2 * scipy.stats.norm.logpdf(residuals, 0, residuals.std()).sum()
    np.testing.assert_allclose([(each.aic, each.bic) for each in fits], [(deviance + 6, deviance + 3 * np.log(12))] * 3)
    assert downhill.fit(1e-6 * terms.sum(), [PLACES, SEEN]).aic is None


def test_tables_keep_names_as_text():
    b = param([0, 0], "<b>")
    fit = downhill.fit(((b[0] + b[1] * x - y) ** 2).sum(), [PLACES, SEEN])
    frame = fit.to_frame()
    assert list(frame.index) == ["<b>[0]", "<b>[1]"] and "&lt;b&gt;[1]" in fit._repr_html_()
    np.testing.assert_array_equal(
        frame[["estimate", "stderr", "low", "high"]].T,
        [*fit.params.values(), *fit.stderr.values(), *fit.intervals["<b>"]],
    )


def test_a_fit_holds_no_graph_and_no_data():
    seen, mean = SEEN.copy(), param(0, "mean")
    fit, held = downhill.fit(((mean - y) ** 2).sum(), seen, intervals="profile"), [weakref.ref(seen), weakref.ref(mean)]
    fit.derive(mean**2)
    del seen, mean
    gc.collect()
    assert [each() for each in held] == [None, None] and len(pickle.dumps(fit)) < 2000


@pytest.mark.parametrize(("option", "cause"), [({"level": 95}, "level"), ({"intervals": "exact"}, "profile")])
def test_bad_options(option, cause):
    with pytest.raises(ValueError, match=cause):
        line_fit(**option)


@only_pytensor
def test_a_pymc_model_has_labels_profiles_and_draws():
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        rates = pm.HalfFlat("rates", dims="site")
        pm.Deterministic("ratio", rates[0] / rates[1])
        pm.Poisson("y", rates, observed=[2, 100])
    fit = downhill.fit(model)
    assert list(fit.to_frame().index) == ["rates[north]", "rates[south]", "ratio"] and fit.aic is None
    assert fit.intervals["rates"][0][0] == 0
    assert fit.derive(rates.sum()) == pytest.approx((102, np.sqrt(102)), rel=1e-6)
    low, high = np.array(downhill.fit(model, intervals="profile").intervals["rates"])[:, 0]
    np.testing.assert_allclose([2 * (end - 2 - 2 * np.log(end / 2)) for end in (low, high)], 3.8414588, rtol=1e-6)
    drawn = fit.to_arviz(4000, rng=0).posterior
    logarithms = np.log(drawn["rates"].sel(site="north"))
    assert (logarithms.mean().item(), logarithms.std().item()) == pytest.approx((np.log(2), 0.5**0.5), abs=0.04)
    np.testing.assert_allclose(drawn["ratio"], drawn["rates"][..., 0] / drawn["rates"][..., 1])
    stored = pickle.loads(pickle.dumps(fit))
    assert stored.to_arviz(4000, 0, model).posterior.equals(drawn)
    with pytest.raises(ValueError, match="model="):
        stored.to_arviz()
