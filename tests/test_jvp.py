"""Forward derivatives, against central differences."""

import os

import numpy as np
import pytest
import random_batches
from matrices import S, cholesky, eigh
from random_batches import interpreted
from support import only_pytensor

import downhill
from downhill.symbolic import NAME, conv2d, grad, scan, shared, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.autodiff.jvp import NoJacobian, push_forward
from downhill.symbolic.graph.traversal import walk
from downhill.symbolic.library import ifelse, module

X = np.random.default_rng(0).normal(size=(5, 3))
PICKS = np.array([2, 0, 0, 1])
until, Assert = module("scan.utils").until, module("raise_op").Assert
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def gram(w):
    return w @ w.T + np.diag([2.0, 3])


def with_updates(w):
    total = shared(np.ones(3))
    _, updates = scan(lambda row: {total: T.sin(total * row)}, [w])
    return updates[total]


def with_taps(w):
    def step(x, older, old, count, rate):
        return T.tanh(old - rate * older + x), count + 1, old * count

    states = [{"initial": w[0, :2], "taps": [-2, -1]}, T.as_tensor(np.int64(1)), None]
    outputs, _ = scan(step, [w.flatten()], states, [w[1, 0]])
    return outputs[0] + outputs[2]


FUNCTIONS = {
    "elementwise": lambda w: T.tanh(w[0] * X) / w[1, 0] - T.maximum(w[1], X) ** 2 + T.erf(w[0]) ** w[1],
    "broadcast": lambda w: (w[0] + X).sum(axis=0) + (w[:, 0][:, None] + X[:2]).mean(),
    "products": lambda w: T.dot(T.dot(X, w.T), w) @ w[0] + T.dot(w[0], w[1]) + T.dot(w[0], X.T),
    "indices": lambda w: w[1][PICKS] * w[:, PICKS][0] + w[PICKS % 2, PICKS] + w[::-1, 1:].flatten(),
    "writes": lambda w: T.inc_subtensor(T.set_subtensor(T.as_tensor(X)[1:3], w**2)[PICKS], w[0, 1]),
    "joins": lambda w: T.concatenate([w, X[:2], w * w], axis=-1).cumsum(axis=1)[0] * T.stack([w[0, 0], 2.0]).prod(),
    "shapes": lambda w: T.alloc(w[0], 4, 3).reshape((2, -1)).T * w.reshape((6, 1)),
    "other ops": lambda w: softmax(w) * w.max(axis=0) + w.cumprod(axis=1),
    "a loop": lambda w: scan(lambda x, state, w: T.sin(state * w[0] + x), [T.as_tensor(X)], [w[1]], [w])[0],
    "taps": with_taps,
    "until": lambda w: scan(lambda x, w: (x * w + 1, until(x.sum() > 9)), None, [w[0]], [w[1]], n_steps=50)[0] ** 2,
    "updates": with_updates,
    "a branch": lambda w: ifelse(w[0, 0] > 0, w * w, w * w[Assert("not taken")(T.as_tensor(0), w[0, 0] < 0)]),
    "a mask": lambda w: (w * X[:2])[w > 0.9] ** 2,
    "a declared one": lambda w: T.specify_shape(w[:1], (1, 3)) * X + w[:, :1].reshape((1, 2)).sum(1) * w[0],
    "a permutation": lambda w: T.permute_row_elements(w * w, [1, 2, 0]),
    "a solve of two that move": lambda w: S.solve(gram(w) + X[:2, :2], w) + S.solve_triangular(gram(w), w),
    "a spectrum": lambda w: eigh(gram(w) + X[:2, :2], lower=False)[1] ** 2 * eigh(gram(w) + X[:2, :2])[0],
    "a matrix exponential": lambda w: S.expm(w[:, :2] - 1),
    "a convolution": lambda w: conv2d((w.T @ w)[None, None], w[None, None, :, :2]),
    "the gradient of a loop": lambda w: grad((with_taps(w) ** 2).sum(), w),
    "the gradient of a factorization": lambda w: grad(T.sin(S.solve(cholesky(gram(w)), w)).sum(), w),
    "the gradient of a density": lambda w: grad((T.gammaln(w) * softmax(w) * w.max()).sum(), w),
}


def vectorized_loop(w):
    row = T.dvector()
    states = scan(lambda x, state, rate: T.sin(state * rate + x), [row], [row[0]], [w[0, 1]])[0]
    return random_batches.by_vectorize_graph([states], {row: w}, None)[0]


if NAME == "pytensor":
    FUNCTIONS["a vectorized loop"] = vectorized_loop


@pytest.mark.parametrize("name", FUNCTIONS)
def test_tangents_are_the_derivatives(name):
    rng, w = np.random.default_rng(1), T.dmatrix()
    start, directions, output = rng.uniform(0.5, 1.5, (2, 3)), rng.normal(size=(2, 3, 2)), FUNCTIONS[name](w)
    (tangent,) = push_forward([output], {w: T.as_tensor(directions)}, 2)
    value, tangents = (downhill.function([w], each, on_unused_input="ignore", verbose=0) for each in (output, tangent))
    # The rule of five points, whose error is of the fourth order.
    weights, step = {1: 8, -1: -8, 2: -1, -2: 1}, 1e-4
    expected = [
        sum(c * value(start + n * step * way) for n, c in weights.items()) for way in np.moveaxis(directions, 2, 0)
    ]
    np.testing.assert_allclose(tangents(start), np.stack(expected, -1) / (12 * step), rtol=1e-8, atol=1e-8)
    if name != "a branch":  # This interpreter computes both.
        np.testing.assert_allclose(interpreted([w], tangent)(start), tangents(start), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("DOWNHILL_TEST_SEEDS", 2))))
def test_random_graphs(seed):
    try:
        random_batches.check_tangents(seed)
        random_batches.check_curvature(seed)
    except random_batches.NoReference:
        pytest.skip("the library cannot compute this itself")


@only_pytensor
def test_a_vectorized_op_that_holds_a_graph_in_float32():
    row, w, directions = T.fvector(), T.fmatrix(), np.arange(12.0).reshape(2, 3, 2)
    (diagonals,) = random_batches.by_vectorize_graph([T.diag(row)], {row: w}, None)
    (tangent,) = push_forward([diagonals], {w: T.as_tensor(directions)}, 2)
    np.testing.assert_array_equal(downhill.function([], tangent)(), np.eye(3)[..., None] * directions[:, None])


def test_the_graph_does_not_grow_with_the_directions():
    w, basis = T.dmatrix(), T.dtensor3()
    sizes = [len(walk(push_forward([FUNCTIONS["other ops"](w)], {w: basis}, count))[1]) for count in (2, 200)]
    assert sizes[0] == sizes[1]


def test_a_path_through_complex_numbers_is_not_dropped():
    w = T.dvector()
    with pytest.raises(NoJacobian, match="complex"):
        push_forward([abs(w + 1j) + w], {w: T.dmatrix()}, 2)
