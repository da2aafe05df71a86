"""Locks that are safe around ``fork``, whose child has none of the threads that would release them."""

import gc
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

Kept = TypeVar("Kept")
_SELDOM = 200_000  # New objects before a collection of the young; and as many collections, so none of the old.

# Windows has no fork.
register_at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **hooks: None)

# The libraries, LLVM and Numba keep global settings, caches and locks of their own while they compile.
compile_lock = threading.RLock()
# For a moment's work on a cache. No other lock is taken under it.
cache_lock = threading.RLock()

# A fork waits for both, in the reverse of this order, so that the child finds nothing half done.
for _lock in (cache_lock, compile_lock):
    register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Mutex:
    """Holds a reentrant ``lock`` that a fork does not wait for: the child gets a new one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _mutexes.add(self)


_mutexes: weakref.WeakSet[Mutex] = weakref.WeakSet()


def _renew_locks() -> None:
    for mutex in _mutexes:
        mutex.lock = threading.RLock()


register_at_fork(after_in_child=_renew_locks)


@contextmanager
def building() -> Iterator[None]:
    """Holds ``compile_lock``, and seldom collects garbage: a graph has little, and the search is slow."""
    with compile_lock:
        young, middle, old = gc.get_threshold()
        if old == _SELDOM:  # Within another such block. If Ctrl-C delays the end of this one, it must restore nothing.
            yield
            return
        try:
            gc.set_threshold(young and max(young, _SELDOM), middle, _SELDOM)
            yield
        finally:
            gc.set_threshold(young, middle, old)


class cached_property(Generic[Kept]):
    """That of ``functools``, without the lock that it holds for all instances before Python 3.12."""

    def __init__(self, compute: Callable[[Any], Kept]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Kept:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
