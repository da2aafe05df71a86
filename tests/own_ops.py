"""Ops as a user writes them, for which the native engine has no rule."""

import numpy as np

from downhill.symbolic import tensor as T
from downhill.symbolic.library import IS_BEFORE_3, module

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

    if IS_BEFORE_3:
        L_op = pullback


class Pointwise(Blind):
    if IS_BEFORE_3:

        def infer_shape(self, fgraph, node, shapes):
            return shapes
    else:

        def infer_shape(self, node, shapes):
            return shapes


class Twice(module("link.c.op").COp):
    """It has C code alone."""

    __props__, make_node, types = (), Blind.make_node, ()

    def perform(self, *args):
        raise NotImplementedError

    def c_code_cache_version(self):
        return (1,)

    def c_code(self, node, name, inputs, outputs, sub):
        (x,), (y,) = inputs, outputs
        return f"Py_XDECREF({y}); {y} = (PyArrayObject*)PyNumber_Add((PyObject*){x}, (PyObject*){x});"


def sine(kind=Pointwise, function=np.sin):
    return kind(lambda x: np.asarray(function(x)), slope=T.cos)
