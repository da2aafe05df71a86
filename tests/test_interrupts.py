"""Ctrl-C."""

import os
import signal
import threading

import numpy as np
import pytest
from resumable import build, state_of, train
from support import NATIVE, param

import downhill
from downhill.symbolic import tensor as T


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A job that a shell starts in the background inherits an ignored Ctrl-C."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def press():
    signal.raise_signal(signal.SIGINT)


def test_inside_an_endless_epoch_the_run_validates_and_checkpoints(on, tmp_path):
    x, w, handler = T.dvector("x"), param(0), signal.getsignal(signal.SIGINT)
    optimizer = downhill.SGD(w * x[0])
    finished = threading.Event()

    def press_once_training():
        while not finished.wait(0.01):
            if optimizer._run and optimizer._run.passes.filled > 1:
                return os.kill(os.getpid(), signal.SIGINT)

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
