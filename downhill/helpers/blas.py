"""Limits BLAS to one thread. On small arrays its others only cost time, and they spin on the cores that ours need."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import threadpoolctl

from .locks import Mutex

_mutex = Mutex()
_users: set[object] = set()
_before: dict[Any, int] = {}  # The threads of each library that has been limited.


@functools.cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  # It brings a BLAS of its own.

    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Any number of threads may be in it. The last to leave puts the settings back, wherever an exception comes."""
    user = object()
    try:
        with _mutex.lock:
            _users.add(user)
            for library in _libraries() if len(_users) == 1 else ():
                if (count := library.num_threads or 1) > 1:
                    _before[library] = count
                    library.set_num_threads(1)
        yield
    finally:
        try:
            _leave(user)
        except BaseException:
            _leave(user)
            raise


def _leave(user: object) -> None:
    with _mutex.lock:
        _users.discard(user)
        if not _users:
            for library, count in _before.items():
                library.set_num_threads(count)
            _before.clear()
