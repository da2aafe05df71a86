"""A run's state as plain data, from which it can be resumed. Each part of a run saves and restores its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.generators import generator_kind
from ..data.order import describe_order
from .history import History

Snapshot = dict[str, Any]


@dataclass
class PastRun:
    """What a run has shown, and what another needs to go on from it. It holds no graph and no data."""

    history: History
    stop_reason: str | None
    last_epoch: np.ndarray  # The outputs of each of its batches.
    best_params: list[Any]  # The snapshot's are from before the closing validation.
    snapshot: Snapshot

    is_live = False

    def past(self) -> "PastRun":
        return self


def _kind(value: Any) -> str:
    if isinstance(value, dict):
        return generator_kind(value)
    return f"{value.dtype}{list(value.shape)}"


def _layout(snapshot: Snapshot) -> dict[str, Any]:
    """Everything that must agree between a snapshot and the run that resumes it."""
    state = snapshot["optimizer_state"]
    return {
        "the algorithm": snapshot["algorithm"],
        "the parameters": list(zip(snapshot["param_names"], map(_kind, snapshot["params"]))),
        "the monitors": snapshot["monitor_names"],
        "the optimizer state": None if state is None else list(map(_kind, state)),
        "the updates": [(str(value.dtype), value.ndim) for value in snapshot["carried"]],
        "the random streams": list(map(_kind, snapshot["generators"])),
        "the training data": describe_order(snapshot["train_order"]),
        "the validation data": describe_order(snapshot["valid_order"]),
    }


def check_fit(snapshot: Snapshot, present: Snapshot, source: str) -> None:
    """Raise unless the run whose state is ``present`` can continue ``snapshot``."""
    theirs, ours = _layout(snapshot), _layout(present)
    if snapshot["optimizer_state"] is None:  # It ended on values that were not finite, so this starts afresh.
        del theirs["the optimizer state"]
    for part, saved in theirs.items():
        if saved != ours[part]:
            raise ValueError(
                f"{source} does not match this run in {part}: it has {saved}, and this run has {ours[part]}"
            )
