"""``backoff=``: a run that meets a value that is not finite, or diverges, goes on from its best with shorter steps."""

import numpy as np
import pytest
from support import NATIVE, param, run_epochs

import downhill
from downhill.symbolic import tensor as T

DRAWS = (np.arange(640) % 100 != 0).astype("float64")


def coin():
    """Its minimum is just inside its domain."""
    chance, heads = param(0.5, "chance"), T.dvector("heads")
    return chance, -(heads * T.log(chance) + (1 - heads) * T.log(1 - chance)).mean()


def test_a_run_goes_on_to_the_minimum(on):
    chance, loss = coin()
    options = {"learning_rate": 0.1, "max_updates": 60, "validate_every": 1, "patience": 60, "rng": 0, **on}
    with pytest.warns(RuntimeWarning, match="not finite"):
        downhill.minimize(loss, DRAWS, algo="adam", **options)
    chance.set_value(0.5)
    downhill.minimize(loss, DRAWS, algo="adam", backoff=0.25, **options)
    assert chance.get_value() == pytest.approx(DRAWS.mean(), abs=1e-3)


def test_a_run_that_diverges_goes_on_too(on):
    w = param(1.0)
    optimizer = downhill.SGD(w * w)
    optimizer.minimize(max_updates=4, learning_rate=2, backoff=0.125, validate_every=2, **on)
    assert optimizer.history.valid["loss"].tolist() == [1, 3.0**4, 0.5**4]


@pytest.mark.parametrize("algo", ["adam", "nag", "muon", "prodigy", "schedule_free", "soap", "adadelta"])
def test_the_rule_starts_afresh(algo, on):
    """From there on, it is a new run from the best. A factor of almost one leaves the steps as they were."""
    w, jolt = param([1.0, -2.0]), T.dvector("jolt")
    loss, seen = (w * w).sum() + jolt.mean() * w.sum(), []
    options = {"learning_rate": 0.1, "validate_every": 4, "keep": "last", "backoff": 1 - 1e-12, **on}
    options |= {"prodigy_start": 1} if algo == "prodigy" else {}

    def throw_off(optimizer):
        seen.append(w.get_value())
        if optimizer.epoch == 3:
            w.set_value(np.array([1e3, 1e3]))

    optimizer = downhill.build(algo, loss, params=[w])
    optimizer.minimize(np.zeros(1), None, 9, callback=throw_off, **options)
    np.testing.assert_allclose(seen[4:7], seen[:3], rtol=1e-9)


def test_a_schedule_goes_on():
    w = param(1.0)
    optimizer = downhill.SGD(w * w)
    optimizer.minimize(max_updates=3, learning_rate=lambda t: 2 + 0.5 * t, backoff=0.1, validate_every=2, **NATIVE)
    assert w.get_value() == pytest.approx(1 - 2 * 3 * 0.1)


def test_overfitting_is_not_taken_for_divergence():
    w, y, ends = param(0.0), T.dvector("y"), []
    for backoff in (0, 0.25):
        w.set_value(0.0)
        options = {"learning_rate": 0.3, "validate_every": 2, "keep": "last", "backoff": backoff, **NATIVE}
        downhill.SGD(((w - y) ** 2).mean()).minimize(np.ones(4), -np.ones(4), 6, **options)
        ends.append(w.get_value())
    assert ends[0] == ends[1] > 0.9


def test_auto_backs_off():
    chance, loss = coin()
    downhill.minimize(loss, DRAWS, batch_size=32, rng=0, **NATIVE)
    assert chance.get_value() == pytest.approx(DRAWS.mean(), abs=1e-3)


def test_steps_shrink_by_the_factor_and_a_new_run_has_them_whole():
    w = param(1.0)
    optimizer = downhill.SGD(w + 0 * T.log(w) + 1e-300 * T.sqrt(w))
    for _ in range(2):
        w.set_value(1.0)
        optimizer.minimize(max_updates=4, learning_rate=0.75, backoff=0.125, validate_every=1, **NATIVE)
        falls = 0.25 - optimizer.history.valid["loss"][optimizer.history.valid["loss"] < 0.25]
        assert falls[0] == pytest.approx(0.75 * 0.125)


@pytest.mark.parametrize("has_file", [False, True])
def test_a_resumed_run_keeps_its_shorter_steps(has_file, tmp_path):
    ends = []
    for stops in ([30], [15, 30]):
        _, loss = coin()
        optimizer, checkpoint = downhill.Adam(loss), tmp_path / str(stops) if has_file else None
        for epochs in stops:
            options = {"learning_rate": 0.1, "backoff": 0.25, "validate_every": 1, "patience": 60, "rng": 0}
            optimizer.minimize(DRAWS, None, epochs, checkpoint=checkpoint, resume=True, **options, **NATIVE)
        ends.append(optimizer.history.train["loss"][-1])
    assert ends[0] == ends[1]


@pytest.mark.parametrize("shuffle_rows", [False, True])
def test_the_batches_after_a_fault_do_not_depend_on_how_many_were_taken_ahead(shuffle_rows):
    ends, options = [], {"learning_rate": 0.01, "backoff": 0.5, "max_updates": 30, "patience": 30, "rng": 0, **NATIVE}
    for stride in ("minimize", "iterate_batches"):
        chance, loss = coin()
        list(getattr(downhill.Adam(loss), stride)(DRAWS, shuffle_rows=shuffle_rows, keep="last", **options))
        ends.append(chance.get_value())
    assert ends[0] == ends[1]


def test_it_gives_up_where_short_steps_fail_too():
    w = param(1e-9)
    with pytest.warns(RuntimeWarning, match="not finite"):
        downhill.minimize(w + 1e-300 * T.sqrt(w), algo="sgd", learning_rate=1, backoff=0.1, **NATIVE)
    assert w.get_value() >= 0


def test_data_that_is_not_finite_is_reported_at_once():
    _, loss = coin()
    optimizer = downhill.Adam(loss)
    with pytest.warns(RuntimeWarning, match="'heads' is NaN"):
        run_epochs(optimizer, 3, np.r_[DRAWS, np.nan], DRAWS, backoff=0.25, **NATIVE)
    assert optimizer.epoch <= 1


def test_a_factor_that_does_not_shorten_is_refused():
    with pytest.raises(ValueError, match="backoff must be a factor below 1"):
        downhill.minimize(coin()[1], DRAWS, algo="adam", backoff=4)
