"""Theano's older convolutions, and its pooling."""

from dataclasses import dataclass
from typing import Any

from ..symbolic.library import Variable, grad, tensor
from ..symbolic.nn import convolution, pooling


def _older_conv2d(
    input: Any,
    filters: Any,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **hints: Any,
) -> Variable:
    """``hints`` such as ``unroll_batch`` tuned Theano's C code. Any other name is one of ``nnet.conv2d``."""
    others = {name: value for name, value in hints.items() if not name.startswith(("unroll_", "verbose", "openmp"))}
    return convolution.conv2d(input, filters, border_mode=border_mode, subsample=subsample, **others)


def _signal_conv2d(input: Any, filters: Any, *args: Any, **kwargs: Any) -> Variable:
    """Each image with each filter. Either may be one matrix, and the result then lacks that axis."""
    arrays = [tensor.as_tensor_variable(each) for each in (input, filters)]
    if not {each.ndim for each in arrays} <= {2, 3}:
        raise TypeError("signal.conv.conv2d takes matrices or stacks of them; nnet.conv2d takes images with channels")
    images, bank = (tensor.shape_padleft(each, 3 - each.ndim)[:, None] for each in arrays)
    return _older_conv2d(images, bank, *args, **kwargs)[tuple(slice(None) if each.ndim == 3 else 0 for each in arrays)]


def _conv3d2d(
    signals: Any, filters: Any, signals_shape: Any = None, filters_shape: Any = None, border_mode: Any = "valid"
) -> Variable:
    """``conv3d`` with time before the channels, and a mode for each axis."""
    modes = {border_mode} if isinstance(border_mode, str) else set(border_mode)
    if len(modes) > 1:
        raise NotImplementedError("conv3d2d.conv3d is served with one mode for all axes; nnet.conv3d takes any padding")
    volumes, bank = (tensor.swapaxes(each, 1, 2) for each in (signals, filters))
    return convolution.conv3d(volumes, bank, border_mode=modes.pop()).swapaxes(1, 2)


def _max_pool_2d_same_size(input: Any, patch_size: Any) -> Variable:
    """The maximum of each patch in its place, and zeros elsewhere."""
    x = tensor.as_tensor_variable(input)
    maxima = pooling.pool_2d(x, patch_size, ignore_border=True)
    return grad(None, x, known_grads={maxima: maxima})


@dataclass
class Pool:
    """Theano's op, which takes the window when it is called."""

    ignore_border: bool = False
    mode: str = "max"
    ndim: int = 2
    openmp: Any = None

    def __call__(self, x: Any, ws: Any, stride: Any = None, pad: Any = None) -> Variable:
        if self.ndim not in (2, 3):
            raise NotImplementedError(f"Pool is served for two or three axes, not {self.ndim}")
        pool = pooling.pool_2d if self.ndim == 2 else pooling.pool_3d
        return pool(x, ws, self.ignore_border, stride, pad or (0,) * self.ndim, self.mode)

    @staticmethod
    def out_shape(
        imgshape: Any, ws: Any, ignore_border: bool = False, stride: Any = None, pad: Any = None, ndim: int = 2
    ) -> list[Any]:
        sliding, window = pooling.pooling_windows(ndim, ws, ignore_border, stride, pad or (0,) * ndim)
        lengths = list(imgshape)
        return [*lengths[:-ndim], *sliding.counts(lengths[-ndim:], window)]


CONV3D2D = {"conv3d": _conv3d2d}
OLDER_CONVOLUTION = {"conv2d": _older_conv2d}
SIGNAL_CONVOLUTION = {"conv2d": _signal_conv2d}
POOLING = {
    "max_pool_2d": pooling.pool_2d,
    "max_pool_2d_same_size": _max_pool_2d_same_size,
    "Pool": Pool,
    "pool_2d": pooling.pool_2d,
    "pool_3d": pooling.pool_3d,
}
