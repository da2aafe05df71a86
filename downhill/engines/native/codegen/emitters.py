"""Code generation's entry point: turns the description of a kernel into LLVM IR, with its vectors written out."""

from ....compiler.plan.kernels import Code
from . import (
    callback,
    contraction,
    gemm,
    loop,
    narrow_products,
    scalar_loop,
    short_loops,
    sort,
    sparse_matmul,
    sparse_rows,
    transpose,
    winograd,
)
from .frame import Frame, emit_code
from .linalg import eigen_svd, lapack, triangular
from .target import Target

__all__ = [
    "callback",
    "contraction",
    "eigen_svd",
    "emit",
    "gemm",
    "lapack",
    "loop",
    "narrow_products",
    "scalar_loop",
    "short_loops",
    "sort",
    "sparse_matmul",
    "sparse_rows",
    "transpose",
    "triangular",
    "winograd",
]  # Importing an emitter registers it.


def emit(code: Code, name: str, target: Target) -> str:
    frame = Frame(name, target)
    emit_code(code, frame)
    return frame.finish()
