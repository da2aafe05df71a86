"""``symbolic.matmul`` against NumPy."""

import numpy as np
import pytest
from support import assert_engines_agree, by_library, param

import downhill
from downhill.symbolic import grad, matmul, softmax
from downhill.symbolic import tensor as T

R = np.random.default_rng(0)
SHAPES = [
    [(3,), (3,)],
    [(3,), (2, 3, 4)],
    [(2, 4, 3), (3,)],
    [(2, 5, 4, 3), (3, 2)],
    [(4, 3), (2, 5, 3, 2)],
    [(2, 4, 3), (2, 3, 5)],
    [(1, 4, 3), (2, 3, 1)],
    [(2, 3, 4, 5), (2, 3, 5, 1)],
    [(2, 1, 4, 5), (3, 5, 2)],
]


def differences(function, x):
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    return np.reshape([(function(x + step) - function(x - step)) / 2e-6 for step in steps], x.shape)


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_value_and_gradients(shapes):
    x, y = (R.normal(size=shape) for shape in shapes)
    a, b = (T.TensorType("float64", [1 if length == 1 else None for length in shape])() for shape in shapes)
    outputs = [matmul(a, b), *grad(T.sin(matmul(a, b)).sum(), [a, b])]
    product, for_x, for_y = by_library(outputs, {a: x, b: y})
    assert product.shape == (x @ y).shape
    np.testing.assert_allclose(product, x @ y, rtol=1e-12)
    np.testing.assert_allclose(for_x, differences(lambda x: np.sin(x @ y).sum(), x), atol=1e-7)
    np.testing.assert_allclose(for_y, differences(lambda y: np.sin(x @ y).sum(), y), atol=1e-7)
    if len(shapes[1]) > 2 and len(shapes[0]) > 2:
        assert_engines_agree(outputs, {a: x, b: y})


def test_attention_with_keys_that_all_rows_share(on):
    def loss_of(keys):
        weights = np.exp(queries @ keys)
        return ((weights / weights.sum(-1, keepdims=True) @ queries) ** 2).mean()

    queries, start = R.normal(size=(5, 2, 4, 3)), R.normal(size=(1, 2, 3, 4))
    q, keys = T.dtensor4(), param(start)
    loss = (matmul(softmax(matmul(q, keys)), q) ** 2).mean()
    downhill.minimize(loss, queries, algo="sgd", learning_rate=1, max_updates=1, **on)
    np.testing.assert_allclose(keys.get_value(), start - differences(loss_of, start), atol=1e-8)


def test_stacks_of_other_shapes_are_refused():
    a, b = T.dtensor4(), T.dtensor4()
    with pytest.raises(ValueError):
        downhill.function([a, b], matmul(a, b))(np.ones((2, 3, 1, 1)), np.ones((3, 2, 1, 1)))
    with pytest.raises(ValueError, match="scalar"):
        matmul(a, 2)
