"""One contract for every algorithm, and the rules against plain NumPy."""

import numpy as np
import pytest
from support import FIRST_ORDER, GRAPH, INTERPRETED, NATIVE, param, regression, run_epochs, values_of

import downhill
from downhill.symbolic import config, function
from downhill.symbolic import tensor as T
from downhill.symbolic.graph import traversal
from downhill.util import as_float, shared_like


class Averaged(downhill.Optimizer):
    def _prepare(self, memory=0.1, **kwargs):
        self.memory = as_float(memory)
        super()._prepare(**kwargs)

    def _get_updates_for(self, param, grad):
        mean = shared_like(param, "mean")
        new_mean = self.memory * mean + 0.9 * grad
        yield mean, new_mean
        yield param, self.learning_rate * new_mean


ALL = [*FIRST_ORDER, "averaged"]
RPROP = {"rprop_increase": 1.5, "rprop_decrease": 0.25, "rprop_min_step": 0.9, "rprop_max_step": 0.01}
ADAM = {"beta1_halflife": 2, "beta2_halflife": 9, "rms_regularizer": 1}
RMS = {"rms_halflife": 2, "rms_regularizer": 1}
OWN = {"adadelta": RMS, "adagrad": {"rms_regularizer": 1}, "averaged": {"memory": 0.5}, "esgd": RMS, "rmsprop": RMS}
OWN |= {name: RPROP if "rprop" in name else ADAM for name in ALL if "rprop" in name or "adam" in name}
OWN |= {"muon": ADAM, "soap": ADAM | {"beta2_growth": 1}, "schedule_free": ADAM}
OWN["prodigy"] = ADAM | {"beta3_halflife": 1, "prodigy_start": 0.01, "prodigy_factor": 3, "prodigy_safeguard": True}
COMMON = {"learning_rate": 0.07, "momentum": 0.7, "weight_decay": 0.5}
CLIPPING = {"max_gradient_norm": 0.1, "max_gradient_elem": 0.1, "max_global_gradient_norm": 0.1}


def trained(algo, engine, dtype="float64", **options):
    params, loss, data = regression(dtype=dtype)
    options = {"learning_rate": 0.3, "momentum": 0.25, "rng": 0, **options}
    run_epochs(downhill.build(algo, loss), 2, data, batch_size=10, **options, **engine)
    return params


def test_every_registered_algorithm_is_under_contract():
    built_in = {name for name, kind in downhill.base._registry.items() if kind.__module__.startswith("downhill")}
    assert built_in == {*FIRST_ORDER, "auto", "lbfgs", "lm", "newton"}


@pytest.mark.parametrize("algo", ALL)
def test_engines_agree_and_keep_dtypes_and_shapes(algo):
    native, graph = (trained(algo, engine, "float32", learning_rate=0.01) for engine in (NATIVE, GRAPH))
    for params in (native, graph):
        assert [(each.get_value().dtype, each.get_value().shape) for each in params] == [("f4", (3,)), ("f4", ())]
    np.testing.assert_allclose(values_of(native), values_of(graph), rtol=1e-4)


@pytest.mark.parametrize("algo", ALL)
def test_float32_rule_has_no_float64_intermediate(algo):
    w = param([[1, 2], [3, 4]], dtype="float32")
    with config.change_flags(floatX="float64"):
        updates = downhill.build(algo, (w * w).sum()).get_updates(learning_rate=0.1, momentum=0.1, weight_decay=0.1)
    assert "float64" not in {
        each.type.dtype for node in traversal.walk(dict(updates).values())[1] for each in node.outputs
    }


@pytest.mark.parametrize("algo", [*ALL, "lbfgs"])
def test_zero_gradient_gives_no_move(algo, on):
    w = param([1, -2], dtype="float32")
    optimizer = downhill.build(algo, (w * np.zeros(2, "float32")).sum() ** 2)
    seen = []
    optimizer.minimize(max_updates=8, weight_decay=0, callback=lambda _: seen.extend(w.get_value()), **on)
    assert optimizer.stop_reason in ("max_updates", "converged")
    assert [*seen, *w.get_value()] == [1, -2] * (optimizer.epoch + 1)


@pytest.mark.parametrize("algo", ALL)
def test_each_option_changes_the_trajectory(algo):
    options = COMMON | OWN.get(algo, {})
    options |= {} if "rprop" in algo else CLIPPING  # Signs are blind to clipping.
    options |= {} if algo == "nag" else {"nesterov": True}
    if algo == "adadelta":
        del options["learning_rate"]
    plain = values_of(trained(algo, GRAPH))
    for name, value in options.items():
        assert not np.allclose(values_of(trained(algo, GRAPH, **{name: value})), plain, rtol=1e-6, atol=0), name


@pytest.mark.parametrize("algo", ALL)
def test_get_updates_equals_iterate(algo):
    options = {"learning_rate": 0.01, "momentum": 0.5, "max_gradient_norm": 1, "rng": 0}
    params, loss, data = regression()
    run_epochs(downhill.build(algo, loss), 7, [data], **options, **NATIVE)
    own_params, own_loss, _ = regression()
    optimizer = downhill.build(algo, own_loss)
    step = function(optimizer._inputs, [], updates=optimizer.get_updates(**options), mode=INTERPRETED)
    for _ in range(7):
        step(*data)
    np.testing.assert_allclose(values_of(own_params), values_of(params), rtol=1e-10)


@pytest.mark.parametrize("algo", ALL)
def test_seed_repeats_the_run(algo):
    first, again, other = (
        values_of(trained(algo, NATIVE, "float32", learning_rate=0.01, rng=rng)) for rng in (0, 0, 1)
    )
    assert first.tolist() == again.tolist()
    assert "rprop" in algo or first.tolist() != other.tolist()


def rprop_by_numpy(variant, w, loss_and_gradient, updates):
    step, stored, last_move, last_loss = np.full_like(w, 0.1), np.zeros_like(w), np.zeros_like(w), np.inf
    for _ in range(updates):
        loss, gradient = loss_and_gradient(w)
        for i, g in enumerate(gradient):
            agreement = np.sign(g) * np.sign(stored[i])
            step[i] = min(max(step[i] * (1.2 if agreement > 0 else 0.5 if agreement < 0 else 1), 1e-6), 50)
            if agreement >= 0 or variant == "rprop-":
                move, stored[i] = -np.sign(g) * step[i], g
            else:
                undoes = variant == "rprop+" or (variant == "irprop+" and loss > last_loss)
                move, stored[i] = -last_move[i] if undoes else 0, 0
            w[i] += move
            last_move[i] = move
        last_loss = loss
    return w


@pytest.mark.parametrize("variant", ["rprop-", "rprop+", "irprop-", "irprop+"])
def test_rprop_variant(variant, on):
    rng = np.random.default_rng(0)
    features, targets, start = rng.normal(size=(70, 6)), rng.normal(size=70), rng.normal(size=6)

    def loss_and_gradient(w):
        errors = features @ w - targets
        return (errors**4).sum(), 4 * features.T @ errors**3

    x, y, w = T.dmatrix(), T.dvector(), param(start)
    run_epochs(downhill.build(variant, ((x @ w - y) ** 4).sum()), 40, [features, targets], **on)
    np.testing.assert_allclose(w.get_value(), rprop_by_numpy(variant, start, loss_and_gradient, 40), rtol=1e-12)


def test_moves_of_irprop_minus(on):
    gradient, w = T.dscalar(), param(0)
    steps = downhill.IRPropMinus(w * gradient).iterate_batches([[1], [1], [1], [-1], [1]], **on)
    path = [0, *(float(w.get_value()) for _ in zip(range(5), steps))]
    np.testing.assert_allclose(np.diff(path), [-0.1, -0.12, -0.144, 0, -0.072])


def test_first_steps_as_an_array_are_limited(on):
    w = param([0, 0, 0])
    run_epochs(downhill.RProp(w.sum()), 1, learning_rate=[0.01, 0.5, 7], rprop_min_step=0.1, rprop_max_step=2, **on)
    np.testing.assert_allclose(w.get_value(), [-0.1, -0.5, -2])


def test_esgd_divides_by_the_size_of_each_row_of_the_hessian():
    hessian = np.array([[4.0, 3], [3, 12]])
    w = param([1, 1])
    rate = downhill.symbolic.shared(0.0)
    steps = downhill.ESGD(w @ hessian @ w / 2).iterate(
        [[]] * 40000, learning_rate=rate, rms_halflife=4000, rng=0, **NATIVE
    )
    next(steps)
    rate.set_value(1e-9)
    next(steps)
    mean_step = (1 - w.get_value()) / 1e-9 / 40000
    np.testing.assert_allclose(mean_step, hessian.sum(1) / np.linalg.norm(hessian, axis=1), rtol=0.02)
