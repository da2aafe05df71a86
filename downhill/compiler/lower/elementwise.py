"""Lowers the libraries' scalar ops to the elementwise functions that kernels have."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...engines.protocol import Uncovered
from ..ir.nodes import Builder, Node
from ..ir.sizes import floor_divide


def _table(text: str) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in text.split())
    return {name: function or name.lower() for name, _, function in pairs}


# Arguments are cast to the result's dtype. Some ops have one name in Aesara and another in PyTensor.
ARITHMETIC = _table(
    """Add Sub=subtract Mul=multiply TrueDiv=divide TrueDivide=divide IntDiv=floor_divide FloorDivide=floor_divide
    Mod=remainder Neg=negative Abs=absolute Sign Sgn=sign Maximum ScalarMaximum=maximum Minimum
    ScalarMinimum=minimum AND OR XOR Invert Ceil Floor Trunc RoundHalfToEven=rint RoundHalfAwayFromZero=round
    Sqr=square Sqrt Reciprocal Exp Exp2 Expm1 Log Log2 Log10 Log1p Log1mexp Sigmoid Softplus Sin Cos Tan Sinh Cosh
    Tanh ArcSin=asin ArcCos=acos ArcTan=atan ArcTan2=atan2 ArcSinh=asinh ArcCosh=acosh ArcTanh=atanh Deg2Rad
    Rad2Deg Erf Erfc Erfcx Erfinv Erfcinv Gamma GammaLn Psi I0 I1 J0 J1 Clip XlogX=xlogx XlogY0=xlogy"""
)
# Arguments are cast to their common dtype, and the result is boolean.
TESTS = _table("LT=less LE=less_equal GT=greater GE=greater_equal EQ=equal NEQ=not_equal IsNan IsInf")
_SPECIAL = ("Cast", "Identity", "Pow", "Second", "Switch")
COVERED = {*ARITHMETIC, *TESTS, *_SPECIAL}
_VARIADIC = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


def _choose(condition: int, then: int, otherwise: int) -> int:
    return then if condition else otherwise


def _clip(a: int, low: int, high: int) -> int:
    return low if a < low else min(a, high)


def _remainder(a: int, b: int) -> int:
    return a % b if b else 0


def _sign(a: int) -> int:
    return (a > 0) - (a < 0)


def _square(a: int) -> int:
    return a * a


# The same functions on lengths, which are worked out before a kernel runs.
ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": floor_divide,
    "remainder": _remainder,
    "negative": operator.neg,
    "absolute": abs,
    "sign": _sign,
    "square": _square,
    "maximum": max,
    "minimum": min,
    "and": operator.and_,
    "or": operator.or_,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "switch": _choose,
    "clip": _clip,
}


def function_of(name: str) -> str:
    return ARITHMETIC.get(name) or TESTS.get(name) or name.lower()


def fold(function: str, apply: Callable[..., Any], args: Sequence[Any]) -> Any:
    return functools.reduce(apply, args) if function in _VARIADIC else apply(*args)


def lower(build: Builder, name: str, args: Sequence[Node], dtype: str) -> Node:
    function = function_of(name)
    if name in TESTS:
        common = np.result_type(*(arg.dtype for arg in args)).name
        return build.map(function, *(build.cast(arg, common) for arg in args), dtype="bool")
    if name == "Switch":
        return build.map("switch", build.cast(args[0], "bool"), *(build.cast(arg, dtype) for arg in args[1:]))
    if name == "Second":
        return build.broadcast(build.cast(args[1], dtype), build.common_shape([arg.shape for arg in args], "fill"))
    if name == "Pow":
        shape = build.common_shape([arg.shape for arg in args], "a power")
        return build.broadcast(_power(build, build.cast(args[0], dtype), args[1]), shape)
    args = [build.cast(arg, dtype) for arg in args]
    return args[0] if name in _SPECIAL else fold(function, functools.partial(build.map, function), args)


def _power(build: Builder, base: Node, exponent: Node) -> Node:
    number, is_float = exponent.number, base.dtype.startswith("float")
    if number == 0.5:
        return build.map("sqrt", base)
    if number is not None and abs(number) <= 16 and number == int(number) and (number >= 0 or is_float):
        result = build.full(1, base.shape, base.dtype) if number == 0 else base
        for digit in f"{abs(int(number)):b}"[1:]:
            result = build.map("square", result)
            result = build.map("multiply", result, base) if digit == "1" else result
        return build.map("reciprocal", result) if number < 0 else result
    if not is_float:
        raise Uncovered("an integer raised to a variable power")
    return build.map("power", base, build.cast(exponent, base.dtype))
