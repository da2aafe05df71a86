"""Each kind of misuse gets one clear error before any parameter changes."""

import numpy as np
import pandas as pd
import pytest
from support import param, regression, values_of

import downhill
from downhill.symbolic import tensor as T

# Each case changes the arguments of a call that works.
CASES = {
    "loss must be a scalar": lambda w, x, y: {"loss": w**2},
    "loss must be a symbolic": lambda w, x, y: {"loss": 3.0},
    "monitor 'w' must be a scalar": lambda w, x, y: {"monitors": {"w": w}},
    "monitors must be a dict or a list": lambda w, x, y: {"monitors": [w.sum()]},
    "no params": lambda w, x, y: {"loss": T.dvector().sum()},
    "params must be shared variables": lambda w, x, y: {"params": [np.ones(3)]},
    "does not depend on other": lambda w, x, y: {"params": [w, param(1, "other")]},
    "complex parameter": lambda w, x, y: {"loss": abs(param(1j, dtype="complex128")) + w.sum()},
    "'simplex' is unknown; choose one of adadelta": lambda w, x, y: {"algo": "simplex"},
    "2 inputs.*1 arrays": lambda w, x, y: {"train": [x]},
    "2 inputs.*3 arrays": lambda w, x, y: {"train": [x, y, y]},
    "'y' has 1 dimensions": lambda w, x, y: {"train": [x, y[:, None]]},
    r"does not fit the loss.*'x' \(\d+, 2\)": lambda w, x, y: {"train": [x[:, :2], y]},
    r"does not fit the loss.*'x' \(\d+, 6\)": lambda w, x, y: {"train": [np.c_[x, x], y], "valid": [x, y]},
    r"equally long.*\[50, 49\]": lambda w, x, y: {"train": [x, y[1:]]},
    "is empty; pass at least one row": lambda w, x, y: {"valid": [x[:0], y[:0]]},
    "train is empty.*'x', 'y'": lambda w, x, y: {"train": None},
    "'x' holds text in column 'town'": lambda w, x, y: {"train": [pd.DataFrame(x[:, 1:]).assign(town="Ely"), y]},
    "'y' holds text": lambda w, x, y: {"train": [x, y.astype(str)]},
    "not a set; convert it": lambda w, x, y: {"train": {"x": x, "y": set(y)}},
    "is not rectangular": lambda w, x, y: {"train": [[*x[1:].tolist(), [1]], y]},
    "'x' has 2 dimensions": lambda w, x, y: {"train": [y.tolist(), y]},
    "a frame with a column named like each": lambda w, x, y: {"train": pd.DataFrame({"y": y})},
    "generator.*a callable": lambda w, x, y: {"train": ([x, y] for _ in range(3))},
    r"keys \['x', 'z'\]": lambda w, x, y: {"train": {"x": x, "z": y}},
    "inputs must be symbolic": lambda w, x, y: {"inputs": [x, y]},
    "needs the inputs": lambda w, x, y: {"inputs": []},
    "learning_rate must be a number": lambda w, x, y: {"learning_rate": "fast"},
    "learning_rate has the shape": lambda w, x, y: {"learning_rate": np.ones(7)},
    "validate_every must be": lambda w, x, y: {"validate_every": 0},
    "engine must be one of": lambda w, x, y: {"engine": "gpu"},
    "low <= high": lambda w, x, y: {"bounds": {w: (1, 0)}},
    "keys are among the parameters": lambda w, x, y: {"param_options": {"v": {}}},
    "apply to the whole run": lambda w, x, y: {"param_options": {w: {"patience": 1}}},
}


@pytest.mark.parametrize("message", CASES)
def test_misuse(message, on):
    params, loss, data = regression()
    before = values_of(params)
    with pytest.raises((TypeError, ValueError), match=message):
        downhill.minimize(**{"loss": loss, "train": data, "max_updates": 1, **on, **CASES[message](params[0], *data)})
    np.testing.assert_array_equal(values_of(params), before)


@pytest.mark.parametrize("labels", [[0, 1.5], [0, np.nan], [0, 2**40]], ids=str)
def test_values_that_an_integer_input_cannot_hold(labels):
    with pytest.raises(ValueError, match="'y' is int32, but its data holds"):
        downhill.minimize(param([1, 2])[T.ivector("y")].sum(), np.array(labels))


def test_label_out_of_range_changes_nothing(on):
    w = param([1, 2])
    with pytest.raises(IndexError):
        downhill.minimize(w[T.ivector("y")].sum(), np.array([0, 2]), np.array([0]), **on)
    assert w.get_value().tolist() == [1, 2]


def test_set_params_with_a_wrong_shape_changes_nothing():
    params, loss, _ = regression()
    with pytest.raises(ValueError, match="shape"):
        downhill.SGD(loss).set_params([[1, 2, 3], [4, 5]])
    assert values_of(params).tolist() == [0.1, -0.2, 0.3, 0]


def test_warnings_point_at_the_callers_line():
    w = param(1)
    with pytest.warns() as seen:
        optimizer = downhill.SGD(w + T.log(w), monitors={"loss": w})
        optimizer.minimize(learning_rate=1, momentum=2, hidden_units=3, verbose=0)
    ours = [each for each in seen if each.category in (UserWarning, RuntimeWarning)]
    assert len(ours) == 4
    assert {each.filename for each in ours} == {__file__}
