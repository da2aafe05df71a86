"""Groups the nodes of a step into kernels, so that each array is passed over as few times as can be.

Every node gets a level. An elementwise node can share its reader's level, and then its kernel; anything
read through a view, and the result of a reduction or a product, must be finished at an earlier one.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from ..ir.nodes import VIRTUAL, Node, in_order
from ..ir.sizes import has_rows
from .describe import describe_loop, describe_product, describe_sparse, loop_shape
from .kernels import Kernel

ELEMENTWISE = ("map", "paste", "gather")
_NOT_COMPUTED = (*VIRTUAL, "slot", "constant", "view")
_PRODUCTS = {"product": describe_product, "sparse": describe_sparse}


@dataclass(frozen=True)
class Store:
    """A result of the step: ``value`` goes into ``slot``, from ``offset`` on."""

    slot: Node
    value: Node
    offset: int = 0
    is_state: bool = True


def _reads(node: Node) -> Iterator[tuple[Node, bool]]:
    """Each array that a node reads, and whether it reads only the element at its own position."""
    addressed = {"paste": 0, "gather": 0, "scatter": 1}.get(node.op)
    for place, arg in enumerate(node.args):
        yield arg.base, arg.op != "view" and place != addressed and node.op not in _PRODUCTS


def _waits(node: Node) -> Iterator[tuple[Node, int]]:
    """Each computed array that a node reads, and by how many levels it must come first."""
    for source, is_in_step in _reads(node):
        if source.op not in _NOT_COMPUTED:
            can_fuse = is_in_step and source.op in ELEMENTWISE and node.op != "cumulate"
            yield source, 0 if can_fuse else 1


def _earliest(nodes: Sequence[Node], levels: dict[Node, int]) -> None:
    for node in nodes:
        levels[node] = max((levels[source] + gap for source, gap in _waits(node)), default=0)


def _delay_elementwise(nodes: Sequence[Node], levels: dict[Node, int]) -> None:
    """Move each elementwise node to its first reader. Scalars stay early, lest rows wait for them."""
    deadlines: dict[Node, int] = {}
    for node in reversed(nodes):
        if node.op in ELEMENTWISE and node.shape and node in deadlines:
            levels[node] = deadlines[node]
        for source, gap in _waits(node):
            deadlines[source] = min(deadlines.get(source, levels[node]), levels[node] - gap)


def _levels(state: Sequence[Node], checks: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, int]:
    """State is written last, after every check, so that a failed update changes nothing."""
    levels: dict[Node, int] = {}
    needed = [node for node in in_order([*state, *checks]) if node.op not in _NOT_COMPUTED]
    _earliest(needed, levels)
    last = max([0, *(levels[node] for node in state), *(levels[node] + 1 for node in checks)])
    levels.update(dict.fromkeys(state, last))
    _delay_elementwise(needed, levels)
    # Monitors come afterwards, so that they join the kernels above and pull nothing out of them.
    rest = [node for node in in_order(outputs) if node.op not in _NOT_COMPUTED and node not in levels]
    _earliest(rest, levels)
    _delay_elementwise(rest, levels)
    return levels


def _groups(levels: dict[Node, int], written: dict[Node, Store]) -> list[list[Node]]:
    """Nodes of one level and shape that touch a common array element by element."""
    parents: dict[Hashable, Hashable] = {}
    # What rows read is kept out of kernels that read sums over rows, or rows would seem to need those sums.
    before_rows = set(in_order(node for node in levels if has_rows(loop_shape(node))))

    def root(item: Hashable) -> Hashable:
        while (parent := parents.setdefault(item, item)) != item:
            parents[item], item = parents[parent], parent
        return item

    for node, level in levels.items():
        if node.op in _PRODUCTS or node.op == "cumulate":
            continue
        shape = loop_shape(node)
        touched = [source for source, is_in_step in _reads(node) if is_in_step and source.op not in VIRTUAL]
        touched += [node, written[node].slot] if node in written else [node]
        for array in touched if shape else [None]:
            parents[root((level, shape, array, node in before_rows))] = root(node)
    groups = defaultdict(list)
    for node in levels:
        groups[root(node)].append(node)
    return sorted(groups.values(), key=lambda group: (levels[group[0]], group[0] not in before_rows))


def fuse(stores: Sequence[Store], checks: Sequence[Node]) -> list[Kernel]:
    """The kernels that make ``stores``, in an order in which they can run."""
    written = {_copy(store.value): store for store in stores if 0 not in store.value.shape}
    state = [node for node, store in written.items() if store.is_state]
    levels = _levels(state, checks, [node for node, store in written.items() if not store.is_state])
    groups = _groups(levels, written)
    group_of = {node: number for number, group in enumerate(groups) for node in group}

    writer_of = {written[node].slot: node for node in state}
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

    targets = {node: (store.slot, store.offset) for node, store in written.items()}
    targets |= {node: (node, 0) for node in in_memory}
    return [
        _PRODUCTS[group[0].op](group[0]) if group[0].op in _PRODUCTS else describe_loop(group, targets)
        for group in groups
    ]


def _copy(value: Node) -> Node:
    return Node("map", (value,), value.shape, value.dtype, "copy")
