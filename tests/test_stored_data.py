"""Data that is not in memory: memory-mapped, HDF5, Zarr, and Dask with and without a cluster."""

import os
import signal
import sys

import dask.array
import distributed
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import xarray
import zarr
from support import NATIVE, param, run_python, values_of

import downhill
from downhill.symbolic import log_softmax, scan
from downhill.symbolic import tensor as T
from downhill.theano.random_streams import RandomStreams

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(700, 5)), RNG.integers(3, size=700)
UNEVEN = (300, 1, 250, 149)


def errors(x, y, w, b):
    return -log_softmax(T.tanh(x @ w) + b)[T.arange(y.shape[0]), y]


SPLITTABLE = {
    "sum": lambda x, y, w, b: errors(x, y, w, b).sum(),
    "mean": lambda x, y, w, b: errors(x, y, w, b).mean(),
    "sum and penalty": lambda x, y, w, b: errors(x, y, w, b).sum() + T.sqrt((w**2).sum()),
    "mean and penalty": lambda x, y, w, b: errors(x, y, w / T.exp(b).sum(), b).mean() + abs(w).mean(),
    "gather": lambda x, y, w, b: ((x[:, :3] * w[y] - b[y, None]) ** 2).sum() / T.exp(b[0]) + x.shape[0] * b[0],
    "dropout": lambda x, y, w, b: errors(x * RandomStreams(0).binomial(x.shape), y, w, b).mean(),
}
COUPLED = {
    "sqrt": lambda x, y, w, b: T.sqrt(errors(x, y, w, b).mean()),
    "sum or mean over the rows": lambda x, y, w, b: errors(x - x.mean(axis=0), y, w, b).mean(),
    "cumsum": lambda x, y, w, b: errors(T.cumsum(x, axis=0), y, w, b).mean(),
    "scan": lambda x, y, w, b: scan(lambda e, s: s / 2 + e, errors(x, y, w, b), b[0])[0][-1],
    "different rows": lambda x, y, w, b: errors(x[1:] - x[:-1], y[1:], w, b).mean(),
    "a sort": lambda x, y, w, b: T.sort(errors(x, y, w, b))[-1],
}


def trained(data, loss=SPLITTABLE["mean and penalty"], valid=None, **options):
    x, y = T.dmatrix("x"), T.lvector("y")
    w, b = param(np.linspace(-1, 1, 15).reshape(5, 3)), param([0.1, 0.2, 0.3])
    each = errors(x, y, w, b)
    monitors = {"worst": each.max(), "root": T.sqrt(each.mean()), "right": (each < 1).sum(), "rows": x.shape[0]}
    optimizer = downhill.SGD(loss(x, y, w, b), monitors=monitors, monitor_gradients=True)
    settings = {"batch_size": 0, "max_updates": 4, "learning_rate": 1e-3, "momentum": 0.5, "rng": 0, "verbose": 0}
    optimizer.minimize(data, valid, **settings | options)
    history = optimizer.history
    return np.concatenate([values_of([w, b]), *history.train.values(), *history.valid.values()])


def in_dask(x=X, y=Y):
    return [dask.array.from_array(x, (UNEVEN, 2)), dask.array.from_array(y, 90)]


def in_netcdf(folder, values):
    with netCDF4.Dataset(folder / "data.nc", "w") as file:
        axes = [file.createDimension(f"axis{length}", length) for length in values.shape]
        file.createVariable("x", "f8", axes, fill_value=-9999)[:] = values
    return folder / "data.nc"


@pytest.fixture(
    params=["memory-mapped", "HDF5", "Zarr", "Dask", "sparse", "xarray", "xarray on Dask", "xarray on a file"]
)
def stored(request, tmp_path, monkeypatch):
    for module in ("batches", "feeds"):
        monkeypatch.setattr(f"downhill.data.{module}.BLOCK_BYTES", 5000)
    if request.param == "memory-mapped":
        np.save(tmp_path / "x.npy", X.astype(">f8"))
        yield [np.load(tmp_path / "x.npy", mmap_mode="r"), Y]
    elif request.param == "HDF5":
        with h5py.File(tmp_path / "data.h5", "w") as file:
            yield [file.create_dataset("x", data=X, chunks=(64, 5)), file.create_dataset("y", data=Y)]
    elif request.param == "Zarr":
        array = zarr.open_array(str(tmp_path / "x.zarr"), mode="w", shape=X.shape, chunks=(150, 5), dtype="f8")
        array[:] = X
        yield [array, Y]
    elif request.param == "xarray on a file":
        with xarray.open_dataset(in_netcdf(tmp_path, X)) as file:
            yield [file["x"], Y]
    elif request.param.startswith("xarray"):
        yield [xarray.DataArray(each) for each in (in_dask() if "Dask" in request.param else (X, Y))]
    else:
        yield [in_dask()[0] if request.param == "Dask" else scipy.sparse.csr_matrix(X), Y]


@pytest.mark.parametrize("options", [{}, {"batch_size": 48}, {"batch_size": 48, "shuffle_rows": True}], ids=str)
def test_same_result_as_in_memory(stored, options):
    np.testing.assert_allclose(trained(stored, **options), trained([X, Y], **options), rtol=1e-11)


@pytest.mark.parametrize("options", [{}, {"batch_size": 48}, {"batch_size": 48, "shuffle_rows": False}], ids=str)
@pytest.mark.parametrize("kind", ["NumPy", "netCDF", "Dask"])
def test_masked_values_are_missing(kind, options, tmp_path):
    masked = np.ma.masked_equal(np.where(np.arange(700)[:, None] == 555, -9999, X), -9999)
    with netCDF4.Dataset(in_netcdf(tmp_path, masked)) as file:
        array = {"NumPy": masked, "netCDF": file["x"], "Dask": in_dask(masked)[0]}[kind]
        for first, row in ((0, 555), (550, 5)) if kind == "Dask" else ((0, 555),):
            span = slice(first, first + 20)
            with pytest.raises(ValueError, match=rf"'x'.* row {row}\b"):
                trained([array[span], Y[span]] if first else [array, Y], **options)


def test_coupled_loss_on_a_file_that_fits_in_memory_is_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("downhill.data.feeds.BLOCK_BYTES", 5000)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        data = [file.create_dataset("x", data=X), Y]
        np.testing.assert_allclose(trained(data, COUPLED["sqrt"]), trained([X, Y], COUPLED["sqrt"]), rtol=1e-11)
        monkeypatch.setattr("downhill.engines.WHOLE_READ_BYTES", 5000)
        with pytest.raises(ValueError, match="sqrt"):
            trained(data, COUPLED["sqrt"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA")
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_full_batch_over_a_file_four_times_the_memory_limit(dtype, tmp_path):
    result = run_python(
        """
        import resource, sys
        import numpy as np
        import downhill
        from downhill.symbolic import config, shared, tensor as T

        config.cxx = ""
        x, w = T.fmatrix("x"), shared(np.zeros(1024, "float32"))
        optimizer = downhill.SGD(((x @ w - 1) ** 2).sum())
        optimizer.minimize(np.zeros((99, 1024)), batch_size=0, max_updates=1, verbose=0)
        used = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData"))
        limit = 1024 * used + 2**27
        rows = 4 * limit // (1024 * np.dtype(sys.argv[2]).itemsize) + 1
        np.memmap(sys.argv[1], sys.argv[2], "w+", shape=(rows, 1024))[[0, rows // 2, -1], 0] = 1
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        data = np.memmap(sys.argv[1], sys.argv[2], "r", shape=(rows, 1024))
        train, _ = optimizer.minimize(data, data[:1], batch_size=0, max_updates=1, learning_rate=0.125, verbose=0)
        print(train["loss"] == rows, w.get_value()[0])
        """,
        tmp_path / "large.bin",
        dtype,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    (tmp_path / "large.bin").unlink()
    assert result.stdout.split() == ["True", "0.75"]


@pytest.mark.parametrize("operation", COUPLED)
def test_loss_that_cannot_be_split_is_refused(operation):
    with pytest.raises(ValueError, match=f"block by block.*{operation}"):
        trained(in_dask(), COUPLED[operation])


def test_bad_data_in_a_chunk_is_reported():
    with pytest.raises(ValueError, match="'x' is NaN or infinite in row 555"):
        trained(in_dask(np.where(np.arange(700)[:, None] == 555, np.nan, X)))
    with pytest.raises(IndexError, match="out of bounds"):
        trained(in_dask(y=np.r_[Y[1:], 3]))
    with pytest.raises(ValueError, match="does not fit the loss"):
        trained([in_dask()[0][:, :4], Y])


def test_on_a_cluster(tmp_path):
    """One test, since a cluster takes seconds to start."""
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        held_out = [X[:450], Y[:450]]
        spread = [dask.array.from_array(each, 200) for each in held_out]
        for loss in SPLITTABLE.values():
            np.testing.assert_allclose(trained(in_dask(), loss, spread), trained([X, Y], loss, held_out), rtol=1e-11)

        def note_reading(block):
            with open(tmp_path / "reads", "a") as file:
                file.write(".")
            return block

        counted = dask.array.from_array(X, (175, 5)).map_blocks(note_reading, meta=X[:0])
        np.testing.assert_allclose(trained([counted, Y], max_updates=9), trained([X, Y], max_updates=9), rtol=1e-11)
        assert (tmp_path / "reads").read_text() == "...."

        unbroken, killed = trained(in_dask()), []

        def kill_a_worker(optimizer):
            if optimizer.epoch == 2:
                busiest = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
                killed.append(client.run(os.getpid, workers=[busiest])[busiest])
                os.kill(killed[0], signal.SIGKILL)

        assert trained(in_dask(), callback=kill_a_worker).tolist() == unbroken.tolist()
        assert killed[0] not in client.run(os.getpid).values()

        saving = {"checkpoint": tmp_path / "run.npz", "resume": True}
        trained(in_dask(), max_updates=2, **saving)
        assert trained(in_dask(), **saving).tolist() == unbroken.tolist()


def test_rows_on_another_axis_with_lbfgs():
    x, w = T.dmatrix("x"), param(np.zeros(5))
    data = downhill.Dataset(in_dask()[0].T, batch_size=0, axis=1)
    downhill.minimize(((x - w[:, None]) ** 2).mean(), data, algo="lbfgs", **NATIVE)
    np.testing.assert_allclose(w.get_value(), X.mean(axis=0), atol=1e-6)
