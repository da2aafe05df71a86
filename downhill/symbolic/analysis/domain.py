"""Domain analysis: whether one ordinary step of the parameters can make a loss NaN or infinite."""

from collections.abc import Iterable, Sequence

from ..graph.traversal import constant_scalar, walk
from ..library import Apply, Variable, is_float
from ..ops import Trait, has_trait, is_linear_in, kind_of, producer, selects, value_inputs
from .factors import as_power, is_product_or_ratio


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


def kept_from_zero(outputs: Sequence[Variable]) -> set[Variable]:
    """The leaves whose elements cannot change sign, as they are factors in a divisor, a logarithm or a root."""
    pending = [each for node in walk(outputs)[1] for each in _singular_at_zero(node)]
    seen: set[tuple[Variable, bool]] = set()
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        variable, is_pole = pair
        base, exponent = as_power(variable)
        if is_product_or_ratio(variable):
            pending += [(each, is_pole) for each in variable.owner.inputs]
        elif base is not variable and exponent and (is_pole or exponent % 2):  # The root of a square is only a kink.
            pending.append((base, is_pole))
        elif selects(variable.owner) or producer(variable) == "Cast":
            pending.append((variable.owner.inputs[0], is_pole))
    return {variable for variable, _ in seen if variable.owner is None}


def _singular_at_zero(node: Apply) -> list[tuple[Variable, bool]]:
    """Its inputs that are, and whether it is infinite there."""
    base, exponent = as_power(node.outputs[0])
    if has_trait(node, Trait.POLE_AT_ZERO):
        return [(node.inputs[-1], True)]
    return [(base, exponent < 0)] if exponent < 0 or exponent % 1 else []
