"""Planning: from primitives to fused kernels, tiled stages, and a schedule with its memory."""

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
