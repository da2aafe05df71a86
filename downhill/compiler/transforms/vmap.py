"""``vmap``: restates what is computed for one item as primitives that compute it for a whole batch.

The item's number is a counter, as in a loop, and a node is batched if it moves with that. Each primitive has a rule
that gives its values for all items, along a new first axis. One that has none stays in a loop over the items.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..ir.builder import Builder
from ..ir.contraction import Contraction
from ..ir.elementwise import Fn
from ..ir.linalg import Decomposition, Linalg
from ..ir.linalg_builder import on_stacks, swapped
from ..ir.loop import Kept, Loop, Motion
from ..ir.loop_builder import new_loop, record
from ..ir.matmul import dot
from ..ir.nodes import (
    Check,
    Cumulate,
    Gather,
    Map,
    Matmul,
    Node,
    Output,
    Paste,
    Reduce,
    Scatter,
    SparseMatmul,
    View,
    Virtual,
    in_order,
    is_map,
)
from ..ir.scalar_loop import ScalarLoop, as_operand
from ..ir.sizes import Dim, Shape, Symbol, along, count, fixed, symbols_of, typical
from ..ir.sort import SearchSorted, Sort
from ..ir.transpose import Transpose
from ..ir.views import reshaped, view_of
from ..ir.winograd import WinogradTransform

_LEAST_PRODUCT_SIDE, _LEAST_COLUMNS = 3, 8


class Vmap:
    """The batched form of any node. ``kept`` gives that of one which stays in a loop, and None for the others."""

    def __init__(
        self, build: Builder, step: Symbol, length: Dim, kept: Callable[[Node], Node | None] = lambda node: None
    ) -> None:
        self.build, self.step, self.length, self.kept = build, step, length, kept
        self.done: dict[Node, Node] = {}
        self.bodies: dict[Node, Vmap] = {}  # For each loop that has been batched.
        self.active: Node | None = None  # Whether each item is really computed. The checks of the others do not count.

    def is_batched(self, node: Node) -> bool:
        return self.build.motion.moves(node, self.step)

    def __contains__(self, node: object) -> bool:
        """Whether the arguments of a node are of no concern."""
        assert isinstance(node, Node)
        if node not in self.done:
            if not self.is_batched(node):
                self.done[node] = self.build.broadcast(node, (self.length, *node.shape))
            elif (kept := self.kept(node)) is not None:
                self.done[node] = kept
        return node in self.done

    def each(self, node: Node) -> Node:
        """The values of a node, with the items as a first axis."""
        for behind in in_order([node], self):
            batched = batch_rule(behind, self)
            self.done[behind] = self.build.motion.recorded.get(batched, batched)
        return self.done[node]

    def stored(self, x: Node) -> Node:
        """The same, with each item laid out in memory as ``x`` is."""
        if not self.is_batched(x.base):
            return self.each(x)
        whole, (start, slope) = self.build.dense(self.each(x.base)), along(x.offset, self.step)
        strides = (slope + count(x.base.shape), *x.strides)
        return self.build.view(whole.base, (self.length, *x.shape), whole.offset + start, strides)

    def check(self, node: Node) -> None:
        """Have a check, or a loop with checks, made for all items."""
        build = self.build
        if not self.is_batched(node):
            build.checks[node] = None
        elif isinstance(node, Check):
            holds = self.each(node.args[0])
            holds = holds if self.active is None else self.where_active(holds, build.scalar(True, "bool"))
            build.check(holds, node.error, node.message)
        else:
            build.checks[self.each(node)] = None

    def where_active(self, x: Node, otherwise: Node) -> Node:
        assert self.active is not None
        return self.build.map(Fn.SWITCH, self.build.arrange(self.active, [0, *[None] * len(x.shape[1:])]), x, otherwise)

    def reduced(self, function: Fn, terms: Node, axes: Sequence[int]) -> Node:
        """A product with a vector is a sum of an elementwise one. For all items it may be a product of matrices."""
        if function is Fn.ADD and is_map(terms.base, Fn.MULTIPLY) and terms.dtype.startswith("float"):
            a, b = [view_of(self.build, arg, terms.shape, terms.offset, terms.strides) for arg in terms.base.args]
            if (product := _as_product(self.build, self.each(a), self.each(b), axes)) is not None:
                return product
        return self.build.reduce(function, self.each(terms), axes)


def vmap(build: Builder, step: Symbol, length: Dim, results: Sequence[Node], checks: Sequence[Node]) -> Vmap:
    """Batches ``checks``, and gives what batches ``results``. Both were lowered for item number ``step``."""
    motion, bases = build.motion, {each.base for each in results}
    equated = {view: same for view, same in build.equated.items() if view.base in bases and motion.moves(view, step)}
    roots = [*results, *equated.values(), *checks]
    stays = staying(motion, step, [], roots, lambda node: has_batch_rule(motion, node, step))
    inside = set(motion.body(stays, step))
    loop = new_loop(build, step, length, (), results=stays, checks=[each for each in checks if each in inside])
    if loop.checks:
        build.checks[loop] = None

    def kept(node: Node) -> Node | None:
        return record(build, loop, Kept.EACH, node) if node in inside and not isinstance(node, View) else None

    batch = Vmap(build, step, length, kept)
    for check in checks:
        if check not in inside:
            batch.check(check)
    for view, same in equated.items():
        build.equate(batch.each(view), batch.each(same))
    return batch


def staying(
    motion: Motion, step: Symbol, needed: Iterable[Node], roots: Iterable[Node], can_leave: Callable[[Node], bool]
) -> list[Node]:
    """What a loop that computes ``needed`` must also compute of ``roots``. All outputs of a kernel stay together."""
    nodes = motion.body(roots, step)
    stays = [node for node in nodes if not can_leave(node)]
    inside = set(motion.body([*needed, *stays], step))
    return [*stays, *(node for node in nodes if isinstance(node, Output) and node.args[0] in inside)]


def has_batch_rule(motion: Motion, node: Node, step: Symbol) -> bool:
    match node:
        case Output():
            return has_batch_rule(motion, node.args[0], step)
        case Loop():
            return all(has_batch_rule(motion, each, step) for each in motion.body(node.roots, node.step))
        case Paste(starts=starts):
            return not any(step in symbols_of(start) for start in starts)
        case SearchSorted(args=(table, _)):
            return not any(cause.is_state or cause.step == step for cause in motion.causes(table))
    return isinstance(node, Check) or not node.args or type(node) in batch_rule.registry


@functools.singledispatch
def batch_rule(node: Node, batch: Vmap) -> Node:
    """The values of a node for all items. For a kernel with outputs, the kernel that writes theirs."""
    raise NotImplementedError(type(node).__name__)


# The primitives that are fused.


@batch_rule.register
def _view(view: View, batch: Vmap) -> Node:
    start, slope = along(view.offset, batch.step)
    shape = (batch.length, *view.shape)
    if not batch.is_batched(view.base):
        return batch.build.view(view.base, shape, start, (slope, *view.strides))
    return view_of(batch.build, batch.each(view.base), shape, start, (slope + count(view.base.shape), *view.strides))


@batch_rule.register
def _map(node: Map, batch: Vmap) -> Node:
    build, args = batch.build, list(map(batch.each, node.args))
    if node.function is Fn.COPY:
        return args[0]
    if not any(each.strides[0] == 1 and any(each.strides[1:]) for each in args):
        return build.map(node.function, *args, dtype=node.dtype)
    order = [*range(1, len(node.shape) + 1), 0]  # Items that lie side by side, as tangents do, stay so.
    return build.put_back(build.map(node.function, *with_loop_order(build, args, order), dtype=node.dtype), order)


@batch_rule.register
def _paste(node: Paste, batch: Vmap) -> Node:
    return batch.build.paste(batch.each(node.args[0]), (0, *node.starts), batch.each(node.args[1]))


@batch_rule.register
def _reduce(node: Reduce, batch: Vmap) -> Node:
    return batch.build.cast(batch.reduced(node.function, node.args[0], [axis + 1 for axis in node.axes]), node.dtype)


@batch_rule.register
def _cumulate(node: Cumulate, batch: Vmap) -> Node:
    build, x = batch.build, batch.each(node.args[0])
    order = build.loop_order([x], list(range(len(x.shape))))
    return build.put_back(build.cumulate(node.function, build.arrange(x, order), order.index(node.axis + 1)), order)


def with_loop_order(build: Builder, args: Sequence[Node], order: Sequence[int]) -> tuple[Node, ...]:
    """Any further axes, which a gather or a scatter indexes, stay last."""
    return tuple(build.arrange(arg, [*order, *range(len(order), len(arg.shape))]) for arg in args)


def _moves_vectors(values: Node, indices: Sequence[Node]) -> bool:
    """Whether the items lie side by side and share their indices, so that they are best moved together."""
    return values.strides[0] == 1 and all(each.strides[0] == 0 for each in indices)


@batch_rule.register
def _gather(node: Gather, batch: Vmap) -> Node:
    build, (source, *indices), axes = batch.build, map(batch.each, node.args), range(1, len(node.shape) + 1)
    order = build.loop_order(indices, [*axes, 0] if _moves_vectors(source, indices) else [0, *axes])
    args = with_loop_order(build, [source, *indices], order)
    return build.put_back(build.add(Gather(args, args[1].shape, node.dtype)), order)


@batch_rule.register
def _scatter(node: Scatter, batch: Vmap) -> Node:
    build, length, (values, where, *indices) = batch.build, batch.length, map(batch.each, node.args)
    first, *others = where.strides
    if not _moves_vectors(values, indices):
        where = build.iota(where.shape, (first + count(node.shape), *others), where.offset)
        return build.add(replace(node, args=(values, where, *indices), shape=(length, *node.shape)))
    where = build.iota(where.shape, (first * length + 1, *(each * length for each in others)), where.offset * length)
    args = with_loop_order(build, [values, where, *indices], [*range(1, len(values.shape)), 0])
    scattered = build.add(replace(node, args=args, shape=(*node.shape, length)))
    return build.arrange(scattered, [len(node.shape), *range(len(node.shape))])


# Products.


@batch_rule.register
def _product(node: Matmul, batch: Vmap) -> Node:
    a, b = map(batch.each, node.args)
    return _batched_dot(batch.build, a, b, node.factor_dtype)


def _batched_dot(build: Builder, a: Node, b: Node, dtype: str) -> Node:
    if len(a.shape) == 3 and a.strides[0] == 0 and b.strides[0] == 1 and b.strides[2] == b.shape[0]:
        columns = reshaped(build, build.arrange(b, [1, 2, 0]), (b.shape[1], b.shape[2] * b.shape[0]))
        product = dot(build, build.arrange(a, [1, 2]), columns, dtype)  # The items are more columns.
        return build.arrange(reshaped(build, product, (a.shape[1], b.shape[2], b.shape[0])), [2, 0, 1])
    if len(a.shape) == 3 and a.strides[0] == 0 and b.strides[0] != 0:
        return swapped(build, _batched_dot(build, swapped(build, b), swapped(build, a), dtype))
    if len(a.shape) != 3 or b.strides[0] != 0:
        return dot(build, a, b, dtype)
    if a.strides[0] == 1 and a.strides[1] == a.shape[2] * a.strides[2] != 0 and typical(a.shape[0]) >= _LEAST_COLUMNS:
        # The items lie side by side, as tangents do. They are the columns of a matrix for each row.
        return build.arrange(dot(build, build.arrange(b, [2, 1]), build.arrange(a, [1, 2, 0]), dtype), [2, 0, 1])
    order = [*build.loop_order([a], [0, 1]), 2]  # The items are more rows, in whichever order needs no copy.
    return build.arrange(dot(build, build.arrange(a, order), build.arrange(b, [1, 2]), dtype), order)


def _as_product(build: Builder, a: Node, b: Node, axes: Sequence[int]) -> Node | None:
    """The sum of ``a * b`` over some axes as a matrix product, if each other axis belongs to one of the two."""
    kept = [axis for axis in range(len(a.shape)) if axis not in axes]
    ours = build.loop_order([a], [axis for axis in kept if b.strides[axis] == 0])
    theirs = build.loop_order([b], [axis for axis in kept if b.strides[axis] != 0])
    rows, depth, columns = (count(a.shape[axis] for axis in group) for group in (ours, axes, theirs))
    if any(a.strides[axis] != 0 for axis in theirs) or min(typical(rows), typical(columns)) < _LEAST_PRODUCT_SIDE:
        return None
    summed = build.loop_order([a], list(axes))
    left = build.reshape(build.arrange(a, [*ours, *summed]), (rows, depth))
    right = build.reshape(build.arrange(b, [*summed, *theirs]), (depth, columns))
    product = reshaped(build, dot(build, left, right, a.dtype), [a.shape[axis] for axis in (*ours, *theirs)])
    return build.put_back(product, [*ours, *theirs], kept)


@batch_rule.register
def _sparse_product(node: SparseMatmul, batch: Vmap) -> Node:
    """The items are more columns."""
    build, (*matrix, dense), (rows, columns) = batch.build, node.args, node.shape
    wide = build.reshape(build.arrange(batch.each(dense), [1, 2, 0]), (dense.shape[0], columns * batch.length))
    product = build.add(replace(node, args=(*matrix, build.dense(wide)), shape=(rows, wide.shape[1])))
    return build.arrange(build.reshape(product, (rows, columns, batch.length)), [2, 0, 1])


# Convolutions. Their results are vectors, which the items follow each other in.


def _with_items_at(axis: int, node: Node, pitches: Shape, batch: Vmap) -> tuple[tuple[Node, ...], Shape]:
    """The views and the pitches of a kernel whose own batch is ``axis``. The items join that, or go before it."""
    args, own = list(map(batch.stored, node.args)), node.args[0].shape[axis]
    follow_on = pitches[axis] != 0 and all(each.strides[0] == own * each.strides[axis + 1] for each in args)
    is_joined = own == 1 or follow_on

    def placed(values: Shape, new: Dim) -> Shape:
        return *values[:axis], new, *values[axis + is_joined :]

    shape = placed(node.args[0].shape, batch.length * (own if is_joined else 1))
    first = axis + 1 if follow_on and own != 1 else 0
    views = tuple(batch.build.view(x.base, shape, x.offset, placed(x.strides[1:], x.strides[first])) for x in args)
    return views, placed(pitches, pitches[axis] if first else count(node.shape))


def _split_by_item(node: Node, args: tuple[Node, ...], pitches: Shape, batch: Vmap) -> Node:
    assert isinstance(node, Contraction | WinogradTransform)
    whole = batch.build.add(replace(node, args=args, shape=(batch.length * count(node.shape),), pitches=pitches))
    return batch.build.reshape(whole, (batch.length, *node.shape))


@batch_rule.register
def _contraction(node: Contraction, batch: Vmap) -> Node:
    return _split_by_item(node, *_with_items_at(node.batch, node, node.pitches, batch), batch)


@batch_rule.register
def _winograd(node: WinogradTransform, batch: Vmap) -> Node:
    (squares,), pitches = _with_items_at(0, node, node.pitches, batch)
    for each in (*squares.shape[1:], *squares.strides, *pitches):  # Its kernel has these in its code.
        fixed(each)
    return _split_by_item(node, (squares,), pitches, batch)


@batch_rule.register
def _transpose(node: Transpose, batch: Vmap) -> Node:
    return batch.each(node.args[0])


# Kernels that treat the entries along their first axis apart. The items make that axis longer.


def _stacked(x: Node, batch: Vmap) -> Node:
    return batch.build.reshape(batch.each(x), (batch.length * x.shape[0], *x.shape[1:]))


def _taller(node: Node, args: Sequence[Node], batch: Vmap) -> Node:
    return batch.build.add(replace(node, args=tuple(args), shape=(batch.length * node.shape[0], *node.shape[1:])))


@batch_rule.register
def _output(node: Output, batch: Vmap) -> Node:
    return batch.build.reshape(_taller(node, [batch.each(node.args[0])], batch), (batch.length, *node.shape))


@batch_rule.register
def _sort(node: Sort, batch: Vmap) -> Node:
    return _taller(node, [batch.build.dense(_stacked(node.args[0], batch))], batch)


@batch_rule.register
def _search(node: SearchSorted, batch: Vmap) -> Node:
    table, values = node.args
    found = _taller(node, [table, batch.build.dense(_stacked(values, batch))], batch)
    return batch.build.reshape(found, (batch.length, *node.shape))


@batch_rule.register
def _scalar_loop(node: ScalarLoop, batch: Vmap) -> Node:
    return _taller(node, [as_operand(batch.build, batch.each(arg)) for arg in node.args], batch)


@batch_rule.register
def _decomposition(node: Decomposition, batch: Vmap) -> Node:
    stack = _stacked(node.args[0], batch)
    return _taller(node, [batch.build.dense(stack) if isinstance(stack.base, Virtual) else stack], batch)


@batch_rule.register
def _on_stack(node: Linalg, batch: Vmap) -> Node:
    return on_stacks(batch.build, node.task, *map(batch.each, node.args))
