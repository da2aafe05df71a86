"""Finds the residuals that a mask has made zero. They are no observations."""

from ...graph.patterns import is_same
from ...graph.traversal import constant_scalar
from ...library import Variable, tensor
from ...ops import producer, reapplied, selects
from ..factors import factors_of, is_product_or_ratio


def masks_of(residual: Variable, moved: set[Variable]) -> list[Variable]:
    """Where one of these is false, a factor or a choice has made the residual zero."""
    kind, operands = producer(residual), residual.owner.inputs if residual.owner else []
    if is_product_or_ratio(residual):
        masks = []
        for factor, sign in factors_of(residual, moved | {residual}):
            if factor in moved:
                masks += masks_of(factor, moved) if sign > 0 else []
            elif constant_scalar(factor) is None:
                masks.append(tensor.neq(factor, 0) if sign > 0 else ~tensor.isinf(factor))
        return masks
    if kind == "Switch" and operands[0] not in moved:
        condition, *branches = operands
        tests = zip((tensor.eq, tensor.neq), branches)
        return [test(condition, 0) for test, each in tests if constant_scalar(each) == 0]
    if kind == "Sub" and "Sub" not in map(producer, operands):
        ours, theirs = (masks_of(each, moved) for each in operands)
        return [mask for mask in ours if any(is_same(mask, other) for other in theirs)]
    if kind == "Cast" or kind == "Neg":
        return masks_of(operands[0], moved)
    if selects(residual.owner):  # Such as a matrix of residuals that is flattened.
        return [reapplied(residual, tensor.second(operands[0], mask)) for mask in masks_of(operands[0], moved)]
    return []
