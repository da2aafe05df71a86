"""Restates the library's ops as primitives, with one file for each family of ops."""

from . import (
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
    vmap,
    windows,
)
from .indexing import masked_indexing, masked_ops, subtensor
from .linalg import matrix_ops

__all__ = [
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
    "vmap",
    "windows",
]
