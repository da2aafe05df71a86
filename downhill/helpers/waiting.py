"""Says what a long wait is for.

A function that may take long is marked with ``waits_for``, which adds nothing to its calls. A thread looks at the
stack of each watched thread a few times a second, and names the marked functions there once they have lasted.
"""

import sys
import threading
import time
from collections.abc import Callable, Hashable
from types import CodeType, FrameType
from typing import Any, TypeVar

from .locks import cache_lock, register_at_fork
from .printing import log

Function = TypeVar("Function", bound=Callable[..., Any])

PATIENCE_SECONDS = 1.8  # With the time between looks, no wait passes two seconds in silence.
_LOOK_SECONDS = 0.1
_IDLE_LOOKS = 5

_purposes: dict[CodeType, str] = {}
_watches: dict["Watch", int] = {}  # Each with the thread that it watches.
_lookouts: list[threading.Thread] = []  # At most one.

register_at_fork(after_in_child=_watches.clear)
register_at_fork(after_in_child=_lookouts.clear)


def waits_for(purpose: str) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        _purposes[function.__code__] = purpose
        return function

    return mark


class Watch:
    """Watches the thread that enters it. A wait ends when ``progress`` changes, and each purpose is said once."""

    def __init__(
        self, verbose: int, say: Callable[[str], None] = log, progress: Callable[[], Hashable] = lambda: None
    ) -> None:
        self._is_on, self._say, self._progress = bool(verbose), say, progress
        self._said: set[str] = set()

    def __enter__(self) -> None:
        if self._is_on:
            self._since, self._seen = time.monotonic(), self._progress()
            with cache_lock:
                _watches[self] = threading.get_ident()
                if not _lookouts:
                    lookout = threading.Thread(target=_look_out, name="downhill lookout", daemon=True)
                    lookout.start()
                    _lookouts.append(lookout)

    def __exit__(self, *exception: object) -> None:
        _watches.pop(self, None)

    def look(self, frame: FrameType | None) -> None:
        purposes: list[str] = []
        while frame is not None:
            if (purpose := _purposes.get(frame.f_code)) and purpose not in purposes:
                purposes.insert(0, purpose)
            frame = frame.f_back
        now, progress = time.monotonic(), self._progress()
        if not purposes or progress != self._seen:  # The time that the user's own code takes is no wait.
            self._since, self._seen = now, progress
        elif now - self._since > PATIENCE_SECONDS and (text := ": ".join(purposes)) not in self._said:
            self._said.add(text)
            self._say(f"still {text}")


def _look_out() -> None:
    idle = 0
    while True:
        time.sleep(_LOOK_SECONDS)
        with cache_lock:
            if (idle := 0 if _watches else idle + 1) > _IDLE_LOOKS:
                _lookouts.clear()
                return
        _look_around()


def _look_around() -> None:
    for watch, thread in _watches.copy().items():
        watch.look(sys._current_frames().get(thread))
