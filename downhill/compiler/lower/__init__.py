"""Restates the library's ops as primitives, with one file for each family of ops."""

from . import (
    branches,
    correlations,
    elementwise,
    indexing,
    joining,
    library_windows,
    loops,
    passing,
    products,
    reductions,
    shapes,
    sliding,
)

__all__ = [
    "branches",
    "correlations",
    "elementwise",
    "indexing",
    "joining",
    "library_windows",
    "loops",
    "passing",
    "products",
    "reductions",
    "shapes",
    "sliding",
]
