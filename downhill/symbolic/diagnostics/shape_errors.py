"""Tells whether a graph fails on a batch for its shapes or its values, by interpreting it up to the op that fails."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..graph.perform import perform
from ..graph.traversal import walk
from ..library import NAME, Apply, Constant, SharedVariable, Variable, is_random
from ..ops import Trait, has_trait, kind_of
from .linalg_errors import is_matrix_failure, takes_any_shape

_SHAPE_ERRORS = (AssertionError, TypeError, ValueError)  # Each back end and op has its own habit.
_KNOWN_PACKAGES = (NAME, __name__.partition(".")[0])


def is_misfit(error: Exception, nodes: Sequence[Apply], batch: Mapping[Variable, Any]) -> bool:
    """Whether the first of ``nodes`` to fail is no check and no op of the user's, and is not refusing a value."""
    if not _may_be_about_shapes(error):
        return False
    failure = _first_failure(nodes, batch)
    return failure is not None and _only_computes(failure[0]) and _is_for_shapes(*failure)


def is_bad_matrix(error: Exception, nodes: Sequence[Apply], batch: Mapping[Variable, Any]) -> bool:
    """Whether one of the library's ops has refused the values of a matrix, and not its shape."""
    if not is_matrix_failure(error):
        return False
    if (failure := _first_failure(nodes, batch)) is None:  # Numba refuses NaN where NumPy hands it on.
        return True
    node, arguments = failure
    needs_square = not takes_any_shape(node.outputs[0]) and not has_trait(node, Trait.HOLDS_GRAPH)
    return _only_computes(node) and not (needs_square and len(set(np.shape(arguments[0])[-2:])) > 1)


def _first_failure(nodes: Sequence[Apply], batch: Mapping[Variable, Any]) -> tuple[Apply, list[Any]] | None:
    values = dict(batch)
    for node in nodes:
        arguments = [values[each] if each in values else _held_by(each) for each in node.inputs]
        try:
            with np.errstate(all="ignore"):
                values.update(zip(node.outputs, perform(node, arguments)))
        except Exception:
            return node, arguments
    return None


def _may_be_about_shapes(error: Exception) -> bool:
    return isinstance(error, _SHAPE_ERRORS) and not isinstance(error, np.linalg.LinAlgError)


def _held_by(leaf: Variable) -> Any:
    assert isinstance(leaf, (Constant, SharedVariable))
    return leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True)


def _only_computes(node: Apply) -> bool:
    """Checks, draws and the user's ops may refuse any value."""
    is_known = type(node.op).__module__.partition(".")[0] in _KNOWN_PACKAGES
    if not is_known or kind_of(node.op) in ("CheckAndRaise", "FromFunctionOp") or any(map(is_random, node.inputs)):
        return False
    return all(map(_only_computes, walk(getattr(node.op, "inner_outputs", ()))[1]))


def _is_for_shapes(node: Apply, arguments: Sequence[Any]) -> bool:
    """Of the ops that only compute, an elementwise one may refuse a value, and any other one that is not finite."""
    if kind_of(node.op) != "Elemwise":
        return all(np.isfinite(each).all() for each in arguments if isinstance(each, (np.ndarray, np.generic)))
    lengths = {
        (axis, length)
        for each, argument in zip(node.inputs, arguments)
        for axis, length in enumerate(np.shape(argument))
        if not each.broadcastable[axis]
    }
    return len(lengths) > len(dict(lengths))
