"""Resilient backpropagation and its four variants."""

from typing import Any, ClassVar

import numpy as np

from ..base import Optimizer, Rule
from ..symbolic.graph.hyperparameters import number
from ..symbolic.graph.optimizer_state import StepLimit, StepSize
from ..symbolic.library import Variable, shared, sign, tensor
from ..updates.options import check_range
from ..updates.transforms import unless_blocked
from ..util import as_float, shared_like


class RProp(Optimizer):
    r"""Resilient backpropagation: one step size per weight, and only the sign of the gradient.

    Let :math:`s` be the sign of the gradient :math:`g` times the sign of the stored gradient. The step
    :math:`\Delta` grows while the sign holds and shrinks when it flips:

    .. math::

        \Delta \leftarrow \operatorname{clip}\left(\Delta \cdot
        \begin{cases} \eta^+ & s > 0 \\ \eta^- & s < 0 \\ 1 & s = 0 \end{cases},
        \ \Delta_\min,\ \Delta_\max\right)

    Where :math:`s \ge 0`, the update subtracts :math:`\operatorname{sign}(g) \Delta` and stores :math:`g`.
    Where :math:`s < 0`, this class rests and stores 0. That is iRprop-, with constants gentle enough for
    mini-batches; the four subclasses are the published variants with the published constants.

    Options: ``learning_rate=1e-4`` (the first step; may be an array), ``rprop_increase=1.01``
    (:math:`\eta^+`), ``rprop_decrease=0.99`` (:math:`\eta^-`), ``rprop_min_step=0``, ``rprop_max_step=100``.

    References: M. Riedmiller and H. Braun, "A Direct Adaptive Method for Faster Backpropagation Learning:
    The RPROP Algorithm", 1993. C. Igel and M. Hüsken, "Improving the Rprop Learning Algorithm", 2000.
    """

    _advice = "try bounds, a lower rprop_max_step, or a lower learning_rate, which is the first step"

    def _prepare(
        self,
        *,
        rprop_increase: float = 1.01,
        rprop_decrease: float = 0.99,
        rprop_min_step: float = 0,
        rprop_max_step: float = 100,
        **kwargs: Any,
    ) -> None:
        if callable(kwargs.get("learning_rate")):
            raise ValueError(
                "RProp uses learning_rate only as its first step, so a schedule has no effect; pass a number"
            )
        check_range("rprop_increase", rprop_increase, 1)
        check_range("rprop_decrease", rprop_decrease, 0, 1)
        check_range("rprop_min_step", rprop_min_step, 0)
        check_range("rprop_max_step", rprop_max_step, 0)
        self.step_increase = as_float(rprop_increase)
        self.step_decrease = as_float(rprop_decrease)
        self.min_step = as_float(rprop_min_step)
        self.max_step = as_float(rprop_max_step)
        super()._prepare(**kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        step = StepSize.like(param, "step", self.learning_rate)
        step.param = param
        stored = shared_like(param, "sign")
        if bounds := self._bound_settings.bounds.get(param):  # Or the step would grow while a weight rests on one.
            grad = unless_blocked(grad, param, *bounds)
        # Signs are compared, not gradients: the product of two small gradients underflows.
        direction = sign(grad)
        agreement = direction * stored
        flipped = agreement < 0
        factor = tensor.switch(flipped, self.step_decrease, tensor.switch(agreement > 0, self.step_increase, 1))
        new_step = tensor.minimum(tensor.maximum(step * factor, self.min_step), self.max_step)
        remembered = self._remember(direction, flipped)
        yield step, new_step
        yield stored, remembered
        yield from self._move(param, remembered * new_step, flipped)

    def _remember(self, direction: Variable, flipped: Variable) -> Variable:
        return tensor.switch(flipped, 0, direction)

    def _move(self, param: Variable, delta: Variable, flipped: Variable) -> Rule:
        yield param, delta


class IRPropMinus(RProp, name="irprop-"):
    """iRprop-: a weight whose gradient changed sign rests for one update.

    Like the other three variants it trains on the whole data set as one batch, with ``learning_rate=0.1``,
    ``rprop_increase=1.2``, ``rprop_decrease=0.5``, ``rprop_min_step=1e-6`` and ``rprop_max_step=50``.
    """

    _default_batch_size = 0
    _published: ClassVar[dict[str, float]] = {
        "learning_rate": 0.1,
        "rprop_increase": 1.2,
        "rprop_decrease": 0.5,
        "rprop_min_step": 1e-6,
        "rprop_max_step": 50,
    }

    def _prepare(self, **kwargs: Any) -> None:
        super()._prepare(**{**self._published, **kwargs})
        # The published limits suit weights near one. They go when the steps are fitted to the weights.
        if "rprop_min_step" not in kwargs:
            self.min_step = _liftable(self.min_step, 0)
        if "rprop_max_step" not in kwargs:
            self.max_step = _liftable(self.max_step, np.inf)


def _liftable(limit: Variable, after_restart: float) -> Variable:
    limit = number(limit.exact, limit.dtype, StepLimit)
    limit.after_restart = after_restart
    return limit


class RPropMinus(IRPropMinus, name="rprop-"):
    """Rprop-: a weight whose gradient changed sign follows the new sign with its shrunken step."""

    def _remember(self, direction: Variable, flipped: Variable) -> Variable:
        return direction


class RPropPlus(IRPropMinus, name="rprop+"):
    """Rprop+: a weight whose gradient changed sign takes back its last move."""

    def _move(self, param: Variable, delta: Variable, flipped: Variable) -> Rule:
        last_delta = shared_like(param, "delta")
        delta = tensor.switch(flipped, -last_delta, delta)
        yield last_delta, delta
        yield param, delta


class IRPropPlus(RPropPlus, name="irprop+"):
    """iRprop+: a weight whose gradient changed sign takes back its last move if the loss rose."""

    def _move(self, param: Variable, delta: Variable, flipped: Variable) -> Rule:
        last_loss = shared(np.array(np.inf, dtype=self._loss.dtype), name=f"{param.name}_loss")
        yield last_loss, self._loss
        yield from super()._move(param, delta, flipped & (self._loss > last_loss))
