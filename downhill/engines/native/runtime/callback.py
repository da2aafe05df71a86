"""Callbacks: answers the calls that kernels make back to Python."""

import ctypes
import itertools
import struct
import weakref
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ....compiler.ir.callback import Site
from ..codegen.layout import WORD

# All memory as one buffer, through which an address becomes an array five times faster than through ctypes.
_MEMORY = memoryview((ctypes.c_char * 2**62).from_address(WORD))
_ONE_WORD = struct.Struct("q")


def _view(address: int, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    return np.ndarray(shape, dtype, _MEMORY, address - WORD) if address else np.empty(shape, dtype)


class _Answer:
    """One site as one workspace runs it, since an op's thunk has storage."""

    def __init__(self, site: Site) -> None:
        self.site, self.function = site, site.new_function and site.new_function()
        arrays = [*site.arrays, *(each or ("int64", 0) for each in site.results)]
        ends = list(itertools.accumulate((1 + ndim for _, ndim in arrays), initial=1))
        # Where each array has its address and its shape in the request.
        places = [
            (start, slice(start + 1, end), np.dtype(dtype)) for start, end, (dtype, _) in zip(ends, ends[1:], arrays)
        ]
        remaining = iter(places)
        self.arguments = [(make, list(itertools.islice(remaining, count))) for count, make in site.arguments]
        self.results = list(remaining)
        self.measured = [self.results[place][1].start + axis for place, axis in site.measured]
        self.unpack = struct.Struct(f"{ends[-1]}q").unpack_from
        self.seconds = 0.0


class Callbacks:
    """After a call has stopped an update, there is an error to take, or there are lengths that were ``found``."""

    def __init__(
        self, cells: Sequence[list[Any]], stretch: "weakref.WeakMethod[Callable[[int, list[int]], bool]]"
    ) -> None:
        self._stretch = stretch  # Says whether the update can go on with other lengths.
        self._answers: dict[int, _Answer] = {}
        self._objects: dict[Hashable, Any] = {"shared": cells}
        # What measured ops gave in an attempt at this update. They get no second chance to give another length.
        self._attempted: dict[int, Sequence[Any]] = {}
        self._is_retrying = self.may_hand_over = False
        self._error: BaseException | None = None
        self.found: tuple[int, list[int]] | None = None  # The place of the first among all measured, and the values.
        self.handed: dict[int, Any] = {}
        next(server := self._serve())
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_int64)(server.send)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def learn(self, sites: Iterable[Site]) -> None:
        for site in sites:
            if id(site) not in self._answers:
                self._answers[id(site)] = _Answer(site)
                self.may_hand_over |= site.target is not None

    def forget(self) -> None:
        """Let go of all sites, and of what their calls have left."""
        self._answers, self._objects = {}, {"shared": self._objects["shared"]}

    def begin(self, is_retrying: bool) -> None:
        if is_retrying and self.found:  # What lies beyond the call that stopped is left from an earlier update.
            self._attempted = {place: each for place, each in self._attempted.items() if place <= self.found[0]}
        self._is_retrying, self.found, self.handed = is_retrying, None, {}

    def take_error(self) -> Any:
        """Only a second Ctrl-C, in the moment in which the first is being noted, leaves none."""
        error, self._error = self._error, None
        return error or KeyboardInterrupt()

    def seconds(self) -> dict[str, float]:
        """The time that each op has taken."""
        spent: dict[str, float] = {}
        for answer in self._answers.values():
            if answer.function and answer.seconds:
                spent[answer.site.title] = spent.get(answer.site.title, 0) + answer.seconds
        return spent

    def _serve(self) -> Generator[None, int, None]:
        """A generator waits inside its ``try``. A function would not yet be there when Ctrl-C is raised on entry."""
        while True:
            try:
                while True:
                    request = (yield) - WORD
                    started, answer = perf_counter(), self._answers[_ONE_WORD.unpack_from(_MEMORY, request)[0]]
                    if self._answer(answer, answer.unpack(_MEMORY, request)):
                        _ONE_WORD.pack_into(_MEMORY, request, 0)
                    answer.seconds += perf_counter() - started
            except GeneratorExit:
                return
            except BaseException as error:
                self._error = error

    def _answer(self, answer: _Answer, words: tuple[int, ...]) -> bool:
        site, objects = answer.site, self._objects
        values = [
            make(objects, *[_view(words[start], words[shape], dtype) for start, shape, dtype in places])
            for make, places in answer.arguments
        ]
        if site.target is not None:
            (self.handed[site.target],) = values
            return True
        if not answer.function:
            return self._goes_on_with(site, values[0])
        if site.first_measure is None:
            results = answer.function(values)
        else:
            if not (self._is_retrying and site.first_measure in self._attempted):
                self._attempted[site.first_measure] = answer.function(values)
            results = self._attempted[site.first_measure]
            if (found := _with_lengths_of(results, answer, words)) != words:
                words = found
                if not self._goes_on_with(site, [words[each] for each in answer.measured]):
                    return False
        for place, (result, (start, shape, dtype)) in enumerate(zip(results, answer.results)):
            if site.results[place] is None:
                objects[id(site) + place], result = result, id(site) + place
            elif getattr(result, "shape", None) != words[shape] or result is None:
                _require_shape(site, result, words[shape])
            if words[start]:
                _view(words[start], words[shape], dtype)[...] = result
        return True

    def _goes_on_with(self, site: Site, lengths: list[int]) -> bool:
        place, stretch = site.first_measure or 0, self._stretch()
        self.found = None if stretch and stretch(place, lengths) else (place, lengths)
        return self.found is None


def _with_lengths_of(results: Sequence[Any], answer: _Answer, words: tuple[int, ...]) -> tuple[int, ...]:
    found = list(words)
    for position, (place, axis) in zip(answer.measured, answer.site.measured):
        expected = words[answer.results[place][1]]
        if len(shape := np.shape(results[place])) != len(expected):
            _require_shape(answer.site, results[place], (None,) * len(expected))
        found[position] = shape[axis]
    return tuple(found)


def _require_shape(site: Site, result: Any, shape: Sequence[int | None]) -> None:
    if result is None:
        raise ValueError(f"the op {site.title} left one of its outputs without a value")
    if np.shape(result) != shape:
        raise ValueError(
            f"the op {site.title} gave a result of the shape {np.shape(result)}, where its type and its "
            f"infer_shape promise {shape}"
        )
