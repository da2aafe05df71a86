"""From primitives to kernels, stages, blocks of rows and memory."""

from . import contracting, element_rounds, repeats

__all__ = ["contracting", "element_rounds", "repeats"]  # Importing a description registers it.
