"""Adds downhill's convolution and pooling to PyTensor's translations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ...symbolic.backends.jax_dispatch import jax_funcify
from ...symbolic.nn.convolution import Correlate, CorrelateToFilters, CorrelateToImages
from ...symbolic.nn.pooling import Fold, Unfold


def _correlate(op: Any, images: Any, filters: Any) -> Any:
    op.check_channels(images.shape[1], filters.shape)
    sliding = op.sliding(filters.shape[2:])
    sliding.require_fit(images.shape[2:], filters.shape[2:])
    filters, padding = filters[op.tap_order], list(sliding.padding)
    is_dense_5_by_5 = (filters.shape[2:], op.strides, op.dilations) == ((5, 5), (1, 1), (1, 1))
    if is_dense_5_by_5 and filters.dtype == "float32" and jax.default_matmul_precision.value == "highest":
        # For this shape cuDNN may choose a Winograd transform that keeps three digits. A column of zeros rules it out.
        filters, padding[1] = jnp.pad(filters, [(0, 0)] * 3 + [(0, 1)]), (padding[1][0], padding[1][1] + 1)
    return jax.lax.conv_general_dilated(
        images, filters, op.strides, padding, rhs_dilation=op.dilations, feature_group_count=op.groups
    )


def _unfold(op: Any, x: Any, fill: float = 0) -> Any:
    ndim, sliding = len(op.window), op.sliding
    outer, lengths = x.shape[:-ndim], x.shape[-ndim:]
    counts = sliding.require_fit(lengths, op.window)
    padded = jnp.pad(x, [(0, 0)] * len(outer) + list(sliding.padding), constant_values=fill)
    if sliding.strides == op.window:  # Tiles are only another shape, in both directions.
        tiles = padded[(..., *(slice(count * size) for count, size in zip(counts, op.window)))]
        tiles = tiles.reshape(*outer, *(length for pair in zip(counts, op.window) for length in pair))
        return jnp.moveaxis(tiles, range(1 - 2 * ndim, 0, 2), range(-ndim, 0))
    elements = [padded[(..., *slices)] for _, slices in sliding.elements(lengths, op.window)]
    return jnp.stack(elements, -1).reshape(*outer, *counts, *op.window)


def _transposed(op: Any, linear: Callable[[Any], Any], gradient: Any, arrays: Any, lengths: Any) -> Any:
    """The result of ``op``, which is the gradient of the ``linear`` function."""
    shape = op.result_shape([each.shape for each in arrays], [int(each) for each in lengths])
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, gradient.dtype))(jnp.asarray(gradient))[0]


@jax_funcify.register(Correlate)
def _forward(op: Correlate, **_: Any) -> Callable[..., Any]:
    return lambda images, filters: _correlate(op, images, filters)


@jax_funcify.register(CorrelateToImages)
def _to_images(op: CorrelateToImages, **_: Any) -> Callable[..., Any]:
    def call(result: Any, filters: Any, *lengths: Any) -> Any:
        return _transposed(op, lambda images: _correlate(op, images, filters), result, (result, filters), lengths)

    return call


@jax_funcify.register(CorrelateToFilters)
def _to_filters(op: CorrelateToFilters, **_: Any) -> Callable[..., Any]:
    def call(images: Any, result: Any, *lengths: Any) -> Any:
        return _transposed(op, lambda filters: _correlate(op, images, filters), result, (images, result), lengths)

    return call


@jax_funcify.register(Unfold)
def _windows(op: Unfold, **_: Any) -> Callable[..., Any]:
    return lambda x: _unfold(op, x, op.fill)


@jax_funcify.register(Fold)
def _from_windows(op: Fold, **_: Any) -> Callable[..., Any]:
    return lambda windows, *lengths: _transposed(op, lambda x: _unfold(op, x), windows, [windows], lengths)
