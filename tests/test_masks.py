"""Masks, and other results whose length depends on values."""

import numpy as np
import pytest
from support import GRAPH, INTERPRETED, assert_engines_agree, by_native_engine, param, run_epochs

import downhill
from downhill.compiler import program
from downhill.compiler.ir.callback import Outside
from downhill.symbolic import function, grad, log_softmax, random_stream, scan, shared, softmax
from downhill.symbolic import tensor as T

X, Y, W, LABELS = T.dmatrix("x"), T.dvector("y"), T.dmatrix("w"), T.lvector("labels")
KEPT = LABELS >= 0
QUIET = {"verbose": 0}


def values(share, rows=11):
    rng = np.random.default_rng(0)
    labels = np.where(rng.permutation(rows) < share * rows, rng.integers(3, size=rows), -7)
    return {X: rng.normal(size=(rows, 3)), Y: rng.normal(size=rows), W: rng.normal(size=(3, 3)), LABELS: labels}


def with_gradients(result):
    loss = T.sin(result).sum()
    return [loss, *grad(loss, [X, Y, W], disconnected_inputs="ignore")]


def classified():
    scores = log_softmax(X[KEPT] @ W)
    return scores[T.arange(scores.shape[0]), LABELS[KEPT]].mean()


SELECTIONS = {
    "mean": lambda: (Y[KEPT] ** 2).mean() + X[X > 0].var(),
    "several arrays": lambda: (T.tanh(X[KEPT] @ W[0]) - Y[KEPT]) * X[KEPT][:, 1],
    "extremes": lambda: X[KEPT].max(axis=0) + X[KEPT].min(axis=1).prod(),
    "columns": lambda: W @ X.T[:, KEPT],
    "nonzero": lambda: X[(X > 0).nonzero()].sum() + Y[KEPT.nonzero()] * X[KEPT.nonzero()[0], 2],
    "nested": lambda: Y[KEPT][Y[KEPT] > 0],
    "set": lambda: T.set_subtensor(X[KEPT], Y[KEPT][:, None] * W[0]) * T.set_subtensor(X[X < 0], 2),
    "increment": lambda: T.inc_subtensor(Y[KEPT], X[KEPT].sum(axis=1)),
    "labels": classified,
    "table": lambda: W[LABELS[KEPT]] * X[KEPT],
    "along the rows": lambda: T.cumsum(Y[KEPT]) * softmax(Y[KEPT], 0),
    "joined": lambda: T.concatenate([X[KEPT], Y[KEPT].reshape((-1, 1))], axis=1).mean(axis=0),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selection_is_exact_and_measures_nothing(name, monkeypatch):
    monkeypatch.setattr(Outside, "next_length", lambda _: pytest.fail("a length was measured"))
    assert_engines_agree(with_gradients(SELECTIONS[name]()), values(0.6), simplify=False)


@pytest.mark.parametrize("name", ["several arrays", "labels", "table", "along the rows"])
def test_rows_that_are_left_out_do_no_harm(name):
    outputs, clean = with_gradients(SELECTIONS[name]()), values(0.6)
    dirty = {each: value.copy() for each, value in clean.items()}
    dirty[X][clean[LABELS] < 0], dirty[Y][clean[LABELS] < 0] = np.nan, np.inf
    shapes = [(), *(clean[each].shape for each in (X, Y, W))]
    for ours, theirs in zip(by_native_engine(outputs, dirty, shapes), by_native_engine(outputs, clean, shapes)):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("masks_first", [True, False])
def test_missing_targets_train_as_if_their_rows_were_dropped(masks_first):
    def trained(x, y):
        w, seen = param([0, 0, 0]), ~T.isnan(Y)
        loss = ((X @ w)[seen] - Y[seen]) ** 2 if masks_first else ((X @ w - Y) ** 2)[seen]
        run_epochs(downhill.SGD(loss.mean(), inputs=[X, Y]), 3, [x, y], batch_size=0, learning_rate=0.1, **QUIET)
        return w.get_value()

    given = values(0.6, 40)
    x, y, kept = given[X], given[Y], given[LABELS] >= 0
    np.testing.assert_allclose(trained(x, np.where(kept, y, np.nan)), trained(x[kept], y[kept]), rtol=1e-12)


def test_the_maximum_of_nothing_is_an_error():
    with pytest.raises(ValueError, match="selects nothing"):
        by_native_engine([Y[KEPT].max()], values(0), [()])


COUNT = KEPT.sum()
MEASURED = {
    "compacted": lambda: T.concatenate([X[KEPT][::-1].flatten(), T.sort(Y[KEPT])]),
    "wide product": lambda: T.tanh(X[KEPT] @ T.tile(W, (1, 500))).mean(axis=1) * Y[KEPT],
    "mixed index": lambda: X[KEPT, 1][1:].sum() + X[X[:, 0] > 0][:2],
    "places": lambda: T.stack((X * KEPT[:, None] > 0).nonzero()) * W[0, 0],
    "unique": lambda: T.concatenate(T.extra_ops.Unique(return_counts=True)(LABELS[KEPT])) * W[0, 0],
    "slice": lambda: X[COUNT // 2 : COUNT // 2 + 3].sum() + Y[:COUNT],
    "shape": lambda: T.ones((COUNT, 3)) @ W + T.arange(COUNT)[:, None],
    "repeat": lambda: T.repeat(Y, KEPT * 2),
    "steps": lambda: scan(lambda s: T.tanh(s @ W), outputs_info=X, n_steps=COUNT + 1)[0],
    "in a loop": lambda: scan(lambda row: T.sort(row[row > 0])[:1].sum() * W[0, 0], sequences=X)[0],
}


@pytest.mark.parametrize("name", MEASURED)
def test_measured_length(name):
    result = MEASURED[name]()
    for share in (0.6, 0, 0.05, 1):
        outputs = [result] if name in ("places", "repeat") else [result, *with_gradients(result)]
        assert_engines_agree(outputs, values(share), simplify=False, may_call=name in ("unique", "repeat", "in a loop"))


def test_lengths_that_change_with_every_batch_stop_compiling(compilations):
    def trained(**options):
        w = param([0.1, 0.2, 0.3])
        errors = (X @ w - Y) ** 2
        loss = T.sort(errors[KEPT])[::2].sum() + T.cumsum(errors[Y > 0][1:]).sum() / 100
        optimizer, given = downhill.SGD(loss / 100, inputs=[X, Y, LABELS]), values(0.5, 1000)
        data = [given[X], given[Y], given[LABELS]]
        run_epochs(optimizer, 2, data, batch_size=32, rng=0, learning_rate=0.1, **options)
        return w.get_value()

    np.testing.assert_allclose(trained(**QUIET), trained(**GRAPH), rtol=1e-11)
    assert len(compilations) < 10


@pytest.mark.parametrize("threads", [1, 3])
def test_one_schedule_stretches_over_nearby_lengths(threads):
    kept = X[KEPT][1:]
    outputs = [T.tanh(kept @ W).T @ kept, T.sort(Y[KEPT])[::2], (X[:COUNT] * Y[::-1][:COUNT, None]).sum(0), Y[COUNT:]]
    outputs += [grad(T.sin(outputs[0]).sum(), X), T.extra_ops.Unique()(T.round(9 * Y[KEPT])) * 2]
    ours = downhill.function([X, Y, W, LABELS], outputs, threads=threads)
    theirs = function([X, Y, W, LABELS], outputs, mode=INTERPRETED)
    for share in [0.5, 0.0001, 0, 1, 0.001, *np.linspace(0.47, 0.52, 12)]:
        given = values(share, 20000).values()
        for found, expected in zip(ours(*given), theirs(*given), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


def test_new_lengths_seldom_need_a_schedule(monkeypatch):
    made, make = [], program.schedule
    monkeypatch.setattr(program, "schedule", lambda *args: made.append(1) or make(*args))
    trimmed = downhill.function([Y], T.sort(Y[Y > 0])[2:].sum())
    for count in range(100, 600):
        assert trimmed(count - np.arange(600.0)) == count * (count + 1) / 2 - 3
    assert len(made) < 8


def test_shared_integer_is_followed():
    index, total, data = shared(np.array(0)), param(0), shared(np.arange(12.0))
    updates = {index: index + 1, total: 100 * total + data[index * 3 : (index + 1) * 3].sum()}
    run_epochs(downhill.SGD(param(0) ** 2, updates=updates), 5, **QUIET)
    assert total.get_value() == 3_12_21_30_00


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_update_that_is_made_again_draws_the_same_numbers():
    def total(select):
        noise, result = random_stream(0).normal(size=(9,)), param(0)
        optimizer = downhill.SGD(param(0) ** 2, updates={result: result / 2 + select(noise).sum()})
        run_epochs(optimizer, 2, [[]] * 10, **QUIET)
        return result.get_value()

    assert total(lambda x: T.sort(x[x > 0])) == pytest.approx(total(lambda x: T.maximum(x, 0)), rel=1e-12)


def test_nothing_fails_on_a_length_that_is_out_of_date():
    places, w = T.lvector(), param([1, 2, 3])
    optimizer = downhill.SGD(w[places[1 : 1 + places[0]]].sum())
    run_epochs(optimizer, 1, [[np.array([2, 0, 1])], [np.array([1, 2, 99])]], learning_rate=1, **QUIET)
    assert w.get_value().tolist() == [0, 1, 2]


def test_rows_in_blocks_allow_a_masked_sum_and_refuse_a_measured_length():
    dask = pytest.importorskip("dask.array")

    def trained(finish, wrap):
        w, given = param([0, 0, 0]), values(0.6, 50)
        optimizer = downhill.SGD(finish(((X @ w - Y) ** 2)[Y > 0]), inputs=[X, Y])
        run_epochs(optimizer, 2, [wrap(given[X]), wrap(given[Y])], batch_size=0, learning_rate=0.01, **QUIET)
        return w.get_value()

    np.testing.assert_allclose(trained(T.sum, lambda each: dask.from_array(each, 20)), trained(T.sum, np.asarray))
    with pytest.raises(ValueError, match=r"block by block.*a length that depends on values"):
        trained(lambda errors: errors[1:].sum(), lambda each: dask.from_array(each, 20))


def test_one_selected_entry_meets_one_that_was_moved():
    mask = T.TensorType("bool", (None, None))()
    givens = values(0.5) | {mask: np.arange(18).reshape(6, 3) == 7}
    places = mask.nonzero()
    assert_engines_agree([X[KEPT][places] + X[:6][places]], givens)
