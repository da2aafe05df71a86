"""Data sets, and data as people hold it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray
from support import NATIVE, param, run_epochs

import downhill
from downhill import Dataset
from downhill.data.convert import Port
from downhill.symbolic import shared
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

X = (np.random.default_rng(0).random((45, 4)) < 0.4).astype("float32")
Y = np.arange(45, dtype="int32") % 3


def trained(data, options, x=None, **more):
    x, y, w = T.fmatrix("x") if x is None else x, T.ivector("y"), param(np.ones((4, 3)), dtype="float32")
    product = module("sparse").dot(x, w) if hasattr(x.type, "format") else x @ w
    loss = ((product[T.arange(y.shape[0]), y] - 3) ** 2).mean()
    data = data(x, y) if callable(data) else data
    downhill.minimize(
        loss, data, algo="sgd", learning_rate=0.1, max_updates=2, **{"batch_size": 8, "rng": 0, **more}, **options
    )
    return w.get_value()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def mapped(array, folder):
    np.save(folder / "array.npy", array)
    return np.load(folder / "array.npy", mmap_mode="r")


INDEX = np.arange(45)[::-1] * 7
KINDS = {
    "Fortran order": lambda _: [np.asfortranarray(X), Y],
    "strided": lambda _: [np.repeat(X, 2, axis=1)[:, ::2], np.repeat(Y[::-1], 2)[::-2]],
    "read-only": lambda _: (read_only(X), read_only(Y)),
    "unaligned": lambda _: [np.frombuffer(b"0" + X.tobytes(), "float32", offset=1).reshape(X.shape), Y],
    "big-endian": lambda _: [X.astype(">f4"), Y.astype(">i8")],
    "boolean and unsigned": lambda _: [X.astype(bool), Y.astype("uint8")],
    "float64": lambda _: [X.astype("float64"), Y.astype("float64")],
    "masked array": lambda _: [np.ma.masked_array(X), Y],
    "memory-mapped": lambda folder: [mapped(X, folder), Y],
    "memory-mapped integers": lambda folder: [mapped(np.asfortranarray(X, "int16"), folder), Y],
    "pandas": lambda _: [pd.DataFrame(X, INDEX), pd.Series(Y, INDEX.astype(str))],
    "pandas, nullable": lambda _: [
        pd.DataFrame(X).astype({0: "Float64", 1: "Int64", 2: "boolean"}),
        pd.Series(Y, dtype="Int64"),
    ],
    "pandas, categorical": lambda _: [pd.DataFrame(X).astype("Float32"), pd.Series(Y, dtype="category")],
    "sparse matrix": lambda _: [scipy.sparse.csc_matrix(X), Y],
    "sparse array": lambda _: [scipy.sparse.coo_array(X), Y],
    "xarray": lambda _: [xarray.DataArray(X), xarray.DataArray(Y)],
    "lists": lambda _: [X.tolist(), tuple(Y.tolist())],
    "list of rows": lambda _: {"x": list(X), "y": list(Y)},
    "frame of both": lambda _: pd.DataFrame(
        np.c_[Y, X], columns=pd.MultiIndex.from_arrays([[*"yxxxx"], ["", *"abcd"]])
    ),
    "structured": lambda _: np.array(list(zip(Y, X)), [("y", "i4"), ("x", "f4", 4)]),
    "shared": lambda _: [shared(X), shared(Y)],
    "dict by name": lambda _: {"y": Y, "x": X},
    "dict by variable": lambda _: lambda x, y: {y: Y, x: X},
}


@pytest.mark.parametrize("kind", KINDS)
def test_same_result_as_a_clean_array(kind, on, tmp_path):
    np.testing.assert_array_equal(trained(KINDS[kind](tmp_path), on), trained([X, Y], on))


@pytest.mark.parametrize("kind", ["memory-mapped integers", "pandas", "sparse matrix", "shared"])
def test_same_result_with_shuffled_rows(kind, tmp_path):
    clean = trained([X, Y], NATIVE, shuffle_rows=True)
    np.testing.assert_array_equal(trained(KINDS[kind](tmp_path), NATIVE, shuffle_rows=True), clean)
    assert not np.array_equal(clean, trained([X, Y], NATIVE))


@pytest.mark.parametrize("convert", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, np.asarray])
def test_sparse_input(convert, on):
    found = trained([convert(X), Y], on, module("sparse").csr_matrix("x", "float32"))
    np.testing.assert_allclose(found, trained([X, Y], on), rtol=1e-6)


@pytest.mark.parametrize(("kind", "rows"), [("pandas", 45), ("memory-mapped integers", 8), ("sparse matrix", 8)])
def test_conversion_is_once_or_by_batch(kind, rows, tmp_path, monkeypatch):
    seen, convert = [], Port.convert
    monkeypatch.setattr(
        Port, "convert", lambda port, value, axis: seen.append(value.shape) or convert(port, value, axis)
    )
    trained(KINDS[kind](tmp_path), NATIVE)
    matrices = [shape[0] for shape in seen if len(shape) == 2]
    assert max(matrices) == rows
    assert rows == 8 or len(matrices) == 1


@pytest.mark.parametrize("shuffle_rows", [False, True])
def test_another_axis(shuffle_rows, on):
    x, w = T.dtensor3("x"), param(np.zeros((2, 4)))
    data = np.arange(56.0).reshape(2, 7, 4)
    dataset = Dataset(data, batch_size=3, axis=1, shuffle_rows=shuffle_rows)
    run_epochs(downhill.SGD((x.sum(axis=1) * w).sum()), 1, dataset, learning_rate=1, **on)
    np.testing.assert_array_equal(w.get_value(), -data.sum(axis=1))


def test_shared_data_follows_set_value(on):
    x, w, data = T.dvector("x"), param(0), shared(np.ones(4))
    steps = downhill.SGD(w * x.sum()).iterate(Dataset(data, batch_size=3), learning_rate=1, **on)
    next(steps)
    data.set_value(np.full(4, 10.0))
    next(steps)
    assert w.get_value() == -44


def test_shared_data_may_be_changed_in_place(on):
    x, w, data = T.dvector("x"), param(0), shared(np.ones(4))
    steps = downhill.SGD(w * x.sum()).iterate(Dataset(data, batch_size=3), learning_rate=1, **on)
    for _ in range(3):
        next(steps)
        held = data.get_value(borrow=True)
        held *= 10
        data.set_value(held, borrow=True)
    assert w.get_value() == -444


def firsts(dataset, **options):
    return [int(batch[0][0]) for batch in dataset.iterate(**options)]


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_order_is_shuffled_by_the_rng_and_carries_over(make):
    reference, order, expected = make(4), [0, 3, 6, 9], []
    for _ in range(3):
        reference.shuffle(order)
        expected += order
    dataset = Dataset(np.arange(10), batch_size=3, iteration_size=3, rng=make(4))
    assert [first for _ in range(4) for first in firsts(dataset)] == expected


def test_batches_are_contiguous_and_keep_their_type():
    frame, matrix = pd.DataFrame(X, INDEX), scipy.sparse.csc_matrix(X)
    dataset = Dataset([np.arange(45), frame, matrix, shared(X)], batch_size=32)
    assert dataset.name.startswith("dataset")
    batches = sorted(dataset, key=lambda batch: batch[0][0])
    assert [batch[0].tolist() for batch in batches] == [list(range(32)), list(range(32, 45))]
    assert (list(batches[1][1].index), batches[1][2].format) == (list(INDEX[32:]), "csc")
    assert batches[1][3].owner is not None


def test_without_shuffling_the_order_repeats():
    dataset = Dataset(np.arange(50), batch_size=2, rng=0)
    assert firsts(dataset, shuffle=False) == firsts(dataset) != firsts(dataset)
    assert firsts(Dataset(np.arange(50), batch_size=0)) == [0]


def test_shuffled_rows_are_each_seen_once_with_their_partners():
    dataset = Dataset([np.arange(10), -np.arange(10)], batch_size=4, rng=0, shuffle_rows=True)
    first, second = (np.concatenate(list(dataset), axis=1) for _ in range(2))
    assert sorted(first[0]) == sorted(second[0]) == list(range(10))
    assert first[0].tolist() == (-first[1]).tolist() != second[0].tolist()


def test_epoch_of_a_callable():
    class Sized:
        def __call__(self):
            return self

        def __len__(self):
            return 7

    source = Sized()
    assert list(Dataset(source)) == [source] * 7
    assert [len(list(each)) for each in (Dataset(source, iteration_size=2), Dataset(lambda: 0))] == [2, 100]
