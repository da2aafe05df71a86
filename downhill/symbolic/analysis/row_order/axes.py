"""The labels of axes, and the pass that hands them from node to node."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

import numpy as np

from ...graph.patterns import is_same
from ...graph.traversal import walk
from ...library import Apply, Constant, SharedVariable, Variable
from ...ops import Rules, reads_only_shapes
from ..shapes import KnownShape, Lengths, Unknown


class Still(Enum):
    """An axis that a permutation of the rows leaves alone."""

    FREE = "all its places are alike, as in a broadcast or in noise, so it may stand beside rows"
    FIXED = "its places differ"


@dataclass(frozen=True)
class RowAxis:
    """An axis that is permuted with the rows.

    A reshape may have merged it with axes of the lengths ``before`` and ``after``. One that holds only some rows, or
    several sets of them, has a ``kind`` that tells it from others.
    """

    before: int = 1
    after: int = 1
    kind: Any = None


FREE, FIXED = Still.FREE, Still.FIXED
Axis = Still | RowAxis
Axes = tuple[Axis, ...]
# The labels of all outputs, or a list with those of each, in which the name of an op marks one that is ordered.
RowRule = Callable[["Flow", Apply], Axes | list[Axes] | list[Axes | str]]
SomeRule = TypeVar("SomeRule", bound=RowRule)

RULES = Rules[RowRule]()
rule = RULES.register
_TOLERANT: set[RowRule] = set()


class Ordered(Exception):
    """A result depends on the order of the rows, or may. The argument, if any, is the op that first made it so."""


def tolerant(function: SomeRule) -> SomeRule:
    """Marks a rule that sees for itself whether it matters that an input is ordered."""
    _TOLERANT.add(function)
    return function


def has_rows(axes: Iterable[Axis]) -> bool:
    return any(isinstance(axis, RowAxis) for axis in axes)


def refuse_rows(axes: Iterable[Axis]) -> None:
    if has_rows(axes):
        raise Ordered


def meet(*axes: Axis) -> Axis:
    """The label of an axis along which several arrays are matched up place by place."""
    labels = set(axes) - {FREE}
    if len(labels) > 1:
        raise Ordered
    return labels.pop() if labels else FREE


def broadcast(*arrays: Axes) -> Axes:
    ndim = max(map(len, arrays), default=0)
    return tuple(meet(*column) for column in zip(*((FREE,) * (ndim - len(axes)) + axes for axes in arrays)))


def ndim_of(variable: Variable) -> int:
    return getattr(variable.type, "ndim", 0)


class Flow:
    """The labels in one graph. ``known`` holds those of its inputs, or the op that made one ordered."""

    def __init__(self, known: Mapping[Variable, Axes | str], lengths: Lengths, rows: int) -> None:
        self._known, self.lengths, self.rows = dict(known), lengths, rows
        # Arrays of places along an axis: their own labels, and the axis, or None for 0, 1, 2, ... along any.
        self.places: dict[Variable, tuple[Axes, RowAxis | None]] = {}
        self._masks: list[Variable] = []

    def follow(self, outputs: Sequence[Variable]) -> "Flow":
        leaves, nodes = walk(outputs, self._known)
        self._known.update({leaf: _of_leaf(leaf) for leaf in leaves if leaf not in self._known})
        for node in nodes:
            try:
                results = self._apply(node)
            except (Ordered, Unknown) as error:
                cause = error.args[0] if error.args else str(node.op)
                self._known.update(dict.fromkeys(node.outputs, cause))
                continue
            for output, axes in zip(node.outputs, results):
                if not isinstance(axes, str):
                    lengths = getattr(output.type, "shape", ())
                    axes = tuple(FREE if length == 1 and axis is FIXED else axis for axis, length in zip(axes, lengths))
                self._known[output] = axes
        return self

    def _apply(self, node: Apply) -> Sequence[Axes | str]:
        if reads_only_shapes(node):
            return [(FIXED,) * ndim_of(output) for output in node.outputs]
        function = RULES.find(node)
        given = [] if function in _TOLERANT else [axis for each in node.inputs for axis in self[each]]
        try:
            if function is None:
                raise Unknown
            results = function(self, node)
        except Unknown:
            refuse_rows(given or [axis for each in node.inputs for axis in self[each]])
            return [(FIXED,) * ndim_of(output) for output in node.outputs]
        return results if isinstance(results, list) else [results] * len(node.outputs)

    def __getitem__(self, variable: Variable) -> Axes:
        axes = self._known[variable]
        if isinstance(axes, str):
            raise Ordered(axes)
        return axes

    def require_indifferent(self, variable: Variable) -> None:
        refuse_rows(self[variable])

    def state(self, variable: Variable) -> Axes | str:
        return self._known[variable]

    def ordered_by(self, variables: Sequence[Variable]) -> str | None:
        """What makes one of these depend on the order of the rows, or None if they are all indifferent."""
        self.follow(variables)
        for variable in variables:
            state = self._known[variable]
            if isinstance(state, str) or has_rows(state):
                return state if isinstance(state, str) else "a state with an entry for each row"
        return None

    def selected_by(self, mask: Variable) -> RowAxis:
        """The label of the elements that a mask keeps, which is the same for masks that are written alike."""
        twin = next((each for each in self._masks if is_same(each, mask)), None)
        if twin is None:
            self._masks.append(twin := mask)
        return RowAxis(kind=twin)


def _of_leaf(leaf: Variable) -> Axes:
    if not ndim_of(leaf):
        return ()
    value = leaf.data if isinstance(leaf, Constant) else None
    if isinstance(value, np.ndarray) and value.size and value.flat[0] == value.flat[-1] == value.min() == value.max():
        return (FREE,) * value.ndim
    held = leaf.get_value(borrow=True) if isinstance(leaf, SharedVariable) else value
    return tuple(FREE if length == 1 else FIXED for length in getattr(held, "shape", leaf.type.shape))


def follow_rows(
    shapes: Mapping[Variable, KnownShape], axes: Sequence[int], others: Mapping[Variable, KnownShape] | None = None
) -> Flow:
    """A flow from inputs of these shapes, whose rows lie along ``axes``, and from ``others`` that have none."""
    known: dict[Variable, Axes | str] = {}
    rows = 0
    for (variable, shape), axis in zip(shapes.items(), axes):
        rows = shape[axis]
        known[variable] = tuple(RowAxis() if i == axis else FREE if n == 1 else FIXED for i, n in enumerate(shape))
    return Flow(known, Lengths({**(others or {}), **shapes}.__getitem__), rows)
