"""Early stopping: the record of how validations have gone."""

import math
from dataclasses import dataclass

import numpy as np

from ..updates.options import RunOptions
from .history import History
from .paired_test import Effort
from .validation import Validation

REASONS = {
    "patience": "the validation loss stopped improving; raise patience= to go on for longer",
    "min_gain": "the second half of the run gained little; lower min_gain= to go on for longer",
    "max_updates": "max_updates was reached",
    "max_seconds": "max_seconds was reached",
    "converged": "the search converged",
    "stalled": "the search stalled, and did not converge",
    "non-finite": "a value was not finite",
    "interrupted": "it was interrupted",
}
# Progress that noise hides from one validation gets this many updates to show.
_UPDATES_FOR_TIES = 1000
_LONG_RUN, _CREEPING = 100_000, 1e-4  # Epochs; a fraction of the loss.
_NOISE_OF_A_FALL = 5  # Typical rises, each about one standard deviation.
_UPDATES_BEFORE_LEVELLING, _FEWEST_LEVELS = 2000, 4  # A run may set out on a plateau.
_UPDATES_FOR_THE_WHOLE_GAIN = 16_000  # A shorter run costs less to double, so less repays that.
_UPDATES_OF_THE_START = 500  # What these gain says more about the starting parameters than about the problem.
_LEVEL_FROM, _SHARE_OF_THE_FALL = 0.8, 0.1
_EPOCHS_OF_A_CREEP, _UPDATES_OF_A_CREEP = 500, 50_000  # Classes that can be separated gain a little for ever.
_QUICK_BATCHES, _FEWEST_THOROUGH_BATCHES, _MOST_THOROUGH_BATCHES = 16, 128, 4096


@dataclass
class StoppingState:
    lowest_loss: float = math.inf
    loss_to_beat: float = math.inf  # The last one that improved by min_improvement.
    stale_validations: float = 0  # A tie may count for less than one.
    validated_epoch: int | None = None
    best_monitors: list[float] | None = None
    last_monitors: list[float] | None = None
    is_tied: bool = False  # The last validation could not be told from the best.
    restarts: int = 0
    fruitless_restarts: int = 0
    loss_at_restart: float = math.inf
    step_share: float = 1  # What backing off has left of the steps.
    overfit_decay: float = 0

    def add(self, seen: Validation, epoch: int, min_improvement: float, weight_of_a_tie: float = 1) -> bool:
        """Note a validation, and say whether it is the best so far."""
        monitors, comparison = seen.monitors, seen.comparison
        loss = monitors[0] if math.isfinite(monitors[0]) else math.inf
        self.is_tied = comparison is not None and comparison.is_tie
        if comparison is not None:  # The best has been measured anew, so its luck does not stay in the record.
            credit = self.loss_to_beat - self.lowest_loss
            self.best_monitors, self.lowest_loss = comparison.best_monitors, comparison.best_monitors[0]
            self.loss_to_beat = self.lowest_loss + credit
        if self.is_tied:
            self.stale_validations += weight_of_a_tie
        elif self.validated_epoch is None or self.loss_to_beat - loss > min_improvement * abs(self.loss_to_beat):
            self.loss_to_beat, self.stale_validations = loss, 0
        else:
            self.stale_validations += 1
        self.validated_epoch, self.last_monitors = epoch, monitors
        if self.is_tied or loss >= self.lowest_loss:
            return False
        self.prefer_last()
        return True

    def prefer_last(self) -> None:
        assert self.last_monitors is not None
        self.lowest_loss, self.best_monitors, self.is_tied = self.last_monitors[0], self.last_monitors, False


def least_improvement(record: StoppingState, history: History, options: RunOptions) -> float:
    """In a long run, progress does not count if as many epochs again would hardly change the loss."""
    epoch = len(history)
    if epoch < _LONG_RUN or not 0 < abs(record.lowest_loss) < math.inf:
        return options.min_improvement
    # A constant in the loss must not make its progress look small.
    fall = min(1, abs(history.valid["loss"][0] / record.lowest_loss - 1))
    return max(options.min_improvement, _CREEPING * fall * options.validate_every / epoch)


def has_levelled_off(history: History, epoch_length: int, min_gain: float) -> bool:
    """Whether the second half of the run has gained less than the fraction ``min_gain`` of the validation loss."""
    now, updates = len(history), len(history) * epoch_length
    if updates < _UPDATES_BEFORE_LEVELLING or len(losses := history.valid["loss"]) <= _FEWEST_LEVELS:
        return False
    epochs = history.valid_epochs

    def level(epoch: float) -> float:
        """A median, so that no one validation decides."""
        start, end = np.searchsorted(epochs, [_LEVEL_FROM * epoch, epoch], "right")
        return float(np.median(losses[min(start, end - 1) : end]))

    last, early = level(now), min(losses[0], level(min(now / 4, _UPDATES_OF_THE_START / epoch_length)))
    # A constant in the loss must not make progress look small, and a loss that tends to zero must end too.
    share = _SHARE_OF_THE_FALL * max(1, min(now / _EPOCHS_OF_A_CREEP, updates / _UPDATES_OF_A_CREEP)) ** 2
    size = max(min(abs(last), losses[0] - last), share * (early - last), 0)
    return not level(now / 2) - last > min_gain * size * min(1, updates / _UPDATES_FOR_THE_WHOLE_GAIN)


def clear_fall(losses: np.ndarray, epsilon: float) -> tuple[float, float] | None:
    """The first and the last of some losses, if they have fallen by more than rounding and their noise explain."""
    losses = losses[np.isfinite(losses)]
    if len(losses) < 2 or losses[-1] >= losses[0]:
        return None
    changes = np.diff(losses)
    noise = np.median(changes[changes > 0]) if changes.max() > 0 else 0
    margin = _NOISE_OF_A_FALL * noise + epsilon ** (2 / 3) * abs(losses[0])
    return (losses[0], losses[-1]) if losses[0] - losses[-1] > margin else None


def weight_of_a_tie(patience: float, updates_between: int) -> float:
    """How much of the patience a validation uses up when noise leaves it undecided."""
    return min(1, max(patience, 0.5) * updates_between / _UPDATES_FOR_TIES)


def quick_effort(epoch: int, updates_between: int) -> Effort:
    """For a comparison that decides little, at a small part of the cost of training."""
    return Effort(0, max(_QUICK_BATCHES, updates_between // 2), 2 * epoch)


def thorough_effort(epoch: int, updates: int) -> Effort:
    """For a comparison that ends a run: about as many batches as have been trained on."""
    most = max(_QUICK_BATCHES, min(updates, _MOST_THOROUGH_BATCHES))
    return Effort(min(most // 8, _FEWEST_THOROUGH_BATCHES), most, 2 * epoch + 1)
