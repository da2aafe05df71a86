"""Loop nests: a fused group of nodes as nested loops over affine references."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..ir.elementwise import Fn
from ..ir.nodes import Check, Cumulate, Effect, Gather, Iota, Map, Node, Number, Paste, Reduce, Scatter, SizeValue
from ..ir.sizes import Dim, Shape, count
from .kernels import Access, Instruction, Kernel, LoopNest, Opcode, Parameters, Ref

# In the units of the functions' costs.
_COSTS = {Opcode.LOAD: 3, Opcode.STORE: 4, Opcode.REDUCE: 4, Opcode.SCATTER: 20, Opcode.CUMULATE: 100}
_LEAST_UNCACHED = 2**18  # Elements.

Window = tuple[tuple[int, Dim, Dim], ...]


def loop_shape(node: Node) -> Shape:
    return node.args[0].shape if isinstance(node, Effect) else node.shape


def _row_to_fetch(gather: Gather) -> int:
    """The elements in each row of a table that is too large to be in cache, or zero for another gather."""
    source, index, *others = gather.args
    size, row = count(source.base.shape), source.strides[-1]
    if others or not isinstance(size, int) or not isinstance(row, int) or size < _LEAST_UNCACHED:
        return 0
    return row if index.strides[:1] != (0,) and index.strides[-1:] == (0,) and source.strides[-2] == 1 else 0


class _Place(NamedTuple):
    """A ``Ref`` before loops are merged and sizes are named."""

    buffer: Node | None
    offset: Dim
    strides: Shape
    window: Window = ()


class _NestWriter:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.body: list[tuple[Instruction, _Place | None, Dim]] = []
        self.accesses: list[Access] = []
        self.errors: list[tuple[type[Exception], str]] = []
        self.values: dict[Node, int] = {}

    def add(self, instruction: Instruction, place: _Place | None = None, length: Dim = 0) -> int:
        self.body.append((instruction, place, length))
        return len(self.body) - 1

    def value(self, node: Node) -> int:
        if node not in self.values:
            self.values[node] = self.load(node)
        return self.values[node]

    def values_of(self, nodes: Sequence[Node]) -> tuple[int, ...]:
        return tuple(map(self.value, nodes))

    def load(self, source: Node, args: tuple[int, ...] = (), window: Window = ()) -> int:
        base, dtype = source.base, source.dtype
        if isinstance(base, Number):
            value = self.add(Instruction(Opcode.NUMBER, dtype, number=base.value))
        elif isinstance(base, SizeValue):
            value = self.add(Instruction(Opcode.SIZE, dtype), length=base.size)
        else:
            buffer = None if isinstance(base, Iota) else base
            if buffer is not None:
                self.accesses.append(Access(buffer, source.offset, source.strides, source.shape))
            place = _Place(buffer, source.offset, source.strides, window)
            return self.add(Instruction(Opcode.LOAD, dtype, args), place)
        if not window:
            return value
        return self.add(Instruction(Opcode.WITHIN, dtype, (value, *args)), _Place(None, 0, source.strides, window))

    def compute(self, node: Node) -> int:
        first, *others = node.args
        if isinstance(node, Paste):
            spans = enumerate(zip(node.starts, first.shape, node.shape))
            window = tuple((axis, start, length) for axis, (start, length, whole) in spans if length != whole)
            return self.load(first, self.values_of(others), window)
        if isinstance(node, Gather):
            loaded = self.load(first, self.values_of(others))
            if reach := _row_to_fetch(node):
                self.body[loaded] = (*self.body[loaded][:2], reach)
            return loaded
        assert isinstance(node, Map)
        if node.function is Fn.COPY:
            return self.value(first)
        return self.add(Instruction(Opcode.APPLY, node.dtype, self.values_of(node.args), function=node.function))

    def operands(self, node: Effect) -> tuple[int, ...]:
        return self.values_of([node.args[0], *node.args[2:]])

    def store(self, node: Node, target: Node) -> None:
        self.accesses.append(Access(target.base, target.offset, target.strides, node.shape, writes=True))
        place = _Place(target.base, target.offset, target.strides)
        self.add(Instruction(Opcode.STORE, node.dtype, (self.values[node],)), place)

    def effect(self, node: Effect) -> None:
        args, dtype = self.operands(node), node.dtype
        match node:
            case Check():
                self.errors.append((node.error, node.message))
                self.add(Instruction(Opcode.CHECK, dtype, args, function=Fn.AND, number=len(self.errors)))
            case Scatter(function=function):
                # Described as touching all of its buffer from every row, which is what the indices may do.
                self.accesses.append(Access(node, 0, (0,) * len(self.shape), self.shape, True, function))
                place = _Place(node, node.args[1].offset, node.args[1].strides)
                self.add(Instruction(Opcode.SCATTER, dtype, args, function=function), place, count(node.shape))
            case Reduce(function=function):
                kept = iter(node.strides)
                strides = tuple(0 if axis in node.axes else next(kept) for axis in range(len(self.shape)))
                self.accesses.append(Access(node, 0, strides, self.shape, True, function))
                self.add(Instruction(Opcode.REDUCE, dtype, args, function=function), _Place(node, 0, strides))
            case Cumulate(function=function):
                self.accesses.append(Access(node, 0, node.strides, self.shape, True, function))
                instruction = Instruction(Opcode.CUMULATE, dtype, args, function=function, number=node.axis)
                self.add(instruction, _Place(node, 0, node.strides))

    def merged_axes(self) -> list[list[int]]:
        """Runs of axes that every access steps through as if they were one."""
        places = [place for _, place, _ in self.body if place]
        separate = {axis for place in places for axis, _, _ in place.window}
        separate |= {int(each.number) for each, _, _ in self.body if each.opcode is Opcode.CUMULATE}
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


def describe_loop_nest(group: Sequence[Node], targets: Mapping[Node, Node]) -> Kernel:
    shape = loop_shape(group[0])
    writer = _NestWriter(shape)
    for node in group:
        if isinstance(node, Effect):
            writer.operands(node)
        else:
            writer.values[node] = writer.compute(node)
    for node in group:  # Last, as a store may overwrite what was loaded.
        if isinstance(node, Effect):
            writer.effect(node)
        elif node in targets:
            writer.store(node, targets[node])

    runs = writer.merged_axes()
    loop_of = {axis: number for number, run in enumerate(runs) for axis in run}
    arguments = Parameters()
    name = arguments.length
    body = []
    for instruction, place, size in writer.body:
        if place is not None:
            strides = [*([place.strides[run[-1]] for run in runs] or [0]), *place.strides[len(shape) :]]
            window = tuple((loop_of[axis], name(start), name(length)) for axis, start, length in place.window)
            buffer = None if place.buffer is None else arguments.buffer(place.buffer)
            instruction = instruction._replace(ref=Ref(buffer, name(place.offset), tuple(map(name, strides)), window))
        if size != 0:
            instruction = instruction._replace(length=name(size))
        if instruction.opcode is Opcode.CUMULATE:
            instruction = instruction._replace(number=loop_of[int(instruction.number)])
        body.append(instruction)
    lengths = [count(shape[axis] for axis in run) for run in runs]
    code = LoopNest(tuple(map(name, lengths[1:])), tuple(body), is_scalar=not shape)
    cost = sum(_COSTS.get(each.opcode, each.function.traits.cost) * (1 + (each.dtype[-2:] == "64")) for each in body)
    return Kernel(
        code,
        shape or (1,),
        arguments.buffers,
        writer.accesses,
        arguments.sizes,
        cost=count(shape) * cost + count(lengths[:-1]) * 20 * len(body),
        scale=count(shape[axis] for axis in runs[0][1:]) if runs else 1,
        is_divisible=bool(shape) and not any(each.opcode is Opcode.CUMULATE and each.number == 0 for each in body),
        errors=writer.errors,
    )
