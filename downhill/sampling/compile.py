"""``compile_pymc_model``: a PyMC model for nutpie's sampler, on the native engine."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..helpers.locks import compile_lock


def compile_pymc_model(
    model: Any,
    *,
    initial_points: Mapping[Any, Any] | None = None,
    jitter_rvs: Iterable[Any] | None = None,
    default_initialization_strategy: str = "support_point",
    var_names: Iterable[str] | None = None,
    freeze_model: bool = False,
) -> Any:
    """What ``nutpie.sample`` takes. It needs the extra ``nutpie``. The options are those of nutpie's own.

    Parameters
    ----------
    initial_points
        Starting values of some of the free variables, on their own scales.
    jitter_rvs
        The variables whose starts are moved at random; by default all that start at their support points.
    default_initialization_strategy
        Where the others start: ``"support_point"`` or ``"prior"``.
    var_names
        The deterministics and the transformed variables to keep; by default all.
    freeze_model
        Take the data and the dimensions as constants, so that ``with_data`` has none to change.
    """
    with compile_lock:  # A fork during an import would leave the child waiting for it.
        from .nutpie_model import NativeModel

    return NativeModel.of(model, initial_points, jitter_rvs, default_initialization_strategy, var_names, freeze_model)
