"""LAPACK calls, by the addresses that SciPy has. It takes matrices by columns, and is never shown a NaN."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from .....compiler.ir.linalg import LU, QR, SVD, Eigh, Task
from .....compiler.plan.linalg import LapackCode, LinalgCode, lapack_workspace, result_sizes
from .. import externals
from ..frame import Buffer, Frame, Register, emit_code
from ..gemm_packing import at_most
from ..vector import Value, declared
from .lu import write_permutations
from .stacks import Matrix, copy_matrix, each_matrix, fill, lanes_for


class LapackCaller:
    def __init__(self, frame: Frame, code: LinalgCode) -> None:
        self.frame, self.code = frame, code
        self.rows, self.columns = (frame.number(0) + frame.length(each) for each in (code.rows, code.columns))
        self.rank = at_most(self.rows, self.columns)
        self.has_failed = Register(frame, frame.number(False, "bool"))
        self._free = frame.buffer(1 + max(1, len(code.parts)), code.dtype)

    def take(self, count: Any) -> Buffer:
        """Working memory, which serves for as many integers too."""
        taken, self._free = self._free, self._free.shifted(count)
        return taken

    def call(self, routine: str, *args: Buffer | Value | int | float | str) -> None:
        builder, (*given, status) = self.frame.builder, map(self._in_memory, (*args, 0))
        symbol = externals.LAPACK_PREFIX + ("s" if self.code.dtype == "float32" else "d") + routine
        pointers = [builder.inttoptr(each.address().llvm, ir.PointerType()) for each in (*given, status)]
        declared(builder, symbol, ir.VoidType(), pointers)
        self.has_failed.set(self.has_failed.get() | (status.load(0) != 0))

    def _in_memory(self, arg: Buffer | Value | int | float | str) -> Buffer:
        if isinstance(arg, Buffer):
            return arg
        dtype = "uint8" if isinstance(arg, str) else self.code.dtype if isinstance(arg, float) else "int32"
        cell = self.frame.scratch(1, dtype)
        cell.store(
            0, arg if isinstance(arg, Value) else self.frame.number(ord(arg) if isinstance(arg, str) else arg, dtype)
        )
        return cell

    def by_columns(self, matrix: Matrix, target: Buffer) -> None:
        frame, code = self.frame, self.code
        rows, columns = frame.length(code.rows), frame.length(code.columns)
        copy_matrix(frame, matrix.swapped(), columns, rows, Matrix(target, rows, 1))


def is_finite(frame: Frame, memory: Buffer, columns: Value, rows: Value, task: Task) -> Value:
    """Of the part that is read of a matrix that is stored by columns."""
    lanes = lanes_for(frame, memory.dtype, None)
    zeros = Register(frame, frame.number([0] * lanes, memory.dtype))
    is_upper = task.is_upper if isinstance(task, Eigh) else None
    with frame.loop(0, columns) as column:
        end = column + 1 if is_upper else rows
        with frame.loop(column if is_upper is False else 0, end, lanes) as top:
            values = memory.load(column * rows + top, lanes, frame.mask(end - top, lanes))
            zeros.set(values.fma(0, zeros.get()))
    return zeros.get().reduce_lanes(lambda a, b: a + b) == 0


@emit_code.register
def _emit(code: LapackCode, frame: Frame) -> None:
    caller, task = LapackCaller(frame, code), code.task
    rows = caller.rows
    with each_matrix(code, frame) as (place, (matrix,)):
        if isinstance(task, LU):
            _eliminate(caller, matrix, frame.buffer(1, code.dtype).shifted(place * (rows + 3) * rows))
        else:
            decompose(caller, matrix, place)


def decompose(caller: LapackCaller, matrix: Matrix, place: Value) -> None:
    frame, code, task, rows, columns = caller.frame, caller.code, caller.code.task, caller.rows, caller.columns
    sizes = result_sizes(task, rows, columns, caller.rank)
    read = {part: frame.buffer(1 + i, code.dtype).shifted(place * sizes[part]) for i, part in enumerate(code.parts)}
    has_all = code.parts != (0,)
    parts = [read.get(part) or caller.take(size if has_all else 1) for part, size in enumerate(sizes)]
    copy = parts[0] if isinstance(task, QR) else caller.take(rows * columns)
    caller.by_columns(matrix, copy)
    caller.has_failed.set(~is_finite(frame, copy, columns, rows, task))
    with frame.when(~caller.has_failed.get()):
        _ROUTINES[type(task)](caller, task, copy, parts, has_all)
    with frame.when(caller.has_failed.get(), likely=False):
        for part, memory in read.items():
            fill(frame, memory, sizes[part], math.nan)


def _eliminate(caller: LapackCaller, matrix: Matrix, result: Buffer) -> None:
    frame, side = caller.frame, caller.rows
    pivots, exchanges = frame.memory_at(caller.take(side).address(), "int32"), result.shifted(side * side)
    caller.by_columns(matrix, result)
    is_good = is_finite(frame, result, side, side, caller.code.task)
    with frame.when(is_good):
        caller.call("getrf", side, side, result, side, pivots)
    with frame.when(~is_good, likely=False):
        fill(frame, result, side * side, math.nan)
    with frame.loop(0, side) as row:
        exchanges.store(row, is_good.select(pivots.load(row).cast("int64") - 1, row))
    write_permutations(frame, exchanges, side)


def _eigensystem(caller: LapackCaller, task: Eigh, a: Buffer, parts: Sequence[Buffer], has_all: bool) -> None:
    side, job, (values, vectors) = caller.rows, "V" if has_all else "N", parts
    triangle, room = "U" if task.is_upper else "L", lapack_workspace(task, side, side, side)
    work, integers = (caller.take(room), room), (caller.take(10 * side + 3), 10 * side + 3)
    if task.routine == "syevr":
        found = caller.take(1), values, vectors, side, caller.take(2 * side)
        caller.call("syevr", job, "A", triangle, side, a, side, 0.0, 0.0, 0, 0, 0.0, *found, *work, *integers)
        return
    caller.call("syevd", job, triangle, side, a, side, values, *work, *integers)
    if has_all:
        copy_matrix(caller.frame, Matrix(a, side, 1), side, side, Matrix(vectors, side, 1))


def _singular_system(caller: LapackCaller, task: SVD, a: Buffer, parts: Sequence[Buffer], has_all: bool) -> None:
    rows, columns, rank, (values, left, right) = caller.rows, caller.columns, caller.rank, parts
    job, room = "N" if not has_all else "A" if task.is_full else "S", lapack_workspace(task, rows, columns, rank)
    vectors = left, rows, right, columns if task.is_full else rank
    caller.call("gesdd", job, rows, columns, a, rows, values, *vectors, caller.take(room), room, caller.take(8 * rank))


def _reflections(caller: LapackCaller, task: QR, a: Buffer, parts: Sequence[Buffer], has_all: bool) -> None:
    rows, columns, rank = caller.rows, caller.columns, caller.rank
    room = lapack_workspace(task, rows, columns, rank)
    scales, work = caller.take(rank), (caller.take(room), room)
    caller.call("geqrf", rows, columns, a, rows, scales, *work)
    if has_all:
        copy_matrix(caller.frame, Matrix(a, rows, 1), rank, rows, Matrix(parts[1], rows, 1))
        caller.call("orgqr", rows, rows if task.is_full else rank, rank, parts[1], rows, scales, *work)


_ROUTINES: dict[type[Task], Callable[..., None]] = {
    Eigh: _eigensystem,
    SVD: _singular_system,
    QR: _reflections,
}
