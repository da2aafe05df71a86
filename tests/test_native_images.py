"""The native kernels of convolution and pooling against their NumPy forms, on random settings and odd sizes."""

import os

import numpy as np
import pytest
from support import GRAPH, NATIVE, assert_engines_agree, by_library, by_native_engine, param, run_epochs, values_of
from targets import RUNNABLE, generate_for

import downhill
from downhill.symbolic import conv2d, grad, pool_2d, pool_3d, scan
from downhill.symbolic import tensor as T
from downhill.symbolic.nn.convolution import Correlate, apply_convolution
from downhill.symbolic.nn.pooling import MODES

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
    assert_engines_agree(with_gradients(result, givens), givens)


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
    assert_engines_agree(with_gradients(result, givens), givens)


def normal(dtype, *shapes):
    rng = np.random.default_rng(0)
    return {variable_for(value): value for value in (rng.normal(size=shape).astype(dtype) for shape in shapes)}


@pytest.mark.parametrize(
    ("images", "filters"),
    [((3, 64, 4, 3), (128, 64, 3, 3)), ((2, 9, 70, 51), (21, 9, 2, 3)), ((45, 2, 13, 12), (5, 2, 3, 3))],
    ids=["filters in panels", "images larger than the cache", "blocks and threads"],
)
def test_large_arrays(images, filters):
    givens = normal("float64", images, filters)
    assert_engines_agree(with_gradients(conv2d(*givens, border_mode="half"), givens), givens, threads=3)


def test_second_derivatives():
    givens = normal("float64", (3, 4, 9, 8), (6, 2, 3, 2))
    result = conv2d(*givens, border_mode=1, subsample=(2, 1), num_groups=2)
    _, *slopes = with_gradients(pool_2d(result, (2, 2), stride=(1, 2)), givens)
    assert_engines_agree(grad(sum((each**2).sum() for each in slopes), list(givens)), givens)


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: f"{target.vector_bytes} bytes")
def test_transpositions_are_exact(target, monkeypatch):
    generate_for(target, monkeypatch)
    givens = normal("float32", (5, 3, 37), (2, 21, 19), (90, 2, 3), (4, 45, 7)) | normal("float64", (3, 9, 23))
    outputs = [x[:, :, ::step].transpose(0, 2, 1).flatten() for x in givens for step in (1, -1)]
    expected = by_library(outputs, givens)
    for ours, theirs in zip(by_native_engine(outputs, givens, [each.shape for each in expected]), expected):
        np.testing.assert_array_equal(ours, theirs)


def network():
    rng, x = np.random.default_rng(0), T.dtensor4("x")
    params = [param(rng.normal(size=shape) / 4) for shape in [(5, 2, 3, 3), (5,), (3, 5, 1, 2)]]
    hidden = T.tanh(conv2d(x, params[0], border_mode="half") + params[1][:, None, None])
    return params, (conv2d(pool_2d(hidden, (2, 2), ignore_border=True), params[2]) ** 2).mean()


def after_an_epoch(data, **options):
    params, loss = network()
    run_epochs(downhill.SGD(loss), 1, data, learning_rate=0.1, **options)
    return values_of(params)


def test_images_of_changing_sizes_share_their_kernels(compilations):
    rng = np.random.default_rng(0)
    batches = [[rng.normal(size=(3, 2, height, 2 * height + 5))] for height in (6, 8, 11, 14, 13, 22, 17)]
    np.testing.assert_allclose(after_an_epoch(batches, **NATIVE), after_an_epoch(batches, **GRAPH), rtol=1e-11)
    assert len(compilations) == 4  # For training and for validation: the first size, and all others.


def test_stored_images_are_summed_block_by_block():
    images = np.random.default_rng(0).normal(size=(23, 2, 7, 6))
    stored = pytest.importorskip("dask.array").from_array(images, chunks=(5, -1, -1, -1))
    found = after_an_epoch(stored, batch_size=0, **NATIVE)
    np.testing.assert_allclose(found, after_an_epoch(images, batch_size=0, **GRAPH), rtol=1e-11)


def test_convolution_in_a_loop():
    frames, filters = givens = normal("float64", (4, 3, 5, 6, 7), (5, 5, 3, 3))

    def step(frame, state):
        return T.tanh(frame + pool_2d(conv2d(state, filters / 6, border_mode="full"), (3, 3), True, (1, 1)))

    assert_engines_agree(with_gradients(scan(step, frames, T.zeros_like(frames[0]))[0], givens), givens)


def test_no_images():
    givens = normal("float64", (0, 2, 5, 5), (3, 2, 2, 2))
    _, _, slope = with_gradients(pool_2d(conv2d(*givens, border_mode=1), (2, 2), stride=(1, 1)), givens)
    assert not by_native_engine([slope], givens, [(3, 2, 2, 2)])[0].any()


@pytest.mark.parametrize("seed", range(len(SEEDS) // 4))
def test_random_convolution_of_many_channels(seed, monkeypatch):
    generate_for(RUNNABLE[seed % len(RUNNABLE)], monkeypatch)
    rng, givens = np.random.default_rng(seed), {}
    outputs, inputs = rng.integers(24, 50, 2)
    shapes = (rng.choice([1, 5]), inputs, *rng.integers(7, 13, 2)), (outputs, inputs, 3, 3)
    dtype = "float64" if seed % 2 else "float32"
    arrays = [in_any_layout(rng, (rng.normal(size=shape) / 4).astype(dtype), givens) for shape in shapes]
    result = conv2d(*arrays, border_mode=rng.integers(3, size=(2, 2)).tolist(), filter_flip=seed % 4 < 2)
    assert_engines_agree(with_gradients(result, givens), givens, threads=2)


def test_flat_regions_tie_and_nan_keeps_to_its_windows_with_many_channels():
    x, filters = givens = normal("float32", (2, 32, 12, 12), (32, 32, 3, 3))
    givens[x][:, :, 1:6], givens[x][:, :, 6:9], givens[x][0, 0, 11, 4] = givens[x][:, :, :1, :1], 0, np.nan
    (result,) = by_native_engine([conv2d(x, filters)], givens, [(2, 32, 10, 10)])
    assert (result[:, :, 1:4] == result[:, :, 1:2, :1]).all() and not result[:, :, 6].any()
    assert np.argwhere(np.isnan(result).any(axis=1)).tolist() == [[0, 9, 2], [0, 9, 3], [0, 9, 4]]
