"""Linear algebra on small symmetric matrices, written out entry by entry. Each lane has a matrix of its own."""

import functools
import operator
from collections.abc import Iterable, Sequence

from ...engines.native.codegen.frame import Frame, Register
from ...engines.native.codegen.vector import Value
from ..formulas import Arithmetic
from ..linear.dense import LEAST_EIGENVALUE

Vector = list[Value]
Place = tuple[Value | int, Value | int]
Matrix = list[Vector]  # The rows of its lower triangle.

_MOST_SWEEPS = 30
_NEGLIGIBLE = 1e-8  # Off the diagonal, as a share of what is on it.


def dot(first: Iterable[Value], second: Iterable[Value]) -> Value:
    (a, b), *rest = zip(first, second)
    return functools.reduce(lambda total, pair: pair[0].fma(pair[1], total), rest, a * b)


def total(terms: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, terms)


def any_of(conditions: Iterable[Value]) -> Value:
    return functools.reduce(operator.or_, conditions)


def in_any_lane(condition: Value) -> Value:
    return condition.bits() != 0


def larger(a: Value, b: Value | float) -> Value:
    return (a > b).select(a, b)


def smaller(a: Value, b: Value | float) -> Value:
    return (a < b).select(a, b)


def sqrt(x: Value) -> Value:
    return x.intrinsic("sqrt")


LANES = Arithmetic(Value.select, larger, smaller, sqrt)


def diagonal(matrix: Matrix) -> Vector:
    return [row[-1] for row in matrix]


def full_rows(matrix: Matrix) -> list[Vector]:
    return [[matrix[max(i, j)][min(i, j)] for j in range(len(matrix))] for i in range(len(matrix))]


def times(matrix: Matrix, vector: Vector) -> Vector:
    return [dot(row, vector) for row in full_rows(matrix)]


def among(matrix: Matrix, chosen: Sequence[Value] | None) -> Matrix:
    """With the rows and columns of the identity for the others. None chooses all."""
    if chosen is None:
        return matrix
    return [[(chosen[i] & chosen[j]).select(x, i == j) for j, x in enumerate(row)] for i, row in enumerate(matrix)]


def only(vector: Vector, chosen: Sequence[Value] | None) -> Vector:
    return vector if chosen is None else [is_chosen.select(x, 0) for x, is_chosen in zip(vector, chosen)]


class Cholesky:
    """In the form ``L D Lᵀ``, which needs no square root. A pivot that is mere rounding is raised."""

    def __init__(self, matrix: Matrix) -> None:
        self._diagonal = diagonal(matrix)
        self._lower: Matrix = []
        self._pivots: Vector = []
        self.reciprocals: Vector = []
        for row in matrix:
            scaled: Vector = []
            for entry, earlier in zip(row, self._lower):
                scaled.append(_less(entry, scaled, earlier))
            self._lower.append([each * reciprocal for each, reciprocal in zip(scaled, self.reciprocals)])
            self._pivots.append(pivot := _less(row[-1], scaled, self._lower[-1]))
            self.reciprocals.append(1 / (row[-1] == 0).select(1, larger(pivot, LEAST_EIGENVALUE * row[-1])))

    def has_pivot_below(self, share: float) -> Value:
        """Of its entry on the diagonal. A row of zeros does not count."""
        return any_of(~(pivot >= share * abs(whole)) for pivot, whole in zip(self._pivots, self._diagonal))

    def has_zero_row(self) -> Value:
        return any_of(each == 0 for each in self._diagonal)

    def forward(self, vector: Vector) -> Vector:
        found: Vector = []
        for entry, row in zip(vector, self._lower):
            found.append(_less(entry, row, found))
        return found

    def backward(self, vector: Vector) -> Vector:
        found: Vector = []
        for place in reversed(range(len(vector))):
            found.insert(0, _less(vector[place], [row[place] for row in self._lower[place + 1 :]], found))
        return found

    def solve(self, vector: Vector) -> Vector:
        return self.backward(list(map(operator.mul, self.forward(vector), self.reciprocals)))

    def inverse_form(self, vector: Vector) -> Value:
        """The product of a vector with its own solution."""
        return dot([each * each for each in self.forward(vector)], self.reciprocals)

    def _inverse_columns(self) -> list[Vector]:
        """Of L, from the diagonal down."""
        columns = []
        for place, pivot in enumerate(self._pivots):
            column = [Value.of(pivot.builder, 1, pivot.dtype)]
            for row in self._lower[place + 1 :]:
                column.append(-dot(row[place:], column))
            columns.append(column)
        return columns

    def inverse_root(self, variance: Value) -> list[Vector]:
        """The full rows of a matrix whose product with its transpose is the inverse times ``variance``."""
        roots, zero = [sqrt(variance * each) for each in self.reciprocals], variance.match(0)[1]
        return [[zero] * i + list(map(operator.mul, each, roots[i:])) for i, each in enumerate(self._inverse_columns())]

    def inverse(self, is_whole: bool) -> Matrix:
        """Unless it ``is_whole``, each row has only its entry on the diagonal."""
        columns = self._inverse_columns()
        scaled = [list(map(operator.mul, column, self.reciprocals[place:])) for place, column in enumerate(columns)]
        return [
            [dot(row, columns[j][i - j :]) for j in range(0 if is_whole else i, i + 1)] for i, row in enumerate(scaled)
        ]


def _less(start: Value, first: Iterable[Value], second: Iterable[Value]) -> Value:
    return functools.reduce(lambda rest, pair: (-pair[0]).fma(pair[1], rest), zip(first, second), start)


def absolute(frame: Frame, matrix: Matrix, where: Value) -> Matrix:
    """With the sizes of its eigenvalues in the lanes ``where``, by Jacobi's rotations."""
    count, lanes = len(matrix), where.lanes
    pitch, zero = lanes or 1, frame.number(0, "float64").splat(lanes)
    cells = frame.scratch(2 * count * count * pitch, "float64")  # The matrix, and below it the eigenvectors.

    def get(row: Value | int, column: Value | int) -> Value:
        return cells.load((row * count + column) * pitch, lanes)

    def put(row: Value | int, column: Value | int, value: Value) -> None:
        cells.store((row * count + column) * pitch, value)

    def rotate(first: Place, second: Place, cosine: Value, sine: Value) -> None:
        a, b = get(*first), get(*second)
        put(*first, cosine * a - sine * b)
        put(*second, sine * a + cosine * b)

    for i, row in enumerate(full_rows(matrix)):
        for j, entry in enumerate(row):
            put(i, j, entry)
            put(count + i, j, zero + (i == j))
    has_turned, sweeps = Register(frame, where), Register(frame, frame.number(0))
    with frame.repeat_while(lambda: in_any_lane(has_turned.get()) & (sweeps.get() < _MOST_SWEEPS)):
        sweeps.set(sweeps.get() + 1)
        has_turned.set(zero != 0)
        with frame.loop(1, count) as q, frame.loop(0, q) as p:
            off, gap = get(p, q), (get(q, q) - get(p, p)) * 0.5
            turns = where & (abs(off) > _NEGLIGIBLE * (abs(get(p, p)) + abs(get(q, q))))
            with frame.when(in_any_lane(turns)):
                has_turned.set(has_turned.get() | turns)
                tangent = turns.select(off / (gap + sqrt(gap * gap + off * off).intrinsic("copysign", gap)), 0)
                cosine = 1 / sqrt(1 + tangent * tangent)
                for k in range(2 * count):
                    rotate((k, p), (k, q), cosine, tangent * cosine)
                for k in range(count):
                    rotate((p, k), (q, k), cosine, tangent * cosine)
    vectors = [[get(count + i, k) for k in range(count)] for i in range(count)]
    scaled = [[each * abs(get(k, k)) for k, each in enumerate(row)] for row in vectors]
    return [[dot(scaled[i], vectors[j]) for j in range(i + 1)] for i in range(count)]
