"""Gradients in which zero times anything is zero, and the search for what is really not finite."""

import numpy as np
import pytest
from support import by_library, by_native_engine, param

from downhill.symbolic import conv2d, log_softmax, random_stream, scan, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.ops import OpFromGraph
from downhill.updates.objective import Objective

X = np.random.default_rng(0).normal(size=(9, 3))
Y = X @ [2, -1, 0.5]
KEPT = np.arange(9) % 4 != 1
x, y = T.dmatrix("x"), T.dvector("y")


def objective_of(loss):
    return Objective(loss, None, [x, y], (), (), False)


def gradients(loss, data, careful=True, native=False):
    found, givens = objective_of(loss).prepared(careful=careful).gradients, dict(zip([x, y], data))
    if native:
        return by_native_engine(found, givens, [each.type.shape for each in found])
    return by_library(found, givens)


def assert_mended(loss, data, expected, native):
    assert not all(np.isfinite(each).all() for each in gradients(loss, data, careful=False))
    for found, right in zip(gradients(loss, data, native=native), expected, strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-11, atol=1e-14, equal_nan=False)


def wrapped_norm(w):
    v = T.dvector()
    return OpFromGraph([v], [T.sqrt((v * v).sum())])(w)


NORMS = {
    "norm": lambda w: w.norm(2),
    "root of a dot product": lambda w: T.sqrt(w @ w),
    "distances between equal points": lambda w: T.sqrt(((T.outer(w, w + 1)[:, None] - w) ** 2).sum(2)).sum(),
    "inside an op": wrapped_norm,
}


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("norm", NORMS)
def test_norm_at_the_origin(norm, native):
    w = param(np.zeros(3))
    assert_mended(((x @ w - y) ** 2).mean() + 0.1 * NORMS[norm](w), [X, Y], [-2 * X.T @ Y / 9], native)


@pytest.mark.parametrize("native", [False, True])
def test_power_of_a_zero_dose(native):
    k, n = param(2), param(0.7)
    doses = np.array([0, 0.5, 3])
    powers = (doses[1:] / 2) ** 0.7
    expected = [-0.7 / 2 * powers.sum(), (np.log(doses[1:] / 2) * powers).sum()]
    assert_mended(((y / k) ** n).sum(), [X, doses], expected, native)


@pytest.mark.parametrize("native", [False, True])
def test_missing_targets(native):
    w = param([1, 2, 3])
    squares = (x @ w - y) ** 2
    loss = squares[np.flatnonzero(KEPT)].sum() if native else squares[~T.isnan(y)].sum()
    expected = 2 * X[KEPT].T @ (X @ [1, 2, 3] - Y)[KEPT]
    assert_mended(loss, [X, np.where(KEPT, Y, np.nan)], [expected], native)


def recurrence(h):
    return scan(lambda column, total: T.tanh(total * column + column), h.T, T.zeros_like(h[:, 0]))[0][-1]


@pytest.mark.parametrize(
    ("top", "native"),
    [(lambda h: softmax(h)[:, 0], True), (lambda h: log_softmax(h)[:, 1], True), (recurrence, False)],
)
def test_missing_features_under_a_network(top, native):
    first, second = param(np.linspace(-1, 1, 12).reshape(3, 4)), param(np.linspace(2, -1, 8).reshape(4, 2))
    loss = T.switch(y > 0, top(T.tanh(x @ first) @ second), 0).sum()
    expected = gradients(loss, [X[KEPT], np.ones(KEPT.sum())], careful=False)
    assert_mended(loss, [np.where(KEPT[:, None], X, np.nan), KEPT * 1.0], expected, native)


def test_missing_images_under_a_convolution():
    filters = param([[[[1, -2]]]])
    loss = T.switch(y > 0, (conv2d(x[:, None, None, :], filters) ** 2).sum(axis=(1, 2, 3)), 0).sum()
    expected = gradients(loss, [X[KEPT], np.ones(KEPT.sum())], careful=False)
    assert_mended(loss, [np.where(KEPT[:, None], X, np.nan), KEPT * 1.0], expected, native=False)


@pytest.mark.parametrize("native", [False, True])
def test_infinite_slope_is_not_hidden(native):
    (found,) = gradients(T.sqrt(x @ param(np.zeros(3))).sum(), [X * [1, 0, 1], Y], native=native)
    assert np.isfinite(found).tolist() == [False, True, False]


def test_second_derivative_where_a_factor_is_zero():
    w = param(np.zeros(3))
    prepared = objective_of(((x @ w) ** 2).sum()).prepared(careful=True)
    (found,) = by_library(prepared.differentiate(prepared.gradients[0].sum(), [w]), {x: X})
    np.testing.assert_allclose(found, 2 * X.T @ X.sum(axis=1))


CAUSES = {
    "log(-2) gives nan": lambda w: T.tanh(T.log(w - 2)).sum(),
    "exp(800) gives inf": lambda w: (T.exp(800 * w) - T.exp(800 * w[::-1] + 1) ** 0).sum(),
    "division(1, 0) gives inf": lambda w: (T.switch(w > 5, T.log(w - 2), 0) + 1 / w).sum(),
    "'y' holds nan": lambda w: (y.sum() * w).sum(),
    "the derivative of sqrt(0) is not finite": lambda w: T.sqrt(w).sum() + T.tanh(w).sum() + (w[:1] * 3).norm(2),
    "the derivative of arccos(1) is not finite": lambda w: (T.arccos(w) * random_stream(0).normal(size=(2,))).sum(),
    None: lambda w: w[:1].norm(2),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_first_operation_that_is_not_finite(cause):
    assert objective_of(CAUSES[cause](param([0, 1]))).first_non_finite([X, Y * np.nan]) == cause
