"""Sliding windows (im2col) over the last axes of an array, which convolution and pooling are made of."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from ..library import IS_AESARA, Apply, Variable, module, tensor

Op: Any = module("graph.op").Op
# PyTensor's own ``function`` calls these ops' NumPy forms, which work on whole arrays and lose nothing by that.
warnings.filterwarnings("ignore", r"Numba will use object mode to run (Correlate(ToImages|ToFilters)?|Unfold|Fold)\{")


@dataclass(frozen=True)
class Sliding:
    """For each axis: the step of the window, the step between its elements, and the padding on both sides."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    def counts(self, lengths: Sequence[Any], window: Sequence[Any]) -> list[Any]:
        """How many windows fit along each axis; numbers or expressions."""
        return [
            (length + before + after - (size - 1) * dilation - 1) // stride + 1
            for length, size, stride, dilation, (before, after) in zip(
                lengths, window, self.strides, self.dilations, self.padding
            )
        ]

    def require_fit(self, lengths: Sequence[int], window: Sequence[int]) -> list[int]:
        counts = self.counts(lengths, window)
        if min(counts) < 1:
            raise ValueError(f"a window of shape {tuple(window)} does not fit images of shape {tuple(lengths)}")
        return counts

    def elements(self, lengths: Sequence[int], window: Sequence[int]) -> Iterator[tuple[tuple, tuple]]:
        """For each place in the window, that place and the slices of the padded array which it visits."""
        counts = self.require_fit(lengths, window)
        for place in itertools.product(*map(range, window)):
            yield (
                place,
                tuple(
                    slice(offset * dilation, offset * dilation + (count - 1) * stride + 1, stride)
                    for offset, count, stride, dilation in zip(place, counts, self.strides, self.dilations)
                ),
            )

    def unfold(self, x: np.ndarray, window: Sequence[int], fill: float = 0) -> np.ndarray:
        """A view with an axis for the windows along each of the last axes, and then their own axes."""
        ndim = len(window)
        self.require_fit(x.shape[-ndim:], window)
        padded = np.pad(x, [(0, 0)] * (x.ndim - ndim) + list(self.padding), constant_values=fill)
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, self.dilations)]
        views: Any = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(-ndim, 0)))
        return views[(..., *(slice(None, None, step) for step in (*self.strides, *self.dilations)))]

    def fold(self, windows: np.ndarray, lengths: Sequence[int]) -> np.ndarray:
        """Add each window to the place that it came from."""
        ndim = len(lengths)
        window, counts = windows.shape[-ndim:], windows.shape[-2 * ndim : -ndim]
        if list(counts) != self.counts(lengths, window):
            raise ValueError(f"images of shape {tuple(lengths)} do not have {counts} windows of shape {window}")
        padded_lengths = [length + sum(sides) for length, sides in zip(lengths, self.padding)]
        padded: Any = np.zeros((*windows.shape[: -2 * ndim], *padded_lengths), windows.dtype)
        for place, slices in self.elements(lengths, window):
            padded[(..., *slices)] += windows[(..., *place)]
        return padded[(..., *(slice(before, before + length) for length, (before, _) in zip(lengths, self.padding)))]


class ArrayOp(Op):
    """An op with one result, for both libraries. Inputs after the first ``arrays`` are lengths."""

    arrays = 1

    def result_shape(self, shapes: Sequence[Sequence[Any]], lengths: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def compute(self, *inputs: Any) -> np.ndarray:
        raise NotImplementedError

    def gradients(self, gradient: Variable, *arrays: Variable) -> list[Variable]:
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        arrays = [tensor.as_tensor_variable(each) for each in inputs[: self.arrays]]
        dtype = module("scalar").upcast(*(each.dtype for each in arrays))
        lengths = [_as_length(each) for each in inputs[self.arrays :]]
        known = [[np.nan if length is None else length for length in each.type.shape] for each in arrays]
        shape = self.result_shape(known, [getattr(each, "data", np.nan) for each in lengths])
        result = tensor.TensorType(dtype, [int(length) if length >= 1 else None for length in shape])()
        return module("graph.basic").Apply(self, [*(each.astype(dtype) for each in arrays), *lengths], [result])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Sequence[list[Any]]) -> None:
        result = self.compute(*inputs[: self.arrays], *map(int, inputs[self.arrays :]))
        outputs[0][0] = np.array(result, node.outputs[0].dtype, order="C")

    def infer_shape(self, *arguments: Any) -> list[list[Variable]]:
        *_, node, shapes = arguments  # Aesara passes the graph first.
        return [self.result_shape(shapes[: self.arrays], node.inputs[self.arrays :])]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[place < self.arrays] for place in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Variable], outputs: Any, gradients: Sequence[Variable]) -> list[Variable]:
        disconnected = [module("gradient").DisconnectedType()() for _ in inputs[self.arrays :]]
        arrays = inputs[: self.arrays]
        return [*map(_with_ones_of, arrays, self.gradients(gradients[0], *arrays)), *disconnected]

    L_op = pullback


def _as_length(length: Any) -> Variable:
    """A number stays a constant, from which the static shape of the result follows."""
    return tensor.as_tensor_variable(np.int64(length) if isinstance(length, Integral) else length).astype("int64")


def _with_ones_of(x: Variable, gradient: Variable) -> Variable:
    """Aesara drops an axis that was added to ``x`` only if its gradient is known to have length one there too."""
    pairs = enumerate(zip(x.type.shape, gradient.type.shape))
    unknown = [axis for axis, (length, found) in pairs if length == 1 and found is None]
    return module("tensor.shape").specify_broadcastable(gradient, *unknown) if IS_AESARA and unknown else gradient


def last_lengths(x: Variable, count: int) -> list[Any]:
    return [x.type.shape[axis] or x.shape[axis] for axis in range(x.ndim - count, x.ndim)]


def whole_numbers(name: str, values: Any, count: int, least: int) -> tuple[int, ...]:
    numbers = np.asarray(values)
    if numbers.shape != (count,) or numbers.dtype.kind not in "iu" or (numbers < least).any():
        raise ValueError(f"{name} must be {count} whole numbers that are at least {least}, not {values!r}")
    return tuple(numbers.tolist())
