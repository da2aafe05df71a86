"""Host callbacks: the kernel that calls back to Python."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ir.callback import Callback, is_measure
from ..ir.nodes import Node, Output, Virtual
from ..ir.sizes import Shape
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Length, Parameters

_COST = 300_000


class CallStopped(Exception):
    """Stands for what a call has left with the engine: an exception, or lengths that the schedule does not have."""


class CallbackArgument(NamedTuple):
    buffer: int | None  # None for an array that is empty, or that nothing reads.
    dtype: str
    offset: Length
    shape: tuple[Length, ...]


@dataclass(frozen=True)
class CallbackCode(Code):
    """Calls the function at buffer 0 with a request: the site, and then the address and the shape of each array."""

    site: Length
    arrays: tuple[CallbackArgument, ...]
    unless: tuple[Length, ...]

    def lines(self) -> Iterator[str]:
        arrays = ", ".join("None" if each.buffer is None else f"b{each.buffer}" for each in self.arrays)
        changes = " or ".join(f"b{each.buffer}[0] != {known}" for each, known in zip(self.arrays, self.unless))
        yield f"call_python({arrays})" + (changes and f" if {changes} else None")


@describe_kernel_op.register(Callback)
def _describe(call: Callback, outputs: Sequence[Output]) -> Kernel:
    caller, *args = call.args
    parameters, accesses = Parameters(), list[Access]()
    parameters.buffer(caller)
    results = {each.index: each for each in outputs}

    def passed(node: Node | None, shape: Shape, writes: bool) -> CallbackArgument:
        lengths = tuple(map(parameters.variable, shape))
        if node is None or isinstance(node.base, Virtual):
            return CallbackArgument(None, "int64", 0, lengths)
        accesses.append(Access(node.base, node.offset, (0, *node.strides), (1, *node.shape), writes))
        return CallbackArgument(parameters.buffer(node.base), node.dtype, parameters.length(node.offset), lengths)

    arrays = [passed(arg, shape, False) for arg, shape in zip(args, call.shapes)]
    arrays += [passed(results.get(place), shape, True) for place, shape in enumerate(call.shapes[len(args) :])]
    unless = tuple(map(parameters.variable, call.unless))
    code = CallbackCode(parameters.variable(id(call.site)), tuple(arrays), unless)
    errors: list[tuple[type[Exception], str]] = [(CallStopped, call.site.title)]
    return Kernel(
        code,
        (1,),
        parameters.buffers,
        accesses,
        parameters.sizes,
        _COST,
        is_divisible=False,
        errors=errors,
        is_measure=is_measure(call),
    )
