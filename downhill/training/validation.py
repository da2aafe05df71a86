"""Validation. Where it is noisy, the model is compared with its best on the very same batches and draws."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ..data.batches import Batches, FullBatch
from ..data.feeds import Feed
from ..data.order import SavedOrder
from ..engines import Runner
from ..helpers.interrupts import InterruptGuard
from .model import Best, Model
from .paired_test import Comparison, Effort, Samples
from .passes import EvaluationPasses, Fault

_SAMPLES_FOR_SPREAD = 32
_DEVIATIONS = 6
_MOST_EMPTY_PASSES = 128  # Over a sample of batches, in search of one in which a mask selects something.


@dataclass
class Validation:
    monitors: list[float]
    fault: Fault | None = None
    comparison: Comparison | None = None
    is_void: bool = False  # The best parameters have no finite loss on this data either.


class _SampledPasses(EvaluationPasses):
    """Keeps the outputs of each batch in ``samples``, and if there is a ``rival``, its outputs too."""

    samples: Samples | None = None
    rival: Runner | None = None

    def _inspect(self, batches: Batches | FullBatch, done: int) -> None:
        super()._inspect(batches, done)
        if self.samples is None:
            return
        span = slice(self.filled - done, self.filled)
        ours = theirs = self.values[span].copy()
        if self.rival is not None:
            theirs = np.empty_like(ours)
            _, error = self.rival.run(self.rival.take_in(batches) if type(batches) is FullBatch else batches, theirs)
            if error is not None:
                raise error
        self.samples.add(ours, theirs, self.weights[span].copy())

    def sample(self, passes: int) -> None:
        """Go on until the samples hold that many passes."""
        assert self.samples is not None
        while (left := passes - self.samples.passes) > 0:
            means = self.advance(left)
            self.samples.passes += 0 if means is None else len(means)
            self._guard.release()


class Validator:
    def __init__(self, model: Model, feed: Feed, guard: InterruptGuard) -> None:
        self._model, self.feed, self._guard = model, feed, guard
        self._passes = _SampledPasses(model.validation.runner, model.validation.pooling, feed, guard)
        self._has_fixed_data = feed.is_fixed
        self.is_noisy = model.validation.is_random or not self._has_fixed_data
        self._order_before: SavedOrder = None

    def saved(self) -> SavedOrder:
        """The position in the data, as if a validation that is under way had not begun."""
        return self._order_before or self.feed.saved()

    def restore(self, saved: SavedOrder) -> None:
        self.feed.restore(saved)

    @contextmanager
    def _reading(self, runner: Runner, rival: Runner | None = None, moves_on: bool = True) -> Iterator[_SampledPasses]:
        passes, self._order_before = self._passes, self.feed.saved()
        passes.runner, passes.rival, passes.samples = runner, rival, None
        passes.rewind()
        try:
            yield passes
            self._guard.holding = True  # Until the caller has recorded the result.
            if moves_on:
                self._order_before = None
        finally:
            self.feed.restore(self._order_before)
            self._order_before = None

    def measure(self, best: Best | None) -> Validation:
        """One pass."""
        self._model.validation.seed()
        with self._reading(self._model.validation.runner) as passes:
            for _ in range(_MOST_EMPTY_PASSES if self.is_noisy else 1):
                seen = Validation(passes.one_pass().tolist(), passes.fault)
                if seen.fault is not None or math.isfinite(seen.monitors[0]):
                    break
        if best is not None and not math.isfinite(seen.monitors[0]):
            seen.is_void = not math.isfinite(self.measure_other(best)[0][0])
        return seen

    def _first_samples(self) -> Samples:
        passes = self._passes
        passes.samples = samples = Samples(passes.pooling, self._has_fixed_data)
        passes.sample(1)
        while self.is_noisy and samples.passes < _MOST_EMPTY_PASSES and samples.is_empty():
            passes.sample(2 * samples.passes)
        return samples

    def compare(self, best: Best, known_loss: float, effort: Effort) -> Validation:
        """As many passes as it takes to tell the model from ``best``, within the ``effort``."""
        ours, theirs = self._model.validation, self._model.evaluation_of(best)
        ours.seed(effort.branch)
        theirs.seed(effort.branch)
        with self._reading(ours.runner, theirs.runner) as passes:
            samples = self._first_samples()
            # Batches that differ and yet give the same mean as before are all of the data, with no noise.
            is_exact = not ours.is_random and samples.varies() and self.agree(samples.means()[1][0], known_loss)
            while not is_exact and samples.is_finite() and not samples.suffice(effort):
                passes.sample(2 * samples.passes)
            monitors, of_best = samples.means()
            if not samples.is_finite():
                return Validation(monitors, passes.fault, is_void=not math.isfinite(of_best[0]))
            return Validation(monitors, comparison=None if is_exact else samples.comparison())

    def measure_other(self, best: Best) -> tuple[list[float], float]:
        """The monitors of other parameters, and how far noise may put a validation of them from that loss."""
        evaluation = self._model.evaluation_of(best)
        evaluation.seed(0)
        with self._reading(evaluation.runner, moves_on=False) as passes:
            samples = self._first_samples()
            if self.is_noisy:
                passes.sample(max(1 + self._has_fixed_data, -(-_SAMPLES_FOR_SPREAD // samples.count)))
        is_spread = self.is_noisy and samples.is_finite()
        return samples.means()[1], _DEVIATIONS * samples.deviation_of_a_pass() if is_spread else 0

    def agree(self, loss: float, known_loss: float, margin: float = 0) -> bool:
        """Whether they differ by no more than ``margin``, and what another engine or number of threads explains."""
        return abs(loss - known_loss) <= margin + float(self._model.precision.eps) ** (2 / 3) * abs(known_loss)
