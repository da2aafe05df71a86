"""The logarithm of a determinant, which is an ordinary number where the determinant overflows or underflows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..library import IS_AESARA, Apply, Variable, is_float, linalg, module, sign, tensor
from ..ops import core_producer, producer

_linalg = linalg("nlinalg", "summary")
_inverse = linalg("nlinalg").matrix_inverse
_MOST_DEPTH = 4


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


def signed_logarithm(x: Variable, depth: int = _MOST_DEPTH) -> tuple[Variable, Variable] | None:
    """The sign and the logarithm of the magnitude, for a determinant or a product that has one as a factor."""
    kind = core_producer(x)
    if kind == "Det":
        op = LogDeterminant() if IS_AESARA else module("tensor.blockwise").Blockwise(LogDeterminant())
        its_sign, logarithm = op(x.owner.inputs[0].astype(x.dtype if is_float(x) else "float64"))
        return module("gradient").disconnected_grad(its_sign), logarithm
    if kind not in ("Abs", "DimShuffle", "Mul", "TrueDiv") or not depth or not is_float(x):
        return None
    found = [signed_logarithm(each, depth - 1) for each in x.owner.inputs]
    if not any(found):
        return None
    others = (each.astype(x.dtype) for each in x.owner.inputs)
    signs, logarithms = zip(*(pair or (sign(each), tensor.log(abs(each))) for pair, each in zip(found, others)))
    if kind == "DimShuffle":
        return signs[0].dimshuffle(x.owner.op.new_order), logarithms[0].dimshuffle(x.owner.op.new_order)
    if kind == "Abs":
        return abs(signs[0]), logarithms[0]
    return tensor.mul(*signs), tensor.add(*logarithms) if producer(x) == "Mul" else tensor.sub(*logarithms)


def log_of_determinant(x: Variable) -> Variable | None:
    if (found := signed_logarithm(x)) is None:
        return None
    return found[1] if producer(x) == "Abs" else found[1] + tensor.log(module("gradient").disconnected_grad(found[0]))
