"""Kernel IR: what each kernel computes, stated without buffers or rows, and how it touches memory.

Equal descriptions share machine code, within a model and between models.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeAlias

from ..ir.elementwise import Fn
from ..ir.nodes import BFLOAT16, Node
from ..ir.sizes import Dim, Shape

# A number fixed in the code, or the name of one that arrives with each call: "n0", "n1", ...
Length: TypeAlias = int | str


class Ref(NamedTuple):
    """An affine reference: the element of a buffer at a position in the loops. Without a buffer, its address."""

    buffer: int | None
    offset: Length
    strides: tuple[Length, ...]  # For each loop, and then for each index argument.
    window: tuple[tuple[int, Length, Length], ...] = ()  # Axis, start and length, outside which there is none.


class Opcode(Enum):
    NUMBER = "number"
    SIZE = "size"
    LOAD = "load"  # With a window, the last argument is the value outside it.
    WITHIN = "within"  # The first argument inside the window, and the second outside.
    APPLY = "apply"
    STORE = "store"
    REDUCE = "reduce"
    SCATTER = "scatter"
    CUMULATE = "cumulate"
    CHECK = "check"

    def __repr__(self) -> str:
        return self.value


EFFECTS = (Opcode.STORE, Opcode.REDUCE, Opcode.SCATTER, Opcode.CUMULATE, Opcode.CHECK)
NOWHERE = Ref(None, 0, ())


class Instruction(NamedTuple):
    """One value in the body of a nest, or one of the ``EFFECTS``."""

    opcode: Opcode
    dtype: str
    args: tuple[int, ...] = ()
    ref: Ref = NOWHERE
    function: Fn = Fn.COPY  # What is applied, or how an effect combines.
    number: float = 0  # The value of a number, the loop that is cumulated along, or the number of a check.
    length: Length = 0  # A size, the elements that a scatter clears, or those of a row that a gather fetches early.


@dataclass(frozen=True)
class Code:
    """The description of a kernel. Its ``repr`` is the key of its machine code."""

    def lines(self) -> Iterator[str]:
        """What it computes, for people to read."""
        yield repr(self)


@dataclass(frozen=True)
class LoopNest(Code):
    """Nested loops. The outermost runs over the range that the kernel is called with."""

    inner: tuple[Length, ...]
    body: tuple[Instruction, ...]
    is_scalar: bool = False

    def lines(self) -> Iterator[str]:
        ranges = [] if self.is_scalar else ["first, end", *self.inner]
        for depth, bounds in enumerate(ranges):
            yield f"{'    ' * depth}for i{depth} in {'lanes' if depth == len(ranges) - 1 else 'range'}({bounds}):"
        for number, instruction in enumerate(self.body):
            yield "    " * len(ranges) + _statement(f"v{number}", instruction, len(self.inner) + 1)


def _element(ref: Ref, loops: int, indices: tuple[int, ...]) -> str:
    starts = {axis: start for axis, start, _ in ref.window}
    counters = [f"(i{axis} - {starts[axis]})" if starts.get(axis) else f"i{axis}" for axis in range(loops)]
    factors = zip([*counters, *(f"v{index}" for index in indices)], ref.strides)
    terms: list[Length] = [ref.offset] if ref.offset else []
    terms += [counter if stride == 1 else f"{counter} * {stride}" for counter, stride in factors if stride]
    place = " + ".join(map(str, terms)) or "0"
    return place if ref.buffer is None else f"b{ref.buffer}[{place}]"


def _statement(name: str, each: Instruction, loops: int) -> str:
    values, ref, function = [f"v{arg}" for arg in each.args], each.ref, each.function.label
    match each.opcode:
        case Opcode.CHECK:
            return f"assert {values[0]}"
        case Opcode.NUMBER | Opcode.SIZE:
            return f"{name}: {each.dtype} = {each.length or each.number}"
        case Opcode.APPLY:
            return f"{name}: {each.dtype} = {function}({', '.join(values)})"
        case Opcode.LOAD | Opcode.WITHIN:
            value = values[0] if each.opcode is Opcode.WITHIN else _element(ref, loops, () if ref.window else each.args)
            inside = " and ".join(f"0 <= i{axis} - {start} < {length}" for axis, start, length in ref.window)
            return f"{name}: {each.dtype} = {value}" + (f" if {inside} else {values[-1]}" if inside else "")
    element = _element(ref, loops, each.args[1:])
    earlier = f"previous(i{each.number})" if each.opcode is Opcode.CUMULATE else element
    return f"{element} = " + (
        values[0] if each.function in (Fn.COPY, Fn.SET) else f"{function}({earlier}, {values[0]})"
    )


# The rows are no power of two, or all the steps of a transposed copy would meet in a few sets of the cache.
PACKED_ROWS, MOST_PANEL_DEPTH = 528, 256


@dataclass(frozen=True)
class Gemm(Code):
    """``c = a @ b``. The range is of batches if there are any; else ``n0`` picks rows, depth or columns."""

    dtype: str
    rows: Length
    depth: Length
    columns: Length
    a: Ref
    b: Ref
    is_batched: bool
    rounds: bool = False  # Its factors, to bfloat16. A fourth buffer then has room for some rows of ``a``.
    is_laid_out: bool = False  # Whether ``b`` is best read in place.
    prefetches: bool = False

    def lines(self) -> Iterator[str]:
        shapes = f"({self.rows}, {self.depth}) @ ({self.depth}, {self.columns})"
        factors = BFLOAT16 if self.rounds else self.dtype
        yield f"b2 = b0 @ b1  # {factors} {shapes}, with strides {self.a.strides} and {self.b.strides}"


@dataclass(frozen=True)
class SparseMatmulCode(Code):
    """CSR rows times a dense matrix; transposed, the rows' share of a product with the transpose."""

    dtype: str
    index_dtype: str
    data_dtype: str
    columns: Length
    dense_offset: Length
    result_size: Length
    is_transposed: bool

    def lines(self) -> Iterator[str]:
        yield f"b4 = csr(b0, b1, b2){'.T' * self.is_transposed} @ b3  # {self.dtype}, {self.columns} columns"


@dataclass
class Access:
    """The elements of a buffer that a kernel touches: ``extents`` steps of ``strides`` from ``offset``."""

    buffer: Node
    offset: Dim
    strides: Shape
    extents: Shape
    writes: bool = False
    combine: Fn | None = None  # How the results of separate ranges merge, where they meet in one element.


@dataclass(eq=False)
class Kernel:
    """It is called for ranges of the first axis of ``shape``, and returns the number of one of ``errors``, or zero."""

    code: Code
    shape: Shape
    buffers: list[Node]
    accesses: list[Access]
    sizes: list[Dim]
    cost: Dim  # In hundredths of a nanosecond, roughly.
    scale: Dim = 1  # Steps of the outermost loop for each index of the first axis, when loops were merged.
    is_divisible: bool = True
    least_block: int = 1  # Indices of the first axis that a call needs in order to be efficient.
    errors: list[tuple[type[Exception], str]] = field(default_factory=list)
    is_measure: bool = False  # It checks a length that later kernels take for granted.


class Parameters:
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

    def ref(self, buffer: int, node: Node) -> Ref:
        return Ref(buffer, self.length(node.offset), tuple(map(self.length, node.strides)))

    def variable(self, dim: Dim) -> str:
        if isinstance(dim, int) or dim not in self.sizes:
            self.sizes.append(dim)
            return f"n{len(self.sizes) - 1}"
        return f"n{self.sizes.index(dim)}"
