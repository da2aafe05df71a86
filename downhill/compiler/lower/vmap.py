"""``vmap`` and PyTensor's ``Blockwise``, which is what ``vectorize_graph`` makes of most ops.

The graph or the op is lowered for one item, and ``transforms/vmap.py`` restates that for all of them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...symbolic.graph.scan_parts import ScanParts
from ...symbolic.library import Apply, Variable
from ...symbolic.ops import kind_of
from ..errors import Unsupported
from ..ir.nodes import Node
from ..ir.sizes import Dim, Symbol
from ..ir.views import at_step
from ..transforms.vmap import vmap
from .constant_folding import as_array, is_known
from .indexing.masked import Masked
from .indexing.ragged import Ragged
from .lowering import RULES, Array, Lowered, Lowering, Result, rule, sizes

# The rules of these take leading axes themselves, as that of an elementwise op does.
TAKE_STACKS = {"Dot"}


def _batched(
    low: Lowering, length: Dim, outputs: Sequence[Variable], lower_item: Callable[[Symbol], Sequence[Result]]
) -> list[Result]:
    """The values of ``outputs`` for all items, given how to lower them for the one with a certain number."""
    build = low.build
    if length == 0:
        raise Unsupported("an operation over no items")
    step = build.sizes.step(length)
    build.motion.batches[step] = length

    def in_nodes(value: Result, variable: Variable) -> Node | Masked | Ragged:
        stays_apart = isinstance(value, Masked) and not build.motion.moves(value.mask, step)
        return value if stays_apart or isinstance(value, Ragged) else low.tensor(value, variable)  # type: ignore[return-value]

    with build.body_of(step) as checks:
        results = list(map(in_nodes, lower_item(step), outputs))
    each = vmap(build, step, length, [node for value in results for node in _parts(value)], checks).each

    def for_all(value: Node | Masked | Ragged) -> Result:
        parts = list(map(each, _parts(value)))
        if isinstance(value, Ragged):
            return Ragged(parts[0], parts[1], parts[2], value.least)
        return value.like(parts[0], value.axis + 1) if isinstance(value, Masked) else parts[0]

    return list(map(for_all, results))


def _parts(value: Node | Masked | Ragged) -> list[Node]:
    if isinstance(value, Ragged):
        return [value.values, value.lengths, value.last]
    return [value.values if isinstance(value, Masked) else value]


def _item(low: Lowering, x: Array, variable: Variable, length: Dim, step: Symbol) -> Array:
    """Integers that are the same for all items stay known, as they may be sizes."""
    if isinstance(x, np.ndarray) and (x == x[:1]).all():
        return sizes(x[0])
    if (
        isinstance(x, Node)
        and "int" in x.dtype
        and is_known(x)
        and ((array := as_array(x, variable)) == array[0]).all()
    ):
        return low.build.constant(array[0, ...])
    x = low.tensor(x, variable)
    return at_step(low.build, low.build.broadcast(x, (length, *x.shape[1:])), step)


def lower_vmap(low: Lowering, parts: ScanParts) -> list[Result]:
    outputs, length = [value for _, value in parts.mapped], low.build.length(low.dim(low.known[parts.steps]))
    batches = [low.settled(low.known[outer]) for outer, _ in parts.sequences]

    def lower_item(step: Symbol) -> list[Result]:
        known = {inner: low.known[outer] for outer, inner in parts.constants}
        known |= {inner: _item(low, x, inner, length, step) for x, (_, inner) in zip(batches, parts.sequences)}
        return Lowering(low.build, known, low.reported).graph(outputs)

    return _batched(low, length, outputs, lower_item)


@rule("Blockwise")
def _blockwise(low: Lowering, node: Apply, *args: Array) -> Lowered:
    kind = kind_of(node.op.core_op)
    if kind in TAKE_STACKS:
        return RULES[kind](low, node, *args)
    if kind not in RULES:  # Its own `perform` may have a faster way than a call for each item.
        raise Unsupported(str(node.op))
    return _along_first_axes(low, node.op._create_dummy_core_node(node.inputs), args, node.op.batch_ndim(node))


def _along_first_axes(low: Lowering, core: Apply, args: Sequence[Array], depth: int) -> list[Result]:
    if not depth:
        return Lowering(low.build, dict(zip(core.inputs, args)), low.reported).graph(core.outputs)
    (length,) = low.build.common_shape([each.shape[:1] for each in args], "an operation over batches")

    def lower_item(step: Symbol) -> list[Result]:
        items = [_item(low, x, variable, length, step) for x, variable in zip(args, core.inputs)]
        return _along_first_axes(low, core, items, depth - 1)

    return _batched(low, length, core.outputs, lower_item)
