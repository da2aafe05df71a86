"""Each run of an optimizer has options and state of its own."""

import copy
import gc
import pickle
import weakref
from functools import partial

import numpy as np
import pytest
from support import NATIVE, bowl, param, regression, values_of

import downhill
from downhill import schedules
from downhill.symbolic import config
from downhill.updates.step import Step
from downhill.util import as_float


def test_a_rate_set_during_a_run_reaches_a_parameter_with_other_options(on):
    w, b, c = param(1, "w"), param(1, "b"), param(1, "c")
    optimizer = downhill.SGD(w + b + c)
    own = {b: {"weight_decay": 0}, c: {"learning_rate": 0.25}}
    epochs = optimizer.iterate(learning_rate=0.25, weight_decay=1, param_options=own, **on)
    next(epochs)
    assert values_of([w, b, c]).tolist() == [0.5, 0.75, 0.5]
    optimizer.learning_rate.set_value(0)
    next(epochs)
    assert values_of([w, b, c]).tolist() == [0.5, 0.75, 0.125]


def test_a_subclass_shares_its_numbers_among_parameters_and_is_never_copied():
    seen = []

    class Scaled(downhill.Optimizer, name=None):
        def _prepare(self, scale=2, **kwargs):
            super()._prepare(**kwargs)
            self.scale = as_float(scale)
            self.rate = self.scale * self.learning_rate

        def _get_updates_for(self, param, grad):
            seen.append(self)
            yield param, self.rate * grad

    w, b = param(0, "w"), param(0, "b")
    optimizer = Scaled(w + b)
    epochs = optimizer.iterate(learning_rate=1, param_options={b: {"scale": 3}}, **NATIVE)
    next(epochs)
    optimizer.learning_rate.set_value(10)
    next(epochs)
    assert values_of([w, b]).tolist() == [-22, -33]
    assert seen == [optimizer, optimizer] and optimizer.scale.get_value() == 2


def test_get_updates_leaves_a_run_alone():
    w, loss = bowl((1,))
    optimizer = downhill.SGD(loss)
    called = []

    def meddle(same):
        called.append(same is optimizer)
        optimizer.get_updates(learning_rate=7, momentum=0.5)
        assert (optimizer.learning_rate.get_value(), optimizer.momentum, optimizer.validate_every) == (0.25, 0, 1)

    optimizer.minimize(learning_rate=0.25, validate_every=1, max_updates=3, callback=meddle, **NATIVE)
    assert called == [True] * 3 and optimizer.history.valid_epochs.tolist() == [0, 1, 2, 3]
    assert w.get_value() == 0.125
    optimizer.get_updates(learning_rate=7)
    assert optimizer.learning_rate.get_value() == 7


def test_two_runs_of_one_optimizer_keep_their_own_options_and_state():
    w = param(0)
    optimizer = downhill.SGD(1 * w)
    first = optimizer.iterate(learning_rate=1, momentum=0.5, validate_every=1, **NATIVE)
    second = optimizer.iterate(learning_rate=100, momentum=0.25, **NATIVE)
    next(first)
    history = optimizer.history
    for run in (second, first, second):
        next(run)
    assert w.get_value() == -(1 + 100 + 1.5 + 125)
    assert history.valid_epochs.tolist() == [0, 1]


def test_a_callback_changes_the_options_of_its_run():
    optimizer = downhill.SGD(bowl()[1])
    optimizer.minimize(learning_rate=0, validate_every=1, callback=lambda o: setattr(o, "patience", 1), **NATIVE)
    assert (optimizer.stop_reason, optimizer.epoch) == ("patience", 2)


@pytest.mark.parametrize("fault", [{"keep": "first"}, {"train": [np.ones((4, 3))]}, {"resume": True, "batch_size": 7}])
def test_a_refused_run_leaves_the_last_one_as_it_was(fault):
    ends = []
    for is_disturbed in (False, True):
        params, loss, data = regression()
        optimizer = downhill.Adam(loss)
        optimizer.minimize(data, learning_rate=0.125, max_updates=2, rng=0, **NATIVE)
        if is_disturbed:
            with pytest.raises(ValueError):
                optimizer.minimize(**{"train": data, "learning_rate": 3, "max_updates": 4, **NATIVE, **fault})
        assert optimizer.learning_rate.get_value() == 0.125
        optimizer.f_step(*data)
        ends.append(values_of(params).tolist())
    assert ends[0] == ends[1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
@pytest.mark.parametrize("algo", ["adam", "esgd"])
def test_a_copy_of_an_optimizer_that_has_run_goes_on_alike(duplicate, algo):
    params, loss, data = regression()
    optimizer = downhill.build(algo, loss)
    rate = schedules.warmup(schedules.reduce_on_plateau(0.01), 3)

    def train(each, **more):
        own = {each._params[1]: {"momentum": 0.5, "learning_rate": lambda count: 0.1 / (count + 1)}}
        each.minimize(data, learning_rate=rate, param_options=own, callback=lambda _: None, rng=0, **more, **NATIVE)

    train(optimizer, max_updates=3)
    before, resumed, stepped = values_of(params), duplicate(optimizer), duplicate(duplicate(optimizer))
    assert (resumed.epoch, resumed.stop_reason, resumed.engine) == (3, "max_updates", "native")
    np.testing.assert_array_equal(resumed.history.train["loss"], optimizer.history.train["loss"])
    np.testing.assert_array_equal(resumed.batch_monitors["loss"], optimizer.batch_monitors["loss"])
    train(resumed, max_updates=5, resume=True)
    stepped.f_step(*data)
    np.testing.assert_array_equal(values_of(params), before)

    optimizer.f_step(*data)
    np.testing.assert_array_equal(values_of(stepped._params), values_of(params))
    optimizer.set_params([[0.1, -0.2, 0.3], 0])
    train(optimizer, max_updates=5)
    np.testing.assert_array_equal(values_of(resumed._params), values_of(params))


def test_an_optimizer_of_any_engine_pickles(on):
    w, loss = bowl((1,))
    optimizer = downhill.SGD(loss)
    optimizer.minimize(learning_rate=0.25, momentum=0.5, max_updates=1, **on)
    other = pickle.loads(pickle.dumps(optimizer))
    other.f_step()
    assert (w.get_value(), other._params[0].get_value(), other.engine) == (0.5, 0, on["engine"])


@pytest.fixture
def tracings(monkeypatch):
    """A list that gains an entry whenever a step is built."""
    seen, build = [], Step.__init__
    monkeypatch.setattr(Step, "__init__", lambda *args: seen.append(None) or build(*args))
    return seen


def shaped_options(params, scale):
    w, b = params
    return {
        "learning_rate": 0.03 * scale,
        "momentum": 0.2 * scale,
        "weight_decay": 0.1 * scale,
        "max_gradient_norm": 1.5 * scale,
        "max_global_gradient_norm": 2 * scale,
        "rms_halflife": 3 * scale,
        "rprop_increase": 1 + 0.1 * scale,
        "bounds": {w: (-0.2 * scale, [1, 1, 0.2 * scale])},
        "param_options": {b: {"learning_rate": 0.07 * scale, "max_gradient_elem": 0.1 * scale}},
        "rng": scale,
    }


@pytest.mark.parametrize("anew", [False, True])
@pytest.mark.parametrize(("algo", "floatX"), [("adam", "float32"), ("esgd", "float64"), ("irprop+", "float64")])
def test_a_repeated_run_builds_no_graph_and_ends_like_a_first_one(tracings, algo, floatX, anew):
    def train(minimize, params, data, scale):
        for each, value in zip(params, ([0.1, -0.2, 0.3], 0)):
            each.set_value(np.array(value, "float64"))
        minimize([each[: 60 - 9 * scale] for each in data], max_updates=4, **shaped_options(params, scale), **NATIVE)
        return values_of(params).tolist()

    with config.change_flags(floatX=floatX):
        params, loss, data = regression()
        expected = train(downhill.build(algo, loss).minimize, params, data, 2)
        params, loss, data = regression()
        minimize = partial(downhill.minimize, loss, algo=algo) if anew else downhill.build(algo, loss).minimize
        assert train(minimize, params, data, 1) != expected
        tracings.clear()
        assert train(minimize, params, data, 2) == expected
    assert not tracings


@pytest.mark.parametrize("algo", ["lbfgs", "lm"])
def test_a_repeated_search_builds_no_graph(tracings, algo):
    params, loss, (x, y) = regression()
    for rows in (50, 30):
        tracings.clear()
        downhill.minimize(loss, [x[:rows], y[:rows]], algo=algo, **NATIVE)
        best = np.linalg.lstsq(np.c_[x, np.ones(50)][:rows], y[:rows], rcond=None)[0]
        np.testing.assert_allclose(values_of(params), best, rtol=1e-6)
    assert not tracings


def test_a_repeated_run_follows_all_that_has_changed(on):
    target, weights, rate = np.array([1.0, 2.0]), param([1, 1]), as_float(0.5)
    w = param([0, 0])
    optimizer = downhill.SGD(((w - target) ** 2).sum() * weights.sum() / 4, params=[w])

    def after_two_steps(**options):
        w.set_value([0, 0])
        optimizer.minimize(max_updates=2, keep="last", **{"learning_rate": 0.5, **options}, **on)
        return w.get_value().tolist()

    assert after_two_steps() == [0.75, 1.5]
    assert after_two_steps(momentum=0.5) == after_two_steps(momentum=0.5) == [1, 2]
    assert after_two_steps(learning_rate=rate) == [0.75, 1.5]
    assert after_two_steps(learning_rate=1) == [1, 2] and rate.get_value() == 0.5
    target[:] = 4, 8
    assert after_two_steps() == [3, 6]
    weights.set_value([1, 1, 2])
    assert after_two_steps() == [4, 8]


def test_a_repeated_run_follows_its_schedule(tracings):
    w, own = param(0), as_float(1)
    optimizer = downhill.SGD(1 * w)

    def total_of(schedule):
        w.set_value(0)
        tracings.clear()
        optimizer.minimize(learning_rate=schedule, max_updates=4, **NATIVE)
        return -w.get_value(), bool(tracings)

    assert total_of(schedules.warmup(schedules.step(8, 0.5, 1), 2)) == (4 + 8 + 8 + 4, True)
    assert total_of(schedules.warmup(schedules.step(1, 2, 2), 1)) == (1 + 1 + 1 + 2, False)
    assert total_of(lambda count: count + 1) == (10, True)
    assert total_of(lambda count: count + 1) == (10, False)
    assert total_of(lambda count: count + 2) == (14, True)
    for value in (1, 3):
        own.set_value(value)
        assert total_of(lambda count: own) == (4 * value, True)


def test_a_users_rule_is_traced_for_each_run():
    sizes = iter([1, 10])

    class Stepping(downhill.SGD, name=None):
        def _get_updates_for(self, param, grad):
            yield param, next(sizes) * grad

    w = param(0)
    optimizer = Stepping(1 * w)
    for _ in range(2):
        optimizer.minimize(max_updates=1, **NATIVE)
    assert w.get_value() == -11


def test_optimizers_that_are_alive_share_no_state():
    w = param(0)
    loss = 1 * w
    downhill.minimize(loss, algo="sgd", momentum=0.5, max_updates=0, **NATIVE)
    first, second = downhill.SGD(loss), downhill.SGD(loss)
    first.minimize(learning_rate=1, momentum=0.5, max_updates=1, **NATIVE)
    second.minimize(learning_rate=100, momentum=0.25, max_updates=1, **NATIVE)
    first.f_step()
    assert w.get_value() == -102.5


def test_a_model_that_waits_for_another_run_holds_no_data_and_goes_with_its_loss(on):
    params, loss, data = regression()
    downhill.minimize(loss, data, batch_size=0, max_updates=1, callback=lambda _, held=data: None, **on)
    arrays, variable = [weakref.ref(each) for each in data], weakref.ref(params[0].container)
    del data
    gc.collect()
    assert [each() for each in arrays] == [None, None]
    del params, loss
    gc.collect()
    assert variable() is None


def test_a_model_is_handed_on_without_the_data_of_an_evaluation_or_a_step(tracings):
    _, loss, data = regression()
    for use in (lambda each, arrays: each.evaluate(arrays), lambda each, arrays: each.f_step(*arrays)):
        tracings.clear()
        optimizer, arrays = downhill.SGD(loss), [each.copy() for each in data]
        optimizer.minimize(data, max_updates=1, batch_size=0, **NATIVE)
        was_traced, seen = bool(tracings), weakref.ref(arrays[0])
        use(optimizer, arrays)
        del optimizer, arrays
        gc.collect()
        assert seen() is None
    assert not was_traced
