"""Prodigy: Adam with an estimate of the distance to the minimum in place of a tuned rate."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..base import Rule
from ..symbolic.graph import traversal
from ..symbolic.library import Variable, shared, tensor
from ..updates.options import check_range
from ..updates.transforms import Updates, follow_dtype
from ..util import as_float, shared_like
from .adam import Adam
from .rms import blend, decay


@dataclass
class _Estimate:
    """What all parameters share. Their rules read ``next_distance``, which is known once all have had their say."""

    distance: Variable  # Zero until the first update.
    next_distance: Variable
    gains: list[Variable] = field(default_factory=list)
    sums: list[Variable] = field(default_factory=list)


class Prodigy(Adam):
    r"""Prodigy: :class:`Adam` whose rate :math:`d` grows to a lower bound on the distance to the minimum.

    With :math:`p_0` the start, and :math:`\gamma = a \sqrt{1 - \beta_2^t} / (1 - \beta_1^t)` at update :math:`t`:

    .. math::

        m &\leftarrow \beta_1 m + (1 - \beta_1) d g, \qquad v \leftarrow \beta_2 v + (1 - \beta_2) d^2 g^2 \\
        r &\leftarrow \beta_3 r + \gamma d^2 \langle g, p_0 - p \rangle, \qquad
        s \leftarrow \beta_3 s + \gamma d^2 g \\
        d' &= \max(d, c \, r / \lVert s \rVert_1), \qquad
        \delta = \gamma d \left(\frac{m}{\sqrt{v} + d' \epsilon} + \lambda p\right)

    All parameters share :math:`d`, which then becomes :math:`d'`. Leave the rate at one, or let a schedule take it
    from there to zero.

    Options: ``learning_rate=1``, ``beta1_halflife=7``, ``beta2_halflife=693``, ``beta3_halflife`` (twice that of
    :math:`\beta_2`), ``rms_regularizer=1e-8``, ``weight_decay=0`` (:math:`\lambda`), ``prodigy_start=1e-6`` (the first
    :math:`d`) and ``prodigy_factor=1`` (:math:`c`). With ``prodigy_safeguard=True``, :math:`s` leaves out
    :math:`\gamma`, so that a warm-up does not inflate :math:`d`.

    Reference: K. Mishchenko and A. Defazio, "Prodigy: An Expeditiously Adaptive Parameter-Free Learner", 2024.
    """

    _advice = "try a lower prodigy_factor, clipping or bounds"

    def _prepare(
        self,
        *,
        learning_rate: Any = 1,
        beta2_halflife: float = 693,
        beta3_halflife: float | None = None,
        weight_decay: float = 0,
        prodigy_start: float = 1e-6,
        prodigy_factor: float = 1,
        prodigy_safeguard: bool = False,
        **kwargs: Any,
    ) -> None:
        check_range("weight_decay", weight_decay, 0)
        check_range("prodigy_start", prodigy_start, 0)
        check_range("prodigy_factor", prodigy_factor, 0)
        super()._prepare(learning_rate=learning_rate, beta2_halflife=beta2_halflife, **kwargs)
        self.beta3 = decay("beta3_halflife", 2 * beta2_halflife if beta3_halflife is None else beta3_halflife)
        self.decay_rate = as_float(weight_decay)
        self.first_distance, self.factor = as_float(prodigy_start), as_float(prodigy_factor)
        self.safeguard = bool(prodigy_safeguard)
        self._estimate: Any = None

    def _get_shared_updates(self, grads: list[Variable]) -> Rule:
        dtype = max(each.dtype for each in grads)
        self._estimate = _Estimate(shared(np.zeros((), dtype), name="prodigy_distance"), tensor.scalar(dtype=dtype))
        yield from ()

    def _distance(self) -> Variable:
        distance = self._estimate.distance
        return tensor.switch(distance > 0, distance, self.first_distance).astype(distance.dtype)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        count, gain = (shared(np.zeros((), param.dtype), name=f"{param.name}_{each}") for each in ("count", "gain"))
        mean, spread, total, start = (shared_like(param, each) for each in ("mean", "spread", "total", "start"))
        d, next_d = self._distance().astype(param.dtype), self._estimate.next_distance.astype(param.dtype)
        t, origin = count + 1, tensor.switch(count > 0, start, param)
        rate = self.learning_rate * tensor.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        new_mean, new_spread = blend(mean, d * grad, self.beta1), self._spread(spread, d * grad)
        weighted = d * d / self.first_distance * grad  # The divisor cancels, and keeps float32 from underflowing.
        yield count, t
        yield start, origin
        yield mean, new_mean
        yield spread, new_spread
        yield gain, self.beta3 * gain + (rate * weighted * (origin - param)).sum(dtype=param.dtype)
        yield total, self.beta3 * total + (weighted if self.safeguard else rate * weighted)
        yield param, rate * d * (new_mean / (tensor.sqrt(new_spread) + next_d * self.epsilon) + self.decay_rate * param)
        self._estimate.gains.append(gain)
        self._estimate.sums.append(total)

    def _join(self, updates: Updates) -> Updates:
        estimate, dtype = self._estimate, self._estimate.distance.dtype
        gain = sum(updates[each] for each in estimate.gains)
        norm = sum(abs(updates[each]).sum() for each in estimate.sums)
        bound = self.factor * gain / tensor.maximum(norm, np.finfo(dtype).tiny)
        distance = tensor.maximum(self._distance(), bound).astype(dtype)
        (distance,) = follow_dtype({estimate.distance: distance}, dtype, [gain, norm], None).values()
        values = traversal.rebuild(list(updates.values()), {estimate.next_distance: distance})
        return {estimate.distance: distance, **dict(zip(updates, values))}
