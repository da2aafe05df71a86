"""What a standard error assumes: proved from the graph, declared by the user, or checked against the data."""

import runpy
import threading

import dask.array
import numpy as np
import pytest
import scipy.signal
from support import ROOT, only_pytensor, param

import downhill
from downhill.symbolic import scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import linalg

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_standard_errors")

RNG = np.random.default_rng(0)
PLACES = np.linspace(-1, 1, 200)
DESIGN = np.c_[np.ones(200), PLACES]
SEEN = 0.5 + PLACES + RNG.normal(0, 0.3, 200)
COUNTS = RNG.poisson(np.exp(0.5 + PLACES))
CLUMPED = RNG.poisson(np.exp(1.5 + PLACES) * RNG.gamma(1, 1, 200))
GRID = np.linspace(-3, 3, 1000)
x, y = T.dvector("x"), T.dvector("y")


def line(places=x):
    b = param([0, 0], "b")
    return b, b[0] + b[1] * places


def classical(design=DESIGN, seen=SEEN):
    _, (squares,), *_ = np.linalg.lstsq(design, seen, rcond=None)
    return np.linalg.inv(design.T @ design) * squares / (len(seen) - design.shape[1])


def sandwich(slopes, curvatures, clusters=None):
    """For a loss of a line, given its first and second derivatives in each row's prediction."""
    bread, scores, rows = np.linalg.inv(DESIGN.T * curvatures @ DESIGN), DESIGN * slopes[:, None], len(slopes)
    if clusters is not None:
        scores = np.array([scores[clusters == each].sum(axis=0) for each in set(clusters)])
    return bread @ scores.T @ scores @ bread * len(scores) / (len(scores) - 1) * (rows - 1) / (rows - 2)


def running_total(r):
    return scan(lambda each, total: total + each * each / 2, [r], [T.as_tensor(np.float64(0))])[0][-1]


SQUARES = {
    "norm": lambda r: r.norm(2),
    "logarithm": lambda r: 100 * T.log(T.sqrt((r**2).mean()) + 1),
    "reciprocal": lambda r: -1 / (r**2).sum(),
    "square of the total": lambda r: (r**2).mean() ** 2,
    "without NaN": lambda r: T.switch(T.isnan(r), 0, r**2).sum(),
    "steps of a scan": lambda r: scan(lambda each: each**2, [r])[0].mean(),
    "state of a scan": running_total,
    "trace": lambda r: T.dot(r[None], r[:, None]).diagonal().sum(),
    "joined with a hinge": lambda r: (T.concatenate([r, T.maximum(r[:50] - 9, 0)]) ** 2).sum(),
}


@pytest.mark.parametrize("form", SQUARES)
def test_squares_in_any_spelling_get_the_classical_errors(form):
    fit = downhill.fit(SQUARES[form](line()[1] - y), [PLACES, SEEN])
    assert fit.algo == "lm" and "200 residuals" in fit.assumption
    np.testing.assert_allclose(fit.covariance, classical(), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("inside", [False, True])
def test_missing_values_are_not_counted(inside):
    seen, r = np.where(np.arange(200) % 4, SEEN, np.nan), line()[1] - y
    squares = T.switch(T.isnan(r), 0, r) ** 2 if inside else T.switch(T.isnan(r), 0, r**2)
    known = np.isfinite(seen)
    fit = downhill.fit(squares.sum(), [PLACES, seen])
    np.testing.assert_allclose(fit.covariance, classical(DESIGN[known], SEEN[known]), rtol=1e-9)


FORMS = {
    "left": lambda r, c: r @ np.linalg.inv(c) @ r,
    "right": lambda r, c: T.dot(r, T.dot(np.linalg.inv(c), r)) / 2,
    "sum": lambda r, c: (r * T.dot(np.linalg.inv(c), r)).sum(),
    "solve": lambda r, c: T.dot(r, linalg("slinalg").solve(c, r)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_quadratic_form_is_generalized_least_squares(form):
    correlations = 0.6 ** abs(np.subtract.outer(np.arange(40), np.arange(40)))
    fit = downhill.fit(FORMS[form](line()[1] - y, correlations), [PLACES[::5], SEEN[::5]])
    whiten = np.linalg.inv(np.linalg.cholesky(correlations))
    assert fit.algo == "lm"
    np.testing.assert_allclose(fit.covariance, classical(whiten @ DESIGN[::5], whiten @ SEEN[::5]), rtol=1e-8)


@pytest.mark.parametrize("outside", [False, True])
def test_a_variance_with_parameters_joins_the_residuals(outside):
    b, model = line()
    squares, variance = (model - y) ** 2, 1 + b[1] ** 2
    fit = downhill.fit(squares.sum() / variance if outside else (squares / variance).sum(), [PLACES, SEEN])
    level, slope = fit.params["b"]
    root = np.hypot(1, slope)
    residuals = (level + slope * PLACES - SEEN) / root
    jacobian = np.c_[np.ones(200), PLACES - residuals * slope / root] / root
    expected = np.linalg.inv(jacobian.T @ jacobian) * (residuals @ residuals) / 198
    np.testing.assert_allclose(fit.covariance, expected, atol=1e-15)


@pytest.mark.parametrize(
    "penalty",
    [lambda b: T.maximum(b[1] * GRID - 50, 0), lambda b: b[1] * GRID - T.minimum(b[1] * GRID, 50) + 0 * GRID],
    ids=["hinge", "difference"],
)
def test_a_penalty_that_is_zero_changes_nothing(penalty):
    b, model = line(PLACES[::7])
    fit = downhill.fit(((model - SEEN[::7]) ** 2).sum() + (penalty(b) ** 2).sum())
    np.testing.assert_allclose(fit.covariance, classical(DESIGN[::7], SEEN[::7]), rtol=1e-9)


def test_a_small_penalty_on_a_grid_does_not_dilute_the_scatter():
    b, model = line()
    fit = downhill.fit(((model - y) ** 2).sum() + 1e-5 * ((b[1] * GRID) ** 2).sum(), [PLACES, SEEN])
    np.testing.assert_allclose(fit.covariance.diagonal(), classical().diagonal(), rtol=0.02)


@pytest.mark.parametrize("rows", [35, 36, 72])
def test_a_number_that_equals_the_rows_makes_no_mean(rows):
    seen = np.random.default_rng(1).normal(0, 6, rows)
    fit = downhill.fit(((y - param(0, "m")) ** 2).sum() / (2 * 6**2), seen, likelihood=True)
    assert fit.stderr["m"] == pytest.approx(6 / np.sqrt(rows))


@pytest.mark.parametrize("unit", [1, 1e-9, 1e7])
def test_huber_gets_the_sandwich_in_any_units(unit):
    r = line()[1] - y
    loss = T.switch(abs(r) < 0.4 * unit, r**2 / 2, 0.4 * unit * (abs(r) - 0.2 * unit)).sum()
    fit = downhill.fit(loss, [PLACES, SEEN * unit])
    residuals = DESIGN @ fit.params["b"] / unit - SEEN
    assert "sandwich" in fit.assumption
    np.testing.assert_allclose(fit.covariance / unit**2, sandwich(residuals.clip(-0.4, 0.4), abs(residuals) < 0.4))


POISSON = {
    "sum": lambda m, y: (T.exp(m) - y * m).sum(),
    "two sums": lambda m, y: T.exp(m).sum() - T.dot(y, m),
    "mean": lambda m, y: (T.exp(m) - y * m).mean(),
    "over a number": lambda m, y: (T.exp(m) - y * m).sum() / 200,
    "zeros apart": lambda m, y: T.exp(m).sum() - (y[y > 0] * m[y > 0]).sum(),
    "folded": lambda m, y: T.stack([T.exp(m), -y * m]).T.flatten().sum(),
    "loop": lambda m, y: scan(lambda m, y, s: s + T.exp(m) - y * m, [m, y], [T.as_tensor(np.float64(0))])[0][-1],
}


def poisson_fit(form, counts, factor=1, is_held=False, **options):
    loss = factor * POISSON[form](line(PLACES if is_held else x)[1], T.as_tensor(counts * 1.0) if is_held else y)
    fit = downhill.fit(loss, None if is_held else [PLACES, counts], **options)
    return fit, np.exp(DESIGN @ fit.params["b"])


@pytest.mark.parametrize(("form", "is_held"), [*((form, False) for form in POISSON), ("sum", True), ("two sums", True)])
def test_a_likelihood_is_checked_against_its_rows(form, is_held):
    fit, rates = poisson_fit(form, COUNTS, is_held=is_held)
    assert "200 rows bear out" in fit.assumption
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(DESIGN.T * rates @ DESIGN), rtol=1e-7)
    fit, rates = poisson_fit(form, CLUMPED, is_held=is_held)
    assert "sandwich" in fit.assumption
    np.testing.assert_allclose(fit.covariance, sandwich(rates - CLUMPED, rates), rtol=1e-7)


@pytest.mark.parametrize("factor", [2, 1e-20])
def test_no_factor_changes_the_sandwich(factor, on):
    fit, rates = poisson_fit("sum", COUNTS, factor, **on)
    np.testing.assert_allclose(fit.covariance, sandwich(rates - COUNTS, rates), rtol=1e-7)


@pytest.mark.parametrize(
    ("form", "counts", "message"), [("sum", CLUMPED, "robust=True"), ("over a number", COUNTS, "looks like a mean")]
)
def test_a_declared_likelihood_is_believed_with_a_warning(form, counts, message):
    with pytest.warns(UserWarning, match=f"data contradict.*{message}"):
        fit, rates = poisson_fit(form, counts, likelihood=True)
    divisor = 200 if form == "over a number" else 1
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(DESIGN.T * rates @ DESIGN / divisor), rtol=1e-9)


@only_pytensor
def test_a_pymc_model_is_checked_against_its_rows_but_not_against_its_prior():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        seen = pm.Data("seen", COUNTS)
        pm.Poisson("y", pm.math.exp(pm.Normal("level", 0.5, 0.001) + PLACES), observed=seen)
        downhill.fit(model)
        pm.Poisson("z", pm.math.exp(pm.Normal("other", 0, 5) + PLACES), observed=CLUMPED)
    with pytest.warns(UserWarning, match="data contradict the model"):
        downhill.fit(model)


@pytest.mark.parametrize("rows", [200, 1000])
@pytest.mark.parametrize("form", ["inside", "outside", "extended"])
def test_a_mean_over_a_grid_is_no_mean_over_the_data(form, rows):
    seen, centre = np.random.default_rng(rows).normal(size=rows), param(0.3, "centre")
    heights, area = T.exp(-((seen - centre) ** 2) / 2), 20 * T.exp(-((GRID * 10 / 3 - centre) ** 2) / 2).mean()
    loss = {
        "inside": -T.log(heights / area).sum(),
        "outside": -T.log(heights).sum() + rows * T.log(area),
        "extended": -T.log(heights).sum() + rows * area,
    }[form]
    assert downhill.fit(loss, likelihood=True).stderr["centre"] == pytest.approx(rows**-0.5)
    fit = downhill.fit(loss)
    assert "likelihood=True" in fit.reasons.get("centre", "") or fit.stderr["centre"] == pytest.approx(rows**-0.5)


def test_a_bound_nearby_does_not_bend_the_curvature():
    rate = param(1, "rate")
    fit = downhill.fit((rate - y * T.log(rate)).sum(), np.array([1.0, 3, 2, 2]), bounds={rate: (0.1, 2.00001)})
    assert (fit.params["rate"], fit.stderr["rate"]) == pytest.approx((2, 0.5**0.5), rel=1e-9)


@pytest.mark.parametrize(
    ("loss_of", "cause"),
    [
        (lambda m: T.cosh(m - 1), "no data"),
        (lambda m: T.cosh(m - SEEN).sum() + T.cosh(m - SEEN[:30]).sum(), "several"),
        (lambda m: T.cosh(m * np.subtract.outer(SEEN, SEEN) - 1).sum(), "pair of rows"),
        (lambda m: T.cosh(m - np.convolve(SEEN - PLACES, np.ones(5), "same"))[1:].sum(), "neighbouring rows"),
        (lambda m: T.cosh(T.inc_subtensor(T.zeros(40)[np.arange(200) // 5], m - SEEN) / 9).sum(), "groups"),
    ],
)
def test_without_independent_rows_there_is_no_error(loss_of, cause):
    fit = downhill.fit(loss_of(param(0.2, "m")))
    assert fit.converged and np.isnan(fit.stderr["m"])
    assert cause in fit.reasons["m"] and "likelihood=True" in fit.reasons["m"]


def test_a_series_with_lags_has_its_terms_for_rows():
    series, memory = scipy.signal.lfilter([1], [1, -0.6], SEEN - PLACES - 0.5), param(0, "memory")
    fit = downhill.fit(T.cosh((y[1:] - memory * y[:-1]) / 1000).sum(), series)
    scores = series[:-1] * (series[1:] - fit.params["memory"] * series[:-1])
    expected = np.sqrt(scores @ scores * 199 / 198) / (series[:-1] @ series[:-1])
    assert fit.stderr["memory"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "as_given", [np.asarray, lambda array: dask.array.from_array(array, 64)], ids=["NumPy", "Dask"]
)
@pytest.mark.parametrize("labels", [None, np.array(list("abcdefghijklmnopqrstuvwxy") * 8)], ids=["robust", "clusters"])
def test_the_sandwich_on_request(labels, as_given):
    options = {"robust": True} if labels is None else {"clusters": labels}
    fit = downhill.fit((line()[1] - y).norm(2), [as_given(PLACES), as_given(SEEN)], **options)
    np.testing.assert_allclose(fit.covariance, sandwich(DESIGN @ fit.params["b"] - SEEN, 1, labels), rtol=1e-9)
    fit = downhill.fit(POISSON["mean"](line()[1], y), [as_given(PLACES), as_given(COUNTS)], **options)
    rates = np.exp(DESIGN @ fit.params["b"])
    np.testing.assert_allclose(fit.covariance, sandwich(rates - COUNTS, rates, labels), rtol=1e-9)
    assert ("25 clusters" in fit.assumption) == (labels is not None)


def test_clusters_of_data_that_the_loss_holds():
    fit, rates = poisson_fit("zeros apart", COUNTS, is_held=True, clusters=np.arange(200) // 7)
    np.testing.assert_allclose(fit.covariance, sandwich(rates - COUNTS, rates, np.arange(200) // 7), rtol=1e-9)


def test_the_sandwich_cannot_see_a_weight_with_one_row():
    means = param(np.zeros(2), "means")
    fit = downhill.fit(((means[(np.arange(200) == 0) * 1] - SEEN) ** 2).sum(), robust=True)
    assert fit.stderr["means"][0] == pytest.approx(SEEN[1:].std() / np.sqrt(199), rel=0.01)
    assert "too few rows" in fit.reasons["means[1]"]


@pytest.mark.parametrize(
    ("clusters", "cause"),
    [
        (np.arange(199), "each of the 200 rows"),
        (np.ones(200), "two different"),
        ([1, 2, None] * 9, "no label in row 2"),
    ],
)
def test_bad_clusters_are_refused_before_the_search(clusters, cause):
    b, model = line()
    with pytest.raises(ValueError, match=cause):
        downhill.fit(((model - y) ** 2).sum(), [PLACES, SEEN], clusters=clusters)
    assert not b.get_value().any()


@pytest.mark.parametrize("name", ["Huber", "normal, twice", "Poisson, times 1.4", "Poisson, overdispersed"])
def test_intervals_cover_as_they_claim(name):
    benchmark = runpy.run_path(ROOT / "benchmarks" / "intervals.py")
    covered, _ = benchmark["simulate"](benchmark["CASES"][name], 1.0, 1500)
    assert ((covered >= 0.91) & (covered <= 0.98)).all()


def test_threads_that_fit_one_loss_each_get_their_own_answer():
    loss, found = ((line()[1] - y) ** 2).sum(), {}

    def work(number):
        rows = slice(0, 50 + 30 * number)
        found[number] = [downhill.fit(loss, [PLACES[rows], SEEN[rows] + number]).params["b"] for _ in range(100)]

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    for number in range(4):
        rows = slice(0, 50 + 30 * number)
        np.testing.assert_allclose(found[number], [np.polyfit(PLACES[rows], SEEN[rows] + number, 1)[::-1]] * 100)


@pytest.mark.parametrize("clusters", [None, np.arange(200)])
def test_rows_without_a_gradient_count_if_part_of_it_is_outside_the_sum(clusters):
    rate, counts = param(1, "rate"), T.lvector()
    fit = downhill.fit(200 * rate - counts.sum() * T.log(rate), COUNTS, robust=True, clusters=clusters)
    assert fit.stderr["rate"] == pytest.approx(COUNTS.std(ddof=1) / np.sqrt(200))
