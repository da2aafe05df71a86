"""Inputs on which the Theano library of this name went wrong, with the right results."""

import numpy as np
import pytest
from support import bowl, param, regression, run_epochs, values_of

import downhill
from downhill.symbolic import categorical_crossentropy, config, function, shared, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module
from downhill.theano.random_streams import RandomStreams


def test_short_run_is_kept(on):
    w, loss = bowl()
    downhill.minimize(loss, None, algo="sgd", learning_rate=0.1, max_updates=5, **on)
    np.testing.assert_allclose(w.get_value(), [1.6384, 1.6384])


def test_inputs_are_in_order_of_creation():
    for _ in range(50):
        first, second = T.dvector("z"), T.dvector("a")
        w = param(1, "w")
        assert downhill.util.find_inputs_and_params((second * w - first).sum()) == ([first, second], [w])


def test_swapped_data_is_an_error_that_names_the_inputs(on):
    _, loss, (x, y) = regression()
    with pytest.raises(ValueError, match=r"'x'.*inputs="):
        downhill.minimize(loss, [y, x], **on)


def test_monitors_as_a_dict(on):
    w, loss = bowl((3, 4))
    (epoch,) = run_epochs(downhill.SGD(loss, monitors={"norm": T.sqrt(loss), "top": w.max()}), 1, **on)
    assert list(epoch.items()) == [("loss", 25), ("norm", 5), ("top", 4)]


@pytest.mark.parametrize("name", ["max_gradient_elem", "max_gradient_clip", "gradient_clip"])
def test_names_for_clipping_elements(name, on):
    w, loss = bowl((5, 0.25))
    run_epochs(downhill.SGD(loss), 1, learning_rate=0.1, max_gradient_norm=0.01, **{name: 1}, **on)
    np.testing.assert_allclose(w.get_value(), [4.9, 0.2])


def test_flat_negative_loss_stops(on):
    _, loss = bowl((0, 0))
    optimizer = downhill.SGD(loss - 10)
    optimizer.minimize(min_improvement=0.01, max_updates=1000, **on)
    assert (optimizer.stop_reason, optimizer.epoch) == ("patience", 60)


def test_nesterov(on):
    w, loss = bowl((1, 1))
    steps = downhill.NAG(loss).iterate(learning_rate=0.1, momentum=0.9, **on)
    np.testing.assert_allclose([w.get_value()[0] for _ in zip(range(2), steps)], [0.62, 0.2224])


def test_float32_rmsprop_with_constant_gradients_stays_finite(on):
    w = param([0, 0, 0], dtype="float32")
    optimizer = downhill.RMSProp((w * np.float32([0.3, 1.7, 12.9])).sum())
    optimizer.minimize(max_updates=600, **on)
    assert optimizer.stop_reason == "max_updates"
    assert (w.get_value() < 0).all()


def test_float32_rprop_with_a_tiny_gradient(on):
    w = param(0, dtype="float32")
    run_epochs(downhill.RProp(w * np.float32(1e-25)), 3, learning_rate=0.1, rprop_increase=1.2, **on)
    np.testing.assert_allclose(w.get_value(), -0.364, rtol=1e-6)


@pytest.mark.parametrize("float_x", ["float32", "float64"])
def test_each_parameter_keeps_its_dtype_and_precision(float_x, on):
    with config.change_flags(floatX=float_x):
        (single, first), (double, second) = bowl(dtype="float32"), bowl()
        run_epochs(downhill.SGD(first + second), 1, learning_rate=0.1, momentum=0.1, **on)
    assert (single.get_value().dtype, double.get_value().dtype) == ("float32", "float64")
    np.testing.assert_array_equal(double.get_value(), [4, 4])


@pytest.mark.parametrize("start", [1.0, np.float32(1), np.array(1.0)], ids=repr)
def test_scalar_parameter(start, on):
    w = shared(start)
    downhill.minimize((w - 3) ** 2, algo="sgd", learning_rate=0.25, max_updates=2, **on)
    assert w.get_value() == 2.5


def test_callable_that_returns_one_bare_array(on):
    x, w = T.dmatrix("x"), param(0)
    run_epochs(downhill.SGD((x * w).sum()), 1, lambda: np.ones((2, 3)), learning_rate=1, train_batches=4, **on)
    assert w.get_value() == -24


def test_batches_are_weighted_by_their_rows(on):
    x, w = T.dvector("x"), param(1)
    train, valid = downhill.minimize((x * w).mean(), np.r_[np.zeros(32), 33], max_updates=1, learning_rate=0, **on)
    assert train["loss"] == valid["loss"] == 1


def test_validation_does_not_leak_into_updates(on):
    x, w, total = T.dvector("x"), param(1, "w"), param(0, "total")
    optimizer = downhill.SGD(((x - w) ** 2).mean() + 0 * total, updates=[(total, total + x.sum())])
    run_epochs(optimizer, 3, [[np.ones(2)]], [[np.full(2, 1000.0)]], validate_every=1, **on)
    optimizer.evaluate([[np.ones(5)]])
    optimizer.f_eval(np.ones(5))
    assert total.get_value() == 6
    assert optimizer._params == [w]


def test_updates_are_restored_with_the_best_parameters(on):
    w, count = param(1, "w"), shared(np.array(0), "count")
    optimizer = downhill.SGD(abs(w), updates={count: count + 1})
    optimizer.minimize(learning_rate=0.3, validate_every=1, patience=2, **on)
    assert optimizer.epoch > optimizer.history.best_epoch == count.get_value()


def test_second_run_has_its_own_record(on):
    x, w = T.dvector("x"), param(0)
    optimizer = downhill.SGD(((x - w) ** 2).mean())
    for data in (np.ones(2), np.array([50.0, 150])):
        train, _ = optimizer.minimize(data, learning_rate=0.5, max_updates=3, **on)
        assert w.get_value() == data.mean()
        assert train["loss"] == data.var()


def test_parameters_with_one_name_or_none(on):
    params = [param(1, "W"), param(2, "W"), param(3), param(4)]
    (epoch,) = run_epochs(downhill.SGD(sum(p**2 for p in params), monitor_gradients=True), 1, **on)
    assert epoch == {"loss": 30, "grad(W)": 4, "grad(W_1)": 16, "grad(unnamed0)": 36, "grad(unnamed1)": 64}


def test_parameters_of_length_one_broadcast(on):
    m, b, x, y = param([1], "m"), param([0], "b"), T.dvector("x"), T.dvector("y")
    data = [np.array([1, 2, 3]), np.array([3, 5, 7])]
    run_epochs(downhill.SGD(((m * x + b - y) ** 2).sum()), 1, data, learning_rate=0.01, **on)
    assert m.get_value().shape == b.get_value().shape == (1,)
    np.testing.assert_allclose(values_of([m, b]), [1.4, 0.18])


def test_state_and_updates_of_length_one(on):
    w, copy = param([1]), param([0])
    run_epochs(downhill.RPropMinus((w**2).sum(), updates={copy: w}), 2, **on)
    np.testing.assert_allclose(values_of([w, copy]), [0.78, 0.9])


def test_only_floats_are_discovered(on):
    w, index = param([1, 2]), shared(np.array(1))
    optimizer = downhill.SGD(w[index] + 0 * RandomStreams(0).normal())
    run_epochs(optimizer, 1, learning_rate=1, **on)
    assert optimizer._params == [w]
    np.testing.assert_array_equal(w.get_value(), [1, 1])


def test_first_step_of_adam_is_the_learning_rate(on):
    w, loss = bowl((5, -0.01))
    run_epochs(downhill.Adam(loss), 1, learning_rate=0.1, beta1_decay=0.5, **on)
    np.testing.assert_allclose(w.get_value(), [4.9, 0.09], rtol=1e-6)


def test_lowest_validation_is_restored_whatever_min_improvement_is(on):
    w, loss = bowl((1,))
    optimizer = downhill.SGD(loss)
    _, valid = optimizer.minimize(learning_rate=0.001, min_improvement=0.5, validate_every=1, patience=2, **on)
    assert optimizer.epoch == 3
    np.testing.assert_allclose([w.get_value()[0], valid["loss"]], [0.998**3, 0.998**6])


def test_run_ends_with_the_epoch_that_is_not_finite(on):
    w = param(1, "weight")
    optimizer = downhill.SGD(T.sqrt(w))
    with pytest.warns(RuntimeWarning, match="weight.*batch 1 of epoch 2"):
        epochs = list(optimizer.iterate([[]] * 3, learning_rate=0.4, validate_every=1, **on))
    assert optimizer.stop_reason == "non-finite"
    assert len(epochs) == 2
    assert w.get_value() ** 0.5 == pytest.approx(epochs[1][1]["loss"])


def test_infinite_gradient_under_a_finite_loss_names_the_parameter(on):
    fine, steep = param(1, "fine"), param(0, "steep")
    optimizer = downhill.RProp(fine**2 + T.sqrt(steep))
    with pytest.warns(RuntimeWarning, match="'steep'.*batch 0 of epoch 1"):
        optimizer.minimize(**on)
    np.testing.assert_array_equal(values_of([fine, steep]), [1, 0])


def test_nan_in_the_data_is_named_before_training(on):
    params, loss, (x, y) = regression()
    y[41] = np.nan
    before = values_of(params)
    with pytest.raises(ValueError, match="'y' is NaN or infinite in row 41"):
        downhill.minimize(loss, [x, y], **on)
    np.testing.assert_array_equal(values_of(params), before)


def test_monitor_that_is_not_finite_stops_nothing(on):
    w, loss = bowl()
    train, _ = downhill.minimize(loss, monitors={"odd": T.log(-w.sum())}, max_updates=3, **on)
    assert np.isnan(train["odd"])
    assert (w.get_value() < 5).all()


def test_global_seed_repeats_a_run(on):
    def run(seed):
        np.random.seed(seed)
        params, loss, data = regression()
        downhill.minimize(loss, data, algo="esgd", batch_size=5, max_updates=2, **on)
        return values_of(params).tolist()

    assert run(0) == run(0) != run(1)


@pytest.mark.parametrize("method", ["rop", "lop", "grad"])
def test_esgd_without_an_r_operator(method, on):
    w = param([1, 2, 3])
    optimizer = downhill.ESGD((T.cumsum(w)[np.array([0, 2])] ** 2).max(), hv_method=method)
    train, valid = optimizer.minimize(learning_rate=0.01, max_updates=3, rng=0, **on)
    assert valid["loss"] < train["loss"] < 36


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("form", ["indexed", "one-hot", "function", "by hand"])
def test_logarithm_of_a_softmax_with_a_huge_logit(form, dtype, on):
    z, y = param([[800, 0, 0]], dtype=dtype), T.lvector("y")
    losses = {
        "indexed": -T.log(softmax(z)[T.arange(y.shape[0]), y]),
        "one-hot": -T.log(softmax(z)) * T.eye(3, dtype=dtype)[y],
        "function": categorical_crossentropy(softmax(z), y),
        "by hand": T.log(T.exp(z).sum(axis=1)) - z[0, y],
    }
    (epoch,) = run_epochs(downhill.SGD(losses[form].sum()), 1, np.array([1]), learning_rate=1, **on)
    assert epoch["loss"] == 800
    np.testing.assert_array_equal(z.get_value(), [[799, 1, 0]])


@pytest.mark.parametrize(
    "form", [lambda z: T.log(1 + T.exp(z)), lambda z: -T.log(1 - T.sigmoid(z)), lambda z: -T.log(1 / (1 + T.exp(z)))]
)
def test_logistic_losses_with_a_huge_logit(form, on):
    z = param([800, -800])
    (epoch,) = run_epochs(downhill.SGD(form(z).sum()), 1, learning_rate=1, **on)
    assert epoch["loss"] == 800
    np.testing.assert_array_equal(z.get_value(), [799, -800])


def test_gradient_stops_and_clips_in_the_graph_are_kept(on):
    gradient, w = module("gradient"), param([3, 3])
    loss = gradient.zero_grad(w[0]) * w[0] + gradient.grad_clip(w[1], -1, 1) ** 2
    run_epochs(downhill.SGD(loss), 1, learning_rate=1, **on)
    np.testing.assert_array_equal(w.get_value(), [0, 2])


def test_nesterov_in_get_updates():
    w, loss = bowl((1, 1))
    updates = downhill.NAG(loss).get_updates(learning_rate=0.1, momentum=0.9)
    step = function([], [], updates=updates, mode="FAST_COMPILE")
    step(), step()
    np.testing.assert_allclose(w.get_value(), [0.2224, 0.2224])
