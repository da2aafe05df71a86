"""Software prefetching: chooses the products that ask for their operands early. It slows those that are in cache."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..ir.sizes import count, has_rows, typical
from .kernels import Gemm, Kernel

_MOST_CACHED_BYTES = 3 * 2**20  # Of weights and their gradients.
_LEAST_SIDE = 32  # With a shorter one, a tile is over before its lines could arrive.


def with_prefetching(kernels: Sequence[Kernel]) -> list[Kernel]:
    """The rows of the batch do not count, so that a short batch needs no other code."""
    products = {each: each.code for each in kernels if isinstance(each.code, Gemm)}
    weights = {access.buffer for each in products for access in each.accesses if not has_rows(access.buffer.shape)}
    if sum(typical(count(each.shape)) * np.dtype(each.dtype).itemsize for each in weights) <= _MOST_CACHED_BYTES:
        return list(kernels)
    return [
        replace(each, code=replace(products[each], prefetches=True))
        if each in products and all(side >= _LEAST_SIDE for side in each.shape[-3:] if isinstance(side, int))
        else each
        for each in kernels
    ]
