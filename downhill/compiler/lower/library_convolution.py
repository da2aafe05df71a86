"""The libraries' own convolutions and poolings, which reach the same kernels as downhill's."""

import operator
from typing import Any

import numpy as np

from ...symbolic.library import Apply, Variable, tensor
from ...symbolic.nn.windows import Sliding
from ...symbolic.rewrite.convolution import FORMS, restated
from ..errors import ShapeMismatch, Unsupported
from ..ir.sizes import Size
from .indexing.selection import read
from .lowering import Array, Lowered, Lowering, rule
from .windows import contract, in_memory, padded, places, window_counts, windows_of


def _stand_in(variable: Variable, value: Array) -> Variable:
    """A window that is worked out from shapes is as good as a constant."""
    if isinstance(value, np.ndarray) and not any(isinstance(each, Size) for each in value.flat):
        return tensor.constant(value.astype(variable.dtype))
    return variable.type()


@rule(*FORMS)
def _in_our_ops(low: Lowering, node: Apply, *args: Array) -> Lowered:
    inputs = list(map(_stand_in, node.inputs, args))
    if (results := restated(node.op, inputs)) is None:
        raise Unsupported(str(node.op))
    return low.inner(inputs, args).graph(results)


@rule("Convolve1d", "Convolve2d")
def _convolve(low: Lowering, node: Apply, *args: Array) -> Lowered:
    """PyTensor's, of two signals."""
    build, ndim = low.build, node.op.ndim
    is_full = build.sizes.holds(operator.ne, low.dim(args[2]), 0)
    signals = [in_memory(build, build.cast(each, node.outputs[0].dtype)) for each in low.tensors(node, args[:2])]
    holds_other = [
        all(build.sizes.holds(operator.ge, *pair) for pair in zip(x.shape, other.shape))
        for x, other in (signals, signals[::-1])
    ]
    if not (is_full or any(holds_other)):
        raise ShapeMismatch("a valid convolution needs one array to be at least as long as the other along each axis")
    x, taps = signals if holds_other[0] else signals[::-1]
    window = taps.shape
    padding: Any = tuple(((size - 1) * is_full,) * 2 for size in window)  # These may be sizes that vary.
    sliding = Sliding((1,) * ndim, (1,) * ndim, padding)
    counts = window_counts(build, sliding, x.shape, window)
    # A contraction has a batch, here of one.
    windows = windows_of(build, padded(build, read(build, x, [None]), sliding), sliding, counts, window)
    taps = read(build, taps, [*[None] * (1 + ndim), *[slice(None, None, -1)] * ndim])
    whole = places(build, [1, *counts], range(1 + ndim))
    target = build.arrange(whole, [*range(1 + ndim), *[None] * ndim], windows.shape)
    return build.reshape(contract(build, windows, taps, target, whole, range(1 + 2 * ndim)), counts)
