"""Matrix products, dense and sparse."""

from ...symbolic.library import Apply
from ..errors import Unsupported
from ..ir.builder import Builder
from ..ir.linalg_builder import swapped
from ..ir.matmul import dot
from ..ir.nodes import BFLOAT16, Node, SparseMatmul
from .lowering import Array, Lowered, Lowering, SparseRows, rule


def _sparse_dot(build: Builder, a: Node | SparseRows, b: Node | SparseRows, dtype: str) -> Node:
    if isinstance(a, Node) and isinstance(b, SparseRows):
        product = _sparse_dot(build, b.transposed(), a if len(a.shape) == 1 else swapped(build, a), dtype)
        return product if len(a.shape) == 1 else swapped(build, product)
    if isinstance(a, Node) or isinstance(b, SparseRows):
        raise Unsupported("a product of two sparse matrices")
    build.same(a.shape[1], b.shape[0], "a matrix product")
    columns = build.dense(build.cast(build.arrange(b, [0, None]) if len(b.shape) == 1 else b, dtype))
    product = SparseMatmul((*a.parts, columns), (a.shape[0], columns.shape[1]), dtype, a.rows, a.is_transposed)
    return build.reshape(build.add(product), (a.shape[0], *b.shape[1:]))


def _factor_dtype(low: Lowering, node: Apply) -> str:
    dtype = node.outputs[0].dtype
    return BFLOAT16 if dtype == "float32" and low.build.rounds_factors else dtype


@rule("Dot", "sparse.Dot", "sparse.StructuredDot")
def _dot(low: Lowering, node: Apply, *args: Array | SparseRows) -> Lowered:
    a, b = (arg if isinstance(arg, SparseRows) else low.tensor(arg, each) for arg, each in zip(args, node.inputs))
    if isinstance(a, SparseRows) or isinstance(b, SparseRows):
        return _sparse_dot(low.build, a, b, node.outputs[0].dtype)
    if len(a.shape) != len(b.shape) and max(len(a.shape), len(b.shape)) > 2 and 1 in (len(a.shape), len(b.shape)):
        raise Unsupported("matmul of a vector with a stack of matrices")
    return dot(low.build, a, b, _factor_dtype(low, node))


@rule("BatchedDot")
def _batched_dot(low: Lowering, node: Apply, *args: Array) -> Lowered:
    build, (a, b) = low.build, low.tensors(node, args)
    rows = build.same(a.shape[0], b.shape[0], "a batched matrix product")
    left = a if len(a.shape) == 3 else build.arrange(a, [0, None, 1])
    right = b if len(b.shape) == 3 else build.arrange(b, [0, 1, None])
    return build.reshape(dot(build, left, right, _factor_dtype(low, node)), [rows, *a.shape[1:-1], *b.shape[2:]])


@rule("sparse.Transpose")
def _sparse_transpose(low: Lowering, node: Apply, x: SparseRows) -> Lowered:
    return x.transposed()
