"""TRSM, TRMM and Cholesky: blocked triangular solves, products and factorization, which are one sweep.

A panel, a few vectors wide, is copied to working memory. A tile of its rows stays in registers while it takes in the
rows above it, and then settles its own small triangle. An upper triangle is a lower one with the rows read backwards.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from .....compiler.ir.linalg import Triangular, Zeros
from .....compiler.plan.linalg import PANEL_MARGIN, BlockedTriangularCode
from ..frame import Buffer, Frame, Register, emit_code
from ..gemm_packing import at_most
from ..vector import Value
from .stacks import Matrix, copy_strip, each_matrix, fill, lanes_for

_MOST_VECTORS = 3

Row = list[Value]


@emit_code.register
def _emit(code: BlockedTriangularCode, frame: Frame) -> None:
    sweeper = _TriangularEmitter(frame, code)
    with each_matrix(code, frame) as (place, args):
        result = frame.buffer(len(args), code.dtype).shifted(place * sweeper.side * sweeper.columns)
        if isinstance(code.task, Triangular):
            sweeper.apply(code.task, args[0], args[1], result)
        else:
            sweeper.factorize(args[0], result)


class _TriangularEmitter:
    def __init__(self, frame: Frame, code: BlockedTriangularCode) -> None:
        self.frame, self.code = frame, code
        self.side, self.columns = frame.length(code.rows), frame.length(code.columns)
        self.lanes, self.vectors = lanes_for(frame, code.dtype, self.columns), _MOST_VECTORS
        if isinstance(self.columns, int):  # Panels of even width, so that little of the last is idle.
            needed = -(-self.columns // self.lanes)
            self.vectors = -(-needed // -(-needed // _MOST_VECTORS))
        self.width = self.vectors * self.lanes
        self.height = min(8, 3 * frame.target.registers // 4 // self.vectors)
        if isinstance(self.side, int):
            self.height = -(-self.side // -(-self.side // self.height))
        if not isinstance(code.task, Triangular) and not (isinstance(self.side, int) and self.side <= self.width):
            self.height = max(each for each in range(1, self.height + 1) if self.width % each == 0)
        self.scratch = frame.buffer(len(code.args) + 1, code.dtype)
        self.last = frame.number(0) + self.side - 1

    def _load(self, panel: Matrix, row: Value) -> Row:
        return [panel.memory.load(row * panel.down + i * self.lanes, self.lanes) for i in range(self.vectors)]

    def _store(self, panel: Matrix, row: Value, values: Row) -> None:
        for i, value in enumerate(values):
            panel.memory.store(row * panel.down + i * self.lanes, value)

    def _pack(self, source: Matrix, rows: Any, left: Value, panel: Matrix) -> None:
        frame, remaining = self.frame, self.columns - left
        with frame.loop(0, at_most(remaining, self.width), self.lanes) as j:
            copy_strip(
                frame, source.from_corner(0, left + j), rows, remaining - j, panel.from_corner(0, j), self.lanes, True
            )

    def _unpack(self, panel: Matrix, rows: Any, left: Value, result: Buffer, is_upper: bool = False) -> None:
        frame, lanes = self.frame, self.lanes
        masks = [frame.mask(self.columns - left - i * lanes, lanes) for i in range(self.vectors)]
        with frame.loop(0, self.side) as row:
            for i, (value, mask) in enumerate(zip(self._load(panel, at_most(row, rows - 1)), masks)):
                if is_upper:
                    value = (frame.number(range(lanes), "int32") >= (row - left - i * lanes).cast("int32")).select(
                        value, 0
                    )
                result.store(row * self.columns + left + i * lanes, value, mask)

    def _tile(
        self, lines: list[Matrix], panel: Matrix, span: tuple[Any, Value], start: list[Row], subtracts: bool
    ) -> list[Row]:
        """``start`` with each line's multiples of a span of the panel's rows."""
        sums = [[Register(self.frame, value) for value in row] for row in start]
        with self.frame.loop(*span) as k:
            values = self._load(panel, k)
            for line, row in zip(lines, sums):
                factor = line.at(0, k).splat(self.lanes)
                for value, total in zip(values, row):
                    total.set(value.fma(-factor if subtracts else factor, total.get()))
        return [[total.get() for total in row] for row in sums]

    def _substitute(
        self, lines: list[Matrix], panel: Matrix, start: Any, top: Value, settle: Callable[[int, Value, Row], Row]
    ) -> None:
        """Rows past the last repeat its factors, and land in the margin."""
        rows = self._tile(lines, panel, (start, top), [self._load(panel, top + i) for i in range(self.height)], True)
        for i in range(self.height):
            place = at_most(top + i, self.last)
            done = settle(i, place, rows[i])
            self._store(panel, top + i, done)
            for below in range(i + 1, self.height):
                factor = -lines[below].at(0, place).splat(self.lanes)
                rows[below] = [value.fma(factor, total) for value, total in zip(done, rows[below])]

    def apply(self, task: Triangular, triangle: Matrix, other: Matrix, result: Buffer) -> None:
        frame, zero, width = self.frame, self.frame.number(0), self.width
        upright = panel = Matrix(self.scratch.shifted(PANEL_MARGIN * width), width, 1)
        if task.is_upper:
            triangle = Matrix(triangle.from_corner(self.last, self.last).memory, -triangle.down, -triangle.across)
            panel = Matrix(panel.from_corner(self.last, 0).memory, -width, 1)
        first, end = (frame.first, frame.end) if self.code.is_by_columns else (zero, zero + self.columns)
        with frame.loop((first + width - 1) // width, (end + width - 1) // width) as turn:
            if task.zeros is not Zeros.NOWHERE:  # From both ends in turn, so that the threads have equal work.
                turn = ((turn & 1) == 0).select(turn >> 1, (zero + self.columns - 1) // width - (turn >> 1))
            left = turn * width
            start = at_most(left, self.side) if task.zeros is Zeros.ABOVE else zero
            stop = at_most(left + width, self.side) if task.zeros is Zeros.BELOW else zero + self.side
            start, stop = (self.side - stop, self.side - start) if task.is_upper else (start, stop)
            self._pack(other, self.side, left, upright)
            tiles = (self.side - start + self.height - 1) // self.height
            with frame.loop(0, tiles) as number:
                top = start + (number if task.solves else tiles - 1 - number) * self.height
                lines = [triangle.from_corner(at_most(top + i, self.last), 0) for i in range(self.height)]
                if task.solves:
                    self._substitute(lines, panel, start, top, functools.partial(_divided, task, lines))
                else:
                    zeros = [[frame.number([0] * self.lanes, self.code.dtype)] * self.vectors] * self.height
                    for i, row in enumerate(
                        self._tile(lines, panel, (start, at_most(top + self.height, stop)), zeros, False)
                    ):
                        self._store(panel, top + i, row)
            self._unpack(upright, zero + self.side, left, result)

    def factorize(self, matrix: Matrix, result: Buffer) -> None:
        """Each panel of the upper factor is a solve with the panels before it, which are all kept."""
        frame, width, room = self.frame, self.width, self.side + 2 * PANEL_MARGIN
        scales, panels = self.scratch, self.scratch.shifted(room & -PANEL_MARGIN)
        health = Register(frame, frame.number(0, self.code.dtype))
        with frame.loop(0, self.side, width) as left:
            panel, rows = Matrix(panels.shifted(left * room), width, 1), at_most(left + width, self.side)
            self._pack(matrix, rows, left, panel)
            with frame.loop(0, rows, self.height) as top:
                column = top - top // width * width
                own = panels.shifted((top - column) * room + column)
                lines = [Matrix(own.shifted(i), 1, width) for i in range(self.height)]

                def settle(i: int, place: Value, row: Row) -> Row:
                    with frame.when((top >= left) & (top + i < self.side)):
                        self._store(panel, place, row)
                        root = lines[i].at(0, place).intrinsic("sqrt")
                        scales.store(place, 1 / root)
                        health.set(root.fma(1 / root, health.get()))  # NaN for zero or infinity too.
                    return [value * scales.load(place) for value in row]

                self._substitute(lines, panel, 0, top, settle)
            self._unpack(panel, rows, left, result, is_upper=True)
        with frame.when(health.get() != health.get(), likely=False):
            fill(frame, result, self.side * self.side, math.nan)


def _divided(task: Triangular, lines: list[Matrix], i: int, place: Value, row: Row) -> Row:
    if task.is_unit:
        return row
    pivot = lines[i].at(0, place)
    scale = (pivot == 0).select(math.nan, 1 / pivot)
    return [value * scale for value in row]
