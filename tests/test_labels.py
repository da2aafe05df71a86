"""Frames and other arrays with labels: what is matched by name, and what goes by position."""

import numpy as np
import pandas as pd
import pytest
import xarray
from support import NATIVE, regression, values_of

import downhill
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

X, Y = regression()[2]
FRAME, SERIES = pd.DataFrame(X, columns=[*"abc"]), pd.Series(Y)
TURNED = FRAME[[*"cab"]]
OPTIONS = {"max_updates": 3, "learning_rate": 0.1, "rng": 0, **NATIVE}


def fitted(train, valid=None):
    params, loss, _ = regression()
    optimizer = downhill.SGD(loss)
    reported = optimizer.minimize(train, valid, **OPTIONS)[1]["loss"]
    return optimizer, pytest.approx([reported, *values_of(params)])


@pytest.mark.parametrize(
    "valid",
    [[TURNED, Y], downhill.Dataset({"y": Y, "x": TURNED}), [[TURNED, Y]], [xarray.DataArray(TURNED), Y], [X, Y]],
    ids=["frame", "data set", "batches", "xarray", "no names"],
)
def test_columns_are_matched_by_name(valid):
    optimizer, found = fitted([FRAME, Y], valid)
    assert found == fitted([X, Y], [X, Y])[1].expected
    assert optimizer.evaluate(valid) == pytest.approx(optimizer.evaluate([X, Y]))


def test_a_second_run_keeps_the_order_of_the_first():
    ours, reference = fitted([FRAME, Y])[0], fitted([X, Y])[0]
    assert ours.minimize([TURNED, Y], **OPTIONS) == reference.minimize([X, Y], **OPTIONS)
    renamed = FRAME.add_prefix("new ")
    assert ours.minimize([renamed, Y], [renamed.iloc[:, ::-1], Y], **OPTIONS) == reference.minimize(
        [X, Y], [X, Y], **OPTIONS
    )


def test_other_names_are_an_error():
    with pytest.raises(ValueError, match=r"'x' is trained on .*differ in \['d', 'c'\].*to_numpy"):
        fitted([FRAME, Y], [FRAME.rename(columns={"c": "d"}), Y])
    assert fitted([FRAME, Y], [pd.DataFrame(X), Y])[1] == fitted([X, Y], [X, Y])[1].expected


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        lambda pair: dict(zip("xy", pair)),
        lambda pair: [pair],
        lambda pair: lambda: pair,
        lambda pair: [*map(xarray.DataArray, pair)],
    ],
    ids=["list", "dict", "batches", "callable", "xarray"],
)
def test_same_rows_in_different_orders_are_an_error(wrap):
    with pytest.raises(ValueError, match=r"different orders.*align.*to_numpy\(\)"):
        fitted(wrap([FRAME, SERIES.sort_values()]))


@pytest.mark.parametrize(
    "index",
    [np.arange(50)[::-1] + 1, pd.date_range("2020", periods=50), pd.MultiIndex.from_product([range(5), range(10)])],
)
def test_unrelated_rows_go_by_position(index):
    assert fitted([FRAME, SERIES.set_axis(index)])[1] == fitted([X, Y])[1].expected


@pytest.mark.parametrize(
    "data",
    [[1.0, 2.0, 6.0], [[1, 2, 6]], pd.DataFrame({"other": [0, 0, 0], "y": [1, 2, 6]}), [{"y": [1, 2, 6]}]],
    ids=["list", "list of one list", "frame", "batches"],
)
def test_data_for_a_single_input(data):
    assert downhill.SGD((T.dvector("y") - shared(0.0)).mean()).evaluate(data) == {"loss": 3}
