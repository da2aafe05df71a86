"""Fits: their estimates and standard errors, and the errors that they decline to give."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from support import GRAPH, only_pytensor, param, values_of

import downhill
from downhill.solvers.solver import Solver
from downhill.symbolic import shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

TIMES = np.linspace(0, 4, 40)
SEEN = 2.5 * np.exp(-1.3 * TIMES) + 0.5 + np.random.default_rng(1).normal(0, 0.05, 40)
DRAWN = np.random.default_rng(2).normal(1, 0.3, 40)
x, y = T.dvector("x"), T.dvector("y")


def decay(dtype="float64"):
    a, k, c = (param(1, name, dtype) for name in "akc")
    return (a, k, c), a * T.exp(-k * x) + c - y


def flat(arrays):
    return np.concatenate(list(arrays.values()), axis=None)


def classical(jacobian, residuals):
    inverse = np.linalg.pinv(jacobian, 1e-15)
    return inverse @ inverse.T * (residuals @ residuals) / (len(residuals) - jacobian.shape[1])


def classical_for_decay(fit, seen=SEEN, weights=1, columns=slice(None)):
    a, k, c = flat(fit.params)
    fading, root = np.exp(-k * TIMES), np.sqrt(weights) * np.ones(40)
    jacobian = (np.c_[fading, -a * TIMES * fading, np.ones(40)] * root[:, None])[root > 0, columns]
    return classical(jacobian, ((a * fading + c - seen) * root)[root > 0])


@pytest.mark.parametrize("options", [{}, {"algo": "lbfgs"}, {"callback": id}], ids=["default", "lbfgs", "callback"])
def test_squares_get_the_classical_errors(options, on):
    params, residuals = decay()
    fit = pickle.loads(pickle.dumps(downhill.fit((residuals**2).mean(), [TIMES, SEEN], **options, **on)))
    expected, _ = scipy.optimize.curve_fit(lambda t, a, k, c: a * np.exp(-k * t) + c, TIMES, SEEN)
    assert (fit.converged, fit.algo) == (True, options.get("algo", "lm"))
    assert [each.get_value() for each in params] == list(fit.params.values())
    np.testing.assert_allclose(flat(fit.params), expected, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance, classical_for_decay(fit), rtol=1e-9)
    np.testing.assert_allclose(flat(fit.stderr) ** 2, fit.covariance.diagonal())
    assert "least squares" in repr(fit) and "37 degrees" in repr(fit) and f"{fit.params['k']:.10g}" in repr(fit)


def test_rows_without_weight_are_not_counted():
    weights = np.arange(40) % 4
    fit = downhill.fit((weights * decay()[1] ** 2).sum(), [TIMES, SEEN])
    np.testing.assert_allclose(fit.covariance, classical_for_decay(fit, weights=weights), rtol=1e-9)


MASKED = {
    "factor": lambda r, kept: kept * r / 3,
    "switch": lambda r, kept: T.switch(kept, r, 0),
    "switch, reversed": lambda r, kept: -T.switch(~kept, 0, r),
    "infinite deviation": lambda r, kept: r / np.where(kept, 2, np.inf),
    "both sides": lambda r, kept: kept * (r + y) - y * kept,
    "flattened": lambda r, kept: (r.reshape((10, 4)) * kept[:4]).T.flatten(),
}


@pytest.mark.parametrize("form", MASKED)
def test_rows_masked_inside_the_square_are_not_counted(form):
    kept = np.arange(40) % 4 > 0
    fit = downhill.fit((MASKED[form](decay()[1], kept) ** 2).sum(), [TIMES, SEEN])
    np.testing.assert_allclose(fit.covariance, classical_for_decay(fit, weights=kept * 1.0), rtol=1e-9)


def test_a_blank_at_the_origin_is_an_observation():
    fit = downhill.fit(((param(1, "slope") * x - 2 * y) ** 2).sum(), [TIMES, SEEN * (TIMES > 0)])
    assert TIMES[0] == 0 and "40 residuals" in fit.assumption


def test_the_square_of_a_root_is_a_sum_of_squares():
    fit = downhill.fit(T.sqrt((decay()[1] ** 2).sum()) ** 2, [TIMES, SEEN])
    np.testing.assert_allclose(fit.covariance, classical_for_decay(fit), rtol=1e-9)


def test_another_fit_compiles_nothing_and_follows_the_data(compilations):
    loss = (decay()[1] ** 2).sum()
    first = downhill.fit(loss, [TIMES, SEEN])
    compilations.clear()
    second = downhill.fit(loss, [TIMES, 2 * SEEN])
    np.testing.assert_allclose(flat(second.params), flat(first.params) * [2, 1, 2], rtol=1e-9)
    assert not compilations


def test_another_fit_follows_a_constant_that_was_refilled():
    values, mean = np.arange(4.0), param(0, "mean")
    loss = ((mean - values) ** 2).sum()
    downhill.fit(loss)
    values += 10
    assert downhill.fit(loss).params["mean"] == pytest.approx(11.5)


@pytest.mark.parametrize("first", [1.0, 2.0])
def test_another_fit_follows_a_single_number_that_was_refilled(first):
    gain, mean = np.array([first]), param(0, "mean")
    loss = ((gain * (mean + y) - 1) ** 2).sum()
    downhill.fit(loss, SEEN)
    gain[0] = 4
    assert downhill.fit(loss, SEEN).params["mean"] == pytest.approx(0.25 - SEEN.mean())


def test_a_polynomial_in_years_keeps_its_digits():
    years = np.arange(1990.0, 2020)
    powers, seen, b = np.vander(years, 4), np.sin(years / 9), param(np.zeros(4), "b")
    fit = downhill.fit(((T.dot(powers, b) - seen) ** 2).sum())
    centred = np.vander(years - 2005, 4)  # The leading coefficient is the same in both.
    exact = np.linalg.lstsq(centred, seen, rcond=None)[0]
    assert fit.params["b"][0] == pytest.approx(exact[0], rel=1e-6)
    assert fit.covariance[0, 0] == pytest.approx(classical(centred, centred @ exact - seen)[0, 0], rel=1e-5)


def test_float32():
    u, v, (a, k, c) = T.fvector(), T.fvector(), decay("float32")[0]
    fit = downhill.fit(((a * T.exp(-k * u) + c - v) ** 2).mean(), [TIMES, SEEN])
    assert fit.converged and k.get_value().dtype == "float32"
    np.testing.assert_allclose(fit.covariance, classical_for_decay(fit), rtol=1e-4)


def test_a_parameter_on_a_bound_has_no_error():
    (_, _, c), residuals = decay()
    fit = downhill.fit((residuals**2).sum(), [TIMES, SEEN], bounds={c: (0.6, None)})
    assert (fit.converged, fit.params["c"], fit.reasons) == (True, 0.6, {"c": "it rests on a bound"})
    assert np.isnan(fit.stderr["c"]) and np.isnan(fit.covariance[2]).all() and "rests on a bound" in fit.summary()
    np.testing.assert_allclose(fit.covariance[:2, :2], classical_for_decay(fit, columns=slice(2)), rtol=1e-9)


@pytest.mark.parametrize("likelihood", [False, True])
@pytest.mark.parametrize("units", [(1, 1), (1e-7, 1e5)])
@pytest.mark.parametrize("mix", [lambda a, b: a + b, lambda a, b: a * b], ids=["sum", "product"])
def test_what_the_data_cannot_identify_has_no_error(mix, units, likelihood):
    b, level, scaled = param(np.multiply([1, 2], units), "b"), param(0, "level"), shared(np.array(units, float))
    loss = ((mix(b[0] / scaled[0], b[1] / scaled[1]) * x + level - y) ** 2).sum() / 2
    fit = downhill.fit(
        loss, [TIMES, SEEN], params=[b, level], likelihood=likelihood, algo="lbfgs" if likelihood else None
    )
    assert fit.converged and np.isnan(fit.stderr["b"]).all() and "cannot identify" in fit.reasons["b"]
    design = np.c_[TIMES, np.ones(40)]
    expected = classical(design, design @ np.polyfit(TIMES, SEEN, 1) - SEEN)
    expected = np.linalg.inv(design.T @ design) if likelihood else expected
    assert fit.stderr["level"] ** 2 == pytest.approx(expected[1, 1], rel=1e-6)


def test_a_valley_that_leads_to_infinity_has_no_errors():
    assert np.isnan(downhill.fit((decay()[1] ** 2).sum(), [TIMES, 3 - TIMES - 0.01 * TIMES**2]).covariance).all()


def test_no_error_without_residuals_to_spare():
    fit = downhill.fit((decay()[1] ** 2).sum(), [TIMES[::15], SEEN[::15]])
    assert fit.converged and np.isnan(fit.covariance).all() and "no more residuals" in fit.reasons["k"]


def normal_terms(residuals, scale):
    return T.log(scale) + (residuals / scale) ** 2 / 2


NORMAL = {
    "sum": lambda r, s: (T.log(s) + (r / s) ** 2 / 2).sum(),
    "mean": lambda r, s: -T.mean(-T.log(s) - (r / s) ** 2 / 2),
    "mean inside": lambda r, s: T.log(s) + (r**2).mean() / (2 * s**2),
    "over a number": lambda r, s: (2 * T.log(s) + (r / s) ** 2).sum() / 40 / 2,
    "over twice the rows": lambda r, s: (2 * T.log(s) + (r / s) ** 2).sum() / (2 * r.shape[0]),
    "over twice a number": lambda r, s: (2 * T.log(s) + (r / s) ** 2).sum() / 80,
    "over its weights": lambda r, s: ((kept := y > 0) * (T.log(s) + (r / s) ** 2 / 2)).sum() / kept.sum(),
    "stacked": lambda r, s: T.stack([normal_terms(r, s).mean(), 0 * s]).sum(),
    "running total": lambda r, s: normal_terms(r, s).cumsum()[-1] / y.shape[0],
    "in two parts": lambda r, s: (normal_terms(r, s)[y > 1].sum() + normal_terms(r, s)[y <= 1].sum()) / 40,
    "of a slice": lambda r, s: normal_terms(T.concatenate([r, r[:7]]), s)[:40].sum() / 40,
    "mean times rows": lambda r, s: r.shape[0] * (T.log(s) + (r**2).mean() / (2 * s**2)),
}


@pytest.mark.parametrize(("form", "unit"), [*((form, 1) for form in NORMAL), ("sum", 1e-9), ("sum", 1e12)])
def test_a_likelihood_gets_its_inverse_hessian(form, unit):
    mean, scale = param(0, "mean"), param(unit, "scale")
    fit = downhill.fit(NORMAL[form](y - mean, scale), DRAWN * unit)
    np.testing.assert_allclose(flat(fit.params) / unit, [DRAWN.mean(), DRAWN.std()], rtol=1e-11)
    np.testing.assert_allclose(flat(fit.stderr) / unit, DRAWN.std() / np.sqrt([40, 80]), rtol=1e-8)
    assert "log-likelihood" in fit.assumption
    assert ("mean by 40" in fit.assumption) == (form not in ("sum", "mean times rows"))


WEIGHTED = {
    "over their sum": lambda terms, w: (w * terms).sum() / w.sum(),
    "normalized": lambda terms, w: (w / w.sum() * terms).sum(),
    "inner product": lambda terms, w: T.dot(w, terms) / w.sum(),
    "normalized inner product": lambda terms, w: T.dot(w / w.sum(), terms),
    "with an epsilon": lambda terms, w: (w * terms).sum() / (w.sum() + 1e-8),
    "at least one": lambda terms, w: (w * terms).sum() / T.maximum(w.sum(), 1),
}


@pytest.mark.parametrize("form", WEIGHTED)
def test_a_weighted_mean_is_scaled_up_by_its_weights(form):
    counts = np.arange(40) % 4
    loss = WEIGHTED[form](normal_terms(y - param(0, "mean"), param(1, "scale")), x)
    repeated = SEEN.repeat(counts)
    errors = flat(downhill.fit(loss, [counts, SEEN], likelihood=True).stderr)
    np.testing.assert_allclose(errors, repeated.std() / np.sqrt([60, 120]), rtol=1e-8)


def test_a_divisor_that_is_no_count_makes_no_mean():
    fit = downhill.fit((T.cosh(x - param(0, "centre")) / x.var()).sum(), TIMES)
    assert fit.stderr["centre"] ** -2 == pytest.approx(np.cosh(TIMES - 2).sum() / TIMES.var())


def logistic(design, labels):
    b = param(np.zeros(design.shape[1]), "b")
    odds = T.dot(design, b)
    return (T.log1p(T.exp(odds)) - labels * odds).mean()


def test_logistic_regression_on_years():
    rng = np.random.default_rng(0)
    design = np.c_[np.ones(300), rng.uniform(2000, 2010, 300), 1e-6 * rng.normal(size=300)]
    labels = rng.uniform(size=300) < scipy.special.expit(design @ [-601.5, 0.3, 1e6])
    fit = downhill.fit(logistic(design, labels))
    chances = scipy.special.expit(design @ fit.params["b"])
    inverse = np.linalg.pinv(design * np.sqrt(chances * (1 - chances))[:, None], 1e-15)
    np.testing.assert_allclose(fit.covariance, inverse @ inverse.T, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:newton stalled")
def test_separated_classes_have_no_errors():
    assert np.isnan(downhill.fit(logistic(np.c_[np.ones(40), TIMES], TIMES > 1)).covariance).all()


def test_a_fit_that_stalls_or_is_cut_short_has_no_errors():
    with pytest.warns(RuntimeWarning, match="newton stalled"):
        endless = downhill.fit(param(1) + 0)
    short = downhill.fit((decay()[1] ** 2).sum(), [TIMES, SEEN], max_updates=1)
    for fit, reason in ((endless, "stalled"), (short, "max_updates")):
        assert (fit.converged, fit.stop_reason) == (False, reason)
        assert np.isnan(flat(fit.stderr)).all() and "did NOT converge" in repr(fit)


def test_a_likelihood_leaves_a_saddle():
    w = param([0, 0], "w")
    fit = downhill.fit(T.cosh(w[0] * w[1] - 2) + T.cosh(w[0] - w[1]))
    np.testing.assert_allclose(abs(fit.params["w"]), np.sqrt(2), rtol=1e-9)


def test_subtracted_squares_are_no_least_squares():
    w = param(3, "w")
    fit = downhill.fit(3 * (w - 1) ** 2 - w**2, likelihood=True)
    assert (fit.algo, fit.params["w"], fit.stderr["w"]) == ("newton", pytest.approx(1.5), pytest.approx(0.5))


def test_many_parameters_get_a_covariance_only_when_asked():
    groups, means = np.arange(2002) // 2, param(np.zeros(1001), "means")
    seen = np.random.default_rng(0).normal(size=2002)
    loss = ((means[groups] - seen) ** 2).sum()
    fit = downhill.fit(loss)
    assert (fit.algo, fit.covariance) == ("lm", None) and len(repr(fit)) < 2000
    expected = np.sqrt(seen.reshape(-1, 2).var(axis=1, ddof=1).mean() / 2)
    np.testing.assert_allclose(fit.stderr["means"], expected, rtol=1e-9)
    np.testing.assert_allclose(downhill.fit(loss, covariance=True).covariance.diagonal(), expected**2, rtol=1e-9)


def test_ctrl_c_leaves_the_lowest_point_so_far(monkeypatch):
    (params, residuals), step, path = decay(), Solver.step, []

    def interrupted(solver):
        step(solver)
        path.append(solver.point.x)
        if len(path) == 2:
            raise KeyboardInterrupt
        return True

    monkeypatch.setattr(Solver, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        downhill.fit((residuals**2).sum(), [TIMES, SEEN])
    np.testing.assert_array_equal(values_of(params), path[1])


def test_squares_without_a_jacobian_are_fitted_without_errors():
    class Doubled(module("graph.op").Op):
        itypes = otypes = (T.dvector,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = 2 * inputs[0]

    class WithGradient(Doubled):
        def grad(self, inputs, gradients):
            return [Doubled()(gradients[0])]

    loss = ((WithGradient()(param(1, "level") + 0 * y) - y) ** 2).sum()
    fit = downhill.fit(loss, SEEN, **GRAPH)
    assert (fit.algo, fit.converged, fit.params["level"]) == ("lbfgs", True, pytest.approx(SEEN.mean() / 2))
    assert np.isnan(fit.stderr["level"]) and "no Jacobian for WithGradient" in fit.reasons["level"]


def test_starts_find_the_lowest_minimum():
    rate = param(0.5, "rate")
    loss = ((T.sin(rate * x) - y) ** 2).sum()
    data = [TIMES, np.sin(6 * TIMES) + 0.01 * SEEN]
    assert downhill.fit(loss, data).params["rate"] < 2
    fit = downhill.fit(loss, data, starts=20, bounds={rate: (0, 10)})
    assert rate.get_value() == fit.params["rate"] == pytest.approx(6, abs=0.01)
    assert 1 <= fit.starts_at_minimum < 10
    listed = downhill.fit(loss, data, starts=[{"rate": 1}, {rate: 5.9}, [6.1], np.nan])
    assert listed.params["rate"] == pytest.approx(fit.params["rate"]) and "2 of 4 starts" in repr(listed)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"starts": 0}, "starts must be"),
        ({"starts": [{"z": 1}]}, "names 'z'"),
        ({"starts": [[1, 2]]}, "a value for each"),
        ({"starts": [{"a": [1, 2]}]}, "shape"),
        ({"batch_size": 8}, "full batch"),
        ({"data": downhill.Dataset([TIMES, SEEN])}, "full batch"),
        ({"data": [TIMES, np.where(TIMES > 1, np.nan, SEEN)]}, "'y'.* row 10"),
        ({"data": [TIMES, SEEN[1:]]}, "equally long"),
        ({"algo": "simplex"}, "unknown"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    params, residuals = decay()
    with pytest.raises(ValueError, match=cause):
        downhill.fit((residuals**2).sum(), **{"data": [TIMES, SEEN], **options})
    assert [each.get_value() for each in params] == [1, 1, 1]


@only_pytensor
def test_a_pymc_model_gives_its_mode_on_its_own_scales():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        seen = pm.Data("seen", SEEN.copy())
        mean, scale = pm.Flat("mean"), pm.HalfFlat("scale")
        pm.Deterministic("ratio", mean / scale)
        pm.Normal("y", mean, scale, observed=seen)
        pm.Multinomial("counts", 20, pm.Dirichlet("shares", np.ones(3)), observed=[10, 6, 4])
    fit, ratio, shares = (
        downhill.fit(model, starts=[{"scale": 3}, {}]),
        SEEN.mean() / SEEN.std(),
        np.array([5, 3, 2]) / 10,
    )
    assert list(fit.params) == ["mean", "scale", "shares", "ratio"] and fit.starts_at_minimum == 2
    np.testing.assert_allclose(flat(fit.params), [SEEN.mean(), SEEN.std(), *shares, ratio], rtol=1e-10)
    variances = [*SEEN.var() / [40, 80], *shares * (1 - shares) / 20, (1 + ratio**2 / 2) / 40]
    np.testing.assert_allclose(flat(fit.stderr) ** 2, variances, rtol=1e-6)
    np.testing.assert_allclose(fit.covariance.diagonal(), variances[:-1], rtol=1e-6)
    np.testing.assert_array_equal(seen.get_value(), SEEN)


@only_pytensor
def test_a_pymc_model_that_identifies_only_a_sum():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("total", pm.Flat("a") + pm.HalfFlat("b")), 2, observed=SEEN)
    fit = downhill.fit(model)
    assert list(fit.reasons) == ["a", "b"] and np.isnan(fit.covariance).all()
    assert fit.stderr["total"] == pytest.approx(2 / np.sqrt(40))
    with model:
        pm.Poisson("count", 3)
    with pytest.raises(ValueError, match=r"\['count'\] are discrete"):
        downhill.fit(model)


@only_pytensor
def test_a_pymc_mode_at_the_end_of_a_range_leaves_the_other_errors():
    pm, named = pytest.importorskip("pymc"), pytest.importorskip("pymc.dims")
    with pm.Model(coords={"row": range(40)}) as model:
        mean = named.Flat("level") + named.HalfFlat("slope") * named.Data("times", TIMES, dims=("row",))
        named.Normal("y", mean, 2, observed=named.as_xtensor(SEEN, dims=("row",)))
    fit = downhill.fit(model)
    assert fit.converged and fit.reasons == {"slope": "it has run off to the end of its range"}
    assert (fit.params["level"], fit.stderr["level"]) == pytest.approx((SEEN.mean(), 2 / np.sqrt(40)))
