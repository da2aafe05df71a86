"""Models that are built with pytensor-ml."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import GRAPH, INTERPRETED, JAX, NATIVE, by_library, only_pytensor, param, run_epochs, values_of

import downhill
from downhill.symbolic import scan
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module
from downhill.updates.options import RunOptions

pytestmark = only_pytensor
layers = pytest.importorskip("pytensor_ml.layers")
marks = pytest.importorskip("pytensor_ml.params")

X = np.random.default_rng(0).normal(5, 3, size=(64, 3))
Y = X @ [2, -1, 0.5]


def network():
    x, y, norm = layers.Input("x", shape=(None, 3)), T.dvector("y"), layers.BatchNorm("norm", n_in=3)
    output = layers.Sequential(norm, layers.Dropout(p=0.2, random_state=0), layers.Linear("top", n_in=3, n_out=1))(x)
    return norm, output, ((output[:, 0] - y) ** 2).mean()


def test_running_statistics_are_state_and_not_parameters(on):
    norm, _, loss = network()
    optimizer = downhill.SGD(loss)
    run_epochs(optimizer, 3, [X, Y], batch_size=0, weight_decay=1, **on)
    assert sorted(each.name for each in optimizer._params) == ["norm_loc", "norm_scale", "top_W", "top_b"]
    np.testing.assert_allclose(norm.running_mean.get_value(), (1 - 0.9**3) * X.mean(axis=0))
    np.testing.assert_allclose(norm.running_var.get_value(), 0.9**3 + (1 - 0.9**3) * X.var(axis=0))


def test_validation_reports_what_the_model_predicts(on):
    _, output, loss = network()
    optimizer, held_out = downhill.SGD(loss, monitors={"mean": output.mean()}), [X + 1, Y + 1.5]
    (weights,) = (each for each in optimizer._params if each.name == "top_W")
    weights.set_value(np.full((3, 1), 0.5))  # The layer draws its own without a seed.
    _, valid = optimizer.minimize([X, Y], held_out, batch_size=16, learning_rate=0.05, max_updates=20, rng=0, **on)
    model = pytest.importorskip("pytensor_ml.model").Model(output, {"mode": INTERPRETED})
    predicted = model.predict(held_out[0])[:, 0]
    expected = {"loss": ((predicted - held_out[1]) ** 2).mean(), "mean": predicted.mean()}
    assert valid == pytest.approx(expected) == optimizer.evaluate(held_out)
    assert valid["loss"] < 0.2 * Y.var()


def test_marks_beside_a_plain_parameter():
    trained, detached = (marks.trainable(np.ones(2), name) for name in ("trained", "detached"))
    frozen, clock, plain = marks.non_trainable(np.ones(2)), marks.step_counter(), param([1, 1])
    loss = (trained * frozen * plain * module("gradient").disconnected_grad(detached)).sum() * (1 + clock)
    optimizer = downhill.SGD(loss)
    run_epochs(optimizer, 3, **NATIVE)
    assert optimizer._params == [trained, plain]
    assert clock.get_value() == 3


def test_layers_inside_a_loop():
    x, norm, dropout = T.dtensor3("x"), layers.BatchNorm("norm", n_in=3), layers.Dropout(p=0.5, random_state=0)
    objective = downhill.SGD(scan(lambda step: dropout(norm(step)), x)[0].sum())._objective
    steps, trained = X.reshape(2, 32, 3), objective.prepared()
    mean, *gradients = by_library([trained.updates[norm.running_mean], *trained.gradients], {x: steps})
    np.testing.assert_allclose(mean, 0.09 * steps[0].mean(axis=0) + 0.1 * steps[1].mean(axis=0))
    assert np.isfinite(gradients).all()
    (validated,) = by_library([objective.prepared_for_validation(RunOptions()).loss], {x: steps})
    np.testing.assert_allclose(validated, X.sum() / np.sqrt(1 + 1e-5))


def test_checkpoint_that_took_statistics_for_parameters_resumes(tmp_path):
    """Version 1.0.0 wrote the file after four epochs, and gave these losses when it went on."""
    path = shutil.copy(Path(__file__).with_name("checkpoints") / "version1-layers.npz", tmp_path)
    x, y, norm = layers.Input("x", shape=(None, 3)), T.dvector("y"), layers.BatchNorm("norm", n_in=3)
    output = layers.Linear("top", n_in=3, n_out=1)(norm(x))
    optimizer = downhill.Adam(((output[:, 0] - y) ** 2).mean(), monitor_gradients=True)
    options = {"batch_size": 16, "rng": 0, "learning_rate": 0.05, "checkpoint": path, "resume": True}
    with pytest.warns(UserWarning, match="starts a new record"):  # Validation now uses the running statistics.
        optimizer.minimize([X, Y], max_updates=7, **options, **NATIVE)
    expected = [30.04962115302966, 20.547620252158268, 12.868001446528115, 9.183000404053882]
    np.testing.assert_allclose(optimizer.history.train["loss"][3:], expected, rtol=1e-10)
    assert (norm.running_mean.get_value() > 3).all()


def test_its_convolution_and_pooling_train_on_jax():
    def trained(engine):
        x = layers.Input("x", shape=(None, 6, 6, 1))
        filtered = layers.Conv2D("filters", in_channels=1, out_channels=2, kernel_size=3)(x)
        optimizer = downhill.SGD((layers.MaxPool2D("pool", kernel_size=2)(filtered) ** 2).mean())
        rng = np.random.default_rng(0)
        optimizer.set_params([rng.normal(size=each.get_value().shape) for each in optimizer._params])
        run_epochs(optimizer, 2, rng.normal(size=(5, 6, 6, 1)), learning_rate=0.01, **engine)
        return values_of(optimizer._params)

    np.testing.assert_allclose(trained(JAX), trained(GRAPH), rtol=1e-10)
