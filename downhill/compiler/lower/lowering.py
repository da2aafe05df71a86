"""Walks a graph of the library's ops, and restates each by its rule."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ...symbolic.library import Apply, Constant, Variable, kind_of
from ..ir.builder import Builder
from ..ir.nodes import Node
from ..ir.sizes import Dim, Size, fixed
from ..refusals import Uncovered
from .constants import is_worth_folding, performed
from .folding import size_at


@dataclass(frozen=True)
class SparseRows:
    """A CSR input, or its transpose."""

    parts: tuple[Node, Node, Node]  # indptr, indices, data
    rows: Dim
    columns: Dim
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[Dim, Dim]:
        return (self.columns, self.rows) if self.is_transposed else (self.rows, self.columns)

    def transposed(self) -> "SparseRows":
        return replace(self, is_transposed=not self.is_transposed)


# An array is a node, or for arithmetic on shapes a NumPy array of sizes.
Array: TypeAlias = Node | np.ndarray
Result: TypeAlias = Array | SparseRows | slice | None
Lowered: TypeAlias = Result | Sequence[Result]
Rule: TypeAlias = Callable[..., Lowered]

RULES: dict[str, Rule] = {}
# The rules of these lower their inputs themselves, and only those that they need.
LAZY: set[str] = set()
_MOST_SIZES = 32


def rule(*names: str, is_lazy: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        LAZY.update(names if is_lazy else ())
        return function

    return register


def sizes(values: object) -> np.ndarray:
    return np.array(values, dtype=object)


def are_sizes(*values: Result) -> bool:
    return all(isinstance(value, np.ndarray) for value in values)


class Lowering:
    """One graph, given the values of its inputs.

    ``reported`` are the nodes behind the values that the user sees, as opposed to gradients and rules.
    """

    def __init__(self, build: Builder, known: dict[Variable, Result], reported: Container[Apply] = ()) -> None:
        self.build, self.known, self.reported = build, known, reported
        self.wanted: list[Variable] = []  # All that has been asked for.

    def inner(self, inputs: Sequence[Variable], values: Sequence[Result]) -> "Lowering":
        """For the graph that an op holds."""
        return Lowering(self.build, dict(zip(inputs, values)), self.reported)

    def graph(self, outputs: Sequence[Variable]) -> list[Result]:
        known, stack = self.known, list(reversed(outputs))
        self.wanted += outputs
        while stack:
            node = stack[-1].owner
            if stack[-1] in known:
                stack.pop()
            elif node is None:
                known[stack[-1]] = self._constant(stack[-1])
            else:
                kind = kind_of(node.op)
                inputs = () if kind in LAZY else node.inputs
                if missing := [each for each in reversed(inputs) if each not in known]:
                    stack += missing
                    continue
                results = self._apply(kind, node, [known[each] for each in inputs])
                known.update(zip(node.outputs, results if isinstance(results, Sequence) else [results]))
        return [known[output] for output in outputs]

    def _apply(self, kind: str, node: Apply, args: Sequence[Result]) -> Lowered:
        if kind in RULES and is_worth_folding(node, args) and (folded := performed(node, args)):
            return list(map(self._known, folded))
        try:
            if kind not in RULES:
                raise Uncovered(str(node.op))
            return RULES[kind](self, node, *args)
        except Uncovered:
            if kind in LAZY or not (folded := performed(node, args)):
                raise
            return list(map(self._known, folded))

    def _constant(self, constant: Variable) -> Result:
        assert isinstance(constant, Constant)
        if constant.data is None or isinstance(constant.data, slice):
            return constant.data
        array = np.asarray(constant.data)
        if array.dtype.kind not in "biuf":
            raise Uncovered(f"a constant of type {constant.type}")
        return self._known(array)

    def _known(self, array: np.ndarray) -> Array:
        is_small = 0 < array.size <= _MOST_SIZES or array.shape == (0,)
        return (
            sizes(array.astype("int64").tolist())
            if np.can_cast(array.dtype, "int64") and is_small
            else self.build.constant(array)
        )

    def tensor(self, value: Result, variable: Variable) -> Node:
        """A value as a node of the variable's dtype."""
        build, dtype = self.build, variable.type.dtype
        if isinstance(value, Node):
            return value
        if not isinstance(value, np.ndarray):
            raise Uncovered(f"this use of a {variable.type}")
        if not any(isinstance(each, Size) for each in value.flat):
            return build.constant(value.astype(dtype))
        result = build.full(0, (value.size,), dtype)
        for place, each in enumerate(value.flat):
            result = build.paste(build.full(each, (1,), dtype), (place,), result)
        return build.reshape(result, value.shape)

    def tensors(self, node: Apply, values: Sequence[Result], first: int = 0) -> list[Node]:
        return [self.tensor(value, variable) for value, variable in zip(values, node.inputs[first:])]

    def dims(self, value: Array) -> list[Dim]:
        if isinstance(value, np.ndarray):
            return list(value.flat)
        return [size_at(self.build.sizes, value, index) for index in np.ndindex(*map(fixed, value.shape))]

    def dim(self, value: Array) -> Dim:
        return self.dims(value)[0]

    def axis(self, value: Array, ndim: int) -> int:
        return fixed(self.dim(value)) % ndim

    def shape(self, values: Sequence[Array]) -> list[Dim]:
        return [self.build.length(self.dim(value)) for value in values]
