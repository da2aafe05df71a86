"""Winograd's transforms of convolution tiles as kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.elementwise import Fn
from ..ir.nodes import Output
from ..ir.sizes import count, fixed
from ..ir.winograd import Coefficients, WinogradTransform
from .contraction import is_one_to_one
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Length, Parameters


@dataclass(frozen=True)
class WinogradCode(Code):
    dtype: str
    matrix: Coefficients
    inner: tuple[int, ...]  # The lengths of the source after the first.
    offset: Length
    strides: tuple[int, ...]
    pitches: tuple[int, ...]
    cleared: int  # Elements of the result for each index of the range, if squares overlap there and are added.

    def lines(self) -> Iterator[str]:
        yield f"m = {self.matrix}"
        yield f"b1[first:end] += m @ b0[first:end] @ m.T  # {self.dtype} {self.inner}, {self.strides} to {self.pitches}"


@describe_kernel_op.register(WinogradTransform)
def _describe(node: WinogradTransform, outputs: Sequence[Output]) -> Kernel:
    (source,), arguments = node.args, Parameters()
    inner, strides, pitches = (tuple(map(fixed, each)) for each in (source.shape[1:], source.strides, node.pitches))
    cleared = 0 if is_one_to_one(node, node.pitches, node.lengths) else fixed(count(node.shape) // source.shape[0])
    code = WinogradCode(node.dtype, node.matrix, inner, arguments.length(source.offset), strides, pitches, cleared)
    accesses = [
        Access(source.base, source.offset, source.strides, source.shape),
        Access(node, 0, node.pitches, node.lengths, writes=True, combine=Fn.ADD),
    ]
    cost = (count(source.shape) + count(node.lengths)) * np.dtype(node.dtype).itemsize
    return Kernel(code, source.shape, [source.base, node], accesses, arguments.sizes, cost)
