"""Tensor contraction with register tiling: a tile of the result stays in registers while the summed axes are walked."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....compiler.plan.contraction import ContractionCode
from .contraction_tiling import best_tiling, fixed_strides, lane_offsets
from .frame import Buffer, Frame, Register, emit_code
from .shuffles import Offsets, load_lanes, store_sums
from .vector import Value

Count = int | Value


class _Box(NamedTuple):
    """A part of the sum: where it starts in the three arrays, and its length along each axis."""

    buffers: list[Buffer]
    counts: list[Count]


class _Vector(NamedTuple):
    """Where a vector starts in one array, and how many indices of each axis of its lanes it holds."""

    offset: int
    filled: tuple[int, ...]


@emit_code.register
def _emit(code: ContractionCode, frame: Frame) -> None:
    _ContractionEmitter(frame, code).emit()


class _ContractionEmitter:
    def __init__(self, frame: Frame, code: ContractionCode) -> None:
        self.frame, self.code = frame, code
        self.tiling = best_tiling(code, frame.target)
        self.widths = dict(self.tiling.lanes)
        self.summed = [number for number, axis in enumerate(code.axes) if axis.is_summed]

    def emit(self) -> None:
        frame, code = self.frame, self.code
        buffers = [frame.buffer(i, code.dtype).shifted(frame.length(at)) for i, at in enumerate((*code.offsets, 0))]
        whole = _Box(buffers, [frame.length(axis.length) for axis in code.axes])
        whole = self._part(whole, code.batch, frame.first, frame.end - frame.first)
        if code.batch in self.summed:
            with frame.when(frame.is_fresh):
                whole.buffers[2].clear(frame.length(code.size))
        elif code.adds:
            whole.buffers[2].clear((frame.end - frame.first) * frame.length(code.axes[code.batch].strides[2]))
        kept = [axis for axis in range(len(code.axes)) if axis not in self.summed]
        for part in self._passes(whole, code.passes):
            for tile in self._tiles(part, kept):
                self._sum(tile)

    def _part(self, box: _Box, axis: int, start: Count, count: Count) -> _Box:
        strides = self.code.axes[axis].strides
        buffers = [
            buffer.shifted(start * self.frame.length(stride)) if stride else buffer
            for buffer, stride in zip(box.buffers, strides)
        ]
        return _Box(buffers, [*box.counts[:axis], count, *box.counts[axis + 1 :]])

    def _passes(self, box: _Box, passes: Sequence[tuple[int, int]]) -> Iterator[_Box]:
        if not passes:
            yield box
            return
        (axis, most), *rest = passes
        with self.frame.loop(0, box.counts[axis], most) as start:
            count = 1 if most == 1 else (box.counts[axis] - start).intrinsic("smin", most)
            yield from self._passes(self._part(box, axis, start, count), rest)

    def _tiles(self, box: _Box, axes: Sequence[int]) -> Iterator[_Box]:
        """Loops over ``axes``. Each box that is yielded is a place where their body must be written."""
        if not axes:
            yield box
            return
        for start, count in self._steps(axes[0], box.counts[axes[0]]):
            yield from self._tiles(self._part(box, axes[0], start, count), axes[1:])

    def _steps(self, axis: int, length: Count) -> Iterator[tuple[Count, int]]:
        step = self.tiling.step(axis)
        if isinstance(length, int):
            left = length % step
            if length >= 2 * step:
                with self.frame.loop(0, length - left, step) as start:
                    yield start, step
            elif length >= step:
                yield 0, step
            if left:
                yield length - left, left
            return
        done = Register(self.frame, self.frame.number(0))
        for count in dict.fromkeys((step, self.widths.get(axis, 1), 1)):
            with self.frame.loop(done.get(), length - (count - 1), count) as start:
                yield start, count
                done.set(start + count)

    def _products(self, counts: Sequence[Count]) -> Iterator[list[_Vector]]:
        """For each multiply-add of a tile, its vector in each of the three arrays."""
        spans = {axis: counts[axis] for axis in (*self.widths, *self.tiling.vectors)}
        spanned = {axis: count if isinstance(count, int) else self.tiling.step(axis) for axis, count in spans.items()}
        spanned = {axis: min(count, self.tiling.step(axis)) for axis, count in spanned.items()}
        strides = {axis: fixed_strides(self.code.axes[axis]) for axis in spanned}
        for starts in itertools.product(*(range(0, n, self.widths.get(axis, 1)) for axis, n in spanned.items())):
            start_of = dict(zip(spanned, starts))
            yield [
                _Vector(
                    sum(start * strides[axis][array] for axis, start in start_of.items()),
                    tuple(
                        width
                        if strides[axis][array] == 0 and (array == 2 or axis not in self.summed)
                        else min(width, spanned[axis] - start_of[axis])
                        for axis, width in self.widths.items()
                    ),
                )
                for array in range(3)
            ]

    def _offsets(self, vector: _Vector, array: int) -> Offsets:
        strides = [fixed_strides(self.code.axes[axis])[array] for axis in self.widths]
        return lane_offsets(self.tiling.lanes, strides, vector.filled)

    def _load(self, box: _Box, vector: _Vector, array: int) -> Value:
        lanes = zip(self.widths.items(), vector.filled)
        is_last_of_sum = any(axis in self.summed and filled < width for (axis, width), filled in lanes)
        return load_lanes(self.frame, box.buffers[array], vector.offset, self._offsets(vector, array), is_last_of_sum)

    def _sum(self, tile: _Box) -> None:
        frame, targets = self.frame, sorted({target for _, _, target in self._products(tile.counts)})
        zeros = frame.number([0] * len(self._offsets(targets[0], 2)), self.code.dtype)
        sums = {target: Register(frame, zeros) for target in targets}
        for box in self._tiles(tile, self.summed):
            products = list(self._products(box.counts))
            # The factor with fewer vectors stays in registers, and the other passes through one.
            passing = max((0, 1), key=lambda array: len({each[array] for each in products}))
            loaded: list[dict[_Vector, Value]] = [{}, {}]
            values = {target: total.get() for target, total in sums.items()}
            for *factors, target in sorted(products, key=lambda each: each[passing]):
                for array, vector in enumerate(factors):
                    if vector not in loaded[array]:
                        loaded[array][vector] = self._load(box, vector, array)
                values[target] = loaded[0][factors[0]].fma(loaded[1][factors[1]], values[target])
            for target, total in sums.items():
                total.set(values[target])
        for target, total in sums.items():
            store_sums(frame, tile.buffers[2], target.offset, self._offsets(target, 2), total.get(), self.code.adds)
