"""Elementwise functions: every one that a kernel can apply, with NumPy's meaning."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from .....symbolic.random.threefry import rounds
from .. import bfloat16
from ..frame import Frame
from ..vector import Value
from . import error_function, gamma_function, incomplete_gamma_beta, transcendental
from .scalar_calls import scalarized, scipy_symbol, with_scalar_fallback
from .transcendental import exp, expm1, log, log1p


def _extreme(beats: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """The CPU's own instruction passes on a NaN in ``a``. So ``b`` needs a test, which is cheapest for a scalar."""
    a, b = (b, a) if b.lanes > a.lanes else (a, b)
    extreme = beats(b, a).select(b, a)
    return (b != b).select(math.nan, extreme) if a.is_float else extreme


maximum, minimum = functools.partial(_extreme, operator.gt), functools.partial(_extreme, operator.lt)


def _sign(x: Value) -> Value:
    if x.is_float:  # One comparison is quicker than two.
        return (abs(x) > 0).select(x.match(1)[1].intrinsic("copysign", x), x)
    return (x > 0).select(1, (x < 0).select(-1, x))


def _divide_whole(a: Value, b: Value) -> tuple[Value, Value]:
    """Python's quotient and remainder. The CPU traps on a divisor of 0 or -1, so it never sees those."""
    a, b = a.match(b)
    is_unsafe = (b == 0) | (b == -1) if a.is_signed else b == 0
    divisor = is_unsafe.select(1, b)
    quotient = a.like((a.builder.sdiv if a.is_signed else a.builder.udiv)(a.llvm, divisor.llvm))
    remainder = a - quotient * divisor
    rounds_down = (remainder != 0) & ((remainder < 0) ^ (b < 0))
    quotient = is_unsafe.select(quotient * b, rounds_down.select(quotient - 1, quotient))
    return quotient, rounds_down.select(remainder + b, remainder)


def _remainder(frame: Frame, a: Value, b: Value) -> Value:
    if not a.is_float:
        return _divide_whole(a, b)[1]
    truncated = scalarized("fmod", frame, a, b)
    return _wraps(truncated, b).select(truncated + b, truncated).intrinsic("copysign", b)


def _wraps(truncated: Value, divisor: Value) -> Value:
    """Whether C's remainder has another sign than Python's."""
    return (truncated != 0) & ((truncated < 0) ^ (divisor < 0))


def _floor_divide(frame: Frame, a: Value, b: Value) -> Value:
    if not a.is_float:
        return _divide_whole(a, b)[0]
    # From the exact remainder, since the quotient may round up to a whole number, as 1.0 / 0.1 does.
    truncated = scalarized("fmod", frame, a, b)
    whole = ((a - truncated) / b).intrinsic("rint")
    whole = _wraps(truncated, b).select(whole - 1, whole)
    return (b == 0).select(a / b, whole.intrinsic("copysign", a / b))


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name) if x.is_float else x


def _sine(frame: Frame, x: Value, symbol: str) -> Value:
    fast = transcendental.sine(x, symbol == "cos")
    return with_scalar_fallback(frame, ~(abs(x) > transcendental.SINE_LIMIT), fast, symbol, x)


def _logarithm(frame: Frame, x: Value, base: int) -> Value:
    """Exact at the powers of the base, where a floor or a ceiling would make much of the last digit."""
    fast = log(x) * (1 / math.log(base))
    is_near_whole = abs(fast - fast.intrinsic("rint")) < abs(fast) * (8 * float(np.finfo(x.dtype).eps))
    return with_scalar_fallback(frame, ~is_near_whole, fast, f"log{base}", x)


def _power(frame: Frame, base: Value, exponent: Value) -> Value:
    if base.dtype == "float64" or not (base.lanes or exponent.lanes):
        return scalarized("pow", frame, base, exponent)
    base, exponent = base.match(exponent)
    fast = exp(exponent.cast("float64") * log(base.cast("float64"))).cast(base.dtype)
    applies = (base >= 0) & (fast == fast) & ((base > 0) | (exponent > 0))
    return with_scalar_fallback(frame, applies, fast, "pow", base, exponent)


def _log1mexp(x: Value) -> Value:
    return (x < -math.log(2)).select(log1p(-exp(x)), log(-expm1(x)))


def _rotated(word: Value, bits: int) -> Value:
    return word.intrinsic("fshl", word, bits)


PURE: dict[str, Callable[..., Value]] = {
    "absolute": abs,
    "add": operator.add,
    "and": operator.and_,
    "bfloat16": bfloat16.rounded,
    "ceil": _rounding("ceil"),
    "clip": lambda x, low, high: (x < low).select(low, (x > high).select(high, x)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "divide": operator.truediv,
    "equal": operator.eq,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "erfcx": error_function.erfcx,
    "exp": exp,
    "expm1": expm1,
    "floor": _rounding("floor"),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "invert": operator.invert,
    "isinf": lambda x: abs(x) == math.inf if x.is_float else x != x,
    "isnan": lambda x: x != x,
    "less": operator.lt,
    "less_equal": operator.le,
    "log": log,
    "log1mexp": _log1mexp,
    "log1p": log1p,
    "maximum": maximum,
    "minimum": minimum,
    "multiply": operator.mul,
    "negative": operator.neg,
    "barrier": lambda x: x,
    "not_equal": operator.ne,
    "or": operator.or_,
    "rad2deg": lambda x: x * (180 / math.pi),
    "reciprocal": lambda x: 1 / x,
    "rint": _rounding("rint"),
    "round": _rounding("round"),
    "set": lambda old, new: new,
    "sigmoid": transcendental.sigmoid,
    "sign": _sign,
    "softplus": transcendental.softplus,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "square": lambda x: x * x,
    "subtract": operator.sub,
    "switch": Value.select,
    "tanh": transcendental.tanh,
    "threefry_first": lambda *words: rounds(words, _rotated)[0],
    "threefry_second": lambda *words: rounds(words, _rotated)[1],
    "trunc": _rounding("trunc"),
    "xlogx": lambda x: (x == 0).select(0, x * log(x)),
    "xlogy": lambda x, y: (x == 0).select(0, x * log(y)),
    "xor": operator.xor,
}
_FROM_C = ("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cosh", "exp2", "sinh", "tan")
# These may branch or call out, so they need the frame.
FRAMED: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(scalarized, name) for name in _FROM_C},
    "betainc": incomplete_gamma_beta.betainc,
    "betainc_slope": incomplete_gamma_beta.betainc_derivative,
    "chi2sf": lambda frame, x, freedom: incomplete_gamma_beta.gammainc(
        frame, freedom / 2, (x < 0).select(0, x / 2), True
    ),
    "cos": functools.partial(_sine, symbol="cos"),
    "floor_divide": _floor_divide,
    "gammainc": incomplete_gamma_beta.gammainc,
    "gammainc_slope": incomplete_gamma_beta.gammainc_derivative,
    "gammaincc": functools.partial(incomplete_gamma_beta.gammainc, is_upper=True),
    "gammaincc_slope": lambda frame, shape, x: -incomplete_gamma_beta.gammainc_derivative(frame, shape, x),
    "gammaln": gamma_function.gammaln,
    "log10": functools.partial(_logarithm, base=10),
    "log2": functools.partial(_logarithm, base=2),
    "power": _power,
    "psi": gamma_function.psi,
    "remainder": _remainder,
    "sin": functools.partial(_sine, symbol="sin"),
    "trigamma": gamma_function.trigamma,
}


def apply(frame: Frame, function: str, args: list[Value], dtype: str) -> Value:
    """A function that has no entry above is the one of that name in ``scipy.special``."""
    if function == "cast":
        return args[0].cast(dtype)
    if function in PURE:
        return PURE[function](*args)
    return FRAMED[function](frame, *args) if function in FRAMED else scalarized(scipy_symbol(function), frame, *args)
