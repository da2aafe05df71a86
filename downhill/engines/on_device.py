"""What a shared variable holds while its value is on a device."""

from typing import Any

import numpy as np


class OnDevice:
    """An array on a device that never changes. Reading it, as ``get_value()`` does, copies it to the host."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.shape, self.dtype, self.ndim, self.nbytes = array.shape, array.dtype, array.ndim, array.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> np.ndarray:
        return np.array(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.array(self),)
