"""Dynamic shapes: one schedule is patched for a range of measured lengths, as making another is far slower.

The schedule is made for the top of the range. Its stages, tasks and memory stay, and a few of its numbers follow the
lengths, for as long as all that was assumed in making it still holds. The ranges depend on the present lengths
alone, so a result never depends on those that came before.
"""

import bisect
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from ..ir.nodes import Leaf, Node, Scratch
from ..ir.sizes import Binding, Dim, Size, Sizes, Symbol, count, formula, size_of, symbols_of, total, unit_of
from .schedule import Call, ParallelLoop, Patches, PatchKind, PatchSite, Schedule
from .stages import Stage, TiledKernel

# The tops of the ranges keep clear of powers of two, around which a half or a quarter of a batch would hover.
_TOPS = [-1, *(45 << shift for shift in range(7)), *(int(2 ** (12.125 + step / 4)) for step in range(120))]
_FEWEST_SHARING, _SHORT = 3, 360
_SIGNS: dict[object, str] = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}


def _range_of(length: int) -> tuple[int, int]:
    place = bisect.bisect_left(_TOPS, length)
    return (_TOPS[place - 1] + 1, _TOPS[place]) if 0 < place < len(_TOPS) else (length, length)


def _least_sharing(top: int, count: int) -> int:
    """Of several lengths, those from here on share the largest one's top, or each would hover between two schedules."""
    return top + 1 if count < _FEWEST_SHARING else 0 if top <= _SHORT else top // 3


def tops(measured: Sequence[Dim], found: Sequence[int]) -> tuple[int, ...]:
    own = {place: _range_of(found[place])[1] for place, dim in enumerate(measured) if isinstance(dim, Size)}
    least = _least_sharing(top := max(own.values(), default=0), len(own))
    return tuple(
        value if place not in own else top if value >= least else own[place] for place, value in enumerate(found)
    )


def _range_conditions(names: Sequence[str], measured: Sequence[Dim], value: Binding) -> Iterator[str]:
    """That some lengths have the same tops as those that ``value`` gives."""
    own = {name: value(dim) for name, dim in zip(names, measured) if isinstance(dim, Size)}
    least = _least_sharing(top := max(own.values()), len(own))
    sharing = [name for name in own if own[name] == top >= least]
    if sharing:
        listed = f"[{', '.join(sharing)}]"
        yield f"{least} <= min({listed}) and {_range_of(top)[0]} <= max({listed}) <= {top}"
    for name, dim in zip(names, measured):
        if name not in own:
            yield f"{name} == {dim}"
        elif name not in sharing:
            low, high = _range_of(own[name])
            yield f"{low} <= {name} <= {min(high, least - 1)}"


class _PatchWriter:
    """Collects the numbers and the conditions as Python source, which runs fifty times faster than ``evaluate``."""

    def __init__(self, measured: Sequence[Dim], value: Binding) -> None:
        self.value, self.moving = value, frozenset[Symbol]().union(*map(symbols_of, measured))
        self.constants: dict[str, int] = {}
        self.conditions: dict[str, None] = {}
        self.numbers: dict[PatchSite, str] = {}

    def moves(self, *dims: Dim) -> bool:
        return not all(self.moving.isdisjoint(symbols_of(dim)) for dim in dims)

    def text(self, dim: Dim) -> str:
        self.constants |= {each.name: self.value(size_of(each)) for each in symbols_of(dim) - self.moving}
        return f"({formula(dim)})"

    def require(self, dim: Dim, test: str) -> None:
        if self.moves(dim):
            self.conditions[f"{self.text(dim)} {test}"] = None

    def follow(self, spot: PatchSite, dim: Dim) -> None:
        if self.moves(dim):
            self.numbers[spot] = self.text(dim)

    def sweep(self, number: int, sweep: ParallelLoop, stage: Stage) -> None:
        units = _units(stage.kernels[0])
        if self.moves(units):
            span = f"-(-{self.text(units)} // {sweep.tasks})"
            self.numbers |= {
                PatchSite(PatchKind.UNITS, number): self.text(units),
                PatchSite(PatchKind.SPAN, number): span,
            }
            self.conditions[f"{span} * {sweep.tasks - 1} < {self.text(units)}"] = None  # No task is left idle.
        for place, (placed, call) in enumerate(zip(stage.kernels, sweep.calls)):
            self.require(_units(placed) - units, "== 0")
            self._call(PatchSite(PatchKind.STEPS, number, place), placed, call)
            self._blocks(placed)

    def _call(self, spot: PatchSite, placed: TiledKernel, call: Call) -> None:
        kernel, units = placed.kernel, _units(placed)
        self.follow(spot, kernel.shape[placed.axis] // units * kernel.scale)
        for place, size in enumerate(kernel.sizes):
            self.follow(spot._replace(word=PatchKind.SIZE, place=place), size)
        for place, (buffer, location) in enumerate(zip(kernel.buffers, call.buffers)):
            room = count(buffer.shape) * np.dtype(buffer.dtype).itemsize
            if location.per_unit:
                room //= units
                self.follow(spot._replace(word=PatchKind.PER_UNIT, place=place), -room)
            if isinstance(buffer, Scratch) or not isinstance(buffer, Leaf):
                self.require(room, f"<= {self.value(room)}")

    def _blocks(self, placed: TiledKernel) -> None:
        """What ``is_block_local`` has found must stay true."""
        axis, length = placed.axis, placed.kernel.shape[placed.axis]
        for access in (each for each in placed.kernel.accesses if placed.by_block[each.buffer]):
            stride, pairs = access.strides[axis], enumerate(zip(access.strides, access.extents))
            spans = [pitch * (extent - 1) for other, (pitch, extent) in pairs if other != axis]
            for span in spans:
                self.require(span, "<= 0" if self.value(span) < 0 else ">= 0")
            self.require(access.extents[axis] - length, "== 0")
            self.require(stride * length - count(access.buffer.shape), "== 0")
            self.require(access.offset + total(each for each in spans if self.value(each) < 0), ">= 0")
            self.require(access.offset + total(each for each in spans if self.value(each) >= 0) - stride, "< 0")


def _units(placed: TiledKernel) -> Dim:
    return unit_of(placed.kernel.shape[placed.axis]) if placed.kernel.is_divisible else 1


def _parallel_loops_of(stages: Sequence[Stage], schedule: Schedule) -> Iterator[tuple[int, ParallelLoop, Stage]]:
    """Without those that merge partial results, which may as well merge all the room that there is."""
    parallel_loops = (pair for pair in enumerate(schedule.parallel_loops) if not pair[1].merges)
    for (number, sweep), stage in zip(parallel_loops, stages, strict=True):
        yield number, sweep, stage


def stretch(
    schedule: Schedule,
    stages: Sequence[Stage],
    sizes: Sizes,
    measured: Sequence[Dim],
    value: Binding,
    outlets: Sequence[Node],
) -> Patches:
    """For a schedule that was made from ``stages``, with ``value`` giving the tops of the ranges."""
    writer = _PatchWriter(measured, value)
    names = [formula(dim) if isinstance(dim, Size) else f"pinned{place}" for place, dim in enumerate(measured)]
    writer.conditions |= dict.fromkeys(_range_conditions(names, measured, value))
    for (compare, dim), answer in sizes.guards.items():
        if writer.moves(dim):
            writer.conditions[f"({writer.text(dim)} {_SIGNS[compare]} 0) == {answer}"] = None
    for each in _parallel_loops_of(stages, schedule):
        writer.sweep(*each)
    for number, outlet in enumerate(outlets):
        for axis, length in enumerate(outlet.shape):
            writer.follow(PatchSite(PatchKind.OUTLET, number, place=axis), length)
    numbers, conditions = ", ".join(writer.numbers.values()), " and ".join(writer.conditions)
    function = eval(f"lambda {', '.join(names)}: [{numbers}] if {conditions} else None", writer.constants)

    def numbers_for(*found: int) -> list[int] | None:
        try:
            return function(*found)
        except ZeroDivisionError:
            return None

    return Patches(list(writer.numbers), numbers_for)
