"""Native sorts and searches, against NumPy."""

import numpy as np
import pytest
from support import NAME, assert_engines_agree, by_native_engine
from targets import RUNNABLE, generate_for

from downhill.symbolic import grad
from downhill.symbolic import tensor as T


def awkward(shape, dtype, seed=0):
    """With ties, both zeros, infinities, NaN of both signs, and values that differ in their last bits."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "b":
        return rng.random(shape) < 0.5
    if np.dtype(dtype).kind != "f":
        ends = np.iinfo(dtype)
        wide, near = (rng.integers(ends.min, high, shape, dtype, endpoint=True) for high in (ends.max, ends.min + 9))
        return np.where(rng.random(shape) < 0.5, wide, near)
    close = 1 + rng.integers(50, size=shape) * np.finfo(dtype).eps
    special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-42], shape)
    return np.choose(rng.integers(4, size=shape), [rng.normal(size=shape), close, -close, special]).astype(dtype)


def assert_sorted(value, axis, is_fixed=False, threads=None):
    x = T.TensorType(value.dtype.name, value.shape if is_fixed else (None,) * value.ndim)()
    outputs = [T.sort(x, axis), T.argsort(x, axis), T.argsort(T.argsort(x, axis), axis)]
    order = np.argsort(value, axis, kind="stable")
    expected = [np.sort(value, axis), order, np.argsort(order, axis)]
    for ours, theirs in zip(by_native_engine(outputs, {x: value}, [e.shape for e in expected], threads), expected):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint64", "uint32", "int8", "bool"])
def test_vectors_of_any_length(dtype):
    for length in [0, 1, 2, 63, 64, 65, 200, 256, 1000, 70001]:
        assert_sorted(awkward(length, dtype, length), 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [2, 9, 33, 64, 65])
def test_short_rows(length, dtype):
    assert_sorted(awkward((3000, length), dtype), 1, threads=2)


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_every_axis(axis):
    assert_sorted(awkward((7, 12, 5), "float32"), axis)


@pytest.mark.parametrize("target", RUNNABLE[1:], ids=lambda target: target.cpu)
def test_narrower_vectors(target, monkeypatch):
    generate_for(target, monkeypatch)
    assert_sorted(awkward(777, "float64"), 0)


@pytest.mark.parametrize("axis", [0, 1])
def test_gradients_and_order_statistics(axis):
    x, value = T.dmatrix(), np.random.default_rng(0).normal(size=(8, 5))
    ordered = T.sort(T.tanh(x), axis)
    losses = [(ordered * np.arange(40).reshape(8, 5)).sum(), ordered[-3:].sum(), ordered[x.shape[0] // 2].sum()]
    losses += [T.median(x, axis).sum()] if hasattr(T, "median") else []
    assert_engines_agree([*losses, *(grad(each, x) for each in losses)], {x: value})


@pytest.mark.skipif(NAME != "aesara", reason="only Aesara has the op")
@pytest.mark.parametrize("k", [1, 3, -2])
def test_top_k(k):
    x = T.dmatrix()
    values, places = T.topk_and_argtopk(x, k, sorted=False, idx_dtype="int32")
    outputs = [T.sort(values), T.sort(places), grad((values**2).sum(), x)]
    assert_engines_agree(outputs, {x: np.random.default_rng(0).normal(size=(4, 6))})


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_searchsorted(dtype):
    table, values = T.vector(dtype=dtype), T.matrix(dtype=dtype)
    search = T.extra_ops.searchsorted
    outputs = [search(T.sort(table), values), search(table, values, "right", T.argsort(table))]
    for length in (1, 2, 7, 100):
        assert_engines_agree(outputs, {table: awkward(length, dtype), values: awkward((9, 13), dtype, 1)})
