"""Shape inference: the shapes in a graph for one batch, worked out on demand and without computing the arrays."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..graph.perform import perform
from ..graph.traversal import walk
from ..library import Apply, Constant, SharedVariable, Variable, is_float, tensor
from ..ops import Trait, has_trait

KnownShape = tuple[int, ...]


class Unknown(Exception):
    """A length that depends on the values in the data, or that its op cannot foretell."""


def _no_value(variable: Variable) -> Any:
    raise Unknown


class Lengths:
    """``input_shape`` and ``input_value`` answer for the inputs of the graph, or raise ``Unknown``."""

    def __init__(
        self, input_shape: Callable[[Variable], KnownShape], input_value: Callable[[Variable], Any] = _no_value
    ) -> None:
        self._input_shape, self._input_value = input_shape, input_value
        self._shapes: dict[Variable, KnownShape | None] = {}
        self._values: dict[Variable, Any] = {}

    def shape(self, variable: Variable) -> KnownShape:
        leaves, nodes = walk([variable], self._shapes)
        for leaf in leaves:
            if leaf not in self._shapes:
                self._note([leaf], self._of_leaf, leaf)
        for node in nodes:
            self._note(node.outputs, self._of_outputs, node)
        if (shape := self._shapes[variable]) is None:
            raise Unknown
        return shape

    def clash_in(self, variable: Variable) -> bool:
        """Whether an elementwise op behind it is known to meet lengths that differ."""
        with contextlib.suppress(Unknown):
            self.shape(variable)
        for node in walk([variable])[1]:
            known = [(each, self._shapes[each] or ()) for each in node.inputs if has_trait(node, Trait.ELEMENTWISE)]
            lengths = {pair for each, shape in known for pair in enumerate(shape) if not each.broadcastable[pair[0]]}
            if len(lengths) > len(dict(lengths)):
                return True
        return False

    def value(self, variable: Variable) -> Any:
        """The value of arithmetic on lengths."""
        if variable not in self._values:
            self._values[variable] = self._compute(variable)
        return self._values[variable]

    def _compute(self, variable: Variable) -> Any:
        node = variable.owner
        if isinstance(variable, Constant):
            return variable.data
        if isinstance(variable, SharedVariable) and not is_float(variable):
            return np.asarray(variable.get_value(borrow=True))
        if node is None:
            return _no_value(variable) if isinstance(variable, SharedVariable) else self._input_value(variable)
        if ops.reads_only_shapes(node):
            arguments = [np.broadcast_to(False, self.shape(each)) for each in node.inputs]
        else:
            arguments = [self.value(each) for each in node.inputs]
        try:
            return perform(node, arguments)[variable.index]
        except Exception as error:  # Shapes that do not fit, which the engine will report with their cause.
            raise Unknown from error

    def _note(self, variables: list[Variable], work_out: Callable[[Any], list[Any]], source: Any) -> None:
        declared: list[Any] = [getattr(each.type, "shape", ()) for each in variables]
        try:
            shapes = work_out(source) if any(None in shape for shape in declared) else declared
        except Exception:  # Ops say in many ways that they cannot tell.
            shapes = [None if None in shape else shape for shape in declared]
        self._shapes.update(zip(variables, shapes))

    def _of_leaf(self, leaf: Variable) -> list[KnownShape]:
        if isinstance(leaf, SharedVariable):
            return [leaf.get_value(borrow=True).shape]
        return [leaf.data.shape if isinstance(leaf, Constant) else self._input_shape(leaf)]

    def _of_outputs(self, node: Apply) -> list[KnownShape | None]:
        shapes = [self.shape(each) if hasattr(each.type, "shape") else None for each in node.inputs]
        if has_trait(node, Trait.IDENTITY):
            return shapes[:1]
        if has_trait(node, Trait.ELEMENTWISE):
            return [np.broadcast_shapes(*filter(None, shapes))] * len(node.outputs)
        if has_trait(node, Trait.REDUCES):
            reduced = ops.axes_of(node, self.value)
            return [tuple(n for axis, n in enumerate(shapes[0] or ()) if axis not in reduced)] * len(node.outputs)
        given = [shape and tuple(tensor.constant(length, dtype="int64") for length in shape) for shape in shapes]
        return [
            shape and tuple(int(self.value(tensor.as_tensor_variable(length))) for length in shape)
            for shape in map(_as_tuple, ops.infer_shape(node, given))
        ]


def _as_tuple(shape: Any) -> tuple | None:
    return None if shape is None else tuple(shape)
