"""Sorting, binary search and stream compaction (``nonzero``)."""

from typing import Any

import numpy as np

from ....compiler.ir.sort import Sorted
from ....compiler.plan.sort import MOST_PADDING, BinarySearchCode, NonzeroCode, SortCode
from .bitonic import BitonicSorter, bit_length
from .frame import Buffer, Frame, Register, emit_code
from .vector import Value

_LAST = 2**63 - 1


def _key(value: Value) -> Value:
    """An int64 that is ordered as NumPy orders the values. One of 32 bits or fewer leaves its lower half zero."""
    is_wide = value.dtype.endswith("64")
    if value.is_float:
        whole = "int64" if is_wide else "int32"
        bits, last = (value + 0).bitcast(whole), np.iinfo(whole).max  # The sum has no negative zero.
        value = (value != value).select(last, (bits < 0).select(bits ^ last, bits))
    elif value.dtype in ("uint32", "uint64"):
        value = value.cast(value.dtype[1:]) ^ int(np.iinfo(value.dtype[1:]).min)
    return value.cast("int64") << (0 if is_wide else 32)


class _SortEmitter:
    """Each position goes into the low bits of its key, so one sort of integers gives the order, and is stable."""

    def __init__(self, code: SortCode, frame: Frame) -> None:
        self.code, self.frame, self.length = code, frame, frame.length(code.length)
        self.lanes = lanes = frame.target.vector_bytes // 8
        vectors = min(8, MOST_PADDING // lanes)
        is_short = isinstance(self.length, int) and self.length <= vectors * lanes
        if is_short:
            vectors = 1 << ((self.length - 1) // lanes).bit_length()
        self.sorter = BitonicSorter(frame.function.module, vectors, lanes, is_short)
        self.keys, self.spare = frame.buffer(1, "int64"), frame.buffer(2, "int64")
        self.bits = bit_length(frame.number(0) + self.length - 1)
        self.low = (frame.number(1) << self.bits) - 1

    def emit(self) -> None:
        code, frame, keys = self.code, self.frame, self.keys
        with frame.loop(frame.first, frame.end) as row:
            start = row * self.length
            values = frame.buffer(0, code.dtype).shifted(start + frame.length(code.offset))
            padded = self._pad(keys, self.length)
            for place, mask in frame.vectors(0, self.length, self.lanes):
                key = (_key(values.load(place, self.lanes, mask)) & ~self.low) | (
                    place + frame.number(range(self.lanes))
                )
                keys.store(place, key if mask is None else mask.select(key, _LAST))
            self.sorter.sort(frame, keys, padded)
            if code.dtype.endswith("64"):
                self._settle_ties(values)
            with frame.loop(0, self.length) as place:
                source = keys.load(place) & self.low
                for number, kind in enumerate(code.outputs, 3):
                    output = frame.buffer(number, code.dtype if kind is Sorted.VALUES else "int64").shifted(start)
                    if kind is Sorted.RANKS:
                        output.store(source, place)
                    else:
                        output.store(place, values.load(source) if kind is Sorted.VALUES else source)

    def _pad(self, keys: Buffer, length: Any) -> Any:
        """Fills the last block, before the keys are written, and returns the length with it."""
        block = self.sorter.block
        padded = (length + (block - 1)) & -block
        for place in range(0, block, self.lanes):
            keys.store(padded - block + place, self.frame.number([_LAST] * self.lanes))
        return padded

    def _settle_ties(self, values: Buffer) -> None:
        """Wide keys gave up their low bits. Where those alone differ and are out of order, sort that run by them."""
        frame, keys, low = self.frame, self.keys, self.low

        def by_low_bits(place: Value) -> Value:
            source = keys.load(place) & low
            return ((_key(values.load(source)) & low) << self.bits) | source

        def is_tied(place: Value) -> Value:
            return (place < self.length) & ((keys.load(place) ^ keys.load(place - 1)) >> self.bits == 0)

        next_place = Register(frame, frame.number(1))
        with frame.repeat_while(lambda: next_place.get() < self.length):
            with frame.when(is_tied(next_place.get()), likely=False):
                start, is_sorted = next_place.get() - 1, Register(frame, frame.number(True, "bool"))
                with frame.repeat_while(lambda: is_tied(next_place.get())):
                    place = next_place.get()
                    is_sorted.set(is_sorted.get() & (by_low_bits(place - 1) < by_low_bits(place)))
                    next_place.set(place + 1)
                with frame.when(~is_sorted.get()):
                    length = next_place.get() - start
                    padded = self._pad(self.spare, length)
                    with frame.loop(0, length) as place:
                        self.spare.store(place, by_low_bits(start + place))
                    self.sorter.sort(frame, self.spare, padded)
                    with frame.loop(0, length) as place:
                        keys.store(start + place, self.spare.load(place))
            next_place.set(next_place.get() + 1)


@emit_code.register
def _emit_sort(code: SortCode, frame: Frame) -> None:
    _SortEmitter(code, frame).emit()


@emit_code.register
def _emit_search(code: BinarySearchCode, frame: Frame) -> None:
    """Every lane halves its range the same number of times."""
    table, values = (frame.buffer(n, code.dtype).shifted(frame.length(each)) for n, each in enumerate(code.offsets))
    lanes = frame.target.vector_bytes // 8
    for place, mask in frame.vectors(frame.first, frame.end, lanes):
        wanted = _key(values.load(place, lanes, mask))
        found = Register(frame, frame.number([0] * lanes))
        left = Register(frame, frame.number(0) + frame.length(code.length))
        with frame.repeat_while(lambda: left.get() > 0):  # noqa: B023
            half = (left.get() + 1) >> 1
            met = _key(table.load(found.get() + (half - 1)))
            is_before = met <= wanted if code.counts_equal else met < wanted
            found.set(is_before.select(found.get() + half, found.get()))
            left.set(left.get() - half)
        frame.buffer(2, "int64").store(place, found.get(), mask)


@emit_code.register
def _emit_nonzero(code: NonzeroCode, frame: Frame) -> None:
    """Each position is written, and kept only if it is true, so that there is no branch to mispredict."""
    mask, places = frame.buffer(0, "bool").shifted(frame.length(code.offset)), frame.buffer(1, "int64")
    count = Register(frame, frame.number(0))
    with frame.loop(0, frame.length(code.length)) as place:
        places.store(count.get(), place)
        count.set(count.get() + mask.load(place).cast("int64"))
