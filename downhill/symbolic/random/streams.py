"""Finds how the random states in a graph advance, and restates their draws as keyed noise."""

import copy
import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..graph.cache import leaves_of
from ..graph.inner_graphs import graph_of, scan_like
from ..graph.scan_body import with_body_improved
from ..graph.traversal import constant_scalar, rebuild, shared_leaves, walk
from ..library import IS_AESARA, Apply, Variable, is_random, module, tensor
from ..ops import Trait, has_trait, op_name, producer
from . import noise
from .constraints import checked_parameters, parameters_of
from .distributions import DISTRIBUTIONS, multivariate_normal

KEY = tensor.TensorType("uint32", (2,))
MAX_TRIALS = 256  # Up to this constant number, each trial is drawn.


def implicit_updates(outputs: Sequence[Variable], explicit: Collection[Variable]) -> dict[Variable, Variable]:
    """The updates that the graph implies: default updates, and the next state of every generator."""
    found: dict[Variable, Variable] = {}
    while True:
        leaves, nodes = walk([*outputs, *found.values()])
        added = {
            state: _last_state(state, nodes) if default_update_of(state) is None else state.default_update
            for state in shared_leaves(leaves)
            if state not in explicit and state not in found
            if is_random(state) or default_update_of(state) is not None
        }
        if not added:
            return found
        found.update(added)


def implied_updates(outputs: list[Variable], explicit: Collection[Variable]) -> dict[Variable, Variable]:
    """The same for a loss and what goes with it, without a walk if there are none."""
    if all(each.default_update is None and not is_random(each) for each in leaves_of(*outputs).shared):
        return {}
    return implicit_updates(outputs, explicit)


def default_update_of(state: Variable) -> Variable | None:
    """Aesara's ``OpFromGraph`` leaves a placeholder on each shared variable that it closes over."""
    update = state.default_update
    return None if update is None or producer(update) == "UpdatePlaceholder" else update


def _sources(node: Apply) -> dict[Variable, Variable]:
    """The input behind each generator that an op returns, which it does in the order in which it takes them."""
    return dict(zip(filter(is_random, node.outputs), filter(is_random, node.inputs)))


def _last_state(generator: Variable, nodes: Sequence[Apply]) -> Variable:
    state = generator
    for node in nodes:
        if state in node.inputs:
            state = {old: new for new, old in _sources(node).items()}.get(state, state)
    if state is generator:  # An inner graph draws from it and does not return it.
        return module("tensor.random.basic").uniform.make_node(*_dummy_draw(generator)).outputs[0]
    return state


def _dummy_draw(generator: Variable) -> tuple:
    return (generator, (), None, 0.0, 1.0) if IS_AESARA else (generator, None, 0.0, 1.0)


def with_open_draws(outputs: Sequence[Variable]) -> list[Variable]:
    """Each op that draws in an inner graph, as PyMC's composite distributions do, gives way to that graph."""

    @functools.cache
    def opened(node: Apply) -> list[Variable]:
        graph = graph_of(node.op)
        return rebuild(graph.outputs, dict(zip(graph.inputs, node.inputs)), visit)

    def visit(variable: Variable) -> Variable:
        node = variable.owner
        if not (has_trait(node, Trait.HOLDS_GRAPH) and any(map(is_random, node.inputs))):
            return variable
        return with_body_improved(variable, visit) if op_name(node.op) == "Scan" else opened(node)[variable.index]

    return rebuild(outputs, {}, visit)


def has_keyed_form(node: Apply) -> bool:
    kind = op_name(node.op)
    if kind == "Scan":
        return all(has_keyed_form(each) for each in walk(node.op.inner_outputs)[1] if any(map(is_random, each.inputs)))
    if kind == "MvNormalRV":
        return not IS_AESARA  # It cannot factor a stack of matrices.
    if kind in ("BernoulliRV", "MultinomialRV"):
        return _few_trials(node) is not None
    return kind in DISTRIBUTIONS or kind in ("NormalRV", "UniformRV")


def _few_trials(node: Apply) -> int | None:
    trials = 1 if op_name(node.op) == "BernoulliRV" else constant_scalar(parameters_of(node)[0])
    return int(trials) if trials is not None and trials in range(1, MAX_TRIALS + 1) else None


def draw_keys(
    generator: np.random.Generator | np.random.RandomState, count: int, is_frozen: bool = False
) -> np.ndarray:
    """One key for each update, so that a run does not depend on how it is cut into calls."""
    if is_frozen:
        return draw_keys(copy.deepcopy(generator), 1).repeat(count)
    draw = generator.integers if isinstance(generator, np.random.Generator) else generator.randint
    return draw(2**64, size=count, dtype="uint64")


def is_frozen(generator: Variable, updates: Mapping[Variable, Variable]) -> bool:
    """Whether every update starts from the same state of a generator, and so draws the same numbers."""
    return updates.get(generator, generator) is generator


def follows_own_draws(generator: Variable, updates: Mapping[Variable, Variable]) -> bool:
    """Whether a generator stays or moves on by drawing, as keys can; it might be given another's state."""
    return origin_of(updates.get(generator, generator))[0] is generator


def origin_of(state: Variable) -> tuple[Variable, int]:
    """The generator from which a state follows by draws alone, and their number."""
    draws = 0
    while state.owner is not None and state in (sources := _sources(state.owner)):
        state, draws = sources[state], draws + 1
    return state, draws


def with_keyed_draws(outputs: Sequence[Variable], keys: Mapping[Variable, Variable]) -> list[Variable]:
    """``outputs`` with each draw computed from its generator's key, a ``uint32`` vector of two."""
    key_of = {generator: (key[0], key[1]) for generator, key in keys.items()}
    return _redrawn(outputs, key_of) if keys else list(outputs)


def _redrawn(outputs: Sequence[Variable], key_of: dict[Variable, noise.NoiseKey]) -> list[Variable]:
    """Adds the key of each later state of a generator to ``key_of``."""
    keyed_loop = functools.cache(functools.partial(_keyed_loop, key_of=key_of))

    def redraw(variable: Variable) -> Variable:
        node = variable.owner
        generators = list(filter(is_random, node.inputs))
        if not (generators and all(each in key_of for each in generators) and has_keyed_form(node)):
            return variable  # It is left to its perform, as are the draws that follow it.
        if op_name(node.op) == "Scan":
            result = keyed_loop(node).outputs[variable.index]
            if not is_random(variable):
                return result
            key_of[variable] = result[0], result[1]
            return variable
        key = key_of[node.inputs[0]]
        if is_random(variable):
            key_of[variable] = noise.derive(key, 0)
            return variable
        return tensor.specify_shape(_draw(node, key).astype(variable.dtype), variable.type.shape)

    return rebuild(outputs, {}, redraw)


def _keyed_loop(node: Apply, key_of: Mapping[Variable, noise.NoiseKey]) -> Apply:
    """The same loop, with keys in place of its generators."""
    op, body = node.op, graph_of(node.op)

    def packed(variables: Sequence[Variable], keys: Mapping[Variable, noise.NoiseKey]) -> list[Variable]:
        return [KEY.filter_variable(tensor.stack(keys[each])) if is_random(each) else each for each in variables]

    inputs = [KEY() if is_random(each) else each for each in body.inputs]
    inner = {old: (new[0], new[1]) for old, new in zip(body.inputs, inputs) if is_random(old)}
    results = packed(_redrawn(body.outputs, inner), inner)
    results = [old.type.filter_variable(new) if not is_random(old) else new for old, new in zip(body.outputs, results)]
    return scan_like(op, inputs, results).make_node(*packed(node.inputs, key_of))


def _shape_of(node: Apply) -> list[Variable]:
    size, op = node.inputs[1], node.op
    if not isinstance(size.type, tensor.TensorType) or tensor.get_vector_length(size) == 0:
        pairs = zip(parameters_of(node), op.ndims_params)
        size = tensor.add(*(each[(..., *[0] * core)] if core else each for each, core in pairs), 0).shape
    batch = [size[axis] for axis in range(node.outputs[1].ndim - op.ndim_supp)]
    return [*batch, *(each.shape[-1] for each in node.inputs[len(node.inputs) - op.ndim_supp :])]


def _draw(node: Apply, key: noise.NoiseKey) -> Variable:
    kind, dtype, parameters, shape = op_name(node.op), node.outputs[1].dtype, checked_parameters(node), _shape_of(node)
    if kind == "NormalRV":
        mean, deviation = (each.astype(dtype) for each in parameters)
        return mean + deviation * noise.normal(key, shape, dtype)
    if kind == "UniformRV":
        low, high = (each.astype(dtype) for each in parameters)
        return low + (high - low) * noise.uniform(key, shape, dtype)
    if kind in ("BernoulliRV", "BinomialRV") and (trials := _few_trials(node)):
        chance = parameters[-1].astype("float32")
        if trials == 1:
            return noise.uniform(key, shape, "float32") < chance
        return (noise.uniform(key, [*shape, trials], "float32") < tensor.shape_padright(chance)).sum(axis=-1)
    if kind == "MvNormalRV":
        mean, covariance = (each.astype(dtype) for each in parameters)
        return multivariate_normal(noise.Noise(key, shape, dtype), mean, covariance, node.op.method)
    if kind == "MultinomialRV":
        others = parameters[1][..., :-1]  # As in NumPy, the last outcome takes whatever chance is left.
        rest = tensor.maximum(1 - others.sum(axis=-1, keepdims=True), 0)
        chances = tensor.shape_padaxis(tensor.concatenate([others, rest], axis=-1), -2)
        outcomes = _from_table("CategoricalRV", node, key, [*shape[:-1], _few_trials(node)], [chances])
        return tensor.eq(tensor.shape_padright(outcomes), tensor.arange(shape[-1])).sum(axis=-2, dtype="int64")
    return _from_table(kind, node, key, shape, parameters)


def _from_table(kind: str, node: Apply, key: noise.NoiseKey, shape: list[Variable], given: list[Variable]) -> Variable:
    draw, dtype = DISTRIBUTIONS[kind]
    dtype = dtype or ("float32" if node.outputs[1].dtype == "float32" else "float64")
    return draw(noise.Noise(key, shape, dtype), *(each.astype(dtype) for each in given))
