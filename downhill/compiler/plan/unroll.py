"""Unrolling and scalar replacement: a loop's body of a few numbers becomes one kernel, with its state in registers."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ..ir.builder import Builder
from ..ir.elementwise import Fn
from ..ir.linalg import Linalg
from ..ir.loop import State
from ..ir.nodes import Gather, Leaf, Map, Matmul, Node, Paste, Reduce, Store, View, Virtual, in_order
from ..ir.sizes import Size, Symbol, count, fixed, now, total
from .small_linalg import MOST_OPERATIONS, UnrolledLinalg, operation_count

# In cheap scalar instructions: what a body may have, and what a node in vectors costs with its wait for memory.
_MOST_INSTRUCTIONS, _VECTOR_NODE = 2500, 24

ElementIndex = tuple[int, ...]


def _instructions(node: Node) -> int:
    elements = now(count(node.shape))
    if isinstance(node, Matmul):
        return 2 * elements * now(node.args[0].shape[-1])
    if isinstance(node, Linalg):  # As a kernel of its own it is no faster.
        return _VECTOR_NODE * now(node.shape[0])
    if isinstance(node, Reduce):
        return now(count(node.args[0].shape))
    return elements * node.function.traits.cost if isinstance(node, Map) else 0


def _can_unroll(node: Node, given: set[Node]) -> bool:
    sizes = [*node.shape, *(node.starts if isinstance(node, Paste) else ())]
    is_outside = node.base in given or isinstance(node.base, Virtual)
    if isinstance(node, View):
        return is_outside or not any(isinstance(each, Size) for each in (*sizes, node.offset))
    is_known = isinstance(node, Leaf | Map | Paste | Reduce | Matmul)
    is_known |= isinstance(node, Gather) and node.args[0].base in given
    is_known |= isinstance(node, Linalg) and operation_count(node.task, *node.args[-1].shape[1:]) <= MOST_OPERATIONS
    operands = node.args[1:] if isinstance(node, Gather) else node.args
    return is_known and not any(isinstance(each, Size) for each in (*sizes, *(n for x in operands for n in x.shape)))


def unrolled(parts: Sequence[Sequence[Store]], given: set[Node], step: Symbol) -> list[list[Store]] | None:
    """The same stores element by element, or None where vectors are faster."""
    stores = [store for part in parts for store in part]
    nodes = in_order([store.value for store in stores], given)
    if any(isinstance(length, Size) for store in stores for length in store.value.shape):
        return None
    computed = [node for node in nodes if not isinstance(node, Leaf | View)]
    budget = min(_MOST_INSTRUCTIONS, _VECTOR_NODE * (len(computed) + 1))
    work = sum(map(_instructions, computed)) + sum(now(count(store.value.shape)) for store in parts[1])
    if work > budget + 2 * len(parts[1]) or not all(_can_unroll(node, given) for node in nodes):
        return None
    scalars = _Scalars(step)
    for node in nodes:
        scalars.compute(node)
    return [
        [
            Store(scalars.element(store.target, index), scalars.element(store.value, index), store.is_state)
            for store in part
            for index in _indices(store.value)
        ]
        for part in parts
    ]


def _indices(node: Node) -> list[ElementIndex]:
    return list(np.ndindex(*map(fixed, node.shape)))


def _pairwise(combine: Callable[[Node, Node], Node], terms: Sequence[Node]) -> Node:
    """As a tree, since each step waits for the longest chain."""
    half = len(terms) // 2
    return combine(_pairwise(combine, terms[:half]), _pairwise(combine, terms[half:])) if half else terms[0]


class _Scalars:
    def __init__(self, step: Symbol) -> None:
        self._build, self._step = Builder(), step
        self._elements: dict[Node, list[Node]] = {}  # In C order.
        self._numbers = itertools.count()

    def element(self, node: Node, index: ElementIndex) -> Node:
        base, place = node.base, node.offset + total(i * stride for i, stride in zip(index, node.strides))
        if isinstance(base, State) and base not in self._elements and base.step == self._step and base.shape:
            self._elements[base] = [State((), (), base.dtype, base.step, next(self._numbers)) for _ in _indices(base)]
        if base in self._elements:
            return self._elements[base][fixed(place)]
        return self._build.view(base, (), place, ())

    def compute(self, node: Node) -> None:
        if isinstance(node, Linalg):
            self._elements[node] = [x for place in range(fixed(node.shape[0])) for x in self._factorized(node, place)]
        elif not isinstance(node, Leaf | View):
            self._elements[node] = [self._compute(node, index) for index in _indices(node)]

    def _factorized(self, node: Linalg, place: int) -> list[Node]:
        def apply(function: Fn, *args: Node) -> Node:
            return self._apply(function, "bool" if function.traits.is_test else node.dtype, *args)

        matrices = [
            [[self.element(x, (place, i, j)) for j in range(fixed(x.shape[2]))] for i in range(fixed(x.shape[1]))]
            for x in node.args
        ]
        rows = UnrolledLinalg(apply, lambda number: self._build.scalar(number, node.dtype)).result(node.task, *matrices)
        return [each for row in rows for each in row]

    def _rounded(self, x: Node) -> Node:
        return self._apply(Fn.BFLOAT16, x.dtype, x)

    def _apply(self, function: Fn, dtype: str, *args: Node) -> Node:
        return args[0] if function is Fn.COPY else self._build.add(Map(args, (), dtype, function))

    def _compute(self, node: Node, index: ElementIndex) -> Node:
        first, *others = node.args
        match node:
            case Map(function=function):
                return self._apply(function, node.dtype, *(self.element(arg, index) for arg in node.args))
            case Paste(starts=starts):
                inner = tuple(i - fixed(start) for i, start in zip(index, starts))
                is_inside = all(0 <= i < fixed(length) for i, length in zip(inner, first.shape))
                return self.element(first, inner) if is_inside else self.element(others[0], index)
            case Reduce(function=function, axes=axes):
                kept = iter(index)
                ranges = [range(fixed(n)) if axis in axes else [next(kept)] for axis, n in enumerate(first.shape)]
                terms = [self._build.cast(self.element(first, each), node.dtype) for each in itertools.product(*ranges)]
                return _pairwise(functools.partial(self._apply, function, node.dtype), terms)
            case Matmul():
                *batch, row, column = index
                pairs = [((*batch, row, k), (*batch, k, column)) for k in range(fixed(first.shape[-1]))]
                factors = [(self.element(first, a), self.element(others[0], b)) for a, b in pairs]
                if node.rounds:
                    factors = [(self._rounded(a), self._rounded(b)) for a, b in factors]
                terms = [self._apply(Fn.MULTIPLY, node.dtype, *pair) for pair in factors]
                return _pairwise(functools.partial(self._apply, Fn.ADD, node.dtype), terms)
        place = first.offset + total(i * stride for i, stride in zip(index, first.strides))
        source = self._build.view(first.base, first.shape[len(index) :], place, first.strides[len(index) :])
        return self._build.add(Gather((source, *(self.element(each, index) for each in others)), (), node.dtype))
