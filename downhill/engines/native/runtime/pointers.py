"""Pointer tables: native code takes the addresses of a list of arrays, and writes each where it will read it."""

import ctypes
import functools
from collections.abc import Callable, Iterable

import numpy as np

from . import jit, layout

Words = ctypes.Array[ctypes.c_int64]
# Takes a list of arrays in C order, and says whether any overlaps one of the spans.
Pointers = Callable[[list[np.ndarray]], int]


def new_words(count: int) -> Words:
    return (ctypes.c_int64 * count)()


def addresses_in(words: Words, places: Iterable[int]) -> list[int]:
    start = ctypes.addressof(words)
    return [start + layout.WORD * place for place in places]


def pointers(targets: list[int], spans: Words | None = None) -> Pointers:
    """For the words at the addresses ``targets``. They and the ``spans`` must last as long as it is used."""
    table = new_words(layout.POINTER_HEADER + len(targets) + 1)
    table[layout.POINTER_SPANS] = 0 if spans is None else ctypes.addressof(spans)
    table[layout.POINTER_HEADER : -1] = targets
    return functools.partial(jit.pointer_function(), table)
