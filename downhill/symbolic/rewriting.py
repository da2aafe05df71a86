"""Runs the library's own simplifications, without those that only suit its back ends."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .graphs import walk
from .library import Constant, FunctionGraph, Variable, config, module

# The libraries keep global settings and caches while they rewrite and compile.
library_lock = threading.RLock()

# On Aesara these crash on two gathers from one parameter of static shape.
FRAGILE_REWRITES = ("local_IncSubtensor_serialize", "pre_local_IncSubtensor_serialize")
_BACK_END_REWRITES = ("fusion", "inplace", "BlasOpt", "cxx_only")


@contextmanager
def without_stack_traces() -> Iterator[None]:
    """The libraries note where each variable was made, which is a third of the time that takes."""
    with library_lock, config.change_flags(traceback__limit=0):
        yield


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """Equivalent outputs over the same inputs and shared variables."""
    leaves = [leaf for leaf in walk(outputs)[0] if not isinstance(leaf, Constant)]
    with without_stack_traces(), config.change_flags(cxx=""):
        graph = FunctionGraph(leaves, list(outputs), clone=True, copy_inputs=False)
        modes = module("compile.mode")
        query = module("graph.rewriting.db").RewriteDatabaseQuery(
            include=["fast_run"], exclude=[*_BACK_END_REWRITES, *FRAGILE_REWRITES]
        )
        modes.optdb.query(query).rewrite(graph)
    return list(graph.outputs)
