"""Training mixes the rows of arrays once for each run, wherever the loss is indifferent to their order."""

import json

import dask.array
import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_digits
from support import NATIVE, param, regression, run_epochs, values_of

import downhill
from downhill import Dataset
from downhill.data import opening
from downhill.symbolic import categorical_crossentropy, shared, softmax
from downhill.symbolic import tensor as T

IDS = np.arange(200.0)[:, None]
x = T.dmatrix("x")


def opened(data, loss=None, valid=None, monitors=(), updates=(), **options):
    optimizer = downhill.SGD((x * param(1)).mean() if loss is None else loss, monitors=monitors, updates=updates)
    optimizer._prepare(**{"rng": 0, **options})
    return opening.open_for_run(data, valid, optimizer._objective, optimizer, 16, lambda: 1)


def one_pass(feed):
    batches = []
    while len(batches) < feed.length:
        taken = feed.take(feed.length - len(batches))
        batches += [taken.batch(index)[0].ravel().astype(int).tolist() for index in range(taken.count)]
    return batches


def is_mixed(batches):
    rows = sorted(row for batch in batches for row in batch)
    assert rows == list(range(len(rows)))
    return any((np.diff(batch) != 1).any() for batch in batches)


@pytest.mark.parametrize("wrap", [list, Dataset])
def test_digits_sorted_by_class(wrap):
    images, labels = load_digits(return_X_y=True)
    order = np.argsort(labels, kind="stable")
    y, w, b = T.lvector("y"), param(np.zeros((64, 10))), param(np.zeros(10))
    loss = categorical_crossentropy(softmax(x @ w + b), y).mean()
    downhill.minimize(loss, wrap([images[order] / 16, labels[order]]), algo="rprop", rng=0, max_updates=100, **NATIVE)
    assert ((images / 16 @ w.get_value() + b.get_value()).argmax(axis=1) == labels).mean() > 0.88


def test_rows_are_mixed_once_and_repeatably():
    train, valid = opened(IDS)
    first, second = one_pass(train), one_pass(train)
    assert is_mixed(first)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(one_pass(valid))
    assert first == one_pass(opened(IDS)[0]) != one_pass(opened(IDS, rng=1)[0])
    assert train.description == "200 rows in batches of 16"


def test_what_keeps_the_rows_in_place():
    w, carried, plain = param(1), param(0), list(Dataset(IDS, batch_size=16, rng=0))
    for train, _ in (
        opened(IDS, shuffle_rows=False),
        opened(Dataset(IDS, batch_size=16), shuffle_rows=False),
        opened(Dataset(IDS, batch_size=16, shuffle_rows=False)),
        opened(IDS, (x * w + carried).mean(), updates={carried: x[-1, 0]}),
        opened(IDS, (w * (x[1:] - x[:-1])).mean()),
    ):
        assert one_pass(train) == [batch.ravel().tolist() for (batch,) in plain]
    assert "not mixed" in train.description


def test_only_training_rows_move():
    data = Dataset(IDS, batch_size=16)
    train, valid = opened(data, valid=IDS)
    assert [is_mixed(each) for each in (one_pass(train), one_pass(valid))] == [True, False]
    assert not is_mixed([batch.ravel() for (batch,) in data])
    assert IDS.ravel().tolist() == list(range(200))


@pytest.mark.parametrize("reader", [{"monitors": {"first": x[0, 0]}}, {"valid_loss": x[0, 0]}])
def test_validation_that_needs_the_order_keeps_it(reader):
    assert [is_mixed(one_pass(feed)) for feed in opened(IDS, **reader)] == [True, False]


def test_position_of_a_data_set_carries_from_run_to_run():
    data = Dataset(IDS, batch_size=20, iteration_size=5, rng=0)
    assert is_mixed(one_pass(opened(data)[0]) + one_pass(opened(data)[0]))


@pytest.mark.parametrize("for_device", [False, True])
@pytest.mark.parametrize("kind", ["too large to copy", "shared", "sparse", "Dask"])
def test_every_kind_of_array_gets_the_same_batches(kind, for_device, monkeypatch):
    expected = one_pass(opened(IDS)[0])
    monkeypatch.setattr("downhill.data.feeds.MIXED_COPY_BYTES", 100)
    wrap = {"shared": shared, "sparse": scipy.sparse.csr_matrix, "Dask": dask.array.from_array}.get(kind, np.asarray)
    train, _ = opened(wrap(IDS))
    if for_device:
        train.serve_device()
    assert one_pass(train) == expected


class Counted:
    """Stored rows that count how many are read."""

    def __init__(self, rows, chunks):
        self.shape, self.dtype, self.chunks, self.reads = (rows, 1), IDS.dtype, chunks, 0

    def __getitem__(self, span):
        self.reads += span.stop - span.start
        return np.arange(span.start, span.stop, dtype="float64")[:, None]


@pytest.mark.parametrize("chunks", [(50, 1), None])
def test_data_larger_than_the_cache_is_mixed_and_read_about_once(chunks, monkeypatch):
    monkeypatch.setattr("downhill.data.sources.CACHE_BYTES", 16_000)
    monkeypatch.setattr("downhill.data.mixing.PIECE_BYTES", 400)
    stored = Counted(10_007, chunks)
    batches = one_pass(opened(stored)[0])
    assert is_mixed(batches)
    assert stored.reads == 10_007
    assert np.median([np.ptp(batch) for batch in batches]) > 7000


@pytest.mark.parametrize("wrap", [np.asarray, shared, dask.array.from_array])
def test_errors_name_the_row_as_it_was_given(wrap):
    _, loss, (features, targets) = regression()
    targets[37] = np.nan
    with pytest.raises(ValueError, match=r"row 37\b"):
        downhill.minimize(loss, [features, wrap(targets)], batch_size=8, **NATIVE)


def test_batch_statistics_are_validated_on_mixed_rows():
    w = param(1)
    optimizer = downhill.SGD((w * (x - x.mean()) ** 2).mean())
    _, valid = optimizer.minimize(IDS, max_updates=0, rng=0, **NATIVE)
    assert valid["loss"] == pytest.approx(IDS.var(), rel=0.1)


def trained(epochs, **options):
    params, loss, data = regression()
    options = {"batch_size": 8, "train_batches": 3, "learning_rate": 0.1, **NATIVE, **options}
    downhill.minimize(loss, data, algo="sgd", max_updates=epochs, **options)
    return values_of(params).tolist()


@pytest.mark.parametrize("shuffle_rows", [None, False])
def test_resuming_keeps_the_batches(shuffle_rows, tmp_path):
    path = tmp_path / "run.npz"
    trained(3, rng=0, shuffle_rows=shuffle_rows, checkpoint=path)
    if shuffle_rows is False:  # As the first release wrote it.
        with np.load(path) as archive:
            members = dict(archive)
        document = json.loads(members["document"].tobytes())
        del document["train_order"]["mix"]
        np.savez(path, **members | {"document": np.frombuffer(json.dumps(document).encode(), "uint8")})
    trained(5, rng=1, checkpoint=path, resume=True)
    assert trained(9, rng=2, checkpoint=path, resume=True) == trained(9, rng=0, shuffle_rows=shuffle_rows)


def test_resuming_a_run_that_was_left_on_the_same_data_set():
    params, loss, data = regression()
    optimizer, dataset = downhill.SGD(loss), Dataset(data, batch_size=8, iteration_size=3, rng=0)
    run_epochs(optimizer, 4, dataset, learning_rate=0.1, **NATIVE)
    optimizer.minimize(dataset, max_updates=9, learning_rate=0.1, resume=True, **NATIVE)
    assert values_of(params).tolist() == trained(9, rng=0)
