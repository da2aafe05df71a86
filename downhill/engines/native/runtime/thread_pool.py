"""The thread pool, whose workers take tasks from the driver's board.

They are plain Python threads inside native code. A pool such as OpenMP's would break programs that
fork or that train in several threads.
"""

import os
import threading
from collections.abc import Callable

import numpy as np

from ..codegen import layout
from .memory import address, aligned

Driver = Callable[[int, int], int]

_IDLE_SECONDS = 1.0


def new_board(tasks: int) -> np.ndarray:
    board = aligned((tasks * layout.SEAT_WORDS,), "int64")
    board[:] = 0
    return board


class ThreadPool:
    """Workers for one workspace. They start when there is work, and end when there has been none for a while."""

    def __init__(self, drive: Driver, threads: int) -> None:
        self._drive, self._board = drive, new_board(threads)
        self.board_address = address(self._board)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()  # Entered itself, as Ctrl-C can come between a condition and its lock.
        self._wanted = threading.Condition(self._lock)
        self._awake: set[int] = set()
        self._alive: set[int] = set()
        self._is_busy = False
        self._board[:] = 0
        self._process = os.getpid()

    def run(self, job: int, tasks: int) -> int:
        if self._process != os.getpid():  # A forked child has none of its parent's threads.
            self._start_afresh()
        self._is_busy = True
        try:
            if len(self._awake) < tasks - 1:
                self._wake(tasks)
            return self._drive(job, 0)
        finally:
            self._is_busy = False

    def _wake(self, tasks: int) -> None:
        with self._lock:
            for worker in set(range(1, tasks)) - self._alive:
                self._alive.add(worker)
                threading.Thread(target=self._serve, args=(worker,), name="downhill", daemon=True).start()
            self._wanted.notify_all()

    def _serve(self, worker: int) -> None:
        while True:
            self._awake.add(worker)
            self._drive(self.board_address, worker)
            with self._lock:
                self._awake.discard(worker)
                if not self._is_busy and not self._wanted.wait(_IDLE_SECONDS):
                    self._alive.discard(worker)
                    return
