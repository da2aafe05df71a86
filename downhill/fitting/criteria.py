"""Akaike's and Schwarz's information criteria, for the losses that define a likelihood."""

import math
from collections.abc import Callable

from ..solvers.evaluator import Point
from .assumptions import Errors, Family


def information_criteria(
    errors: Errors, point: Point, mean_weight: Callable[[], float]
) -> tuple[float | None, float | None]:
    """Squares count as a normal likelihood with their scatter for one more parameter, and weights of mean one."""
    if errors.bread is None or errors.family is Family.OTHER:
        return None, None
    rows, count = errors.observations, errors.bread.rank
    if errors.family is Family.LIKELIHOOD:
        deviance = 2 * point.loss / errors.variance
    else:
        assert rows is not None
        variance, count = point.loss / mean_weight() / rows, count + 1
        deviance = rows * (math.log(2 * math.pi * variance) + 1) if variance else -math.inf
    return deviance + 2 * count, deviance + math.log(rows) * count if rows else None
