"""Upgrades the document of an older checkpoint to today's layout, so that nothing else knows of versions."""

from typing import Any

import numpy as np


def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    if saved["version"] == 1:
        losses = saved["history"]["validations"][:, 1]
        saved["history"]["best"] = int(np.where(np.isfinite(losses), losses, np.inf).argmin()) if len(losses) else None
        saved["is_careful"] = False
    for order in filter(None, (saved["train_order"], saved["valid_order"])):
        order.setdefault("mix", None)  # Then its position is among the rows as they were given.
    # Early files of version 2 differ in these.
    saved["record"].pop("is_from_version_1", None)
    saved.setdefault("previous_params", [])
    saved["unfinished"].setdefault("statistics", saved["unfinished"]["values"][:, :0])
    return saved
