"""Helpers shared by the tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from downhill.data.batches import Batches
from downhill.data.convert import ports_for
from downhill.engines import Engines
from downhill.symbolic import NAME, function, shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import Mode
from downhill.symbolic.rewrite.library_rewrites import FRAGILE_REWRITES
from downhill.updates.step import Step

ROOT = Path(__file__).parent.parent
# The library's Python back end: it is independent of the native engine, and compiles nothing.
INTERPRETED = Mode("py", "fast_compile").excluding(*FRAGILE_REWRITES)
NATIVE = {"engine": "native", "verbose": 0}
GRAPH = {"engine": "graph", "mode": INTERPRETED, "verbose": 0}
# DOWNHILL_TEST_DEVICE=gpu runs the JAX engine's tests on one.
JAX = {"engine": "jax", "device": os.environ.get("DOWNHILL_TEST_DEVICE", "cpu"), "verbose": 0}
DEFAULT_ENGINE = "native"  # Of the tests of single ops, which test_jax_like_native.py runs on JAX too.
FIRST_ORDER = [
    "adadelta", "adagrad", "adam", "adamax", "adamw", "esgd", "irprop+", "irprop-", "muon", "nag", "prodigy", "radam",
    "rmsprop", "rprop", "rprop+", "rprop-", "schedule_free", "sgd", "soap",
]  # fmt: skip
only_pytensor = pytest.mark.skipif(NAME != "pytensor", reason="needs PyTensor")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def param(value, name=None, dtype="float64"):
    return shared(np.array(value, dtype), name=name)


def bowl(start=(5, 5), dtype="float64"):
    w = param(start, "w", dtype)
    return w, (w**2).sum()


def regression(rows=50, dtype="float64", seed=0):
    """A linear model: its parameters, its loss and its data."""
    rng = np.random.default_rng(seed)
    x, y = T.matrix("x", dtype=dtype), T.vector("y", dtype=dtype)
    w, b = param([0.1, -0.2, 0.3], "w", dtype), param(0, "b", dtype)
    features = rng.normal(size=(rows, 3))
    targets = features @ [1, -2, 0.5] + 0.3 + rng.normal(0, 0.1, rows)
    return [w, b], ((x @ w + b - y) ** 2).mean(), [features.astype(dtype), targets.astype(dtype)]


def rosenbrock_path(minimize, units, unit, **options):
    """The points that ``minimize`` visits, in plain units, when the weights have ``units`` and the loss ``unit``."""
    w, seen = param(np.array([-1.2, 1, 0.5]) * units), []
    v = w / shared(units)
    loss = shared(unit) * (100 * (v[1:] - v[:-1] ** 2) ** 2 + (1 - v[:-1]) ** 2).sum()
    minimize(loss, params=[w], callback=lambda _: seen.append(w.get_value() / units), **options)
    return seen


def values_of(params):
    return np.concatenate([np.ravel(each.get_value()) for each in params])


def run_epochs(optimizer, epochs, *data, **options):
    """The training monitors of some epochs; the parameters stay where the last update left them."""
    seen = []
    for train, _ in optimizer.iterate(*data, **{"patience": np.inf, **options}):
        seen.append(train)
        if len(seen) == epochs:
            break
    return seen


def by_library(outputs, givens, simplify=True):
    with np.errstate(all="ignore"):
        mode = INTERPRETED if simplify else Mode("py", None)
        compiled = function(list(givens), outputs, mode=mode, on_unused_input="ignore")
        return [np.asarray(value) for value in compiled(*givens.values())]


def by_native_engine(outputs, givens, shapes, threads=None, simplify=True, engine=None, may_call=False):
    """Unless it ``may_call``, every op must have kernels, or this would compare the library with itself."""
    engine = engine or DEFAULT_ENGINE
    results = [shared(np.zeros(shape, each.dtype)) for each, shape in zip(outputs, shapes)]
    step = Step(list(givens), [], dict(zip(results, outputs)), [], outputs if simplify else [])
    ports = ports_for(list(givens))
    batch = Batches([port.convert_batch(value) for port, value in zip(ports, givens.values())], 1)
    runner = Engines(engine, threads=threads, device=JAX["device"] if engine == "jax" else None).runner(step)
    _, error = runner.run(batch, np.empty((1, 1)))
    if error:
        raise error
    assert may_call or engine != "native" or not runner._engine.workspaces[0].called_ops()
    return [each.get_value() for each in results]


def assert_engines_agree(outputs, givens, threads=None, simplify=True, engine=None, may_call=False):
    expected = by_library(outputs, givens, simplify)
    found = by_native_engine(outputs, givens, [each.shape for each in expected], threads, simplify, engine, may_call)
    is_single = any(each.dtype == "float32" for each in [*givens, *outputs])
    for ours, theirs in zip(found, expected):
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs)
            continue
        tolerance = 2e-5 if is_single else 1e-11
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * min(scale, 100))


def assert_forked_child_goes_on(steps):
    next(steps)
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, repr(next(steps)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    assert os.read(reader, 1000).decode() == repr(next(steps))
    os.waitpid(child, 0)


def run_python(source, *args, **options):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stderr
    return result
