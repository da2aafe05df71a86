"""Log-gamma, digamma and trigamma in SIMD.

A small argument is shifted by whole numbers to a series about the function's zero, so that the error stays relative
there. A large one has an asymptotic series. Negative arguments are rare, and take a branch.
"""

import functools
import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..frame import Frame, Register
from ..vector import Value
from .scalar_calls import scipy_symbol, with_scalar_fallback
from .transcendental import log, polynomial, sine

_PSI_ZERO = Fraction("1.46163214496836234126265954232572132846819620400644")
_TAYLOR_TERMS = 60


class _Terms(NamedTuple):
    large: int  # From here on the asymptotic series serve.
    asymptotic: int
    gammaln: int
    psi: int


_TERMS = {"float32": _Terms(4, 4, 8, 11), "float64": _Terms(8, 10, 18, 24)}


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return (
        Fraction(1) if n == 0 else -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1)
    )


def _economized(taylor: Sequence[float], radius: float, terms: int) -> list[float]:
    """A short polynomial that is nearly as good within the radius: the series less its high Chebyshev terms."""
    scales = radius ** np.arange(len(taylor))
    high = np.polynomial.chebyshev.poly2cheb(taylor * scales)
    high[:terms] = 0
    return (taylor - np.polynomial.chebyshev.cheb2poly(high) / scales)[:terms].tolist()


@functools.cache
def _gammaln_about_two(dtype: str) -> list[float]:
    from scipy.special import zetac  # Only an empty cache needs it.

    taylor = [1 - np.euler_gamma, *((-1) ** k * zetac(k) / k for k in range(2, _TAYLOR_TERMS))]
    return _economized(taylor, 0.5, _TERMS[dtype].gammaln)


@functools.cache
def _psi_about_its_zero(dtype: str) -> list[float]:
    from scipy.special import zeta

    taylor = [(-1) ** k * zeta(k, float(_PSI_ZERO)) for k in range(2, _TAYLOR_TERMS)]
    return _economized(taylor, 0.54, _TERMS[dtype].psi)


def _even_orders(x: Value) -> range:
    return range(2, 2 * _TERMS[x.dtype].asymptotic + 1, 2)


def gammaln_of_positive(x: Value) -> Value:
    large = _TERMS[x.dtype].large
    is_large, whole = x >= large, x.intrinsic("rint")
    rest = x - whole
    product = (whole == 0).select(x.fma(x, x), (whole == 1).select(x, 1))
    for shift in range(1, large - 1):
        product = (whole > shift + 1).select(product * (x - shift), product)
    logarithm, inverse = log(is_large.select(x, product)), 1 / x
    small = rest.fma(polynomial(rest, _gammaln_about_two(x.dtype)), (whole < 2).select(-logarithm, logarithm))
    series = polynomial(inverse * inverse, [float(_bernoulli(n) / (n * (n - 1))) for n in _even_orders(x)])
    stirling = (x - 0.5).fma(logarithm - 1, inverse.fma(series, (math.log(2 * math.pi) - 1) / 2))
    return is_large.select(stirling, small)


def psi_of_positive(x: Value) -> Value:
    large, whole = _TERMS[x.dtype].large, x.intrinsic("floor")
    # The sum of 1 / (x - shift), as one fraction.
    top, bottom = (whole == 0).select(Value.of(x.builder, -1, x.dtype), 0), (whole == 0).select(x, 1)
    for shift in range(1, large - 1):
        top = (whole > shift).select(top.fma(x - shift, bottom), top)
        bottom = (whole > shift).select(bottom * (x - shift), bottom)
    is_large, leading = x >= large, float(np.dtype(x.dtype).type(_PSI_ZERO - 1))
    ratio = is_large.select(1, top) / is_large.select(x, bottom)
    distance = (x - whole - leading) - float(_PSI_ZERO - 1 - Fraction(leading))
    small = distance.fma(polynomial(distance, _psi_about_its_zero(x.dtype)), ratio)
    series = polynomial(ratio * ratio, [float(_bernoulli(n) / n) for n in _even_orders(x)])
    return is_large.select(log(x) - ratio * ratio.fma(series, 0.5), small)


def _trigamma_of_positive(x: Value) -> Value:
    large = _TERMS[x.dtype].large
    inverse = 1 / (x + large)
    series = polynomial(inverse * inverse, [float(_bernoulli(n)) for n in _even_orders(x)])
    total = (inverse * inverse).fma(inverse.fma(series, 0.5), inverse)
    for shift in reversed(range(large)):
        inverse = 1 / (x + shift)
        total = inverse.fma(inverse, total)
    return total


def gammaln(frame: Frame, x: Value) -> Value:
    return with_scalar_fallback(frame, ~(x < 0), gammaln_of_positive(abs(x)), scipy_symbol("gammaln"), x)


def psi(frame: Frame, x: Value) -> Value:
    return with_scalar_fallback(frame, ~(x < 0), psi_of_positive(x), scipy_symbol("psi"), x)


def trigamma(frame: Frame, x: Value) -> Value:
    positive = _trigamma_of_positive((x < 0).select(1 - x, x))
    result = Register(frame, positive)
    with frame.when((x < 0).reduce_lanes(operator.or_), likely=False):
        whole = x.intrinsic("rint")
        ratio = math.pi / sine((x - whole) * math.pi, 0)
        result.set((x < 0).select((x == whole).select(math.inf, ratio * ratio - positive), positive))
    return result.get()
