"""The state of the searches that are under way, in memory, with a lane for each."""

import itertools
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from ...engines.native.codegen.frame import Buffer
from ...engines.native.codegen.vector import Value
from .layout import SearchCode
from .linalg import Matrix, Vector


class Phase(IntEnum):
    """What the point that is being evaluated is for."""

    START = 0
    TRIAL = 1
    SECOND_TRY = 2  # To improve on a trial.
    POLISH = 3
    RETURN = 4  # Nothing: the search goes back to its best point.
    PROBE = 5  # Whether the loss is quadratic around its minimum.
    ENDED = 6
    IDLE = 7


class Cell(NamedTuple):
    """A float for each lane."""

    buffer: Buffer
    place: int
    lanes: int

    def get(self) -> Value:
        return self.buffer.load(self.place, self.lanes)

    def set(self, value: Value | float, where: Value | None = None) -> None:
        old = self.get()
        new = old.match(value)[1]
        self.buffer.store(self.place, new if where is None else where.select(new, old))


def get_all(cells: Iterable[Cell]) -> Vector:
    return [each.get() for each in cells]


def set_all(cells: Iterable[Cell], values: Iterable[Value | float], where: Value | None = None) -> None:
    for cell, value in zip(cells, values):
        cell.set(value, where)


def as_triangle(entries: Iterable[Value], count: int) -> Matrix:
    rest = iter(entries)
    return [list(itertools.islice(rest, row + 1)) for row in range(count)]


class PointCells:
    def __init__(self, cells: Iterator[Cell], count: int) -> None:
        self.all = list(itertools.islice(cells, 3 + 2 * count + count * (count + 1) // 2))
        self.loss, self.count, self.shown, *rest = self.all
        self.x, self.gradient, self._hessian = rest[:count], rest[count : 2 * count], rest[2 * count :]

    def hessian(self) -> Matrix:
        return as_triangle(get_all(self._hessian), len(self.x))


class State:
    """A view of the ``lanes`` that ``buffer`` starts with, or with zero of one."""

    def __init__(self, code: SearchCode, buffer: Buffer, lanes: int) -> None:
        cells = (Cell(buffer, place * code.width, lanes) for place in itertools.count())

        def take(count: int) -> list[Cell]:
            return list(itertools.islice(cells, count))

        self.fit, self.phase, self.manner, self.iterations, self.evaluations = take(5)
        self.radius, self.length, self.expected, self.error = take(4)
        self.gain, self.least_gain, self.stretch, self.level, self.failures, self.was_polished = take(
            6
        )  # Of the polish.
        self.first_loss, self.recent_loss, self.first_end, self.weighted, self.was_regular = take(5)
        self.start, self.scales, self.step, self.results = *(take(code.weights) for _ in range(3)), take(code.results)
        self.reciprocals = take(code.weights)  # Of the pivots at the last point that was not stationary.
        (self.probes,) = take(1)  # That have been made.
        # The best point, and the one whose model gives the next step.
        self.point, self.base = PointCells(cells, code.weights), PointCells(cells, code.weights)
        self.size = next(cells).place

    def begin(self, manner: Value | float, where: Value | None = None) -> None:
        """A descent."""
        self.manner.set(manner, where)
        for cell in (self.phase, self.iterations, self.evaluations):
            cell.set(0, where)
