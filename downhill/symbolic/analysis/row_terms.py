"""Shares a loss out among the rows of its data. The gradient of a row's term is its score, in a statistician's words.

The loss is some function of its outermost sums over rows. A row's term is what it adds to each of them, times the
slope of the loss in that sum. So ``n * log(s) + (r**2).sum() / (2 * s**2)`` has the scores of its usual spelling, but
for a constant.
"""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..autodiff.jvp import moved_by, pull_back
from ..graph.constants import is_dense_or_sparse
from ..graph.scan_results import is_running_total
from ..graph.traversal import rebuild, remake, walk
from ..library import Apply, Constant, SharedVariable, Variable, grad, is_sparse, tensor
from ..ops import Trait, axes_of, contracts, has_trait, is_linear_in, producer, value_inputs
from .factors import spelled_out
from .row_order import Flow, RowAxis, follow_rows
from .shapes import KnownShape, Unknown

_FEW_TOTALS = 20  # Rows for each total of which the loss is a nonlinear function. With fewer, they act together.


class NoRows(Exception):
    """Its text says why the loss is no function of sums over one set of rows."""


class RowTerms(NamedTuple):
    values: Variable  # One for each row.
    held_rows: int | None  # Their number, if the loss holds its data.
    is_ordered: bool  # Whether a term may read other rows too, as in a time series.
    is_aligned: bool  # Whether each term is known to be that of the row in its place.
    has_other_terms: bool  # Whether the parameters also act outside those sums, as in a prior.
    has_several_sets: bool = False  # Inputs of different lengths, of which one may be a grid and no sample.


def held_arrays(loss: Variable, params: Sequence[Variable]) -> dict[Variable, Any]:
    """The arrays in the loss that may be data, with their values."""
    leaves = (leaf for leaf in walk([loss])[0] if isinstance(leaf, (Constant, SharedVariable)) and leaf not in params)
    values = {leaf: leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True) for leaf in leaves}
    arrays = {leaf: value for leaf, value in values.items() if is_dense_or_sparse(value) and value.size > 1}
    return {leaf: value for leaf, value in arrays.items() if value.min() != value.max()} or arrays


def data_arrays(loss: Variable, params: Sequence[Variable], inputs: Sequence[Variable]) -> list[Variable]:
    return list(inputs) or list(held_arrays(loss, params))


def sources_in(loss: Variable, leaves: Sequence[Variable]) -> dict[Variable, frozenset[Variable]]:
    """For each variable whose elements come from some of these leaves, those leaves."""
    found = {leaf: frozenset([leaf]) for leaf in leaves}
    for node in walk([loss])[1]:
        is_reshaped = has_trait(node, Trait.RESHAPES) or producer(node.outputs[0]) == "Alloc"
        read = node.inputs[:1] if is_reshaped else value_inputs(node)
        if sources := frozenset().union(*(found.get(each, ()) for each in read)):
            found |= dict.fromkeys(node.outputs, sources)
    return found


def row_terms(
    loss: Variable, params: Sequence[Variable], shapes: Mapping[Variable, KnownShape], axes: Sequence[int]
) -> RowTerms:
    """``shapes`` are those of the inputs, whose rows lie along ``axes``. Without any, the loss holds its data."""
    (loss,) = rebuild([loss], {}, spelled_out)
    held = held_arrays(loss, params)
    sets: dict[int, dict[Variable, int]] = {}
    for each, axis in zip(shapes, axes):
        if shapes[each]:
            sets.setdefault(shapes[each][axis], {})[each] = axis

    def over(rows: int, given: dict[Variable, int]) -> RowTerms:
        own = {leaf: value.shape.index(rows) for leaf, value in held.items() if rows in value.shape}
        known = {**{leaf: held[leaf].shape for leaf in own}, **shapes}
        along = own | given
        flow = follow_rows({each: known[each] for each in along}, list(along.values()), shapes).follow([loss])
        count = next((each.shape[axis] for each, axis in given.items()), rows)
        return _Sharing(loss, params, flow, held, list(given), count).terms()

    if len(sets) > 1:
        values, _, are_ordered, _, _, _ = zip(*(over(*each) for each in sets.items()))
        return RowTerms(tensor.concatenate(values), None, any(are_ordered), False, True, True)
    if sets:
        return over(*sets.popitem())
    reasons = []
    for rows in sorted({length for value in held.values() for length in value.shape}, reverse=True):
        try:
            return over(rows, {})
        except NoRows as reason:
            reasons.append(reason)
    raise reasons[0] if reasons else NoRows("it has no data")


class _Total(NamedTuple):
    """A sum over rows, which is linear in the ``place``-th input of its node."""

    value: Variable
    place: int


class _Sharing:
    def __init__(
        self,
        loss: Variable,
        params: Sequence[Variable],
        flow: Flow,
        held: dict[Variable, Any],
        inputs: list[Variable],
        count: Any,
    ) -> None:
        self._loss, self._params, self._flow, self._held, self._inputs = loss, params, flow, held, inputs
        self._sources = sources_in(loss, [*inputs, *held])
        self._longest = tensor.constant(np.int64(1))  # The most terms in one sum.
        self._count = count  # Of the rows, as the graph knows it.
        self._is_ordered, self._is_aligned, self._most_terms = False, True, 0

    def terms(self) -> RowTerms:
        totals = self._of_one_data_set(list(self._outermost_totals()))
        stand_ins = {each.value: tensor.TensorType("float64", each.value.type.shape)() for each in totals}
        (outer,) = rebuild([self._loss], stand_ins, stop=stand_ins)
        slopes = grad(outer, list(stand_ins.values()), disconnected_inputs="ignore")
        for (total, stand_in), slope in zip(stand_ins.items(), slopes):
            is_large = (
                total.ndim and math.prod(self._shape(total) or (self._flow.rows,)) > self._flow.rows / _FEW_TOTALS
            )
            if is_large and slope in moved_by([stand_in], [slope]):
                raise NoRows("it joins its rows in groups")
        slopes = rebuild(slopes, {new: old.astype("float64") for old, new in stand_ins.items()})
        values = functools.reduce(operator.add, map(self._shares, totals, slopes))
        if self._is_ordered and self._most_terms < self._flow.rows / 2:
            raise NoRows("it has far fewer terms than rows")
        has_other_terms = not set(self._params).isdisjoint(self._additive_leaves(stand_ins))
        values = values[-self._longest :] if self._is_ordered and not self._is_aligned else values
        rows = None if self._inputs else self._flow.rows
        return RowTerms(values, rows, self._is_ordered, self._is_aligned, has_other_terms)

    def _additive_leaves(self, totals: Mapping[Variable, Variable]) -> Iterator[Variable]:
        """Those of the terms of the loss in which there is no sum over rows."""
        waiting = [self._loss]
        while waiting:
            leaves, _ = walk([term := waiting.pop()], totals)
            if not any(leaf in totals for leaf in leaves):
                yield from leaves
            elif term not in totals and is_linear_in(term.owner, range(len(term.owner.inputs))):
                waiting += term.owner.inputs
            elif term not in totals:
                waiting += [
                    each for each in term.owner.inputs if any(leaf in totals for leaf in walk([each], totals)[0])
                ]

    # Finding the sums.

    def _row_axis(self, array: Variable) -> int | None:
        flow = self._flow
        if array not in self._sources or not getattr(array, "ndim", 0):
            return None
        if isinstance(labels := flow.state(array), str):  # No labels describe it, so its longest axis counts.
            try:
                shape = flow.lengths.shape(array)
            except Unknown:
                return 0
            found = [axis for axis, length in enumerate(shape) if length == max(shape) > 1]
        else:
            found = [axis for axis, label in enumerate(labels) if isinstance(label, RowAxis)]
        if len(found) > 1:
            raise NoRows("it has a term for each pair of rows")
        return found[0] if found else None

    def _outermost_totals(self) -> Iterator[_Total]:
        waiting, seen = [self._loss], set()
        while waiting:
            if (term := waiting.pop()) in seen or term not in self._sources:
                continue
            seen.add(term)
            if (node := term.owner) is None:
                if not self._inputs:
                    raise NoRows("its sums run over several lengths")
                continue
            read = [each for each in value_inputs(node) if each in self._sources]
            places = [
                place for place, each in enumerate(node.inputs) if each in read and self._row_axis(each) is not None
            ]
            if not places:
                waiting += read
            elif is_linear_in(node, places[:1]) or producer(term) == "Prod":
                places.sort(key=lambda place: is_sparse(node.inputs[place]))
                yield _Total(term, places[0])
            else:
                raise NoRows(f"it is no sum over its rows, but their {str(producer(term)).lower()}")

    def _of_one_data_set(self, totals: list[_Total]) -> list[_Total]:
        """Sums that share no array are over different things, even if their lengths happen to agree."""
        alike = {leaf: self._first_like(leaf) for leaf in self._held} | dict.fromkeys(self._inputs)
        arrays = {total: {alike[leaf] for leaf in self._sources[total.value]} for total in totals}
        reached = {None} if self._inputs or not totals else set(arrays[totals[0]])
        while more := [each for each in arrays.values() if each & reached and not each <= reached]:
            reached = reached.union(*more)
        kept = [total for total in totals if arrays[total] & reached]
        if not kept or (len(kept) < len(totals) and not self._inputs):
            raise NoRows("its sums run over several sets of values" if kept else "it has no sum over rows")
        return kept

    def _first_like(self, leaf: Variable) -> Variable:
        """An array that is used twice is two constants."""
        value = self._held[leaf]
        dense = (pair for pair in self._held.items() if not (is_sparse(leaf) or is_sparse(pair[0])))
        return next((other for other, theirs in dense if np.array_equal(value, theirs, equal_nan=True)), leaf)

    # Sharing them out.

    def _shares(self, total: _Total, slope: Variable) -> Variable:
        array = total.value.owner.inputs[total.place]
        if is_sparse(array):
            raise NoRows("it sums a sparse matrix over its rows")
        if producer(total.value) == "Prod":
            weight = _transposed(array.sum(axes_of(total.value.owner)).owner, 0, slope * total.value)
            return self._by_row(array, weight * tensor.log(abs(array)))
        weight = _transposed(total.value.owner, total.place, slope)
        if not (producer(total.value) == "Sum" or producer(total.value) == "Mean" or contracts(total.value.owner)):
            array, weight = self._increments(array, weight)
        return self._by_row(array, tensor.switch(tensor.eq(weight, 0), 0, weight * array))

    def _increments(self, array: Variable, weight: Variable) -> tuple[Variable, Variable]:
        """What is picked from a running total is a sum of its steps. Anything else is itself the term of its row."""
        while has_trait(array.owner, Trait.SELECTS):
            array, weight = array.owner.inputs[0], _transposed(array.owner, 0, weight)
        if producer(array) == "CumOp" and is_linear_in(array.owner, [0]):
            return array.owner.inputs[0], _transposed(array.owner, 0, weight)
        if producer(array) != "Scan":
            return array, weight
        if not is_running_total(array):
            raise NoRows("it is no sum over its rows, but the end of a scan")
        self._flow.follow([steps := array[1:] - array[:-1]])
        self._sources[steps] = self._sources[array]
        return steps, weight[:0:-1].cumsum(axis=0)[::-1]

    def _by_row(self, array: Variable, shares: Variable) -> Variable:
        """Add up ``shares``, which has the shape of ``array``, for each row of the data."""
        if (axis := self._row_axis(array)) is None:
            raise NoRows("its sums run over several lengths")
        self._require_longest(array, axis)
        vector = shares.sum([other for other in range(array.ndim) if other != axis]) if array.ndim > 1 else shares
        if isinstance(labels := self._flow.state(array), str):
            return self._by_place(array, axis, vector)
        label: Any = labels[axis]
        self._most_terms, self._longest = self._flow.rows, self._count
        if label.kind is None:
            is_merged = label.before * label.after > 1
            return vector.reshape((label.before, -1, label.after)).sum(axis=(0, 2)) if is_merged else vector
        # Some of the rows, or several sets of them. Go back to where they were picked or joined.
        while same := [each for each in array.owner.inputs if self._has_label(each, label)]:
            array = same[0]
        node, axis = array.owner, self._flow[array].index(label)
        places = [place for place, each in enumerate(node.inputs) if self._row_axis(each) is not None]
        places = [place for place in places if is_linear_in(node, [place])]
        if not places or any(is_sparse(node.inputs[place]) for place in places):
            raise NoRows("its rows cannot be followed through its indices")
        spread = vector.dimshuffle([0 if each == axis else "x" for each in range(array.ndim)])
        spread = tensor.second(array, spread * (array.shape[axis] / tensor.maximum(array.size, 1)))
        return functools.reduce(
            operator.add, (self._by_row(node.inputs[place], _transposed(node, place, spread)) for place in places)
        )

    def _has_label(self, array: Variable, label: RowAxis) -> bool:
        return not isinstance(labels := self._flow.state(array), str) and label in labels

    def _require_longest(self, array: Variable, axis: int) -> None:
        """Of data that the loss holds, only the longest axis is taken for the rows."""
        if not self._inputs and array.ndim > 1 and (shape := self._shape(array)):
            if shape.count(shape[axis]) > 1:
                raise NoRows("it has a term for each pair of rows")
            if max(shape) > shape[axis]:
                raise NoRows("its sums run over several lengths")

    def _shape(self, array: Variable) -> KnownShape | None:
        try:
            return self._flow.lengths.shape(array)
        except Unknown:
            return None

    def _by_place(self, array: Variable, axis: int, vector: Variable) -> Variable:
        """A series with lags has no terms for its first rows."""
        length = shape[axis] if (shape := self._shape(array)) else None
        if length is not None and length > self._flow.rows:
            raise NoRows("it has more terms than rows")
        self._most_terms = max(self._most_terms, length or self._flow.rows)
        self._longest = tensor.maximum(self._longest, vector.shape[0])
        self._is_ordered, self._is_aligned = True, self._is_aligned and length == self._flow.rows
        return tensor.concatenate([tensor.zeros((self._count - vector.shape[0],), vector.dtype), vector])


def _transposed(node: Apply, place: int, weight: Variable) -> Variable:
    """``pull_back`` for an op that may work on integers."""
    inputs = [each.astype("float64") if number == place else each for number, each in enumerate(node.inputs)]
    if producer(node.outputs[0]) == "Sum":
        output = inputs[0].sum(axes_of(node))
    else:
        (output,) = remake(node, inputs) if inputs[place] is not node.inputs[place] else node.outputs
    return pull_back(output.owner, place, tensor.second(output, weight.astype(output.dtype)))
