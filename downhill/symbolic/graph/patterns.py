"""Recognizes small formulas in a graph."""

from collections.abc import Callable

from ..library import Constant, Variable, module
from ..ops import Trait, has_trait, producer, rearranges, value_inputs
from .constants import is_all_ones
from .traversal import constant_scalar

_DEEPEST_FACTOR = 3


def is_same(first: Variable | None, second: Variable | None) -> bool:
    """Whether they are one formula, which may have been written out twice."""
    if first is None or second is None:
        return False
    return first is second or bool(module("graph.basic").equal_computations([first], [second]))


def factor_of(
    product: Variable, is_wanted: Callable[[Variable], bool], depth: int = _DEEPEST_FACTOR
) -> tuple[Variable, list[Variable]] | None:
    """A wanted factor of ``product``, which may be all of it, and the other factors."""
    if is_wanted(product):
        return product, []
    factors = product.owner.inputs if depth and producer(product) == "Mul" else []
    for place, factor in enumerate(factors):
        if factor.dtype == product.dtype and (found := factor_of(factor, is_wanted, depth - 1)):
            return found[0], [*found[1], *factors[:place], *factors[place + 1 :]]
    return None


def argument_of(variable: Variable | None, name: str) -> Variable | None:
    return variable.owner.inputs[0] if variable is not None and producer(variable) == name else None


def broadcast_argument_of(variable: Variable | None, name: str) -> Variable | None:
    """The argument of an elementwise function, in the dtype of its result, which may have been given new axes."""
    if (source := argument_of(variable, "DimShuffle")) is not None and variable is not None:
        inner = broadcast_argument_of(source, name)
        return None if inner is None else inner.dimshuffle(variable.owner.op.new_order)
    inner = argument_of(variable, name)
    return None if inner is None or variable is None else inner.astype(variable.dtype)


def _is_one(term: Variable, other: Variable) -> bool:
    """The number, or an array of ones that adds nothing to the shape of the ``other`` term."""
    if constant_scalar(term) == 1:
        return True
    if any(theirs and not ours for ours, theirs in zip(term.broadcastable, other.broadcastable)):
        return False
    while (rearranges(term.owner) and not has_trait(term.owner, Trait.CHECKS)) or producer(term) in ("Alloc", "Second"):
        term = value_inputs(term.owner)[0]
    return isinstance(term, Constant) and is_all_ones(term.data)


def added_to_one(variable: Variable) -> Variable | None:
    if producer(variable) == "Add" and len(variable.owner.inputs) == 2:
        first, second = variable.owner.inputs
        return second if _is_one(first, second) else first if _is_one(second, first) else None
    return None


def taken_from_one(variable: Variable) -> Variable | None:
    return variable.owner.inputs[1] if producer(variable) == "Sub" and _is_one(*variable.owner.inputs) else None


def squared_in(variable: Variable) -> Variable | None:
    is_square = producer(variable) == "Pow" and constant_scalar(variable.owner.inputs[1]) == 2
    return variable.owner.inputs[0] if is_square else argument_of(variable, "Sqr")
