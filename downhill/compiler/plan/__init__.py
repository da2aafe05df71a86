"""From primitives to kernels, stages, blocks of rows and memory."""

from . import element_rounds, repeats

__all__ = ["element_rounds", "repeats"]  # Importing a description registers it.
