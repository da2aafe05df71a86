"""Reads how a loss is added up: whether it is a sum of squares, and whether it is a mean."""

import functools
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..autodiff.jvp import is_product, moved_by, pull_back
from ..graph.patterns import is_same
from ..graph.traversal import constant_scalar, walk
from ..library import Variable, is_float, tensor
from ..ops import producer

_DIVISIONS = ("TrueDiv",)
_ARRANGING = {"DimShuffle", "Identity", "Join", "JoinDims", "MakeVector", "Reshape", "SpecifyShape", "Subtensor"}
_LINEAR = {*_ARRANGING, "Add", "AdvancedSubtensor", "Cast", "Neg", "Sub", "Sum"}
_LONGEST_QUOTE = 120


class NotSquares(ValueError):
    def __str__(self) -> str:
        return f"lm needs a sum of squares for its loss, but {self.args[0]}; use algo='lbfgs'"


class Square(NamedTuple):
    """It adds ``(weight * residual**2).sum()`` to the loss. Both have one shape."""

    weight: Variable
    residual: Variable


def squares_in(loss: Variable, params: Sequence[Variable]) -> list[Square]:
    """The squares that make up ``loss``, apart from terms that the parameters do not change."""
    moved, found = moved_by(params, [loss]), []
    waiting = [(loss, tensor.constant(np.float64(1)))] if loss in moved else []
    while waiting:
        term, weight = waiting.pop()
        if (restated := _restated(term)) is not None:
            moved |= moved_by(params, [restated])
            waiting.append((restated, weight))
        elif places := _linear_in(term, moved):
            node, passed = term.owner, weight.astype(term.dtype)
            waiting += [(node.inputs[place], pull_back(node, place, passed)) for place in reversed(places)]
        else:
            factor, residual = _as_square(term, moved)
            weight = weight * factor
            for mask in _masks_of(residual, moved):
                weight = tensor.switch(mask, weight, 0)
            found.append(Square(tensor.second(term, weight), tensor.second(term, residual)))
    if not found:
        raise NotSquares("the parameters do not change it")
    return found


def _masks_of(residual: Variable, moved: set[Variable]) -> list[Variable]:
    """Where one of these is false, a factor or a choice has made the residual zero: it is no observation."""
    kind, operands = producer(residual), residual.owner.inputs if residual.owner else []
    if kind == "Mul" or kind in _DIVISIONS:
        masks = []
        for factor, sign in _factors(residual, moved | {residual}):
            if factor in moved:
                masks += _masks_of(factor, moved) if sign > 0 else []
            elif constant_scalar(factor) is None:
                masks.append(tensor.neq(factor, 0) if sign > 0 else ~tensor.isinf(factor))
        return masks
    if kind == "Switch" and operands[0] not in moved:
        condition, *branches = operands
        return [
            test(condition, 0) for test, each in zip((tensor.eq, tensor.neq), branches) if constant_scalar(each) == 0
        ]
    if kind == "Sub" and "Sub" not in map(producer, operands):
        ours, theirs = (_masks_of(each, moved) for each in operands)
        return [mask for mask in ours if any(is_same(mask, other) for other in theirs)]
    if kind in ("Cast", "Neg"):
        return _masks_of(operands[0], moved)
    if kind in ("DimShuffle", "Reshape", "Subtensor"):  # Such as a matrix of residuals that is flattened.
        source, *rest = operands
        spread = (tensor.second(source, mask) for mask in _masks_of(source, moved))
        return [
            each.dimshuffle(residual.owner.op.new_order) if kind == "DimShuffle" else residual.owner.op(each, *rest)
            for each in spread
        ]
    return []


def _unshuffled(variable: Variable) -> Variable:
    while producer(variable) == "DimShuffle":
        variable = variable.owner.inputs[0]
    return variable


def _power(variable: Variable) -> tuple[Variable, float | None]:
    """The base and the constant exponent; the variable itself and 1 if it is no power."""
    kind = producer(variable)
    if kind not in ("Pow", "Sqr", "Square", "Sqrt"):
        return variable, 1
    base, *rest = variable.owner.inputs
    return base, constant_scalar(rest[0]) if rest else 0.5 if kind == "Sqrt" else 2


def _restated(term: Variable) -> Variable | None:
    """An inner product as a sum, and the square of a norm without its root."""
    base, exponent = _power(term)
    if exponent == 2 and _power(base)[1] == 0.5:
        return _power(base)[0]
    if producer(term) == "Switch" and np.isnan(constant_scalar(term.owner.inputs[2]) or 0):
        test, value, _ = term.owner.inputs  # What stabilizing makes of the square of a root.
        if producer(test) == "GE" and test.owner.inputs[0] is value and constant_scalar(test.owner.inputs[1]) == 0:
            return value
    if producer(term) == "Abs" and _power(term.owner.inputs[0])[1] == 2:
        return term.owner.inputs[0]
    if term.owner and is_product(term.owner) and all(term.broadcastable):
        a, b = map(_unshuffled, term.owner.inputs)
        if a.ndim == b.ndim == 1:
            return (a * b).sum().dimshuffle(["x"] * term.ndim)
    return None


def _linear_in(term: Variable, moved: set[Variable]) -> list[int]:
    """The positions of the inputs that move, if the last op is linear in them."""
    if term.owner is None or not is_float(term):
        return []
    kind, places = producer(term), [place for place, each in enumerate(term.owner.inputs) if each in moved]
    is_linear = (
        kind in _LINEAR
        or (kind == "Switch" and 0 not in places)
        or (kind in _DIVISIONS and places == [0])
        or ((kind == "Mul" or is_product(term.owner)) and len(places) == 1)
    )
    return places if is_linear and all(is_float(term.owner.inputs[place]) for place in places) else []


def _factors(term: Variable, moved: Container[Variable], sign: int = 1) -> Iterator[tuple[Variable, int]]:
    """Each with 1, or with -1 if it divides."""
    kind = producer(term)
    if term in moved and (kind == "Mul" or kind in _DIVISIONS):
        for place, each in enumerate(term.owner.inputs):
            yield from _factors(each, moved, -sign if place and kind != "Mul" else sign)
    else:
        yield term, sign


def _as_square(term: Variable, moved: set[Variable]) -> tuple[Variable, Variable]:
    """A product of even powers, as a weight and a residual."""
    weight = tensor.constant(np.float64(1))
    powers: dict[Variable, float] = {}
    for factor, sign in _factors(term, moved):
        base, exponent = _power(factor)
        if factor not in moved:
            weight = weight * factor if sign > 0 else weight / factor
        elif exponent is None:
            raise NotSquares(f"its term {_quoted(term)} is no square")
        else:
            base = next((each for each in powers if is_same(each, base)), base)
            powers[base] = powers.get(base, 0) + sign * exponent
    if any(exponent % 2 for exponent in powers.values()):
        raise NotSquares(f"its term {_quoted(term)} is no square")
    bases = [each.owner.inputs[0] if producer(each) == "Abs" else each for each in powers]  # Its kink is no matter.
    roots = [base if exponent == 2 else base ** int(exponent // 2) for base, exponent in zip(bases, powers.values())]
    return weight, functools.reduce(operator.mul, roots)


def _quoted(term: Variable, depth: int = 3) -> str:
    while not term.name and producer(term) in ("DimShuffle", "SpecifyShape"):
        term = term.owner.inputs[0]
    if (number := constant_scalar(term)) is not None:
        return f"{number:g}"
    if term.name or term.owner is None or not depth:
        return repr(term.name) if term.name else "..."
    arguments = ", ".join(_quoted(each, depth - 1) for each in term.owner.inputs)
    return f"{str(producer(term)).lower()}({arguments if len(arguments) <= _LONGEST_QUOTE else '...'})"


def mean_divisor(loss: Variable, params: Sequence[Variable], inputs: Sequence[Variable]) -> Variable:
    """The count by which ``loss`` divides its sum over the data, or 1 if it is a total.

    That sum is the largest of those that read the inputs, or of all if there are no inputs.
    """
    moved, one = moved_by(params, [loss]), tensor.constant(np.float64(1))
    of_data = moved_by(inputs, [loss]) if inputs else moved
    most, divisor = 0 * one, one
    rows = [each.shape[0] for each in walk([loss])[0] if each in inputs and each.ndim]
    is_count = functools.partial(_is_count, arrays=_arrays_of_terms(loss))
    # A term, its scalar factors, whether it is summed, and the summed arrays that have been made of it.
    waiting: list[tuple[Variable, tuple[tuple[Variable, int], ...], bool, tuple[Variable, ...]]]
    waiting = [(loss, (), False, ())]
    seen = set()
    while waiting:
        term, factors, is_summed, arrays = item = waiting.pop()
        if item in seen or term.owner is None or term not in of_data:
            continue
        seen.add(item)
        kind, operands = producer(term), term.owner.inputs
        moving = [each for each in operands if each in moved]
        if kind == "Mul" or kind in _DIVISIONS:
            factors += tuple(pair for each in _factors(term, moved) if each[0] not in moved for pair in _scalars(*each))
            moving = [each for each, _ in _factors(term, moved) if each in moved]
        elif is_product(term.owner) and len(moving) == 1 and all(term.broadcastable):
            factors += tuple(pair for each in operands if each not in moved for pair in _scalars(each, 1))
        if is_summed and term.ndim:
            arrays += (term,)
            lengths = [*rows, *(length for each in arrays for length in (*each.shape, each.size))]
            count = functools.reduce(operator.mul, (_as_count(*pair, lengths, is_count) for pair in factors), one)
            divisor, most = tensor.switch(term.size >= most, count, divisor), tensor.maximum(most, term.size)
        is_sum = kind in ("Prod", "Sum") or is_product(term.owner) or _is_running_total(term)
        is_scaling = len(moving) == 1 and (kind in ("Cast", "Mul", "Neg", *_DIVISIONS))
        if all(getattr(term, "broadcastable", ())) or kind == "Sum" or kind in _ARRANGING or is_scaling:
            waiting += [(each, factors, is_summed or is_sum, arrays) for each in moving]
    return tensor.maximum(divisor, one)


def _scalars(factor: Variable, sign: int) -> Iterator[tuple[Variable, int]]:
    """The factor if it is a scalar, or else those within it, as in weights that are divided by their sum."""
    factor = _unshuffled(factor)
    if not factor.ndim:
        yield factor, sign
    elif (kind := producer(factor)) == "Mul" or kind in _DIVISIONS:
        for place, each in enumerate(factor.owner.inputs):
            yield from _scalars(each, -sign if place and kind != "Mul" else sign)


def _is_running_total(term: Variable) -> bool:
    source = term
    while producer(source) == "Subtensor":
        source = source.owner.inputs[0]
    return source.ndim > term.ndim and producer(source) in ("CumOp", "Scan")


def _as_count(
    factor: Variable, sign: int, lengths: Sequence[Variable], is_count: Callable[[Variable], bool]
) -> Variable:
    """The count by which a factor divides: lengths, sums of weights, or a number that is a length or twice one."""
    parts = [(_unshuffled(each), sign * power) for each, power in _factors(factor, _Everything())]
    parts = [(part, power) for part, power in parts if constant_scalar(part) is None]
    if parts and all(is_count(part) for part, _ in parts):
        return functools.reduce(operator.mul, (part.astype("float64") ** -power for part, power in parts))
    divisor, count = factor.astype("float64") ** -sign, tensor.constant(np.float64(1))
    for length in (each.astype("float64") for each in lengths):
        for ratio, meant in ((divisor / length, length), (divisor * length, 1 / length)):
            is_match = (abs(ratio - 1) < 1e-6) | (abs(ratio - 2) < 1e-6)
            count = tensor.switch(is_match & (length > 2), meant, count)
    return count


def _uncast(variable: Variable) -> Variable:
    while producer(variable) == "Cast":
        variable = variable.owner.inputs[0]
    return variable


def _arrays_of_terms(loss: Variable) -> set[Variable]:
    """Those that the loss reads for more than their sum or their shape, as it does weights."""
    nodes = (node for node in walk([loss])[1] if producer(node.outputs[0]) not in ("Cast", "Shape", "Shape_i", "Sum"))
    return {_uncast(each) for node in nodes for each in node.inputs}


def _is_count(variable: Variable, arrays: set[Variable]) -> bool:
    kind = producer(variable := _uncast(variable))
    if kind == "Sum" and _uncast(variable.owner.inputs[0]) in arrays:
        return True
    if kind in ("Add", "Maximum"):  # A count that is kept from zero.
        rest = [each for each in variable.owner.inputs if not 0 < (constant_scalar(each) or 0) <= 1]
        if len(rest) == 1 and _is_count(rest[0], arrays):
            return True
    leaves, nodes = walk([variable])
    data = [leaf for leaf in leaves if constant_scalar(leaf) is None]
    return bool(nodes) and variable not in moved_by(data, [variable])


class _Everything:
    def __contains__(self, item: object) -> bool:
        return True
