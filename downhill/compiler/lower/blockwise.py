"""PyTensor's ``Blockwise``: any op that has a rule, over leading axes.

The op is lowered as the body of a loop without states, and that is then restated for all steps at once.
"""

from collections.abc import Sequence

from ...symbolic.library import Apply
from ...symbolic.ops import kind_of
from ..errors import Unsupported
from ..ir.nodes import Check, Node
from ..transforms.vmap import AllSteps, at_step, has_form_for_all_steps
from .indexing.selection import read
from .library_convolution import convolve_signals
from .lowering import RULES, Array, Lowered, Lowering, rule
from .shapes import reshaped

# The rules of these take leading axes themselves.
TAKE_STACKS = {"Dot"}


@rule("Blockwise")
def _over_batches(low: Lowering, node: Apply, *args: Array) -> Lowered:
    kind, depth = kind_of(node.op.core_op), node.op.batch_ndim(node)
    if kind in TAKE_STACKS:
        return RULES[kind](low, node, *args)
    if kind.startswith("Convolve"):
        return convolve_signals(low, node, *args)
    if kind == "Reshape":  # Every batch must get the same shape, so the first serves.
        shape = read(low.build, low.tensor(args[1], node.inputs[1]), [0] * depth)
        return reshaped(low, node, args[0], [*args[0].shape[:depth], *low.dims(shape)])
    if kind not in RULES:
        raise Unsupported(str(node.op))
    return _along_first_axes(low, node.op._create_dummy_core_node(node.inputs), low.tensors(node, args), depth)


def _along_first_axes(low: Lowering, core: Apply, args: Sequence[Node], depth: int) -> list[Node]:
    build = low.build
    if not depth:
        inner = Lowering(build, dict(zip(core.inputs, args)), low.reported)
        return [inner.tensor(*pair) for pair in zip(inner.graph(core.outputs), core.outputs)]
    (steps,) = build.common_shape([each.shape[:1] for each in args], "an operation over batches")
    if steps == 0:
        raise Unsupported("an operation over no batches")
    step = build.sizes.step(steps)
    items = [at_step(build, build.broadcast(each, (steps, *each.shape[1:])), step) for each in args]
    with build.body_of(step) as checks:
        results = _along_first_axes(low, core, items, depth - 1)
    if not all(has_form_for_all_steps(each, step) for each in build.motion.body([*results, *checks], step)):
        raise Unsupported(f"{core.op} over batches")
    together = AllSteps(build, step, steps, lambda node: None)
    for check in checks:
        assert isinstance(check, Check)
        build.check(together.each(check.args[0]), check.error, check.message)
    return list(map(together.each, results))
