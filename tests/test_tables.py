"""Updates that keep to the rows of a table that a batch touches give the result of those that pass over all."""

import numpy as np
import pytest
import scipy.sparse
from support import NATIVE, param, run_epochs, values_of

import downhill
from downhill.compiler import program
from downhill.compiler.ir.sizes import now
from downhill.data.batches import Batches
from downhill.symbolic import random_stream, shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import Mode, module
from downhill.training import model as models
from downhill.util import shared_like

ROWS = 5003
GRAPH = {"engine": "graph", "mode": Mode("py", None), "verbose": 0}


def start(*shape, dtype="float64"):
    return param(np.random.default_rng(len(shape)).normal(0, 0.3, shape), dtype=dtype)


def ids(*shape, seed=0):
    """With many repeats, and some that count from the end."""
    rng = np.random.default_rng(seed)
    return rng.choice([0, -1, ROWS - 1, -ROWS, *rng.integers(-ROWS, ROWS, 40)], shape)


def matrix(rows=50, seed=0):
    """Rows of very different lengths, of which some are empty."""
    rng = np.random.default_rng(seed)
    pointers = np.cumsum([0, *rng.choice([0, 1, 3, 30], rows)])
    columns = ids(pointers[-1], seed=seed) % ROWS
    return scipy.sparse.csr_matrix((rng.normal(size=pointers[-1]), columns, pointers), (rows, ROWS))


def pairs(dtype="float64"):
    table, bias, scale, i, j = (
        start(ROWS, 5, dtype=dtype),
        start(ROWS, dtype=dtype),
        param(1, None, dtype),
        *T.lvectors(2),
    )
    return ((scale * (table[i] * table[j]).sum(1) + bias[i] - 1) ** 2).mean(), [ids(50), ids(50, seed=1)]


def sequences():
    table, column, i, j = start(ROWS, 2, 3), start(ROWS, 1), T.imatrix(), T.ivector()
    loss = (T.tanh(table[i].sum(1) + table[j] + column[j][:, None]) ** 2).mean() + (column[i.T] ** 3).sum()
    return loss, [ids(50, 4).astype("int32"), ids(50, seed=1).astype("int32")]


def parts_of_rows():
    table, i, j = start(ROWS, 6), *T.lvectors(2)
    loss = (table[i, j % 6] ** 2).sum() + T.exp(table[i, 1:4]).mean() + (table[[3, 3, -2]] ** 2).sum()
    return loss, [ids(50), ids(50, seed=1)]


def sparse_input():
    sparse = module("sparse")
    table, vector, x, i = start(ROWS, 3), start(ROWS), sparse.csr_matrix(dtype="float64"), T.lvector()
    loss = ((sparse.dot(x, table) + table[i] - 1) ** 2).mean() + T.softplus(sparse.dot(x, vector)).mean()
    return loss + (sparse.structured_dot(x, table) ** 3).mean(), [matrix(), ids(50)]


@pytest.fixture
def longest_kernel(monkeypatch):
    """A function that gives the most elements that any kernel has passed over or written to."""
    lengths, stages = [], program.form_stages

    def noting(kernels, value, threads):
        for kernel in kernels:
            made = [each.buffer for each in kernel.accesses if each.writes and not hasattr(each.buffer, "slot")]
            lengths.extend(now(shape[0]) for shape in [kernel.shape, *(each.shape for each in made)] if shape)
        return stages(kernels, value, threads)

    monkeypatch.setattr(program, "form_stages", noting)
    monkeypatch.setattr(program, "_programs", type(program._programs)(8))
    return lambda: max(lengths)


def trained(model, algo, on, batch_size=16, **options):
    loss, data = model()
    optimizer = downhill.build(algo, loss, monitor_gradients=options.pop("monitor_gradients", False))
    seen = run_epochs(optimizer, 3, data, batch_size=batch_size, learning_rate=0.05, rng=0, **options, **on)
    state = optimizer._model.optimizer_state
    return np.concatenate([values_of(optimizer._params + state), *(list(each.values()) for each in seen)])


def assert_as_dense(model, algo, threads=None, rtol=1e-11, **options):
    expected = trained(model, algo, GRAPH, **options)
    np.testing.assert_allclose(trained(model, algo, NATIVE, threads=threads, **options), expected, rtol, rtol / 100)


@pytest.mark.parametrize("algo", ["sgd", "adagrad"])
@pytest.mark.parametrize("model", [pairs, sequences, parts_of_rows, sparse_input])
def test_by_default(model, algo, longest_kernel):
    assert_as_dense(model, algo)
    assert longest_kernel() < ROWS / 4


def test_float32_and_batches_of_one(longest_kernel):
    assert_as_dense(lambda: pairs("float32"), "adagrad", rtol=1e-4, batch_size=1)
    assert longest_kernel() < ROWS / 4


@pytest.mark.parametrize(
    "options",
    [
        {"max_gradient_elem": 0.01},
        {"max_global_gradient_norm": 0.1, "max_gradient_norm": 0.05, "monitor_gradients": True},
    ],
)
def test_with_clipping_and_monitors(options, longest_kernel):
    assert_as_dense(pairs, "adagrad", **options)
    assert longest_kernel() < ROWS / 4


class SumsByRow(downhill.Optimizer):
    def _get_updates_for(self, param, grad):
        if param.ndim < 2:
            yield param, grad / 8
            return
        total, visits = shared(np.ones(ROWS)), shared_like(param, "visits")
        new_total = total + (grad**2).mean(axis=1)
        yield total, new_total
        yield visits, T.switch(abs(grad) > 0, visits + 1, visits)
        yield param, self.learning_rate * grad / T.sqrt(new_total)[:, None] / (abs(grad).max() + visits + 1)


def test_rule_of_a_user(longest_kernel):
    assert_as_dense(pairs, "sumsbyrow")
    assert longest_kernel() < ROWS / 4


@pytest.mark.parametrize("algo", ["adamw", "rmsprop", "irprop+"])
def test_lazy_rows(algo, longest_kernel):
    assert_as_dense(pairs, algo, lazy_rows=True, momentum=0.5)
    assert longest_kernel() < ROWS / 4


@pytest.mark.parametrize(
    ("algo", "options"),
    [("sgd", {"momentum": 0.5}), ("sgd", {"weight_decay": 0.1}), ("adadelta", {}), ("rprop", {}), ("adamax", {})],
)
def test_rules_that_change_other_rows_still_do(algo, options):
    assert_as_dense(pairs, algo, **options)


def test_penalty_and_update_that_read_the_whole_table():
    def model():
        table, other, i = start(ROWS, 4), start(ROWS, 3), T.lvector()
        return (table[i] ** 2).sum() + (other[i] ** 3).sum() + (other**2).mean(), [ids(50)]

    assert_as_dense(model, "adagrad")
    table, before, i = start(ROWS, 4), start(ROWS, 4), T.lvector()
    optimizer = downhill.SGD(table[i].sum(), updates={before: table + 0}, monitors={"all": table.sum()})
    first = table.get_value()
    (seen,) = run_epochs(optimizer, 1, [ids(9)], learning_rate=1, **NATIVE)
    np.testing.assert_array_equal(before.get_value(), first)
    assert seen["all"] == pytest.approx(first.sum()) == table.get_value().sum() + 36


def test_function_that_adds_to_rows_and_sets_them(longest_kernel):
    added, replaced, i, index = start(ROWS, 4), start(ROWS, 4), T.lvector(), ids(30)
    expected = [added.get_value(), replaced.get_value()]
    updates = {added: T.inc_subtensor(added[i], replaced[i]), replaced: T.set_subtensor(replaced[i], 2 * added[i])}
    before = downhill.function([i], added[i], updates=updates)(index)
    np.testing.assert_array_equal(before, expected[0][index])
    np.add.at(expected[0], index, expected[1][index])
    expected[1][index] = 2 * before
    np.testing.assert_allclose([added.get_value(), replaced.get_value()], expected, rtol=1e-13)
    assert longest_kernel() < ROWS / 4


def test_sparse_matrix_that_gains_entries_in_place_is_refused():
    sparse, table = module("sparse"), start(ROWS, 3)
    data = scipy.sparse.csr_matrix((np.ones(800), np.arange(800), np.arange(0, 801, 8)), (100, ROWS))
    trainer = downhill.SGD(sparse.dot(sparse.csr_matrix(dtype="float64"), table).sum())._current_model().trainer
    batches = Batches([data], 4, 1, np.array([0]), 4)
    assert trainer.run(batches, np.empty((1, 2))) == (1, None)
    data.indptr[4:] = 800
    assert "gained entries" in str(trainer.run(batches, np.empty((1, 2)))[1])


def test_large_batches_on_threads(longest_kernel):
    def model():
        table, i = start(40_000, 33), T.lmatrix()
        return (T.tanh(table[i].sum(1)) ** 2).sum(), [np.random.default_rng(0).integers(9000, size=(2500, 3))]

    assert_as_dense(model, "adagrad", threads=3, batch_size=1100, rtol=1e-8)
    assert longest_kernel() < 10_000


def test_mask_that_picks_few_ids_and_then_many():
    def model():
        table, i, y = start(ROWS, 4), T.lvector(), T.dvector()
        picks = [np.arange(1500) < count for count in (5, 9, 1400, 0, 7, 1500)]
        return (table[i[y > 0]] ** 2).sum() / 100, [ids(9000), 1.0 * np.concatenate(picks)]

    assert_as_dense(model, "adagrad", batch_size=1500, shuffle_rows=False)


def test_sparse_batches_that_grow_until_a_dense_pass_is_as_fast():
    def model():
        return sparse_input()[0], [[matrix(rows, rows), ids(rows)] for rows in (3, 20, 400, 5, 60)]

    assert_as_dense(model, "adagrad", batch_size=None)


@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize("bad", [np.nan, 1e200, "index"])
def test_failed_update_changes_nothing(bad, is_noisy, longest_kernel):
    def state_after(count):
        table, scale, i, y = start(ROWS, 4), param(1), T.lvector(), T.dvector()
        noise = random_stream(0).normal() if is_noisy else 0
        optimizer = downhill.ADAGRAD(((scale * table[i].sum(1) - y + noise) ** 2).mean())
        index, targets = ids(40), np.ones(40)
        index[33], targets[33] = (ROWS, 1) if bad == "index" else (7, bad)
        model, batches = optimizer._current_model(), Batches([index, targets], 8, count, np.arange(0, 40, 8), 8)
        done, error = model.trainer.run(batches, values := np.empty((count, 2)))
        has_failed = error is not None or values[done - 1, -1] != 1
        draws = [each.get_value().random() for each in model.generators if bad != "index"]
        return has_failed, [*values_of([table, scale, *model.optimizer_state]), *draws]

    (has_failed, state), (has_failed_before, expected) = state_after(5), state_after(4)
    assert (has_failed, has_failed_before) == (True, False)
    assert state == expected
    assert longest_kernel() < ROWS / 4


class LargeRun:
    """Its validation loss falls for five epochs or so, and then rises."""

    def __init__(self):
        rng, i, y = np.random.default_rng(0), T.lvector(), T.dvector()
        self.table, rows = param(np.zeros((40_000, 4))), rng.choice(39_000, 600, replace=False)
        self.train, self.valid = [rows, np.full(600, 2.0)], [rows, np.ones(600)]
        self.optimizer = downhill.SGD(((self.table[i].sum(1) - y) ** 2).sum())

    def minimize(self, on, epochs=12, **options):
        options = {"learning_rate": 0.016, "validate_every": 2, "rng": 0, **options, **on}
        self.optimizer.minimize(self.train, self.valid, epochs, **options)
        return self.table.get_value()


@pytest.mark.parametrize("epochs", [5, 12])
def test_best_copy_follows_the_written_rows(epochs, monkeypatch):
    run, copied, lasting_value = LargeRun(), [], models.lasting_value
    expected = np.zeros((40_000, 4))
    expected[run.train[0]] = (1 - (1 - 8 * 0.016) ** 5) / 2  # Each epoch closes this share of the gap to 2 / 4.
    monkeypatch.setattr(models, "lasting_value", lambda variable: copied.append(1) or lasting_value(variable))
    np.testing.assert_allclose(run.minimize(NATIVE, epochs, validate_every=1), expected, rtol=1e-12)
    assert run.optimizer.history.best_epoch == 5
    assert not copied
    run.table.get_value(borrow=True)[:] = 7
    run.optimizer.set_params("best")
    np.testing.assert_allclose(run.table.get_value(), expected, rtol=1e-12)


@pytest.mark.parametrize("place", ["callback", "batches"])
def test_edit_in_place_reaches_the_best_copy(place):
    run, calls = LargeRun(), []

    def edit(*_):
        calls.append(1)
        run.table.get_value(borrow=True)[-1] = len(calls)
        return batch

    batch, run.train = run.train, edit if place == "batches" else run.train
    options = {"callback": edit} if place == "callback" else {"train_batches": 1}
    assert run.minimize(NATIVE, **options, validate_every=1)[-1, 0] >= 5
    assert run.optimizer.history.best_epoch == 5


def test_best_parameters_that_were_read_stay_as_they_were():
    run, seen = LargeRun(), []
    run.minimize(NATIVE, validate_every=1, callback=lambda optimizer: seen.append(optimizer._best_params[0]))
    assert [each.max() > 0 for each in seen[:2]] == [False, True]
    assert seen[1].max() < seen[2].max() < seen[-1].max()


@pytest.mark.parametrize("in_file", [False, True])
def test_resumed_run_forgets_the_closing_validation(in_file, tmp_path):
    run, options = LargeRun(), {"checkpoint": tmp_path / "run.npz"} if in_file else {}
    run.minimize(NATIVE, 5, **options)
    np.testing.assert_array_equal(run.minimize(NATIVE, resume=True, **options), LargeRun().minimize(NATIVE))
