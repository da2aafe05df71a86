"""``compile_pymc_model``: the C functions that nutpie calls, and the draws that it makes with them."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats

from downhill import compile_pymc_model
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

pm, nutpie = pytest.importorskip("pymc"), pytest.importorskip("nutpie")

SEEN = np.array([[0.5, 2.0], [1.5, 3.0], [1.0, 4.5]])


def sample(compiled, **options):
    return nutpie.sample(compiled, **{"chains": 3, "cores": 2, "seed": 1, "progress_bar": False} | options)


def c_density(compiled, threads=1):
    """A function from a point to the status, the density and the gradient; and whether it needs no Python."""
    bound = compiled._for_threads(threads)
    function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 5)(bound.compiled_logp_func.address)

    def call(*point):
        arrays = np.array(point, "float64"), np.empty(len(point)), np.empty(())
        status = function(len(point), *(each.ctypes.data for each in (*arrays, bound.user_data)))
        return status, arrays[2].item(), arrays[1]

    return call, bound.compiled_logp_func.is_native


def assert_normal(draws, mean, deviation):
    draws = draws.values.reshape(-1, *np.shape(mean))
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.1 * deviation)
    np.testing.assert_allclose(draws.std(axis=0), deviation, rtol=0.08)


@pytest.fixture(scope="module")
def conjugate():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        mean = pm.Normal("mean", 0, 1, dims="side")
        pm.LogNormal("scale", 0.5, 0.2, dims="side")
        seen = pm.Data("seen", SEEN)
        pm.Deterministic("residuals", seen - mean)
        pm.Normal("y", mean, 1, observed=seen, shape=seen.shape)
    return model, compile_pymc_model(model)


def test_the_posterior_has_its_coordinates_and_deterministics(conjugate):
    posterior = sample(conjugate[1]).posterior
    assert set(posterior.data_vars) == {"mean", "scale", "residuals"}
    assert posterior["scale"].dims == ("chain", "draw", "side") and list(posterior["side"]) == ["left", "right"]
    assert_normal(posterior["mean"], SEEN.sum(axis=0) / 4, 0.5)
    assert_normal(np.log(posterior["scale"]), [0.5, 0.5], 0.2)
    np.testing.assert_array_equal(posterior["residuals"], SEEN - posterior["mean"].values[:, :, None])


def test_the_draws_do_not_depend_on_the_threads(conjugate):
    alone, together = (sample(conjugate[1], draws=50, tune=50, cores=cores).posterior["mean"] for cores in (1, 3))
    np.testing.assert_array_equal(alone, together)


def test_other_data_leave_the_first_model_alone(conjugate):
    model, compiled = conjugate
    before = c_density(compiled)[0](0, 0, 0, 0)[1]
    posterior = sample(compiled.with_data(seen=np.full((8, 2), 9))).posterior
    assert_normal(posterior["mean"], [8, 8], 1 / 3)
    assert posterior["residuals"].shape == (3, 1000, 8, 2)
    assert c_density(compiled)[0](0, 0, 0, 0)[1] == before and (model["seen"].get_value() == SEEN).all()
    with pytest.raises(KeyError, match="'sean' is not the name"):
        compiled.with_data(sean=SEEN)
    with pytest.raises(ValueError, match="the data 'seen'"):
        compiled.with_data(seen=SEEN[0])
    with pytest.raises(ValueError, match="shapes do not fit"):
        compiled.with_data(seen=SEEN.T)


def test_more_threads_than_workspaces_get_their_own_results(conjugate):
    density, is_native = c_density(conjugate[1], 2)
    points = np.random.default_rng(0).normal(size=(4000, 4))
    with ThreadPoolExecutor(4) as pool:
        statuses, values, slopes = zip(*pool.map(lambda point: density(*point), points))
    means, logs, logpdf = points[:, :2], points[:, 2:], scipy.stats.norm.logpdf
    expected = (logpdf(means) + logpdf(logs, 0.5, 0.2) + logpdf(SEEN[:, None], means).sum(axis=0)).sum(axis=1)
    assert is_native and not any(statuses)
    np.testing.assert_allclose(values, expected, rtol=1e-12)
    np.testing.assert_allclose(slopes, np.c_[SEEN.sum(axis=0) - 4 * means, (0.5 - logs) / 0.04], atol=1e-11)


class Halved(module("graph.op").Op):
    """It has only a ``perform``, which refuses large numbers."""

    __props__, itypes, otypes = (), (T.dscalar,), (T.dscalar,)

    def perform(self, node, inputs, outputs):
        if inputs[0] > 50:
            raise ValueError("too large")
        outputs[0][0] = np.asarray(inputs[0] / 2)

    def pullback(self, inputs, outputs, gradients):
        return [gradients[0] / 2]


def test_an_op_that_needs_its_perform():
    with pm.Model() as model:
        x = pm.Flat("x")
        pm.Normal("y", pm.Deterministic("half", Halved()(x)), 1, observed=3.0)
    compiled = compile_pymc_model(model)
    posterior, (density, is_native) = sample(compiled).posterior, c_density(compiled)
    assert_normal(posterior["x"], 6, 2)
    np.testing.assert_array_equal(posterior["half"], posterior["x"] / 2)
    assert not is_native and [density(each)[0] for each in (0, 60, np.nan, -1e300)] == [0, 1, 1, 1]


def test_a_point_without_a_density_is_a_divergence():
    with pm.Model() as model:
        x = pm.Normal("x", initval=2)
        pm.Normal("y", 0, x, observed=1.0)
        pm.Potential("checked", module("raise_op").Assert()(T.sqrt(abs(x - 3)), x < 4))
    compiled = compile_pymc_model(model)
    density, is_native = c_density(compiled)
    assert is_native and [density(each)[0] for each in (-1, 5, 3, np.nan, np.inf, 1)] == [1, 1, 1, 1, 1, 0]
    draws = sample(compiled, draws=100).posterior["x"]
    assert 0 < draws.min() < draws.max() < 4


def test_a_slope_that_is_masked_out_does_not_spoil_the_gradient():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("masked", T.switch(x > 10, T.sqrt(x - 10), 0))
    status, _, gradient = c_density(compile_pymc_model(model))[0](0.5)
    assert (status, gradient.tolist()) == (0, [-0.5])


def test_named_axes():
    dims = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"side": ["left", "right"], "row": range(3)}) as model:
        mean = dims.Normal("mean", 0, 1, dims="side")
        dims.Deterministic("twice", 2 * mean)
        dims.Normal("y", mean, 1, observed=dims.Data("seen", SEEN, dims=("row", "side")))
    posterior = sample(compile_pymc_model(model).with_data(seen=-SEEN)).posterior
    assert posterior["twice"].dims == ("chain", "draw", "side")
    assert_normal(posterior["twice"], -SEEN.sum(axis=0) / 2, 1)


def test_the_options(conjugate):
    options = {"var_names": ["scale"], "initial_points": {"scale": [1, np.e]}, "jitter_rvs": (), "freeze_model": True}
    compiled = compile_pymc_model(conjugate[0], **options)
    assert compiled.shapes == {"mean": (2,), "scale_log__": (2,), "scale": (2,)}
    assert compiled._flat.start(5).tolist() == [0, 0, 0, 1]
    with pytest.raises(ValueError, match=r"var_names has \['y'\]"):
        compile_pymc_model(conjugate[0], var_names=["y"])
    with pm.Model() as model:
        pm.Poisson("count", 2)
    with pytest.raises(ValueError, match="discrete variables"):
        compile_pymc_model(model)
