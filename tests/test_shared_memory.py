"""Arrays that shared variables borrow, lend and share: with arguments, with each other, and between functions."""

import itertools
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.lib.stride_tricks import as_strided
from support import GRAPH, NATIVE, param

import downhill
from downhill.engines import rollback
from downhill.engines.native import workspace
from downhill.engines.native.executable import Executable
from downhill.engines.native.training import TrainingWorkspace
from downhill.symbolic import shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

x, i = T.dvector("x"), T.lvector("i")
VIEWS = {
    "itself": lambda array: array,
    "slice": lambda array: array[:],
    "as_strided": as_strided,
    "buffer": lambda array: np.frombuffer(memoryview(array)),
    "ctypes": lambda array: np.ctypeslib.as_array(np.ctypeslib.as_ctypes(array)),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("has_grown", [False, True])
def test_an_argument_that_views_the_state_has_the_values_from_before_the_call(view, has_grown):
    w, values = param(np.zeros(3 if has_grown else 1000)), np.arange(1000.0)
    reverse = downhill.function([x], updates={w: x[::-1] + 1})
    reverse(values)
    reverse(VIEWS[view](w.get_value(borrow=True)))
    np.testing.assert_array_equal(w.get_value(), values + 2)


def test_an_argument_that_views_a_part_of_the_state():
    w = param(np.arange(1000.0))
    spread = downhill.function([x], updates={w: T.concatenate([x[::-1], x])})
    for start in (0, 0, 250, 500):
        part = as_strided(w.get_value(borrow=True)[start:], (500,))
        expected = np.concatenate([part[::-1], part])
        spread(part)
        np.testing.assert_array_equal(w.get_value(), expected)


def test_a_sparse_argument_whose_entries_are_the_state():
    sparse, w = module("sparse"), param(np.arange(1.0, 1001))
    s = sparse.csr_matrix("s", "float64")
    reverse = downhill.function([s], updates={w: sparse.structured_dot(s, T.ones((1, 1), "float64"))[::-1, 0]})
    reverse(matrix := scipy.sparse.csr_matrix(np.arange(1.0, 1001)[:, None]))
    matrix.data = w.get_value(borrow=True)
    reverse(matrix)
    np.testing.assert_array_equal(w.get_value(), np.arange(1.0, 1001))


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_variable_that_borrows_the_array_of_another(is_updated):
    w, other = param(np.zeros(1000)), param(np.arange(1000.0))
    reverse = downhill.function([], updates={w: other[::-1] + 1} | ({other: 2 * other} if is_updated else {}))
    reverse()
    before = w.get_value()
    other.set_value(w.get_value(borrow=True), borrow=True)
    reverse()
    np.testing.assert_array_equal([w.get_value(), other.get_value()], [before[::-1] + 1, before * (1 + is_updated)])


def test_an_array_of_the_users_is_not_written():
    w = shared(given := np.zeros(3), borrow=True)
    downhill.function([], updates={w: w + 1})()
    assert (given.tolist(), w.get_value().tolist()) == ([0] * 3, [1] * 3)


def test_functions_and_steps_take_turns_on_a_table_without_copying_it():
    table, rows = param(np.zeros((100_000, 8))), np.arange(8) * 1000
    steps = [downhill.function([i], updates={table: T.inc_subtensor(table[i], amount)}) for amount in (1, 10)]
    steps.append(downhill.SGD(-1e6 * table[i].sum()).f_step)
    for step in steps:
        step(rows)
    tracemalloc.start()
    for step in steps * 2:
        step(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert np.count_nonzero(table.get_value()) == 64
    np.testing.assert_allclose(table.get_value()[rows], 3 * (1 + 10 + 100), rtol=1e-6)


def test_a_later_update_in_place_does_not_reach_what_a_run_resumes_from():
    w = param([1.0])
    halve, optimizer = downhill.function([], updates={w: w / 2}), downhill.SGD((w**2).sum())
    halve()
    options = {"learning_rate": 0.25, "keep": "last", **NATIVE}
    optimizer.minimize(max_updates=2, **options)
    halve()
    optimizer.set_params("best")
    optimizer.minimize(max_updates=3, resume=True, **options)
    assert w.get_value().tolist() == [0.5**4]


def fill_silently(variable):
    return lambda number: variable.get_value(borrow=True).fill(number)


def fill_what_was_kept(variable):
    array = variable.get_value(borrow=True)
    return array.fill


def fill_what_was_kept_and_set(variable):
    array = variable.get_value(borrow=True)
    return lambda number: (array.fill(number), variable.set_value(array, borrow=True))


def fill_by_function(variable):
    return downhill.function([number := T.dscalar()], updates={variable: T.ones_like(variable) * number})


def fill_by_optimizer(variable):
    optimizer = downhill.SGD(((variable - x) ** 2).sum() / 2, inputs=[x])
    optimizer.minimize(np.ones(20_000), max_updates=0, learning_rate=1, batch_size=0, **NATIVE)
    optimizer.f_step(variable.get_value())
    return lambda number: optimizer.f_step(np.full(20_000, number))


EDITS = [
    ("callback", fill_what_was_kept, False),
    ("loop", fill_what_was_kept, False),
    ("data", fill_what_was_kept, False),
    ("loop", fill_silently, False),
    ("callback", fill_silently, True),
    ("data", fill_what_was_kept_and_set, True),
    ("loop", fill_by_function, True),
    ("loop", fill_by_optimizer, True),
]


@pytest.mark.parametrize(
    ("on", "target", "place", "filler", "is_large"),
    [
        pytest.param(on, target, *edit, id=f"{on['engine']}-{target}-{edit[0]}-{edit[1].__name__}")
        for on, target, edit in itertools.product([NATIVE, GRAPH], ["parameter", "data"], EDITS)
        # The library's Python mode gives a parameter a new array at each update, so none can be kept.
        if not (on is GRAPH and target == "parameter" and "kept" in edit[1].__name__)
    ],
)
def test_a_rollback_keeps_an_edit_in_place(on, target, place, filler, is_large, monkeypatch):
    monkeypatch.setattr(rollback, "_LARGE_STATE_BYTES", 2**17 if is_large else 2**24)
    w, slopes, count, data, fills = param(np.zeros(20_000)), param(np.ones(20_000)), param(0), [np.ones(1)], []
    loss = (w * slopes).sum() * x[0] + T.log(4 + x[0] - count)  # The sixth update fails.
    optimizer = downhill.SGD(loss, params=[w], updates={count: count + 1})

    def visit(*_):
        if optimizer.epoch == 1:
            fills.append(filler(w if target == "parameter" else slopes))
        if optimizer.epoch == 4:
            fills[0](-10.0 if target == "parameter" else 5.0)
        return data

    options = {"learning_rate": 1, "keep": "last", "validate_every": 100, "train_batches": 1, **on}
    options |= {"callback": visit} if place == "callback" else {}
    with pytest.warns(RuntimeWarning, match="finite"):
        for _ in optimizer.iterate(visit if place == "data" else [data], [[np.full(1, 2.0)]], 9, **options):
            if place == "loop":
                visit()
    assert set(w.get_value()) == {-11 if target == "parameter" else -9}


def test_a_large_state_is_not_saved_for_a_loop_that_leaves_it_alone(monkeypatch):
    monkeypatch.setattr(rollback, "_LARGE_STATE_BYTES", 2**17)
    saves, advance, w = [], TrainingWorkspace.advance, param(np.ones(20_000))
    monkeypatch.setattr(TrainingWorkspace, "advance", lambda *given: saves.append(given[-1]) or advance(*given))
    for _ in downhill.SGD((w**2).sum()).iterate(max_updates=20, validate_every=100, **NATIVE):
        pass
    assert (len(saves), sum(saves)) == (20, 1)
    pickled = pickle.dumps(w.container)
    assert b"downhill" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).value, w.get_value())


def test_an_edit_in_a_loop_reaches_the_best_copy_of_a_table():
    table, y = param(np.zeros((40_000, 4))), T.dvector("y")
    optimizer = downhill.SGD(((table[i].sum(1) - y) ** 2).sum())
    train, valid = ([[np.arange(600), np.full(600, target)]] for target in (2.0, 1.0))
    for _ in optimizer.iterate(train, valid, 12, learning_rate=0.016, validate_every=1, **NATIVE):
        table.get_value(borrow=True)[-1] = optimizer.epoch
    assert table.get_value()[-1, 0] == optimizer.history.best_epoch == 5


def in_threads(work, count=3):
    barrier = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda number: (barrier.wait(), work(number))[1], range(count)))


def test_threads_evaluate_one_optimizer_on_their_own_data(on):
    optimizer = downhill.SGD((param(2) * x).sum())
    optimizer.minimize(np.ones(3), max_updates=0, **on)

    def work(number):
        data = np.full(5000 * (number + 1), float(number))
        return {optimizer.f_eval(data)[0] for _ in range(100)}

    assert in_threads(work) == [{0}, {20_000}, {60_000}]


def test_threads_that_step_one_optimizer_lose_no_update(on):
    w = param(np.zeros(20_000))
    optimizer = downhill.SGD(-w.sum() * x[0])
    optimizer.minimize(np.ones(1), max_updates=0, learning_rate=1, **on)
    losses = in_threads(lambda _: [optimizer.f_step(np.ones(1))[0] for _ in range(50)])
    assert sorted(np.ravel(losses) / -20_000) == list(range(150))
    assert set(w.get_value()) == {150}


def test_threads_evaluate_one_optimizer_on_their_own_dask_arrays():
    dask, optimizer = pytest.importorskip("dask.array"), downhill.SGD((param(2) * x).sum())

    def work(number):
        data = downhill.Dataset(dask.full(200 * (number + 1), float(number), chunks=100), batch_size=0)
        return {optimizer.evaluate(data)["loss"] for _ in range(10)}

    assert in_threads(work) == [{0}, {800}, {2400}]


def test_an_executable_gives_each_caller_results_of_its_own():
    executable = Executable.of_graph([x], [x[x > 0], x.sum()], {})

    def work(number):
        data = np.where(np.arange(3000) % (number + 2), -1.0, number + 1)
        return all(np.array_equal(executable.call([data])[0], data[data > 0]) for _ in range(200))

    assert in_threads(work) == [True] * 3


def test_the_schedules_of_a_function_are_bounded(monkeypatch):
    monkeypatch.setattr(workspace, "_MOST_SHAPES", 8)
    function = downhill.function([x], abs(x[x > 0] * 1j))
    for rows in [*range(2, 60), *range(2, 20)]:
        np.testing.assert_array_equal(function(np.arange(float(rows))), np.arange(1, rows))
    assert len(function._executable._idle[0]._schedules._current) <= 9
