"""What a run prints, and its history."""

import io
import os
import sys

import matplotlib
import numpy as np
import pytest
from support import NATIVE, bowl, param, regression

import downhill

matplotlib.use("agg")


def test_verbose_0_is_silent(capsys):
    downhill.minimize(bowl()[1], max_updates=3, verbose=0)
    assert tuple(capsys.readouterr()) == ("", "")


def test_default_output_is_a_header_and_a_summary(capsys):
    _, loss, data = regression()
    downhill.minimize(loss, data, algo="rprop", max_updates=30)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == [
        "downhill: RProp trains 4 values in w (3,), b ()",
        "downhill: inputs, in order: x, y",
        "downhill: engine: native",
    ]
    assert lines[3].startswith("downhill: data: 50 rows in batches of 32")
    assert lines[-2].startswith("downhill: stopped after 30 epochs")
    assert lines[-1].startswith("downhill: kept epoch 30")


def test_verbose_2_prints_every_epoch_and_validation(capsys):
    _, loss = bowl((1,))
    downhill.minimize(loss, algo="sgd", monitors={"{a}\x1b[2J": 2 * loss}, learning_rate=0.25, max_updates=2, verbose=2)
    assert [line for line in capsys.readouterr().out.splitlines() if not line.startswith("downhill:")] == [
        r"validation 0 loss=1.000000 {a}\x1b[2J=2.000000 *",
        r"SGD 1 loss=1.000000 {a}\x1b[2J=2.000000",
        r"SGD 2 loss=0.250000 {a}\x1b[2J=0.500000",
        r"validation 2 loss=0.062500 {a}\x1b[2J=0.125000 *",
    ]


def test_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr("downhill.training.console._BAR_SECONDS", 0)
    list(downhill.SGD(bowl()[1]).iterate(max_updates=4))
    bars = [line for line in capsys.readouterr().out.split("\r") if "epoch 2/4" in line]
    assert "#" * 10 + "-" * 10 in bars[0]


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
def test_names_that_the_console_cannot_encode_are_spelled_out(encoding, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding))
    w = param(1, "βé")
    downhill.minimize(w**2, algo="sgd", monitor_gradients=True, learning_rate=0.25, max_updates=1, verbose=2)
    assert w.get_value() == 0.5
    assert written.getvalue().decode(encoding).count(r"\u03b2é") == 4


@pytest.mark.parametrize("end", ["reader", "writer"])
def test_closed_console_ends_no_run(end, monkeypatch):
    reader, writer = os.pipe()
    with open(reader, "rb") as reading, open(writer, "wb", buffering=0) as writing:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(writing, write_through=True))
        (reading if end == "reader" else writing).close()
        w = param(1)
        downhill.minimize(w**2, algo="sgd", learning_rate=0.25, max_updates=2, verbose=2)
    assert w.get_value() == 0.25


def test_log(capsys):
    downhill.util.log("{} and {:.1f}", "a", 2)
    downhill.util.log_param("rate", 3)
    assert capsys.readouterr().out == "downhill: a and 2.0\ndownhill: rate = 3\n"


@pytest.fixture
def history():
    w = param(1, r"$\nonsense$")
    optimizer = downhill.SGD(w**2, monitor_gradients=True)
    optimizer.minimize(learning_rate=0.25, max_updates=3, validate_every=2, **NATIVE)
    return optimizer.history


def test_frame(history):
    frame = history.to_frame()
    np.testing.assert_array_equal(frame["loss"], [np.nan, 1, 1 / 4, 1 / 16])
    np.testing.assert_array_equal(frame["valid loss"], [1, np.nan, 1 / 16, 1 / 64])


def test_plot(history):
    figure = history.plot()
    figure.canvas.draw()
    losses, gradients = figure.axes
    assert losses.lines[-1].get_xydata().tolist() == [[3, 1 / 64]]
    assert gradients.lines[0].get_ydata().tolist() == [2, 1, 0.5]
