"""The step that evaluates a model, and changes nothing of it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..engines import Engines
from ..symbolic.graph import traversal
from ..symbolic.library import Variable, is_random
from ..symbolic.ops import producer
from ..updates.prepared import Prepared
from ..updates.step import Step


def _stand_in(variable: Variable) -> Variable:
    value = variable.get_value(borrow=True)
    return type(variable)(type=variable.type, value=value, strict=False, name=variable.name)


def _draws(state: Variable, update: Variable) -> bool:
    return update is not state and (is_random(state) or producer(update) == "mrg_uniform")


def _branched(generator: Any, branch: int) -> Any:
    """A generator whose numbers have nothing in common with those of ``generator``, which stays as it is."""
    if not isinstance(generator, (np.random.Generator, np.random.RandomState)):  # The streams of Aesara's MRG.
        seed = [branch, *np.ravel(generator)[:6]]
        return np.random.default_rng(seed).integers(1, 2**30, np.shape(generator), generator.dtype)
    seed = [branch, *copy.deepcopy(generator).bytes(8)]
    return np.random.default_rng(seed) if isinstance(generator, np.random.Generator) else np.random.RandomState(seed)


class Evaluation:
    """Draws from generators of its own, and applies no other updates.

    It reads stand-ins for the variables in ``replaced``, or ``averages`` for their parameters, so it can evaluate other
    values than the model has. The step is the same either way, and is compiled once.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        prepared: Prepared,
        engines: Engines,
        replaced: Sequence[Variable],
        averages: Mapping[Variable, Variable],
    ) -> None:
        updates = {
            state: value if _draws(state, value) else state  # Listed, or the library would apply a default update.
            for state, value in prepared.updates.items()
            if is_random(state) or state.default_update is not None
        }
        generators = [state for state, value in updates.items() if value is not state]
        # For the loss and each of the user's monitors.
        self.draws = [bool(generators and {*generators} & {*traversal.walk([each])[0]}) for each in prepared.outputs]
        self.is_random = self.draws[0]
        new = {variable: _stand_in(variable) for variable in dict.fromkeys([*generators, *replaced])} | dict(averages)
        self._generators = [(variable, new[variable]) for variable in generators]
        self._stand_ins = [new[variable] for variable in replaced]
        self.pooling = prepared.pooling
        outputs = [*prepared.monitors, *self.pooling.statistics]
        results, count = [*outputs, *updates.values()], len(outputs)
        results = traversal.rebuild(results, new) if new else results
        updates = {new.get(state, state): value for state, value in zip(updates, results[count:])}
        self.runner = engines.runner(Step(inputs, results[:count], updates, (), results))

    def load(self, values: Sequence[Any]) -> None:
        """Give the stand-ins their values."""
        for variable, value in zip(self._stand_ins, values):
            variable.set_value(np.asarray(value) if hasattr(value, "__array__") else value, borrow=True)

    def seed(self, branch: int | None = None) -> None:
        """Start the draws where those of training stand, or on a numbered branch from there."""
        for theirs, ours in self._generators:
            generator = theirs.get_value(borrow=True)
            ours.set_value(copy.deepcopy(generator) if branch is None else _branched(generator, branch), borrow=True)
