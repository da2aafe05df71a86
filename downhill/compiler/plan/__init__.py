"""From primitives to kernels, stages, blocks of rows and memory."""

from . import element_rounds

__all__ = ["element_rounds"]  # Importing a description registers it.
