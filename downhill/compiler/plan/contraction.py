"""Tensor contraction as a kernel. How it uses registers is left to the emitter, which knows the CPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..ir.contraction import Contraction
from ..ir.elementwise import Fn
from ..ir.nodes import Node, Output
from ..ir.sizes import Dim, Shape, count, typical
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Length, Parameters

_PASS_BYTES = 160 * 1024  # What a sum over the batch reads again for each tile, and so must stay in cache.
_LEAST_REUSE = 32  # Uses of each weight that repay fetching it.


class LoopAxis(NamedTuple):
    length: Length
    strides: tuple[Length, ...]  # In both factors, and in the result.

    @property
    def is_summed(self) -> bool:
        return self.strides[2] == 0


@dataclass(frozen=True)
class ContractionCode(Code):
    """``b2[...] += b0[...] * b1[...]`` over all ``axes``. The kernel's range is of the axis ``batch``."""

    dtype: str
    axes: tuple[LoopAxis, ...]
    batch: int
    offsets: tuple[Length, ...]
    size: Length  # Of the result, if the batch is summed.
    passes: tuple[tuple[int, int], ...]  # Summed axes that are taken so many indices at a time.
    adds: bool  # Whether the result is cleared and added to, since some element is not reached exactly once.

    def lines(self) -> Iterator[str]:
        for depth, axis in enumerate(self.axes):
            yield f"{'    ' * depth}for i{depth} in range({'first, end' if depth == self.batch else axis.length}):"
        places = [
            " + ".join(f"i{i} * {axis.strides[each]}" for i, axis in enumerate(self.axes) if axis.strides[each]) or "0"
            for each in range(3)
        ]
        yield f"{'    ' * len(self.axes)}b2[{places[2]}] += b0[{places[0]}] * b1[{places[1]}]  # {self.dtype}"


def is_one_to_one(node: Node, pitches: Shape, lengths: Shape) -> bool:
    """Whether the pitches lead to each element of the node by just one way."""
    filled: Dim = 1
    for pitch, length in sorted(zip(pitches, lengths), key=lambda pair: typical(pair[0])):
        if pitch not in (0, filled):
            return False
        filled *= length if pitch != 0 else 1
    return filled == count(node.shape)


def _passes(node: Contraction) -> tuple[tuple[int, int], ...]:
    """The batch and the summed axes after it, down to the first of which some indices fit the cache."""
    passes: list[tuple[int, int]] = []
    for axis, pitch in enumerate(node.pitches):
        if node.pitches[node.batch] == 0 == pitch and axis >= node.batch:
            step = sum(abs(typical(arg.strides[axis])) for arg in node.args) * np.dtype(node.dtype).itemsize
            step //= typical(count(node.args[0].shape[: node.batch])) if axis == node.batch else 1
            passes.append((axis, max(1, _PASS_BYTES // (step or 1))))
            if 0 < step <= _PASS_BYTES:
                break
    return tuple(passes)


@describe_kernel_op.register(Contraction)
def _contraction(node: Contraction, outputs: Sequence[Output]) -> Kernel:
    def batch_first(values: Shape) -> Shape:
        return values[node.batch], *values[: node.batch], *values[node.batch + 1 :]

    (a, b), arguments = node.args, Parameters()
    name, shape = arguments.length, batch_first(a.shape)
    is_total = node.pitches[node.batch] == 0
    axes = tuple(
        LoopAxis(0 if axis == node.batch else name(length), tuple(map(name, strides)))
        for axis, (length, *strides) in enumerate(zip(a.shape, a.strides, b.strides, node.pitches))
    )
    offsets, size = (name(a.offset), name(b.offset)), name(count(node.shape)) if is_total else 0
    adds = is_total or not is_one_to_one(node, node.pitches, a.shape)
    code = ContractionCode(node.dtype, axes, node.batch, offsets, size, _passes(node), adds)
    accesses = [Access(arg.base, arg.offset, batch_first(arg.strides), shape) for arg in node.args]
    accesses.append(Access(node, 0, batch_first(node.pitches), shape, writes=True, combine=Fn.ADD))
    weights = batch_first(node.pitches if is_total else b.strides)
    reuse = count(length for length, stride in zip(shape[1:], weights[1:]) if stride == 0)
    cost = count(shape) * (np.dtype(node.dtype).itemsize // 2) + 4 * count(node.shape)
    least_block = -(-_LEAST_REUSE // typical(reuse))
    return Kernel(code, shape, [a.base, b.base, node], accesses, arguments.sizes, cost, least_block=least_block)
