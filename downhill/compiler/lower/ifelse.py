"""``ifelse``, which computes only the branch that is taken."""

import operator
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

from ...symbolic.graph.traversal import always_needed, walk
from ...symbolic.library import Apply, Variable
from ...symbolic.ops import Trait, has_trait, kind_of, op_name
from ..errors import ShapeMismatch, Unsupported
from ..ir.elementwise import Fn
from ..ir.loop import Kept, Loop
from ..ir.loop_builder import new_loop, record
from ..ir.nodes import Check, Node, Virtual
from ..ir.sizes import size_of
from .lowering import Deferred, Lowered, Lowering, Result, rule
from .opaque import Opaque


def _is_harmless(node: Apply) -> bool:
    """It cannot fail and takes little time, so a branch of nothing else is computed anyway and then chosen from."""
    is_view = has_trait(node, Trait.REARRANGES) and (len(node.inputs) == 1 or op_name(node.op) == "SpecifyShape")
    return is_view or kind_of(node.op) == "Elemwise"


@rule("IfElse")
def _if_else(low: Lowering, node: Apply) -> Lowered:
    build, half = low.build, len(node.outputs)
    branches = node.inputs[1 : 1 + half], node.inputs[1 + half :]
    (condition,) = low.graph(node.inputs[:1])
    if isinstance(condition := low.settled(condition), Node):
        condition = build.reshape(build.cast(condition, "bool"), ())
        checks = dict(build.checks)
        try:
            return _chosen(low, condition, branches)
        except Unsupported:  # Each outcome then has a plan of its own.
            build.checks = {each: None for each in build.checks if each in checks or not isinstance(each, Loop)}
    assert condition is not None and not isinstance(condition, slice)
    return low.graph(branches[not build.sizes.holds(operator.ne, low.dim(low.tensor(condition, node.inputs[0])), 0)])


def _chosen(low: Lowering, condition: Node, branches: Sequence[Sequence[Variable]]) -> list[Node]:
    build = low.build
    outside = always_needed(low.wanted, low.known) | low.known.keys()
    outside |= always_needed(branches[0], outside) & always_needed(branches[1], outside)
    first, second = (
        _branch(low, when, outputs, outside)
        for when, outputs in zip((condition, build.map(Fn.INVERT, condition)), branches)
    )
    for a, b in zip(first, second):
        if not all(build.sizes.holds(operator.eq, *pair) for pair in zip(a.shape, b.shape)):
            raise Unsupported("ifelse between arrays of different shapes")
    return [build.map(Fn.SWITCH, condition, a, b) for a, b in zip(first, second)]


def _branch(low: Lowering, when: Node, outputs: Sequence[Variable], outside: Container[Variable]) -> list[Node]:
    """A loop of one step that may be skipped. What it leaves if it is skipped is never chosen."""
    build, (leaves, nodes) = low.build, walk(outputs, outside)
    if all(map(_is_harmless, nodes)):
        return [low.tensor(*pair) for pair in zip(low.graph(outputs), outputs)]
    step = build.sizes.step(1)

    def inside(value: Result) -> Any:
        """The counter is always zero. Adding it makes whatever reads the value part of the body."""
        if not build.outside.may_measure and isinstance(value := low.for_call(value), Opaque) and value.parts:
            return replace(value, parts=tuple((inside(part), shape) for part, shape in value.parts))
        if isinstance(value, (Deferred, Opaque)):
            raise Unsupported("a branch of ifelse that reads a selection or an object")
        if not isinstance(value, Node) or isinstance(value.base, Virtual) or value.number is not None:
            return value
        return build.view(value.base, value.shape, value.offset + size_of(step), value.strides)

    body = Lowering(build, dict(zip(leaves, map(inside, low.graph(leaves)))), low.reported)
    known = set(build.checks)
    try:
        with build.body_of(step) as checks:
            results = [body.tensor(*pair) for pair in zip(body.graph(outputs), outputs)]
    except (IndexError, ShapeMismatch):
        raise Unsupported("a branch of ifelse that cannot be taken with these shapes") from None
    finally:
        unmoved = [check for check in build.checks if check not in known and isinstance(check, Check)]
        for check in unmoved:
            del build.checks[check]
    for check in unmoved:
        build.check(build.map(Fn.OR, build.map(Fn.INVERT, when), check.args[0]), check.error, check.message)

    rows = max((each.shape for each in results), key=len)[:1]
    loop = new_loop(build, step, 1, rows, results=results, checks=checks, when=build.dense(when))
    if checks:
        build.checks[loop] = None
    return [
        build.reshape(record(build, loop, Kept.EACH, each), each.shape) if build.motion.moves(each, step) else each
        for each in results
    ]
