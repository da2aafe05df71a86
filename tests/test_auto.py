"""``algo='auto'``: what it chooses, that it ends by itself, and that its runs repeat and resume."""

import pickle

import numpy as np
import pytest
from support import NATIVE, bowl, param, regression, values_of

import downhill
from downhill import schedules
from downhill.symbolic import random_stream
from downhill.symbolic import tensor as T


def network(unit=1.0, rows=600):
    """Its least loss is about ``(0.1 * unit)**2``."""
    rng = np.random.default_rng(0)
    x, y = T.dmatrix("x"), T.dmatrix("y")
    params = [param(rng.normal(size=(2, 12)), "w"), param(np.zeros(12), "b"), param(rng.normal(0, 0.3, (12, 1)), "v")]
    features = rng.normal(size=(rows, 2))
    targets = unit * (np.sin(features[:, :1]) + np.tanh(features[:, 1:]) + rng.normal(0, 0.1, (rows, 1)))
    return params, ((T.tanh(x @ params[0] + params[1]) @ params[2] - y) ** 2).mean(), [features, targets]


def chosen(loss, data=None, updates=(), **options):
    optimizer = downhill.build("auto", loss, updates=updates)
    optimizer.minimize(data, max_updates=0, **options, **NATIVE)
    return optimizer.choice["algo"], optimizer.choice.get("batch_size")


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_linear_regression_is_solved(unit):
    params, loss, (x, y) = regression(500)
    x = x * [unit, 1, 1 / unit]
    optimizer = downhill.build("auto", loss)
    optimizer.minimize([x, y], **NATIVE)
    scales = np.array([unit, 1, 1 / unit, 1])
    expected = np.linalg.lstsq(np.c_[x, np.ones(500)] / scales, y, rcond=None)[0] / scales
    np.testing.assert_allclose(values_of(params), expected, rtol=1e-8)
    assert optimizer.stop_reason == "converged"


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
def test_a_network_ends_by_itself_at_the_noise(unit):
    _, loss, data = network(unit)
    optimizer = downhill.build("auto", loss)
    _, valid = optimizer.minimize(data, rng=0, **NATIVE)
    assert optimizer.stop_reason == "min_gain"
    assert valid["loss"] == pytest.approx((0.1 * unit) ** 2, rel=0.15)
    assert optimizer.evaluate(data)["loss"] == pytest.approx(valid["loss"])


def test_a_noisy_loss_ends_by_itself_at_its_minimum():
    w = param([0, 0])
    optimizer = downhill.build("auto", ((w - random_stream(0).normal(0, 1, (2,)) - np.array([30, -2])) ** 2).sum())
    optimizer.minimize(**NATIVE)
    assert optimizer.stop_reason == "min_gain"
    np.testing.assert_allclose(w.get_value(), [30, -2], atol=0.3)


def test_what_it_prints_repeats_the_run(capsys):
    params, loss, data = network()
    downhill.minimize(loss, data, algo="auto", rng=3, max_updates=4)
    printed = capsys.readouterr().out.partition("auto chose ")[2].splitlines()[0]
    again, loss, data = network()
    downhill.minimize(loss, data, rng=3, max_updates=4, **eval(f"dict({printed})", {"schedules": schedules}))
    assert values_of(again).tolist() == values_of(params).tolist()


def test_the_choice_follows_the_graph_and_the_data():
    (w, _), loss, data = regression(3000)
    x = T.dmatrix("x")
    count = param(0)
    assert chosen(bowl()[1]) == ("newton", None)
    assert chosen(bowl(np.ones(300))[1]) == ("lbfgs", None)
    assert chosen(loss, data) == ("newton", None)
    assert chosen(loss, data, updates={count: count + 1}) == ("soap", 232)
    assert chosen(loss, data, weight_decay=0.1) == ("soap", 232)
    for other in (downhill.Dataset(data), [data, data], lambda: data):
        assert chosen(loss, other) == ("soap", None)
    assert chosen(loss, data, batch_size=10) == ("soap", None)
    # The default size may be part of what such a loss means.
    assert chosen((x @ w).reshape((4, 8)).max(0).sum(), data[0][:2048]) == ("soap", None)


@pytest.mark.parametrize("make", [network, regression])
@pytest.mark.parametrize("has_file", [False, True])
def test_a_run_resumes(make, has_file, tmp_path):
    whole, loss, data = make()
    downhill.minimize(loss, data, algo="auto", max_updates=6, rng=0, **NATIVE)
    parts, loss, data = make()
    optimizer = downhill.build("auto", loss)
    for epochs in (1, 6):
        optimizer = downhill.build("auto", loss) if has_file else optimizer
        optimizer.minimize(data, None, epochs, rng=0, resume=True, checkpoint=tmp_path / "a" if has_file else None)
    np.testing.assert_allclose(values_of(parts), values_of(whole), rtol=1e-12)


def test_a_checkpoint_of_rmsprop_resumes_with_it(tmp_path):
    whole, loss, data = regression()
    downhill.minimize(loss, data, algo="rmsprop", max_updates=6, rng=0, **NATIVE)
    parts, loss, data = regression()
    for algo, epochs in (("rmsprop", 2), ("auto", 6)):
        downhill.minimize(loss, data, algo=algo, max_updates=epochs, rng=0, resume=True, checkpoint=tmp_path / "a")
    assert values_of(parts).tolist() == values_of(whole).tolist()


def test_iterate_takes_a_rule_and_the_optimizer_is_the_chosen_one():
    _, loss, data = regression()
    optimizer, seen = downhill.build("auto", loss), []
    for _ in optimizer.iterate(data, callback=lambda each: seen.append(each.epoch), **NATIVE):
        optimizer.patience = -1
    assert (optimizer.choice["algo"], optimizer.stop_reason, seen) == ("soap", "patience", [1])
    assert pickle.loads(pickle.dumps(optimizer)).history.train["loss"] == optimizer.history.train["loss"]


def test_a_large_table_is_updated_by_its_rows():
    table, ids = param(np.ones((20_000, 4)), "table"), T.lvector("ids")
    optimizer = downhill.build("auto", ((table[ids] - 2) ** 2).mean())
    optimizer.minimize(np.arange(600), max_updates=100, **NATIVE)
    assert optimizer.choice["param_options"]["table"]["lazy_rows"]
    np.testing.assert_allclose(table.get_value()[:600], 2, atol=0.02)
    assert (table.get_value()[600:] == 1).all()


def test_minimize_reports_a_monitor_that_only_validation_names():
    w, loss = bowl()
    _, valid = downhill.minimize(loss, algo="sgd", valid_monitors={"total": w.sum()}, max_updates=0, **NATIVE)
    assert valid == {"loss": 50, "total": 10}
