"""Schedule-free AdamW: averaging in place of both momentum and a decaying rate."""

from typing import Any

import numpy as np

from ..base import Rule
from ..symbolic.graph.optimizer_state import Average
from ..symbolic.library import Variable, shared, tensor
from ..updates.options import check_range
from ..util import as_float, shared_like
from .adam import Adam


class ScheduleFree(Adam, name="schedule_free"):
    r"""Schedule-free AdamW: :math:`z` takes the steps, and their average :math:`x` is the result.

    The gradient is taken between the two, at :math:`y`. With :math:`v` as in :class:`Adam`, and a weight
    :math:`w` that is the highest rate so far to the power :math:`r`:

    .. math::

        z &\leftarrow z - a \left(\frac{g}{\sqrt{v / (1 - \beta_2^t)} + \epsilon} + \lambda y\right) \\
        x &\leftarrow (1 - c) x + c z, \qquad c = w / \textstyle\sum w \\
        y &\leftarrow \beta_1 x + (1 - \beta_1) z

    During a run the parameters hold :math:`y`. It is :math:`x` that is validated, and that the run ends with. The
    rate needs no decay, but gains from ``schedules.warmup``.

    Options: ``learning_rate=0.0025``, ``beta1_halflife=7``, ``beta2_halflife=693``, ``rms_regularizer=1e-8``,
    ``weight_decay=0`` (:math:`\lambda`), ``schedule_free_power=2`` (:math:`r`).

    Reference: A. Defazio et al., "The Road Less Scheduled", 2024, Algorithm 1.
    """

    def _prepare(
        self,
        *,
        learning_rate: Any = 0.0025,
        beta2_halflife: float = 693,
        weight_decay: float = 0,
        schedule_free_power: float = 2,
        **kwargs: Any,
    ) -> None:
        check_range("weight_decay", weight_decay, 0)
        check_range("schedule_free_power", schedule_free_power, 0)
        if kwargs.get("beta1_halflife") == 0:
            raise ValueError("schedule_free needs a positive beta1_halflife; for a plain average, use average=True")
        self.decay_rate, self.power = as_float(weight_decay), as_float(schedule_free_power)
        super()._prepare(learning_rate=learning_rate, beta2_halflife=beta2_halflife, **kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        count, peak, total = (
            shared(np.zeros((), param.dtype), name=f"{param.name}_{each}") for each in ("count", "peak", "weight")
        )
        spread, stepped, average = shared_like(param, "spread"), shared_like(param, "z"), Average.of(param)
        t, new_spread = count + 1, self._spread(spread, grad)
        new_peak = tensor.maximum(peak, self.learning_rate.max() if self.learning_rate.ndim else self.learning_rate)
        weight = new_peak**self.power
        share = tensor.switch(weight > 0, weight / (total + weight), 0)
        z = tensor.switch(count > 0, stepped, param)
        x = z + (param - z) / self.beta1  # From y, so that it follows bounds and whatever else has moved y.
        z = z - self._scale(self.learning_rate * grad, new_spread, t) - self.learning_rate * self.decay_rate * param
        x = x + share * (z - x)
        yield count, t
        yield peak, new_peak
        yield total, total + weight
        yield spread, new_spread
        yield stepped, z
        yield average, x
        yield param, param - (z + self.beta1 * (x - z))
