"""Ratio estimators: scalars that divide by a total over the data, as ``(m * e).sum() / m.sum()`` does.

The mean of such a ratio over batches is not its value on all the rows, and a batch can make it 0 / 0. So it is restated
as a formula of statistics that do pool.
"""

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from ...helpers.locks import cached_property
from ..graph.traversal import constant_scalar, free_inputs, rebuild, walk
from ..library import Apply, Constant, Variable, is_float, is_sparse, tensor
from ..ops import (
    Trait,
    contracts,
    has_trait,
    is_linear_in,
    kind_of,
    producer,
    reads_only_shapes,
    reapplied,
    value_inputs,
)


class Statistic(Enum):
    """How the values that a scalar has for each batch make its value for all of them."""

    MEAN = auto()  # Weighted by rows.
    TOTAL = auto()
    MAXIMUM = auto()
    MINIMUM = auto()


_EXTREMES = {
    "Max": Statistic.MAXIMUM,
    "MaxAndArgmax": Statistic.MAXIMUM,
    "Any": Statistic.MAXIMUM,
    "Min": Statistic.MINIMUM,
    "All": Statistic.MINIMUM,
}


class Formula:
    """A scalar as arithmetic in NumPy on its ``parts``, each a statistic or another formula."""

    def __init__(self, result: Variable, parts: Mapping[Variable, "Statistic | Formula"]) -> None:
        self.parts, self._result = parts, result
        leaves, nodes = walk([result], parts)
        self._constants = {leaf: np.float64(leaf.data) for leaf in leaves if leaf not in parts}
        self._steps = [(_numpy_form(node), node.inputs, node.outputs[0]) for node in nodes]

    def __call__(self, values: Mapping[Variable, Any]) -> Any:
        known = {**self._constants, **values}
        for function, inputs, output in self._steps:
            known[output] = function(*map(known.get, inputs))  # type: ignore[misc]
        return known[self._result]

    @cached_property
    def is_intensive(self) -> bool:
        """Whether it tends to a limit as the data grows, as a ratio of two totals does and a total does not."""
        scales, values = np.array([2.0**60, 2.0**120]), {}
        for place, (variable, part) in enumerate(self.parts.items()):
            values[variable] = np.sqrt(place + 2) * (scales if part is Statistic.TOTAL else np.ones(2))
        with np.errstate(all="ignore"):
            far, farther = self(values)
            return bool(abs(far - farther) <= 1e-6 * abs(far))


def _numpy_form(node: Apply | None) -> Callable[..., Any] | None:
    """Of an op from scalars to a scalar."""
    if node is None or len(node.outputs) != 1 or any(getattr(each, "ndim", 1) for each in node.inputs + node.outputs):
        return None
    name, result = producer(node.outputs[0]), node.outputs[0]
    if has_trait(node, Trait.IDENTITY):
        return lambda first, *rest: first
    if name == "Cast" and (is_float(result) or not (is_float(node.inputs[0]) or result.dtype == "bool")):
        return np.float64
    if name == "IfElse":
        return np.where
    spelling = getattr(getattr(node.op, "scalar_op", None), "nfunc_spec", None)
    function = spelling and getattr(np, spelling[0], None)
    if not function or not isinstance(function, np.ufunc):
        return function or (np.clip if name == "Clip" else None)
    if all(each.dtype == "bool" for each in node.inputs):  # A statistic arrives as a float.
        return lambda *args: function(*(np.asarray(each, "bool") for each in args))
    return function if len(node.inputs) == function.nin else lambda *args: functools.reduce(function, args)


def _unbroadcast(variable: Variable) -> Variable:
    while variable.ndim and producer(variable) == "DimShuffle":
        variable = variable.owner.inputs[0]
    return variable


def _divisor_of(node: Apply) -> Variable | None:
    name = producer(node.outputs[0])
    if name == "TrueDiv":
        return _unbroadcast(node.inputs[1])
    is_inverse = name == "Reciprocal" or (name == "Pow" and (constant_scalar(node.inputs[1]) or 0) < 0)
    return _unbroadcast(node.inputs[0]) if is_inverse else None


def _is_length(variable: Variable) -> bool:
    while variable.owner and not reads_only_shapes(variable.owner):
        if not (has_trait(variable.owner, Trait.SELECTS, Trait.REDUCES) or producer(variable) == "Cast"):
            return False
        variable = variable.owner.inputs[0]
    return variable.owner is not None


class Ratios:
    """What some scalars divide by. Their inputs take the data."""

    def __init__(self, scalars: Sequence[Variable], params: Collection[Variable]) -> None:
        inputs = free_inputs(walk(scalars)[0])
        self._from_data, self._from_values = set(inputs), set(inputs)  # The second leaves out the shapes of batches.
        self._selections: set[Variable] = set()  # Their shapes depend on values.
        self._from_params = set(params)  # By way of floats.
        self._known: set[Variable] = set()
        self._follow(scalars)

    def _follow(self, results: Sequence[Variable]) -> None:
        for node in walk(results, self._known)[1]:
            self._known.update(node.outputs)
            if not self._from_params.isdisjoint(value_inputs(node)):
                self._from_params.update(filter(is_float, node.outputs))
            if self._from_data.isdisjoint(node.inputs):
                continue
            self._from_data.update(node.outputs)
            shaping = node.inputs[:1] if has_trait(node, Trait.SCATTERS) else node.inputs
            is_selection = not self._selections.isdisjoint(shaping) or self._selects_by_values(node)
            if is_selection or not self._from_values.isdisjoint(value_inputs(node)):
                self._from_values.update(node.outputs)
            if is_selection and not reads_only_shapes(node):
                self._selections.update(each for each in node.outputs if getattr(each, "ndim", 0))

    def _selects_by_values(self, node: Apply) -> bool:
        if has_trait(node, Trait.INDEXES):
            return any(each in self._from_values and getattr(each, "dtype", "") == "bool" for each in node.inputs[1:])
        return kind_of(node.op) == "Nonzero" and node.inputs[0] in self._from_values

    def _total_divisor_of(self, node: Apply) -> Variable | None:
        divisor = _divisor_of(node)
        if divisor is None or divisor.ndim or divisor not in self._from_values:
            return None
        parts = self._statistics_in(divisor) or {}
        has_total = any(kind is Statistic.TOTAL and each in self._from_values for each, kind in parts.items())
        return divisor if has_total else None

    def counts_behind(self, scalar: Variable) -> list[Variable]:
        """The divisors that make it NaN or infinite for a batch that selects nothing, as no choice guards them."""
        guarded = _Where(lambda each: not is_float(each) or producer(each) in ("Switch", "IfElse"))
        divisors = dict.fromkeys(map(self._total_divisor_of, walk([scalar], guarded)[1]))
        return [each for each in divisors if each is not None and each not in self._from_params]

    def formula_for(self, scalar: Variable) -> Formula | None:
        """A sum whose terms are means, and ratios of totals; or None if it has no such ratio."""
        if not any(self._total_divisor_of(node) is not None for node in walk([scalar])[1]):
            return None
        scalar = self._with_factors_outside(scalar)
        self._follow([scalar])
        with_ratio: set[Variable] = set()
        for node in self._arithmetic_of(scalar)[1]:
            if self._total_divisor_of(node) is not None or not with_ratio.isdisjoint(node.inputs):
                with_ratio.add(node.outputs[0])
        terms: dict[Variable, Statistic | Formula] = {}
        waiting, seen = [scalar], set()
        while waiting:
            if (term := waiting.pop()) in seen or isinstance(term, Constant):
                continue
            seen.add(term)
            if term not in with_ratio:
                terms[term] = Statistic.MEAN
            elif is_linear_in(term.owner, [i for i, each in enumerate(term.owner.inputs) if each in self._from_data]):
                waiting += term.owner.inputs
            else:
                parts = self._statistics_in(term)
                terms[term] = Statistic.MEAN if parts is None else Formula(term, parts)
        return Formula(scalar, terms) if any(isinstance(each, Formula) for each in terms.values()) else None

    def _arithmetic_of(self, scalar: Variable) -> tuple[list[Variable], list[Apply]]:
        """The last operations, on scalars from the data, and what they start from."""
        return walk([scalar], _Where(lambda each: each not in self._from_data or not _numpy_form(each.owner)))

    def _statistics_in(self, scalar: Variable) -> dict[Variable, Statistic] | None:
        """None if it reads something that cannot be pooled, such as a median."""
        leaves = [each for each in self._arithmetic_of(scalar)[0] if not isinstance(each, Constant)]
        parts = {each: kind for each in leaves if (kind := self._statistic_of(each))}
        return parts if len(parts) == len(leaves) else None

    def _statistic_of(self, scalar: Variable) -> Statistic | None:
        if scalar not in self._from_data:
            return Statistic.MEAN
        if _is_length(scalar):
            return Statistic.TOTAL
        while has_trait(scalar.owner, Trait.REARRANGES):
            scalar = scalar.owner.inputs[0]
        name = producer(scalar)
        if contracts(scalar.owner) or (has_trait(scalar.owner, Trait.REDUCES) and is_linear_in(scalar.owner, [0])):
            return Statistic.MEAN if name == "Mean" else Statistic.TOTAL
        return _EXTREMES.get(name or "") if scalar.index == 0 else None

    def _with_factors_outside(self, scalar: Variable) -> Variable:
        """``(e * (m / m.sum())).sum()`` as ``(e * m).sum() * (1 / m.sum())``, and a stack's sum as a plain one."""
        scaled: dict[Variable, tuple[Variable, Variable]] = {}  # An array, as another times a scalar.
        new: dict[Variable, Variable] = {}
        one = tensor.constant(np.ones((), "float32"))
        for node in walk([scalar])[1]:
            if (result := node.outputs[0]) not in self._from_data or len(node.outputs) > 1 or is_sparse(result):
                continue
            first = node.inputs[0]
            if producer(result) == "Sum" and producer(first) == "MakeVector":
                new[result] = functools.reduce(operator.add, first.owner.inputs).astype(result.dtype)
            elif producer(result) == "DimShuffle" and result.ndim and not first.ndim:
                scaled[result] = reapplied(result, one), first
            elif (pair := _scaled_result(node, scaled)) is not None:
                if result.ndim:
                    scaled[result] = pair
                else:
                    new[result] = operator.mul(*pair).astype(result.dtype)
        while (rebuilt := rebuild([scalar], new, stop=new)[0]) is not scalar:  # Replacements read what is replaced.
            scalar = rebuilt
        return scalar


def _scaled_result(
    node: Apply, scaled: Mapping[Variable, tuple[Variable, Variable]]
) -> tuple[Variable, Variable] | None:
    places = [place for place, each in enumerate(node.inputs) if each in scaled]
    result = node.outputs[0]
    if not places or not is_float(result):
        return None
    factors = [scaled[each][1] for each in node.inputs if each in scaled]
    arrays = [scaled[each][0] if each in scaled else each for each in node.inputs]
    if producer(result) == "TrueDiv":
        factors[-1] = 1.0 / factors[-1].astype("float64") if 1 in places else factors[-1]
    elif has_trait(node, Trait.MULTILINEAR) or contracts(node):
        pass
    elif places == [0] and is_linear_in(node, places) and (len(arrays) == 1 or has_trait(node, Trait.SELECTS)):
        return reapplied(result, arrays[0]), factors[0]
    else:
        return None
    return node.op(*arrays).astype(result.dtype), functools.reduce(operator.mul, factors)


class _Where:
    """The variables that pass a test, as a container."""

    def __init__(self, test: Callable[[Variable], bool]) -> None:
        self._test = test

    def __contains__(self, variable: object) -> bool:
        return self._test(variable)
