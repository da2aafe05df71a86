"""Matrix products, in terms of the primitive that suits their shapes."""

import math
from dataclasses import dataclass, replace

from ..ir.nodes import VIRTUAL, Builder, Node
from ..ir.sizes import Dim, Size


@dataclass(frozen=True)
class SparseRows:
    """A CSR input, or its transpose."""

    parts: tuple[Node, Node, Node]  # indptr, indices, data
    rows: Dim
    columns: Dim
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[Dim, Dim]:
        return (self.columns, self.rows) if self.is_transposed else (self.rows, self.columns)

    def transposed(self) -> "SparseRows":
        return replace(self, is_transposed=not self.is_transposed)


def _swapped(build: Builder, x: Node) -> Node:
    *batch, rows, columns = range(len(x.shape))
    return build.arrange(x, [*batch, columns, rows])


def dot(build: Builder, a: Node | SparseRows, b: Node | SparseRows, dtype: str) -> Node:
    """``numpy.matmul`` of vectors, matrices or stacks of matrices."""
    if len(a.shape) == 1 or len(b.shape) == 1:
        left = build.arrange(a, [None, 0]) if isinstance(a, Node) and len(a.shape) == 1 else a
        right = build.arrange(b, [0, None]) if isinstance(b, Node) and len(b.shape) == 1 else b
        return build.reshape(dot(build, left, right, dtype), [*a.shape[:-1], *b.shape[1:]])
    build.same(a.shape[-1], b.shape[-2], "a matrix product")
    if isinstance(b, SparseRows):
        assert isinstance(a, Node)
        return _swapped(build, dot(build, b.transposed(), _swapped(build, a), dtype))
    if isinstance(a, SparseRows):
        args = (*a.parts, build.dense(build.cast(b, dtype)))
        return build.node("sparse", args, (a.shape[0], b.shape[1]), dtype, (a.rows, a.is_transposed))
    batch = build.common_shape([a.shape[:-2], b.shape[:-2]], "a batched matrix product")
    a, b = (build.broadcast(build.cast(each, dtype), (*batch, *each.shape[-2:])) for each in (a, b))
    shape = (*batch, a.shape[-2], b.shape[-1])
    if 0 in a.shape or 0 in b.shape:
        return build.full(0, shape, dtype)
    if batch and not any(b.strides[:-2]):  # One right-hand matrix: the stack on the left is more rows.
        rows = build.reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        return build.reshape(_multiply(build, rows, build.arrange(b, [len(batch), len(batch) + 1])), shape)
    if len(batch) > 1:
        a, b = (build.reshape(each, (math.prod(batch), *each.shape[-2:])) for each in (a, b))
    return build.reshape(_multiply(build, a, b), shape)


def _multiply(build: Builder, a: Node, b: Node) -> Node:
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    if columns == 1 and rows != 1 and a.strides[-2] == 1:
        return _swapped(build, _multiply(build, _swapped(build, b), _swapped(build, a)))
    has_dot_products = columns == 1 or (rows == 1 and b.strides[-1] != 1)
    if has_dot_products or depth == 1 or not a.dtype.startswith("float"):
        last = len(batch)
        left = build.arrange(a, [*range(last), last, last + 1, None])
        right = build.arrange(b, [*range(last), None, last, last + 1])
        return build.reduce("add", build.map("multiply", left, right), [last + 1])
    if isinstance(columns, Size) and not isinstance(rows, Size) and rows != 1 and not batch:  # Keep rows of data first.
        return _swapped(build, _multiply(build, _swapped(build, b), _swapped(build, a)))
    args = [build.dense(each) if each.base.op in VIRTUAL else each for each in (a, b)]
    return build.node("product", args, (*batch, rows, columns), a.dtype)
