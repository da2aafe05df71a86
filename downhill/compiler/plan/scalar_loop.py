"""Scalar loops: the kernel of a ``ScalarLoop``, which iterates for each element."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..ir.nodes import Output
from ..ir.scalar_loop import Round, ScalarLoop
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Parameters, Ref

_TYPICAL_ROUNDS = 20


@dataclass(frozen=True)
class ScalarLoopCode(Code):
    """A vector of elements goes round until the last of its lanes has ended."""

    round: Round
    inputs: tuple[tuple[Ref, str], ...]  # Each with its dtype.
    outputs: tuple[tuple[int, Ref, str], ...]  # Each after its number among the iteration's.

    def lines(self) -> Iterator[str]:
        yield f"for i0 in lanes(first, end): repeat {len(self.round.operations)} operations until they converge"


@describe_kernel_op.register(ScalarLoop)
def _describe(node: ScalarLoop, outputs: Sequence[Output]) -> Kernel:
    names = Parameters()
    inputs = tuple(
        (Ref(names.buffer(arg.base), names.length(arg.offset), (int(arg.strides != (0,)),)), arg.dtype)
        for arg in node.args
    )
    results = tuple((each.index, Ref(names.buffer(each), 0, (1,)), each.dtype) for each in outputs)
    accesses = [Access(arg.base, arg.offset, arg.strides, node.shape) for arg in node.args]
    accesses += [Access(each, 0, (1,), node.shape, writes=True) for each in outputs]
    cost = node.shape[0] * 2 * _TYPICAL_ROUNDS * sum(each.function.traits.cost for each in node.round.operations)
    return Kernel(ScalarLoopCode(node.round, inputs, results), node.shape, names.buffers, accesses, names.sizes, cost)
