"""Loops: the primitive, its loop-carried states, and the records that it leaves behind.

A body is made of ordinary nodes. They belong to a loop by reading one of its states, or a view whose offset moves with
its step. Any other node is outside, so nothing that stays the same is ever computed in a loop.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from .nodes import KernelOp, Leaf, Node, Output, Paste, Virtual, in_order
from .sizes import Dim, Symbol, steps_in
from .verifier import require, verify_node


@dataclass(frozen=True, eq=False, repr=False)
class State(Leaf):
    """The value that is carried into a step."""

    step: Symbol
    index: int


class Cause(NamedTuple):
    """A loop that a node moves with, by its counter alone or through its states."""

    step: Symbol
    is_state: bool


class Carry(NamedTuple):
    state: State
    start: Node
    next: Node


@dataclass(frozen=True, eq=False, repr=False)
class Loop(KernelOp):
    """Its arguments are the arrays that the body reads from outside. Its shape is the rows that the states share."""

    step: Symbol
    steps: Dim
    is_reversed: bool
    carries: tuple[Carry, ...]
    results: tuple[Node, ...]  # A record keeps one of these, or what they or the states are computed from.
    checks: tuple[Node, ...]
    until: Node | None  # A boolean scalar that makes a step the last.
    causes: frozenset[Cause]  # The loops around it that its body moves with.
    when: Node | None = None  # A boolean scalar in memory, without which no step is made.
    stops_by_rows: bool = False  # Rows that have ended stand still, so each block of them may stop by itself.

    @property
    def roots(self) -> list[Node]:
        """All that a step computes is behind these."""
        ending = [] if self.until is None else [self.until]
        return [*(carry.next for carry in self.carries), *self.results, *self.checks, *ending]


class Kept(Enum):
    EACH = "each"  # A node of the body, at every step.
    TRACE = "trace"  # A state, before every step and after the last.
    FINAL = "final"  # A state after the last step.
    COUNT = "count"  # The number of steps that were made.

    def __repr__(self) -> str:
        return self.value


@dataclass(frozen=True, eq=False, repr=False)
class Record(Output):
    """What a loop keeps of ``value``. The steps are along the axis ``index``."""

    kept: Kept
    value: Node


class Motion:
    """Loop variance: tells which loops each node moves with. A node that moves with none is invariant."""

    def __init__(self) -> None:
        self._causes: dict[Node, frozenset[Cause]] = {}
        self.open: list[Symbol] = []  # The loops whose bodies are being lowered.
        self.batches: dict[Symbol, Dim] = {}  # The counters of which ``vmap`` will make axes, and their lengths.
        # The arrays that a loop can keep, under the node that would compute them again for all steps.
        self.recorded: dict[Node, Node] = {}

    def causes(self, node: Node) -> frozenset[Cause]:
        for each in in_order([node], self._causes):
            self._causes[each] = frozenset(_own_causes(each)).union(*(self._causes[arg] for arg in each.args))
        return self._causes[node]

    def moves(self, node: Node, step: Symbol) -> bool:
        return Cause(step, False) in self.causes(node)

    def needs_state(self, node: Node, step: Symbol) -> bool:
        return Cause(step, True) in self.causes(node)

    def body(self, roots: Iterable[Node], step: Symbol) -> list[Node]:
        """The nodes behind ``roots`` that move with a loop, in order."""
        return in_order(roots, _Outside(self, step))

    def around(self, roots: Iterable[Node], step: Symbol) -> frozenset[Cause]:
        """The other loops that ``roots`` move with."""
        return frozenset(cause for each in roots for cause in self.causes(each) if cause.step != step)

    def captures(self, roots: Iterable[Node], step: Symbol) -> tuple[Node, ...]:
        """The arrays outside a loop that ``roots`` read."""
        roots = list(roots)
        read = [*roots, *(arg for node in self.body(roots, step) for arg in node.args)]
        bases = dict.fromkeys(node.base for node in read if not isinstance(node.base, Virtual))
        return tuple(base for base in bases if not self.moves(base, step))


class _Outside:
    def __init__(self, motion: Motion, step: Symbol) -> None:
        self._motion, self._step = motion, step

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and not self._motion.moves(node, self._step)


def _own_causes(node: Node) -> Iterable[Cause]:
    if isinstance(node, State):
        return Cause(node.step, False), Cause(node.step, True)
    if isinstance(node, Loop):
        return node.causes
    dims = node.starts if isinstance(node, Paste) else [node.offset]
    return [Cause(step, False) for dim in dims for step in steps_in(dim)]


@verify_node.register
def _verify(loop: Loop) -> None:
    for state, start, following in loop.carries:
        require(state.dtype == start.dtype == following.dtype, loop, "a state keeps its dtype")
        require(repr(state.shape) == repr(start.shape) == repr(following.shape), loop, "a state keeps its shape")
    for node in in_order([*loop.checks, *(carry.next for carry in loop.carries)], set(loop.args)):
        verify_node(node)
