"""An optimization barrier: a value that the native engine computes once, and whose factors it does not rearrange."""

from typing import Any

from ..library import Variable, module, tensor

_scalar: Any = module("scalar.basic")


class Barrier(_scalar.ScalarOp):
    """The identity, without a gradient."""

    nin = 1

    def output_types(self, types: Any) -> list[Any]:
        return list(types)

    def impl(self, x: Any) -> Any:
        return x


def barrier(x: Variable) -> Variable:
    return type(tensor.exp)(Barrier())(x)
