"""What a run keeps when it overshoots, meets NaN, or is resumed on something else."""

import warnings

import numpy as np
import pytest
from support import NATIVE, bowl, param, regression, run_epochs, values_of

import downhill
from downhill.symbolic import tensor as T
from downhill.theano.random_streams import RandomStreams
from downhill.training.history import History
from downhill.training.restarts import has_overshot

VARIANTS = ["irprop+", "irprop-", "rprop+", "rprop-"]


@pytest.fixture
def saving(tmp_path):
    return {"checkpoint": tmp_path / "run.npz", "resume": True}


def test_keep_last(on):
    w, loss = bowl((1,))
    optimizer = downhill.SGD(loss)
    _, valid = optimizer.minimize(learning_rate=2, max_updates=2, keep="last", **on)
    assert (w.get_value(), valid["loss"], optimizer.history.best_epoch) == (9, 81, 0)
    optimizer.minimize(learning_rate=2, max_updates=3, keep="last", resume=True, **on)
    assert w.get_value() == -27
    optimizer.set_params("best")
    assert w.get_value() == 1
    with pytest.raises(ValueError, match="keep must be 'best' or 'last'"):
        optimizer.minimize(keep="first")


def hyperbola(unit=1):
    x, a, k = np.linspace(0, 1000, 50) * unit, param(4), param(0.004 / unit)
    return [a, k], ((a / (1 + k * x) - 5 / (1 + 0.003 / unit * x)) ** 2).mean()


@pytest.mark.parametrize("unit", [1, 1e6])
@pytest.mark.parametrize("algo", VARIANTS)
def test_rprop_that_crosses_a_pole_goes_on_from_its_best(algo, unit):
    params, loss = hyperbola(unit)
    downhill.minimize(loss, algo=algo, **NATIVE)
    np.testing.assert_allclose(values_of(params), [5, 0.003 / unit], rtol=1e-3)


def test_rprop_with_endless_patience_does_not_return_its_start(on):
    params, loss = hyperbola()
    downhill.minimize(loss, algo="irprop+", patience=np.inf, max_updates=400, **on)
    np.testing.assert_allclose(values_of(params), [5, 0.003], rtol=1e-3)


def test_rprop_that_leaves_the_domain_goes_on_from_its_best(on):
    w = param(0.05)
    optimizer = downhill.IRPropPlus(300 * w - T.log(w))
    optimizer.minimize(**on)
    assert (optimizer.stop_reason, w.get_value()) == ("patience", pytest.approx(1 / 300, rel=1e-4))


def test_rprop_that_overfits_does_not_restart():
    w = param(0)
    optimizer = downhill.IRPropPlus((w - 5) ** 2)
    with pytest.warns(UserWarning, match="keep='last'"):
        optimizer.minimize(valid_loss=w**2, **NATIVE)
    assert (optimizer.epoch, w.get_value()) == (60, 0)


@pytest.mark.parametrize(("swing", "expected"), [([1.1, 0.9], True), ([0.95, 0.9], False)])
def test_loss_that_swings_above_the_best_has_overshot(swing, expected):
    history = History(["loss"])
    history.add_validation(0, [1], is_best=True)
    history.add_epochs(np.array([1, 7, *swing * 29])[:, None])
    assert has_overshot(history) == expected


@pytest.mark.parametrize(("jump", "reason"), [(1, "patience"), (0, "max_updates")])
def test_long_run_ends_when_it_only_creeps(jump, reason):
    w = param(0)
    optimizer = downhill.SGD(1 + jump * T.eq(w, 0) - w)
    optimizer.minimize(learning_rate=1e-12, validate_every=1000, max_updates=200_000, **NATIVE)
    assert optimizer.stop_reason == reason
    assert w.get_value() == pytest.approx(1e-12 * optimizer.epoch, rel=1e-6, abs=0)


def test_restarted_run_resumes_bit_identically(saving):
    def run(epochs, **options):
        optimizer = downhill.IRPropPlus(hyperbola(1e6)[1])
        optimizer.minimize(max_updates=epochs, **options, **NATIVE)
        return optimizer.history.train["loss"].tolist()

    run(60, **saving), run(75, **saving)
    assert run(150, **saving) == run(150)


@pytest.mark.parametrize("spoils_validation", [False, True])
def test_nan_target_after_nine_good_epochs(spoils_validation, saving, on):
    def run(epochs, spoil, **options):
        params, loss, (x, y) = regression()
        optimizer, targets = downhill.Adam(loss), y.copy()

        def batch():
            targets[7] = np.nan if spoil and optimizer.epoch >= 9 else y[7]
            return x, targets

        valid = batch if spoils_validation else [x, y]
        optimizer.minimize(batch, valid, epochs, train_batches=1, valid_batches=2, learning_rate=0.1, **options, **on)
        return values_of(params).tolist()

    with pytest.warns(RuntimeWarning, match="'y' is NaN or infinite in row 7, so the last finite parameters are kept"):
        assert run(20, True, **saving) == run(9, False)
    assert run(15, False, **saving) == run(14, False)  # The epoch that failed made no update.


def test_divergence_does_not_spoil_the_checkpoint(saving, on):
    w = param(1)
    options = {"algo": "sgd", "learning_rate": 0.25, "validate_every": 100, **saving, **on}
    downhill.minimize(T.sqrt(w), max_updates=4, **options)
    saved = w.get_value()
    with pytest.warns(RuntimeWarning, match=r"sqrt\(-[\d.]+\) gives nan.*lower learning_rate"):
        downhill.minimize(T.sqrt(w), **options)
    assert w.get_value() == pytest.approx(saved - 0.125 / saved**0.5) and saved < 0.5
    saved = w.get_value()
    w.set_value(1)
    downhill.minimize(T.sqrt(w), max_updates=0, **options)
    assert w.get_value() == saved


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("in_file", [True, False])
def test_resuming_on_new_targets_starts_a_new_record(in_file, noise, saving, on):
    x, w = T.dvector("x"), param(0)
    optimizer = downhill.SGD(((x - w) ** 2).mean() + (noise and noise * RandomStreams(0).normal()))
    options = {"learning_rate": 0.25, "min_improvement": 0.01, **(saving if in_file else {"resume": True}), **on}
    optimizer.minimize(np.array([0.0, 2]), **options)
    epochs = optimizer.epoch
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        optimizer.minimize(np.array([0.0, 2]), **options)
    assert optimizer.epoch == epochs
    with pytest.warns(UserWarning, match="has changed; early stopping starts a new record"):
        _, valid = optimizer.minimize(np.array([10.0, 20]), **options)
    assert (w.get_value(), valid["loss"]) == (pytest.approx(15), pytest.approx(25, abs=noise + 1e-9))
    assert optimizer.history.best_epoch > epochs


def masked():
    x, y, w = T.dvector("x"), T.dvector("y"), param(0)
    return [w], T.switch(T.isnan(y), 0, (w * x - y) ** 2).mean()


@pytest.mark.parametrize("algo", ["adam", "esgd"])
def test_gradient_that_fails_in_the_middle_of_an_epoch_costs_no_update(algo, saving, on):
    def run(missing, epochs, **options):
        params, loss = masked()
        x, y = np.arange(1.0, 13), np.arange(12.0)
        x[7], y[7] = 0, missing
        data = downhill.Dataset([x, y], batch_size=1, rng=0)
        downhill.minimize(loss, data, algo=algo, learning_rate=0.01, max_updates=epochs, rng=0, **options, **on)
        return values_of(params)

    run(np.nan, 1, **saving)
    np.testing.assert_allclose(run(np.nan, 3, **saving), run(0, 3), rtol=1e-12)


def test_single_step_with_a_norm_at_zero(on):
    w = param([0, 0])
    optimizer = downhill.SGD(((w - 1) ** 2).sum() + w.norm(2), monitor_gradients=True)
    optimizer.minimize(max_updates=0, learning_rate=0.25, **on)
    assert optimizer.f_step() == [2, 8]
    assert w.get_value().tolist() == [0.5, 0.5]


def test_advice_fits_the_case(on):
    with pytest.warns(RuntimeWarning, match=r"derivative of sqrt\(0\).*start from other parameters"):
        run_epochs(downhill.SGD(T.sqrt(param(0))), 2, **on)
    with pytest.raises(ValueError, match=r"log\(-2\) gives nan; check the starting parameters"):
        run_epochs(downhill.SGD(T.log(param(-2))), 2, **on)
