"""Function builder: a kernel's arguments, control flow, variables and memory."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from ....compiler.plan.kernels import Code, Length
from ....compiler.plan.schedule import CACHE_LINE
from . import layout
from .target import Target
from .vector import INT32, Value, declared, llvm_type, type_suffix

_WORD = ir.IntType(64)
_POINTER = ir.PointerType()


class Register:
    """A value that changes, as in a loop. LLVM keeps it in a register."""

    def __init__(self, frame: "FunctionBuilder", initial: Value) -> None:
        self._like = initial
        with frame.at_entry():
            self._cell = frame.builder.alloca(initial.llvm.type)
        self.set(initial)

    def get(self) -> Value:
        return self._like.like(self._like.builder.load(self._cell))

    def set(self, value: Value) -> None:
        self._like.builder.store(value.splat(self._like.lanes).llvm, self._cell)


class Buffer:
    """Typed memory. Elements that a mask leaves out are not touched, and read as zero."""

    def __init__(self, frame: "FunctionBuilder", pointer: Any, dtype: str) -> None:
        self._frame, self._pointer, self.dtype = frame, pointer, dtype
        self._stored = "uint8" if dtype == "bool" else dtype
        self._alignment = np.dtype(dtype).itemsize

    def _at(self, index: Any) -> Any:
        index = index if isinstance(index, Value) else self._frame.number(index)
        return self._frame.builder.gep(self._pointer, [index.llvm], source_etype=llvm_type(self._stored))

    def address(self) -> Value:
        builder = self._frame.builder
        return Value(builder, builder.ptrtoint(self._pointer, _WORD), "int64")

    def _pointers(self, indices: Value) -> Any:
        addresses = self.address() + indices * self._alignment
        return self._frame.builder.inttoptr(addresses.llvm, ir.VectorType(_POINTER, indices.lanes))

    def shifted(self, index: Any) -> "Buffer":
        return Buffer(self._frame, self._at(index), self.dtype)

    def load(self, index: Any, lanes: int = 0, mask: Value | None = None) -> Value:
        """Consecutive elements from a scalar index, or one for each lane of a vector of indices."""
        builder = self._frame.builder
        is_gather = isinstance(index, Value) and index.lanes > 0
        if mask is None and not is_gather:
            loaded = builder.load(self._at(index), typ=llvm_type(self._stored, lanes), align=self._alignment)
            return Value(builder, loaded, self._stored).cast(self.dtype)
        count = index.lanes if is_gather else lanes or 1
        where, kind, pointers = self._at(0 if is_gather else index), "load", "p0"
        if is_gather:
            where, kind, pointers = self._pointers(index), "gather", f"v{count}p0"
        mask = (self._frame.number(True, "bool") if mask is None else mask).splat(count)
        vector = llvm_type(self._stored, count)
        name = f"llvm.masked.{kind}.{type_suffix(self._stored, count)}.{pointers}"
        loaded = declared(builder, name, vector, [where, INT32(self._alignment), mask.llvm, ir.Constant(vector, None)])
        value = Value(builder, loaded, self._stored).cast(self.dtype)
        return value if lanes or is_gather else value.lane(0)

    def store(self, index: Any, value: Value, mask: Value | None = None) -> None:
        """To consecutive elements from a scalar index, or to a vector of indices."""
        builder, value = self._frame.builder, value.cast(self._stored)
        if isinstance(index, Value) and index.lanes:
            mask = (self._frame.number(True, "bool") if mask is None else mask).splat(index.lanes)
            name = f"llvm.masked.scatter.{type_suffix(self._stored, index.lanes)}.v{index.lanes}p0"
            declared(
                builder, name, ir.VoidType(), [value.llvm, self._pointers(index), INT32(self._alignment), mask.llvm]
            )
        elif mask is None:
            builder.store(value.llvm, self._at(index), align=self._alignment)
        else:
            name = f"llvm.masked.store.{type_suffix(self._stored, value.lanes)}.p0"
            declared(builder, name, ir.VoidType(), [value.llvm, self._at(index), INT32(self._alignment), mask.llvm])

    def prefetch(self, index: Value, count: int, level: int = 1) -> None:
        """Ask for the lines of some elements in the cache of that level. No address can fault."""
        line = CACHE_LINE // self._alignment
        for offset in sorted({*range(0, count, line), *([count - 1] if count % line else [])}):
            args = [self._at(index + offset), INT32(0), INT32(4 - level), INT32(1)]
            declared(self._frame.builder, "llvm.prefetch.p0", ir.VoidType(), args)

    def clear(self, count: Any) -> None:
        size = (self._frame.number(0) + count) * self._alignment
        args = [self._at(0), ir.IntType(8)(0), size.llvm, ir.IntType(1)(0)]
        declared(self._frame.builder, "llvm.memset.p0.i64", ir.VoidType(), args)


class FunctionBuilder:
    """A function that takes 64-bit integers and returns one."""

    def __init__(self, module: ir.Module, name: str, parameters: int) -> None:
        self.function = ir.Function(module, ir.FunctionType(_WORD, [_WORD] * parameters), name)
        self.function.attributes.add("nounwind")
        self._entry, body = self.function.append_basic_block(), self.function.append_basic_block()
        self.builder = builder = ir.IRBuilder(self._entry)
        self.parameters = [Value(builder, each, "int64") for each in self.function.args]
        builder.branch(body)
        builder.position_at_end(body)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        with self.builder.goto_block(self._entry):
            yield

    def memory_at(self, address: Value, dtype: str) -> Buffer:
        return Buffer(self, self.builder.inttoptr(address.llvm, _POINTER), dtype)

    def number(self, value: Any, dtype: str = "int64") -> Value:
        return Value.of(self.builder, value, dtype)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        builder = self.builder
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition().llvm, body, after)
        builder.position_at_end(body)
        yield
        builder.branch(test)
        builder.position_at_end(after)

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Value | int = 1) -> Iterator[Value]:
        counter = Register(self, self.number(0) + start)
        with self.repeat_while(lambda: counter.get() < stop):
            index, increment = counter.get().match(step)
            yield index
            counter.set(index.like(self.builder.add(index.llvm, increment.llvm, flags=["nsw"])))

    def when(self, condition: Value, likely: bool | None = None) -> Any:
        return self.builder.if_then(condition.llvm, likely)

    def call_function(self, function: ir.Value, args: Sequence[Value]) -> Value:
        return Value(self.builder, self.builder.call(function, [each.llvm for each in args]), "int64")

    def call_address(self, address: Value, *args: Value) -> Value:
        """Call a function of the same kind as this."""
        signature = ir.FunctionType(_WORD, [_WORD] * len(args))
        return self.call_function(self.builder.inttoptr(address.llvm, signature.as_pointer()), args)

    def leave(self, result: Value | int) -> None:
        """Return. It must be the last thing in the function, or in a ``when``."""
        self.builder.ret((self.number(0) + result).llvm)


class Frame(FunctionBuilder):
    """A kernel covers the units from ``first`` to ``end``, and returns the number of a failed check or zero.

    ``is_fresh`` is true for the first block of a task, in which sums over blocks start.
    """

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(ir.Module(), name, 6)
        self.target = target
        call, slots, self._first_unit, end, self._task, fresh = self.parameters
        with self.at_entry():
            self._call, self._slots = self.memory_at(call, "int64"), self.memory_at(slots, "int64")
            steps = self._call.load(layout.CALL_STEPS)
            self.first, self.end, self.is_fresh = self._first_unit * steps, end * steps, fresh != 0
        self.error = Register(self, self.number(0))
        self._arguments: dict[Any, Any] = {}

    def finish(self) -> str:
        self.leave(self.error.get())
        return str(self.function.module)

    def length(self, length: Length) -> Any:
        """A fixed length as it is, and a named one as the value that the call brings."""
        if isinstance(length, int):
            return length
        if length not in self._arguments:
            with self.at_entry():
                self._arguments[length] = self._call.load(self._call.load(layout.CALL_WORDS) - (1 + int(length[1:])))
        return self._arguments[length]

    def buffer(self, number: int, dtype: str) -> Buffer:
        if number not in self._arguments:
            with self.at_entry():
                words = self._call.shifted(layout.CALL_HEADER + number * layout.BUFFER_WORDS)
                address = self._slots.load(words.load(layout.BUFFER_SLOT)) + words.load(layout.BUFFER_OFFSET)
                address += self._first_unit * words.load(layout.BUFFER_PER_UNIT)
                self._arguments[number] = self.memory_at(
                    address + self._task * words.load(layout.BUFFER_PER_TASK), dtype
                )
        return self._arguments[number]

    def scratch(self, count: int, dtype: str) -> Buffer:
        with self.at_entry():
            cell = self.builder.alloca(ir.ArrayType(ir.IntType(8), count * np.dtype(dtype).itemsize))
            cell.align = CACHE_LINE
            return self.memory_at(Value(self.builder, self.builder.ptrtoint(cell, _WORD), "int64"), dtype)

    def mask(self, count: Any, lanes: int) -> Value | None:
        """True in the first ``count`` lanes, or None if that is known to be all."""
        if isinstance(count, int):
            return None if count >= lanes else self.number([lane < count for lane in range(lanes)], "bool")
        return self.number(range(lanes), "int32") < (count < lanes).select(count, lanes).cast("int32")

    def vectors(self, start: Any, stop: Any, lanes: int) -> Iterator[tuple[Value, Value | None]]:
        """The position and the mask of each place where the body of a vector loop must be written."""
        if isinstance(start, int) and isinstance(stop, int):
            left = (stop - start) % lanes
            if stop - start >= lanes:
                with self.loop(start, stop - left, lanes) as index:
                    yield index, None
            if left:
                yield self.number(stop - left), self.mask(left, lanes)
            return
        left = (stop - start) & (lanes - 1)
        with self.loop(start, stop - left, lanes) as index:
            yield index, None
        with self.when(left != 0):
            yield stop - left, self.mask(left, lanes)


@functools.singledispatch
def emit_code(code: Code, frame: Frame) -> None:
    """Write a kernel into a frame. Each kind of code registers its emitter here."""
    raise NotImplementedError(type(code).__name__)
