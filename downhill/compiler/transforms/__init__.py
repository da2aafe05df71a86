"""Transformations from primitives to primitives: batching, hoisting out of loops, and sparse rows."""

from . import vmap_loop

__all__ = ["vmap_loop"]  # Importing a rule registers it.
