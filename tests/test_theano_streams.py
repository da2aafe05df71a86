"""Theano's random streams."""

import importlib

import numpy as np
import pytest
import scipy.stats
from support import by_library

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 20_000


@pytest.fixture
def streams(theano):
    return theano.tensor.shared_randomstreams.RandomStreams(3)


@pytest.fixture
def mrg(theano):
    return theano.sandbox.rng_mrg.MRG_RandomStreams(3)


def assert_shares(picks, expected):
    """Within four standard errors."""
    np.testing.assert_allclose(np.bincount(picks.ravel()) / picks.size, expected, atol=2 / np.sqrt(picks.size))


@pytest.mark.parametrize("module", ["sandbox.rng_mrg.MRG_RandomStreams", "tensor.shared_randomstreams.RandomStreams"])
def test_random_streams(module, theano):
    path, _, name = f"theano.{module}".rpartition(".")
    streams = getattr(importlib.import_module(path), name)(3)
    shape = (200, 100)
    draws = [streams.normal(shape), streams.normal(shape, avg=5, std=0.1), streams.uniform(shape, -1, 3)]
    draws += [streams.binomial(shape, p=0.25, dtype="float32"), streams.random_integers(shape, 0, 2)]
    values = by_library(draws, {})
    assert [each.dtype for each in values] == ["float64"] * 3 + ["float32", "int64"]
    np.testing.assert_allclose([each.mean() for each in values], [0, 5, 1, 0.25, 1], atol=0.03)
    np.testing.assert_allclose([each.std() for each in values], np.sqrt([1, 0.01, 4 / 3, 3 / 16, 2 / 3]), rtol=0.03)
    order, picks = by_library([streams.permutation(n=6), streams.multinomial(pvals=np.eye(3, dtype="float32"))], {})
    assert (sorted(order), picks.tolist()) == (list(range(6)), np.eye(3).tolist())


def test_last_outcome_takes_the_remainder(streams, mrg):
    draws = [streams.multinomial((ROWS,), pvals=[0.1, 0.1]), mrg.multinomial(pvals=np.tile([0.1, 0.1], (ROWS, 1)))]
    for picks in by_library(draws, {}):
        assert_shares(picks.argmax(axis=1), [0.1, 0.9])
    with pytest.raises(ValueError, match="more than one"):
        by_library([streams.multinomial(pvals=[0.8, 0.8])], {})


def test_choice(streams):
    draws = [streams.choice((ROWS,), 4), streams.choice((2, ROWS), [2, 0, 1], p=[0.7, 0.3, 0]), streams.choice(a=[7])]
    draws += [streams.choice((2, 3), 6, False), streams.choice((2,), 4, False, [0, 0.5, 0, 0.5])]
    even, weighted, one, distinct, possible = by_library(draws, {})
    assert_shares(even, [0.25] * 4)
    assert_shares(weighted, [0.3, 0, 0.7])
    assert (one.tolist(), distinct.shape, sorted(distinct.flat), sorted(possible)) == (7, (2, 3), [*range(6)], [1, 3])


def test_choice_without_replacement_in_each_row(mrg):
    (picks,) = by_library([mrg.choice(2, replace=False, p=np.tile([0.5, 0.4, 0.1], (ROWS, 1)))], {})
    assert_shares(picks[:, 0], [0.5, 0.4, 0.1])
    assert_shares(picks[picks[:, 0] == 0, 1], [0, 0.8, 0.2])


def test_shuffle_row_elements(streams, theano):
    x, rows = theano.tensor.lmatrix(), np.tile(np.arange(3), (ROWS, 1))
    (shuffled,) = by_library([streams.shuffle_row_elements(x)], {x: rows})
    np.testing.assert_array_equal(np.sort(shuffled), rows)
    assert_shares(shuffled[:, 0], [1 / 3] * 3)


def test_truncated_normal(mrg):
    draws = [mrg.normal((ROWS,), 1, 3, truncate=True), mrg.truncated_normal((ROWS,), 1, 3, dtype="float32")]
    cut, widened = by_library(draws, {})
    assert widened.dtype == "float32"
    for values, scale in [(cut, 3), (widened, 3 / scipy.stats.truncnorm(-2, 2).std())]:
        assert scipy.stats.kstest(values, scipy.stats.truncnorm(-2, 2, 1, scale).cdf).pvalue > 0.001


def test_parameters_of_draws_have_gradients(mrg, theano):
    a, b = theano.tensor.dvectors("a", "b")
    normal, uniform = mrg.normal(a.shape, avg=a, std=b), mrg.uniform(low=a, high=b)
    outputs = [normal, uniform, *theano.grad(normal.sum(), [a, b]), theano.grad(uniform.sum(), b)]
    normal, uniform, by_mean, by_deviation, by_high = by_library(outputs, {a: np.ones(ROWS), b: np.full(ROWS, 3.0)})
    np.testing.assert_allclose([by_mean, 1 + 3 * by_deviation, 1 + 2 * by_high], [np.ones(ROWS), normal, uniform])
    assert scipy.stats.kstest(by_deviation, "norm").pvalue > 0.001 < scipy.stats.kstest(by_high, "uniform").pvalue
