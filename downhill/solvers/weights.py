"""All parameters as the one vector that a search works on."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..symbolic.library import Variable, tensor


class Weights:
    def __init__(self, params: Sequence[Variable]) -> None:
        self.params = params
        self.shapes = [np.shape(param.get_value(borrow=True)) for param in params]
        self.lengths = [math.prod(shape) for shape in self.shapes]
        self.count = sum(self.lengths)
        self.spans = _spans(self.shapes)
        self._is_single = np.repeat([param.dtype == "float32" for param in params], self.lengths)
        self._has_singles = self._is_single.any()

    def join(self, values: Iterable[Any]) -> np.ndarray:
        """From a number or an array for each parameter."""
        pieces = [np.broadcast_to(value, shape) for value, shape in zip(values, self.shapes)]
        return np.concatenate(pieces, axis=None, dtype="float64")

    def read(self, variables: Sequence[Variable] | None = None) -> np.ndarray:
        """The values of the parameters, or of other variables in their shapes."""
        values = [each.get_value(borrow=True) for each in variables or self.params]
        return np.concatenate(values, axis=None, dtype="float64")

    def assign(self, x: np.ndarray) -> None:
        for param, piece in zip(self.params, self.split(x)):
            param.set_value(piece.astype(param.type.dtype), borrow=True)

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        return [x[span].reshape(shape) for span, shape in zip(self.spans, self.shapes)]

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """To what the parameters can hold."""
        return np.where(self._is_single, x.astype("float32"), x) if self._has_singles else x

    def sides(self, limits: Mapping[Variable, tuple[Any, Any]]) -> tuple[np.ndarray, np.ndarray]:
        """The lower and the upper bounds."""
        low, high = zip(*(limits.get(param, (-np.inf, np.inf)) for param in self.params))
        return self.join(low), self.join(high)

    def pieces(self, joined: Variable) -> list[Variable]:
        return pieces_of(joined, self.shapes)


def _spans(shapes: Sequence[tuple[int, ...]]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])]


def pieces_of(joined: Variable, shapes: Sequence[tuple[int, ...]]) -> list[Variable]:
    """Each parameter's part of a symbolic array whose first axis runs over the weights."""
    rest = joined.type.shape[1:]
    return [
        tensor.specify_shape(joined[span].reshape((*shape, *rest)), (*shape, *rest)) if shape else joined[span.start]
        for span, shape in zip(_spans(shapes), shapes)
    ]
