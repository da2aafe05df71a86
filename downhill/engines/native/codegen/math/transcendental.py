"""Branch-free ``exp``, ``log`` and their relatives for vectors, within 4 ulp in both precisions.

The C library's are scalar. Each reduces its argument to a small range, where a Taylor series serves.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from ..vector import Value

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291")
SINE_LIMIT = 2.0**19  # Past this, the pieces of pi / 2 below are too few.


class Precision(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sine_terms: int


_PRECISIONS = {"float32": Precision("int32", 23, 127, 7, 4, 5), "float64": Precision("int64", 52, 1023, 13, 10, 9)}


def _cody_waite_parts(number: Fraction, bits: int, count: int) -> list[float]:
    """Floats that sum to ``number``; all but the last are short enough to multiply without rounding."""
    pieces: list[float] = []
    for piece in range(1, count):
        pieces.append(math.floor(number * 2 ** (bits * piece)) / 2 ** (bits * piece))
        number -= Fraction(pieces[-1])
    return [*pieces, float(number)]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule; the constant term comes first."""
    result = x.fma(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        result = result.fma(x, coefficient)
    return result


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """``x * factor`` rounded, as a float and as an integer. Adding a large number does the rounding."""
    precision = _PRECISIONS[x.dtype]
    large = Value.of(x.builder, 1.5 * 2.0**precision.fraction_bits, x.dtype)
    shifted = x.fma(factor, large)
    return shifted - large, shifted.bitcast(precision.integer) - large.bitcast(precision.integer)


def _power_of_two(exponent: Value, dtype: str) -> Value:
    precision = _PRECISIONS[dtype]
    return ((exponent + precision.bias) << precision.fraction_bits).bitcast(dtype)


def clamp(x: Value, low: float | None, high: float | None) -> Value:
    """Keeps NaN."""
    x = x if low is None else (x < low).select(low, x)
    return x if high is None else (x > high).select(high, x)


def _split_exponential(x: Value) -> tuple[Value, Value]:
    """``k`` and ``q`` such that ``exp(x) = 2**k * (1 + q)``."""
    precision = _PRECISIONS[x.dtype]
    whole, k = _nearest(x, 1 / math.log(2))
    for piece in _cody_waite_parts(_LN2, precision.fraction_bits - 11, 2):
        x = whole.fma(-piece, x)
    series = polynomial(x, [1 / math.factorial(n) for n in range(2, precision.exp_terms + 1)])
    return k, (x * x).fma(series, x)


def _scaled(x: Value, k: Value) -> Value:
    """``x * 2**k``, in two steps so that it overflows and underflows as it should."""
    half = k >> 1
    return x * _power_of_two(half, x.dtype) * _power_of_two(k - half, x.dtype)


def _exp_limit(x: Value) -> float:
    precision = _PRECISIONS[x.dtype]
    return (precision.bias + precision.fraction_bits + 4) * math.log(2)


def exp(x: Value) -> Value:
    k, q = _split_exponential(clamp(x, -_exp_limit(x), _exp_limit(x)))
    # A product that underflows is slow on most CPUs, and masked scores ask for many.
    return _scaled((x < -_exp_limit(x)).select(0, q + 1), k)


def expm1(x: Value) -> Value:
    k, q = _split_exponential(clamp(x, -40, _exp_limit(x)))
    result = _scaled(q + (1 - _power_of_two(-clamp(k, None, 100), x.dtype)), k)
    return (x == 0).select(x, result)


def tanh(x: Value) -> Value:
    k, q = _split_exponential(2 * clamp(abs(x), None, 20))
    scale = _power_of_two(k, x.dtype)
    excess = scale.fma(q, scale - 1)
    return (excess / (excess + 2)).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return (x < 0).select(small, 1) / (small + 1)


def _log_of_positive(x: Value, halvings: Value | int = 0, correction: Value | None = None) -> Value:
    """The logarithm of a normal, finite ``x / 2**halvings``, plus a small correction."""
    precision = _PRECISIONS[x.dtype]
    root_half = Value.of(x.builder, math.sqrt(0.5), x.dtype).bitcast(precision.integer)
    bits = x.bitcast(precision.integer)
    k = (bits - root_half) >> precision.fraction_bits
    f = (bits - (k << precision.fraction_bits)).bitcast(x.dtype) - 1
    # log(1 + f) = 2 atanh(s), arranged so that the rounding of s is scaled down.
    s = f / (f + 2)
    z = s * s
    rest = z * polynomial(z, [2 / (2 * n + 1) for n in range(1, precision.log_terms + 1)])
    high, low = _cody_waite_parts(_LN2, precision.fraction_bits - 11, 2)
    whole = k.cast("int32").cast(x.dtype) - halvings
    small = whole * low if correction is None else whole.fma(low, correction)
    return whole.fma(high, f + s.fma(rest - f, small))


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    edge = (x == 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(logarithm, edge)


def log(x: Value) -> Value:
    precision = _PRECISIONS[x.dtype]
    is_subnormal, doublings = x < 2.0 ** (1 - precision.bias), precision.fraction_bits + 1
    halvings = is_subnormal.select(Value.of(x.builder, doublings, x.dtype), 0)
    return _with_log_limits(x, _log_of_positive(is_subnormal.select(x * 2.0**doublings, x), halvings))


def _log1p_of_finite(x: Value) -> Value:
    rounded = x + 1
    return _log_of_positive(rounded, correction=(x - (rounded - 1)) / rounded)


def log1p(x: Value) -> Value:
    return (x == 0).select(x, _with_log_limits(x + 1, _log1p_of_finite(x)))


def softplus(x: Value) -> Value:
    return clamp(x, 0, None) + _log1p_of_finite(exp(-abs(x)))


def sine(x: Value, quarter_turns: int) -> Value:
    """``sin(x + quarter_turns * pi / 2)`` for ``abs(x) <= SINE_LIMIT``. The reduction is in float64."""
    precision = _PRECISIONS[x.dtype]
    rest = x.cast("float64")
    whole, quadrant = _nearest(rest, 2 / math.pi)
    for piece in _cody_waite_parts(_HALF_PI, 32, 2 if x.dtype == "float32" else 3):
        rest = whole.fma(-piece, rest)
    rest, quadrant = rest.cast(x.dtype), quadrant.cast(precision.integer) + quarter_turns
    z = rest * rest
    terms = range(1, precision.sine_terms + 1)
    odd = (rest * z).fma(polynomial(z, [(-1) ** n / math.factorial(2 * n + 1) for n in terms]), rest)
    even = z.fma(polynomial(z, [(-1) ** n / math.factorial(2 * n) for n in terms]), 1)
    value = ((quadrant & 1) != 0).select(even, odd)
    value = ((quadrant & 2) != 0).select(-value, value)
    return value if quarter_turns else (x == 0).select(x, value)
