"""Follows a loss down through its linear operations to the squares that it adds up."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...autodiff.jvp import moved_by, pull_back
from ...graph.patterns import is_same
from ...graph.scan_parts import parts_of
from ...graph.scan_results import is_running_total, mapped_along
from ...graph.traversal import constant_scalar, rebuild, walk
from ...library import Variable, grad, is_float, sign, tensor
from ...ops import Trait, has_trait, is_linear_in, passes_through, producer, value_inputs
from ..factors import as_power, factors_of
from .masks import masks_of
from .outer_function import inner_totals
from .roles import Role, role_of
from .spellings import respelled

_LONGEST_QUOTE = 120
_ONE = tensor.constant(np.float64(1))


class NotSquares(ValueError):
    def __str__(self) -> str:
        return f"lm needs a sum of squares for its loss, but {self.args[0]}; use algo='newton'"


class Square(NamedTuple):
    """It adds ``(weight * residual**2).sum()`` to the total. Both have one shape."""

    weight: Variable
    residual: Variable
    role: Role


class Squares(NamedTuple):
    terms: list[Square]
    total: Variable  # Their sum, and what the parameters do not change. It may be the loss itself.
    slope: Variable | None  # Of the loss in the total, if it is not.


def squares_in(loss: Variable, params: Sequence[Variable], inputs: Sequence[Variable] = ()) -> Squares:
    moved, data = _moved_by(params, [loss]), moved_by(inputs, [loss])
    if loss not in moved:
        raise NotSquares("the parameters do not change it")
    for total in inner_totals(loss, moved):
        try:
            return Squares(_squares_of(total, _ONE, moved, data), total, grad(loss, total))
        except NotSquares:
            continue
    return Squares(_squares_of(loss, _ONE, moved, data), loss, None)


def _moved_by(sources: Iterable[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    """A test for a missing value does not move, even if it is made on a residual."""
    moved = set(sources)
    for node in walk(outputs, moved)[1]:
        kind = producer(node.outputs[0])
        is_test = kind == "IsNan" or kind == "IsInf" or (kind in ("EQ", "NEQ") and is_same(*node.inputs))
        if not is_test and not moved.isdisjoint(value_inputs(node)):
            moved.update(node.outputs)
    return moved


def _squares_of(term: Variable, weight: Variable, moved: set[Variable], data: set[Variable]) -> list[Square]:
    """Those in ``(weight * term).sum()``."""
    found, waiting = [], [(term, weight)]
    while waiting:
        term, weight = waiting.pop()
        node = term.owner
        if term not in moved:
            continue
        if (restated := respelled(term, moved)) is not None:
            moved, data = _moved_by(moved, [restated]), _moved_by(data, [restated])
            waiting.append((restated, weight))
        elif places := _linear_places(term, moved):
            passed = weight.astype(term.dtype)
            waiting += [(node.inputs[place], pull_back(node, place, passed)) for place in reversed(places)]
        elif producer(term) == "Scan":
            found += _squares_of_loop(term, tensor.second(term, weight), moved, data)
        else:
            found += _as_squares(term, weight, moved, data)
    return found


def _linear_places(term: Variable, moved: set[Variable]) -> list[int]:
    """The positions of the inputs that move, if the last op is linear in them."""
    if (node := term.owner) is None or not is_float(term) or len(node.outputs) > 1:
        return []
    read = value_inputs(node)
    places = [place for place, each in enumerate(node.inputs) if each in moved and each in read]
    places = [0] if passes_through(node) else places
    return places if is_linear_in(node, places) and all(is_float(node.inputs[place]) for place in places) else []


def _as_squares(term: Variable, weight: Variable, moved: set[Variable], data: set[Variable]) -> list[Square]:
    """A product with an even power in it. Its other moving factors, such as a variance, join the residual."""
    powers: dict[Variable, float] = {}
    for factor, side in factors_of(term, moved):
        if factor not in moved:
            weight = weight * factor if side > 0 else weight / factor
            continue
        base, exponent = as_power(factor)
        base = base.owner.inputs[0] if producer(base) == "Abs" and exponent % 2 == 0 else base  # Its kink is gone.
        base = next((each for each in powers if is_same(each, base)), base)
        powers[base] = powers.get(base, 0) + side * exponent
    even = {base: int(exponent // 2) for base, exponent in powers.items() if exponent % 2 == 0}
    others = [base**exponent if exponent != 1 else base for base, exponent in powers.items() if base not in even]
    squared = [base for base, half in even.items() if half > 0]
    if others and (not squared or any(_contains(other, base) for other in others for base in squared)):
        raise NotSquares(f"its term {_quoted(term)} is no square")
    residual = functools.reduce(operator.mul, [base if half == 1 else base**half for base, half in even.items()])
    if others:
        rest = functools.reduce(operator.mul, others)
        weight, residual = weight * sign(rest), residual * tensor.sqrt(abs(rest))
    moved, data = _moved_by(moved, [residual]), _moved_by(data, [residual])
    weight, pieces = tensor.second(term, weight), []
    if has_trait(node := residual.owner, Trait.JOINS) and residual.broadcastable == term.broadcastable:
        pieces = [(place, each) for place, each in enumerate(node.inputs) if each in moved]
    if len({role_of(each, moved, data) for _, each in pieces}) > 1:  # Observations that are joined with a penalty.
        passed = weight.astype(residual.dtype)
        return [_square(pull_back(node, place, passed), each, each, moved, data) for place, each in pieces]
    return [_square(weight, residual, term, moved, data)]


def _square(weight: Variable, residual: Variable, term: Variable, moved: set[Variable], data: set[Variable]) -> Square:
    for mask in masks_of(residual, moved):
        weight = tensor.switch(mask, weight, 0)
    return Square(tensor.second(term, weight), tensor.second(term, residual), role_of(residual, moved, data))


def _contains(outer: Variable, inner: Variable) -> bool:
    leaves, nodes = walk([outer])
    return inner in leaves or any(inner in node.outputs for node in nodes)


def _squares_of_loop(term: Variable, weight: Variable, moved: set[Variable], data: set[Variable]) -> list[Square]:
    """Squares that the steps of a ``scan`` give out or add to a state. Another loop gives out their residuals."""
    node = term.owner
    parts, inner_inputs = parts_of(node), list(node.op.inner_inputs)
    state = parts.tapped[term.index] if term.index < len(parts.tapped) else None
    is_sum = is_running_total(term)
    is_mapped = state is None and term.index < len(parts.tapped) + len(parts.mapped)
    if not (is_mapped or (is_sum and state is not None and state.buffer not in moved)):
        raise NotSquares("a state of its scan is no running sum of squares")
    fixed = [inner for outer, inner in (*parts.sequences, *parts.constants) if outer not in moved]
    roles: list[Role] = []

    def of_step(inputs: list[Variable], outputs: list[Variable], own_weight: Variable) -> list[Variable]:
        own, value = dict(zip(inner_inputs, inputs)), outputs[term.index]
        if state is not None:
            value = rebuild([value], {own[state.reads[0]]: own_weight.zeros_like(value.dtype)})[0]
        moving = _moved_by([each for inner, each in own.items() if inner not in fixed], [value])
        observed = _moved_by([own[inner] for outer, inner in parts.sequences if outer not in moved], [value])
        squares = _squares_of(value, own_weight, moving, observed)
        roles.extend(each.role for each in squares)
        return [array for each in squares for array in (each.weight, each.residual)]

    # What a step adds to a state is part of all its later values.
    stacked = mapped_along(node, weight[:0:-1].cumsum(axis=0)[::-1] if is_sum else weight, of_step)
    return list(map(Square, stacked[::2], stacked[1::2], roles))


def _quoted(term: Variable, depth: int = 3) -> str:
    while not term.name and has_trait(term.owner, Trait.REARRANGES):
        term = term.owner.inputs[0]
    if (number := constant_scalar(term)) is not None:
        return f"{number:g}"
    if term.name or term.owner is None or not depth:
        return repr(term.name) if term.name else "..."
    arguments = ", ".join(_quoted(each, depth - 1) for each in term.owner.inputs)
    return f"{str(producer(term)).lower()}({arguments if len(arguments) <= _LONGEST_QUOTE else '...'})"
