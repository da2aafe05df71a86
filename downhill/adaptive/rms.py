"""Algorithms that divide the gradient by a root mean square."""

from typing import Any

from ..base import Optimizer, Rule
from ..symbolic.library import Variable, tensor
from ..updates.options import check_range
from ..util import as_float, shared_like


def decay(name: str, halflife: Any) -> Variable:
    """The weight per update that halves a value's share of a moving average in ``halflife`` updates."""
    check_range(name, halflife, 0)
    is_zero = isinstance(halflife, (int, float)) and halflife == 0
    return as_float(0 if is_zero else 2 ** (-1 / halflife))


def blend(average: Variable, value: Variable, weight: Variable) -> Variable:
    return weight * average + (1 - weight) * value


class Regularized(Optimizer, name=None):
    """An algorithm that keeps its divisor away from zero with ``epsilon``."""

    def _prepare(self, *, rms_regularizer: float = 1e-8, **kwargs: Any) -> None:
        check_range("rms_regularizer", rms_regularizer, 0)
        self.epsilon = as_float(rms_regularizer)
        super()._prepare(**kwargs)


class Averaging(Regularized, name=None):
    """An algorithm whose moving averages have the weight ``ewma``."""

    def _prepare(self, *, rms_halflife: float = 14, **kwargs: Any) -> None:
        self.ewma = decay("rms_halflife", rms_halflife)
        super()._prepare(**kwargs)


class ADAGRAD(Regularized):
    r"""Adaptive gradient: weights that have seen large gradients take smaller steps, for good.

    .. math:: \delta = a g / \sqrt{\textstyle\sum g^2 + \epsilon}

    Options: ``rms_regularizer=1e-8`` (:math:`\epsilon`).

    Reference: J. Duchi, E. Hazan and Y. Singer, "Adaptive Subgradient Methods for Online Learning and
    Stochastic Optimization", 2011.
    """

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        total = shared_like(param, "squares")
        new_total = total + grad * grad
        yield total, new_total
        yield param, self.learning_rate * grad / tensor.sqrt(new_total + self.epsilon)


class RMSProp(Averaging):
    r"""RMSProp, centred: the gradient is divided by its recent standard deviation.

    With :math:`\langle z \rangle` a moving average that starts at zero,

    .. math:: \delta = a g / \sqrt{\max(\langle g^2 \rangle - \langle g \rangle^2, 0) + \epsilon}

    Options: ``rms_halflife=14`` (in updates), ``rms_regularizer=1e-8`` (:math:`\epsilon`).

    Reference: A. Graves, "Generating Sequences With Recurrent Neural Networks", 2013.
    """

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        mean, square = shared_like(param, "mean"), shared_like(param, "square")
        new_mean, new_square = blend(mean, grad, self.ewma), blend(square, grad * grad, self.ewma)
        # Rounding makes the difference negative once the gradient is steady.
        variance = tensor.maximum(new_square - new_mean * new_mean, 0)
        yield mean, new_mean
        yield square, new_square
        yield param, self.learning_rate * grad / tensor.sqrt(variance + self.epsilon)


class ADADELTA(Averaging):
    r"""ADADELTA: recent steps take the place of the learning rate.

    With :math:`\langle z \rangle` a moving average, and that of :math:`\delta^2` from before this update,

    .. math:: \delta = g \sqrt{\langle \delta^2 \rangle + \epsilon} / \sqrt{\langle g^2 \rangle + \epsilon}

    Options: ``rms_halflife=14`` (in updates), ``rms_regularizer=1e-8`` (:math:`\epsilon`).

    Reference: M. Zeiler, "ADADELTA: An Adaptive Learning Rate Method", 2012.
    """

    _advice = "try a lower rms_regularizer, which sets the first steps, or bounds"

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        square, moved = shared_like(param, "square"), shared_like(param, "moved")
        new_square = blend(square, grad * grad, self.ewma)
        delta = grad * tensor.sqrt((moved + self.epsilon) / (new_square + self.epsilon))
        yield square, new_square
        yield moved, blend(moved, delta * delta, self.ewma)
        yield param, delta
