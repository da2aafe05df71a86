"""Threefry-2x32 with 20 rounds, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).

It takes a key and a counter, of two 32-bit words each, to two random words. Each word is one elementwise op.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..graph.traversal import rebuild
from ..library import Variable, module, tensor

_scalar: Any = module("scalar")

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _rotated_by_shifts(word: Any, bits: int) -> Any:
    return (word << np.uint32(bits)) | (word >> np.uint32(32 - bits))


def rounds(words: Sequence[Any], rotated: Callable[[Any, int], Any] = _rotated_by_shifts) -> tuple[Any, Any]:
    """Of the key's words and then the counter's, which may be of any kind whose sums wrap around."""
    keys = words[0], words[1], words[0] ^ words[1] ^ np.uint32(_PARITY)
    first, second = words[2] + keys[0], words[3] + keys[1]
    for stage in range(1, 6):
        for bits in _ROTATIONS[(stage - 1) % 2]:
            first = first + second
            second = rotated(second, bits) ^ first
        first, second = first + keys[stage % 3], second + (keys[(stage + 1) % 3] + np.uint32(stage))
    return first, second


def block_of_arrays(*words: Any) -> tuple[Any, Any]:
    with np.errstate(over="ignore"):
        return rounds([np.asarray(each, "uint32") for each in words])


class _Word(_scalar.ScalarOp):
    nin = 4
    place: int

    def output_types(self, types: Any) -> list[Any]:
        return [_scalar.uint32]

    def impl(self, *words: Any) -> Any:
        return block_of_arrays(*words)[self.place]


class ThreefryFirst(_Word):
    place = 0


class ThreefrySecond(_Word):
    place = 1


_OPS = [type(tensor.exp)(kind()) for kind in (ThreefryFirst, ThreefrySecond)]


def threefry(key: Sequence[Variable], counter: Sequence[Variable]) -> tuple[Variable, Variable]:
    first, second = (op(*key, *counter) for op in _OPS)
    return first, second


class ThreefryBlock(_scalar.Composite):
    name = "threefry"  # Aesara would write out the formula, which doubles with each round.


@functools.cache
def _composite() -> Any:
    def rotated(word: Variable, bits: int) -> Variable:  # The libraries have no shifts.
        return (word * np.uint32(2**bits)) | (word // np.uint32(2 ** (32 - bits)))

    words = [_scalar.uint32() for _ in range(4)]
    block = ThreefryBlock(words, list(rounds(words, rotated)))
    return type(tensor.exp)(block, nfunc_spec=(f"{__name__}.block_of_arrays", 4, 2))


def spelled_out(outputs: Sequence[Variable]) -> list[Variable]:
    """For the library's back ends: each block as one fused op of its own, which its rewrites pass over."""

    def visit(variable: Variable) -> Variable:
        op = getattr(variable.owner.op, "scalar_op", None)
        return _composite()(*variable.owner.inputs)[op.place] if isinstance(op, _Word) else variable

    return rebuild(outputs, {}, visit)
