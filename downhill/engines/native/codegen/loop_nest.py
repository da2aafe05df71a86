"""SIMD loop nests: nested loops whose innermost is vectorized."""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

from ....compiler.ir.elementwise import Fn
from ....compiler.plan.kernels import EFFECTS, NOWHERE, Instruction, LoopNest, Opcode, Ref
from .frame import Buffer, Frame, Register
from .math import elementwise
from .shuffles import load_lanes, power_of_two
from .vector import Value

_MOST_ROWS_AHEAD, _ELEMENTS_AHEAD = 16, 512
_MOST_HELD_VECTORS = 4  # In a longer line, one vector's total has been stored by the time that it is needed again.
_MOST_UNROLLED_COST = 120
_ROUNDS = (Fn.THREEFRY_FIRST, Fn.THREEFRY_SECOND)
_SHUFFLED_STEPS = range(2, 9)  # With these, a few loads and shuffles are quicker than a gather.


def widest_lanes(code: LoopNest, frame: Frame) -> int:
    return frame.target.vector_bytes // (4 if any(each.dtype.endswith("32") for each in code.body) else 8)


def vectors_in_flight(frame: Frame) -> int:
    """How many vectors one wide value may span, and still leave registers for the rest."""
    return frame.target.registers // 8


def _all(conditions: list[Value | None]) -> Value | None:
    given = [condition for condition in conditions if condition is not None]
    return functools.reduce(operator.and_, given) if given else None


class LoopNestEmitter:
    def __init__(self, frame: Frame, code: LoopNest) -> None:
        self.frame, self.code, self.body = frame, code, code.body
        self.innermost = len(code.inner)
        self.lanes = self._choose_lanes()
        self.counters: list[Value] = []
        self.mask: Value | None = None
        self.values: dict[int, Value] = {}
        self.totals: dict[int, Register] = {}
        self.columns = self._held_columns()
        self.column_totals: dict[int, list[Register]] = {}
        self.vector = 0  # Which of the ``columns`` is being written.
        # The deepest loop that each value changes with, and so where it is computed.
        self.depths: list[int] = []
        for each in code.body:
            axes = [] if each.ref == NOWHERE else [*self._varying(each.ref), *(axis for axis, _, _ in each.ref.window)]
            self.depths.append(max([-1, *axes, *(self.depths[arg] for arg in each.args)]))

    def _varying(self, ref: Ref) -> list[int]:
        return [axis for axis in range(self.innermost + 1) if ref.strides[axis] != 0]

    def _choose_lanes(self) -> int:
        if self.code.is_scalar or any(
            each.opcode is Opcode.CUMULATE and each.number == self.innermost for each in self.body
        ):
            return 0
        lanes = widest_lanes(self.code, self.frame)
        length = self.code.inner[-1] if self.code.inner else None
        if not isinstance(length, int):
            return lanes * vectors_in_flight(self.frame) if self._is_mostly_rounds() else lanes
        is_long_chain = any(each.function.traits.cost >= Fn.SQRT.traits.cost for each in self.body)
        # As one wide vector, the long chains of a few vectors are interleaved, and so overlap.
        return min(lanes * (vectors_in_flight(self.frame) if is_long_chain else 1), max(2, power_of_two(length)))

    def _is_mostly_rounds(self) -> bool:
        """Each of the generator's rounds waits for the one before, so a few vectors take little longer than one."""
        costs = [each.function.traits.cost for each in self.body]
        of_rounds = [cost for cost, each in zip(costs, self.body) if each.function in _ROUNDS]
        return 2 * sum(of_rounds) > sum(costs)

    def _held_columns(self) -> list[tuple[int, Value | None]]:
        """The position and the mask of each vector of a short line, if totals down its columns can be in registers."""
        length = self.code.inner[-1] if self.code.inner and self.lanes else None
        if not isinstance(length, int) or not any(map(self._is_down_columns, self.body)):
            return []
        starts, cost = range(0, length, self.lanes), sum(each.function.traits.cost for each in self.body)
        is_short = len(starts) <= _MOST_HELD_VECTORS and (len(starts) - 1) * cost <= _MOST_UNROLLED_COST
        return [(start, self.frame.mask(length - start, self.lanes)) for start in starts] if is_short else []

    def _is_down_columns(self, each: Instruction) -> bool:
        return each.opcode is Opcode.REDUCE and each.ref.strides[-2] == 0 and each.ref.strides[-1] != 0

    def _total_depth(self, each: Instruction) -> int:
        """The outermost loop across which a reduction or a check can stay in a register."""
        return 0 if each.ref == NOWHERE else max([-1, *self._varying(each.ref)]) + 1

    def emit(self) -> None:
        for each in self.body:
            if each.opcode is Opcode.SCATTER:
                with self.frame.when(self.frame.is_fresh):
                    self._buffer(each).clear(self.frame.length(each.length))
        self._compute(-1)
        self._level(0)

    def _level(self, depth: int) -> None:
        frame = self.frame
        totals = [
            n
            for n, each in enumerate(self.body)
            if each.opcode in (Opcode.REDUCE, Opcode.CHECK) and self._total_depth(each) == depth
        ]
        for number in totals:
            self.totals[number] = Register(frame, self._identity(self.body[number]).splat(self.lanes))
        held = [
            n
            for n, each in enumerate(self.body)
            if self.columns and self._is_down_columns(each) and max([-1, *self._varying(each.ref)[:-1]]) + 1 == depth
        ]
        for number in held:
            identity = self._identity(self.body[number]).splat(self.lanes)
            self.column_totals[number] = [Register(frame, identity) for _ in self.columns]
        self._loop(depth, *((0, frame.length(self.code.inner[depth - 1])) if depth else (frame.first, frame.end)))
        for number in held:
            self._merge_columns(number, depth)
        for number in reversed(totals):
            each = self.body[number]
            total = self.totals[number].get().reduce_lanes(self._combiner(each))
            if each.opcode is Opcode.CHECK:
                frame.error.set(total.select(frame.error.get(), each.number))
            else:
                self._merge(each, total)

    def _loop(self, depth: int, start: Any, stop: Any) -> None:
        frame = self.frame
        if self.code.is_scalar:
            self._iteration(depth, frame.number(0))
        elif depth == self.innermost and self.columns:
            for counter in self._each_column():
                self._iteration(depth, counter)
        elif depth == self.innermost and self.lanes:
            for counter, mask in frame.vectors(start, stop, self.lanes):
                self.mask = mask
                self._iteration(depth, counter)
            self.mask = None
        else:
            with frame.loop(start, stop) as counter:
                self._iteration(depth, counter)

    def _each_column(self) -> Iterator[Value]:
        for vector, (start, mask) in enumerate(self.columns):
            self.vector, self.mask = vector, mask
            yield self.frame.number(start)
        self.mask = None

    def _merge_columns(self, number: int, depth: int) -> None:
        """The totals of all the loops from ``depth`` on count as their first step."""
        outer = self.counters
        starts = [self.frame.number(0) if axis else self.frame.first for axis in range(depth, self.innermost)]
        for counter in self._each_column():
            self.counters = [*outer, *starts, counter]
            self._merge(self.body[number], self.column_totals[number][self.vector].get())
        self.counters = outer

    def _iteration(self, depth: int, counter: Value) -> None:
        self.counters.append(counter)
        self._compute(depth)
        if depth == self.innermost - 1:
            self._prefetch_rows()
        if depth < self.innermost:
            self._level(depth + 1)
        else:
            for number, each in enumerate(self.body):
                if each.opcode in EFFECTS:
                    self._effect(number, each)
        self.counters.pop()

    def _prefetch_rows(self) -> None:
        """A gather's misses would wait for one another behind the arithmetic on each row."""
        now = self.counters[0]
        for each in self.body:
            if each.opcode is Opcode.LOAD and isinstance(each.length, int) and each.length:
                index = self.body[each.args[0]]
                if index.opcode is Opcode.LOAD and not index.args and self.depths[each.args[0]] < self.innermost:
                    steps = math.prod(length for length in self.code.inner if isinstance(length, int))
                    ahead = max(1, min(_MOST_ROWS_AHEAD, _ELEMENTS_AHEAD // steps))
                    self.counters[0] = (now + ahead).intrinsic("smin", self.frame.end - 1)
                    place, _ = self._address(index.ref, [])
                    self._buffer(each).prefetch(self._buffer(index).load(place) * each.length, min(each.length, 256))
        self.counters[0] = now

    def _compute(self, depth: int) -> None:
        for number, each in enumerate(self.body):
            if self.depths[number] == depth and each.opcode not in EFFECTS:
                self.values[number] = self._value(each, [self.values[arg] for arg in each.args])

    def _value(self, each: Instruction, args: list[Value]) -> Value:
        if each.opcode is Opcode.NUMBER:
            return self.frame.number(each.number, each.dtype)
        if each.opcode is Opcode.SIZE:
            return self.frame.length(each.length)
        if each.opcode is Opcode.APPLY:
            return elementwise.apply(self.frame, each.function.label, args, each.dtype)
        if not each.ref.window:
            return self._load(each, args, None)
        outer, inner = self._inside(each.ref)
        is_spread = each.ref.strides[self.innermost] == 0
        loaded = (
            args[0]
            if each.opcode is Opcode.WITHIN
            else self._load(each, [], outer if is_spread else _all([outer, inner]))
        )
        return Value.select(_all([outer, inner]), loaded, args[-1])  # type: ignore[arg-type]

    def _inside(self, ref: Ref) -> tuple[Value | None, Value | None]:
        """Whether the outer loops are inside the window, and which lanes of the innermost are."""
        outer, inner = [], None
        for axis, start, length in ref.window:
            position = self.counters[axis] - self.frame.length(start)
            if axis == self.innermost and self.lanes:
                before, through = (self._lanes_below(edge - position) for edge in (0, self.frame.length(length)))
                inner = through & ~before
            else:
                outer.append((position >= 0) & (position < self.frame.length(length)))
        return _all(list(outer)), inner

    def _lanes_below(self, count: Value) -> Value:
        return self.frame.mask((count < 0).select(0, count), self.lanes)  # type: ignore[return-value]

    def _buffer(self, each: Instruction) -> Buffer:
        assert each.ref.buffer is not None
        return self.frame.buffer(each.ref.buffer, each.dtype)

    def _first_address(self, ref: Ref, indices: list[Value]) -> Value:
        frame = self.frame
        starts = {axis: frame.length(start) for axis, start, _ in ref.window}
        address = frame.number(0) + frame.length(ref.offset)
        for axis in self._varying(ref):
            address += (self.counters[axis] - starts.get(axis, 0)) * frame.length(ref.strides[axis])
        for index, stride in zip(indices, ref.strides[self.innermost + 1 :]):
            address += index * frame.length(stride)
        return address

    def _address(self, ref: Ref, indices: list[Value], contiguous: bool = True) -> tuple[Value, int]:
        """Either the first of some consecutive elements and their number, or an address for each lane."""
        frame, address = self.frame, self._first_address(ref, indices)
        step = ref.strides[self.innermost] if self.lanes else 0
        if step == 1 and contiguous and not address.lanes:
            return address, self.lanes
        return (address + frame.number(range(self.lanes)) * frame.length(step) if step != 0 else address), 0

    def _load(self, each: Instruction, indices: list[Value], inside: Value | None) -> Value:
        step, is_whole = each.ref.strides[self.innermost], not indices and inside is None and self.mask is None
        if self.lanes and is_whole and each.ref.buffer is not None and step in _SHUFFLED_STEPS:
            first = self._buffer(each).shifted(self._first_address(each.ref, []))
            return load_lanes(self.frame, first, 0, tuple(lane * int(step) for lane in range(self.lanes)))
        address, lanes = self._address(each.ref, indices, contiguous=each.ref.buffer is not None)
        if each.ref.buffer is None:
            return address
        return self._buffer(each).load(address, lanes, _all([inside, self.mask if lanes or address.lanes else None]))

    def _identity(self, each: Instruction) -> Value:
        return self.frame.number(each.function.identity(each.dtype), each.dtype)

    @staticmethod
    def _combiner(each: Instruction) -> Any:
        return elementwise.PURE[each.function.label]

    def _effect(self, number: int, each: Instruction) -> None:
        value, *indices = (self.values[arg] for arg in each.args)
        value = value.cast(each.dtype).splat(self.lanes)
        if number in self.totals:
            old = self.totals[number].get()
            new = self._combiner(each)(old, value)
            self.totals[number].set(new if self.mask is None else self.mask.select(new, old))
            return
        if number in self.column_totals:
            total = self.column_totals[number][self.vector]
            total.set(self._combiner(each)(total.get(), value))
            return
        buffer, (address, lanes) = self._buffer(each), self._address(each.ref, indices)
        if each.opcode is Opcode.STORE:
            buffer.store(address, value, self.mask)
        elif each.opcode is Opcode.REDUCE:
            self._merge(each, value)
        elif each.opcode is Opcode.CUMULATE:
            axis = int(each.number)
            has_previous = self.counters[axis] > 0
            previous = buffer.load(
                address - self.frame.length(each.ref.strides[axis]), lanes, _all([has_previous, self.mask])
            )
            buffer.store(address, has_previous.select(self._combiner(each)(previous, value), value), self.mask)
        elif lanes or not self.lanes:
            buffer.store(address, self._combiner(each)(buffer.load(address, lanes, self.mask), value), self.mask)
        else:
            self._scatter_lanes(each, address.splat(self.lanes), value)

    def _scatter_lanes(self, each: Instruction, addresses: Value, values: Value) -> None:
        """One lane after another, as several may hit the same element."""
        frame, buffer = self.frame, self._buffer(each)

        def combine(address: Value, value: Value) -> None:
            buffer.store(address, self._combiner(each)(buffer.load(address), value))

        if self.mask is None:
            for number in range(self.lanes):
                combine(addresses.lane(number), values.lane(number))
            return
        where, what = frame.scratch(self.lanes, "int64"), frame.scratch(self.lanes, each.dtype)
        where.store(0, addresses)
        what.store(0, values)
        with frame.loop(0, self.mask.cast("int64").reduce_lanes(operator.add)) as lane:
            combine(where.load(lane), what.load(lane))

    def _merge(self, each: Instruction, value: Value) -> None:
        """Combine with what earlier rows or blocks have left in memory, unless this is the first."""
        frame, buffer = self.frame, self._buffer(each)
        address, lanes = self._address(each.ref, [])
        reduced = [axis for axis in range(len(self.counters)) if each.ref.strides[axis] == 0]
        is_first = _all(
            [
                frame.is_fresh if each.ref.strides[0] == 0 else None,
                *(self.counters[axis] == (0 if axis else frame.first) for axis in reduced),
            ]
        )
        if is_first is not None:
            value = is_first.select(value, self._combiner(each)(buffer.load(address, lanes, self.mask), value))
        buffer.store(address, value, self.mask)
