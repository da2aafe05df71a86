"""Levenberg-Marquardt: the residuals that it finds, and its verdicts."""

from functools import partial

import dask.array
import numpy as np
import pytest
import scipy.optimize
from support import NATIVE, by_library, param, regression, rosenbrock_path, values_of

import downhill
from downhill.symbolic import tensor as T
from downhill.symbolic.analysis.squares import squares_in

RNG = np.random.default_rng(0)
X = RNG.normal(size=(5, 3))
PICKS = np.array([2, 0, 0, 1])


def lm(loss, data=None, params=None, monitors=(), **options):
    optimizer = downhill.build("lm", loss, params, monitors=monitors)
    optimizer.minimize(data, **{**NATIVE, **options})
    return optimizer


def decay(start=(1, 1, 0), rows=40):
    b, x, y, times = param(start, "b"), T.dvector("x"), T.dvector("y"), np.linspace(0, 4, rows)
    seen = 2.5 * np.exp(-1.3 * times) + 0.5 + np.random.default_rng(1).normal(0, 0.05, rows)
    return b, b[0] * T.exp(-b[1] * x) + b[2] - y, [times, seen]


def by_scipy(data, **options):
    def residuals(b):
        return b[0] * np.exp(-b[1] * data[0]) + b[2] - data[1]

    b = scipy.optimize.least_squares(residuals, [1, 1, 0.2], "cs", xtol=1e-15, ftol=None, gtol=None, **options).x
    for _ in range(0 if options else 10):  # It stops where the loss is flat to rounding; Gauss-Newton steps go on.
        jacobian = np.transpose([residuals(b + 1e-30j * unit).imag for unit in np.eye(3)]) / 1e-30
        b = b - np.linalg.lstsq(jacobian, residuals(b), rcond=None)[0]
    return b


SQUARES = {
    "mean": lambda r, w: T.square(r).mean() / 2 + 7,
    "product": lambda r, w: (X[:, 0] ** 2 * r * r).sum(),
    "written twice": lambda r, w: ((r - 1) * (r - 1)).sum(),
    "inner product": lambda r, w: T.dot(r, r) + T.dot(abs(X[:, 1]), r**2),
    "norm": lambda r, w: r.norm(2) ** 2 + (abs(w) ** 2).sum(),
    "penalty": lambda r, w: (r**2).mean() + 0.1 * (w[1:] ** 2).sum() + w[0] ** 2,
    "negated twice": lambda r, w: -(3 - 0.5 * r**2).sum(),
    "picked": lambda r, w: (r**2)[PICKS].sum() + T.switch(X[:, 0] > 0, r**2, 0).sum(),
    "ratio": lambda r, w: (r**2 / (r + 9) ** 2).sum(),
    "broadcast": lambda r, w: (w**2 * abs(X)).mean(axis=0).sum(),
}


@pytest.mark.parametrize("name", SQUARES)
def test_squares_add_up_to_the_loss(name):
    w = T.dvector("w")
    loss = SQUARES[name](T.dot(X, w) - 1, w)
    total = sum((weight * residual**2).sum() for weight, residual, _ in squares_in(loss, [w]).terms)
    rests = [by_library([loss - total], {w: RNG.normal(size=3)}, False)[0] for _ in range(2)]
    np.testing.assert_allclose(rests, {"mean": 7, "negated twice": -15}.get(name, 0), atol=1e-12)


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (lambda r, b: (r**2).sum() + abs(b).sum(), r"term abs\('b'\) is no square"),
        (lambda r, b: T.sqrt(r**2 + 1).mean(), r"term sqrt\("),
        (lambda r, b: -T.log((r**2).sum()), "40 of its squares are subtracted"),
        (lambda r, b: (r**3).sum(), r"term pow\(.*3\)"),
        (lambda r, b: (r**2 / (1 + r**4)).sum(), "term true_?div"),
        (lambda r, b: (r**2).sum() - (b**2).sum(), "3 of its squares are subtracted"),
    ],
)
def test_another_loss_is_refused_by_its_term(other, named):
    b, residuals, data = decay()
    with pytest.raises(ValueError, match=f"lm needs a sum of squares.*{named}"):
        lm(other(residuals, b), data)
    assert list(b.get_value()) == [1, 1, 0]


def test_each_epoch_is_an_iteration_and_the_end_has_all_digits(on):
    (b, residuals, data), path = decay(), []
    options = {"monitors": {"worst": abs(residuals).max()}, "callback": lambda _: path.append(b.get_value()), **on}
    optimizer = lm((residuals**2).mean(), data, **options)
    assert (optimizer.stop_reason, optimizer.epoch) == ("converged", len(path))
    assert (np.diff(optimizer.history.train["loss"]) < 0).all()
    assert optimizer.history.train["worst"][0] == pytest.approx(abs(np.exp(-data[0]) - data[1]).max())
    np.testing.assert_allclose(b.get_value(), by_scipy(data), rtol=1e-9)


def test_iterations_do_not_depend_on_units():
    path = partial(rosenbrock_path, lm, max_updates=5)
    np.testing.assert_allclose(path(np.array([1e-40, 3, 1e25]), 1e-70), path(np.ones(3), 1.0), rtol=1e-9)


@pytest.mark.parametrize("high", [[2, np.inf, np.inf], [2, 1.1, 0.3], [9, 9, 9]])
def test_bounds(high):
    b, residuals, data = decay()
    assert lm((residuals**2).sum(), data, bounds={b: (0, high)}).stop_reason == "converged"
    np.testing.assert_allclose(b.get_value(), by_scipy(data, bounds=(0, high)), rtol=1e-7)


def test_dask_data_gives_the_same():
    params, loss, data = regression(rows=100)
    lm(loss, [dask.array.from_array(each, 30) for each in data])
    exact = np.linalg.lstsq(np.c_[data[0], np.ones(100)], data[1], rcond=None)[0]
    np.testing.assert_allclose(values_of(params), exact, rtol=1e-11)


def test_missing_values_and_a_power_of_zero():
    b, x, y, doses = param([1, 1], "b"), T.dvector("x"), T.dvector("y"), np.arange(8.0)
    seen = np.where(doses == 3, np.nan, 1 / (1 + (doses / 2.5) ** 0.7))
    lm(T.switch(T.isnan(y), 0, (1 / (1 + (x / b[0]) ** b[1]) - y) ** 2).sum(), [doses, seen])
    np.testing.assert_allclose(b.get_value(), [2.5, 0.7], rtol=1e-12)


@pytest.mark.parametrize("start", [[1, 1, 1, 1], [0, 0, 0, 0]])
def test_a_symmetric_start_does_not_end_on_a_saddle(start):
    b, times = param(start), np.linspace(0, 4, 30)
    seen = 2 * np.exp(-3 * times) + np.exp(-0.4 * times)
    lm(((b[0] * T.exp(-b[1] * times) + b[2] * T.exp(-b[3] * times) - seen) ** 2).sum())
    np.testing.assert_allclose(np.sort(b.get_value()), [0.4, 1, 2, 3], rtol=1e-9)


def test_a_minimum_that_only_the_curvature_of_the_residuals_makes():
    w = param([3.0, 1.0])
    assert lm((w[0] ** 2 + 1) ** 2 + (w[1] - 2) ** 2).stop_reason == "converged"
    np.testing.assert_allclose(w.get_value(), [0, 2], atol=1e-7)


def test_a_minimum_on_a_kink_is_reached():
    w = param(3.3)
    assert lm((abs(w - 1) + 1) ** 2).stop_reason == "converged" and w.get_value() == 1


def test_a_plateau_is_not_called_converged():
    with pytest.warns(RuntimeWarning, match="lm stalled"):
        assert lm((T.exp(-(param(3.3) ** 2) * 1e4) - 1) ** 2).stop_reason == "stalled"


def test_too_many_weights_are_refused():
    with pytest.raises(ValueError, match="up to 5,000 values"):
        lm((param(np.ones(5001)).cumsum() ** 2).sum())
