"""Ops whose declared types or shapes are unusual or untrue, and subclasses that compute something else."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from matrices import N, S, qr
from support import NAME, only_pytensor, param

import downhill
from downhill.symbolic import scan, softmax
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module
from downhill.symbolic.ops import OpFromGraph

RNG = np.random.default_rng(0)
TALL, V, W = RNG.normal(size=(5, 3)), RNG.normal(size=3), RNG.normal(size=5)
WHOLE, PICKS = np.array([[2, 1, 0], [1, 3, 1], [0, 1, 4]]), np.array([1, 0, 1])


def computed(build, *values):
    inputs = [T.TensorType(each.dtype.name, (None,) * each.ndim)() for each in map(np.asarray, values)]
    return downhill.function(inputs, build(*inputs), verbose=0)(*values)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def after_one_step(loss, w, on):
    downhill.SGD(loss, params=[w]).minimize(learning_rate=0.125, max_updates=1, **on)
    return w.get_value()


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("name", ["sum", "prod"])
def test_a_scalar_is_its_own_reduction(name, axis, on):
    assert computed(lambda x: [getattr(x, name)(axis=axis), (x > 0).all(axis=axis)], 1.5) == [1.5, True]
    w = param(2.0)
    assert after_one_step(getattr(w**2, name)(axis=axis), w, on) == 1.5


@only_pytensor
def test_a_conditional_autoregression():
    pm = pytest.importorskip("pymc")
    neighbours = np.eye(3, k=1) + np.eye(3, k=-1)
    found = computed(lambda x: pm.logp(pm.CAR.dist(np.zeros(3), neighbours, 0.5, 2.0), x), V)
    degrees = np.diag(neighbours.sum(0))
    precision = 2 * (degrees - neighbours / 2)
    expected = np.log(np.linalg.det(precision) / np.linalg.det(degrees)) - V @ precision @ V
    np.testing.assert_allclose(found, expected / 2)


def test_choices_from_a_list():
    found = computed(lambda i, v: [T.choose(i, [v, -v]), T.choose(i[0], [v, 2 * v]) + 1], PICKS, V)
    assert_same(found, [np.choose(PICKS, [V, -V]), 2 * V + 1])


def test_solutions_that_are_declared_to_be_matrices():
    def build(a, b):
        x, residual, rank, _ = N.lstsq(a, b, -1)
        return [x, residual, rank, x.sum(), x[1], T.dot(a, x), N.tensorsolve(a[:3], b[:3])]

    x, residual, rank, _ = np.linalg.lstsq(TALL, W, -1)
    expected = [x, residual, rank, x.sum(), x[1], TALL @ x, np.linalg.solve(TALL[:3], W[:3])]
    assert_same(computed(build, TALL, W), expected)


@only_pytensor
@pytest.mark.parametrize("a", [TALL, TALL.T], ids=["tall", "wide"])
def test_factors_of_a_matrix_that_is_not_square(a):
    for options in ({}, {"permute_l": True}, {"p_indices": True}):
        assert_same(computed(lambda a: list(S.lu(a, **options)), a), scipy.linalg.lu(a, **options))  # noqa: B023
    assert_same(computed(lambda a: list(S.lu_factor(a)), a), scipy.linalg.lu_factor(a))
    (packed, factors), r = scipy.linalg.qr(a, mode="raw")
    assert_same(computed(lambda a: list(qr(a, mode="raw")), a), [packed, factors, r])


def test_functions_of_integers_are_not_rounded():
    found = computed(lambda a: [S.expm(a), softmax(a, 1), S.eigvalsh(a, a + a.T * a)], WHOLE)
    expected = scipy.linalg.expm(WHOLE), scipy.special.softmax(WHOLE, 1), scipy.linalg.eigvalsh(WHOLE, WHOLE + WHOLE**2)
    assert_same(found, expected)


@pytest.mark.skipif(NAME != "aesara", reason="PyTensor refuses it")
def test_a_mask_without_axes():
    assert_same(computed(lambda v, x: [v[x > 0], v[x < 0]], V, 1.0), [V[None], V[None][:0]])


@only_pytensor
def test_named_axes_in_a_function():
    xarray, X = pytest.importorskip("xarray"), module("xtensor")
    a, weights = (
        X.xtensor("a", dims=("row", "column"), dtype="float64"),
        module("xtensor.type").xtensor_shared(W, dims=("row",)),
    )
    outputs = [(a * weights).sum("row"), a.isel(row=1, column=slice(1, None)).values, a.rename(row="other").T]
    function = downhill.function([a], outputs, updates={weights: weights + a.mean("column")}, verbose=0)
    assert_same(function(xarray.DataArray(TALL.T, dims=("column", "row"))), [W @ TALL, TALL[1, 1:], TALL.T])
    np.testing.assert_allclose(weights.get_value(), W + TALL.mean(1))
    assert "call_python" not in function.explain()


@only_pytensor
def test_named_axes_in_a_loss_and_in_its_loop(on):
    named, w = module("xtensor").as_xtensor, param(V)

    def square(row, y, w):
        return ((named(row, dims=("column",)) * named(w, dims=("column",))).sum("column") - y).values ** 2

    inside = scan(square, [T.as_tensor(TALL), T.as_tensor(W)], non_sequences=[w])[0].mean()
    outside = (
        (named(TALL, dims=("row", "column")).dot(named(w, dims=("column",))) - named(W, dims=("row",))) ** 2
    ).mean()
    expected = V - 0.125 * 2 * (TALL @ V - W) @ TALL / 5
    np.testing.assert_allclose(after_one_step((inside + outside.values) / 2, w, on), expected)


@only_pytensor
def test_a_loss_may_have_named_axes_but_a_parameter_not():
    w, named = param(V, "w"), module("xtensor.type").xtensor_shared(V, dims=("column",), name="named")
    loss = ((module("xtensor").as_xtensor(w, dims=("column",)) - 2 * named) ** 2).sum()
    np.testing.assert_allclose(downhill.fit(loss, params=[w]).params["w"], 2 * V)
    with pytest.raises(TypeError, match="named has named axes"):
        downhill.fit(loss)


class Rounded(OpFromGraph):
    """Its graph gives the gradient, and its own code the value."""

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.round(2 * inputs[0])


class Renamed(OpFromGraph):
    pass


def doubling(kind):
    x = T.dvector()
    return kind([x], [2 * x])


def test_a_subclass_with_its_own_perform_is_not_inlined():
    def build(v, rows):
        return [doubling(Rounded)(v), doubling(Renamed)(v), scan(doubling(Rounded), [rows])[0]]

    assert_same(computed(build, V, TALL), [np.round(2 * V), 2 * V, np.round(2 * TALL)])


def test_a_subclass_with_its_own_perform_is_not_inlined_in_a_loss(on):
    w = param([1.0, 2.0, 3.0])
    loss = (doubling(Rounded)(param([1.2, -2.1, 3.9])) * w).sum()
    if on["engine"] == "jax":
        with pytest.raises(ValueError, match="Rounded"):
            after_one_step(loss, w, on)
    else:
        np.testing.assert_allclose(after_one_step(loss, w, on), [0.75, 2.5, 2])
