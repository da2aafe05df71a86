"""Ops without a rule, which run by their ``perform`` inside a native step."""

import functools
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from own_ops import Blind, Pointwise, Twice, sine
from support import (
    GRAPH,
    assert_engines_agree,
    assert_forked_child_goes_on,
    by_library,
    by_native_engine,
    needs_fork,
    only_pytensor,
    param,
    regression,
    run_epochs,
    values_of,
)

import downhill
from downhill import engines
from downhill.data.batches import Batches
from downhill.symbolic import config, grad, random_stream, scan, shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

sparse = module("sparse")
agree = functools.partial(assert_engines_agree, may_call=True)
QUIET = {"verbose": 0}


def one_by_one(optimizer, numbers):
    """An update for each number, in one call of the engine. A run would go back to its best parameters at the end."""
    if optimizer._model is None:
        optimizer.minimize([np.ones(1)], learning_rate=1, max_updates=0, **QUIET)
    runner, count = optimizer._model.trainer, len(numbers)
    batches = Batches([np.array(numbers, "float64")], 1, count, np.arange(count), 1)
    return runner.run(batches, np.empty((count, len(runner.step.outputs))))


def fitted(finish, epochs=2, rows=50, **options):
    """A regression whose residuals pass through ``finish``, in batches of which the last is short."""
    rng = np.random.default_rng(0)
    x, y, w = T.dmatrix("x"), T.dvector("y"), param([0.1, -0.2, 0.3])
    optimizer = downhill.SGD((finish(x @ w - y) ** 2).mean())
    data = [rng.normal(size=(rows, 3)), rng.normal(size=rows)]
    seen = run_epochs(
        optimizer,
        epochs,
        data,
        **{"batch_size": 16, "learning_rate": 0.1, "rng": 0, "shuffle_rows": False, **QUIET, **options},
    )
    return [*w.get_value(), *(each["loss"] for each in seen)], optimizer


@pytest.mark.parametrize("kind", [Pointwise, Blind])
def test_own_op_trains_natively_and_is_listed(kind):
    found, optimizer = fitted(sine(kind))
    np.testing.assert_allclose(found, fitted(T.sin)[0], rtol=1e-12)
    assert optimizer.engine == "native"
    (line,) = (line for line in optimizer.explain().splitlines() if line.startswith("#  ") and kind.__name__ in line)
    assert 0 <= int(line.split()[1].rstrip("%")) <= 100


def test_several_outputs_of_other_dtypes_and_shapes():
    x = T.dmatrix()
    op = Blind(lambda x: (x.T, x.argmax(1).astype("int32"), np.array(x.sum() > 0), x[:0]), T.dmatrix, T.ivector,
               T.TensorType("bool", ()), T.dmatrix)  # fmt: skip
    value = np.random.default_rng(0).normal(size=(5, 3))
    agree([each + 1 for each in op(2 * x.T)], {x: value})
    agree([op(x)[1]], {x: value[:1]})


def test_perform_may_keep_view_or_destroy_its_input():
    kept = []

    def ruin(x):
        kept.append(x)
        x *= 2
        return x[::-1]

    op = Pointwise(ruin)
    op.destroy_map = {0: [0]}
    x, w, total, data = T.dvector(), param([1, 2]), param([0, 0]), np.arange(6.0)
    optimizer = downhill.SGD((w * x).sum(), updates={total: total + op(x) + op(w) + x})
    run_epochs(optimizer, 1, [[data[:2]], [data[2:4]]], learning_rate=1, **QUIET)
    assert (total.get_value().tolist(), w.get_value().tolist(), data.tolist()) == ([16, 12], [-1, -2], [*range(6)])
    assert sorted(each.tolist() for each in kept) == [[0, 2], [2, 2], [2, 4], [4, 6]]


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), KeyboardInterrupt()], ids=repr)
def test_exception_arrives_as_it_is_and_changes_nothing(error):
    def fails(x):
        if x[0] == 3:
            raise error
        return x

    x, w, count = T.dvector(), param(0), param(0)
    optimizer = downhill.SGD((w * x).sum(), monitors={"m": Pointwise(fails)(x).sum()}, updates={count: count + 1})
    assert one_by_one(optimizer, [1, 2, 3, 4]) == (2, error)
    assert (w.get_value(), count.get_value()) == (-3, 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_generators_are_left_as_the_good_updates_left_them():
    def noise_after(*calls):
        x, noise = T.dvector(), param(0)
        checked = Pointwise(lambda x: x + 1 // int(x[0]))(x).sum()
        optimizer = downhill.SGD(param(0) * checked, updates={noise: random_stream(0).normal()})
        for numbers in calls:
            one_by_one(optimizer, numbers)
        return noise.get_value()

    assert noise_after([1, 1, 0, 1], [1]) == noise_after([1, 1, 1]) != noise_after([1, 1])


def test_a_bad_update_is_taken_back_by_calling_again():
    """The state is too large to be saved at every call, so the good updates since the last save are made again."""
    x, w = T.dvector(), param(np.zeros(50_000))
    repeated = Blind(lambda x: np.repeat(x, int(abs(x[0]))))(x)
    optimizer = downhill.SGD(w.sum() * T.sqrt(repeated).sum())
    assert [one_by_one(optimizer, each)[0] for each in ([1, 4], [9], [1, -1, 4])] == [2, 1, 2]
    assert set(w.get_value()) == {-(1 + 8 + 27 + 1)}


def test_exception_leaves_a_run_with_its_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        fitted(sine(function=lambda x: 1 // 0))
    assert caught.traceback[-1].path.name == "test_called_ops.py"


def test_ctrl_c_ends_a_run_even_if_perform_never_returns():
    calls = []

    def stuck(x):
        calls.append(1)
        while len(calls) == 20:
            signal.raise_signal(signal.SIGINT)
        return np.sin(x)

    w = param([1.0])
    optimizer = downhill.SGD((sine(function=stuck)(w) ** 2).sum())
    run_epochs(optimizer, 100, learning_rate=0.01, validate_every=1000, **QUIET)
    assert (optimizer.stop_reason, optimizer.epoch < 20) == ("interrupted", True)


@pytest.mark.parametrize(
    ("function", "message"), [(lambda x: x[1:], r"shape \(15,\).*promise \(16,\)"), (lambda x: None, "without a value")]
)
def test_result_that_breaks_its_promise_is_refused(function, message):
    with pytest.raises(ValueError, match=f"Pointwise.*{message}"):
        fitted(Pointwise(function, slope=T.cos))


def test_values_that_are_not_dense_real_arrays():
    rng, x, z, rows = np.random.default_rng(0), T.dvector(), T.zvector(), sparse.csr_matrix(dtype="float64")
    matrix = scipy.sparse.random(6, 4, 0.5, "csr", random_state=0)
    kept, phases = shared(matrix.T.tocsc()), shared(np.exp(1j * np.arange(4)))
    listed = module("typed_list.basic")
    outputs = [
        abs(T.exp(x * 1j) * phases + z).sum() + (x * 1j).shape[0],
        sparse.dense_from_sparse(sparse.structured_dot(rows, kept) + sparse.structured_dot(rows * 2, kept)),
        sparse.dense_from_sparse(rows.T),
        sparse.dot(sparse.as_sparse_variable(matrix), x),
        listed.getitem(listed.reverse(listed.make_list([x, 2 * x])), 0),
        x.astype("float16").astype("float64"),
    ]
    agree(outputs, {x: rng.normal(size=4), z: rng.normal(size=4) * (1 + 2j), rows: matrix})


def test_sparse_batches_reach_an_op_as_their_own_rows():
    def trained(**options):
        rows, w = sparse.csr_matrix(dtype="float64"), param(np.ones(4))
        optimizer = downhill.SGD(((sparse.dense_from_sparse(rows * rows) @ w - 1) ** 2).mean())
        data = [scipy.sparse.random(23, 4, 0.5, "csr", random_state=0)]
        run_epochs(optimizer, 2, data, batch_size=5, rng=0, learning_rate=0.1, **options)
        return w.get_value()

    np.testing.assert_allclose(trained(**QUIET), trained(**GRAPH), rtol=1e-12)


def test_updates_that_cannot_be_written_in_place_are_taken_back_too():
    x, w, log, turn = T.dvector(), param(1), param([]), shared(np.array(1 + 0j))
    optimizer = downhill.SGD((w * T.sqrt(x)).sum(), updates={log: T.concatenate([log, x]), turn: turn * 1j})
    assert one_by_one(optimizer, [1, 4, 9, 16]) == (4, None)
    assert (optimizer.engine, log.get_value().tolist(), turn.get_value()) == ("native", [1, 4, 9, 16], 1)
    assert one_by_one(optimizer, [1, 4, -1, 9]) == (3, None)
    assert (log.get_value().tolist(), turn.get_value(), w.get_value()) == ([1, 4, 9, 16, 1, 4], -1, -12)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_draws_without_a_keyed_form_are_fresh_and_repeatable():
    def draws(pace):
        stream, kept = random_stream(0), param(np.zeros((2, 2000)))
        draw = T.stack([stream.hypergeometric(500, 700, 300, size=(2000,)), stream.permutation(2000)])
        steps = downhill.SGD(param(0) ** 2, updates={kept: draw}).iterate([[]] * pace, patience=np.inf, **QUIET)
        return [kept.get_value() for _ in zip(range(4 // pace), steps)]

    found = draws(1)
    assert scipy.stats.ks_2samp(found[0][0], np.random.default_rng(0).hypergeometric(500, 700, 300, 2000)).pvalue > 1e-9
    assert sorted(found[0][1]) == list(range(2000))
    assert abs(np.corrcoef(np.concatenate(found)) - np.eye(8)).max() < 0.1
    np.testing.assert_array_equal(draws(2), found[1::2])


@pytest.mark.parametrize("kind", [Pointwise, Blind])
def test_own_op_inside_a_loop(kind):
    def outputs(function):
        states, _ = scan(lambda item, state: function(state * w + item), sequences=x, outputs_info=T.zeros_like(w))
        return [states, grad(states.sum(), w)]

    x, w = T.dmatrix(), T.dvector()
    rng = np.random.default_rng(0)
    agree(outputs(sine(kind)), {x: rng.normal(size=(5, 3)), w: rng.normal(size=3)})


def test_gradient_of_a_performed_loop_with_two_taps():
    def outputs(function):
        first = {"initial": start, "taps": [-2, -1]}
        states, _ = scan(lambda older, old: older * function(old), outputs_info=[first], n_steps=4)
        return [states, grad(states.sum(), start)]

    start = T.dmatrix()
    values = np.random.default_rng(0).normal(size=(2, 3))
    expected = by_library(outputs(T.sin), {start: values})
    found = by_native_engine(outputs(sine(Blind)), {start: values}, [(4, 3), (2, 3)], may_call=True)
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_only_the_op_is_called_in_a_loop_if_it_tells_its_shape():
    def explained(kind):
        w = param([0.5, 1])
        states, _ = scan(lambda state: sine(kind)(state * w), outputs_info=T.ones_like(w), n_steps=3)
        optimizer = downhill.SGD(states.sum())
        run_epochs(optimizer, 1, **QUIET)
        return {line.split()[-1] for line in optimizer.explain().splitlines() if line.startswith("#  ")}

    assert (explained(Pointwise), explained(Blind)) == ({"Pointwise"}, {"scan"})


def test_loop_that_is_called_whole_needs_no_compiler(monkeypatch):
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a compiler was started"))
    x, w = T.dmatrix(), T.dvector()

    def row_total(row):
        return scan(lambda state: sine(Blind)(state * w), outputs_info=row, n_steps=2)[0][-1].sum()

    total = scan(row_total, sequences=x)[0].sum()
    outputs = [total, grad(total, w)]
    with config.change_flags(cxx="g++"):
        found = downhill.function([x, w], outputs)(np.ones((3, 2)), np.zeros(2) + 0.5)
    inner = np.sin(0.5)
    np.testing.assert_allclose(found[0], 6 * np.sin(inner / 2))
    np.testing.assert_allclose(found[1], 3 * np.cos(inner / 2) * (inner + np.cos(0.5) / 2))


def test_gradient_of_a_loop_that_is_called_whole():
    x, w = T.dmatrix(), T.dvector()

    def step(row, state):
        inner, _ = scan(lambda each: sine(Blind)(each * w), outputs_info=row + state, n_steps=2)
        return T.tanh(inner[-1]) + T.sort(state[state > 0])[1:].sum()

    loss = scan(step, sequences=x, outputs_info=w)[0].sum()
    ours, rng = downhill.function([x, w], [loss, grad(loss, w)]), np.random.default_rng(0)
    for rows in (1, 4):  # The second is lowered anew, from the same ops.
        data, point, way = rng.normal(size=(rows, 3)), rng.normal(size=3), rng.normal(size=3) * 1e-6
        slope = (ours(data, point + way)[0] - ours(data, point - way)[0]) / 2
        assert ours(data, point)[1] @ way == pytest.approx(slope, rel=1e-6)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
def test_op_with_c_code_alone():
    x = T.dvector()
    with config.change_flags(cxx="g++"):
        assert downhill.function([x], Twice()(x + 1))(np.arange(2.0)).tolist() == [2, 4]


def test_threads_that_share_an_op_and_workers_that_share_rows():
    op = sine()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: fitted(op, rows=40000, batch_size=0, threads=2)[0], range(3)))
    np.testing.assert_allclose(results, [fitted(T.sin, rows=40000, batch_size=0)[0]] * 3, rtol=1e-11)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_goes_on_calling():
    steps = downhill.SGD((sine()(param([1, 2])) ** 2).sum()).iterate(**QUIET)
    assert_forked_child_goes_on(steps)


def test_rows_in_blocks_allow_a_call_on_parameters_alone():
    dask = pytest.importorskip("dask.array")

    def trained(function, wrap):
        params, loss, data = regression()
        optimizer = downhill.SGD(loss + function(params[0]).sum())
        run_epochs(optimizer, 2, [wrap(each) for each in data], batch_size=0, learning_rate=0.1, **QUIET)
        return values_of(params)

    np.testing.assert_allclose(trained(sine(), lambda each: dask.from_array(each, 20)), trained(T.sin, np.asarray))
    x = T.dvector()
    with pytest.raises(ValueError, match=r"block by block.*the op Pointwise, which runs by its perform"):
        downhill.minimize(sine()(x * param(1)).sum(), [dask.ones(50, chunks=20)], batch_size=0, **QUIET)


@only_pytensor
def test_theanos_device_setting_gives_way_to_the_native_engine(monkeypatch):
    expected = fitted(sine(), shuffle_rows=True)[0]
    jax_device = engines.jax_device
    monkeypatch.setattr(engines, "jax_device", lambda _: jax_device("cpu"))
    monkeypatch.setattr(engines.settings, "device", "cuda0")
    found, optimizer = fitted(sine(), shuffle_rows=True)
    assert optimizer.engine == "native" and "the jax engine does not cover" in optimizer.explain()
    np.testing.assert_allclose(found, expected, rtol=1e-12)
