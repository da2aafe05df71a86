"""Holds Ctrl-C and SIGTERM back while an update and its records would be left half made."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

# One Ctrl-C ends the run and a second skips its last validation; a third is never held.
_MOST_HELD = 2
# On Windows no other program can send SIGTERM, and Ctrl-Break is the request to end.
_TERMINATIONS = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]


class InterruptGuard:
    """While ``holding``, lists signals in ``pending``; at other times passes them on.

    SIGTERM is left alone unless there is something to do ``before_termination``.
    """

    def __init__(self, before_termination: Callable[[], None] | None = None) -> None:
        self.holding = False
        self.is_firm = False  # Whether it holds even while an engine compiles.
        self.pending: list[int] = []
        self._before_termination = before_termination
        self._previous: dict[int, Any] = {}
        self._is_open = False
        self._process = os.getpid()

    @contextmanager
    def installed(self) -> Iterator["InterruptGuard"]:
        """As a generator it also ends if an exception keeps ``__exit__`` from running, once that is let go."""
        try:
            self._is_open = True
            self._install()
            yield self
        finally:
            self.holding = self._is_open = False
            self._uninstall()

    def _install(self) -> None:
        if self._can_install():
            for number in [signal.SIGINT, *(_TERMINATIONS if self._before_termination else ())]:
                previous = _still_wanted(signal.getsignal(number), number)
                if callable(previous) or (number in _TERMINATIONS and previous is signal.SIG_DFL):
                    self._previous[number] = previous  # First, as the signal may come at once.
                    signal.signal(number, self)

    def _uninstall(self) -> None:
        for number in self._previous:
            is_installed = signal.getsignal(number) is self
            if is_installed and self._can_install():
                signal.signal(number, _still_wanted(self, number))
        for number in _TERMINATIONS:
            if number in self.pending:
                self._deliver(number, None)

    @staticmethod
    def _can_install() -> bool:
        return threading.current_thread() is threading.main_thread()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        may_hold = number in _TERMINATIONS or self.pending.count(number) < _MOST_HELD
        if self.holding and may_hold and self._is_ours():
            self.pending.append(number)
        else:
            self._deliver(number, frame)

    def _is_ours(self) -> bool:
        """A forked worker inherits the handler, but not the run."""
        return self._is_open and os.getpid() == self._process

    def _deliver(self, number: int, frame: FrameType | None) -> None:
        if number in _TERMINATIONS and self._before_termination and self._is_ours():
            self.holding = True
            self._before_termination()
            self.holding = False
        previous = self._previous[number]
        if callable(previous):
            previous(number, frame)
        else:
            signal.signal(number, previous)
            signal.raise_signal(number)

    def release(self) -> None:
        """Stop holding, and deliver what was held, up to the first that raises."""
        self.holding = False
        while self.pending:
            self._deliver(self.pending.pop(0), None)


def _still_wanted(handler: Any, number: int) -> Any:
    """The handler, or the nearest before it whose run is not over, as runs may end in any order."""
    while isinstance(handler, InterruptGuard) and not handler._is_open:
        handler = handler._previous[number]
    return handler


@contextmanager
def interruptible() -> Iterator[None]:
    """For long work that changes nothing, such as compiling: the guards that hold let go for so long."""
    relaxed = []
    guard = signal.getsignal(signal.SIGINT) if InterruptGuard._can_install() else None
    while isinstance(guard, InterruptGuard):
        relaxed += [guard] if guard.holding and not guard.is_firm else []
        guard = guard._previous[signal.SIGINT]
    try:
        for each in relaxed:
            each.release()
        yield
    finally:
        for each in relaxed:
            each.holding = True


@contextmanager
def uninterrupted() -> Iterator[None]:
    """For a moment's work that must be finished: Ctrl-C comes after it."""
    with InterruptGuard().installed() as guard:
        guard.holding = True
        yield
        guard.release()
