"""Scalarization: functions of the C library and of SciPy, called for each lane of a vector."""

import operator

from .. import externals
from ..frame import Frame, Register
from ..vector import INT32, Value, declared, llvm_type


def scipy_symbol(name: str) -> str:
    """The symbol of a function of ``scipy.special``."""
    return externals.PREFIX + name


def scalarized(symbol: str, frame: Frame, *args: Value) -> Value:
    """The function is called in float64."""
    dtype, builder = args[0].dtype, frame.builder
    wide = [arg.cast("float64") for arg in args[0].match(*args[1:])]
    extra = [INT32(0)] if symbol.startswith(externals.PREFIX) else []

    def call(values: list[Value]) -> Value:
        return values[0].like(
            declared(builder, symbol, llvm_type("float64"), [*(each.llvm for each in values), *extra])
        )

    if not (lanes := wide[0].lanes):
        return call(wide).cast(dtype)
    spilled = [frame.scratch(lanes, "float64") for _ in wide]
    for memory, value in zip(spilled, wide):
        memory.store(0, value)
    with frame.loop(0, lanes) as lane:
        spilled[0].store(lane, call([memory.load(lane) for memory in spilled]))
    return spilled[0].load(0, lanes).cast(dtype)


def with_scalar_fallback(frame: Frame, applies: Value, fast: Value, symbol: str, *args: Value) -> Value:
    """``fast`` where it ``applies``; the rare vector with other lanes gets those from a scalar function."""
    result = Register(frame, fast)
    with frame.when((~applies).reduce_lanes(operator.or_), likely=False):
        result.set(applies.select(fast, scalarized(symbol, frame, *args)))
    return result.get()
