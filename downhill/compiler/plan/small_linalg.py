"""Unrolled factorizations of tiny matrices, as straight-line code for a kernel or the body of a loop."""

import math
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from ..ir.elementwise import Fn
from ..ir.linalg import LU, Cholesky, Task, Triangular
from ..ir.sizes import Dim

MOST_OPERATIONS = 330

Scalar = TypeVar("Scalar")


def operation_count(task: Task, side: Dim, columns: Dim) -> float:
    if not (isinstance(side, int) and isinstance(columns, int)):
        return math.inf
    if isinstance(task, LU):
        return 2 * side**2 * (side + 2)
    return side**2 * (side / 3 + 2) if isinstance(task, Cholesky) else side * (side + 2) * columns + side**2


class UnrolledLinalg(Generic[Scalar]):
    """Matrices are lists of rows."""

    def __init__(self, apply: Callable[..., Scalar], number: Callable[[float], Scalar]) -> None:
        self._apply, self._number = apply, number

    def result(self, task: Task, *matrices: list[list[Scalar]]) -> list[list[Scalar]]:
        if isinstance(task, Triangular):
            assert task.solves
            return self._substituted(task, *matrices)
        return self._cholesky(*matrices) if isinstance(task, Cholesky) else self._eliminated(*matrices)

    def _less(self, start: Scalar, left: Sequence[Scalar], right: Sequence[Scalar]) -> Scalar:
        for pair in zip(left, right):
            start = self._apply(Fn.SUBTRACT, start, self._apply(Fn.MULTIPLY, *pair))
        return start

    def _reciprocal(self, x: Scalar, of_zero: float) -> Scalar:
        is_zero = self._apply(Fn.EQUAL, x, self._number(0))
        return self._apply(Fn.SWITCH, is_zero, self._number(of_zero), self._apply(Fn.RECIPROCAL, x))

    def _cholesky(self, a: list[list[Scalar]]) -> list[list[Scalar]]:
        apply, side = self._apply, len(a)
        columns: list[list[Scalar]] = [[] for _ in a]
        health = self._number(0)
        for i in range(side):
            root = apply(Fn.SQRT, self._less(a[i][i], columns[i], columns[i]))
            scale = apply(Fn.RECIPROCAL, root)
            health = apply(Fn.ADD, health, apply(Fn.MULTIPLY, root, scale))  # NaN for a root of zero or infinity too.
            for j in range(i + 1, side):
                columns[j].append(apply(Fn.MULTIPLY, self._less(a[i][j], columns[i], columns[j]), scale))
            columns[i].append(root)
        zero = apply(Fn.SWITCH, apply(Fn.ISNAN, health), self._number(math.nan), self._number(0))
        return [[apply(Fn.ADD, columns[j][i], zero) if i <= j else zero for j in range(side)] for i in range(side)]

    def _substituted(self, task: Triangular, a: list[list[Scalar]], b: list[list[Scalar]]) -> list[list[Scalar]]:
        rows: dict[int, list[Scalar]] = {}
        for i in range(len(a))[:: -1 if task.is_upper else 1]:
            row = [
                self._less(x, [a[i][k] for k in rows], [each[j] for each in rows.values()]) for j, x in enumerate(b[i])
            ]
            scale = None if task.is_unit else self._reciprocal(a[i][i], math.nan)
            rows[i] = row if scale is None else [self._apply(Fn.MULTIPLY, x, scale) for x in row]
        return [rows[i] for i in range(len(a))]

    def _eliminated(self, a: list[list[Scalar]]) -> list[list[Scalar]]:
        apply, side = self._apply, len(a)
        places = [self._number(i) for i in range(side)]
        rows, exchanges = [[*row, place] for row, place in zip(a, places)], []
        for k in range(side):
            chosen, largest = places[k], apply(Fn.ABSOLUTE, rows[k][k])
            for i in range(k + 1, side):
                size = apply(Fn.ABSOLUTE, rows[i][k])
                is_larger = apply(Fn.GREATER, size, largest)
                chosen, largest = (
                    apply(Fn.SWITCH, is_larger, places[i], chosen),
                    apply(Fn.SWITCH, is_larger, size, largest),
                )
            exchanges.append(chosen)
            for i in range(k + 1, side):
                is_chosen = apply(Fn.EQUAL, chosen, places[i])
                pairs = list(zip(rows[k], rows[i]))
                rows[k] = [apply(Fn.SWITCH, is_chosen, theirs, ours) for ours, theirs in pairs]
                rows[i] = [apply(Fn.SWITCH, is_chosen, ours, theirs) for ours, theirs in pairs]
            scale = self._reciprocal(rows[k][k], 1)
            for row in rows[k + 1 :]:
                row[k] = apply(Fn.MULTIPLY, row[k], scale)
                row[k + 1 : side] = [self._less(row[j], [row[k]], [rows[k][j]]) for j in range(k + 1, side)]
        *columns, order = map(list, zip(*rows))
        inverse_order = [places[0]] * side
        for place, source in zip(places[1:], order[1:]):
            hits = [apply(Fn.EQUAL, source, each) for each in places]
            inverse_order = [apply(Fn.SWITCH, hit, place, old) for hit, old in zip(hits, inverse_order)]
        return [*columns, exchanges, order, inverse_order]
