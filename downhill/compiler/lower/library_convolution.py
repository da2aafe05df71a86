"""The libraries' own convolutions and poolings, which reach the same kernels as downhill's."""

import operator
from typing import Any

import numpy as np

from ...symbolic.library import Apply, Variable, tensor
from ...symbolic.nn.windows import Sliding
from ...symbolic.ops import core_op
from ...symbolic.rewrite.convolution import FORMS, restated
from ..errors import ShapeMismatch, Unsupported
from ..ir.sizes import Size
from .indexing.selection import read
from .lowering import Array, Lowered, Lowering, rule
from .shape_folding import size_at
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
def convolve_signals(low: Lowering, node: Apply, *args: Array) -> Lowered:
    """PyTensor's, with any axes of batches before those of the signals."""
    build, ndim = low.build, core_op(node.op).ndim
    mode = low.tensor(args[2], node.inputs[2])  # Every batch must get the same shape, so the first serves.
    is_full = build.sizes.holds(operator.ne, size_at(build.sizes, mode, (0,) * len(mode.shape)), 0)
    signals = [in_memory(build, build.cast(each, node.outputs[0].dtype)) for each in low.tensors(node, args[:2])]
    batch = build.common_shape([(1,), *(each.shape[:-ndim] for each in signals)], "a convolution")
    holds_other = [
        all(build.sizes.holds(operator.ge, *pair) for pair in zip(x.shape[-ndim:], other.shape[-ndim:]))
        for x, other in (signals, signals[::-1])
    ]
    if not (is_full or any(holds_other)):
        raise ShapeMismatch("a valid convolution needs one array to be at least as long as the other along each axis")
    x, taps = signals if holds_other[0] else signals[::-1]
    window = taps.shape[-ndim:]
    padding: Any = tuple(((size - 1) * is_full,) * 2 for size in window)  # These may be sizes that vary.
    sliding = Sliding((1,) * ndim, (1,) * ndim, padding)
    counts = window_counts(build, sliding, x.shape[-ndim:], window)
    windows = windows_of(build, padded(build, x, sliding), sliding, counts, window)
    flipped = [*[slice(None)] * len(batch), *[None] * ndim, *[slice(None, None, -1)] * ndim]
    taps = read(build, build.broadcast(taps, [*batch, *window]), flipped)
    whole, shape = places(build, [*batch, *counts], range(len(batch) + ndim)), [*batch, *counts, *window]
    target = build.arrange(whole, [*range(len(whole.shape)), *[None] * ndim], shape)
    result = contract(build, build.broadcast(windows, shape), taps, target, whole, range(len(shape)))
    return build.reshape(result, result.shape[len(result.shape) - node.outputs[0].ndim :])
