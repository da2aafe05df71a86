"""The trust region's formulas and constants, for the general solvers and the native search alike.

A formula takes numbers of any kind, with the ``Arithmetic`` that goes with them: Python's floats, or vectors in
generated code. So none of them branches.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

ROUNDING = 100  # The error of a loss, in epsilons.
ENOUGH = 1e-11  # A step of this share of each weight ends the search.
POLISH_FAILURES = 3  # Full steps in a row that gain nothing.
FADING = 0.8  # Of a weight's scale, in an iteration.
NEAR = 0.01  # Of the loss: what a move onto a bound may change.
ANY, POOR, GOOD = 1e-4, 0.25, 0.75  # Shares of the model's promise that a step has kept.
MOST_DAMPINGS, OVERSHOOT = 20, 1.1  # A damped step may be this many times as long as the radius.
SLOPE_SCALE = 1e-3  # Of a squared slope over the loss: the least curvature that sets a weight's scale.
_RESOLUTION = 1e-8  # Of the loss or its fall: what rounding the weights may change at a minimum.

Number = Any


class Arithmetic(NamedTuple):
    where: Callable[[Number, Number, Number], Number]
    larger: Callable[[Number, Number], Number]
    smaller: Callable[[Number, Number], Number]
    sqrt: Callable[[Number], Number]


FLOATS = Arithmetic(lambda condition, then, otherwise: then if condition else otherwise, max, min, math.sqrt)


def rounding_error(epsilon: Number, loss: Number, stiffness: Number, m: Arithmetic = FLOATS) -> Number:
    """Of a sum of squared differences. ``stiffness`` is what changing each weight by its whole size would add."""
    share, loss = ROUNDING * epsilon, abs(loss)
    return share * (loss + m.sqrt(loss) * m.sqrt(stiffness) + share * stiffness)


def first_radius_for_squares(size: Number, loss: Number, m: Arithmetic = FLOATS) -> Number:
    """``size`` is the length of the start. Linear models start from zeros."""
    misfit = m.sqrt(loss)
    return m.where(size != 0, m.larger(size, misfit / 10), 10 * misfit)


def cautious_radius(loss: Number, m: Arithmetic = FLOATS) -> Number:
    return m.sqrt(abs(loss)) / 4


def next_radius(radius: Number, length: Number, ratio: Number, m: Arithmetic = FLOATS) -> Number:
    """After a step of this length has kept the share ``ratio`` of the model's promise."""
    shrunk = m.where(length != 0, m.smaller(radius, length), radius) / 4
    return m.where(ratio < POOR, shrunk, m.where(ratio > GOOD, m.larger(radius, 2 * length), radius))


def has_room(radius: Number, loss: Number, error: Number, m: Arithmetic = FLOATS) -> Number:
    """Whether a step within the radius could still change the loss by more than its rounding."""
    reach = radius * m.sqrt(m.larger(abs(loss), error))
    return (ANY * error < reach) & (reach < math.inf)


def least_damping(slope: Number, trace: Number, radius: Number) -> Number:
    """Below which no step is within the radius, from the length of the gradient and the trace of the matrix."""
    return slope / radius - trace


def next_damping(damping: Number, length: Number, radius: Number, softness: Number) -> Number:
    """Newton's method on the reciprocal of the length, which from below cannot overshoot.

    ``softness`` is the product of the step with the damped matrix's solution for it.
    """
    return damping + (length / radius - 1) * length * length / softness


def falls_short(ratio: Number) -> Number:
    """Whether a step has gained so much more than it promised that a longer one is worth a try."""
    return (ratio > 1.2) & (ratio < 3)


def doubling_pays(fall: Number, further_fall: Number, slope: Number) -> Number:
    return (0.05 * fall < further_fall) & (further_fall < 2 * slope)


def next_stretch(stretch: Number, slope: Number, gain: Number, m: Arithmetic = FLOATS) -> Number:
    """The slope left after a full step shows by how much the model's curvature is off. The next step allows for it."""
    used = 1 - slope / (2 * gain)
    return stretch / m.where((stretch / 10 < used) & (used < stretch * 10), used, stretch)


def is_polished(gain: Number, least_gain: Number, rise: Number, error: Number) -> Number:
    """Whether a point is nearer to the minimum, by its gradient, and no different by its loss."""
    return (gain < 0.9 * least_gain) & (-3 * error <= rise) & (rise <= error)


def is_resolved(epsilon: Number, stiffness: Number, whole: Number, m: Arithmetic = FLOATS) -> Number:
    """Whether rounding the weights changes little of ``whole``, the loss or its fall."""
    return epsilon * epsilon * stiffness <= m.larger(epsilon, _RESOLUTION) * whole
