"""Proves that a loss is a mean: that it divides its sums over the data by the data's own length."""

import functools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from ..autodiff.jvp import moved_by
from ..graph.traversal import constant_scalar, walk
from ..library import SharedVariable, Variable, tensor
from ..ops import Trait, contracts, has_trait, is_linear_in, producer, reads_only_shapes
from .factors import factors_of, is_product_or_ratio, unshuffled
from .row_terms import data_arrays, sources_in

Factors = tuple[tuple[Variable, int], ...]
_ONE = tensor.constant(np.float64(1))


def mean_divisor(loss: Variable, params: Sequence[Variable], inputs: Sequence[Variable]) -> Variable:
    """The count by which ``loss`` divides each of its sums over the data; 1 if one is a total, and NaN if they differ.

    A count is made of lengths or of a sum of weights. A plain number is none, whatever it happens to equal.
    """
    moved, is_count = moved_by(params, [loss]), functools.partial(_is_count, arrays=_arrays_of_terms(loss))
    of_data = set(sources_in(loss, data_arrays(loss, params, inputs)))
    counts = []
    for factors in dict.fromkeys(_factors_of_sums(loss, moved, of_data)):
        parts = [(unshuffled(part), sign * power) for each, sign in factors for part, power in factors_of(each)]
        powers = [part.astype("float64") ** -power for part, power in parts if is_count(part)]
        if not powers:
            return _ONE
        counts.append(tensor.maximum(functools.reduce(operator.mul, powers), _ONE))
    if not counts:
        return _ONE
    least, most = (functools.reduce(pick, counts) for pick in (tensor.minimum, tensor.maximum))
    return tensor.switch((least < 1 + 1e-9) | (most < (1 + 1e-9) * least), least, np.nan)


def _factors_of_sums(loss: Variable, moved: set[Variable], of_data: set[Variable]) -> Iterator[Factors]:
    """For each sum of data in which the loss is linear, the scalars that multiply it and do not move."""
    waiting: list[tuple[Variable, Factors, bool]] = [(loss, (), False)]
    seen = set()
    while waiting:
        term, factors, is_summed = item = waiting.pop()
        if item in seen or term not in of_data:
            continue
        seen.add(item)
        node = term.owner
        operands = [each for each in node.inputs if each in of_data] if node else []
        places = [place for place, each in enumerate(node.inputs) if each in of_data] if node else []
        is_scalar = all(getattr(term, "broadcastable", ()))
        if is_product_or_ratio(term) or (is_scalar and contracts(node)):
            pairs = list(factors_of(term)) if is_product_or_ratio(term) else [(each, 1) for each in node.inputs]
            factors += tuple(pair for each in pairs if each[0] not in moved for pair in _scalars(*each))
            operands = [each for each, sign in pairs if sign > 0 and each in of_data and (each in moved or is_scalar)]
            arrays = [each for each in operands if not all(each.broadcastable)]
            if len(arrays) > 1 or (not is_scalar and not arrays):
                yield factors
            else:
                waiting += [(each, factors, is_summed or contracts(node)) for each in arrays or operands]
        elif node and is_linear_in(node, places) and (is_scalar or not has_trait(node, Trait.ELEMENTWISE)):
            is_sum = producer(term) == "Sum" or producer(term) == "CumOp"
            if contracts(node) and is_summed:
                yield factors
            else:
                waiting += [(each, factors, is_summed or is_sum) for each in operands]
        elif producer(term) == "Neg" or producer(term) == "Cast":
            waiting.append((operands[0], factors, is_summed))
        elif (is_summed and not is_scalar) or producer(term) == "Scan":
            yield factors


def _scalars(factor: Variable, sign: int) -> Iterator[tuple[Variable, int]]:
    """The factor if it is a scalar, or else those within it, as in weights that are divided by their sum."""
    factor = unshuffled(factor)
    if not factor.ndim:
        yield factor, sign
    elif is_product_or_ratio(factor):
        for each, power in factors_of(factor, {factor}):
            yield from _scalars(each, sign * power)


def _uncast(variable: Variable) -> Variable:
    while producer(variable) == "Cast":
        variable = variable.owner.inputs[0]
    return variable


def _arrays_of_terms(loss: Variable) -> set[Variable]:
    """Those that the loss reads for more than their sum or their shape, as it does weights."""
    nodes = (node for node in walk([loss])[1] if not reads_only_shapes(node))
    read = (node for node in nodes if producer(node.outputs[0]) != "Cast" and producer(node.outputs[0]) != "Sum")
    return {_uncast(each) for node in read for each in node.inputs}


def _is_count(variable: Variable, arrays: set[Variable]) -> bool:
    kind = producer(variable := _uncast(variable))
    if kind == "Sum" and _uncast(variable.owner.inputs[0]) in arrays:
        return True
    if kind == "Add" or kind == "Maximum":  # A count that is kept from zero.
        rest = [each for each in variable.owner.inputs if not 0 < (constant_scalar(each) or 0) <= 1]
        if len(rest) == 1 and _is_count(rest[0], arrays):
            return True
    leaves, nodes = walk([variable])
    values = [leaf for leaf in leaves if isinstance(leaf, SharedVariable) or constant_scalar(leaf) is None]
    return any(map(reads_only_shapes, nodes)) and variable not in moved_by(values, [variable])
