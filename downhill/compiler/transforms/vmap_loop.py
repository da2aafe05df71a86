"""The batching rule of a loop: one loop that takes all items through each step together.

A state gets the batch only if the item reaches it. Where items end at different steps, or only some take a branch, the
loop runs while any of them would: the others keep their states, and their checks do not count.
"""

from ..ir.elementwise import Fn
from ..ir.loop import Carry, Kept, Loop, Record, State
from ..ir.loop_builder import new_loop, record, storage_order
from ..ir.nodes import Check, Node, View
from .vmap import Vmap, batch_rule


class _Body(Vmap):
    """Batches the body of a loop. What that reads from outside is left to ``outer``."""

    def __init__(self, outer: Vmap, loop: Loop) -> None:
        super().__init__(outer.build, outer.step, outer.length, self._from_outside)
        self._outer, self._loop, self.active = outer, loop, outer.active
        self.nodes = self.build.motion.body(loop.roots, loop.step)
        self._batched: set[Node] = {state for state, start, _ in loop.carries if outer.is_batched(start)}
        while self._spread():
            pass
        self.count: Node | None = None  # The state that counts each item's steps, if those differ.

    def _is_outside(self, node: Node) -> bool:
        return not self.build.motion.moves(node, self._loop.step)

    def _from_outside(self, node: Node) -> Node | None:
        return self._outer.each(node) if self._is_outside(node) else None

    def is_batched(self, node: Node) -> bool:
        if self._is_outside(node):
            return self._outer.is_batched(node)
        is_view_of_batched = isinstance(node, View) and self.is_batched(node.base)
        return node in self._batched or is_view_of_batched or super().is_batched(node)

    @property
    def ends_apart(self) -> bool:
        return self._loop.until is not None and self.is_batched(self._loop.until)

    def _spread(self) -> bool:
        """Follows the batch through one step. Returns whether it has reached another state."""
        for node in self.nodes:
            if any(map(self.is_batched, node.args)):
                self._batched.add(node)
        reached = {each.state for each in self._loop.carries if self.ends_apart or self.is_batched(each.next)}
        is_new = not reached <= self._batched
        self._batched |= reached
        return is_new

    def new_state(self, start: Node, index: int) -> Node:
        """A view, with the items first, of a state for a batched array."""
        order = storage_order(start.shape)
        state = State((), tuple(start.shape[axis] for axis in order), start.dtype, self._loop.step, index)
        return self.build.put_back(state, order, range(len(start.shape)))

    def as_stored(self, x: Node) -> Node:
        return self.build.arrange(x, storage_order(x.shape))


@batch_rule.register
def _loop(loop: Loop, outer: Vmap) -> Node:
    build, when = outer.build, loop.when
    body = outer.bodies[loop] = _Body(outer, loop)
    if when is not None and outer.is_batched(when):
        body.active = outer.each(when) if outer.active is None else build.map(Fn.AND, outer.each(when), outer.active)
        when = build.dense(build.reduce(Fn.OR, body.active, [0]))
    starts = {state: outer.each(start) for state, start, _ in loop.carries if body.is_batched(state)}
    body.done |= {state: body.new_state(start, state.index) for state, start in starts.items()}
    carries = [each for each in loop.carries if each.state not in starts]

    def carry(view: Node, start: Node, following: Node) -> None:
        assert isinstance(view.base, State)
        carries.append(Carry(view.base, body.as_stored(start), body.as_stored(following)))

    until = loop.until
    with build.body_of(loop.step) as checks:
        if until is not None and body.ends_apart:
            is_open = body.active or build.full(True, [body.length], "bool")
            zeros = build.full(0, [body.length], "int64")
            body.active = body.new_state(is_open, len(loop.carries))
            body.count = body.new_state(zeros, len(loop.carries) + 1)
            goes_on = build.map(Fn.AND, body.active, build.map(Fn.INVERT, body.each(until)))
            carry(body.active, is_open, goes_on)
            carry(body.count, zeros, build.map(Fn.ADD, body.count, build.cast(body.active, "int64")))
            until = build.reduce(Fn.AND, build.map(Fn.INVERT, goes_on), [0])
        for state, _, following in loop.carries:
            if state in starts:
                view, following = body.each(state), body.each(following)
                carry(view, starts[state], body.where_active(following, view) if body.ends_apart else following)
        for check in loop.checks:
            body.check(check)
        values = [each for each in body.nodes if not isinstance(each, Check)]
        results = [body.each(each) if body.is_batched(each) else each for each in values]
    shape = (body.length, *loop.shape)
    rows = tuple(shape[axis] for axis in storage_order(shape)[:1])
    return new_loop(
        build, loop.step, loop.steps, rows, carries, results, checks, until, when, loop.is_reversed, body.ends_apart
    )


@batch_rule.register
def _record(old: Record, outer: Vmap) -> Node:
    build, loop, body = outer.build, outer.each(old.args[0]), outer.bodies[old.args[0]]
    assert isinstance(loop, Loop) and isinstance(body, _Body)
    shape, kept = (outer.length, *old.shape), old.kept
    has_steps = kept in (Kept.EACH, Kept.TRACE)
    if kept is Kept.COUNT and body.count is not None:
        kept, values = Kept.FINAL, body.count
    elif body.is_batched(old.value):
        values = body.each(old.value)
    else:
        whole = record(build, loop, kept, old.value)
        return build.broadcast(_with_steps_at(outer, whole, old.index) if has_steps else whole, shape)
    order = storage_order(values.shape)
    whole = record(build, loop, kept, body.as_stored(values))
    if not has_steps:
        return build.put_back(whole, order, range(len(shape)))
    whole = build.put_back(whole, [0, *(axis + 1 for axis in order)], range(len(shape)))
    return _with_steps_at(outer, whole, old.index + 1)


def _with_steps_at(batch: Vmap, x: Node, axis: int) -> Node:
    return batch.build.arrange(x, [*range(1, axis + 1), 0, *range(axis + 1, len(x.shape))])
