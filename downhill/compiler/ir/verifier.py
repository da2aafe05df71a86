"""The IR verifier: checks what later passes take for granted. The tests run it on everything that they lower."""

import functools
from collections.abc import Sequence

from .elementwise import Fn
from .nodes import (
    Check,
    Cumulate,
    Gather,
    Iota,
    KernelOp,
    Map,
    Matmul,
    Node,
    Output,
    Paste,
    Reduce,
    Scatter,
    Store,
    View,
    Virtual,
    in_order,
)
from .sizes import Dim, count, evaluate, now


class Malformed(Exception):
    """A fault of the compiler."""


def require(holds: bool, subject: object, rule: str) -> None:
    if not holds:
        raise Malformed(f"{type(subject).__name__}: {rule}")


def verify_primitives(stores: Sequence[Store], checks: Sequence[Node]) -> None:
    for node in in_order([*checks, *(node for store in stores for node in (store.value, store.target))]):
        require(all(now(length) >= 0 for length in node.shape), node, "no length is negative")
        verify_node(node)
    for store in stores:
        require(store.value.dtype == store.target.dtype, store, "the value has the dtype of its target")
        require(_lengths(store.value) == _lengths(store.target), store, "the value has the shape of its target")


def _lengths(node: Node) -> list[int]:
    return [now(length) for length in node.shape]


def _at_last_step(dim: Dim) -> int:
    return evaluate(dim, lambda symbol: symbol.value if symbol.last is None else now(symbol.last))


@functools.singledispatch
def verify_node(node: Node) -> None:
    """A primitive with rules of its own registers them here."""


@verify_node.register
def _view(node: View) -> None:
    require(not isinstance(node.base, View), node, "it reads no other view")
    require(len(node.strides) == len(node.shape) and node.dtype == node.base.dtype, node, "it fits its base")
    if 0 not in node.shape and not isinstance(node.base, Iota):
        spans = [now(stride) * (now(length) - 1) for stride, length in zip(node.strides, node.shape)]
        for start in (now(node.offset), _at_last_step(node.offset)):
            lowest, highest = (start + sum(pick(span, 0) for span in spans) for pick in (min, max))
            require(lowest >= 0 and highest < now(count(node.base.shape)), node, "it stays inside its base")


@verify_node.register
def _map(node: Map) -> None:
    require(all(_lengths(arg) == _lengths(node) for arg in node.args), node, "its arguments have its shape")
    dtypes = {arg.dtype for arg in node.args[node.function is Fn.SWITCH :]}
    if node.function.traits.is_test:
        require(len(dtypes) == 1 and node.dtype == "bool", node, "a test compares one dtype and is boolean")
    elif node.function is not Fn.CAST:
        require(dtypes == {node.dtype}, node, "its arguments have its dtype")


@verify_node.register
def _paste(node: Paste) -> None:
    piece, background = node.args
    require(_lengths(background) == _lengths(node) and piece.dtype == background.dtype, node, "it fits its background")
    for start, length, whole in zip(node.starts, piece.shape, node.shape):
        require(0 <= now(start) <= now(whole - length), node, "the piece lies inside")


@verify_node.register(Gather)
@verify_node.register(Scatter)
def _indexed(node: Node) -> None:
    source, *indices = node.args[isinstance(node, Scatter) :]
    shape = _lengths(node.args[0] if isinstance(node, Scatter) else node)
    require(len(source.shape) == len(shape) + len(indices), node, "each index has an axis")
    require(all(_lengths(each) == shape and each.dtype == "int64" for each in indices), node, "its indices fit")


@verify_node.register
def _reduce(node: Reduce) -> None:
    kept = [length for axis, length in enumerate(_lengths(node.args[0])) if axis not in node.axes]
    require(kept == _lengths(node) and node.function.traits.identity is not None, node, "it reduces its axes")


@verify_node.register
def _cumulate(node: Cumulate) -> None:
    require(_lengths(node.args[0]) == _lengths(node) and node.axis < len(node.shape), node, "it keeps its shape")


@verify_node.register
def _check(node: Check) -> None:
    require(node.args[0].dtype == "bool", node, "its condition is boolean")


@verify_node.register
def _product(node: Matmul) -> None:
    a, b = map(_lengths, node.args)
    require(a[-1] == b[-2] and [*a[:-1], b[-1]] == _lengths(node) and a[:-2] == b[:-2], node, "its shapes fit")
    require(not any(isinstance(arg.base, Virtual) for arg in node.args), node, "its factors are in memory")


@verify_node.register
def _output(node: Output) -> None:
    require(isinstance(node.args[0], KernelOp), node, "its source is a kernel of its own")
