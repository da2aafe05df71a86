"""Describes the primitives on stacks of matrices as kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.linalg import (
    Decomposition,
    Eigensystem,
    Elimination,
    OnStack,
    Reflections,
    SingularSystem,
    Task,
    Triangular,
    Zeros,
)
from ..ir.nodes import Node, Output, Scratch
from ..ir.sizes import Dim, Shape, total
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Length, Parameters, Ref
from .small_linalg import MOST_OPERATIONS, operations

PANEL_BYTES = 192  # The most that a row of a panel takes on any CPU.
PANEL_MARGIN = 16  # Rows before and after a panel, into which whole tiles may reach.
_ROW_MARGIN = 8  # The most lanes of float64.
_LAPACK_BLOCK, _LAPACK_INTEGERS = 64, 12


@dataclass(frozen=True)
class StackCode(Code):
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


class InScalars(StackCode):
    """A straight line for each matrix."""


class InPanels(StackCode):
    """A few vectors of columns at a time."""


class InColumns(StackCode):
    """Elimination, one column after another."""


class InLapack(StackCode):
    """A call for each matrix."""


class InRotations(StackCode):
    """Reflections and rotations of rows, and LAPACK for a matrix that does not suit them."""


def _kernel(
    kind: type[StackCode], node: OnStack | Decomposition, results: Sequence[Node], scratch: Dim, cost: Dim
) -> Kernel:
    height, rows, columns = node.args[-1].shape
    is_by_columns = kind is InPanels and isinstance(node.task, Triangular) and height == 1
    arguments = Parameters()
    name = arguments.length
    refs = tuple(arguments.ref(i, each) for i, each in enumerate(node.args))
    parts = tuple(each.index for each in results if isinstance(each, Output))
    code = kind(node.task, node.dtype, name(rows), name(columns), refs, is_by_columns, parts)
    accesses = [Access(x.base, x.offset, x.strides, x.shape, x in results) for x in (*node.args, *results)]
    buffers = [each.buffer for each in accesses] + ([Scratch((), (scratch,), node.dtype)] if scratch != 0 else [])
    shape: Shape = (columns, rows) if is_by_columns else (height, rows, columns)
    return Kernel(code, shape, buffers, accesses, arguments.sizes, height * cost)


@describe_kernel_op.register(OnStack)
def _on_stack(node: OnStack, outputs: Sequence[Output]) -> Kernel:
    task, (_, side, columns), itemsize = node.task, node.args[-1].shape, np.dtype(node.dtype).itemsize
    if (steps := operations(task, side, columns)) <= MOST_OPERATIONS:
        return _kernel(InScalars, node, [node], 0, 20 * int(steps) + 200 * side)
    work = side * side * (columns + 24) * itemsize // 4 + side * (1000 + 30 * columns)
    if isinstance(task, Elimination):
        kind, scratch = (InLapack, side) if task.by_lapack else (InColumns, (side + 1) * (side + PANEL_MARGIN))
        return _kernel(kind, node, [node], scratch, 2 * work)
    width, height = PANEL_BYTES // itemsize, side + 2 * PANEL_MARGIN
    if isinstance(task, Triangular):
        return _kernel(InPanels, node, [node], height * width, work // (1 if task.zeros is Zeros.NOWHERE else 2))
    return _kernel(InPanels, node, [node], height * (side + width + 1), work // 3)


def part_sizes(task: Task, rows: Any, columns: Any, rank: Any) -> list[Any]:
    """The elements of each result of a decomposition, from sizes or from values in generated code."""
    if isinstance(task, SingularSystem):
        return [rank, *(side * (side if task.is_full else rank) for side in (rows, columns))]
    if isinstance(task, Reflections):
        return [rows * columns, rows * (rows if task.is_full else rank)]
    return [rows, rows * rows]


def lapack_room(task: Task, rows: Any, columns: Any, rank: Any) -> Any:
    """At least the working memory that the routine asks for, with enough for it to work in blocks."""
    squares = 4 if isinstance(task, SingularSystem) else 2 * isinstance(task, Eigensystem)
    return squares * rank * rank + _LAPACK_BLOCK * (rows + columns + _LAPACK_BLOCK)


@describe_kernel_op.register(Decomposition)
def _decomposition(node: Decomposition, outputs: Sequence[Output]) -> Kernel:
    """LAPACK writes all parts or only the first, so the working memory has room for those that are not read."""
    (_, rows, columns), rank = node.args[0].shape, node.shape[1]
    results = sorted(outputs, key=lambda each: each.index)
    read = [each.index for each in results]
    sizes = part_sizes(node.task, rows, columns, rank)
    unread = total(1 if read == [0] else size for part, size in enumerate(sizes) if part not in read)
    scratch = rows * columns + unread + lapack_room(node.task, rows, columns, rank) + _LAPACK_INTEGERS * (rank + 1)
    if getattr(node.task, "by_rotations", False):
        scratch += (2 * rows + 4 * columns + 7 * _ROW_MARGIN) * (columns + _ROW_MARGIN)
        return _kernel(InRotations, node, results, scratch, rows * columns * (1500 + 20 * rank) + 10_000)
    return _kernel(InLapack, node, results, scratch, rows * columns * (6000 + 40 * rank) + 50_000)
