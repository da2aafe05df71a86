"""Routines: plain Python loops over flat arrays, compiled just in time, for sparse work that NumPy cannot vectorize."""

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ...helpers.locks import building


def routine(function: Callable[..., int]) -> Callable[..., int]:
    """It takes contiguous vectors and numbers, and returns an integer. ``codegen/routine.py`` says what it may do.

    Indices are not checked.
    """

    @functools.cache
    def compiled(kinds: tuple[str, ...]) -> Any:
        with building():  # A fork during an import would leave the child waiting for it.
            from .runtime.jit import routine_address

        numbers: dict[str, Any] = {"int": ctypes.c_int64, "float": ctypes.c_double}
        types = [numbers.get(each, ctypes.c_void_p) for each in kinds]
        return ctypes.CFUNCTYPE(ctypes.c_int64, *types)(routine_address(inspect.getsource(function), kinds))

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        values = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
        return compiled(tuple(map(_kind_of, arguments)))(*values)

    return call


def _kind_of(argument: Any) -> str:
    if not isinstance(argument, np.ndarray):
        return "float" if isinstance(argument, float) else "int"
    assert argument.flags.c_contiguous
    return argument.dtype.char + str(argument.itemsize)
