"""Migration of a checkpoint to a model that keeps other state than the one that wrote it did."""

from typing import Any

import numpy as np

from ..interop import conventions_of
from .model import Model


def migrated(saved: dict[str, Any], model: Model) -> dict[str, Any]:
    """The checkpoint as this model would have written it; one of another model is left to be refused."""
    if not model.has_rule:  # A solver, whose scratch arrays were once saved.
        saved = saved | {"optimizer_state": []}
    return _without_former_params(saved, model) if saved["version"] == 1 else saved


def _without_former_params(saved: dict[str, Any], model: Model) -> dict[str, Any]:
    """Version 1 trained the variables that a model's library marks as no parameters, such as running statistics."""
    objective, names = model.objective, saved["param_names"]
    marked = conventions_of([objective.loss]).untrainable(objective.loss)
    former = {each.name for each in marked}.intersection(names).difference(objective.param_names)
    kept = [place for place, name in enumerate(names) if name not in former]
    is_current = not former and len(saved["carried"]) == len(model.carried)
    if is_current or not marked or [names[place] for place in kept] != objective.param_names:
        return saved
    new = dict(saved, param_names=objective.param_names)
    for params, carried in (("params", "carried"), ("best_params", "best_carried")):
        values, others = dict(zip(names, saved[params])), list(saved[carried])
        new[params] = [saved[params][place] for place in kept]
        new[carried] = [
            values.get(each.name, each.get_value()) if each in marked - objective.updates.keys() else others.pop(0)
            for each in model.carried
            if others or each in marked
        ] + others
    if former and (state := saved["optimizer_state"]) is not None:
        # After what all parameters share, each has the same number of entries.
        each_has = (len(state) - len(model.optimizer_state)) // len(former)
        first = 2 if saved["algorithm"] == "ESGD" else 0
        gone = {first + each_has * names.index(name) + entry for name in former for entry in range(each_has)}
        new["optimizer_state"] = [value for place, value in enumerate(state) if place not in gone]
    gradients = [place for place, name in enumerate(saved["monitor_names"]) if name[5:-1] in former]
    return _without_monitors(new, gradients)


def _without_monitors(saved: dict[str, Any], places: list[int]) -> dict[str, Any]:
    history, record, unfinished = saved["history"], saved["record"], saved["unfinished"]
    history["epochs"] = np.delete(history["epochs"], places, axis=1)
    history["validations"] = np.delete(history["validations"], [place + 1 for place in places], axis=1)
    unfinished["values"] = np.delete(unfinished["values"], places, axis=1)
    for owner, key in ((saved, "monitor_names"), (record, "best_monitors"), (record, "last_monitors")):
        owner[key] = owner[key] and [value for place, value in enumerate(owner[key]) if place not in places]
    return saved
