"""Domain analysis: whether one ordinary step of the parameters can make a loss NaN or infinite."""

from collections.abc import Iterable, Sequence

from ..graph.traversal import constant_scalar, walk
from ..library import Apply, Variable, is_float
from ..ops import Trait, has_trait, is_linear_in, kind_of, producer, value_inputs


def has_bounded_domain(outputs: Sequence[Variable], params: Iterable[Variable]) -> bool:
    """Whether the parameters reach a logarithm, a divisor, an exponential, a check or the like.

    Any other loss fails only by overflow, long after it has left everything worth keeping.
    """
    moving = set(params)
    for node in walk(outputs)[1]:
        if moving.isdisjoint(value_inputs(node)):
            continue
        if not _is_always_finite(node, [place for place, each in enumerate(node.inputs) if each in moving]):
            return True
        moving.update(node.outputs)
    return False


def _is_always_finite(node: Apply, moving: Sequence[int]) -> bool:
    result = node.outputs[0]
    if kind_of(node.op) == "CheckAndRaise":
        return moving == [0]
    if has_trait(node, Trait.FINITE, Trait.SELECTS, Trait.SCATTERS, Trait.REDUCES, Trait.ALONG_AXES, Trait.PER_ITEM):
        return True
    if hasattr(node.op, "inner_outputs"):
        return not has_bounded_domain(node.op.inner_outputs, node.op.inner_inputs)
    if producer(result) == "Pow":
        exponent = constant_scalar(node.inputs[1])
        return exponent is not None and exponent >= 0 and exponent % 1 == 0
    is_discrete = not any(map(is_float, node.outputs)) and has_trait(node, Trait.ELEMENTWISE)
    return is_discrete or all(is_linear_in(node, [place]) or not is_float(node.inputs[place]) for place in moving)
