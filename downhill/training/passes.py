"""Runs an engine over a feed, and averages the monitors of each pass."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from ..data.batches import Batches, FullBatch
from ..data.feeds import Feed
from ..engines import Runner
from ..engines.protocol import Outcome
from ..helpers.interrupts import InterruptGuard
from ..helpers.waiting import waits_for
from ..updates.pooling import Pooling
from ..updates.step import HEALTHY
from .snapshot import Snapshot

# One call of an engine is kept this short, so that Ctrl-C and progress work.
CALL_SECONDS = 0.1
DEVICE_CALL_SECONDS = 0.4  # A device idles for a millisecond or two between calls.
MOST_UPDATES_IN_A_CALL = 16384


def is_parameter_check(error: BaseException) -> bool:
    """Whether PyMC found a parameter outside its domain."""
    return type(error).__name__ == "ParameterValueError"


@dataclass
class Fault:
    """An update that met a value which is not finite, or failed a parameter check."""

    batch: int
    watched: int
    batches: Batches | FullBatch | None = None
    index: int = 0  # Among those batches.
    check: Exception | None = None


# Takes an unhealthy update and those after it to another runner, if that may help.
Redo = Callable[[Batches | FullBatch, int, np.ndarray], tuple[Runner, Outcome] | None]


class Passes:
    """Collects the outputs of updates, with the rows behind each, until they make whole epochs."""

    def __init__(
        self, runner: Runner, pooling: Pooling, feed: Feed, guard: InterruptGuard, redo: Redo | None = None
    ) -> None:
        self.runner, self.pooling, self.feed, self._guard, self._redo = runner, pooling, feed, guard, redo
        self._width = len(runner.step.outputs)
        self._pace, self._row = 1, np.empty((1, self._width))
        self._monitors = self._row[:, : pooling.width]
        self._is_one_batch = redo is not None and feed.length == 1 and not feed.may_wait
        # Once training is under way, batches that were taken and not trained on would be missing from a resumed run.
        self._is_firm, self._has_place = False, redo is not None and getattr(feed, "batch_count", 1) > 1
        self._seconds = CALL_SECONDS if runner.memory is None else DEVICE_CALL_SECONDS
        if runner.memory is not None:
            feed.serve_device()
        self.fault: Fault | None = None
        self.outlives_faults = False  # Whether the run may go on after one.
        self.filled = 0
        self.values, self.weights = np.empty((0, self._width)), np.empty(0)
        self.last_epoch = self.values  # A row for each batch, which starts with the monitors.

    @waits_for("working on a batch")
    def advance(self, epochs: int, one_update: bool = False) -> np.ndarray | None:
        """Work briefly towards the end of ``epochs`` epochs; return the means of those that ended.

        The guard is left holding, for the caller to release once it has recorded the result.
        """
        feed, guard = self.feed, self._guard
        guard.is_firm = self._is_firm
        if self._is_one_batch and epochs == 1 and not self.filled:  # The shortest way, for a small model's sake.
            guard.holding, self._is_firm = True, self._has_place
            batches: Any = feed.take(1)
            done, error = self.runner.run(batches, self._row)
            if error is None and self._row.item(-1) == HEALTHY:
                self.last_epoch = means = self._monitors.copy()
                return means
            self.values, self.weights = self._row.copy(), np.empty(1)
            self._take_stock(batches, done, error)
            return self.close_early()
        length, first = feed.length, self.filled
        goal = first + (1 if one_update else self._pace)
        if length and goal > length:
            goal = length if feed.may_wait else min(goal // length, epochs) * length
        if goal > len(self.weights):
            self._grow(max(goal, 2 * first, min(length, MOST_UPDATES_IN_A_CALL)))
        now = started = perf_counter()
        is_healthy, place = True, feed.saved() if self.outlives_faults and length else None
        while is_healthy and self.filled < goal and now - started < self._seconds and not guard.pending:
            guard.holding = not feed.may_wait
            if feed.runs_user_code:
                self.runner.publish()
            batches = feed.take(goal - self.filled)
            if type(batches) is FullBatch:
                batches = self.runner.take_in(batches)
            guard.holding = True
            if batches is None:
                return self.close_early() if self.filled else None
            is_healthy = self._take_stock(batches, *self.runner.run(batches, self.values[self.filled :]))
            now = perf_counter()
        if not is_healthy and place is not None:
            self._move_feed(place, -(-self.filled // length) * length - first)
        self._is_firm = self._has_place
        if 2 * (goal - first) > self._pace or now - started > self._seconds:  # The goal is cut to whole epochs.
            affordable = int((self.filled - first) * self._seconds / (now - started + 1e-9))
            self._pace = max(1, min(affordable, 256 * self._pace, MOST_UPDATES_IN_A_CALL))
        return self._close(length, self.filled // length) if length and self.filled >= length else None

    def _move_feed(self, place: dict[str, Any], batches: int) -> None:
        """To the end of the epoch that failed. How many batches had been taken ahead depends on the clock."""
        self.feed.restore(place)
        while batches and (taken := self.feed.take(batches)) is not None:
            batches -= taken.count

    def _take_stock(self, batches: Batches | FullBatch, done: int, error: Exception | None) -> bool:
        """Count the updates that an engine has just made, and say whether all were healthy."""
        values, filled = self.values, self.filled
        if type(batches.weights) is int and batches.count == 1:
            self.weights[filled] = batches.weights
        else:
            self.weights[filled : filled + batches.count] = batches.weights
        is_healthy = not error and values.item(filled + done - 1, -1) == HEALTHY
        if not (is_healthy or error) and self._redo:
            self._guard.is_firm |= done > 1  # The healthy updates are not yet counted.
            if redone := self._redo(batches, done, values[filled:]):
                self.runner, (done, error) = redone
                is_healthy = not error and values[filled + done - 1, -1] == HEALTHY
        self.filled = filled + done
        if is_healthy:
            self._inspect(batches, done)
        else:
            self._note_fault(batches, done, error)
        return is_healthy

    def _inspect(self, batches: Batches | FullBatch, done: int) -> None:
        pass

    def _note_fault(self, batches: Batches | FullBatch, done: int, error: Exception | None) -> None:
        if error is not None:
            if not is_parameter_check(error):
                raise error
            self.values[self.filled], self.values[self.filled, -1] = np.nan, 0
            self.filled, done = self.filled + 1, done + 1
        row = self.filled - 1
        batch = row % self.feed.length if self.feed.length else row
        self.fault = Fault(batch, -int(self.values[row, -1]), batches, done - 1, error)
        self.values[row, -1] = HEALTHY

    def _grow(self, rows: int) -> None:
        values, weights = np.empty((rows, self._width)), np.empty(rows)
        if self.filled:
            values[: self.filled], weights[: self.filled] = self.unfinished()
        self.values, self.weights = values, weights

    def unfinished(self) -> tuple[np.ndarray, np.ndarray]:
        """The outputs and the weights of the epoch under way."""
        return self.values[: self.filled], self.weights[: self.filled]

    def saved(self) -> Snapshot:
        values, weights = self.unfinished()
        width = self.pooling.width
        parts = {"values": values[:, [*range(width), -1]], "statistics": values[:, width:-1], "weights": weights}
        return {"unfinished": parts, "train_order": self.feed.saved()}

    def restore(self, saved: Snapshot) -> None:
        parts, width = saved["unfinished"], self.pooling.width
        self.weights, self.filled = parts["weights"].copy(), len(parts["weights"])
        self.values = np.full((self.filled, self._width), np.nan)
        self.values[:, :width], self.values[:, -1] = parts["values"][:, :width], HEALTHY
        if parts["statistics"].shape[1] == self._width - width - 1:  # The loss may have changed.
            self.values[:, width:-1] = parts["statistics"]
        self.feed.skip(self.filled)
        self.feed.restore(saved["train_order"])

    def close_early(self) -> np.ndarray:
        """End the epoch where it stands."""
        return self._close(self.filled, 1)

    def _close(self, length: int, epochs: int) -> np.ndarray:
        end = length * epochs
        values, weights = self.values, self.weights
        means = self.pooling.means(values[:end], weights[:end], epochs)
        self.last_epoch = values[end - length : end]
        self.filled = left = self.filled - end
        self.values = np.empty_like(values)  # The old array is still seen through last_epoch.
        if left:
            self.values[:left], weights[:left] = values[end : end + left], weights[end : end + left]
        return means


class EvaluationPasses(Passes):
    """Carries on past a loss that is not finite, and notes the first batch with one that is not empty."""

    def _inspect(self, batches: Batches | FullBatch, done: int) -> None:
        values = self.values[self.filled - done : self.filled]
        finite = np.isfinite(values[:, 0])
        if self.fault is None and not finite.all() and not (sound := finite | self.pooling.is_empty(values)).all():
            index = int(sound.argmin())
            self.fault = Fault(self.filled - done + index, 0, batches, index)

    def _note_fault(self, batches: Batches | FullBatch, done: int, error: Exception | None) -> None:
        assert error is not None  # An evaluation watches nothing, so only an error stops it.
        raise error

    def rewind(self) -> None:
        self.filled, self.fault = 0, None
        self.feed.rewind()

    def one_pass(self) -> np.ndarray:
        self.rewind()
        while (means := self.advance(1)) is None:
            self._guard.release()
        return means[0]
