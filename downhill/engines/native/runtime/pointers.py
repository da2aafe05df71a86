"""Pointer tables: native code takes the addresses of a list of arrays, and writes each where it will read it."""

import ctypes
import struct
from collections.abc import Callable, Iterable

import numpy as np

from ..codegen import layout
from . import jit

Words = ctypes.Array[ctypes.c_int64]
# Takes a list of arrays in C order, and says whether any overlaps one of the spans.
Pointers = Callable[[list[np.ndarray]], bool]

_METH_O = 8  # A built-in function of one argument.
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _PyMethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_DEFINITION = _PyMethodDef(b"point_at", None, _METH_O, None)


def new_words(count: int) -> Words:
    return (ctypes.c_int64 * count)()


def addresses_in(words: Words, places: Iterable[int]) -> list[int]:
    start = ctypes.addressof(words)
    return [start + layout.WORD * place for place in places]


def pointers(targets: list[int], spans: Words | None = None) -> Pointers:
    """For the words at the addresses ``targets``. They and the ``spans`` must last as long as it is used.

    It is a built-in function with the table as its ``self``, since a call through ctypes takes five times as long.
    """
    table = [0 if spans is None else ctypes.addressof(spans), len(targets), *targets]
    _DEFINITION.code = jit.pointer_code()
    return _new_builtin(ctypes.addressof(_DEFINITION), struct.pack(f"{len(table)}q", *table), None)
