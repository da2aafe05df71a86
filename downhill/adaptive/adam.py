"""Adam and its relatives."""

from typing import Any

import numpy as np

from ..base import Rule
from ..symbolic.library import Variable, shared, tensor
from ..util import shared_like
from .rms import Regularized, blend, decay


class Adam(Regularized):
    r"""Adam: a moving average of the gradient over the root of one of its square.

    Both averages start at zero, and are corrected for that at update :math:`t`:

    .. math::

        m \leftarrow \beta_1 m + (1 - \beta_1) g, \quad v \leftarrow \beta_2 v + (1 - \beta_2) g^2, \quad
        \delta = \frac{a \, m / (1 - \beta_1^t)}{\sqrt{v / (1 - \beta_2^t)} + \epsilon}

    Options: ``beta1_halflife=7``, ``beta2_halflife=69`` (:math:`\beta = 2^{-1/h}`), ``rms_regularizer=1e-8``.

    Reference: D. Kingma and J. Ba, "Adam: A Method for Stochastic Optimization", 2015, Algorithm 1.
    """

    def _prepare(self, *, beta1_halflife: float = 7, beta2_halflife: float = 69, **kwargs: Any) -> None:
        self.beta1 = decay("beta1_halflife", beta1_halflife)
        self.beta2 = decay("beta2_halflife", beta2_halflife)
        super()._prepare(**kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        count = shared(np.zeros((), param.dtype), name=f"{param.name}_count")
        mean, spread = shared_like(param, "mean"), shared_like(param, "spread")
        t = count + 1
        new_mean, new_spread = blend(mean, grad, self.beta1), self._spread(spread, grad)
        yield count, t
        yield mean, new_mean
        yield spread, new_spread
        yield param, self._scale(self.learning_rate / (1 - self.beta1**t) * new_mean, new_spread, t)

    def _spread(self, spread: Variable, grad: Variable) -> Variable:
        return blend(spread, grad * grad, self.beta2)

    def _scale(self, step: Variable, spread: Variable, t: Variable) -> Variable:
        return step / (tensor.sqrt(spread * (1 / (1 - self.beta2**t))) + self.epsilon)


class AdamW(Adam):
    r""":class:`Adam` with ``weight_decay=0.01`` (:math:`\lambda`), applied apart from the gradient.

    .. math:: p \leftarrow (1 - a \lambda) p - \delta

    Reference: I. Loshchilov and F. Hutter, "Decoupled Weight Decay Regularization", 2019.
    """

    def _prepare(self, *, weight_decay: float = 0.01, **kwargs: Any) -> None:
        super()._prepare(weight_decay=weight_decay, **kwargs)


class Adamax(Adam):
    r""":class:`Adam` with a decaying maximum in place of the root mean square.

    .. math:: u \leftarrow \max(\beta_2 u, |g| + \epsilon), \qquad \delta = \frac{a \, m}{(1 - \beta_1^t) u}

    Reference: D. Kingma and J. Ba, "Adam: A Method for Stochastic Optimization", 2015, Algorithm 2.
    """

    def _spread(self, spread: Variable, grad: Variable) -> Variable:
        return tensor.maximum(self.beta2 * spread, abs(grad) + self.epsilon)

    def _scale(self, step: Variable, spread: Variable, t: Variable) -> Variable:
        return step / spread


class RAdam(Adam):
    r"""Rectified :class:`Adam`: plain momentum until the variance estimate can be trusted.

    With :math:`\rho_\infty = 2 / (1 - \beta_2) - 1` and :math:`\rho = \rho_\infty - 2 t \beta_2^t /
    (1 - \beta_2^t)`, the update is :math:`\delta = a \, m / (1 - \beta_1^t)` while :math:`\rho \le 5`.
    After that it is multiplied by

    .. math::

        \sqrt{\frac{(\rho - 4)(\rho - 2)\rho_\infty}{(\rho_\infty - 4)(\rho_\infty - 2)\rho}}
        \cdot \frac{\sqrt{1 - \beta_2^t}}{\sqrt{v} + \epsilon}

    Reference: L. Liu et al., "On the Variance of the Adaptive Learning Rate and Beyond", 2020.
    """

    def _scale(self, step: Variable, spread: Variable, t: Variable) -> Variable:
        # By expm1: rho is a small difference of large numbers, and 1 - beta**t loses the digits it needs.
        exponent = t * tensor.log(self.beta2)
        correction = -tensor.expm1(exponent)
        limit = 2 / (1 - self.beta2) - 1
        rho = limit - 2 * t * tensor.exp(exponent) / correction
        variance = abs((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
        rectified = tensor.sqrt(variance * correction) * step / (tensor.sqrt(spread) + self.epsilon)
        return tensor.switch(rho > 5, rectified, step)
