"""Arrays as native code sees them."""

import ctypes
import math

import numpy as np

from ....compiler.plan.schedule import CACHE_LINE

_DATA_FIELD = object.__basicsize__
_pointer_at = ctypes.c_int64.from_address


def address(array: np.ndarray) -> int:
    """Where the data starts. It is read as NumPy's C API reads it, ten times faster than ``array.ctypes``."""
    return _pointer_at(id(array) + _DATA_FIELD).value


def aligned(shape: tuple[int, ...], dtype: str | np.dtype) -> np.ndarray:
    """An uninitialized array on cache lines of its own."""
    dtype = np.dtype(dtype)
    raw = np.empty(math.prod(shape) * dtype.itemsize + 2 * CACHE_LINE, "uint8")
    return np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE)
