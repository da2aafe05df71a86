"""Loops, with the kernels of the body inlined."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ....compiler.plan.kernels import Length
from ....compiler.plan.loop import InlinedKernel, LoopCode
from .frame import Buffer, Frame, Register, emit_code
from .vector import Value, llvm_type


class _LoopEmitter:
    def __init__(self, code: LoopCode, frame: Frame) -> None:
        self.frame = frame
        with frame.at_entry():
            cells = [frame.builder.alloca(llvm_type("uint8" if each == "bool" else each)) for each in code.scalars]
        self._cells = cells
        self.scratches: dict[tuple[int, str, int], Buffer] = {}

    def buffer(self, number: int, dtype: str) -> Buffer:
        return self.frame.buffer(number, dtype) if number >= 0 else Buffer(self.frame, self._cells[~number], dtype)

    def emit(self, kernels: Sequence[InlinedKernel], step: Value) -> None:
        """Once a kernel has failed the others are skipped, as the driver would skip them."""
        frame = self.frame
        for place, kernel in enumerate(kernels):
            inner = _InnerFrame(self, kernel, step)
            emit_code(kernel.code, inner)
            if kernel.first_error is not None:
                error = inner.error.get()
                frame.error.set((error != 0).select(error + kernel.first_error, frame.error.get()))
                with frame.when(error == 0):
                    self.emit(kernels[place + 1 :], step)
                return


class _InnerFrame(Frame):
    """The loop's own function, as one kernel of its body sees it."""

    def __init__(self, loop: _LoopEmitter, kernel: InlinedKernel, step: Value) -> None:
        outer = loop.frame
        vars(self).update(vars(outer))
        self._loop, self._buffers, self._taken = loop, kernel.buffers, Counter[tuple[int, str]]()
        self._sizes = [step * outer.length(slope) + outer.length(start) for start, slope in kernel.sizes]
        self.first, self.end = (each * outer.length(kernel.steps) for each in (outer.first, outer.end))
        self.is_fresh, self.error = self.number(True, "bool"), Register(self, self.number(0))

    def length(self, length: Length) -> Any:
        return length if isinstance(length, int) else self._sizes[int(length[1:])]

    def buffer(self, number: int, dtype: str) -> Buffer:
        return self._loop.buffer(self._buffers[number], dtype)

    def scratch(self, count: int, dtype: str) -> Buffer:
        """The kernels of a body share theirs, or the stack would grow with each."""
        self._taken[count, dtype] += 1
        key = count, dtype, self._taken[count, dtype]
        if key not in self._loop.scratches:
            self._loop.scratches[key] = self._loop.frame.scratch(count, dtype)
        return self._loop.scratches[key]


@emit_code.register
def _emit(code: LoopCode, frame: Frame) -> None:
    zero, steps = frame.number(0), frame.length(code.steps)
    if not code.is_divisible:
        frame.first, frame.end = zero, frame.number(1)  # As constants, so that short loops unroll.
    loop = _LoopEmitter(code, frame)
    loop.emit(code.before, zero)
    made, goes_on = Register(frame, zero), Register(frame, frame.number(True, "bool"))
    if code.when:
        goes_on.set(loop.buffer(code.when[0], "bool").load(frame.length(code.when[1])))
    with frame.repeat_while(lambda: (made.get() < steps) & goes_on.get() & (frame.error.get() == 0)):
        loop.emit(code.body, steps - 1 - made.get() if code.is_reversed else made.get())
        made.set(made.get() + 1)
        if code.stop is not None:
            goes_on.set(~loop.buffer(code.stop, "bool").load(0))
    loop.emit(code.after, zero)
    if code.count is not None:
        loop.buffer(code.count, "int64").store(0, made.get())
