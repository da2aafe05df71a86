"""Holds Ctrl-C back while an update and its records would be left half made."""

import signal
import threading
from types import FrameType
from typing import Any

# One Ctrl-C ends the run and a second skips its last validation; a third is never held.
_MOST_HELD = 2


class InterruptGuard:
    """While ``holding``, counts interrupts in ``pending``; at other times passes them on."""

    def __init__(self) -> None:
        self.holding = False
        self.pending = 0
        self._previous: Any = None
        self._is_open = False

    def __enter__(self) -> "InterruptGuard":
        self._previous = signal.getsignal(signal.SIGINT)
        self._is_open = True
        if self._can_install() and callable(self._previous):
            signal.signal(signal.SIGINT, self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.holding = self._is_open = False
        is_installed = signal.getsignal(signal.SIGINT) is self
        if is_installed and self._can_install():
            signal.signal(signal.SIGINT, self._successor())

    def _successor(self) -> Any:
        """The nearest earlier handler that is still wanted, as runs may end in any order."""
        previous = self._previous
        return previous._successor() if isinstance(previous, InterruptGuard) and not previous._is_open else previous

    @staticmethod
    def _can_install() -> bool:
        return threading.current_thread() is threading.main_thread()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.holding and self.pending < _MOST_HELD:
            self.pending += 1
        else:
            self._previous(number, frame)

    def release(self) -> None:
        """Stop holding, and deliver an interrupt that was held."""
        self.holding = False
        if self.pending:
            self.pending -= 1
            self._previous(signal.SIGINT, None)
