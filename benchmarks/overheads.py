"""Measures what a run costs besides its updates: start-up, Python, memory, options, and called ops."""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path
from time import perf_counter

import loop_models
import numpy as np
import workloads
from contenders import batches_of, symbolic_model

import downhill
from downhill import schedules, symbolic
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

QUIET = {"validate_every": 10**9, "verbose": 0}


def seconds(action, *args, **kwargs):
    started = perf_counter()
    action(*args, **kwargs)
    return perf_counter() - started


def medians(*actions, rounds=5):
    """The median seconds of each action, after one call of each; they take turns, as the machine drifts."""
    times = [[seconds(action) for action in actions] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:])]


def model(name):
    work = workloads.ALL[name]()
    loss, params, *_ = symbolic_model(work)
    return loss, params, work.data


def residual(layers):
    def loss(xp, params, x, y):
        for w, b in zip(params[::2], params[1::2]):
            x = x + xp.tanh(x @ w + b) / 8
        return xp.mean((x - y) ** 2)

    draw = workloads.Draw()
    return workloads.Workload(loss, draw.layers(*[16] * (layers + 1)), [draw.normal(64, 16), draw.normal(64, 16)])


def first_epoch(name):
    """Of a workload, or of a residual network with that many layers."""
    work = residual(int(name)) if name.isdigit() else workloads.ALL[name]()
    loss, params, inputs, _ = symbolic_model(work)
    options = {"batch_size": work.batch, "max_updates": 1, "verbose": 0, **work.options}
    return seconds(downhill.minimize, loss, work.data, None, params, inputs, work.algo, **options)


def cold_and_warm(name, rounds=3, processes=2):
    times = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            caches = {"DOWNHILL_CACHE_DIR": folder, f"{symbolic.NAME.upper()}_FLAGS": f"base_compiledir={folder}"}
            command = [sys.executable, __file__, "first-epoch", name]
            times.append([float(subprocess.check_output(command, env=os.environ | caches)) for _ in range(processes)])
    return np.median(times, axis=0)


def first_epoch_of_jax(contender):
    """Its imports, its start and its optimizer's state are not counted."""
    command = [os.environ["JAX_PYTHON"], Path(__file__).with_name("contenders.py"), contender]
    request = json.dumps({"workload": "small", "epochs": 1, "in_order": False})
    return json.loads(subprocess.check_output(command, input=request, text=True))["seconds"]


def start_up():
    """``JAX_PYTHON`` names an interpreter with JAX and optax, to compare with."""
    cold, warm = cold_and_warm("small")
    yield "From a built loss to the first epoch, with empty caches", f"{cold:.2f} s"
    yield "The same in a new process after that", f"{warm:.2f} s"
    for contender in ("jax-jit", "jax-scan") if "JAX_PYTHON" in os.environ else ():
        taken = statistics.median(first_epoch_of_jax(contender) for _ in range(3))
        yield f"The first epoch of JAX with `{contender[4:]}`", f"{taken:.2f} s"


def depth():
    shallow, deep = cold_and_warm("30"), cold_and_warm("300", rounds=1)
    for caches, few, many in zip(("empty caches", "a warm cache"), shallow, deep):
        yield (
            f"The first epoch of 30 and of 300 layers, with {caches}",
            f"{few:.2f} and {many:.1f} s, {many / few:.1f}x",
        )


def first_epochs():
    for family, names in workloads.FAMILIES.items():
        if family not in ("core", "further"):
            times = {name: cold_and_warm(name, rounds=1, processes=1)[0] for name in names}
            yield f"First epochs with empty caches: {family}", ", ".join(f"{n} {t:.1f} s" for n, t in times.items())


def one_more_update(work, epochs):
    """Seconds, without the set-up of the run; and the working memory."""
    loss, params, inputs, _ = symbolic_model(work)
    optimizer = downhill.build(work.algo, loss, params, inputs)
    options = {"batch_size": work.batch, **QUIET, **work.options}
    steps = optimizer.iterate(work.data, **options)
    (taken,) = medians(lambda: [next(steps) for _ in range(epochs)])
    return taken / epochs / work.updates_per_epoch, optimizer._model.trainer._engine.workspaces[0].schedule.memory


def growth():
    for steps in (1000, 10_000, 100_000):
        taken, memory = one_more_update(loop_models.garch(steps), 10**6 // steps)
        yield f"A step of a GARCH loop of {steps:,}", f"{1e9 * taken / steps:.1f} ns, {memory / steps:.0f} bytes"
    for name in ("table-100k", "big-table", "table-10m"):
        work = workloads.ALL[name]()
        yield f"An update of a table of {len(work.params[0]):,} rows", f"{1e6 * one_more_update(work, 1)[0]:.0f} µs"


def another_run():
    loss, _, data = model("small")
    rng, optimizer = np.random.default_rng(0), downhill.RProp(loss)

    def run(minimize, least=1000, most=3200):
        rows, rate = rng.integers(least, most), rng.uniform(1e-4, 1e-3)
        minimize([each[:rows] for each in data], learning_rate=rate, max_updates=1, **QUIET)

    anew = functools.partial(downhill.minimize, loss, algo="rprop")
    cases = {
        "Another run of the same optimizer, with a new rate, for an epoch of 1,000 to 3,200 rows": [optimizer.minimize],
        "The same through `downhill.minimize`": [anew],
        "Another run of the same optimizer on 40 to 60 rows": [optimizer.minimize, 40, 60],
    }
    for label, case in cases.items():
        yield label, f"{1e3 * medians(functools.partial(run, *case), rounds=401)[0]:.2f} ms"


def python_overhead(count=100_000):
    """The model is one multiplication, so all the time is overhead."""
    x, w, batch = T.dvector(), symbolic.shared(np.ones(2)), [np.ones(2)]
    optimizer = downhill.SGD((x * w).sum())

    def epochs():
        for _ in optimizer.iterate(batch, max_updates=count, **QUIET):
            pass

    def batches():
        optimizer.minimize(lambda: batch, batch, max_updates=count // 100, **QUIET)

    for label, taken in zip(("`iterate` epoch", "batch from a callable"), medians(epochs, batches, rounds=3)):
        yield f"Python for each {label}", f"{1e6 * taken / count:.1f} µs"


def function_call(count=20_000):
    """The first graph is one multiplication, so all its time is overhead."""
    x, w, value = T.dvector(), symbolic.shared(np.ones(2)), np.ones(2)
    work = workloads.ALL["small"]()
    loss, _, inputs, _ = symbolic_model(work)
    updates = downhill.build("adam", loss).get_updates()
    cases = {
        "A call of `downhill.function`": (([x], x * w), {}, [value]),
        "The same with an update": (([x], x * w), {"updates": {w: w * x}}, [value]),
        "The same for a step of `adam` on the workload small": (
            (inputs, loss),
            {"updates": updates},
            batches_of(work)[0],
        ),
    }
    in_mode = functools.partial(symbolic.function, mode="DOWNHILL")
    makers = functools.partial(downhill.function, verbose=0), in_mode, symbolic.function
    for label, (graph, options, arguments) in cases.items():

        def calls(compiled, arguments=arguments):
            for _ in range(count):
                compiled(*arguments)

        each = [functools.partial(calls, make(*graph, **options)) for make in makers]
        ours, mode, theirs = (1e6 * taken / count for taken in medians(*each, rounds=3))
        yield label, f"{ours:.1f} µs (through the mode: {mode:.1f} µs; the library's own: {theirs:.1f} µs)"


def memory():
    loss, _, data = model("full-batch")
    downhill.minimize(loss, data, algo="irprop-", max_updates=1, **QUIET)
    for copies in (100, 1000):
        larger = [np.tile(each, (copies, 1)) for each in data]
        tracemalloc.start()
        downhill.minimize(loss, larger, algo="irprop-", max_updates=2, **QUIET)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"Peak memory beyond the data, on a full batch of {len(larger[0]):,} rows", f"{peak / 1e6:.1f} MB"


def options():
    loss, params, data = model("small")
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "a warm-up and cosine schedule": {"learning_rate": schedules.warmup(schedules.cosine(1e-4, 10**5), 100)},
            "`reduce_on_plateau`": {"learning_rate": schedules.reduce_on_plateau(1e-4)},
            "`weight_decay`": {"weight_decay": 0.01},
            "`max_global_gradient_norm`": {"max_global_gradient_norm": 0.5},
            "`bounds`": {"bounds": dict.fromkeys(params, (-0.2, 0.2))},
            "`param_options`": {"param_options": {params[0]: {"learning_rate": 1e-5, "momentum": 0.5}}},
            "`valid_loss` and `max_seconds`": {"valid_loss": 2 * loss, "max_seconds": 1000},
            "`shuffle_rows`": {"shuffle_rows": True},
            "a `callback`": {"callback": lambda _: None},
            "a `checkpoint`": {"checkpoint": f"{folder}/run.npz"},
            **{f"`{algo}` in its place": {"algo": algo} for algo in ("adamw", "adamax", "radam")},
        }

        def run(settings):
            settings = {"algo": "adam", "engine": "native", "max_updates": 1000, **QUIET, **settings}
            downhill.minimize(loss, data, **settings)
            if "checkpoint" in settings:
                os.remove(settings["checkpoint"])

        for label, settings in cases.items():
            plain, changed = medians(lambda: run({}), lambda settings=settings: run(settings), rounds=3)
            yield f"Time of `adam` on the native engine with {label}", f"{changed / plain:.2f}x"


def called_op(epochs=100):
    """One op of the user's, which is ``tanh`` in NumPy, stands in a model that is otherwise native."""
    work = workloads.ALL["small"]()
    loss, params, inputs, _ = symbolic_model(work)

    class Squash(module("graph.op").Op):
        itypes = otypes = (params[1].type,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.tanh(inputs[0])

        def infer_shape(self, *args):
            return args[-1]

    def optimizer_with(squash):
        return downhill.build("adam", loss, monitors={"squashed": squash(params[1]).sum()})

    native, calling = optimizer_with(T.tanh), optimizer_with(Squash())
    step = symbolic.function(inputs, [loss, Squash()(params[1]).sum()], updates=calling.get_updates())

    batches = batches_of(work)

    def plain():
        for _ in range(epochs):
            for batch in batches:
                step(*batch)

    runs = [functools.partial(each.minimize, work.data, max_updates=epochs, **QUIET) for each in (native, calling)]
    without, ours, theirs = medians(*runs, plain)
    yield (
        "Time that one called op adds to an update",
        f"{1e6 * (ours - without) / (epochs * work.updates_per_epoch):.1f} µs",
    )
    yield "Time with that op, against a plain `function` loop", f"{ours / theirs:.2f}x"


MEASURES = {
    each.__name__: each
    for each in (
        start_up,
        depth,
        first_epochs,
        growth,
        another_run,
        python_overhead,
        function_call,
        memory,
        options,
        called_op,
    )
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["first-epoch"]:
        print(first_epoch(sys.argv[2]))
    else:
        print(f"\n| Measure | {symbolic.NAME} |\n|---|---|")
        for name in sys.argv[1:] or MEASURES:
            for row in MEASURES[name]():
                print(f"| {' | '.join(row)} |", flush=True)
