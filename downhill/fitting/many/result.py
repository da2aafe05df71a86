"""What ``fit_each`` returns."""

import itertools
import math
from typing import Any

import numpy as np

from ...helpers.locks import cached_property
from ...training.console import printable
from ..tables import label_of
from .stacks import Labels
from .table import CONVERGED, Table

_MOST_ROWS = 20


class Fits:
    """The results of many fits, as arrays whose leading axes are those of the fits. It can be pickled.

    For xarray data each is a ``DataArray`` with the same dimensions and coordinates.

    Attributes
    ----------
    params, stderr
        Arrays by name, with the parameter's own axes last. NaN where there is no number to give.
    shape
        Of the leading axes.
    groups
        The label of each fit in ascending order, if ``groups`` was given; else None.
    """

    def __init__(
        self, table: Table, shapes: dict[str, tuple[int, ...]], shape: tuple[int, ...], labels: Labels
    ) -> None:
        self._table, self._shapes, self._labels, self.shape, self.groups = table, shapes, labels, shape, labels.groups
        self._texts = np.array(list(table.texts.numbers), object)

    def _shaped(self, values: np.ndarray, name: str, own: tuple[int, ...] = ()) -> Any:
        values, (dims, coords, _) = values.reshape((*self.shape, *own)), self._labels
        if dims is None:
            return values
        import xarray

        unnamed = [f"dim_{axis}" for axis in range(len(self.shape) - len(dims))]
        return xarray.DataArray(values, coords, [*unnamed, *dims, *(f"{name}_dim_{i}" for i in range(len(own)))], name)

    def _by_name(self, rows: np.ndarray) -> dict[str, Any]:
        spans = itertools.pairwise([0, *itertools.accumulate(map(math.prod, self._shapes.values()))])
        return {
            name: self._shaped(rows[first:last].T, name, own)
            for (name, own), (first, last) in zip(self._shapes.items(), spans)
        }

    @cached_property
    def params(self) -> dict[str, Any]:
        return self._by_name(self._table.x)

    @cached_property
    def stderr(self) -> dict[str, Any]:
        return self._by_name(self._table.stderr)

    @cached_property
    def reasons(self) -> dict[str, Any]:
        """By name, why each standard error is NaN; and an empty text where it is not."""
        return self._by_name(self._texts[self._table.reasons])

    @cached_property
    def loss(self) -> Any:
        """At the estimates."""
        return self._shaped(self._table.loss, "loss")

    @cached_property
    def converged(self) -> Any:
        """Whether the estimates are a minimum."""
        return self._shaped((self._texts == CONVERGED)[self._table.stop_reason], "converged")

    @cached_property
    def stop_reason(self) -> Any:
        """Why each search ended."""
        return self._shaped(self._texts[self._table.stop_reason], "stop_reason")

    @cached_property
    def iterations(self) -> Any:
        """Of each search."""
        return self._shaped(self._table.iterations, "iterations")

    @cached_property
    def assumption(self) -> Any:
        """What each fit's errors are: ``'least squares'``, ``'likelihood'``, ``'sandwich'``, or empty for none."""
        return self._shaped(self._texts[self._table.assumption], "assumption")

    def _labels_of_weights(self) -> list[str]:
        return [label_of(name, index) for name, own in self._shapes.items() for index in np.ndindex(own)]

    def to_frame(self) -> Any:
        """A pandas frame with a row for each fit, and columns such as ``k``, ``k_stderr`` and ``stop_reason``."""
        import pandas

        table, (dims, coords, groups), names = self._table, self._labels, self._labels_of_weights()
        axes = [pandas.RangeIndex(length) for length in self.shape]
        for axis, dim in enumerate(dims or (), len(axes) - len(dims or ())):
            axes[axis] = (coords[dim].to_index() if coords and dim in coords else axes[axis]).rename(dim)
        axes = axes if groups is None else [pandas.Index(groups, name="group")]
        stop_reason = self._texts[table.stop_reason]
        columns = [*table.x, *table.stderr, table.loss, stop_reason == CONVERGED, stop_reason]
        index = axes[0] if len(axes) == 1 else pandas.MultiIndex.from_product(axes)
        headings = [*names, *(f"{each}_stderr" for each in names), "loss", "converged", "stop_reason"]
        return pandas.DataFrame(dict(enumerate(columns)), index).set_axis(headings, axis=1)

    def summary(self) -> str:
        """How the searches ended, and the median of each estimate and error among those that converged."""
        table, counts = self._table, np.bincount(self._table.stop_reason)
        common = [each for each in np.argsort(-counts)[:_MOST_ROWS] if counts[each]]
        endings = "".join(f"\n{counts[each]:>12,} {printable(self._texts[each])}" for each in common)
        lines = [f"{len(table.loss):,} fits in the shape {self.shape}:{endings}"]
        is_converged, names = (self._texts == CONVERGED)[table.stop_reason], self._labels_of_weights()[:_MOST_ROWS]
        width = max(map(len, names := list(map(printable, names))))
        lines.append(f"{'':{width}}  median estimate  median std. error")
        for name, *rows in zip(names, table.x, table.stderr):
            known = (row[is_converged & ~np.isnan(row)] for row in rows)
            value, error = (np.median(each) if len(each) else math.nan for each in known)
            lines.append(f"{name:{width}}  {value:15.6g}  {error:17.5g}")
        return "\n".join(lines)

    __repr__ = summary
