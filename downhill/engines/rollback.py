"""Rollback: takes back an update that was not healthy, for engines that write their state in place.

Its health is known only once it is written, and checking first would pass over all state twice. So the engine
saves its state now and then, and a bad update is taken back by making the good ones since then again.
That needs shared variables that nothing else has changed. An edit in place leaves no trace, so the state is saved
after the user's code has run. Where that would cost much, it is saved only if the code has asked for a variable.
"""

from typing import Any, Protocol

import numpy as np

from ..data.batches import Batches
from ..data.generators import plain, set_generator
from ..data.sources import bytes_in
from ..symbolic.graph.accesses import accesses, watch
from ..symbolic.library import is_random
from ..updates.step import HEALTHY, Step
from .protocol import Outcome

# Less state than this is saved at every call. More is saved once in so many updates, and their batches are kept.
_SMALL_STATE_BYTES = 2**17
_MOST_UPDATES_KEPT = 100
_LARGE_STATE_BYTES = 2**24  # More than this is not saved merely because the user's code has run.

GeneratorStates = list[tuple[list, Any, Any]]  # Each generator's cell, the generator, and its state.


class UserCode:
    """Counts the times that the user's code has run between the updates of one model."""

    def __init__(self) -> None:
        self.runs = 0


class Reversible(Protocol):
    errors_write: bool  # Whether an update that raises may have changed some state by then.

    def advance(self, batches: Batches, values: np.ndarray, saves: bool) -> Outcome:
        """Make the updates, after saving the state if asked to."""

    def restore(self) -> None:
        """Put the saved state back."""


class Rollback:
    """What one engine needs in order to go back. Random generators are seen to here."""

    def __init__(self, step: Step, user_code: UserCode) -> None:
        self._shared, self._user_code, self._disturbances = step.shared, user_code, 0
        self._generators = [each.container.storage for each in step.updates if is_random(each)]
        self._state = [each.container.storage for each in step.updates if not is_random(each)]
        self._journal: list[tuple[Batches, GeneratorStates]] = []
        self._state_bytes = self._kept_bytes = self._kept_updates = 0

    def start_afresh(self) -> None:
        """Call this when a shared variable has been given a value from outside."""
        self._journal.clear()
        self._state_bytes = sum(getattr(cell[0], "nbytes", 0) for cell in self._state)
        self._disturbances = self._count_disturbances()

    def _count_disturbances(self) -> int:
        """Each run of the user's code counts as an access, as this model's updates are edits to any other."""
        runs = self._user_code.runs
        return accesses.count - runs if self._state_bytes > _LARGE_STATE_BYTES else runs

    def run(self, engine: Reversible, batches: Batches, values: np.ndarray) -> Outcome:
        noise = [(cell, cell[0], plain(cell[0])) for cell in self._generators] if self._generators else []
        before, self._disturbances = self._disturbances, self._count_disturbances()
        if not (is_undisturbed := before == self._disturbances):
            self._journal.clear()
        if self._state_bytes > _LARGE_STATE_BYTES and not self._journal:
            watch(self._shared)
        outcome = done, error = engine.advance(batches, values, not self._journal)
        if error is None and values[done - 1, -1] == HEALTHY:
            if is_undisturbed and self._state_bytes > _SMALL_STATE_BYTES:  # Or the next call is likely to save too.
                self._keep(batches, noise)
        else:
            self.take_back(engine, batches, values, outcome, noise)
        return outcome

    @property
    def needs_only_saves(self) -> bool:
        """Whether an engine may skip ``run``, save at every call, and call ``take_back`` when an update fails."""
        return not self._generators and self._state_bytes <= _SMALL_STATE_BYTES

    def take_back(
        self, engine: Reversible, batches: Batches, values: np.ndarray, outcome: Outcome, noise: GeneratorStates
    ) -> None:
        done, error = outcome
        if error is None or engine.errors_write:
            self._go_back(engine, _first(batches, done - (error is None)), noise, values.shape[1])
        self._journal.clear()

    def _keep(self, batches: Batches, noise: GeneratorStates) -> None:
        """Keep copies of the batches, whose arrays may be refilled, for as long as that costs less than saving."""
        if not self._journal:
            self._kept_bytes = self._kept_updates = 0
        self._kept_updates += batches.count
        if self._kept_updates < _MOST_UPDATES_KEPT:
            parts = _parts(batches)
            size = sum(bytes_in(array) for arrays, _ in parts for array in arrays)
            self._kept_bytes += size
            if 2 * size < self._state_bytes and self._kept_bytes < self._state_bytes:
                for arrays, count in parts:
                    self._journal.append((Batches([a.copy() for a in arrays], 1, count, axes=batches.axes), noise))
                    noise = []
                return
        self._journal.clear()

    def _go_back(self, engine: Reversible, good: Batches, noise: GeneratorStates, width: int) -> None:
        engine.restore()
        for batches, its_noise in [*self._journal, (good, noise)]:
            for cell, generator, state in its_noise:
                cell[0] = generator
                set_generator(generator, state)
            if batches.count:
                values = np.empty((batches.count, width))
                done, error = engine.advance(batches, values, False)
                if error is not None or values[done - 1, -1] != HEALTHY:  # An op gave other values this time.
                    engine.restore()
                    return


def _first(batches: Batches, count: int) -> Batches:
    return Batches(batches.arrays, 1, count, batches.starts, batches.size, batches.axes)


def _parts(batches: Batches) -> list[tuple[Any, int]]:
    """The arrays that the updates read, each with the number of updates in a row that read them."""
    if batches.starts is None:
        return [(batches.arrays, batches.count)]
    return [(batches.rows_first(index), 1) for index in range(batches.count)]
