"""Lowering: walks a graph of the library's ops, and restates each by its rule."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ...symbolic.library import Apply, Constant, Variable
from ...symbolic.ops import Rules, Trait, axis_of, has_trait, kind_of, reads_only_shapes
from ..errors import Unsupported
from ..ir.builder import Builder
from ..ir.nodes import Node
from ..ir.sizes import Dim, Size, count, fixed, now, total
from .constant_folding import is_worth_folding, performed
from .dynamic_sizes import measured
from .opaque import DTYPES, Opaque, is_native, literal
from .shape_folding import size_at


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


class Deferred:
    """An array in a form that only shortcuts know. Rules get it settled."""

    def settled(self, build: Builder) -> "Array":
        raise NotImplementedError

    def unmeasured(self, build: Builder) -> "Array | Opaque":
        """The same, but in Python if it has a length that would have to be measured."""
        return self.settled(build)


# An array is a node, or for arithmetic on shapes a NumPy array of sizes.
Array: TypeAlias = Node | np.ndarray
Result: TypeAlias = Array | Deferred | SparseRows | Opaque | slice | None
Lowered: TypeAlias = Result | Sequence[Result]
LoweringRule: TypeAlias = Callable[..., Lowered]

RULES = Rules[LoweringRule]()
rule = RULES.register
# The rules of these lower their inputs themselves, and only those that they need.
LAZY = {"IfElse"}
# These come before the rules if an input is deferred, or always if they are marked. They may decline with None.
SHORTCUTS: dict[str, tuple[LoweringRule, bool]] = {}
ANY_OTHER = "any other op"
_MOST_SIZES = 32
_MOST_MEASURED = 8  # Of one array. Each takes an attempt at an update.


def shortcut(*names: str, is_first: bool = False) -> Callable[[LoweringRule], LoweringRule]:
    def register(function: LoweringRule) -> LoweringRule:
        SHORTCUTS.update(dict.fromkeys(names, (function, is_first)))
        return function

    return register


def _suits_rules(kind: str, node: Apply, args: Sequence[Result]) -> bool:
    opaque = [each for each in args if isinstance(each, Opaque)]
    if has_trait(node, Trait.HOLDS_GRAPH) or kind in LAZY:  # They hand their inputs on.
        return True
    if reads_only_shapes(node):
        return all(each.shape is not None for each in opaque)
    return not opaque and all(getattr(each.type, "dtype", "bool") in DTYPES for each in node.outputs)


def _may_fold(node: Apply) -> bool:
    """An op of the user's may say that it gives something new each time."""
    is_plain = all(map(is_native, node.outputs)) and not hasattr(node.op, "inner_outputs")
    return is_plain and (kind_of(node.op) in RULES or node.op.do_constant_folding(None, node))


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
        if kind in RULES and _suits_rules(kind, node, args):
            if is_worth_folding(node, args) and (folded := performed(node, args)):
                return list(map(self._known, folded))
            try:
                with self._attempt(kind):
                    return self._by_rule(kind, node, args)
            except Unsupported:
                if kind in LAZY:  # A call would need all of its inputs, so whatever holds it is called instead.
                    raise
        args = list(map(self.for_call, args))
        if _may_fold(node) and (folded := performed(node, args)):
            return list(map(self._known, folded))
        return RULES[ANY_OTHER](self, node, *args)

    def _by_rule(self, kind: str, node: Apply, args: Sequence[Result]) -> Lowered:
        function, is_first = SHORTCUTS.get(kind, (None, False))
        is_tried = is_first or any(isinstance(arg, Deferred) for arg in args)
        if function and is_tried and (results := function(self, node, *args)) is not None:
            return results
        return RULES[kind](self, node, *(args if kind == "Scan" else map(self.settled, args)))

    @contextmanager
    def _attempt(self, kind: str) -> Iterator[None]:
        """What is refused leaves no checks behind."""
        build, known = self.build, len(self.build.checks)
        build.outside.within.append(kind)
        try:
            yield
        except Unsupported:
            build.checks = dict.fromkeys(list(build.checks)[:known])
            raise
        finally:
            build.outside.within.pop()

    def _constant(self, constant: Variable) -> Result:
        assert isinstance(constant, Constant)
        if constant.data is None or isinstance(constant.data, slice):
            return constant.data
        return self._known(np.asarray(constant.data)) if is_native(constant) else literal(constant.data)

    def _known(self, array: np.ndarray) -> Array:
        is_small = 0 < array.size <= _MOST_SIZES or array.shape == (0,)
        return (
            sizes(array.astype("int64").tolist())
            if np.can_cast(array.dtype, "int64") and is_small
            else self.build.constant(array)
        )

    def settled(self, value: Result) -> Any:
        return value.settled(self.build) if isinstance(value, Deferred) else value

    def for_call(self, value: Result) -> Any:
        is_kept = isinstance(value, Deferred) and not self.build.outside.may_measure
        return value.unmeasured(self.build) if is_kept else self.settled(value)  # type: ignore[union-attr]

    def tensor(self, value: Result, variable: Variable) -> Node:
        """A value as a node of the variable's dtype."""
        build, value = self.build, self.settled(value)
        if isinstance(value, Node):
            return value
        if not isinstance(value, np.ndarray):
            raise Unsupported(f"this use of a {variable.type}")
        dtype = variable.type.dtype
        if not any(isinstance(each, Size) for each in value.flat):
            return build.constant(value.astype(dtype))
        result = build.full(0, (value.size,), dtype)
        for place, each in enumerate(value.flat):
            result = build.paste(build.full(each, (1,), dtype), (place,), result)
        return build.reshape(result, value.shape)

    def tensors(self, node: Apply, values: Sequence[Result], first: int = 0) -> list[Node]:
        return [self.tensor(value, variable) for value, variable in zip(values, node.inputs[first:])]

    def dims(self, value: Result, may_measure: bool = True) -> list[Dim]:
        """Integers as sizes. Those that depend on values are measured, which only a loop's own cannot be."""
        value = self.settled(value)
        if isinstance(value, np.ndarray):
            return list(value.flat)
        measure = self._measure if may_measure and now(count(value.shape)) <= _MOST_MEASURED else None
        return [size_at(self.build.sizes, value, index, measure) for index in np.ndindex(*map(fixed, value.shape))]

    def _measure(self, x: Node, index: tuple[int, ...]) -> Dim:
        offset = x.offset + total(place * stride for place, stride in zip(index, x.strides))
        return measured(self.build, self.build.view(x.base, (), offset, ()))

    def foreseen_length(self, variable: Variable) -> Dim | None:
        """A length that follows from shapes and constants alone."""
        try:
            with self._attempt("a length"):
                return self.build.length(self.dims(self.graph([variable])[0], may_measure=False)[0])
        except Unsupported:
            return None

    def dim(self, value: Result) -> Dim:
        return self.dims(value)[0]

    def axis(self, node: Apply, args: Sequence[Result]) -> int:
        """That of a join, a split or a sort, which may be among its arguments."""
        return axis_of(node, lambda given: fixed(self.dim(args[node.inputs.index(given)])))

    def shape(self, values: Sequence[Array]) -> list[Dim]:
        return [self.build.length(self.dim(value)) for value in values]
