"""SpMM: the product of CSR rows, or of their transpose, with a dense matrix."""

import numpy as np

from ....compiler.plan.kernels import SparseMatmulCode
from .frame import Frame, Register, emit_code


@emit_code.register
def _emit(code: SparseMatmulCode, frame: Frame) -> None:
    pointers, indices = (frame.buffer(number, code.index_dtype) for number in (0, 1))
    data, result = frame.buffer(2, code.data_dtype), frame.buffer(4, code.dtype)
    dense = frame.buffer(3, code.dtype).shifted(frame.length(code.dense_offset))
    columns = frame.length(code.columns)
    lanes = frame.target.vector_bytes // np.dtype(code.dtype).itemsize
    lanes = min(lanes, 1 << (columns - 1).bit_length()) if isinstance(columns, int) else lanes
    if code.is_transposed:
        with frame.when(frame.is_fresh):
            result.clear(frame.length(code.result_size))
    with frame.loop(frame.first, frame.end) as row:
        entries = pointers.load(row).cast("int64"), pointers.load(row + 1).cast("int64")
        for column, mask in frame.vectors(0, columns, lanes):
            here = row * columns + column
            line = Register(
                frame, dense.load(here, lanes, mask) if code.is_transposed else frame.number([0] * lanes, code.dtype)
            )
            with frame.loop(*entries) as entry:
                weight, there = data.load(entry).cast(code.dtype), indices.load(entry).cast("int64") * columns + column
                if code.is_transposed:
                    result.store(there, line.get().fma(weight, result.load(there, lanes, mask)), mask)
                else:
                    line.set(dense.load(there, lanes, mask).fma(weight, line.get()))
            if not code.is_transposed:
                result.store(here, line.get(), mask)
