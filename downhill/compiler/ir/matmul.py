"""Matrix multiplication, by the primitive that suits its shapes; and the products that sums and transposes hide."""

from dataclasses import replace

import numpy as np

from .builder import Builder
from .elementwise import Fn
from .linalg_builder import swapped, triangular_product
from .nodes import BFLOAT16, Map, Matmul, Node, Paste, Reduce, Virtual, dense_strides, is_map
from .sizes import count, has_rows, is_rows, typical
from .views import reshaped

_LEAST_SIDE = 8
_LINE_BYTES, _CLASHING_LINES = 64, 8


def dot(build: Builder, a: Node, b: Node, factor_dtype: str) -> Node:
    """``numpy.matmul`` of vectors, matrices or stacks of matrices. With factors of bfloat16 it gives float32."""
    rounds = factor_dtype == BFLOAT16
    dtype = "float32" if rounds else factor_dtype
    if len(a.shape) == 1 or len(b.shape) == 1:
        left = build.arrange(a, [None, 0]) if len(a.shape) == 1 else a
        right = build.arrange(b, [0, None]) if len(b.shape) == 1 else b
        return build.reshape(dot(build, left, right, factor_dtype), [*a.shape[:-1], *b.shape[1:]])
    build.same(a.shape[-1], b.shape[-2], "a matrix product")
    batch = build.common_shape([a.shape[:-2], b.shape[:-2]], "a batched matrix product")
    a, b = (build.broadcast(build.cast(each, dtype), (*batch, *each.shape[-2:])) for each in (a, b))
    shape = (*batch, a.shape[-2], b.shape[-1])
    if 0 in a.shape or 0 in b.shape:
        return build.full(0, shape, dtype)
    if factor_dtype.startswith("float") and (product := triangular_product(build, a, b)) is not None:
        return product
    if batch and not any(b.strides[:-2]):  # One right-hand matrix: the stack on the left is more rows.
        rows = reshaped(build, a, (count(a.shape[:-1]), a.shape[-1]))
        return reshaped(build, _multiply(build, rows, build.arrange(b, [len(batch), len(batch) + 1]), rounds), shape)
    if batch and not any(a.strides[:-2]) and shape[-1] == 1:  # One matrix times a stack of vectors.
        return swapped(build, dot(build, swapped(build, b), swapped(build, a), factor_dtype))
    if len(batch) > 1:
        a, b = _as_one_stack(build, a), _as_one_stack(build, b)
    return build.reshape(_multiply(build, a, b, rounds), shape)


def _as_one_stack(build: Builder, x: Node) -> Node:
    """Transposed matrices stay so, as the product packs them anyway. One copy then serves both orders."""
    if x.strides[-2] == 1 and x.strides[-1] != 1:
        return swapped(build, _as_one_stack(build, swapped(build, x)))
    return build.reshape(x, (count(x.shape[:-2]), *x.shape[-2:]))


def _multiply(build: Builder, a: Node, b: Node, rounds: bool) -> Node:
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    if columns == 1 and rows != 1 and a.strides[-2] == 1:
        return swapped(build, _multiply(build, swapped(build, b), swapped(build, a), rounds))
    has_dot_products = columns == 1 or (rows == 1 and b.strides[-1] != 1)
    if has_dot_products or depth == 1 or not a.dtype.startswith("float"):
        a, b = (build.map(Fn.BFLOAT16, each) if rounds else each for each in (a, b))
        last = len(batch)
        left = build.arrange(a, [*range(last), last, last + 1, None])
        right = build.arrange(b, [*range(last), None, last, last + 1])
        return build.reduce(Fn.ADD, build.map(Fn.MULTIPLY, left, right), [last + 1])
    if is_rows(columns) and not is_rows(rows) and rows != 1 and not batch:  # Keep rows of data first.
        return swapped(build, _multiply(build, swapped(build, b), swapped(build, a), rounds))
    args = tuple(build.dense(each) if isinstance(each.base, Virtual) else each for each in (a, b))
    loops = set(build.motion.open) - build.motion.batches.keys()
    if not batch and any(build.motion.moves(a, step) and not build.motion.moves(b, step) for step in loops):
        args = args[0], _laid_out(build, args[1])
    return build.add(Matmul(args, (*batch, rows, columns), a.dtype, rounds))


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


def with_products_turned(build: Builder, node: Map) -> Node | None:
    """The transpose of a sum over rows, as tied weights have in their gradient, is made as it will be read."""
    for place, arg in enumerate(node.args):
        base = arg.base
        if isinstance(base, Matmul) and len(base.shape) == 2 and base not in node.args and not has_rows(base.shape):
            a, b = base.args
            is_turned = (arg.shape, arg.strides, arg.offset) == (base.shape[::-1], base.strides[::-1], 0)
            if is_turned and is_rows(a.shape[1]) and a.strides[0] == 1:
                turned = build.add(replace(base, args=(swapped(build, b), swapped(build, a)), shape=arg.shape))
                return build.add(replace(node, args=(*node.args[:place], turned, *node.args[place + 1 :])))
    return None


def sum_as_product(build: Builder, node: Reduce) -> Node | None:
    """One product for a sum of many, which is what the gradient of a matrix that serves a whole stack is."""
    (x,), stack = node.args, node.args[0].base
    is_whole = x.strides == dense_strides(x.shape) and count(x.shape) == count(stack.shape)
    is_over_stack = (
        len(node.shape) == 2 and node.shape == stack.shape[1:] and node.axes == tuple(range(len(x.shape) - 2))
    )
    if isinstance(stack, Matmul) and is_whole and is_over_stack:
        a, b = build.arrange(stack.args[0], [0, 2, 1]), stack.args[1]
        a, b = (build.reshape(each, (count(b.shape[:2]), each.shape[2])) for each in (a, b))
        return build.add(Matmul((build.arrange(a, [1, 0]), b), node.shape, x.dtype, stack.rounds))
    if len(x.shape) != 3 or len(node.axes) != 1:
        return None
    if is_map(x, Fn.MULTIPLY) and min(map(typical, node.shape)) >= _LEAST_SIDE and not is_rows(node.shape[1]):
        (along,), (down, across) = node.axes, (axis for axis in range(3) if axis not in node.axes)
        for a, b in (x.args, x.args[::-1]):
            if a.strides[across] == b.strides[down] == 0 and not any(isinstance(each.base, Virtual) for each in (a, b)):
                factors = build.arrange(a, [down, along]), build.arrange(b, [along, across])
                return build.add(Matmul(factors, node.shape, x.dtype))
    return None
