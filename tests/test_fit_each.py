"""Many fits in one call, each of which is the one that ``fit`` makes of its data alone."""

import pickle
import threading
import warnings

import numpy as np
import pytest
import scipy.optimize

import downhill
from downhill.fitting.many import block_fitter, scheduling, stacks
from downhill.symbolic import scan, shared
from downhill.symbolic import tensor as T

TIMES = np.linspace(0, 5, 24)
CLEAN = 2.5 * np.exp(-1.3 * TIMES) + 0.5


class Decay:
    def __init__(self, kind="squares", dtype="float64"):
        self.params = a, k, c = [shared(np.array(1, dtype), name=name) for name in "akc"]
        t, y = T.vector("t", dtype=dtype), T.vector("y", dtype=dtype)
        curve = a * T.exp(-k * t) + c
        self.loss = ((curve - y) ** 2).sum() if kind == "squares" else (20 * curve - y * T.log(20 * curve)).mean()


@pytest.fixture(scope="module")
def squares():
    return Decay()


@pytest.fixture(scope="module")
def poisson():
    return Decay("counts")


def noisy(*shape, seed=0):
    return CLEAN + 0.1 * np.random.default_rng(seed).normal(size=(*shape, len(TIMES)))


def alone(model, data, **options):
    """With an option that keeps ``fit`` to its general solvers."""
    values = [each.get_value() for each in model.params]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = downhill.fit(model.loss, data, max_updates=10**6, **options)
    for param, value in zip(model.params, values):
        param.set_value(value)
    return found


def assert_same(fits, index, one, tolerance=1e-5):
    assert fits.stop_reason[index] == one.stop_reason
    assert fits.assumption[index] in one.assumption
    np.testing.assert_allclose(fits.loss[index], one.loss, rtol=tolerance)
    for name, values in one.params.items():
        np.testing.assert_allclose(fits.params[name][index], values, rtol=tolerance, atol=tolerance / 100)
        np.testing.assert_allclose(fits.stderr[name][index], one.stderr[name], rtol=10 * tolerance)
        if not values.ndim:
            assert fits.reasons[name][index] == one.reasons.get(name, "")


@pytest.fixture
def all_native(monkeypatch):
    monkeypatch.setattr(block_fitter, "Fitter", None)


def test_estimates_and_errors_are_those_of_curve_fit(squares, all_native):
    ys = noisy(3, 7)
    fits = downhill.fit_each(squares.loss, [TIMES, ys])
    assert fits.shape == fits.loss.shape == (3, 7) and fits.converged.all()
    for index in np.ndindex(3, 7):
        values, matrix = scipy.optimize.curve_fit(
            lambda t, a, k, c: a * np.exp(-k * t) + c, TIMES, ys[index], xtol=1e-14, ftol=1e-14
        )
        np.testing.assert_allclose([fits.params[name][index] for name in "akc"], values, rtol=1e-6)
        np.testing.assert_allclose([fits.stderr[name][index] for name in "akc"], matrix.diagonal() ** 0.5, rtol=1e-5)
    assert [each.get_value() for each in squares.params] == [1, 1, 1]


def test_leading_axes_of_data_and_starts_broadcast(squares, all_native, monkeypatch):
    monkeypatch.setattr(stacks, "_MOST_FITS", 3)
    ys, units = noisy(5), np.array([1.0, 1e3, 1e-6])
    fits = downhill.fit_each(squares.loss, [TIMES * units[:, None, None], ys], starts={"k": 1 / units[:, None]})
    plain = downhill.fit_each(squares.loss, {"y": ys, "t": TIMES})
    np.testing.assert_allclose(fits.params["k"], plain.params["k"] / units[:, None], rtol=1e-7)
    np.testing.assert_allclose(fits.stderr["k"], plain.stderr["k"] / units[:, None], rtol=1e-6)


def test_a_result_depends_on_no_neighbour_order_or_thread(squares, monkeypatch):
    rng, ys = np.random.default_rng(1), noisy(300)
    ys[::5], ys[3], ys[4, 2], ys[6, 0], ys[7] = rng.normal(size=(60, 24)), np.nan, np.nan, np.inf, 0
    whole, order = downhill.fit_each(squares.loss, [TIMES, ys], threads=1).to_frame(), rng.permutation(300)[:211]
    monkeypatch.setattr(stacks, "_MOST_FITS", 37)
    part = downhill.fit_each(squares.loss, [TIMES, ys[order]], threads=3).to_frame()
    assert part.equals(whole.iloc[order].reset_index(drop=True))
    assert list(whole.stop_reason[[3, 4, 6]]) == ["no complete rows", "converged", "not finite at the start"]


def test_noise_gets_the_numbers_of_fit_or_none(squares):
    ys = np.random.default_rng(2).normal(size=(10, 24))
    fits, thorough = (downhill.fit_each(squares.loss, [TIMES, ys], thorough=each) for each in (False, True))
    assert set(fits.stop_reason) == {"converged", "undetermined"}
    for index, y in enumerate(ys):
        assert_same(thorough, index, one := alone(squares, [TIMES, y]), 1e-4)
        if fits.converged[index]:
            assert_same(fits, index, one, 1e-4)
    assert np.isnan(fits.to_frame()[~fits.converged].iloc[:, :7]).all(axis=None)


def test_a_poor_start_is_no_reason_to_give_up(squares):
    rates, best = [1e-3, 0.03, 15, 40, -0.2], alone(squares, [TIMES, y := noisy(1)[0]]).params["k"]
    fits = downhill.fit_each(squares.loss, [TIMES, y[None]], starts={"k": rates, "a": [[0], [100]]})
    np.testing.assert_allclose(fits.params["k"][:, :4], best, rtol=1e-6)
    assert list(fits.stop_reason[:, 4]) == ["undetermined"] * 2
    assert alone(squares, [TIMES, y], starts=[{"k": -0.2, "a": 100}]).reasons


def test_zero_times_infinity_in_a_slope_stops_no_fit(all_native):
    model, dose, y = Decay(), T.dvector("dose"), T.dvector("y")
    a, k, c = model.params
    model.loss = ((a * T.sqrt(k * dose) / (1 + T.sqrt(k * dose)) + c - y) ** 2).sum()
    doses = np.stack([TIMES, TIMES + 0.1, TIMES])
    ys = 2 * doses**0.5 / (1 + doses**0.5) + (noisy(3) - CLEAN) / 5
    fits = downhill.fit_each(model.loss, [doses, ys], inputs=[dose, y])
    assert fits.converged.all()
    for index in range(3):
        assert_same(fits, index, alone(model, [doses[index], ys[index]], inputs=[dose, y]))


def test_the_logarithm_of_a_rate_that_underflows_stops_no_fit(all_native):
    model, t, y = Decay(), T.dvector("t"), T.dvector("y")
    a, k, _ = model.params
    rate = a * 200 * T.exp(-k * t) + 30 * T.exp(-2 * k * t)
    model.loss = (rate - y * T.log(rate)).sum()
    times = np.stack([TIMES, np.append(TIMES[:-1], 2000)])
    counts = np.random.default_rng(0).poisson(200 * np.exp(-times) + 30 * np.exp(-2 * times)).astype(float)
    fits, model.params = downhill.fit_each(model.loss, [times, counts], inputs=[t, y]), [a, k]
    assert fits.converged.all()
    for index in range(2):
        assert_same(fits, index, alone(model, [times[index], counts[index]], inputs=[t, y]))


def test_rows_with_nan_are_left_out(squares):
    times, ys = TIMES.copy(), noisy(6)
    times[5], ys[1, [0, 9]], ys[2, [3, 4]], ys[3, 2:] = np.nan, np.nan, np.nan, np.nan
    fits = downhill.fit_each(squares.loss, [times, np.ma.masked_invalid(ys)])
    for index, y in enumerate(ys):
        kept = ~np.isnan(times + y)
        assert_same(fits, index, alone(squares, [times[kept], y[kept]]))


def test_groups_of_any_lengths(squares, all_native):
    pandas, rng = pytest.importorskip("pandas"), np.random.default_rng(3)
    table = pandas.DataFrame({"t": np.tile(TIMES, 5), "y": noisy(5).ravel(), "well": np.repeat(list("edcba"), 24)})
    table = table.iloc[rng.permutation(120)[:100]]
    fits = downhill.fit_each(squares.loss, table, groups="well")
    assert list(fits.to_frame().index) == list(fits.groups) == list("abcde")
    for index, (_, rows) in enumerate(table.groupby("well")):
        assert_same(fits, index, alone(squares, [rows.t, rows.y]))


def test_bounds(squares, all_native):
    ys, bounds = noisy(12), {"a": (0, 2.5), "c": (0.5, None)}
    fits = downhill.fit_each(squares.loss, [TIMES, ys], bounds=bounds)
    assert set(fits.reasons["a"]) == {"", "it rests on a bound"}
    for index, y in enumerate(ys):
        assert_same(fits, index, alone(squares, [TIMES, y], bounds=bounds))


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"bounds": {"c": (0.5, 1)}}], ids=str)
def test_a_likelihood_has_the_rule_for_errors_of_fit(poisson, all_native, options):
    rng = np.random.default_rng(4)
    ys = rng.poisson(20 * CLEAN * np.r_[np.ones((6, 24)), rng.gamma(4, 1 / 4, (6, 24))]).astype(float)
    fits = downhill.fit_each(poisson.loss, [TIMES, ys], **options)
    assert set(fits.assumption) == {"sandwich", "sandwich" if "robust" in options else "likelihood"}
    for index, y in enumerate(ys):
        assert_same(fits, index, alone(poisson, [TIMES, y], **options))


def test_a_declared_likelihood_is_checked(poisson, all_native):
    ys = 9.0 * np.random.default_rng(5).poisson(20 * CLEAN / 9, (9, 24))
    with pytest.warns(UserWarning, match="of 9 fits the data contradict"):
        fits = downhill.fit_each(poisson.loss, [TIMES, ys], likelihood=True)
    assert_same(fits, 0, alone(poisson, [TIMES, ys[0]], likelihood=True))


def test_the_sandwich_of_squares(squares, all_native):
    fits = downhill.fit_each(squares.loss, [TIMES, ys := noisy(3)], robust=True)
    assert_same(fits, 2, alone(squares, [TIMES, ys[2]], robust=True))


@pytest.mark.parametrize("kind", ["small units", "squares of powers"])
def test_a_loss_that_shows_no_scatter_is_not_taken_for_noise(kind):
    model, (t, y) = Decay(), T.dvectors("t", "y")
    (a, k, c), ys = model.params, noisy(4)
    misfit = a * T.exp(-k * t) + c - y
    model.loss = 1e-9 * T.sqrt(0.01 + misfit**2).sum() if kind == "small units" else (misfit**4).sum()
    fits = downhill.fit_each(model.loss, [TIMES, ys], starts={"k": 8})
    for index, each in enumerate(ys):
        assert_same(fits, index, alone(model, [TIMES, each], starts=[{"k": 8}]), 1e-4)


def test_float32(squares, all_native):
    single, double = (downhill.fit_each(each.loss, [TIMES, noisy(200)]) for each in (Decay(dtype="float32"), squares))
    for name in "akc":
        assert (abs(single.params[name] - double.params[name]) < 1e-3 * double.stderr[name]).all()
        np.testing.assert_allclose(single.stderr[name], double.stderr[name], rtol=1e-3)


def test_a_likelihood_in_float32(all_native):
    counts, rate, y = np.random.default_rng(8).poisson(30, (50, 200)), shared(np.float32(1), name="rate"), T.fvector()
    fits = downhill.fit_each((rate - y * T.log(rate)).sum(), counts, likelihood=True)
    np.testing.assert_allclose(fits.params["rate"], counts.mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(fits.stderr["rate"], np.sqrt(counts.mean(axis=1) / 200), rtol=1e-4)


def test_a_loop_in_the_loss_and_parameters_in_an_array(squares, all_native):
    b, y = shared(np.array([1.0, 0.5, 1.0]), name="b"), T.dvector("y")
    states = scan(lambda state, b: state * b[1], [], [b[0]], [b], n_steps=y.shape[0])[0]
    fits = downhill.fit_each(((states / b[1] + b[2] - y) ** 2).sum(), noisy(20))
    plain = downhill.fit_each(squares.loss, [TIMES, noisy(20)])
    np.testing.assert_allclose(fits.params["b"][:, 1], np.exp(-plain.params["k"] * TIMES[1]), rtol=1e-7)
    np.testing.assert_allclose(fits.stderr["b"][:, 2], plain.stderr["c"], rtol=1e-6)
    assert list(fits.to_frame())[2:4] == ["b[2]", "b[0]_stderr"]


def test_a_check_that_fails_stops_only_its_own_fit():
    rng, means, labels, y = np.random.default_rng(6), shared(np.zeros(2), name="means"), T.lvector("i"), T.dvector("y")
    chosen, ys = np.tile([0, 1], (40, 4)), rng.normal(size=(40, 8))
    chosen[[5, 39], 0] = 7
    fits = downhill.fit_each(((means[labels] - y) ** 2).sum(), [chosen, ys])
    assert [each[:7] for each in fits.stop_reason[~fits.converged]] == ["failed:"] * 2
    np.testing.assert_allclose(fits.params["means"][fits.converged], ys.reshape(40, 4, 2).mean(1)[fits.converged])


def test_what_the_native_search_leaves_is_fitted_all_the_same():
    ys, a, b, y = (
        np.random.default_rng(7).normal(3, 1, (3, 9)),
        shared(1.0, name="a"),
        shared(2.0, name="b"),
        T.dvector(),
    )
    np.testing.assert_allclose(downhill.fit_each(abs(y - a).sum(), ys).params["a"], np.median(ys, axis=1))
    fits = downhill.fit_each(((y - a * b) ** 2).sum(), ys)
    np.testing.assert_allclose(fits.params["a"] * fits.params["b"], ys.mean(axis=1))
    assert set(fits.reasons["a"]) == {"the data cannot identify it"} and (a.get_value(), b.get_value()) == (1, 2)


def test_xarray_and_dask(squares):
    xarray, lazy = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
    ys = noisy(4, 5)
    ys[1, 1] = np.inf
    plain = downhill.fit_each(squares.loss, [TIMES, ys])
    coords = {"time": TIMES, "row": list("wxyz")}
    images = xarray.DataArray(lazy.from_array(np.moveaxis(ys, 2, 0), (10, 3, 2)), coords, ["time", "row", "column"])
    fits = pickle.loads(pickle.dumps(downhill.fit_each(squares.loss, [images.time, images])))
    assert fits.params["k"].dims == ("row", "column") and fits.to_frame().index[7] == ("x", 2)
    np.testing.assert_array_equal(fits.stderr["k"].sel(row="x"), plain.stderr["k"][1])
    np.testing.assert_array_equal(fits.stop_reason, plain.stop_reason)
    assert "19 converged" in repr(fits)


class Stored:
    def __init__(self, array, on_read):
        self.array, self.shape, self.on_read = array, array.shape, on_read

    def __getitem__(self, index):
        self.on_read(self.array[index].size)
        return self.array[index]


def test_stored_data_is_read_in_blocks_with_progress(squares, monkeypatch, capsys):
    monkeypatch.setattr(stacks, "BLOCK_ELEMENTS", 24 * 50)
    monkeypatch.setattr(scheduling, "PATIENCE_SECONDS", 0)
    sizes = []
    assert downhill.fit_each(squares.loss, [TIMES, Stored(noisy(3, 70), sizes.append)]).converged.all()
    assert max(sizes) == 24 * 50 and sum(sizes) == 24 * 210
    assert "50 of 210 fits" in capsys.readouterr().out


def test_ctrl_c_leaves_the_rest_unread_and_the_parameters_as_they_were(squares, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(stacks, "_MOST_FITS", 10)
    monkeypatch.setattr(block_fitter.Fitter, "_errors", interrupt)
    sizes, ys = [], np.random.default_rng(2).normal(size=(1000, 24))
    with pytest.raises(KeyboardInterrupt):
        downhill.fit_each(squares.loss, [TIMES, Stored(ys, sizes.append)], thorough=True, threads=2)
    for thread in threading.enumerate():
        if thread.name.startswith("downhill_"):
            thread.join()
    assert len(sizes) <= 5 and [each.get_value() for each in squares.params] == [1, 1, 1]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([TIMES, CLEAN], {}, r"an axis more .* 't' \(24,\), 'y' \(24,\)"),
        ([noisy(2), noisy(3)], {}, r"do not broadcast.* 't' \(2, 24\), 'y' \(3, 24\)"),
        ([TIMES, noisy(3).T], {}, r"does not fit the loss.* 'y' \(24, 3\)"),
        ([TIMES, noisy(3)], {"starts": {"k": [1, 2]}}, r"starts have the leading axes"),
        ([TIMES, noisy(3)], {"starts": {"rate": 1}}, "names 'rate'"),
        ([TIMES, CLEAN], {"groups": [1, 2]}, "a label for each row"),
        ([TIMES, CLEAN], {"groups": [None] + ["a"] * 23}, "no label in row 0"),
    ],
)
def test_bad_input_is_named(squares, data, options, message):
    with pytest.raises(ValueError, match=message):
        downhill.fit_each(squares.loss, data, **options)


def test_no_data_sets_give_no_fits(squares):
    assert downhill.fit_each(squares.loss, [TIMES, noisy(2, 0)]).params["k"].shape == (2, 0)
