"""Arrays as native code sees them."""

import math

import numpy as np

from ....compiler.plan.schedule import CACHE_LINE


def address(array: np.ndarray) -> int:
    """Where the data starts. What changes from call to call is set through ``pointers``, which is faster."""
    return array.ctypes.data


def aligned(shape: tuple[int, ...], dtype: str | np.dtype) -> np.ndarray:
    """An uninitialized array on cache lines of its own."""
    dtype = np.dtype(dtype)
    raw = np.empty(math.prod(shape) * dtype.itemsize + 2 * CACHE_LINE, "uint8")
    return np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE)
