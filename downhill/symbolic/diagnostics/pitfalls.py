"""Finds what is valid in a loss but is more often a slip, so that the user can be told."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from ..analysis.row_order import Flow
from ..analysis.row_order.axes import has_rows, ndim_of
from ..analysis.shapes import KnownShape, Lengths, Unknown
from ..graph.traversal import free_inputs, shared_leaves, walk
from ..library import Apply, Variable, is_float, module
from ..ops import op_name, producer

_CheckAndRaise = module("raise_op").CheckAndRaise
_SUMS = {"Add", "Join", "MakeVector", "Sub"}
_SCALINGS = {"Cast", "DimShuffle", "Identity", "Mul", "Neg", "Reshape", "Sum", "TrueDiv"}
_PRODUCTS = {"Blockwise", "Dot", "sparse.Dot"}
_ARITHMETIC = _SUMS | _SCALINGS | _PRODUCTS | {"Abs", "Pow", "Sqr"}
_PICKS = {"AdvancedSubtensor", "Reshape", "SpecifyShape", "Subtensor"}


def _reached_from(sources: Iterable[Variable], nodes: Sequence[Apply]) -> set[Variable]:
    reached = set(sources)
    for node in nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def crossed_shapes(
    outputs: Sequence[Variable], params: Collection[Variable], lengths: Lengths
) -> tuple[KnownShape, KnownShape] | None:
    """The shapes of a prediction and a target, if one is a column and the other a vector, so that they broadcast."""
    leaves, nodes = walk(outputs)
    sources = free_inputs(leaves) or {leaf for leaf in leaves if ndim_of(leaf)}.difference(params)
    from_data = _reached_from(sources, nodes)
    from_params = _reached_from(params, [node for node in nodes if op_name(node.op) not in ("Shape", "Shape_i")])
    for node in nodes:
        if op_name(node.op) != "Elemwise":
            continue
        for vector, column in itertools.permutations([each for each in node.inputs if each in from_data], 2):
            if (vector in from_params) != (column in from_params) and _is_padded_vector(vector):
                with contextlib.suppress(Unknown):
                    *ones, rows = lengths.shape(vector)
                    if rows > 1 and lengths.shape(column) == (rows, *ones):
                        return ((rows,), (rows, *ones)) if vector in from_params else ((rows, *ones), (rows,))
    return None


def _is_padded_vector(variable: Variable) -> bool:
    return variable.ndim > 1 and all(variable.broadcastable[:-1]) and not variable.broadcastable[-1]


def adds_prior_to_total(loss: Variable, params: Collection[Variable], flow: Flow) -> bool:
    """Whether a term that uses no data is added to a sum over the rows, which grows with the batch."""
    leaves, nodes = walk([loss])
    from_data = _reached_from(free_inputs(leaves), nodes)
    priors = _reached_from(params, nodes) - from_data
    totals: set[Variable] = set()
    flow.follow([loss])
    for node in nodes:
        result, kind = node.outputs[0], producer(node.outputs[0])
        if not totals.isdisjoint(node.inputs):
            if kind in _SUMS and not priors.isdisjoint(node.inputs):
                return True
            # A mean divides by a length, which comes from the data too.
            is_scaled = kind in _SCALINGS and sum(each in from_data for each in node.inputs) == 1
            if kind in _SUMS or is_scaled or isinstance(node.op, _CheckAndRaise):
                totals.add(result)
        elif (kind == "Sum" or kind in _PRODUCTS) and _sums_rows(node, flow):
            totals.add(result)
    return False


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
        if op_name(node.op) not in ("Shape", "Shape_i"):
            for each in node.inputs:
                readers[each].append(node)
    verdicts: dict[Variable, bool] = {}

    def feeds_floats(variable: Variable, node: Apply) -> bool:
        result, kind = node.outputs[0], producer(node.outputs[0])
        if kind in _PICKS:
            return variable not in node.inputs[1:] and verdicts[result]
        is_function = op_name(node.op) == "Elemwise" and kind not in ("Second", "Switch")
        return (is_function or kind in _ARITHMETIC) if is_float(result) else kind in _ARITHMETIC and verdicts[result]

    computed = [output for node in reversed(nodes) for output in node.outputs] if integers else []
    for variable in (*computed, *integers):
        verdicts[variable] = bool(readers[variable]) and all(feeds_floats(variable, node) for node in readers[variable])
    return [each for each in integers if verdicts[each]]
