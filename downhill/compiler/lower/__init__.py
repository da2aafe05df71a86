"""Restates the library's ops as primitives, with one file for each family of ops."""

from . import (
    blockwise,
    callback,
    concatenate,
    convolution,
    elementwise,
    identity,
    ifelse,
    library_convolution,
    loop,
    matmul,
    reductions,
    shapes,
    sort,
    windows,
)
from .indexing import masked_indexing, masked_ops, subtensor
from .linalg import matrix_ops

__all__ = [
    "blockwise",
    "callback",
    "concatenate",
    "convolution",
    "elementwise",
    "identity",
    "ifelse",
    "library_convolution",
    "loop",
    "masked_indexing",
    "masked_ops",
    "matmul",
    "matrix_ops",
    "reductions",
    "shapes",
    "sort",
    "subtensor",
    "windows",
]
