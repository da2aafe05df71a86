"""The native gamma, beta and Bessel functions and their gradients, against SciPy and 40-digit arithmetic."""

import functools
import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
import scipy.optimize
import scipy.special as sp
import scipy.stats
from support import NATIVE, by_native_engine, only_pytensor, param, values_of

import downhill
from downhill.symbolic import NAME, grad
from downhill.symbolic import tensor as T
from downhill.symbolic.rewrite.workarounds import mend

PI = Decimal("3.141592653589793238462643383279502884197")
BERNOULLI = [(1, 6), (-1, 30), (1, 42), (-1, 30), (5, 66), (-691, 2730), (7, 6), (-3617, 510), (43867, 798)]
EDGES = [0.0, -0.0, -1, -2, -1e9, np.inf, np.nan]


def natively(function, *arrays, gradients=()):
    """The function's values, and then its gradient in each of the numbered arguments."""
    arrays = [each.ravel() for each in np.broadcast_arrays(*arrays)]
    inputs = [T.vector(dtype=each.dtype.name) for each in arrays]
    value = mend(function(*inputs))
    outputs = [value, *(grad(value.sum(), inputs[place]) for place in gradients)]
    return by_native_engine(outputs, dict(zip(inputs, arrays)), [arrays[0].shape] * len(outputs), simplify=False)


def exact_gamma_family(x):
    """gammaln, psi and trigamma, by recurrence up to 80 and Stirling's series from there."""
    with localcontext(prec=40):
        shifted = [Decimal(x) + k for k in range(max(0, 80 - int(x)))]
        z, series = Decimal(x) + len(shifted), [(2 * k + 2, Decimal(a) / b) for k, (a, b) in enumerate(BERNOULLI)]
        log_z, product = z.ln(), math.prod(shifted, start=Decimal(1))
        stirling = (z - Decimal("0.5")) * log_z - z + sum(b / (n * (n - 1) * z ** (n - 1)) for n, b in series)
        return [
            stirling + ((2 * PI).sqrt() / product).ln(),
            log_z - 1 / (2 * z) - sum(b / (n * z**n) for n, b in series) - sum(1 / each for each in shifted),
            1 / z + 1 / (2 * z * z) + sum(b / z ** (n + 1) for n, b in series) + sum(each**-2 for each in shifted),
        ]


@functools.cache
def positive_samples(dtype):
    rng = np.random.default_rng(0)
    near = np.outer([-1, 1], 10 ** rng.uniform(-15 if dtype == "float64" else -6, -1, 60)).ravel()
    parts = [rng.uniform(0, 3, 900), rng.uniform(3, 12, 600), 10 ** rng.uniform(-15, 30, 300), np.arange(2.5, 12, 0.5)]
    x = np.concatenate([*parts, 1 + near, 2 + near, 1.4616321449683623 + near]).astype(dtype)
    return x, [exact_gamma_family(each) for each in x.tolist()]


GAMMA_FAMILY = {"gammaln": sp.gammaln, "psi": sp.psi, "tri_gamma": lambda x: sp.polygamma(1, x)}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("column", "name"), list(enumerate(GAMMA_FAMILY)))
def test_gamma_family_is_within_8_ulp_even_at_its_zeros(column, name, dtype):
    x, exact = positive_samples(dtype)
    (found,) = natively(getattr(T, name), x)
    errors = [float(Decimal(ours) - row[column]) for ours, row in zip(found.tolist(), exact)]
    ulps = abs(np.array(errors) / np.spacing(found))
    assert max(ulps) <= 8, x[np.argmax(ulps)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", GAMMA_FAMILY)
def test_gamma_family_at_poles_and_negative_arguments(name, dtype):
    x = np.concatenate([EDGES, [1, 2, 7.5, -np.inf], np.random.default_rng(0).uniform(-30, 0, 500)]).astype(dtype)
    (found,) = natively(getattr(T, name), x)
    np.testing.assert_allclose(found, GAMMA_FAMILY[name](x.astype("float64")), rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erfcx(dtype):
    rng = np.random.default_rng(0)
    x = np.concatenate([EDGES, [-np.inf], rng.uniform(-6, 30, 5000), 10 ** rng.uniform(-9, 37, 500)]).astype(dtype)
    x = np.where(x < 0, np.floor(x * 1024) / 1024, x)
    (found,) = natively(T.erfcx, x)  # Negative ones have exact squares, as SciPy's rounding of those would show.
    np.testing.assert_allclose(found, sp.erfcx(x.astype("float64")), rtol=8 * np.finfo(dtype).eps)


def slope(function, args, place):
    """Central differences of the sixth order, in steps that suit a shape parameter."""
    step = 0.003 * np.minimum(args[place], 1)

    def at(steps):
        return function(*args[:place], args[place] + steps * step, *args[place + 1 :])

    return (45 * (at(1) - at(-1)) - 9 * (at(2) - at(-2)) + at(3) - at(-3)) / (60 * step)


def gamma_samples():
    """From far in the lower tail to far in the upper."""
    rng = np.random.default_rng(0)
    a, tail = 10 ** rng.uniform(-1, 2.5, 2000), 10 ** rng.uniform(-3, -0.3, 2000)
    a[:100], tail[::3] = np.ceil(a[:100]), tail[::3] ** 3
    return a, np.where(rng.random(2000) < 0.5, sp.gammaincinv(a, tail), sp.gammainccinv(a, tail))


@pytest.mark.parametrize(("name", "sign"), [("gammainc", 1), ("gammaincc", -1)])
def test_incomplete_gamma_with_its_gradients(name, sign):
    a, x = gamma_samples()
    value, in_a, in_x = natively(getattr(T, name), a, x, gradients=[0, 1])
    np.testing.assert_allclose(value, getattr(sp, name)(a, x), rtol=1e-12)
    of_lower = np.where(sp.gammainc(a, x) < 0.5, slope(sp.gammainc, (a, x), 0), -slope(sp.gammaincc, (a, x), 0))
    np.testing.assert_allclose(sign * in_a, of_lower, rtol=1e-9)
    np.testing.assert_allclose(sign * in_x, scipy.stats.gamma.pdf(x, a), rtol=1e-11)


def test_incomplete_beta_with_its_gradients():
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-0.3, 2.3, (2, 2000))
    b[:100] = np.ceil(b[:100])
    tail = 10 ** rng.uniform(-4, -0.3, 2000)
    x = sp.betaincinv(a, b, np.where(rng.random(2000) < 0.5, tail, 1 - tail))
    value, *slopes, in_x = natively(T.betainc, a, b, x, gradients=[0, 1, 2])
    np.testing.assert_allclose(value, sp.betainc(a, b, x), rtol=1e-12)
    for place, found in enumerate(slopes):
        expected = np.where(value < 0.5, slope(sp.betainc, (a, b, x), place), -slope(sp.betaincc, (a, b, x), place))
        np.testing.assert_allclose(found, expected, rtol=1e-8)
    np.testing.assert_allclose(in_x, scipy.stats.beta.pdf(x, a, b), rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "betainc"])
def test_incomplete_functions_at_their_edges(name, dtype):
    shapes, places = [0, -1, 1e-5, 0.5, 3, 1e4, np.inf, np.nan], [0, -1, 1e-30, 0.3, 1, 2, 1e30, np.inf, np.nan]
    args = [each.astype(dtype).ravel() for each in np.meshgrid(*[shapes] * (1 + (name == "betainc")), places)]
    (found,) = natively(getattr(T, name), *args)
    expected = getattr(sp, name)(*(each.astype("float64") for each in args)).astype(dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-12 if dtype == "float64" else 2e-7)


def test_slope_in_the_shape_is_zero_at_the_ends():
    assert natively(T.gammainc, 2.5, np.array([0, np.inf]), gradients=[0])[1].tolist() == [0, 0]


FROM_SCIPY = {
    "betaincinv": 3, "gammainccinv": 2, "gammaincinv": 2, "hyp2f1": 4, "i0": 1, "i1": 1, "iv": 2, "ive": 2, "j0": 1,
    "j1": 1, "jv": 2, "kv": 2, "kve": 2, "owens_t": 2,
}  # fmt: skip


@pytest.mark.parametrize("name", [name for name in FROM_SCIPY if hasattr(T, name)])
def test_functions_of_scipy_with_their_gradient_in_the_last_argument(name):
    args = tuple(np.random.default_rng(0).uniform(0.3, 0.8, (FROM_SCIPY[name], 21)))
    value, found = natively(getattr(T, name), *args, gradients=[len(args) - 1])
    np.testing.assert_allclose(value, getattr(sp, name)(*args), rtol=1e-13)
    np.testing.assert_allclose(found, slope(getattr(sp, name), args, len(args) - 1), rtol=1e-8)


@pytest.mark.parametrize("order", [-1, 0, 1])
def test_bessel_functions_of_small_orders(order):
    name, x = "ive" if NAME == "pytensor" else "iv", np.linspace(-40, 40, 21)
    (found,) = natively(lambda x: getattr(T, name)(order, x), x)
    np.testing.assert_allclose(found, getattr(sp, name)(order, x), rtol=1e-13)


@only_pytensor
def test_hypergeometric_gradient_in_its_parameters():
    args = tuple(np.random.default_rng(0).uniform(0.3, 0.8, (4, 21)))
    for place, found in enumerate(natively(T.hyp2f1, *args, gradients=[0, 1, 2])[1:]):
        np.testing.assert_allclose(found, slope(sp.hyp2f1, args, place), rtol=1e-8)


@pytest.mark.parametrize("batch_size", [0, 37])
def test_censored_gamma_model_is_fitted(batch_size):
    rng = np.random.default_rng(0)
    limits = rng.uniform(1, 9, (370, 3))
    times = np.minimum(rng.gamma(2.5, 2, limits.shape), limits)

    def likelihood(xp, log, logs, t, is_censored):
        shape, z = np.e ** logs[0], t / np.e ** logs[1]
        density = shape * log(z) - z - xp.gammaln(shape) - log(t)
        return -(is_censored * log(xp.gammaincc(shape, z)) + (1 - is_censored) * density).mean()

    logs, data = param([0, 0]), [times, 1.0 * (times == limits)]
    best = scipy.optimize.minimize(lambda logs: likelihood(sp, np.log, logs, *data), [0, 0], tol=1e-7).x
    options = {"algo": "adam", "learning_rate": 0.01, "rng": 0} if batch_size else {"algo": "lbfgs"}
    loss = likelihood(T, T.log, logs, T.dmatrix(), T.dmatrix())
    downhill.minimize(loss, data, batch_size=batch_size, **options, **NATIVE)
    np.testing.assert_allclose(values_of([logs]), best, atol=0.03 if batch_size else 1e-4)


def test_error_of_a_shape_whose_gradient_has_no_gradient():
    def likelihood(xp, log, shape, t):
        return -((t > 4) * log(xp.gammaincc(shape, 4.0)) + (t <= 4) * ((shape - 1) * log(t) - xp.gammaln(shape))).sum()

    times, shape = np.random.default_rng(0).gamma(3, size=200), param(2)
    result = downhill.fit(likelihood(T, T.log, shape, T.dvector()), times, likelihood=True)
    near = [likelihood(sp, np.log, shape.get_value() + step, times) for step in (-1e-3, 0, 1e-3)]
    np.testing.assert_allclose(result.covariance, 1e-6 / np.diff(near, 2)[None], rtol=1e-4)
