"""The counter-based generator behind every keyed draw."""

import numpy as np
import pytest
import scipy.stats
from support import by_native_engine, only_pytensor

import downhill
from downhill.symbolic import random_stream
from downhill.symbolic import tensor as T
from downhill.symbolic.backends.compile import compile_function
from downhill.symbolic.library import Mode, function, undeprecated
from downhill.symbolic.random import noise
from downhill.symbolic.random.threefry import spelled_out, threefry

# Its known answers: for a key and a counter of zeros, of ones, and of the digits of pi.
KNOWN = np.array(
    [
        [0, 0, 0, 0, 0x6B200159, 0x99BA4EFE],
        [0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7],
        [0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3, 0xC4923A9C, 0x483DF7A0],
    ],
    "uint32",
)


def blocks(words, engine):
    inputs = [T.vector(dtype="uint32") for _ in range(4)]
    outputs = list(threefry(inputs[:2], inputs[2:]))
    if engine == "graph":
        return compile_function(inputs, outputs, [], Mode("py", None))(*words)
    if engine == "spelled out":
        return downhill.function(inputs, spelled_out(outputs))(*words)
    if engine == "perform":
        return function(inputs, outputs, mode=Mode("py", None))(*words)
    return by_native_engine(outputs, dict(zip(inputs, words)), [words[0].shape] * 2, engine=engine)


@pytest.mark.parametrize(
    "engine", ["native", "graph", "perform", "spelled out", pytest.param("jax", marks=only_pytensor)]
)
def test_known_answers(engine):
    cases = np.tile(KNOWN, (13, 1)).T  # Whole vectors, and a rest.
    np.testing.assert_array_equal(blocks(cases[:4], engine), cases[4:])


def test_it_is_the_generator_of_jax():
    reference = pytest.importorskip("jax.extend.random").threefry2x32_p.bind
    words = np.random.default_rng(0).integers(2**32, size=(4, 1000), dtype="uint32")
    np.testing.assert_array_equal(blocks(words, "native"), reference(*words))


def test_a_draw_is_the_leading_bits_of_its_blocks():
    key = T.vector(dtype="uint32")
    draws = [noise.uniform((key[0], key[1]), [2, 3], dtype) for dtype in ("float32", "float64")]
    single, double = downhill.function([key], draws)(np.array([5, 7], "uint32"))
    first, second = blocks(np.array([[5] * 6, [7] * 6, range(6), [1] * 6], "uint32"), "perform")
    np.testing.assert_array_equal(double.ravel(), (second >> 5) * 2.0**-27 + (first >> 6) * 2.0**-53)
    np.testing.assert_array_equal(single * 2**24, np.c_[first[:4].reshape(2, 2), second[:4:2]] >> 8)


def test_dropout_of_any_width_is_independent(only_kernels, compilations):
    x = T.fmatrix()
    mask = downhill.function([x], undeprecated(random_stream(0).bernoulli)(0.5, size=x.shape))
    for width in (0, 1, *range(2, 40, 3)):
        found = mask(np.empty((4000, width), "float32"))
        assert found.shape == (4000, width)
        if width > 1:
            assert abs(np.corrcoef(found.T) - np.eye(width)).max() < 0.08
            assert scipy.stats.binomtest(found.sum(), found.size).pvalue > 1e-4
    assert len(compilations) <= 6
