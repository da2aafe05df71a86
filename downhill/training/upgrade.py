"""Upgrades an older checkpoint or pickled optimizer to today's layout, so that nothing else knows of versions."""

from typing import Any, NamedTuple

import numpy as np

from ..symbolic.library import Variable
from ..updates.objective import Objective
from ..updates.options import Options
from ..updates.settings import Settings
from ..updates.transforms import NO_STAGES, Stages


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


class FormerOverride(NamedTuple):
    attributes: dict[str, Any]
    stages: Stages


class FormerSettings:
    """Of an optimizer that was pickled while it held all its settings as attributes."""

    options: Options
    attributes: dict[str, Any]
    shaping: Stages
    overrides: dict[Variable, FormerOverride]


def upgraded_optimizer(attributes: dict[str, Any], slots: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The state of such an optimizer as it would be pickled now."""

    def settings_of(given: dict[str, Any], stages: Stages) -> Settings:
        own = {name: value for name, value in given.items() if name not in ("_options", "_count", "_limits", "_bounds")}
        whole = attributes | given
        return Settings(
            whole["_options"], whole.get("_count"), whole.get("_limits", {}), whole.get("_bounds", {}), stages, own
        )

    former, _ = slots.pop("_setup"), slots.pop("_reusable")
    settings = settings_of(attributes, former.shaping if former else NO_STAGES)
    settings.overrides = {param: settings_of(*each) for param, each in former.overrides.items()} if former else {}
    for saved in filter(None, [slots["_run"] and slots["_run"].snapshot, slots["_copied_state"]]):
        saved.setdefault("previous_params", [])
        if "record" in saved:
            upgraded(saved | {"version": 2})
    old = slots["_objective"]
    monitors = zip(old.monitor_names[1:], old.monitors)
    slots["_objective"] = Objective(
        old.loss, old.params, old.inputs, old.updates, list(monitors), old.monitor_gradients
    )
    slots["_objective"].column_names = old.column_names
    slots |= {"_bound_settings": settings, "_model_settings": former and settings, "_cached_model": None}
    return dict(settings.attributes), slots
