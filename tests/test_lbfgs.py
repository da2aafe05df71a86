"""L-BFGS: its answers, its verdicts, and that neither depends on units."""

from functools import partial

import numpy as np
import pytest
import scipy.optimize
import threadpoolctl
from support import NATIVE, bowl, param, regression, rosenbrock_path, values_of

import downhill
from downhill.symbolic import tensor as T
from downhill.theano.random_streams import RandomStreams
from downhill.training.checkpoint import CheckpointFile


def rosenbrock():
    w = param([-1.2, 1, 0.5])
    return w, (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def fit(loss, data=None, **options):
    optimizer = downhill.LBFGS(loss, params=options.pop("params", None))
    optimizer.minimize(data, **{**NATIVE, **options})
    return optimizer


def test_each_epoch_is_an_iteration_that_lowers_the_loss(on):
    (w, loss), path = rosenbrock(), [[-1.2, 1, 0.5]]
    optimizer = fit(loss, callback=lambda _: path.append(w.get_value()), **on)
    assert (optimizer.stop_reason, optimizer.epoch) == ("converged", len(path) - 1)
    losses = optimizer.history.train["loss"]
    np.testing.assert_allclose(losses[:20], [scipy.optimize.rosen(x) for x in path[:20]])
    assert (np.diff(losses) < 0).all()
    np.testing.assert_allclose(w.get_value(), 1, rtol=1e-10)


def test_iterations_do_not_depend_on_units():
    path = partial(rosenbrock_path, fit, max_updates=30)
    np.testing.assert_array_equal(path(2.0 ** np.array([-40, 3, 25]), 2.0**-70), path(np.ones(3), 1.0))


@pytest.mark.parametrize("weights", [3, 20, 60])
@pytest.mark.parametrize(
    ("dtype", "x_unit", "y_unit", "start"),
    [
        ("float64", 1e-3, 1e-3, 0),
        ("float64", 1e20, 1e-20, 0),
        ("float64", "mixed", 1, 0),
        ("float64", "mixed", 1e9, 1),
        ("float64", 1, 1, 1e30),
        ("float32", 1, 1e9, 0),
        ("float32", 1, 1e-9, 0),
    ],
)
def test_linear_fit_in_any_units(dtype, x_unit, y_unit, start, weights):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, weights))
    targets = features @ rng.normal(size=weights) + rng.normal(0, 0.1, 200)
    x_unit = 10.0 ** rng.integers(-6, 7, weights) if x_unit == "mixed" else x_unit
    x, y, w = T.matrix(dtype=dtype), T.vector(dtype=dtype), param(np.full(weights, start), dtype=dtype)
    assert fit(((x @ w - y) ** 2).mean(), [features * x_unit, targets * y_unit]).stop_reason == "converged"
    expected = np.linalg.lstsq(features, targets, rcond=None)[0]
    np.testing.assert_allclose(w.get_value() * x_unit / y_unit, expected, atol=1e-7 if dtype == "float64" else 3e-4)


def test_narrow_curved_valley(on):
    x, b = np.linspace(50, 125, 16), param([0.02, 4000, 250])
    optimizer = fit(((b[0] * T.exp(b[1] / (x + b[2])) - 0.0056 * np.exp(6181 / (x + 345))) ** 2).sum(), **on)
    assert optimizer.stop_reason == "converged"
    np.testing.assert_allclose(b.get_value(), [0.0056, 6181, 345], rtol=1e-8)


def bump(x, place, width):
    return np.e ** -(((x - place) / width) ** 2)


TIMES = 1.7e9 + np.linspace(-3e4, 3e4, 50)
MINIMA = {
    "zero at zero": ([5, 3], lambda w: (w**4).sum(), [0, 0]),
    "a loss that cancels": ([3.3, 0.2], lambda w: (w**2 - 2 * w + 1).sum(), [1, 1]),
    "a loss that starts at zero": ([0, 0], lambda w: (w**2 - 2e7 * w).sum(), [1e7, 1e7]),
    "a jump in the curvature": ([5, 3], lambda w: (T.maximum(w - 1, 0) ** 2 + (w - 1) ** 2).sum() + 1, [1, 1]),
    "a norm from zero": ([0, 0], lambda w: ((w - np.array([3, 4])) ** 2).sum() + 2 * w.norm(2), [2.4, 3.2]),
    "a date": (
        [1.7e9 + 3e3, 2e4],
        lambda w: ((bump(TIMES, w[0], w[1]) - bump(TIMES, 1.7e9, 1e4)) ** 2).sum(),
        [1.7e9, 1e4],
    ),
}


@pytest.mark.parametrize("name", MINIMA)
def test_awkward_minimum_is_recognized(name):
    start, loss_of, expected = MINIMA[name]
    w = param(start)
    assert fit(loss_of(w)).stop_reason == "converged"
    np.testing.assert_allclose(w.get_value(), expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("weights", [2, 50])
def test_a_minimum_on_kinks_is_reached(weights, dtype):
    w = param(np.zeros(weights), dtype=dtype)
    assert fit(((w[::2] - 1) ** 2).sum() + 10 * T.maximum(w[1::2], -w[1::2]).sum()).stop_reason == "converged"
    np.testing.assert_allclose(w.get_value(), np.tile([1, 0], weights // 2), rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("loss_of", "advice"),
    [
        (lambda w: 1 + T.exp(-w), "no minimum"),
        (T.sqrt, "not finite"),
        (lambda w: (w - RandomStreams(0).normal()) ** 2, "noise"),
    ],
    ids=["plateau", "edge", "noise"],
)
def test_end_that_is_no_minimum_stalls(loss_of, advice):
    with pytest.warns(RuntimeWarning, match=f"stalled.*{advice}"):
        assert fit(loss_of(param(1))).stop_reason == "stalled"


def test_weights_without_effect_stay_small():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 8)), rng.normal(size=50)
    w, bias, v = param(rng.normal(0, 0.3, (8, 5))), param(np.zeros(5)), param(rng.normal(0, 0.3, 5))
    hidden = x @ w + bias
    loss = ((T.tanh(hidden - hidden.mean(axis=0)) @ v - y) ** 2).mean() + 0.01 * ((w**2).sum() + (v**2).sum())
    assert fit(loss).stop_reason == "converged"
    assert abs(bias.get_value()).max() < 1e-6


@pytest.mark.parametrize("weights", [3, 40])
def test_bounds_that_hold_some_weights(weights):
    rng = np.random.default_rng(1)
    x, y, w = rng.normal(size=(80, weights)) + 1, rng.normal(size=80), param(np.ones(weights))
    assert fit(((x @ w - y) ** 2).sum(), bounds={w: (0, None)}).stop_reason == "converged"
    expected = scipy.optimize.nnls(x, y)[0]
    np.testing.assert_allclose(w.get_value(), expected, atol=1e-7)
    assert (w.get_value() == 0).tolist() == (expected == 0).tolist()


@pytest.mark.parametrize("option", [{"lbfgs_ftol": 1e-3}, {"lbfgs_gtol": 0.1}], ids=str)
def test_tolerances_stop_sooner(option):
    early, full = fit(rosenbrock()[1] + 1, **option), fit(rosenbrock()[1] + 1)
    assert early.stop_reason == "converged"
    assert early.epoch < full.epoch
    assert early.f_eval()[0] < 1.01


def test_callback_may_move_the_parameters():
    w = param(2)
    fit((w**2 - 1) ** 2, callback=lambda optimizer: optimizer.epoch == 2 and w.set_value(-3.0))
    assert w.get_value() == pytest.approx(-1)


def test_save_within_a_line_search_holds_no_trial(tmp_path):
    w, x, path, saved = param(1), T.dscalar(), tmp_path / "run.npz", set()

    def batch():
        if path.exists():
            saved.add(float(CheckpointFile(path, True).read()["params"][0]))
        return [np.array(3.0)]

    accepted = {1.0}
    options = {"train_batches": 1, "valid_batches": 1, "checkpoint": path, "checkpoint_every": 1e-9}
    fit((w - x) ** 4 + 1, batch, callback=lambda _: accepted.add(float(w.get_value())), max_updates=5, **options)
    assert len(saved) > 2
    assert saved <= accepted


def test_small_problem_uses_one_thread_of_blas():
    def threads():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    seen = []
    with threadpoolctl.threadpool_limits(2, "blas"):
        fit(bowl()[1], callback=lambda _: seen.append(threads()))
        assert (seen[0], threads()) == ({1}, {2})


def test_full_batch_least_squares(on):
    params, loss, (x, y) = regression(rows=200)
    downhill.minimize(loss, [x, y], algo="lbfgs", **on)
    np.testing.assert_allclose(values_of(params), np.linalg.lstsq(np.c_[x, np.ones(200)], y, rcond=None)[0], atol=1e-5)


def test_max_updates_counts_iterations():
    optimizer = downhill.LBFGS(rosenbrock()[1])
    optimizer.minimize(max_updates=4, **NATIVE)
    assert (optimizer.stop_reason, optimizer.epoch) == ("max_updates", 4)


def test_trial_outside_the_domain_is_backed_away_from(on):
    w = param([0.5])
    downhill.minimize((30 * w - T.log(w)).sum(), algo="lbfgs", **on)
    np.testing.assert_allclose(w.get_value(), 1 / 30, rtol=1e-4)


def test_iterate_and_mini_batches_are_refused():
    with pytest.raises(TypeError, match="minimize"):
        downhill.LBFGS(bowl()[1]).iterate()
    _, loss, data = regression()
    with pytest.raises(ValueError, match="full batch"):
        downhill.minimize(loss, data, algo="lbfgs", batch_size=10, **NATIVE)
