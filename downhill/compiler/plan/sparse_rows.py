"""Sparse updates: the kernels that find the touched rows of a table, and that write them."""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..ir.nodes import Node, Output, Scratch
from ..ir.sizes import count, fixed
from ..ir.sparse_rows import FIRST_OF_SOURCES, ROW_COUNT, ROWS, DistinctRows, RowWrite
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Length, Parameters
from .schedule import Schedule

_BUCKETS_FOR_EACH = 4
_CROSSING = 10
_HAS_GROWN = "a sparse matrix gained entries while it was being trained on; pass a copy"
_TABLE = 0  # The buffer that a ``RowWriteCode`` writes.

_row_slots: weakref.WeakKeyDictionary[Schedule, frozenset[int]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class DistinctRowsCode(Code):
    """Its buffers are the arguments of ``DistinctRows``, all of its outputs, and the buckets of a hash table."""

    buckets: Length
    capacity: Length
    vectors: tuple[tuple[Length, Length], ...]  # The offset and the length of each.
    matrices: tuple[tuple[Length, Length, str, str], ...]  # The rows, the most entries, and the two dtypes of each.

    def lines(self) -> Iterator[str]:
        yield f"distinct rows of {len(self.vectors)} vectors and {len(self.matrices)} sparse matrices"


@dataclass(frozen=True)
class RowWriteCode(Code):
    """Its buffers are the arguments of ``RowWrite``."""

    dtype: str
    columns: int
    offset: Length  # Of the new values.

    def lines(self) -> Iterator[str]:
        yield f"b0[b3[i0]] = b2[i0] for i0 in range(first, min(end, b4))  # {self.dtype}, {self.columns} columns"


def _anywhere(buffer: Node, writes: bool = False) -> Access:
    return Access(buffer, 0, (0,), (1,), writes)


@describe_kernel_op.register(DistinctRows)
def _search(node: DistinctRows, outputs: Sequence[Output]) -> Kernel:
    names, (capacity,), given = Parameters(), node.shape, {each.index: each for each in outputs}
    vectors, parts = node.args[: node.vectors], node.args[node.vectors :]
    # An output that nothing reads is written to working memory.
    lengths = {ROWS: capacity, ROW_COUNT: 1} | {FIRST_OF_SOURCES + n: capacity for n in range(len(node.args))}
    written = [given.get(index) or Scratch((), (length,), "int64") for index, length in lengths.items()]
    matrices = tuple(
        (names.variable(rows), names.variable(given[first + 1].shape[0]), parts[3 * n].dtype, parts[3 * n + 2].dtype)
        for n, rows in enumerate(node.matrix_rows)
        for first in [FIRST_OF_SOURCES + node.vectors + 3 * n]
    )
    buckets = Scratch((), (capacity * _BUCKETS_FOR_EACH,), "int32")
    spans = tuple((names.length(each.offset), names.length(each.shape[0])) for each in vectors)
    code = DistinctRowsCode(names.variable(buckets.shape[0]), names.variable(capacity), spans, matrices)
    accesses = [*(_anywhere(each.base) for each in vectors), *(_anywhere(each, writes=True) for each in outputs)]
    errors: list[tuple[type[Exception], str]] = [(ValueError, _HAS_GROWN)] if parts else []
    buffers = [*(arg.base for arg in node.args), *written, buckets]
    return Kernel(code, (1,), buffers, accesses, names.sizes, capacity * 300, is_divisible=False, errors=errors)


@describe_kernel_op.register(RowWrite)
def _write(node: RowWrite, outputs: Sequence[Output]) -> Kernel:
    table, marks, values, rows, written = node.args
    names, shape = Parameters(), (node.shape[0], fixed(count(node.shape[1:])))
    code = RowWriteCode(node.dtype, shape[1], names.length(values.offset))
    accesses = [
        Access(table, 0, (0, 1), shape, writes=True),  # Tasks never meet in a row.
        Access(values.base, values.offset, (shape[1], 1), shape),
        Access(rows, 0, (1, 0), shape),
        Access(written, 0, (0, 0), shape),
    ]
    return Kernel(code, shape, [table, marks, values.base, rows, written], accesses, names.sizes, count(shape) * 7)


def writing_rows_last(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Nothing reads what a ``RowWriteCode`` writes, and everything that reads its table needs the old values.

    Rows that one core reads and another writes must cross between their caches, so such work counts less for threads.
    """
    tables = {kernel.buffers[_TABLE] for kernel in kernels if isinstance(kernel.code, RowWriteCode)}
    weighed = [
        each if tables.isdisjoint(each.buffers) else replace(each, cost=each.cost // _CROSSING) for each in kernels
    ]
    return sorted(weighed, key=lambda kernel: isinstance(kernel.code, RowWriteCode))


def slots_written_by_rows(schedule: Schedule) -> frozenset[int]:
    if schedule not in _row_slots:  # Batches of changing shapes ask at every update.
        calls = (call for sweep in schedule.parallel_loops for call in sweep.calls)
        _row_slots[schedule] = frozenset(
            call.buffers[_TABLE].slot for call in calls if isinstance(call.code, RowWriteCode)
        )
    return _row_slots[schedule]
