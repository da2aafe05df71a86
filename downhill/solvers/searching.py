"""Optimizers that search the full batch in a loop of their own, and the run as they see it."""

import contextlib
from time import perf_counter
from typing import Any, ClassVar, NoReturn

import numpy as np

from ..base import Optimizer
from ..helpers.blas import one_blas_thread
from ..helpers.warning import warn
from ..training.passes import Fault
from ..training.run import Run
from ..updates import transforms
from ..updates.options import UPDATE_DEFAULTS
from .landscape import Point
from .weights import Weights

# Up to this many weights, waking the threads of BLAS costs more than they save. The graph engine has its own use
# for them.
_MOST_FOR_ONE_THREAD = {"graph": 256}
_MOST_FOR_ONE_THREAD_OTHERWISE = 100_000


class Searcher(Optimizer, name=None):
    """Its step leaves the parameters alone, and writes what the search reads of the loss."""

    _default_batch_size = 0
    _advice = "try bounds, or other starting parameters"
    _name: ClassVar[str]

    def _landscape(self, run: Run) -> "RunLandscape":
        raise NotImplementedError

    def _converges(self, landscape: Any, start: Point) -> bool:
        raise NotImplementedError

    def _prepare(self, **kwargs: Any) -> None:
        for name in [name for name in UPDATE_DEFAULTS if name != "bounds" and transforms.is_on(kwargs.pop(name, 0))]:
            warn(f"{self._name} chooses its own steps, so it ignores {name}")
        super()._prepare(**kwargs)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self._name} drives its own loop, so it serves minimize() alone; watch it with callback=")

    _steps = get_updates = f_step = _refuse

    def _drive(self, run: Run) -> None:
        if run.passes.feed.length != 1:
            raise ValueError(
                f"{self._name} needs the full batch; leave out batch_size, or give the Dataset batch_size=0"
            )
        landscape = self._landscape(run)
        with blas_threads_for(sum(landscape.lengths), run.model.trainer.name), run.active():
            while run.may_continue():  # Once more whenever a callback has moved the parameters.
                with contextlib.suppress(_Halt), contextlib.closing(landscape), np.errstate(all="ignore"):
                    run.stop_reason = "converged" if self._converges(landscape, landscape.start()) else "stalled"
            if run.stop_reason == "stalled":
                is_noisy = bool(run.model.generators) or run.passes.feed.runs_user_code
                run.warn(stall_message(self._name, len(run.history), is_noisy, landscape.has_met_fault))


def stall_message(algorithm: str, iterations: int, is_noisy: bool, has_met_fault: bool) -> str:
    if is_noisy:
        advice = "it needs the same loss at every call, so for one with noise try algo='adam'"
    else:
        advice = (
            "if the loss has kinks (abs, maximum, relu), try algo='irprop+'; if it has flat regions or no minimum, "
            "try other starting parameters, bounds or a penalty"
        )
    wall = "; some steps gave values that are not finite, which bounds can prevent" if has_met_fault else ""
    return f"{algorithm} stalled after {iterations:,} iterations, at a point that is not stationary: {advice}{wall}"


def blas_threads_for(weights: int, engine: str) -> contextlib.AbstractContextManager:
    is_small = weights <= _MOST_FOR_ONE_THREAD.get(engine, _MOST_FOR_ONE_THREAD_OTHERWISE)
    return one_blas_thread if is_small else contextlib.nullcontext()


class _Halt(Exception):
    """The run has stopped, or the user has moved the parameters."""


class RunLandscape:
    """Moves values between the search's flat vector and the run."""

    def __init__(self, run: Run, limits: transforms.Bounds) -> None:
        self._run, self._params = run, run.model.objective.params
        self._weights = Weights(self._params)
        self.lengths, self.is_bounded = self._weights.lengths, bool(limits)
        self.low, self.high = self._weights.sides(limits)
        self.precision, self.has_natural_units = run.model.precision, self._weights.have_natural_units
        self.has_met_fault = False
        self._fault: Fault | None = None

    def _point(self, x: np.ndarray, monitors: np.ndarray) -> Point | None:
        """From what the step has just written."""
        raise NotImplementedError

    def _evaluate(self) -> Point | None:
        passes = self._run.passes
        while (means := passes.advance(1)) is None:
            self._run.guard.release()
        self._fault, passes.fault = passes.fault, None
        self._run.note_progress(None)
        return self._point(self._weights.read(), means) if self._fault is None else None

    def start(self) -> Point:
        if (point := self._evaluate()) is None:
            self._run.guard.holding = True
            self._run.note_progress(None, self._fault or Fault(0, 1))
            raise _Halt
        self._accepted = point
        return point

    def at(self, x: np.ndarray) -> Point | None:
        run = self._run
        if perf_counter() >= run.deadline:
            raise _Halt
        if run.accepted_params is None:
            run.accepted_params = [param.get_value(borrow=True) for param in self._params]
        self._weights.assign(np.clip(x, self.low, self.high))
        point = self._evaluate()
        self.has_met_fault |= point is None
        return point

    def accept(self, point: Point) -> None:
        run = self._run
        run.guard.holding = True
        self._weights.assign(point.x)
        before, self._accepted, run.accepted_params, self.has_met_fault = self._accepted, point, None, False
        run.note_progress(before.monitors)
        if not run.may_continue() or not np.array_equal(point.x, self._weights.read()):
            raise _Halt

    def close(self) -> None:
        """Leave the trial, if one is under way."""
        if self._run.accepted_params is not None:
            self._weights.assign(self._accepted.x)
            self._run.accepted_params = None
