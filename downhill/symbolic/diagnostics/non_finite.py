"""Finds the operation at which a loss or a gradient stops being finite, by interpreting the graph on one batch."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..autodiff.strong_zeros import careful_gradients
from ..graph.recursion_limit import deeply
from ..graph.traversal import walk
from ..library import Apply, Constant, Mode, Variable, function, grad, is_float, is_sparse, tensor, undeprecated
from ..ops import core_op, op_name, producer
from .linalg_errors import failure_of, forgiving

Values = Mapping[Variable, Any]

_NAMES = {
    "Add": "addition",
    "Sub": "subtraction",
    "Mul": "multiplication",
    "TrueDiv": "division",
    "Pow": "power",
    "Sqr": "square",
}


def first_non_finite(loss: Variable, params: Sequence[Variable], batch: Values) -> str | None:
    """A phrase that names the cause, or None if the loss and its careful gradients are finite."""
    leaves, nodes = walk([loss])
    variables = [each for each in (*leaves, *(output for node in nodes for output in node.outputs)) if _is_dense(each)]
    failures: list[str] = []
    values = dict(zip(variables, _computed(variables, batch, failures)))
    if not np.isfinite(values[loss]):
        return _blame_value(loss, leaves, nodes, values, failures)
    return _blame_gradient(loss, params, nodes, values, batch)


def _is_dense(variable: Variable) -> bool:
    return isinstance(variable.type, tensor.TensorType) and not is_sparse(variable)


def _computed(outputs: Sequence[Variable], batch: Values, failures: list[str] | None = None) -> list[np.ndarray]:
    outputs = forgiving(outputs, [] if failures is None else failures)
    options = {"mode": Mode("py", None), "no_default_updates": True, "on_unused_input": "ignore"}
    interpreted = deeply(outputs, lambda: undeprecated(function)(list(batch), list(outputs), **options))
    with np.errstate(all="ignore"):
        return [np.asarray(each) for each in interpreted(*batch.values())]


def _blame_value(
    loss: Variable, leaves: Sequence[Variable], nodes: Sequence[Apply], values: Values, failures: Sequence[str]
) -> str | None:
    """Follows the bad elements back from the loss, so that one which never reaches it is not blamed."""
    reaching: dict[Variable, Any] = {loss: np.True_}
    cause = None
    for node in reversed(nodes):
        for output in filter(reaching.__contains__, node.outputs):
            unexplained = reaching[output]
            in_loop = f"{failures[0]}, in a scan," if failures and producer(output) == "Scan" else None
            for each, bad in [] if in_loop else _bad_arguments(node, unexplained, values):
                reaching[each] = reaching.get(each, False) | _summed_to(bad, values[each].shape)
                unexplained = unexplained & ~bad if _is_elementwise(node) else np.False_
            if unexplained.any():
                operation = failure_of(output) or in_loop or _operation(node, values, unexplained)
                cause = f"{operation} gives {values[output][unexplained].flat[0]}"
    for leaf in filter(reaching.__contains__, leaves):
        name = "a constant" if isinstance(leaf, Constant) else repr(leaf.name) if leaf.name else "an unnamed variable"
        cause = cause or f"{name} holds {values[leaf][reaching[leaf]].flat[0]}"
    return cause


def _bad_arguments(node: Apply, wanted: np.ndarray, values: Values) -> list[tuple[Variable, np.ndarray]]:
    """The inputs that are not finite where they bear on the ``wanted`` elements of the result, and where that is."""
    used: list[Any] = [wanted if _is_elementwise(node) else True] * len(node.inputs)
    if producer(node.outputs[0]) == "Switch":
        condition = values[node.inputs[0]].astype(bool)
        used = [False, wanted & condition, wanted & ~condition]
    pairs = [(each, where & ~np.isfinite(values[each])) for each, where in zip(node.inputs, used) if each in values]
    return [(each, bad) for each, bad in pairs if bad.any()]


def _is_elementwise(node: Apply) -> bool:
    return op_name(node.op) == "Elemwise"


def _summed_to(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return mask.any(axis=tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True)


def _blame_gradient(
    loss: Variable, params: Sequence[Variable], nodes: Sequence[Apply], values: Values, batch: Values
) -> str | None:
    """Follows gradients that are not finite from the parameters towards the loss, to the last that is finite."""
    floats = [each for each in values if is_float(each) and (each.owner or each in params)]
    symbolic = deeply([loss], lambda: grad(loss, floats, disconnected_inputs="ignore", null_gradients="return"))
    defined = {each: gradient for each, gradient in zip(floats, symbolic) if _is_dense(gradient)}
    gradients = dict(zip(defined, _computed(careful_gradients(list(defined.values()), loss), batch)))
    bad = {each for each, gradient in gradients.items() if not np.isfinite(gradient).all()}
    reached, suspects = bad.intersection(params), []
    for node in nodes:
        if not reached.isdisjoint(node.inputs):
            reached |= bad.intersection(node.outputs)
            suspects += [node] if bad.isdisjoint(node.outputs) else []
    for node in reversed(suspects):
        # On its own, since another reader of the same input may be the one at fault.
        alone = node.clone_with_new_inputs([each.copy() if each in reached else each for each in node.inputs])
        known = {new: defined[old] for old, new in zip(node.outputs, alone.outputs) if old in defined}
        copies = [new for old, new in zip(node.inputs, alone.inputs) if new is not old]
        terms = grad(None, copies, known_grads=known, disconnected_inputs="ignore")
        for term in _computed(careful_gradients(terms, loss), batch):
            if not np.isfinite(term).all():
                return f"the derivative of {_operation(node, values, ~np.isfinite(term))} is not finite"
    return None


def _operation(node: Apply, values: Values, where: np.ndarray) -> str:
    """Such as ``log(-0.5)``, with the arguments of the first element that ``where`` marks."""
    kind = str(producer(node.outputs[0]))
    if not _is_elementwise(node):
        return re.split("[{(]", str(core_op(node.op)))[0].lower()
    name = _NAMES.get(kind, kind.lower())
    where, *arguments = np.broadcast_arrays(where, *(values[each] for each in node.inputs))
    return f"{name}({', '.join(f'{float(each[where].flat[0]):.6g}' for each in arguments)})"
