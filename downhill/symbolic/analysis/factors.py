"""Takes products, powers and ops that hold a graph apart."""

from collections.abc import Container, Iterator

from ..graph.inner_graphs import has_own_gradient, inlined
from ..graph.traversal import constant_scalar
from ..library import Variable
from ..ops import kind_of, producer


def spelled_out(variable: Variable) -> Variable:
    """The result of an op such as ``einsum`` by the ops inside it, or else the variable itself."""
    node = variable.owner
    is_plain = node is not None and kind_of(node.op) == "OpFromGraph" and not has_own_gradient(node.op)
    return inlined(node, node.inputs)[variable.index] if is_plain else variable


def unshuffled(variable: Variable) -> Variable:
    while producer(variable) == "DimShuffle":
        variable = variable.owner.inputs[0]
    return variable


def is_product_or_ratio(variable: Variable) -> bool:
    return producer(variable) == "Mul" or producer(variable) == "TrueDiv"


def factors_of(
    term: Variable, opened: Container[Variable] | None = None, sign: int = 1
) -> Iterator[tuple[Variable, int]]:
    """Each with 1, or with -1 if it divides. Only the products in ``opened`` are taken apart, if it is given."""
    if is_product_or_ratio(term) and (opened is None or term in opened):
        for place, each in enumerate(term.owner.inputs):
            yield from factors_of(each, opened, -sign if place and producer(term) == "TrueDiv" else sign)
    else:
        yield term, sign


def as_power(variable: Variable) -> tuple[Variable, float]:
    """The base and the constant exponent; or the variable itself and 1."""
    kind = producer(variable) or ""
    if kind == "Pow":
        exponent = constant_scalar(variable.owner.inputs[1])
    else:
        exponent = {"Sqr": 2, "Sqrt": 0.5, "Reciprocal": -1}.get(kind)
    return (variable, 1) if exponent is None else (variable.owner.inputs[0], exponent)
