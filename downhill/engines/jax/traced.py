"""A step as a pure function of JAX arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ...compiler.errors import Unsupported
from ...helpers.lru_cache import LRUCache
from ...symbolic.backends.jax_dispatch import import_translations
from ...symbolic.graph import traversal
from ...symbolic.library import Constant, Variable, is_random, is_sparse, tensor
from ...symbolic.random import streams
from ...symbolic.random.constraints import with_checked_draws
from ...symbolic.rewrite.library_rewrites import simplify
from ...updates.step import HEALTHY, Step
from ...updates.step_cache import StepCache
from . import convolution, indexing, inner_graphs, linalg, loop, rules, sort  # noqa: F401  They register their rules.
from .translation import Context, JaxValue, Translation, cast, is_known

# A larger constant is an argument: inside the code it would slow compiling, and count against its size.
_MOST_EMBEDDED = 4096

# The values of the shared variables that set shapes, by their places.
Known = dict[int, np.ndarray]


class Arguments(NamedTuple):
    """What stays the same from update to update."""

    read: Sequence[Any]
    constants: Sequence[Any]


class TracedStep:
    """``written``, ``read`` and ``generators`` are places among the step's shared variables.

    The last output is a status: ``HEALTHY``, minus the position of a watched value that is not finite, or more
    than ``HEALTHY`` by the number of a failed check. To test a large gradient would take a reduction in each update.
    It turns its parameter into NaN for good instead, and :meth:`spoiled` looks for that after many updates.
    """

    def __init__(self, step: Step) -> None:
        import_translations()
        step = step.without_values()
        self._inputs, self._shared, self._rounds_factors = step.inputs, step.shared, step.rounds_factors
        for each in step.shared:
            if not is_random(each) and (is_sparse(each) or not isinstance(each.type, tensor.TensorType)):
                raise Unsupported(f"a shared variable of type {each.type}")
        self.generators = [place for place, each in enumerate(step.shared) if is_random(each)]
        arrays = [(place, each) for place, each in enumerate(step.shared) if not is_random(each)]
        self.written = [place for place, each in arrays if each in step.updates]
        self.read = [place for place, each in arrays if each not in step.updates]
        self.width = len(step.outputs)

        new_values = [step.updates[step.shared[place]] for place in self.written]
        self._spoils = _places_spoiled(step.watched, new_values)
        results = [*step.outputs[:-1], *new_values, *step.watched]
        model_values = [each for each in step.model_values if not is_random(each)]
        self._keys = [step.shared[place] for place in self.generators]
        for each in self._keys:
            if each not in traversal.walk([step.updates.get(each, each)])[0]:
                raise Unsupported("a generator that is given the state of another")
        if all(streams.has_keyed_form(node) for node in step.nodes if any(map(is_random, node.inputs))):
            keys = {each: tensor.TensorType("uint32", (2,))() for each in self._keys}  # The native engine's numbers.
            keyed = streams.with_keyed_draws([*results, *model_values], keys)
            results, model_values, self._keys = keyed[: len(results)], keyed[len(results) :], list(keys.values())
        else:
            checked = with_checked_draws([*results, *model_values])
            results, model_values = checked[: len(results)], checked[len(results) :]
        self._results, self._simplified = results, dict(zip(model_values, simplify(model_values)))
        leaves = traversal.walk(
            [*self._simplified.values(), *results], self._simplified.keys() - self._simplified.values()
        )[0]
        reported = [
            self._simplified[each] for each in results[: self.width - 1 + len(new_values)] if each in self._simplified
        ]
        self._reported = set(traversal.walk(reported, set(self._simplified.values()) - set(reported))[1])
        self.constants = [each for each in leaves if _is_large_constant(each)]
        self.needs_values = False
        self.loops = LRUCache(64)

    def update(
        self,
        context: Context,
        state: Sequence[JaxValue],
        arguments: Arguments,
        known: Known,
        batch: Sequence[JaxValue],
        keys: Sequence[JaxValue],
    ) -> tuple[JaxValue, list[JaxValue]]:
        """The outputs as one vector, and the new state. ``known`` overrides the variables that set shapes."""
        values = dict(zip(self.written, state)) | dict(zip(self.read, arguments.read)) | known
        given = {self._shared[place]: value for place, value in values.items()}
        given.update(zip([*self._inputs, *self._keys, *self.constants], [*batch, *keys, *arguments.constants]))
        translation = Translation(given, context, self._reported)
        context.rounds_factors = self._rounds_factors
        translation.known.update(zip(self._simplified, translation.values(list(self._simplified.values()))))
        context.rounds_factors = False
        results = translation.values(self._results)
        monitors, new_state = results[: self.width - 1], results[self.width - 1 :][: len(state)]
        for place, old, new in zip(self.written, state, new_state):
            if old.shape != new.shape:
                raise Unsupported(f"an update that changes the shape of {self._shared[place]}")

        status: JaxValue = np.float64(HEALTHY)
        for position, watched in reversed(list(enumerate(results[self.width - 1 + len(state) :]))):
            if position not in self._spoils:
                status = jnp.where(jnp.isfinite(watched).all(), status, -position)
            else:
                place = self._spoils[position]
                new_state[place] = jnp.where(jnp.isfinite(watched + 0 * state[place]), new_state[place], np.nan)
        if not is_known(translation.failure):
            status = jnp.where(translation.failure, HEALTHY + translation.failure, status)
        outputs = jnp.stack([cast(each, "float64") for each in (*monitors, status)])
        return outputs, [jnp.asarray(cast(new, old.dtype)) for new, old in zip(new_state, state)]

    def spoiled(self, state: Sequence[JaxValue]) -> JaxValue:
        """The status that the state shows after some updates."""
        status: JaxValue = np.float64(HEALTHY)
        for position, place in reversed(self._spoils.items()):
            status = jnp.where(jnp.isfinite(state[place]).all(), status, -position)
        return status


def _places_spoiled(watched: Sequence[Variable], new_values: Sequence[Variable]) -> dict[int, int]:
    """For each watched array, the new value that it is or has as a term."""
    places = {value: place for place, value in enumerate(new_values)}
    spoils: dict[int, int] = {}
    for position, value in enumerate(watched):
        terms = [value, *reversed(value.owner.inputs)] if value.owner else [value]
        found = [places[each] for each in terms if each in places and each.ndim == value.ndim]
        if value.ndim and found:
            spoils[position] = found[0]
    return spoils


def _is_large_constant(leaf: Variable) -> bool:
    is_array = isinstance(leaf, Constant) and isinstance(leaf.data, np.ndarray)
    return is_array and leaf.data.size > _MOST_EMBEDDED and leaf.dtype != "bool"


_programs = StepCache(16)


def program_for(step: Step) -> TracedStep:
    return _programs.get(step, lambda: TracedStep(step))
