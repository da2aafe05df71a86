"""Memoization for analyses that recurse through a graph, whose depth it bounds.

Python 3.12 has a fixed limit for calls that pass through C, as those of ``functools.cache`` and ``map`` do.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_MOST_DEPTH = 24


class _TooDeep(Exception):
    def __init__(self) -> None:
        self.unfinished: list[Callable[[], Any]] = []  # The innermost call first.


class Memo:
    """The caches of functions that call each other. Calls that are nested too deep start again, the innermost first."""

    def __init__(self) -> None:
        self._depth = 0

    def cache(self, function: Callable[..., Result]) -> Callable[..., Result]:
        known: dict[tuple, Result] = {}

        def evaluate(args: tuple) -> Result:
            self._depth += 1
            try:
                if self._depth > _MOST_DEPTH:
                    raise _TooDeep
                return known.setdefault(args, function(*args))
            except _TooDeep as stop:
                stop.unfinished.append(lambda: args in known or evaluate(args))
                raise
            finally:
                self._depth -= 1

        def cached(*args: Any) -> Result:
            if args not in known:
                evaluate(args) if self._depth else _finish(lambda: evaluate(args))
            return known[args]

        return cached


def _finish(call: Callable[[], Any]) -> None:
    pending = [call]
    while pending:
        try:
            pending.pop()()
        except _TooDeep as stop:
            pending += reversed(stop.unfinished)
