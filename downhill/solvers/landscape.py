"""What a search knows of the loss."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

ROUNDING = 100  # The error of a loss, in epsilons.


@dataclass(slots=True)
class Point:
    """All weights in one vector, with a finite loss and gradient there."""

    x: np.ndarray
    loss: float
    gradient: np.ndarray
    monitors: Any = None
    hessian: Any = None  # Gauss and Newton's, if the loss is a sum of squares.


class Landscape(Protocol):
    low: np.ndarray
    high: np.ndarray
    lengths: list[int]  # Of the arrays that the vector joins.
    precision: np.finfo  # Of the coarsest floating-point type in use.
    has_natural_units: bool  # As logarithms and log-odds have, whose sizes say nothing.

    def at(self, x: np.ndarray) -> Point | None:
        """The point that ``x`` rounds to, or None if the loss or the gradient is not finite there."""

    def accept(self, point: Point) -> None:
        """End an iteration. This raises if the search is not to go on."""


def is_free(landscape: Landscape, point: Point) -> np.ndarray:
    """Which weights are not held by a bound."""
    x, gradient = point.x, point.gradient
    return ~(((x <= landscape.low) & (gradient >= 0)) | ((x >= landscape.high) & (gradient <= 0)))


def rounding_error(loss: float, stiffness: float, epsilon: float) -> float:
    """Of a sum of squared differences. ``stiffness`` is what changing each weight by its whole size would add."""
    share = ROUNDING * epsilon
    return share * (loss + math.sqrt(loss) * math.sqrt(stiffness) + share * stiffness)
