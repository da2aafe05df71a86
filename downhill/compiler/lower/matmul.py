"""Matrix products, in terms of the primitive that suits their shapes."""

import numpy as np

from ...symbolic.library import Apply
from ..errors import Unsupported
from ..ir.builder import Builder
from ..ir.elementwise import Fn
from ..ir.linalg_builder import swapped, triangular_product
from ..ir.nodes import Map, Node, Paste, Product, SparseProduct, Virtual
from ..ir.sizes import count, is_rows
from .lowering import Array, Lowered, Lowering, SparseRows, rule

_LINE_BYTES, _CLASHING_LINES = 64, 8


def dot(build: Builder, a: Node | SparseRows, b: Node | SparseRows, dtype: str) -> Node:
    """``numpy.matmul`` of vectors, matrices or stacks of matrices."""
    if len(a.shape) == 1 or len(b.shape) == 1:
        left = build.arrange(a, [None, 0]) if isinstance(a, Node) and len(a.shape) == 1 else a
        right = build.arrange(b, [0, None]) if isinstance(b, Node) and len(b.shape) == 1 else b
        return build.reshape(dot(build, left, right, dtype), [*a.shape[:-1], *b.shape[1:]])
    build.same(a.shape[-1], b.shape[-2], "a matrix product")
    if isinstance(b, SparseRows):
        assert isinstance(a, Node)
        return swapped(build, dot(build, b.transposed(), swapped(build, a), dtype))
    if isinstance(a, SparseRows):
        args = (*a.parts, build.dense(build.cast(b, dtype)))
        return build.add(SparseProduct(args, (a.shape[0], b.shape[1]), dtype, a.rows, a.is_transposed))
    batch = build.common_shape([a.shape[:-2], b.shape[:-2]], "a batched matrix product")
    a, b = (build.broadcast(build.cast(each, dtype), (*batch, *each.shape[-2:])) for each in (a, b))
    shape = (*batch, a.shape[-2], b.shape[-1])
    if 0 in a.shape or 0 in b.shape:
        return build.full(0, shape, dtype)
    if dtype.startswith("float") and (product := triangular_product(build, a, b)) is not None:
        return product
    if batch and not any(b.strides[:-2]):  # One right-hand matrix: the stack on the left is more rows.
        rows = build.reshape(a, (count(a.shape[:-1]), a.shape[-1]))
        return build.reshape(_multiply(build, rows, build.arrange(b, [len(batch), len(batch) + 1])), shape)
    if batch and not any(a.strides[:-2]) and shape[-1] == 1:  # One matrix times a stack of vectors.
        return swapped(build, dot(build, swapped(build, b), swapped(build, a), dtype))
    if len(batch) > 1:
        a, b = (build.reshape(each, (count(batch), *each.shape[-2:])) for each in (a, b))
    return build.reshape(_multiply(build, a, b), shape)


def _multiply(build: Builder, a: Node, b: Node) -> Node:
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    if columns == 1 and rows != 1 and a.strides[-2] == 1:
        return swapped(build, _multiply(build, swapped(build, b), swapped(build, a)))
    has_dot_products = columns == 1 or (rows == 1 and b.strides[-1] != 1)
    if has_dot_products or depth == 1 or not a.dtype.startswith("float"):
        last = len(batch)
        left = build.arrange(a, [*range(last), last, last + 1, None])
        right = build.arrange(b, [*range(last), None, last, last + 1])
        return build.reduce(Fn.ADD, build.map(Fn.MULTIPLY, left, right), [last + 1])
    if is_rows(columns) and not is_rows(rows) and rows != 1 and not batch:  # Keep rows of data first.
        return swapped(build, _multiply(build, swapped(build, b), swapped(build, a)))
    args = tuple(build.dense(each) if isinstance(each.base, Virtual) else each for each in (a, b))
    if not batch and any(build.motion.moves(a, s) and not build.motion.moves(b, s) for s in build.motion.open):
        args = args[0], _laid_out(build, args[1])
    return build.add(Product(args, (*batch, rows, columns), a.dtype))


def _laid_out(build: Builder, b: Node) -> Node:
    """A matrix that each step of a loop reads in place: by rows that start lines of the cache, in different sets."""
    depth, columns = b.shape
    per_line = _LINE_BYTES // np.dtype(b.dtype).itemsize
    lines = (columns + (per_line - 1)) // per_line
    if not isinstance(lines, int) or lines == 1 or (lines % _CLASHING_LINES and lines * per_line == columns):
        return b if b.strides[-1] == 1 else build.dense(b)
    shape = depth, (lines + (lines % _CLASHING_LINES == 0)) * per_line
    padded = build.add(Paste((b, build.full(0, shape, b.dtype)), shape, b.dtype, (0, 0)))
    stored = build.add(Map((padded,), shape, b.dtype, Fn.COPY))  # A view of the paste itself would be one of `b`.
    return build.view(stored, b.shape, 0, stored.strides)


@rule("Dot", "sparse.Dot", "sparse.StructuredDot")
def _dot(low: Lowering, node: Apply, *args: Array | SparseRows) -> Lowered:
    if all(isinstance(arg, SparseRows) for arg in args):
        raise Unsupported("a product of two sparse matrices")
    a, b = (arg if isinstance(arg, SparseRows) else low.tensor(arg, each) for arg, each in zip(args, node.inputs))
    if len(a.shape) != len(b.shape) and max(len(a.shape), len(b.shape)) > 2 and 1 in (len(a.shape), len(b.shape)):
        raise Unsupported("matmul of a vector with a stack of matrices")
    return dot(low.build, a, b, node.outputs[0].dtype)


@rule("BatchedDot")
def _batched_dot(low: Lowering, node: Apply, *args: Array) -> Lowered:
    build, (a, b) = low.build, low.tensors(node, args)
    rows = build.same(a.shape[0], b.shape[0], "a batched matrix product")
    left = a if len(a.shape) == 3 else build.arrange(a, [0, None, 1])
    right = b if len(b.shape) == 3 else build.arrange(b, [0, 1, None])
    return build.reshape(dot(build, left, right, node.outputs[0].dtype), [rows, *a.shape[1:-1], *b.shape[2:]])


@rule("sparse.Transpose")
def _sparse_transpose(low: Lowering, node: Apply, x: SparseRows) -> Lowered:
    return x.transposed()
