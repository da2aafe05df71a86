"""Algorithms that step along the gradient."""

from typing import Any

from .base import Optimizer, Rule
from .symbolic.library import Variable

__all__ = ["NAG", "SGD"]


class SGD(Optimizer):
    r"""Stochastic gradient descent.

    With learning rate :math:`a` and gradient :math:`g`, each update subtracts

    .. math:: \delta = a g

    Reference: H. Robbins and S. Monro, "A Stochastic Approximation Method", 1951.
    """

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        yield param, self.learning_rate * grad


class NAG(SGD):
    r"""Nesterov's accelerated gradient: :class:`SGD` with ``nesterov=True``.

    The parameter is kept one momentum step ahead, so that the gradient is taken where the velocity
    :math:`v` is about to lead. Without ``momentum`` :math:`m` this is plain descent.

    .. math:: v \leftarrow m v - a g, \qquad p \leftarrow p + m v - a g

    Reference: I. Sutskever, J. Martens, G. Dahl and G. Hinton, "On the Importance of Initialization and
    Momentum in Deep Learning", 2013.
    """

    def _prepare(self, **kwargs: Any) -> None:
        super()._prepare(**{**kwargs, "nesterov": True})
