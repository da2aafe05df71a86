"""Ops as a user writes them, for which the native engine has no rule."""

import numpy as np

from downhill.symbolic import NAME
from downhill.symbolic import tensor as T
from downhill.symbolic.library import module

Op, Apply = module("graph.op").Op, module("graph.basic").Apply


class Blind(Op):
    """A function of one array, which does not tell the shapes of its results."""

    def __init__(self, function, *types, slope=None):
        self.function, self.types, self.slope = function, types, slope

    def make_node(self, x):
        return Apply(self, [x], [kind() for kind in self.types or [x.type]])

    def perform(self, node, inputs, outputs):
        results = self.function(*inputs)
        for output, result in zip(outputs, results if len(outputs) > 1 else [results]):
            output[0] = result

    def pullback(self, inputs, outputs, gradients):
        return [gradients[0] * self.slope(inputs[0])]

    if NAME == "aesara":
        L_op = pullback


class Pointwise(Blind):
    if NAME == "aesara":

        def infer_shape(self, fgraph, node, shapes):
            return shapes
    else:

        def infer_shape(self, node, shapes):
            return shapes


def sine(kind=Pointwise, function=np.sin):
    return kind(lambda x: np.asarray(function(x)), slope=T.cos)
