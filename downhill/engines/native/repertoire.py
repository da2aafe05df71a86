"""The schedules of one engine: for each shape of batch, the one for the lengths that were last measured."""

from ...compiler.plan.schedule import Schedule
from ...compiler.program import Form, Found, Program, Shapes
from ...interrupts import interruptible
from ...waiting import waits_for
from .runtime.linking import link

Key = tuple[Shapes, Form]

_MOST_SHAPES_KEPT = 64  # From one run to the next.
_MOST_REVISIONS_KEPT = 1024


class Repertoire:
    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._threads = program, threads
        # The program keeps only the latest, and a run may come round to any number of shapes.
        self._current: dict[Key, Schedule] = {}
        self._revisions: dict[tuple[Key, Found], Schedule] = {}
        self._found: Found = ()
        self._changing: set[int] = set()

    def __getitem__(self, key: Key) -> Schedule:
        if key not in self._current:
            self._current[key] = self._compile(key, self._found, 0)
        return self._current[key]

    def trim(self, latest: list[Key]) -> None:
        if len(self._current) > _MOST_SHAPES_KEPT:
            self._current = {key: each for key, each in self._current.items() if key in latest}

    def revise(self, key: Key, place: int, values: list[int]) -> None:
        """Take in measured lengths. Later ones are expected to stay, unless they have changed before."""
        old, sure = self._current[key].found, place + len(values)
        if place < len(old):
            self._changing.add(place)
        stop = min((each for each in self._changing if each >= sure), default=len(old))
        found = (*old[:place], *values, *old[sure:stop])
        if (key, found) not in self._revisions:
            if len(self._revisions) >= _MOST_REVISIONS_KEPT:
                del self._revisions[next(iter(self._revisions))]
            self._revisions[key, found] = self._compile(key, found, sure)
        self._current[key], self._found = self._revisions[key, found], found

    @waits_for("compiling kernels")
    def _compile(self, key: Key, found: Found, sure: int) -> Schedule:
        with interruptible():
            link(schedule := self._program.schedule(*key, self._threads, found, sure))
        return schedule
