"""Jacobian-vector products (JVP), or forward-mode derivatives.

A tangent is derived for one direction, in float64, and ``vmap`` gives it for many. So the graph of a whole Jacobian is
about as large as that of a gradient, however many parameters there are.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..graph.inner_graphs import graph_of, has_own_gradient
from ..graph.scan_parts import ScanParts, Tapped, copied_parts, scan_of
from ..graph.traversal import rebuild, remake, walk
from ..library import IS_AESARA, IS_BEFORE_3, Apply, Variable, grad, is_float, is_sparse, module, tensor
from ..ops import (
    Rules,
    core_op,
    is_linear_in,
    is_lower,
    kind_of,
    op_name,
    operands,
    passes_through,
    producer,
    value_inputs,
)
from ..vmap import vmap

Tangents = Mapping[Variable, Variable]
Moving = dict[int, Variable]  # The tangents of those inputs of a node that have one, by position.
Results = Sequence[Variable | None]  # A tangent for each output, or None for one that does not move.

_RULES = Rules[Callable[[Apply, Moving], Results]]()


class NoJacobian(ValueError):
    """An op whose gradient cannot be turned around."""


def moved_by(params: Sequence[Variable], outputs: Sequence[Variable]) -> set[Variable]:
    """The variables whose values, and not just whose shapes, follow from ``params``."""
    moved = set(params)
    for node in walk(outputs)[1]:
        if not moved.isdisjoint(value_inputs(node)):
            moved.update(node.outputs)
    return moved


def jvp(outputs: Sequence[Variable], directions: Tangents, careful: bool = True) -> list[Variable | None]:
    """The tangents of ``outputs`` along one direction; None for one that does not move.

    Unless they are ``careful``, zero times infinity may be NaN.
    """
    known = {each: _as_tangent(each, direction) for each, direction in directions.items()}
    for node in walk(outputs, directions)[1]:
        read = value_inputs(node)
        moving = {place: known[each] for place, each in enumerate(node.inputs) if each in known and each in read}
        if moving and any(str(getattr(each.type, "dtype", "")).startswith("complex") for each in node.outputs):
            raise NoJacobian(f"there is no Jacobian through the complex result of {node.op}")
        if moving and any(map(is_float, node.outputs)):
            rule = _RULES.find(node) or _default
            tangents = _by_slopes(node, moving, careful) if rule is _elementwise else rule(node, moving)
            for output, tangent in zip(node.outputs, tangents):
                if tangent is not None and is_float(output):
                    known.setdefault(output, _as_tangent(output, tangent))
    return [_in_full(each, known[each]) if each in known else None for each in outputs]


def push_forward(outputs: Sequence[Variable], seeds: Tangents, count: int) -> list[Variable | None]:
    """The same along ``count`` directions, for which the seeds and the tangents have one more axis, the last."""
    batches = {each: seed.dimshuffle(seed.ndim - 1, *range(seed.ndim - 1)) for each, seed in seeds.items()}
    directions = {each: tensor.TensorType(batch.dtype, batch.type.shape[1:])() for each, batch in batches.items()}
    tangents = jvp(outputs, directions)
    if not (moving := list(dict.fromkeys(each for each in tangents if each is not None))):
        return tangents
    stacked = {
        one: tensor.specify_shape(many, (count, *[None] * one.ndim)).dimshuffle(*range(1, many.ndim), 0)
        for one, many in zip(moving, vmap(moving, dict(zip(directions.values(), batches.values())), count))
    }
    return [stacked.get(each) for each in tangents]


def slope_along(loss: Variable, directions: Tangents, gradients: Sequence[Variable]) -> Variable:
    """The slope of a loss, in a form to differentiate. Before version 3, a loop's second gradient is wrong."""
    has_loop = IS_BEFORE_3 and any(op_name(node.op) == "Scan" for node in walk([loss])[1])
    if has_loop and (tangent := jvp([loss], directions)[0]) is not None:
        return tangent
    return sum((gradient * direction).sum() for gradient, direction in zip(gradients, directions.values()))


def pull_back(node: Apply, place: int, cotangent: Variable) -> Variable:
    """The gradient of one input of a node, given that of its output."""
    inputs = [each.type() if number == place else each for number, each in enumerate(node.inputs)]
    (output,) = node.clone_with_new_inputs(inputs).outputs
    slope = grad(None, inputs[place], known_grads={output: cotangent})
    return rebuild([slope], {inputs[place]: node.inputs[place], output: node.outputs[0]})[0]


def _is_dense(variable: Variable) -> bool:
    return isinstance(variable.type, tensor.TensorType) and not is_sparse(variable)


def _as_tangent(variable: Variable, change: Variable) -> Variable:
    """In float64, and with the variable's lengths of one declared, since only those are broadcast."""
    change = change.astype("float64")
    if not _is_dense(variable) or all(map(operator.le, variable.broadcastable, change.broadcastable)):
        return change
    return tensor.specify_shape(change, [1 if is_one else None for is_one in variable.broadcastable])


def _in_full(variable: Variable, tangent: Variable | None) -> Variable:
    """A tangent with the shape of its variable; None is zero. Until an op needs this, it is left to broadcasting."""
    if not _is_dense(variable):
        return tangent
    if tangent is None or any(map(operator.gt, tangent.broadcastable, variable.broadcastable)):
        tangent = tensor.second(variable, np.float64(0) if tangent is None else tangent)
    return _as_tangent(variable, tangent)


def _all_in_full(node: Apply, moving: Moving) -> Moving:
    return {place: _in_full(node.inputs[place], tangent) for place, tangent in moving.items()}


def _total(terms: Sequence[Variable]) -> Variable | None:
    return functools.reduce(operator.add, terms) if terms else None


def _default(node: Apply, moving: Moving) -> Results:
    """An op that is linear, or linear in each input by itself, is its own derivative."""
    moving = _all_in_full(node, moving)
    if passes_through(node):
        return [moving.get(0)]
    linear = [place for place, each in enumerate(node.inputs) if is_linear_in(node, [place]) and each in operands(node)]
    if not moving.keys() <= set(linear) or any(is_sparse(node.inputs[place]) for place in moving):
        return _by_gradient(node, moving)
    if is_linear_in(node, linear):
        return _applied_to(node, {place: _in_full(node.inputs[place], moving.get(place)) for place in linear})
    return list(map(_total, list(zip(*(_applied_to(node, dict([each])) for each in moving.items())))))


def _applied_to(node: Apply, tangents: Moving) -> list[Variable]:
    if hasattr(core_op(node.op), "dtype"):  # It is made for one type.
        tangents = {place: each.astype(node.outputs[0].dtype) for place, each in tangents.items()}
    elif kind_of(core_op(node.op)) == "OpFromGraph":  # So is its graph.
        tangents = {place: each.astype(node.inputs[place].dtype) for place, each in tangents.items()}
    return remake(node, [tangents.get(place, each) for place, each in enumerate(node.inputs)])


@_RULES.register("Elemwise")
def _elementwise(node: Apply, moving: Moving) -> Results:
    return _by_slopes(node, moving, careful=True)


def _by_slopes(node: Apply, moving: Moving, careful: bool) -> Results:
    if len(node.outputs) > 1 or op_name(node.op) != "Elemwise":
        return _by_gradient(node, _all_in_full(node, moving))
    (output,), kind = node.outputs, producer(node.outputs[0])
    if kind == "Switch":  # The branch that is not taken may be NaN.
        branches = [moving.get(place, np.float64(0)) for place in (1, 2)]
        return [tensor.switch(node.inputs[0], *branches) if moving.keys() - {0} else None]
    if kind == "Second":
        return [moving[1]]
    if kind in ("Add", "Sub"):
        return [_total([-tangent if kind == "Sub" and place else tangent for place, tangent in moving.items()])]
    numbers, number, slopes = _slopes(node.op, tuple(each.dtype for each in node.inputs), tuple(moving))
    moving = {place: tangent for place, tangent in moving.items() if place in slopes}
    factors = rebuild([slopes[place] for place in moving], {number: output} | dict(zip(numbers, node.inputs)))
    terms = []
    for slope, tangent in zip(factors, moving.values()):
        term = slope * tangent
        if careful and kind not in ("Mul", "Neg"):  # Zero times infinity is zero, as for a power of a dose of zero.
            term = tensor.switch(tensor.eq(slope, 0) | tensor.eq(tangent, 0), np.float64(0), term)
        terms.append(term)
    return [_total(terms)]


@functools.lru_cache(256)
def _slopes(op: Any, dtypes: Sequence[str], places: Sequence[int]) -> tuple[list[Variable], Variable, Moving]:
    """An elementwise op on scalars: those, its result, and the partial derivatives that it has at these places."""
    numbers = [tensor.scalar(dtype=dtype) for dtype in dtypes]
    number = op(*numbers)
    slopes = _gradients({number: tensor.constant(np.ones((), number.dtype))}, [numbers[each] for each in places], op)
    return numbers, number, {place: slope for place, slope in zip(places, slopes) if slope is not None}


@_RULES.register("OpFromGraph")
def _through_graph(node: Apply, moving: Moving) -> Results:
    op, moving = node.op, _all_in_full(node, moving)
    if has_own_gradient(op) if IS_BEFORE_3 else op.pullback_overrides:
        return _by_gradient(node, moving)
    graph, inputs = graph_of(op), [each.copy() if is_float(each) else each for each in node.inputs]
    body = rebuild(graph.outputs, dict(zip(graph.inputs, inputs)))
    return jvp(body, {inputs[place]: tangent for place, tangent in moving.items()})


@_RULES.register("Blockwise")
def _through_batch(node: Apply, moving: Moving) -> Results:
    """A vectorized loop gets its tangent loop, which is cheaper than a gradient of its gradient."""
    if op_name(node.op.core_op) != "Scan":
        return _default(node, moving)
    core, moving = node.op._create_dummy_core_node(node.inputs), _all_in_full(node, moving)
    directions = {place: core.inputs[place].type.clone(dtype="float64")() for place in moving}
    found = {output: each for output, each in zip(node.outputs, _through_loop(core, directions)) if each is not None}
    batches = dict(zip([*core.inputs, *core.outputs], [*node.inputs, *node.outputs]))
    batches |= {direction: moving[place] for place, direction in directions.items()}
    found = dict(zip(found, module("graph.replace").vectorize_graph(list(found.values()), batches)))
    return [found.get(output) for output in node.outputs]


def _eigensystem(node: Apply, moving: Moving) -> Results:
    (values, vectors), change = node.outputs, _all_in_full(node, moving)[0]
    lower = change if is_lower(node.op) else change.T
    turned = vectors.T @ (tensor.tril(lower) + tensor.tril(lower, -1).T) @ vectors
    is_diagonal = tensor.eye(values.shape[0], dtype="bool")
    return [
        turned.diagonal(),
        vectors @ tensor.switch(is_diagonal, 0, turned / (values - values[:, None] + is_diagonal)),
    ]


def _matrix_exponential(node: Apply, moving: Moving) -> Results:
    """Its derivative is a corner of the exponential of a block matrix."""
    (a,), change = node.inputs, _all_in_full(node, moving)[0]
    blocks = tensor.join(0, tensor.join(1, a, change), tensor.join(1, a.zeros_like(), a))
    return [node.op(blocks)[: a.shape[0], a.shape[0] :]]


if IS_AESARA:  # It has their gradients as ops without gradients.
    _RULES.update({"Eigh": _eigensystem, "downhill.AnyEigh": _eigensystem, "Expm": _matrix_exponential})


@_RULES.register("Scan")
def _through_loop(node: Apply, moving: Moving) -> Results:
    """The same loop, with a tangent beside each sequence, state, result and constant that moves."""
    given = copied_parts(node)
    parts, outer = _without_until(node, given), {node.inputs[place]: each for place, each in moving.items()}
    seeds, results = _moving_in_body(given, outer)
    inner = {each: each.type.clone(dtype="float64")() for each in seeds}
    found = dict(zip(results, jvp(results, inner)))

    def of_result(value: Variable) -> Variable:
        return _in_full(value, found[value])

    places: dict[int, int] = {}  # For each output that moves, where the new loop has its tangent.
    tapped, mapped, untraced = list[Tapped](), list[tuple[Variable, Variable]](), list(parts.untraced)
    for number, (each, whole) in enumerate(zip(parts.tapped, given.tapped)):
        tapped.append(each)
        if each.reads[0] in inner:
            places[number], buffer = len(tapped), _in_full(whole.buffer, outer.get(whole.buffer))
            buffer = buffer if each is whole else _in_full(each.buffer, buffer[: each.buffer.shape[0]])
            reads = {tap: inner[read] for tap, read in each.reads.items()}
            writes = {tap: of_result(value) for tap, value in each.writes.items()}
            tapped.append(each._replace(buffer=buffer, reads=reads, writes=writes))
    for number, (length, value) in enumerate(parts.mapped, len(parts.tapped)):
        if found[value] is not None:
            places[number] = len(tapped) + len(mapped)
            mapped.append((length, of_result(value)))
    for number, (start, state, value) in enumerate(parts.untraced, len(parts.tapped) + len(parts.mapped)):
        if state in inner:
            places[number] = len(tapped) + len(mapped) + len(untraced)
            untraced.append((_in_full(start, outer.get(start)), inner[state], of_result(value)))
    if not places:
        return [None] * len(node.outputs)
    sequences, constants = (
        [*pairs, *((_in_full(each, outer[each]), inner[read]) for each, read in pairs if read in inner)]
        for pairs in (parts.sequences, parts.constants)
    )
    joint = ScanParts(parts.steps, sequences, tapped, mapped, untraced, constants, parts.until)
    outputs = scan_of(joint, mode=node.op.mode, name=node.op.name).outputs
    return [outputs[places[number]] if number in places else None for number in range(len(node.outputs))]


def _moving_in_body(parts: ScanParts, outer: Tangents) -> tuple[list[Variable], list[Variable]]:
    """The inputs of the body that move at some step, and all its results."""
    states = [(each.buffer, list(each.reads.values()), list(each.writes.values())) for each in parts.tapped]
    states += [(start, [state], [following]) for start, state, following in parts.untraced]
    results = [*(each for _, _, writes in states for each in writes), *(value for _, value in parts.mapped)]
    seeds: list[Variable] = []
    reached = [inner for each, inner in (*parts.sequences, *parts.constants) if each in outer]
    reached += [each for start, reads, _ in states if start in outer for each in reads]
    while reached:
        seeds += reached
        moved = set(filter(is_float, moved_by(seeds, results)))
        reached = [x for _, reads, writes in states if moved.intersection(writes) for x in reads if x not in moved]
    return seeds, results


def _without_until(loop: Apply, parts: ScanParts) -> ScanParts:
    """For as many steps as the loop has made, which are then the same for all directions."""
    if parts.until is None or not (parts.tapped or parts.mapped):
        return parts
    steps = loop.outputs[0].shape[0] + (parts.tapped[0].earliest if parts.tapped else 0)
    tapped = [each._replace(buffer=each.buffer[: steps - each.earliest]) for each in parts.tapped]
    return parts._replace(steps=steps, tapped=tapped, mapped=[(steps, value) for _, value in parts.mapped], until=None)


def _gradients(cotangents: Tangents, inputs: list[Variable], op: Any) -> Results:
    try:
        return grad(None, inputs, known_grads=cotangents, disconnected_inputs="ignore", return_disconnected="none")
    except (NotImplementedError, module("gradient").NullTypeGradError, module("graph.utils").MethodNotDefined) as error:
        raise NoJacobian(f"there is no Jacobian for {op}, whose gradient has no gradient") from error


def _by_gradient(node: Apply, moving: Moving) -> Results:
    """A gradient is linear in what is passed back, so its own gradient goes forward."""
    inputs = [each.type() if place in moving else each for place, each in enumerate(node.inputs)]
    outputs = node.clone_with_new_inputs(inputs).outputs
    passed = {output: output.type() for output in outputs if is_float(output)}
    real = dict(zip([*inputs, *outputs], [*node.inputs, *node.outputs]))
    real |= {value: real[each] if is_sparse(each) else real[each].ones_like() for each, value in passed.items()}
    slopes = dict(zip(moving, _gradients(passed, [inputs[place] for place in moving], node.op)))
    slopes = {place: slope for place, slope in slopes.items() if slope is not None}
    cut = _coefficients(list(slopes.values()), set(passed.values()))
    real |= dict(zip(cut.values(), rebuild(list(cut), real, stop=real)))
    known: dict[Variable, Variable] = {}
    for place, slope in zip(slopes, rebuild(list(slopes.values()), cut, stop=cut)):
        direction = slope.type()
        real[direction] = slope.type.filter_variable(moving[place].astype(slope.dtype))
        known[slope.copy()] = direction  # One slope may be computed from another, which must get its share too.
    changes = _gradients(known, list(passed.values()), node.op) if known else []
    found = {output: change for output, change in zip(passed, changes) if change is not None}
    found = dict(zip(found, rebuild(list(found.values()), real, stop=real)))
    return [found.get(output) for output in outputs]


def _coefficients(slopes: Sequence[Variable], linear: set[Variable]) -> dict[Variable, Variable]:
    """Stand-ins for what multiplies the ``linear`` variables. It would be differentiated too, which not all can be."""
    found: dict[Variable, Variable] = {}
    for node in walk(slopes)[1]:
        if not linear.isdisjoint(node.inputs):
            linear = linear.union(filter(is_float, node.outputs))
            found |= {each: each.type() for each in node.inputs if each.owner and is_float(each) and each not in linear}
    return found
