"""Calls from an update back to Python, and the lengths that are measured while it runs.

The call that finds a new length comes before anything has used the old one. If the schedule stretches that far, the
update goes on. Otherwise it stops, and is made again on the schedule for what was found.
"""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .nodes import CALLER_SLOT, KernelOp, Node, Slot, in_order
from .sizes import Dim, Shape, Symbol, size_of

NOT_MEASURED = -(2**63)


class Unmeasured(Exception):
    """Lowering has come to a length that no update has measured yet."""


class MeasureLater(Exception):
    """Lowering needs a new length, and goes on elsewhere first, so that one call measures all that can be."""


class Argument(NamedTuple):
    """``make`` gets the objects that calls have left, and views of this many arrays, and gives a value of its own."""

    arrays: int
    make: Callable[..., Any]


@dataclass(eq=False, repr=False)
class Site:
    """What Python does for one call. Its ``id`` is how the kernel names it."""

    title: str
    arguments: Sequence[Argument]
    new_function: Callable[[], Callable[[Sequence[Any]], Sequence[Any]]] | None = None
    arrays: Sequence[tuple[str, int]] = ()  # The dtype and the number of axes of each that is read.
    # The same for each result. One that stays an object is None, and its array is its key among the objects.
    results: Sequence[tuple[str, int] | None] = ()
    first_measure: int | None = None  # Its place among the measured lengths.
    measured: Sequence[tuple[int, int]] = ()  # Results and axes. Without a function, its argument is the lengths.
    target: int | None = None  # The shared variable that gets the argument, once the update has succeeded.

    def __repr__(self) -> str:
        return self.title


@dataclass(frozen=True, eq=False, repr=False)
class Callback(KernelOp):
    """The first argument is the function that leads to Python. ``shapes`` are of the others and of the results."""

    site: Site
    shapes: tuple[Shape, ...]
    unless: tuple[Dim, ...] = ()  # The call is left out if its arguments have these values.


@dataclass
class Outside:
    """The calls of one lowering, and what it takes the measured lengths to be."""

    found: Sequence[int] = ()
    pinned: Container[int] = (0,)
    may_measure: bool = True  # Otherwise an array whose shape depends on values is padded, or stays in Python.
    may_postpone: bool = False
    waiting: dict[Node, None] = field(default_factory=dict)  # The integers that the next call is to measure.
    lengths: list[Dim] = field(default_factory=list)
    measures: dict[Node, None] = field(default_factory=dict)  # The calls that check those, in their order.
    sites: list[Site] = field(default_factory=list)
    within: list[str] = field(default_factory=list)  # The kinds of the ops whose rules are running.
    made: dict[Hashable, Any] = field(default_factory=dict)
    caller: Node = field(default_factory=lambda: Slot((), (), "int64", CALLER_SLOT))

    def next_length(self) -> Dim:
        place = len(self.lengths)
        if place >= len(self.found):
            return NOT_MEASURED
        value = self.found[place]
        self.lengths.append(value if value in self.pinned else size_of(Symbol(f"measured{place}", value)))
        return self.lengths[-1]


Objects = Mapping[Hashable, Any]


def without_idle_calls(checks: Sequence[Node], results: Sequence[Node]) -> list[Node]:
    """An op of whose outputs only the shapes are used need not run."""

    def is_optional(node: Node) -> bool:
        return isinstance(node, Callback) and node.site.target is None and not is_measure(node)

    needed = set(in_order([*results, *(each for each in checks if not is_optional(each))]))
    return [each for each in checks if each in needed]


def is_measure(node: Node) -> bool:
    return isinstance(node, Callback) and node.site.first_measure is not None
