"""Runs the native search: compiles the sums of a problem, and points the kernel at data."""

import ctypes
import functools
import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...engines.native.executable import Executable
from ...engines.native.repeating import RepeatingWorkspace
from ...engines.native.runtime import jit
from ...engines.native.runtime.memory import address, aligned
from ...engines.native.runtime.pointers import addresses_in, new_words, pointers
from ...symbolic.rewrite.library_rewrites import quick_building
from ..problem import Problem
from . import kernel  # noqa: F401 (Importing an emitter registers it.)
from . import layout as at
from .layout import Ending, SearchCode
from .sums import Sums

WIDTH = 16  # Fits under way at once: a few vectors.
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


@functools.cache
def _source_digest() -> str:
    """The kernel has the solvers' rules in it, so a cached one is only as current as they are."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).hexdigest()


class Evaluation:
    """The sums of a problem for several fits, which share the inputs that are not their own. Or with None, for one."""

    def __init__(self, problem: Problem, is_squares: bool, is_own: Sequence[bool] | None, quick: bool) -> None:
        self.is_squares, self.is_quick, self.width = is_squares, quick, 1 if is_own is None else WIDTH
        self.is_own = is_own or [False] * len(problem.objective.inputs)
        weights = problem.weights
        self.epsilon, self.singles = (
            problem.epsilon,
            tuple(weights.join(each.dtype == "float32" for each in weights.params).astype(bool).tolist()),
        )
        with quick_building():
            sums = Sums(problem, quick)
            outputs = sums.of_squares() if is_squares else sums.of_any_loss()
            outputs += [sums.mean_weight()] if is_squares and is_own is None else []
            inputs, outputs = sums.alone(outputs) if is_own is None else sums.batched(outputs, is_own, WIDTH)
        self.executable = Executable.of_graph(inputs, outputs, {}, threads=1)


class NativeSearch:
    """For one thread at a time."""

    def __init__(self, evaluation: Evaluation, is_bounded: bool, has_covariance: bool) -> None:
        count, inputs = len(evaluation.singles), evaluation.executable.step.inputs[1:]
        sizes = tuple(np.dtype(each.dtype).itemsize for each, is_own in zip(inputs, evaluation.is_own) if is_own)
        is_squares, singles, width = evaluation.is_squares, evaluation.singles, evaluation.width
        code = SearchCode(count, is_squares, is_bounded, singles, width, sizes, has_covariance, _source_digest())
        self.code, self._evaluation, self._run = code, evaluation, _Entry(jit.kernel_address(code))
        self._task = task = new_words(at.TASK_HEADER + code.sums + at.COPY_WORDS * len(sizes))
        self._copies = range(at.TASK_HEADER + code.sums, len(task), at.COPY_WORDS)
        self._trials, self._address = aligned((count, width), "float64"), ctypes.addressof(task)
        self._settings = np.full(at.SETTING_BOUNDS + 2 * count, evaluation.epsilon)
        self._settings[at.SETTING_IS_QUICK] = evaluation.is_quick
        task[at.TASK_TRIALS], task[at.TASK_SETTINGS] = address(self._trials), address(self._settings)
        task[at.TASK_DRIVER] = ctypes.cast(jit.driver_function(), ctypes.c_void_p).value or 0  # type: ignore[arg-type]
        sources = [each + at.COPY_SOURCE for each in self._copies]
        self._point_at = pointers(addresses_in(task, [at.TASK_STARTS, at.TASK_RESULTS, *sources]))
        self._workspace: RepeatingWorkspace | None = None
        self._shapes: list[tuple[int, ...]] = []
        self._refused: list[tuple[int, ...]] = []
        self._lanes: list[np.ndarray] = []

    def set_up(self, bounds: Sequence[np.ndarray] | None, settled: float) -> None:
        """The polish ends where a full step would gain the share ``settled`` of the loss."""
        self._settings[at.SETTING_SETTLED], self._task[at.TASK_STOP] = settled, 0
        if bounds is not None:
            self._settings[at.SETTING_BOUNDS :] = np.concatenate(bounds)

    def stop(self) -> None:
        """From another thread. Its results are then worth nothing."""
        self._task[at.TASK_STOP] = 1

    def run(self, arrays: Sequence[np.ndarray], starts: np.ndarray, fits: int) -> np.ndarray | None:
        """A column of results for each fit; or None if the loss needs Python, or does not take these shapes.

        An array of a fit's own has the fits as its first axis, as ``starts`` may. All are in C order.
        """
        task, own, given = self._task, [], [self._trials, *arrays]
        if self._copies:
            own = [each for each, is_own in zip(arrays, self._evaluation.is_own) if is_own]
            self._make_lanes([each.shape[1:] for each in own], own)
            lanes = iter(self._lanes)
            given[1:] = [next(lanes) if is_own else each for each, is_own in zip(arrays, self._evaluation.is_own)]
        if self._refused and self._refused == [each.shape for each in given]:
            return None
        workspace, self._workspace = self._workspace, None
        workspace = workspace or self._evaluation.executable.new_workspace(RepeatingWorkspace)
        known = workspace.results
        if not workspace.bind(given):
            self._refused = [each.shape for each in given]
            return None
        if workspace.results is not known:
            task[at.TASK_JOB] = workspace.job_address
            task[at.TASK_HEADER : at.TASK_HEADER + self.code.sums] = list(
                map(address, workspace.results[: self.code.sums])
            )
        results = np.empty((self.code.results, fits))
        task[at.TASK_FITS] = task[at.TASK_RESULT_PITCH] = fits
        task[at.TASK_START_PITCH] = self.code.weights * (starts.ndim - 1)
        self._point_at([starts, results, *own])
        workspace.run(self._run, self._address)
        self._workspace = workspace
        return results

    def run_apart(self, arrays: Sequence[np.ndarray], starts: np.ndarray, fits: int) -> np.ndarray | None:
        """The same, but a check that fails for one fit spoils no other: those that were beside it are made alone."""
        results, is_own = self.run(arrays, starts, fits), self._evaluation.is_own
        if results is None or self._task[at.TASK_STOP]:
            return None
        for fit in np.flatnonzero(results[at.RESULT_ENDING] == Ending.FAILED_CHECK):
            own = [each[fit : fit + 1] if moves else each for each, moves in zip(arrays, is_own)]
            results[:, fit : fit + 1] = self.run(own, starts[fit] if starts.ndim > 1 else starts, 1)
        return results

    # For a search of one fit, just after it has run, while its caller still holds the data.

    def mean_weight(self) -> float:
        assert self._workspace is not None
        return self._workspace.results[-1].item()

    def loss_at(self, x: np.ndarray | None) -> float:
        """Infinite if it fails a check."""
        assert self._workspace is not None
        self._trials[:, 0] = x
        return self._workspace.results[at.SUM_LOSS].item() if self._workspace.evaluate() else math.inf

    def _make_lanes(self, shapes: list[tuple[int, ...]], own: Sequence[np.ndarray]) -> None:
        if shapes != self._shapes:
            self._shapes, self._lanes = [], [aligned((*shape, WIDTH), each.dtype) for shape, each in zip(shapes, own)]
            for copy, lanes in zip(self._copies, self._lanes):
                self._task[copy + at.COPY_TARGET] = address(lanes)
                self._task[copy + at.COPY_ELEMENTS] = lanes.size // WIDTH
            self._shapes = shapes
