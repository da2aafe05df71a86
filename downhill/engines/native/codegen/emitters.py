"""Turns the description of a kernel into LLVM source, with its vectors written out."""

from ....compiler.plan.kernels import Code
from . import (
    callbacks,
    converging,
    inlining,
    lapack,
    orders,
    panels,
    product_sums,
    rectangles,
    rotations,
    row_access,
    short_lines,
    sparse,
    square_mixing,
    tiles,
)
from .frame import Frame, emit_code
from .target import Target

__all__ = [
    "callbacks",
    "converging",
    "emit",
    "inlining",
    "lapack",
    "orders",
    "panels",
    "product_sums",
    "rectangles",
    "rotations",
    "row_access",
    "short_lines",
    "sparse",
    "square_mixing",
    "tiles",
]  # Importing an emitter registers it.


def emit(code: Code, name: str, target: Target) -> str:
    frame = Frame(name, target)
    emit_code(code, frame)
    return frame.finish()
