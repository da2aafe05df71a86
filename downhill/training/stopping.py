"""Early stopping: the record of how validations have gone."""

import math
from dataclasses import dataclass

REASONS = {
    "patience": "the validation loss stopped improving; raise patience= to go on for longer",
    "max_updates": "max_updates was reached",
    "max_seconds": "max_seconds was reached",
    "converged": "the search converged",
    "non-finite": "a value was not finite",
    "interrupted": "it was interrupted",
}


@dataclass
class Record:
    lowest_loss: float = math.inf
    loss_to_beat: float = math.inf  # The last one that improved by min_improvement.
    stale_validations: int = 0
    validated_epoch: int | None = None
    best_monitors: list[float] | None = None
    last_monitors: list[float] | None = None

    def add(self, monitors: list[float], epoch: int, min_improvement: float) -> bool:
        """Note a validation, and say whether its loss is the lowest so far."""
        loss = monitors[0] if math.isfinite(monitors[0]) else math.inf
        is_first = self.validated_epoch is None
        if is_first or self.loss_to_beat - loss > min_improvement * abs(self.loss_to_beat):
            self.loss_to_beat, self.stale_validations = loss, 0
        else:
            self.stale_validations += 1
        self.validated_epoch, self.last_monitors = epoch, monitors
        if loss >= self.lowest_loss:
            return False
        self.lowest_loss, self.best_monitors = loss, monitors
        return True
