"""Backtracking: the ways back from parameters at which the loss is not defined."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..symbolic.analysis.tables import tables_in
from ..symbolic.graph.hyperparameters import put
from ..symbolic.library import Variable
from ..updates.prepared import Prepared
from ..util import shared_like

_LARGEST_TABLE = 4096  # Elements. An update of a larger one may touch only a few rows, and a copy would pass over all.
_SHORTFALLS = (1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 3 / 4)


class PreviousParams:
    """The parameters before the last update, which are the last that are known to give a finite loss.

    That an update has left the domain shows only at the next. So each keeps a copy, if the loss has such a domain.
    """

    def __init__(self, params: Sequence[Variable], prepared: Prepared) -> None:
        self.updates: dict[Variable, Variable] = {}
        if params and prepared.has_bounded_domain:
            large = {each for each in params if each.get_value(borrow=True).size > _LARGEST_TABLE}
            tables = large and large & tables_in([prepared.loss])
            self.updates = {shared_like(each, "previous"): each for each in params if each not in tables}

    def restore(self, saved: Sequence[Any]) -> None:
        """Without saved values, no update is there to take back."""
        for place, (copy, param) in enumerate(self.updates.items()):
            value = saved[place] if len(saved) == len(self.updates) else param.get_value(borrow=True)
            put(copy, np.array(value, param.dtype))

    def step_back(self, helps: Callable[[], bool] = lambda: True) -> bool:
        """Unless it changes nothing, or it turns out there that it does not help. Say whether it stands."""
        left = {param: param.get_value(borrow=True) for param in self.updates.values()}
        before = {param: np.array(copy.get_value(borrow=True)) for copy, param in self.updates.items()}
        if all(np.array_equal(before[param], value) for param, value in left.items()):
            return False
        _assign(before)
        if not (has_helped := helps()):
            _assign(left)
        return has_helped


def _assign(values: Mapping[Variable, Any]) -> None:
    for param, value in values.items():
        param.set_value(np.asarray(value), borrow=True)


def points_between(start: Sequence[Any], end: Sequence[Any]) -> Iterator[list[np.ndarray]]:
    """Parameters on the line from ``start`` to ``end``, most of them near the end."""
    pairs = [(np.asarray(first), np.asarray(last)) for first, last in zip(start, end)]
    for shortfall in _SHORTFALLS:
        with np.errstate(all="ignore"):
            point = [np.asarray(last + (first - last) * shortfall, last.dtype) for first, last in pairs]
        yield point
