"""Proves that a loss is a sum of squares, or an increasing function of one, and finds its residuals."""

from .roles import Role
from .terms import NotSquares, Square, Squares, squares_in

__all__ = ["NotSquares", "Role", "Square", "Squares", "squares_in"]
