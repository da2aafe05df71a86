"""From primitives to kernels, stages, blocks of rows and memory."""

from . import callback, contraction, linalg, loop, scalar_loop, sort, transpose, winograd

__all__ = [
    "callback",
    "contraction",
    "linalg",
    "loop",
    "scalar_loop",
    "sort",
    "transpose",
    "winograd",
]  # Importing a description registers it.
