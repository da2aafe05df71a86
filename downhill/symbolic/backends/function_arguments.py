"""The graph that the arguments of a ``function`` describe, checked as the library checks it, and stabilized."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...helpers.warning import warn
from ..graph import traversal
from ..graph.recursion_limit import deeply, depth_of, refuse_depth
from ..library import (
    IS_BEFORE_3,
    AnyVariable,
    Constant,
    SharedVariable,
    Variable,
    config,
    has_named_axes,
    module,
    refuse_other_library,
    tensor,
    undeprecated,
)
from ..random import streams
from ..rewrite.library_rewrites import quick_building
from ..rewrite.named_axes import values_of
from ..rewrite.stabilize import stabilized


class FunctionParts(NamedTuple):
    inputs: list[Variable]
    outputs: list[Variable]
    updates: dict[Variable, Variable]


def is_array(variable: Any) -> bool:
    """Whether it is a dense or a sparse array."""
    return isinstance(variable, AnyVariable) and (
        isinstance(variable.type, tensor.TensorType) or has_named_axes(variable)
    )


def function_parts(
    inputs: Sequence[Any], outputs: Sequence[Any], updates: Any, givens: Any, no_default_updates: Any, on_unused: Any
) -> FunctionParts:
    """With ``givens`` put in, and the default updates added."""
    updates, givens = (list(each.items() if isinstance(each, Mapping) else each or ()) for each in (updates, givens))
    _check_variables(inputs, outputs, [old for old, _ in givens])
    pairs = [value for pair in (*updates, *givens) for value in pair if isinstance(value, AnyVariable)]
    refuse_depth(depth_of(traversal.walk([*outputs, *pairs])[1]), "the function")
    collect = undeprecated(module("compile").rebuild_collect_shared)
    with quick_building():
        _, outputs, (_, updated, _, _) = deeply(
            [*outputs, *pairs],
            lambda: collect(list(outputs), inputs, givens, updates, no_default_updates=no_default_updates or False),
        )
        explicit = {target for target, _ in updates}
        targets = [each for each in updated if each in explicit or streams.default_update_of(each) is not None]
        cut = {each: each.type(each.name) for each in inputs if each.owner}  # The graph behind it is left out.
        results = traversal.rebuild(list(map(values_of, [*outputs, *map(updated.get, targets)])), cut, stop=cut)
        inputs = [cut.get(each, each) for each in inputs]
        _check_use(inputs, traversal.free_inputs(traversal.walk(results)[0]), on_unused or config.on_unused_input)
        results = deeply(results, lambda: stabilized(streams.with_open_draws(results), {}, is_final=True))
    return FunctionParts(inputs, results[: len(outputs)], dict(zip(targets, results[len(outputs) :])))


def _check_variables(inputs: Sequence[Any], outputs: Sequence[Any], replaced: Sequence[Any]) -> None:
    for argument, variables in (("inputs", inputs), ("outputs", outputs)):
        for each in variables:
            if not is_array(each):
                refuse_other_library(each, argument)
                found = each.type if isinstance(each, AnyVariable) else type(each).__name__
                raise TypeError(f"{argument} must be symbolic arrays, dense or sparse, not {found}")
    for position, each in enumerate(inputs):
        if isinstance(each, (Constant, SharedVariable)):
            raise TypeError(
                f"the input {each} has a value of its own; pass a new input, and put that in its place with givens="
            )
        if each in inputs[:position] or each in replaced:
            raise ValueError(f"{each} is among the inputs twice, or among the givens too; remove one")


def _check_use(inputs: Sequence[Variable], needed: Sequence[Variable], on_unused: str) -> None:
    if on_unused not in ("raise", "warn", "ignore"):
        raise ValueError(f"on_unused_input must be 'raise', 'warn' or 'ignore', not {on_unused!r}")
    if missing := [each for each in needed if each not in inputs]:
        raise module("graph.utils").MissingInputError(f"the function needs {missing}; add them to its inputs or givens")
    if (unused := [each for each in inputs if each not in needed]) and on_unused != "ignore":
        message = f"the function does not use its inputs {unused}; remove them, or pass on_unused_input='ignore'"
        if on_unused == "raise":
            raise module("compile.function.types" if IS_BEFORE_3 else "compile.maker").UnusedInputError(message)
        warn(message)
