"""The intermediate representation (IR): the few primitives that every step is restated in.

A computed node is an array in C order. A ``View`` reads one through an offset and strides, which is how
broadcasting, transposes, slices and reshapes cost nothing.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np

from .elementwise import Fn
from .sizes import Dim, Shape, Size

# Slots hold the addresses that change from call to call. Those of inputs and shared variables follow these.
NULL_SLOT, MEMORY_SLOT, OUTPUT_SLOT, CALLER_SLOT, FIRST_FREE_SLOT = range(5)
BFLOAT16 = "bfloat16"  # No array has this dtype. The factors of a product of float32 may be rounded to it.


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """Nodes are equal only if they are one object, which the builder sees to."""

    args: tuple["Node", ...]
    shape: Shape
    dtype: str

    @property
    def base(self) -> "Node":
        return self

    @property
    def offset(self) -> Dim:
        return 0

    @property
    def strides(self) -> Shape:
        return dense_strides(self.shape)

    @property
    def number(self) -> float | None:
        """The one value of all elements, if it is known."""
        base = self.base
        if isinstance(base, Stored) and not base.shape:
            return base.array.item()
        return base.value if isinstance(base, Number) else None


class Leaf(Node):
    """A node that no kernel computes."""


class Virtual(Leaf):
    """A leaf that occupies no memory."""


@dataclass(frozen=True, eq=False, repr=False)
class Number(Virtual):
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class SizeValue(Virtual):
    size: Size


class Iota(Virtual):
    """Element i is i, so its views are grids of indices."""


@dataclass(frozen=True, eq=False, repr=False)
class Slot(Leaf):
    """An input, a shared variable, or the outputs."""

    slot: int


@dataclass(frozen=True, eq=False, repr=False)
class Stored(Leaf):
    """A constant that is read from memory, so that other values reuse the code."""

    array: np.ndarray


class Scratch(Leaf):
    """Working memory of one kernel, of which each task has its own. It is among its buffers, but has no access."""


@dataclass(frozen=True, eq=False, repr=False)
class View(Node):
    start: Dim
    pitches: Shape

    @property
    def base(self) -> Node:
        return self.args[0]

    @property
    def offset(self) -> Dim:
        return self.start

    @property
    def strides(self) -> Shape:
        return self.pitches


class Elementwise(Node):
    """Each element is worked out alone, so it can be where it is needed and need not be stored."""


@dataclass(frozen=True, eq=False, repr=False)
class Map(Elementwise):
    function: Fn


@dataclass(frozen=True, eq=False, repr=False)
class Paste(Elementwise):
    """The first argument, placed at ``starts`` over the second."""

    starts: Shape


class Gather(Elementwise):
    """The first argument has extra axes, which the others index."""


class Effect(Node):
    """A pass over the elements of the first argument, whose result is ready only at its end."""


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Effect):
    function: Fn
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Cumulate(Effect):
    function: Fn
    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Scatter(Effect):
    """Values combined into zeros, at addresses that the other arguments gather from a view of ``Iota``."""

    function: Fn


@dataclass(frozen=True, eq=False, repr=False)
class Check(Effect):
    """Stops the update unless all of its argument is true."""

    error: type[Exception]
    message: str


class KernelOp(Node):
    """A kernel of its own, which reads its arguments from memory. It may have several ``Output`` nodes."""


@dataclass(frozen=True, eq=False, repr=False)
class Output(Node):
    """One of the arrays that its argument writes."""

    index: int


@dataclass(frozen=True, eq=False, repr=False)
class Matmul(KernelOp):
    """Of two matrices, or of two stacks of them."""

    rounds: bool = False  # Its factors, to bfloat16.

    @property
    def factor_dtype(self) -> str:
        return BFLOAT16 if self.rounds else self.dtype


@dataclass(frozen=True, eq=False, repr=False)
class SparseMatmul(KernelOp):
    """Of CSR rows, given as pointers, indices and data, or of their transpose, with a dense matrix."""

    rows: Dim
    is_transposed: bool


@dataclass(frozen=True)
class Store:
    """A result: ``value`` goes into ``target``, which is a slot or a view of one."""

    target: Node
    value: Node
    is_state: bool = True


def dense_strides(shape: Shape) -> Shape:
    strides: list[Dim] = []
    stride: Dim = 1
    for axis in reversed(range(len(shape))):
        strides.append(0 if shape[axis] == 1 else stride)
        stride = stride * shape[axis] if axis else stride
    return tuple(reversed(strides))


def varying_axes(x: Node) -> list[int]:
    """Those along which ``x`` is not broadcast."""
    return [axis for axis, stride in enumerate(x.strides) if stride != 0]


def is_map(node: Node, *functions: Fn) -> bool:
    return isinstance(node, Map) and node.function in functions


def in_order(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """The nodes behind ``roots`` and not in ``stop``, each after its arguments."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, args_done = stack.pop()
        if args_done:
            done[node] = None
        elif node not in done and node not in stop:
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(done)
