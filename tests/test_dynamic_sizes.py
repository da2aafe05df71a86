"""Lengths that depend on values: the right result after any history, and few lowerings."""

import itertools

import numpy as np
import pytest

import downhill
from downhill.symbolic import tensor as T


@pytest.mark.parametrize("seed", range(2))
def test_slices_from_data_in_any_order(seed):
    x, begin, end = T.dvector(), T.lscalar(), T.lscalar()
    sliced = downhill.function([x, begin, end], [x[begin:end] * (seed + 1), x[end:begin:-2], T.arange(begin, end)])
    values, pairs = np.arange(5.0), list(itertools.product([-7, -2, 0, 1, 4, 6], repeat=2))
    for b, e in [(4, 4), (1, 4), *np.random.default_rng(seed).permutation(pairs).tolist()]:
        expected = [values[b:e] * (seed + 1), values[e:b:-2], np.arange(b, e)]
        assert [each.tolist() for each in sliced(values, b, e)] == [each.tolist() for each in expected]


def test_empty_slices_share_a_plan(compilations):
    x, begin, end = T.dvector(), T.lscalar(), T.lscalar()
    total = downhill.function([x, begin, end], x[begin:end].sum() + 0.125)
    assert [total(np.ones(40), place, place) for place in range(1, 40)] == [0.125] * 39
    assert len(compilations) <= 3
