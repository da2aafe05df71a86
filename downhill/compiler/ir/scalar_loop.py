"""Scalar loops: each element runs one by itself, as a series or a continued fraction is summed."""

from dataclasses import dataclass
from typing import NamedTuple

from .builder import Builder
from .elementwise import Fn
from .nodes import KernelOp, Node
from .sizes import count


class Operation(NamedTuple):
    """One value of a round. Values are numbered: the states, the constants, and then the operations."""

    function: Fn
    dtype: str
    args: tuple[int, ...]  # Without any, the value is ``number``.
    number: float = 0


class Round(NamedTuple):
    operations: tuple[Operation, ...]
    states: tuple[int, ...]  # The values that the states take next.
    until: int | None  # The value that ends an element's loop.


@dataclass(frozen=True, eq=False, repr=False)
class ScalarLoop(KernelOp):
    """The arguments are vectors: the most rounds, the first states, and the constants.

    The outputs are the last states, and with ``until`` whether that ended the loop.
    """

    round: Round


def as_operand(build: Builder, x: Node) -> Node:
    """The elements of ``x`` as a vector that is either dense or one stored value."""
    x = build.reshape(x, [count(x.shape)])
    return build.dense(x) if any(x.strides) else build.broadcast(build.dense(build.arrange(x, [])), x.shape)
