"""What is minimized: the loss with its parameters, inputs, monitors and side updates, checked."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..helpers.warning import warn
from ..interop import conventions_of
from ..interop.conventions import Conventions
from ..symbolic.diagnostics import non_finite, pitfalls
from ..symbolic.graph import traversal
from ..symbolic.graph.cache import kept_with, leaves_of
from ..symbolic.graph.recursion_limit import refuse_depth
from ..symbolic.library import (
    AnyVariable,
    Constant,
    SharedVariable,
    Variable,
    config,
    has_named_axes,
    in_declared_formats,
    is_float,
    is_sparse,
    refuse_other_library,
    tensor,
)
from ..symbolic.random import streams
from ..symbolic.random.streams import implied_updates
from ..symbolic.rewrite.library_rewrites import quick_building
from ..util import find_inputs_and_params
from .options import RunOptions
from .prepared import Prepared, fit_update


class Objective:
    """The arguments of an optimizer's constructor, complete and known to be usable."""

    def __init__(
        self, loss: Variable, params: Any, inputs: Any, updates: Any, monitors: Any, monitor_gradients: bool
    ) -> None:
        self.loss = check_loss(loss, "loss")
        self.updates = _check_updates(updates)
        named = check_monitors(monitors)
        self._given_names, self.monitors = [name for name, _ in named], [monitor for _, monitor in named]
        self._conventions = conventions_of([self.loss, *self.monitors])
        self.params = self._check_params(params)
        self.param_names = distinct_labels(self.params)
        self.inputs = self._check_inputs(inputs)
        self.column_names: dict[Variable, Any] = {}  # Those of the frames that each input was last trained on.
        self._warned: set[str] = set()
        self.monitor_gradients = monitor_gradients
        gradient_names = [f"grad({name})" for name in self.param_names] if monitor_gradients else []
        self.monitor_names = _distinct(["loss", *(name for name, _ in named), *gradient_names])
        for (given, _), name in zip(named, self.monitor_names[1:]):
            if given != name:
                warn(f"the monitor name {given!r} is taken; it is reported as {name!r}")

    def prepared(
        self, loss: Variable = None, careful: bool = False, monitors: Any = None, scales_sums: bool = True
    ) -> Prepared:
        """The prepared loss, or another one and its ``monitors`` to validate with. Each is kept for later runs.

        In ``careful`` gradients an exact zero times anything is zero. They are slower, and otherwise the same.
        """
        is_trained, loss = loss is None, self.loss if loss is None else loss
        outputs = [loss, *self._monitors_with(monitors)]
        implicit = implied_updates([*outputs, *self.updates.values()], self.updates)
        shapes = {param: param.get_value(True).shape for param in self.params}
        graph = tuple(outputs), tuple((self.updates | implicit).items()), tuple(shapes.items())
        key = graph, is_trained, careful, scales_sums, self.monitor_gradients, config.floatX
        kept = kept_with(loss)
        if (prepared := kept.get(key)) is None or not prepared.numbers.are_unchanged():
            with quick_building():
                restate = self._conventions.for_training if is_trained else self._conventions.for_prediction
                outputs, updates = restate(outputs, self.updates)
                updates = {target: value for target, value in updates.items() if target not in shapes}
                updates |= streams.implicit_updates([*outputs, *updates.values()], updates)
                prepared = kept[key] = Prepared(
                    outputs, updates, shapes, is_trained, self.monitor_gradients, careful, scales_sums
                )
        return prepared

    def prepared_for_validation(
        self, options: RunOptions, known: Prepared | None = None, careful: bool = False
    ) -> Prepared:
        """What a validation computes: its own loss and monitors or else training's, as the model predicts.

        The prepared training loss may be ``known`` already.
        """
        loss, monitors = options.valid_loss, options.valid_monitors
        if loss is None and not monitors and type(self._conventions) is Conventions:
            return known or self.prepared(None, careful)
        return self.prepared(self.loss if loss is None else loss, careful, monitors)

    def _monitors_with(self, replacements: Any) -> list[Variable]:
        given, names = dict(check_monitors(replacements, "valid_monitors")), self._given_names
        if unknown := [name for name in given if name not in names]:
            raise ValueError(
                f"valid_monitors replaces monitors of the same names, and {unknown} are not among {names}; "
                "add them to monitors="
            )
        return [given.get(name, monitor) for name, monitor in zip(names, self.monitors)]

    def first_non_finite(self, batch: Sequence[Any], loss: Variable = None) -> str | None:
        """A phrase for what makes the loss or a careful gradient not finite on ``batch``, or None if nothing does.

        It uses the parameters as they are now, and changes nothing. Another ``loss`` is examined without gradients.
        """
        arrays = in_declared_formats(self.inputs, batch)
        params = self.params if loss is None else []
        # The run's result must not be lost to an op that cannot be interpreted, or to a check in the loss.
        with quick_building(), contextlib.suppress(Exception):
            return non_finite.first_non_finite(self.prepared(loss).loss, params, dict(zip(self.inputs, arrays)))
        return None

    def warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warn(message)

    def _warn_of_integers(self) -> None:
        if all(map(is_float, leaves_of(self.loss).shared)):
            return
        integers = pitfalls.integers_used_as_floats(self.loss)
        excluded = self._conventions.untrainable(self.loss).union(self.updates)
        if names := [
            repr(each.name) if each.name else f"an unnamed one of shape {each.get_value(borrow=True).shape}"
            for each in integers
            if each not in excluded and streams.default_update_of(each) is None
        ]:
            warn(
                f"integer shared variables are not trained, and the loss uses {', '.join(names)} like a parameter; "
                "start it from a float, as in shared(0.0), or list the parameters in params= if it is to stay fixed"
            )

    def check_validation(self, options: RunOptions) -> None:
        if options.valid_loss is not None:
            self.require_inputs([check_loss(options.valid_loss, "valid_loss")], "valid_loss", self.inputs)
        if options.valid_monitors:
            self.require_inputs(self._monitors_with(options.valid_monitors), "valid_monitors", self.inputs)

    def require_inputs(self, expressions: Sequence[Variable], source: str, inputs: Sequence[Variable]) -> None:
        missing = [each for each in leaves_of(*expressions).inputs if each not in inputs]
        if missing:
            raise ValueError(f"{source} needs the inputs {missing}; add them to inputs=")

    def _check_params(self, params: Any) -> list[Variable]:
        if params is None:
            self._warn_of_integers()
            params = [each for each in find_inputs_and_params(self.loss)[1] if each not in self.updates]
        params = as_list(params)
        if not params:
            raise ValueError("there are no params to train; build the loss from floating-point shared variables")
        leaves = set(leaves_of(self.loss).shared)
        for param in params:
            if not isinstance(param, SharedVariable):
                raise TypeError(
                    f"params must be shared variables, not {type(param).__name__}; "
                    "wrap each array with shared() and build the loss from the result"
                )
            if not is_float(param) or is_sparse(param) or param.dtype == "float16":
                raise TypeError(f"params must be dense float32 or float64, but {param} is {param.type}")
            if has_named_axes(param):
                raise TypeError(f"the parameter {param} has named axes; make a plain shared(), and use its as_xtensor")
            if param not in leaves:
                raise ValueError(f"the loss does not depend on {param}; remove it from params")
            if param in self.updates:
                raise ValueError(f"{param} is in both params and updates; remove it from one")
        return list(dict.fromkeys(params))

    def _check_inputs(self, inputs: Any) -> list[Variable]:
        expressions = [self.loss, *self.monitors, *self.updates.values()]
        if inputs is None:
            return list(leaves_of(*expressions).inputs)
        inputs = as_list(inputs)
        for each in inputs:
            if not isinstance(each, AnyVariable) or isinstance(each, (SharedVariable, Constant)) or each.owner:
                raise TypeError(
                    f"inputs must be symbolic inputs such as tensor.matrix('x'), not {type(each).__name__}; "
                    "the data goes in train="
                )
        if len(set(inputs)) < len(inputs):
            raise ValueError(f"inputs lists a variable twice: {inputs}")
        self.require_inputs(expressions, "the loss, a monitor or an update", inputs)
        return inputs


def check_loss(loss: Any, argument: str) -> Variable:
    if not isinstance(loss, AnyVariable):
        refuse_other_library(loss, argument)
        raise TypeError(f"{argument} must be a symbolic expression, not {type(loss).__name__}")
    refuse_depth(leaves_of(loss).depth, argument)
    for leaf in leaves_of(loss).shared:
        if getattr(leaf.type, "dtype", "").startswith("complex"):
            raise TypeError(f"{argument} uses the complex parameter {leaf}; train its two real parts instead")
    if not is_float(loss):
        raise TypeError(f"{argument} must be floating-point, but it is {loss.type}")
    return _check_scalar(loss, argument)


def _check_scalar(value: Variable, argument: str) -> Variable:
    if value.ndim:
        raise ValueError(f"{argument} must be a scalar, but has {value.ndim} dimensions; use .mean() or .sum()")
    return value


def _pairs(given: Any, argument: str, form: str) -> list[Any]:
    pairs = list(given.items() if isinstance(given, Mapping) else as_list(() if given is None else given))
    if not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in pairs):
        raise TypeError(f"{argument} must be a dict or a list of {form} pairs")
    return pairs


def check_monitors(monitors: Any, argument: str = "monitors") -> list[tuple[str, Variable]]:
    return [
        (str(name), _check_scalar(tensor.as_tensor_variable(value), f"the monitor {name!r}"))
        for name, value in _pairs(monitors, argument, "(name, expression)")
    ]


def with_valid_monitors(monitors: Any, valid_monitors: Any) -> Any:
    """One that only validation names is a monitor of training too."""
    if not valid_monitors:
        return monitors
    named = check_monitors(monitors)
    return named + [pair for pair in check_monitors(valid_monitors, "valid_monitors") if pair[0] not in dict(named)]


def _check_updates(updates: Any) -> dict[Variable, Variable]:
    checked = {}
    for target, value in _pairs(updates, "updates", "(shared variable, expression)"):
        if not isinstance(target, SharedVariable):
            raise TypeError(f"updates can only change shared variables, not {target!r}")
        checked[target] = fit_update(target, value)
    return checked


def as_list(given: Any) -> list[Any]:
    if isinstance(given, (AnyVariable, np.ndarray)):
        return [given]
    return list(given.values() if isinstance(given, Mapping) else given)


def distinct_labels(variables: Iterable[Variable]) -> list[str]:
    unnamed = itertools.count()
    return _distinct(each.name or traversal.label(each, next(unnamed)) for each in variables)


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        candidate, copies = name, 0
        while candidate in taken:
            copies += 1
            candidate = f"{name}_{copies}"
        taken[candidate] = None
    return list(taken)
