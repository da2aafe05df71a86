"""Constant folding: works out once what depends on constants alone, by the op's own Python code."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...symbolic.library import Apply, Variable
from ...symbolic.ops import Trait, has_trait, kind_of, op_name, producer, reads_only_shapes
from ..ir.nodes import Iota, Node, Stored
from ..ir.sizes import Size, now


def _is_left_to_rules(node: Apply) -> bool:
    """Views cost nothing, and what repeats elements or holds a graph may give far more than it is given."""
    if op_name(node.op) == "AdvancedSubtensor":
        return False
    return (
        has_trait(node, Trait.SELECTS, Trait.HOLDS_GRAPH) or reads_only_shapes(node) or op_name(node.op) == "AllocDiag"
    )


def is_known(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not any(isinstance(each, Size) for each in value.flat)
    if not isinstance(value, Node):
        return value is None
    if not isinstance(value.base, (Stored, Iota)) and value.number is None:
        return False
    return not any(isinstance(each, Size) for each in (value.offset, *value.shape, *value.strides))


def as_array(value: object, variable: Variable) -> Any:
    if not isinstance(value, Node):
        return value if value is None else variable.type.filter(np.asarray(value, variable.type.dtype)[()])
    shape = [now(length) for length in value.shape]
    if value.number is not None:
        return np.full(shape, value.number, value.dtype)
    steps = zip(np.indices(shape, sparse=True), value.strides)
    places = np.broadcast_to(now(value.offset) + sum(index * now(stride) for index, stride in steps), shape)
    return np.array(value.base.array.ravel()[places] if isinstance(value.base, Stored) else places)


def is_worth_folding(node: Apply, args: Sequence[object]) -> bool:
    """Whether an op that has a rule would repeat work at each update, and its result would take no more room."""
    if not args or not all(map(is_known, args)) or _is_left_to_rules(node):
        return False
    arrays = [arg for arg in args if isinstance(arg, (Node, np.ndarray))]
    held = [each.size if isinstance(each, np.ndarray) else now(math.prod(each.base.shape)) for each in arrays]
    if kind_of(node.op) != "Elemwise":
        return any(isinstance(arg, Node) and isinstance(arg.base, Stored) and arg.base.shape for arg in args)
    is_of_sizes = not any(isinstance(arg, Node) for arg in args) and not node.outputs[0].type.dtype.startswith("float")
    if is_of_sizes or producer(node.outputs[0]) == "Second":
        return False
    return math.prod(np.broadcast_shapes(*([now(n) for n in each.shape] for each in arrays))) <= max(held)


def performed(node: Apply, args: Sequence[object]) -> list[np.ndarray] | None:
    """The results, if the arguments are known and the op gives arrays of numbers for them."""
    if not all(map(is_known, args)):
        return None
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node = node.clone()  # An op may keep what it prepares on the node.
        node.op.prepare_node(node, None, None, "py")
        with np.errstate(all="ignore"):
            node.op.perform(node, list(map(as_array, args, node.inputs)), cells)
        results = [np.asarray(cell[0], output.type.dtype) for cell, output in zip(cells, node.outputs)]
    except Exception:  # It is then lowered like any other, and fails where and as it should.
        return None
    return results if all(each.dtype.kind in "biuf" for each in results) else None
