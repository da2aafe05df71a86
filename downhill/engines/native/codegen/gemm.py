"""GEMM: the dense matrix product, with packing and a register-tiled micro-kernel.

A tile of the result, a few rows by a few vectors, stays in registers while the depth is walked. The panel
of ``b`` that those tiles share is first copied to where it fits the innermost cache, unless it already does.
Factors that are rounded to bfloat16 are both copied, ``a`` some hundred rows at a time.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....compiler.plan.kernels import MOST_PANEL_DEPTH, PACKED_ROWS, Gemm, Length
from . import bfloat16
from .frame import Buffer, Frame, Register, emit_code
from .gemm_packing import Factor, Packer, at_most
from .shuffles import power_of_two
from .vector import Value

_PANEL_BYTES = 32 * 1024
_MOST_TILE_ROWS, _ROWS_OF_WHOLE_TILES = 8, 24
_BUSY_SUMS = 8  # With fewer, the multipliers wait for their own results.
_MOST_COPIES, _LEAST_SPLIT_DEPTH = 4, 32
_LEAST_IDLE_SHARE = 0.04  # Of the vectors. Less does not repay the code for a second width of panel.

Span = tuple[Value, Value]
Tile = list[list[Value]]  # The vectors of each row.


@emit_code.register
def _emit(code: Gemm, frame: Frame) -> None:
    GemmEmitter(frame, code, frame.length(code.columns)).emit()


class _Width(NamedTuple):
    """The panels of one width, which cover the columns from ``start`` to ``stop``."""

    vectors: int
    start: int
    stop: Any


class Panel(NamedTuple):
    b: Factor
    depth: Value
    vectors: int
    masks: list[Value | None]  # Of the columns in each vector of the result.
    adds: Value  # Whether the result holds the sums of earlier panels.


def _is_at_most(length: Length, limit: int) -> bool:
    return isinstance(length, int) and length <= limit


class GemmEmitter:
    def __init__(self, frame: Frame, code: Gemm, columns: Any) -> None:
        self.frame, self.code = frame, code
        itemsize = np.dtype(code.dtype).itemsize
        self.packer = packer = self._packer(frame.target.vector_bytes // itemsize)
        self.lanes, self.has_whole_rows = packer.lanes, code.is_batched
        self.columns = self.pitch = columns
        self.widths = self._widths()
        self.width, elements = (self.widths[0].vectors * each for each in (packer.lines_in_a_vector, self.lanes))
        words = _PANEL_BYTES // (elements * itemsize) // self.lanes * self.lanes
        words = min(MOST_PANEL_DEPTH >> packer.pairs, words)
        self.panel_depth = words * packer.steps_in_a_word
        is_small = isinstance(code.columns, int) and _is_at_most(code.depth, _PANEL_BYTES // (code.columns * itemsize))
        has_few_rows = _is_at_most(code.rows, 2 * self._height(self.widths[0].vectors))
        reads_in_place = _is_at_most(code.columns, self.width) or has_few_rows or is_small or code.is_laid_out
        self.packs = code.b.strides[-1] != 1 or not reads_in_place or code.rounds or packer.steps_in_a_word > 1
        self.room = frame.scratch(words * elements, code.dtype) if self.packs else None

    def _packer(self, lanes: int) -> Packer:
        code = self.code
        pairs = code.rounds and bfloat16.multiplies_pairs(self.frame.target)
        if isinstance(code.columns, int) and not pairs:
            lanes = min(lanes, max(2, power_of_two(code.columns)))
        return Packer(self.frame, lanes, code.rounds, pairs)

    def _widths(self) -> list[_Width]:
        """As even as can be, so that few lanes are idle and no tile is narrow."""
        code, across = self.code, self.packer.lines_in_a_vector
        most = self._most_vectors()
        if not isinstance(code.columns, int):
            return [_Width(most, 0, self.columns)]
        needed = -(-code.columns // across)
        count = -(-needed // most)
        vectors = -(-needed // count)
        narrow = count * vectors - needed
        if narrow < _LEAST_IDLE_SHARE * needed:
            return [_Width(vectors, 0, code.columns)]
        edge = (count - narrow) * vectors * across
        return [_Width(vectors, 0, edge), _Width(vectors - 1, edge, code.columns)]

    def _most_vectors(self) -> int:
        return _BUSY_SUMS if self.code.rows == 1 else self.frame.target.registers // 8

    def _height(self, vectors: int) -> int:
        return min(_MOST_TILE_ROWS, 3 * self.frame.target.registers // 4 // vectors)

    def emit(self) -> None:
        frame, code = self.frame, self.code
        a, b = (frame.buffer(ref.buffer or 0, code.dtype).shifted(frame.length(ref.offset)) for ref in (code.a, code.b))
        a_strides, b_strides = ([frame.length(each) for each in ref.strides] for ref in (code.a, code.b))
        c, zero = frame.buffer(2, code.dtype), frame.number(0)
        spans = [(zero, zero + length) for length in (frame.length(code.rows), frame.length(code.depth), self.columns)]

        def factors(a: Buffer, b: Buffer) -> tuple[Factor, Factor]:
            return Factor(a, a_strides[-1], a_strides[-2]), Factor(b, b_strides[-2], b_strides[-1])

        if code.is_batched:
            with frame.loop(frame.first, frame.end) as batch:
                pair = factors(a.shifted(batch * a_strides[0]), b.shifted(batch * b_strides[0]))
                self._multiply(*pair, c.shifted(batch * spans[0][1] * self.columns), spans, zero != 0)
            return
        cut = self._cut_axis()
        for axis, (start, stop) in enumerate(spans):
            spans[axis] = (cut == axis).select(frame.first, start), (cut == axis).select(frame.end, stop)
        self._multiply(*factors(a, b), c, spans, (cut == 1) & ~frame.is_fresh)

    def _cut_axis(self) -> Value:
        return self.frame.length("n0")

    def _multiply(self, a: Factor, b: Factor, c: Buffer, spans: list[Span], continues: Value) -> None:
        frame, (rows, depths, columns) = self.frame, spans
        step = self._even_share(depths, self.code.depth, self.panel_depth, self.lanes * self.packer.steps_in_a_word)
        with frame.loop(*depths, step) as top:
            depth, adds = at_most(depths[1] - top, step), continues | (top != depths[0])
            if not self.code.rounds:
                self._panels(a.at(top, 0), b.at(top, 0), c, rows, depth, columns, adds)
                return
            share = self._even_share(rows, self.code.rows, PACKED_ROWS, _ROWS_OF_WHOLE_TILES)
            with frame.loop(*rows, share) as first:
                count = at_most(rows[1] - first, share)
                packed = self.packer.in_own_order(a.at(top, first), frame.buffer(3, self.code.dtype), depth, count)
                self._panels(packed.at(0, -first), b.at(top, 0), c, (first, first + count), depth, columns, adds)

    @staticmethod
    def _even_share(span: Span, length: Length, most: int, multiple: int) -> Any:
        """A short last share would pass over an operand for little work."""
        if _is_at_most(length, most):
            return most
        whole = (span[1] - span[0]).intrinsic("smax", 1)
        count = (whole + (most - 1)) // most
        return at_most(((whole - 1) // count + multiple) // multiple * multiple, most)

    def _panels(self, a: Factor, b: Factor, c: Buffer, rows: Span, depth: Value, columns: Span, adds: Value) -> None:
        for panels in self.widths:
            width = panels.vectors * self.packer.lines_in_a_vector
            # A panel belongs to the range in which it starts.
            skipped = (columns[0] - panels.start).intrinsic("smax", 0)
            first = (skipped + (width - 1)) // width * width + panels.start
            with self.frame.loop(first, at_most(columns[1], panels.stop), width) as left:
                is_last = left + width >= columns[1]
                following = b.at(is_last.select(depth, 0), is_last.select(columns[0], left + width))
                masks = self._masks(panels, left)
                panel = self._packed(Panel(b.at(0, left), depth, panels.vectors, masks, adds), self.columns - left)
                self._tiles(a, panel, c, left, rows, following)

    def _masks(self, panels: _Width, left: Value) -> list[Value | None]:
        width, length = panels.vectors * self.packer.lines_in_a_vector, panels.stop - panels.start
        is_fixed = isinstance(length, int) and (length <= width or length % width == 0)
        remaining = min(length, width) if is_fixed else at_most(self.columns - left, width)
        return [self.frame.mask(remaining - start, self.lanes) for start in range(0, width, self.lanes)]

    def _packed(self, panel: Panel, columns: Value) -> Panel:
        if self.room is None:
            return panel
        packed = Factor(self.room, panel.vectors * self.lanes, 1)
        self.packer.panel(panel.b, packed, panel.depth, columns, panel.masks)
        return panel._replace(b=packed)

    def _tiles(self, a: Factor, panel: Panel, c: Buffer, left: Value, rows: Span, following: Factor) -> None:
        frame, row, vectors = self.frame, rows[0], panel.vectors
        for height, may_overhang in self._heights(vectors):
            after = Register(frame, row)
            prefetch = self._prefetcher(following, (rows[1] - row) // height) if self.code.prefetches else None
            with frame.loop(row, rows[1] if may_overhang else rows[1] - (height - 1), height) as first:
                # Rows past the last repeat it, and store the same result again.
                lines = [at_most(rows[1] - first - 1, i) if may_overhang and i else i for i in range(height)]
                tile = c.shifted(first * self.pitch + left)
                if prefetch and not may_overhang:
                    prefetch()
                    for line in lines:
                        tile.prefetch(frame.number(line) * self.pitch, len(panel.masks) * self.lanes)
                self._store(self._micro_kernel(a.at(0, first), panel, lines), panel, tile, lines)
                after.set(first + height)
            row = after.get()

    def _prefetcher(self, panel: Factor, calls: Value) -> Callable[[], None]:
        """Each call asks for a share of a panel, so that it arrives while the one before it is multiplied."""
        frame, sides = self.frame, (self.panel_depth, self.width)
        (runs, length), pitch = (sides[::-1], panel.across) if panel.is_along_depth else (sides, panel.along)
        share, done = frame.number(runs - 1) // calls.intrinsic("smax", 1) + 1, Register(frame, frame.number(0))

        def prefetch() -> None:
            start = done.get()
            done.set(stop := at_most(start + share, runs))
            with frame.loop(start, stop) as run:
                panel.memory.prefetch(run * pitch, length, level=2)

        return prefetch

    def _heights(self, vectors: int) -> list[tuple[int, bool]]:
        """Of each kind of tile, and whether it may reach past the last row. A lower one would be no quicker."""
        rows, most = self.code.rows, self._height(vectors)
        least = min(most, -(-_BUSY_SUMS // vectors))
        if isinstance(rows, int):
            even = -(-rows // -(-rows // most))
            if rows <= least:
                return [(rows, not self.has_whole_rows)]
            if self.has_whole_rows and even * -(-rows // even) <= rows + 1:
                return [(even, rows % even != 0)]
        return [(most, False), (least, True)] if least < most else [(least, True)]

    def _copies(self, sums: int) -> int:
        """A tile of few sums has several sets of them, which take the steps of the depth in turn."""
        is_shallow = _is_at_most(self.code.depth, _LEAST_SPLIT_DEPTH - 1)
        return 1 if is_shallow else max(1, min(_MOST_COPIES, _BUSY_SUMS // sums))

    def _micro_kernel(self, a: Factor, panel: Panel, lines: list[Any]) -> Tile:
        frame, lanes, b = self.frame, self.lanes, panel.b
        starts = [a.memory.shifted(line * a.across) for line in lines]
        zeros, count = frame.number([0] * lanes, self.code.dtype), self._copies(len(lines) * panel.vectors)
        copies = [[[Register(frame, zeros) for _ in range(panel.vectors)] for _ in lines] for _ in range(count)]
        masks = [None] * panel.vectors if self.packs else panel.masks
        multiply_add = bfloat16.add_products if self.packer.pairs else Value.fma
        # Steps that lie this far apart escape the CPU's own prefetching.
        is_far = self.code.prefetches and a.has_consecutive_lines and not self.code.rounds

        def add_word(k: Value, copy: int = 0, steps: Value | None = None) -> None:
            line = [b.memory.load(k * b.along + i * lanes, lanes, mask) for i, mask in enumerate(masks)]
            if is_far:
                a.memory.prefetch(k * a.along + len(lines) + lanes, 1, level=2)
            for start, sums in zip(starts, copies[copy]):
                factor = self.packer.spread(start, k * a.along, steps)
                for total, value in zip(sums, line):
                    total.set(multiply_add(value, factor, total.get()))

        words, rest = self.packer.whole_words(panel.depth)
        even = words // count * count
        with frame.loop(0, even, count) as k:
            for copy in range(count):
                add_word(k + copy, copy)
        if count > 1:
            with frame.loop(even, words) as k:
                add_word(k)
        if rest is not None:
            with frame.when(rest != 0):
                add_word(words, steps=rest)
        return [[_total(cell) for cell in zip(*row)] for row in zip(*copies)]

    def _store(self, tile: Tile, panel: Panel, c: Buffer, lines: list[Any]) -> None:
        cells = [
            (line * self.pitch + vector * self.lanes, Register(self.frame, value), mask)
            for line, row in zip(lines, tile)
            for vector, (value, mask) in enumerate(zip(row, panel.masks))
        ]
        with self.frame.when(panel.adds):
            for place, total, mask in cells:
                total.set(total.get() + c.load(place, self.lanes, mask))
        for place, total, mask in cells:
            c.store(place, total.get(), mask)


def _total(copies: Sequence[Register]) -> Value:
    return sum((each.get() for each in copies[1:]), copies[0].get())
