"""The settings of one run: its options and hyperparameters, as its algorithm took them.

An algorithm's ``_prepare`` assigns its hyperparameters as attributes, and its rule reads them there. So each run, and
each parameter with options of its own, has a ``Settings``, which is *bound* to the algorithm while its rule is built.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ..symbolic.graph import traversal
from ..symbolic.graph.hyperparameters import is_number, quickly_shared
from ..symbolic.graph.optimizer_state import UpdateCount
from ..symbolic.library import AnyVariable, Variable
from ..symbolic.rewrite.library_rewrites import quick_building
from . import transforms
from .objective import Objective, distinct_labels
from .options import WHOLE_MODEL_OPTIONS, Options
from .prepared import Prepared


@dataclass(eq=False)
class Settings:
    options: Options = field(default_factory=Options)
    count: Variable = None  # Of the finished updates.
    limits: transforms.Bounds = field(default_factory=dict)
    bounds: Mapping[Variable, tuple[Variable, Variable]] = field(default_factory=dict)  # The same, for a rule to read.
    stages: transforms.Stages = transforms.NO_STAGES
    attributes: Mapping[str, Any] = field(default_factory=dict)  # For one parameter, only those that differ.
    overrides: dict[Variable, "Settings"] = field(default_factory=dict)

    def with_options_of(self, other: "Settings") -> "Settings":
        """The same variables, for another run whose settings differ only in numbers."""
        overrides = {
            param: own.with_options_of(other.overrides.get(param, other)) for param, own in self.overrides.items()
        }
        return Settings(other.options, self.count, other.limits, self.bounds, self.stages, self.attributes, overrides)


class Configurable(Protocol):
    """What taking options needs of an optimizer."""

    _objective: Objective
    _bound_settings: Settings
    _loss: Variable

    def _prepare(self, **kwargs: Any) -> None: ...


def bind(algorithm: Configurable, settings: Settings) -> None:
    algorithm._bound_settings = settings
    vars(algorithm).update(settings.attributes)


@contextmanager
def temporarily(algorithm: Configurable, keeps_success: bool = False) -> Iterator[None]:
    """Take back what the block binds or assigns. With ``keeps_success``, only if it raises."""
    settings, attributes = algorithm._bound_settings, dict(vars(algorithm))
    is_kept = False
    try:
        yield
        is_kept = keeps_success
    finally:
        if not is_kept:
            for name in vars(algorithm).keys() - attributes.keys():
                delattr(algorithm, name)
            vars(algorithm).update(attributes)
            algorithm._bound_settings = settings


def take_options(algorithm: Configurable, prepared: Prepared, given: Mapping[str, Any]) -> Settings:
    """Check the options of a run, and leave its settings bound. This is quick, as it builds no rule."""
    params = algorithm._objective.params
    with quick_building():
        algorithm._loss = prepared.loss
        algorithm._bound_settings = settings = Settings(
            count=quickly_shared(np.zeros((), "int64"), "updates", UpdateCount)
        )
        algorithm._prepare(**given)
        options, settings.attributes = settings.options, dict(vars(algorithm))
        settings.limits = transforms.check_bounds(by_param(options.bounds, "bounds", params))
        settings.bounds = transforms.symbolic_bounds(settings.limits)
        tables = transforms.tables_among(params, prepared.loss) if options.lazy_rows else frozenset()
        settings.stages = transforms.stages_for(options, tables)
        for param, changes in by_param(options.param_options, "param_options", params).items():
            settings.overrides[param] = _override(algorithm, settings, given, param, changes)
    return settings


def by_param(given: Any, option: str, params: Sequence[Variable]) -> Mapping[Variable, Any]:
    """A dict that is keyed by parameters or by their names, as one keyed by parameters."""
    if not given:
        return {}
    named = dict(zip(distinct_labels(params), params))
    known = named | dict(zip(params, params))
    if not isinstance(given, Mapping) or not all(key in known for key in given):
        raise ValueError(f"{option} must be a dict whose keys are among the parameters or their names, {list(named)}")
    keyed = {known[key]: value for key, value in given.items()}
    if len(keyed) < len(given):
        twice = [name for name, param in named.items() if name in given and param in given]
        raise ValueError(f"{option} has {twice} both as a variable and by name; give each parameter once")
    return keyed


def _override(
    algorithm: Configurable, common: Settings, given: Mapping[str, Any], param: Variable, changes: Mapping[str, Any]
) -> Settings:
    if misplaced := sorted(WHOLE_MODEL_OPTIONS & set(changes)):
        raise ValueError(f"{misplaced} apply to the whole run; move them out of param_options")
    with temporarily(algorithm):
        algorithm._bound_settings = own = replace(common, options=Options(), overrides={})
        algorithm._prepare(**{**given, **changes})
        changed = {name: now for name, now in vars(algorithm).items() if now is not common.attributes.get(name, ...)}
    # A number that the parameter does not change is the run's own variable, so that set_value on that reaches it.
    same = {
        ours: theirs
        for name, ours in changed.items()
        if name not in changes and is_number(ours) and is_number(theirs := common.attributes.get(name, ours))
        if np.array_equal(ours.exact, theirs.exact)
    }
    own.attributes = {
        name: traversal.rebuild([value], same)[0] if isinstance(value, AnyVariable) else value
        for name, value in changed.items()
    }
    own.stages = transforms.stages_for(
        own.options, frozenset([param]) if "lazy_rows" in changes else common.stages.lazy
    )
    return own
