"""Noise in a validation decides neither the stop nor the best."""

import numpy as np
import pytest
from support import NATIVE, param, regression, values_of

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T
from downhill.theano.random_streams import RandomStreams


def variational(noise):
    """Its expectation is lowest at m = 2 and exp(r) = 0.1."""
    m, r = param([0, 0]), param([0, 0])
    return m, r, ((m + T.exp(r) * noise - 2) ** 2).sum() / 0.02 - r.sum()


def assert_at_the_optimum(m, r):
    np.testing.assert_allclose(m.get_value(), 2, atol=0.04)
    np.testing.assert_allclose(np.exp(r.get_value()), 0.1, atol=0.012)


@pytest.mark.parametrize("options", [{}, {"patience": np.inf, "max_updates": 15000}], ids=["default", "fixed length"])
def test_random_stream(options):
    m, r, loss = variational(RandomStreams(0).normal((2,)))
    optimizer = downhill.Adam(loss)
    optimizer.minimize(learning_rate=0.003, **options, **NATIVE)
    assert optimizer.stop_reason == ("max_updates" if options else "patience")
    assert_at_the_optimum(m, r)


def test_callable():
    rng = np.random.default_rng(0)
    m, r, loss = variational(T.dvector())
    downhill.minimize(loss, lambda: rng.normal(size=2), algo="adam", learning_rate=0.003, **NATIVE)
    assert_at_the_optimum(m, r)


@pytest.mark.parametrize("source", ["stream", "stream of its own", "callable", "sampled batches"])
def test_noise_far_above_the_progress_hides_neither_it_nor_its_end(source, on):
    """Training walks through the validation's optimum, 3, in steps of 0.1 between validations."""
    rng, x, w = np.random.default_rng(0), T.dvector("x"), param(0)
    noise = 100 * RandomStreams(0).normal()
    valid = {"callable": lambda: 100 * rng.normal(size=1), "sampled batches": 100 * rng.normal(size=3200)}
    optimizer = downhill.SGD(-w + 0 * x.sum() + (noise if source == "stream" else 0))
    optimizer.minimize(
        np.zeros(1), valid.get(source), valid_loss=(w - 3) ** 2 + (noise if "stream" in source else x.mean()),
        valid_batches=4, learning_rate=0.01, rng=0, **on,
    )  # fmt: skip
    assert (optimizer.history.best_epoch, optimizer.epoch) == (300, 360)
    assert w.get_value() == pytest.approx(3)


def test_dropout_that_does_not_touch_the_start():
    x, w = T.dmatrix("x"), param(np.zeros(4))
    kept = RandomStreams(0).uniform(x.shape) < 0.5
    downhill.minimize((((2 * x * kept) @ w - 1) ** 2).mean(), np.ones((8, 4)), learning_rate=1e-4, **NATIVE)
    np.testing.assert_allclose(w.get_value(), 1 / 5, atol=0.01)


def test_plateau_is_not_declared_by_noise():
    w = param(0)
    rate = downhill.schedules.reduce_on_plateau(0.01, patience=0)
    loss = -w + 100 * RandomStreams(0).normal()
    downhill.minimize(loss, algo="sgd", learning_rate=rate, max_updates=200, **NATIVE)
    assert w.get_value() == pytest.approx(2)


def test_re_iterable_without_noise_is_taken_at_its_word():
    def run(wrap):
        params, loss, (x, y) = regression()
        optimizer = downhill.SGD(loss)
        valid = wrap([[x[i : i + 10], -y[i : i + 10] * i / 50 + y[i : i + 10]] for i in range(0, 50, 10)])
        optimizer.minimize([x, y], valid, learning_rate=0.002, rng=0, **NATIVE)
        return optimizer.epoch, values_of(params).tolist()

    assert run(lambda batches: dict(enumerate(batches)).values()) == run(list)


def test_validation_leaves_the_noise_of_training_alone(on):
    def run(validate_every):
        m, r, loss = variational(RandomStreams(0).normal((2,)))
        downhill.minimize(loss, max_updates=6, validate_every=validate_every, keep="last", **on)
        return values_of([m, r]).tolist()

    assert run(1) == run(100)


def test_validation_applies_no_updates(on):
    x, w, mean, calls = T.dvector("x"), param(1), param(0), shared(np.array(0.0))
    calls.default_update = calls + 1
    optimizer = downhill.SGD((w * (x - x.mean())).mean() + calls, updates={mean: (mean + x.mean()) / 2})
    _, valid = optimizer.minimize(
        np.zeros(4),
        np.full(12, 3.0),
        valid_loss=(w * (x - mean) ** 2).mean() + calls,
        batch_size=4,
        max_updates=0,
        **on,
    )
    assert valid == optimizer.evaluate(np.full(12, 3.0)) == {"loss": 9}
    assert optimizer.f_eval(np.full(4, 3.0)) == [9]
    assert values_of([mean, calls]).tolist() == [0, 0]
