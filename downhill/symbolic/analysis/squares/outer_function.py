"""Sees through a monotone function of a total, such as the root of a mean square or its logarithm."""

from ...library import Variable
from ...ops import Trait, has_trait, is_linear_in, producer, value_inputs
from ..factors import as_power


def inner_totals(loss: Variable, moved: set[Variable]) -> list[Variable]:
    """The scalars of which the loss is a monotone and nonlinear function, innermost first.

    Whether it rises or falls is left to the numbers.
    """
    totals: list[Variable] = []
    term, is_squared = loss, False
    while term.owner is not None:
        places = [place for place, each in enumerate(term.owner.inputs) if each in moved]
        if len(places) != 1 or (source := term.owner.inputs[places[0]]) not in value_inputs(term.owner):
            break
        if not all(getattr(source, "broadcastable", [False])):
            break
        base, exponent = as_power(term)
        if is_linear_in(term.owner, places):
            if is_squared and (producer(term) == "Add" or producer(term) == "Sub"):  # It may change its sign.
                return []
        elif base is not term or has_trait(term.owner, Trait.MONOTONE) or producer(term) == "TrueDiv":
            is_squared |= exponent % 2 == 0
            totals += [source] * (not source.ndim)
        else:
            break
        term = source
    return totals[::-1]
