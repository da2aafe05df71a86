"""Describes a group of nodes as a kernel."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..ir.nodes import VIRTUAL, Node, Shape, dense_strides
from ..ir.sizes import Dim
from .kernels import Access, Arguments, Instruction, Kernel, Loop, Product, Ref, SparseProduct

_EFFECTS = ("reduce", "scatter", "cumulate", "check")
# Hundredths of a nanosecond for each float32 element. They decide only whether threads are worth waking.
_COSTS = {"load": 3, "store": 4, "reduce": 4, "scatter": 20, "cumulate": 100, "divide": 6, "sqrt": 8}
_CHEAP = {"literal", "size", "copy", "cast", "add", "subtract", "multiply", "square", "switch", "negative", "and"}
_CHEAP |= {"absolute", "sign", "maximum", "minimum", "less", "greater", "less_equal", "greater_equal", "equal"}
_MULTIPLY_ADDS_IN_A_NANOSECOND = 80


def loop_shape(node: Node) -> Shape:
    return node.args[0].shape if node.op in _EFFECTS else node.shape


class _Place(NamedTuple):
    """A ``Ref`` before loops are merged and sizes are named."""

    buffer: Node | None
    offset: Dim
    strides: Shape
    window: tuple[tuple[int, Dim, Dim], ...] = ()


class _LoopWriter:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.body: list[tuple[Instruction, _Place | None]] = []
        self.accesses: list[Access] = []
        self.errors: list[tuple[type[Exception], str]] = []
        self.values: dict[Node, int] = {}

    def add(
        self, op: str, dtype: str, args: Sequence[int] = (), place: _Place | None = None, detail: object = None
    ) -> int:
        self.body.append((Instruction(op, dtype, tuple(args), None, detail), place))
        return len(self.body) - 1

    def value(self, node: Node) -> int:
        if node not in self.values:
            self.values[node] = self.load(node)
        return self.values[node]

    def load(self, source: Node, args: Sequence[int] = (), window: tuple = ()) -> int:
        base = source.base
        if base.op in ("literal", "size"):
            value = self.add(base.op, base.dtype, detail=base.detail)
            if not window:
                return value
            return self.add("within", source.dtype, [value, *args], _Place(None, 0, source.strides, window))
        if base.op not in VIRTUAL:
            self.accesses.append(Access(base, source.offset, source.strides, source.shape))
        place = _Place(None if base.op in VIRTUAL else base, source.offset, source.strides, window)
        return self.add("load", source.dtype, args, place)

    def compute(self, node: Node) -> None:
        first, *others = node.args
        if node.op == "paste":
            spans = zip(node.detail, first.shape, node.shape)
            window = tuple(
                (axis, start, length) for axis, (start, length, whole) in enumerate(spans) if length != whole
            )
            self.values[node] = self.load(first, [self.value(others[0])], window)
        elif node.op == "gather":
            self.values[node] = self.load(first, [self.value(index) for index in others])
        elif node.detail == "copy":
            self.values[node] = self.value(first)
        else:
            self.values[node] = self.add(node.detail, node.dtype, [self.value(arg) for arg in node.args])

    def operands(self, node: Node) -> list[int]:
        return [self.value(arg) for arg in (node.args[0], *node.args[2:])]

    def store(self, node: Node, buffer: Node, offset: int) -> None:
        self.accesses.append(Access(buffer, offset, node.strides, node.shape, writes=True))
        self.add("store", node.dtype, [self.values[node]], _Place(buffer, offset, node.strides))

    def effect(self, node: Node) -> None:
        args = self.operands(node)
        if node.op == "check":
            self.errors.append(node.detail)
            self.add("check", "bool", args, detail=len(self.errors))
        elif node.op == "scatter":
            where = node.args[1]
            # Described as touching all of its buffer from every row, which is what the indices may do.
            self.accesses.append(Access(node, 0, (0,) * len(self.shape), self.shape, True, node.detail))
            self.add(
                "scatter",
                node.dtype,
                args,
                _Place(node, where.offset, where.strides),
                (node.detail, math.prod(node.shape)),
            )
        else:
            function, axes = node.detail
            kept = iter(node.strides)
            strides = tuple(
                0 if axis in axes and node.op == "reduce" else next(kept) for axis in range(len(self.shape))
            )
            self.accesses.append(Access(node, 0, strides, self.shape, True, function))
            self.add(node.op, node.dtype, args, _Place(node, 0, strides), (function, axes[0]))

    def merged_axes(self) -> list[list[int]]:
        """Runs of axes that every access steps through as if they were one."""
        places = [place for _, place in self.body if place]
        separate = {axis for place in places for axis, _, _ in place.window}
        separate |= {instruction.detail[1] for instruction, _ in self.body if instruction.op == "cumulate"}
        runs: list[list[int]] = []
        for axis, length in enumerate(self.shape):
            if length == 1 and axis:
                continue
            last = runs[-1][-1] if runs else None
            if (
                last is not None
                and not {last, axis} & separate
                and all(
                    place.strides[last] == place.strides[axis] * length or self.shape[last] == 1 for place in places
                )
            ):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        return runs


def describe_loop(group: Sequence[Node], targets: Mapping[Node, tuple[Node, int]]) -> Kernel:
    shape = loop_shape(group[0])
    writer = _LoopWriter(shape)
    for node in group:
        writer.operands(node) if node.op in _EFFECTS else writer.compute(node)
    for node in group:  # Last, as a store may overwrite what was loaded.
        if node.op in _EFFECTS:
            writer.effect(node)
        elif node in targets:
            writer.store(node, *targets[node])

    runs = writer.merged_axes()
    loop_of = {axis: number for number, run in enumerate(runs) for axis in run}
    arguments = Arguments()
    name = arguments.length
    body = []
    for instruction, place in writer.body:
        if place is not None:
            strides = [*([place.strides[run[-1]] for run in runs] or [0]), *place.strides[len(shape) :]]
            window = tuple((loop_of[axis], name(start), name(length)) for axis, start, length in place.window)
            buffer = None if place.buffer is None else arguments.buffer(place.buffer)
            instruction = instruction._replace(ref=Ref(buffer, name(place.offset), tuple(map(name, strides)), window))
        if instruction.op == "size":
            instruction = instruction._replace(detail=name(instruction.detail))
        elif instruction.op == "scatter":
            instruction = instruction._replace(detail=(instruction.detail[0], name(instruction.detail[1])))
        elif instruction.op in ("reduce", "cumulate"):
            instruction = instruction._replace(detail=(instruction.detail[0], loop_of[instruction.detail[1]]))
        body.append(instruction)
    lengths = [math.prod(shape[axis] for axis in run) for run in runs]
    code = Loop(tuple(map(name, lengths[1:])), tuple(body), is_scalar=not shape)
    cost = sum(_COSTS.get(each.op, 1 if each.op in _CHEAP else 20) * (1 + (each.dtype[-2:] == "64")) for each in body)
    return Kernel(
        code,
        shape or (1,),
        arguments.buffers,
        writer.accesses,
        arguments.sizes,
        cost=math.prod(shape) * cost + math.prod(lengths[:-1]) * 20 * len(body),
        scale=math.prod(shape[axis] for axis in runs[0][1:]) if runs else 1,
        is_divisible=bool(shape) and not any(each.op == "cumulate" and each.detail[1] == 0 for each in body),
        errors=writer.errors,
    )


def describe_product(node: Node) -> Kernel:
    a, b = node.args
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    shape = (*batch, rows, depth, columns)
    arguments = Arguments(reserved=1)
    arguments.buffers = [a.base, b.base, node]
    name = arguments.length
    refs = [Ref(i, name(each.offset), tuple(map(name, each.strides))) for i, each in enumerate(node.args)]
    result = dense_strides(node.shape)
    accesses = [
        Access(a.base, a.offset, (*a.strides, 0), shape),
        Access(b.base, b.offset, (*b.strides[:-2], 0, *b.strides[-2:]), shape),
        Access(node, 0, (*result[:-1], 0, result[-1]), shape, writes=True, combine="add"),
    ]
    code = Product(node.dtype, name(rows), name(depth), name(columns), refs[0], refs[1], bool(batch))
    padded = math.prod(shape[:-1]) * ((columns + 15) // 16 * 16)
    cost = padded * 25 * np.dtype(node.dtype).itemsize // _MULTIPLY_ADDS_IN_A_NANOSECOND
    return Kernel(code, shape, arguments.buffers, accesses, arguments.sizes, cost)


def describe_sparse(node: Node) -> Kernel:
    pointers, indices, data, dense = node.args
    (rows, is_transposed), columns = node.detail, node.shape[1]
    shape = (rows, columns)
    arguments = Arguments()
    name = arguments.length
    by_row, anywhere = (columns, 1), (0, 1)
    accesses = [
        Access(dense.base, dense.offset, by_row if is_transposed else anywhere, shape),
        Access(node, 0, anywhere if is_transposed else by_row, shape, writes=True, combine="add"),
    ]
    size = name(math.prod(node.shape)) if is_transposed else 0
    code = SparseProduct(node.dtype, indices.dtype, data.dtype, name(columns), name(dense.offset), size, is_transposed)
    buffers = [pointers, indices, data, dense.base, node]
    return Kernel(code, shape, buffers, accesses, arguments.sizes, cost=rows * (2000 + 100 * columns))
