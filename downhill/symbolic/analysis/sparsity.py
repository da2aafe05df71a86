"""Sparsity patterns of Jacobians and Hessians, from the graph and the data.

Each array gets a pattern with a row for each element, which marks the weights that it depends on. An op that is not
linear couples the weights of its operands. A pattern may have too many entries, never too few: an op without a rule,
or with indices that the parameters change, joins all that it reads.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from .. import ops
from ..graph.inner_graphs import inlined
from ..graph.perform import perform
from ..graph.scan_parts import parts_of
from ..graph.traversal import remake, walk
from ..library import Apply, Constant, SharedVariable, Variable, is_sparse, tensor
from ..ops import Trait
from .shapes import KnownShape, Lengths, Unknown

Pattern: TypeAlias = Any  # A boolean CSR matrix.
Rule = Callable[["Sparsity", Apply], list[Pattern]]

MOST_ENTRIES = 100_000_000  # Of any one pattern.
MOST_COLOURS = 2000  # Products that a matrix may take.
_MOST_WORK = 4e9
_FEW_ROWS = 16

_RULES: ops.Rules[Rule] = ops.Rules()


class NotSparse(Exception):
    """A pattern is too large, or depends on what cannot be known."""


class _Values(Lengths):
    """It notes the leaves whose values have been asked for."""

    def __init__(self, params: Sequence[Variable], data: Mapping[Variable, Any]) -> None:
        super().__init__(lambda leaf: data[leaf].shape, data.__getitem__)
        self._params, self._data = set(params), data
        self.read: dict[Variable, Any] = {}

    def _compute(self, variable: Variable) -> Any:
        if variable.owner is not None or isinstance(variable, Constant):
            return super()._compute(variable)
        if variable in self._params or not hasattr(variable.type, "dtype"):  # Such as a random generator.
            raise Unknown
        self.read[variable] = value_of(variable, self._data)
        return self.read[variable]

    def forget_since(self, read: dict[Variable, Any]) -> None:
        """What has been looked at since then has made no difference."""
        if len(read) < len(self.read):
            self.read, self._values = read, {}


def value_of(leaf: Variable, data: Mapping[Variable, Any]) -> Any:
    value = leaf.get_value(borrow=True) if isinstance(leaf, SharedVariable) else data[leaf]
    return value if scipy.sparse.issparse(value) else np.asarray(value)


class Sparsity:
    """The patterns have a column for each value of ``params``. ``fixed`` are further parameters, which have none."""

    def __init__(
        self, params: Sequence[Variable], data: Mapping[Variable, Any], fixed: Sequence[Variable] = ()
    ) -> None:
        self.values = _Values([*params, *fixed], data)
        sizes = list(map(self.size, params))
        self.count, self._patterns = sum(sizes), dict[Variable, Pattern]()
        for param, size, end in zip(params, sizes, itertools.accumulate(sizes)):
            self._patterns[param] = _choice(np.arange(end - size, end), self.count)
        self._couples: dict[tuple[int, int], tuple[Pattern, Pattern]] = {}
        self._followed: set[Apply] = set()

    def jacobian(self, arrays: Sequence[Variable]) -> Pattern:
        """Of the arrays, flattened and joined."""
        try:
            self.follow(arrays)
            found = scipy.sparse.vstack(list(map(self.of, arrays)), "csr")
        except Unknown:
            raise NotSparse from None
        found.sort_indices()
        return found

    def hessian(self, loss: Variable) -> Pattern:
        """It may lack the mirror image of an entry."""
        self.jacobian([loss])
        return _union([_empty(self.count, self.count), *itertools.starmap(products, self._couples.values())])

    def follow(self, outputs: Sequence[Variable], stop: Iterable[Variable] = ()) -> None:
        for node in walk(outputs, set(stop))[1]:
            is_moved = any(each in self._patterns for each in ops.value_inputs(node))
            if is_moved and node not in self._followed and any(map(_is_continuous, node.outputs)):
                self._followed.add(node)
                rule = _RULES.find(node) or _joining_all
                try:
                    found = rule(self, node)
                except Unknown:
                    found = _joining_all(self, node)
                self._patterns |= {each: its for each, its in zip(node.outputs, found) if _is_continuous(each)}

    # For the rules.

    def shape(self, variable: Variable) -> KnownShape:
        return self.values.shape(variable)

    def size(self, variable: Variable) -> int:
        return math.prod(self.shape(variable))

    def places(self, variable: Variable) -> np.ndarray:
        """The flat place of each element, in the shape of the array."""
        return np.arange(self.size(variable)).reshape(self.shape(variable))

    def of(self, variable: Variable) -> Pattern:
        return self._patterns[variable] if variable in self._patterns else _empty(self.size(variable), self.count)

    def moving(self, node: Apply) -> dict[int, Variable]:
        read = ops.value_inputs(node)
        return {place: each for place, each in enumerate(node.inputs) if each in self._patterns and each in read}

    def couple(self, one: Pattern, other: Pattern) -> None:
        """In each row, the weights of one meet those of the other in a second derivative."""
        self._couples[id(one), id(other)] = one, other


def _is_continuous(variable: Variable) -> bool:
    return not str(getattr(variable.type, "dtype", "")).startswith(("int", "uint", "bool"))


# Arithmetic on patterns.


def _empty(rows: int, columns: int) -> Pattern:
    return scipy.sparse.csr_matrix((rows, columns), dtype=bool)


def _choice(places: np.ndarray, length: int) -> Pattern:
    """Row ``i`` has an entry at ``places[i]``."""
    parts = np.ones(len(places), bool), places, np.arange(len(places) + 1)
    return scipy.sparse.csr_matrix(parts, (len(places), length))


def _union(patterns: Iterable[Pattern]) -> Pattern:
    found, *others = {id(each): each for each in patterns}.values()
    for each in others:
        found = found + each if each.nnz else found
        _require_room(found.nnz)
    return found


def _require_room(entries: float, work: float = 0) -> None:
    if entries > MOST_ENTRIES or work > _MOST_WORK:
        raise NotSparse


def _picked(pattern: Pattern, places: np.ndarray) -> Pattern:
    places = places.ravel()
    if len(places) == pattern.shape[0] and np.array_equal(places, np.arange(len(places))):
        return pattern
    _require_room(np.diff(pattern.indptr)[places].sum())
    return pattern[places]


def _mixed(mixing: Pattern, pattern: Pattern) -> Pattern:
    """Their product, if it is sure not to be too large."""
    work = mixing.astype("float64") @ np.diff(pattern.indptr).astype("float64")
    _require_room(np.minimum(work, np.count_nonzero(np.bincount(pattern.indices))).sum(), work.sum())
    return (mixing @ pattern).tocsr()


def _pooled(pattern: Pattern, groups: np.ndarray, count: int) -> Pattern:
    """The union of the rows in each group."""
    return (_choice(groups.ravel(), count).T.tocsr() @ pattern).tocsr()


def products(one: Pattern, other: Pattern) -> Pattern:
    """The pattern of ``one.T @ other``."""
    block = np.minimum(np.diff(one.indptr), np.diff(other.indptr)).max(initial=0)  # The side of the largest full one.
    if block > np.clip(one.shape[1] / 3, _FEW_ROWS, MOST_COLOURS):
        raise NotSparse
    return _mixed(one.T.tocsr(), other)


def _numbered(shape: Sequence[int], within: Sequence[int]) -> np.ndarray:
    """The flat places of an array of this shape, broadcast to another."""
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), within)


# The rules.


def _by_groups(found: Sparsity, node: Apply, groups_of: Callable[[Variable], np.ndarray], count: int) -> list[Pattern]:
    """Each element of the results depends on all elements of the inputs that are in its group."""
    moving = found.moving(node)
    pooled = _union(_pooled(found.of(each), groups_of(each), count) for each in moving.values())
    if not ops.is_linear_in(node, moving):
        found.couple(pooled, pooled)
    return [_picked(pooled, groups_of(each)) if _is_continuous(each) else None for each in node.outputs]


def _joining_all(found: Sparsity, node: Apply) -> list[Pattern]:
    return _by_groups(found, node, lambda each: np.zeros(found.size(each), "int64"), 1)


@_RULES.register(Trait.RESHAPES)
def _reshaped(found: Sparsity, node: Apply) -> list[Pattern]:
    return [found.of(node.inputs[0])]


@_RULES.register(Trait.ELEMENTWISE)
def _elementwise(found: Sparsity, node: Apply) -> list[Pattern]:
    shape, moving = found.shape(node.outputs[0]), found.moving(node)
    parts = {
        place: _picked(found.of(each), _numbered(found.shape(each), shape))
        if found.shape(each) != shape
        else found.of(each)
        for place, each in moving.items()
    }
    for pair in itertools.combinations_with_replacement(parts, 2):
        if not ops.is_linear_in(node, set(pair)):
            found.couple(*(parts[place] for place in pair))
    return [_union(parts.values())] * len(node.outputs)


@_RULES.register("IfElse")
def _branches(found: Sparsity, node: Apply) -> list[Pattern]:
    sides = list(zip(node.inputs[1:], node.inputs[1 + len(node.outputs) :]))
    if any(found.shape(one) != found.shape(other) for one, other in sides):
        raise NotSparse
    return [_union(map(found.of, pair)) for pair in sides]


@_RULES.register("MakeVector")
def _stacked(found: Sparsity, node: Apply) -> list[Pattern]:
    return [scipy.sparse.vstack(list(map(found.of, node.inputs)), "csr")]


@_RULES.register(Trait.JOINS)
def _joined(found: Sparsity, node: Apply) -> list[Pattern]:
    parts = ops.operands(node)
    starts = itertools.accumulate(map(found.size, parts), initial=0)
    places = [start + found.places(each) for start, each in zip(starts, parts)]
    whole = scipy.sparse.vstack(list(map(found.of, parts)), "csr")
    return [_picked(whole, np.concatenate(places, ops.axis_of(node, found.values.value)))]


@_RULES.register(Trait.REARRANGES, Trait.SELECTS)
def _selected(found: Sparsity, node: Apply) -> list[Pattern]:
    """The op itself picks from the places of the elements."""
    source, *others = node.inputs
    if is_sparse(source):
        raise Unknown
    stand_in = tensor.TensorType("float64", source.type.shape)()
    picking = remake(node, [stand_in, *others])[0].owner
    values = list(map(found.values.value, picking.inputs[1:]))
    try:
        picks = perform(picking, [found.places(source).astype("float64"), *values])
    except (IndexError, ValueError):  # The engine reports it, with its cause.
        raise NotSparse from None
    return [_picked(found.of(source), np.asarray(each, "int64")) for each in picks]


@_RULES.register(Trait.SCATTERS)
def _scattered(found: Sparsity, node: Apply) -> list[Pattern]:
    target, source = node.inputs[:2]
    index = ops.raw_index_of(node, list(map(found.values.value, node.inputs[2:])))
    try:
        places = np.asarray(found.places(target)[tuple(index)])
        written = _picked(found.of(source), _numbered(found.shape(source), places.shape))
    except (IndexError, ValueError):
        raise NotSparse from None
    return [_union([_pooled(written, places, found.size(target)), found.of(target)])]


@_RULES.register(Trait.REDUCES, Trait.ALONG_AXES)
def _along_axes(found: Sparsity, node: Apply) -> list[Pattern]:
    axes, shape = ops.axes_of(node, found.values.value), found.shape(node.inputs[0])
    kept = [1 if axis in axes else length for axis, length in enumerate(shape)]

    def groups_of(array: Variable) -> np.ndarray:
        if array.ndim != len(shape):  # It has lost those axes, or is flat and so has only one group.
            return np.arange(found.size(array)) % math.prod(kept)
        return _numbered(kept, found.shape(array))

    return _by_groups(found, node, groups_of, math.prod(kept))


@_RULES.register("Blockwise", "BatchedDot", Trait.SOLVES)
def _batched(found: Sparsity, node: Apply) -> list[Pattern]:
    """The items of a batch do not meet, nor do the right-hand sides of a system."""
    name, output = ops.op_name(node.op), node.outputs[0]
    ndim = node.op.batch_ndim(node) if name == "Blockwise" else int(name == "BatchedDot")
    core, batch = ops.traits_of(ops.core_op(node.op)), found.shape(output)[:ndim]
    if not ndim and Trait.MATMUL in core:
        return _product(found, node)
    has_columns = Trait.SOLVES in core and output.ndim == ndim + 2 and node.inputs[0] is not node.inputs[1]
    sides = found.shape(output)[-1] if has_columns else 1
    parts = []

    def groups_of(array: Variable) -> np.ndarray:
        shape = found.shape(array)
        has_sides = sides > 1 and array is not node.inputs[0]
        core_shape = [*[1] * (array.ndim - ndim - has_sides), *[sides] * has_sides]
        return _numbered([*shape[:ndim], *core_shape], shape)

    for each in (moving := found.moving(node)).values():
        own = *found.shape(each)[:ndim], 1 if each is node.inputs[0] else sides
        parts.append(_picked(_pooled(found.of(each), groups_of(each), math.prod(own)), _numbered(own, (*batch, sides))))
    pooled = _union(parts)
    if not ops.is_linear_in(node, moving):
        found.couple(pooled, pooled)
    return [_picked(pooled, groups_of(each)) if _is_continuous(each) else None for each in node.outputs]


@_RULES.register(Trait.MATMUL)
def _product(found: Sparsity, node: Apply) -> list[Pattern]:
    left, right = node.inputs
    if not (1 <= left.ndim <= 2 and 1 <= right.ndim <= 2):
        raise Unknown
    (rows, inner), columns = (1, *found.shape(left))[-2:], (*found.shape(right), 1)[1]
    moving, parts = found.moving(node), []
    if 0 in moving:
        mixing = _nonzeros(found, right, (inner, columns), rows, columns).T
        parts.append(_mixed(scipy.sparse.kron(_identity(rows), mixing, "csr").astype(bool), found.of(left)))
    if 1 in moving:
        mixing = _nonzeros(found, left, (rows, inner), columns, rows)
        parts.append(_mixed(scipy.sparse.kron(mixing, _identity(columns), "csr").astype(bool), found.of(right)))
    if len(moving) == 2:
        groups = _numbered((1, inner), (rows, inner)), _numbered((inner, 1), (inner, columns))
        found.couple(*(_pooled(found.of(each), own, inner) for each, own in zip(node.inputs, groups)))
    return [_union(parts)]


def _identity(size: int) -> Pattern:
    return _choice(np.arange(size), size)


def _nonzeros(found: Sparsity, factor: Variable, shape: tuple[int, int], copies: int, results: int) -> Pattern:
    """Of a factor. Only one that is mostly zeros is looked at again for other data, so a dense one counts as full."""
    noted = dict(found.values.read)
    try:
        value = found.values.value(factor)
    except Unknown:
        value = None
    if scipy.sparse.issparse(value):
        pattern = scipy.sparse.csr_matrix(value, copy=True)
        pattern.data = np.ones(pattern.nnz, bool)
    elif value is not None and np.count_nonzero(value) < value.size / 2:
        pattern = scipy.sparse.csr_matrix(value.reshape(shape) != 0)
    else:
        found.values.forget_since(noted)
        if results > _FEW_ROWS and math.prod(shape) / results > found.count / 4:
            raise NotSparse
        _require_room(math.prod(shape) * copies)
        return scipy.sparse.csr_matrix(np.ones(shape, bool))
    _require_room(pattern.nnz * copies)
    return pattern


@_RULES.register("Convolve1d")
def _convolved(found: Sparsity, node: Apply) -> list[Pattern]:
    """Element ``i`` of the full result sums the products of ``a[j]`` and ``b[i - j]``."""
    arrays, length = node.inputs[:2], found.size(node.outputs[0])
    sizes = list(map(found.size, arrays))
    _require_room(min(sizes) * length)
    ends, short = np.arange(length)[:, None] + (sum(sizes) - 1 - length) // 2, np.arange(min(sizes))
    long = (ends - short).clip(0, max(sizes) - 1)
    places = long, np.broadcast_to(short, long.shape)
    parts = [_picked(found.of(each), own) for each, own in zip(arrays, places[:: 1 if sizes[0] >= sizes[1] else -1])]
    found.couple(*parts)
    return [_pooled(_union(parts), _numbered((length, 1), long.shape), length)]


@_RULES.register("OpFromGraph")
def _inner_graph(found: Sparsity, node: Apply) -> list[Pattern]:
    found.follow(outputs := inlined(node, node.inputs), node.inputs)
    return [found.of(each) if _is_continuous(each) else None for each in outputs]


@_RULES.register("Scan")
def _loop(found: Sparsity, node: Apply) -> list[Pattern]:
    """In a loop without a state, a step reads its own items of the sequences, and all of the other inputs."""
    parts = parts_of(node)
    if parts.tapped or parts.untraced or parts.until is not None:
        raise Unknown
    steps, moving, reads = int(found.values.value(parts.steps)), set(found.moving(node).values()), []

    def steps_of(array: Variable) -> np.ndarray:
        return _numbered([found.shape(array)[0], *[1] * (array.ndim - 1)], found.shape(array))

    for outer in moving.intersection(each for each, _ in parts.sequences):
        reads.append(_pooled(found.of(outer), steps_of(outer), found.shape(outer)[0])[:steps])
    for outer in moving.intersection(each for each, _ in parts.constants):
        whole = _pooled(found.of(outer), np.zeros(found.size(outer), "int64"), 1)
        reads.append(_picked(whole, np.zeros(steps, "int64")))
    found.couple(pooled := _union(reads), pooled)
    return [_picked(pooled, steps_of(each).clip(max=steps - 1)) for each in node.outputs]
