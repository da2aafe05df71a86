"""What ``fit`` does with the native search: repeated fits, many starts and the bootstrap."""

import dataclasses

import numpy as np
import pytest
import scipy.stats

import downhill
from downhill.fitting import fit as fit_module
from downhill.fitting import native, search
from downhill.symbolic import shared
from downhill.symbolic import tensor as T

TIMES = np.linspace(0, 5, 30)
GENERAL = {"max_updates": 10**6}  # It keeps a fit to the general solvers.


def seen(seed):
    return 2.5 * np.exp(-1.3 * TIMES) + 0.5 + 0.1 * np.random.default_rng(seed).normal(size=30)


class Decay:
    def __init__(self):
        self.b, t, y = shared(np.ones(3), name="b"), T.dvector("t"), T.dvector("y")
        self.curve = self.b[0] * T.exp(-self.b[1] * t) + self.b[2]
        self.loss = ((1 + t) * (self.curve - y) ** 2).mean()

    def fit(self, y, start=(1, 1, 1), times=TIMES, **options):
        self.b.set_value(np.array(start, float))
        return downhill.fit(self.loss, [times, y], **options)


@pytest.fixture(scope="module")
def warm():
    model = Decay()
    for seed in range(native.FITS_BEFORE_COMPILING + 1):
        model.fit(seen(seed))
    return model


def assert_same(first, second):
    for field in dataclasses.fields(first):
        ours, theirs = getattr(first, field.name), getattr(second, field.name)
        if field.name in ("params", "stderr"):
            np.testing.assert_allclose(ours["b"], theirs["b"], rtol=1e-9)
        elif field.name in ("covariance", "loss", "aic", "bic"):
            np.testing.assert_allclose(ours, theirs, rtol=1e-8)
        elif not field.name.startswith("_"):
            assert ours == theirs, field.name
    np.testing.assert_allclose(first.intervals["b"], second.intervals["b"], rtol=1e-9)


def test_the_shortest_way_gives_all_that_the_fitter_does(warm, monkeypatch):
    expected = [warm.fit(seen(seed), level=0.9, **GENERAL) for seed in range(5)]
    monkeypatch.setattr(fit_module, "Fitter", None)
    found = [warm.fit(np.repeat(seen(seed), 2)[::2], level=0.9) for seed in range(5)]
    for pair in zip(found, expected):
        assert_same(*pair)
    np.testing.assert_allclose(*(each[0].derive(warm.curve, TIMES) for each in (found, expected)), rtol=1e-8)
    np.testing.assert_array_equal(warm.b.get_value(), found[-1].params["b"])
    assert not np.shares_memory(warm.b.get_value(borrow=True), found[-1].params["b"])


def test_the_shortest_way_sees_new_values_of_what_is_not_fitted(monkeypatch):
    slope, offset, y = shared(0.0, name="slope"), shared(0.0, name="offset"), T.dvector("y")
    loss = ((slope * TIMES + offset - y) ** 2).sum()
    for seed in range(native.FITS_BEFORE_COMPILING + 1):
        downhill.fit(loss, seen(seed), params=[slope])
    assert list(downhill.fit(loss, seen(0)).params) == ["slope", "offset"]
    monkeypatch.setattr(fit_module, "Fitter", None)
    offset.set_value(3.0)
    found = downhill.fit(loss, seen(0), params=[slope])
    assert found.params == {"slope": pytest.approx((seen(0) - 3) @ TIMES / (TIMES @ TIMES), rel=1e-12)}


def test_other_lengths_and_bounds_take_the_native_search_too(warm, monkeypatch):
    options = {"times": TIMES[:17], "bounds": {"b": (0, 2)}}
    expected = warm.fit(seen(0)[:17], **options, **GENERAL)
    monkeypatch.setattr(search.Search, "_from", None)
    assert_same(warm.fit(seen(0)[:17], **options), expected)


def test_bad_data_is_left_to_the_general_solver_and_spoils_no_later_fit(warm):
    expected = warm.fit(seen(0))
    with pytest.raises(ValueError, match="at the start"):
        warm.fit(seen(0) * np.nan)
    assert warm.fit(np.eye(1, 30, 29)[0] * 1e3).reasons
    np.testing.assert_allclose(downhill.fit(warm.loss, [TIMES, seen(0)]).params["b"], expected.params["b"], rtol=1e-8)


def test_many_starts_find_the_lowest_minimum(monkeypatch):
    w, t, y = shared(1.0, name="w"), T.dvector("t"), T.dvector("y")
    loss, data = ((T.sin(w * t) - y) ** 2).sum(), [TIMES, np.sin(7.3 * TIMES) + seen(0) / 50]
    expected = downhill.fit(loss, data, starts=40, bounds={w: (0, 12)}, **GENERAL)
    w.set_value(1.0)
    searched, general = [], search.Search._from
    monkeypatch.setattr(search.Search, "_from", lambda self, start: searched.append(start) or general(self, start))
    found = downhill.fit(loss, data, starts=40, bounds={w: (0, 12)})
    assert found.params["w"] == pytest.approx(7.3, abs=0.01) and len(searched) < 10
    assert (found.loss, found.starts_at_minimum) == (pytest.approx(expected.loss), expected.starts_at_minimum)


def test_the_bootstrap_of_a_mean_has_the_percentiles_of_resampled_means():
    values, mean, y = np.random.default_rng(0).exponential(size=40), shared(0.0, name="mean"), T.dvector("y")
    loss = ((y - mean) ** 2).sum()
    found = downhill.fit(loss, values, intervals="bootstrap", level=0.9)
    means = np.random.default_rng(1).choice(values, (200_000, 40)).mean(axis=1)
    tail = scipy.stats.norm.cdf(scipy.stats.t.ppf(0.05, 39) * (40 / 39) ** 0.5)
    np.testing.assert_allclose(
        found.intervals["mean"], np.quantile(means, [tail, 1 - tail]), atol=found.stderr["mean"] / 8
    )
    assert mean.get_value() == pytest.approx(values.mean())
    clusters = np.tile(np.arange(40), 3)
    repeated = downhill.fit(loss, np.tile(values, 3), intervals="bootstrap", level=0.9, clusters=clusters)
    np.testing.assert_allclose(repeated.intervals["mean"], found.intervals["mean"], rtol=1e-9)


def test_the_bootstrap_refuses_rows_that_cannot_be_drawn_again():
    a, y = shared(0.5, name="a"), T.dvector("y")
    with pytest.raises(ValueError, match="cannot draw the rows"):
        downhill.fit(((y[1:] - a * y[:-1]) ** 2).sum(), seen(0), intervals="bootstrap")
    with pytest.raises(ValueError, match="cannot draw the rows"):
        downhill.fit(((y - a * TIMES) ** 2).sum(), seen(0), intervals="bootstrap")
