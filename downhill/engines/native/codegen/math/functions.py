"""Every elementwise function that a kernel can apply, with NumPy's meaning."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ...runtime import externals
from ..frame import Frame, Variable
from ..vector import INT32, Value, declared, llvm_type
from . import error_function, transcendental
from .transcendental import exp, expm1, log, log1p


def maximum(a: Value, b: Value) -> Value:
    larger = (a > b).select(a, b)
    return (a != a).select(a, larger) if a.is_float else larger


def minimum(a: Value, b: Value) -> Value:
    smaller = (a < b).select(a, b)
    return (a != a).select(a, smaller) if a.is_float else smaller


def _sign(x: Value) -> Value:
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
    truncated = _lane_by_lane("fmod", frame, a, b)
    return _wraps(truncated, b).select(truncated + b, truncated).intrinsic("copysign", b)


def _wraps(truncated: Value, divisor: Value) -> Value:
    """Whether C's remainder has another sign than Python's."""
    return (truncated != 0) & ((truncated < 0) ^ (divisor < 0))


def _floor_divide(frame: Frame, a: Value, b: Value) -> Value:
    if not a.is_float:
        return _divide_whole(a, b)[0]
    # From the exact remainder, since the quotient may round up to a whole number, as 1.0 / 0.1 does.
    truncated = _lane_by_lane("fmod", frame, a, b)
    whole = ((a - truncated) / b).intrinsic("rint")
    whole = _wraps(truncated, b).select(whole - 1, whole)
    return (b == 0).select(a / b, whole.intrinsic("copysign", a / b))


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: x.intrinsic(name) if x.is_float else x


def _lane_by_lane(symbol: str, frame: Frame, *args: Value) -> Value:
    """A function of the C library or of SciPy, in float64."""
    dtype, builder = args[0].dtype, frame.builder
    wide = [arg.cast("float64") for arg in args[0].match(*args[1:])]
    extra = [INT32(0)] if symbol.startswith(externals.PREFIX) else []

    def call(values: list[Value]) -> Value:
        return values[0].like(
            declared(builder, symbol, llvm_type("float64"), [*(each.llvm for each in values), *extra])
        )

    if not (lanes := wide[0].lanes):
        return call(wide).cast(dtype)
    spilled = [frame.scratch(lanes, "float64") for _ in wide]
    for memory, value in zip(spilled, wide):
        memory.store(0, value)
    with frame.loop(0, lanes) as lane:
        spilled[0].store(lane, call([memory.load(lane) for memory in spilled]))
    return spilled[0].load(0, lanes).cast(dtype)


def _mostly(frame: Frame, applies: Value, fast: Value, symbol: str, *args: Value) -> Value:
    """``fast`` where it ``applies``; the rare vector with other lanes gets those from a scalar function."""
    result = Variable(frame, fast)
    with frame.when((~applies).across(operator.or_), likely=False):
        result.set(applies.select(fast, _lane_by_lane(symbol, frame, *args)))
    return result.get()


def _sine(frame: Frame, x: Value, symbol: str) -> Value:
    fast = transcendental.sine(x, symbol == "cos")
    return _mostly(frame, ~(abs(x) > transcendental.SINE_LIMIT), fast, symbol, x)


def _logarithm(frame: Frame, x: Value, base: int) -> Value:
    """Exact at the powers of the base, where a floor or a ceiling would make much of the last digit."""
    fast = log(x) * (1 / math.log(base))
    is_near_whole = abs(fast - fast.intrinsic("rint")) < abs(fast) * (8 * float(np.finfo(x.dtype).eps))
    return _mostly(frame, ~is_near_whole, fast, f"log{base}", x)


def _power(frame: Frame, base: Value, exponent: Value) -> Value:
    if base.dtype == "float64" or not (base.lanes or exponent.lanes):
        return _lane_by_lane("pow", frame, base, exponent)
    base, exponent = base.match(exponent)
    fast = exp(exponent.cast("float64") * log(base.cast("float64"))).cast(base.dtype)
    applies = (base >= 0) & (fast == fast) & ((base > 0) | (exponent > 0))
    return _mostly(frame, applies, fast, "pow", base, exponent)


def _log1mexp(x: Value) -> Value:
    return (x < -math.log(2)).select(log1p(-exp(x)), log(-expm1(x)))


PURE: dict[str, Callable[..., Value]] = {
    "absolute": abs,
    "add": operator.add,
    "and": operator.and_,
    "ceil": _rounding("ceil"),
    "clip": lambda x, low, high: (x < low).select(low, (x > high).select(high, x)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "divide": operator.truediv,
    "equal": operator.eq,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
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
    "trunc": _rounding("trunc"),
    "xlogx": lambda x: (x == 0).select(0, x * log(x)),
    "xlogy": lambda x, y: (x == 0).select(0, x * log(y)),
    "xor": operator.xor,
}
_FROM_C = ("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cosh", "exp2", "sinh", "tan")
_FROM_SCIPY = ("erfcinv", "erfcx", "erfinv", "gamma", "gammaln", "i0", "i1", "j0", "j1", "psi")
# These may branch or call out, so they need the frame.
FRAMED: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_lane_by_lane, name) for name in _FROM_C},
    **{name: functools.partial(_lane_by_lane, externals.PREFIX + name) for name in _FROM_SCIPY},
    "cos": functools.partial(_sine, symbol="cos"),
    "floor_divide": _floor_divide,
    "log10": functools.partial(_logarithm, base=10),
    "log2": functools.partial(_logarithm, base=2),
    "power": _power,
    "remainder": _remainder,
    "sin": functools.partial(_sine, symbol="sin"),
}


def apply(frame: Frame, function: str, args: list[Value], dtype: str) -> Value:
    if function == "cast":
        return args[0].cast(dtype)
    return PURE[function](*args) if function in PURE else FRAMED[function](frame, *args)
