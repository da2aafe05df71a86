"""The incomplete gamma functions, with a derivative in the shape for PyTensor before 3.4.

Its own series stop at an absolute error, so they lose the tails, and they overflow for large shapes.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from ..library import Apply, Variable, module, tensor
from ..ops import producer

_scalar: Any = module("scalar")


class GammaIncDer(_scalar.BinaryScalarOp):
    """The derivative of the lower function in its shape."""

    def impl(self, shape: float, x: float) -> float:
        """An integral over the logarithm of ``x``, towards the side on which the integrand keeps its sign."""
        from scipy.integrate import quad

        if not (shape > 0 and x > 0 and math.isfinite(shape + x)):
            return 0.0 if shape > 0 and x >= 0 else math.nan
        shape, x = float(shape), float(x)
        start, centre, scale = math.log(x), scipy.special.psi(shape), scipy.special.gammaln(shape)
        width = math.copysign(1 / (abs(shape - x) + math.sqrt(x)), start - centre)

        def integrand(distance: float) -> float:
            u = start + width * distance
            return (u - centre) * math.exp(shape * u - math.exp(min(u, 700)) - scale)

        return -width * quad(integrand, 0, np.inf, epsabs=0, epsrel=1e-11, full_output=True)[0]

    def pullback(self, inputs: Sequence[Variable], outputs: Any, gradients: Sequence[Variable]) -> list[Variable]:
        shape, x = inputs
        in_x = _density(shape, x) * (_scalar.log(x) - _scalar.psi(shape))
        return [module("gradient").grad_not_implemented(self, 0, shape), gradients[0] * in_x]

    L_op = pullback


def _density(shape: Variable, x: Variable) -> Variable:
    return _scalar.exp((shape - 1) * _scalar.log(x) - x - _scalar.gammaln(shape))


class _ExactInShape:
    sign: int

    def pullback(self, inputs: Sequence[Variable], outputs: Any, gradients: Sequence[Variable]) -> list[Variable]:
        (shape, x), gradient = inputs, gradients[0] if self.sign > 0 else -gradients[0]
        derivative = GammaIncDer(_scalar.upgrade_to_float, name="gammainc_der")
        return [gradient * derivative(shape, x), gradient * _density(shape, x)]

    L_op = pullback


class GammaInc(_ExactInShape, _scalar.GammaInc):
    sign = 1


class GammaIncC(_ExactInShape, _scalar.GammaIncC):
    sign = -1


def with_exact_derivative(node: Apply) -> Variable | None:
    if isinstance(node.op.scalar_op, _ExactInShape):
        return None
    kind = GammaInc if producer(node.outputs[0]) == "GammaInc" else GammaIncC
    return type(tensor.exp)(kind(_scalar.upgrade_to_float, name=node.op.scalar_op.name))(*node.inputs)
