"""Lets the libraries, which walk graphs by recursion, work on deep ones."""

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ...helpers.locks import compile_lock
from ..library import Apply, Variable
from .traversal import walk

Result = TypeVar("Result")

MOST_DEPTH = 50_000  # Operations in a chain.
_SHALLOW = 50
_FRAMES_FOR_EACH_LEVEL = 8
_BYTES_FOR_EACH_FRAME = 1024


def depth_of(nodes: Sequence[Apply]) -> int:
    """The longest chain among nodes that are in order. The graph inside a loop counts at its place."""
    depths: dict[Apply, int] = {}
    for node in nodes:
        inner = getattr(node.op, "inner_outputs", None)
        own = 1 + (depth_of(walk(inner)[1]) if inner else 0)
        depths[node] = own + max([depths.get(each.owner, 0) for each in node.inputs], default=0)
    return max(depths.values(), default=0)


def refuse_depth(depth: int, argument: str) -> None:
    if depth > MOST_DEPTH:
        raise ValueError(
            f"{argument} has a chain of {depth:,} operations, and the limit is {MOST_DEPTH:,}; "
            "write the part that repeats with scan"
        )


def deeply(outputs: Iterable[Variable], call: Callable[[], Result]) -> Result:
    """``call()``, with room to recurse through the graph of ``outputs``. It must not take the lock for compiling."""
    if (depth := depth_of(walk(outputs)[1])) <= _SHALLOW:
        return call()
    with compile_lock:  # The limit is the whole process's.
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(frames := limit + _FRAMES_FOR_EACH_LEVEL * depth)
        try:
            return call() if sys.version_info >= (3, 11) else _on_a_larger_stack(call, frames)
        finally:
            sys.setrecursionlimit(limit)


def _on_a_larger_stack(call: Callable[[], Result], frames: int) -> Result:
    """Before Python 3.11, each frame takes room on the stack of its thread."""
    with ThreadPoolExecutor(1) as helper:
        size = threading.stack_size(2**20 * (8 + frames * _BYTES_FOR_EACH_FRAME // 2**20))
        try:
            result = helper.submit(call)
        finally:
            threading.stack_size(size)
        return result.result()
