"""The convolutions and poolings of Aesara and of pytensor-ml, restated in downhill's own ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..library import Apply, Constant, Variable, grad, tensor
from ..nn.convolution import Correlate, CorrelateToFilters, CorrelateToImages, apply_convolution
from ..nn.pooling import Fold, Unfold, pool
from ..nn.windows import Sliding, last_lengths
from ..ops import Rules, op_name

# From an op and its inputs to its results, or to None for a case that has no such form.
WindowForm = Callable[..., Variable | Sequence[Variable] | None]

FORMS = Rules[WindowForm]()
_LAYERS = "pytensor_ml.layers.conv."


def restated(op: Any, inputs: Sequence[Variable]) -> list[Variable] | None:
    results = FORMS[op_name(op)](op, *inputs)
    return None if results is None else list(results) if isinstance(results, Sequence) else [results]


def restated_result(node: Apply) -> Variable | None:
    results = restated(node.op, node.inputs)
    return results[0] if results else None


def _pulled_back(result: Variable, gradient: Variable, x: Variable) -> Variable:
    return grad(None, x, known_grads={result: gradient.astype(result.dtype)})


# Aesara.


def _abstract(kind: Any, op: Any, first: Variable, second: Variable, shape: Variable = ()) -> Variable | None:
    lengths = [] if kind is Correlate else [shape[axis] for axis in range(-op.convdim, 0)]
    settings = op.border_mode, op.subsample, op.filter_flip, op.filter_dilation, op.num_groups, False
    return None if op.unshared else apply_convolution(kind, op.convdim, first, second, lengths, *settings)


@FORMS.register("AbstractConv2d", "AbstractConv3d")
def _convolution(op: Any, images: Variable, filters: Variable) -> Variable | None:
    return _abstract(Correlate, op, images, filters)


@FORMS.register("AbstractConv2d_gradInputs", "AbstractConv3d_gradInputs")
def _to_images(op: Any, filters: Variable, result: Variable, shape: Variable) -> Variable | None:
    return _abstract(CorrelateToImages, op, result, filters, shape)


@FORMS.register("AbstractConv2d_gradWeights", "AbstractConv3d_gradWeights")
def _to_filters(op: Any, images: Variable, result: Variable, shape: Variable) -> Variable | None:
    return _abstract(CorrelateToFilters, op, images, result, shape)


@FORMS.register("ConvOp")
def _older_convolution(op: Any, images: Variable, filters: Variable) -> Variable | None:
    if (op.imshp_logical, op.kshp_logical) != (op.imshp, op.kshp):
        return None
    return apply_convolution(Correlate, 2, images, filters, (), op.out_mode, (op.dx, op.dy), True, (1, 1), 1, False)


@FORMS.register("Pool")
def _pooling(op: Any, x: Variable, *settings: Variable) -> Variable | None:
    if not all(isinstance(each, Constant) for each in settings):
        return None
    window, strides, margins = (tuple(each.data) for each in settings)
    return pool(op.ndim, x, window, op.ignore_border, strides, margins, op.mode).astype(x.dtype)


@FORMS.register("AveragePoolGrad")
def _pooling_gradient(op: Any, x: Variable, gradient: Variable, *settings: Variable) -> Variable | None:
    pooled = _pooling(op, x, *settings)
    return None if pooled is None else _pulled_back(pooled, gradient, x)


@FORMS.register("MaxPoolGrad")
def _peak_gradient(op: Any, x: Variable, peaks: Variable, gradient: Variable, *settings: Variable) -> Variable | None:
    return _pooling_gradient(op, x, gradient, *settings)


@FORMS.register("DownsampleFactorMaxGradGrad")
def _at_peaks(op: Any, x: Variable, peaks: Variable, values: Variable, *settings: Variable) -> Variable | None:
    anything = tensor.zeros_like(peaks)
    linear = _pooling_gradient(op, x, anything, *settings)
    return None if linear is None else _pulled_back(linear, values, anything)


# pytensor-ml, whose images have their channels last and whose filters are (places, inputs, outputs).


def _sliding(op: Any) -> Sliding:
    return Sliding(tuple(op.stride), tuple(op.dilation), ((0, 0),) * len(op.stride))


def _channels_first(x: Variable) -> Variable:
    return tensor.moveaxis(x, -1, 1)


def _channels_last(x: Variable) -> Variable:
    return tensor.moveaxis(x, 1, -1)


def _layer(kind: Any, op: Any, *inputs: Variable) -> Variable:
    return kind(tuple(op.stride), tuple(op.dilation), _sliding(op).padding, 1, outputs_last=True)(*inputs)


def _our_filters(filters: Variable) -> Variable:
    return tensor.moveaxis(filters, (-1, -2), (0, 1))


@FORMS.register(_LAYERS + "ConvLayer")
def _convolution_layer(op: Any, images: Variable, filters: Variable, *bias: Variable) -> Variable:
    result = _channels_last(_layer(Correlate, op, _channels_first(images), _our_filters(filters)))
    return result + bias[0] if bias else result


@FORMS.register(_LAYERS + "ConvLayerGrad")
def _convolution_layer_gradients(op: Any, images: Variable, filters: Variable, result: Variable) -> list[Variable]:
    images, result, ndim = _channels_first(images), _channels_first(result), len(op.stride)
    to_images = _layer(CorrelateToImages, op, result, _our_filters(filters), *last_lengths(images, ndim))
    to_filters = _layer(CorrelateToFilters, op, images, result, *op.kernel_size)
    gradients = _channels_last(to_images), tensor.moveaxis(to_filters, (0, 1), (-1, -2))
    return [each for each, is_wanted in zip(gradients, (op.compute_dX, op.compute_dW)) if is_wanted]


def _windows(op: Any, images: Variable) -> tuple[Variable, tuple[int, ...]]:
    """The windows, with the channels first, and the axes within one."""
    windows = Unfold(_sliding(op), tuple(op.kernel_size))(_channels_first(images))
    return windows, tuple(range(images.ndim, windows.ndim))


@FORMS.register(_LAYERS + "Im2Col")
def _patches(op: Any, images: Variable) -> Variable:
    return _channels_last(_windows(op, images)[0])


@FORMS.register(_LAYERS + "Col2Im")
def _from_patches(op: Any, patches: Variable, *lengths: Variable) -> Variable:
    return _channels_last(Fold(_sliding(op), tuple(op.kernel_size))(_channels_first(patches), *lengths))


@FORMS.register(_LAYERS + "PoolLayer")
def _pooling_layer(op: Any, images: Variable) -> Variable:
    windows, inside = _windows(op, images)
    if op.reduction == "max":
        return _channels_last(windows.max(inside))
    return _channels_last(windows.sum(inside) / np.array(math.prod(op.kernel_size), images.dtype))


@FORMS.register(_LAYERS + "PoolLayerGrad")
def _pooling_layer_gradient(op: Any, images: Variable, gradient: Variable) -> Variable:
    """Of elements that tie for a maximum, only the first gets its gradient."""
    if op.reduction != "max":
        return _pulled_back(_pooling_layer(op, images), gradient, images)
    (windows, inside), zero = _windows(op, images), np.zeros((), images.dtype)
    countdown = np.arange(math.prod(op.kernel_size), 0, -1, dtype=images.dtype).reshape(op.kernel_size)
    first = tensor.switch(tensor.eq(windows, windows.max(inside, keepdims=True)), countdown, zero).max(inside)
    gradient, first = (tensor.expand_dims(each, inside) for each in (_channels_first(gradient), first))
    shares = _channels_last(tensor.switch(tensor.eq(first, countdown), gradient, zero))
    return _from_patches(op, shares, *images.shape[1:-1])
