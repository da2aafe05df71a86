"""Loops as kernels, each of which holds the kernels of its body.

If each of those keeps to the rows that it is called for, so does the loop: a thread then takes its block of rows
through all the steps, in one stage with what comes before and after.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..ir.loop import Kept, Loop, Record, State
from ..ir.nodes import Node, Output, Scratch, Store, View, in_order
from ..ir.sizes import Dim, along, count, size_of, steps_in, total, typical
from .fuse import fuse
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Gemm, Kernel, Length, LoopNest, Parameters
from .stages import is_block_local
from .unroll import unrolled

_STEP_COST = 300  # Of starting a kernel and waiting for its result, in hundredths of a nanosecond.
_LEAST_ROWS, _LEAST_ELEMENTS = 16, 256  # In a block, for its products and for its vectors.
_CACHED_WEIGHTS = 2**17  # More are read from afar at each step, which only more rows repay.


class InlinedKernel(NamedTuple):
    """A kernel inside a loop."""

    code: Code
    buffers: tuple[int, ...]  # The loop's own, or counting down from -1 its scalars.
    sizes: tuple[tuple[Length, Length], ...]  # Each at the first step, and what a step adds.
    steps: Length  # Of its outermost loop, for each of the loop's rows.
    first_error: int | None


@dataclass(frozen=True)
class LoopCode(Code):
    steps: Length
    is_reversed: bool
    scalars: tuple[str, ...]  # The dtypes of the arrays of one element, which stay in registers.
    before: tuple[InlinedKernel, ...]
    body: tuple[InlinedKernel, ...]
    after: tuple[InlinedKernel, ...]
    is_divisible: bool
    when: tuple[int, Length] | None  # The buffer and the element that say whether any step is made.
    stop: int | None  # The buffer that says when a step is the last.
    count: int | None  # The buffer for the number of steps that were made.

    def lines(self) -> Iterator[str]:
        yield from _lines(self.before, "")
        if self.when:
            yield f"if not b{self.when[0]}[{self.when[1]}]: return"
        yield f"for step in {'reversed(' * self.is_reversed}range({self.steps}){')' * self.is_reversed}:"
        yield from _lines(self.body, "    ")
        yield from _lines(self.after, "")


def _lines(kernels: Sequence[InlinedKernel], indent: str) -> Iterator[str]:
    for each in kernels:
        buffers = [f"b{i}={f'b{number}' if number >= 0 else f's{~number}'}" for i, number in enumerate(each.buffers)]
        sizes = [f"n{i}={start}" + f" + step * {slope}" * (slope != 0) for i, (start, slope) in enumerate(each.sizes)]
        yield f"{indent}with renamed({', '.join([*buffers, *sizes])}):"
        yield from (f"{indent}    {line}" for line in each.code.lines())


def _entry(record: Record, position: Dim) -> Node:
    axis, strides = record.index, record.strides
    return View(
        (record,), record.value.shape, record.dtype, position * strides[axis], strides[:axis] + strides[axis + 1 :]
    )


def _stores(loop: Loop, records: Sequence[Record], stop: Node) -> list[list[Store]]:
    """What is written before the loop, in each step, and afterwards. States that nothing needs are left out."""
    carries, given = {carry.state: carry for carry in loop.carries}, set(loop.args)
    reached: set[Node] = set()
    fresh = [*loop.checks, *(record.value for record in records), *([loop.until] if loop.until else [])]
    while fresh:
        found = in_order(fresh, given | reached)
        reached.update(found)
        fresh = [carries[node].next for node in found if isinstance(node, State) and node in carries]
    live = [carry for carry in loop.carries if carry.state in reached]
    before = [Store(state, start, is_state=False) for state, start, _ in live]
    body = [Store(state, following) for state, _, following in live if following is not state]
    body += [Store(stop, loop.until, is_state=False)] if loop.until else []
    after, step = [], size_of(loop.step)
    for record in records:
        if record.kept is Kept.EACH:
            body.append(Store(_entry(record, step), record.value, is_state=False))
        elif record.kept is Kept.FINAL:
            after.append(Store(record, record.value, is_state=False))
        elif isinstance(record.value, State):
            _, start, following = carries[record.value]
            before.append(Store(_entry(record, loop.steps * loop.is_reversed), start, is_state=False))
            body.append(Store(_entry(record, step + (not loop.is_reversed)), following, is_state=False))
    return [before, body, after]


def _is_by_rows(kernel: Kernel, loop: Loop, outside: set[Node]) -> bool:
    """Whether a kernel can be called for a block of the loop's rows."""
    (rows,), ending = loop.shape, loop.until and loop.until.base
    inner = [access for access in kernel.accesses if access.buffer not in outside and access.buffer is not ending]
    if isinstance(kernel.code, LoopNest) and kernel.code.is_scalar:  # Each block does that for itself, in registers.
        writes_outside = any(access.writes and access.buffer in outside for access in kernel.accesses)
        return not writes_outside and not any(access.buffer.shape for access in inner)
    if not kernel.is_divisible or kernel.shape[0] != rows * typical(kernel.shape[0] // rows):
        return False
    return all(
        not steps_in(access.offset) and is_block_local(access, 0, kernel.shape[0], typical)
        for access in inner
        if access.buffer.shape or access.writes
    )


def _over_all_steps(access: Access, kernel: Kernel, loop: Loop, rows: Dim) -> Access:
    """An access as the loop's own, with its rows as the first axis."""
    start, slope = along(access.offset, loop.step)
    if not access.strides or access.extents[0] != kernel.shape[0]:
        return Access(
            access.buffer, start, (0, *access.strides, slope), (rows, *access.extents, loop.steps), access.writes
        )
    factor = kernel.shape[0] // rows
    strides = (access.strides[0] * factor, *access.strides, slope)
    return Access(access.buffer, start, strides, (rows, factor, *access.extents[1:], loop.steps), access.writes)


@describe_kernel_op.register(Loop)
def _describe(loop: Loop, outputs: Sequence[Output]) -> Kernel:
    records = [each for each in outputs if isinstance(each, Record)]
    stop = State((), (), "bool", loop.step, -1)
    given = set(loop.args)
    parts = _stores(loop, [each for each in records if each.kept is not Kept.COUNT], stop)
    parts = (None if loop.checks else unrolled(parts, given, loop.step)) or parts
    before, body, after = (fuse(part, loop.checks if part is parts[1] else (), given) for part in parts)
    kernels, outside = [*before, *body, *after], given | set(records)
    has_rows = bool(loop.shape) and (loop.stops_by_rows or not loop.until)
    is_divisible = has_rows and all(_is_by_rows(kernel, loop, outside) for kernel in kernels)
    rows = loop.shape[0] if is_divisible else 1

    parameters, scalars = Parameters(), dict[Node, int]()
    accesses: list[Access] = []
    errors: list[tuple[type[Exception], str]] = []

    def number(buffer: Node) -> int:
        if buffer.shape or buffer in outside or isinstance(buffer, Scratch):
            return parameters.buffer(buffer)
        return ~scalars.setdefault(buffer, len(scalars))

    def inlined(kernel: Kernel) -> InlinedKernel:
        moving = [along(size, loop.step) for size in kernel.sizes]
        sizes = tuple((parameters.length(start), parameters.length(slope)) for start, slope in moving)
        buffers, first_error = tuple(map(number, kernel.buffers)), len(errors) if kernel.errors else None
        errors.extend(kernel.errors)
        accesses.extend(
            _over_all_steps(each, kernel, loop, rows) for each in kernel.accesses if number(each.buffer) >= 0
        )
        code, steps = kernel.code, kernel.shape[0] // rows * kernel.scale if kernel.shape[0] != 1 else kernel.scale
        if (
            isinstance(code, Gemm)
            and kernel.buffers[1] in given
            and along(kernel.accesses[1].offset, loop.step)[1] == 0
        ):
            code = replace(code, is_laid_out=True)
        return InlinedKernel(code, buffers, sizes, parameters.length(steps), first_error)

    calls = [tuple(map(inlined, part)) for part in (before, body, after)]
    counts = [record for record in records if record.kept is Kept.COUNT]
    accesses += [Access(record, 0, (0,), (1,), writes=True) for record in counts]
    ending = (number(stop) if loop.until else None), next(map(number, counts), None)
    dtypes = tuple(each.dtype for each in scalars)
    when = (number(loop.when.base), parameters.length(loop.when.offset)) if loop.when else None
    accesses += [Access(loop.when.base, loop.when.offset, (0,), (rows,))] if loop.when else []
    code = LoopCode(
        parameters.length(loop.steps),
        loop.is_reversed,
        dtypes,
        calls[0],
        calls[1],
        calls[2],
        is_divisible,
        when,
        *ending,
    )
    weights = sum(typical(count(k.shape[-2:])) for k in body if isinstance(k.code, Gemm))
    width = max((typical(total(each.extents[1:]) or 1) for k in body for each in k.accesses[:1]), default=1)
    return Kernel(
        code,
        (rows,),
        parameters.buffers,
        accesses,
        parameters.sizes,
        cost=loop.steps * total(kernel.cost + _STEP_COST for kernel in body),
        is_divisible=is_divisible,
        least_block=max(_LEAST_ROWS * (4 if weights > _CACHED_WEIGHTS else 1), _LEAST_ELEMENTS // width),
        errors=errors,
    )
