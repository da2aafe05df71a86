"""From the options of one run to its update rule, in two passes through the algorithm.

``set_up`` calls ``_prepare``, which is quick and builds no rule. ``trace`` then calls ``_get_updates_for``. An
algorithm keeps its settings as attributes, so a run notes them, and each parameter's rule is shown its own.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ..symbolic.graph import traversal
from ..symbolic.graph.hyperparameters import is_number, quickly_shared
from ..symbolic.library import AnyVariable, Variable, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from . import transforms
from .objective import Objective, Prepared, fit_update
from .options import WHOLE_MODEL_OPTIONS, Options
from .transforms import Bounds, Shaping, Updates

Rule = Iterator[tuple[Variable, Variable]]
# What the library derives for a rule besides the gradients, given the loss in one of its forms.
Derive = Callable[[Prepared], Sequence[Variable]]
Attributes = dict[str, Any]


class Algorithm(Protocol):
    """What tracing needs of an optimizer. Its ``vars`` are its settings."""

    _advice: ClassVar[str]
    _objective: Objective
    _options: Options
    _loss: Variable
    _count: Variable
    _limits: Bounds
    _bounds: Mapping[Variable, tuple[Variable, Variable]]
    _derived: Sequence[Variable]
    learning_rate: Variable

    def _prepare(self, **kwargs: Any) -> None: ...
    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule: ...
    def _get_shared_updates(self, grads: list[Variable]) -> Rule: ...
    def _derivation(self) -> Derive: ...


class Override(NamedTuple):
    """What ``param_options`` changes for one parameter."""

    attributes: Attributes
    shaping: Shaping


@dataclass
class Setup:
    """The options of one run, as its algorithm took them."""

    options: Options
    attributes: Attributes
    shaping: Shaping
    overrides: dict[Variable, Override]


@dataclass
class Trace:
    """An algorithm's rule on a prepared loss. It does not hold the optimizer."""

    algorithm: str
    prepared: Prepared
    rule: Mapping[Variable, Variable]
    derive: Derive
    advice: str  # For a step that leads to values that are not finite.


@contextmanager
def put_back(algorithm: Algorithm, only_on_error: bool = False) -> Iterator[None]:
    """Undo what the block does to the algorithm's attributes."""
    before = dict(vars(algorithm))
    try:
        yield
    except BaseException:
        show(algorithm, before)
        raise
    if not only_on_error:
        show(algorithm, before)


def show(algorithm: Algorithm, attributes: Attributes) -> None:
    """Give the algorithm just these attributes."""
    algorithm.__dict__ = dict(attributes)


def set_up(algorithm: Algorithm, prepared: Prepared, given: Mapping[str, Any]) -> Setup:
    """Check the options of a run, and leave them on the algorithm."""
    params = algorithm._objective.params
    with quick_building():
        algorithm._loss, algorithm._count = prepared.loss, quickly_shared(np.zeros((), "int64"), "updates")
        options = _take(algorithm, given)
        algorithm._limits = transforms.check_bounds(by_param(options.bounds, "bounds", params))
        algorithm._bounds = transforms.symbolic_bounds(algorithm._limits)
        tables = transforms.tables_among(params, prepared.loss) if options.lazy_rows else frozenset()
        setup = Setup(options, dict(vars(algorithm)), transforms.shaping_for(options, tables), {})
        for param, changes in by_param(options.param_options, "param_options", params).items():
            setup.overrides[param] = _override(algorithm, setup, given, param, changes)
    return setup


def _take(algorithm: Algorithm, given: Mapping[str, Any]) -> Options:
    algorithm._options = Options()  # What a subclass assigns to an option must not reach an earlier run.
    algorithm._prepare(**given)
    return algorithm._options


def by_param(given: Any, option: str, params: Sequence[Variable]) -> Mapping[Variable, Any]:
    if given and (not isinstance(given, Mapping) or not set(given) <= set(params)):
        raise ValueError(f"{option} must be a dict whose keys are among the parameters {params}")
    return given or {}


def _override(
    algorithm: Algorithm, setup: Setup, given: Mapping[str, Any], param: Variable, changes: Mapping[str, Any]
) -> Override:
    if misplaced := sorted(WHOLE_MODEL_OPTIONS & set(changes)):
        raise ValueError(f"{misplaced} apply to the whole run; move them out of param_options")
    with put_back(algorithm):
        lazy = frozenset([param]) if "lazy_rows" in changes else setup.shaping.lazy
        shaping = transforms.shaping_for(_take(algorithm, {**given, **changes}), lazy)
        changed = {
            name: value for name, value in vars(algorithm).items() if value is not setup.attributes.get(name, ...)
        }
    # A number that the parameter does not change is the run's own variable, so that set_value on that reaches it.
    common = {
        ours: theirs
        for name, ours in changed.items()
        if name not in changes and is_number(ours) and is_number(theirs := setup.attributes.get(name, ours))
        if np.array_equal(ours.exact, theirs.exact)
    }
    for name, value in changed.items():
        if isinstance(value, AnyVariable):
            (changed[name],) = traversal.rebuild([value], common)
    return Override(changed, shaping)


def trace(algorithm: Algorithm, prepared: Prepared, setup: Setup) -> Trace:
    """Build the updates of the parameters and of fresh optimizer state. The algorithm must be showing ``setup``."""
    with quick_building():
        algorithm._loss = prepared.loss
        gradients = transforms.clip_together(prepared.gradients, setup.shaping.global_norm_limit)
        updates = dict(algorithm._get_shared_updates(prepared.gradients))
        derive = functools.cache(algorithm._derivation())
        algorithm._derived = derive(prepared)
        for param, gradient in zip(algorithm._objective.params, gradients):
            if (override := setup.overrides.get(param)) is None:
                updates |= _updates_of(algorithm, param, gradient, setup.shaping)
                continue
            with put_back(algorithm):
                vars(algorithm).update(override.attributes)
                updates |= _updates_of(algorithm, param, gradient, override.shaping)
        if transforms.reads(updates, count := algorithm._count, [*algorithm._derived, *gradients]):
            updates[count] = count + 1
        rule = {target: fit_update(target, value) for target, value in updates.items()}
    return Trace(type(algorithm).__name__, prepared, rule, derive, algorithm._advice)


def _updates_of(algorithm: Algorithm, param: Variable, gradient: Variable, shaping: Shaping) -> Updates:
    transforms.check_rate(algorithm.learning_rate, param)
    unclipped, gradient = gradient, transforms.clip(gradient, shaping)
    updates = {
        target: tensor.as_tensor_variable(value) for target, value in algorithm._get_updates_for(param, gradient)
    }
    rate = algorithm.learning_rate
    if param in updates:
        updates |= transforms.move(param, updates.pop(param), rate, shaping)
    updates = transforms.follow_dtype(updates, param.dtype, [gradient, *algorithm._derived], rate)
    if param in updates and param in algorithm._bounds:
        updates[param] = tensor.clip(updates[param].astype(param.dtype), *algorithm._bounds[param])
    return transforms.only_rows_with_gradient(updates, param, unclipped) if param in shaping.lazy else updates
