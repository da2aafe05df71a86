"""Kernels: what each computes, stated without buffers or rows, and how it touches memory.

Equal descriptions share machine code, within a model and between models.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from ..ir.nodes import Node, Shape
from ..ir.sizes import Dim

# A number fixed in the code, or the name of one that arrives with each call: "n0", "n1", ...
Length: TypeAlias = int | str


class Ref(NamedTuple):
    """The element of a buffer that belongs to a position in the loops. Without a buffer, its address."""

    buffer: int | None
    offset: Length
    strides: tuple[Length, ...]  # For each loop, and then for each index argument.
    window: tuple[tuple[int, Length, Length], ...] = ()  # Axis, start and length, outside which there is none.


class Instruction(NamedTuple):
    """One value in the body of a loop, or one effect: ``store``, ``reduce``, ``scatter``, ``cumulate``, ``check``."""

    op: str
    dtype: str
    args: tuple[int, ...] = ()
    ref: Ref | None = None
    detail: Any = None


@dataclass(frozen=True)
class Loop:
    """Nested loops. The outermost runs over the range that the kernel is called with."""

    inner: tuple[Length, ...]
    body: tuple[Instruction, ...]
    is_scalar: bool = False


@dataclass(frozen=True)
class Product:
    """``c = a @ b``. The range is of batches if there are any; else ``n0`` says if it is of depth or of rows."""

    dtype: str
    rows: Length
    depth: Length
    columns: Length
    a: Ref
    b: Ref
    is_batched: bool


@dataclass(frozen=True)
class SparseProduct:
    """CSR rows times a dense matrix; transposed, the rows' share of a product with the transpose."""

    dtype: str
    index_dtype: str
    data_dtype: str
    columns: Length
    dense_offset: Length
    result_size: Length
    is_transposed: bool


Code: TypeAlias = Loop | Product | SparseProduct


@dataclass
class Access:
    """The elements of a buffer that a kernel touches: ``extents`` steps of ``strides`` from ``offset``."""

    buffer: Node
    offset: Dim
    strides: Shape
    extents: Shape
    writes: bool = False
    combine: str | None = None  # How the results of separate ranges merge, where they meet in one element.


@dataclass
class Kernel:
    code: Code
    shape: Shape
    buffers: list[Node]
    accesses: list[Access]
    sizes: list[Dim]
    cost: Dim  # In hundredths of a nanosecond, roughly.
    scale: Dim = 1  # Steps of the outermost loop for each index of the first axis, when loops were merged.
    is_divisible: bool = True
    errors: list[tuple[type[Exception], str]] = field(default_factory=list)


class Arguments:
    """Numbers the buffers and the varying sizes of one kernel."""

    def __init__(self, reserved: int = 0) -> None:
        self.buffers: list[Node] = []
        self.sizes: list[Dim] = [0] * reserved

    def buffer(self, node: Node) -> int:
        if node not in self.buffers:
            self.buffers.append(node)
        return self.buffers.index(node)

    def length(self, dim: Dim) -> Length:
        return dim if isinstance(dim, int) else self.variable(dim)

    def variable(self, dim: Dim) -> str:
        if isinstance(dim, int) or dim not in self.sizes:
            self.sizes.append(dim)
            return f"n{len(self.sizes) - 1}"
        return f"n{self.sizes.index(dim)}"
