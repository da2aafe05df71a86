"""Random numbers as a pure function of a key, written in ordinary integer operations.

Every element hashes its own position, so a draw vectorizes, splits over threads, and is the same on
both engines. A key is a pair of ``uint32`` scalars.
"""

import math
from collections.abc import Sequence

import numpy as np

from .library import Variable, tensor

Key = tuple[Variable, Variable]


def _word(value: int) -> Variable:
    return tensor.constant(np.uint32(value))


def _scramble(x: Variable) -> Variable:
    # The multipliers and shifts are those of Chris Wellons's public-domain hash, lowbias32.
    x = (x ^ (x // _word(2**16))) * _word(0x7FEB352D)
    x = (x ^ (x // _word(2**15))) * _word(0x846CA68B)
    return x ^ (x // _word(2**16))


def derive(key: Key, branch: int) -> Key:
    """A key unrelated to ``key`` and to its other branches."""
    first = _scramble(key[0] ^ _scramble(key[1] + _word(branch + 1)))
    return first, _scramble(first ^ key[1])


def _bits(key: Key, shape: Sequence[Variable], count: int) -> Variable:
    positions = tensor.arange(math.prod(shape), dtype="int64").reshape(shape, ndim=len(shape)) if shape else 0
    words = _scramble(_scramble(tensor.cast(positions, "uint32") ^ key[0]) + key[1])
    return (words // _word(2 ** (32 - count))).astype("int32")


def uniform(key: Key, shape: Sequence[Variable], dtype: str) -> Variable:
    """Uniform numbers in [0, 1), with every bit of the dtype's fraction random."""
    if dtype == "float32":
        return _bits(derive(key, 0), shape, 24).astype(dtype) * np.float32(2.0**-24)
    high, low = (_bits(derive(key, part), shape, count).astype(dtype) for part, count in enumerate((27, 26)))
    return high * np.float64(2.0**-27) + low * np.float64(2.0**-53)


def normal(key: Key, shape: Sequence[Variable], dtype: str) -> Variable:
    """Standard normal numbers, by the Box-Muller transform."""
    number = np.dtype(dtype).type
    radius = tensor.sqrt(number(-2) * tensor.log(number(1) - uniform(derive(key, 0), shape, dtype)))
    return radius * tensor.cos(number(2 * math.pi) * uniform(derive(key, 1), shape, dtype))
