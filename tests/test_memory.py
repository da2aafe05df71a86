"""What is left in memory after many shapes, and after a loss has gone."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
from support import NATIVE, param

import downhill
from downhill.symbolic import tensor as T


def loss_with_data(seed):
    return ((T.dot(np.random.default_rng(seed).normal(size=(50_000, 5)), param(np.zeros(5))) - 1) ** 2).mean()


def bytes_left_by(use):
    use(loss_with_data(0))
    tracemalloc.start()
    try:
        use(loss_with_data(1))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_constant_data_goes_with_a_trained_loss(on):
    assert bytes_left_by(lambda loss: downhill.minimize(loss, max_updates=1, **on)) < 500_000  # Of 2,000,000.


@pytest.mark.parametrize("use", [downhill.fit, lambda loss: downhill.function([], loss)()], ids=["fit", "function"])
def test_constant_data_goes_with_any_other_loss(use):
    assert bytes_left_by(use) < 500_000


def test_a_loss_with_constant_data_is_lowered_once_while_it_lasts(compilations):
    class Plain(downhill.SGD, name=None):
        pass  # The model of an algorithm from elsewhere is built anew for each run.

    loss, counts = loss_with_data(2), []
    for _ in range(2):
        Plain(loss).minimize(max_updates=1, **NATIVE)
        gc.collect()
        counts.append(len(compilations))
    assert counts == [2, 2]


def test_ever_new_row_counts_leave_a_bounded_amount():
    x, values, blocks = T.dvector(), np.ones(2000), []
    total = downhill.function([x], x.sum() * 3)
    for rows in range(1, 2000):
        assert total(values[:rows]) == 3 * rows
        blocks.append(sys.getallocatedblocks())
    assert max(blocks[1400:]) - max(blocks[:800]) < (blocks[110] - blocks[10]) * 2
