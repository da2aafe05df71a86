"""One run: train, validate, and decide when to stop."""

import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..data.feeds import Feed
from ..data.order import order_state, restore_order
from ..options import RunOptions
from . import snapshot
from .checkpoint import CheckpointFile
from .console import Console
from .history import History
from .interrupts import InterruptGuard
from .model import Best, Model
from .passes import EvaluationPasses, Fault, Passes, is_parameter_check, weighted_means
from .stopping import Record

Monitors = dict[str, float]
Stride = Literal["update", "epoch", "run"]


class Run:
    """``options`` is read as the run goes, so a callback can change ``patience`` and the like."""

    def __init__(
        self, model: Model, options: RunOptions, best: Best, train: Feed, valid: Feed, max_epochs: int
    ) -> None:
        self.model, self.options, self.best, self._max_epochs = model, options, best, max_epochs
        self._file = None if options.checkpoint is None else CheckpointFile(options.checkpoint, options.resume)
        self._names = model.objective.monitor_names
        self._console = Console(options.verbose, model.algorithm, model.objective, max_epochs)
        self.guard = InterruptGuard()
        self.passes = Passes(model.trainer, train, self.guard)
        self.validation = EvaluationPasses(model.evaluator, valid, self.guard)
        self.history = History(self._names)
        self.record = Record()
        self.stop_reason: str | None = None
        self._final: snapshot.Snapshot | None = None
        self._deadline = self._next_save = math.inf
        self._has_trained = self._is_unsaved = False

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

    def steps(self, stride: Stride) -> Iterator[tuple[Monitors, Monitors]]:
        """Run to the end, yielding after each update, after each epoch, or not at all."""
        passes, options, names = self.passes, self.options, self._names
        with self.active():
            while self.may_continue():
                epochs = 1
                if stride == "run" and options.callback is None and (options.checkpoint_every or not self._file):
                    epochs = min(self._next_validation(), self._max_epochs) - len(self.history)
                means = passes.advance(max(1, epochs), stride == "update")
                if passes.fault is not None:
                    means = self.end_on_fault(passes.fault, means)
                self.note_progress(means)
                if stride == "update":
                    if passes.filled or (means is not None and (passes.feed.length or passes.fault)):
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

    def may_continue(self) -> bool:
        """Validate if that is due, and decide whether there is more to train."""
        if self.stop_reason is None:
            epoch = len(self.history)
            if epoch >= self._max_epochs:
                self.stop_reason = "max_updates"
            elif perf_counter() >= self._deadline:
                self.stop_reason = "max_seconds"
            else:
                if epoch >= self._next_validation() and not self.passes.filled:
                    self._validate()
                if self.record.stale_validations > self.options.patience:
                    self.stop_reason = self.stop_reason or "patience"
        return self.stop_reason is None

    def note_progress(self, means: np.ndarray | None) -> None:
        """Record the epochs that have just ended, if any, and do what is due after them."""
        now, console, options = perf_counter(), self._console, self.options
        if not self._has_trained:  # Clocks start here, after the compilation.
            self._has_trained = True
            self._deadline = math.inf if options.max_seconds is None else now + options.max_seconds
            self._next_save = now + options.checkpoint_every if self._file else math.inf
        self._is_unsaved = True
        if means is not None:
            self.history.add_epochs(means)
        if now >= console.next_refresh:
            passes = self.passes
            console.engine(self.model.trainer)
            console.refresh(self.history, self.record, passes.filled / passes.feed.length if passes.feed.length else 0)
        if means is not None and console.shows_every_epoch:
            console.epochs(len(self.history), means)
        self.guard.release()
        if means is not None:
            if options.callback is not None:
                self.model.engines.publish()
                options.callback(options)
            if now >= self._next_save and self.stop_reason is None:
                self._save(snapshot.take(self))
                self._next_save = perf_counter() + options.checkpoint_every

    def _validate(self) -> None:
        is_first = self.record.validated_epoch is None
        order = self.validation.feed.order
        position = order_state(order)
        try:
            with self.model.rolled_back():
                monitors = self.validation.one_pass().tolist()
        except KeyboardInterrupt:
            restore_order(order, position)
            raise
        except Exception as error:
            if is_first or not is_parameter_check(error):
                raise
            self.end_on_fault(Fault(0, 0, None, error), None)
            return
        if is_first and self.validation.fault is not None:
            cause = self._blame_data(self.validation.fault) or "check the starting parameters"
            raise ValueError(f"the loss is {monitors[0]} on the validation data before any training; {cause}")
        is_best = self.record.add(monitors, len(self.history), self.options.min_improvement)
        self.history.add_validation(np.array(monitors))
        if is_best:
            self.model.save_best(self.best)
        for watcher in self.model.watchers:
            watcher.tag.on_validation(monitors[0])
        self._console.validation(len(self.history), monitors, is_best)
        self.guard.release()

    def _blame_data(self, fault: Fault) -> str | None:
        if fault.data is None:
            return None
        position, row = fault.data
        return f"the input {self.model.ports[position].name!r} is NaN or infinite in row {row}"

    def end_on_fault(self, fault: Fault, means: np.ndarray | None) -> np.ndarray | None:
        self.stop_reason = "non-finite"
        if self.passes.filled:
            last = self.passes.close_early()
            means = last if means is None else np.concatenate([means, last])
        self.model.restore_best(self.best)
        if fault.check is not None:
            what = f"a parameter check failed ({str(fault.check).splitlines()[0]})"
        elif fault.watched:
            what = f"the gradient or the value of {self.model.objective.param_names[fault.watched - 1]!r} is not finite"
        else:
            what = f"the loss, over the parameters {self.model.objective.param_names}, is not finite"
        epoch = len(self.history) + (0 if means is None else len(means))
        where = f"after epoch {epoch}" if means is None else f"in batch {fault.batch} of epoch {epoch}"
        advice = self._blame_data(fault) or "try a lower learning_rate, clipping or bounds"
        self._console.clear()
        warnings.warn(f"{what} {where}, so the best parameters are restored; {advice}", RuntimeWarning, stacklevel=2)
        return means

    @contextmanager
    def active(self) -> Iterator[None]:
        """The lifetime of the run: however the block ends, what was learned is kept."""
        self._console.start(len(self.history))
        self._console.engine(self.model.trainer)
        # The graph engine may compile for long: after the console has said why, and before Ctrl-C is held back.
        self.model.trainer.prepare()
        self.model.evaluator.prepare()
        with self.guard, ExitStack() as closing:
            closing.callback(self.model.engines.release)
            try:
                yield
            except KeyboardInterrupt:
                if not self._has_trained:
                    raise
                self.stop_reason = self.stop_reason or "interrupted"
            except BaseException:  # The user left the loop, or their code raised.
                self._console.clear()
                is_ours = self._file is not None and not self._file.was_replaced() and not sys.is_finalizing()
                if is_ours and (self._is_unsaved or self.stop_reason):
                    self._save(self._closing_snapshot())
                raise
            self._finish()

    def _closing_snapshot(self) -> snapshot.Snapshot:
        saved = snapshot.take(self)
        saved["optimizer_state"] = None if self.stop_reason == "non-finite" else saved["optimizer_state"]
        return saved

    def _finish(self) -> None:
        # Saved before the last validation: an unbroken run would not have made it, so a resumed one forgets it.
        self.guard.holding = True
        self._final = self._closing_snapshot()
        if self._file is not None:
            self._file.write(self._final)
        is_validated = self.record.validated_epoch == len(self.history) and not self.passes.filled
        try:
            self.guard.release()
            if not is_validated and self.stop_reason != "non-finite":
                self._validate()
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"
        self.guard.holding = True
        if self.record.best_monitors is not None:
            self.model.restore_best(self.best)
        self._console.summary(str(self.stop_reason), self.history, self.record)

    def _save(self, saved: snapshot.Snapshot) -> None:
        assert self._file is not None
        self._file.write(saved)
        self._is_unsaved = False

    def result(self) -> tuple[Monitors, Monitors]:
        """The last epoch's training monitors, and those of the best validation."""
        train: Any = self.history.last_epoch()
        if train is None and self.passes.filled:
            train = weighted_means(*self.passes.unfinished())[0]
        elif train is None:
            train = self.model.evaluate(self.passes.feed.for_evaluation())
        return dict(zip(self._names, map(float, train))), dict(zip(self._names, self.record.best_monitors or ()))
