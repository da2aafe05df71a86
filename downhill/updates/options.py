"""The options that every algorithm shares, their defaults and their checks."""

import difflib
import math
import numbers
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ..helpers.warning import warn
from ..symbolic.library import AnyVariable, Variable

EACH = "each"  # As ``relative_steps``: the step of each weight is relative to that weight.


@dataclass(eq=False, repr=False)
class UpdateOptions:
    """Options that shape an update. All but the last six can be set per parameter."""

    momentum: float = 0
    nesterov: bool = False
    weight_decay: float = 0
    max_gradient_norm: float = 0
    max_gradient_elem: float = 0
    lazy_rows: bool = False
    relative_steps: float | str = 0
    average: float = 0
    backoff: float = 0
    overfit_decay: float = 0
    accumulate: int = 1
    max_global_gradient_norm: float = 0
    bounds: Mapping[Variable, tuple[Any, Any]] | None = None
    param_options: Mapping[Variable, Mapping[str, Any]] | None = None

    def _check_update_options(self) -> None:
        check_range("momentum", self.momentum, 0, 1)
        for name in ("weight_decay", "max_gradient_norm", "max_gradient_elem", "max_global_gradient_norm"):
            check_range(name, getattr(self, name), 0)
        if self.relative_steps is True:
            raise TypeError("relative_steps takes the least size that a parameter counts as having, such as 0.001")
        if not (isinstance(self.relative_steps, str) and self.relative_steps == EACH):
            check_range("relative_steps", self.relative_steps, 0)
        if not (isinstance(self.backoff, numbers.Real) and 0 <= float(self.backoff) < 1):
            raise ValueError(f"backoff must be a factor below 1, such as 0.25, not {self.backoff!r}")
        if not (isinstance(self.overfit_decay, numbers.Real) and 0 <= float(self.overfit_decay) < math.inf):
            raise ValueError(f"overfit_decay must be the most weight decay, such as 0.3, not {self.overfit_decay!r}")
        if self.average is not True and not (isinstance(self.average, numbers.Real) and 0 <= float(self.average) < 1):
            raise ValueError(f"average must be True or a decay below 1, such as 0.999, not {self.average!r}")
        self.accumulate = count("accumulate", self.accumulate, 1)


@dataclass(eq=False, repr=False)
class RunOptions:
    """Options that feed, stop, show and save a run."""

    patience: float = 5
    validate_every: int = 10
    min_improvement: float = 0
    min_gain: float | None = None
    max_seconds: float | None = None
    keep: str = "best"
    valid_loss: Variable = None
    valid_monitors: Any = None
    batch_size: int | None = None
    train_batches: int | None = None
    valid_batches: int | None = None
    shuffle_rows: bool | None = None
    rng: Any = None
    engine: str = "auto"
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
        if self.min_gain is not None:
            check_range("min_gain", self.min_gain, 0, 1)
        if self.max_seconds is not None:
            check_range("max_seconds", self.max_seconds, 0)
        if self.keep not in ("best", "last"):
            raise ValueError(f"keep must be 'best' or 'last', not {self.keep!r}")
        self.validate_every = count("validate_every", self.validate_every, 1)
        for name in ("threads", "train_batches", "valid_batches"):
            if getattr(self, name) is not None:
                setattr(self, name, count(name, getattr(self, name), 1))
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of the optimizer, not {self.callback!r}")


@dataclass(eq=False, repr=False)
class Options(UpdateOptions, RunOptions):
    """The shared options of one run."""

    def take(self, given: dict[str, Any]) -> None:
        """Move the shared options out of ``given``, and check them. The others go back to their defaults."""
        for alias, name in ALIASES.items():
            if alias in given:
                given[name] = given.get(name) or given[alias]
        vars(self).update(DEFAULTS, **{name: given.pop(name) for name in given.keys() & DEFAULTS})
        self._check_update_options()
        self._check_run_options()

    def __getstate__(self) -> dict[str, Any]:
        # These may hold local functions, and a copy has no use for them: it cannot go on with the run itself.
        return vars(self) | {"callback": None, "param_options": None}


UPDATE_DEFAULTS = {field.name: field.default for field in fields(UpdateOptions)}
RUN_DEFAULTS = {field.name: field.default for field in fields(RunOptions)}
DEFAULTS = UPDATE_DEFAULTS | RUN_DEFAULTS
WHOLE_MODEL_OPTIONS = {
    "accumulate",
    "backoff",
    "overfit_decay",
    "max_global_gradient_norm",
    "bounds",
    "param_options",
    *RUN_DEFAULTS,
}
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
# What other libraries call our options and algorithms.
_OPTION_SYNONYMS = {
    synonym: name
    for name, synonyms in {
        "accumulate": "accumulate_grad_batches gradient_accumulation_steps",
        "average": "ema ema_decay ema_momentum use_ema",
        "algo": "algorithm method optimizer solver",
        "beta1_halflife": "beta1 betas",
        "beta2_halflife": "beta2",
        "callback": "callbacks",
        "keep": "restore_best_weights",
        "lazy_rows": "lazy sparse sparse_updates",
        "lbfgs_ftol": "ftol",
        "lbfgs_gtol": "gtol",
        "lbfgs_memory": "maxcor history_size",
        "learning_rate": "lr rate eta step_size",
        "max_global_gradient_norm": "global_clipnorm max_grad_norm",
        "max_gradient_elem": "clipvalue",
        "max_gradient_norm": "clipnorm",
        "max_seconds": "max_time timeout",
        "max_updates": "max_updates maxiter max_iterations iterations n_iter epochs max_epochs n_epochs num_epochs",
        "min_improvement": "min_delta tol tolerance",
        "patience": "n_iter_no_change early_stopping",
        "rms_halflife": "rho",
        "rms_regularizer": "eps epsilon",
        "rng": "seed random_seed random_state",
        "shuffle_rows": "shuffle",
        "threads": "n_jobs num_threads",
        "valid": "validation_data",
        "validate_every": "validation_freq",
        "verbose": "disp progressbar",
    }.items()
    for synonym in synonyms.split()
}
ALGORITHM_SYNONYMS = {"l-bfgs-b": "lbfgs", "bfgs": "lbfgs", "nesterov": "nag", "momentum": "sgd", "gd": "sgd"}


def count(name: str, value: Any, least: float) -> int:
    """A count that may be written as a float, such as ``1e4`` or ``inf``."""
    if not isinstance(value, numbers.Real) or not value >= least:  # type: ignore[operator]
        raise ValueError(f"{name} must be a number that is at least {least}, not {value!r}")
    return math.ceil(max(-1, min(float(value), UNLIMITED)))


def check_range(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Refuse what is no number, and warn of a number outside the usual range."""
    if isinstance(value, AnyVariable) or (type(value) in (int, float) and low <= value <= high):
        return
    values = np.asarray(value)
    if values.dtype.kind not in "biuf" or np.isnan(values).any():
        raise TypeError(f"{name} must be a number, not {value!r}")
    if (values < low).any() or (values > high).any():
        warn(f"{name}={value} is outside its usual range, {low} to {high}")


def suggestion(name: str, real: Collection[str], synonyms: Mapping[str, str]) -> str:
    """The end of a message about an unknown name: what it may stand for, if anything is close."""
    meanings = {_letters(each): meant for each, meant in (dict(zip(real, real)) | dict(synonyms)).items()}
    close = difflib.get_close_matches(_letters(name), meanings, n=1, cutoff=0.84)
    return f"; the nearest is {meanings[close[0]]!r}" if close else ""


def _letters(name: str) -> str:
    return re.sub(r"[_ ]|-(?!$)", "", name.lower())  # A final sign tells the variants of RProp apart.


def warn_of_unknown(names: Collection[str], real: Collection[str]) -> None:
    for name in names:
        if name not in real and name not in INERT:
            hint = suggestion(name, sorted(real), _OPTION_SYNONYMS)
            warn(f"the option {name!r} is unknown and ignored{hint}")
