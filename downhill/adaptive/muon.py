"""Muon: momentum that is orthogonalized by Newton-Schulz iterations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base import Rule
from ..symbolic.library import Variable, shared, tensor
from ..updates.options import check_range, count
from ..util import as_float, shared_like
from .adam import Adam
from .rms import blend


class Muon(Adam):
    r"""Muon: a matrix steps along its momentum, with all singular values brought near one.

    With :math:`m \leftarrow \mu m + (1 - \mu) g`, and Nesterov's look ahead at update :math:`t`,

    .. math::

        \hat m = \frac{\mu m}{1 - \mu^{t+1}} + \frac{(1 - \mu) g}{1 - \mu^t}, \qquad
        X = \frac{\hat m}{\lVert \hat m \rVert_F + \epsilon}

    Each Newton-Schulz iteration then sets :math:`X \leftarrow c_1 X + (c_2 A + c_3 A^2) X` with :math:`A = X X^T`,
    and :math:`\delta = a X \sqrt{\max(1, \text{columns} / \text{rows})}`. Any other parameter takes :class:`Adam`,
    with the same look ahead.

    Options: ``learning_rate=0.02``, ``muon_momentum=0.95`` (:math:`\mu`), ``muon_iterations=5``,
    ``muon_coefficients=(3.4445, -4.775, 2.0315)``, and Adam's. With a number for ``muon_rms``, the last factor of
    :math:`\delta` is that times :math:`\sqrt{\max(\text{rows}, \text{columns})}`, so that steps have about that root
    mean square at any shape. ``orthogonalize=None`` applies to matrices. In ``param_options``, ``False`` gives a
    parameter to Adam, as suits a table, and ``True`` takes a stack of filters as a matrix with a row for each.

    References: K. Jordan et al., "Muon: An Optimizer for Hidden Layers in Neural Networks", 2024. J. Liu et al.,
    "Muon is Scalable for LLM Training", 2025.
    """

    def _prepare(
        self,
        *,
        learning_rate: Any = 0.02,
        muon_momentum: float = 0.95,
        muon_iterations: int = 5,
        muon_coefficients: Sequence[float] = (3.4445, -4.775, 2.0315),
        muon_rms: float | None = None,
        orthogonalize: bool | None = None,
        **kwargs: Any,
    ) -> None:
        check_range("muon_momentum", muon_momentum, 0, 1)
        if np.shape(muon_coefficients) != (3,):
            raise ValueError(f"muon_coefficients must be three numbers, not {muon_coefficients!r}")
        if muon_rms is not None:
            check_range("muon_rms", muon_rms, 0)
        self.mu = as_float(muon_momentum)
        self.iterations = count("muon_iterations", muon_iterations, 0)
        self.coefficients = tuple(map(as_float, muon_coefficients))
        self.rms = None if muon_rms is None else as_float(muon_rms)
        self.orthogonalize = orthogonalize
        super()._prepare(learning_rate=learning_rate, **kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        is_matrix = param.ndim == 2 if self.orthogonalize is None else self.orthogonalize and param.ndim >= 2
        beta = self.mu if is_matrix else self.beta1
        updates, mean = shared(np.zeros((), param.dtype), name=f"{param.name}_count"), shared_like(param, "mean")
        t, new_mean = updates + 1, blend(mean, grad, beta)
        ahead = beta / (1 - beta ** (t + 1)) * new_mean + (1 - beta) / (1 - beta**t) * grad
        yield updates, t
        yield mean, new_mean
        if is_matrix:
            yield param, self.learning_rate * self._orthogonalized(ahead, param)
        else:
            spread = shared_like(param, "spread")
            new_spread = self._spread(spread, grad)
            yield spread, new_spread
            yield param, self._scale(self.learning_rate * ahead, new_spread, t)

    def _orthogonalized(self, step: Variable, param: Variable) -> Variable:
        shape = param.get_value(borrow=True).shape
        rows, columns = shape[0], math.prod(shape[1:])
        x = step.reshape((rows, columns))
        x = x * (1 / (tensor.sqrt(tensor.square(x).sum(dtype=param.dtype)) + self.epsilon))
        first, second, third = self.coefficients
        for _ in range(self.iterations):
            gram = tensor.dot(x.T, x) if rows > columns else tensor.dot(x, x.T)  # The smaller of the two.
            factor = second * gram + third * tensor.dot(gram, gram)
            x = first * x + (tensor.dot(x, factor) if rows > columns else tensor.dot(factor, x))
        stretch = max(1, columns / max(rows, 1)) if self.rms is None else max(rows, columns)
        size = np.float64(math.sqrt(stretch))
        return x.reshape(shape) * (size if self.rms is None else size * self.rms)
