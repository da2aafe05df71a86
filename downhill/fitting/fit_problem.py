"""What lasts from one fit of a loss to the next. It is kept with the loss."""

from collections.abc import Hashable, Mapping, ValuesView
from typing import Any

import numpy as np

from ..data import feeds, opening, sources
from ..data.batches import Batches, FullBatch
from ..data.convert import in_port_order, ports_for
from ..engines import Engines, check_choice, refuse_bfloat16
from ..helpers.locks import Mutex, cache_lock, cached_property
from ..solvers.normal_equations import mean_weight
from ..solvers.problem import Problem
from ..solvers.weight_function import WeightFunction
from ..symbolic.analysis.shapes import Lengths
from ..symbolic.graph import traversal
from ..symbolic.graph.cache import kept_with
from ..symbolic.graph.constants import ConstantArrays
from ..symbolic.library import AnyVariable, Mode, Variable
from ..symbolic.rewrite.library_rewrites import quick_building
from ..updates.objective import Objective, check_loss
from ..updates.options import DEFAULTS, Options
from .derived import mark_of

PROBLEM_OPTIONS = ("params", "inputs", "engine", "mode", "threads", "device", "precision")


class FitProblem(Problem):
    def __init__(self, objective: Objective, engines: Engines) -> None:
        super().__init__(objective, engines)
        self._ports, self._known_shapes = ports_for(objective.inputs), None
        self._constants = ConstantArrays(traversal.walk([objective.loss])[1])
        self.scores: dict[Hashable, Any] = {}  # What scores.py has compiled.
        self.natives: dict[Hashable, Any] = {}  # What has been compiled for the native search.
        self.fits = 0  # So far, by the general solvers.
        self.first_start: np.ndarray | None = None  # The last that the user has chosen.
        self.marks = [mark_of(param) for param in objective.params]
        self.last_end: list[float] = []

    @cached_property
    def mean_weight(self) -> WeightFunction:
        """Of the squares. Their total comes with it, so that the rows are passed over as for any other sum."""
        with quick_building():
            return self.compile([mean_weight(self.squares), self.squares.total], [])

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
        if (apart := self._as_several_sets(data)) is not None:
            return apart
        feed, _ = opening.open_for_run(data, None, self.objective, Options(), 0, int)
        if feed.length != 1 or getattr(feed, "batch_count", 1) != 1 or (batch := feed.take(1)) is None:
            raise ValueError("fit needs the full batch; pass arrays, or give the Dataset batch_size=0")
        self._known_shapes = shapes if isinstance(feed, feeds.ArrayFeed) else None
        return batch

    def _as_several_sets(self, data: Any) -> Batches | None:
        """Arrays of different lengths, if the loss never matches their rows with each other."""
        if not isinstance(data, (list, tuple, Mapping)) or len(self._ports) < 2 or not feeds.is_raw(data, self._ports):
            return None
        given: Any = in_port_order(data, self._ports)
        if not all(hasattr(each, "__len__") and not sources.is_external(each) for each in given):
            return None
        lengths = [(getattr(each, "shape", ()) or [len(each)])[0] for each in given if getattr(each, "ndim", 1)]
        if len(set(lengths)) < 2:
            return None
        arrays = [port.convert_batch(each) for port, each in zip(self._ports, given)]
        shapes = {each: array.shape for each, array in zip(self.objective.inputs, arrays)}
        if Lengths(shapes.__getitem__).clash_in(self.objective.loss):
            return None
        return Batches(arrays, max(lengths))


def lock_of(loss: Any) -> Any:
    """Fits of one loss take turns, as they share its parameters."""
    if not isinstance(loss, AnyVariable):
        check_loss(loss, "loss")
    with cache_lock:
        kept = kept_with(loss, "downhill_lock")
        return (kept.get("fit") or kept.setdefault("fit", Mutex())).lock


def problem_for(loss: Variable, options: Mapping[str, Any]) -> FitProblem:
    is_plain = "updates" not in options and "monitors" not in options
    key = loss, *key_of(options)
    problem = kept_with(loss).get(key) if is_plain else None
    if problem is None or not problem.is_current():
        params, inputs, engine, mode, threads, device, precision = (
            options.get(name, DEFAULTS.get(name)) for name in PROBLEM_OPTIONS
        )
        Options().take({name: options[name] for name in PROBLEM_OPTIONS if name in options})
        check_choice(engine, device, precision, mode)
        refuse_bfloat16(precision, "fit")
        objective = Objective(loss, params, inputs, options.get("updates", ()), options.get("monitors", ()), False)
        problem = FitProblem(objective, Engines(engine, mode, threads, device, precision))
        if is_plain:
            kept_with(loss)[key] = problem
    return problem


def key_of(options: Mapping[str, Any]) -> tuple[Hashable, ...]:
    """Of those that make a problem."""
    return tuple((name, _frozen(options[name])) for name in PROBLEM_OPTIONS if name in options) if options else ()


def _frozen(option: Any) -> Hashable:
    """Variables compare by identity, as does anything that will be refused."""
    if isinstance(option, (Mapping, list, tuple, set, ValuesView)):
        return tuple(map(id, option.values() if isinstance(option, Mapping) else option))
    return option if isinstance(option, (str, int, AnyVariable, Mode, type(None))) else object()
