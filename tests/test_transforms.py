"""Schedules, decay, clipping, bounds and per-parameter options."""

import numpy as np
import pytest
from support import INTERPRETED, NATIVE, bowl, param, run_epochs, values_of

import downhill
from downhill import schedules
from downhill.symbolic import function, shared
from downhill.symbolic import tensor as T

COUNTS = np.arange(8)
RATES = {
    "function": (lambda count: 1 / (1 + count), 1 / (1 + COUNTS)),
    "expression": (shared(0.25) * 2, np.full(8, 0.5)),
    "exponential": (schedules.exponential(2, 0.5, every=4), 2 * 0.5 ** (COUNTS / 4)),
    "step": (schedules.step(1, 0.1, every=3), 0.1 ** (COUNTS // 3)),
    "cosine": (schedules.cosine(3, 4, final=1), [3, 2 + 0.5**0.5, 2, 2 - 0.5**0.5, 1, 1, 1, 1]),
    "warm-up": (schedules.warmup(2, 4), [0.5, 1, 1.5, 2, 2, 2, 2, 2]),
    "warm-up and step": (schedules.warmup(schedules.step(2, 0.5, 2), 2), [1, 2, 2, 2, 1, 1, 0.5, 0.5]),
}


@pytest.mark.parametrize("name", RATES)
def test_schedule(name, on):
    rate, expected = RATES[name]
    w = param(0)
    optimizer = downhill.SGD(w * 1.0)
    run_epochs(optimizer, 1, [[]] * 9, learning_rate=rate, **on)
    np.testing.assert_allclose(-np.diff(optimizer.batch_monitors["loss"]), expected, rtol=1e-7)


def test_schedule_and_bounds_in_get_updates():
    w = param([0, 0])
    updates = downhill.SGD(w.sum()).get_updates(learning_rate=lambda count: count + 1, bounds={w: ([-4, -9], None)})
    step = function([], [], updates=updates, mode=INTERPRETED)
    step(), step(), step()
    assert w.get_value().tolist() == [-4, -6]


def test_reduce_on_plateau(on):
    w = param(0)
    rate = schedules.reduce_on_plateau(1, factor=0.5, patience=1, min_rate=0.2)
    epochs = run_epochs(downhill.SGD(w * 1.0), 9, learning_rate=rate, valid_loss=w * 0, validate_every=1, **on)
    np.testing.assert_allclose(-np.diff([each["loss"] for each in epochs]), [1, 1, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2])


def test_rprop_refuses_a_schedule():
    with pytest.raises(ValueError, match="only as its first step"):
        downhill.minimize(bowl()[1], algo="rprop", learning_rate=schedules.cosine(1, 5))


def test_weight_decay_is_decoupled(on):
    w = param(10)
    run_epochs(downhill.SGD(3 * w), 2, learning_rate=0.1, weight_decay=0.5, momentum=0.5, **on)
    np.testing.assert_allclose(w.get_value(), (10 * 0.95 - 0.3) * 0.95 - 0.45)


@pytest.mark.parametrize(
    ("option", "expected"),
    [("max_gradient_norm", [0.6, 0.8, 1]), ("max_global_gradient_norm", np.array([3, 4, 12]) / 13)],
)
def test_norms_are_clipped_and_monitored_before_that(option, expected, on):
    a, b = param([0, 0], "a"), param(0, "b")
    optimizer = downhill.SGD(-(a @ np.array([3.0, 4]) + 12 * b), monitor_gradients=True)
    (epoch,) = run_epochs(optimizer, 1, learning_rate=1, **{option: 1}, **on)
    np.testing.assert_allclose(values_of([a, b]), expected)
    assert (epoch["grad(a)"], epoch["grad(b)"]) == (25, 144)


@pytest.mark.parametrize("algo", ["adam", "irprop+", "lbfgs"])
def test_bounds(algo, on):
    w, loss = bowl((9, -5, 5))
    low, high, seen = [1, -np.inf, -1], np.array([6, -2, 6]), []
    downhill.minimize(
        loss, algo=algo, bounds={w: (low, high)}, learning_rate=0.5, max_updates=200,
        callback=lambda _: seen.append(w.get_value()), **on,
    )  # fmt: skip
    assert ((low <= np.array(seen)) & (np.array(seen) <= high)).all()
    np.testing.assert_allclose(w.get_value(), [1, -2, 0], atol=1e-3)


def test_step_of_rprop_does_not_grow_on_a_bound(on):
    slope, w = T.dscalar(), param(0)
    run_epochs(downhill.IRPropMinus(w * slope), 1, [[1]] * 50 + [[-1]], bounds={w: (0, None)}, **on)
    assert w.get_value() == 0.1


def test_options_for_one_parameter(on):
    a, b = param(0), param(0)
    options = {b: {"learning_rate": 1, "rprop_increase": 2}}
    run_epochs(downhill.RProp(a + b), 2, learning_rate=0.5, rprop_increase=1.5, param_options=options, **on)
    assert values_of([a, b]).tolist() == [-1.25, -3]


def test_a_sweep_compiles_nothing(compilations):
    w, loss = bowl()
    for value in (0.1, 0.2, 0.3):
        compilations.clear()
        options = {"momentum": value, "weight_decay": value, "max_gradient_norm": value, "bounds": {w: (-value, 9)}}
        downhill.minimize(loss, learning_rate=schedules.cosine(value, 5), max_updates=1, **options, **NATIVE)
    assert not compilations


def test_bounds_and_param_options_take_names():
    first, second, third = param(0, "w"), param(0, "w"), param(0)
    optimizer = downhill.SGD(first + second + third)
    own = {"w_1": {"learning_rate": 2}, third: {"learning_rate": 3}}
    run_epochs(optimizer, 1, learning_rate=1, param_options=own, bounds={"unnamed0": (-2.5, None)}, verbose=0)
    assert [each.get_value() for each in (first, second, third)] == [-1, -2, -2.5]
    with pytest.raises(ValueError, match=r"bounds must be.*\['w', 'w_1', 'unnamed0'\]"):
        optimizer.minimize(bounds={"v": (0, 1)})
    with pytest.raises(ValueError, match=r"\['w'\] both as a variable and by name"):
        optimizer.minimize(bounds={"w": (0, 1), first: (0, 2)})
