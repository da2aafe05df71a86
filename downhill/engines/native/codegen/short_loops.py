"""Loop collapsing: where the innermost loop would not fill a vector, several of its runs share a wide one."""

from collections.abc import Sequence
from typing import Any

from ....compiler.plan.kernels import EFFECTS, NOWHERE, Instruction, LoopNest, Opcode, Ref
from .frame import Frame, emit_code
from .loop_nest import LoopNestEmitter, vectors_in_flight, widest_lanes
from .shuffles import power_of_two
from .vector import Value


@emit_code.register
def _emit(code: LoopNest, frame: Frame) -> None:
    narrowest = widest_lanes(code, frame)
    length = code.inner[-1] if code.inner else None
    if isinstance(length, int) and length < narrowest:
        vectors = 1 if _widens_totals(code, narrowest, frame) else vectors_in_flight(frame)
        lines = _lines_in(code, narrowest * vectors // length)
        lanes = max(narrowest, power_of_two(lines * length))
        if lines > 1 and all(_fits(each, len(code.inner), lines, length, lanes) for each in code.body):
            return _ShortLoopEmitter(frame, code, lines, lanes).emit()
    LoopNestEmitter(frame, code).emit()


def _widens_totals(code: LoopNest, lanes: int, frame: Frame) -> bool:
    """Whether the total of each line needs two registers for a vector. Gathering from so many is slow."""
    return 8 * lanes > frame.target.vector_bytes and any(
        each.opcode is Opcode.REDUCE and each.dtype.endswith("64") and each.ref.strides[len(code.inner) - 1] != 0
        for each in code.body
    )


def _lines_in(code: LoopNest, most: int) -> int:
    """Even shares, where their number is known."""
    total = code.inner[-2] if len(code.inner) > 1 else None
    return -(-total // -(-total // most)) if isinstance(total, int) else most


def _fits(each: Instruction, innermost: int, lines: int, length: int, lanes: int) -> bool:
    """Whether what an instruction touches of these lines lies within one vector in memory."""
    if each.opcode in (Opcode.SCATTER, Opcode.CUMULATE) or each.ref.window:
        return False
    if each.ref == NOWHERE:
        return True
    down, across = each.ref.strides[innermost - 1 : innermost + 1]
    if not (isinstance(down, int) and isinstance(across, int)):
        return False
    if each.opcode is Opcode.LOAD:
        return not each.args and min(down, across) >= 0 and (lines - 1) * down + (length - 1) * across < lanes
    return (down, across) in [(length, 1), *[(0, 0), (0, 1), (1, 0)] * (each.opcode is Opcode.REDUCE)]


class _ShortLoopEmitter(LoopNestEmitter):
    def __init__(self, frame: Frame, code: LoopNest, lines: int, lanes: int) -> None:
        super().__init__(frame, code)
        self.lanes, self.lines, self.length = lanes, lines, int(code.inner[-1])
        self.outer = self.innermost - 1  # The loop over lines.
        self.columns = [(0, frame.mask(self.length, self.lanes))]
        self.filled: Any = lines  # How many lines the vector at hand holds.

    def _loop(self, depth: int, start: Any, stop: Any) -> None:
        if depth < self.outer:
            return super()._loop(depth, start, stop)
        frame = self.frame
        is_even = isinstance(start, int) and isinstance(stop, int) and (stop - start) % self.lines == 0
        with frame.loop(start, stop, self.lines) as counter:
            self.filled = self.lines if is_even else (stop - counter).intrinsic("smin", self.lines)
            self.counters += [counter, frame.number(0)]
            self._compute(depth)
            self._compute(depth + 1)
            for number, each in enumerate(self.body):
                if each.opcode in EFFECTS:
                    self.mask = frame.mask(self.filled * self.length, self.lanes)
                    self._effect(number, each)
            del self.counters[-2:]
        self.mask = None

    def _steps(self, ref: Ref) -> tuple[int, int]:
        return int(ref.strides[self.outer]), int(ref.strides[self.innermost])

    def _address(self, ref: Ref, indices: list[Value], contiguous: bool = True) -> tuple[Value, int]:
        return self._first_address(ref, indices), self.lanes * any(self._steps(ref))

    def _load(self, each: Instruction, indices: list[Value], inside: Value | None) -> Value:
        (down, across), (address, lanes) = self._steps(each.ref), self._address(each.ref, [])
        if not lanes:
            return address if each.ref.buffer is None else self._buffer(each).load(address)
        places = [line * down + place * across for line in range(self.lines) for place in range(self.length)]
        places += [lane if (down, across) == (self.length, 1) else 0 for lane in range(len(places), lanes)]
        if each.ref.buffer is None:
            return address + self.frame.number(places)
        count = (self.length - 1) * across + 1 + (down and (self.filled - 1) * down)
        return self._buffer(each).load(address, lanes, self.frame.mask(count, lanes)).shuffle(places)

    def _effect(self, number: int, each: Instruction) -> None:
        if number in self.column_totals:
            (total,), value = self.column_totals[number], self.values[each.args[0]].cast(each.dtype)
            new = self._combiner(each)(total.get(), value)
            total.set(new if self.mask is None else self.mask.select(new, total.get()))
        elif each.opcode is Opcode.REDUCE and self._steps(each.ref) == (1, 0):
            value = self.values[each.args[0]].cast(each.dtype).splat(self.lanes)
            groups = [range(line * self.length, (line + 1) * self.length) for line in range(self.lines)]
            self.mask = self.frame.mask(self.filled, self.lanes)
            self._merge(each, self._gathered(each, value, groups))
        else:
            super()._effect(number, each)

    def _merge_columns(self, number: int, depth: int) -> None:
        (total,) = self.column_totals[number]
        groups = [range(place, self.lines * self.length, self.length) for place in range(self.length)]
        total.set(self._gathered(self.body[number], total.get(), groups))
        super()._merge_columns(number, depth)

    def _gathered(self, each: Instruction, value: Value, groups: Sequence[range]) -> Value:
        """Lane ``i`` gets the total of the lanes in group ``i``. The groups have one size, which each round halves."""
        identity, spare = self._identity(each).splat(self.lanes), self.lanes
        while (size := len(groups[0])) > 1:
            half = -(-size // 2)
            picks = [
                [group[i + at] if i + at < size else spare for i in range(half) for group in groups] for at in (0, half)
            ]
            value = self._combiner(each)(
                *(value.shuffle((lanes + [spare] * spare)[:spare], identity) for lanes in picks)
            )
            groups = [range(number, half * len(groups), len(groups)) for number in range(len(groups))]
        return value
