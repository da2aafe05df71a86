"""The native engine on whole models: agreement, compilation, memory, threads and the cache."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    GRAPH,
    NATIVE,
    ROOT,
    assert_forked_child_goes_on,
    needs_fork,
    param,
    regression,
    run_epochs,
    run_python,
    values_of,
)

import downhill
from downhill.engines.native.runtime import cache, jit
from downhill.symbolic import NAME, log_softmax, shared
from downhill.symbolic import tensor as T
from downhill.theano.random_streams import RandomStreams

sys.path.insert(0, str(ROOT / "benchmarks"))
import contenders
import transformer_models
import workloads


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", [name for name in workloads.CORE | workloads.FURTHER if name not in ("mlp-32", "wide")]
)
def test_benchmark_model_agrees_with_the_graph_engine(name, dtype):
    work = workloads.ALL[name]()
    rows = slice(work.batch + 7 if work.batch else None)
    work.params = [each.astype(dtype) for each in work.params]
    work.data = [each[rows].astype(dtype if each.dtype.kind == "f" else each.dtype) for each in work.data]
    loss, params, inputs, reset = contenders.symbolic_model(work)
    moves, monitors = [], []
    for engine in (NATIVE, GRAPH):
        reset()
        start = values_of(params)
        optimizer = downhill.SGD(loss, params, inputs, monitor_gradients=True)
        (epoch,) = run_epochs(optimizer, 1, work.data, batch_size=work.batch, learning_rate=0.01, rng=0, **engine)
        moves.append(values_of(params) - start)
        monitors.append(list(epoch.values()))
    tolerance = 1e-4 if dtype == "float32" else 1e-11
    np.testing.assert_allclose(*monitors, rtol=tolerance)
    rounding = 4 * np.finfo(dtype).eps * abs(start).max()
    np.testing.assert_allclose(*moves, rtol=tolerance, atol=rounding + tolerance * abs(moves[1]).max())


@pytest.mark.parametrize(
    "work",
    [
        lambda: transformer_models.language_model(1, 102, 110, 3, heads=3, words=37, is_joined=True, batches=1),
        lambda: transformer_models.classifier(1, 100, 90, 5, heads=2, features=7),
    ],
    ids=["decoder", "encoder"],
)
def test_transformer_whose_rows_are_cut_into_parts_agrees_with_the_graph_engine(work):
    work = work()
    loss, params, inputs, reset = contenders.symbolic_model(work)
    data, moves = [each[: work.batch] for each in work.data], []
    for engine in (GRAPH, NATIVE | {"threads": 2}, NATIVE | {"threads": 7}):
        reset()
        start = values_of(params)
        run_epochs(downhill.SGD(loss, params, inputs), 1, data, batch_size=0, learning_rate=10, **engine)
        moves.append(values_of(params) - start)
    for native in moves[1:]:
        np.testing.assert_allclose(native, moves[0], atol=1e-4 * abs(moves[0]).max())


def classifier(rows, couple=lambda x: x, finish=lambda loss: loss):
    rng = np.random.default_rng(0)
    x, y = T.dmatrix("x"), T.lvector("y")
    params = [param(rng.normal(size=shape) / 4) for shape in [(20, 30), (30,), (30, 4)]]
    logits = couple(T.tanh(x @ params[0] + params[1])) @ params[2]
    loss = finish(-log_softmax(logits)[T.arange(y.shape[0]), y].mean())
    optimizer = downhill.SGD(loss, monitors={"accuracy": T.eq(logits.argmax(axis=1), y).mean()})
    return optimizer, [rng.normal(size=(rows, 20)), rng.integers(4, size=rows)]


def fitted(optimizer, data, **options):
    epochs = run_epochs(optimizer, 3, data, **{"batch_size": 0, "learning_rate": 0.5, **NATIVE, **options})
    return np.r_[values_of(optimizer._params), list(epochs[-1].values())]


@pytest.mark.parametrize(
    "coupling",
    [
        {},
        {"couple": lambda h: (h - h.mean(axis=0)) / h.std(axis=0)},
        {"finish": T.sqrt},
        {"couple": lambda h: h + h[::-1]},
    ],
    ids=["none", "batch statistics", "root of a mean", "other rows"],
)
def test_blocks_and_threads_are_exact(coupling):
    expected = fitted(*classifier(5003, **coupling), **GRAPH)
    for threads in (1, 2, 5):
        optimizer, data = classifier(5003, **coupling)
        np.testing.assert_allclose(fitted(optimizer, data, threads=threads), expected, rtol=1e-9)
        assert threads == 1 or f"threads={threads}" in optimizer.explain()


def test_working_memory_is_flat_as_rows_grow():
    def memory(rows):
        optimizer, data = classifier(rows)
        fitted(optimizer, data, threads=2)
        return optimizer._model.trainer._engine.workspaces[0].schedule.memory

    assert memory(200_000) <= 1.1 * memory(20_000) < 2**20


def test_results_do_not_depend_on_timing_in_a_threaded_program():
    models = [classifier(5003) for _ in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda model: fitted(*model, threads=3).tolist(), models))
    assert results == [fitted(*classifier(5003), threads=3).tolist()] * 6


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_goes_on_training():
    optimizer, data = classifier(5003)
    steps = optimizer.iterate(data, batch_size=0, threads=2, **NATIVE)
    assert_forked_child_goes_on(steps)


def test_other_rows_options_and_models_lower_nothing(compilations):
    for rows, rate in [(64, 0.1), (45, 0.2), (1000, 0.3), (2, 0.4)]:
        compilations.clear()
        _, loss, data = regression(rows)
        downhill.minimize(loss, data, learning_rate=rate, rms_halflife=rows, max_updates=1, **NATIVE)
        assert rows == 64 or not compilations


def test_other_constants_in_the_graph_reuse_the_machine_code():
    for weight in (0.1, 0.37):
        known = len(jit._addresses)
        (w, _), loss, data = regression()
        downhill.minimize(loss + weight * (w**2).sum(), data, max_updates=1, **NATIVE)
    assert len(jit._addresses) == known


def test_shapes_that_keep_changing_stop_compiling(compilations):
    x, w = T.dmatrix("x"), param(0)
    batches = [[np.ones((2 + n % 7, n))] for n in range(2, 60)]
    optimizer = downhill.SGD(w * x.sum(axis=1).sum())
    run_epochs(optimizer, 1, batches, learning_rate=1, **NATIVE)
    assert w.get_value() == -sum(batch[0].size for batch in batches)
    assert len(compilations) < 10


def test_data_is_never_written():
    x, w, data = T.dvector("x"), param([1, 1]), np.ones(2)
    kept = shared(np.zeros(2))
    run_epochs(downhill.SGD((T.inc_subtensor(x[0], w[0]) * w).sum(), updates={kept: x}), 2, [[data]], **NATIVE)
    kept.get_value(borrow=True)[:] = 9
    assert data.tolist() == [1, 1]


def test_updates_read_the_old_values():
    a, b, w = param([1, 2, 3]), param([4, 5, 6]), param(0)
    run_epochs(downhill.SGD(w**2, updates={a: b[::-1], b: a + T.roll(b, 1)}), 1, **NATIVE)
    assert values_of([a, b]).tolist() == [6, 5, 4, 7, 6, 8]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_draws_have_the_right_distribution(dtype):
    import scipy.stats

    streams, shape = RandomStreams(0), (300, 100)
    with downhill.symbolic.config.change_flags(floatX=dtype):
        draws = [
            streams.normal(shape, 1, 2),
            streams.uniform(shape, -1, 3),
            streams.binomial(shape, 5, 0.3, dtype=dtype),
        ]
    kept = [param(np.zeros(shape), dtype=dtype) for _ in draws]
    steps = downhill.SGD(param(0) ** 2, updates=list(zip(kept, draws))).iterate(**NATIVE)
    first, second = ([each.get_value().ravel() for each in kept] for _ in zip(range(2), steps))
    assert scipy.stats.kstest(first[0], scipy.stats.norm(1, 2).cdf).pvalue > 1e-3
    assert scipy.stats.kstest(first[1], scipy.stats.uniform(-1, 4).cdf).pvalue > 1e-3
    counts = np.bincount(first[2].astype(int))
    assert scipy.stats.chisquare(counts, 30000 * scipy.stats.binom.pmf(range(6), 5, 0.3)).pvalue > 1e-3
    series = [*first, *second, np.roll(first[0], 1), np.roll(first[1], 100)]
    assert abs(np.corrcoef(series) - np.eye(8)).max() < 0.025


def test_called_op_trains_quietly_without_a_compiler():
    source = """
        import numpy as np
        import downhill
        from downhill.symbolic import shared, tensor

        w = shared(np.array([1.0, 5.0]))
        optimizer = downhill.SGD(w[-1] ** 2, monitors={'called': abs(w * 1j).sum()})
        optimizer.minimize(learning_rate=0.25, max_updates=2, verbose=0)
        print(optimizer.engine, *w.get_value())
    """
    result = run_python(source, env={**os.environ, "PATH": ""})
    assert (result.stdout, result.stderr) == ("native 1.0 1.25\n", "")


@pytest.mark.skipif(NAME != "aesara", reason="only Aesara's C code for the op needs a BLAS")
def test_batched_dot_trains_inside_a_scan_in_the_default_mode():
    source = """
        import numpy as np
        import downhill
        from downhill.symbolic import scan, shared, tensor

        w, start = shared(np.ones((2, 2, 2))), tensor.dtensor3()
        powers, _ = scan(tensor.batched_dot, outputs_info=start, non_sequences=w, n_steps=2)
        options = {"learning_rate": 1 / 16, "max_updates": 1, "engine": "graph", "verbose": 0}
        downhill.SGD(powers[-1].sum()).minimize([np.ones((2, 2, 2))], **options)
        print(*np.unique(w.get_value()))
    """
    assert run_python(source).stdout == "0.5\n"  # Each of the eight gradients is 8.


def test_cache_rebuilds_damaged_entries_and_survives_an_unusable_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DOWNHILL_CACHE_DIR", str(tmp_path))
    assert [cache.fetch("key", lambda code=code: code) for code in (b"first", b"second")] == [b"first", b"first"]
    entry = tmp_path / "key"
    for damaged in (entry.read_bytes()[:-1], b"", entry.read_bytes()[:-1] + b"!"):
        entry.write_bytes(damaged)
        assert cache.fetch("key", lambda: b"rebuilt") == b"rebuilt"
    assert list(tmp_path.iterdir()) == [entry]
    monkeypatch.setenv("DOWNHILL_CACHE_DIR", str(entry / "inside a file"))
    assert cache.fetch("key", lambda: b"built") == b"built"


def test_processes_share_the_cache_and_need_no_compiler(tmp_path):
    source = """
        import sys
        import numpy as np
        import downhill
        from downhill.symbolic import shared

        print(sorted({"numba", "llvmlite", "pandas", "matplotlib", "dask"} & set(sys.modules)))
        w = shared(np.array([5.0, 5.0]))
        downhill.minimize((w**2).sum(), algo="sgd", learning_rate=0.25, max_updates=2, verbose=0)
        print(w.get_value()[0], "numba" in sys.modules)
    """
    environment = {**os.environ, "DOWNHILL_CACHE_DIR": str(tmp_path), "PATH": ""}
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda _: run_python(source, env=environment), range(2)))
    later = run_python(source, env=environment)
    assert [(each.stdout.split(), each.stderr) for each in (*together, later)] == [(["[]", "1.25", "False"], "")] * 3
