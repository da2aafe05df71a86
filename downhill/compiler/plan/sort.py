"""Sorting, binary search and stream compaction (``nonzero``) as kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..ir.nodes import Node, Output, Scratch
from ..ir.sort import Nonzero, SearchSorted, Sort, Sorted
from .kernel_ops import describe_kernel_op
from .kernels import Access, Code, Kernel, Length, Parameters

MOST_PADDING = 64  # A sort works on whole blocks of up to this many elements.
_SORT_COST, _SEARCH_COST, _PICK_COST = 300, 1000, 50  # For each element.


@dataclass(frozen=True)
class SortCode(Code):
    """Buffer 0 is sorted, with 1 and 2 as working memory. The ``outputs`` follow."""

    dtype: str
    length: Length
    offset: Length
    outputs: tuple[Sorted, ...]

    def lines(self) -> Iterator[str]:
        names = ", ".join(f"b{3 + place}" for place in range(len(self.outputs)))
        kinds = ", ".join(each.name.lower() for each in self.outputs)
        yield f"{names} = sort(b0[first:end])  # {kinds} of rows of {self.length} {self.dtype}"


@dataclass(frozen=True)
class BinarySearchCode(Code):
    dtype: str
    length: Length
    offsets: tuple[Length, Length]
    counts_equal: bool

    def lines(self) -> Iterator[str]:
        yield f"b2[first:end] = searchsorted(b0, b1[first:end], {'right' if self.counts_equal else 'left'!r})"


@dataclass(frozen=True)
class NonzeroCode(Code):
    length: Length
    offset: Length

    def lines(self) -> Iterator[str]:
        yield "b1 = flatnonzero(b0)"


def _whole(node: Node, writes: bool = False) -> Access:
    return Access(node.base, node.offset, node.strides, node.shape, writes)


def _from_any_row(node: Node, writes: bool = False) -> Access:
    return Access(node.base, node.offset, (0, *node.strides), (1, *node.shape), writes)


@describe_kernel_op.register(Sort)
def _sort(node: Sort, outputs: Sequence[Output]) -> Kernel:
    (x,), (rows, length) = node.args, node.shape
    parameters, outputs = Parameters(), sorted(outputs, key=lambda each: each.index)
    kinds = tuple(Sorted(each.index) for each in outputs)
    code = SortCode(x.dtype, parameters.length(length), parameters.length(x.offset), kinds)
    rooms = [Scratch((), (length + MOST_PADDING,), "int64") for _ in range(2)]
    accesses = [_whole(x), *(_whole(each, writes=True) for each in outputs)]
    return Kernel(code, node.shape, [x.base, *rooms, *outputs], accesses, parameters.sizes, rows * length * _SORT_COST)


@describe_kernel_op.register(SearchSorted)
def _search(node: SearchSorted, outputs: Sequence[Output]) -> Kernel:
    table, values = node.args
    parameters = Parameters()
    offsets = parameters.length(table.offset), parameters.length(values.offset)
    code = BinarySearchCode(table.dtype, parameters.length(table.shape[0]), offsets, node.counts_equal)
    accesses = [_from_any_row(table), _whole(values), _whole(node, writes=True)]
    buffers = [table.base, values.base, node]
    return Kernel(code, node.shape, buffers, accesses, parameters.sizes, node.shape[0] * _SEARCH_COST)


@describe_kernel_op.register(Nonzero)
def _nonzero(node: Nonzero, outputs: Sequence[Output]) -> Kernel:
    (mask,), parameters = node.args, Parameters()
    code = NonzeroCode(parameters.length(mask.shape[0]), parameters.length(mask.offset))
    accesses = [_from_any_row(mask), _from_any_row(node, writes=True)]
    cost = mask.shape[0] * _PICK_COST
    return Kernel(code, (1,), [mask.base, node], accesses, parameters.sizes, cost, is_divisible=False)
