"""Batched linear algebra: chooses the kernel for each primitive on a stack of matrices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.linalg import (
    LU,
    QR,
    SVD,
    Decomposition,
    Eigh,
    Linalg,
    Task,
    Triangular,
    Zeros,
)
from ..ir.nodes import Node, Output, Scratch
from ..ir.sizes import Dim, Shape, total
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Length, Parameters, Ref
from .small_linalg import MOST_OPERATIONS, operation_count

PANEL_BYTES = 192  # The most that a row of a panel takes on any CPU.
PANEL_MARGIN = 16  # Rows before and after a panel, into which whole tiles may reach.
_ROW_MARGIN = 8  # The most lanes of float64.
_LAPACK_BLOCK, _LAPACK_INTEGERS = 64, 12


@dataclass(frozen=True)
class LinalgCode(Code):
    """Its buffers are the arguments, the results, and last any working memory.

    The range is of matrices, or if there is only one, of the columns of a ``Triangular`` task.
    """

    task: Task
    dtype: str
    rows: Length  # Of the last argument.
    columns: Length
    args: tuple[Ref, ...]
    is_by_columns: bool = False
    parts: tuple[int, ...] = ()  # The results of a decomposition that are read.

    def lines(self) -> Iterator[str]:
        given = ", ".join(f"b{each.buffer}" for each in self.args)
        how = f"{self.dtype} ({self.rows}, {self.columns}), {type(self).__name__}"
        yield f"b{len(self.args)} = {self.task}({given})  # {how}"


class UnrolledLinalgCode(LinalgCode):
    """A straight line for each matrix."""


class BlockedTriangularCode(LinalgCode):
    """A few vectors of columns at a time."""


class LUCode(LinalgCode):
    """Elimination, one column after another."""


class LapackCode(LinalgCode):
    """A call for each matrix."""


class ImplicitQRCode(LinalgCode):
    """Reflections and rotations of rows, and LAPACK for a matrix that does not suit them."""


def _kernel(
    kind: type[LinalgCode], node: Linalg | Decomposition, results: Sequence[Node], scratch: Dim, cost: Dim
) -> Kernel:
    height, rows, columns = node.args[-1].shape
    is_by_columns = kind is BlockedTriangularCode and isinstance(node.task, Triangular) and height == 1
    arguments = Parameters()
    name = arguments.length
    refs = tuple(arguments.ref(i, each) for i, each in enumerate(node.args))
    parts = tuple(each.index for each in results if isinstance(each, Output))
    code = kind(node.task, node.dtype, name(rows), name(columns), refs, is_by_columns, parts)
    accesses = [Access(x.base, x.offset, x.strides, x.shape, x in results) for x in (*node.args, *results)]
    buffers = [each.buffer for each in accesses] + ([Scratch((), (scratch,), node.dtype)] if scratch != 0 else [])
    shape: Shape = (columns, rows) if is_by_columns else (height, rows, columns)
    return Kernel(code, shape, buffers, accesses, arguments.sizes, height * cost)


@describe_kernel_op.register(Linalg)
def _on_stack(node: Linalg, outputs: Sequence[Output]) -> Kernel:
    task, (_, side, columns), itemsize = node.task, node.args[-1].shape, np.dtype(node.dtype).itemsize
    if (steps := operation_count(task, side, columns)) <= MOST_OPERATIONS:
        return _kernel(UnrolledLinalgCode, node, [node], 0, 20 * int(steps) + 200 * side)
    work = side * side * (columns + 24) * itemsize // 4 + side * (1000 + 30 * columns)
    if isinstance(task, LU):
        kind, scratch = (LapackCode, side) if task.by_lapack else (LUCode, (side + 1) * (side + PANEL_MARGIN))
        return _kernel(kind, node, [node], scratch, 2 * work)
    width, height = PANEL_BYTES // itemsize, side + 2 * PANEL_MARGIN
    if isinstance(task, Triangular):
        return _kernel(
            BlockedTriangularCode, node, [node], height * width, work // (1 if task.zeros is Zeros.NOWHERE else 2)
        )
    return _kernel(BlockedTriangularCode, node, [node], height * (side + width + 1), work // 3)


def result_sizes(task: Task, rows: Any, columns: Any, rank: Any) -> list[Any]:
    """The elements of each result of a decomposition, from sizes or from values in generated code."""
    if isinstance(task, SVD):
        return [rank, *(side * (side if task.is_full else rank) for side in (rows, columns))]
    if isinstance(task, QR):
        return [rows * columns, rows * (rows if task.is_full else rank)]
    return [rows, rows * rows]


def lapack_workspace(task: Task, rows: Any, columns: Any, rank: Any) -> Any:
    """At least the working memory that the routine asks for, with enough for it to work in blocks."""
    squares = 4 if isinstance(task, SVD) else 2 * isinstance(task, Eigh)
    return squares * rank * rank + _LAPACK_BLOCK * (rows + columns + _LAPACK_BLOCK)


@describe_kernel_op.register(Decomposition)
def _decomposition(node: Decomposition, outputs: Sequence[Output]) -> Kernel:
    """LAPACK writes all parts or only the first, so the working memory has room for those that are not read."""
    (_, rows, columns), rank = node.args[0].shape, node.shape[1]
    results = sorted(outputs, key=lambda each: each.index)
    read = [each.index for each in results]
    sizes = result_sizes(node.task, rows, columns, rank)
    unread = total(1 if read == [0] else size for part, size in enumerate(sizes) if part not in read)
    scratch = rows * columns + unread + lapack_workspace(node.task, rows, columns, rank) + _LAPACK_INTEGERS * (rank + 1)
    if getattr(node.task, "by_rotations", False):
        scratch += (2 * rows + 4 * columns + 7 * _ROW_MARGIN) * (columns + _ROW_MARGIN)
        return _kernel(ImplicitQRCode, node, results, scratch, rows * columns * (1500 + 20 * rank) + 10_000)
    return _kernel(LapackCode, node, results, scratch, rows * columns * (6000 + 40 * rank) + 50_000)
