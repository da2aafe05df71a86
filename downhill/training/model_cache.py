"""Lets a run take over an earlier run's model, when their options differ only in numbers.

A model serves one optimizer at a time. When that is done with it, it waits with the prepared loss for the next.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..helpers.locks import cache_lock
from ..symbolic.backends.theano_settings import settings
from ..symbolic.graph.constants import ConstantArrays
from ..symbolic.graph.hyperparameters import filled, is_number, set_number
from ..symbolic.graph.traversal import walk
from ..symbolic.library import AnyVariable, Constant, Variable, config
from ..updates.objective import Prepared
from ..updates.trace import Algorithm, Attributes, Setup, show
from .model import Model

_MOST_SPARES = 4
_LARGEST_SPARE_BYTES = 2**22  # Of state. A larger model would hold memory to save a small part of its run.
_PACKAGE = __name__.partition(".")[0]
_OF_THE_RUN = ("_options", "_count", "_limits")  # Attributes that no rule of this package reads.


class _AsItIs(tuple):
    """A part of a key that holds no numbers."""


class Outline:
    """All that a run's graphs depend on, as a ``key``, apart from the values of its ``numbers``.

    An algorithm from elsewhere is never reusable, as its rule may read anything; nor is a run with an attribute of
    another kind than a variable, a plain value or a tuple of those.
    """

    def __init__(self, algorithm: Algorithm, setup: Setup, given: Any) -> None:
        options, objective = setup.options, algorithm._objective
        self.numbers: dict[Variable, int] = {}
        given = [given, *(options.param_options or {}).values()]
        self._users = {id(value) for each in given for value in each.values()}  # Their variables stay theirs.
        self._has_schedule, self._count = any(callable(each.get("learning_rate")) for each in given), algorithm._count
        self.is_reusable = type(algorithm).__module__.partition(".")[0] == _PACKAGE
        overrides = [(param, self._settings(own.attributes), own.shaping) for param, own in setup.overrides.items()]
        self.key = (
            type(algorithm),
            tuple(objective.inputs),
            objective.prepared_for_validation(options.valid_loss),
            (options.engine, options.mode, options.threads, options.device, options.precision),
            (config.mode, settings.device),
            self._shape_of((self._settings(setup.attributes), setup.shaping, *overrides)),
        )

    def _settings(self, attributes: Attributes) -> tuple:
        settings = _of_the_model(attributes)
        if "_bounds" in settings:
            settings["_bounds"] = tuple(settings["_bounds"].items())
        if self._has_schedule and "learning_rate" in settings:
            settings["learning_rate"] = self._spelled_out(settings["learning_rate"])
        return tuple(settings.items())

    def _spelled_out(self, rate: Variable) -> tuple:
        """A schedule builds its small graph anew for each run. One that reads other variables is not reused."""
        leaves, nodes = walk([rate])
        places = {each: place for place, each in enumerate([*leaves, *(out for node in nodes for out in node.outputs)])}
        parts: list[Any] = [_AsItIs((node.op, *map(places.get, node.inputs))) for node in nodes]
        for leaf in leaves:
            if isinstance(leaf, Constant):
                parts.append(_AsItIs((leaf.type, np.shape(leaf.data), np.asarray(leaf.data).tobytes())))
            elif leaf is self._count:
                parts.append("count")
            else:
                self.is_reusable &= hasattr(leaf.tag, "of_schedule")
                parts.append(leaf)
        return places[rate], *parts

    def _shape_of(self, value: Any) -> Hashable:
        if value is None or isinstance(value, (str, int, float, frozenset, _AsItIs)):
            return value
        if isinstance(value, tuple):
            return tuple(map(self._shape_of, value))
        if is_number(value) and id(value) not in self._users:
            place = self.numbers.setdefault(value, len(self.numbers))
            return place, value.dtype, value.exact.shape, getattr(value.tag, "after_restart", None)
        self.is_reusable &= isinstance(value, AnyVariable)
        return value if self.is_reusable else None


class Reusable:
    """A model that has been traced, with what it takes to start it again."""

    def __init__(self, model: Model, prepared: Prepared, outline: Outline, setup: Setup, traced: Attributes) -> None:
        self.model, self.key, self._numbers, self._spares = model, outline.key, list(outline.numbers), prepared.spares
        # Without the options, which may hold a callback and, through that, the user's data.
        self._attributes, self._shaping = _of_the_model(traced), setup.shaping
        self._overrides = {
            param: own._replace(attributes=_of_the_model(own.attributes)) for param, own in setup.overrides.items()
        }
        self._first_values = {
            state: None if hasattr(state.tag, "initial") else state.get_value() for state in model.optimizer_state
        }
        self._constants: ConstantArrays | None = None

    def note_constants(self) -> None:
        """Call this once the model has been compiled."""
        self._constants = self._constants or ConstantArrays(self.model.nodes())

    def is_current(self) -> bool:
        """The user may have refilled an array that the loss holds as a constant."""
        return not self.model.is_careful and self._constants is not None and self._constants.are_unchanged()

    @contextmanager
    def started_again(
        self, algorithm: Algorithm, setup: Setup, outline: Outline, draw_seed: Callable[[], int]
    ) -> Iterator[Setup]:
        """Give the model the new numbers and fresh state, and the algorithm its variables. An error undoes it."""
        variables = [*self._numbers, *self._first_values]
        before = [each.get_value(borrow=True) for each in variables], [each.exact for each in self._numbers]
        try:
            for ours, theirs in zip(self._numbers, outline.numbers):
                set_number(ours, theirs.exact)
            for state, first in self._first_values.items():
                if hasattr(state.tag, "is_seed"):
                    first = np.array(draw_seed(), state.dtype)
                state.set_value(filled(state, state.tag.initial) if first is None else first.copy(), borrow=True)
            self.model.serve(algorithm._objective)
            attributes = setup.attributes | self._attributes
            show(algorithm, attributes)
            yield Setup(setup.options, attributes, self._shaping, self._overrides)
        except BaseException:
            for number, exact in zip(self._numbers, before[1]):
                set_number(number, exact)
            for variable, value in zip(variables, before[0]):
                variable.set_value(value, borrow=True)
            raise

    def put_aside(self) -> None:
        """Keep it for another run on the same loss, without the data of the last."""
        if not self.model.is_careful and self.model.state_bytes() <= _LARGEST_SPARE_BYTES:
            self.model.forget_data()
            with cache_lock:
                self._spares[self.key] = self
                if len(self._spares) > _MOST_SPARES:
                    del self._spares[next(iter(self._spares))]


def _of_the_model(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if name not in _OF_THE_RUN}


def find(outline: Outline, prepared: Prepared, own: Reusable | None) -> Reusable | None:
    """The optimizer's ``own`` model or a spare one, if either fits. A spare is then the caller's."""
    if not outline.is_reusable:
        return None
    with cache_lock:
        found = own if own is not None and own.key == outline.key else prepared.spares.pop(outline.key, None)
    return found if found is not None and found.is_current() else None
