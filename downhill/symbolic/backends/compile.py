"""Compiles a graph with the library's own back end, around the places where that crashes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...helpers.locks import compile_lock
from ..graph.recursion_limit import deeply
from ..library import IS_AESARA, config, function, module
from ..random.threefry import spelled_out
from ..rewrite.library_rewrites import FRAGILE_REWRITES, skipping_failed_rewrites


def compile_function(inputs: Any, outputs: Any, updates: Any, mode: Any) -> Any:
    results = spelled_out([*outputs, *(value for _, value in updates)])
    outputs, updates = results[: len(outputs)], [(old, new) for (old, _), new in zip(updates, results[len(outputs) :])]
    options = {"updates": updates, "mode": mode.excluding(*FRAGILE_REWRITES), "on_unused_input": "ignore"}
    with compile_lock, _loadable_batched_dot(), skipping_failed_rewrites():
        return deeply(results, lambda: function(inputs, outputs, **options))


@contextmanager
def _loadable_batched_dot() -> Iterator[None]:
    """Aesara from pip has no BLAS, and its C code for this op then fails to load. Its NumPy code works.

    A rewrite would miss the op inside a ``scan``, which compiles with a mode of its own.
    """
    if not IS_AESARA or config.blas__ldflags:
        yield
        return
    kind = module("tensor.blas").BatchedDot
    kind.make_thunk = module("graph.op").Op.make_thunk
    try:
        yield
    finally:
        del kind.make_thunk
