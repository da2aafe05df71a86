"""Equilibrated gradient descent."""

from typing import Any

import numpy as np

from ..base import Rule
from ..symbolic.autodiff.jvp import slope_along
from ..symbolic.graph.hyperparameters import quickly_shared
from ..symbolic.graph.optimizer_state import Seed
from ..symbolic.library import Variable, shared, tensor
from ..symbolic.random import noise
from ..updates.prepared import Prepared
from ..updates.trace import Derive
from ..util import shared_like
from .rms import Averaging, blend

HV_METHODS = ("rop", "lop", "grad")


class ESGD(Averaging):
    r"""Equilibrated SGD: the gradient is divided by the size of its row of the Hessian :math:`H`.

    That size is estimated from the product of :math:`H` with a standard normal vector :math:`v`, drawn
    anew for each update over all parameters. With :math:`\langle z \rangle` a moving average,

    .. math:: \delta = a g / (\sqrt{\langle (H v)^2 \rangle} + \epsilon)

    Options: ``rms_halflife=14``, ``rms_regularizer=1e-8`` (:math:`\epsilon`). The constructor takes
    ``hv_method='rop'``, ``'lop'`` or ``'grad'``. As :math:`H` is symmetric the three name one product,
    and all take it as the gradient of :math:`g \cdot v`, which needs no R-operator.

    Reference: Y. Dauphin, H. de Vries and Y. Bengio, "Equilibrated Adaptive Learning Rates for Non-Convex
    Optimization", 2015.
    """

    def __init__(self, *args: Any, hv_method: str = "rop", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.hv_method = hv_method
        self._check_hv_method()

    def _prepare(self, **kwargs: Any) -> None:
        self._key: Any = None
        super()._prepare(**kwargs)

    def _check_hv_method(self) -> None:
        if str(self.hv_method).lower() not in HV_METHODS:
            raise ValueError(f"hv_method must be one of {HV_METHODS}, not {self.hv_method!r}")

    def _get_shared_updates(self, grads: list[Variable]) -> Rule:
        self._check_hv_method()
        seed = quickly_shared(np.array(self._draw_seed(), "uint32"), "esgd_seed", Seed)
        count = shared(np.zeros((), "uint32"), name="esgd_count")
        self._key = seed, count
        yield seed, seed.copy()  # Listed, so that a checkpoint holds it.
        yield count, count + np.uint32(1)

    def _derivation(self) -> Derive:
        key, params = self._key, self._params

        def products_and_loss(prepared: Prepared) -> list[Variable]:
            directions = [
                noise.normal(noise.derive(key, position), each.type.shape, each.dtype)
                for position, each in enumerate(prepared.gradients)
            ]
            slope = slope_along(prepared.loss, dict(zip(params, directions)), prepared.gradients)
            products = prepared.differentiate(slope, params, consider_constant=directions)
            return [*(each.astype(param.dtype) for param, each in zip(params, products)), prepared.loss]

        return products_and_loss

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        curvature = shared_like(param, "curvature")
        product = self._derived[self._params.index(param)]
        new_curvature = blend(curvature, tensor.square(product), self.ewma)
        yield curvature, new_curvature
        yield param, self.learning_rate * grad / (tensor.sqrt(new_curvature) + self.epsilon)
