"""The engines among other users, threads, processes and libraries."""

import os
import signal
import stat
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import GRAPH, NATIVE, bowl, needs_fork, param

import downhill
from downhill.compiler import program
from downhill.engines import graph
from downhill.engines.native.runtime import cache, cores
from downhill.symbolic import NAME
from downhill.symbolic import tensor as T

needs_modes = pytest.mark.skipif(os.name == "nt", reason="needs owners and modes of files")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A cache that holds one entry."""
    monkeypatch.setenv("DOWNHILL_CACHE_DIR", str(tmp_path / "cache"))
    cache.fetch("key", lambda: b"stored")
    assert cache.fetch("key", lambda: b"built") == b"stored"
    return tmp_path / "cache"


@needs_modes
@pytest.mark.parametrize("others", [stat.S_IWGRP, stat.S_IWOTH])
@pytest.mark.parametrize("name", [".", "key"])
def test_cache_that_others_can_write_is_not_trusted(folder, name, others):
    (folder / name).chmod((folder / name).stat().st_mode | others)
    assert cache.fetch("key", lambda: b"built") == b"built"


@needs_modes
def test_cache_of_another_user_is_not_trusted(folder, monkeypatch):
    if os.geteuid() == 0:
        os.chown(folder / "key", 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert cache.fetch("key", lambda: b"built") == b"built"


def test_cache_on_windows_is_trusted_only_in_the_folders_of_the_user(folder, monkeypatch):
    monkeypatch.setattr(cache, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda: folder.parent / "local")
    for home, expected in [(folder.parent, b"stored"), (folder.parent / "cac", b"built")]:
        monkeypatch.setattr("pathlib.Path.home", lambda home=home: home)
        assert cache.fetch("key", lambda: b"built") == expected


def test_cache_works_where_the_umask_lets_the_group_write(tmp_path, monkeypatch):
    monkeypatch.setenv("DOWNHILL_CACHE_DIR", str(tmp_path / "cache"))
    before = os.umask(0o002)
    try:
        assert [cache.fetch("key", lambda code=code: code) for code in (b"first", b"second")] == [b"first"] * 2
    finally:
        os.umask(before)


def test_cache_drops_its_own_old_entries_and_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("DOWNHILL_CACHE_DIR", str(tmp_path))
    ours = {days: f"downhill_{days:040x}" for days in (2, 3, 61, 90)}
    for days, name in {**ours, 400: "downhill_notes.txt"}.items():
        cache.fetch(name, lambda: bytes(68))
        os.utime(tmp_path / name, (0, time.time() - days * 86400))

    def left_by_a_new_process(key):
        cache._prune.cache_clear()
        cache.fetch(key, bytes)
        return {path.name for path in tmp_path.glob("downhill_*")}

    assert cache.fetch(ours[90], bytes) == bytes(68)  # So it has been used today.
    assert left_by_a_new_process("first") == {ours[2], ours[3], ours[90], "downhill_notes.txt"}
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    assert left_by_a_new_process("second") == {ours[2], ours[90], "downhill_notes.txt"}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "9900000 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "20000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_keep_to_the_quota(files, expected, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "CPUS", tmp_path)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(
    ("allowed", "expected"), [(range(8), 4), (range(4), 4), ([0, 1, 2, 4], 3), ([0, 4], 2), ([5], 1)]
)
def test_threads_keep_to_the_physical_cores(allowed, expected, tmp_path, monkeypatch):
    for number in range(8):
        (folder := tmp_path / f"cpu{number}" / "topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{number % 4},{number % 4 + 4}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "CPUS", tmp_path)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(
    ("options", "module", "slow"),
    [(NATIVE, program, "fuse"), (GRAPH, graph, "compile_function")],
    ids=["native", "graph"],
)
@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_child_forked_while_another_thread_compiles_trains(options, module, slow, monkeypatch):
    compiling, forked, original = threading.Event(), threading.Event(), getattr(module, slow)

    def held_up(*args):
        if not compiling.is_set():
            compiling.set()
            forked.wait(0.5)  # Which runs out if the fork waits for this thread.
        return original(*args)

    def train(w, loss):
        downhill.minimize(loss, algo="sgd", learning_rate=0.25, max_updates=2, **options)
        return w.get_value()[0]

    monkeypatch.setattr(module, slow, held_up)
    w, loss = bowl()
    thread = threading.Thread(target=train, args=(w, loss + 0.8125 * T.arctan(w).sum()))
    thread.start()
    assert compiling.wait(60)
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(0 if train(*bowl((5, 5, 5, 5, 5))) == 1.25 else 1)
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_dask_with_pure_tasks_gives_the_same_result():
    dask = pytest.importorskip("dask")
    data = pytest.importorskip("dask.array").arange(200, chunks=10, dtype="float64")

    def fitted(is_pure):
        x, w = T.dvector("x"), param(0)
        with dask.config.set(delayed_pure=is_pure):
            downhill.SGD(((x - w) ** 2).mean()).minimize(
                [data], batch_size=0, learning_rate=0.25, max_updates=2, **NATIVE
            )
        return w.get_value()

    np.testing.assert_allclose([fitted(True), fitted(False)], 0.75 * 99.5, rtol=1e-14)


def test_loss_of_the_other_library_is_refused_with_the_remedy():
    (other,) = {"aesara", "pytensor"} - {NAME}
    foreign = type("Variable", (), {"__module__": f"{other}.graph.basic"})
    with pytest.raises(TypeError, match=f"(Aesara.*PyTensor|PyTensor.*Aesara).*import {other} before downhill"):
        downhill.minimize(foreign())
