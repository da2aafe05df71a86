"""Gradient accumulation: one update for several batches."""

from collections.abc import Sequence

import numpy as np

from ..symbolic.library import Variable, shared, tensor
from ..util import shared_like
from .transforms import Updates


class Accumulator:
    """``gradients`` are the means over ``batches`` batches, at the last of them."""

    def __init__(self, batches: int, params: Sequence[Variable], gradients: Sequence[Variable]) -> None:
        self.gradients = list(gradients)
        self._updates: Updates = {}
        if batches == 1:
            return
        waiting = shared(np.zeros((), "int64"), name="accumulated_batches")
        self._is_due = waiting + 1 >= batches
        self._updates[waiting] = tensor.switch(self._is_due, 0, waiting + 1)
        for place, param in enumerate(params):
            total = shared_like(param, "accumulated")
            self.gradients[place] = total + gradients[place] * np.array(1 / batches, param.dtype)
            self._updates[total] = tensor.switch(self._is_due, 0, self.gradients[place])

    def when_due(self, updates: Updates) -> Updates:
        if not self._updates:
            return updates
        held = {target: tensor.switch(self._is_due, value, target) for target, value in updates.items()}
        return held | self._updates
