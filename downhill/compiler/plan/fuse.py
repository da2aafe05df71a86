"""Kernel fusion: groups a step's nodes, so that each array is passed over as few times as can be.

Every node gets a level. An elementwise node can share its reader's level, and then its kernel; anything
read through a view, and the result of a reduction or a product, must be finished at an earlier one.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence

from ..ir.callback import is_measure
from ..ir.elementwise import Fn
from ..ir.nodes import (
    Cumulate,
    Elementwise,
    Gather,
    KernelOp,
    Leaf,
    Map,
    Node,
    Output,
    Paste,
    Scatter,
    Store,
    View,
    Virtual,
    in_order,
)
from ..ir.sizes import has_rows
from .kernel_ops import describe_kernel_op
from .kernels import Kernel
from .loop_nest import describe_loop_nest, loop_shape

Levels = dict[Node, int]
# What a kernel costs to compile, counted in nodes: each array that it reads, the most, and each piece of a longer one.
_ARRAY_WEIGHT, _MOST_WEIGHT, _PIECE_WEIGHT = 6, 500, 160


def _reads(node: Node) -> Iterator[tuple[Node, bool]]:
    """Each array that a node reads, and whether it reads only the element at its own position."""
    addressed = 0 if isinstance(node, (Paste, Gather)) else 1 if isinstance(node, Scatter) else None
    for place, arg in enumerate(node.args):
        yield arg.base, not (isinstance(arg, View) or place == addressed or isinstance(node, KernelOp))


def _waits(node: Node, levels: Levels) -> Iterator[tuple[Node, int]]:
    """Each computed array that a node reads, and by how many levels it must come first."""
    for source, is_in_step in _reads(node):
        if source in levels:
            can_fuse = is_in_step and isinstance(source, Elementwise) and not isinstance(node, Cumulate)
            yield source, 0 if can_fuse or isinstance(node, Output) else 1


def _earliest(nodes: Sequence[Node], levels: Levels, floor: int) -> None:
    for node in nodes:
        level = max((levels[source] + gap for source, gap in _waits(node, levels)), default=0)
        levels[node] = level if isinstance(node, Output) else max(level, floor)


def _delay_elementwise(nodes: Sequence[Node], levels: Levels) -> None:
    """Move each elementwise node to its first reader. Scalars stay early, lest rows wait for them."""
    deadlines: Levels = {}
    for node in reversed(nodes):
        if isinstance(node, Elementwise) and node.shape and node in deadlines:
            levels[node] = deadlines[node]
        for source, gap in _waits(node, levels):
            deadlines[source] = min(deadlines.get(source, levels[node]), levels[node] - gap)


def _levels(state: Sequence[Node], checks: Sequence[Node], outputs: Sequence[Node], given: Container[Node]) -> Levels:
    """State is written last, after every check, so that a failed update changes nothing.

    Each measure comes first with all that it needs, so that nothing runs, or fails, on a length that is out of date.
    """
    levels: Levels = {}

    def unplaced(roots: Sequence[Node]) -> list[Node]:
        return [node for node in in_order(roots, given) if not isinstance(node, (Leaf, View)) and node not in levels]

    floor = 0
    for measure in filter(is_measure, checks):
        _earliest(needed := unplaced([measure]), levels, floor)
        _delay_elementwise(needed, levels)
        floor = levels[measure] + 1
    needed = unplaced([*state, *checks])
    _earliest(needed, levels, floor)
    last = max([0, *(levels[node] for node in state), *(levels[node] + 1 for node in checks)])
    levels.update(dict.fromkeys(state, last))
    _delay_elementwise(needed, levels)
    # Monitors come afterwards, so that they join the kernels above and pull nothing out of them.
    rest = unplaced(outputs)
    _earliest(rest, levels, floor)
    _delay_elementwise(rest, levels)
    return levels


def _groups(levels: Levels, written: dict[Node, Store], given: Container[Node]) -> list[list[Node]]:
    """Nodes of one level and shape that touch a common array element by element."""
    parents: dict[Hashable, Hashable] = {}
    # What rows read is kept out of kernels that read sums over rows, or rows would seem to need those sums.
    before_rows = set(in_order((node for node in levels if has_rows(loop_shape(node))), given))

    def root(item: Hashable) -> Hashable:
        while (parent := parents.setdefault(item, item)) != item:
            parents[item], item = parents[parent], parent
        return item

    for node, level in levels.items():
        if isinstance(node, Output):
            parents[node] = node.args[0]
        elif not isinstance(node, (KernelOp, Cumulate)):
            shape = loop_shape(node)
            touched = [source for source, is_in_step in _reads(node) if is_in_step and not isinstance(source, Virtual)]
            touched += [node, written[node].target.base] if node in written else [node]
            for array in touched if shape else [None]:
                parents[root((level, shape, array, node in before_rows))] = root(node)
    groups = defaultdict(list)
    for node in levels:
        groups[root(node)].append(node)
    pieces = (piece for group in groups.values() for piece in _pieces(group))
    return sorted(pieces, key=lambda group: (levels[group[0]], group[0] not in before_rows))


def _pieces(group: list[Node]) -> list[list[Node]]:
    """A long group as several kernels. LLVM's time grows faster than a kernel, and pieces that are alike share code."""
    seen: set[Node] = set()
    weights = []
    for node in group:
        arrays = {source for source, _ in _reads(node) if not isinstance(source, Virtual)} - seen
        seen |= {node, *arrays}
        weights.append(1 + _ARRAY_WEIGHT * len(arrays))
    if sum(weights) <= _MOST_WEIGHT or isinstance(group[0], KernelOp):
        return [group]
    pieces: list[list[Node]] = []
    room = 0
    for node, weight in zip(group, weights):
        if weight > room:
            pieces.append([])
            room = _PIECE_WEIGHT
        pieces[-1].append(node)
        room -= weight
    return pieces


def fuse(stores: Sequence[Store], checks: Sequence[Node], given: Container[Node] = ()) -> list[Kernel]:
    """The kernels that make ``stores``, in an order in which they can run. What is ``given`` is in memory already.

    ``checks`` are the nodes that can fail: they run whether or not they are read, and before any state is written.
    """
    written = {_copy(store.value): store for store in stores if 0 not in store.value.shape}
    state = [node for node, store in written.items() if store.is_state]
    levels = _levels(state, checks, [node for node, store in written.items() if not store.is_state], given)
    groups = _groups(levels, written, given)
    group_of = {node: number for number, group in enumerate(groups) for node in group}

    writer_of = {written[node].target.base: node for node in state}
    in_memory = set()
    late_copies: dict[Node, None] = {}
    for node in levels:
        for source, is_in_step in _reads(node):
            if source in levels and group_of[source] != group_of[node]:
                in_memory.add(source)
            if (writer := writer_of.get(source)) and levels[node] >= levels[writer]:  # noqa: SIM102
                if not (is_in_step and group_of[node] == group_of[writer]):
                    late_copies[writer] = None  # The old value is still needed, so it is not updated in place.
    for writer in late_copies:
        in_memory.add(writer)
        groups.append([_copy(writer)])
        written[groups[-1][0]] = written.pop(writer)

    targets = {node: store.target for node, store in written.items()} | {node: node for node in in_memory}
    return [
        describe_kernel_op(first, [each for each in rest if isinstance(each, Output)])
        if isinstance(first, KernelOp)
        else describe_loop_nest([first, *rest], targets)
        for first, *rest in groups
    ]


def _copy(value: Node) -> Node:
    return Map((value,), value.shape, value.dtype, Fn.COPY)
