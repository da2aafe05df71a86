"""Losses and monitors that divide by a total: empty batches, and the value over all batches."""

import numpy as np
import pytest
from support import NATIVE, param, run_epochs, values_of

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in")  # NumPy, under the graph engine.

E, M = T.dmatrix("e"), T.dmatrix("m")


def sorted_sequences(rows=43, steps=9):
    """Errors that grow along sequences, which are sorted by length. The first batch of eight has no element."""
    lengths = np.maximum(0, np.arange(rows) * (steps + 3) // rows - 2)
    errors = np.random.default_rng(0).uniform(1, 2, (rows, steps)) * np.arange(1, steps + 1)
    return [errors, (np.arange(steps) < lengths[:, None]).astype("float64")]


RATIOS = {
    "totals": lambda xp, e, m: (m * e).sum() / m.sum(),
    "means": lambda xp, e, m: (m * e).mean() / m.mean(),
    "inverse first": lambda xp, e, m: 0.5 / m.sum() * (m * e).sum(axis=1).sum(),
    "power": lambda xp, e, m: (m * e).sum() * m.sum() ** -1,
    "weights": lambda xp, e, m: (e * (m / m.sum())).sum(),
    "product": lambda xp, e, m: xp.dot(m.flatten() / m.sum(), e.flatten()),
    "integers": lambda xp, e, m: ((e > 6) & (m > 0)).sum() / (m > 0).sum(),
    "root": lambda xp, e, m: xp.sqrt((m * e**2).sum() / m.sum()),
    "perplexity": lambda xp, e, m: xp.exp((m * e).sum() / m.sum()),
    "floor": lambda xp, e, m: (m * e)[:, -1].sum() / xp.maximum(m[:, -1].sum(), 1),
    "smoothed": lambda xp, e, m: 1 - (2 * (m * e).sum() + 1) / (m.sum() + e.sum() + 1),
    "guarded": lambda xp, e, m: xp.where(m.sum() <= 0, 0, (m * e).sum() / m.sum()),
    "two masks and a mean": lambda xp, e, m: (m * e).sum() / m.sum() + ((1 - m) * e).sum() / (1 - m).sum() + e.mean(),
    "stacked": lambda xp, e, m: xp.stack([(m * e).sum() / m.sum(), e.mean()]).mean(),
    "with a length": lambda xp, e, m: (m[:, 0][:, None] * e).sum() / (m[:, 0].sum() * e.shape[1]),
    "with a peak": lambda xp, e, m: (m * e).sum() / m.sum() / e.max(),
    "cosine": lambda xp, e, m: (m * e).sum() / xp.sqrt((m**2).sum() * (e**2).sum()),
    "selection": lambda xp, e, m: e[m > 0].mean(),
    "selected rows": lambda xp, e, m: e[m[:, 0] > 0].mean(),
    "selected places": lambda xp, e, m: e[m.nonzero()].mean(),
}


def test_a_ratio_over_batches_is_that_of_all_the_rows(on):
    ratios = dict(list(RATIOS.items())[:7]) if on["engine"] == "jax" else RATIOS  # It compiles slowly.
    data, w = sorted_sequences(), param(1)
    monitors = {name: each(T, E * w, M) for name, each in ratios.items()}
    expected = {name: float(each(np, *data)) for name, each in ratios.items()}
    optimizer = downhill.SGD(monitors["totals"], inputs=[E, M], monitors=monitors)
    options = {"batch_size": 8, "shuffle_rows": False, "learning_rate": 0, "max_updates": 2}
    for found in (*optimizer.minimize(data, **options, **on), optimizer.evaluate(data)):
        assert found == pytest.approx({"loss": expected["totals"], **expected}, rel=1e-12)
    assert optimizer.f_eval(*data) == pytest.approx([expected["totals"], *expected.values()], rel=1e-12)


def test_a_sum_beside_a_ratio_stays_that_of_a_batch():
    (e, m), w = sorted_sequences(40), param(1)
    ratio = (M * E * w).sum() / M.sum()
    monitors = {"sum": ratio + E.sum(), "inverse": 1 / E.sum()}
    found = downhill.SGD(ratio, inputs=[E, M], monitors=monitors).evaluate(downhill.Dataset([e, m], batch_size=8))
    assert found["sum"] == pytest.approx((m * e).sum() / m.sum() + e.sum() / 5)
    assert found["inverse"] == pytest.approx(5 / e.sum())


@pytest.mark.parametrize("name", ["totals", "selection"])
def test_a_batch_that_selects_nothing_is_passed_over(name, on):
    if (name, on["engine"]) == ("selection", "jax"):
        pytest.skip("JAX takes no boolean mask")

    def trained(first):
        w, seen = param([0.5] * 9, "w"), shared(np.array(0))
        loss = RATIOS[name](T, (E * w - 1) ** 2, M) + 0.1 * (w**2).sum()
        optimizer = downhill.Adam(loss, inputs=[E, M], updates={seen: seen + 1}, monitor_gradients=True)
        batches = [[each[start : start + 8] for each in sorted_sequences()] for start in range(first, 43, 8)]
        rate = downhill.schedules.exponential(0.05, 0.9)
        train, valid = optimizer.minimize(batches, learning_rate=rate, momentum=0.5, max_updates=3, **on)
        return [*values_of([w, seen]), train["grad(w)"], valid["loss"]]

    np.testing.assert_allclose(trained(0), trained(8), rtol=1e-12)


def test_a_table_keeps_to_its_rows_when_batches_may_be_empty():
    def trained(ids, mask):
        table, i, m = param(np.ones((5000, 2))), T.lvector(), T.dvector()
        optimizer = downhill.ADAGRAD((m * (table[i] ** 2).sum(axis=1)).sum() / m.sum())
        run_epochs(optimizer, 2, [ids, mask], batch_size=2, shuffle_rows=False, learning_rate=0.1, **NATIVE)
        assert "distinct" in optimizer.explain().lower()
        return table.get_value()

    found = trained(np.arange(6), np.array([1.0, 1, 0, 0, 0, 1]))
    np.testing.assert_allclose(found, trained(np.array([0, 1, 4, 5]), np.array([1.0, 1, 0, 1])), rtol=1e-12)


def test_side_updates_may_change_shape_around_an_empty_batch():
    w, log = param(1), shared(np.zeros(0))
    loss = (M * E * w).sum() / M.sum()
    optimizer = downhill.SGD(loss, inputs=[E, M], updates={log: T.concatenate([log, M.sum()[None]])})
    run_epochs(optimizer, 1, [[np.ones((2, 1)), np.full((2, 1), each)] for each in (1.0, 0.0, 3.0)], **NATIVE)
    assert log.get_value().tolist() == [2, 6]


def test_sparse_labels_from_a_callable_are_learned_and_compared():
    rng, x, y, w = np.random.default_rng(0), T.dvector(), T.dvector(), param(0)

    def batch():
        inputs = rng.normal(size=4)
        return inputs, np.where(rng.random(4) < 0.1, 3 * inputs + rng.normal(0, 0.1, 4), np.nan)

    optimizer = downhill.SGD(((w * x - y)[~T.isnan(y)] ** 2).mean())
    _, valid = optimizer.minimize(batch, learning_rate=0.02, train_batches=10, valid_batches=1, **NATIVE)
    assert (optimizer.stop_reason, w.get_value()) == ("patience", pytest.approx(3, abs=0.05))
    assert np.isfinite(optimizer.history.valid["loss"]).all() and valid["loss"] < 0.05


def test_each_batch_has_its_share_of_a_pooled_loss():
    """As in the textbook's variance of a ratio estimator, the residuals are ``total - ratio * count``."""
    pooling = downhill.SGD((M * E * param(1)).sum() / M.sum())._objective.prepared().pooling
    totals, counts, rows = np.array([0, 3, 20, 7.0]), np.array([0, 2, 5, 1.0]), np.array([8, 8, 8, 3.0])
    values = np.column_stack([np.full(4, np.nan), counts, totals, np.ones(4)])
    shares = pooling.shares_of_loss(values, rows)
    np.testing.assert_allclose((shares - 3.75) * rows / 27, (totals - 3.75 * counts) / 8, rtol=2e-3, atol=1e-3)


def test_data_in_which_nothing_is_selected_is_named():
    (e, m), w = sorted_sequences(), param(1)
    optimizer = downhill.SGD((M * E * w).sum() / M.sum(), inputs=[E, M])
    with pytest.raises(ValueError, match="zero in every batch, as when a mask selects nothing"):
        optimizer.minimize([e, 0 * m], **NATIVE)
    with pytest.warns(RuntimeWarning, match="trained nothing.*mask selects nothing"):
        optimizer.minimize([e, 0 * m], [e, m], **NATIVE)
    e[30, 0] = np.nan
    with pytest.raises(ValueError, match="'e' is NaN or infinite in row 30"):
        optimizer.minimize([e, m], batch_size=8, shuffle_rows=False, **NATIVE)


def test_an_empty_row_is_no_empty_batch():
    loss = ((M * E * param(1)).sum(axis=1) / M.sum(axis=1)).mean()
    with pytest.raises(ValueError, match=r"divide by maximum\(counts, 1\)"):
        downhill.minimize(loss, sorted_sequences(), inputs=[E, M], **NATIVE)


def test_a_ratio_is_resumed_in_the_middle_of_an_epoch(tmp_path):
    def optimizer():
        return downhill.Adam(RATIOS["totals"](T, (E * param(0.5) - 1) ** 2, M), inputs=[E, M])

    data, options = sorted_sequences(), {"batch_size": 8, "shuffle_rows": False, "rng": 0, "max_updates": 2, **NATIVE}
    steps = optimizer().iterate_batches(data, checkpoint=tmp_path / "run.npz", **options)
    for _ in range(9):
        next(steps)
    steps.close()
    resumed = optimizer().minimize(data, checkpoint=tmp_path / "run.npz", resume=True, **options)
    assert resumed == optimizer().minimize(data, **options)
