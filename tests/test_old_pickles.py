"""What the last release pickled. A graph pickles with its library's classes, so these are Aesara's, which is frozen."""

import pickle

import numpy as np
import pytest
from support import NAME, NATIVE, ROOT, param

import downhill
from downhill.symbolic import categorical_crossentropy, conv2d, pool_2d, softmax
from downhill.symbolic import tensor as T

DATA = [np.sin(np.arange(64.0)).reshape(4, 1, 4, 4), np.array([0, 1, 1, 0])]
OPTIONS = {"learning_rate": 0.1, "momentum": 0.5, "keep": "last", "rng": 0, **NATIVE}


def trained(epochs):
    filters, x, labels = param(np.cos(np.arange(18.0)).reshape(2, 1, 3, 3), "filters"), T.dtensor4("x"), T.lvector("y")
    chances = softmax(pool_2d(conv2d(x, filters), (2, 2), ignore_border=True).flatten(2))
    optimizer = downhill.build("adam", categorical_crossentropy(chances, labels).mean())
    own = {"bounds": {filters: (-1, 1)}, "param_options": {filters: {"learning_rate": 0.05}}}
    optimizer.minimize(DATA, max_updates=epochs, **own, **OPTIONS)
    return optimizer, downhill.function([x], chances), own


def stored(name):
    return pickle.loads((ROOT / "tests" / "checkpoints" / f"{name}.pickle").read_bytes())


@pytest.mark.skipif(NAME != "aesara", reason="they were pickled with Aesara")
def test_an_optimizer_and_a_function_go_on():
    (optimizer, predict, _), (fresh, expected, _) = stored("optimizer"), trained(3)
    np.testing.assert_allclose(predict(DATA[0]), expected(DATA[0]))
    np.testing.assert_allclose(optimizer.history.train["loss"], fresh.history.train["loss"])
    np.testing.assert_allclose([optimizer.f_step(*DATA) for _ in range(3)], [fresh.f_step(*DATA) for _ in range(3)])
    optimizer, _, own = stored("optimizer")
    optimizer.minimize(DATA, max_updates=6, resume=True, **own, **OPTIONS)
    np.testing.assert_allclose(optimizer.history.train["loss"], trained(6)[0].history.train["loss"])


@pytest.mark.skipif(NAME != "aesara", reason="NumPy 1 pickled it")
def test_a_fit_opens_whole():
    fit = stored("fit")
    assert (fit.params["mean"], fit.stderr["mean"]) == pytest.approx((2, 0.5**0.5)) and "converged" in repr(fit)
    assert fit.intervals["mean"][1] == pytest.approx(2 + 1.959964 * 0.5**0.5)
