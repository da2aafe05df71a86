"""Tensor contraction: the primitive that convolutions, and their gradients, are instances of."""

from dataclasses import dataclass

from .nodes import KernelOp, Virtual
from .sizes import Shape, count, now
from .verifier import require, verify_node


@dataclass(frozen=True, eq=False, repr=False)
class Contraction(KernelOp):
    """The products of two views of one shape, each added to the element of the result that ``pitches`` lead to.

    Windows are axes that overlap in memory, in a view or in the result. The axes are in the order of their loops.
    Each index of the axis ``batch`` has its own part of the result, or else that axis is summed.
    """

    pitches: Shape
    batch: int


@verify_node.register
def _contraction(node: Contraction) -> None:
    a, b = node.args
    require(a.shape == b.shape and len(a.shape) == len(node.pitches), node, "its factors and pitches have one shape")
    require(a.dtype == b.dtype == node.dtype, node, "its factors have its dtype")
    require(not any(isinstance(arg.base, Virtual) for arg in node.args), node, "its factors are in memory")
    verify_pitches(node, node.pitches, a.shape, node.batch)


def verify_pitches(node: KernelOp, pitches: Shape, lengths: Shape, batch: int) -> None:
    last, size = sum(now(pitch * (length - 1)) for pitch, length in zip(pitches, lengths)), now(count(node.shape))
    require(min(map(now, pitches)) >= 0 and last < size, node, "it stays inside its result")
    require(now(pitches[batch] * lengths[batch]) in (0, size), node, "its batch is summed or comes first in the result")
