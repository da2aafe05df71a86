"""Averages of the weights, accumulated batches, relative steps, and monitors for validation."""

import numpy as np
import pytest
from support import NATIVE, bowl, param, regression, run_epochs, values_of

import downhill
from downhill.symbolic import random_stream
from downhill.symbolic import tensor as T

SGD = {"learning_rate": 0.1, "validate_every": 1, "patience": np.inf}


@pytest.mark.parametrize("keep", ["best", "last"])
def test_the_average_is_validated_and_kept(keep, on):
    w, loss = bowl([5.0])
    optimizer = downhill.build("sgd", loss)
    optimizer.minimize(max_updates=6, average=0.5, keep=keep, **SGD, **on)
    path = 5 * 0.8 ** np.arange(1, 7)
    averages = [np.average(path[:count], weights=2.0 ** np.arange(count)) for count in range(1, 7)]
    np.testing.assert_allclose(optimizer.history.train["loss"], np.square([5, *path[:-1]]))
    np.testing.assert_allclose(optimizer.history.valid["loss"], np.square([5, *averages]))
    np.testing.assert_allclose(w.get_value(), averages[-1:])
    assert optimizer.evaluate()["loss"] == pytest.approx(averages[-1] ** 2)


def test_an_average_without_a_decay_grows_with_the_run():
    w, loss = bowl([5.0])
    downhill.minimize(loss, algo="sgd", max_updates=30, average=True, **SGD, **NATIVE)
    weights = [np.prod(np.arange(t, t + 9.0)) for t in range(1, 31)]
    np.testing.assert_allclose(w.get_value(), np.average(5 * 0.8 ** np.arange(1, 31), weights=weights))


@pytest.mark.parametrize("keep", ["best", "last"])
@pytest.mark.parametrize("has_file", [False, True])
def test_an_average_and_waiting_batches_resume(keep, has_file, tmp_path):
    options = {"average": 0.9, "accumulate": 3, "batch_size": 10, "rng": 0, "keep": keep, **SGD, **NATIVE}
    whole, loss, data = regression()
    downhill.minimize(loss, data, algo="sgd", max_updates=5, **options)
    parts, loss, data = regression()
    optimizer = downhill.build("sgd", loss)
    for epochs in (2, 5):
        optimizer.minimize(data, None, epochs, resume=True, checkpoint=tmp_path / "a" if has_file else None, **options)
    assert values_of(parts).tolist() == values_of(whole).tolist()


def test_accumulated_batches_are_one_large_batch(on):
    options = {"learning_rate": downhill.schedules.exponential(0.1, 0.5), "momentum": 0.5, "average": 0.5, **on}
    options |= {"max_global_gradient_norm": 1, "max_updates": 4, "algo": "adam"}
    ends = []
    for size, count in ((50, 1), (10, 5)):
        params, loss, data = regression()
        downhill.minimize(loss, data, batch_size=size, accumulate=count, **options)
        ends.append(values_of(params))
    np.testing.assert_allclose(*ends, rtol=1e-10)


def test_relative_steps_follow_the_size_of_each_parameter():
    large, small = param([10, -70]), param([0, 0])
    optimizer = downhill.build("sgd", large.sum() + small.sum())
    run_epochs(optimizer, 1, learning_rate=0.1, relative_steps=0.5, **NATIVE)
    np.testing.assert_allclose(values_of([large, small]), [5, -75, -0.05, -0.05])


def test_lazy_rows_each_have_their_own_size(on):
    table, offsets, ids = param([[10, -70], [0, 0], [3, 3]]), param([-20, 0, 3]), T.lvector("ids")
    optimizer = downhill.build("sgd", table[ids].sum() + offsets[ids].sum())
    optimizer.minimize(np.arange(2), max_updates=1, learning_rate=0.1, relative_steps=0.5, lazy_rows=True, **on)
    np.testing.assert_allclose(values_of([table, offsets]), [5, -75, -0.05, -0.05, 3, 3, -22, -0.05, 3])


@pytest.mark.parametrize("options", [{"average": 1}, {"average": "ema"}, {"accumulate": 0}, {"relative_steps": True}])
def test_bad_values_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        downhill.minimize(bowl()[1], algo="sgd", **options, **NATIVE)


def with_dropout():
    w, x = param([1.0, 2.0], "w"), T.dmatrix("x")
    noisy, clean = (x * random_stream(0).binomial(1, 0.5, x.shape)) @ w, x @ w
    optimizer = downhill.build("sgd", (noisy**2).mean(), monitors={"size": noisy.mean(), "w": w.sum()})
    return optimizer, clean, {"valid_loss": (clean**2).mean(), "learning_rate": 0, "max_updates": 1, **NATIVE}


def test_validation_has_its_own_monitors():
    optimizer, clean, options = with_dropout()
    train, valid = optimizer.minimize(np.ones((500, 2)), valid_monitors={"size": clean.mean()}, **options)
    assert valid == {"loss": 9, "size": 3, "w": 3}
    assert train["size"] == pytest.approx(1.5, abs=0.3)
    with pytest.raises(ValueError, match=r"\['sise'\] are not among \['size', 'w'\]"):
        optimizer.minimize(np.ones((500, 2)), valid_monitors={"sise": clean.mean()}, **options)


def test_a_noisy_monitor_in_a_validation_without_noise_is_named():
    optimizer, _, options = with_dropout()
    with pytest.warns(UserWarning, match=r"monitors \['size'\] draw.*valid_monitors"):
        optimizer.minimize(np.ones((5, 2)), **options)


def test_a_history_and_an_optimizer_print():
    w, loss = bowl([5.0])
    optimizer = downhill.build("sgd", loss, monitors={"<b>\n": w.sum()})
    assert repr(optimizer) == "<SGD of 1 values in w (1,): not run yet>"
    assert repr(optimizer.history) == "History of 0 epochs and 0 validations"
    optimizer.minimize(max_updates=2, **SGD, **NATIVE)
    assert repr(optimizer).endswith(
        "2 epochs, stopped by 'max_updates'; the best validation loss is 10.24, at epoch 2>"
    )
    assert repr(optimizer.history).splitlines()[-1].split() == ["2", "16", "4", "10.24", "3.2", "best"]
    assert "<th>valid &lt;b&gt;\\n</th>" in optimizer.history._repr_html_()
