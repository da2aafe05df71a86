"""From primitives to kernels, stages, blocks of rows and memory."""

from . import callouts, contracting, element_rounds, mixed_squares, repeats, sorts, stack_kernels, transposing

__all__ = [
    "callouts",
    "contracting",
    "element_rounds",
    "mixed_squares",
    "repeats",
    "sorts",
    "stack_kernels",
    "transposing",
]  # Importing a description registers it.
