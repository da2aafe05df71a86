"""Random numbers as a pure function of a key, from a counter-based generator.

An element's counter is its position and the number of the block that it asks for, so a draw vectorizes, splits over
threads, and is the same on every engine. A key is a pair of ``uint32`` scalars.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..library import Variable, tensor
from .threefry import threefry

NoiseKey = tuple[Variable, Variable]


def _word(value: int) -> Variable:
    return tensor.constant(np.uint32(value))


def derive(key: NoiseKey, branch: int) -> NoiseKey:
    """A key unrelated to ``key``, to its draws and to its other branches. No draw uses the block of number zero."""
    return threefry(key, (_word(branch), _word(0)))


def uniform(key: NoiseKey, shape: Sequence[Variable], dtype: str) -> Variable:
    """Uniform numbers in [0, 1), with every bit of the dtype's fraction random."""
    if dtype != "float32" or len(shape) < 2:
        return Noise(key, shape, dtype).fraction([24] if dtype == "float32" else [26, 27], 0)
    # One block serves both halves of a row, which halves the cost of dropout.
    halves = Noise(key, [*shape[:-1], (shape[-1] + 1) // 2], dtype)
    return tensor.concatenate([halves.fraction([24], 0) for _ in range(2)], axis=-1)[..., : shape[-1]]


def normal(key: NoiseKey, shape: Sequence[Variable], dtype: str) -> Variable:
    return Noise(key, shape, dtype).normal()


class Noise:
    """Any number of independent arrays of one shape from one key."""

    def __init__(
        self, key: NoiseKey, shape: Sequence[Variable], dtype: str, blocks: Iterator[int] | None = None
    ) -> None:
        self._key, self._shape, self.dtype = key, shape, dtype
        self._is_coarse, self._blocks = blocks is not None, blocks or itertools.count(1)
        positions = tensor.arange(math.prod(shape), dtype="int64").reshape(shape, ndim=len(shape)) if shape else 0
        counters = zip(itertools.repeat(tensor.cast(positions, "uint32")), map(_word, self._blocks))
        self._words = (word for counter in counters for word in threefry(key, counter))

    def beside(self, attempts: int) -> "Noise":
        """Noise with a last axis of attempts. To halve its cost, a uniform number has only 31 random bits."""
        return Noise(self._key, [*self._shape, attempts], self.dtype, self._blocks)

    def word(self, bits: int) -> Variable:
        return (next(self._words) // _word(2 ** (32 - bits))).astype("int32")

    def fraction(self, widths: Sequence[int], offset: float) -> Variable:
        """Words of these widths as its digits, the last first. The ``offset`` is in units of the last place."""
        number = np.dtype(self.dtype).type
        result = number(offset)
        for bits in widths:
            result = (self.word(bits).astype(self.dtype) + result) * number(2.0**-bits)
        return result

    def uniform(self) -> Variable:
        """Strictly between 0 and 1."""
        return self.fraction([23] if self.dtype == "float32" else [31] if self._is_coarse else [26, 26], 0.5)

    def normal(self) -> Variable:
        """Standard normal numbers, by the Box-Muller transform."""
        number = np.dtype(self.dtype).type
        radius = tensor.sqrt(number(-2) * tensor.log(self.uniform()))
        return radius * tensor.cos(number(2 * math.pi) * self.uniform())
