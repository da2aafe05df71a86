"""Blocked transpose as a kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.nodes import Output
from ..ir.sizes import count
from ..ir.transpose import Transpose
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Length, Parameters, Ref


@dataclass(frozen=True)
class TransposeCode(Code):
    """A copy in rectangles that span ``axis``, along which the source is consecutive, and the last axis."""

    dtype: str
    inner: tuple[Length, ...]  # The lengths after the first.
    source: Ref
    target: Ref
    axis: int

    def lines(self) -> Iterator[str]:
        yield f"b1[first:end] = b0[first:end]  # {self.dtype} {self.inner}, from strides {self.source.strides}"


@describe_kernel_op.register(Transpose)
def _describe(node: Transpose, outputs: Sequence[Output]) -> Kernel:
    (source,), shape, arguments = node.args, node.shape, Parameters()
    refs = arguments.ref(0, source), arguments.ref(1, node)
    code = TransposeCode(node.dtype, tuple(map(arguments.length, shape[1:])), refs[0], refs[1], node.axis)
    accesses = [Access(source.base, source.offset, source.strides, shape), Access(node, 0, node.strides, shape, True)]
    cost = count(shape) * 4 * np.dtype(node.dtype).itemsize
    return Kernel(code, shape, [source.base, node], accesses, arguments.sizes, cost)
