"""Autosave: when a run writes its checkpoint."""

import math
from collections.abc import Callable, Hashable

from ..helpers.waiting import waits_for
from ..updates.options import RunOptions
from .checkpoint import CheckpointFile
from .snapshot import Snapshot


class Autosave:
    """Without a ``file`` nothing is ever due. A *position* tells whether the run has gone on since a save."""

    def __init__(self, options: RunOptions, position: Hashable) -> None:
        self.file = None if options.checkpoint is None else CheckpointFile(options.checkpoint, options.resume)
        self._options, self.saved_position = options, position
        self.due = self.due_within_epoch = math.inf

    def plan(self, last_began: float, last_ended: float) -> None:
        """Set the time of the next save. Within an epoch, saves take at most a small part of the time."""
        if self.file is not None:
            interval = self._options.checkpoint_every
            self.due = last_ended + interval
            self.due_within_epoch = last_ended + (interval or max(1, 10 * (last_ended - last_began)))

    def save_news(self, position: Hashable, snapshot: Callable[[], Snapshot]) -> None:
        if self.file is not None and position != self.saved_position and not self.file.was_replaced():
            self.save(snapshot())
            self.saved_position = position

    def save(self, snapshot: Snapshot) -> None:
        if self.file is not None:
            _write(self.file, snapshot)


@waits_for("saving the checkpoint")
def _write(file: CheckpointFile, snapshot: Snapshot) -> None:
    file.write(snapshot)
