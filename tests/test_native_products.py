"""Matrix products, for each way in which they are cut, and for rows that do not fill a tile."""

import numpy as np
import pytest
from support import NATIVE, by_native_engine, only_pytensor, run_epochs
from targets import RUNNABLE, generate_for

import downhill
from downhill.symbolic import NAME, shared
from downhill.symbolic import tensor as T


def whole_numbers(*shape):
    """Their sums of products are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype("float32")


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("is_transposed", [False, True], ids=["by depth", "by columns"])
def test_few_rows_meet_large_weights(is_transposed, target, monkeypatch):
    generate_for(target, monkeypatch)
    x, weights = T.fmatrix(), whole_numbers(709, 333)
    product = T.dot(x, shared(weights.T.copy()).T if is_transposed else shared(weights))
    for rows in (1, 13, 43):
        data = whole_numbers(rows, 709)
        (found,) = by_native_engine([product], {x: data}, [(rows, 333)], threads=3)
        np.testing.assert_array_equal(found, data @ weights)


@pytest.mark.parametrize("columns", [5, 30, 45, 64])
def test_any_number_of_rows_leaves_the_next_alone(columns):
    x, weights = T.fmatrix(), whole_numbers(300, columns)
    for rows in range(1, 18):
        data = whole_numbers(rows, 300)
        outputs = [T.dot(x, weights), T.dot(x[::-1], weights)]
        found = by_native_engine(outputs, {x: data}, [(rows, columns)] * 2)
        np.testing.assert_array_equal(found, [data @ weights, data[::-1] @ weights])


@pytest.mark.parametrize("rows", [3, 10, 15, 19])
def test_stack_of_small_matrices(rows):
    a, b = (T.TensorType("float32", (None, None, None))() for _ in range(2))
    givens = {a: whole_numbers(4, rows, 7), b: whole_numbers(4, 7, 18)}
    product = T.matmul(a, b) if NAME == "pytensor" else T.batched_dot(a, b)
    np.testing.assert_array_equal(by_native_engine([product], givens, [(4, rows, 18)])[0], givens[a] @ givens[b])


def test_gradient_of_tied_weights():
    x, h = T.fmatrix(), T.fmatrix()
    givens = {x: whole_numbers(21, 6), h: whole_numbers(21, 6) % 5}
    expected = givens[x].T @ givens[h]
    outputs = [T.dot(x.T, h) + 2 * T.dot(h.T, x + x).T, T.dot(x.T, h) - T.dot(x.T, h).T]
    np.testing.assert_array_equal(
        by_native_engine(outputs, givens, [(6, 6)] * 2), [5 * expected, expected - expected.T]
    )


@only_pytensor
@pytest.mark.parametrize("form", ["stack on the left", "stack of vectors", "two stacks", "broadcast"])
def test_matrix_that_serves_a_stack_has_one_product_for_its_gradient(form):
    formula = {
        "stack on the left": lambda x, w: x @ w,
        "stack of vectors": lambda x, w: (w.T @ x[:, 0, :, None])[..., 0],
        "two stacks": lambda x, w: x.reshape((-1, 2, 3, 9)) @ w,
        "broadcast": lambda x, w: (x[:, 0, :, None] * w).sum(1),
    }[form]
    data, start = whole_numbers(5, 6, 9).astype("float64"), whole_numbers(9, 11).astype("float64")
    w = shared(start.copy())
    optimizer = downhill.SGD((formula(T.dtensor3(), w) ** 2).sum() / 2)
    run_epochs(optimizer, 1, [[data]], learning_rate=1, **NATIVE)
    rows = data.reshape(-1, 9) if "stack" in form and "vectors" not in form else data[:, 0]
    np.testing.assert_array_equal(start - w.get_value(), rows.T @ rows @ start)
    assert "float64[9, 11] = Matmul" in optimizer.explain() or "float64[11, 9] = Matmul" in optimizer.explain()


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("columns", [2, 5, 20, 37, 150])
def test_one_row_sums_any_depth(columns, target, monkeypatch):
    generate_for(target, monkeypatch)
    x, weights = T.fmatrix(), T.fvector()
    for depth in (1, 3, 4, 33, 258, 1031):
        givens = {x: whole_numbers(depth, columns), weights: whole_numbers(depth)}
        (found,) = by_native_engine([T.dot(weights, x)], givens, [(columns,)], threads=3)
        np.testing.assert_array_equal(found, givens[weights] @ givens[x])


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("columns", [100, 168, 210])
def test_panels_of_two_widths_cover_the_columns(columns, target, monkeypatch):
    generate_for(target, monkeypatch)
    x, weights = T.fmatrix(), whole_numbers(301, columns)
    data = whole_numbers(29, 301)
    outputs = [T.dot(x, shared(weights)), T.dot(x, shared(weights.T.copy()).T)]
    for found in by_native_engine(outputs, {x: data}, [(29, columns)] * 2, threads=3):
        np.testing.assert_array_equal(found, data @ weights)


def test_products_that_prefetch():
    x, data, weights = T.fmatrix(), whole_numbers(300, 1001), whole_numbers(1001, 900)
    product = T.dot(x, w := shared(weights))
    outputs = [product, T.dot(x.T, product % 3), T.dot(product % 3, w.T)]
    expected = [data @ weights, data.T @ (data @ weights % 3), (data @ weights % 3) @ weights.T]
    for found, each in zip(by_native_engine(outputs, {x: data}, [each.shape for each in expected]), expected):
        np.testing.assert_array_equal(found, each)
