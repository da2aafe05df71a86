"""Runs one op by its ``perform``, and asks it for the shapes of its results."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...helpers.locks import Mutex, compile_lock
from ..library import IS_AESARA, Apply, Constant, Mode, Variable, config, module, tensor
from ..ops import core_op, infer_shape, op_name
from .traversal import walk

Performer = Callable[[Sequence[Any]], list[Any]]

# An op that holds a graph keeps the function that it links, with its storage, and copies share the ops inside.
_inner_graphs = Mutex()


def detached(node: Apply, op: Any = None) -> Apply:
    """The same op on inputs of its own, apart from constants."""
    inputs = [each if isinstance(each, Constant) else each.type() for each in node.inputs]
    return module("graph.basic").Apply(op or node.op, inputs, [each.type() for each in node.outputs])


def perform(node: Apply, arguments: Sequence[Any]) -> list[Any]:
    """The results of a node, for one use. `new_performer` is for many."""
    cells = {each: [value] for each, value in zip(node.inputs, arguments)} | {each: [None] for each in node.outputs}
    node.op.make_thunk(node, cells, {each: [each in node.inputs] for each in cells}, [], impl="py")()
    return [cells[each][0] for each in node.outputs]


def title_of(op: Any) -> str:
    return "scan" if op_name(op) == "Scan" else str(getattr(op, "scalar_op", op)).partition("\n")[0]


def destroyed_inputs(op: Any) -> set[int]:
    return {place for places in op.destroy_map.values() for place in places}


def _lengths(variable: Variable) -> tuple[Variable, ...] | None:
    if not hasattr(variable.type, "shape"):
        return None
    shape = module("tensor.shape").Shape()(variable)  # The attribute of a sparse variable would make it dense first.
    return tuple(
        shape[a] if n is None else tensor.constant(n, dtype="int64") for a, n in enumerate(variable.type.shape)
    )


def _all_declared(node: Apply) -> list[int]:
    return [each.type.ndim for each in node.outputs]


def _of_choice(node: Apply) -> list[int] | None:
    index, choices = node.inputs
    return [max(index.ndim, choices.type.ttype.ndim)] if hasattr(choices.type, "ttype") else None


def _of_scalar_mask(node: Apply) -> list[int] | None:
    x, *index = node.inputs
    return [x.ndim + 1] if [each.type for each in index] == [tensor.TensorType("bool", ())] else None


# The types or the `infer_shape` of these ops may be untrue. If so, this gives the number of axes of each result.
_MISDECLARED: dict[str, Callable[[Apply], list[int] | None]] = {
    "AdvancedSubtensor": _of_scalar_mask,
    "Choose": _of_choice,
    "LU": _all_declared,
    "LUFactor": _all_declared,
    "Lstsq": lambda node: [node.inputs[1].ndim, *_all_declared(node)[1:]],
    "QR": _all_declared,
    "TensorSolve": lambda node: [node.inputs[0].ndim - node.inputs[1].ndim],
}


def true_ndims(node: Apply) -> list[int] | None:
    """The number of axes of each result, if that is all that can be known of them before they are computed."""
    rule = _MISDECLARED.get(op_name(core_op(node.op)))
    return rule and rule(node)


def inferred_shapes(node: Apply) -> list[Sequence[Variable | None] | None]:
    """The lengths of each output of a detached node, in terms of its inputs; None where the op does not say."""
    given = list(map(_lengths, node.inputs))
    try:
        with config.change_flags(cxx=""):  # Making a node may fold constants.
            shapes = list(infer_shape(node, given))
    except Exception:  # The libraries do without it too, whatever it raises.
        return [None] * len(node.outputs)

    def length(value: Any) -> Variable | None:
        if value is None:
            return None
        value = tensor.as_tensor_variable(value).astype("int64")
        return value if set(walk([value], node.outputs)[0]).isdisjoint(node.outputs) else None

    return [None if shape is None else [length(each) for each in shape] for shape in shapes]


def _holds_graph(op: Any) -> bool:
    return hasattr(op, "inner_outputs")


def _interpreted(op: Any) -> Any:
    """A copy of an op that holds a graph, which links it to Python whatever mode the user's has."""
    op = op.clone() if IS_AESARA else copy.copy(op)
    op._fn, mode = None, Mode(module("link.vm").VMLinker(use_cloop=False, c_thunks=False), None)
    if op_name(op) == "Scan":
        op.mode = op.mode_instance = mode
    elif IS_AESARA:
        op.kwargs = {**op.kwargs, "mode": mode}
    for node in op.fgraph.apply_nodes if IS_AESARA else ():  # Aesara would rewrite the user's inner graphs in place.
        node.op = _interpreted(node.op) if _holds_graph(node.op) else node.op
    return op


def new_performer(node: Apply) -> Performer:
    """A function from the values of a node's inputs to those of its outputs, for one thread at a time."""
    holds_graph = _holds_graph(node.op)
    with compile_lock, config.change_flags(cxx=""):
        node = detached(node, _interpreted(node.op) if holds_graph else None)
        storage: dict[Variable, list[Any]] = {each: [None] for each in (*node.inputs, *node.outputs)}
        make_thunk = functools.partial(node.op.make_thunk, node, storage, {each: [True] for each in storage}, [])
        thunk = make_thunk(impl="py")

    def run() -> None:
        nonlocal thunk
        try:
            thunk()
        except (NotImplementedError, module("graph.utils").MethodNotDefined):
            if not (config.cxx and hasattr(node.op, "c_code")):
                raise
            with compile_lock:  # The op has C code alone.
                thunk = make_thunk(impl=None)
            thunk()

    inputs, outputs = ([storage[each] for each in side] for side in (node.inputs, node.outputs))
    cells = [*inputs, *outputs]

    def call(values: Sequence[Any]) -> list[Any]:
        for cell, value in zip(inputs, values):
            cell[0] = value
        try:
            run()
            return [cell[0] for cell in outputs]
        finally:
            for cell in cells:
                cell[0] = None

    def call_alone(values: Sequence[Any]) -> list[Any]:
        with _inner_graphs.lock:
            return call(values)

    return call_alone if holds_graph else call
