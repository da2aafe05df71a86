"""Matrices that cannot be factorized. The libraries give NaN for some of them, and raise for others."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph.scan_body import with_body_improved
from ..graph.traversal import rebuild
from ..library import IS_AESARA, Apply, Variable, module
from ..ops import core_op, core_producer, producer

_NOT_POSITIVE, _SINGULAR = "a matrix that is not positive definite", "a singular matrix"
_SVD = "svd", "a matrix on which it does not converge"
# What a user calls each op, and what it fails on.
_FAILURES = {
    "Cholesky": ("cholesky", _NOT_POSITIVE),
    "Solve": ("solve", _SINGULAR),
    "SolveTriangular": ("solve_triangular", _SINGULAR),
    "LUFactor": ("lu_factor", _SINGULAR),
    "downhill.LogDeterminant": ("the logarithm of det", _SINGULAR),
    "MatrixInverse": ("inv", _SINGULAR),
    **dict.fromkeys(["Eigh", "Eigvalsh", "downhill.AnyEigh"], ("eigh", _NOT_POSITIVE)),
    **dict.fromkeys(["MatrixPinv", "SVD", "downhill.AnySVD"], _SVD),
}


def without_raising(outputs: Sequence[Variable]) -> list[Variable]:
    """For a run, which can back away from a NaN: the same values, whatever ``on_error`` a Cholesky factor has."""

    def quiet(variable: Variable) -> Variable:
        kind, op, inputs = producer(variable), variable.owner.op, variable.owner.inputs
        if kind == "Scan":
            return with_body_improved(variable, quiet)
        if kind == "CheckAndRaise" and op.exc_type is np.linalg.LinAlgError and core_producer(inputs[0]) == "Cholesky":
            return inputs[0]
        if kind == "Cholesky" and IS_AESARA:  # It gives NaN unless told "raise", and is slower if told "nan".
            op = copy.copy(op)
            op.on_error = "quiet"
            return op(*inputs)
        return variable

    return rebuild(outputs, {}, quiet)


def is_matrix_failure(error: Exception) -> bool:
    """Whether the values of a matrix are at fault. SciPy has no type of its own for refusing NaN."""
    return isinstance(error, np.linalg.LinAlgError) or "must not contain infs or NaNs" in str(error)


def takes_any_shape(variable: Variable) -> bool:
    """Whether the matrix op behind a variable does without a square matrix."""
    return _FAILURES.get(core_producer(variable) or "") is _SVD


def failure_of(variable: Variable) -> str | None:
    """A phrase for why the op behind a variable gives no numbers for a finite matrix."""
    if (found := _FAILURES.get(core_producer(variable) or "")) is None:
        return None
    op = core_op(variable.owner.op)
    return f"{found[0]} of {_NOT_POSITIVE if getattr(op, 'assume_a', '') == 'pos' else found[1]}"


class _Forgiving(module("graph.op").Op):  # type: ignore[misc]
    """Gives NaN where an op would raise, and notes where it fails on finite arguments."""

    def __init__(self, node: Apply, notes: list[str]) -> None:
        self._node, self._notes = node.clone_with_new_inputs([each.type() for each in node.inputs]), notes
        self._node.op.prepare_node(self._node, None, None, "py")

    def make_node(self, *inputs: Variable) -> Apply:
        return type(self._node)(self, inputs, [each.type() for each in self._node.outputs])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        own = self._node
        try:
            own.op.perform(own, inputs, outputs)
            has_failed = not all(np.isfinite(cell[0]).all() for cell in outputs)
        except Exception as error:
            if not is_matrix_failure(error):
                raise
            has_failed = True
        if has_failed:  # For the shapes, which PyTensor's solve gets wrong too.
            harmless = [np.zeros_like(x) + (np.eye(*x.shape[-2:], dtype=x.dtype) if x.ndim > 1 else 0) for x in inputs]
            own.op.perform(own, harmless, outputs)
            for cell in outputs:
                cell[0] = np.asarray(cell[0] * (np.nan if cell[0].dtype.kind == "f" else 1), cell[0].dtype)
            if all(np.isfinite(each).all() for each in inputs):
                self._notes.append(str(failure_of(own.outputs[0])))


def forgiving(outputs: Sequence[Variable], notes: list[str]) -> list[Variable]:
    """The same values, to be interpreted, with NaN for each matrix that fails. ``notes`` then gets the phrases."""
    made: dict[Apply, Apply] = {}

    def forgive(variable: Variable) -> Variable:
        node = variable.owner
        if producer(variable) == "Scan":
            return with_body_improved(variable, forgive)
        if failure_of(variable) and node not in made:
            made[node] = _Forgiving(node, notes).make_node(*node.inputs)
        return made.get(node, node).outputs[variable.index]

    return rebuild(outputs, {}, forgive)
