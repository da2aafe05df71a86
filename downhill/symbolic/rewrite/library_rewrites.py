"""Runs the library's own simplifications, without those that only suit its back ends."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from ...helpers.locks import building, compile_lock
from ..graph.traversal import walk
from ..library import Constant, FunctionGraph, Variable, config, module

Result = TypeVar("Result")

# Each of these has crashed or changed a result. tests/random_graphs.py finds them.
FRAGILE_REWRITES = (
    "local_IncSubtensor_serialize",  # Crashes on two gathers from one parameter of static shape.
    "pre_local_IncSubtensor_serialize",
    "blockwise_inplace",  # A solve that overwrites its argument may return it read-only.
    "dot_diag_to_elemwise",  # Gives the wrong shape for a stack of matrices with a side of one.
    "local_dimshuffle_subtensor",  # Takes the first element for a slice that runs backwards.
    "local_div_to_reciprocal",  # Divides in float32 if the divisor is float32 or a small integer.
    "local_log_erfc",  # Fails on float32. The stabilizer has done its work by then.
    "local_subtensor_of_adv_subtensor",  # Slices an index array that is broadcast.
)
_BACK_END_REWRITES = ("fusion", "inplace", "BlasOpt", "cxx_only")


@contextmanager
def quick_building() -> Iterator[None]:
    """The libraries note where each variable was made, and Aesara runs the C compiler to fold a constant shape."""
    with building(), config.change_flags(traceback__limit=0, cxx=""):
        yield


def with_sound_rewrites(attempt: Callable[[Sequence[str]], Result]) -> Result:
    """``attempt(names of the rewrites to leave out)``, made again without any rewrite that crashes.

    The libraries skip a rewrite that raises, and log a traceback that is of no use to the user. But they let a
    failed assertion through, and Aesara's rewrites assert things that static shapes make untrue.
    """
    excluded = list(FRAGILE_REWRITES)
    on_error = "ignore" if config.on_opt_error == "warn" else config.on_opt_error
    with compile_lock, config.change_flags(on_opt_error=on_error):
        while True:
            try:
                return attempt(excluded)
            except AssertionError as error:
                frames = traceback.extract_tb(error.__traceback__)
                culprits = [each.name for each in frames if each.name.startswith("local_")]
                if not culprits or culprits[0] in excluded:
                    raise
                excluded.append(culprits[0])


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """Equivalent outputs over the same inputs and shared variables."""
    leaves = [leaf for leaf in walk(outputs)[0] if not isinstance(leaf, Constant)]

    def attempt(excluded: Sequence[str]) -> list[Variable]:
        graph = FunctionGraph(leaves, list(outputs), clone=True, copy_inputs=False)
        query = module("graph.rewriting.db").RewriteDatabaseQuery(
            include=["fast_run"], exclude=[*_BACK_END_REWRITES, *excluded]
        )
        module("compile.mode").optdb.query(query).rewrite(graph)
        return list(graph.outputs)

    with quick_building():
        return with_sound_rewrites(attempt)
