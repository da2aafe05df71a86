"""Error functions in SIMD, without branches, from Chebyshev series that are fitted when a kernel is written."""

import functools
from collections.abc import Callable

import numpy as np

from ..vector import Value
from .transcendental import clamp, exp, polynomial

_CENTRE = 3.75  # The argument that maps to the middle of the range of the fit.
_LARGEST = 28.0  # Past this erfc is zero in both precisions.
_SMALL_TERMS, _TAIL_TERMS = {"float32": 7, "float64": 13}, {"float32": 12, "float64": 24}
_NODES = 4096  # Far more than the terms, which averages out the rounding in SciPy's values.


def _chebyshev_fit(function: Callable[[np.ndarray], np.ndarray], terms: int) -> list[float]:
    """The coefficients of a function's truncated Chebyshev series on [-1, 1], as powers."""
    angles = (np.arange(_NODES, dtype=np.longdouble) + 0.5) * (np.arccos(np.longdouble(-1)) / _NODES)
    series = np.cos(np.outer(np.arange(terms), angles)) @ function(np.cos(angles)) * 2 / _NODES
    series[0] /= 2
    return [float(each) for each in np.polynomial.chebyshev.cheb2poly(series)]


@functools.cache
def _small_coefficients(dtype: str) -> list[float]:
    import scipy.special  # Only an empty cache needs it.

    def ratio(t: np.ndarray) -> np.ndarray:
        x = np.sqrt((t + 1) / 2).astype("float64")
        return scipy.special.erf(x) / x.astype(np.longdouble) - 1

    return _chebyshev_fit(ratio, _SMALL_TERMS[dtype])


@functools.cache
def _tail_coefficients(dtype: str) -> list[float]:
    import scipy.special

    def flattened(t: np.ndarray) -> np.ndarray:
        x = (_CENTRE * (1 + t) / (1 - t)).astype("float64")
        return scipy.special.erfcx(x) * (1 + 2 * x.astype(np.longdouble)) - 1

    return _chebyshev_fit(flattened, _TAIL_TERMS[dtype])


def _excess(size: Value) -> Value:
    """``erfcx(size) * (1 + 2 * size) - 1``, for a finite size."""
    return polynomial((size - _CENTRE) / (size + _CENTRE), _tail_coefficients(size.dtype))


def _tail(x: Value) -> Value:
    """``erfc(abs(x))``."""
    size = clamp(abs(x), None, _LARGEST)
    excess = _excess(size)
    square = size * size
    lost = size.intrinsic("fma", -size, square)  # What rounding added to the square, which exp would magnify.
    rough = exp(-square) / size.fma(2, 1)
    return rough.fma(lost.fma(excess + 1, excess), rough)


def _small(x: Value) -> Value:
    """``erf(x)``, up to a size of one."""
    return x.fma(polynomial(x.fma(2 * x, -1), _small_coefficients(x.dtype)), x)


def erfc(x: Value) -> Value:
    tail = _tail(x)
    return (abs(x) < 0.5).select(1 - _small(x), (x < 0).select(2 - tail, tail))


def erfcx(x: Value) -> Value:
    positive = _excess(clamp(abs(x), None, 1e30)).fma(0.5, 0.5) / (abs(x) + 0.5)
    size = clamp(abs(x), None, _LARGEST)
    square = size * size
    growth = exp(square) * size.intrinsic("fma", size, -square).fma(2, 2)
    return (x < 0).select(growth - positive, positive)


def erf(x: Value) -> Value:
    return (abs(x) < 1).select(_small(x), 1 - _tail(x)).intrinsic("copysign", x)
