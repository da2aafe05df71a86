"""Identities and inlining: ops whose value is one of their inputs, or that hold a graph."""

import operator

import numpy as np

from ...symbolic.library import Apply
from ...symbolic.ops import Trait, names_with, op_name
from ...symbolic.rewrite.convolution import FORMS
from .lowering import RULES, Array, Lowered, Lowering, rule

UNCHANGED = names_with(Trait.IDENTITY, but=[Trait.CHECKS])


@rule(*UNCHANGED, "xtensor.TensorFromXTensor")
def _unchanged(low: Lowering, node: Apply, x: Array) -> Lowered:
    return x


@rule("OpFromGraph")
def _inline(low: Lowering, node: Apply, *args: Array) -> Lowered:
    if (name := op_name(node.op)) in FORMS:
        return RULES[name](low, node, *args)
    return low.inner(node.op.inner_inputs, args).graph(node.op.inner_outputs)


@rule("CheckAndRaise")
def _check(low: Lowering, node: Apply, x: Array, *conditions: Array) -> Lowered:
    for condition, variable in zip(conditions, node.inputs[1:]):
        # One that fails on the shapes alone is compiled too, and fails when it runs.
        if not (isinstance(condition, np.ndarray) and low.build.sizes.holds(operator.ne, low.dim(condition), 0)):
            holds = low.build.cast(low.tensor(condition, variable), "bool")
            low.build.check(holds, node.op.exc_type, node.op.msg)
    return x
