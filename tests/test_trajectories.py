"""Step-by-step agreement with recorded runs of other implementations."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import param, run_epochs

import downhill
from downhill.symbolic import tensor as T

RECORDED = json.loads(Path(__file__).with_name("trajectories.json").read_text())


def check(run, options):
    p = {name: param(value, name) for name, value in RECORDED["params"].items()}
    x, y = T.dmatrix("x"), T.dmatrix("y")
    loss = ((T.tanh(x @ p["W"] + p["b"]) @ p["V"] - y) ** 2).mean()
    optimizer = downhill.build(run["algo"], loss, monitor_gradients=True)
    batches = [[np.array(each) for each in batch] for batch in RECORDED["batches"]]
    epochs = run_epochs(optimizer, RECORDED["epochs"], batches, **run["options"], **options)
    assert optimizer.engine == options["engine"]
    for name, expected in run["monitors"].items():
        np.testing.assert_allclose([epoch[name] for epoch in epochs], expected, rtol=1e-7)
    for name, expected in run["params"].items():
        np.testing.assert_allclose(p[name].get_value(), expected, rtol=1e-7)
    if "kept" in run:  # The rule's average.
        optimizer.minimize(
            batches, max_updates=RECORDED["epochs"], resume=True, keep="last", **run["options"], **options
        )
        for name, expected in run["kept"].items():
            np.testing.assert_allclose(p[name].get_value(), expected, rtol=1e-7)


@pytest.mark.parametrize("run", RECORDED["runs"], ids=lambda run: run["algo"])
def test_recorded_run(run, on):
    check(run, on)


def test_recorded_run_on_the_default_back_end_of_the_library():
    check(RECORDED["runs"][5], {"engine": "graph", "verbose": 0})
