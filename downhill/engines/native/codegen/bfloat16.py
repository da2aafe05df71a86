"""bfloat16: the upper half of a ``float32``. Two of them share a word, where the CPU multiplies such pairs."""

from llvmlite import ir

from .target import Target
from .vector import Value, declared, llvm_type


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


def multiplies_pairs(target: Target) -> bool:
    return "+avx512bf16" in target.features.split(",")


def rounded(x: Value) -> Value:
    """To the nearest, and at a tie to the even one. It stays a ``float32``."""
    bits = x.bitcast("int32")
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) & -0x10000
    return (x != x).select(x, nearest.bitcast("float32"))


def _narrowed(x: Value) -> Value:
    narrow = x.builder.fptrunc(x.llvm, ir.VectorType(_BFLOAT, x.lanes))
    return x.like(x.builder.bitcast(narrow, llvm_type("int16", x.lanes)), "int16")


def _as_words(halves: Value) -> Value:
    return halves.like(halves.builder.bitcast(halves.llvm, llvm_type("float32", halves.lanes // 2)), "float32")


def neighbours_paired(x: Value) -> Value:
    return _as_words(_narrowed(x))


def paired(first: Value, second: Value) -> Value:
    """A word for each lane of the two."""
    lanes = first.lanes
    halves = _narrowed(first.shuffle(range(2 * lanes), second))
    return _as_words(halves.shuffle([lane + side for lane in range(lanes) for side in (0, lanes)]))


def add_products(a: Value, b: Value, total: Value) -> Value:
    """Both products of each pair of words are added to its lane."""
    pairs = [total.builder.bitcast(each.llvm, ir.VectorType(_BFLOAT, 2 * total.lanes)) for each in (a, b)]
    name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * total.lanes}"
    return total.like(declared(total.builder, name, total.llvm.type, [total.llvm, *pairs]))
