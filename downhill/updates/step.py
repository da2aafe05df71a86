"""The step: what an engine computes for one batch."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..symbolic.graph import traversal
from ..symbolic.graph.constants import digest_of, is_dense_or_sparse
from ..symbolic.library import IS_AESARA, Constant, SharedVariable, Variable, tensor, undeprecated
from ..symbolic.rewrite.library_rewrites import quick_building
from ..symbolic.rewrite.workarounds import opened

HEALTHY = 1.0


class Step:
    """Inputs, scalar outputs and updates.

    The last output is the health: ``HEALTHY``, or minus the position of the first of the ``watched``
    values that is not finite. An engine stops at an update that is not healthy: it reports the outputs, and
    leaves every shared variable as it was before that update.

    ``model_values`` are what the user wrote or the library derived, which an engine may simplify. What
    is built on them is an update rule, and the native engine keeps that exactly as it was written.

    ``results`` are further outputs of any shape, which only a call of an ``Executable`` returns.
    """

    rounds_factors = False

    def __init__(
        self,
        inputs: Sequence[Variable],
        monitors: Sequence[Variable],
        updates: Mapping[Variable, Variable],
        watched: Sequence[Variable],
        model_values: Sequence[Variable],
        results: Sequence[Variable] = (),
    ) -> None:
        self.inputs = list(inputs)
        self.outputs = [*monitors, _health(watched)]
        self.updates = dict(updates)
        self.watched = list(watched)
        self.model_values = list(model_values)
        self.results = list(results)
        self._leaves, self.nodes = traversal.walk(self._roots())
        self.shared = [leaf for leaf in self._leaves if isinstance(leaf, SharedVariable)]

    def _roots(self) -> list[Variable]:
        return [*self.outputs, *self.results, *self.model_values, *self.watched, *self.updates.values(), *self.updates]

    @property
    def constants(self) -> list[Variable]:
        return [*(leaf for leaf in self._leaves if isinstance(leaf, Constant)), *traversal.inner_constants(self.nodes)]

    @property
    def signature(self) -> Hashable:
        """Equal for steps that differ only in the values of their shared variables."""
        numbers = {variable: i for i, variable in enumerate(dict.fromkeys([*self.inputs, *self._leaves]))}
        parts: list[Hashable] = [len(self.inputs), *(_describe_leaf(leaf) for leaf in numbers)]
        for node in self.nodes:
            parts.append((node.op, *(numbers[each] for each in node.inputs)))
            for output in node.outputs:
                numbers[output] = len(numbers)
        parts += map(_describe_leaf, traversal.inner_constants(self.nodes))
        counts = len(self.outputs), len(self.results), len(self.updates)
        return (self.rounds_factors, *parts, *counts, *(numbers[each] for each in self._roots()))

    def in_bfloat16(self) -> "Step":
        """The matrix products of ``float32`` in its model's values round their factors. Those of a rule do not."""
        other = copy.copy(self)
        other.rounds_factors = True
        return other

    def without_values(self) -> "Step":
        """The same step over empty shared variables, so that what is compiled from it holds no model.

        Its constants are copies, since the libraries' own are the user's arrays, which may be refilled.
        """
        empty = {}
        for variable in self.shared:
            empty[variable] = variable.clone()
            empty[variable].container = copy.copy(variable.container)
            empty[variable].container.storage = [None]
            if variable.default_update is not None:  # All updates are among the step's.
                undeprecated(setattr)(empty[variable], "default_update", None)
        copies = {
            leaf: type(leaf)(leaf.type, leaf.data.copy(), leaf.name)
            for leaf in self._leaves
            if isinstance(leaf, Constant) and is_dense_or_sparse(leaf.data)
        }
        roots = traversal.rebuild(self._roots(), empty | copies, opened if IS_AESARA else None)
        new = dict(zip(self._roots(), roots))
        other = copy.copy(self)
        other.shared = list(empty.values())
        other.outputs, other.results, other.model_values, other.watched = (
            [new[each] for each in old] for old in (self.outputs, self.results, self.model_values, self.watched)
        )
        other.updates = {new[target]: new[value] for target, value in self.updates.items()}
        other._leaves, other.nodes = traversal.walk(other._roots())
        return other


def _health(watched: Sequence[Variable]) -> Variable:
    with quick_building():
        health = tensor.constant(np.float64(HEALTHY))
        for position, value in reversed(list(enumerate(watched))):
            is_finite = abs(value) < np.array(np.inf, value.dtype)
            health = tensor.switch(is_finite.all() if value.ndim else is_finite, health, np.int32(-position))
    return health


class _SameObject:
    """Stands for a constant that is not an array, and keeps its identity from being reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameObject) and other.value is self.value


def _describe_leaf(leaf: Variable) -> Hashable:
    if not isinstance(leaf, Constant):
        return leaf.type, isinstance(leaf, SharedVariable)
    data = leaf.data
    if is_dense_or_sparse(data) or isinstance(data, np.generic):
        return leaf.type, data.shape, digest_of(data)
    return leaf.type, repr(data) if isinstance(data, slice) else _SameObject(data)
