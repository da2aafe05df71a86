"""The native kernels of convolution and pooling against their NumPy forms, on random settings and odd sizes."""

import os

import numpy as np
import pytest
from support import assert_engines_agree
from targets import RUNNABLE, generate_for

from downhill.symbolic import grad, pool_2d, pool_3d
from downhill.symbolic import tensor as T
from downhill.symbolic.convolution import Correlate, apply_convolution
from downhill.symbolic.pooling import MODES

# DOWNHILL_TEST_IMAGES=500 tries more.
SEEDS = range(int(os.environ.get("DOWNHILL_TEST_IMAGES", "18")))


def variable_for(value):
    return T.TensorType(value.dtype.name, (None,) * value.ndim)()


def in_any_layout(rng, value, givens):
    """A variable with that value, whose axes lie in memory as given, with the channels last, or in any order."""
    axes = list(range(value.ndim))
    order = [axes, [0, *axes[2:], 1], rng.permutation(axes).tolist()][rng.integers(3)]
    givens[stored := variable_for(value)] = np.ascontiguousarray(value.transpose(order))
    return stored.transpose(np.argsort(order).tolist())


def with_gradients(result, givens):
    return [result, *grad(T.sin(result).sum(), list(givens))]


def random_convolution(rng, dtype):
    ndim, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 1, 2, 3, 11, 20])
    inputs, outputs = rng.choice([1, 2, 3, 5, 8, 16, 19, 40] if groups < 3 else [1, 1, 2, 3], 2)
    window, strides, dilations = (rng.choice(each, ndim) for each in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 2]))
    lengths = (window - 1) * dilations + rng.integers(1, [0, 60, 14, 5][ndim], ndim)
    border = ["valid", "half", "full", rng.integers(3, size=(ndim, 2)).tolist()][rng.integers(4 if ndim < 3 else 2)]
    images = rng.normal(size=(rng.choice([1, 2, 7]), groups * inputs, *lengths))
    filters = rng.normal(size=(groups * outputs, inputs, *window)) / np.sqrt(inputs * window.prod())
    givens = {}
    arrays = [in_any_layout(rng, each.astype(dtype), givens) for each in (images, filters)]
    settings = border, strides, rng.random() < 0.5, dilations, groups, False
    return apply_convolution(Correlate, ndim, *arrays, (), *settings), givens


@pytest.mark.parametrize("seed", SEEDS)
def test_random_convolution(seed, monkeypatch):
    generate_for(RUNNABLE[seed % len(RUNNABLE)], monkeypatch)
    result, givens = random_convolution(np.random.default_rng(seed), "float64" if seed % 2 else "float32")
    assert_engines_agree(with_gradients(result, givens), givens, simplify=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pooling_with_ties(seed, monkeypatch):
    generate_for(RUNNABLE[seed % len(RUNNABLE)], monkeypatch)
    rng, givens = np.random.default_rng(seed), {}
    ndim, ignores_border = rng.choice([2, 2, 3]), rng.random() < 0.6
    window = rng.integers(1, 4, ndim)
    strides, margins = window if rng.random() < 0.5 else rng.integers(1, 4, ndim), rng.integers(window) * ignores_border
    shape = [*rng.choice([1, 3, 8, 21], rng.choice([0, 1, 2, 2, 2])), *(window + rng.integers(7, size=ndim))]
    x = in_any_layout(rng, rng.integers(-4, 0, shape).astype("float64" if seed % 5 < 2 else "float32"), givens)
    mode = ("max", *MODES)[seed // 2 % 5]
    result = (pool_2d if ndim == 2 else pool_3d)(x, window, ignores_border, tuple(strides), tuple(margins), mode)
    assert_engines_agree(with_gradients(result, givens), givens, simplify=False)
