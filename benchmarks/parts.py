"""What the workloads are made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np


@dataclass
class Workload:
    loss: Callable  # (xp, params, *batch) -> scalar
    params: list
    data: list
    batch: int = 0  # Zero is all rows.
    algo: str = "irprop-"
    options: dict = field(default_factory=lambda: {"learning_rate": 1e-3})

    @property
    def updates_per_epoch(self):
        return self.data[0].shape[0] // self.batch if self.batch else 1

    def for_downhill(self):
        return self


class Draw:
    def __init__(self, dtype="float32"):
        self.rng, self.dtype = np.random.default_rng(0), dtype

    def normal(self, *shape, scale=1.0):
        return (scale * self.rng.normal(size=shape)).astype(self.dtype)

    def layers(self, *sizes):
        pairs = pairwise(sizes)
        return [each for a, b in pairs for each in (self.normal(a, b, scale=a**-0.5), np.zeros(b, self.dtype))]

    def labels(self, rows, classes):
        return self.rng.integers(classes, size=rows).astype("int32")

    def one_hot(self, rows, classes):
        return np.eye(classes, dtype=self.dtype)[self.labels(rows, classes)]


def network(xp, params, x, activation):
    for w, b in zip(params[:-2:2], params[1:-2:2]):
        x = activation(x @ w + b)
    return x @ params[-2] + params[-1]
