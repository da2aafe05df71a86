"""Finds the matrix product in a sum, and the way round in which a product is read."""

from dataclasses import replace

from .builder import Builder
from .elementwise import Fn
from .nodes import Map, Node, Product, Reduce, Virtual, dense_strides, is_map
from .sizes import count, has_rows, is_rows, typical

_LEAST_SIDE = 8


def with_products_turned(build: Builder, node: Map) -> Node | None:
    """The transpose of a sum over rows, as tied weights have in their gradient, is made as it will be read."""
    for place, arg in enumerate(node.args):
        base = arg.base
        if isinstance(base, Product) and len(base.shape) == 2 and base not in node.args and not has_rows(base.shape):
            a, b = base.args
            is_turned = (arg.shape, arg.strides, arg.offset) == (base.shape[::-1], base.strides[::-1], 0)
            if is_turned and is_rows(a.shape[1]) and a.strides[0] == 1:
                turned = build.add(Product((build.arrange(b, [1, 0]), build.arrange(a, [1, 0])), arg.shape, arg.dtype))
                return build.add(replace(node, args=(*node.args[:place], turned, *node.args[place + 1 :])))
    return None


def sum_as_product(build: Builder, node: Reduce) -> Node | None:
    """One product for a sum of many, which is what the gradient of a matrix that serves a whole stack is."""
    (x,), stack = node.args, node.args[0].base
    is_whole = x.strides == dense_strides(x.shape) and count(x.shape) == count(stack.shape)
    is_over_stack = (
        len(node.shape) == 2 and node.shape == stack.shape[1:] and node.axes == tuple(range(len(x.shape) - 2))
    )
    if isinstance(stack, Product) and is_whole and is_over_stack:
        a, b = build.arrange(stack.args[0], [0, 2, 1]), stack.args[1]
        a, b = (build.reshape(each, (count(b.shape[:2]), each.shape[2])) for each in (a, b))
        return build.add(Product((build.arrange(a, [1, 0]), b), node.shape, x.dtype))
    if len(x.shape) != 3 or len(node.axes) != 1:
        return None
    if is_map(x, Fn.MULTIPLY) and min(map(typical, node.shape)) >= _LEAST_SIDE and not is_rows(node.shape[1]):
        (along,), (down, across) = node.axes, (axis for axis in range(3) if axis not in node.axes)
        for a, b in (x.args, x.args[::-1]):
            if a.strides[across] == b.strides[down] == 0 and not any(isinstance(each.base, Virtual) for each in (a, b)):
                factors = build.arrange(a, [down, along]), build.arrange(b, [along, across])
                return build.add(Product(factors, node.shape, x.dtype))
    return None
