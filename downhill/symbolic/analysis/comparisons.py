"""Conditions as the comparisons that they join."""

from collections.abc import Iterator
from typing import NamedTuple

from ..library import Variable
from ..ops import Trait, has_trait, operands, producer, rearranges

_ORDERS = {"LT": 1, "LE": 1, "GT": -1, "GE": -1}  # Of the inputs, to have the smaller first.
_JOINED = {"AND": True, "All": True, "Mul": True, "OR": False, "Any": False}  # The value that all parts must share.


class Comparison(NamedTuple):
    """Strict or not. It holds where its ``gap`` is zero, or for an inequality also below."""

    smaller: Variable
    larger: Variable
    is_equality: bool = False

    @property
    def gap(self) -> Variable:
        return self.smaller - self.larger


def as_inequality(condition: Variable) -> Comparison | None:
    order = _ORDERS.get(producer(condition) or "")
    return Comparison(*condition.owner.inputs[::order]) if order else None


def comparisons_in(condition: Variable, is_true: bool = True) -> Iterator[Comparison | None]:
    """All that must hold for each element of ``condition`` to be true, or false. None stands for any other part."""
    kind, node = producer(condition), condition.owner
    if inequality := as_inequality(condition):
        yield inequality if is_true else Comparison(inequality.larger, inequality.smaller)
    elif kind == ("EQ" if is_true else "NEQ"):
        yield Comparison(node.inputs[0], node.inputs[1], is_equality=True)
    elif kind == "Invert" and condition.dtype == "bool":
        yield from comparisons_in(node.inputs[0], not is_true)
    elif _JOINED.get(kind or "") == is_true or has_trait(node, Trait.JOINS):
        for each in operands(node):
            yield from comparisons_in(each, is_true)
    elif kind == "Cast" or rearranges(node):
        yield from comparisons_in(node.inputs[0], is_true)
    else:
        yield None
