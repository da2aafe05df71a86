"""Ctrl-C works while a step compiles, and a long wait says what it is for."""

import itertools
import signal
import threading
import time

import numpy as np
import pytest
from support import GRAPH, JAX, NATIVE, only_pytensor, param

import downhill
from downhill.compiler.program import Program
from downhill.engines import graph
from downhill.engines.native.runtime import cache
from downhill.helpers import waiting
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

_powers = itertools.count(2)


pytestmark = pytest.mark.usefixtures("as_in_a_terminal")


def new_model():
    """One that has not been compiled yet. Each update with a rate of 1 takes the sum of the batch from `w`."""
    x, w = T.dvector("x"), param(0, "w")
    monitor = w
    for _ in range(next(_powers)):
        monitor = T.cos(monitor)
    return w, downhill.SGD(w * x.sum(), monitors={"other": monitor})


def press_in(monkeypatch, owner, name, when=lambda: True):
    """Press Ctrl-C once, as a function starts. The list that is returned says whether the function was cut short."""
    original, cut_short = getattr(owner, name), []

    def pressing(*args, **kwargs):
        if not cut_short and when():
            cut_short.append(True)
            signal.raise_signal(signal.SIGINT)
            cut_short[0] = False
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, pressing)
    return cut_short


def compiler_of(engine):
    if engine == "jax":
        from downhill.engines.jax import epochs

        return epochs.CompiledLoop, "__init__"
    return (Program, "_new_plan") if engine == "native" else (graph, "compile_function")


@pytest.mark.parametrize("stage", ["validation", "training"])
def test_ctrl_c_cuts_compiling_short_and_the_next_run_is_right(on, monkeypatch, stage):
    w, optimizer = new_model()
    calls = itertools.count(1)
    cut_short = press_in(monkeypatch, *compiler_of(on["engine"]), lambda: stage == "validation" or next(calls) == 2)
    with pytest.raises(KeyboardInterrupt):
        optimizer.minimize(np.ones(4), batch_size=2, learning_rate=1, max_updates=3, **on)
    assert cut_short == [True] and w.get_value() == 0
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    optimizer.minimize(np.ones(4), batch_size=2, learning_rate=1, max_updates=3, **on)
    assert w.get_value() == -12


def test_ctrl_c_while_a_new_shape_compiles_ends_the_run_with_what_it_has(monkeypatch):
    w, optimizer = new_model()
    lengths = itertools.count(2)
    cut_short = press_in(monkeypatch, Program, "schedule", lambda: optimizer.epoch == 2)
    data = downhill.Dataset(lambda: np.ones(next(lengths)), iteration_size=1)
    optimizer.minimize(data, np.ones(2), learning_rate=1, max_updates=9, **NATIVE)
    assert cut_short == [True]
    assert (optimizer.stop_reason, optimizer.epoch, w.get_value()) == ("interrupted", 2, -5)


def test_a_kernel_that_is_being_loaded_is_finished_first(monkeypatch):
    w, optimizer = new_model()
    cut_short = press_in(monkeypatch, cache, "fetch")
    with pytest.raises(KeyboardInterrupt):
        optimizer.minimize(np.ones(2), learning_rate=1, max_updates=1, **NATIVE)
    assert cut_short == [False] and w.get_value() == 0
    optimizer.minimize(np.ones(2), learning_rate=1, max_updates=1, **NATIVE)
    assert w.get_value() == -2


def test_the_first_call_of_the_graph_engine_is_taken_back(monkeypatch):
    w, optimizer = new_model()
    original = graph.GraphEngine._run

    def run_and_press(engine, batches, values):
        outcome = original(engine, batches, values)
        if engine._step.watched:
            signal.raise_signal(signal.SIGINT)
        return outcome

    monkeypatch.setattr(graph.GraphEngine, "_run", run_and_press)
    with pytest.raises(KeyboardInterrupt):
        optimizer.minimize(np.ones(2), learning_rate=1, max_updates=1, **GRAPH)
    assert w.get_value() == 0


@only_pytensor
def test_ctrl_c_does_not_wait_for_xla(monkeypatch):
    from downhill.engines.jax import epochs

    released, outcomes = threading.Event(), []

    def busy(loop):
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        outcomes.append(released.wait(10))

    monkeypatch.setattr(epochs.CompiledLoop, "_compile", busy)
    with pytest.raises(KeyboardInterrupt):
        new_model()[1].minimize(np.ones(2), max_updates=1, **JAX)
    assert not outcomes
    released.set()


@pytest.fixture
def impatient(monkeypatch):
    """A function that returns once the lookout has had several looks."""
    looks, look_around = threading.Semaphore(0), waiting._look_around
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(waiting, "_LOOK_SECONDS", 0.005)
    monkeypatch.setattr(waiting, "_look_around", lambda: (look_around(), looks.release()))

    def linger():
        while looks.acquire(blocking=False):
            pass
        for _ in range(4):
            looks.acquire(timeout=5 if waiting._watches else 0.01)

    return linger


def lingering(monkeypatch, owner, name, linger):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: (linger(), original(*args, **kwargs))[1])


@pytest.mark.parametrize("verbose", [0, 1])
def test_a_long_wait_says_what_it_is_for(on, monkeypatch, capsys, impatient, verbose):
    lingering(monkeypatch, *compiler_of(on["engine"]), impatient)
    lingering(monkeypatch, module("gradient"), "_populate_grad_dict", impatient)
    new_model()[1].minimize(np.ones(2), max_updates=1, **{**on, "verbose": verbose})
    printed = capsys.readouterr().out
    purpose = {"native": "compiling kernels", "graph": "the library's own back end", "jax": "compiling with JAX"}
    if verbose:
        assert purpose[on["engine"]] in printed and printed.count("still differentiating the loss") == 1
    else:
        assert not printed


def test_slow_data_is_named_but_the_users_own_loop_is_no_wait(capsys, impatient):
    optimizer = new_model()[1]
    data = downhill.Dataset(lambda: (optimizer.epoch == 1 and impatient(), np.ones(2))[1], iteration_size=1)
    epochs = optimizer.iterate(data, np.ones(2), callback=lambda _: impatient())
    next(epochs)
    impatient()
    capsys.readouterr()
    impatient()
    assert not capsys.readouterr().out
    next(epochs)
    epochs.close()
    assert "still working on a batch: waiting for the data" in capsys.readouterr().out
