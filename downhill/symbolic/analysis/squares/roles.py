"""Tells what a square stands for, on which it depends whether the classical standard errors hold."""

from enum import Enum, auto

from ...graph.traversal import walk
from ...library import Variable
from ...ops import Trait, has_trait, is_linear_in, producer, value_inputs
from ..factors import factors_of, is_product_or_ratio


class Role(Enum):
    OBSERVATION = auto()  # A difference between a model and data.
    PENALTY = auto()  # It holds no data.
    RESHAPED = auto()  # A nonlinear function of a difference, such as a hinge. Its slope has noise of its own.


def role_of(residual: Variable, moved: set[Variable], data: set[Variable]) -> Role:
    """``data`` is what depends on the inputs."""
    roles, waiting, seen = set(), [residual], set()
    while waiting:
        term = waiting.pop()
        if term in seen or (node := term.owner) is None:
            continue
        seen.add(term)
        places = [place for place, each in enumerate(node.inputs) if each in moved and each in value_inputs(node)]
        if producer(term) == "Add" or producer(term) == "Sub" or producer(term) == "Log":
            roles.add(Role.OBSERVATION if term in data or _has_an_offset(term, moved) else Role.PENALTY)
        elif is_linear_in(node, places):
            waiting += [node.inputs[place] for place in places]
        elif is_product_or_ratio(term):
            roles.add(_role_of_product(term, moved, data))
        else:
            roles.add(Role.RESHAPED if has_trait(node, Trait.ELEMENTWISE) else Role.OBSERVATION)
    return Role.RESHAPED if Role.RESHAPED in roles else Role.OBSERVATION if Role.OBSERVATION in roles else Role.PENALTY


def _role_of_product(term: Variable, moved: set[Variable], data: set[Variable]) -> Role:
    """That of a difference among its factors, if the others only scale it."""
    factors = [(each, sign) for each, sign in factors_of(term, moved) if each in moved]
    roles = {Role.RESHAPED}
    for place, (factor, sign) in enumerate(factors):
        others = [each for each, _ in factors[:place] + factors[place + 1 :]]
        if sign > 0 and (role := role_of(factor, moved, data)) is not Role.RESHAPED:
            if factor.owner is not None and (factor in others or factor.owner in walk(others)[1]):
                return Role.RESHAPED
            roles.add(role)
    return min(roles, key=lambda role: role.value)


def _has_an_offset(term: Variable, moved: set[Variable]) -> bool:
    """Whether an array that does not move is among what is added up, or divided under a logarithm."""
    waiting, is_ratio = [term], producer(term) == "Log"
    if is_ratio:
        waiting = [each for each, _ in factors_of(term.owner.inputs[0], moved)]
    while waiting:
        if (each := waiting.pop()) not in moved:
            if not all(each.broadcastable):
                return True
        elif not is_ratio and (producer(each) == "Add" or producer(each) == "Sub" or producer(each) == "Neg"):
            waiting += each.owner.inputs
    return False
