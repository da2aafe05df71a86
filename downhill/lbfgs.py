"""Limited-memory BFGS over the compiled loss and gradient."""

import contextlib
import functools
from time import perf_counter
from typing import Any, NoReturn

import numpy as np
import threadpoolctl

from . import transforms
from .base import Optimizer, Rule
from .options import UPDATE_DEFAULTS, check_range, count
from .solvers.landscape import Point
from .symbolic.library import Variable
from .training.passes import Fault
from .training.run import Run
from .util import shared_like
from .warning import warn

# Up to this many weights, waking the threads of BLAS costs more than they save. The graph engine has its own use
# for them.
_MOST_FOR_ONE_THREAD = {"graph": 256}
_MOST_FOR_ONE_THREAD_OTHERWISE = 100_000


class LBFGS(Optimizer):
    r"""SciPy's L-BFGS-B: a quasi-Newton method for smooth losses on the full batch.

    Each iteration, which counts as an epoch, searches along :math:`-B g`, where :math:`B` estimates the
    inverse Hessian from the latest changes in the parameters and the gradient. The search goes in rounds, each
    in units that it takes from the sizes of the weights or from the curvature of the loss, so your own units
    do not matter. It has ``'converged'`` where a Newton step would gain less than the rounding error of the
    loss, and has ``'stalled'`` if it can go no further before that. Only :meth:`minimize` is available.

    Options: ``lbfgs_memory=10`` (changes kept). To stop sooner: ``lbfgs_ftol=0`` (when that step would gain
    less than this fraction of the loss), ``lbfgs_gtol=0`` (when no element of the projected gradient is larger,
    in your own units).

    Reference: R. Byrd, P. Lu, J. Nocedal and C. Zhu, "A Limited Memory Algorithm for Bound Constrained
    Optimization", 1995.
    """

    _default_batch_size = 0
    _advice = "try bounds, or other starting parameters"

    def _prepare(self, *, lbfgs_memory: int = 10, lbfgs_ftol: float = 0, lbfgs_gtol: float = 0, **kwargs: Any) -> None:
        check_range("lbfgs_ftol", lbfgs_ftol, 0, 1)
        check_range("lbfgs_gtol", lbfgs_gtol, 0)
        self._settings = count("lbfgs_memory", lbfgs_memory, 1), max(0, lbfgs_ftol), max(0, lbfgs_gtol)
        self._gradients: list[Variable] = []
        for name in [name for name in UPDATE_DEFAULTS if name != "bounds" and transforms.is_on(kwargs.pop(name, 0))]:
            warn(f"lbfgs chooses its own steps, so it ignores {name}")
        super()._prepare(**kwargs)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        self._gradients.append(shared_like(param, "gradient"))
        yield self._gradients[-1], grad

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("SciPy drives the loop of lbfgs, so it serves minimize() alone; watch it with callback=")

    _steps = get_updates = f_step = _refuse

    def _drive(self, run: Run) -> None:
        from .solvers.descent import Descent, Settings  # Imports scipy.optimize, which is slow.

        if run.passes.feed.length != 1:
            raise ValueError("lbfgs needs the full batch; leave out batch_size, or give the Dataset batch_size=0")
        landscape = _RunLandscape(run, self._gradients, self._limits)
        with _blas_threads_for(sum(landscape.lengths), run.model.trainer.name), run.active():
            while run.may_continue():  # Once more whenever a callback has moved the parameters.
                with contextlib.suppress(_Halt), contextlib.closing(landscape), np.errstate(all="ignore"):
                    is_converged = Descent(landscape, landscape.start(), Settings(*self._settings)).converges()
                    run.stop_reason = "converged" if is_converged else "stalled"
            if run.stop_reason == "stalled":
                run.warn(_stall_message(run, landscape.has_met_fault))


def _stall_message(run: Run, has_met_fault: bool) -> str:
    if run.model.generators or run.passes.feed.runs_user_code:
        advice = "it needs the same loss at every call, so for one with noise try algo='adam'"
    else:
        advice = (
            "if the loss has kinks (abs, maximum, relu), try algo='irprop+'; if it has flat regions or no minimum, "
            "try other starting parameters, bounds or a penalty"
        )
    wall = "; some steps gave values that are not finite, which bounds can prevent" if has_met_fault else ""
    return f"lbfgs stalled after {len(run.history):,} iterations, at a point that is not stationary: {advice}{wall}"


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def _blas_threads_for(weights: int, engine: str) -> contextlib.AbstractContextManager:
    is_small = weights <= _MOST_FOR_ONE_THREAD.get(engine, _MOST_FOR_ONE_THREAD_OTHERWISE)
    # A run inside another's limit must not take that for the setting to go back to.
    if is_small and any(library["num_threads"] > 1 for library in _blas().info()):
        return _blas().limit(limits=1)
    return contextlib.nullcontext()


class _Halt(Exception):
    """The run has stopped, or the user has moved the parameters."""


class _RunLandscape:
    """Moves values between the search's flat vector and the run."""

    def __init__(self, run: Run, gradients: list[Variable], limits: transforms.Bounds) -> None:
        objective = run.model.objective
        self._run, self._params, self._gradients = run, objective.params, gradients
        self._shapes = [np.shape(param.get_value(borrow=True)) for param in self._params]
        self.lengths = [int(np.prod(shape)) for shape in self._shapes]
        self._ends = np.cumsum(self.lengths)[:-1]
        self.low, self.high = map(self._flatten, zip(*(limits.get(each, (-np.inf, np.inf)) for each in self._params)))
        self.precision = run.model.precision
        self.has_met_fault = False
        self._fault: Fault | None = None

    def _flatten(self, values: Any) -> np.ndarray:
        pieces = [np.broadcast_to(value, shape).ravel() for value, shape in zip(values, self._shapes)]
        return np.concatenate(pieces, dtype="float64")

    def _read(self, variables: list[Variable]) -> np.ndarray:
        return self._flatten(variable.get_value(borrow=True) for variable in variables)

    def _move_to(self, x: np.ndarray) -> None:
        for param, piece, shape in zip(self._params, np.split(x, self._ends), self._shapes):
            param.set_value(piece.astype(param.dtype).reshape(shape), borrow=True)

    def _evaluate(self) -> Point | None:
        passes = self._run.passes
        while (means := passes.advance(1)) is None:
            self._run.guard.release()
        self._fault, passes.fault = passes.fault, None
        self._run.note_progress(None)
        if self._fault is not None:
            return None
        return Point(self._read(self._params), float(means[0, 0]), self._read(self._gradients), means)

    def start(self) -> Point:
        if (point := self._evaluate()) is None:
            self._run.guard.holding = True
            self._run.note_progress(None, self._fault)
            raise _Halt
        self._accepted = point
        return point

    def at(self, x: np.ndarray) -> Point | None:
        run = self._run
        if perf_counter() >= run.deadline:
            raise _Halt
        if run.accepted_params is None:
            run.accepted_params = [param.get_value(borrow=True) for param in self._params]
        self._move_to(np.clip(x, self.low, self.high))
        point = self._evaluate()
        self.has_met_fault |= point is None
        return point

    def accept(self, point: Point) -> None:
        run = self._run
        run.guard.holding = True
        self._move_to(point.x)
        before, self._accepted, run.accepted_params, self.has_met_fault = self._accepted, point, None, False
        run.note_progress(before.monitors)
        if not run.may_continue() or not np.array_equal(point.x, self._read(self._params)):
            raise _Halt

    def close(self) -> None:
        """Leave the trial, if one is under way."""
        if self._run.accepted_params is not None:
            self._move_to(self._accepted.x)
            self._run.accepted_params = None
