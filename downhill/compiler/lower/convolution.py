"""Convolution and its two gradients: one sum of products, with each of its three arrays as the result in turn.

Results have their channels last in memory, where they fill vectors, unless they are few. Maps follow memory, so the
next layer finds them there.
"""

from collections.abc import Sequence

from ...symbolic.library import Apply
from ..ir.builder import Builder
from ..ir.nodes import Node
from ..ir.sizes import Dim, count, fixed, now, typical
from .indexing.selection import read
from .lowering import Array, Lowered, Lowering, rule
from .windows import (
    contract,
    cropped,
    in_memory,
    laid_out,
    padded,
    padded_shape,
    places,
    window_counts,
    windows_of,
)
from .winograd import Winograd, is_faster

# The first axes of the sum. Those of the pixels and of the places in a window follow.
_BATCH, _GROUP, _OUTPUT, _INPUT, _PANEL = range(5)
_FEW_CHANNELS = 4  # So many leave most of a vector idle, and something else must fill it.
_PANEL_CHANNELS = 64
_CACHED_WEIGHTS = 64 * 1024  # More are cut into panels, each of which serves a whole block of images in turn.


class _Convolution:
    """The lengths of one convolution, and its arrays as views over all the axes of the sum."""

    def __init__(self, build: Builder, node: Apply, images: Sequence[Dim], filters: Sequence[Dim]) -> None:
        self.build, self.groups, ndim = build, node.op.groups, node.op.ndim
        node.op.check_channels(now(images[1]), [now(length) for length in filters])
        self.outputs, self.inputs = fixed(filters[0]) // self.groups, fixed(filters[1])
        build.same(images[1], self.inputs * self.groups, "a convolution")
        self.window = tuple(filters[2:])
        self.sliding = node.op.sliding(self.window)
        self.counts = window_counts(build, self.sliding, images[2:], self.window)
        self.result_shape = [images[0], filters[0], *self.counts]
        self.shape = [images[0], self.groups, self.outputs, self.inputs, 1, *self.counts, *self.window]
        self.pixels, self.taps = list(range(5, 5 + ndim)), list(range(5 + ndim, 5 + 2 * ndim))
        self.winograd = Winograd(build, self.sliding, self.counts) if is_faster(node.op, filters, self.counts) else None
        self.channels_last = [0, *range(2, 2 + ndim), 1]

    def require_result(self, result: Node) -> None:
        for given, expected in zip(result.shape, self.result_shape):
            self.build.same(given, expected, "a transposed convolution, or the gradient of one,")

    def _view(self, x: Node, strides: Sequence[Dim]) -> Node:
        return self.build.view(x.base, self.shape, x.offset, strides)

    def images(self, padded_images: Node) -> Node:
        windows = windows_of(self.build, padded_images, self.sliding, self.counts, self.window)
        batch, channel, *rest = windows.strides
        return self._view(windows, [batch, channel * self.inputs, 0, channel, 0, *rest])

    def filters(self, x: Node) -> Node:
        output, channel, *taps = x.strides
        return self._view(x, [0, output * self.outputs, output, channel, 0, *[0] * len(taps), *taps])

    def result(self, x: Node) -> Node:
        batch, channel, *pixels = x.strides
        return self._view(x, [batch, channel * self.outputs, channel, 0, 0, *pixels, *[0] * len(pixels)])

    def for_vectors(self, x: Node) -> Node:
        """Images or a result whose channels will be read a vector at a time."""
        is_ready = x.strides[1] in (0, 1) or typical(x.shape[1]) <= _FEW_CHANNELS
        return in_memory(self.build, x) if is_ready else laid_out(self.build, x, self.channels_last)

    def for_factors(self, x: Node, uses: int) -> Node:
        """Any layout serves if each element is spread over a vector, which takes enough channels that use it."""
        return in_memory(self.build, x) if uses > _FEW_CHANNELS else self.for_vectors(x)

    def with_weights(self, x: Node, filters: Node, target: Node, whole: Node, loops: list[int], made: int) -> Node:
        """The sum over one axis of channels. ``made`` is the other, along which the filters are laid out."""
        build, views = self.build, [x, self.filters(filters), target]
        channels, summed = fixed(self.shape[made]), _INPUT + _OUTPUT - made
        if channels % _PANEL_CHANNELS == 0 and typical(count(filters.shape)) > _CACHED_WEIGHTS:
            views = [_in_panels(build, each, made) for each in views]
        is_few = made == _OUTPUT and channels * self.groups <= _FEW_CHANNELS
        inner = [_GROUP, made, *self.taps, summed] if is_few else [*self.taps, summed, _GROUP, made]
        if made == _INPUT and channels * self.groups < _PANEL_CHANNELS // 4:  # A vector holds several pixels.
            inner = [*self.taps[:-1], summed, self.taps[-1], _GROUP, made]
        weights = laid_out(build, views[1], [_BATCH, *self.pixels, _PANEL, *inner])
        return contract(build, views[0], weights, views[2], whole, [_PANEL, _BATCH, *loops])


def _in_panels(build: Builder, x: Node, axis: int) -> Node:
    shape, strides = list(x.shape), list(x.strides)
    shape[_PANEL], shape[axis] = shape[axis] // _PANEL_CHANNELS, _PANEL_CHANNELS
    strides[_PANEL] = strides[axis] * _PANEL_CHANNELS
    return build.view(x.base, shape, x.offset, strides)


@rule("downhill.Correlate")
def _correlate(low: Lowering, node: Apply, *args: Array) -> Lowered:
    build, (images, filters) = low.build, low.tensors(node, args)
    filters = read(build, filters, node.op.tap_order)
    each = _Convolution(build, node, images.shape, filters.shape)
    if each.winograd:
        return each.winograd.result(images, filters)
    source = each.images(padded(build, each.for_factors(images, each.outputs), each.sliding))
    is_planar = each.outputs * each.groups <= _FEW_CHANNELS
    whole = places(build, each.result_shape, range(len(images.shape)) if is_planar else each.channels_last)
    loops = [*each.pixels, _GROUP, _OUTPUT, *each.taps, _INPUT]
    return each.with_weights(source, filters, each.result(whole), whole, loops, _OUTPUT)


@rule("downhill.CorrelateToImages")
def _to_images(low: Lowering, node: Apply, *args: Array) -> Lowered:
    build, (result, filters), lengths = low.build, low.tensors(node, args[:2]), low.shape(args[2:])
    filters = read(build, filters, node.op.tap_order)
    shape = [result.shape[0], filters.shape[1] * node.op.groups, *lengths]
    each = _Convolution(build, node, shape, filters.shape)
    each.require_result(result)
    if each.winograd:
        return each.winograd.images(result, filters, lengths)
    whole = places(build, padded_shape(shape, each.sliding), each.channels_last)
    source = each.result(each.for_factors(result, each.inputs))
    loops = [*each.pixels[:-1], *each.taps, each.pixels[-1], _GROUP, _INPUT, _OUTPUT]
    images = each.with_weights(source, filters, each.images(whole), whole, loops, _INPUT)
    if 1 < typical(shape[1]) <= _FEW_CHANNELS:
        images = laid_out(build, images, range(len(shape)))
    return cropped(build, images, each.sliding, lengths)


@rule("downhill.CorrelateToFilters")
def _to_filters(low: Lowering, node: Apply, *args: Array) -> Lowered:
    build, (images, result) = low.build, low.tensors(node, args[:2])
    shape = [result.shape[1], images.shape[1] // node.op.groups, *low.shape(args[2:])]
    each = _Convolution(build, node, images.shape, shape)
    each.require_result(result)
    taps = list(range(2, len(shape)))
    is_few = each.outputs * each.groups <= _FEW_CHANNELS
    whole = places(build, shape, [*taps, 1, 0] if node.op.outputs_last else [0, *taps, 1] if is_few else [1, *taps, 0])
    if each.winograd:
        filters = each.winograd.filters(images, result, whole, node.op.flips)
    else:
        source = each.images(padded(build, each.for_factors(images, each.outputs), each.sliding))
        source = read(build, source, [*[slice(None)] * each.taps[0], *node.op.tap_order[2:]])
        loops = [_BATCH, *each.pixels, _GROUP, _OUTPUT, *each.taps, _INPUT]
        filters = contract(build, source, each.result(each.for_vectors(result)), each.filters(whole), whole, loops)
    return filters if node.op.outputs_last else laid_out(build, filters, range(len(shape)))
