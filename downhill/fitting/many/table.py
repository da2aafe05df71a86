"""The results of many fits, as columns of numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...helpers.locks import cache_lock
from ...solvers.solver import Verdict
from ..covariance import NOT_CONVERGED
from ..result import Fit
from ..tables import label_of

CONVERGED = Verdict.CONVERGED.value
UNDETERMINED = "undetermined"
BAD_START = "not finite at the start"
NO_ROWS = "no complete rows"


def reasons_in_order(found: Fit) -> list[str]:
    """For each weight, why it has no standard error; or an empty text."""
    return [
        found.reasons.get(label_of(name, index)) or found.reasons.get(name, "")
        for name, values in found.params.items()
        for index in np.ndindex(values.shape)
    ]


class Texts:
    """Numbers each text, since a million fits have only a few between them. Zero is the empty one."""

    def __init__(self) -> None:
        self.numbers = {"": 0}

    def __getitem__(self, text: str) -> int:
        with cache_lock:
            return self.numbers.setdefault(text, len(self.numbers))

    def of_all(self, texts: Iterable[str]) -> np.ndarray:
        return np.array([self[each] for each in texts], "int32")


class Table:
    """The fits are along the last axis. One whose ``stop_reason`` is empty is still to be made."""

    def __init__(self, weights: int, fits: int, texts: Texts) -> None:
        self.texts = texts
        self._floats, self._integers = np.empty((1 + 2 * weights, fits)), np.zeros((3 + weights, fits), "int32")

    loss = property(lambda self: self._floats[0])
    x = property(lambda self: self._floats[1 : len(self._floats) // 2 + 1])
    stderr = property(lambda self: self._floats[len(self._floats) // 2 + 1 :])
    iterations = property(lambda self: self._integers[0])
    stop_reason = property(lambda self: self._integers[1])
    assumption = property(lambda self: self._integers[2])
    reasons = property(lambda self: self._integers[3:])  # For each weight without an error.

    def fail(self, fits: Any, stop_reason: str) -> None:
        self._floats[:, fits], self._integers[:, fits] = np.nan, 0
        self.stop_reason[fits], self.reasons[:, fits] = self.texts[stop_reason], self.texts[NOT_CONVERGED]

    def put(self, fits: Any, other: "Table") -> None:
        self._floats[:, fits], self._integers[:, fits] = other._floats, other._integers
        if other.texts is not self.texts:
            self._integers[1:, fits] = self.texts.of_all(other.texts.numbers)[other._integers[1:]]
