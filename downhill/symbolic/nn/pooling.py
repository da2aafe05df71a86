"""Pooling with Theano's signatures: the windows as an array, and the library's own reductions over them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..library import Variable, is_float, tensor
from .windows import ArrayOp, Sliding, last_lengths, whole_numbers

MODES = ("max", "sum", "average_inc_pad", "average_exc_pad")


class Unfold(ArrayOp):
    """The windows over the last axes, with ``fill`` where they reach outside."""

    __props__ = ("sliding", "window", "fill")

    def __init__(self, sliding: Sliding, window: tuple[int, ...], fill: float = 0) -> None:
        self.sliding, self.window, self.fill = sliding, window, fill

    def result_shape(self, shapes: Sequence[Sequence[Any]], lengths: Sequence[Any]) -> list[Any]:
        (shape,), ndim = shapes, len(self.window)
        return [*shape[:-ndim], *self.sliding.counts(shape[-ndim:], self.window), *self.window]

    def compute(self, *inputs: Any) -> np.ndarray:
        return self.sliding.unfold(inputs[0], self.window, self.fill)

    def gradients(self, gradient: Variable, *arrays: Variable) -> list[Variable]:
        return [Fold(self.sliding, self.window)(gradient, *last_lengths(arrays[0], len(self.window)))]


class Fold(ArrayOp):
    """The gradient of :class:`Unfold`."""

    __props__ = ("sliding", "window")

    def __init__(self, sliding: Sliding, window: tuple[int, ...]) -> None:
        self.sliding, self.window = sliding, window

    def result_shape(self, shapes: Sequence[Sequence[Any]], lengths: Sequence[Any]) -> list[Any]:
        return [*shapes[0][: -2 * len(lengths)], *lengths]

    def compute(self, *inputs: Any) -> np.ndarray:
        return self.sliding.fold(inputs[0], inputs[1:])

    def gradients(self, gradient: Variable, *arrays: Variable) -> list[Variable]:
        return [Unfold(self.sliding, self.window)(gradient)]


def pooling_windows(ndim: int, ws: Any, ignore_border: Any, stride: Any, pad: Any) -> tuple[Sliding, tuple[int, ...]]:
    window = whole_numbers("ws", ws, ndim, 1)
    strides = window if stride is None else whole_numbers("stride", stride, ndim, 1)
    margins = whole_numbers("pad", pad, ndim, 0)
    if any(margins) and not (ignore_border and all(np.less(margins, window))):
        raise ValueError(f"pad={margins} needs ignore_border=True, and must be less than ws={window}")
    # A last window counts if it starts inside and holds something that the one before it lacks.
    overhangs = [0 if ignore_border else min(size, step) - 1 for size, step in zip(window, strides)]
    return Sliding(strides, (1,) * ndim, tuple((side, side + more) for side, more in zip(margins, overhangs))), window


def pool(ndim: int, x: Any, ws: Any, ignore_border: Any, stride: Any, pad: Any, mode: str) -> Variable:
    x = tensor.as_tensor_variable(x)
    sliding, window = pooling_windows(ndim, ws, ignore_border, stride, pad)
    if mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}, not {mode!r}")
    if x.ndim < ndim:
        raise TypeError(f"input must have at least {ndim} dimensions, not {x.ndim}")
    inside = tuple(range(x.ndim, x.ndim + ndim))
    if mode == "max":
        return Unfold(sliding, window, -math.inf if is_float(x) else np.iinfo(x.dtype).min)(x).max(axis=inside)
    sums = Unfold(sliding, window)(x).sum(axis=inside)
    if mode == "sum":
        return sums
    if all(after == (before if mode == "average_inc_pad" else 0) for before, after in sliding.padding):
        return sums / tensor.cast(math.prod(window), sums.dtype)
    ones = tensor.ones(last_lengths(x, ndim), sums.dtype)
    return sums / Unfold(sliding, window)(ones).sum(axis=tuple(range(ndim, 2 * ndim)))


def pool_2d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """Reduce windows of shape ``ws`` over the last two axes; by default they do not overlap.

    ``mode`` is ``'max'``, ``'sum'``, ``'average_inc_pad'`` or ``'average_exc_pad'``. Unless ``ignore_border``, a
    last window may be cut short. Elements that tie for a maximum each get its gradient. ``ds``, ``st`` and
    ``padding`` are older names of ``ws``, ``stride`` and ``pad``.
    """
    return pool(2, input, ws if ds is None else ds, ignore_border, st or stride, padding or pad, mode)


def pool_3d(
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = (0, 0, 0),
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Variable:
    """:func:`pool_2d` over the last three axes."""
    return pool(3, input, ws if ds is None else ds, ignore_border, st or stride, padding or pad, mode)
