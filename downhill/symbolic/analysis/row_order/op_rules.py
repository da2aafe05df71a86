"""What elementwise functions, reductions, products and rearrangements do to the labels."""

import itertools
import operator

from ... import ops
from ...graph.traversal import constant_scalar, free_inputs, walk
from ...library import IS_AESARA, Apply, Variable
from ...ops import Trait, has_trait, op_name, producer
from ..shapes import Unknown
from .axes import (
    FIXED,
    FREE,
    Axes,
    Axis,
    Flow,
    Ordered,
    RowAxis,
    broadcast,
    has_rows,
    meet,
    ndim_of,
    refuse_rows,
    rule,
    tolerant,
)


def _axes_of(flow: Flow, node: Apply) -> tuple[int, ...]:
    return ops.axes_of(node, flow.lengths.value)


def _with(axes: Axes, place: int, label: Axis) -> Axes:
    return (*axes[:place], label, *axes[place + 1 :])


# Place by place.


@rule(Trait.IDENTITY)
@tolerant
def _unchanged(flow: Flow, node: Apply) -> Axes:
    return flow[node.inputs[0]]


@rule("Elemwise")
@tolerant
def _elementwise(flow: Flow, node: Apply) -> Axes:
    kind, first = producer(node.outputs[0]), node.inputs[0]
    if kind == "Second":  # Its first input lends only a shape.
        template = flow.state(first)
        rows = () if isinstance(template, str) else tuple(each if each is not FIXED else FREE for each in template)
        return broadcast((FREE,) * ndim_of(first), rows, flow[node.inputs[1]])
    if kind == "Cast" and first in flow.places and node.outputs[0].dtype != "bool":
        flow.places[node.outputs[0]] = flow.places[first]
    return broadcast(*(flow[each] for each in node.inputs))


@rule(Trait.ELEMENTWISE)
def _matched(flow: Flow, node: Apply) -> Axes:
    return broadcast(*(flow[each] for each in node.inputs))


@rule("sparse.CSMProperties")
def _stored_parts(flow: Flow, node: Apply) -> list[Axes]:
    (matrix,) = node.inputs
    stored = (RowAxis(kind=matrix) if has_rows(flow[matrix]) else FIXED,)
    return [stored, stored, stored, (FIXED,)]


@rule("sparse.CSM")
def _from_stored_parts(flow: Flow, node: Apply) -> Axes:
    """A function of the stored elements is written as new elements in the old pattern."""
    elements, indices, pointers, _ = node.inputs
    if op_name(getattr(indices.owner, "op", None)) != "sparse.CSMProperties" or pointers.owner is not indices.owner:
        raise Unknown
    broadcast(flow[elements], flow[indices])
    return flow[indices.owner.inputs[0]]


@rule("SearchsortedOp")
def _look_up(flow: Flow, node: Apply) -> Axes:
    table, values, *sorter = (flow[each] for each in node.inputs)
    refuse_rows(itertools.chain(table, *sorter))
    return values


@rule("IfElse")
def _if_else(flow: Flow, node: Apply) -> list[Axes]:
    branches, count = node.inputs[1:], len(node.outputs)
    return [broadcast(flow[then], flow[otherwise]) for then, otherwise in zip(branches, branches[count:])]


@rule("RandomVariable")
def _draw(flow: Flow, node: Apply) -> list[Axes]:
    op, drawn = node.op, node.outputs[1]
    batches = []
    for parameter, core in zip(node.inputs[3 if IS_AESARA else 2 :], op.ndims_params):
        split = ndim_of(parameter) - core
        refuse_rows(flow[parameter][split:])
        batches.append(flow[parameter][:split])
    if op_name(op) in ("ChoiceRV", "PermutationRV"):  # Aesara's do not declare the axes that they draw from.
        refuse_rows(itertools.chain(*batches))
    return [(), (*broadcast((FREE,) * (drawn.ndim - op.ndim_supp), *batches), *(FIXED,) * op.ndim_supp)]


# Making arrays.


@rule("Alloc")
def _spread(flow: Flow, node: Apply) -> Axes:
    return broadcast((FREE,) * ndim_of(node.outputs[0]), flow[node.inputs[0]])


@rule("AllocEmpty")
def _empty(flow: Flow, node: Apply) -> Axes:
    return (FREE,) * ndim_of(node.outputs[0])


@rule("ARange")
def _count(flow: Flow, node: Apply) -> Axes:
    start, _, step = node.inputs
    if constant_scalar(start) == 0 and constant_scalar(step) == 1:
        flow.places[node.outputs[0]] = (FIXED,), None
    return (FIXED,)


@rule("Eye")
def _identity(flow: Flow, node: Apply) -> Axes:
    *sizes, diagonal = node.inputs
    pairs_rows = constant_scalar(diagonal) == 0 and all(_is_row_count(flow, size) for size in sizes)
    return (RowAxis(), RowAxis()) if pairs_rows else (FIXED, FIXED)


def _is_row_count(flow: Flow, size: Variable) -> bool:
    return bool(free_inputs(walk([size])[0])) and flow.lengths.value(size) == flow.rows


# Along some axes.


@rule(Trait.REDUCES)
def _reduce(flow: Flow, node: Apply) -> Axes:
    _refuse_rows_along(flow, node)
    return _others(flow, node)


def _others(flow: Flow, node: Apply) -> Axes:
    reduced = _axes_of(flow, node)
    return tuple(axis for place, axis in enumerate(flow[node.inputs[0]]) if place not in reduced)


def _refuse_rows_along(flow: Flow, node: Apply) -> None:
    axes, *others = (flow[each] for each in node.inputs)
    along = () if has_trait(node, Trait.SYMMETRIC) else _axes_of(flow, node)
    refuse_rows(itertools.chain((axes[place] for place in along), *others))


@rule("MaxAndArgmax")
def _max_and_argmax(flow: Flow, node: Apply) -> list[Axes | str]:
    peak, axes = _others(flow, node), flow[node.inputs[0]]
    return [peak, str(node.op) if has_rows(axes[place] for place in _axes_of(flow, node)) else peak]


@rule(Trait.ALONG_AXES)
def _along_axes(flow: Flow, node: Apply) -> Axes:
    _refuse_rows_along(flow, node)
    axes, along = flow[node.inputs[0]], _axes_of(flow, node)
    if len(axes) != ndim_of(node.outputs[0]):  # Without an axis it flattens its input.
        raise Unknown
    if has_trait(node, Trait.SYMMETRIC, Trait.SELECTS):  # Places that were alike still are.
        return axes
    return tuple(FIXED if place in along else axis for place, axis in enumerate(axes))


@rule("SortOp")
def _sort(flow: Flow, node: Apply) -> Axes:
    axes, (place,) = flow[node.inputs[0]], _axes_of(flow, node)
    if sum(isinstance(axis, RowAxis) for axis in axes) > 1:
        refuse_rows([axes[place]])
    return _with(axes, place, FIXED)


@rule("Join")
def _join(flow: Flow, node: Apply) -> Axes:
    pieces, (place,) = [flow[each] for each in ops.operands(node)], _axes_of(flow, node)
    along = tuple(piece[place] for piece in pieces)
    others = broadcast(*(_with(piece, place, FREE) for piece in pieces))
    if has_rows(along) and not all(isinstance(axis, RowAxis) for axis in along):
        raise Ordered
    return _with(others, place, RowAxis(kind=along) if has_rows(along) else FIXED)


@rule("ExtractDiag")
def _diagonal(flow: Flow, node: Apply) -> Axes:
    axes, op = flow[node.inputs[0]], node.op
    pair = [op.axis1 % len(axes), op.axis2 % len(axes)]
    diagonal = meet(*(axes[place] for place in pair))
    if op.offset or axes[pair[0]] != axes[pair[1]]:  # A shorter axis would cut the rows off.
        refuse_rows([diagonal])
    return (*(axis for place, axis in enumerate(axes) if place not in pair), diagonal)


# Rearranging.


@rule("DimShuffle")
@tolerant
def _shuffle(flow: Flow, node: Apply) -> Axes:
    def shuffled(axes: Axes) -> Axes:
        return tuple(FREE if place == "x" else axes[place] for place in node.op.new_order)

    if node.inputs[0] in flow.places:
        own, target = flow.places[node.inputs[0]]
        flow.places[node.outputs[0]] = shuffled(own), target
    return shuffled(flow[node.inputs[0]])


@rule("sparse.Transpose")
def _transpose(flow: Flow, node: Apply) -> Axes:
    return flow[node.inputs[0]][::-1]


@rule(Trait.RESHAPES)
def _reshape(flow: Flow, node: Apply) -> Axes:
    """An axis is a digit of the flat position. It spans from the product of the lengths before it to the next."""
    source, result = node.inputs[0], node.outputs[0]
    axes = flow[source]
    if flow.places.get(source) == ((FIXED,), None):  # A count that is stood on another axis is still one.
        own = tuple(FREE if is_one else FIXED for is_one in result.broadcastable)
        if own.count(FIXED) == 1:
            flow.places[result] = own, None
    if len(set(axes)) <= 1 and not has_rows(axes):
        return (axes[0] if axes else FREE,) * ndim_of(result)
    old, new = ([1, *itertools.accumulate(flow.lengths.shape(each), operator.mul)] for each in (source, result))
    if not old[-1] or old[-1] != new[-1]:
        raise Ordered
    spans = list(itertools.pairwise(new))
    free = [(old[first], old[end]) for first, end in _free_runs(axes)]
    labels: list[Axis] = [
        FREE if start == end or any(_holds(run, (start, end)) for run in free) else FIXED for start, end in spans
    ]
    for axis, start, end in zip(axes, old, old[1:]):
        if isinstance(axis, RowAxis):
            digit = start * axis.before, end // axis.after
            place = next((place for place, span in enumerate(spans) if _holds(span, digit)), None)
            if place is None or isinstance(labels[place], RowAxis):
                raise Ordered
            labels[place] = RowAxis(digit[0] // new[place], new[place + 1] // digit[1], axis.kind)
    return tuple(labels)


def _free_runs(axes: Axes) -> list[tuple[int, int]]:
    runs = [list(run) for is_free, run in itertools.groupby(range(len(axes)), lambda i: axes[i] is FREE) if is_free]
    return [(run[0], run[-1] + 1) for run in runs]


def _holds(outer: tuple[int, int], inner: tuple[int, int]) -> bool:
    return inner[0] % outer[0] == 0 and outer[1] % inner[1] == 0


# Products, and ops that work on each item of a batch.


def _product(left: Axes, right: Axes) -> Axes:
    """As ``matmul``."""
    meet(left[-1], right[-min(2, len(right))])
    return (*broadcast(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])


@rule(Trait.MATMUL)
def _dot(flow: Flow, node: Apply) -> Axes:
    return _product(*(flow[each] for each in node.inputs))


@rule("BatchedDot")
def _batched_dot(flow: Flow, node: Apply) -> Axes:
    left, right = (flow[each] for each in node.inputs)
    return (meet(left[0], right[0]), *_product(left[1:], right[1:]))


def _solution(matrix: Axes, sides: Axes) -> Axes:
    refuse_rows([*matrix, sides[0]])
    return (FIXED, *sides[1:])


@rule(Trait.SOLVES)
def _solve(flow: Flow, node: Apply) -> Axes:
    return _solution(*(flow[each] for each in node.inputs))


@rule("Blockwise")
def _over_batches(flow: Flow, node: Apply) -> list[Axes]:
    depth, core = node.op.batch_ndim(node), ops.traits_of(node.op.core_op)
    batch = broadcast(*(flow[each][:depth] for each in node.inputs))
    cores = [flow[each][depth:] for each in node.inputs]
    if Trait.MATMUL in core or Trait.SOLVES in core:
        return [(*batch, *(_product if Trait.MATMUL in core else _solution)(*cores[:2]))]
    refuse_rows(itertools.chain(*cores))
    return [(*batch, *(FIXED,) * (ndim_of(output) - depth)) for output in node.outputs]


@rule(Trait.PER_ITEM)
def _over_images(flow: Flow, node: Apply) -> list[Axes]:
    (batch, *image), *others = (flow[each] for each in node.inputs)
    refuse_rows(itertools.chain(image, *others))
    if len(image) < getattr(node.op, "ndim", len(getattr(node.op, "window", ()))):  # Pooling that spans all the axes.
        raise Unknown
    return [(batch, *(FIXED,) * (ndim_of(output) - 1)) for output in node.outputs]
