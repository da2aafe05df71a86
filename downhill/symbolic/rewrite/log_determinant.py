"""The logarithm of a determinant, which is an ordinary number where the determinant overflows or underflows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..library import IS_AESARA, Apply, Variable, linalg, module, tensor

_linalg = linalg("nlinalg", "summary")
_inverse = linalg("nlinalg").matrix_inverse


# PyTensor's own op has no gradient, but its back ends know it.
class LogDeterminant(_linalg.Det if IS_AESARA else _linalg.SLogDet):  # type: ignore[misc]
    """The sign, and the logarithm of the magnitude."""

    def make_node(self, x: Variable) -> Apply:
        return module("graph.basic").Apply(self, [x], [tensor.TensorType(x.dtype, ())() for _ in range(2)])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        for cell, value in zip(outputs, np.linalg.slogdet(inputs[0])):
            cell[0] = np.asarray(value, node.outputs[0].dtype)

    def infer_shape(self, *args: Any) -> list[tuple[()]]:
        return [(), ()]

    def pullback(self, inputs: Sequence[Variable], outputs: object, slopes: Sequence[Variable]) -> list[Variable]:
        if isinstance(slopes[1].type, module("gradient").DisconnectedType):
            return [inputs[0].zeros_like()]
        return [slopes[1] * _inverse(inputs[0]).T]

    L_op = pullback


def signed_logarithm(determinant: Variable) -> tuple[Variable, Variable]:
    """The sign, and the logarithm of the magnitude."""
    op = LogDeterminant() if IS_AESARA else module("tensor.blockwise").Blockwise(LogDeterminant())
    its_sign, logarithm = op(determinant.owner.inputs[0].astype(determinant.dtype))
    return module("gradient").disconnected_grad(its_sign), logarithm
