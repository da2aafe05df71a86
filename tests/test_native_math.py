"""The accuracy of the vector math, against NumPy in extended precision."""

import ctypes

import numpy as np
import pytest
import scipy.special
from support import by_native_engine

from downhill.symbolic import tensor as T

# Not on Windows or Apple silicon, where only float32 has a more precise reference.
IS_EXTENDED = np.finfo(np.longdouble).eps < np.finfo("float64").eps


def from_c(name):
    """The C library's function in extended precision; its float64 ``erfc`` is itself off by 3 ulp."""
    if not IS_EXTENDED:
        return getattr(scipy.special, name)
    function = ctypes.CFUNCTYPE(ctypes.c_longdouble, ctypes.c_longdouble)((name + "l", ctypes.CDLL(None)))
    return lambda x: np.array([function(each) for each in x.astype("float64").tolist()])


REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
    "sin": np.sin,
    "cos": np.cos,
    "erf": from_c("erf"),
    "erfc": from_c("erfc"),
}


def samples(dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.exp2(rng.uniform(np.log2(limits.smallest_subnormal), limits.maxexp - 0.01, 100_000))
    spans = [rng.uniform(-span, span, 100_000) for span in (1, 3, 20, 110, 760)]
    special = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, -limits.max, limits.tiny]
    return np.concatenate([special, sizes, -sizes, *spans, 1 + spans[0] / 1e4]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", REFERENCES)
def test_within_4_ulp_and_right_at_special_values(name, dtype):
    if dtype == "float64" and not IS_EXTENDED:
        pytest.skip("needs extended precision")
    x, values = T.vector(dtype=dtype), samples(dtype)
    (found,) = by_native_engine([getattr(T, name)(x)], {x: values}, [values.shape], simplify=False)
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](values.astype(np.longdouble))
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        ulps = abs(found - exact)[finite] / np.spacing(np.nextafter(abs(rounded[finite]), 0, dtype=dtype))
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(found[:2]), np.signbit(rounded[:2]))
    assert ulps.max() <= 4, values[finite][ulps.argmax()]


@pytest.mark.parametrize("threads", [1, 2])
def test_long_float32_sums_are_as_accurate_as_numpy(threads):
    x, values = T.fmatrix(), np.random.default_rng(0).uniform(1, 2, (1_000_000, 3)).astype("float32")
    outputs = [x.sum(), x.sum(axis=0), x.reshape((3, -1)).mean(axis=1)]
    found = by_native_engine(outputs, {x: values}, [(), (3,), (3,)], threads)
    exact = values.astype("float64")
    for ours, theirs in zip(found, [exact.sum(), exact.sum(axis=0), exact.reshape(3, -1).mean(axis=1)]):
        np.testing.assert_allclose(ours, theirs, rtol=2**-23)


def test_long_float32_product_is_as_accurate_as_numpy():
    x, values = T.fmatrix(), np.random.default_rng(0).uniform(1, 2, (4_000_000, 3)).astype("float32")
    (found,) = by_native_engine([x.T @ T.sqrt(x)], {x: values}, [(3, 3)])
    exact = values.T.astype("float64") @ np.sqrt(values).astype("float64")
    assert abs(found - exact).max() <= 4 * abs(values.T @ np.sqrt(values) - exact).max()
