"""What a run keeps when a step leaves the domain of the loss, or when no validation improves."""

import warnings

import numpy as np
import pytest
from support import NATIVE, bowl, param, regression, values_of

import downhill
from downhill.symbolic import scan, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in")  # NumPy, under the graph engine.

DATA = np.random.default_rng(0).normal(1, 0.001, 320)
RATE = 0.002


def gaussian(is_checked=False):
    y, mean, variance = T.dvector("y"), param(0.96, "mean"), param(0.05, "variance")
    used = variance
    if is_checked:
        check = module("raise_op").CheckAndRaise(type("ParameterValueError", (ValueError,), {}), "variance > 0")
        used = check(variance, variance > 0)
    return [mean, variance], (T.log(used) + (y - mean) ** 2 / used).mean() / 2


def adam_by_hand(batches):
    """The last parameters with a positive variance, and the number of the update that leaves them."""
    w, first, second, betas = np.array([0.96, 0.05]), 0, 0, 2 ** (-1 / np.array([7, 69]))
    for count in range(1, 1000):
        r = batches[(count - 1) % len(batches)][0] - w[0]
        gradient = np.array([-r.mean() / w[1], (1 / w[1] - (r**2).mean() / w[1] ** 2) / 2])
        first, second = betas[0] * first + (1 - betas[0]) * gradient, betas[1] * second + (1 - betas[1]) * gradient**2
        new = w - RATE * first / (1 - betas[0] ** count) / (np.sqrt(second / (1 - betas[1] ** count)) + 1e-8)
        if new[1] <= 0:
            return w, count
        w = new


def in_batches(size):
    return [[DATA[start : start + size]] for start in range(0, len(DATA), size)]


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (32, {}),
        (32, {"keep": "last"}),
        (32, {"valid_loss": True}),
        (320, {"validate_every": 1000}),
        (320, {"validate_every": 1000, "callback": lambda _: None}),
    ],
)
def test_the_last_parameters_with_a_finite_loss_are_kept(size, options, on):
    params, loss = gaussian()
    options = options | {"valid_loss": (params[0] - 1) ** 2 + params[1]} if "valid_loss" in options else options
    with pytest.warns(RuntimeWarning, match=r"log\(-.*so the last finite parameters are kept"):
        downhill.Adam(loss).minimize(in_batches(size), learning_rate=RATE, **options, **on)
    np.testing.assert_allclose(values_of(params), adam_by_hand(in_batches(size))[0], rtol=1e-8)


def test_a_failed_parameter_check_goes_back_too(on):
    params, loss = gaussian(is_checked=True)
    with pytest.warns(RuntimeWarning, match="parameter check failed.*last finite parameters are kept"):
        downhill.Adam(loss).minimize(in_batches(32), learning_rate=RATE, **on)
    np.testing.assert_allclose(values_of(params), adam_by_hand(in_batches(32))[0], rtol=1e-8)


def test_a_run_whose_very_last_update_leaves_the_domain(on, tmp_path):
    expected, count = adam_by_hand([[DATA]])
    options = {"learning_rate": RATE, "validate_every": 1000, "checkpoint": tmp_path / "run.npz", "resume": True, **on}
    params, loss = gaussian()
    downhill.Adam(loss).minimize([[DATA]], max_updates=count, **options)
    np.testing.assert_allclose(values_of(params), expected, rtol=1e-8)
    params, loss = gaussian()
    with pytest.warns(RuntimeWarning, match="last finite parameters are kept"):
        downhill.Adam(loss).minimize([[DATA]], **options)
    np.testing.assert_allclose(values_of(params), expected, rtol=1e-8)


def test_the_last_finite_parameters_are_kept_only_if_best(on):
    w = param(1)
    with pytest.warns(RuntimeWarning, match="best parameters are restored"):
        downhill.SGD(T.sqrt(w)).minimize(learning_rate=0.25, valid_loss=(w - 0.9) ** 2, **on)
    assert w.get_value() == 1


def test_an_earlier_run_and_a_start_beyond_the_bounds_are_forgotten():
    w = param(1)
    optimizer = downhill.SGD(T.sqrt(w))
    optimizer.minimize(learning_rate=0.25, max_updates=3, valid_loss=(near := (w - 0.7) ** 2), **NATIVE)
    for start, bounds in [(-1, None), (0.7, {w: (-3, -1)})]:
        w.set_value(start)
        with pytest.warns(RuntimeWarning, match="no step had been taken"):
            optimizer.minimize(learning_rate=0.25, valid_loss=near, bounds=bounds, **NATIVE)
        assert w.get_value() == -1


def test_a_variance_that_fails_for_one_row_long_before_its_batch(on):
    x, slope = T.dvector("x"), param(0, "slope")
    batches = [[np.ones(4)]] * 30 + [[np.array([2.0])]]
    with pytest.warns(RuntimeWarning, match="between the best and the last are kept"):
        _, valid = downhill.SGD(T.sqrt(1 + slope * x).mean()).minimize(batches, learning_rate=0.03, **on)
    assert -0.5 < slope.get_value() < -0.35
    assert valid["loss"] == pytest.approx(np.sqrt(1 + slope.get_value() * np.r_[np.ones(120), 2]).mean())


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda w, x: (T.tanh(x * w) ** 2 + abs(w) / x + T.log(x) * T.maximum(w, 0)).mean(), False),
        (lambda w, x: -T.log(softmax(x * w, 0))[0] + T.log(1 + T.exp(w)).sum(), False),
        (lambda w, x: scan(lambda each, s: T.tanh(s * each), x, w)[0].sum(), False),
        (lambda w, x: scan(lambda each, s: T.log(s * each), x, w)[0].sum(), True),
        (lambda w, x: (x / w).sum(), True),
        (lambda w, x: (w**1.5).sum(), True),
        (lambda w, x: T.exp(w * x).sum(), True),
        (lambda w, x: T.gammaln(w).sum(), True),
    ],
)
def test_only_a_loss_with_a_bounded_domain_pays_for_copies(formula, expected):
    optimizer = downhill.SGD(formula(param([1, 2]), T.dvector()))
    assert optimizer._objective.prepared().has_bounded_domain == expected


@pytest.mark.parametrize(("algo", "epochs"), [("adam", 3), ("sgd", 1), ("irprop+", 30)])
def test_a_start_that_is_restored_though_training_improved_is_a_warning(algo, epochs, on):
    params, loss, (x, y) = regression(640)
    before = values_of(params)
    with pytest.warns(UserWarning, match=r"training loss fell from .* keep='last'"):
        downhill.minimize(loss, [x, y], [x, -y], algo=algo, learning_rate=0.02, max_updates=epochs, rng=0, **on)
    np.testing.assert_array_equal(values_of(params), before)


def test_no_such_warning_without_cause():
    _, loss, (x, y) = regression(200)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        downhill.minimize(loss, [x, y], algo="lbfgs", **NATIVE)
        for seed in range(5):  # At the minimum, where training only adds noise.
            downhill.minimize(loss, [x, y], algo="adam", learning_rate=0.03, rng=seed, **NATIVE)
        downhill.minimize(bowl()[1], algo="sgd", learning_rate=1.5, max_updates=5, **NATIVE)
        downhill.minimize(loss + 0, [x, -y], [x, y], learning_rate=0.01, keep="last", **NATIVE)
