"""A log density and the values of a draw as C functions, which any number of threads call without the GIL."""

import ctypes
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ...helpers.blas import one_blas_thread
from .codegen import layout
from .executable import Executable
from .repeating import RepeatingWorkspace
from .runtime import jit
from .runtime.memory import address, aligned

_VECTOR = ctypes.POINTER(ctypes.c_double)
_DENSITY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, _VECTOR, _VECTOR, _VECTOR, ctypes.c_void_p)
_VALUES = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, _VECTOR, _VECTOR, ctypes.c_void_p)


class _PooledWorkspace(RepeatingWorkspace):
    @property
    def calls_lapack(self) -> bool:
        return self._machine.calls_lapack


class CFunction:
    """The executable takes a vector. That of a density gives the gradient and the density, and the other one vector.

    If an op needs its ``perform``, the function at ``address`` goes through Python.
    """

    def __init__(self, executable: Executable, is_density: bool, point: np.ndarray, threads: int) -> None:
        self._points = [np.array(point) for _ in range(threads)]
        self._workspaces = [executable.new_workspace(_PooledWorkspace) for _ in range(threads)]
        self.is_native = all(each.bind([own]) for each, own in zip(self._workspaces, self._points))
        self._pool = aligned((layout.POOL_HEADER + threads * layout.ENTRY_WORDS,), "int64")
        if self.is_native:
            self._fill_pool()
            self.address = jit.c_function_address(is_density)
        else:
            self._callback = _density_in_python(executable) if is_density else _values_in_python(executable)
            self.address = _address_of(self._callback)
        if any(each.calls_lapack for each in self._workspaces):  # Each chain has a core.
            (limit := ExitStack()).enter_context(one_blas_thread())
            weakref.finalize(self, limit.close)

    def _fill_pool(self) -> None:
        pool = self._pool
        pool[:] = 0
        pool[layout.POOL_DRIVER], pool[layout.POOL_SIZE] = _address_of(jit.driver_function()), len(self._points)
        entries = pool[layout.POOL_HEADER :].reshape(-1, layout.ENTRY_WORDS)
        for entry, workspace, point in zip(entries, self._workspaces, self._points):
            entry[layout.ENTRY_JOB], entry[layout.ENTRY_POINT] = workspace.job_address, address(point)
            for word, result in zip((layout.ENTRY_VALUES, layout.ENTRY_DENSITY), workspace.results):
                entry[word] = address(result)


def pools_of(density: CFunction, values: CFunction) -> np.ndarray:
    """The last argument of both. They must last as long as it is used."""
    pools = np.empty(2, "int64")
    pools[layout.DENSITY_POOL], pools[layout.VALUES_POOL] = address(density._pool), address(values._pool)
    return pools


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _call_into(executable: Executable, point: np.ndarray, targets: Sequence[np.ndarray]) -> bool:
    try:
        for target, result in zip(targets, executable.call([point])):
            target[:] = result
    except Exception:  # It cannot pass through the caller, to whom this point is one without a density.
        return False
    return True


def _density_in_python(executable: Executable) -> Any:
    def density(count: int, point: Any, gradient: Any, value: Any, pools: Any) -> int:
        targets = _vector(gradient, count), _vector(value, 1)
        is_sound = _call_into(executable, _vector(point, count), targets)
        return 0 if is_sound and all(np.isfinite(each).all() for each in targets) else layout.DIVERGENCE

    return _DENSITY(density)


def _values_in_python(executable: Executable) -> Any:
    def values(count: int, wanted: int, point: Any, results: Any, pools: Any) -> int:
        return 0 if _call_into(executable, _vector(point, count), [_vector(results, wanted)]) else layout.FAILURE

    return _VALUES(values)


def _vector(pointer: Any, count: int) -> np.ndarray:
    return np.ctypeslib.as_array(pointer, (count,))
