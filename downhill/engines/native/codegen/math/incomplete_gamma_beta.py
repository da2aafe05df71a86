"""Incomplete gamma and beta functions, regularized, in SIMD, with their derivatives in the shape parameters.

Each is a power term over a continued fraction. The slopes come from the same formulas, carried through in dual numbers.
All arithmetic is in float64.
"""

import math
import operator
from collections.abc import Callable

from ..frame import Frame, Register
from ..vector import Value
from .gamma_function import gammaln_of_positive, psi_of_positive
from .scalar_calls import scipy_symbol, with_scalar_fallback
from .transcendental import exp, log, log1p

_MOST_TERMS = 100_000
_TOLERANCE = 2.0**-53
# Outside these shapes the power term, or a complement, loses digits, and values come from SciPy.
_LEAST_SHAPE, _MOST_SHAPE = 0.01, 100


class _Dual:
    """A value and its slope. LLVM drops the slopes where nothing reads them."""

    def __init__(self, value: Value, slope: Value | float = 0) -> None:
        self.value = value
        self.slope = slope if isinstance(slope, Value) else Value.of(value.builder, slope, value.dtype)

    def __add__(self, other: "_Dual | Value | float") -> "_Dual":
        if isinstance(other, _Dual):
            return _Dual(self.value + other.value, self.slope + other.slope)
        return _Dual(self.value + other, self.slope)

    def __neg__(self) -> "_Dual":
        return _Dual(-self.value, -self.slope)

    def __sub__(self, other: "_Dual | Value | float") -> "_Dual":
        return self + -other

    def __mul__(self, other: "_Dual | Value") -> "_Dual":
        if isinstance(other, _Dual):
            return _Dual(self.value * other.value, self.slope.fma(other.value, self.value * other.slope))
        return _Dual(self.value * other, self.slope * other)

    def inverse(self) -> "_Dual":
        value = 1 / self.value
        return _Dual(value, -self.slope * value * value)

    def exp(self) -> "_Dual":
        value = exp(self.value)
        return _Dual(value, self.slope * value)

    def gammaln(self) -> "_Dual":
        return _Dual(gammaln_of_positive(self.value), self.slope * psi_of_positive(self.value))


def _either(condition: Value, then: _Dual, otherwise: _Dual) -> _Dual:
    return _Dual(condition.select(then.value, otherwise.value), condition.select(then.slope, otherwise.slope))


class _DualVariable:
    def __init__(self, frame: Frame, initial: _Dual, lanes: int) -> None:
        self._parts = [Register(frame, part.splat(lanes)) for part in (initial.value, initial.slope)]

    def get(self) -> _Dual:
        return _Dual(*(part.get() for part in self._parts))

    def set(self, new: _Dual) -> None:
        self._parts[0].set(new.value)
        self._parts[1].set(new.slope)


def _continued_fraction(
    frame: Frame, first: _Dual, terms: Callable[[Value], tuple[_Dual, _Dual]], wanted: Value, for_slope: bool
) -> _Dual:
    """``first + a1 / (b1 + a2 / (b2 + ...))``, by Steed's sum of differences. ``terms(n)`` is ``an`` and ``bn``.

    A lane stops when it has converged, so that its result does not depend on its neighbours.
    """
    n, is_open = Register(frame, frame.number(1, "float64")), Register(frame, wanted)
    top, bottom = terms(n.get())
    inverse = bottom.inverse()
    ratio, change, total = (
        _DualVariable(frame, each, wanted.lanes) for each in (inverse, top * inverse, first + top * inverse)
    )
    with frame.repeat_while(lambda: is_open.get().reduce_lanes(operator.or_) & (n.get() < _MOST_TERMS)):
        n.set(n.get() + 1)
        top, bottom = terms(n.get())
        carried = top * ratio.get()
        ratio.set(inverse := (bottom + carried).inverse())
        change.set(step := -(carried * change.get() * inverse))
        total.set(new := _either(is_open.get(), total.get() + step, total.get()))
        moves = abs(step.value) > abs(new.value) * _TOLERANCE
        is_open.set(is_open.get() & (moves | (abs(step.slope) > abs(new.slope) * _TOLERANCE) if for_slope else moves))
    return total.get() * is_open.get().select(math.nan, frame.number(1, "float64"))


def _gamma_tail(frame: Frame, shape: Value, x: Value, wanted: Value, for_slope: bool) -> tuple[Value, _Dual]:
    """Whether ``x`` is in the lower tail, and that tail's share."""
    a, is_lower = _Dual(shape, 1), x < shape + 1

    def terms(n: Value) -> tuple[_Dual, _Dual]:
        return _either(is_lower, _Dual(n * x), (a - n) * n), _either(is_lower, a - x + (n + 1), -a + x + (2 * n + 1))

    fraction = _continued_fraction(frame, terms(frame.number(0, "float64"))[1], terms, wanted, for_slope).inverse()
    power = (a * log(x) - x - (a + 1).gammaln()).exp()
    return is_lower, power * _either(is_lower, fraction * x + 1, fraction * a)


def _is_usual(shape: Value) -> Value:
    return (shape >= _LEAST_SHAPE) & (shape <= _MOST_SHAPE)


def gammainc(frame: Frame, shape: Value, x: Value, is_upper: bool = False) -> Value:
    a, z = shape.cast("float64"), x.cast("float64")
    applies = _is_usual(a) & (z < math.inf)
    is_lower, tail = _gamma_tail(frame, a, z, applies & (z > 0), False)
    fast = (~is_lower if is_upper else is_lower).select(tail.value, 1 - tail.value).cast(x.dtype)
    is_padding = (a == 0) & (z == 0)  # As the lanes past the end of an array are. Both forms give NaN.
    return with_scalar_fallback(
        frame, applies | is_padding, fast, scipy_symbol("gammaincc" if is_upper else "gammainc"), shape, x
    )


def gammainc_derivative(frame: Frame, shape: Value, x: Value) -> Value:
    a, z = shape.cast("float64"), x.cast("float64")
    is_lower, tail = _gamma_tail(frame, a, z, (a >= 0) & (z > 0) & (z < math.inf), True)
    slope = ((z == 0) | (z == math.inf)).select(0, is_lower.select(tail.slope, -tail.slope))
    return (a >= 0).select(slope, math.nan).cast(x.dtype)


def _beta_share(frame: Frame, p: _Dual, q: _Dual, z: Value, wanted: Value, for_slope: bool) -> _Dual:
    """The fraction is DiDonato and Morris's, for the tail in which it converges fast."""
    is_lower = z * (p.value + q.value + 2) < p.value + 1
    a, b, x, y = _either(is_lower, p, q), _either(is_lower, q, p), is_lower.select(z, 1 - z), is_lower.select(1 - z, z)
    excess = a * y - b * x + 1

    def terms(n: Value) -> tuple[_Dual, _Dual]:
        before = (a + (2 * n - 1)).inverse()
        even = (b - n) * (n * x) * before
        odd = (a + n) * (excess + n * (y + 1)) * (a + (2 * n + 1)).inverse()
        return (a + (n - 1)) * (a + b + (n - 1)) * x * even * before, even + odd + n

    fraction = _continued_fraction(frame, a * excess * (a + 1).inverse(), terms, wanted, for_slope)
    tail = (p * log(z) + q * log1p(-z) + ((p + q).gammaln() - p.gammaln() - q.gammaln())).exp() * fraction.inverse()
    return _either(is_lower, tail, -tail + 1)


def betainc(frame: Frame, first: Value, second: Value, x: Value) -> Value:
    p, q, z = (each.cast("float64") for each in (first, second, x))
    applies = _is_usual(p) & _is_usual(q)
    fast = _beta_share(frame, _Dual(p), _Dual(q), z, applies & (z > 0) & (z < 1), False).value.cast(x.dtype)
    return with_scalar_fallback(frame, applies, fast, scipy_symbol("betainc"), first, second, x)


def betainc_derivative(frame: Frame, first: Value, second: Value, x: Value, in_first: Value) -> Value:
    """``in_first`` is one for the slope in the first shape, and zero for that in the second."""
    p, q, z, way = (each.cast("float64") for each in (first, second, x, in_first))
    is_valid = (p > 0) & (q > 0) & (way == way)
    slope = _beta_share(frame, _Dual(p, way), _Dual(q, 1 - way), z, is_valid & (z > 0) & (z < 1), True).slope
    return is_valid.select(((z == 0) | (z == 1)).select(0, slope), math.nan).cast(x.dtype)
