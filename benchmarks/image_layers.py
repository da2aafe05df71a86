"""Convolution and pooling for each contender, in one to three dimensions, with the channels first."""

import math

EPSILON = 2**-16


def per_channel(vector, x):
    return vector[(slice(None), *[None] * (x.ndim - 2))]


def biased(x, bias):
    return x if bias is None else x + per_channel(bias, x)


def batch_norm(x, gain, bias):
    axes = (0, *range(2, x.ndim))
    x = x - per_channel(x.mean(axes), x)
    return biased(x * per_channel(gain / ((x**2).mean(axes) + EPSILON) ** 0.5, x), bias)


def of_downhill():
    from downhill import symbolic

    def conv(x, filters, bias, stride=1, padding=0, dilation=1, groups=1):
        if x.ndim == 3:  # A sequence is an image with one row.
            settings = (1, stride), (0, padding), (1, dilation), groups
            return biased(convolved(x[:, :, None], filters[:, :, None], *settings)[:, :, 0], bias)
        strides, dilations = ((each,) * (x.ndim - 2) for each in (stride, dilation))
        return biased(convolved(x, filters, strides, padding, dilations, groups), bias)

    def convolved(x, filters, strides, padding, dilations, groups):
        return (symbolic.conv2d if x.ndim == 4 else symbolic.conv3d)(
            x, filters, None, None, padding, strides, False, filter_dilation=dilations, num_groups=groups
        )

    def conv_transpose(x, filters, bias, stride, padding):
        shape = [(x.shape[axis] - 1) * stride + filters.shape[axis] - 2 * padding for axis in (2, 3)]
        return biased(symbolic.conv2d_transpose(x, filters, shape, None, padding, (stride, stride), False), bias)

    def pool(x, size=2, stride=None, padding=0, is_mean=False):
        mode, settings = "average_inc_pad" if is_mean else "max", (size, stride or size, padding)
        axes = [(1, 1, 0), settings] if x.ndim == 3 else [settings] * (x.ndim - 2)
        sizes, strides, paddings = zip(*axes)
        return (symbolic.pool_3d if x.ndim == 5 else symbolic.pool_2d)(x, sizes, True, strides, paddings, mode)

    return {"batch_norm": batch_norm, "conv": conv, "conv_transpose": conv_transpose, "pool": pool}


def of_jax():
    from jax import lax

    def conv(x, filters, bias, stride=1, padding=0, dilation=1, groups=1):
        strides, paddings, dilations = ([each] * (x.ndim - 2) for each in (stride, (padding, padding), dilation))
        x = lax.conv_general_dilated(x, filters, strides, paddings, None, dilations, feature_group_count=groups)
        return biased(x, bias)

    def conv_transpose(x, filters, bias, stride, padding):
        paddings = [(size - 1 - padding,) * 2 for size in filters.shape[2:]]
        x = lax.conv_general_dilated(x, filters.swapaxes(0, 1)[..., ::-1, ::-1], (1, 1), paddings, (stride, stride))
        return biased(x, bias)

    def pool(x, size=2, stride=None, padding=0, is_mean=False):
        ndim = x.ndim - 2
        window = (1, 1, *[size] * ndim), (1, 1, *[stride or size] * ndim), [(0, 0)] * 2 + [(padding, padding)] * ndim
        if is_mean:
            return lax.reduce_window(x, 0.0, lax.add, *window) / size**ndim
        return lax.reduce_window(x, -math.inf, lax.max, *window)

    return {"batch_norm": batch_norm, "conv": conv, "conv_transpose": conv_transpose, "pool": pool}


def of_torch():
    import torch
    from torch.nn import functional

    def conv(x, filters, bias, stride=1, padding=0, dilation=1, groups=1):
        return getattr(torch, f"conv{x.ndim - 2}d")(x, filters, bias, stride, padding, dilation, groups)

    def pool(x, size=2, stride=None, padding=0, is_mean=False):
        return getattr(functional, f"{'avg' if is_mean else 'max'}_pool{x.ndim - 2}d")(x, size, stride, padding)

    return {
        "batch_norm": lambda x, gain, bias: functional.batch_norm(x, None, None, gain, bias, True, eps=EPSILON),
        "conv": conv,
        "conv_transpose": torch.conv_transpose2d,
        "pool": pool,
    }
