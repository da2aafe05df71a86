"""Ctrl-C, SIGTERM and timed saves."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from resumable import build, state_of, train
from support import NATIVE, param

import downhill
from downhill.symbolic import tensor as T
from downhill.training.passes import EvaluationPasses, Passes

pytestmark = pytest.mark.usefixtures("as_in_a_terminal")


def press():
    signal.raise_signal(signal.SIGINT)


def test_inside_an_endless_epoch_the_run_validates_and_checkpoints(on, tmp_path):
    x, w, handler = T.dvector("x"), param(0), signal.getsignal(signal.SIGINT)
    optimizer = downhill.SGD(w * x[0])
    finished = threading.Event()

    def press_once_training():
        while not finished.wait(0.01):
            if optimizer._run and optimizer._run.passes.filled > 1:
                return press()

    threading.Thread(target=press_once_training).start()
    try:
        data = downhill.Dataset(np.ones(64), iteration_size=10**12)
        _, valid = optimizer.minimize(data, np.ones(1), learning_rate=1, checkpoint=tmp_path / "run.npz", **on)
    finally:
        finished.set()
    assert (optimizer.stop_reason, optimizer.epoch) == ("interrupted", 0)
    assert valid["loss"] == w.get_value() < -1
    assert (tmp_path / "run.npz").exists()
    assert signal.getsignal(signal.SIGINT) is handler


def test_second_press_skips_the_validation(on):
    x, w = T.dvector("x"), param(0)
    optimizer = downhill.SGD(w * x[0])

    def valid():
        if optimizer.epoch:
            press()
        return np.ones(1)

    optimizer.minimize(np.ones(1), valid, callback=lambda _: press(), **on)
    assert (optimizer.stop_reason, optimizer.history.valid_epochs.tolist()) == ("interrupted", [0])


def test_interrupted_run_resumes_bit_identically(tmp_path):
    optimizer, data, options = build("rmsprop")
    saving = {"checkpoint": tmp_path / "run.npz", "resume": True, **NATIVE}
    optimizer.minimize(data, callback=lambda _: optimizer.epoch == 4 and press(), **options, **saving)
    assert optimizer.stop_reason == "interrupted"
    assert state_of(train("rmsprop", 9, **saving)) == state_of(train("rmsprop", 9, **NATIVE))


def test_lbfgs_keeps_its_progress():
    w = param([-1.2, 1])
    optimizer = downhill.LBFGS(100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2)
    _, valid = optimizer.minimize(callback=lambda _: optimizer.epoch == 3 and press(), **NATIVE)
    assert (optimizer.stop_reason, optimizer.epoch) == ("interrupted", 3)
    assert optimizer.f_eval() == [valid["loss"]]
    assert valid["loss"] < optimizer.history.train["loss"][-1]


TERMINATED = """
    import os, signal, sys
    import numpy as np
    import downhill
    from downhill.symbolic import shared, tensor

    x, w, calls = tensor.dvector(), shared(0.0), iter(range(10**9))

    def batch():
        if (call := next(calls)) == 3 and hasattr(os, "fork"):
            if not os.fork():  # A worker, which must not save.
                signal.raise_signal(signal.SIGTERM)
            assert (os.wait()[1], os.path.exists(sys.argv[1])) == (signal.SIGTERM, False)
        if call == 7:
            signal.raise_signal(getattr(signal, sys.argv[2]))
        return np.ones(1)

    downhill.SGD(w * x[0]).minimize(batch, np.ones(1), learning_rate=1, checkpoint=sys.argv[1], verbose=0)
"""


def saved_weight(path):
    x, w = T.dvector(), param(0)
    options = {"checkpoint": path, "resume": True, "keep": "last", **NATIVE}
    downhill.SGD(w * x[0]).minimize(lambda: np.ones(1), np.ones(1), max_updates=0, **options)
    return w.get_value()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGBREAK"] if os.name == "nt" else ["SIGTERM"])
def test_sigterm_saves_and_then_kills(name, tmp_path):
    command = [sys.executable, "-c", textwrap.dedent(TERMINATED), tmp_path / "run.npz", name]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == (3 if os.name == "nt" else -signal.SIGTERM), result.stderr
    assert saved_weight(tmp_path / "run.npz") == -7


@pytest.mark.parametrize("during", ["an update", "a validation"])
def test_sigterm_reaches_the_handler_of_the_user_after_the_save(during, tmp_path, monkeypatch):
    path, copy = tmp_path / "run.npz", tmp_path / "copy.npz"
    optimizer, data, options = build("adam")
    inspect = Passes._inspect

    def inspect_and_signal(passes, *arguments):
        is_training = passes is optimizer._run.passes
        if optimizer.epoch >= 3 and is_training == (during == "an update") and not copy.exists():
            signal.raise_signal(signal.SIGTERM)
        inspect(passes, *arguments)

    monkeypatch.setattr(Passes if during == "an update" else EvaluationPasses, "_inspect", inspect_and_signal)
    inherited = signal.signal(signal.SIGTERM, handler := lambda *_: shutil.copy(path, copy))
    try:
        optimizer.minimize(data, max_updates=9, checkpoint=path, **options, **NATIVE)
    finally:
        assert signal.signal(signal.SIGTERM, inherited) is handler
    monkeypatch.undo()
    assert copy.exists()
    assert state_of(train("adam", 9, checkpoint=copy, resume=True, **NATIVE)) == state_of(optimizer)


def test_timed_saves_do_not_wait_for_the_end_of_an_epoch(tmp_path):
    x, w, path = T.dvector(), param(0), tmp_path / "run.npz"
    steps = downhill.SGD(w * x[0]).iterate_batches(
        lambda: np.ones(1), np.ones(1), learning_rate=1, checkpoint=path, checkpoint_every=1e-9, **NATIVE
    )
    for _ in range(5):
        next(steps)
    assert saved_weight(shutil.copy(path, tmp_path / "copy.npz")) == -5
