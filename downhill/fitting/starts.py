"""Where a fit starts."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.order import as_rng
from ..solvers.evaluator import Evaluator
from ..solvers.weights import Weights
from ..updates.options import count


def starting_points(
    starts: Any, weights: Weights, names: list[str], evaluator: Evaluator, rng: Any
) -> list[np.ndarray]:
    given = weights.read()
    if starts is None:
        return [given]
    if isinstance(starts, numbers.Real):
        others = count("starts", starts, 1) - 1
        return [given, *_spread_out(given, evaluator.low, evaluator.high, others, as_rng(0 if rng is None else rng))]
    if not isinstance(starts, (list, tuple, np.ndarray)) or not len(starts):
        raise ValueError(f"starts must be a number or a list of starting points, not {starts!r}")
    return [_listed(start, weights, names, given) for start in starts]


def _spread_out(given: np.ndarray, low: np.ndarray, high: np.ndarray, number: int, rng: Any) -> np.ndarray:
    """Between two bounds, one in each of equal slices. Otherwise a few times nearer to or further from a bound or 0."""
    shape = number, len(given)
    shares = (rng.uniform(size=shape).argsort(axis=0) + rng.uniform(size=shape)) / max(1, number)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    origin = np.where(has_low, low, np.where(has_high, high, 0))
    offset = np.clip(given, low, high) - origin
    sizes = np.where(offset, abs(offset), 1) * np.exp(rng.normal(size=shape))
    signs = np.where(offset < 0, -1, 1) * np.where(rng.uniform(size=shape) < np.where(offset, 0.2, 0.5), -1, 1)
    around = origin + sizes * np.where(has_low, 1, np.where(has_high, -1, signs))
    return np.where(has_low & has_high, origin + shares * (high - origin), around)


def _listed(start: Any, weights: Weights, names: list[str], given: np.ndarray) -> np.ndarray:
    """From a dict by name or variable, which may leave some out; or from a value for each parameter."""
    if not isinstance(start, Mapping):
        is_one = len(names) == 1 and np.shape(start) == weights.shapes[0]
        values = [start] if is_one or not np.iterable(start) else list(start)
        if len(values) != len(names):
            raise ValueError(f"a start needs a value for each of the parameters {names}, and one has {len(values)}")
        start = dict(zip(names, values))
    x, places = given.copy(), {key: place for keys in (names, weights.params) for place, key in enumerate(keys)}
    for key, value in start.items():
        if key not in places:
            raise ValueError(f"a start names {key!r}, but the parameters are {names}")
        if np.shape(value) not in ((), shape := weights.shapes[places[key]]):
            raise ValueError(f"a start gives {key!r} the shape {np.shape(value)}, but it has the shape {shape}")
        x[weights.spans[places[key]]] = np.ravel(value)
    return x
