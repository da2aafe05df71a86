"""GEMM: the dense matrix product, with packing and a register-tiled micro-kernel.

A tile of the result, a few rows by a few vectors, stays in registers while the depth is walked. The panel
of ``b`` that those tiles share is first copied to where it fits the innermost cache, unless it already does.
"""

from typing import Any

import numpy as np

from ....compiler.plan.kernels import Gemm
from .frame import Buffer, Frame, Register, emit_code
from .shuffles import interleaved, power_of_two
from .vector import Value

_PANEL_BYTES = 32 * 1024
_MOST_TILE_ROWS = 8
_BUSY_SUMS = 8  # With fewer, the multipliers wait for their own results.
_MOST_COPIES, _LEAST_SPLIT_DEPTH = 4, 32


@emit_code.register
def _emit(code: Gemm, frame: Frame) -> None:
    _GemmEmitter(frame, code).emit()


def at_most(value: Value, limit: Any) -> Value:
    return (value < limit).select(value, limit)


class _GemmEmitter:
    def __init__(self, frame: Frame, code: Gemm) -> None:
        self.frame, self.code = frame, code
        itemsize = np.dtype(code.dtype).itemsize
        self.lanes = frame.target.vector_bytes // itemsize
        self.vectors = most = _BUSY_SUMS if code.rows == 1 else frame.target.registers // 8
        if isinstance(code.columns, int):  # Panels of even width, so that little of the last is idle.
            self.lanes = min(self.lanes, max(2, power_of_two(code.columns)))
            needed = -(-code.columns // self.lanes)
            self.vectors = -(-needed // -(-needed // most))
        self.width = self.vectors * self.lanes
        self.height = min(_MOST_TILE_ROWS, 3 * frame.target.registers // 4 // self.vectors)
        self.panel_depth = min(256, _PANEL_BYTES // (self.width * itemsize) // self.lanes * self.lanes)
        self.columns = frame.length(code.columns)
        self.a_strides, self.b_strides = ([frame.length(each) for each in ref.strides] for ref in (code.a, code.b))

        def is_at_most(length: Any, limit: int) -> bool:
            return isinstance(length, int) and length <= limit

        is_small = isinstance(code.columns, int) and is_at_most(code.depth, _PANEL_BYTES // (code.columns * itemsize))
        reads_in_place = is_at_most(code.columns, self.width) or is_at_most(code.rows, 2 * self.height) or is_small
        self.packs = code.b.strides[-1] != 1 or not (reads_in_place or code.is_laid_out)

    def emit(self) -> None:
        frame, code = self.frame, self.code
        a, b = (frame.buffer(i, code.dtype).shifted(frame.length(ref.offset)) for i, ref in enumerate((code.a, code.b)))
        c = frame.buffer(2, code.dtype)
        zero = frame.number(0)
        spans = [(zero, zero + frame.length(length)) for length in (code.rows, code.depth, code.columns)]
        if code.is_batched:
            with frame.loop(frame.first, frame.end) as batch:
                a, b = a.shifted(batch * self.a_strides[0]), b.shifted(batch * self.b_strides[0])
                self._multiply(a, b, c.shifted(batch * spans[0][1] * self.columns), spans, zero != 0)
            return
        cut = zero + frame.length("n0")
        for axis, (start, stop) in enumerate(spans):
            spans[axis] = (cut == axis).select(frame.first, start), (cut == axis).select(frame.end, stop)
        left, right = spans[2]  # A panel belongs to the range in which it starts.
        spans[2] = (left + (self.width - 1)) // self.width * self.width, right
        self._multiply(a, b, c, spans, (cut == 1) & ~frame.is_fresh)

    def _multiply(self, a: Buffer, b: Buffer, c: Buffer, spans: list[tuple[Value, Value]], continues: Value) -> None:
        frame, columns, (rows, depths, panels) = self.frame, self.columns, spans
        with frame.loop(*depths, self.panel_depth) as top, frame.loop(*panels, self.width) as left:
            depth = at_most(depths[1] - top, self.panel_depth)
            is_fixed = isinstance(columns, int) and (columns <= self.width or columns % self.width == 0)
            remaining = min(columns, self.width) if is_fixed else columns - left
            masks = [frame.mask(remaining - vector * self.lanes, self.lanes) for vector in range(self.vectors)]
            panel = b.shifted(top * self.b_strides[-2] + left * self.b_strides[-1])
            panel = self._pack(panel, depth, columns - left, masks) if self.packs else panel
            row = rows[0]
            for height, may_overhang in self._heights():
                after = Register(frame, row)
                with frame.loop(row, rows[1] if may_overhang else rows[1] - (height - 1), height) as first:
                    # Rows past the last repeat it, and store the same result again.
                    lines = [
                        (rows[1] - first - 1).intrinsic("smin", i) if may_overhang and i else i for i in range(height)
                    ]
                    a_tile = a.shifted(first * self.a_strides[-2] + top * self.a_strides[-1])
                    c_tile = c.shifted(first * columns + left)
                    self._micro_kernel(a_tile, panel, c_tile, lines, depth, masks, continues | (top != depths[0]))
                    after.set(first + height)
                row = after.get()

    def _heights(self) -> list[tuple[int, bool]]:
        """Of each kind of tile, and whether it may reach past the last row. A lower one would be no quicker."""
        rows, least = self.code.rows, min(self.height, -(-_BUSY_SUMS // self.vectors))
        if isinstance(rows, int):
            even = -(-rows // -(-rows // self.height))
            if rows <= least:
                return [(rows, not self.code.is_batched)]
            if self.code.is_batched and even * -(-rows // even) <= rows + 1:
                return [(even, rows % even != 0)]
        return [(self.height, False), (least, True)] if least < self.height else [(least, True)]

    def _pack(self, source: Buffer, depth: Value, remaining: Value, masks: list[Value | None]) -> Buffer:
        frame, lanes = self.frame, self.lanes
        packed = frame.scratch(self.panel_depth * self.width, self.code.dtype)
        down, across = self.b_strides[-2:]
        if self.code.b.strides[-2] == 1 and self.code.b.strides[-1] != 1:
            with frame.loop(0, self.width, lanes) as column, frame.loop(0, depth, lanes) as k:
                mask = frame.mask(depth - k, lanes)
                # Columns past the last repeat it; their results are never stored.
                square = [
                    source.load(at_most(column + i, remaining - 1) * across + k, lanes, mask) for i in range(lanes)
                ]
                for i, line in enumerate(interleaved(square, lanes.bit_length() - 1)):
                    packed.store((k + i) * self.width + column, line)
            return packed
        with frame.loop(0, depth) as k:
            for vector, mask in enumerate(masks):
                index = k * down + vector * lanes * across
                index = index if self.code.b.strides[-1] == 1 else index + frame.number(range(lanes)) * across
                packed.store(k * self.width + vector * lanes, source.load(index, lanes, mask))
        return packed

    def _copies(self, sums: int) -> int:
        """A tile of few sums has several sets of them, which take the steps of the depth in turn."""
        is_shallow = isinstance(self.code.depth, int) and self.code.depth < _LEAST_SPLIT_DEPTH
        return 1 if is_shallow else max(1, min(_MOST_COPIES, _BUSY_SUMS // sums))

    def _micro_kernel(
        self, a: Buffer, b: Buffer, c: Buffer, lines: list[Any], depth: Value, masks: list[Value | None], adds: Value
    ) -> None:
        frame, lanes = self.frame, self.lanes
        cells = [(row, vector) for row in range(len(lines)) for vector in range(self.vectors)]
        starts = [a.shifted(line * self.a_strides[-2]) for line in lines]
        zeros = frame.number([0] * lanes, self.code.dtype)
        copies = [{cell: Register(frame, zeros) for cell in cells} for _ in range(self._copies(len(cells)))]
        sums, *others = copies

        def add_step(k: Value, sums: dict[tuple[int, int], Register]) -> None:
            start = k * (self.width if self.packs else self.b_strides[-2])
            line = [b.load(start + i * lanes, lanes, None if self.packs else mask) for i, mask in enumerate(masks)]
            along = k * self.a_strides[-1]
            for row, factors in enumerate(starts):
                factor = factors.load(along).splat(lanes)
                for vector, value in enumerate(line):
                    sums[row, vector].set(value.fma(factor, sums[row, vector].get()))

        even = depth // len(copies) * len(copies)
        with frame.loop(0, even, len(copies)) as k:
            for number, copy in enumerate(copies):
                add_step(k + number, copy)
        if others:
            with frame.loop(even, depth) as k:
                add_step(k, sums)
            for cell, total in sums.items():
                total.set(sum((copy[cell].get() for copy in others), total.get()))
        places = {(row, vector): lines[row] * self.columns + vector * lanes for row, vector in cells}
        with frame.when(adds):
            for cell, total in sums.items():
                total.set(total.get() + c.load(places[cell], lanes, masks[cell[1]]))
        for cell, total in sums.items():
            c.store(places[cell], total.get(), masks[cell[1]])
