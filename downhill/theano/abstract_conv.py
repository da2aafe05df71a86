"""Theano's ``nnet.abstract_conv``, served by downhill's own convolution and its two gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ..symbolic.library import Variable, config, tensor
from ..symbolic.nn import convolution
from ..symbolic.nn.convolution import Correlate, CorrelateToFilters, CorrelateToImages, apply_convolution


@dataclass
class _Settings:
    """What Theano's three ops are made with. ``imshp`` and ``kshp`` were hints for its compiler."""

    convdim: int
    imshp: Any = None
    kshp: Any = None
    border_mode: Any = "valid"
    subsample: Any = None
    filter_flip: bool = True
    filter_dilation: Any = None
    num_groups: int = 1
    unshared: bool = False

    def _run(self, kind: Any, first: Any, second: Any, shape: Any = None) -> Variable:
        ndim = self.convdim
        strides, dilations = ((1,) * ndim if each is None else each for each in (self.subsample, self.filter_dilation))
        lengths = [] if shape is None else [shape[axis] for axis in range(-ndim, 0)]
        settings = self.border_mode, strides, self.filter_flip, dilations, self.num_groups, self.unshared
        return apply_convolution(kind, ndim, first, second, lengths, *settings)


class AbstractConv(_Settings):
    def __call__(self, img: Any, kern: Any) -> Variable:
        return self._run(Correlate, img, kern)


class GradInputs(_Settings):
    def __call__(self, kern: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True) -> Variable:
        return self._run(CorrelateToImages, topgrad, kern, shape)


class GradWeights(_Settings):
    def __call__(self, img: Any, topgrad: Any, shape: Any, add_assert_shape: bool = True) -> Variable:
        if self.border_mode != "valid" or self.filter_flip or self.num_groups != 1 or self.filter_dilation is not None:
            return self._run(CorrelateToFilters, img, topgrad, shape)
        # Programs write a dilated convolution so, with batch and channels swapped. As one, it keeps its rows.
        dilated = AbstractConv(self.convdim, filter_flip=False, filter_dilation=self.subsample, unshared=self.unshared)
        result = dilated(tensor.swapaxes(img, 0, 1), tensor.swapaxes(topgrad, 0, 1)).swapaxes(0, 1)
        lengths = [shape[axis] for axis in range(-self.convdim, 0)]
        return tensor.specify_shape(result[(..., *map(slice, lengths))], [None, None, *lengths])


_OPS: dict[str, Any] = {"": AbstractConv, "_gradInputs": GradInputs, "_gradWeights": GradWeights}


def _grad_wrt_inputs(
    ndim: int, output_grad: Any, filters: Any, input_shape: Any, filter_shape: Any = None, *args: Any, **kwargs: Any
) -> Variable:
    return GradInputs(ndim, input_shape, filter_shape, *args, **kwargs)(filters, output_grad, input_shape)


def _grad_wrt_weights(
    ndim: int, input: Any, output_grad: Any, filter_shape: Any, input_shape: Any = None, *args: Any, **kwargs: Any
) -> Variable:
    return GradWeights(ndim, input_shape, filter_shape, *args, **kwargs)(input, output_grad, filter_shape)


def _separable(
    ndim: int,
    input: Any,
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: Any = None,
    depthwise_filter_shape: Any = None,
    pointwise_filter_shape: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Variable:
    depthwise = replace(AbstractConv(ndim, None, None, *args, **kwargs), num_groups=num_channels)
    return AbstractConv(ndim, filter_flip=depthwise.filter_flip)(depthwise(input, depthwise_filters), pointwise_filters)


def _causal_conv1d(
    input: Any,
    filters: Any,
    filter_shape: Sequence[int],
    input_shape: Any = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
    unshared: bool = False,
) -> Variable:
    border = (0, (filter_dilation * (filter_shape[2] - 1), 0))
    op = AbstractConv(2, None, None, border, (1, subsample), filter_flip, (1, filter_dilation), num_groups, unshared)
    return op(tensor.shape_padaxis(input, 2), tensor.shape_padaxis(filters, 2))[:, :, 0]


def _bilinear_kernel_1d(ratio: Any, normalize: bool = True) -> Variable:
    ramp = (ratio - abs(tensor.arange(1 - ratio, ratio))).astype(config.floatX)
    return ramp / tensor.cast(ratio, config.floatX) if normalize else ramp


def _bilinear_kernel_2d(ratio: Any, normalize: bool = True) -> Variable:
    rows, columns = ratio if isinstance(ratio, tuple) else (ratio, ratio)
    return _bilinear_kernel_1d(rows, normalize)[:, None] * _bilinear_kernel_1d(columns, normalize)


def _bilinear_upsampling(
    input: Any,
    ratio: Any = None,
    frac_ratio: Any = None,
    batch_size: Any = None,
    num_input_channels: Any = None,
    use_1D_kernel: bool = True,
) -> Variable:
    """Element ``i`` lands at ``ratio * i + (ratio - 1) // 2``, and the edges hold their values."""
    if ratio is None or frac_ratio is not None:
        raise NotImplementedError("frac_ratio is not served; give a whole ratio")
    x = tensor.as_tensor_variable(input)
    for axis in (2, 3):
        x = x.swapaxes(axis, 3)
        before = tensor.concatenate([x[..., :1], x[..., :-1]], axis=3)
        after = tensor.concatenate([x[..., 1:], x[..., -1:]], axis=3)
        offsets = ((np.arange(ratio) - (ratio - 1) // 2) / ratio).astype((x * np.float32(1)).dtype)
        weights = np.maximum(-offsets, 0), 1 - abs(offsets), np.maximum(offsets, 0)
        parts = [each[..., None] * weight for each, weight in zip((before, x, after), weights)]
        x = tensor.add(*parts).flatten(4).swapaxes(axis, 3)
    return x


def _length_after(image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1) -> Any:
    if any(each is None for each in (image_shape, kernel_shape, border_mode, subsample, dilation)):
        return None
    op = Correlate((subsample,), (dilation,), _padding(border_mode), 1)
    return op.sliding([kernel_shape]).counts([image_shape], [kernel_shape])[0]


def _length_before(kernel_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1) -> Any:
    """None with a stride, since several lengths then give the same result."""
    gain = _length_after(0, kernel_shape, border_mode, subsample, dilation)
    return None if gain is None or top_shape is None or subsample != 1 else top_shape - gain


def _length_of_filters(image_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, dilation: Any) -> Any:
    """None with a stride or half padding, since several lengths then give the same result."""
    unfiltered = _length_after(image_shape, 1, border_mode, 1, dilation)
    if unfiltered is None or top_shape is None or subsample != 1 or border_mode == "half":
        return None
    return (top_shape - unfiltered if border_mode == "full" else unfiltered - top_shape) // dilation + 1


def _padding(border_mode: Any) -> Any:
    if border_mode in ("half", "full"):
        return border_mode
    return (np.broadcast_to(0 if border_mode == "valid" else border_mode, 2).tolist(),)


def _on_each_axis(
    length: Callable[..., Any], first: Any, second: Any, border_mode: Any, strides: Any, dilations: Any
) -> list[Any]:
    ndim = len(strides)
    borders = border_mode if isinstance(border_mode, tuple) else [border_mode] * ndim
    dilations = [1] * ndim if dilations is None else dilations
    return [length(first[i], second[i], borders[i], strides[i], dilations[i]) for i in range(-ndim, 0)]


def _output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, filter_dilation: Any = None
) -> tuple:
    lengths = _on_each_axis(_length_after, image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    return image_shape[0], kernel_shape[0], *lengths


def _gradinputs_shape(
    kernel_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
    num_groups: int = 1,
) -> tuple:
    lengths = _on_each_axis(_length_before, kernel_shape, top_shape, border_mode, subsample, filter_dilation)
    return top_shape[0], None if kernel_shape[1] is None else kernel_shape[1] * num_groups, *lengths


def _gradweights_shape(
    image_shape: Any, top_shape: Any, border_mode: Any, subsample: Any, filter_dilation: Any = None, num_groups: int = 1
) -> tuple:
    lengths = _on_each_axis(_length_of_filters, image_shape, top_shape, border_mode, subsample, filter_dilation)
    return top_shape[1], None if image_shape[1] is None else image_shape[1] // num_groups, *lengths


def _may_be_output_shape(
    image_shape: Any,
    kernel_shape: Any,
    output_shape: Any,
    border_mode: Any,
    subsample: Any,
    filter_dilation: Any = None,
) -> bool:
    """False only if some lengths are numbers, and contradict each other."""
    expected = _output_shape(image_shape, kernel_shape, border_mode, subsample, filter_dilation)
    known = [pair for pair in zip(expected, output_shape) if all(isinstance(each, Integral) for each in pair)]
    return len(image_shape) == len(kernel_shape) == len(output_shape) and all(a == b for a, b in known)


def _conv2d(
    input: Any, filters: Any, input_shape: Any = None, filter_shape: Any = None, *args: Any, **kwargs: Any
) -> Variable:
    """Here the dilation follows ``filter_flip``, where ``nnet.conv2d`` has ``image_shape``."""
    return AbstractConv(2, input_shape, filter_shape, *args, **kwargs)(input, filters)


CONVOLUTION = {
    "abstract_conv2d": _conv2d,
    "conv2d": convolution.conv2d,
    "conv2d_grad_wrt_inputs": partial(_grad_wrt_inputs, 2),
    "conv2d_transpose": convolution.conv2d_transpose,
    "conv3d": convolution.conv3d,
    "separable_conv2d": partial(_separable, 2),
}
ABSTRACT_CONV = {
    **CONVOLUTION,
    **{
        f"AbstractConv{axes}{suffix}": partial(kind, *convdim)
        for suffix, kind in _OPS.items()
        for axes, convdim in {"": (), "2d": (2,), "3d": (3,)}.items()
    },
    "bilinear_kernel_1D": _bilinear_kernel_1d,
    "bilinear_kernel_2D": _bilinear_kernel_2d,
    "bilinear_upsampling": _bilinear_upsampling,
    "causal_conv1d": _causal_conv1d,
    "check_conv_gradinputs_shape": _may_be_output_shape,
    "conv2d": _conv2d,
    "conv2d_grad_wrt_weights": partial(_grad_wrt_weights, 2),
    "conv3d_grad_wrt_inputs": partial(_grad_wrt_inputs, 3),
    "conv3d_grad_wrt_weights": partial(_grad_wrt_weights, 3),
    "get_conv_gradinputs_shape": _gradinputs_shape,
    "get_conv_gradinputs_shape_1axis": _length_before,
    "get_conv_gradweights_shape": _gradweights_shape,
    "get_conv_gradweights_shape_1axis": _length_of_filters,
    "get_conv_output_shape": _output_shape,
    "get_conv_shape_1axis": _length_after,
    "separable_conv3d": partial(_separable, 3),
}
