"""Writes each spelling of a kink with ``abs``, ``maximum`` or ``minimum``: ``r * (tau - (r < 0))``, for one."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..graph.patterns import squared_in
from ..graph.traversal import constant_scalar, rebuild
from ..library import Variable, is_float, tensor
from ..ops import axes_of, axis_of, op_name, operands, producer, value_inputs
from .comparisons import Comparison, as_inequality
from .factors import as_power
from .linear_forms import Form, LinearForms, proportion, signed_terms

_DEEPEST = 5

Factors = list[Any]  # Numbers and variables.
Slope = list[Factors]  # A sum of products. It is built only when the whole formula has proved to be a kink.


def with_plain_kinks(outputs: Sequence[Variable], params: Sequence[Variable], forms: LinearForms) -> list[Variable]:
    moving = set(params)

    def improve(variable: Variable) -> Variable:
        if moving.isdisjoint(value_inputs(variable.owner)):
            return variable
        plain = _plain_form(variable, moving, forms) if is_float(variable) else None
        if plain is not None and plain.broadcastable == variable.broadcastable:
            variable = plain.astype(variable.dtype)
        moving.add(variable)
        return variable

    return rebuild(outputs, {}, improve)


def extreme_sign(variable: Variable) -> int:
    """1 for the largest element along some axes, -1 for the smallest, and else 0."""
    sign = {"Max": 1, "MaxAndArgmax": 1, "Min": -1}.get(producer(variable) or "", 0)
    return sign if sign and not variable.index else 0


def _plain_form(variable: Variable, moving: set[Variable], forms: LinearForms) -> Variable | None:
    kind, inputs = producer(variable), variable.owner.inputs
    if kind == "Clip":
        value, low, high = inputs
        raised = value if constant_scalar(low) == -np.inf else tensor.maximum(value, low)
        return raised if constant_scalar(high) == np.inf else raised - tensor.maximum(value - high, 0)
    if (sign := extreme_sign(variable)) and producer(stacked := inputs[0]) == "Join":
        axis, pair = axis_of(stacked.owner), operands(stacked.owner)
        if axes_of(variable.owner) == (axis,) and [each.broadcastable[axis] for each in pair] == [True, True]:
            kept = [each for each in range(stacked.ndim) if each != axis]
            return (tensor.maximum if sign > 0 else tensor.minimum)(*pair).dimshuffle(kept)
    if kind in ("Pow", "Sqrt"):
        base, exponent = as_power(variable)
        if exponent == 0.5 and (squared := squared_in(base)) is not None:
            return abs(squared)
        return base if exponent == 1 and base is not variable else None
    if kind not in ("Mul", "Switch"):
        return None
    steps = dict(_steps_in(inputs[:1] if kind == "Switch" else inputs, moving, _DEEPEST))
    if not steps:
        return None
    first = next(iter(steps.values()))
    gap = _Gap(forms, forms.of_difference(first.larger, first.smaller), steps)
    is_choice = kind == "Switch" and as_inequality(inputs[0])
    if is_choice and (jump := proportion(forms.of_difference(inputs[1], inputs[2]), gap.form)):
        return (tensor.maximum if jump > 0 else tensor.minimum)(inputs[1], inputs[2])
    if (above := gap.slope(variable, 1)) is None or (below := gap.slope(variable, -1)) is None:
        return None
    rise, slope = first.larger - first.smaller, gap.built(below, -1)
    ramp = (gap.built(above, 1) - slope) * tensor.maximum(rise, np.zeros((), rise.dtype))
    return ramp + slope * rise if below else ramp


def _steps_in(inputs: Sequence[Variable], moving: set[Variable], depth: int) -> Iterator[tuple[Variable, Comparison]]:
    """The inequalities and signs close behind ``inputs``, each with the comparison under which it is one."""
    for each in inputs:
        if each not in moving or each.owner is None or op_name(each.owner.op) != "Elemwise":
            continue
        if producer(each) == "Sign":
            yield each, Comparison(tensor.constant(np.int8(0)), each.owner.inputs[0])
        elif inequality := as_inequality(each):
            yield each, inequality
        elif depth:
            yield from _steps_in(each.owner.inputs, moving, depth - 1)


class _Gap:
    """The quantity at whose zero some steps are, and formulas that are proportional to it on either side."""

    def __init__(self, forms: LinearForms, form: Form, steps: dict[Variable, Comparison]) -> None:
        self._forms, self.form = forms, form
        found = {step: proportion(forms.of_difference(each.larger, each.smaller), form) for step, each in steps.items()}
        self._directions = {step: factor for step, factor in found.items() if factor}

    def slope(self, variable: Variable, side: int, depth: int = _DEEPEST) -> Slope | None:
        if (factor := self._factor(variable)) is not None:
            return [[factor]] if factor else []
        if not depth or variable.owner is None:
            return None
        kind, inputs = producer(variable), variable.owner.inputs
        of_input = functools.partial(self.slope, side=side, depth=depth - 1)
        if kind == "Abs" and (factor := self._factor(inputs[0])):
            return [[abs(factor) * side]]
        if kind == "Maximum" and None not in (factors := [self._factor(each) for each in inputs]):
            return [[side * max(side * each for each in factors if each is not None)]]
        if kind == "Switch" and as_inequality(inputs[0]) and inputs[0] in self._directions:
            return of_input(inputs[1 if self._directions[inputs[0]] * side > 0 else 2])
        if (terms := signed_terms(variable)) and None not in (slopes := [of_input(each) for each in inputs]):
            return [[sign, *product] for (sign, _), slope in zip(terms, slopes) for product in slope or ()]
        if kind == "TrueDiv" and (slope := of_input(inputs[0])) is not None:
            return [[*product, 1 / inputs[1]] for product in slope]
        for place in range(len(inputs) if kind == "Mul" else 0):
            if (slope := of_input(inputs[place])) is not None:
                return [[*product, *inputs[:place], *inputs[place + 1 :]] for product in slope]
        return None

    def built(self, slope: Slope, side: int) -> Variable:
        """With the values that the steps have on that side."""
        one = tensor.constant(np.float64(1))
        total = sum((functools.reduce(operator.mul, product, one) for product in slope), 0 * one)
        values = {}
        for step, direction in self._directions.items():
            value = 1 if direction * side > 0 else -1 if producer(step) == "Sign" else 0
            values[step] = tensor.constant(np.full((1,) * step.ndim, value, step.dtype))
        return rebuild([total], values, stop=values)[0]

    def _factor(self, variable: Variable) -> float | None:
        return proportion(self._forms.of(variable), self.form)
