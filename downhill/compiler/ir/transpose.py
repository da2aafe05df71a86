"""Transpose: a copy into another layout that reads and writes whole vectors, where a map would gather each element."""

from dataclasses import dataclass

from .nodes import KernelOp, Node, View, Virtual
from .sizes import Dim, count, typical
from .verifier import require, verify_node

_LEAST_ELEMENTS = 512  # Fewer do not repay a kernel of their own.


@dataclass(frozen=True, eq=False, repr=False)
class Transpose(KernelOp):
    """Its argument in C order. The elements of that are consecutive, in either direction, along ``axis``."""

    axis: int


def for_transposition(x: Node) -> tuple[View, int] | None:
    """The argument and the axis, or None if a map copies ``x`` as fast."""
    if isinstance(x.base, Virtual) or x.dtype not in ("float32", "float64"):
        return None
    shape: list[Dim] = []
    strides: list[Dim] = []
    for length, stride in zip(x.shape, x.strides):
        if length != 1 and shape and isinstance(shape[-1], int) and strides[-1] == length * stride:
            shape[-1], strides[-1] = shape[-1] * length, stride
        elif length != 1:
            shape.append(length)
            strides.append(stride)
    along = [axis for axis, stride in enumerate(strides) if stride in (1, -1)]
    if not along or strides[-1] in (-1, 0, 1) or typical(count(shape)) < _LEAST_ELEMENTS:
        return None
    if not all(isinstance(each, int) for each in (*shape[along[0] :], strides[-1])):
        return None
    more = int(along[0] == 0)  # The first axis is the kernel's range, which vectors do not span.
    return View((x.base,), (*[1] * more, *shape), x.dtype, x.offset, (*[0] * more, *strides)), along[0] + more


@verify_node.register
def _verify(node: Transpose) -> None:
    (source,) = node.args
    require(source.shape == node.shape and source.strides[node.axis] in (1, -1), node, "it reads consecutive elements")
