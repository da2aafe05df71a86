"""Restates the library's ops as primitives, with one file for each family of ops."""

from . import elementwise, indexing, joining, loops, passing, products, reductions, shapes

__all__ = ["elementwise", "indexing", "joining", "loops", "passing", "products", "reductions", "shapes"]
