"""Map-reduce: splits an update's kernels at its sums over rows, or says why that cannot be done exactly."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import Unsupported
from ..ir.elementwise import Fn
from ..ir.nodes import Map, Node, Slot, in_order
from ..ir.sizes import Binding, Dim, has_rows, is_rows, unit_of
from .kernels import Kernel
from .stages import Stage, TiledKernel, form_stages, tile_kernel

_BOOKKEEPING = (Fn.CAST, Fn.COPY, Fn.NEGATIVE)


@dataclass
class MapReduce:
    over_rows: list[Stage]  # What rows need, and last the one stage that passes over them.
    totals: dict[Node, Fn]  # What that stage leaves, and how the results of its blocks merge.
    finish: list[Stage]  # The rest of the update, which reads the totals.


def split_at_reductions(kernels: Sequence[Kernel], rows: Dim, value: Binding) -> MapReduce:
    if not is_rows(rows):
        raise Unsupported("a parameter or a constant that has an entry for each row")
    by_rows = [tile_kernel(kernel, value, must_follow_rows=True) for kernel in kernels if _touches_rows(kernel)]
    if not by_rows:
        raise Unsupported("a loss that does not use its data")
    if not all(each.kernel.is_divisible for each in by_rows):
        raise Unsupported("cumsum, a scan, a sort or another operation that runs along the rows")
    for each in by_rows:
        _require_own_rows(each, rows)
    totals = {buffer: merge for each in by_rows for buffer, merge in each.writes.items() if merge}
    read = [buffer for each in by_rows for buffer in each.by_block if buffer not in each.writes]
    needed = in_order(read)
    if fed_back := [node for node in needed if node in totals]:
        raise Unsupported(_describe_feedback(fed_back[0], totals[fed_back[0]], needed))
    others = [kernel for kernel in kernels if not _touches_rows(kernel)]
    computed = {node for node in needed if not isinstance(node, Slot)}
    before = [kernel for kernel in others if any(each.writes and each.buffer in computed for each in kernel.accesses)]
    return MapReduce([*form_stages(before, value), Stage(by_rows)], totals, form_stages(others, value))


def _touches_rows(kernel: Kernel) -> bool:
    return has_rows(kernel.shape) or any(has_rows(buffer.shape) for buffer in kernel.buffers)


def _require_own_rows(placed: TiledKernel, rows: Dim) -> None:
    """Each block must read and write only its own rows, apart from totals that can be merged."""
    kernel = placed.kernel
    if Fn.SET in placed.writes.values():
        raise Unsupported("set_subtensor with an index from each row")
    follows_rows = unit_of(kernel.shape[placed.axis]) == rows and not has_rows(kernel.shape[placed.axis + 1 :])
    is_block_local = all(fits for buffer, fits in placed.by_block.items() if has_rows(buffer.shape))
    leaves_totals = all(merge or has_rows(buffer.shape) for buffer, merge in placed.writes.items())
    if not (follows_rows and is_block_local and leaves_totals):
        raise Unsupported("a slice, an index, a join or a product that relates different rows")


def _describe_feedback(total: Node, merge: Fn, needed: Sequence[Node]) -> str:
    reached, functions = {total}, []
    for node in needed:
        if not has_rows(node.shape) and not reached.isdisjoint(node.args):
            reached.add(node)
            functions += [node.function.label] if isinstance(node, Map) and node.function not in _BOOKKEEPING else []
    through = f" through {', '.join(dict.fromkeys(functions))}" if functions else ""
    return f"a {merge.traits.reduction} or mean over the rows that flows{through} back into each row or its gradient"
