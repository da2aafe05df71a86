"""SOAP: Adam in the eigenvectors of Shampoo's preconditioner."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..base import Rule
from ..symbolic.graph.hyperparameters import quickly_shared
from ..symbolic.graph.optimizer_state import State
from ..symbolic.library import Variable, ifelse, shared, tensor
from ..updates.options import check_range, count
from ..util import as_float, shared_like
from .adam import Adam
from .rms import blend

_ROWS = 0  # The first side of a matrix.


class SOAP(Adam):
    r"""SOAP: :class:`Adam` on a matrix's gradient :math:`G`, turned so that its rows and its columns are uncorrelated.

    With :math:`L` and :math:`R` the moving averages of :math:`G G^T` and :math:`G^T G`, under :math:`\beta_2`,

    .. math:: \delta = Q_L \, \operatorname{Adam}(Q_L^T G Q_R) \, Q_R^T

    Each :math:`Q` starts as the identity. After the first update, and then after every ``soap_every``, it takes one
    step of orthogonal iteration towards the eigenvectors, :math:`Q_L \leftarrow \operatorname{qr}(L Q_L)`, and Adam's
    mean is turned along. With ``soap_every=0`` it stays as it is. A side that is longer than ``soap_max_length`` is not
    turned. A stack of filters is a matrix with a row for each, and a vector takes plain Adam.

    Options: ``learning_rate=0.003``, ``soap_every=20``, ``soap_max_length=512``, and Adam's. With
    ``beta2_growth``, each update adds that fraction of ``beta2_halflife`` to it: a short memory follows the quick
    changes of the start, and a long one keeps rare large gradients from being discounted at the end.
    ``soap_clip`` limits each element of the turned step, in units of the rate. The mean is turned along and the spread
    is not, so without a limit a row that has seen few gradients can take a step of any length.

    Reference: N. Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam", 2024.
    """

    def _prepare(
        self,
        *,
        learning_rate: Any = 0.003,
        soap_every: int = 20,
        soap_max_length: int = 512,
        soap_clip: float = math.inf,
        beta2_growth: float = 0,
        **kwargs: Any,
    ) -> None:
        check_range("beta2_growth", beta2_growth, 0)
        check_range("soap_clip", soap_clip, 0)
        self.growth, self.clip = as_float(beta2_growth), as_float(soap_clip)
        self.every = count("soap_every", soap_every, 0)
        self.max_length = count("soap_max_length", soap_max_length, 0)
        super()._prepare(learning_rate=learning_rate, **kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        def state(suffix: str, shape: tuple[int, ...]) -> Variable:
            return quickly_shared(np.zeros(shape, param.dtype), f"{param.name}_{suffix}", State)

        shape, updates = param.get_value(borrow=True).shape, shared(np.zeros((), "int64"), name=f"{param.name}_count")
        if sides := turned_sides(shape, self.max_length):
            grad = grad.reshape(lengths := _as_matrix(shape))
            mean, spread = state("mean", lengths), state("spread", lengths)
        else:
            mean, spread = shared_like(param, "mean"), shared_like(param, "spread")
        bases = {
            side: quickly_shared(np.eye(lengths[side], dtype=param.dtype), f"{param.name}_basis{side}")
            for side in sides
        }
        t, weight, turned = (updates + 1).astype(param.dtype), state("weight", ()), _turned(grad, bases)
        beta2 = self.beta2 ** (1 / (1 + self.growth * t))
        new_mean, new_spread = blend(mean, turned, self.beta1), blend(spread, turned * turned, beta2)
        new_weight = blend(weight, 1, beta2)  # Adam's correction for the start, under a decay that changes.
        step = new_mean / (tensor.sqrt(new_spread * (1 / new_weight)) + self.epsilon)
        if sides:
            step = _turned(tensor.clip(step, -self.clip, self.clip), {side: basis.T for side, basis in bases.items()})
        yield updates, updates + 1
        yield weight, new_weight
        yield spread, new_spread
        yield param, self.learning_rate / (1 - self.beta1**t) * (step.reshape(shape) if sides else step)
        if not sides:
            yield mean, new_mean
            return
        new_bases = {}
        for side, basis in bases.items():
            covariance = state(f"covariance{side}", (lengths[side], lengths[side]))
            product = tensor.dot(grad, grad.T) if side == _ROWS else tensor.dot(grad.T, grad)
            yield covariance, (new_covariance := blend(covariance, product, beta2))
            new_bases[side] = _iterated(basis, new_covariance.astype(param.dtype))
        turns = {side: tensor.dot(bases[side].T, new_bases[side]) for side in sides}
        states = [mean, *bases.values()]
        refreshed, kept = (
            [_typed_like(*pair) for pair in zip(states, values)]
            for values in ([_turned(new_mean, turns), *new_bases.values()], [new_mean, *bases.values()])
        )
        yield from zip(states, ifelse(tensor.eq(updates % self.every, 0), refreshed, kept) if self.every else kept)


def turned_sides(shape: tuple[int, ...], max_length: int) -> list[int]:
    if len(shape) < 2 or 0 in shape:
        return []
    return [side for side, length in enumerate(_as_matrix(shape)) if 1 < length <= max_length]


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    return shape[0], math.prod(shape[1:])


def _turned(matrix: Variable, bases: Mapping[int, Variable]) -> Variable:
    for side, basis in bases.items():
        matrix = tensor.dot(basis.T, matrix) if side == _ROWS else tensor.dot(matrix, basis)
    return matrix


def _iterated(basis: Variable, covariance: Variable) -> Variable:
    """The shift leaves the eigenvectors alone, and keeps those that no gradient has touched where they are."""
    limits = np.finfo(basis.dtype)
    scaled = covariance / (abs(covariance).max() + limits.tiny)
    return tensor.linalg.qr(tensor.dot(scaled, basis) + limits.dtype.type(1e-6) * basis)[0]


def _typed_like(state: Variable, value: Variable) -> Variable:
    return tensor.specify_shape(value.astype(state.dtype), state.get_value(borrow=True).shape)
