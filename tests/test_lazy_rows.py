"""``lazy_rows=True`` has one meaning on every engine."""

import numpy as np
import pytest
from support import NATIVE, param, run_epochs

import downhill
from downhill.symbolic import scan
from downhill.symbolic import tensor as T
from downhill.symbolic.analysis.tables import tables_in
from downhill.symbolic.library import module

ROWS = 3000
START = np.random.default_rng(0).normal(size=(ROWS, 3))
BATCHES = [[np.array(ids)] for ids in ([5, 7, 5], [-1, 7, 2], [9, 9, 9], [5, ROWS - 1, 0])]


def by_hand(is_lazy):
    """AdamW on the sum of the rows' squares."""
    table, mean, square = START.copy(), np.zeros_like(START), np.zeros_like(START)
    beta1, beta2 = 2 ** (-1 / 7), 2 ** (-1 / 69)
    for t, (ids,) in enumerate(BATCHES * 2, 1):
        gradient, rows = np.zeros_like(table), np.unique(ids % ROWS) if is_lazy else slice(None)
        np.add.at(gradient, ids, 2 * table[ids])
        mean[rows] = beta1 * mean[rows] + (1 - beta1) * gradient[rows]
        square[rows] = beta2 * square[rows] + (1 - beta2) * gradient[rows] ** 2
        step = mean[rows] / (1 - beta1**t) / (np.sqrt(square[rows] / (1 - beta2**t)) + 1e-8)
        table[rows] -= 0.1 * (step + 0.01 * table[rows])
    return table


def test_rows_wait_for_their_gradient_and_other_parameters_do_not(on):
    table, other, ids = param(START), param([1, 1]), T.lvector()
    loss = (table[ids] ** 2).sum() + 0 * other.sum()
    run_epochs(downhill.AdamW(loss), 2, BATCHES, learning_rate=0.1, lazy_rows=True, **on)
    np.testing.assert_allclose(table.get_value(), by_hand(True), rtol=1e-12)
    np.testing.assert_allclose(other.get_value(), 0.999**8)


@pytest.mark.parametrize("for_all", [False, True])
def test_for_one_parameter(for_all):
    tables, ids = [param(START), param(START)], T.lvector()
    optimizer = downhill.AdamW(sum((each[ids] ** 2).sum() for each in tables))
    options = {"lazy_rows": for_all, "param_options": {tables[0]: {"lazy_rows": not for_all}}}
    run_epochs(optimizer, 2, BATCHES, learning_rate=0.1, **options, **NATIVE)
    for table, is_lazy in zip(tables, [not for_all, for_all]):
        np.testing.assert_allclose(table.get_value(), by_hand(is_lazy), rtol=1e-12)


def test_loss_without_a_table_is_refused():
    with pytest.raises(ValueError, match="lazy_rows=True applies to parameters that are indexed"):
        downhill.minimize((param(START)[:5] ** 2).sum(), algo="adam", lazy_rows=True, **NATIVE)


def test_what_counts_as_a_table():
    ids, sparse = T.lmatrix(), module("sparse")
    words, tags, weights, columns = (param(START) for _ in range(4))
    steps, _ = scan(lambda step, tags: tags[step].sum(), ids, non_sequences=tags)
    outputs = [words[ids, 1:], steps, sparse.dot(sparse.csr_matrix(), weights), columns[:, ids]]
    assert tables_in(outputs) == {words, tags, weights}
