"""Tile selection by a cost model: which axes of a contraction fill the SIMD lanes, and which the registers.

Any choice gives the same sums. Each is priced in cycles, by its multiply-adds, loads, shuffles and stores.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....compiler.plan.contraction import ContractionCode, LoopAxis
from .shuffles import Offsets, power_of_two, runs_of, shuffles_to_load
from .target import Target

Lanes = tuple[tuple[int, int], ...]  # One or two axes, each with the indices of it that a vector holds.

_LAYOUTS_TRIED = 5
_MOST_TILED_AXES = 3
_MOST_PRODUCTS = 96  # In the body of the innermost loop, since more take long to compile.
_GUESSED_BATCH, _GUESSED_LENGTH = 5, 100  # For lengths that arrive with the call.
_TAIL_PRICE = 1.03  # Of the further copy of the code that a remainder needs.


class Tiling(NamedTuple):
    lanes: Lanes
    vectors: dict[int, int]  # Along each axis of a tile.

    def step(self, axis: int) -> int:
        return dict(self.lanes).get(axis, 1) * self.vectors.get(axis, 1)


def lane_offsets(lanes: Lanes, strides: Sequence[int], filled: Sequence[int]) -> Offsets:
    """``strides`` and ``filled`` are for the axes of the lanes; indices from ``filled`` on are idle."""
    offsets = [
        sum(map(int.__mul__, indices, strides)) if all(map(int.__lt__, indices, filled)) else None
        for indices in itertools.product(*(range(count) for _, count in lanes))
    ]
    return (*offsets, *[None] * (power_of_two(len(offsets)) - len(offsets)))


def fixed_strides(axis: LoopAxis) -> list[int]:
    return [stride for stride in axis.strides if isinstance(stride, int)]


class _CostModel:
    """The prices of tiles whose vectors have the given lanes."""

    def __init__(self, search: "_TilingSearch", lanes: Lanes) -> None:
        self.search, self.lanes = search, lanes
        counts = [count for _, count in lanes]
        a, b, result = (
            lane_offsets(lanes, [search.strides[axis][each] for axis, _ in lanes], counts) for each in range(3)
        )
        self.widths = [dict(lanes).get(axis, 1) for axis in range(len(search.lengths))]
        self.vectors = [-(-length // width) for length, width in zip(search.lengths, self.widths)]
        self.loads = [self._loads(offsets, each) for each, offsets in enumerate((a, b))]
        self.shuffles = [shuffles_to_load(offsets) for offsets in (a, b)]
        self.lines = [sum(run.width for run in runs_of(offsets)) / search.line for offsets in (a, b)]
        runs = runs_of(result)
        self.reach = max(runs[0].used) + 1 if len(runs[0].used) > max(runs[0].used) else 0
        halvings = math.log2(math.prod(counts) / sum(len(run.used) for run in runs))
        self.store = self._loads(result, 2) * (1 + search.code.adds) + shuffles_to_load(result) + 1.5 * halvings

    def _loads(self, offsets: Offsets, array: int) -> float:
        """A wide load that straddles two cache lines counts twice."""
        steps = [strides[array] * self.widths[axis] for axis, strides in self.search.strides.items()]
        aligned = math.gcd(*steps, self.search.line)
        return sum(1 + max(0, run.width - aligned) / self.search.line for run in runs_of(offsets))

    def lower_bound(self) -> float:
        """A guess at the price of the best tile, by which few layouts are chosen to be searched."""
        search, price = self.search, 0.5
        for each in (0, 1):
            reuse = math.prod(self.vectors[axis] for axis, strides in search.strides.items() if strides[each] == 0)
            price += (0.2 * self.loads[each] + 0.5 * self.shuffles[each]) / min(8, 2 * reuse)
        depth = math.prod(vectors for vectors, axis in zip(self.vectors, search.code.axes) if axis.is_summed)
        return math.prod(self.vectors) * (price + self.store / (2 * depth))

    def tiles(self) -> Iterator[tuple[float, Tiling]]:
        """Each tile that fits the registers. Elements that windows share are loaded, or summed, once."""
        search = self.search
        free = search.registers - 2 - sum(map(bool, self.shuffles))
        choices = [(axis, self._sizes(axis)) for axis in search.strides]

        def grow(start: int, tile: dict[int, int], reached: list[set[int]]) -> Iterator[tuple[float, Tiling]]:
            yield self._cost(tile, reached), Tiling(self.lanes, tile)
            for place, (axis, sizes) in enumerate(choices[start:] if len(tile) < _MOST_TILED_AXES else (), start):
                steps = [stride * self.widths[axis] for stride in search.strides[axis]]
                for size in sizes:
                    if size * math.prod(tile.values()) > _MOST_PRODUCTS:
                        break
                    a, b, sums = more = [
                        {old + new for old in olds for new in range(0, size * step, step)} if step else olds
                        for olds, step in zip(reached, steps)
                    ]
                    if len(sums) + min(len(a), len(b)) > free:
                        break
                    yield from grow(place + 1, tile | {axis: size}, more)

        return grow(0, {}, [{0}] * 3)

    def _sizes(self, axis: int) -> list[int]:
        vectors = self.vectors[axis]
        if self.search.code.axes[axis].is_summed:  # Only a window gains, by what its neighbors share.
            return [vectors if vectors <= 7 else 4] if vectors > 1 and self.search.is_window(axis) else []
        even = {-(-vectors // -(-vectors // most)) for most in (2, 3, 4, 6, 9, 14, 28)}
        return sorted((even | {size for size in range(2, 29) if vectors % size == 0}) - {1})

    def _cost(self, tile: dict[int, int], reached: list[set[int]]) -> float:
        search = self.search
        a, b, sums = map(len, reached)
        products = math.prod(tile.values())
        loads, shuffles = a * self.loads[0] + b * self.loads[1], a * self.shuffles[0] + b * self.shuffles[1]
        # Two multiply-adds or loads in a cycle, and four cycles before a sum can be added to again.
        step = max(products / 2, loads / 2, 4 * products / sums) + 0.08 * loads + 0.4 * shuffles + 0.7
        step += 0.3 * (a * self.lines[0] + b * self.lines[1])  # They may come from the second cache.
        stores = 4 + sums * self.store
        if search.code.adds:  # A load waits for a store that it partly overlaps.
            stores += 10 * sum(b - a < self.reach for a, b in itertools.pairwise(sorted(reached[2])))
        depth = tiles = 1.0
        for axis, vectors in enumerate(self.vectors):
            size = tile.get(axis, 1)
            steps = (vectors / size + -(-vectors // size)) / 2
            whole = size * self.widths[axis]
            if whole > 1 and (
                axis in search.varying or (search.lengths[axis] > whole and search.lengths[axis] % whole)
            ):
                tiles *= _TAIL_PRICE ** (4 if axis in search.varying else 1)
            if search.code.axes[axis].is_summed:
                depth *= steps
            else:
                tiles *= steps
        return tiles * (depth * step + stores)


class _TilingSearch:
    def __init__(self, code: ContractionCode, target: Target) -> None:
        self.code, self.registers = code, target.registers
        itemsize = np.dtype(code.dtype).itemsize
        self.width, self.line = target.vector_bytes // itemsize, 64 // itemsize
        self.lengths = [axis.length if isinstance(axis.length, int) else _GUESSED_LENGTH for axis in code.axes]
        self.lengths[code.batch] = _GUESSED_BATCH
        for axis, most in code.passes:
            self.lengths[axis] = min(most, self.lengths[axis])
        self.varying = {number for number, axis in enumerate(code.axes) if not isinstance(axis.length, int)}
        self.varying |= {code.batch, *dict(code.passes)}
        # The axes that a tile can span. Those before the batch keep apart what does not fit the cache together.
        self.strides = {
            number: strides
            for number, axis in enumerate(code.axes)
            if len(strides := fixed_strides(axis)) == 3 and self.lengths[number] > 1 and number >= code.batch
        }

    def is_window(self, axis: int) -> bool:
        """Whether steps along it and along an axis that is not summed reach the same element of the first factor."""
        ours = abs(self.strides[axis][0])
        return any(
            ours * i == abs(theirs) * j != 0
            for other, (theirs, _, pitch) in self.strides.items()
            for i, j in ((1, 1), (1, 2), (2, 1))
            if pitch and i < self.lengths[axis] and j < self.lengths[other]
        )

    def lanes(self) -> Iterator[Lanes]:
        yield ()
        axes = [axis for axis in self.strides if axis != self.code.batch]
        for inner in axes:
            length = self.lengths[inner]
            yield ((inner, min(length, self.width)),)
            counts = {count for count in (2, 4, 8, length) if count <= min(length, self.width // 2)}
            for count, outer in itertools.product(sorted(counts), axes):
                if outer != inner and 1 in self.strides[inner]:
                    yield (outer, min(self.lengths[outer], self.width // count)), (inner, count)


def best_tiling(code: ContractionCode, target: Target) -> Tiling:
    search = _TilingSearch(code, target)
    layouts = sorted((_CostModel(search, lanes) for lanes in search.lanes()), key=_CostModel.lower_bound)
    found: list[tuple[float, Tiling]] = []
    for layout in layouts[:_LAYOUTS_TRIED]:
        ideal = math.prod(layout.vectors) / 2
        if all(price > 1.2 * ideal for price, _ in found):
            found.append(min(layout.tiles(), key=lambda each: each[0]))
    return min(found, key=lambda each: each[0])[1]
