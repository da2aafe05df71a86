"""Expressions of the parameters, compiled as a function of one flat vector of weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.batches import Batches, FullBatch
from ..engines import Engines
from ..symbolic.graph import traversal
from ..symbolic.library import Variable, shared
from ..symbolic.rewrite.library_rewrites import quick_building
from ..training.passes import is_parameter_check
from ..updates.prepared import fit_update
from ..updates.step import Step
from .weights import Weights


def argument(name: str, *shape: int) -> Variable:
    """A further array that a ``WeightFunction`` takes with each call."""
    return shared(np.zeros(shape), name=name, borrow=True, shape=shape)


class WeightFunction:
    """It gives ``numbers``, and then ``arrays``, each of which comes with its shape. The parameters do not change.

    It runs on any engine, and on data of any size. ``updates`` are applied with each call.
    """

    def __init__(
        self,
        engines: Engines,
        weights: Weights,
        inputs: Sequence[Variable],
        numbers: Sequence[Variable],
        arrays: Sequence[tuple[Variable, tuple[int, ...]]],
        arguments: Sequence[Variable],
        updates: Mapping[Variable, Variable],
    ) -> None:
        with quick_building():
            joined = argument("weights", weights.count)
            pieces = {param: piece.astype(param.dtype) for param, piece in zip(weights.params, weights.pieces(joined))}
            results = traversal.rebuild([*numbers, *(each for each, _ in arrays), *updates.values()], pieces)
            rooms = [shared(np.zeros(shape), borrow=True) for _, shape in arrays]
            pairs = zip([*rooms, *updates], results[len(numbers) :])
            writes = {target: fit_update(target, value) for target, value in pairs}
            step = Step(inputs, results[: len(numbers)], writes, (), results)
        self._engines, self.runner, self._values = engines, engines.runner(step), np.empty((1, len(step.outputs)))
        self._given = [each.container.storage for each in (joined, *arguments)]
        self._rooms = [each.container.storage for each in rooms]

    def __call__(self, batch: Batches | FullBatch, *given: np.ndarray) -> list[Any] | None:
        """From the weights and the arguments. None if the weights are outside the domain of a distribution."""
        for cell, value in zip(self._given, given):
            cell[0][...] = value
        _, error = self.runner.run(self.runner.take_in(batch) if type(batch) is FullBatch else batch, self._values)
        if self._engines.memory is not None:
            self._engines.publish()
        if error is not None:
            if is_parameter_check(error):
                return None
            raise error
        results = self._values.tolist()[0]
        del results[-1]  # The step's health.
        for cell in self._rooms:
            results.append(cell[0].copy())
        return results
