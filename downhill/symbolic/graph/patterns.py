"""Pattern matching: recognizes small formulas in a graph."""

import operator
from collections.abc import Callable

import numpy as np

from ..library import Constant, Variable, is_float, module
from ..ops import Trait, has_trait, producer, selects, value_inputs
from .constants import is_uniform
from .memo import Memo
from .traversal import constant_scalar

_ON_NUMBERS: dict[str, Callable[..., float]] = {
    "Add": operator.add,
    "Cast": operator.pos,
    "Neg": operator.neg,
    "Sub": operator.sub,
}


def is_same(first: Variable | None, second: Variable | None) -> bool:
    """Whether they are one formula, which may have been written out twice."""
    if first is None or second is None:
        return False
    return first is second or bool(module("graph.basic").equal_computations([first], [second]))


class Equality:
    """``is_same`` for many questions about one graph, in which no pair is compared twice."""

    def __init__(self) -> None:
        self._compared = Memo().cache(self._compare)

    def __call__(self, first: Variable | None, second: Variable | None) -> bool:
        if first is second or first is None or second is None:
            return first is second and first is not None
        return self._compared(first, second)

    def _compare(self, first: Variable, second: Variable) -> bool:
        ours, theirs = first.owner, second.owner
        if ours is None or theirs is None:
            return isinstance(first, Constant) and isinstance(second, Constant) and bool(first.equals(second))
        if producer(first) != producer(second) or (first.index, ours.nin) != (second.index, theirs.nin):
            return False
        return all(map(self, ours.inputs, theirs.inputs)) and ours.op == theirs.op


def argument_of(variable: Variable | None, name: str) -> Variable | None:
    return variable.owner.inputs[0] if variable is not None and producer(variable) == name else None


def argument(variable: Variable) -> Variable:
    """That of an elementwise function, in the dtype of its result."""
    return variable.owner.inputs[0].astype(variable.dtype)


def negated(variable: Variable) -> Variable:
    inner = argument_of(variable, "Neg")
    return -variable if inner is None else inner


def number_in(variable: Variable, depth: int = 2) -> float | None:
    """A real number that is a constant, or is plain arithmetic on those, as the ``2 - 1`` in the slope of a square."""
    if variable.owner is None or producer(variable) == "DimShuffle":
        number = constant_scalar(variable)
        return float(number) if isinstance(number, (int, float)) else None
    if not depth or (function := _ON_NUMBERS.get(producer(variable) or "")) is None or variable.owner.nin > 2:
        return None
    numbers = [number_in(each, depth - 1) for each in variable.owner.inputs]
    if None in numbers or not (is_float(variable) or 0 <= function(*numbers) < 128):
        return None
    return float(np.array(function(*numbers)).astype(variable.dtype))


def is_filled_with(variable: Variable, number: int) -> bool:
    """Whether it is an array of only zeros, or of only ones."""
    while (selects(variable.owner) and not has_trait(variable.owner, Trait.CHECKS)) or producer(variable) == "Second":
        variable = value_inputs(variable.owner)[0]
    return isinstance(variable, Constant) and is_uniform(variable.data, number)


def taken_from_one(variable: Variable) -> Variable | None:
    return (
        variable.owner.inputs[1] if producer(variable) == "Sub" and number_in(variable.owner.inputs[0]) == 1 else None
    )


def squared_in(variable: Variable) -> Variable | None:
    is_square = producer(variable) == "Pow" and constant_scalar(variable.owner.inputs[1]) == 2
    is_square |= producer(variable) == "Mul" and variable.owner.nin == 2 and len(set(variable.owner.inputs)) == 1
    return variable.owner.inputs[0] if is_square else argument_of(variable, "Sqr")


def ancestors(variable: Variable, depth: int) -> set[Variable]:
    """It and the arrays that it is computed from, by so many ops besides those that only select."""
    found, stack = set(), [(variable, depth, depth + 4)]
    while stack:
        each, ops_left, steps_left = stack.pop()
        if number_in(each) is not None:
            continue
        found.add(each)
        node = each.owner
        if steps_left and (selects(node) or producer(each) == "Second"):
            stack.append((value_inputs(node)[0], ops_left, steps_left - 1))
        elif steps_left and ops_left and has_trait(node, Trait.ELEMENTWISE, Trait.SYMMETRIC):
            stack += [(operand, ops_left - 1, steps_left - 1) for operand in node.inputs]
    return found


def are_related(first: Variable, second: Variable) -> bool:
    """Whether they are short formulas with an array in common, and so may grow and shrink together."""
    return not ancestors(first, 4).isdisjoint(ancestors(second, 4))
