"""Model selection: validates a run, keeps its record, and chooses the parameters that it ends with."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..helpers.waiting import waits_for
from ..helpers.warning import warn
from ..updates.options import RunOptions
from . import early_stopping, non_finite
from .backtracking import points_between
from .console import Console
from .early_stopping import StoppingState
from .history import History
from .model import Best, Model, lasting_value
from .passes import is_parameter_check
from .snapshot import Snapshot
from .validation import Validation, Validator

_ASSUMED_EPOCH = 100  # Batches, where their number is unknown.
_FEWEST_BATCHES_FOR_A_TREND = 8


class ModelSelector:
    """Whatever validates leaves the run's guard holding."""

    def __init__(
        self, model: Model, options: RunOptions, best: Best, validator: Validator, console: Console, epoch_length: int
    ) -> None:
        self._model, self._options, self._console = model, options, console
        self._epoch_length = epoch_length or _ASSUMED_EPOCH
        self.best, self.validator = best, validator
        self.history, self.record = History(model.objective.monitor_names), StoppingState()
        self._latest: Validation | None = None
        self._kept_last: list[float] | None = None  # The monitors of the last parameters, once those are to stay.
        self.kept_averages: list[np.ndarray] | None = None  # The values of those parameters, if they are averages.

    @waits_for("validating")
    def validate(self, is_closing: bool = False, has_failed: bool = False) -> Exception | None:
        """Validate the present parameters. Return the parameter check that they fail, if any."""
        is_first = self.record.validated_epoch is None
        try:
            self._latest = seen = self._measure(is_closing)
        except Exception as error:
            if is_first or not is_parameter_check(error):
                raise
            self._latest = self._unknown()
            return error
        if is_first and not math.isfinite(seen.monitors[0]):
            cause = non_finite.cause_at_start(seen.fault, self._model, self._options.valid_loss)
            raise ValueError(f"the loss is {seen.monitors[0]} on the validation data before any training; {cause}")
        if (not has_failed or math.isfinite(seen.monitors[0])) and self._note(seen, len(self.history)):
            self._model.save_best(self.best)
        return None

    def _unknown(self) -> Validation:
        return Validation([math.nan] * len(self.history.names))

    def _measure(self, is_closing: bool) -> Validation:
        record, validator = self.record, self.validator
        if record.validated_epoch is None:
            return validator.measure(None)
        if not validator.is_noisy:
            return validator.measure(self.best)
        epoch = len(self.history)
        if not is_closing:
            effort = early_stopping.quick_effort(epoch, self._updates_between())
            seen, after = validator.compare(self.best, record.lowest_loss, effort), replace(record)
            self._add_to(after, seen, epoch)
            if seen.comparison is None or after.stale_validations <= self._options.patience:
                return seen
        effort = early_stopping.thorough_effort(epoch, epoch * self._epoch_length)
        return validator.compare(self.best, record.lowest_loss, effort)

    def _updates_between(self) -> int:
        return self._options.validate_every * self._epoch_length

    def _weight_of(self, seen: Validation) -> float:
        is_tie = seen.comparison is not None and seen.comparison.is_tie
        return early_stopping.weight_of_a_tie(self._options.patience, self._updates_between()) if is_tie else 1

    def _add_to(self, record: StoppingState, seen: Validation, epoch: int) -> bool:
        least = early_stopping.least_improvement(record, self.history, self._options)
        return record.add(seen, epoch, least, self._weight_of(seen))

    def _note(self, seen: Validation, epoch: int) -> bool:
        is_best = self._add_to(self.record, seen, epoch)
        self.history.add_validation(epoch, seen.monitors, is_best)
        for watcher in self._model.watchers:
            watcher.note_validation(0 if is_best else self._weight_of(seen))
        self._console.validation(epoch, seen.monitors, is_best)
        return is_best

    def has_levelled_off(self) -> bool:
        return early_stopping.has_levelled_off(self.history, self._epoch_length, self._options.min_gain or 0)

    def consider(self, candidates: Iterable[Best], epoch: int) -> bool:
        """Take the lowest of some other parameters for the best, if it clearly is; and say whether it was."""
        lowest, chosen = self.record.lowest_loss, None
        for candidate in candidates:
            try:
                monitors, margin = self.validator.measure_other(candidate)
            except Exception as error:
                if not is_parameter_check(error):
                    raise
                continue
            if -math.inf < monitors[0] + margin < lowest:
                lowest, chosen = monitors[0] + margin, (candidate, Validation(monitors))
        if chosen is None or not self._note(chosen[1], epoch):
            return False
        self.best.params, self.best.carried = chosen[0].params, chosen[0].carried
        return True

    def _is_undefined(self) -> bool:
        """Whether the latest validation has found no finite loss, and the parameters are to blame."""
        seen = self._latest
        return seen is not None and not (math.isfinite(seen.monitors[0]) or seen.is_void)

    def leave_undefined_point(self) -> bool:
        """Save what the epochs since the best have gained: take back the last update, or else search the line to it.

        Say whether the best is now a point on that line.
        """
        if self._is_undefined() and self._model.previous.step_back():
            self.validate(is_closing=True, has_failed=True)
        if not self._is_undefined() or self.record.best_monitors is None:
            return False
        present = [lasting_value(each) for each in self._model.carried]
        line = points_between(self.best.params, [each.get_value() for each in self._model.objective.params])
        return self.consider((Best(point, present) for point in line), len(self.history))

    @waits_for("validating")
    def check_resumed_record(self) -> None:
        """A lowest loss from other data, or from another loss, would stand against all new training."""
        monitors, margin = self.validator.measure_other(self.best)
        if self.validator.agree(monitors[0], self.record.lowest_loss, margin):
            return
        warn(
            f"the best parameters of the resumed run validated at {self.record.lowest_loss:.6g} and now give "
            f"{monitors[0]:.6g}, so the data or the loss has changed; early stopping starts a new record"
        )
        old = self.record
        self.record = StoppingState(restarts=old.restarts, step_share=old.step_share, overfit_decay=old.overfit_decay)
        if math.isfinite(monitors[0]):
            self.record.add(Validation(monitors), len(self.history), 0)
        self.validate()
        self.record.stale_validations = 0

    def conclude(self, is_validated: bool, has_failed: bool) -> bool:
        """Leave the model with its last parameters or its best, and say whether they are the last."""
        record, wants_last = self.record, self._options.keep == "last"
        seen = (self._latest or Validation(record.last_monitors or [])) if is_validated else self._unknown()
        if math.isfinite(seen.monitors[0]):
            keeps_last = wants_last
            if record.is_tied:  # As far as anyone can tell they are as good, and they have trained for longer.
                record.prefer_last()
                self.history.prefer_last()
                self._model.save_best(self.best)
        elif seen.is_void:  # The validation data is at fault, so only training can tell.
            keeps_last = wants_last or self.history.fell_since_best()
        else:
            keeps_last = wants_last and not has_failed
        if keeps_last:
            self._kept_last = seen.monitors
            self.kept_averages = self._model.keep_averages() if self._model.averages else None
        elif record.best_monitors is not None:
            self._model.restore_best(self.best)
        return self.kept_epoch() == len(self.history)

    def fall_in_training(self, last_batches: np.ndarray) -> tuple[float, float] | None:
        """The first and the last training loss, if it has clearly fallen. ``last_batches`` are those of an epoch."""
        losses = self.history.train["loss"]
        if len(losses) == 1 and len(last_batches) >= _FEWEST_BATCHES_FOR_A_TREND:
            losses = last_batches
        if self.validator.feed.is_training_data and self._model.validates_training_loss:
            losses = np.concatenate([self.history.valid["loss"][:1], losses])
        return early_stopping.clear_fall(losses, float(self._model.precision.eps))

    def saved(self) -> Snapshot:
        return {
            "best_params": list(self.best.params),
            "best_carried": list(self.best.carried),
            "record": dict(vars(self.record)),
            "history": self.history.saved(),
            "valid_order": self.validator.saved(),
        }

    def restore(self, saved: Snapshot) -> None:
        self.best.params, self.best.carried = list(map(np.asarray, saved["best_params"])), list(saved["best_carried"])
        self.record = StoppingState(**saved["record"])
        self.history.restore(saved["history"])
        self.validator.restore(saved["valid_order"])

    def kept_epoch(self) -> int | None:
        return self.history.best_epoch if self._kept_last is None else len(self.history)

    def kept_monitors(self) -> list[float]:
        return self._kept_last or self.record.best_monitors or []
