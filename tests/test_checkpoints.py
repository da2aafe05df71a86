"""Saving and resuming."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from resumable import build, state_of, train
from stored_runs import decay, masked_run, mixed_variables, search, use_stored_noise
from support import FIRST_ORDER, NATIVE, bowl, param, regression, run_epochs, values_of

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T
from downhill.theano.random_streams import RandomStreams

HERE = Path(__file__).parent


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


@pytest.mark.parametrize("algo", FIRST_ORDER)
def test_resumed_run_is_bit_identical(algo, path):
    for epochs in (4, 9, 14):
        resumed = train(algo, epochs, checkpoint=path, resume=True, **NATIVE)
    assert state_of(resumed) == state_of(train(algo, 14, **NATIVE))


def test_resuming_without_a_file_and_from_the_middle_of_an_epoch(on):
    optimizer, data, options = build("adam")
    steps = optimizer.iterate_batches(data, **options, **on)
    for _ in range(11):
        next(steps)
    steps.close()
    for epochs in (5, 8):
        optimizer.minimize(data, max_updates=epochs, resume=True, **options, **on)
    assert state_of(optimizer) == state_of(train("adam", 8, **on))


def test_resuming_reduce_on_plateau(path):
    def run(epochs, **options):
        _, loss = bowl((1,))
        rate = downhill.schedules.reduce_on_plateau(1.5, factor=0.8, patience=0)
        optimizer = downhill.SGD(loss)
        optimizer.minimize(learning_rate=rate, validate_every=2, patience=99, max_updates=epochs, **options, **NATIVE)
        return optimizer.history.train["loss"].tolist()

    run(5, checkpoint=path)
    assert run(12, checkpoint=path, resume=True) == run(12)


def test_twenty_kills_change_nothing(path):
    command = [sys.executable, HERE / "resumable.py", path]
    assert subprocess.run(command, capture_output=True, text=True, timeout=200).stdout.split() == ["20", "identical"]


@pytest.mark.parametrize("name", ["version1-aesara", "version1-pytensor", "version2-adam"])
def test_file_of_either_version_and_library_continues(name, path, monkeypatch):
    use_stored_noise(monkeypatch)
    losses = stored(name, path)["history"]["epochs"][:, 0]
    resumed, unbroken = train("adam", 14, checkpoint=path, resume=True, **NATIVE), train("adam", 14, **NATIVE)
    assert resumed.history.train["loss"][:6].tolist() == losses.tolist()
    np.testing.assert_allclose(values_of(resumed._params), values_of(unbroken._params), rtol=1e-9)


def noisy_run():
    m, r = param([0, 0], "m"), param([0, 0], "r")
    loss = ((m + T.exp(r) * RandomStreams(0).normal((2,)) - 2) ** 2).sum() / 0.02 - r.sum()
    return downhill.Adam(loss), {"learning_rate": downhill.schedules.reduce_on_plateau(0.03, 0.5, 1)}


def overshooting_run():
    x, a, k = np.linspace(0, 1000, 50), param(4, "a"), param(0.004, "k")
    return downhill.IRPropPlus(((a / (1 + k * x) - 5 / (1 + 0.003 * x)) ** 2).mean()), {}


def stored(name, path):
    """Copies a file that an earlier release wrote, and gives its document with the arrays in place."""
    shutil.copy(HERE / "checkpoints" / f"{name}.npz", path)
    with np.load(path) as archive:
        return json.loads(archive["document"].tobytes(), object_hook=lambda each: archive.get(each.get("$array"), each))


@pytest.mark.parametrize(
    ("name", "make", "expected", "tolerance"),
    [("noisy", noisy_run, [2, 2], 0.03), ("pole", overshooting_run, [5, 0.003], 1e-3)],
)
def test_version_1_file_goes_on_under_todays_rules(name, make, expected, tolerance, path):
    """The files are from epoch 25. Those runs stopped early: one on a lucky validation, and one at its start."""
    losses = stored(f"version1-{name}", path)["history"]["epochs"][:, 0]
    for max_updates in (33, None):
        optimizer, options = make()
        optimizer.minimize(max_updates=max_updates, checkpoint=path, resume=True, **options, **NATIVE)
    assert optimizer.history.train["loss"][:25].tolist() == losses.tolist()
    np.testing.assert_allclose(values_of(optimizer._params)[:2], expected, rtol=tolerance)


@pytest.mark.parametrize("algo", ["lbfgs", "lm"])
def test_version_2_file_of_a_solver_opens_whole_and_goes_on(algo, path):
    saved = stored(f"version2-{algo}", path)
    params, loss, _ = decay()
    downhill.load(path, loss)
    assert values_of(params).tolist() == np.hstack(saved["best_params"]).tolist()
    opened = search(algo, checkpoint=path, resume=True, max_updates=3, keep="last")
    assert values_of(opened._params).tolist() == np.hstack(saved["params"]).tolist()
    resumed = search(algo, checkpoint=path, resume=True)
    assert np.column_stack([*resumed.history.train.values()])[:3].tolist() == saved["history"]["epochs"].tolist()
    assert (resumed.stop_reason, values_of(resumed._params)) == ("converged", pytest.approx([2.5, 1.3], rel=1e-7))


def test_version_2_file_from_the_middle_of_an_epoch_continues(path, monkeypatch):
    use_stored_noise(monkeypatch)
    saved, ends = stored("version2-masked", path), []
    for more in ({"checkpoint": path, "resume": True}, {}):
        optimizer, data, options = masked_run()
        # The file's validation was a mean of ratios.
        with pytest.warns(UserWarning, match="starts a new record") if more else contextlib.nullcontext():
            optimizer.minimize(data, max_updates=5, **options, **more)
        ends.append(optimizer)
    assert ends[0].history.train["loss"][:2].tolist() == saved["history"]["epochs"][:, 0].tolist()
    assert np.isfinite(ends[0].history.train["loss"]).all()
    np.testing.assert_allclose(*(values_of(each._params) for each in ends), rtol=1e-9)


def test_stored_file_of_save_opens_whole():
    variables, total = mixed_variables(scale=0)
    downhill.load(HERE / "checkpoints" / "saved.npz", total)
    assert [each.get_value().tolist() for each in variables] == [[[1, 2], [3, 4]], 0.5, [0, 1, 2], [7]]


def test_saved_before_each_epoch_is_yielded_or_by_the_clock(path):
    optimizer = downhill.SGD(bowl()[1])
    steps = optimizer.iterate(checkpoint=path, checkpoint_every=0, **NATIVE)
    next(steps), next(steps)
    shutil.copy(path, copy := path.with_name("copy.npz"))
    other = downhill.SGD(bowl()[1])
    run_epochs(other, 1, checkpoint=copy, resume=True, **NATIVE)
    assert other.epoch == 3
    steps = optimizer.iterate(checkpoint=(rare := path.with_name("rare.npz")), **NATIVE)
    next(steps)
    assert not rare.exists()
    steps.close()
    assert rare.exists()


def rewritten(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    document = json.loads(arrays["document"].tobytes()) | changes
    np.savez(path, **{**arrays, "document": np.frombuffer(json.dumps(document).encode(), "uint8")})


def flip_a_parameter_bit(path):
    content = bytearray(path.read_bytes())
    content[content.index(b"\n") + 3] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "damaged"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (flip_a_parameter_bit, "damaged"),
        (lambda path: np.savez(path, weights=np.ones(3)), "no checkpoint"),
        (lambda path: rewritten(path, version=3), "newer"),
        (lambda path: rewritten(path, algorithm="SGD"), "does not match this run in the algorithm"),
        (lambda path: rewritten(path, param_names=["b", "w"]), "does not match this run in the parameters"),
    ],
)
def test_unusable_file_is_refused_by_name(spoil, message, path):
    train("adam", 2, checkpoint=path, **NATIVE)
    spoil(path)
    content, (optimizer, data, options) = path.read_bytes(), build("adam")
    before = values_of(optimizer._params)
    with pytest.raises(ValueError, match=f"run.npz.*{message}"):
        optimizer.minimize(data, checkpoint=path, resume=True, **options, **NATIVE)
    assert (path.read_bytes(), values_of(optimizer._params).tolist()) == (content, before.tolist())


def test_other_data_is_refused(path):
    _, loss, (x, y) = regression()
    downhill.minimize(loss, [x, y], max_updates=1, checkpoint=path, **NATIVE)
    with pytest.raises(ValueError, match=r"training data.*50 rows.*40 rows"):
        downhill.minimize(loss, [x[:40], y[:40]], checkpoint=path, resume=True, **NATIVE)


def test_existing_or_unwritable_path_fails_before_training(path):
    w, loss = bowl()
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="resume=True"):
        downhill.minimize(loss, checkpoint=path)
    with pytest.raises(OSError, match="cannot be written"):
        downhill.minimize(loss, checkpoint=path.with_name("missing") / "run.npz")
    assert (path.read_text(), w.get_value().tolist()) == ("mine", [5, 5])


def test_failed_write_warns_and_keeps_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    steps = downhill.SGD(bowl()[1]).iterate(checkpoint=path, checkpoint_every=0, max_updates=3, **NATIVE)
    next(steps)
    content = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.warns(UserWarning, match="not saved.*No space"):
        assert len(list(steps)) == 2
    assert (path.read_bytes(), list(path.parent.iterdir())) == (content, [path])


def test_save_outwaits_a_reader(path, monkeypatch):
    def replace_as_on_windows(*paths, replace=os.replace):
        if not reader.closed:
            raise PermissionError(13, "Access is denied")
        replace(*paths)

    train("adam", 1, checkpoint=path, **NATIVE)
    with path.open("rb") as reader:
        if os.name != "nt":
            monkeypatch.setattr(os, "replace", replace_as_on_windows)
        closing = threading.Timer(0.2, reader.close)
        train("adam", 2, checkpoint=path, resume=True, callback=lambda _: closing.start(), **NATIVE)
        closing.join()
    assert train("adam", 0, checkpoint=path, resume=True, **NATIVE).epoch == 2


def test_names_are_only_text(path):
    name = '../"$array"\n\udc80{}'
    for epochs in (1, 2):
        w = shared(np.ones(2), name)
        optimizer = downhill.SGD((w**2).sum(), monitors={"$array": w[0]}, monitor_gradients=True)
        optimizer.minimize(checkpoint=path, resume=True, max_updates=epochs, learning_rate=0.25, **NATIVE)
    assert optimizer.history.train[f"grad({name})"].tolist() == [8, 2]
    assert name not in optimizer.explain()
