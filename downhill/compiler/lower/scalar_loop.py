"""PyTensor's ``ScalarLoop``, in which it writes the gradients of the incomplete and hypergeometric functions."""

from collections.abc import Sequence

from ...symbolic.library import Apply
from ..errors import Unsupported
from ..ir.elementwise import Fn
from ..ir.nodes import Map, Node, Output, Slot, in_order
from ..ir.scalar_loop import Operation, Round, ScalarLoop, as_operand
from ..ir.sizes import count
from .lowering import Lowering


def _round_of(low: Lowering, loop: Apply) -> Round:
    op = getattr(loop.op, "scalar_op", loop.op)
    given = [Slot((), (), each.type.dtype, place) for place, each in enumerate(op.inputs)]
    lowered = low.inner(op.inputs, given).graph(op.outputs)
    results = [low.tensor(value, variable).base for value, variable in zip(lowered, op.outputs)]
    numbers: dict[Node, int] = {node: place for place, node in enumerate(given)}
    operations = []
    for node in in_order(results, numbers):
        if isinstance(node, Map):
            operations.append(Operation(node.function, node.dtype, tuple(numbers[arg] for arg in node.args)))
        elif node.number is not None:
            operations.append(Operation(Fn.COPY, node.dtype, (), node.number))
        else:
            raise Unsupported(f"a loop within {op}")
        numbers[node] = len(numbers)
    states = [numbers[each] for each in results]
    until = states.pop() if op.is_while else None
    return Round(tuple(operations), tuple(states), until)


def iterate(low: Lowering, loop: Apply, args: Sequence[Node]) -> list[Node]:
    build = low.build
    shape = build.common_shape([arg.shape for arg in args], "an elementwise operation")
    dtypes = [each.type.dtype for each in loop.outputs]
    if 0 in shape:
        return [build.full(0, shape, dtype) for dtype in dtypes]
    flat = (count(shape),)
    inner = getattr(loop.op, "scalar_op", loop.op).inputs
    typed = [build.cast(arg, dtype) for arg, dtype in zip(args, ["int64", *(each.type.dtype for each in inner)])]
    vectors = tuple(as_operand(build, build.broadcast(arg, shape)) for arg in typed)
    whole = build.add(ScalarLoop(vectors, flat, dtypes[0], _round_of(low, loop)))
    return [build.reshape(build.add(Output((whole,), flat, dtype, n)), shape) for n, dtype in enumerate(dtypes)]
