"""The schedule cache of one workspace: for each shape of batch, the one for the lengths that were last measured."""

import numpy as np

from ...compiler.plan.schedule import PatchKind, PatchSite, Schedule
from ...compiler.program import Form, Found, Program, Shapes
from ...helpers.interrupts import interruptible
from ...helpers.waiting import Watch, waits_for
from .codegen import layout
from .runtime.linking import Linked, link

Key = tuple[Shapes, Form]

_MOST_REVISIONS_KEPT = 1024


def _position(linked: Linked, spot: PatchSite) -> int:
    start = linked.positions[spot.owner]
    if spot.word in (PatchKind.UNITS, PatchKind.SPAN):
        return start + (layout.STAGE_STOP if spot.word is PatchKind.UNITS else layout.STAGE_SPAN)
    start += layout.STAGE_HEADER
    for _ in range(spot.call):
        start += linked.table[start + layout.CALL_WORDS]
    if spot.word is PatchKind.SIZE:
        return start + linked.table[start + layout.CALL_WORDS] - 1 - spot.place
    in_buffer = layout.CALL_HEADER + spot.place * layout.BUFFER_WORDS + layout.BUFFER_PER_UNIT
    return start + (layout.CALL_STEPS if spot.word is PatchKind.STEPS else in_buffer)


class PatchedSchedule:
    """A schedule, linked. One that stretches has a table of its own, which follows the measured lengths."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.linked, self.found = schedule, link(schedule), schedule.found
        self.outlets, self._outlet_spots = schedule.outlets, list[PatchSite]()
        if schedule.stretch:
            self.linked = self.linked._replace(table=self.linked.table.copy())
            self._outlet_spots = [each for each in schedule.stretch.spots if each.word is PatchKind.OUTLET]
            spots = [each for each in schedule.stretch.spots if each.word is not PatchKind.OUTLET]
            self._positions = np.array([_position(self.linked, each) for each in spots], "intp")

    def patch(self, found: Found) -> bool:
        """It may be running: only what comes after the call that has measured a length depends on that."""
        numbers = self.schedule.stretch.numbers(*found) if self.schedule.stretch else None
        if numbers is None:
            return False
        if self._outlet_spots:
            shapes = [list(shape) for _, shape, _ in self.outlets]
            for spot in reversed(self._outlet_spots):
                shapes[spot.owner][spot.place] = numbers.pop()
            self.outlets = [(slot, tuple(shape), dtype) for (slot, _, dtype), shape in zip(self.outlets, shapes)]
        self.linked.table[self._positions], self.found = numbers, found
        return True


class ScheduleCache:
    def __init__(self, program: Program, threads: int, verbose: int) -> None:
        self._program, self._threads, self._verbose = program, threads, verbose
        self._current: dict[Key, PatchedSchedule] = {}
        self._revisions: dict[tuple[Key, Found], PatchedSchedule] = {}
        self._patched: dict[Schedule, PatchedSchedule] = {}
        self._found: Found = ()
        self._changing: set[int] = set()

    def __getitem__(self, key: Key) -> PatchedSchedule:
        if key not in self._current:
            self._current[key] = self._compile(key, self._found, 0)
        return self._current[key]

    def trim(self, most: int) -> bool:
        """Thin the shapes out to half of ``most``, if there are more. A longer cycle of them still finds some."""
        if has_too_many := len(self._current) > most:
            self._current = dict(list(self._current.items())[:: -2 * len(self._current) // most])
            self._forget_revisions()
        return has_too_many

    def _forget_revisions(self) -> None:
        self._revisions.clear()
        self._patched.clear()

    def stretch(self, key: Key, place: int, values: list[int]) -> bool:
        """Take in measured lengths if the schedule that is running can go on with them."""
        patched = self._current[key]
        old, end = patched.found, place + len(values)
        return end <= len(old) and patched.patch((*old[:place], *values, *old[end:]))

    def revise(self, key: Key, place: int, values: list[int]) -> None:
        """Take in measured lengths. Later ones are expected to stay, unless they have changed before."""
        old, sure = self._current[key].found, place + len(values)
        if place < len(old):
            self._changing.add(place)
        stop = min((each for each in self._changing if each >= sure), default=len(old))
        self._found = found = (*old[:place], *values, *old[sure:stop])
        patched = self._revisions.get((key, found))
        if patched is None or len(patched.found) < sure:  # It was made when some of these lengths were only a guess.
            if len(self._revisions) >= _MOST_REVISIONS_KEPT:
                self._forget_revisions()
            patched = self._revisions[key, found] = self._compile(key, found, sure)
        patched.patch(found[: len(patched.found)])
        self._current[key] = patched

    @waits_for("compiling kernels")
    def _compile(self, key: Key, found: Found, sure: int) -> PatchedSchedule:
        with Watch(self._verbose), interruptible():
            schedule = self._program.schedule(*key, self._threads, found, sure)
            patched = self._patched.get(schedule) or PatchedSchedule(schedule)
        if schedule.stretch:
            self._patched[schedule] = patched
            patched.patch(found[: len(patched.found)])
        return patched
