"""The training loop, and the ways in which programs use it."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from support import GRAPH, NATIVE, bowl, only_pytensor, param, regression, run_epochs, values_of

import downhill
from downhill.symbolic import scan, shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module
from downhill.theano.random_streams import RandomStreams


def test_validation_shows_with_the_next_epoch(on):
    _, loss = bowl((1,))
    seen = [valid["loss"] for _, valid in downhill.SGD(loss).iterate(max_updates=12.0, learning_rate=0.25, **on)]
    assert seen == [1] * 10 + [0.25**10] * 2


def test_break_leaves_the_current_parameters_and_set_params_restores_the_best(on):
    w, loss = bowl((1,))
    optimizer = downhill.SGD(loss)
    run_epochs(optimizer, 2, learning_rate=2, **on)
    assert (w.get_value(), optimizer.stop_reason) == (9, None)
    optimizer.set_params("best")
    assert w.get_value() == 1
    optimizer._best_params = [np.array([7])]
    optimizer.set_params()
    assert w.get_value() == 7


def test_set_params_before_any_run_casts():
    w, loss = bowl(dtype="float32")
    downhill.SGD(loss).set_params([[1, 2]])
    assert (w.get_value().tolist(), w.get_value().dtype) == ([1, 2], "float32")


def test_each_run_has_fresh_state(on):
    w, loss = bowl((100,))
    optimizer = downhill.build("IRProp-", loss)
    for _ in range(2):
        run_epochs(optimizer, 2, **on)
    np.testing.assert_allclose(w.get_value(), 100 - 2 * 0.22)


def test_optimizers_over_parts_of_one_model_take_turns(on):
    named = {"a": param(1), "b": param(2)}
    a, b = named.values()
    loss = (a * b) ** 2 / 2
    runs = [downhill.SGD(loss, params=each).iterate(learning_rate=0.125, **on) for each in ([a], {"b": b}.values())]
    next(runs[0]), next(runs[1]), next(runs[0])
    assert values_of([a, b]).tolist() == [0.5 - 0.125 * 0.5 * 1.9375**2, 1.9375]


def test_set_value_between_epochs_takes_effect(on):
    w, rate, weight = param([1]), shared(0.25), shared(1.0)
    steps = downhill.SGD(weight * (w**2).sum(), params=[w]).iterate(learning_rate=rate, **on)
    next(steps)
    w.set_value(np.array([8.0])), rate.set_value(0.125), weight.set_value(0.5)
    assert next(steps)[0]["loss"] == 32
    assert w.get_value() == 7


def test_set_value_inside_a_callable_takes_effect(on):
    x, w = T.dvector("x"), param([0])

    def batch():
        w.set_value(w.get_value() * 2)
        return (np.ones(1),)

    run_epochs(downhill.SGD((w * x).sum()), 1, batch, [[np.ones(1)]], train_batches=3, learning_rate=1, **on)
    assert w.get_value() == -7


def test_arrays_of_the_user_are_never_written(on):
    start = np.ones(3)
    w = shared(start)
    steps = downhill.SGD((w**2).sum()).iterate(learning_rate=0.25, **on)
    next(steps)
    seen = w.get_value()
    w.set_value(start)
    next(steps), next(steps)
    assert (start.tolist(), seen.tolist(), w.get_value().tolist()) == ([1] * 3, [0.5] * 3, [0.25] * 3)


def test_callable_that_reuses_its_buffers(on):
    x, w, buffer = T.dvector("x"), param(0), np.zeros(1)
    batch = [buffer]

    def advance():
        buffer[0] += 1
        return batch

    run_epochs(downhill.SGD(w * x[0]), 2, advance, [[np.ones(1)]], train_batches=2, learning_rate=1, **on)
    assert w.get_value() == -10


def test_callable_with_a_sparse_matrix_and_a_transposed_array(on):
    sparse = module("sparse")
    x, y, w = sparse.csr_matrix("x", "float64"), T.dmatrix("y"), param(np.zeros((3, 2)))
    features, targets = scipy.sparse.csc_matrix([[1, 0, 2], [0, 3, 0]]), np.array([[1.0, 2], [3, 4]]).T
    optimizer = downhill.SGD((sparse.dot(x, w) * y).sum())
    run_epochs(optimizer, 1, lambda: (features, targets), train_batches=1, learning_rate=1, **on)
    np.testing.assert_array_equal(w.get_value(), -features.T @ targets)


def test_exception_from_a_callable_leaves_the_last_finished_update(on):
    x, w, left = T.dvector("x"), param(0), [np.ones(1)] * 7
    optimizer = downhill.SGD(w * x[0])
    with pytest.raises(IndexError, match="pop from empty list"):
        optimizer.minimize(left.pop, [[np.ones(1)]], train_batches=3, learning_rate=1, **on)
    assert (w.get_value(), optimizer.epoch) == (-7, 2)


def test_monitor_named_loss_is_renamed(on):
    _, loss = bowl((1,))
    with pytest.warns(UserWarning, match="'loss' is taken"):
        optimizer = downhill.SGD(loss, monitors=[("loss", -loss)])
    _, valid = optimizer.minimize(learning_rate=0.25, max_updates=2, **on)
    assert valid == {"loss": 1 / 16, "loss_1": -1 / 16}


def test_foreign_keywords_are_quiet_and_unknown_ones_warn_once():
    optimizer = downhill.SGD(bowl()[1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            run_epochs(optimizer, 1, batch_size=4, rms_halflife=3, algo="x", learning_rat=1, **NATIVE)
    assert [str(each.message) for each in caught] == [
        "the option 'learning_rat' is unknown and ignored; the nearest is 'learning_rate'"
    ]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("maxiter", "max_updates"),
        ("max_iter", "max_updates"),
        ("lr", "learning_rate"),
        ("momentun", "momentum"),
        ("patiance", "patience"),
        ("batchSize", "batch_size"),
        ("hidden_dropout", None),
        ("weight_l2", None),
        ("input_noise", None),
    ],
)
def test_unknown_option_gets_only_a_close_suggestion(name, meant):
    with pytest.warns(UserWarning, match="ignored$" if meant is None else f"nearest is '{meant}'"):
        downhill.SGD(bowl()[1]).get_updates(**{name: 1})


@pytest.mark.parametrize(
    ("name", "hint"), [("L-BFGS-B", "is 'lbfgs'"), ("rms_prop", "is 'rmsprop'"), ("cg", "^[^;]*;[^;]*$")]
)
def test_unknown_algorithm_gets_only_a_close_suggestion(name, hint):
    with pytest.raises(ValueError, match=hint):
        downhill.build(name, bowl()[1])


@pytest.mark.parametrize("option", [{"momentum": 10}, {"rprop_decrease": 101}, {"rprop_max_step": -10}], ids=str)
def test_odd_values_warn(option):
    with pytest.warns(UserWarning, match=next(iter(option))):
        run_epochs(downhill.RProp(bowl()[1]), 1, **option, **NATIVE)


def test_options_become_attributes():
    optimizer = downhill.RMSProp(bowl()[1])
    run_epochs(optimizer, 1, rms_halflife=1, momentum=0.5, **NATIVE)
    assert [each.get_value() for each in (optimizer.learning_rate, optimizer.ewma, optimizer.epsilon)] == [
        1e-4,
        0.5,
        1e-8,
    ]
    assert (optimizer.momentum, optimizer.nesterov, optimizer.validate_every) == (0.5, False, 10)


def test_step_evaluation_and_evaluate(on):
    x, w = T.dvector("x"), param(1)
    optimizer = downhill.SGD(((x - w) ** 2).mean(), monitors={"w": w})
    optimizer.minimize(np.zeros(1), learning_rate=0.25, max_updates=0, **on)
    assert optimizer.f_step([3, 3]) == [4, 1]
    assert optimizer.f_eval([3, 3]) == [1, 2]
    assert optimizer.evaluate(downhill.Dataset(np.array([2, 2, 5]), batch_size=2)) == {"loss": 3, "w": 2}


def test_validating_on_the_training_set_does_not_move_it(on):
    def run(validate_every):
        params, loss, data = regression()
        train = downhill.Dataset(data, batch_size=7, iteration_size=3, rng=0)
        run_epochs(downhill.SGD(loss), 6, train, validate_every=validate_every, learning_rate=0.1, **on)
        return values_of(params).tolist()

    assert run(1) == run(100)


def test_minimize_equals_iterate(on):
    results = []
    for drive in (lambda o, *a, **k: o.minimize(*a, **k), lambda o, *a, **k: list(o.iterate(*a, **k))):
        params, loss, data = regression()
        optimizer = downhill.Adam(loss)
        drive(optimizer, data, batch_size=7, train_batches=5, rng=3, max_updates=25, **on)
        results.append((values_of(params).tolist(), optimizer.history.train["loss"].tolist()))
    assert results[0] == results[1]


def test_scan_with_its_updates(on):
    w, count = param(2), shared(np.array(0))
    powers, updates = scan(lambda p: (p * w, {count: count + 1}), outputs_info=[T.ones((), "float64")], n_steps=3)
    optimizer = downhill.SGD(powers[-1], updates=updates)
    run_epochs(optimizer, 1, learning_rate=0.125, **on)
    assert (w.get_value(), count.get_value()) == (0.5, 3)


def losses_with_noise(noise, options):
    optimizer = downhill.SGD(param(0) * 0 + noise)
    run_epochs(optimizer, 1, [[]] * 5, **options)
    return optimizer.batch_monitors["loss"]


def test_random_streams_advance(on):
    assert len(set(losses_with_noise(RandomStreams(0).normal(), on))) == 5


@only_pytensor
def test_shared_rng_advances(on):
    _, noise = T.random.shared_rng(seed=0).normal()
    assert len(set(losses_with_noise(noise, on))) == 5


@only_pytensor
def test_minibatches_of_pymc_advance():
    pm = pytest.importorskip("pymc")
    rows = pm.Minibatch(np.random.default_rng(0).normal(size=1000), batch_size=8)
    assert len(set(losses_with_noise(rows.sum(), {"verbose": 0, "mode": GRAPH["mode"]}))) == 5


@only_pytensor
def test_failed_parameter_check_ends_the_run(on):
    pm = pytest.importorskip("pymc")
    scale = param(1, "scale")
    optimizer = downhill.SGD(-pm.logp(pm.Normal.dist(0, scale), 0.0))
    with pytest.warns(RuntimeWarning, match="parameter check failed"):
        optimizer.minimize(learning_rate=2, **on)
    assert (optimizer.stop_reason, scale.get_value()) == ("non-finite", 1)


def test_two_gathers_from_one_table_and_a_large_mask(on):
    start, mask = np.arange(600.0).reshape(3, 200), np.arange(200) % 2
    table, i, j = param(start), T.lvector("i"), T.lvector("j")
    run_epochs(downhill.SGD((table[i] * table[j] * mask).sum()), 1, [[[0, 0], [1, 2]]], learning_rate=1, **on)
    np.testing.assert_array_equal(table.get_value(), start - mask * np.array([start[1] + start[2], start[0], start[0]]))


def test_inputs_are_found_in_monitors_and_updates(on):
    x, y, z, w, total = T.dvector("x"), T.dvector("y"), T.dvector("z"), param(1), param(0)
    optimizer = downhill.SGD(w * y.sum(), monitors={"x": x.sum()}, updates={total: total + z.sum()})
    (epoch,) = run_epochs(optimizer, 1, [[[1], [2], [3]]], **on)
    assert (epoch, total.get_value()) == ({"loss": 2, "x": 1}, 3)
    assert total not in dict(optimizer.get_updates())


def test_batch_monitors_and_iterate_batches(on):
    x, w = T.dvector("x"), param(0, "w")
    optimizer = downhill.SGD((w * x).sum(), monitor_gradients=True)
    batches = [[[1]], [[2]], [[3]]]
    seen = [train for train, _ in optimizer.iterate_batches(batches, max_updates=2, learning_rate=1, **on)]
    assert [each["loss"] for each in seen] == [0, -2, -9, -6, -14, -27]
    assert {name: values.tolist() for name, values in optimizer.batch_monitors.items()} == {
        "loss": [-6, -14, -27],
        "grad(w)": [1, 4, 9],
    }


def test_callback_sees_each_epoch(on):
    seen = []
    downhill.minimize(bowl()[1], max_updates=3, callback=lambda optimizer: seen.append(optimizer.epoch), **on)
    assert seen == [1, 2, 3]


def test_max_seconds(on):
    optimizer = downhill.SGD(param(0) * 1.5)
    optimizer.minimize(max_seconds=0.05, **on)
    assert optimizer.stop_reason == "max_seconds"
    assert optimizer.history.valid_epochs[-1] == optimizer.epoch


def test_valid_loss_decides_what_is_kept(on):
    w = param(0)
    train, valid = downhill.minimize(
        w * 1, algo="sgd", learning_rate=1, valid_loss=(w + 3) ** 2, validate_every=1, **on
    )
    assert (w.get_value(), valid["loss"], train["loss"]) == (-3, 0, -8)


def test_re_iterable_of_unknown_length(on):
    class Batches:
        def __iter__(self):
            yield from ([np.ones(rows)] for rows in (1, 3))

    x, w = T.dvector("x"), param(0)
    optimizer = downhill.SGD(w * x.sum())
    optimizer.minimize(Batches(), learning_rate=1, max_updates=2, **on)
    assert (w.get_value(), optimizer.history.train["loss"].tolist()) == (-8, [-2.25, -12.25])
