"""Turns the description of a kernel into LLVM source, with its vectors written out."""

from ....compiler.plan.kernels import Code, Loop, Product
from .frame import Frame
from .nests import emit_loop
from .sparse import emit_sparse
from .target import Target
from .tiles import emit_product


def emit(code: Code, name: str, target: Target) -> str:
    frame = Frame(name, target)
    if isinstance(code, Loop):
        emit_loop(frame, code)
    elif isinstance(code, Product):
        emit_product(frame, code)
    else:
        emit_sparse(frame, code)
    return frame.finish()
