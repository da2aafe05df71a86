"""Restates the library's ops as primitives, with one file for each family of ops."""

from . import (
    branches,
    calling,
    correlations,
    elementwise,
    indexing,
    joining,
    library_windows,
    loops,
    masked_indices,
    masked_ops,
    passing,
    products,
    reductions,
    shapes,
    sliding,
    sorting,
)

__all__ = [
    "branches",
    "calling",
    "correlations",
    "elementwise",
    "indexing",
    "joining",
    "library_windows",
    "loops",
    "masked_indices",
    "masked_ops",
    "passing",
    "products",
    "reductions",
    "shapes",
    "sliding",
    "sorting",
]
