"""Sparse updates: finds the touched rows of a table with a hash set, and writes them."""

import numpy as np

from ....compiler.ir.sparse_rows import FIRST_OF_SOURCES, ROW_COUNT, ROWS
from ....compiler.plan.sparse_rows import DistinctRowsCode, RowWriteCode
from .frame import Buffer, Frame, Register, emit_code
from .shuffles import power_of_two
from .vector import Value

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64  # Its multiples spread any run of ids evenly over their high bits.


class _RowHashSet:
    """A hash table with linear probing. A bucket holds one more than the place of its row, or zero."""

    def __init__(self, frame: Frame, rows: Buffer, buckets: Buffer, size: Value) -> None:
        self._frame, self._rows, self._buckets, self._size = frame, rows, buckets, size
        self.count = Register(frame, frame.number(0))
        buckets.clear(size)
        rows.store(0, frame.number(0))

    def place_of(self, row: Value) -> Value:
        frame, buckets = self._frame, self._buckets
        bucket = Register(frame, ((((row * _GOLDEN_RATIO) >> 33) & (2**31 - 1)) * self._size) >> 31)

        def held() -> Value:
            return buckets.load(bucket.get()).cast("int64")

        def holds_another() -> Value:
            return (held() != 0) & (self._rows.load((held() - 1).intrinsic("smax", 0)) != row)

        with frame.repeat_while(holds_another):
            bucket.set((bucket.get() + 1 == self._size).select(0, bucket.get() + 1))
        # Without a branch, which repeated rows would make unpredictable.
        is_new = held() == 0
        place = is_new.select(self.count.get(), held() - 1)
        buckets.store(bucket.get(), place + 1)
        self._rows.store(place, row)
        self.count.set(self.count.get() + is_new.cast("int64"))
        return place


@emit_code.register
def _search(code: DistinctRowsCode, frame: Frame) -> None:
    arguments = len(code.vectors) + 3 * len(code.matrices)

    def given_and_made(argument: int, dtype: str) -> tuple[Buffer, Buffer]:
        return frame.buffer(argument, dtype), frame.buffer(arguments + FIRST_OF_SOURCES + argument, dtype)

    rows, buckets = frame.buffer(arguments + ROWS, "int64"), frame.buffer(2 * arguments + FIRST_OF_SOURCES, "int32")
    found = _RowHashSet(frame, rows, buckets, frame.length(code.buckets))
    for number, (offset, length) in enumerate(code.vectors):
        vector, places = given_and_made(number, "int64")
        with frame.loop(0, frame.length(length)) as item:
            places.store(item, found.place_of(vector.load(item + frame.length(offset))))
    for number, (height, most_entries, index_dtype, dtype) in enumerate(code.matrices):
        (pointers, new_pointers), (indices, places), (data, new_data) = (
            given_and_made(len(code.vectors) + 3 * number + part, each)
            for part, each in enumerate((index_dtype, index_dtype, dtype))
        )
        first = pointers.load(0).cast("int64")
        entries = pointers.load(frame.length(height)).cast("int64") - first
        with frame.when(entries > frame.length(most_entries), likely=False):
            frame.leave(1)
        with frame.loop(0, frame.length(height) + 1) as row:
            new_pointers.store(row, pointers.load(row).cast("int64") - first)
        with frame.loop(0, entries) as entry:
            places.store(entry, found.place_of(indices.load(first + entry).cast("int64")))
            new_data.store(entry, data.load(first + entry))
    frame.buffer(arguments + ROW_COUNT, "int64").store(0, found.count.get())
    first_row = rows.load(0)
    with frame.loop(found.count.get(), frame.length(code.capacity)) as spare:
        rows.store(spare, first_row)


@emit_code.register
def _copy(code: RowWriteCode, frame: Frame) -> None:
    table, marks, rows = frame.buffer(0, code.dtype), frame.buffer(1, "uint8"), frame.buffer(3, "int64")
    values = frame.buffer(2, code.dtype).shifted(frame.length(code.offset))
    lanes = min(frame.target.vector_bytes // np.dtype(code.dtype).itemsize, power_of_two(code.columns))
    with frame.loop(frame.first, frame.end.intrinsic("smin", frame.buffer(4, "int64").load(0))) as place:
        row = rows.load(place)
        marks.store(row, frame.number(1))
        for column, mask in frame.vectors(0, code.columns, lanes):
            table.store(row * code.columns + column, values.load(place * code.columns + column, lanes, mask), mask)
