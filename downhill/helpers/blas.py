"""Keeps BLAS to one thread. On small arrays its others only cost time, and they spin on the cores that ours need."""

import functools
from typing import Any

import threadpoolctl

from .locks import Mutex


@functools.cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  # It brings a BLAS of its own.

    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


class _OneThread:
    """A context that any number of threads may be in. The last to leave puts the settings back."""

    def __init__(self) -> None:
        self._mutex, self._users = Mutex(), 0
        self._before: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._mutex.lock:
            if not self._users:
                self._before = [(each, count) for each in _libraries() if (count := each.num_threads or 1) > 1]
                for library, _ in self._before:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._mutex.lock:
            self._users -= 1
            for library, count in () if self._users else self._before:
                library.set_num_threads(count)


one_blas_thread = _OneThread()
