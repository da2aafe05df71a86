"""Graphs that are deeper than Python's limit on recursion."""

import inspect
import sys

import numpy as np
import pytest
from support import GRAPH, NATIVE, param

import downhill
from downhill.symbolic import tensor as T
from downhill.symbolic.graph import recursion_limit
from downhill.symbolic.library import Mode

LAYERS = 100


@pytest.fixture(autouse=True)
def low_limit():
    """So that small graphs are deep enough. What a run imports must be there before."""
    for options in (NATIVE, GRAPH):
        downhill.minimize(param(1) ** 2, max_updates=1, **options)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 200)
    yield
    sys.setrecursionlimit(limit)


def chain(start, layers=LAYERS):
    for _ in range(layers):
        start = start + start * start / 4096
    return start


def value_and_slope(value):
    slope = 1
    for _ in range(LAYERS):
        value, slope = value + value * value / 4096, slope * (1 + value / 2048)
    return value, slope


@pytest.mark.parametrize("options", [NATIVE, {**GRAPH, "mode": Mode("py", None)}], ids=["native", "graph"])
def test_a_deep_loss_gets_its_exact_gradient(options):
    limit, x, w = sys.getrecursionlimit(), T.dvector("x"), param(0.5, "w")
    loss = chain(w * x).mean()
    downhill.minimize(
        loss, np.ones(4), algo="sgd", batch_size=2, train_batches=1, learning_rate=0.125, max_updates=1, **options
    )
    assert w.get_value() == pytest.approx(0.5 - 0.125 * value_and_slope(0.5)[1], rel=1e-12)
    assert sys.getrecursionlimit() == limit


def test_a_deep_function():
    x = T.dscalar("x")
    assert downhill.function([x], 1 / T.exp(chain(x)))(0.5) == pytest.approx(
        np.exp(-value_and_slope(0.5)[0]), rel=1e-12
    )


def test_the_cause_of_nan_is_found_in_a_deep_loss():
    with pytest.raises(ValueError, match=r"log\(-1\) gives nan"):
        downhill.minimize(chain(T.log(param(-1))), **NATIVE)


STEPS = [lambda h: h[::-1], lambda h: h + 1, lambda h: h * 2 / 2, lambda h: h[:, None].sum(axis=1)]


@pytest.mark.parametrize("step", STEPS)
def test_long_chains_of_one_kind(step):
    x, w = T.dvector("x"), param(0, "w")
    h, expected = T.exp(w * x), np.ones(3)
    for _ in range(600):
        h, expected = step(h), step(expected)
    _, valid = downhill.minimize(T.log(h).sum(), np.ones(6), batch_size=3, max_updates=0, **NATIVE)
    assert valid["loss"] == pytest.approx(np.log(expected).sum())


def test_more_than_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(recursion_limit, "MOST_DEPTH", 29)
    downhill.SGD(chain(param(1), 9))
    with pytest.raises(ValueError, match=r"chain of 30 operations, and the limit is 29; write .* with scan"):
        downhill.SGD(chain(param(1), 10))


def test_a_larger_stack_for_older_pythons():
    assert recursion_limit._on_a_larger_stack(lambda: 7, 100_000) == 7
    with pytest.raises(ZeroDivisionError):
        recursion_limit._on_a_larger_stack(lambda: 1 / 0, 10)
