"""Ops that hold a graph of their own: ``OpFromGraph`` and ``Scan``."""

from collections.abc import Callable, Container, Sequence
from functools import cache
from typing import Any

from ..library import IS_AESARA, IS_BEFORE_3, Apply, Variable, tensor
from ..ops import Trait, has_trait, kind_of
from .traversal import rebuild


def graph_of(op: Any) -> Any:
    """The inner graph, with ``inputs`` and ``outputs``. PyTensor's is copied, as its nodes cannot be built upon."""
    return op.fgraph.unfreeze() if hasattr(op.fgraph, "unfreeze") else op.fgraph


def inlined(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of the inner graph, with ``inputs`` in place of its own."""
    graph = graph_of(node.op)
    return rebuild(graph.outputs, dict(zip(graph.inputs, inputs)))


def has_own_gradient(op: Any) -> bool:
    """Whether an ``OpFromGraph`` must stay whole until it has been differentiated."""
    if not IS_BEFORE_3:
        return op.pullback_overrides is not None or op.pushforward_overrides is not None
    return (op.lop_overrides, op.grad_overrides, op.rop_overrides) != ("default" if IS_AESARA else None,) * 3


def scan_like(op: Any, inputs: Sequence[Variable], results: Sequence[Variable]) -> Any:
    """A ``Scan`` with the layout and the settings of ``op``, over another body."""
    return type(op)(list(inputs), results, op.info, mode=op.mode, truncate_gradient=op.truncate_gradient, name=op.name)


def with_body(loop: Apply, inputs: Sequence[Variable], results: Sequence[Variable]) -> Apply:
    """The same loop over another body, whose results are given the types of the old ones."""
    results = [_typed_like(old, new) for old, new in zip(loop.op.inner_outputs, results)]
    return scan_like(loop.op, inputs, results).make_node(*loop.inputs)


def _typed_like(old: Variable, new: Variable) -> Variable:
    return old.type.filter_variable(new.astype(old.dtype) if isinstance(old.type, tensor.TensorType) else new)


def rebuild_throughout(
    outputs: Sequence[Variable], improve: Callable[[Variable], Variable], stop: Container[Variable] = ()
) -> list[Variable]:
    """Like ``rebuild``, but ``improve`` also reaches into loops, and each ``OpFromGraph`` gives way to its graph."""

    @cache
    def opened(node: Apply) -> list[Variable]:
        op = node.op
        if kind_of(op) == "OpFromGraph":
            return rebuild_throughout(inlined(node, node.inputs), improve, set(node.inputs))
        inputs = [each.type() for each in op.inner_inputs]
        return with_body(node, inputs, rebuild_throughout(inlined(node, inputs), improve)).outputs

    def visit(variable: Variable) -> Variable:
        node = variable.owner
        if has_trait(node, Trait.HOLDS_GRAPH):
            return opened(node)[variable.index]
        return improve(variable)

    return rebuild(outputs, {}, visit, stop)
