"""Recognizes small formulas in a graph."""

from .graphs import constant_scalar
from .library import Variable, producer


def argument_of(variable: Variable | None, name: str) -> Variable | None:
    return variable.owner.inputs[0] if variable is not None and producer(variable) == name else None


def broadcast_argument_of(variable: Variable | None, name: str) -> Variable | None:
    """The argument of an elementwise function, in the dtype of its result, which may have been given new axes."""
    if (source := argument_of(variable, "DimShuffle")) is not None and variable is not None:
        inner = broadcast_argument_of(source, name)
        return None if inner is None else inner.dimshuffle(variable.owner.op.new_order)
    inner = argument_of(variable, name)
    return None if inner is None or variable is None else inner.astype(variable.dtype)


def added_to_one(variable: Variable) -> Variable | None:
    if producer(variable) == "Add" and len(variable.owner.inputs) == 2:
        first, second = variable.owner.inputs
        return second if constant_scalar(first) == 1 else first if constant_scalar(second) == 1 else None
    return None


def taken_from_one(variable: Variable) -> Variable | None:
    first = argument_of(variable, "Sub")
    return variable.owner.inputs[1] if first is not None and constant_scalar(first) == 1 else None


def squared_in(variable: Variable) -> Variable | None:
    is_square = producer(variable) == "Pow" and constant_scalar(variable.owner.inputs[1]) == 2
    return variable.owner.inputs[0] if is_square else argument_of(variable, "Sqr")
