"""Ops that hold other ops, whose checks and known values PyTensor's translation would lose."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ...symbolic.backends.jax_dispatch import has_own_translation
from ...symbolic.library import Apply, Variable
from ...symbolic.ops import kind_of, producer
from .translation import RULES, JaxValue, NeedsValue, Translation, cast, is_known, rule


@rule("OpFromGraph")
def _inline(translation: Translation, node: Apply, *inputs: JaxValue) -> list[JaxValue]:
    if has_own_translation(node.op) and not is_known(*inputs):
        return translation.by_library(node, *inputs)
    inner = translation.inside(node.op.inner_inputs, inputs)
    results = inner.values(node.op.inner_outputs)
    translation.note(inner.failure)
    return results


@rule("Blockwise")
def _for_each(translation: Translation, node: Apply, *inputs: JaxValue) -> Any:
    op = node.op
    if kind_of(op.core_op) not in RULES or is_known(*inputs):
        return translation.by_library(node, *inputs)
    core, batch_ndim = op._create_dummy_core_node(node.inputs), op.batch_ndim(node)
    # What is the same for all is passed as it is, and so stays known.
    common = [_common(translation, *pair, batch_ndim) for pair in zip(node.inputs, inputs)]
    same = {place for place, each in enumerate(common) if each is not None}
    arguments = [common[place] if place in same else each for place, each in enumerate(inputs)]
    batch_shape = translation.call(node, np.broadcast_shapes, *(each.shape[:batch_ndim] for each in inputs))
    failures = []

    def once(*values: JaxValue) -> tuple[JaxValue, ...]:
        inner = translation.inside((), ())
        results = inner.apply(core, values)
        failures.append(inner.failure)
        return *results, inner.failure

    def signature(cores: Any) -> str:
        return ",".join(f"({','.join(names)})" for names in cores)

    if len(same) < len(inputs):
        varying = [names for place, names in enumerate(op.inputs_sig) if place not in same]
        once = jnp.vectorize(once, excluded=same, signature=f"{signature(varying)}->{signature([*op.outputs_sig, ()])}")
    *results, failure = translation.call(node, once, *arguments)
    if not is_known(*failures):
        translation.note(jnp.max(failure, initial=0))
    core_shapes = [each.shape[each.ndim - len(names) :] for each, names in zip(results, op.outputs_sig)]
    return [jnp.broadcast_to(each, (*batch_shape, *shape)) for each, shape in zip(results, core_shapes)]


def _common(translation: Translation, variable: Variable, value: JaxValue, batch_ndim: int) -> JaxValue | None:
    """The one core that an input repeats along its batch axes, if that can be seen."""
    if all(length == 1 for length in value.shape[:batch_ndim]):
        return value.reshape(value.shape[batch_ndim:])
    if producer(variable) == "Alloc" and is_known(source := translation.known[variable.owner.inputs[0]]):
        value = np.broadcast_to(source, value.shape)
    if is_known(value) and value.size and (value == value[(0,) * batch_ndim]).all():
        return value[(0,) * batch_ndim]
    return None


@rule("IfElse")
def _choose(translation: Translation, node: Apply, condition: JaxValue) -> list[JaxValue]:
    """Unless the condition is known both sides are computed, but only the checks of the chosen one count."""
    count = len(node.outputs)
    sides = {True: node.inputs[1 : 1 + count], False: node.inputs[1 + count :]}
    if is_known(condition):
        return translation.values(sides[bool(condition)])
    results = []
    for side, variables in sides.items():
        if (node.inputs[0], side) not in translation.branches:
            translation.branches[node.inputs[0], side] = Translation(
                translation.known, translation.context, translation.reported, is_conditional=True
            )
        branch = translation.branches[node.inputs[0], side]
        results.append(branch.values(variables))
        if not is_known(branch.failure):
            translation.note(jnp.where(cast(condition, "bool") == side, branch.failure, 0))
    if any(np.shape(a) != np.shape(b) for a, b in zip(*results)):
        raise NeedsValue(node)
    return [jnp.where(condition, a, b) for a, b in zip(*results)]
