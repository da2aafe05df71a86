"""The native engine: an executable behind the protocol that all engines meet."""

import numpy as np

from ...data.batches import Batches, FullBatch
from ...symbolic.library import Variable
from ...updates.step import Step
from ..protocol import Outcome
from ..rollback import Rollback, UserCode
from .executable import Executable
from .out_of_core import OutOfCoreWorkspace
from .training import TrainingWorkspace
from .workspace import NOT_COMPILED

_MOST_SHAPES_IN_A_RUN = 4096  # Each epoch comes round to the same ones.


class NativeEngine:
    """Like a call of the executable, each method takes a workspace out, and puts it back only if all went well."""

    def __init__(self, step: Step, threads: int | None, user_code: UserCode) -> None:
        self._executable, self._user_code = Executable(step, threads), user_code
        self.workspaces: list[TrainingWorkspace] = []  # Those that no thread has taken.

    def _new_rollback(self) -> Rollback | None:
        step = self._executable.step
        return Rollback(step, self._user_code) if step.watched else None

    def _take(self) -> TrainingWorkspace:
        try:
            return self.workspaces.pop()
        except IndexError:
            return self._executable.new_workspace(TrainingWorkspace, self._new_rollback())

    def prepare(self) -> None:
        """Kernels depend on the shapes of the data, so there is nothing to compile yet."""
        (workspace := self._take()).most_shapes = _MOST_SHAPES_IN_A_RUN
        self.workspaces.append(workspace)

    def run(self, batches: Batches, values: np.ndarray) -> Outcome:
        workspace = self._take()
        outcome = workspace.train(batches, values)
        if workspace.is_sound:
            self.workspaces.append(workspace)
        return outcome

    def in_blocks(self, batch: FullBatch) -> OutOfCoreWorkspace:
        return self._executable.new_workspace(OutOfCoreWorkspace, self._new_rollback(), batch)

    def start_afresh(self) -> None:
        (workspace := self._take()).forget_data()
        self.workspaces = [workspace]

    def written_rows(self) -> dict[Variable, np.ndarray]:
        rows = (workspace := self._take()).written_rows()
        self.workspaces = [workspace]
        return rows

    def listing(self) -> str:
        return next((each.listing() for each in self.workspaces[-1:]), NOT_COMPILED)
