"""Convolutions with Theano's signatures. The op and its two gradients are each other's gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..library import Variable, tensor
from .windows import ArrayOp, Sliding, last_lengths, whole_numbers

Border = str | tuple[tuple[int, int], ...]


class _Correlation(ArrayOp):
    """Images are (batch, channels, ...), and filters (output channels, channels of one group, ...).

    ``flips`` reverses the places of the filters. ``outputs_last`` changes no value: it says that the filters are a
    view of an array (..., channels, output channels), which is then the best layout for their gradient too.
    """

    __props__ = ("strides", "dilations", "border", "groups", "flips", "outputs_last")
    arrays = 2

    def __init__(
        self,
        strides: tuple[int, ...],
        dilations: tuple[int, ...],
        border: Border,
        groups: int,
        flips: bool = False,
        outputs_last: bool = False,
    ) -> None:
        self.strides, self.dilations, self.border, self.groups = strides, dilations, border, groups
        self.flips, self.outputs_last, self.ndim = flips, outputs_last, len(strides)
        self.tap_order = (slice(None),) * 2 + (slice(None, None, -1 if flips else 1),) * self.ndim

    def sliding(self, window: Sequence[Any]) -> Sliding:
        reaches = [(size - 1) * dilation for size, dilation in zip(window, self.dilations)]
        margins = [reach if self.border == "full" else (reach + 1) // 2 for reach in reaches]
        padding = tuple(zip(margins, margins)) if isinstance(self.border, str) else self.border
        return Sliding(self.strides, self.dilations, padding)

    def check_channels(self, images: int, filters: Sequence[int]) -> None:
        if images != filters[1] * self.groups or filters[0] % self.groups:
            raise ValueError(
                f"filters of shape {tuple(filters)} in {self.groups} groups do not fit images with {images} channels"
            )

    def _relative(self, kind: type["_Correlation"], *inputs: Any) -> Variable:
        return kind(*(getattr(self, name) for name in self.__props__))(*inputs)

    def _to_images(self, result: Variable, filters: Variable, images: Variable) -> Variable:
        return self._relative(CorrelateToImages, result, filters, *last_lengths(images, self.ndim))

    def _to_filters(self, images: Variable, result: Variable, filters: Variable) -> Variable:
        return self._relative(CorrelateToFilters, images, result, *last_lengths(filters, self.ndim))

    def _contract(self, formula: str, *operands: np.ndarray) -> np.ndarray:
        """By batch, group, input and output channel; X stands for the windows, and K for the places in one."""
        formula = formula.replace("X", "xyz"[: self.ndim]).replace("K", "uvw"[: self.ndim])
        return np.einsum(formula, *operands, optimize=True)

    def _grouped(self, array: np.ndarray, axis: int) -> np.ndarray:
        shape = array.shape
        return array.reshape(*shape[:axis], self.groups, shape[axis] // self.groups, *shape[axis + 1 :])


class Correlate(_Correlation):
    def result_shape(self, shapes: Sequence[Sequence[Any]], lengths: Sequence[Any]) -> list[Any]:
        images, filters = shapes
        return [images[0], filters[0], *self.sliding(filters[2:]).counts(images[2:], filters[2:])]

    def compute(self, *inputs: Any) -> np.ndarray:
        images, filters = inputs
        self.check_channels(images.shape[1], filters.shape)
        windows = self.sliding(filters.shape[2:]).unfold(self._grouped(images, 1), filters.shape[2:])
        result = self._contract("bgiXK,goiK->bgoX", windows, self._grouped(filters[self.tap_order], 0))
        return result.reshape(len(images), len(filters), *result.shape[3:])

    def gradients(self, gradient: Variable, *arrays: Variable) -> list[Variable]:
        images, filters = arrays
        return [self._to_images(gradient, filters, images), self._to_filters(images, gradient, filters)]


class CorrelateToImages(_Correlation):
    def result_shape(self, shapes: Sequence[Sequence[Any]], lengths: Sequence[Any]) -> list[Any]:
        result, filters = shapes
        return [result[0], filters[1] * self.groups, *lengths]

    def compute(self, *inputs: Any) -> np.ndarray:
        result, filters, *lengths = inputs
        if result.shape[1] != len(filters):
            raise ValueError(f"filters of shape {filters.shape} do not fit an input with {result.shape[1]} channels")
        windows = self._contract(
            "bgoX,goiK->bgiXK", self._grouped(result, 1), self._grouped(filters[self.tap_order], 0)
        )
        images = self.sliding(filters.shape[2:]).fold(windows, lengths)
        return images.reshape(len(result), filters.shape[1] * self.groups, *lengths)

    def gradients(self, gradient: Variable, *arrays: Variable) -> list[Variable]:
        result, filters = arrays
        return [self._relative(Correlate, gradient, filters), self._to_filters(gradient, result, filters)]


class CorrelateToFilters(_Correlation):
    def result_shape(self, shapes: Sequence[Sequence[Any]], lengths: Sequence[Any]) -> list[Any]:
        images, result = shapes
        return [result[1], images[1] // self.groups, *lengths]

    def compute(self, *inputs: Any) -> np.ndarray:
        images, result, *window = inputs
        windows = self.sliding(window).unfold(self._grouped(images, 1), window)
        filters = self._contract("bgiXK,bgoX->goiK", windows, self._grouped(result, 1))
        return filters.reshape(result.shape[1], -1, *window)[self.tap_order]

    def gradients(self, gradient: Variable, *arrays: Variable) -> list[Variable]:
        images, result = arrays
        return [self._to_images(result, gradient, images), self._relative(Correlate, images, gradient)]


def _border(mode: Any, ndim: int) -> Border:
    if isinstance(mode, str):
        if mode not in ("valid", "half", "full"):
            raise ValueError(f"border_mode must be 'valid', 'half', 'full' or the padding, not {mode!r}")
        return ((0, 0),) * ndim if mode == "valid" else mode
    axes = list(mode) if isinstance(mode, (tuple, list)) else [mode] * ndim
    if len(axes) != ndim:
        raise ValueError(f"border_mode must give the padding of {ndim} axes, not {mode!r}")
    pairs = (whole_numbers("each side of border_mode", each if np.ndim(each) else [each] * 2, 2, 0) for each in axes)
    return tuple((before, after) for before, after in pairs)


def apply_convolution(
    kind: type[_Correlation], ndim: int, x: Any, filters: Any, lengths: Sequence[Any], *settings: Any
) -> Variable:
    """One of the three ops with Theano's settings. :class:`CorrelateToFilters` takes a result for ``filters``."""
    border_mode, strides, flip, dilations, groups, unshared = settings
    if unshared:
        raise NotImplementedError("unshared=True, a filter for each position, is not served")
    x, filters = tensor.as_tensor_variable(x), tensor.as_tensor_variable(filters)
    if (x.ndim, filters.ndim) != (ndim + 2,) * 2:
        raise TypeError(f"input and filters must have {ndim + 2} dimensions, not {x.ndim} and {filters.ndim}")
    op = kind(
        whole_numbers("the strides", strides, ndim, 1),
        whole_numbers("filter_dilation", dilations, ndim, 1),
        _border(border_mode, ndim),
        whole_numbers("num_groups", [groups], 1, 1)[0],
        bool(flip),
    )
    return op(x, filters, *lengths)


def conv2d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """Convolve images (batch, channels, rows, columns) with filters (outputs, channels / groups, rows, columns).

    ``border_mode`` is ``'valid'``, ``'half'``, ``'full'``, or the zeros to pad with: one number, one for each axis,
    or a pair for each. ``subsample`` is the stride. Without ``filter_flip`` it is a cross-correlation. The
    ``_shape`` arguments were hints for Theano's compiler, and are not needed.
    """
    settings = border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared
    return apply_convolution(Correlate, 2, input, filters, (), *settings)


def conv3d(
    input: Any,
    filters: Any,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1, 1),
    num_groups: int = 1,
) -> Variable:
    """:func:`conv2d` for volumes (batch, channels, depth, rows, columns)."""
    settings = border_mode, subsample, filter_flip, filter_dilation, num_groups, False
    return apply_convolution(Correlate, 3, input, filters, (), *settings)


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Any = (1, 1),
    filter_flip: bool = True,
    filter_dilation: Any = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    """The gradient of :func:`conv2d` for its images, whose rows and columns end ``output_shape``.

    The other arguments are those of that convolution, with ``input_dilation`` for its stride.
    """
    settings = border_mode, input_dilation, filter_flip, filter_dilation, num_groups, unshared
    return apply_convolution(CorrelateToImages, 2, input, filters, (output_shape[-2], output_shape[-1]), *settings)
