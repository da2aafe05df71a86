"""Losses that are valid but more often a slip get one warning, and their look-alikes get none."""

import warnings

import numpy as np
import pytest
from support import GRAPH, param

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X @ [2, -1, 0.5]
x, y, targets = T.dmatrix("x"), T.dvector("y"), T.dcol("targets")
w, column = param(np.zeros(3)), param(np.zeros((3, 1)))
errors = x @ w - y


def warned(loss, data=(X, Y), options=(), **arguments):
    """The warnings from making an optimizer and running it twice."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        optimizer = downhill.SGD(loss, **arguments)
        for _ in range(2):
            optimizer.minimize(data, max_updates=1, **GRAPH, **dict(options))
    return [str(each.message) for each in caught]


CROSSED = {
    "column of weights": lambda: warned(((x @ column - y) ** 2).mean()),
    "product in a cross-entropy": lambda: warned((y * T.log(T.sigmoid(x @ column))).mean()),
    "summed for each row": lambda: warned(T.sqrt(((x @ column - y) ** 2).sum(axis=1) + 1).mean()),
    "masked": lambda: warned(((x @ column - y) ** 2)[y > 0].mean()),
    "monitor": lambda: warned(errors.mean(), monitors={"right": T.eq((x @ w)[:, None] > 0, y > 0).mean()}),
    "callable": lambda: warned(abs(y - x @ column).mean(), lambda: (X[:32], Y[:32])),
    "batches": lambda: warned(abs(y - x @ column).mean(), [[X[:32], Y[:32]]]),
    "constants": lambda: warned(abs(T.dot(X[:32], column) - Y[:32]).mean(), None),
}


@pytest.mark.parametrize("case", CROSSED)
def test_column_against_a_vector(case):
    (message,) = CROSSED[case]()
    assert "prediction of shape (32, 1) meets a target of shape (32,)" in message


def test_vector_against_a_column():
    (message,) = warned(((x @ w - targets) ** 2).mean(), [X, Y[:, None]], {"batch_size": 0})
    assert "prediction of shape (60,) meets a target of shape (60, 1)" in message


@pytest.mark.parametrize(
    "loss",
    [
        (abs(errors[:, None] - errors[None, :]) * (y[:, None] > y)).mean(),
        (T.tanh(y[:, None] * param(np.ones(32))).sum(axis=1) - x[:, 0]).mean(),
        ((x @ column).flatten() - y).mean(),
        (y[:, None] * (x @ column).T).mean(),
        (T.exp(-((y[:, None] - x @ w) ** 2)) @ errors).mean(),
        T.exp(y[:, None] - x @ w).diagonal().mean(),
    ],
    ids=["ranking", "as many units as rows", "flattened", "transposed", "kernel", "diagonal"],
)
def test_shapes_that_are_meant(loss):
    assert warned(loss) == []


@pytest.mark.parametrize(
    "use",
    [
        lambda b: errors + b,
        lambda b: errors + 2 * b + b**2,
        lambda b: errors * T.exp(b),
        lambda b: errors + x @ T.stack([b, b, b]),
    ],
)
def test_integer_that_looks_like_a_parameter(use):
    loss = use(shared(0, name="b")).mean()
    (message,) = warned(loss)
    assert "'b'" in message
    assert "shared(0.0)" in message
    assert warned(loss, params=[w]) == []


def test_integers_that_are_meant():
    index, count, limit = shared(1), shared(0), shared(5)
    loss = (errors * w[index] * index / (1 + count) * (limit > 3)).mean()
    assert warned(loss, updates={count: count + 1}) == []


PRIOR = (w**2).sum()


@pytest.mark.parametrize(
    "loss",
    [
        (errors**2).sum() + PRIOR,
        -(-0.5 * (errors @ errors) / T.exp(w[0]) - 0.1 * w.norm(1)),
        T.stack([PRIOR, (errors**2).sum()]).sum(),
        ((errors**2).sum() + PRIOR) / y.shape[0],
        ((errors[1:] - errors[:-1]) ** 2).sum() + PRIOR,
    ],
    ids=["plain", "scaled", "stacked", "divided afterwards", "neighbours"],
)
def test_prior_beside_a_sum_over_rows(loss):
    for data in ([X, Y], downhill.Dataset([X, Y])):
        (message,) = warned(loss, data)
        assert "batch_size=32" in message
        assert "each of the 2 batches" in message
    assert warned(loss, options={"batch_size": 32}) == warned(loss, downhill.Dataset([X, Y], batch_size=32)) == []
    assert warned(loss, [X[:32], Y[:32]]) == []


@pytest.mark.parametrize(
    "loss",
    [
        (errors**2).mean() + PRIOR,
        (errors**2).sum() + 3,
        (errors**2).sum() + PRIOR * y.shape[0] / 60,
        (errors.mean() * w).sum() + PRIOR,
    ],
    ids=["mean", "no prior", "prior shared out", "sum over something else"],
)
def test_prior_that_counts_once(loss):
    assert warned(loss) == []
