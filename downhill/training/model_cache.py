"""The cache of models: lets a run take over an earlier run's, when their settings differ only in numbers.

A model has one holder, an optimizer. Between that one's runs it is offered with the prepared loss, without any data,
and another optimizer may take it once the holder has gone or has another.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from ..helpers.locks import cache_lock
from ..schedules import ScheduleNumber
from ..symbolic.backends import theano_settings
from ..symbolic.graph.constants import ConstantArrays
from ..symbolic.graph.hyperparameters import is_number, put, set_number
from ..symbolic.graph.optimizer_state import Seed
from ..symbolic.graph.traversal import walk
from ..symbolic.library import AnyVariable, Constant, Variable, config
from ..updates.prepared import Prepared
from ..updates.settings import Configurable, Settings, bind
from .first_values import FirstValues
from .model import Model

_MOST_OFFERED = 4
_LARGEST_OFFERED_BYTES = 2**22  # Of state. A larger model would hold memory to save a small part of its run.
_PACKAGE = __name__.partition(".")[0]


class _Literal(tuple):
    """A part of a key that holds no numbers."""


class ModelKey:
    """All that a run's graphs depend on, as ``parts``, apart from the values of its ``numbers``.

    An algorithm from elsewhere is never cached, as its rule may read anything; nor is a run with an attribute of
    another kind than a variable, a plain value or a tuple of those.
    """

    def __init__(self, algorithm: Configurable, prepared: Prepared, given: Mapping[str, Any]) -> None:
        settings = algorithm._bound_settings
        options, objective = settings.options, algorithm._objective
        self.numbers: dict[Variable, int] = {}
        sources = [given, *(options.param_options or {}).values()]
        self._users = {id(value) for each in sources for value in each.values()}  # Their variables stay theirs.
        self._has_schedule, self._count = any(callable(each.get("learning_rate")) for each in sources), settings.count
        self.is_cacheable = type(algorithm).__module__.partition(".")[0] == _PACKAGE
        overrides = [(param, self._variables_of(own)) for param, own in settings.overrides.items()]
        self.parts = (
            type(algorithm),
            tuple(objective.inputs),
            objective.prepared_for_validation(options, known=prepared),
            (options.accumulate, options.engine, options.mode, options.threads, options.device, options.precision),
            (config.mode, theano_settings.settings.device),
            self._without_numbers((self._variables_of(settings), tuple(settings.bounds.items()), *overrides)),
        )

    def _variables_of(self, settings: Settings) -> tuple:
        attributes = dict(settings.attributes)
        if self._has_schedule and "learning_rate" in attributes:
            attributes["learning_rate"] = self._spelled_out(attributes["learning_rate"])
        return tuple(attributes.items()), settings.stages

    def _spelled_out(self, rate: Variable) -> tuple:
        """A schedule builds its small graph anew for each run. One that reads other variables is not cached."""
        leaves, nodes = walk([rate])
        places = {each: place for place, each in enumerate([*leaves, *(out for node in nodes for out in node.outputs)])}
        parts: list[Any] = [_Literal((node.op, *map(places.get, node.inputs))) for node in nodes]
        for leaf in leaves:
            if isinstance(leaf, Constant):
                parts.append(_Literal((leaf.type, np.shape(leaf.data), np.asarray(leaf.data).tobytes())))
            elif leaf is self._count:
                parts.append("count")
            else:
                self.is_cacheable &= isinstance(leaf, ScheduleNumber)
                parts.append(leaf)
        return places[rate], *parts

    def _without_numbers(self, value: Any) -> Hashable:
        if value is None or isinstance(value, (str, int, float, frozenset, _Literal)):
            return value
        if isinstance(value, tuple):
            return tuple(map(self._without_numbers, value))
        if is_number(value) and id(value) not in self._users:
            return (
                self.numbers.setdefault(value, len(self.numbers)),
                type(value).__name__,
                value.dtype,
                value.exact.shape,
            )
        self.is_cacheable &= isinstance(value, AnyVariable)
        return value if self.is_cacheable else None


class CachedModel:
    """A model that has just been traced for an algorithm, with what it takes to start it again."""

    def __init__(self, model: Model, prepared: Prepared, key: ModelKey, algorithm: Configurable) -> None:
        self.model, self._key, self._numbers = model, key.parts, list(key.numbers)
        self._offers: list[CachedModel] = prepared.offered_models
        self._holder: weakref.ref | None = weakref.ref(algorithm)
        # Without the options, which may hold a callback and, through that, the user's data.
        self._settings = replace(algorithm._bound_settings, attributes=dict(vars(algorithm))).with_options_of(
            Settings()
        )
        self._first_values = FirstValues(model.optimizer_state)
        self._constants: ConstantArrays | None = None

    @staticmethod
    def take(
        key: ModelKey, prepared: Prepared, algorithm: Configurable, own: "CachedModel | None"
    ) -> "CachedModel | None":
        """The algorithm's ``own`` model or one that has no holder, if either fits."""
        if not key.is_cacheable:
            return None
        with cache_lock:
            free = (each for each in prepared.offered_models if each._holder is None or each._holder() is None)
            found = own if own and own._key == key.parts else next((m for m in free if m._key == key.parts), None)
            if found is None:
                return None
            found.withdraw()
            found._holder = weakref.ref(algorithm)
        return found if found._is_current() else None

    def note_constants(self) -> None:
        """Call this once the model has been compiled."""
        self._constants = self._constants or ConstantArrays(self.model.nodes())

    def _is_current(self) -> bool:
        """The user may have refilled an array that the loss holds as a constant."""
        return not self.model.is_careful and self._constants is not None and self._constants.are_unchanged()

    @contextmanager
    def started_again(self, algorithm: Configurable, key: ModelKey, draw_seed: Callable[[], int]) -> Iterator[Settings]:
        """Give the model the new numbers and fresh state, and the algorithm its variables. An error undoes it."""
        variables = [*self._numbers, *self._first_values.variables]
        before = [each.get_value(borrow=True) for each in variables], [each.exact for each in self._numbers]
        try:
            for ours, theirs in zip(self._numbers, key.numbers):
                set_number(ours, theirs.exact)
            self._first_values.restore()
            for seed in self.model.variables_of(Seed):
                put(seed, np.array(draw_seed(), seed.dtype))
            self.model.serve(algorithm._objective)
            bind(algorithm, settings := self._settings.with_options_of(algorithm._bound_settings))
            yield settings
        except BaseException:
            for number, exact in zip(self._numbers, before[1]):
                set_number(number, exact)
            for variable, value in zip(variables, before[0]):
                variable.set_value(value, borrow=True)
            raise

    def offer(self) -> None:
        """Its holder has done with the data."""
        model = self.model
        if model.is_careful or model.is_tied_to_data or model.state_bytes() > _LARGEST_OFFERED_BYTES:
            return
        model.forget_data()
        with cache_lock:
            self.withdraw()
            self._offers[:] = [*self._offers[1 - _MOST_OFFERED :], self]

    def withdraw(self) -> None:
        """Its holder is about to give it data."""
        with cache_lock:
            if self in self._offers:
                self._offers.remove(self)

    def give_up(self) -> None:
        """Its holder has another."""
        self.offer()
        self._holder = None
