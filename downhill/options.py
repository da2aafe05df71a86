"""The options that every algorithm shares, their defaults and their checks."""

import difflib
import math
import numbers
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .symbolic.library import AnyVariable, Variable


@dataclass(eq=False, repr=False)
class UpdateOptions:
    """Options that shape an update. All but the last three can be set per parameter."""

    momentum: float = 0
    nesterov: bool = False
    weight_decay: float = 0
    max_gradient_norm: float = 0
    max_gradient_elem: float = 0
    max_global_gradient_norm: float = 0
    bounds: Mapping[Variable, tuple[Any, Any]] | None = None
    param_options: Mapping[Variable, Mapping[str, Any]] | None = None

    def _check_update_options(self) -> None:
        check_range("momentum", self.momentum, 0, 1)
        for name in ("weight_decay", "max_gradient_norm", "max_gradient_elem", "max_global_gradient_norm"):
            check_range(name, getattr(self, name), 0)


@dataclass(eq=False, repr=False)
class RunOptions:
    """Options that feed, stop, show and save a run."""

    patience: float = 5
    validate_every: int = 10
    min_improvement: float = 0
    max_seconds: float | None = None
    valid_loss: Variable = None
    batch_size: int | None = None
    train_batches: int | None = None
    valid_batches: int | None = None
    shuffle_rows: bool | None = None
    rng: Any = None
    mode: Any = None
    threads: int | None = None
    device: Any = None
    precision: str = "highest"
    verbose: int = 1
    callback: Callable[[Any], Any] | None = None
    checkpoint: str | os.PathLike | None = None
    checkpoint_every: float = 60
    resume: bool = False

    def _check_run_options(self) -> None:
        check_range("patience", self.patience, 0)
        check_range("min_improvement", self.min_improvement, 0, 1)
        check_range("checkpoint_every", self.checkpoint_every, 0)
        if self.max_seconds is not None:
            check_range("max_seconds", self.max_seconds, 0)
        self.validate_every = count("validate_every", self.validate_every, 1)
        for name in ("threads", "train_batches", "valid_batches"):
            if getattr(self, name) is not None:
                setattr(self, name, count(name, getattr(self, name), 1))
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of the optimizer, not {self.callback!r}")


UPDATE_DEFAULTS = {field.name: field.default for field in fields(UpdateOptions)}
RUN_DEFAULTS = {field.name: field.default for field in fields(RunOptions)}
WHOLE_MODEL_OPTIONS = {"max_global_gradient_norm", "bounds", "param_options", "engine", *RUN_DEFAULTS}
ALIASES = {"max_gradient_clip": "max_gradient_elem", "gradient_clip": "max_gradient_elem"}
# Programs pass these along with real options; they mean nothing to a run.
INERT = {
    "algo",
    "beta1_decay",
    "hv_method",
    "inputs",
    "max_updates",
    "monitor_gradients",
    "monitors",
    "params",
    "updates",
}
UNLIMITED = 2**62


def count(name: str, value: Any, least: float) -> int:
    """A count that may be written as a float, such as ``1e4`` or ``inf``."""
    if not isinstance(value, numbers.Real) or not value >= least:  # type: ignore[operator]
        raise ValueError(f"{name} must be a number that is at least {least}, not {value!r}")
    return math.ceil(max(-1, min(float(value), UNLIMITED)))


def check_range(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Refuse what is no number, and warn of a number outside the usual range."""
    if isinstance(value, AnyVariable):
        return
    values = np.asarray(value)
    if values.dtype.kind not in "biuf" or np.isnan(values).any():
        raise TypeError(f"{name} must be a number, not {value!r}")
    if (values < low).any() or (values > high).any():
        warnings.warn(f"{name}={value} is outside its usual range, {low} to {high}", stacklevel=2)


def warn_of_unknown(names: Collection[str], real: Collection[str]) -> None:
    for name in names:
        if name not in real and name not in INERT:
            (nearest,) = difflib.get_close_matches(name, real, n=1, cutoff=0)
            warnings.warn(f"the option {name!r} is unknown and ignored; the nearest is {nearest!r}", stacklevel=2)
