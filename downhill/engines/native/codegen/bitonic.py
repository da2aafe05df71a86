"""Bitonic sort: Batcher's network on 64-bit integers, which has no branch on the data and is all vector code.

Every comparison puts the lesser value first. The array can then be thought of as padded with infinities to a power of
two, and comparisons with those are left out. Recursion keeps each part in cache for as long as it fits.
"""

import contextlib
from collections.abc import Iterator, Sequence

from llvmlite import ir

from .frame import Buffer, FunctionBuilder
from .vector import Value, declared, llvm_type


def bit_length(number: Value) -> Value:
    zeros = declared(number.builder, "llvm.ctlz.i64", number.llvm.type, [number.llvm, llvm_type("bool")(0)])
    return 64 - number.like(zeros)


def _compare_exchange(first: Value, second: Value) -> tuple[Value, Value]:
    return first.intrinsic("smin", second), first.intrinsic("smax", second)


def _crossed(vector: Value, pattern: int) -> Value:
    return vector.shuffle([lane ^ pattern for lane in range(vector.lanes)]) if pattern else vector


def _exchanged(vectors: Sequence[Value], pattern: int) -> list[Value]:
    """Orders each element with the one whose position differs in the bits of ``pattern``."""
    lanes, result = vectors[0].lanes, list(vectors)
    between, within = divmod(pattern, lanes)
    for place, vector in enumerate(vectors):
        if not between:
            low, high = _compare_exchange(vector, _crossed(vector, within))
            result[place] = low.shuffle([lane + lanes * (lane ^ within < lane) for lane in range(lanes)], high)
        elif place < (other := place ^ between):
            low, high = _compare_exchange(vector, _crossed(vectors[other], within))
            result[place], result[other] = low, _crossed(high, within)
    return result


def _halvings(length: int) -> list[int]:
    return [length >> shift for shift in range(1, length.bit_length())]


class BitonicSorter:
    """Sorts whole blocks of ``vectors * lanes`` elements, each of which is held in registers."""

    def __init__(self, module: ir.Module, vectors: int, lanes: int, is_one_block: bool) -> None:
        self._module, self._lanes, self._is_one_block = module, lanes, is_one_block
        self.block = vectors * lanes

    def sort(self, code: FunctionBuilder, keys: Buffer, length: Value | int) -> None:
        self._call(code, "sort", keys, length)

    def _call(self, code: FunctionBuilder, part: str, keys: Buffer, length: Value | int) -> None:
        name = f"bitonic_{part}_{self.block}_{self._is_one_block}"
        if name not in self._module.globals:
            routine = FunctionBuilder(self._module, name, 2)
            routine.function.linkage = "internal"
            address, count = routine.parameters
            (self._sort if part == "sort" else self._merge)(routine, routine.memory_at(address, "int64"), count)
            routine.leave(0)
        code.builder.call(self._module.globals[name], [keys.address().llvm, (code.number(0) + length).llvm])

    @contextlib.contextmanager
    def _beyond_a_block(
        self, code: FunctionBuilder, keys: Buffer, length: Value, patterns: Sequence[int]
    ) -> Iterator[Value]:
        """One block goes through ``patterns``. For more, the body gets the largest power of two below the length."""
        with code.when(length == self.block):
            self._in_registers(keys, range(0, self.block, self._lanes), patterns)
            code.leave(0)
        yield code.number(1) << (bit_length(length - 1) - 1)

    def _in_registers(self, keys: Buffer, places: Sequence[Value | int], patterns: Sequence[int]) -> None:
        vectors = [keys.load(place, self._lanes) for place in places]
        for pattern in patterns:
            vectors = _exchanged(vectors, pattern)
        for place, vector in zip(places, vectors):
            keys.store(place, vector)

    def _sort(self, code: FunctionBuilder, keys: Buffer, length: Value) -> None:
        lanes, runs = self._lanes, _halvings(self.block)[::-1]
        patterns = [pattern for run in runs for pattern in (2 * run - 1, *_halvings(run))]
        if self._is_one_block:
            return self._in_registers(keys, range(0, self.block, lanes), patterns)
        with self._beyond_a_block(code, keys, length, patterns) as half:
            self._on_both(code, "sort", keys, half, length)
            with code.loop(0, length - half, lanes) as distance:
                self._in_registers(keys, [half - lanes - distance, half + distance], [2 * lanes - 1])
            self._on_both(code, "merge", keys, half, length)

    def _merge(self, code: FunctionBuilder, keys: Buffer, length: Value) -> None:
        """Sorts what rises and falls only once."""
        lanes = self._lanes
        with self._beyond_a_block(code, keys, length, _halvings(self.block)) as half:
            with code.when((length == half * 2) & (length >= 4 * self.block)):  # Two steps in one pass over memory.
                quarter = half >> 1
                with code.loop(0, quarter, lanes) as place:
                    self._in_registers(keys, [place + quarter * part for part in range(4)], [2 * lanes, lanes])
                with code.loop(0, length, quarter) as start:
                    self._call(code, "merge", keys.shifted(start), quarter)
                code.leave(0)
            with code.loop(0, length - half, lanes) as place:
                self._in_registers(keys, [place, half + place], [lanes])
            self._on_both(code, "merge", keys, half, length)

    def _on_both(self, code: FunctionBuilder, part: str, keys: Buffer, half: Value, length: Value) -> None:
        self._call(code, part, keys, half)
        self._call(code, part, keys.shifted(half), length - half)
