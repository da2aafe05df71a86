"""Constraints in ``fit`` and ``minimize``: their minima, their standard errors and their refusals."""

import itertools
import os
import re
import runpy

import numpy as np
import pytest
import scipy.optimize
from support import FIRST_ORDER, GRAPH, ROOT, only_pytensor, param

import downhill
from downhill.fitting.active_set import AS_GIVEN
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

pytestmark = pytest.mark.filterwarnings("error")
SEEDS = int(os.environ.get("DOWNHILL_TEST_SEEDS", 12))
x, y = T.dmatrix("x"), T.dvector("y")
RNG = np.random.default_rng(0)
X = np.c_[np.ones(100), RNG.normal(size=(100, 2))]
Y = X @ [1, 2, -1] + RNG.normal(0, 0.3, 100)


@pytest.mark.parametrize("number", [33, 46, 61])
def test_problems_of_hock_and_schittkowski_in_any_units(number):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "hock_schittkowski.py"))
    problem = benchmark["Rescaled"](benchmark["CASES"][number])
    for seed in range(3):
        found, converged, _ = problem.by_downhill(seed)
        assert converged and problem.is_right(found)


def by_enumeration(root, slope, rows, limits):
    """The least of a convex quadratic over the solutions for each set of rows that can be active."""
    count, losses = len(slope), []
    for size in range(count + 1):
        for chosen in map(list, itertools.combinations(range(len(rows)), size)):
            system = np.block([[root.T @ root, rows[chosen].T], [rows[chosen], np.zeros((size, size))]])
            z = np.linalg.lstsq(system, np.r_[-slope, limits[chosen]], rcond=None)[0][:count]
            if (rows @ z <= limits + 1e-10).all():
                losses.append(slope @ z + np.square(root @ z).sum() / 2)
    return min(losses)


def test_generated_programs_with_degenerate_and_redundant_rows():
    w, root, slope, rows, limits = (shared(np.zeros(shape)) for shape in (3, (3, 3), 3, (9, 3), 9))
    loss, constraints = slope @ w + ((root @ w) ** 2).sum() / 2, [rows @ w <= limits]
    for seed in [*range(SEEDS), 340]:  # The last is feasible only to the rounding of a long first step.
        rng = np.random.default_rng(seed)
        matrix, corner = np.round(2 * rng.normal(size=(9, 3))), np.round(3 * rng.normal(size=3))
        matrix[1], matrix[2] = 2 * matrix[0], -matrix[0] if seed % 3 == 0 else matrix[2]
        ends = matrix @ corner + rng.integers(0, 2, 9) * (np.arange(9) > 2)
        square = rng.normal(size=(3, 3)) * (np.arange(3) < seed % 4)[:, None]
        pull = -rng.uniform(size=9) * rng.integers(0, 2, 9) @ matrix + rng.normal(size=3) @ square  # It is bounded.
        units, sizes, size = (10 ** rng.uniform(-8, 8, shape) for shape in (3, 9, ()))
        values = [square / units * size**0.5, pull / units * size, matrix / units * sizes[:, None], ends * sizes]
        for variable, value in zip([root, slope, rows, limits, w], [*values, rng.normal(size=3) * units * (seed % 5)]):
            variable.set_value(value)
        fit = downhill.fit(loss, params=[w], constraints=constraints, covariance=False)
        assert fit.converged and (matrix @ (w.get_value() / units) <= ends + 1e-11).all()
        assert fit.loss / size == pytest.approx(by_enumeration(square, pull, matrix, ends), rel=1e-8, abs=1e-8)


def test_a_curve_stays_above_zero_on_thousands_of_rows():
    times, w = np.linspace(0, 1, 5000), param(np.zeros(6), "w")
    powers, seen = np.vander(times, 6), np.sin(9 * times) + 0.4
    fit = downhill.fit(((x @ w - y) ** 2).sum(), [powers, seen], constraints=[x @ w >= 0])
    curve = powers @ fit.params["w"]
    assert fit.converged and fit.algo == "lm" and curve.min() > -1e-12
    assert scipy.optimize.nnls(powers[curve < 1e-12].T, powers.T @ (curve - seen))[1] < 1e-8


def test_a_cubic_in_calendar_years_keeps_its_digits():
    times, w, fits = np.linspace(-1, 1, 80), param(np.zeros(4), "w"), []
    loss, constraints = ((x @ w - y) ** 2).sum(), [T.eq((x @ w)[0], 0)]
    for each in (times, 2000 + 10 * times):
        w.set_value(np.zeros(4))
        fits.append(downhill.fit(loss, [np.vander(each, 4), np.sin(4 * times)], constraints=constraints))
    assert fits[1].converged and fits[1].loss == pytest.approx(fits[0].loss, rel=1e-6)
    assert 1000 * fits[1].stderr["w"][0] == pytest.approx(fits[0].stderr["w"][0], rel=1e-5)


@pytest.mark.parametrize(("year", "least_converged"), [(2000, 20), (4000, 15), (10_000, 10)])
def test_a_fit_that_loses_its_digits_is_not_called_converged(year, least_converged, recwarn):
    w, converged = param(np.zeros(4), "w"), 0
    loss, constraints = ((x @ w - y) ** 2).sum(), [T.eq((x @ w)[0], 0)]
    for rows in range(61, 81):
        times = np.linspace(-1, 1, rows)
        (least,) = np.linalg.lstsq(np.vander(times + 1, 4)[:, :3], np.sin(4 * times), rcond=None)[1]
        w.set_value(np.zeros(4))
        fit = downhill.fit(loss, [np.vander(year + 10 * times, 4), np.sin(4 * times)], constraints=constraints)
        converged += fit.converged
        # The terms of the cubic, and so the rounding of the loss, grow with the cube of the year.
        assert not fit.converged or fit.loss == pytest.approx(least, rel=3e-5 * (year / 2000) ** 3)
    assert converged >= least_converged
    assert any("stalled" in str(each.message) for each in recwarn) == (converged < 20)


@pytest.mark.parametrize("algo", ["newton", "lm", "lbfgs"])
def test_minimize_keeps_every_epoch_feasible_from_an_infeasible_start(algo):
    p, seen = param([5, -3, 2]), []
    optimizer = downhill.build(algo, ((p - np.array([0.9, 0.8, -0.5])) ** 2).sum())
    options = {"bounds": {p: (0, 0.52)}, "callback": lambda _: seen.append(p.get_value()), "verbose": 0}
    optimizer.minimize(constraints=[T.eq(p.sum(), 1), p @ p <= 0.9], **options)
    assert optimizer.stop_reason == "converged"
    np.testing.assert_allclose(p.get_value(), [0.52, 0.48, 0], rtol=1e-13)
    np.testing.assert_allclose(np.sum([*seen, p.get_value()], axis=1), 1, rtol=1e-13)


def test_variables_and_inputs_that_only_the_constraints_have():
    w, worst = param(np.zeros(3), "w"), param(0, "worst")
    downhill.minimize(worst + 0, [X, Y], algo="newton", constraints=abs(x @ w - y).max() <= worst, **GRAPH)
    ones = np.ones((100, 1))
    found = scipy.optimize.linprog([0, 0, 0, 1], np.block([[X, -ones], [-X, -ones]]), np.r_[Y, -Y], bounds=(None, None))
    np.testing.assert_allclose([*w.get_value(), worst.get_value()], found.x, rtol=1e-9)


def test_a_ball_in_the_first_norm_gives_exact_zeros():
    w = param([1, 1, 1, 1], "w")
    fit = downhill.fit(((w - np.array([3, -2, 0.5, 0])) ** 2).sum(), constraints=[w.norm(1) <= 2])
    np.testing.assert_allclose(fit.params["w"], [1.5, -0.5, 0, 0], rtol=1e-13, atol=0)
    assert fit.converged


def test_a_start_without_slopes_and_a_saddle_are_left():
    w, matrix = param(np.zeros(3), "w"), np.diag([3.0, 2, 1])
    loss, constraints = w @ matrix @ w, [T.eq(w @ w, 1)]
    for start in ([0, 0, 0], [1, 0, 0], [0, 5, 0]):
        w.set_value(np.array(start, float))
        fit = downhill.fit(loss, constraints=constraints, covariance=False)
        assert fit.converged and fit.loss == pytest.approx(1, rel=1e-12)


def test_a_loss_that_is_finite_only_inside():
    p, counts = param([0, 0, 0], "p"), np.array([20, 30, 150])
    loss, constraints, shares = -(counts * T.log(p)).sum(), [T.eq(p.sum(), 1), p >= 0], counts / 200
    for start in ([0, 0, 0], [-1, 3, 0.2], [9, 0.01, 5]):
        p.set_value(np.array(start, float))
        fit = downhill.fit(loss, constraints=constraints, likelihood=True)
        np.testing.assert_allclose(fit.params["p"], shares, rtol=1e-12)
        np.testing.assert_allclose(fit.covariance, (np.diag(shares) - np.outer(shares, shares)) / 200, rtol=1e-9)


# Standard errors.


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (T.square, {}),
        (T.square, {"robust": True, "callback": lambda _: None}),
        (lambda r: r**2 / 0.18, {"likelihood": True}),
        (T.cosh, {}),
    ],
    ids=["classical", "sandwich", "likelihood", "judged"],
)
def test_errors_are_those_of_the_model_with_the_constraint_solved(form, options):
    w, level, angle = param([0, 1, 1], "w"), param(0, "level"), param(-0.4, "angle")
    fit = downhill.fit(form(x @ w - y).sum(), [X, Y], constraints=[w[1:] @ w[1:] <= 4, w[0] <= 9], **options)
    solved = downhill.fit(form(x @ T.stack([level, 2 * T.cos(angle), 2 * T.sin(angle)]) - y).sum(), [X, Y], **options)
    slopes = np.array([[1, 0], [0, -fit.params["w"][2]], [0, fit.params["w"][1]]])
    assert fit.loss == pytest.approx(solved.loss, rel=1e-12) and fit.assumption == f"{solved.assumption} {AS_GIVEN}"
    np.testing.assert_allclose(fit.covariance, slopes @ solved.covariance @ slopes.T, rtol=1e-6)


def test_what_the_constraints_fix_has_no_error_and_idle_ones_change_nothing():
    w = param(np.zeros(3), "w")
    loss = ((x @ w - y) ** 2).sum()
    free, idle = downhill.fit(loss, [X, Y]), downhill.fit(loss, [X, Y], constraints=[w <= 5])
    np.testing.assert_allclose(idle.covariance, free.covariance, rtol=1e-10)
    fit = downhill.fit(loss, [X, Y], constraints=[w <= 1.5])
    assert fit.reasons == {"w[1]": "the constraints fix it"} and fit.params["w"][1] == 1.5
    variances = fit.loss / 98 * np.linalg.inv(X[:, ::2].T @ X[:, ::2]).diagonal()
    np.testing.assert_allclose(fit.stderr["w"][::2] ** 2, variances, rtol=1e-10)


@only_pytensor
def test_a_pymc_model_is_constrained_through_its_variables():
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        a, b = pm.Normal("a", 3, 1), pm.HalfFlat("b")
        pm.Normal("y", b, 1, observed=2.0)
    fit = downhill.fit(model, constraints=[a + b <= 3])
    np.testing.assert_allclose([*fit.params.values(), *fit.stderr.values()], [2, 1, 0.5**0.5, 0.5**0.5], rtol=1e-6)


def test_profile_intervals_keep_to_the_constraints():
    w = param(np.zeros(3), "w")
    loss, constraints = ((x @ w - y) ** 2).sum(), [T.eq(w.sum(), 1)]
    wald, profile = (
        downhill.fit(loss, [X, Y], constraints=constraints, **more) for more in ({}, {"intervals": "profile"})
    )
    np.testing.assert_allclose(profile.intervals["w"], wald.intervals["w"], rtol=1e-6)


# Refusals.


def test_infeasible_constraints_are_named_and_nothing_changes():
    a, b = param(3, "a"), param(4, "b")
    loss, budget = a**2 + b**2, a + b <= 1
    budget.name = "budget"
    for constraints, bounds, message in [
        (
            [a <= 9, budget],
            {a: (1, None), b: (1, None)},
            r"no point is feasible.*\[1\] \('budget'\) fails by 1, .*bounds",
        ),
        ([a >= 2, b <= 7, a <= 1], None, r"no point is feasible(?!.*\[1\])(?=.*\[0\]).*\[2\]"),
        ([a <= 9, a**2 + b**2 <= -1], None, r"no feasible point was found.*constraints\[1\] fails by 1;"),
    ]:
        with pytest.raises(ValueError, match=message):
            downhill.fit(loss, constraints=constraints, bounds=bounds)
        assert (a.get_value(), b.get_value()) == (3, 4)


@pytest.mark.parametrize("algo", FIRST_ORDER)
def test_first_order_algorithms_refuse_constraints(algo):
    a = param(3)
    for call in (downhill.minimize, downhill.fit):
        with pytest.raises(ValueError, match=f"^{re.escape(algo)} cannot keep to constraints"):
            call(a**2, algo=algo, constraints=[a <= 1])
    assert a.get_value() == 3


def test_what_is_no_constraint_is_refused():
    a, limit = param(3, "a"), param(1, "limit")
    for constraints, kind, message in [
        ([a <= 1, a == 1], TypeError, r"constraints\[1\] is Python's False.*tensor.eq"),
        ([a - 1], TypeError, "must be a comparison"),
        ([(a < 0) | (a > 1)], TypeError, "must be a comparison"),
        ([T.neq(a, 1)], TypeError, "must be a comparison"),
        ({"type": "eq"}, TypeError, "not dict"),
        ([T.constant(1) <= 2], ValueError, "does not depend on any of the parameters"),
        ([a <= limit], ValueError, r"\[limit\] are only limits.*params="),
        ([T.log(-a) <= 1], ValueError, r"constraints\[0\] is not finite at the start"),
    ]:
        with pytest.raises(kind, match=message):
            downhill.fit(a**2, constraints=constraints)
    assert downhill.fit((a - 2) ** 2, constraints=(a > 0) & (a <= limit), params=[a]).params["a"] == 1
