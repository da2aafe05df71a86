"""The native engine for one call at a time, with arrays as its results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compiler.errors import ShapeMismatch
from ...compiler.program import Found
from ...data.batches import Batches
from ...helpers.waiting import Watch
from ...symbolic.graph.traversal import label
from ...updates.step import Outlet, Step
from ..protocol import Outcome
from .runtime.machine import Machine
from .runtime.memory import address
from .schedule_cache import Fitted, Key, ScheduleCache
from .training import NativeEngine


class _AllocatingMachine(Machine):
    """Each run writes its results straight into new arrays."""

    outlets: Sequence[tuple[int, tuple[int, ...], np.dtype]] = ()
    results: list[Any]

    def run(self, updates: int, starts: np.ndarray | None, values: np.ndarray) -> Outcome:
        self.allocate()
        return Machine.run(self, updates, starts, values)

    def allocate(self) -> None:
        self.results = []
        for slot, shape, dtype in self.outlets:
            self.results.append(array := np.empty(shape, dtype))
            self.slots[slot] = address(array)


class _WatchedRepertoire(ScheduleCache):
    verbose = 1

    def _compile(self, key: Key, found: Found, sure: int) -> Fitted:
        with Watch(self.verbose):
            return super()._compile(key, found, sure)


class ReturningEngine(NativeEngine):
    """Gives the values of a step's outlets, in the order of its updates."""

    _machine: _AllocatingMachine

    def __init__(self, step: Step, threads: int | None, verbose: int) -> None:
        super().__init__(step, threads)
        self._machine = _AllocatingMachine(self._slots, self._machine.threads)
        self._schedules = repertoire = _WatchedRepertoire(self.program, self._machine.threads)
        repertoire.verbose = verbose
        self._batches, self._values = Batches((), 1), np.empty((1, len(step.outputs)))
        outlets = [each for each in step.updates if isinstance(each, Outlet)]
        # Those that are no plain arrays, such as sparse ones, come back from Python as their variable's value.
        self._objects = [
            (place, each.container.storage)
            for place, each in enumerate(outlets)
            if step.shared.index(each) in self.program.held
        ]

    def call(self, arrays: list[Any]) -> list[Any]:
        """The engine keeps neither the arguments nor the results."""
        batches, machine = self._batches, self._machine
        batches.arrays = arrays
        error = self._run_with_draws() if self._slots.keys else self.run(batches, self._values)[1]
        batches.arrays = self._arrays = self._parts = ()
        if error is not None:
            raise error
        results, machine.results = machine.results, []
        for place, cell in self._objects:
            results.insert(place, cell[0])
            cell[0] = Outlet.EMPTY
        return results

    def _run_with_draws(self) -> Exception | None:
        """Keys are drawn before a call can fail, so the generators may have to go back."""
        states = self.shared.generator_states()
        if (error := self.run(self._batches, self._values)[1]) is not None:
            self.shared.rewind(states, 0)
        return error

    def _use_schedules(self) -> None:
        super()._use_schedules()
        self._machine.outlets = self._schedules[self._bound[0]].outlets

    def _stretch(self, place: int, values: list[int]) -> bool:
        """Results are written after every measure, so their arrays can still be replaced."""
        if has_stretched := super()._stretch(place, values):
            self._machine.outlets = self._schedules[self._bound[0]].outlets
            self._machine.allocate()
        return has_stretched

    def _misfit(self, batches: Batches, index: int, cause: ShapeMismatch) -> ValueError:
        shapes = [
            f"{label(each, i)!r} {array.shape}" for i, (each, array) in enumerate(zip(self._inputs, batches.arrays))
        ]
        return ValueError(f"the shapes do not fit: {cause}" + f". The inputs got {', '.join(shapes)}" * bool(shapes))
