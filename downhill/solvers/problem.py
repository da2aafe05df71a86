"""A loss compiled for fitting. A search calls it directly, since a run would cost more than a small fit does."""

import functools
import math
from collections.abc import Hashable, Mapping, Sequence, ValuesView
from typing import Any

import numpy as np

from ..data import feeds, opening
from ..data.batches import Batches, FullBatch
from ..data.convert import ports_for
from ..engines import Engines, check_choice
from ..symbolic.analysis.squares import NotSquares, mean_divisor, squares_in
from ..symbolic.autodiff.jvp import NoJacobian
from ..symbolic.graph import traversal
from ..symbolic.graph.constants import ConstantArrays
from ..symbolic.library import AnyVariable, Mode, Variable, is_random, shared, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from ..training.passes import is_parameter_check
from ..updates import transforms
from ..updates.objective import Objective, fit_update, kept_with
from ..updates.options import DEFAULTS, Options
from ..updates.step import Step
from .landscape import Point
from .normal_equations import Sums, new_basis, refuse_negatives, sums_of_squares, turned
from .weights import Weights

PROBLEM_OPTIONS = ("params", "inputs", "engine", "mode", "threads", "device", "precision")


class Reading:
    """Numbers and arrays as functions of the weights. It changes neither the parameters nor any other state."""

    def __init__(self, problem: "Problem", numbers: Sequence[Variable], arrays: Sequence[Variable]) -> None:
        weights, self._engines = problem.weights, problem.engines
        with quick_building():
            joined = shared(np.zeros(weights.count), name="weights", shape=(weights.count,))
            pieces = {param: piece.astype(param.dtype) for param, piece in zip(weights.params, weights.pieces(joined))}
            draws = {state: value for state, value in problem.prepared.updates.items() if is_random(state)}
            results = traversal.rebuild([*numbers, *arrays, *draws.values()], pieces)
            rooms = [shared(np.zeros((weights.count,) * each.ndim)) for each in arrays]
            pairs = zip([*rooms, *draws], results[len(numbers) :])
            updates = {target: fit_update(target, value) for target, value in pairs}
            step = Step(problem.objective.inputs, results[: len(numbers)], updates, (), results)
        self._cells = [each.container.storage for each in (joined, *rooms)]
        self._runner, self._values = self._engines.runner(step), np.empty((1, len(step.outputs)))

    def __call__(self, batch: Batches | FullBatch, x: np.ndarray) -> list[Any] | None:
        """The numbers and then the arrays, or None if ``x`` is outside the domain of a distribution."""
        self._cells[0][0][:] = x
        _, error = self._runner.run(self._runner.take_in(batch) if type(batch) is FullBatch else batch, self._values)
        if self._engines.memory is not None:
            self._engines.publish()
        if error is not None:
            if is_parameter_check(error):
                return None
            raise error
        results = self._values.tolist()[0]
        del results[-1]  # The step's health.
        for cell in self._cells[1:]:
            results.append(cell[0].copy())
        return results


class Problem:
    """What lasts from one fit of a loss to the next."""

    def __init__(self, objective: Objective, engines: Engines) -> None:
        self.objective, self.engines, self.prepared = objective, engines, objective.prepared()
        self.weights = Weights(objective.params)
        self.precision = np.finfo(min(each.dtype for each in (objective.loss, *objective.params)))
        self.no_bounds = self.weights.sides({})
        self._ports, self._known_shapes = ports_for(objective.inputs), None
        self._constants = ConstantArrays(traversal.walk([objective.loss])[1])
        self.is_careful = False

    def is_current(self) -> bool:
        """The user may have resized a parameter, or refilled an array that the loss holds as a constant."""
        weights = self.weights
        shapes = [param.get_value(True).shape for param in weights.params]
        return shapes == weights.shapes and self._constants.are_unchanged()

    def open(self, data: Any) -> Batches | FullBatch:
        is_plain = type(data) in (list, tuple) and all(type(each) is np.ndarray for each in data)
        shapes: Any = [each.shape for each in data] if is_plain and len(data) == len(self._ports) else None
        if shapes and shapes == self._known_shapes:  # They have been checked against the loss.
            return Batches([port.convert_batch(each) for port, each in zip(self._ports, data)], shapes[0][0])
        feed, _ = opening.open_for_run(data, None, self.objective, Options(), 0, int)
        if feed.length != 1 or getattr(feed, "batch_count", 1) != 1 or (batch := feed.take(1)) is None:
            raise ValueError("fit needs the full batch; pass arrays, or give the Dataset batch_size=0")
        self._known_shapes = shapes if isinstance(feed, feeds.ArrayFeed) else None
        return batch

    @functools.cached_property
    def is_squares(self) -> bool:
        try:
            with quick_building():
                return bool(squares_in(self.prepared.loss, self.weights.params))
        except NotSquares:
            return False

    @functools.cached_property
    def basis(self) -> Variable:
        return new_basis(self.weights)

    @functools.cached_property
    def sums(self) -> Sums | NoJacobian:
        try:
            return sums_of_squares(self.prepared.loss, self.weights, self.basis)
        except NoJacobian as reason:
            return NoJacobian(str(reason))

    @functools.cached_property
    def squares(self) -> Reading:
        if isinstance(sums := self.sums, NoJacobian):
            raise NoJacobian(str(sums))
        size = sums.total + sums.hessian.diagonal().sum()
        numbers = [size, sums.total, self.prepared.loss, sums.count, sums.negatives]
        return Reading(self, numbers, [sums.gradient, sums.hessian])

    @functools.cached_property
    def slopes(self) -> Reading:
        prepared, objective = self.objective.prepared(careful=self.is_careful), self.objective
        with quick_building():
            gradient = tensor.concatenate([each.flatten().astype("float64") for each in prepared.gradients])
            divisor = mean_divisor(objective.loss, objective.params, objective.inputs)
        return Reading(self, [abs(gradient).sum(), prepared.loss, divisor], [gradient])

    def become_careful(self) -> None:
        self.is_careful = True
        del self.slopes


def problem_for(loss: Any, options: Mapping[str, Any]) -> Problem:
    """It is kept with the loss."""
    is_plain = "updates" not in options and "monitors" not in options
    key = loss, *((name, _frozen(options[name])) for name in PROBLEM_OPTIONS if name in options)
    problem = kept_with(loss).get(key) if isinstance(loss, AnyVariable) and is_plain else None
    if problem is None or not problem.is_current():
        params, inputs, engine, mode, threads, device, precision = (
            options.get(name, DEFAULTS.get(name)) for name in PROBLEM_OPTIONS
        )
        Options().take({name: options[name] for name in PROBLEM_OPTIONS if name in options})
        check_choice(engine, device, precision)
        objective = Objective(loss, params, inputs, options.get("updates", ()), options.get("monitors", ()), False)
        problem = Problem(objective, Engines(engine, mode, threads, device, precision))
        if is_plain:
            kept_with(loss)[key] = problem
    return problem


def _frozen(option: Any) -> Hashable:
    """Variables compare by identity, as does anything that will be refused."""
    if isinstance(option, (Mapping, list, tuple, set, ValuesView)):
        return tuple(map(id, option.values() if isinstance(option, Mapping) else option))
    return option if isinstance(option, (str, int, AnyVariable, Mode, type(None))) else object()


class Terrain:
    """A problem with its data and bounds, as a search sees it. A point's monitors are the loss and a count."""

    def __init__(self, problem: Problem, batch: Batches | FullBatch, limits: transforms.Bounds) -> None:
        self._problem, self._batch, self._weights = problem, batch, problem.weights
        self.lengths, self.precision = problem.weights.lengths, problem.precision
        self.is_bounded, self.has_natural_units = bool(limits), problem.weights.have_natural_units
        self.low, self.high = problem.weights.sides(limits) if limits else problem.no_bounds
        self.accepted: Point | None = None
        self.iterations = 0

    def _allowed(self, x: np.ndarray) -> np.ndarray:
        return self._weights.rounded(x.clip(self.low, self.high) if self.is_bounded else x)

    def at(self, x: np.ndarray) -> Point | None:
        """The count is the one that the loss has been divided by."""
        problem, x = self._problem, self._allowed(x)
        if (found := problem.slopes(self._batch, x)) is None or not math.isfinite(found[1]):
            return None
        size, loss, divisor, gradient = found
        if math.isfinite(size):
            return Point(x, loss, gradient, (loss, divisor))
        if problem.is_careful:
            return None
        problem.become_careful()
        return self.at(x)

    def hold(self, weights: np.ndarray, x: np.ndarray) -> None:
        self.low, self.high = np.where(weights, x, self.low), np.where(weights, x, self.high)
        self.is_bounded = True

    def accept(self, point: Point) -> None:
        self.accepted, self.iterations = point, self.iterations + 1


class SquaresTerrain(Terrain):
    def at(self, x: np.ndarray) -> Point | None:
        """The count is that of the residuals."""
        x = self._allowed(x)
        if (found := self._problem.squares(self._batch, x)) is None:
            return None
        size, total, loss, count, negatives, gradient, hessian = found
        refuse_negatives(negatives)
        return Point(x, total, gradient, (loss, count), hessian) if math.isfinite(size + loss) else None

    def along(self, x: np.ndarray, basis: np.ndarray) -> Point | None:
        with turned(self._problem.basis, basis):
            return self.at(x)
