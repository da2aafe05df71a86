"""LU factorization with partial pivoting, for matrices that stay in the innermost caches."""

from typing import Any

from .....compiler.plan.linalg import LUCode
from ..frame import Buffer, Frame, Register, emit_code
from ..vector import Value
from .stacks import Matrix, copy_matrix, each_matrix, lanes_for


def _swap_rows(memory: Buffer, first: Value, second: Value) -> None:
    ours, theirs = memory.load(first), memory.load(second)
    memory.store(first, theirs)
    memory.store(second, ours)


def write_permutations(frame: Frame, exchanges: Buffer, side: Any) -> None:
    """The two rows after the exchanges."""
    order, inverse = exchanges.shifted(side), exchanges.shifted(2 * side)
    with frame.loop(0, side) as row:
        order.store(row, row)
    with frame.loop(0, side) as row:
        _swap_rows(order, row, exchanges.load(row).cast("int64"))
    with frame.loop(0, side) as row:
        inverse.store(order.load(row).cast("int64"), row)


@emit_code.register
def _emit(code: LUCode, frame: Frame) -> None:
    """The working copy has its columns on whole vectors, so that a load finds what the last store left."""
    side = frame.length(code.rows)
    lanes = lanes_for(frame, code.dtype, side)
    pitch, numbers = (side + lanes - 1) & -lanes, frame.number(range(lanes), "int32")
    work = frame.buffer(2, code.dtype)
    factors = work.shifted(side * pitch)
    with each_matrix(code, frame) as (place, (matrix,)):
        result = frame.buffer(1, code.dtype).shifted(place * (side + 3) * side)
        exchanges = result.shifted(side * side)
        copy_matrix(frame, matrix.swapped(), side, side, Matrix(work, pitch, 1))
        with frame.loop(0, side) as k:
            column, start = work.shifted(k * pitch), k & -lanes
            chosen, largest = Register(frame, k), Register(frame, abs(column.load(k)))
            with frame.loop(k + 1, side) as row:
                is_larger = (size := abs(column.load(row))) > largest.get()
                chosen.set(is_larger.select(row, chosen.get()))
                largest.set(is_larger.select(size, largest.get()))
            exchanges.store(k, chosen.get())
            with frame.when(chosen.get() != k), frame.loop(0, side) as j:
                _swap_rows(work.shifted(j * pitch), k, chosen.get())
            scale = (largest.get() == 0).select(1, 1 / column.load(k))
            with frame.loop(start, side, lanes) as top:
                is_below = (numbers > (k - top).cast("int32")) & (numbers < (side - top).cast("int32"))
                values = column.load(top, lanes)
                column.store(top, is_below.select(values * scale, values))
                factors.store(top, is_below.select(-values * scale, 0))
            with frame.loop(k + 1, side) as j:
                other = work.shifted(j * pitch)
                multiple = other.load(k)
                with frame.loop(start, side, lanes) as top:
                    other.store(top, factors.load(top, lanes).fma(multiple, other.load(top, lanes)))
        copy_matrix(frame, Matrix(work, pitch, 1), side, side, Matrix(result, side, 1))
        write_permutations(frame, exchanges, side)
