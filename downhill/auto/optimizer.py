"""``algo='auto'``: an optimizer that hands each run to the algorithm that suits it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..base import Optimizer, algorithm_named, option_names, register
from ..data import opening
from ..helpers.printing import log, printable
from ..symbolic.analysis.constraints import check_constraints
from ..symbolic.library import Variable
from ..training.checkpoint import CheckpointFile
from ..training.run import Monitors
from ..updates.options import RUN_DEFAULTS
from .choice import Choice, Chooser

# Searches keep to these too. Any other option that is not the run's own belongs to a rule.
_OF_ANY_ALGORITHM = {"bounds", "constraints", *RUN_DEFAULTS}
_SEARCHES = {"Newton": "newton", "LBFGS": "lbfgs"}


class Auto:
    """Chooses the algorithm and its options for each run, from the graph and the sizes.

    A small loss without noise gets a search of the full batch, and any other gets ``soap`` with relative steps, a
    decaying rate and an average of the weights; or ``adam`` with short steps, if its matrices are trained already.
    ``iterate`` never takes a search. An option that is given wins over the one that would be chosen.

    It has the arguments, methods and attributes of :class:`~downhill.Optimizer`, which are those of the optimizer
    that it chose last. ``choice`` has the options that it added, which repeat the run.
    """

    _chosen: Optimizer
    choice: Choice

    def __init__(self, loss: Variable, *args: Any, **kwargs: Any) -> None:
        vars(self).update(_chosen=algorithm_named("soap")(loss, *args, **kwargs), choice={})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_chosen":  # A copy asks for these before it has a state.
            raise AttributeError(name)
        return getattr(self._chosen, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._chosen, name, value)

    def __repr__(self) -> str:
        return f"<Auto {self._chosen!r}>"

    def minimize(
        self, train: Any = None, valid: Any = None, max_updates: float | None = None, **options: Any
    ) -> tuple[Monitors, Monitors]:
        options = self._choose(train, valid, options, may_search=True)
        return self._chosen.minimize(train, valid, max_updates, **options)

    def iterate(
        self, train: Any = None, valid: Any = None, max_updates: float | None = None, **options: Any
    ) -> Iterator[tuple[Monitors, Monitors]]:
        options = self._choose(train, valid, options)
        return self._chosen.iterate(train, valid, max_updates, **options)

    def iterate_batches(
        self, train: Any = None, valid: Any = None, max_updates: float | None = None, **options: Any
    ) -> Iterator[tuple[Monitors, Monitors]]:
        options = self._choose(train, valid, options)
        return self._chosen.iterate_batches(train, valid, max_updates, **options)

    def get_updates(self, **options: Any) -> Any:
        raise TypeError("auto validates and keeps an average, which needs a run; name an algorithm for get_updates")

    def _choose(self, train: Any, valid: Any, options: Mapping[str, Any], may_search: bool = False) -> dict[str, Any]:
        """Hand over to an optimizer, and return all of its options."""
        given = {name: value for name, value in options.items() if value is not None or name == "min_gain"}
        objective, resumed = self._chosen._objective, self._resumed_algorithm(given)
        feed = opening.preview(train, objective, given.get("batch_size"))
        chooser = Chooser(objective, train, feed, given, valid is not None and valid is not train)
        is_constrained = check_constraints(given.get("constraints"))
        if resumed == "RMSProp":
            choice = {"algo": "rmsprop"}
        elif resumed in _SEARCHES:
            choice = chooser.search() | {"algo": _SEARCHES[resumed]}
        elif may_search and (is_constrained or (not resumed and not sets_a_rule(given) and chooser.suits_search())):
            choice = chooser.search()
        else:
            choice = chooser.rule(resumed == "Adam" if resumed else chooser.is_trained())
        choice = {name: value for name, value in choice.items() if name not in given or name == "param_options"}
        if given.get("verbose", 1):
            log("auto chose {}", printable(", ".join(f"{name}={_spelled(value)}" for name, value in choice.items())))
        vars(self).update(_chosen=self._chosen._as(algorithm_named(choice["algo"])), choice=choice)
        return given | choice

    def _resumed_algorithm(self, given: Mapping[str, Any]) -> str | None:
        if not given.get("resume"):
            return None
        if "checkpoint" not in given:
            return type(self._chosen).__name__ if self._chosen.epoch else None
        saved = CheckpointFile(given["checkpoint"], resume=True).read()
        return None if saved is None else saved["algorithm"]


def sets_a_rule(options: Mapping[str, Any]) -> bool:
    return not (option_names() - _OF_ANY_ALGORITHM).isdisjoint(options)


def _spelled(value: Any) -> str:
    return "float('inf')" if value == math.inf else repr(value)


register("auto", Auto)
