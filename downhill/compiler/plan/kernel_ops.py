"""Kernel selection for the primitives that are not fused, such as GEMM and sparse products."""

import functools
from collections.abc import Sequence

import numpy as np

from ..ir.elementwise import Fn
from ..ir.nodes import KernelOp, Matmul, Output, Scratch, SparseMatmul, dense_strides
from ..ir.sizes import count
from .kernels import MOST_PANEL_DEPTH, PACKED_ROWS, Access, Gemm, Kernel, Parameters, SparseMatmulCode

_MULTIPLY_ADDS_IN_A_NANOSECOND = 80


@functools.singledispatch
def describe_kernel_op(node: KernelOp, outputs: Sequence[Output]) -> Kernel:
    """``outputs`` are those of the node's that are read. Each such primitive registers its description here."""
    raise NotImplementedError(type(node).__name__)


@describe_kernel_op.register(Matmul)
def _product(node: Matmul, outputs: Sequence[Output]) -> Kernel:
    a, b = node.args
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    shape = (*batch, rows, depth, columns)
    arguments = Parameters(reserved=1)
    arguments.buffers = [a.base, b.base, node]
    if node.rounds:
        arguments.buffers.append(Scratch((), (PACKED_ROWS * MOST_PANEL_DEPTH,), node.dtype))
    name = arguments.length
    refs = [arguments.ref(i, each) for i, each in enumerate(node.args)]
    result = dense_strides(node.shape)
    accesses = [
        Access(a.base, a.offset, (*a.strides, 0), shape),
        Access(b.base, b.offset, (*b.strides[:-2], 0, *b.strides[-2:]), shape),
        Access(node, 0, (*result[:-1], 0, result[-1]), shape, writes=True, combine=Fn.ADD),
    ]
    code = Gemm(node.dtype, name(rows), name(depth), name(columns), refs[0], refs[1], bool(batch), node.rounds)
    padded = count(shape[:-1]) * ((columns + 15) // 16 * 16)
    cost = padded * 25 * np.dtype(node.dtype).itemsize // _MULTIPLY_ADDS_IN_A_NANOSECOND
    return Kernel(code, shape, arguments.buffers, accesses, arguments.sizes, cost)


@describe_kernel_op.register(SparseMatmul)
def _sparse(node: SparseMatmul, outputs: Sequence[Output]) -> Kernel:
    pointers, indices, data, dense = node.args
    rows, is_transposed, columns = node.rows, node.is_transposed, node.shape[1]
    shape = (rows, columns)
    arguments = Parameters()
    name = arguments.length
    by_row, anywhere = (columns, 1), (0, 1)
    accesses = [
        Access(dense.base, dense.offset, by_row if is_transposed else anywhere, shape),
        Access(node, 0, anywhere if is_transposed else by_row, shape, writes=True, combine=Fn.ADD),
    ]
    accesses += [Access(part, 0, (0, 0), shape) for part in (pointers, indices, data) if isinstance(part, Output)]
    size = name(count(node.shape)) if is_transposed else 0
    code = SparseMatmulCode(
        node.dtype, indices.dtype, data.dtype, name(columns), name(dense.offset), size, is_transposed
    )
    buffers = [pointers, indices, data, dense.base, node]
    return Kernel(code, shape, buffers, accesses, arguments.sizes, cost=rows * (2000 + 100 * columns))
