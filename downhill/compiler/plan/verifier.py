"""Verifier: checks that kernels and stages are in an order in which they can run. The tests run it on every plan."""

from collections.abc import Sequence

from ..ir.nodes import Leaf, Node
from ..ir.verifier import require
from .kernels import Kernel
from .stages import Stage


def verify_kernels(kernels: Sequence[Kernel]) -> None:
    written: set[Node] = set()
    for kernel in kernels:
        own = {access.buffer for access in kernel.accesses if access.writes}
        for buffer in {access.buffer for access in kernel.accesses}:
            require(buffer in kernel.buffers, kernel.code, "it is given each buffer that it touches")
            if not isinstance(buffer, Leaf):
                require((buffer in own) != (buffer in written), kernel.code, "a buffer is written once, and then read")
        written |= own


def verify_stages(kernels: Sequence[Kernel], stages: Sequence[Stage]) -> None:
    """Two kernels that share a written buffer keep their order, and in one stage they keep to their blocks."""
    found = {
        each.kernel: (n, place, each) for n, stage in enumerate(stages) for place, each in enumerate(stage.kernels)
    }
    require(len(found) == len(kernels), stages, "each kernel has one place")
    users: dict[Node, list[Kernel]] = {}
    for kernel in kernels:
        number, place, later = found[kernel]
        for buffer, is_by_block in later.by_block.items():
            for other_number, other_place, earlier in map(found.__getitem__, users.setdefault(buffer, [])):
                if buffer in later.writes or buffer in earlier.writes:
                    require((other_number, other_place) < (number, place), kernel.code, "it runs after what it needs")
                    is_together = is_by_block and earlier.by_block[buffer] and earlier.units == later.units
                    require(other_number < number or is_together, kernel.code, "in one stage it keeps to its block")
            users[buffer].append(kernel)
