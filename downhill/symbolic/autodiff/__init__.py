"""Automatic differentiation beyond the library's ``grad``: forward mode, and strong zeros."""
