"""Finds what is valid in a loss but is more often a slip, so that the user can be told."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from .. import ops
from ..analysis.row_order import Flow
from ..analysis.row_order.axes import has_rows, ndim_of
from ..analysis.shapes import KnownShape, Lengths, Unknown
from ..graph.patterns import squared_in
from ..graph.traversal import free_inputs, shared_leaves, walk
from ..library import Apply, Variable, is_float
from ..ops import Trait, has_trait, producer


def _reached_from(
    sources: Iterable[Variable],
    nodes: Sequence[Apply],
    inputs_of: Callable[[Apply], Sequence[Variable]] = lambda node: node.inputs,
) -> set[Variable]:
    reached = set(sources)
    for node in nodes:
        if not reached.isdisjoint(inputs_of(node)):
            reached.update(node.outputs)
    return reached


def crossed_shapes(
    outputs: Sequence[Variable], params: Collection[Variable], lengths: Lengths
) -> tuple[KnownShape, KnownShape] | None:
    """The shapes of a prediction and a target, if one is a column and the other a vector, so that they broadcast."""
    leaves, nodes = walk(outputs)
    arrays = {leaf for leaf in leaves if not all(getattr(leaf.type, "broadcastable", ()))}.difference(params)
    from_data = _reached_from(free_inputs(leaves) or arrays, nodes, ops.value_inputs)
    from_params = _reached_from(params, nodes, ops.value_inputs)
    for node in nodes:
        if ops.op_name(node.op) != "Elemwise":
            continue
        for vector, column in itertools.permutations([each for each in node.inputs if each in from_data], 2):
            if (vector in from_params) != (column in from_params) and _is_padded_vector(vector):
                with contextlib.suppress(Unknown):
                    *ones, rows = lengths.shape(vector)
                    if rows > 1 and lengths.shape(column) == (rows, *ones) and not _is_used_as_matrix(node, nodes):
                        return ((rows,), (rows, *ones)) if vector in from_params else ((rows, *ones), (rows,))
    return None


def _is_used_as_matrix(source: Apply, nodes: Sequence[Apply]) -> bool:
    """Whether its result is multiplied, joined or indexed as a matrix, as a kernel is. A slip is only added up."""
    pairs = set(source.outputs)
    for node in nodes:
        if pairs.isdisjoint(ops.value_inputs(node)) or has_trait(node, Trait.REDUCES):
            continue
        if _picks_rows(node) or has_trait(node, Trait.ELEMENTWISE, Trait.REARRANGES, Trait.ALONG_AXES):
            pairs.update(node.outputs)
        elif any(ndim_of(each) > 1 for each in pairs.intersection(node.inputs)):
            return True
    return False


def _picks_rows(node: Apply) -> bool:
    """By one slice, mask or index, as may be done to a prediction that was thought to be a vector or a column."""
    return has_trait(node, Trait.INDEXES) and len(list(ops.index_of(node))) == 1


def _is_padded_vector(variable: Variable) -> bool:
    """Broadcasting has put axes before it. A column that has been transposed is meant to be a row."""
    if variable.ndim < 2 or not all(variable.broadcastable[:-1]) or variable.broadcastable[-1]:
        return False
    return producer(variable) != "DimShuffle" or variable.owner.op.new_order[-1] == variable.owner.inputs[0].ndim - 1


def adds_prior_to_total(loss: Variable, params: Collection[Variable], flow: Flow) -> bool:
    """Whether a term that uses no data is added to a sum over the rows, which grows with the batch."""
    leaves, nodes = walk([loss])
    from_data = _reached_from(free_inputs(leaves), nodes)
    priors = _reached_from(params, nodes) - from_data
    totals: set[Variable] = set()
    flow.follow([loss])
    for node in nodes:
        if not totals.isdisjoint(node.inputs):
            if _adds_inputs(node) and not priors.isdisjoint(node.inputs):
                return True
            # A mean divides by a length, which comes from the data too.
            of_data = [place for place, each in enumerate(node.inputs) if each in from_data]
            if ops.is_linear_in(node, of_data) or ops.rearranges(node):
                totals.add(node.outputs[0])
        elif (producer(node.outputs[0]) == "Sum" or ops.contracts(node)) and _sums_rows(node, flow):
            totals.add(node.outputs[0])
    return False


def _adds_inputs(node: Apply) -> bool:
    """Or lays them side by side for a sum. A choice between them is linear too, and adds nothing."""
    return ops.is_linear_in(node, range(len(node.inputs)))


def _sums_rows(node: Apply, flow: Flow) -> bool:
    before, after = flow.state(node.inputs[0]), flow.state(node.outputs[0])
    if isinstance(before, str) or isinstance(after, str):  # The rows were lost sight of.
        return ndim_of(node.inputs[0]) > ndim_of(node.outputs[0]) == 0
    return has_rows(before) and not has_rows(after)


def integers_used_as_floats(loss: Variable) -> list[Variable]:
    """The integer shared variables whose every use is floating-point arithmetic."""
    leaves, nodes = walk([loss])
    integers = [each for each in shared_leaves(leaves) if "int" in getattr(each.type, "dtype", "")]
    readers = defaultdict(list)
    for node in nodes if integers else ():
        for each in ops.value_inputs(node):
            readers[each].append(node)
    verdicts: dict[Variable, bool] = {}

    def feeds_floats(variable: Variable, node: Apply) -> bool:
        result, kind = node.outputs[0], producer(node.outputs[0])
        if ops.selects(node):
            return variable not in node.inputs[1:] and verdicts[result]
        if kind in ("Second", "Switch") or has_trait(node, Trait.SCATTERS):  # A fill value, as for what is missing.
            return False
        places = [place for place, each in enumerate(node.inputs) if each is variable]
        is_linear = all(ops.is_linear_in(node, [place]) for place in places)
        if is_float(result):
            return is_linear or has_trait(node, Trait.ELEMENTWISE)
        is_arithmetic = is_linear or kind in ("Abs", "Cast") or squared_in(result) is not None
        return is_arithmetic and verdicts[result]

    computed = [output for node in reversed(nodes) for output in node.outputs] if integers else []
    for variable in (*computed, *integers):
        verdicts[variable] = bool(readers[variable]) and all(feeds_floats(variable, node) for node in readers[variable])
    return [each for each in integers if verdicts[each]]
