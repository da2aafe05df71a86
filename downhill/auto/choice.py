"""The algorithm and the options for a loss, from its graph and the sizes of its parameters and data.

Values decide only between two algorithms. A checkpoint names its own, so a run that is resumed makes the same choices.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .. import schedules
from ..adaptive.soap import turned_sides
from ..data.batch_analysis import BatchAnalysis, analysis_of
from ..data.contents import DEFAULT_BATCH_SIZE
from ..data.dataset import Dataset
from ..data.feeds import ArrayFeed, Feed
from ..symbolic.analysis.domain import kept_from_zero
from ..symbolic.analysis.tables import tables_in
from ..symbolic.graph.traversal import walk
from ..symbolic.library import Variable
from ..symbolic.ops import Trait, has_trait
from ..updates.objective import Objective
from ..updates.options import EACH
from ..updates.settings import by_param
from .trained import are_trained

Choice = dict[str, Any]

_MOST_FOR_NEWTON = 200  # Weights.
_MOST_WORK_FOR_A_SEARCH = 5 * 10**6  # Rows times weights.
_LARGEST_IN_A_SEARCH, _LARGEST_IN_A_BATCH = 2**24, 2**18  # Elements of any array that has the rows.
_BATCH_SIZES, _FEWEST_BATCHES, _FULL_ENOUGH = (256, 128, 64), 8, 0.75
_LONGEST_TURNED = 512
_LARGEST_DENSE_TABLE = 2**16  # Elements.
_RATE, _RATE_OF_A_TABLE = 0.18, 0.09
_MIN_GAIN, _MIN_GAIN_OF_A_REGRESSION = 0.01, 0.0005  # A regression's weights are read, so they should be close.
# A matrix's size is a guide to its steps. A bias starts at zero, and a few numbers may have to pass through it.
_LEAST_SIZE, _LEAST_SIZE_OF_A_BIAS, _FEWEST_FOR_A_SIZE = 0.01, 0.2, 8
_DECAY = 60  # Updates.
_GENTLE_RATE, _GENTLE_DECAY = 0.005, 1000  # For a model that is trained already.
_BACKOFF, _MOST_DECAY = 0.25, 0.3
_VALIDATE_EVERY, _VALIDATE_HELD_OUT_EVERY = 200, 25  # Updates. Overfitting can set in quickly.
_ASSUMED_EPOCH = 100  # Batches, where their number is unknown.


@dataclass(frozen=True)
class _Rate:
    """A schedule that prints as the call that makes it."""

    peak: float
    decay: int = _DECAY
    power: float = 0.85  # Above a half, so that noise cannot make relative steps inflate the weights for ever.
    warmup: int = 8

    def __call__(self, count: Variable) -> Variable:
        return _rate_at(self, count)

    def __repr__(self) -> str:
        return f"schedules.warmup(schedules.inverse_time({self.peak}, {self.decay}, {self.power}), {self.warmup})"


@functools.lru_cache(maxsize=4)  # Each parameter with options of its own asks again.
def _rate_at(rate: _Rate, count: Variable) -> Variable:
    return schedules.warmup(schedules.inverse_time(rate.peak, rate.decay, rate.power), rate.warmup)(count)


def _even_size(rows: int, most: int) -> int:
    """A size near ``most`` whose last batch is nearly full. The rows of a short one would count for more."""
    sizes = [*range(most, most * 3 // 4, -8), *range(most, most // 2, -1)]
    return max(sizes, key=lambda size: min((rows % size or size) / size, _FULL_ENOUGH))


class Chooser:
    """``feed`` has the training data in default batches. The options that were ``given`` are the user's to choose."""

    def __init__(self, objective: Objective, train: Any, feed: Feed, given: Mapping[str, Any], has_valid: bool) -> None:
        self._objective, self._feed, self._given, self._has_valid = objective, feed, given, has_valid
        self._prepared = objective.prepared()
        self._shapes = {param: param.get_value(borrow=True).shape for param in objective.params}
        self._weights = sum(map(math.prod, self._shapes.values()))
        matrices = sum(len(shape) > 1 for shape in self._shapes.values())
        self._is_network = matrices > 1 or (matrices == 1 and len(self._shapes) > 2)  # More than a matrix and its bias.
        is_free = given.keys().isdisjoint({"batch_size", "train_batches", "valid_batches", "accumulate"})
        self._may_resize = is_free and isinstance(feed, ArrayFeed) and not isinstance(train, Dataset)

    def search(self) -> Choice:
        algo = "newton" if self._weights <= _MOST_FOR_NEWTON else "lbfgs"
        validation = {"validate_every": 1, "patience": 20} if self._has_valid else {}
        return {"algo": algo, **self._stopping(validation, _MIN_GAIN)}

    def suits_search(self) -> bool:
        """Whether the loss is small, has no noise, and is no network, whose many kinks and saddles slow a search."""
        feed, objective = self._feed, self._objective
        if self._prepared.updates or "train_batches" in self._given or self._given.get("precision") == "bfloat16":
            return False
        if any(has_trait(node, Trait.ALTERS_GRADIENT) for node in walk([objective.loss])[1]):  # It is not the slope.
            return False
        if not objective.inputs:
            return feed.length == 1 and not feed.runs_user_code
        if self._is_network or not isinstance(feed, ArrayFeed):
            return False
        if feed.batch_count == 1:
            return feed.length == 1
        rows = feed.order.rows
        is_small = self._weights <= _MOST_FOR_NEWTON and rows * self._weights <= _MOST_WORK_FOR_A_SEARCH
        return is_small and self._takes(rows, _LARGEST_IN_A_SEARCH)

    def is_trained(self) -> bool:
        return are_trained(param.get_value(borrow=True) for param in self._objective.params)

    def rule(self, is_trained: bool) -> Choice:
        """Large steps are quickest from fresh parameters, but they would undo what a model has learned."""
        if is_trained:
            choice: Choice = {"algo": "adam", "learning_rate": _Rate(_GENTLE_RATE, _GENTLE_DECAY)}
        else:
            choice = {"algo": "soap", "learning_rate": _Rate(_RATE), "soap_clip": 1}
            choice |= {"beta1_halflife": 3.5, "beta2_halflife": 8, "beta2_growth": 0.002}
            if self._has_valid and self._given.get("keep") != "last" and "weight_decay" not in self._given:
                choice["overfit_decay"] = _MOST_DECAY
        choice |= {
            "relative_steps": _LEAST_SIZE,
            "average": True,
            "backoff": _BACKOFF,
            "rms_regularizer": 1e-18,  # The least that float32's squares allow, so that small losses train too.
        }
        length = self._given.get("train_batches") or self._feed.length or _ASSUMED_EPOCH
        if size := self._batch_size():
            choice["batch_size"], length = size, math.ceil(self._rows() / size)
        every = math.ceil((_VALIDATE_HELD_OUT_EVERY if self._has_valid else _VALIDATE_EVERY) / length)
        min_gain = _MIN_GAIN if self._is_network else _MIN_GAIN_OF_A_REGRESSION
        choice |= self._stopping({"validate_every": every, "patience": math.inf}, min_gain)
        return choice | ({"param_options": own} if (own := self._param_options(is_trained)) else {})

    def _stopping(self, options: Choice, min_gain: float) -> Choice:
        has_own_rule = not self._given.keys().isdisjoint({"patience", "min_improvement"})
        return {} if has_own_rule else {**options, "min_gain": min_gain}

    def _param_options(self, is_trained: bool) -> dict[str, Choice]:
        objective, tables = self._objective, tables_in([self._prepared.loss])
        signed = kept_from_zero([objective.loss])
        theirs, chosen = by_param(self._given.get("param_options"), "param_options", objective.params), {}
        for name, (param, shape) in zip(objective.param_names, self._shapes.items()):
            own: Choice = {}
            waits = math.ceil(math.prod(shape[:1]) / _BATCH_SIZES[0])  # Updates between two uses of a table's row.
            if param in tables and math.prod(shape) > _LARGEST_DENSE_TABLE:  # Nothing may pass over all its rows.
                own = {"lazy_rows": True, "average": False, "relative_steps": _LEAST_SIZE_OF_A_BIAS}
                own["learning_rate"] = _Rate(_GENTLE_RATE if is_trained else _RATE_OF_A_TABLE, _DECAY * waits)
                own |= {} if is_trained else {"soap_max_length": 0}
            elif param in signed and not turned_sides(shape, _LONGEST_TURNED):  # As a scale without its logarithm.
                own = {"relative_steps": EACH}
            elif len(shape) < 2 or math.prod(shape) < _FEWEST_FOR_A_SIZE:
                own = {"relative_steps": _LEAST_SIZE_OF_A_BIAS}
            elif is_trained:
                pass
            elif param in tables and shape[0] > shape[-1]:  # Its rows have little in common.
                own = {"soap_max_length": min(shape[0] - 1, _LONGEST_TURNED)}
                if waits > 2:  # The rate must not have decayed before a row has had its turns.
                    own["learning_rate"] = _Rate(_RATE_OF_A_TABLE, _DECAY * waits)
                if self._has_valid:  # Turning inflates the weak directions of a table, and those fit the noise.
                    own = {"learning_rate": _Rate(_RATE_OF_A_TABLE), **own, "soap_every": 0}
            elif min(shape) > 1 and not turned_sides(shape, _LONGEST_TURNED):
                own = {"learning_rate": _Rate(_RATE / 8)}  # Adam moves a wide layer's weights in concert.
            own = {key: value for key, value in own.items() if key not in self._given} | dict(theirs.get(param, {}))
            if own:
                chosen[name] = own
        return chosen

    # The size of a batch.

    def _rows(self) -> int:
        return self._feed.order.rows if isinstance(self._feed, ArrayFeed) else 0

    def _batch_size(self) -> int | None:
        if not self._may_resize or self._analysis(DEFAULT_BATCH_SIZE).adds_prior_to_total:
            return None  # The weight of such a prior follows the size, which the run warns of.
        rows = self._rows()
        sizes = [size for size in _BATCH_SIZES if size * _FEWEST_BATCHES <= rows] + [DEFAULT_BATCH_SIZE]
        size = next((size for size in sizes if size < rows and self._takes(size, _LARGEST_IN_A_BATCH)), None)
        return size and _even_size(rows, size)

    def _takes(self, rows: int, most_elements: int) -> bool:
        """Whether a batch of this many rows means what one of the default size does, and is not too large."""
        if not self._may_resize:
            return False
        usual = self._analysis(DEFAULT_BATCH_SIZE)
        if usual.loss_ordered_by or usual.monitors_ordered_by or usual.crossed_shapes or usual.has_fixed_rows:
            return False
        if usual.sorts:
            return False  # The worst 20 of a batch are another share of a larger one.
        before, after = usual.sizes, self._analysis(rows).sizes
        return all(size <= most_elements or size == before.get(each) for each, size in after.items())

    def _analysis(self, rows: int) -> BatchAnalysis:
        assert isinstance(self._feed, ArrayFeed)
        shapes, axes = self._feed.layout
        resized = [(*shape[:axis], rows, *shape[axis + 1 :]) for shape, axis in zip(shapes, axes)]
        return analysis_of(self._objective, self._prepared, resized, axes)
