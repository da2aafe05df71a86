"""Runs the library's own simplifications, without those that only suit its back ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...helpers.locks import building, compile_lock
from ..graph.traversal import walk
from ..library import RELEASE, Constant, FunctionGraph, Variable, config, module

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
    "psd_solve_to_chol_solve",  # Reads the lower triangle, whichever the solve was told to.
    *["local_add_of_sparse_write"] * (RELEASE < (3, 4)),  # Loses the shape of a term that is broadcast.
)
BACK_END_REWRITES = ("fusion", "inplace", "BlasOpt", "cxx_only")


@contextmanager
def quick_building() -> Iterator[None]:
    """The libraries note where each variable was made, and Aesara runs the C compiler to fold a constant shape."""
    with building(), config.change_flags(traceback__limit=0, cxx=""):
        yield


@contextmanager
def skipping_failed_rewrites() -> Iterator[None]:
    """The libraries skip a rewrite that raises, and log a traceback that is of no use to the user.

    But their handler lets a failed assertion through, and Aesara's rewrites assert what static shapes make untrue.
    """
    rewriter = module("graph.rewriting.basic").NodeProcessingGraphRewriter
    on_error = "ignore" if config.on_opt_error == "warn" else config.on_opt_error
    with compile_lock, config.change_flags(on_opt_error=on_error):
        declared, handle = vars(rewriter)["warn"], rewriter.warn
        try:
            rewriter.warn = staticmethod(lambda error, *at: isinstance(error, AssertionError) or handle(error, *at))
            yield
        finally:
            rewriter.warn = declared


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """Equivalent outputs over the same inputs and shared variables."""
    leaves = [leaf for leaf in walk(outputs)[0] if not isinstance(leaf, Constant)]
    query = module("graph.rewriting.db").RewriteDatabaseQuery(
        include=["fast_run"], exclude=[*BACK_END_REWRITES, *FRAGILE_REWRITES]
    )
    with quick_building(), skipping_failed_rewrites():
        graph = FunctionGraph(leaves, list(outputs), clone=True, copy_inputs=False)
        module("compile.mode").optdb.query(query).rewrite(graph)
    return list(graph.outputs)
