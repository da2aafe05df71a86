"""Products whose columns would not fill a vector: folded along the depth, or transposed."""

import numpy as np
import pytest
from support import NATIVE, by_native_engine, run_epochs
from targets import RUNNABLE, generate_for

import downhill
from downhill.symbolic import NAME, shared
from downhill.symbolic import tensor as T


def whole_numbers(*shape, dtype="float32"):
    """Their sums of products are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize(
    ("dtype", "depth", "columns", "is_transposed"),
    [
        ("float32", 45, 7, False),
        ("float32", 32, 2, True),
        ("float32", 1003, 21, False),
        ("float32", 1003, 21, True),
        ("float32", 78, 35, False),
        ("float64", 333, 3, True),
        ("float64", 47, 10, False),
        ("float64", 600, 17, False),
    ],
)
def test_a_layer_and_its_gradient(dtype, depth, columns, is_transposed, target, monkeypatch):
    generate_for(target, monkeypatch)
    start = whole_numbers(depth, columns, dtype=dtype)
    w, x = shared(start.T.copy() if is_transposed else start.copy()), T.matrix(dtype=dtype)
    optimizer = downhill.SGD((T.dot(x, w.T if is_transposed else w) ** 2).sum() / 2)
    for rows, threads in [(31, 1), (32, 1), (33, 1), (50, 3), (701, 1), (701, 3)]:
        w.set_value(start.T.copy() if is_transposed else start.copy())
        data = whole_numbers(rows, depth, dtype=dtype)
        run_epochs(optimizer, 1, [[data]], learning_rate=1, threads=threads, **NATIVE)
        end = w.get_value().T if is_transposed else w.get_value()
        np.testing.assert_array_equal(start - end, data.T @ (data @ start))
        assert ("folded" in optimizer.explain()) == (rows > 31)
    assert is_transposed or columns > 30 or ", transposed" in optimizer.explain()


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize(("side", "columns"), [(33, 3), (75, 20), (50, 9)])
def test_stacks(side, columns, target, monkeypatch):
    generate_for(target, monkeypatch)
    a, b = (T.TensorType("float32", (None, None, None))() for _ in range(2))
    givens = {a: whole_numbers(5, side, side), b: whole_numbers(5, side, columns)}
    multiply = T.matmul if NAME == "pytensor" else T.batched_dot
    found = by_native_engine([multiply(a, b), multiply(a.swapaxes(1, 2), b)], givens, [(5, side, columns)] * 2)
    np.testing.assert_array_equal(found, [givens[a] @ givens[b], givens[a].swapaxes(1, 2) @ givens[b]])


def test_an_infinity_stays_in_its_row_and_its_column():
    x, data, weights = T.fmatrix(), whole_numbers(40, 37) + 4, whole_numbers(37, 5) + 4
    data[7, 0] = weights[36, 2] = np.inf
    (found,) = by_native_engine([T.dot(x, shared(weights))], {x: data}, [(40, 5)])
    np.testing.assert_array_equal(found, (data[:, :, None] * weights).sum(1))
