"""``algo='auto'``: what it chooses, that it ends by itself, and that its runs repeat and resume."""

import pickle

import numpy as np
import pytest
from support import NATIVE, bowl, param, regression, values_of

import downhill
from downhill import schedules
from downhill.auto.trained import are_trained
from downhill.symbolic import random_stream
from downhill.symbolic import tensor as T
from downhill.symbolic.analysis.domain import kept_from_zero
from downhill.symbolic.library import module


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
    assert chosen(T.sort(x @ w)[-5:].mean(), data[0]) == ("soap", None)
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


def test_it_is_the_default_unless_a_rule_has_an_option(capsys):
    params, loss, (x, y) = regression(442)
    downhill.minimize(loss, [x, y * 1000], patience=3)
    assert "auto chose algo='newton'" in capsys.readouterr().out
    np.testing.assert_allclose(values_of(params), np.linalg.lstsq(np.c_[x, np.ones(442)], y * 1000, rcond=None)[0])
    ends = []
    for options in ({}, {"algo": "rmsprop"}):
        params, loss, data = regression()
        downhill.minimize(loss, data, momentum=0.5, max_updates=3, rng=0, **options, **NATIVE)
        ends.append(values_of(params).tolist())
    assert ends[0] == ends[1]


def test_a_gradient_that_is_not_the_slope_gets_no_search():
    w = param([5, 5])
    assert chosen(((w - module("gradient").disconnected_grad(w) / 2 - 1) ** 2).sum())[0] == "soap"


INITIALIZERS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "positive": lambda rng, shape: rng.random(shape),
    "heavy tails": lambda rng, shape: rng.standard_t(4, shape),
    "sparse": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.3),
    "signs": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "orthogonal": lambda rng, shape: np.linalg.svd(rng.normal(size=shape), full_matrices=False)[0],
    "identity": lambda rng, shape: np.eye(*shape) + rng.normal(0, 0.01, shape),
    "constant": lambda rng, shape: np.full(shape, 0.1),
}


@pytest.mark.parametrize("name", INITIALIZERS)
def test_fresh_matrices_are_hardly_ever_taken_for_trained(name):
    rng = np.random.default_rng(0)
    shapes = (np.exp(rng.uniform(0.7, 5, (400, 2)))).astype(int)
    assert sum(are_trained([INITIALIZERS[name](rng, tuple(shape))]) for shape in shapes) <= 2


def test_a_trained_model_is_tuned_gently_and_resumes_so(tmp_path):
    def teacher(rows, seed):
        features = np.random.default_rng(seed).normal(size=(rows, 12))
        return [features, np.sin(features[:, :1] + features[:, 1:2]) * features[:, 2:3]]

    rng, x, y = np.random.default_rng(0), T.dmatrix("x"), T.dmatrix("y")
    w, b, v = param(rng.normal(0, 0.3, (12, 40))), param(np.zeros(40)), param(rng.normal(0, 0.2, (40, 1)))
    optimizer = downhill.build("auto", ((T.tanh(x @ w + b) @ v - y) ** 2).mean())
    optimizer.minimize(teacher(8000, 1), max_updates=60, rng=0, **NATIVE)
    assert optimizer.choice["algo"] == "soap"
    few, unseen = teacher(100, 2), teacher(2000, 3)
    before = optimizer.evaluate(unseen)["loss"]
    for data in (few, unseen):
        data[1] += 0.5  # Which adds 0.25 to the loss.
    for epochs in (50, 100):
        optimizer.minimize(few, max_updates=epochs, rng=0, checkpoint=tmp_path / "a", resume=True, **NATIVE)
        assert optimizer.choice["algo"] == "adam"
    assert optimizer.evaluate(unseen)["loss"] < 3 * before < 0.1


@pytest.mark.parametrize("noise", [0.003, 0.1, 30])
@pytest.mark.parametrize("spelling", ["deviation", "variance", "by group"])
def test_a_scale_without_its_logarithm_stays_positive(spelling, noise):
    rng, x, y, group = np.random.default_rng(0), T.dvector("x"), T.dvector("y"), T.lvector("group")
    slope, scale = param(0), param(np.ones(2) if spelling == "by group" else 1)
    deviation = {"deviation": lambda: scale, "variance": lambda: T.sqrt(scale), "by group": lambda: scale[group]}
    loss = (((slope * x - y) / deviation[spelling]()) ** 2 / 2 + T.log(deviation[spelling]())).mean()
    data = [features := rng.normal(size=4000), 0.2 * noise * features + rng.normal(0, noise, 4000)]
    inputs, data = ([x, y, group], [*data, np.arange(4000) % 2]) if spelling == "by group" else ([x, y], data)
    downhill.minimize(loss, data, inputs=inputs, batch_size=100, rng=0, **NATIVE)
    np.testing.assert_allclose(scale.get_value(), noise**2 if spelling == "variance" else noise, rtol=0.1)


def test_a_large_table_is_trained_in_other_units():
    table, ids = param(np.zeros((600, 128))), T.lvector("ids")
    downhill.minimize(((table[ids] - 3000) ** 2).mean(), np.arange(30000) % 600, max_updates=30, rng=0, **NATIVE)
    np.testing.assert_allclose(table.get_value(), 3000, rtol=0.05)


def test_rare_rows_do_not_inflate_a_table():
    """A row that has seen one gradient has next to no spread along some of the axes that it is turned to."""
    rng, i, j, y = np.random.default_rng(0), T.lvector("i"), T.lvector("j"), T.dvector("y")
    table = param(rng.normal(0, 0.1, (2000, 24)))
    optimizer = downhill.build("auto", (((table[i] * table[j]).sum(1) - y) ** 2).mean())
    data = [*rng.integers(2000, size=(2, 25000)), rng.normal(size=25000)]
    _, valid = optimizer.minimize(data, max_updates=30, rng=0, **NATIVE)
    assert optimizer.history.valid["loss"].max() < 1.1 and valid["loss"] < 0.1


def test_only_what_is_singular_at_zero_keeps_its_sign():
    a, b, c, d, e = (param([1, 2], name) for name in "abcde")
    loss = T.log(2 * a[0] ** 2) + T.sqrt(b**2) + c / d[::-1] + T.log(e + 1)
    assert kept_from_zero([loss]) & {a, b, c, d, e} == {a, d}
