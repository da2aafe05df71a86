"""Ownership: which arrays were made for their shared variables, so that any executable may write them in place.

Any other array may be the user's, or another variable's, and is copied before its first update.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..symbolic.library import Variable

# By container, which a variable shares with its clones.
_owned: weakref.WeakKeyDictionary[Any, weakref.ref[np.ndarray]] = weakref.WeakKeyDictionary()


def own(variable: Variable, array: np.ndarray) -> None:
    _owned[variable.container] = weakref.ref(array)


def owns(variable: Variable, value: Any) -> bool:
    array = _owned.get(variable.container)
    return array is not None and array() is value


def disown(variables: Iterable[Variable]) -> None:
    """Leave the present arrays to those who hold them."""
    for variable in variables:
        _owned.pop(variable.container, None)
