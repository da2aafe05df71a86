"""What a fit returns."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from ..training.console import printable

_MOST_ROWS = 10  # For each array in a summary, and one more if that is all.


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
        Whether they are a stationary point, and why the search ended.
    algo, iterations
        The search that found them.
    assumption
        How the loss was read for the standard errors.
    starts, starts_at_minimum
        The starts that were tried, and those that reached this loss.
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

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    def summary(self) -> str:
        """A table of the estimates, with how the search ended and what the errors assume."""
        verdict = "converged" if self.converged else f"did NOT converge ({self.stop_reason})"
        lines = [f"{self.algo} {verdict} after {self.iterations:,} iterations, at a loss of {self.loss:.10g}."]
        if self.starts > 1:
            lines.append(f"{self.starts_at_minimum:,} of {self.starts:,} starts reached it.")
        rows = [("", "estimate", "std. error", ""), *itertools.chain.from_iterable(map(self._rows, self.params))]
        width = max(len(row[0]) for row in rows)
        table = [f"{name:{width}}  {value:>17}  {error:>11}  {note}".rstrip() for name, value, error, note in rows]
        return "\n".join([*lines, self.assumption, *table])

    __repr__ = summary

    def _rows(self, name: str) -> list[tuple[str, str, str, str]]:
        values, errors, rows = self.params[name], self.stderr[name], []
        shown = values.size if values.size <= _MOST_ROWS + 1 else _MOST_ROWS
        for index in itertools.islice(np.ndindex(values.shape), shown):
            label = label_of(name, index)
            reason = self.reasons.get(label) or self.reasons.get(name, "")
            rows.append((printable(label), f"{values[index]:.10g}", f"{errors[index]:.5g}", reason))
        if rest := values.size - shown:
            lacking = np.isnan(errors.ravel()[shown:]).sum()
            rows.append((f"and {rest:,} more", "", "", f"{lacking:,} without an error" if lacking else ""))
        return rows


def label_of(name: str, index: tuple) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def by_label(reasons: dict[int, str], arrays: dict[str, np.ndarray]) -> dict[str, str]:
    """From reasons by their place in all the arrays, joined."""
    labelled, start = {}, 0
    for name, array in arrays.items() if reasons else ():
        found = {place: reasons[start + place] for place in range(array.size) if start + place in reasons}
        if len(found) == array.size and len(set(found.values())) == 1:
            labelled[name] = found[0]
        else:
            labelled |= {label_of(name, np.unravel_index(place, array.shape)): text for place, text in found.items()}
        start += math.prod(array.shape)
    return labelled
