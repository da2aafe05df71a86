"""Forward-mode derivatives along many directions at once.

The tangent of a variable has one more axis, the last, with a place for each direction. So the graph of a whole
Jacobian is about as large as that of a gradient, however many parameters there are.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..graph.inner_graphs import graph_of
from ..graph.scan_companions import with_companions
from ..graph.traversal import rebuild, walk
from ..library import IS_AESARA, IS_BEFORE_3, Apply, Variable, grad, is_float, is_sparse, module, tensor
from ..ops import OpFromGraph, op_name, producer
from ..rewrite.workarounds import has_own_gradient

Tangents = Mapping[Variable, Variable]
# Takes a node and the tangents of those inputs that move, by position. Without a result the gradient is used.
TangentRule = Callable[[Apply, dict[int, Variable]], Variable | None]


class NoJacobian(ValueError):
    """An op whose gradient cannot be turned around."""


def moved_by(params: Sequence[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    """The variables whose values, and not just whose shapes, follow from ``params``."""
    moved = set(params)
    for node in walk(outputs)[1]:
        read = {"Shape": [], "Shape_i": [], "Second": node.inputs[1:]}.get(producer(node.outputs[0]) or "", node.inputs)
        if not moved.isdisjoint(read):
            moved.update(node.outputs)
    return moved


def push_forward(outputs: Sequence[Variable], seeds: Tangents, count: int) -> list[Variable | None]:
    """The tangents of ``outputs`` along ``count`` directions; None for one that does not move."""
    known = dict(seeds)
    for node in walk(outputs, seeds)[1]:
        moving = {place: known[each] for place, each in enumerate(node.inputs) if each in known}
        if moving and any(map(is_float, node.outputs)):
            pairs = zip(node.outputs, _through(node, moving, count))
            known |= {output: tangent for output, tangent in pairs if tangent is not None}
    return [_in_full(each, known[each]) if each in known else None for each in outputs]


def slope_along(loss: Variable, directions: Tangents, gradients: Sequence[Variable]) -> Variable:
    """The slope of a loss, in a form to differentiate. Before version 3, a loop's second gradient is wrong."""
    if IS_BEFORE_3 and any(op_name(node.op) == "Scan" for node in walk([loss])[1]):
        seeds = {param: _widened(direction).astype("float64") for param, direction in directions.items()}
        if (tangent := push_forward([loss], seeds, 1)[0]) is not None:
            return tangent.sum()
    return sum((gradient * direction).sum() for gradient, direction in zip(gradients, directions.values()))


def pull_back(node: Apply, place: int, cotangent: Variable) -> Variable:
    """The gradient of one input of a node, given that of its output."""
    inputs = [each.type() if number == place else each for number, each in enumerate(node.inputs)]
    (output,) = node.clone_with_new_inputs(inputs).outputs
    slope = grad(None, inputs[place], known_grads={output: cotangent})
    return rebuild([slope], {inputs[place]: node.inputs[place], output: node.outputs[0]})[0]


def is_product(node: Apply) -> bool:
    """Whether a node multiplies two dense vectors or matrices."""
    is_dot = op_name(getattr(node.op, "core_op", node.op)) == "Dot"
    return is_dot and all(1 <= each.ndim <= 2 and not is_sparse(each) for each in node.inputs)


def _through(node: Apply, moving: dict[int, Variable], count: int) -> Sequence[Variable | None]:
    op = node.op
    if op_name(op) == "Elemwise" and len(node.outputs) == 1:
        return [_elementwise(node, moving)]
    moving = {place: _in_full(node.inputs[place], tangent) for place, tangent in moving.items()}
    if isinstance(op, OpFromGraph) and not (has_own_gradient(op) if IS_AESARA else op.pullback_overrides):
        graph, inputs = graph_of(op), [each.copy() if is_float(each) else each for each in node.inputs]
        body = rebuild(graph.outputs, dict(zip(graph.inputs, inputs)))
        return push_forward(body, {inputs[place]: tangent for place, tangent in moving.items()}, count)
    if op_name(op) == "Scan":
        return _loop(node, moving, count)
    rule = _product if is_product(node) else _RULES.get(op_name(op))
    found = rule(node, moving) if rule else None
    return _by_gradient(node, moving, count) if found is None else [found]


def _widened(variable: Variable) -> Variable:
    return tensor.shape_padright(variable)


def _in_full(variable: Variable, tangent: Variable) -> Variable:
    """A tangent is not broadcast until an op needs that."""
    is_full = all(theirs or not ours for ours, theirs in zip(tangent.broadcastable, variable.broadcastable))
    return tangent if is_full else tensor.second(_widened(variable), tangent)


def _total(terms: Sequence[Variable]) -> Variable | None:
    return functools.reduce(operator.add, terms) if terms else None


def _elementwise(node: Apply, moving: dict[int, Variable]) -> Variable | None:
    (output,), kind = node.outputs, producer(node.outputs[0])
    if kind == "Switch":  # The branch that is not taken may be NaN.
        branches = [moving.get(place, np.float64(0)) for place in (1, 2)]
        return tensor.switch(_widened(node.inputs[0]), *branches) if moving.keys() - {0} else None
    if kind in ("Add", "Sub"):
        return _total([-tangent if kind == "Sub" and place else tangent for place, tangent in moving.items()])
    numbers = [tensor.scalar(dtype=each.dtype) for each in node.inputs]
    number = node.op(*numbers)
    slopes = grad(number, [numbers[place] for place in moving], disconnected_inputs="ignore")
    slopes = rebuild(slopes, {number: output} | dict(zip(numbers, node.inputs)))
    terms = []
    for slope, tangent in zip(map(_widened, slopes), moving.values()):
        term = slope * tangent
        if kind not in ("Mul", "Neg"):  # Zero times infinity is zero, as for a power of a dose of zero.
            term = tensor.switch(tensor.eq(slope, 0) | tensor.eq(tangent, 0), np.float64(0), term)
        terms.append(term)
    return _total(terms)


def _product(node: Apply, moving: dict[int, Variable]) -> Variable | None:
    (a, b), terms = node.inputs, []
    if 0 in moving:
        left = moving[0].swapaxes(-1, -2)
        flat = tensor.dot(left.reshape((left.shape[0] * left.shape[1], left.shape[2])) if a.ndim == 2 else left, b)
        term = flat.reshape((*tuple(left.shape)[:-1], *tuple(b.shape)[1:]))
        terms.append(term.swapaxes(-1, -2) if b.ndim == 2 else term)
    if 1 in moving:
        right = moving[1]
        flat = tensor.dot(a, right.reshape((right.shape[0], right.shape[1] * right.shape[2])) if b.ndim == 2 else right)
        terms.append(flat.reshape((*tuple(a.shape)[:-1], *tuple(right.shape)[1:])))
    return _with_ones_of(node.outputs[0], _total(terms))


def _with_ones_of(variable: Variable, tangent: Variable) -> Variable:
    """Declare the lengths of one that a reshape has forgotten, since only those are broadcast."""
    ones = [1 if is_one else None for is_one in variable.broadcastable]
    return tensor.specify_shape(tangent, (*ones, None)) if any(ones) else tangent


def _all_tangents(node: Apply, moving: dict[int, Variable], places: Sequence[int]) -> list[Variable]:
    zeros = tensor.zeros((next(iter(moving.values())).shape[-1],), "float64")
    return [moving[each] if each in moving else tensor.second(_widened(node.inputs[each]), zeros) for each in places]


def _with_same_index(node: Apply, tangents: Sequence[Variable]) -> Variable:
    return node.op(*tangents, *node.inputs[len(tangents) :])


def _join(node: Apply, moving: dict[int, Variable]) -> Variable:
    first = int(not hasattr(node.op, "axis"))  # An input, in Aesara and older PyTensor.
    axis = int(node.inputs[0].data) if first else node.op.axis
    return tensor.join(axis % node.outputs[0].ndim, *_all_tangents(node, moving, range(first, len(node.inputs))))


def _sum(node: Apply, moving: dict[int, Variable]) -> Variable:
    ndim = node.inputs[0].ndim
    return moving[0].sum([axis % ndim for axis in (range(ndim) if node.op.axis is None else node.op.axis)])


def _running_sum(node: Apply, moving: dict[int, Variable]) -> Variable | None:
    ndim, axis = node.inputs[0].ndim, node.op.axis
    is_plain = node.op.mode == "add" and (axis is not None or ndim == 1)
    return moving[0].cumsum((axis or 0) % ndim) if is_plain else None


def _reshape(node: Apply, moving: dict[int, Variable]) -> Variable:
    (output,) = node.outputs
    return _with_ones_of(output, moving[0].reshape((*output.shape, moving[0].shape[-1])))


_RULES: dict[str, TangentRule] = {
    "Alloc": lambda node, moving: tensor.alloc(moving[0], *node.inputs[1:], moving[0].shape[-1]),
    "CumOp": _running_sum,
    "DimShuffle": lambda node, moving: moving[0].dimshuffle(*node.op.new_order, node.inputs[0].ndim),
    "Join": _join,
    "MakeVector": lambda node, moving: tensor.stack(_all_tangents(node, moving, range(len(node.inputs)))),
    "SpecifyShape": lambda node, moving: _with_ones_of(node.outputs[0], moving[0]),
    "Sum": _sum,
    **dict.fromkeys(["JoinDims", "Reshape", "SplitDims"], _reshape),
    **dict.fromkeys(
        ["AdvancedSubtensor", "Subtensor"],
        lambda node, moving: _with_same_index(node, [moving[0]]),
    ),
    **dict.fromkeys(
        ["AdvancedIncSubtensor", "IncSubtensor"],
        lambda node, moving: _with_same_index(node, _all_tangents(node, moving, range(2))),
    ),
}


def _loop(node: Apply, moving: dict[int, Variable], count: int) -> list[Variable | None]:
    """The same loop with a tangent beside each state and result. Aesara's second gradient of a loop is wrong."""
    info = node.op.info
    updates = node.outputs[len(info.mit_sot_in_slices) + info.n_sit_sot + info.n_nit_sot :]
    if info.n_mit_mot or any(map(is_float, updates)):
        raise NoJacobian("there is no forward derivative of a scan that has updates, or is itself a gradient")

    def typed(variable: Variable, tangent: Variable | None) -> Variable:
        tangent = tensor.second(_widened(variable), np.zeros(count)) if tangent is None else tangent
        return tensor.specify_shape(tangent, (*(1 if is_one else None for is_one in variable.broadcastable), count))

    def of_body(results: list[Variable], stand_ins: dict[Variable, Variable]) -> list[Variable]:
        seeds = {each: tangent for each, tangent in stand_ins.items() if is_float(each)}
        return list(map(typed, results, push_forward(results, seeds, count)))

    tangents = with_companions(
        node,
        moving,
        lambda place: typed(node.inputs[place], moving.get(place)),
        lambda each: typed(each, None).type(),
        of_body,
    )
    return [tangent if is_float(each) else None for each, tangent in zip(node.outputs, tangents)]


def _by_gradient(node: Apply, moving: dict[int, Variable], count: int) -> list[Variable | None]:
    """A gradient is linear in what is passed back, so its own gradient goes forward: one direction at a time."""
    inputs = [each.type() if place in moving else each for place, each in enumerate(node.inputs)]
    outputs = node.clone_with_new_inputs(inputs).outputs
    passed = {output: output.type() for output in outputs if is_float(output)}
    options = {"disconnected_inputs": "ignore", "return_disconnected": "none"}
    real = dict(zip([*inputs, *outputs], [*node.inputs, *node.outputs]))
    real |= {value: tensor.ones_like(real[output]) for output, value in passed.items()}
    try:
        slopes = dict(zip(moving, grad(None, [inputs[place] for place in moving], known_grads=passed, **options)))
        slopes = {place: slope for place, slope in slopes.items() if slope is not None}
        cut = _coefficients(list(slopes.values()), set(passed.values()))
        real |= dict(zip(cut.values(), rebuild(list(cut), real, stop=real)))
        directions = {place: slope.type() for place, slope in slopes.items()}
        known: dict[Variable, Variable] = {}
        for slope, direction in zip(rebuild(list(slopes.values()), cut, stop=cut), directions.values()):
            known[slope] = known[slope] + direction if slope in known else direction
        changes = grad(None, list(passed.values()), known_grads=known, **options) if known else []
    except (NotImplementedError, module("gradient").NullTypeGradError) as error:
        raise NoJacobian(f"lm has no Jacobian for {node.op}, whose gradient has no gradient") from error
    found = {output: change for output, change in zip(passed, changes) if change is not None}
    columns = []
    for column in range(count):
        given = {
            each: each.type.filter_variable(moving[place][..., column].astype(each.dtype))
            for place, each in directions.items()
        }
        columns.append(rebuild(list(found.values()), real | given, stop=real))
    stacked = {output: tensor.stack(each, axis=-1).astype("float64") for output, each in zip(found, zip(*columns))}
    return [stacked.get(output) for output in outputs]


def _coefficients(slopes: Sequence[Variable], linear: set[Variable]) -> dict[Variable, Variable]:
    """Stand-ins for what multiplies the ``linear`` variables. It would be differentiated too, which not all can be."""
    found: dict[Variable, Variable] = {}
    for node in walk(slopes)[1]:
        if not linear.isdisjoint(node.inputs):
            linear = linear.union(filter(is_float, node.outputs))
            found |= {each: each.type() for each in node.inputs if each.owner and is_float(each) and each not in linear}
    return found
