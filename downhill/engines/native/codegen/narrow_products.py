"""Narrow products: two forms of GEMM whose vectors are full where the columns alone would not fill them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....compiler.ir.sizes import round_up
from ....compiler.plan.kernels import Gemm, Ref
from ....compiler.plan.narrow_products import FOLDED_COLUMNS, TRANSPOSED_VECTORS, FoldedGemm, TransposedGemm
from ....compiler.plan.stages import DEPTH
from .frame import Buffer, Frame, emit_code
from .gemm import GemmEmitter, Panel, Span, Tile
from .gemm_packing import Factor, Packer, at_most
from .shuffles import interleaved
from .vector import Value


@emit_code.register
def _emit_folded(code: FoldedGemm, frame: Frame) -> None:
    (_FoldedEmitter if _idle_lanes(code, frame) >= FOLDED_COLUMNS else GemmEmitter)(frame, code, code.columns).emit()


@emit_code.register
def _emit_transposed(code: TransposedGemm, frame: Frame) -> None:
    (_TransposedEmitter(frame, code) if _idle_lanes(code, frame) else GemmEmitter(frame, code, code.columns)).emit()


def _idle_lanes(code: Gemm, frame: Frame) -> int:
    """The form was chosen for the widest vectors, and the columns may fill narrower ones."""
    return -int(code.columns) % (frame.target.vector_bytes // np.dtype(code.dtype).itemsize)


class _FoldingPacker(Packer):
    """A word is some neighbouring lanes. The left factor has its words already, since it runs along the depth."""

    def __init__(self, frame: Frame, lanes: int) -> None:
        super().__init__(frame, lanes, rounds=False, pairs=False)
        self.steps_in_a_word, self.lines_in_a_vector = lanes // FOLDED_COLUMNS, FOLDED_COLUMNS
        self._shift = self.steps_in_a_word.bit_length() - 1

    def whole_words(self, depth: Value) -> tuple[Value, Value | None]:
        return depth >> self._shift, depth & (self.steps_in_a_word - 1)

    def spread(self, line: Buffer, word: Value, steps: Value | None) -> Value:
        size = self.steps_in_a_word
        loaded = line.load(word * size, size, None if steps is None else self.frame.mask(steps, size))
        return loaded.shuffle([*range(size)] * FOLDED_COLUMNS)

    def panel(self, source: Factor, target: Factor, depth: Value, lines: Value, masks: list[Value | None]) -> None:
        frame, size = self.frame, self.steps_in_a_word
        with frame.loop(0, depth, size) as step:
            word = target.at(step >> self._shift, 0).memory
            if source.is_along_depth:
                mask = frame.mask(depth - step, size)
                for line in range(target.along // size):  # Lines past the last repeat it.
                    word.store(line * size, source.at(step, at_most(lines - 1, line)).memory.load(0, size, mask))
                return
            vectors = []
            for number, mask in enumerate(masks):
                part = source.at(0, number * self.lanes)
                steps = [self._across(part, at_most(step + i, depth - 1), depth, mask) for i in range(size)]
                steps = [(step + i < depth).select(each, 0) if i else each for i, each in enumerate(steps)]
                vectors += interleaved(steps, self._shift)
            for place, vector in zip(range(0, target.along, self.lanes), vectors):
                word.store(place, vector)


class _FoldedEmitter(GemmEmitter):
    def _packer(self, lanes: int) -> Packer:
        return _FoldingPacker(self.frame, lanes)

    def _micro_kernel(self, a: Factor, panel: Panel, lines: list[Any]) -> Tile:
        """Each round adds neighbouring lanes, and so makes one vector of two."""
        tile, sides = super()._micro_kernel(a, panel, lines), [range(side, 2 * self.lanes, 2) for side in (0, 1)]
        for _ in range(self.packer.steps_in_a_word.bit_length() - 1):
            tile = [
                [x.shuffle(sides[0], y) + x.shuffle(sides[1], y) for x, y in zip(row[::2], [*row[1::2], row[-1]])]
                for row in tile
            ]
        return tile


def _swapped(ref: Ref) -> Ref:
    return ref._replace(strides=(*ref.strides[:-2], ref.strides[-1], ref.strides[-2]))


class _TransposedEmitter(GemmEmitter):
    """It multiplies the transposes in the other order, a panel at a time, so its rows are the result's columns."""

    def __init__(self, frame: Frame, code: TransposedGemm) -> None:
        a, b = _swapped(code.b), _swapped(code.a)
        length, columns = ("range", frame.end - frame.first) if code.is_cut_by_rows else (code.rows, code.rows)
        super().__init__(frame, replace(code, rows=code.columns, columns=length, a=a, b=b, is_laid_out=True), columns)
        self._first_row = frame.first if code.is_cut_by_rows else 0
        self.has_whole_rows, self.pitch, self.height = True, self.width, int(code.columns)
        padded = round_up(self.height, self.lanes)
        self.sums = Factor(frame.scratch(self.height * self.width, code.dtype), 1, self.width)
        self.result = Factor(frame.scratch(self.width * padded, code.dtype), padded, 1)

    def _most_vectors(self) -> int:
        return TRANSPOSED_VECTORS

    def _cut_axis(self) -> Value:
        cut = super()._cut_axis()
        return (cut == DEPTH).select(cut, -1)

    def _multiply(self, a: Factor, b: Factor, c: Buffer, spans: list[Span], continues: Value) -> None:
        super()._multiply(a, b.at(0, self._first_row), c.shifted(self._first_row * self.height), spans, continues)

    def _tiles(self, a: Factor, panel: Panel, c: Buffer, left: Value, rows: Span, following: Factor) -> None:
        frame, lanes, zero = self.frame, self.lanes, self.frame.number(0)
        super()._tiles(a, panel._replace(adds=zero != 0), self.sums.memory, zero, rows, following)
        masks = [frame.mask(self.height - start, lanes) for start in range(0, self.height, lanes)]
        self.packer.panel(self.sums, self.result, zero + panel.vectors * lanes, zero + self.height, masks)
        for adds in (False, True):
            count = (panel.adds if adds else ~panel.adds).select(at_most(self.columns - left, panel.vectors * lanes), 0)
            with frame.loop(0, count) as row:
                for start, mask in zip(range(0, self.height, lanes), masks):
                    value, place = self.result.at(row, start).memory.load(0, lanes), (left + row) * self.height + start
                    c.store(place, value + c.load(place, lanes, mask) if adds else value, mask)
