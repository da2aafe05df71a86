"""Householder reflections and Givens rotations, on the rows of small matrices in float64."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..frame import Buffer, Frame, Register
from ..vector import Value
from .stacks import Matrix, lanes_for

_TERMS = 4  # Rows that are combined at once, so that no sum waits for another.
_LEAST_SQUARE = 2.0**-600


class Rows(NamedTuple):
    """Each starts on a whole vector, and what lies beyond its end is finite."""

    memory: Buffer
    pitch: Any

    def row(self, number: Any) -> Buffer:
        return self.memory.shifted(number * self.pitch)

    def matrix(self) -> Matrix:
        return Matrix(self.memory, self.pitch, 1)


def root(x: Value) -> Value:
    return x.intrinsic("sqrt")


class RowOperations:
    def __init__(self, frame: Frame, memory: Buffer, side: Any) -> None:
        self.frame, self._free = frame, memory
        self.lanes = max(_TERMS, lanes_for(frame, "float64", side))

    def take(self, rows: Any, columns: Any) -> Rows:
        """Zeros, with room for ``_TERMS`` rows and a vector to reach over the ends."""
        taken = Rows(self._free, (columns + self.lanes - 1) & -self.lanes)
        size = ((rows + _TERMS - 1) & -_TERMS) * taken.pitch
        taken.memory.clear(size)
        self._free = self._free.shifted(size)
        return taken

    def _zeros(self) -> Register:
        return Register(self.frame, self.frame.number([0] * self.lanes, "float64"))

    def compute(self, target: Buffer, length: Any, function: Callable[..., Value], *sources: Buffer) -> None:
        with self.frame.loop(0, length, self.lanes) as at:
            target.store(at, function(*(each.load(at, self.lanes) for each in sources)))

    def dot(self, first: Buffer, second: Buffer, length: Any) -> Value:
        total = self._zeros()
        with self.frame.loop(0, length, self.lanes) as at:
            total.set(first.load(at, self.lanes).fma(second.load(at, self.lanes), total.get()))
        return total.get().reduce_lanes(operator.add)

    def combine(self, target: Buffer, weights: Buffer, rows: Rows, count: Any, length: Any) -> None:
        """The sum of some rows times their weights, which are followed by zeros."""
        self.compute(target, length, lambda: self.frame.number([0] * self.lanes, "float64"))
        with self.frame.loop(0, count, _TERMS) as top:
            self._add_multiples(target, length, [(weights.load(top + i), rows.row(top + i)) for i in range(_TERMS)])

    def subtract(self, rows: Rows, count: Any, length: Any, *products: tuple[Buffer, Buffer]) -> None:
        """Take outer products from some rows."""
        with self.frame.loop(0, count) as number:
            self._add_multiples(rows.row(number), length, [(-down.load(number), across) for down, across in products])

    def _add_multiples(self, target: Buffer, length: Any, terms: list[tuple[Value, Buffer]]) -> None:
        with self.frame.loop(0, length, self.lanes) as at:
            total = target.load(at, self.lanes)
            for factor, row in terms:
                total = row.load(at, self.lanes).fma(factor, total)
            target.store(at, total)

    def rotate(self, first: Buffer, second: Buffer, length: Any, cosine: Value, sine: Value) -> None:
        with self.frame.loop(0, length, self.lanes) as at:
            a, b = first.load(at, self.lanes), second.load(at, self.lanes)
            first.store(at, a.fma(cosine, b * -sine))
            second.store(at, a.fma(sine, b * cosine))

    def normalize(self, rows: Rows, count: Any) -> Value:
        """Divide by a power of two near the largest element, so that no square overflows, and return that.

        It is NaN or zero for a matrix that is not finite or all zeros.
        """
        largest, zeros, size = self._zeros(), self._zeros(), count * rows.pitch
        with self.frame.loop(0, size, self.lanes) as at:
            value = abs(rows.memory.load(at, self.lanes))
            largest.set((value > largest.get()).select(value, largest.get()))
            zeros.set(value.fma(0, zeros.get()))
        peak = largest.get().reduce_lanes(lambda a, b: (a > b).select(a, b))
        scale = (peak.bitcast("int64") & (0x7FF << 52)).bitcast("float64")
        self.compute(rows.memory, size, lambda value: value * (1 / scale), rows.memory)
        return scale + zeros.get().reduce_lanes(operator.add)

    @contextmanager
    def backwards(self, start: Any, stop: Any) -> Iterator[Value]:
        with self.frame.loop(start, stop) as number:
            yield start + stop - 1 - number

    def copy_row(self, source: Buffer, target: Buffer, length: Any, factor: Any) -> None:
        with self.frame.loop(0, length, self.lanes) as at:
            target.store(at, source.load(at, self.lanes) * factor, self.frame.mask(length - at, self.lanes))

    def householder(self, u: Buffer, length: Value) -> Value:
        """Makes a vector the ``u`` for which ``1 - outer(u, u)`` leaves only its last element, and returns that."""
        frame, numbers = self.frame, self.frame.number(range(self.lanes))
        last, squares = u.load(length - 1), self._zeros()
        with frame.loop(0, length, self.lanes) as at:
            value = (numbers < length - 1 - at).select(u.load(at, self.lanes), 0)
            squares.set(value.fma(value, squares.get()))
        others = squares.get().reduce_lanes(operator.add)
        square, reflects = last.fma(last, others), others > _LEAST_SQUARE
        norm = root(square).intrinsic("copysign", last)
        scale = reflects.select(1 / root(last.fma(norm, square)), 0)
        with frame.loop(0, length, self.lanes) as at:
            value = (numbers == length - 1 - at).select(last + norm, u.load(at, self.lanes))
            u.store(at, (numbers < length - at).select(value * scale, 0))
        return reflects.select(-norm, last)

    def reflect(self, rows: Rows, u: Buffer, count: Any, length: Any, spare: Buffer) -> None:
        """From the left."""
        self.combine(spare, u, rows, count, length)
        self.subtract(rows, count, length, (u, spare))

    def identity(self, side: Any) -> Rows:
        rows = self.take(side, side)
        with self.frame.loop(0, side) as i:
            rows.row(i).store(i, self.frame.number(1, "float64"))
        return rows
