"""Training in a workspace: many updates in a call, of which one that is not healthy is rolled back."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...compiler.errors import ShapeMismatch
from ...compiler.program import Program
from ...data.batches import Batches
from ...symbolic.library import Variable
from ...updates.step import Step
from ..label_errors import naming_the_row
from ..protocol import Outcome, shape_error
from ..rollback import Rollback
from .shared_values import SavedState
from .sparse_rows import RowMarks
from .workspace import Workspace

_MOST_SHAPES_BETWEEN_RUNS = 64


class TrainingWorkspace(Workspace):
    errors_write = False

    def __init__(self, step: Step, program: Program, threads: int, verbose: int, rollback: Rollback | None) -> None:
        super().__init__(step, program, threads, verbose)
        self._rollback, self._saved = rollback, SavedState(len(self._slots.written) if rollback else 0)
        self._saved_values: dict[int, Any] = {}
        self._is_plain = not self._slots.keys

    def forget_data(self) -> None:
        """Let go of the arrays, and keep the code for another run."""
        self._arrays = self._layout = None
        self._parts, self._entries, self._marks = (), (), RowMarks()
        self._trim(_MOST_SHAPES_BETWEEN_RUNS)
        self._machine.free_memory()
        self._forget_shared()
        if self._rollback:
            self._rollback.start_afresh()

    def train(self, batches: Batches, values: np.ndarray) -> Outcome:
        self._refresh()
        if batches.arrays is not self._arrays:
            try:
                self._bind(batches)
            except ShapeMismatch as error:
                self.is_sound = False
                return 0, self._explained(error, batches, 0)
        if self._is_plain and not (self._callbacks or self._row_slots):
            # The shortest way, as a small model's update takes less time than a call in Python.
            outcome = self._machine.run(batches.count, batches.starts, values)
            if not self._machine.has_stopped:
                return outcome
            if self._rollback:
                self._rollback.take_back(self, batches, values, outcome, [])
            done, failure = outcome
            return done, failure and self._explained(failure, batches, done)
        return self._train(batches, values)

    def _train(self, batches: Batches, values: np.ndarray) -> Outcome:
        if self._row_slots and not self._hands_over:
            return self._train_by_rows(batches, values)
        rollback = self._rollback
        done, error = rollback.run(self, batches, values) if rollback else self.advance(batches, values, False)
        return done, error and self._explained(error, batches, done)

    def _train_by_rows(self, batches: Batches, values: np.ndarray) -> Outcome:
        """Such an update writes nothing unless it is healthy, so no state is saved. Only generators may go back."""
        self._machine.copy_first(0)
        done, error = self._advance(batches, values, self._shared.generator_states(), by_rows=True)
        if self._rollback:
            self._rollback.start_afresh()
            self._machine.copy_first(self._saved.copies)
        if error is not None or self._machine.has_stopped <= 0:
            return done, error and self._explained(error, batches, done)
        rest = copy.copy(batches)  # A measured length has led to a schedule that needs saves.
        rest.count, rest.starts = batches.count - done, None if batches.starts is None else batches.starts[done:]
        more, error = self.train(rest, values[done:])
        return done + more, error

    def _explained(self, error: Exception, batches: Batches, index: int) -> Exception:
        if isinstance(error, ShapeMismatch):
            return shape_error(self._step.inputs, [each.shape for each in batches.batch(index)], error)
        return naming_the_row(error, self._step, self._suspects(batches, index))

    def _suspects(self, batches: Batches, index: int) -> Iterator[tuple[Batches, int]]:
        """The batches in which to look for the cause of an error."""
        yield batches, index

    def written_rows(self) -> dict[Variable, np.ndarray]:
        self._refresh()
        rows = self._marks.take(dict(zip(self._slots.shared, self._shared.values)))
        if self._layout is not None:
            self._marks.trust_only(self._row_slots)
        return {self._step.shared[self._slots.shared.index(slot)]: each for slot, each in rows.items()}

    # Rollback.

    def advance(self, batches: Batches, values: np.ndarray, saves: bool) -> Outcome:
        if batches.arrays is not self._arrays:
            self._bind(batches)
        if saves and self._hands_over:
            self._follow_state()
        self._machine.copy_first(self._saved.copies if saves else 0)
        outcome = self._advance(batches, values, self._shared.generator_states() if self._callbacks else [])
        self._machine.copy_first(self._saved.copies)  # For the shortest way.
        return outcome

    def restore(self) -> None:
        self._saved.restore()
        self._marks.trust_only(())
        if self._hands_over:
            self._replace(self._saved_values)

    def _adopt(self) -> None:
        super()._adopt()
        if self._rollback:
            self._rollback.start_afresh()
            self._follow_state()
            self._is_plain = self._rollback.needs_only_saves and not self._slots.keys
            self._machine.copy_first(self._saved.copies)

    def _follow_state(self) -> None:
        self._saved.follow(self._shared.written())
        self._saved_values = self._shared.updated()
