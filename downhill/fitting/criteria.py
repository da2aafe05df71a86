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
        return _criteria(2 * point.loss / errors.variance, rows, count)
    assert rows is not None
    return criteria_of_squares(point.loss / mean_weight(), rows, count)


def criteria_of_squares(total: float, rows: int, count: int) -> tuple[float | None, float | None]:
    return _criteria(rows * (math.log(2 * math.pi * total / rows) + 1) if total else -math.inf, rows, count + 1)


def _criteria(deviance: float, rows: int | None, count: int) -> tuple[float | None, float | None]:
    return deviance + 2 * count, deviance + math.log(rows) * count if rows else None
