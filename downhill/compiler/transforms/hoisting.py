"""Loop-invariant code motion: builds one loop, and leaves in it only what its states need.

What needs no state runs before the loop, and what no state needs runs after it, each for all steps at once by ``vmap``.
"""

from collections.abc import Callable, Sequence

from ..ir.builder import Builder
from ..ir.contraction import Contraction
from ..ir.elementwise import Fn
from ..ir.linalg import Linalg
from ..ir.loop import Carry, Kept, Loop, Record, State
from ..ir.loop_builder import new_loop, record, storage_order
from ..ir.nodes import Check, Map, Matmul, Node, Output, Paste, Reduce, Scatter, View
from ..ir.sizes import Dim, Shape, count, is_rows, now
from ..ir.views import at_step, entries, flipped
from .loop_sums import LoopSums, linear_places
from .vmap import Vmap, batch_rule, has_batch_rule, staying

_LEAST_COSTLY = 6  # A function that costs this much is kept or moved, and a cheaper one is computed again.
_VECTOR_ELEMENTS = 16  # A step with fewer gains from having even cheap functions done for all steps at once.
# A node that is larger than both is fast enough step by step, and for all steps it might not fit in memory.
_MOST_ELEMENTS, _MOST_STATE_SIZES = 2**18, 8


class Recurrence:
    """Everything that goes in or comes out is in the order of the steps, whichever way the counter runs."""

    def __init__(self, build: Builder, steps: Dim, is_reversed: bool, may_stop: bool) -> None:
        self._build, self._motion = build, build.motion
        self.step, self.steps = build.sizes.step(steps), steps
        self._is_reversed, self._may_stop = is_reversed, may_stop
        self._starts: dict[State, Node] = {}
        self._nexts: dict[State, Node] = {}
        self._axes: dict[Node, list[int]] = {}  # Those of each state's view, in the order in which it is stored.
        self._most_elements = _MOST_ELEMENTS
        self._before = Vmap(build, self.step, steps)
        self._in_loop_sums: dict[Node, Node] = {}
        self._linear: set[Node] = set()
        self._recurrent: set[Node] = set()  # What the states need.
        self._inside: set[Node] = set()
        self._leaving_loops: dict[Node, bool] = {}
        self._lasts: dict[Node, Node] = {}
        # Inside another loop or a batch, the number of steps that `until` allows is no size, but this value.
        self.count: Node | None = None
        self._is_ragged = False
        self._loop: Loop
        self._after: Vmap
        self._sums: LoopSums

    # The body.

    def item(self, sequence: Node) -> Node:
        self._allow(sequence.shape[1:])
        return at_step(self._build, self._in_order(entries(self._build, sequence, 0, self.steps)), self.step)

    def state(self, start: Node) -> Node:
        self._allow(start.shape)
        order = storage_order(start.shape)
        state = State((), tuple(start.shape[axis] for axis in order), start.dtype, self.step, len(self._starts))
        self._starts[state] = self._build.arrange(start, order)
        view = self._build.put_back(state, order, range(len(start.shape)))
        self._axes[view] = order
        return view

    def follow(self, state: Node, value: Node) -> None:
        assert isinstance(state.base, State)
        value = self._build.broadcast(self._build.cast(self.ahead(value), state.dtype), state.shape)
        self._nexts[state.base] = self._build.arrange(value, self._axes[state])

    def needs_state(self, node: Node) -> bool:
        return self._motion.needs_state(node, self.step)

    def ahead(self, node: Node) -> Node:
        """The same value, computed before the loop if it needs no state and is worth the memory."""
        may_be_a_bound = not node.shape and "int" in node.dtype  # Of a slice, which is worked out as a size.
        if self._may_stop or may_be_a_bound or self.needs_state(node):
            return node
        behind = self._motion.body([node], self.step)
        computed = [each for each in behind if not isinstance(each, View)]
        is_cheap = all(isinstance(each, Map) and not is_costly(each) and self._is_wide(each) for each in computed)
        if is_cheap or not all(map(self._can_leave, behind)):
            return node
        return at_step(self._build, self._before.each(node), self.step)

    def _allow(self, shape: Shape) -> None:
        self._most_elements = max(self._most_elements, _MOST_STATE_SIZES * now(count(shape)))

    def _can_leave(self, node: Node) -> bool:
        if isinstance(node, View) or self._is_ragged:
            return isinstance(node, View)
        if isinstance(node, Output):
            return self._fits(node) and self._can_leave(node.args[0])
        if node in self._leaving_loops:
            return self._leaving_loops[node]
        can_leave = has_batch_rule(self._motion, node, self.step) and self._fits(node)
        if isinstance(node, Loop):  # Each of its records asks again.
            self._leaving_loops[node] = can_leave
        return can_leave

    def _fits(self, node: Node) -> bool:
        """For all steps at once. A branch would no longer be skipped, nor would a loop fail at its own step."""
        if isinstance(node, Loop):
            inner = self._motion.body(node.roots, node.step)
            return not node.checks and node.when is None and all(map(self._fits, inner))
        return isinstance(node, View) or now(count(node.shape)) <= self._most_elements

    def _is_wide(self, node: Node) -> bool:
        """Whether it fills vectors, with the batches that it is part of."""
        motion = self._motion
        batches = [each for each in motion.open if self.needs_state(node) or motion.moves(node, each)]
        lengths = [motion.batches.get(each, 1) for each in batches]
        return any(map(is_rows, (*node.shape, *lengths))) or now(count((*node.shape, *lengths))) >= _VECTOR_ELEMENTS

    def _in_order(self, x: Node) -> Node:
        return flipped(self._build, x) if self._is_reversed else x

    # The loop.

    def close(
        self,
        values: Sequence[Node],
        terms: Sequence[Node],
        checks: Sequence[Node],
        until: Node | None,
        measure: Callable[[Node], Dim],
    ) -> None:
        """After this, ``values`` can be had for each step and ``terms`` summed. ``measure`` counts the steps made."""
        build, step = self._build, self.step
        ending = [] if until is None else [until]
        if until is not None and self._motion.around([*self._starts.values(), *self._nexts.values(), until], step):
            self._is_ragged = True  # The steps after the last hold nothing that could be computed with.
            self._lasts = {value: self._kept_in_state(value, lambda state: value) for value in values}  # noqa: B023
        conditions = [each for each in checks if isinstance(each, Check) and not self._is_ragged]  # For after the loop.
        failing = [each for each in checks if each not in conditions]
        leaving = [*values, *(each.args[0] for each in conditions)]
        recurrent = self._motion.body([*self._nexts.values(), *failing, *ending], step)
        self._recurrent = {each for each in recurrent if not isinstance(each, View)}
        for term in terms:
            leaving += self._factors(term)
        needed = [*self._nexts.values(), *failing, *ending]
        stays = staying(self._motion, step, needed, leaving, self._can_leave)
        self._inside = set(self._motion.body([*needed, *stays], step)) | self._starts.keys()
        carries = [Carry(state, start, self._nexts[state]) for state, start in self._starts.items()]
        rows = max((state.shape for state in self._starts), key=lambda shape: now(count(shape)), default=())[:1]
        self._loop = new_loop(build, step, self.steps, rows, carries, stays, failing, until, None, self._is_reversed)
        if failing:
            build.checks[self._loop] = None
        if until is not None:
            made = record(build, self._loop, Kept.COUNT, until)
            self.count, self.steps = (made, self.steps) if self._is_ragged else (None, measure(made))
        self._after = Vmap(build, step, self.steps, self._kept)
        known = {term: self.final(state) for term, state in self._in_loop_sums.items()}
        self._sums = LoopSums(self._after, self._linear, known)
        self._offer_records()
        for check in conditions:
            self._after.check(check)

    def _kept_in_state(self, value: Node, following: Callable[[Node], Node]) -> Node:
        state = self.state(self._build.full(0, value.shape, value.dtype))
        self.follow(state, following(state))
        return state

    def _factors(self, term: Node) -> list[Node]:
        """What the sum of a term needs of each step. One that is too large for that gets a state of its own."""
        if self._is_ragged:
            return self._summed_in_loop(term)
        if not self._motion.moves(term, self.step):
            return []
        if term in self._recurrent or term in self._linear:
            return [] if term in self._linear else [term]
        places = linear_places(self._motion, term, self.step)
        if places and not (isinstance(term, Reduce) and term.args[0].base in self._recurrent):
            self._linear.add(term)
            return [factor for place in places for factor in self._factors(term.args[place])]
        is_product = isinstance(term, Matmul) and len(term.shape) == 2
        is_outer = isinstance(term, Map) and term.function is Fn.MULTIPLY and all(0 in x.strides for x in term.args)
        if is_product or is_outer or (isinstance(term, Scatter) and term.function is Fn.ADD):
            return list(term.args)
        # Adding vectors up in each step costs less than keeping them all.
        is_cheap = isinstance(term, Map) and self._is_wide(term) and self.needs_state(term)
        return [term] if self._can_leave(term) and not is_cheap else self._summed_in_loop(term)

    def _summed_in_loop(self, term: Node) -> list[Node]:
        if term not in self._in_loop_sums:
            self._in_loop_sums[term] = self._kept_in_state(term, lambda state: self._build.map(Fn.ADD, state, term))
        return [term] if self._is_ragged else []

    def _record(self, kept: Kept, node: Node) -> Node:
        return entries(self._build, record(self._build, self._loop, kept, node), 0, self.steps + (kept is Kept.TRACE))

    def _of_state(self, node: Node) -> Node | None:
        if isinstance(node, State):
            return entries(self._build, self._record(Kept.TRACE, node), int(self._is_reversed), self.steps)
        for state, following in self._nexts.items():
            if node is following:
                return entries(self._build, self._record(Kept.TRACE, state), int(not self._is_reversed), self.steps)
        return None

    def _kept(self, node: Node) -> Node | None:
        if node not in self._inside or isinstance(node, View):
            return None
        if isinstance(node, Paste | Map) and not self.needs_state(node) and self._can_leave(node):
            return None  # It is cheap, or it would have been done ahead.
        return self._of_state(node) or self._record(Kept.EACH, node)

    def _offer_records(self) -> None:
        """The loop of a gradient computes the body again from the states. Let it find what this loop could keep."""

        def as_a_gradient_sees(node: Node) -> Node | None:
            is_restated = self._can_leave(node) and not isinstance(node, Record)  # No two loops are one node.
            return self._of_state(node) or (None if is_restated else self._record(Kept.EACH, node))

        again = Vmap(self._build, self.step, self.steps, as_a_gradient_sees)
        for node in self._motion.body(self._nexts.values(), self.step):
            is_next = node in self._nexts.values() and not isinstance(node, View | State)
            is_offered = (is_costly(node) or is_next) and not isinstance(node, Record)
            if is_offered and self._can_leave(node) and (kept := self._kept(node)):
                self._motion.recorded.setdefault(batch_rule(node, again), kept)

    # Its results.

    def each(self, value: Node) -> Node:
        return self._in_order(self._after.each(value))

    def trace(self, state: Node) -> Node:
        """The start, and the value after each step."""
        order = self._axes[state]
        axes = [0, *(order.index(a) + 1 if a in order else None for a in range(len(state.shape)))]
        return self._build.arrange(self._in_order(self._record(Kept.TRACE, state.base)), axes)

    def final(self, state: Node) -> Node:
        return self._build.view(record(self._build, self._loop, Kept.FINAL, state.base), state.shape, 0, state.strides)

    def last(self, value: Node) -> Node:
        """Of a loop that has a ``count``: one of its values at the last step."""
        return self.final(self._lasts[value])

    def summed(self, term: Node) -> Node:
        return self._sums.summed(term)


def is_costly(node: Node) -> bool:
    if isinstance(node, Map):
        return node.function.traits.cost >= _LEAST_COSTLY
    return isinstance(node, Matmul | Reduce | Linalg | Contraction | Output)
