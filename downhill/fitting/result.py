"""What a fit returns."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..helpers.locks import cached_property
from . import tables
from .derived import Directions, Mark, derive


class Uncertainty(NamedTuple):
    """What intervals and derived values need besides the standard errors. Vectors join the parameters in order."""

    marks: list[Mark] | None  # Of the shared variables. Those of a PyMC model are told by their names.
    directions: Directions | None
    low: np.ndarray
    high: np.ndarray
    freedom: float  # Of Student's t, and infinite for the normal distribution.
    ends: np.ndarray | None = None  # The low and the high ones, if they do not follow from the errors.


def quantile(level: float, freedom: float) -> float:
    """The standard errors on each side of an estimate that cover the truth so often."""
    return float(scipy.special.stdtrit(freedom, (1 + level) / 2))


@dataclass(eq=False, repr=False)
class Fit:
    """Estimates with their standard errors. It holds no graph and no data, and can be pickled.

    Attributes
    ----------
    params, stderr
        Arrays by name. A standard error is NaN if there is none to give.
    covariance
        Of all the parameters' values, flattened and joined in order, with NaN for the same ones. None if it was not
        computed.
    reasons
        Why each NaN is there, by a label such as ``'b[2]'``; or by name, if it holds for a whole array.
    loss
        At the estimates.
    converged, stop_reason
        Whether they are a minimum, and why the search ended.
    algo, iterations
        The search that found them.
    assumption
        How the loss was read for the standard errors.
    starts, starts_at_minimum
        The starts that were tried, and those that reached this loss.
    level
        Of the intervals.
    observations, degrees_of_freedom
        The residuals or the rows, and what is left of them after the fit. None if they are not known.
    aic, bic
        For least squares and likelihoods, and else None.
    coords
        For a variable of a PyMC model, the labels along each of its dimensions.
    """

    params: dict[str, np.ndarray]
    stderr: dict[str, np.ndarray]
    covariance: np.ndarray | None
    loss: float
    stop_reason: str
    algo: str
    iterations: int
    assumption: str
    reasons: dict[str, str] = field(default_factory=dict)
    starts: int = 1
    starts_at_minimum: int = 1
    level: float = 0.95
    observations: int | None = None
    degrees_of_freedom: int | None = None
    aic: float | None = None
    bic: float | None = None
    coords: dict[str, dict[str, tuple]] | None = None
    _uncertainty: Uncertainty | None = None
    _posterior: Any = None  # For a PyMC model, what its draws need.

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    @cached_property
    def intervals(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By name, the low and the high ends at ``level``. They keep within the bounds."""
        found = self._uncertainty
        if found is not None and found.ends is not None:
            low, high = found.ends
        else:
            values, errors = (np.concatenate(list(each.values()), axis=None) for each in (self.params, self.stderr))
            reach = quantile(self.level, found.freedom if found else math.inf) * errors
            low, high = values - reach, values + reach
            low, high = (np.maximum(low, found.low), np.minimum(high, found.high)) if found else (low, high)
        spans = itertools.pairwise([0, *itertools.accumulate(each.size for each in self.params.values())])
        return {
            name: (low[first:last].reshape(values.shape), high[first:last].reshape(values.shape))
            for (name, values), (first, last) in zip(self.params.items(), spans)
        }

    @property
    def correlation(self) -> np.ndarray | None:
        """In the order of ``covariance``."""
        if self.covariance is None:
            return None
        errors = np.sqrt(self.covariance.diagonal())
        with np.errstate(invalid="ignore"):
            return (self.covariance / errors / errors[:, None]).clip(-1, 1)

    def derive(self, expression: Any, data: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The value of an expression of the parameters at the estimates, and its standard error.

        ``data`` is for the inputs of the expression. The error is NaN where the data do not determine the value.
        """
        found = self._uncertainty
        if found is None or found.directions is None:
            raise ValueError("derive needs the covariance, which this fit did not keep; fit with covariance=True")
        sizes, count = itertools.accumulate(each.size for each in self.params.values()), len(found.directions.root)
        free = {name: values for (name, values), size in zip(self.params.items(), sizes) if size <= count}
        return derive(free, found.marks, found.directions, expression, data)

    def summary(self) -> str:
        """A table of the estimates, with how the search ended and what the errors assume."""
        return tables.as_text(self)

    __repr__ = summary

    def _repr_html_(self) -> str:
        return tables.as_html(self)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each value: its estimate, error, interval, and the reason for a NaN."""
        return tables.as_frame(self)

    def to_arviz(self, draws: int = 1000, rng: Any = None, model: Any = None) -> Any:
        """For a PyMC model, a ``DataTree`` with draws from the normal approximation on the unconstrained scale.

        A ``Fit`` does not keep its model alive, so pass ``model`` after unpickling.
        """
        if self._posterior is None:
            raise TypeError("to_arviz is for the fit of a PyMC model; use to_frame, or draw from the covariance")
        return self._posterior.to_arviz(self.coords, draws, rng, model)


def by_label(reasons: dict[int, str], arrays: dict[str, np.ndarray]) -> dict[str, str]:
    """From reasons by their place in all the arrays, joined."""
    labelled, start = {}, 0
    for name, array in arrays.items() if reasons else ():
        found = {place: reasons[start + place] for place in range(array.size) if start + place in reasons}
        if len(found) == array.size and len(set(found.values())) == 1:
            labelled[name] = found[0]
        else:
            labels = (tables.label_of(name, np.unravel_index(place, array.shape)) for place in found)
            labelled |= zip(labels, found.values())
        start += math.prod(array.shape)
    return labelled
