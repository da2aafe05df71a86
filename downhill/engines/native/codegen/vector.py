"""SSA values, scalar or SIMD. Python's operators on them write the instructions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

INT32 = ir.IntType(32)
_TYPES = {"bool": ir.IntType(1), "float32": ir.FloatType(), "float64": ir.DoubleType()}


def llvm_type(dtype: str, lanes: int = 0) -> Any:
    element = _TYPES.get(dtype) or ir.IntType(8 * np.dtype(dtype).itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def type_suffix(dtype: str, lanes: int) -> str:
    bits = 1 if dtype == "bool" else 8 * np.dtype(dtype).itemsize
    return f"{f'v{lanes}' if lanes else ''}{'f' if dtype.startswith('float') else 'i'}{bits}"


def declared(builder: Any, name: str, result: Any, args: Sequence[Any]) -> Any:
    """Call an intrinsic or an external function, which is declared on first use."""
    function = builder.module.globals.get(name)
    function = function or ir.Function(builder.module, ir.FunctionType(result, [arg.type for arg in args]), name)
    return builder.call(function, args)


def _arithmetic(on_floats: str, on_integers: str, on_booleans: str, reflected: bool = False) -> Callable[..., "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        left, right = self.match(other)[:: -1 if reflected else 1]
        name = on_floats if self.is_float else on_booleans if self.dtype == "bool" else on_integers
        return left.like(getattr(self.builder, name)(left.llvm, right.llvm))

    return method


def _comparison(symbol: str) -> Callable[..., "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        left, right = self.match(other)
        if self.is_float:
            compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        else:
            compare = self.builder.icmp_signed if self.is_signed else self.builder.icmp_unsigned
        return left.like(compare(symbol, left.llvm, right.llvm), "bool")

    return method


class Value:
    """A scalar, or a vector of ``lanes`` elements. Scalars and Python numbers are spread as needed."""

    def __init__(self, builder: Any, llvm: Any, dtype: str) -> None:
        self.builder, self.llvm, self.dtype = builder, llvm, dtype
        self.lanes = llvm.type.count if isinstance(llvm.type, ir.VectorType) else 0
        self.is_float, self.is_signed = dtype.startswith("float"), dtype.startswith("int")

    @classmethod
    def of(cls, builder: Any, number: Any, dtype: str) -> "Value":
        """A constant; a sequence makes a vector."""
        convert = float if dtype.startswith("float") else int
        if isinstance(number, Sequence):
            return cls(builder, ir.Constant(llvm_type(dtype, len(number)), [convert(each) for each in number]), dtype)
        return cls(builder, ir.Constant(llvm_type(dtype), convert(number)), dtype)

    def like(self, llvm: Any, dtype: str | None = None) -> "Value":
        return Value(self.builder, llvm, dtype or self.dtype)

    def splat(self, lanes: int) -> "Value":
        if self.lanes or not lanes:
            return self
        single = self.builder.insert_element(ir.Constant(llvm_type(self.dtype, 1), ir.Undefined), self.llvm, INT32(0))
        return self.like(single).shuffle([0] * lanes)

    def match(self, *others: Any) -> list["Value"]:
        values = [
            self,
            *(each if isinstance(each, Value) else Value.of(self.builder, each, self.dtype) for each in others),
        ]
        lanes = max(value.lanes for value in values)
        return [value.splat(lanes) for value in values]

    def shuffle(self, picks: Sequence[int], other: "Value | None" = None) -> "Value":
        mask = ir.Constant(ir.VectorType(INT32, len(picks)), list(picks))
        return self.like(self.builder.shuffle_vector(self.llvm, (self if other is None else other).llvm, mask))

    def lane(self, index: "Value | int") -> "Value":
        if not self.lanes:
            return self
        return self.like(
            self.builder.extract_element(self.llvm, index.llvm if isinstance(index, Value) else INT32(index))
        )

    def reduce_lanes(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All lanes combined into a scalar, pairwise."""
        value = self
        while value.lanes > 1:
            half = value.lanes // 2
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value.lane(0)

    def bits(self) -> "Value":
        """Of a condition: an integer with a bit for each lane."""
        packed = self.builder.bitcast(self.llvm, ir.IntType(self.lanes)) if self.lanes else self.llvm
        return self.like(self.builder.zext(packed, llvm_type("int64")), "int64")

    def lowest_bit(self) -> "Value":
        """Its position, in an integer that is not zero."""
        return self.like(self.builder.cttz(self.llvm, llvm_type("bool")(1)))

    def select(self, then: Any, otherwise: Any) -> "Value":
        """``then`` where this is true, else ``otherwise``. One of the two must be a value."""
        first, second = then.match(otherwise) if isinstance(then, Value) else otherwise.match(then)[::-1]
        first, second = first.splat(self.lanes), second.splat(self.lanes)
        return first.like(self.builder.select(self.llvm, first.llvm, second.llvm))

    def intrinsic(self, name: str, *others: Any) -> "Value":
        args = self.match(*others)
        name = f"llvm.{name}.{type_suffix(self.dtype, args[0].lanes)}"
        return self.like(declared(self.builder, name, args[0].llvm.type, [arg.llvm for arg in args]))

    def fma(self, factor: Any, addend: Any) -> "Value":
        return self.intrinsic("fmuladd", factor, addend)

    def bitcast(self, dtype: str) -> "Value":
        return self.like(self.builder.bitcast(self.llvm, llvm_type(dtype, self.lanes)), dtype)

    def cast(self, dtype: str) -> "Value":
        if dtype == "bool":
            return self if self.dtype == "bool" else self != 0
        builder, wanted = self.builder, llvm_type(dtype, self.lanes)
        grows = self.dtype == "bool" or np.dtype(dtype).itemsize > np.dtype(self.dtype).itemsize
        if wanted == self.llvm.type:
            return self.like(self.llvm, dtype)
        if self.is_float and dtype.startswith("float"):
            convert = builder.fpext if grows else builder.fptrunc
        elif self.is_float:
            # Out of range, LLVM's conversion is undefined, and the result might go on to be an index.
            whole = "int64" if dtype != "int32" else dtype
            inside = (abs(self) < 2.0 ** (8 * np.dtype(whole).itemsize - 1)).select(self, np.iinfo(whole).min)
            return self.like(builder.fptosi(inside.llvm, llvm_type(whole, self.lanes)), whole).cast(dtype)
        elif dtype.startswith("float"):
            convert = builder.sitofp if self.is_signed else builder.uitofp
        else:
            convert = builder.trunc if not grows else builder.sext if self.is_signed else builder.zext
        return self.like(convert(self.llvm, wanted), dtype)

    def __neg__(self) -> "Value":
        return self.like(self.builder.fneg(self.llvm)) if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __invert__(self) -> "Value":
        return self ^ (1 if self.dtype == "bool" else -1)

    __add__ = __radd__ = _arithmetic("fadd", "add", "or_")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul", "and_")
    __sub__, __rsub__ = _arithmetic("fsub", "sub", "xor"), _arithmetic("fsub", "sub", "xor", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "", ""), _arithmetic("fdiv", "", "", reflected=True)
    __floordiv__ = _arithmetic("", "sdiv", "")  # For numbers that are not negative.
    __and__, __or__, __xor__ = (_arithmetic("", name, name) for name in ("and_", "or_", "xor"))
    __lshift__, __rshift__ = _arithmetic("", "shl", ""), _arithmetic("", "ashr", "")
    __lt__, __le__, __gt__, __ge__ = (_comparison(symbol) for symbol in ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("a value in generated code is not known while that code is written")
