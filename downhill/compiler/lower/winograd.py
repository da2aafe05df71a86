"""Winograd's convolution for filters of 3 x 3 with many channels: 16 products for each 2 x 2 pixels in place of 36.

Only this smallest form is used. In it a pixel is computed from its own window alone, by sums and halves, so zeros stay
zeros, a flat region still gives pixels that tie, and the rounding error is that of the plain sum.
"""

from collections.abc import Sequence
from typing import Any

from ...symbolic.nn.windows import Sliding
from ..ir.builder import Builder
from ..ir.nodes import Node
from ..ir.sizes import Dim, count, fixed
from ..ir.winograd import Coefficients, WinogradTransform
from .windows import contract, cropped, padded, padded_shape, places, windows_of

# From images, filters and results to the points. Their transposes lead back.
_OF_IMAGES: Coefficients = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_OF_FILTERS: Coefficients = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_OF_RESULTS: Coefficients = ((1, 0), (1, 1), (1, -1), (0, -1))
_POINTS = 16
_CHANNELS_LAST = 0, 2, 3, 1

_LEAST_REUSE = 10  # The products for each element that is taken to the points or back.
_LEAST_TILES = 9
_MOST_ELEMENTS = 2**22  # Of one image at the points, where it takes four times the memory.


def _transposed(matrix: Coefficients) -> Coefficients:
    return tuple(zip(*matrix))


def is_faster(op: Any, filters: Sequence[Dim], counts: Sequence[Dim]) -> bool:
    is_plain = (op.strides, op.dilations, op.groups, tuple(filters[2:])) == ((1, 1), (1, 1), 1, (3, 3))
    if not is_plain or not all(isinstance(each, int) for each in counts):
        return False
    outputs, inputs, tiles = fixed(filters[0]), fixed(filters[1]), fixed(count((each + 1) // 2 for each in counts))
    fits = tiles >= _LEAST_TILES and _POINTS * tiles * (outputs + inputs) <= _MOST_ELEMENTS
    return fits and outputs * inputs >= _LEAST_REUSE * (outputs + inputs)


class Winograd:
    """At the points, images and results are (batch, points, tiles, channels), and filters (points, summed, made)."""

    def __init__(self, build: Builder, sliding: Sliding, counts: Sequence[Dim]) -> None:
        self._build, self._counts, self._tiles = build, counts, [(each + 1) // 2 for each in counts]
        extras = [fixed(each) % 2 for each in counts]
        margins = tuple((before, after + extra) for (before, after), extra in zip(sliding.padding, extras))
        self._over_images = Sliding((2, 2), (1, 1), margins)
        self._over_results = Sliding((2, 2), (1, 1), tuple((0, extra) for extra in extras))

    def result(self, images: Node, filters: Node) -> Node:
        products = self._weighted(self._to_points(images, self._over_images, _OF_IMAGES), filters, 0)
        return self._from_points(products, self._over_results, _OF_RESULTS, self._counts)

    def images(self, result: Node, filters: Node, lengths: Sequence[Dim]) -> Node:
        products = self._weighted(self._to_points(result, self._over_results, _OF_RESULTS), filters, 1)
        return self._from_points(products, self._over_images, _OF_IMAGES, lengths)

    def filters(self, images: Node, result: Node, whole: Node, flips: bool) -> Node:
        """``whole`` has the places of the filters, with their outputs last in memory."""
        build = self._build
        a = self._to_points(images, self._over_images, _OF_IMAGES)
        b = self._to_points(result, self._over_results, _OF_RESULTS)
        inputs, outputs = a.shape[-1], b.shape[-1]
        totals = places(build, [_POINTS, inputs, outputs], range(3))
        target = build.arrange(totals, [None, 0, None, 2, 1], [*b.shape, inputs])
        factors = build.arrange(a, [0, 1, 2, None, 3]), build.arrange(b, [0, 1, 2, 3, None])
        sums = build.reshape(contract(build, *factors, target, totals, [1, 0, 2, 3, 4]), [1, 4, 4, inputs, outputs])
        matrix = _transposed(_OF_FILTERS)[:: -1 if flips else 1]
        return self._mixed(
            build.arrange(sums, [0, 3, 1, 2, 4]), matrix, build.arrange(whole, [None, 1, 2, 3, 0]), whole
        )

    def _mixed(self, squares: Node, matrix: Coefficients, target: Node, whole: Node) -> Node:
        result = self._build.add(
            WinogradTransform((squares,), (count(whole.shape),), squares.dtype, matrix, target.strides)
        )
        return self._build.view(result, whole.shape, 0, whole.strides)

    def _squares(self, x: Node, sliding: Sliding, matrix: Coefficients) -> Node:
        windows = windows_of(self._build, x, sliding, self._tiles, [len(matrix[0])] * 2)
        return self._build.arrange(windows, [0, 2, 3, 4, 5, 1])

    def _by_tile(self, x: Node) -> Node:
        split = self._build.reshape(x, [x.shape[0], 4, 4, *self._tiles, x.shape[-1]])
        return self._build.arrange(split, [0, 3, 4, 1, 2, 5])

    def _in_line(self, x: Node, order: Sequence[int]) -> Node:
        """``x`` with consecutive elements along the last axis of that order."""
        build = self._build
        if x.strides[order[-1]] == 1:
            return x
        return build.put_back(build.dense(build.arrange(x, order)), order)

    def _to_points(self, x: Node, sliding: Sliding, matrix: Coefficients) -> Node:
        squares = self._squares(padded(self._build, self._in_line(x, _CHANNELS_LAST), sliding), sliding, matrix)
        whole = places(self._build, [x.shape[0], _POINTS, count(self._tiles), x.shape[1]], range(4))
        return self._mixed(squares, matrix, self._by_tile(whole), whole)

    def _from_points(self, x: Node, sliding: Sliding, matrix: Coefficients, lengths: Sequence[Dim]) -> Node:
        whole = places(self._build, padded_shape([x.shape[0], x.shape[-1], *lengths], sliding), _CHANNELS_LAST)
        pixels = self._mixed(self._by_tile(x), _transposed(matrix), self._squares(whole, sliding, matrix), whole)
        return cropped(self._build, pixels, sliding, lengths)

    def _weighted(self, x: Node, filters: Node, made: int) -> Node:
        """For each point, the product with the filters. ``made`` is their axis that is not summed."""
        build, order, channels = self._build, [1 - made, 2, 3, made], filters.shape[made]
        squares = build.arrange(self._in_line(filters, order), [None, *order])
        points = places(build, [4, 4, x.shape[-1], channels], range(4))
        weights = self._mixed(squares, _OF_FILTERS, build.arrange(points, [None, 2, 0, 1, 3]), points)
        weights = build.arrange(build.reshape(weights, [_POINTS, x.shape[-1], channels]), [None, 0, None, 2, 1])
        whole = places(build, [*x.shape[:-1], channels], range(4))
        target = build.arrange(whole, [0, 1, 2, 3, None], [*whole.shape, x.shape[-1]])
        return contract(build, build.arrange(x, [0, 1, 2, None, 3]), weights, target, whole, [1, 0, 2, 3, 4])
