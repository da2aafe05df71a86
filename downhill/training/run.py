"""One run: train, validate, and decide when to stop."""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..data.feeds import Feed
from ..options import RunOptions
from . import faults, restarts, snapshot, stopping
from .checkpoint import CheckpointFile
from .console import Console
from .history import History
from .interrupts import InterruptGuard
from .model import Best, Model
from .passes import Fault, Passes, is_parameter_check, weighted_means
from .stopping import Record
from .validation import Validation, Validator

Monitors = dict[str, float]
Stride = Literal["update", "epoch", "run"]

_ASSUMED_EPOCH = 100  # Batches, where their number is unknown.


class Run:
    """``options`` is read as the run goes, so a callback can change ``patience`` and the like."""

    def __init__(
        self, model: Model, options: RunOptions, best: Best, train: Feed, valid: Feed, max_epochs: int
    ) -> None:
        self.model, self.options, self.best, self._max_epochs = model, options, best, max_epochs
        self._file = None if options.checkpoint is None else CheckpointFile(options.checkpoint, options.resume)
        self._names = model.objective.monitor_names
        self._console = Console(options.verbose, model.algorithm, model.objective, max_epochs)
        self.guard = InterruptGuard(self._save_unless_over if self._file else None)
        self.passes = Passes(model.trainer, train, self.guard, model.redo_carefully)
        self.validator = Validator(model, valid, self.guard)
        self.history = History(self._names)
        self.record = Record()
        self.stop_reason: str | None = None
        self.accepted_params: list[np.ndarray] | None = None  # What to save while a search tries others.
        self._latest: Validation | None = None
        self._kept_last: list[float] | None = None  # The monitors of the last parameters, once those are to stay.
        self._final: snapshot.Snapshot | None = None
        self._deadline = self._next_save = self._next_save_within_epoch = math.inf
        self._has_trained, self._has_sound_state = False, True
        self._saved_position = self._position()

    def resume(self, previous: "Run | None") -> None:
        """Continue the checkpoint if there is one, or ``previous`` if no file is named."""
        if self._file is not None:
            if (saved := self._file.read()) is not None:
                snapshot.restore(self, saved, f"the checkpoint {self._file.name!r}")
        elif previous is not None:
            # Parameters that the user has set since are the ones to go on from.
            pairs = zip(self.model.objective.params, previous.best.params)
            untouched = all(np.array_equal(param.get_value(borrow=True), best) for param, best in pairs)
            saved = previous._final or snapshot.take(previous)
            snapshot.restore(self, saved, "the last run", with_params=untouched and previous.stop_reason is not None)
        self._saved_position = self._position()

    # Training.

    def steps(self, stride: Stride) -> Iterator[tuple[Monitors, Monitors]]:
        """Run to the end, yielding after each update, after each epoch, or not at all."""
        passes, options, names = self.passes, self.options, self._names
        with self.active():
            while self.may_continue():
                epochs = 1
                if stride == "run" and options.callback is None and (options.checkpoint_every or not self._file):
                    epochs = min(self._next_validation(), self._max_epochs) - len(self.history)
                means, fault = passes.advance(max(1, epochs), stride == "update"), passes.fault
                if fault is not None and passes.filled:
                    last = passes.close_early()
                    means = last if means is None else np.concatenate([means, last])
                self.note_progress(means, fault)
                if stride == "update":
                    if passes.filled or (means is not None and (passes.feed.length or fault)):
                        latest = passes.values[passes.filled - 1] if passes.filled else passes.last_epoch[-1]
                        self.model.engines.publish()
                        yield dict(zip(names, latest.tolist())), self._latest_validation()
                elif stride == "epoch" and means is not None:
                    self.model.engines.publish()
                    yield dict(zip(names, means[-1].tolist())), self._latest_validation()

    def _latest_validation(self) -> Monitors:
        return dict(zip(self._names, self.record.last_monitors or ()))

    def _next_validation(self) -> int:
        validated = self.record.validated_epoch
        return 0 if validated is None else validated + self.options.validate_every

    def is_out_of_time(self) -> bool:
        return perf_counter() >= self._deadline

    def may_continue(self) -> bool:
        """Validate if that is due, and decide whether there is more to train."""
        if self.stop_reason is None:
            epoch = len(self.history)
            if epoch >= self._max_epochs:
                self.stop_reason = "max_updates"
            elif self.is_out_of_time():
                self.stop_reason = "max_seconds"
            else:
                if epoch >= self._next_validation() and not self.passes.filled:
                    self._validate()
                    if self.stop_reason is None and restarts.is_overdue(
                        self.record, self.history, self.options.patience
                    ):
                        self._restart()
                    self.guard.release()
                if self.record.stale_validations > self.options.patience:
                    self.stop_reason = self.stop_reason or "patience"
        return self.stop_reason is None

    def note_progress(self, means: np.ndarray | None, fault: Fault | None = None) -> None:
        """Record the epochs that have just ended, if any, and do what is due after them."""
        now, console, options = perf_counter(), self._console, self.options
        if not self._has_trained:  # Clocks start here, after the compilation.
            self._has_trained = True
            self._deadline = math.inf if options.max_seconds is None else now + options.max_seconds
            self._plan_next_save(now, now)
        if means is not None:
            self.history.add_epochs(means)
        if now >= console.next_refresh:
            passes = self.passes
            console.engine(self.model.trainer)
            console.refresh(self.history, self.record, passes.filled / passes.feed.length if passes.feed.length else 0)
        if means is not None and console.shows_every_epoch:
            console.epochs(len(self.history), means)
        if fault is not None:
            self._meet_fault(fault, means is not None)
        self.guard.release()
        if means is not None and options.callback is not None:
            self.model.engines.publish()
            options.callback(options)
        if now >= (self._next_save_within_epoch if means is None else self._next_save) and self.stop_reason is None:
            self.guard.holding = True
            started = perf_counter()
            self._save_unless_over()
            self._plan_next_save(started, perf_counter())
            self.guard.release()

    def _restart(self) -> bool:
        """Go on from the best with other steps, if this is a run that can and it has overshot."""
        model, feed = self.model, self.passes.feed
        is_full_batch = feed.length == getattr(feed, "batch_count", 1) == 1 and not feed.runs_user_code
        is_allowed = self.options.keep == "best" and not self.record.is_from_version_1
        if not (model.can_restart and is_full_batch and is_allowed and restarts.has_overshot(self.history)):
            return False
        if (fraction := restarts.next_fraction(self.record)) is None:
            return False
        model.restore_best(self.best)
        model.restart(fraction)
        self._console.note(f"overshot by epoch {len(self.history):,}; going on from the best with other steps")
        return True

    # Validating. Each of these leaves the guard holding.

    def _measure(self, is_closing: bool) -> Validation:
        record, validator, epoch = self.record, self.validator, len(self.history)
        if record.validated_epoch is None:
            return validator.measure(None)
        if not validator.is_noisy or record.is_from_version_1:
            return validator.measure(self.best)
        if not is_closing:
            effort = stopping.quick_effort(epoch, self._updates_in(self.options.validate_every))
            seen = validator.compare(self.best, record.lowest_loss, effort)
            after = replace(record)
            self._add_to(after, seen, epoch)
            if seen.comparison is None or after.stale_validations <= self.options.patience:
                return seen
        effort = stopping.thorough_effort(epoch, self._updates_in(epoch))
        return validator.compare(self.best, record.lowest_loss, effort)

    def _updates_in(self, epochs: int) -> int:
        return epochs * (self.passes.feed.length or _ASSUMED_EPOCH)

    def _weight_of_a_tie(self) -> float:
        return stopping.weight_of_a_tie(self.options.patience, self._updates_in(self.options.validate_every))

    def _add_to(self, record: Record, seen: Validation, epoch: int) -> bool:
        least = stopping.least_improvement(record, self.history, self.options)
        return record.add(seen, epoch, least, self._weight_of_a_tie())

    def _validate(self, is_closing: bool = False) -> None:
        is_first = self.record.validated_epoch is None
        try:
            seen = self._measure(is_closing)
        except Exception as error:
            if is_first or not is_parameter_check(error):
                raise
            self.guard.holding = True
            self._latest = Validation([math.nan] * len(self._names))
            if self.stop_reason != "non-finite":
                self._meet_fault(Fault(0, 0, check=error), False, is_validated=True)
            return
        if is_first and seen.fault is not None:
            loss = self.model.objective.loss if self.options.valid_loss is None else self.options.valid_loss
            cause, is_data = faults.cause_of(seen.fault, self.model, loss)
            advice = "; ".join(filter(None, [cause, None if is_data else "check the starting parameters"]))
            raise ValueError(f"the loss is {seen.monitors[0]} on the validation data before any training; {advice}")
        self._latest = seen
        if math.isfinite(seen.monitors[0]) or self.stop_reason != "non-finite":
            self._note(seen, len(self.history))

    def _note(self, seen: Validation, epoch: int, of: Best | None = None) -> None:
        """Record a validation of the present parameters, or ``of`` others."""
        record = self.record
        is_best = self._add_to(record, seen, epoch)
        self.history.add_validation(epoch, seen.monitors, is_best)
        if is_best and of is None:
            self.model.save_best(self.best)
        elif is_best and of is not None:
            self.best.params, self.best.carried = of.params, of.carried
        for watcher in self.model.watchers:
            watcher.tag.on_validation(0 if is_best else self._weight_of_a_tie() if record.is_tied else 1)
        self._console.validation(epoch, seen.monitors, is_best)

    def _check_resumed_record(self) -> None:
        """A lowest loss from other data, or from another loss, would stand against all new training."""
        monitors, margin = self.validator.measure_other(self.best)
        if self.validator.agree(monitors[0], self.record.lowest_loss, margin):
            return
        warnings.warn(
            f"the best parameters of the resumed run validated at {self.record.lowest_loss:.6g} and now give "
            f"{monitors[0]:.6g}, so the data or the loss has changed; early stopping starts a new record",
            stacklevel=2,
        )
        self.record = Record()
        if math.isfinite(monitors[0]):
            self.record.add(Validation(monitors), len(self.history), 0)
        self._validate()
        self.record.stale_validations = 0

    # Ending.

    def _meet_fault(self, fault: Fault, ended_epoch: bool, is_validated: bool = False) -> None:
        """The update that failed has changed nothing, so the parameters are the last finite ones."""
        self.passes.fault = None
        cause, is_data = faults.cause_of(fault, self.model)
        self.stop_reason = "non-finite"
        self._consider_the_checkpoint()
        if not is_validated:
            self._validate(is_closing=True)
        if not is_data and self._restart():
            self.stop_reason = None
            return
        is_last = self._keep()
        self._has_sound_state = is_data and is_last
        epoch = len(self.history)
        where = f"in batch {fault.batch} of epoch {epoch}" if ended_epoch else f"after epoch {epoch}"
        what = ": ".join(filter(None, [f"{faults.subject_of(fault, self.model)} {where}", cause]))
        kept = "the last finite parameters are kept" if is_last else "the best parameters are restored"
        advice = faults.advice_for(is_data, epoch > ended_epoch or fault.batch > 0 or cause is None, self.model)
        self.warn(f"{what}, so {kept}; {advice}")

    def _consider_the_checkpoint(self) -> None:
        """Parameters that were saved since the last validation are not overwritten with worse ones."""
        saved = self._file.read_own() if self._file else None
        if saved is not None and (self.record.validated_epoch or 0) < len(saved["history"]["epochs"]):
            candidate = Best(saved["params"], saved["carried"])
            try:
                monitors, margin = self.validator.measure_other(candidate)
            except Exception as error:
                if not is_parameter_check(error):
                    raise
                return
            if monitors[0] + margin < self.record.lowest_loss:
                self._note(Validation(monitors), len(saved["history"]["epochs"]), candidate)

    def warn(self, message: str) -> None:
        self._console.clear()
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _keep(self) -> bool:
        """Leave the model with its last parameters or its best, and say whether they are the last."""
        record, keeps_last = self.record, self.options.keep == "last"
        seen = self._latest or Validation(record.last_monitors or [])
        is_failed = self.stop_reason == "non-finite"
        if not (self._is_validated() or (is_failed and self._latest)):
            self._kept_last = [math.nan] * len(self._names) if keeps_last and not is_failed else None
        elif math.isfinite(seen.monitors[0]):
            if record.is_tied:  # As far as anyone can tell they are as good, and they have trained for longer.
                record.prefer_last()
                self.history.prefer_last()
                self.model.save_best(self.best)
            self._kept_last = seen.monitors if keeps_last else None
        elif (keeps_last and not is_failed) or (seen.is_void and (keeps_last or self.history.fell_since_best())):
            self._kept_last = seen.monitors
        if self._kept_last is None and record.best_monitors is not None:
            self.model.restore_best(self.best)
        return self._kept_last is not None or self.history.best_epoch == len(self.history)

    def _is_validated(self) -> bool:
        return self.record.validated_epoch == len(self.history) and not self.passes.filled

    @contextmanager
    def active(self) -> Iterator[None]:
        """The lifetime of the run: however the block ends, what was learned is kept."""
        self._console.start(len(self.history), self.passes.feed.description)
        self._console.engine(self.model.trainer)
        # The graph engine may compile for long: after the console has said why, and before Ctrl-C is held back.
        self.model.trainer.prepare()
        self.model.evaluation.runner.prepare()
        with self.guard, ExitStack() as closing:
            closing.callback(self.model.engines.release)
            try:
                if self.record.best_monitors is not None:
                    self._check_resumed_record()
                    self.guard.release()
                yield
            except KeyboardInterrupt:
                if not self._has_trained:
                    raise
                if self.stop_reason == "non-finite" and self._kept_last is None:
                    self.model.restore_best(self.best)
                self.stop_reason = self.stop_reason or "interrupted"
            except BaseException:  # The user left the loop, or their code raised.
                self._console.clear()
                self.guard.holding = True
                if not sys.is_finalizing():
                    self._save_unless_over()
                raise
            self._finish()

    def _finish(self) -> None:
        # Saved before the last validation: an unbroken run would not have made it, so a resumed one forgets it.
        self.guard.holding = True
        self._final = self._snapshot()
        if self._file is not None:
            self._file.write(self._final)
        try:
            self.guard.release()
            if not self._is_validated() and self.stop_reason != "non-finite":
                self._validate(is_closing=True)
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"
        self.guard.holding = True
        if self.stop_reason != "non-finite":
            self._keep()
        epoch = self.history.best_epoch if self._kept_last is None else len(self.history)
        self._console.summary(str(self.stop_reason), len(self.history), epoch, self._kept_monitors())

    def _kept_monitors(self) -> list[float]:
        return self._kept_last or self.record.best_monitors or []

    def result(self) -> tuple[Monitors, Monitors]:
        """The last epoch's training monitors, and the validation of the parameters that were kept."""
        train: Any = self.history.last_epoch()
        if train is None and self.passes.filled:
            train = weighted_means(*self.passes.unfinished())[0]
        elif train is None:
            train = self.model.evaluate(self.passes.feed.for_evaluation())
        return dict(zip(self._names, map(float, train))), dict(zip(self._names, self._kept_monitors()))

    # Saving.

    def _snapshot(self) -> snapshot.Snapshot:
        saved = snapshot.take(self)
        if self.stop_reason == "non-finite" and self._kept_last is None:
            saved["params"], saved["carried"] = saved["best_params"], saved["best_carried"]
        return saved if self._has_sound_state else saved | {"optimizer_state": None}

    def _position(self) -> tuple[int, int, str | None]:
        return len(self.history), self.passes.filled, self.stop_reason

    def _save_unless_over(self) -> None:
        has_news = self._final is None and self._position() != self._saved_position
        if self._file is not None and has_news and not self._file.was_replaced():
            self._file.write(self._snapshot())
            self._saved_position = self._position()

    def _plan_next_save(self, last_began: float, last_ended: float) -> None:
        if self._file is not None:
            interval = self.options.checkpoint_every
            self._next_save = last_ended + interval
            self._next_save_within_epoch = last_ended + (interval or max(1, 10 * (last_ended - last_began)))
