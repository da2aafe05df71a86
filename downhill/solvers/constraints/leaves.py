"""The parameters and the inputs that only the constraints have."""

from collections.abc import Sequence
from typing import Any

from ...symbolic.analysis.constraints import mere_limits
from ...symbolic.graph.cache import kept_with, leaves_of
from ...symbolic.graph.traversal import in_creation_order
from ...symbolic.library import Variable, tensor
from ...updates.objective import as_list, check_loss
from ...util import find_inputs_and_params


def with_their_leaves(
    loss: Variable, constraints: Sequence[Variable], params: Any, inputs: Any
) -> tuple[Variable, Any]:
    """The loss, plus a zero for each parameter that it lacks; and its inputs, with those of the constraints."""
    own = leaves_of(check_loss(loss, "loss"))
    found = [find_inputs_and_params(each) for each in constraints]
    lacking = list(dict.fromkeys(each for _, shared in found for each in shared if each not in own.shared))
    if params is not None:
        lacking = [each for each in lacking if any(each is param for param in as_list(params))]
    elif limits := [each for each in mere_limits(constraints) if each in lacking]:
        raise ValueError(
            f"the shared variables {limits} are only limits in the constraints, which fitting them would void; "
            "list the parameters in params="
        )
    if inputs is None and (more := [each for read, _ in found for each in read if each not in own.inputs]):
        inputs = in_creation_order({*own.inputs, *more})
    if not lacking:
        return loss, inputs
    kept = kept_with(loss, "downhill_with_leaves")
    if (key := tuple(lacking)) not in kept:
        kept[key] = loss + tensor.add(*(tensor.zeros_like(each).sum() for each in lacking)).astype(loss.dtype)
    return kept[key], inputs
