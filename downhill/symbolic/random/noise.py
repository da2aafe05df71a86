"""Random numbers as a pure function of a key, written in ordinary integer operations.

Every element hashes its own position, so a draw vectorizes, splits over threads, and is the same on
both engines. A key is a pair of ``uint32`` scalars.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..library import Variable, tensor

NoiseKey = tuple[Variable, Variable]


def _word(value: int) -> Variable:
    return tensor.constant(np.uint32(value))


def _scramble(x: Variable) -> Variable:
    # The multipliers and shifts are those of Chris Wellons's public-domain hash, lowbias32.
    x = (x ^ (x // _word(2**16))) * _word(0x7FEB352D)
    x = (x ^ (x // _word(2**15))) * _word(0x846CA68B)
    return x ^ (x // _word(2**16))


def derive(key: NoiseKey, branch: int) -> NoiseKey:
    """A key unrelated to ``key`` and to its other branches."""
    first = _scramble(key[0] ^ _scramble(key[1] + _word(branch + 1)))
    return first, _scramble(first ^ key[1])


def _hashed_positions(salt: Variable, shape: Sequence[Variable]) -> Variable:
    positions = tensor.arange(math.prod(shape), dtype="int64").reshape(shape, ndim=len(shape)) if shape else 0
    return _scramble(tensor.cast(positions, "uint32") ^ salt)


def _leading_bits(words: Variable, count: int) -> Variable:
    return (_scramble(words) // _word(2 ** (32 - count))).astype("int32")


def _bits(key: NoiseKey, shape: Sequence[Variable], count: int) -> Variable:
    return _leading_bits(_hashed_positions(key[0], shape) + key[1], count)


def uniform(key: NoiseKey, shape: Sequence[Variable], dtype: str) -> Variable:
    """Uniform numbers in [0, 1), with every bit of the dtype's fraction random."""
    if dtype == "float32":
        return _bits(derive(key, 0), shape, 24).astype(dtype) * np.float32(2.0**-24)
    high, low = (_bits(derive(key, part), shape, count).astype(dtype) for part, count in enumerate((27, 26)))
    return high * np.float64(2.0**-27) + low * np.float64(2.0**-53)


def normal(key: NoiseKey, shape: Sequence[Variable], dtype: str) -> Variable:
    """Standard normal numbers, by the Box-Muller transform."""
    return _box_muller(1 - uniform(derive(key, 0), shape, dtype), uniform(derive(key, 1), shape, dtype))


def _box_muller(above_zero: Variable, turns: Variable) -> Variable:
    number = np.dtype(turns.dtype).type
    return tensor.sqrt(number(-2) * tensor.log(above_zero)) * tensor.cos(number(2 * math.pi) * turns)


class Noise:
    """Any number of independent arrays of one shape from one key, for draws that need several."""

    def __init__(
        self, key: NoiseKey, shape: Sequence[Variable], dtype: str, branches: Iterator[int] | None = None
    ) -> None:
        self._key, self._shape, self.dtype = key, shape, dtype
        self._is_coarse, self._branches = branches is not None, branches or itertools.count(1)
        self._positions = _hashed_positions(key[0], shape)

    def beside(self, attempts: int) -> "Noise":
        """Noise with a last axis of attempts. To halve its cost, a uniform number has only 31 random bits."""
        return Noise(self._key, [*self._shape, attempts], self.dtype, self._branches)

    def word(self, bits: int) -> Variable:
        salt = _scramble(self._key[1] + _word(next(self._branches) * 0x9E3779B9 % 2**32))
        return _leading_bits(self._positions + salt, bits)

    def uniform(self) -> Variable:
        """Strictly between 0 and 1."""
        number = np.dtype(self.dtype).type
        widths = [23] if self.dtype == "float32" else [31] if self._is_coarse else [26, 26]
        result = number(0.5)
        for bits in widths:
            result = (self.word(bits).astype(self.dtype) + result) * number(2.0**-bits)
        return result

    def normal(self) -> Variable:
        return _box_muller(self.uniform(), self.uniform())
