"""Host callbacks: emits a call back to Python."""

import contextlib
import functools
import operator

from llvmlite import ir

from ....compiler.plan.callback import CallbackCode
from .frame import Frame, emit_code
from .vector import llvm_type

_SIGNATURE = ir.FunctionType(ir.VoidType(), [llvm_type("int64")])


@emit_code.register
def _emit(code: CallbackCode, frame: Frame) -> None:
    """Python clears the first word of the request once all is well, so that no way of failing passes for success."""
    starts = [
        None if each.buffer is None else frame.buffer(each.buffer, each.dtype).shifted(frame.length(each.offset))
        for each in code.arrays
    ]
    changes = [start.load(0) != frame.length(known) for start, known in zip(starts, code.unless) if start is not None]
    with frame.when(functools.reduce(operator.or_, changes), likely=False) if changes else contextlib.nullcontext():
        words = [frame.length(code.site)]
        for start, each in zip(starts, code.arrays):
            words += [0 if start is None else start.address(), *map(frame.length, each.shape)]
        request = frame.scratch(len(words), "int64")
        for place, word in enumerate(words):
            request.store(place, frame.number(0) + word)
        function = frame.builder.inttoptr(frame.buffer(0, "int64").address().llvm, _SIGNATURE.as_pointer())
        frame.builder.call(function, [request.address().llvm])
        frame.error.set((request.load(0) != 0).cast("int64"))
