"""Batched matrices: what their kernels share, and the unrolled kernel for tiny ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .....compiler.ir.elementwise import Fn
from .....compiler.plan.linalg import LinalgCode, UnrolledLinalgCode
from .....compiler.plan.small_linalg import UnrolledLinalg
from ..frame import Buffer, Frame, emit_code
from ..gemm_packing import at_most
from ..math import elementwise
from ..shuffles import interleaved, power_of_two
from ..vector import Value


class Matrix(NamedTuple):
    """Strides are numbers where the description fixes them."""

    memory: Buffer
    down: Any
    across: Any

    def at(self, row: Any, column: Any) -> Value:
        return self.memory.load(row * self.down + column * self.across)

    def swapped(self) -> "Matrix":
        return Matrix(self.memory, self.across, self.down)

    def from_corner(self, row: Any, column: Any) -> "Matrix":
        return self._replace(memory=self.memory.shifted(row * self.down + column * self.across))


def is_one(length: Any) -> bool:
    return isinstance(length, int) and length == 1


@contextmanager
def each_matrix(code: LinalgCode, frame: Frame) -> Iterator[tuple[Any, list[Matrix]]]:
    """The place in the stack, and the arguments there."""

    def arguments(place: Any) -> list[Matrix]:
        found = []
        for number, ref in enumerate(code.args):
            pitch, down, across = map(frame.length, ref.strides)
            memory = frame.buffer(number, code.dtype).shifted(place * pitch + frame.length(ref.offset))
            found.append(Matrix(memory, down, across))
        return found

    if code.is_by_columns:
        yield 0, arguments(0)
    else:
        with frame.loop(frame.first, frame.end) as place:
            yield place, arguments(place)


def copy_strip(
    frame: Frame, source: Matrix, rows: Any, columns: Any, target: Matrix, lanes: int, is_padded: bool
) -> None:
    """Copy at most one vector of each row. A padded target has room for whole squares of vectors."""
    mask, zero = frame.mask(columns, lanes), frame.number(0)
    if is_one(source.down) and not is_one(source.across):
        lines = [source.memory.shifted(at_most(zero + i, zero + columns - 1) * source.across) for i in range(lanes)]
        with frame.loop(0, rows, lanes) as top:
            square = [line.load(top, lanes, frame.mask(rows - top, lanes)) for line in lines]
            for i, line in reversed(
                list(enumerate(interleaved(square, lanes.bit_length() - 1)))
            ):  # Those past the end are overwritten.
                row = top + i if is_padded else at_most(top + i, zero + rows - 1)
                target.memory.store(row * target.down, line, None if is_padded else mask)
        return
    with frame.loop(0, rows) as row:
        index = row * source.down + (0 if is_one(source.across) else frame.number(range(lanes)) * source.across)
        target.memory.store(row * target.down, source.memory.load(index, lanes, mask), None if is_padded else mask)


def copy_matrix(frame: Frame, source: Matrix, rows: Any, columns: Any, target: Matrix) -> None:
    lanes = lanes_for(frame, source.memory.dtype, columns, most=8)
    with frame.loop(0, columns, lanes) as left:
        copy_strip(frame, source.from_corner(0, left), rows, columns - left, target.from_corner(0, left), lanes, False)


def lanes_for(frame: Frame, dtype: str, length: Any, most: int = 16) -> int:
    lanes = min(most, frame.target.vector_bytes // (4 if dtype == "float32" else 8))
    return min(lanes, max(2, power_of_two(length))) if isinstance(length, int) else lanes


def fill(frame: Frame, memory: Buffer, count: Any, number: float) -> None:
    with frame.loop(0, count) as place:
        memory.store(place, frame.number(number, memory.dtype))


@emit_code.register
def _emit(code: UnrolledLinalgCode, frame: Frame) -> None:
    def apply(function: Fn, *args: Value) -> Value:
        return elementwise.apply(frame, function.label, list(args), code.dtype)

    side, columns = frame.length(code.rows), frame.length(code.columns)
    with each_matrix(code, frame) as (place, args):
        widths = [side, columns][-len(args) :]
        given = [[[x.at(i, j) for j in range(width)] for i in range(side)] for x, width in zip(args, widths)]
        rows = UnrolledLinalg(apply, lambda number: frame.number(number, code.dtype)).result(code.task, *given)
        result = frame.buffer(len(args), code.dtype).shifted(place * (len(rows) * columns))
        for index, value in enumerate(value for row in rows for value in row):
            result.store(index, value)
