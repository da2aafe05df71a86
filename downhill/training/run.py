"""One run: train, validate, and decide when to stop."""

import math
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..data.feeds import Feed
from ..helpers.interrupts import InterruptGuard
from ..helpers.waiting import Watch, waits_for
from ..helpers.warning import warn
from ..symbolic.graph.optimizer_state import OverfitDecay, StepShare
from ..updates.options import Options
from . import non_finite, overfitting, restarts
from .autosave import Autosave
from .console import Console
from .first_values import FirstValues
from .migration import migrated
from .model import Best, Model
from .model_selection import ModelSelector
from .passes import Fault, Passes
from .snapshot import PastRun, Snapshot, check_fit
from .validation import Validator

Monitors = dict[str, float]
Stride = Literal["update", "epoch", "run"]


class Run:
    """``options`` is read as the run goes, so a callback can change ``patience`` and the like."""

    def __init__(
        self, optimizer: Any, model: Model, options: Options, best: Best, train: Feed, valid: Feed, max_epochs: int
    ) -> None:
        self._optimizer = weakref.ref(optimizer)  # For the callback. The optimizer holds the run.
        self.model, self.options, self.best, self._max_epochs = model, options, best, max_epochs
        self.is_live = False
        self._autosave = Autosave(options, (0, 0, None))
        self._file = self._autosave.file
        self._names = model.objective.monitor_names
        self._console = Console(options.verbose, model.algorithm, model.objective, max_epochs)
        self.guard = InterruptGuard(self._save_unless_over if self._file else None)
        self.passes = Passes(model.trainer, model.pooling, train, self.guard, model.redo_carefully)
        self.passes.outlives_faults = bool(options.backoff)
        self._fresh_rule = FirstValues(restarts.memory_of_the_rule(model) if options.backoff else [])
        self.selector = ModelSelector(
            model, options, best, Validator(model, valid, self.guard), self._console, train.length
        )
        self.history = self.selector.history
        self.stop_reason: str | None = None
        self._final: Snapshot | None = None
        self.deadline = math.inf
        self._has_trained, self._has_sound_state = False, True
        self._has_averages = False  # Of the present parameters, from the run that is resumed.
        self._warn_of_noisy_monitors()

    def _warn_of_noisy_monitors(self) -> None:
        draws = self.model.validation.draws
        if not draws[0] and (noisy := [name for name, does in zip(self._names, draws) if does]):
            self.model.objective.warn_once(
                "noisy monitors",
                f"the monitors {noisy} draw random numbers in a validation whose loss draws none; if that is "
                "dropout or other noise for training, pass their forms without it in valid_monitors=",
            )

    @waits_for("reading the checkpoint")
    def resume(self, previous: PastRun | None) -> None:
        """Continue the checkpoint if there is one, or ``previous`` if no file is named."""
        if self._file is not None:
            if (saved := self._file.read()) is not None:
                self._restore(migrated(saved, self.model), f"the checkpoint {self._file.name!r}", with_params=True)
        elif previous is not None:
            # Parameters that the user has set since are the ones to go on from.
            pairs = zip(self.model.objective.params, previous.best_params)
            untouched = all(np.array_equal(param.get_value(borrow=True), best) for param, best in pairs)
            self._restore(previous.snapshot, "the last run", untouched and previous.stop_reason is not None)
            self._has_averages &= untouched or previous.stop_reason is None
        self._autosave.saved_position = self._position()

    def _restore(self, saved: Snapshot, source: str, with_params: bool) -> None:
        check_fit(saved, self._state(), source)
        self.model.restore(saved, with_params)
        self._has_averages = saved["optimizer_state"] is not None
        self.selector.restore(saved)
        self.passes.restore(saved)
        self.passes.runner = self.model.trainer
        if self.selector.record.restarts:
            restarts.lift_step_limits(self.model)

    def past(self) -> PastRun:
        kept = self.selector.kept_averages or self.best.params
        return PastRun(self.history, self.stop_reason, self.last_epoch, kept, self._final or self._state())

    @property
    def last_epoch(self) -> np.ndarray:
        return self.passes.last_epoch

    # Training.

    def steps(self, stride: Stride) -> Iterator[tuple[Monitors, Monitors]]:
        """Run to the end, yielding after each update, after each epoch, or not at all."""
        passes, options, names, selector = self.passes, self.options, self._names, self.selector
        publish, shown, validation = self.model.engines.publish, None, Monitors()
        with self.active():
            while self.may_continue():
                epochs = 1
                if stride == "run" and options.callback is None and (options.checkpoint_every or not self._file):
                    epochs = max(1, min(self._next_validation(), self._max_epochs) - len(self.history))
                means, fault = passes.advance(epochs, stride == "update"), passes.fault
                if fault is not None and passes.filled:
                    last = passes.close_early()
                    means = last if means is None else np.concatenate([means, last])
                self.note_progress(means, fault)
                if stride == "epoch" and means is not None:
                    latest = means.tolist()[-1]
                elif stride == "update" and (passes.filled or (means is not None and (passes.feed.length or fault))):
                    latest = (passes.values[passes.filled - 1] if passes.filled else passes.last_epoch[-1]).tolist()
                else:
                    continue
                publish()
                if (validated := selector.record.last_monitors) is not shown:
                    shown, validation = validated, dict(zip(names, validated or ()))
                yield dict(zip(names, latest)), validation.copy()

    def _next_validation(self) -> int:
        validated = self.selector.record.validated_epoch
        return 0 if validated is None else validated + self.options.validate_every

    def may_continue(self) -> bool:
        """Validate if that is due, and decide whether there is more to train."""
        if self.stop_reason is None:
            epoch = len(self.history)
            if epoch >= self._max_epochs:
                self.stop_reason = "max_updates"
            elif perf_counter() >= self.deadline:
                self.stop_reason = "max_seconds"
            else:
                if epoch >= self._next_validation() and not self.passes.filled:
                    self._validate()
                    if self.stop_reason is None:
                        self._follow_validation()
                    self.guard.release()
                if self.selector.record.stale_validations > self.options.patience:
                    self.stop_reason = self.stop_reason or "patience"
                elif self.options.min_gain is not None and self._is_validated() and self.selector.has_levelled_off():
                    self.stop_reason = self.stop_reason or "min_gain"
        return self.stop_reason is None

    def _follow_validation(self) -> None:
        record, history, options = self.selector.record, self.history, self.options
        if self.model.can_restart and restarts.is_overdue(record, history, options.patience):
            self._restart()
        if options.backoff and restarts.has_diverged(record, history):
            self._back_off("diverged")
        if options.overfit_decay:
            record.overfit_decay = overfitting.next_decay(record.overfit_decay, options.overfit_decay, history)
            self.model.set_all(OverfitDecay, record.overfit_decay)

    def note_progress(self, means: np.ndarray | None, fault: Fault | None = None) -> None:
        """Record the epochs that have just ended, if any, and do what is due after them."""
        now, console, options = perf_counter(), self._console, self.options
        if not self._has_trained:  # Clocks start here, after the compilation.
            self._has_trained = True
            self.deadline = math.inf if options.max_seconds is None else now + options.max_seconds
            self._autosave.plan(now, now)
        if means is not None:
            self.history.add_epochs(means)
        if now >= console.next_refresh:
            passes = self.passes
            console.engine(self.model.trainer)
            console.refresh(
                self.history, self.selector.record, passes.filled / passes.feed.length if passes.feed.length else 0
            )
        if means is not None and console.shows_every_epoch:
            console.epochs(len(self.history), means)
        if fault is not None:
            self._meet_fault(fault, means is not None)
        self.guard.release()
        if means is not None and options.callback is not None:
            self.model.engines.publish()
            options.callback(self._optimizer())
        autosave = self._autosave
        if now >= (autosave.due_within_epoch if means is None else autosave.due) and self.stop_reason is None:
            self.guard.holding = True
            started = perf_counter()
            self._save_unless_over()
            autosave.plan(started, perf_counter())
            self.guard.release()

    def _may_restart(self) -> bool:
        feed = self.passes.feed
        is_full_batch = feed.length == getattr(feed, "batch_count", 1) == 1 and not feed.runs_user_code
        return self.model.can_restart and is_full_batch and self.options.keep == "best"

    def _restart(self) -> bool:
        """Go on from the best with other steps, if this is a run that can and it has overshot."""
        model = self.model
        if not (self._may_restart() and restarts.has_overshot(self.history)):
            return False
        if (fraction := restarts.next_fraction(self.selector.record)) is None:
            return False
        model.restore_best(self.best)
        restarts.restart(model, fraction)
        self._console.note(f"overshot by epoch {len(self.history):,}; going on from the best with other steps")
        return True

    def _back_off(self, cause: str) -> bool:
        if not restarts.back_off(record := self.selector.record, self.options.backoff):
            return False
        self.model.set_all(StepShare, record.step_share)
        self.model.restore_best(self.best)
        self._fresh_rule.restore()
        self.model.start_averages()
        self.model.previous.restore([])
        self._console.note(f"{cause} by epoch {len(self.history):,}; going on from the best with shorter steps")
        return True

    def _validate(self, is_closing: bool = False) -> None:
        if (check := self.selector.validate(is_closing)) is not None:
            self.guard.holding = True
            self._meet_fault(Fault(0, 0, check=check), False)

    # Ending.

    def _meet_fault(self, fault: Fault, ended_epoch: bool) -> None:
        """The update that failed has changed nothing, but the one before may have left the loss's domain."""
        self.passes.fault, model, selector, epoch = None, self.model, self.selector, len(self.history)
        cause, is_data = non_finite.cause_of(fault, model)
        has_moved = epoch > ended_epoch or fault.batch > 0 or cause is None
        self.stop_reason, self._has_sound_state = "non-finite", False
        try:
            saved = self._file and self._file.read_own()  # It is not to be overwritten with anything worse.
            if saved and (saved_epoch := len(saved["history"]["epochs"])) > (selector.record.validated_epoch or 0):
                selector.consider([Best(saved["params"], saved["carried"])], saved_epoch)
            if not (is_data or fault.watched or self._may_restart()):
                model.previous.step_back(lambda: not non_finite.recurs(fault, model))
            selector.validate(is_closing=True, has_failed=True)
            if not is_data and (self._restart() or (has_moved and self._back_off("not finite"))):
                self.stop_reason, self._has_sound_state = None, True
                return
            is_between = selector.leave_undefined_point()
        except KeyboardInterrupt:
            selector.conclude(False, True)
            raise
        self.guard.holding = True
        is_last = selector.conclude(True, True)
        self._has_sound_state = is_data and is_last
        where = f"in batch {fault.batch} of epoch {epoch}" if ended_epoch else f"after epoch {epoch}"
        what = ": ".join(filter(None, [f"{non_finite.subject_of(fault, model)} {where}", cause]))
        kept = "the last finite parameters are kept" if is_last else "the best parameters are restored"
        kept = "parameters between the best and the last are kept" if is_between else kept
        self.warn(f"{what}, so {kept}; {non_finite.advice_for(cause, is_data, has_moved, model)}")

    def warn(self, message: str, category: type[Warning] = RuntimeWarning) -> None:
        self._console.clear()
        warn(message, category)

    def _is_validated(self) -> bool:
        return self.selector.record.validated_epoch == len(self.history) and not self.passes.filled

    @contextmanager
    def active(self) -> Iterator[None]:
        """The lifetime of the run: however the block ends, what was learned is kept."""
        self._console.start(self.model.trainer, self.passes.feed.description, len(self.history))
        with (
            Watch(self.options.verbose, self._console.note, self._position),
            self.guard.installed(),
            ExitStack() as closing,
        ):
            self.is_live = True
            closing.callback(setattr, self, "is_live", False)
            closing.callback(self.model.engines.release)
            # The graph engine may compile for long, so this comes after the console has said why.
            self.model.trainer.prepare()
            self.model.validation.runner.prepare()
            try:
                if not len(self.history) + self.passes.filled:
                    self.model.previous.restore([])
                if self.options.backoff:
                    self.model.set_all(StepShare, self.selector.record.step_share)
                if self.options.overfit_decay:
                    self.model.set_all(OverfitDecay, self.selector.record.overfit_decay)
                if not self._has_averages:
                    self.model.start_averages()
                if self.selector.record.best_monitors is not None:
                    self.selector.check_resumed_record()
                    self.guard.release()
                yield
            except KeyboardInterrupt:
                if not self._has_trained:
                    raise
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
        self.model.table_copies.lend(self._final["best_params"])
        self._autosave.save(self._final)
        try:
            self.guard.release()
            if not self._is_validated() and self.stop_reason != "non-finite":
                self._validate(is_closing=True)
            if self.stop_reason != "non-finite" and self.options.keep == "best":
                self.selector.leave_undefined_point()
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"
        self.guard.holding = True
        if self.stop_reason != "non-finite":
            self.selector.conclude(self._is_validated(), False)
            self._warn_if_fruitless()
        selector, self.best.own = self.selector, []
        self._console.summary(str(self.stop_reason), len(self.history), selector.kept_epoch(), selector.kept_monitors())

    def _warn_if_fruitless(self) -> None:
        history = self.history
        if len(history) and self.model.pooling.counts_of_loss and not np.isfinite(history.train["loss"]).any():
            self.warn(f"the loss has trained nothing, as {non_finite.EMPTY}")
        elif self.selector.kept_epoch() == 0 and (fall := self.selector.fall_in_training(self.last_epoch[:, 0])):
            self.warn(
                f"the training loss fell from {fall[0]:.6g} to {fall[1]:.6g}, but no validation improved on "
                "the starting parameters, so those are restored; check the validation data and loss, or pass "
                "keep='last' to keep what was trained",
                UserWarning,
            )

    def result(self) -> tuple[Monitors, Monitors]:
        """The last epoch's training monitors, and the validation of the parameters that were kept."""
        train: Any = self.history.last_epoch()
        if train is None and self.passes.filled:
            train = self.model.pooling.means(*self.passes.unfinished())[0]
        elif train is None:
            train = self.model.evaluate(self.passes.feed.for_evaluation())
        return dict(zip(self._names, map(float, train))), dict(zip(self._names, self.selector.kept_monitors()))

    # Saving.

    def _state(self) -> Snapshot:
        """Arrays are not copied, so it must be used before the next update."""
        return self.model.saved() | self.selector.saved() | self.passes.saved()

    def _snapshot(self) -> Snapshot:
        saved = self._state()
        return saved if self._has_sound_state else saved | {"optimizer_state": None}

    def _position(self) -> tuple[int, int, str | None]:
        return len(self.history), self.passes.filled, self.stop_reason

    def _save_unless_over(self) -> None:
        if self._final is None:
            self._autosave.save_news(self._position(), self._snapshot)
