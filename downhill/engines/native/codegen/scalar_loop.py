"""Scalar loops in SIMD: each lane of a vector iterates until its own result has converged."""

import operator

from ....compiler.plan.scalar_loop import ScalarLoopCode
from .frame import Frame, Register, emit_code
from .math import elementwise


@emit_code.register
def _emit(code: ScalarLoopCode, frame: Frame) -> None:
    lanes, (operations, next_states, until) = frame.target.vector_bytes // 8, code.round
    with frame.loop(frame.first, frame.end, lanes) as start:
        mask = frame.mask(frame.end - start, lanes)  # Also for full vectors, so that the long body is written once.
        loaded = []
        for ref, dtype in code.inputs:
            assert ref.buffer is not None
            buffer = frame.buffer(ref.buffer, dtype).shifted(frame.length(ref.offset))
            loaded.append(buffer.load(start, lanes, mask) if ref.strides[0] else buffer.load(0))
        most, *values = loaded
        states = [Register(frame, each.splat(lanes)) for each in values[: len(next_states)]]
        has_converged = Register(frame, frame.number([False] * lanes, "bool"))
        is_open, rounds = Register(frame, (most > 0).splat(lanes) & mask), Register(frame, frame.number(0))
        with frame.repeat_while(lambda: is_open.get().reduce_lanes(operator.or_)):
            values[: len(states)] = [state.get() for state in states]
            for function, dtype, args, number in operations:
                given = [values[arg] for arg in args]
                values.append(
                    elementwise.apply(frame, function.label, given, dtype) if args else frame.number(number, dtype)
                )
            for state, place in zip(states, next_states):
                state.set(is_open.get().select(values[place], state.get()))
            if until is not None:
                has_converged.set(has_converged.get() | (is_open.get() & values[until]))
            rounds.set(rounds.get() + 1)
            is_open.set(is_open.get() & ~has_converged.get() & (rounds.get() < most))
        for index, ref, dtype in code.outputs:
            assert ref.buffer is not None
            frame.buffer(ref.buffer, dtype).store(start, [*states, has_converged][index].get(), mask)
