"""Linear forms: expressions as sums of numbered terms, which show that two spellings are proportional."""

import math
from collections.abc import Hashable

import numpy as np

from ..graph.traversal import constant_scalar, walk
from ..library import Constant, Variable, is_float
from ..ops import passes_through, producer

Form = dict[int, float]  # The coefficient of each term.
_ONE = -1  # The number of the constant term.
_DEEPEST = 8
_LARGEST = 10**7  # Of the constants that are compared by their contents.


class LinearForms:
    """A formula that was written out twice gets one number, by value numbering."""

    def __init__(self) -> None:
        self._numbers: dict[Variable, int] = {}
        self._by_content: dict[Hashable, int] = {}

    def of(self, variable: Variable, depth: int = _DEEPEST) -> Form:
        if isinstance(number := constant_scalar(variable), (int, float)):
            return {_ONE: float(number)} if number else {}
        kind = producer(variable) if depth and is_float(variable) else None
        inputs = variable.owner.inputs if kind else []
        if kind == "Second":
            return self.of(inputs[1], depth - 1)
        if kind == "Cast" or (kind and passes_through(variable.owner)):
            return self.of(inputs[0], depth - 1)
        if kind and (terms := signed_terms(variable)):
            return _total([(sign, self.of(each, depth - 1)) for sign, each in terms])
        if kind in ("Mul", "TrueDiv") and len(inputs) == 2:
            first, second = map(constant_scalar, inputs)
            if second:
                return _total([(second if kind == "Mul" else 1 / second, self.of(inputs[0], depth - 1))])
            if first and kind == "Mul":
                return _total([(first, self.of(inputs[1], depth - 1))])
        return {self._number(variable): 1}

    def of_difference(self, first: Variable, second: Variable) -> Form:
        return _total([(1, self.of(first)), (-1, self.of(second))])

    def _number(self, variable: Variable) -> int:
        numbers, by_content = self._numbers, self._by_content
        leaves, nodes = walk([variable], numbers)
        for leaf in (each for each in leaves if each not in numbers):
            is_array = isinstance(leaf, Constant) and isinstance(leaf.data, np.ndarray) and leaf.data.size < _LARGEST
            content = (leaf.dtype, leaf.data.shape, hash(leaf.data.tobytes())) if is_array else leaf
            numbers[leaf] = by_content.setdefault(content, len(by_content))
        for node in nodes:
            for place, output in enumerate(node.outputs):
                content = node.op, place, *(numbers[each] for each in node.inputs)
                numbers[output] = by_content.setdefault(content, len(by_content))
        return numbers[variable]


def signed_terms(variable: Variable) -> list[tuple[int, Variable]]:
    """Those of a sum, a difference or a negation, and none for anything else."""
    inputs = variable.owner.inputs if variable.owner else []
    signs = {"Add": [1] * len(inputs), "Sub": [1, -1], "Neg": [-1]}
    return list(zip(signs.get(producer(variable) or "", []), inputs))


def proportion(form: Form, unit: Form) -> float | None:
    """The number by which ``unit`` is multiplied to give ``form``, if there is one."""
    if not form:
        return 0
    if form.keys() != unit.keys():
        return None
    first, *others = (form[term] / unit[term] for term in form)
    return first if math.isfinite(first) and all(math.isclose(each, first, rel_tol=1e-14) for each in others) else None


def _total(parts: list[tuple[float, Form]]) -> Form:
    total: Form = {}
    for factor, form in parts:
        for term, coefficient in form.items():
            total[term] = total.get(term, 0) + factor * coefficient
    return {term: coefficient for term, coefficient in total.items() if coefficient}
