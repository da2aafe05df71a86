"""Builds one loop, and leaves in it only what its states need.

What needs no state runs before the loop, and what no state needs runs after it, each for all steps at once.
"""

from collections.abc import Callable, Sequence

from ..ir.builder import Builder
from ..ir.elementwise import Fn
from ..ir.linalg import OnStack
from ..ir.loop import Carry, Kept, Loop, Record, State
from ..ir.nodes import Check, Map, Node, Paste, Product, Reduce, Scatter, View
from ..ir.sizes import Dim, Shape, count, is_rows, now
from .vmap import AllSteps, at_step, entries, flipped, has_form_for_all_steps, linear_places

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
        self._before = AllSteps(build, self.step, steps, lambda node: None)
        self._in_loop_sums: dict[Node, Node] = {}
        self._linear: set[Node] = set()
        self._recurrent: set[Node] = set()  # What the states need.
        self._inside: set[Node] = set()
        self._loop: Node
        self._after: AllSteps

    # The body.

    def item(self, sequence: Node) -> Node:
        self._allow(sequence.shape[1:])
        return at_step(self._build, self._in_order(entries(self._build, sequence, 0, self.steps)), self.step)

    def state(self, start: Node) -> Node:
        self._allow(start.shape)
        order = sorted((a for a, n in enumerate(start.shape) if n != 1), key=lambda a: not is_rows(start.shape[a]))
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
        is_cheap = all(isinstance(each, Map) and not is_costly(each) and _is_wide(each) for each in computed)
        if is_cheap or not all(map(self._can_leave, behind)):
            return node
        return at_step(self._build, self._before.each(node), self.step)

    def _allow(self, shape: Shape) -> None:
        self._most_elements = max(self._most_elements, _MOST_STATE_SIZES * now(count(shape)))

    def _can_leave(self, node: Node) -> bool:
        is_small = isinstance(node, View) or now(count(node.shape)) <= self._most_elements
        return is_small and has_form_for_all_steps(node, self.step)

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
        conditions = [each for each in checks if isinstance(each, Check)]  # These are checked after the loop.
        failing = tuple(each for each in checks if not isinstance(each, Check))
        stays = [*self._nexts.values(), *failing]
        stays += [] if until is None else [until]
        leaving = [*values, *(each.args[0] for each in conditions)]
        self._recurrent = {each for each in self._motion.body(stays, step) if not isinstance(each, View)}
        for term in terms:
            leaving += self._factors(term)
        stays += self._nexts.values()
        stays += [each for each in self._motion.body(leaving, step) if not self._can_leave(each)]
        self._inside = set(self._motion.body(stays, step)) | self._starts.keys()
        roots = [*stays, *self._starts.values()]
        causes = self._motion.around(roots, step)
        carries = tuple(Carry(state, start, self._nexts[state]) for state, start in self._starts.items())
        rows = max((state.shape for state in self._starts), key=lambda shape: now(count(shape)), default=())[:1]
        args = self._motion.captures(roots, step)
        self._loop = Loop(args, rows, "bool", step, self.steps, self._is_reversed, carries, failing, until, causes)
        if failing:
            build.checks[self._loop] = None
        self._room = self.steps
        if until is not None:
            self.steps = measure(build.add(Record((self._loop,), (), "int64", 0, Kept.COUNT, until)))
        self._after = AllSteps(build, step, self.steps, self._kept)
        self._after.linear = self._linear
        self._after.sums = {term: self.final(state) for term, state in self._in_loop_sums.items()}
        self._offer_records()
        for check in conditions:
            build.check(self._after.each(check.args[0]), check.error, check.message)

    def _factors(self, term: Node) -> list[Node]:
        """What the sum of a term needs of each step. One that is too large for that gets a state of its own."""
        if not self._motion.moves(term, self.step):
            return []
        if term in self._recurrent or term in self._linear:
            return [] if term in self._linear else [term]
        places = linear_places(self._motion, term, self.step)
        if places and not (isinstance(term, Reduce) and term.args[0].base in self._recurrent):
            self._linear.add(term)
            return [factor for place in places for factor in self._factors(term.args[place])]
        is_product = isinstance(term, Product) and len(term.shape) == 2
        is_outer = isinstance(term, Map) and term.function is Fn.MULTIPLY and all(0 in x.strides for x in term.args)
        if is_product or is_outer or (isinstance(term, Scatter) and term.function is Fn.ADD):
            return list(term.args)
        # Adding vectors up in each step costs less than keeping them all.
        is_cheap = isinstance(term, Map) and _is_wide(term) and self.needs_state(term)
        if self._can_leave(term) and not is_cheap:
            return [term]
        if term not in self._in_loop_sums:
            self._in_loop_sums[term] = state = self.state(self._build.full(0, term.shape, term.dtype))
            self.follow(state, self._build.map(Fn.ADD, state, term))
        return []

    def _record(self, kept: Kept, node: Node) -> Node:
        """With the rows first where there are any, so that a block of them stays together through all the steps."""
        axis = int(len(node.shape) > 1 and node.shape[:1] == self._loop.shape and not is_rows(self._room))
        shape = (*node.shape[:axis], self._room + (kept is Kept.TRACE), *node.shape[axis:])
        record = self._build.add(Record((self._loop,), shape, node.dtype, axis, kept, node))
        record = self._build.arrange(record, [axis, *(each for each in range(len(shape)) if each != axis)])
        return entries(self._build, record, 0, self.steps + (kept is Kept.TRACE))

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
            return self._of_state(node) or (None if self._can_leave(node) else self._record(Kept.EACH, node))

        again = AllSteps(self._build, self.step, self.steps, as_a_gradient_sees)
        for node in self._motion.body(self._nexts.values(), self.step):
            is_next = node in self._nexts.values() and not isinstance(node, View | State)
            if (is_costly(node) or is_next) and self._can_leave(node) and (kept := self._kept(node)):
                self._motion.recorded.setdefault(again.restated(node), kept)

    # Its results.

    def each(self, value: Node) -> Node:
        return self._in_order(self._after.each(value))

    def trace(self, state: Node) -> Node:
        """The start, and the value after each step."""
        order = self._axes[state]
        axes = [0, *(order.index(a) + 1 if a in order else None for a in range(len(state.shape)))]
        return self._build.arrange(self._in_order(self._record(Kept.TRACE, state.base)), axes)

    def final(self, state: Node) -> Node:
        record = self._build.add(Record((self._loop,), state.base.shape, state.dtype, 0, Kept.FINAL, state.base))
        return self._build.view(record, state.shape, 0, state.strides)

    def summed(self, term: Node) -> Node:
        return self._after.summed(term)


def is_costly(node: Node) -> bool:
    if isinstance(node, Map):
        return node.function.traits.cost >= _LEAST_COSTLY
    return isinstance(node, Product | Reduce | OnStack)


def _is_wide(node: Node) -> bool:
    return any(map(is_rows, node.shape)) or now(count(node.shape)) >= _VECTOR_ELEMENTS
