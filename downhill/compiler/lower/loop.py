"""The libraries' ``Scan``, whose gradient is another."""

import operator
from collections.abc import Sequence

from ...symbolic.graph.scan_parts import Tapped, parts_of, running_sums
from ...symbolic.library import Apply, Variable
from ...symbolic.vmap import is_vmap
from ..errors import ShapeMismatch, Unsupported
from ..ir.builder import Builder
from ..ir.concatenate import concatenate
from ..ir.elementwise import Fn
from ..ir.nodes import Map, Node
from ..ir.sizes import Dim, now, typical
from ..ir.views import entries
from ..transforms.hoisting import Recurrence, is_costly
from .indexing.ragged import Ragged
from .indexing.selection import read
from .lowering import Lowered, Lowering, Result, rule
from .vmap import lower_vmap


class _BodyLowering(Lowering):
    """Moves work out of the loop as it goes."""

    def __init__(self, outer: Lowering, known: dict[Variable, Result], loop: Recurrence) -> None:
        super().__init__(outer.build, known, outer.reported)
        self._loop = loop

    def inner(self, inputs: Sequence[Variable], values: Sequence[Result]) -> Lowering:
        return _BodyLowering(self, dict(zip(inputs, values)), self._loop)

    def _apply(self, kind: str, node: Apply, args: Sequence[Result]) -> Lowered:
        loop = self._loop
        if any(isinstance(arg, Node) and loop.needs_state(arg) for arg in args):
            args = [loop.ahead(arg) if isinstance(arg, Node) else arg for arg in args]
        result = super()._apply(kind, node, args)
        is_function = isinstance(result, Node) and isinstance(result.base, Map) and is_costly(result.base)
        return loop.ahead(result) if is_function and isinstance(result, Node) else result


def _fitted(build: Builder, x: Node, length: Dim) -> Node:
    """A truncated gradient leaves the end of a buffer unused, and a buffer that is too short keeps the last steps."""
    if build.sizes.holds(operator.le, length, x.shape[0]):
        return entries(build, x, x.shape[0] - length, build.length(length))
    return build.paste(x, [0] * len(x.shape), build.full(0, (length, *x.shape[1:]), x.dtype))


def _ragged(build: Builder, loop: Recurrence, values: Node, last: Node, starts: int) -> Ragged:
    assert loop.count is not None
    return Ragged(values, build.map(Fn.ADD, loop.count, build.scalar(starts, "int64")), last, starts + 1)


class _Taps:
    """The entries of a buffer that one step can see. They slide along it, as a state each but for the newest."""

    def __init__(self, build: Builder, loop: Recurrence, tapped: Tapped, buffer: Node) -> None:
        self._build, self._loop, self._tapped, self._buffer = build, loop, tapped, buffer
        length = max(*tapped.reads, *tapped.writes)
        is_short = tapped.is_filled and build.sizes.holds(operator.lt, buffer.shape[0], length + loop.steps)
        if is_short or min(tapped.writes) < 0:
            raise Unsupported("a scan whose taps wrap around their buffer")
        self._states = [loop.state(read(build, buffer, [place])) for place in range(length)]
        self._seen = dict(enumerate(self._states))
        if tapped.is_filled:
            self._seen[length] = loop.item(entries(build, buffer, length, loop.steps))

    def inputs(self) -> dict[Variable, Result]:
        return {variable: self._seen[tap] for tap, variable in self._tapped.reads.items()}

    def write(self, body: Lowering) -> list[Node]:
        """Returns the values that will be needed for each step."""
        for tap, variable in self._tapped.writes.items():
            value = self._build.cast(_array(body, variable), self._buffer.dtype)
            self._seen[tap] = self._build.broadcast(value, self._buffer.shape[1:])
        for place, state in enumerate(self._states):
            self._loop.follow(state, self._seen[place + 1])
        return [self._seen[0]] if 0 in self._tapped.writes or not self._states else []

    def result(self, has_stopped: bool) -> Node | Ragged:
        build, loop, buffer = self._build, self._loop, self._buffer
        finals = [loop.final(state) for state in self._states]
        if loop.count is not None:
            pieces = [entries(build, buffer, 0, len(finals)), loop.each(self._seen[len(finals)])]
            return _ragged(build, loop, concatenate(build, pieces, 0, buffer.dtype), finals[-1], len(finals))
        pieces = [build.arrange(final, [None, *range(len(final.shape))]) for final in finals]
        if 0 in self._tapped.writes or not finals:
            pieces.insert(0, loop.each(self._seen[0]))
        else:
            pieces[0] = loop.trace(self._states[0])
        used = len(finals) + loop.steps
        if self._tapped.is_filled and build.sizes.holds(operator.gt, buffer.shape[0], used):
            pieces.append(entries(build, buffer, used, buffer.shape[0] - used))
        whole = pieces[0] if len(pieces) == 1 else concatenate(build, pieces, 0, buffer.dtype)
        if finals:  # Whoever reads only the last entry needs no trace.
            build.equate(read(build, whole, [used - 1]), finals[-1])
        return whole if has_stopped else _fitted(build, whole, buffer.shape[0])


class _RunningSum:
    """A state that is only added to. It is no state: the body is given zero for it, and so gives the term."""

    def __init__(self, build: Builder, loop: Recurrence, tapped: Tapped, buffer: Node) -> None:
        self._build, self._loop, self._tapped, self._buffer = build, loop, tapped, buffer

    def inputs(self) -> dict[Variable, Result]:
        return {self._tapped.reads[0]: self._build.full(0, self._buffer.shape[1:], self._buffer.dtype)}

    def write(self, body: Lowering) -> list[Node]:
        self.term = self._build.broadcast(_array(body, self._tapped.writes[1]), self._buffer.shape[1:])
        return []

    def result(self, has_stopped: bool) -> Node | Ragged:
        build, loop = self._build, self._loop
        start = read(build, self._buffer, [0])
        terms = concatenate(build, [build.broadcast(start, (1, *start.shape)), loop.each(self.term)], 0, start.dtype)
        whole = build.cumulate(Fn.ADD, terms, 0)
        total = build.map(Fn.ADD, start, loop.summed(self.term))
        if loop.count is not None:
            return _ragged(build, loop, whole, total, 1)
        build.equate(read(build, whole, [-1]), total)
        return whole if has_stopped else _fitted(build, whole, self._buffer.shape[0])


def _array(low: Lowering, variable: Variable) -> Node:
    return low.tensor(low.graph([variable])[0], variable)


@rule("Scan")
def _scan(low: Lowering, node: Apply, *args: Result) -> Lowered:
    build, parts = low.build, parts_of(node)
    if is_vmap(node.op):
        return lower_vmap(low, parts)
    steps = build.length(low.dim(_array(low, parts.steps)))
    sequences = [_array(low, outer) for outer, _ in parts.sequences]
    buffers = [_array(low, each.buffer) for each in parts.tapped]
    if any(build.sizes.holds(operator.lt, each.shape[0], steps) for each in sequences):
        raise ShapeMismatch(f"a sequence is shorter than the {now(steps)} steps of its scan")
    starts = [_array(low, start) for start, _, _ in parts.untraced]
    if steps == 0:
        empty = [build.full(0, [0] * (value.ndim + 1), value.dtype) for _, value in parts.mapped]
        return [*buffers, *empty, *starts]

    # The counter follows memory, so that a gradient reads each step's values where the loop before it left them.
    filled = [buffer for buffer, each in zip(buffers, parts.tapped) if each.is_filled]
    pitches = [typical(each.strides[0]) for each in (*sequences, *filled)]
    may_stop = parts.until is not None
    is_reversed = not may_stop and sum(pitch < 0 for pitch in pitches) > sum(pitch > 0 for pitch in pitches)
    loop = Recurrence(build, steps, is_reversed, may_stop)
    sums = running_sums(node, parts.tapped)
    outputs = [
        (_RunningSum if each.reads[0] in sums else _Taps)(build, loop, each, buffer)
        for each, buffer in zip(parts.tapped, buffers)
    ]
    states = [loop.state(start) for start in starts]
    known: dict[Variable, Result] = {inner: low.known[outer] for outer, inner in parts.constants}
    known |= {inner: loop.item(sequence) for (_, inner), sequence in zip(parts.sequences, sequences)}
    known |= {inner: state for (_, inner, _), state in zip(parts.untraced, states)}
    for output in outputs:
        known |= output.inputs()

    body = _BodyLowering(low, known, loop)
    with build.body_of(loop.step) as checks:
        values = [value for output in outputs for value in output.write(body)]
        mapped = [_array(body, value) for _, value in parts.mapped]
        for state, (_, _, variable) in zip(states, parts.untraced):
            value = _array(body, variable)
            if not all(build.sizes.holds(operator.eq, *pair) for pair in zip(state.shape, value.shape)):
                raise Unsupported("a scan with a state that changes its shape")
            loop.follow(state, value)
        until = None if parts.until is None else build.reshape(build.cast(_array(body, parts.until), "bool"), ())
    terms = [output.term for output in outputs if isinstance(output, _RunningSum)]
    loop.close([*values, *mapped], terms, checks, until, lambda count: build.length(low.dim(count)))

    results = [output.result(may_stop) for output in outputs]
    for (length, _), value in zip(parts.mapped, mapped):
        each = loop.each(value)
        if loop.count is not None:
            results.append(_ragged(build, loop, each, loop.last(value), 0))
        else:
            results.append(each if may_stop else _fitted(build, each, low.dim(_array(low, length))))
    return [*results, *map(loop.final, states)]
