"""The optimizer that every algorithm extends, and the registry of algorithms."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar

import numpy as np

from .data import opening
from .data.contents import DEFAULT_BATCH_SIZE
from .data.generators import as_rng
from .engines import Engines, check_choice
from .helpers.waiting import Watch, waits_for
from .symbolic.analysis.constraints import check_constraints, refuse_constraints
from .symbolic.library import Variable
from .symbolic.random.threefry import spelled_out
from .training.console import describe_params, describe_run
from .training.history import History
from .training.model import Best, Model, assign_params
from .training.model_cache import CachedModel, ModelKey
from .training.run import Monitors, Run, Stride
from .training.snapshot import PastRun, Snapshot
from .training.upgrade import upgraded_optimizer
from .updates import options as known
from .updates import trace, transforms
from .updates.objective import Objective
from .updates.options import Options
from .updates.prepared import Prepared
from .updates.settings import Settings, take_options, temporarily
from .updates.trace import Derive, Rule, Trace
from .util import as_float

__all__ = ["Optimizer", "Rule", "build"]

_registry: dict[str, type["Optimizer"]] = {}


def build(
    algo: str,
    loss: Variable,
    params: Any = None,
    inputs: Any = None,
    updates: Any = (),
    monitors: Any = (),
    monitor_gradients: bool = False,
) -> "Optimizer":
    """Make the optimizer named ``algo``, in any case. See :class:`Optimizer` for the other arguments."""
    return algorithm_named(algo)(
        loss, params=params, inputs=inputs, updates=updates, monitors=monitors, monitor_gradients=monitor_gradients
    )


def register(name: str, kind: type) -> None:
    _registry[name] = kind


def algorithm_named(algo: str) -> type["Optimizer"]:
    if not isinstance(algo, str) or algo.lower() not in _registry:
        hint = known.suggestion(str(algo), sorted(_registry), known.ALGORITHM_SYNONYMS)
        raise ValueError(f"algo={algo!r} is unknown; choose one of {', '.join(sorted(_registry))}{hint}")
    return _registry[algo.lower()]


class Optimizer:
    """Minimizes a symbolic loss.

    A subclass is registered under its lower-cased name. It provides ``_get_updates_for``, and takes its own
    options in ``_prepare``.

    Parameters
    ----------
    loss
        A scalar expression.
    params
        The shared variables to train. By default, all floating-point ones in the loss that ``updates``
        does not change.
    inputs
        The symbolic inputs, in the order of the arrays in a batch. By default, in order of creation.
    updates
        Further ``(shared variable, expression)`` pairs, or a dict of them, applied with each batch.
    monitors
        ``(name, scalar expression)`` pairs, or a dict of them, reported after ``'loss'``.
    monitor_gradients
        Whether to report each parameter's squared gradient norm too, as ``grad(<name>)``.
    """

    # Any other attribute is a hyperparameter of the latest run; see updates/settings.py.
    __slots__ = (
        *("_best", "_cached_model", "_copied_state", "_inputs", "_model", "_objective", "_params", "_run", "_warned"),
        *("_bound_settings", "_model_settings"),  # Those that are bound, and those of the model.
        *("_derived", "_loss"),  # For the rule that is being traced.
        *("__dict__", "__weakref__"),
    )

    _bound_settings: Settings
    _default_batch_size: ClassVar[int] = DEFAULT_BATCH_SIZE
    _advice: ClassVar[str] = "try a lower learning_rate, clipping or bounds"  # After a step that is not finite.

    def __init_subclass__(cls, name: str | None = "", **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None:
            register(name or cls.__name__.lower(), cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        optimizer = super().__new__(cls)
        optimizer._bound_settings = Settings()  # A subclass may assign an option before it calls our constructor.
        return optimizer

    def __init__(
        self,
        loss: Variable,
        params: Any = None,
        inputs: Any = None,
        updates: Any = (),
        monitors: Any = (),
        monitor_gradients: bool = False,
    ) -> None:
        self._begin(Objective(loss, params, inputs, updates, monitors, monitor_gradients))

    def _begin(self, objective: Objective) -> None:
        self._objective = objective
        self._loss, self._params, self._inputs = objective.loss, objective.params, objective.inputs
        initial = [param.get_value() for param in self._params]
        self._best = Best(initial, own=list(initial))
        self._derived: Sequence[Variable] = ()
        self._warned: set[str] = set()
        self._model_settings: Settings | None = None
        self._model: Model | None = None
        self._cached_model: CachedModel | None = None  # The same model, if another run may take it over.
        self._copied_state: Snapshot | None = None  # In a copy, until it needs a model of its own.
        self._run: Run | PastRun | None = None

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A copy leaves out what was traced and compiled, and the data."""
        self._best.own = []  # A shallow copy shares them.
        lasting = {name: getattr(self, name) for name in Optimizer.__slots__ if not name.startswith("__")}
        lasting.update(_loss=self._objective.loss, _derived=(), _model=None, _cached_model=None)
        lasting["_run"] = self._run and self._run.past()
        if self._model is not None:
            lasting["_copied_state"] = self._model.saved()
        return dict(vars(self)), lasting

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        attributes, lasting = upgraded_optimizer(*state) if "_setup" in state[1] else state
        vars(self).update(attributes)
        for name, value in lasting.items():
            setattr(self, name, value)

    def _as(self, kind: type["Optimizer"]) -> "Optimizer":
        """An optimizer of that kind, with the same objective."""
        if kind is type(self):
            return self
        other = kind.__new__(kind)
        other._begin(self._objective)
        return other

    def __repr__(self) -> str:
        run = describe_run(self.history, self.stop_reason)
        return f"<{type(self).__name__} of {describe_params(self._objective)}: {run}>"

    @property
    def _options(self) -> Options:
        return self._bound_settings.options

    @property
    def _limits(self) -> transforms.Bounds:
        return self._bound_settings.limits

    # What an algorithm provides.

    def _prepare(self, *, learning_rate: Any = 1e-4, **kwargs: Any) -> None:
        """Take the options of a run. A subclass takes its own and passes the rest on."""
        if check_constraints(kwargs.pop("constraints", None)):  # An algorithm that keeps to them has taken them.
            refuse_constraints(next((name for name, kind in _registry.items() if kind is type(self)), "this algorithm"))
        options = self._options
        options.take(kwargs)
        check_choice(options.engine, options.device, options.precision, options.mode)
        if callable(learning_rate):
            learning_rate = learning_rate(self._bound_settings.count)
        known.check_range("learning_rate", learning_rate, 0)
        self.learning_rate = as_float(learning_rate)
        if unfamiliar := [name for name in kwargs if name not in self._warned]:
            self._warned.update(unfamiliar)
            known.warn_of_unknown(unfamiliar, option_names())

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        """Yield ``(state, new value)`` for each state, and ``(param, delta)``, which is subtracted."""
        raise NotImplementedError(f"{type(self).__name__} must define _get_updates_for(self, param, grad)")

    def _get_shared_updates(self, grads: list[Variable]) -> Rule:
        """Yield updates of state that all parameters share, given their gradients before clipping."""
        yield from ()

    def _join(self, updates: transforms.Updates) -> transforms.Updates:
        """Complete the updates of all parameters with what depends on them all."""
        return updates

    def _derivation(self) -> Derive:
        """What the rule reads of the loss besides its gradients, as a function that does not hold the optimizer."""
        return lambda prepared: [prepared.loss]

    def _draw_seed(self) -> int:
        """A seed that follows the option ``rng``."""
        return int.from_bytes(as_rng(self._options.rng).bytes(4), "little")

    # Training.

    def iterate(
        self, train: Any = None, valid: Any = None, max_updates: float | None = None, **options: Any
    ) -> Iterator[tuple[Monitors, Monitors]]:
        """Train, yielding each epoch's training monitors with those of the latest validation.

        ``train`` and ``valid`` are each a :class:`Dataset`, what one is made from, a re-iterable sequence of
        batches, or None; ``valid`` defaults to ``train``. ``max_updates`` counts epochs. When the run stops
        by itself the best parameters are restored; ``break`` leaves the current ones.
        """
        return self._steps("epoch", train, valid, max_updates, options)

    def iterate_batches(
        self, train: Any = None, valid: Any = None, max_updates: float | None = None, **options: Any
    ) -> Iterator[tuple[Monitors, Monitors]]:
        """Like :meth:`iterate`, but yield after every update, with the monitors of that batch."""
        return self._steps("update", train, valid, max_updates, options)

    def minimize(
        self, train: Any = None, valid: Any = None, max_updates: float | None = None, **options: Any
    ) -> tuple[Monitors, Monitors]:
        """Run :meth:`iterate` to its end; return the last epoch's monitors and the kept validation's."""
        run, cached = self._start(train, valid, max_updates, options), self._cached_model
        try:
            self._drive(run)
            return run.result()
        finally:
            self._offer(cached)

    def _drive(self, run: Run) -> None:
        for _ in run.steps("run"):
            pass

    def _steps(self, stride: Stride, *arguments: Any) -> Iterator[tuple[Monitors, Monitors]]:
        run, cached = self._start(*arguments), self._cached_model
        try:
            yield from run.steps(stride)
        finally:
            self._offer(cached)

    def get_updates(self, **options: Any) -> list[tuple[Variable, Variable]]:
        """The ``(shared variable, expression)`` pairs of one update, for your own ``function``."""
        with Watch(options.get("verbose", 1)), temporarily(self, keeps_success=self._is_idle()):
            prepared = self._prepared()
            rule = self._trace(prepared, take_options(self, prepared, options)).rule
        implied = {
            state: value
            for state, value in prepared.updates.items()
            if state.default_update is None and state not in self._objective.updates
        }
        updates = {**rule, **implied}
        return list(zip(updates, spelled_out(list(updates.values()))))

    def evaluate(self, dataset: Any = None) -> Monitors:
        """The monitors over one epoch of ``dataset``, with each batch weighted by its rows."""
        with Watch(self._options.verbose):
            model = self._current_model()
            assert self._model_settings is not None
            options = self._model_settings.options
            feed = opening.open_for_evaluation(dataset, self._objective, options, self._default_batch_size)
            try:
                return dict(zip(self._objective.monitor_names, model.evaluate(feed)))
            finally:
                self._offer(self._cached_model if self._is_idle() else None)

    def f_step(self, *batch: Any) -> list[float]:
        """Make one update, with the last run's options and state; return the monitors from before it."""
        return self._call(batch, trains=True)

    def f_eval(self, *batch: Any) -> list[float]:
        """The monitors of one batch."""
        return self._call(batch, trains=False)

    def _call(self, batch: Sequence[Any], trains: bool) -> list[float]:
        if self._cached_model is not None:
            self._cached_model.withdraw()
        with Watch(self._options.verbose):
            return self._current_model().call(batch, trains)

    def set_params(self, targets: Any = None) -> None:
        """Set the parameters to a list of array-likes, or with None or ``'best'`` to the best seen."""
        if isinstance(targets, str) and targets != "best":
            raise ValueError(f"targets must be a list of arrays, None or 'best', not {targets!r}")
        if targets is not None and not isinstance(targets, str):
            assign_params(self._params, targets)
        elif self._model_settings is None:
            assign_params(self._params, self._best.params)
        else:
            self._current_model().restore_best(self._best)

    # What a run has shown.

    @property
    def _best_params(self) -> list[Any]:
        self._best.params[:] = map(np.asarray, self._best.params)  # They may have been left on a device.
        self._best.own = []
        return self._best.params

    @_best_params.setter
    def _best_params(self, values: list[Any]) -> None:
        self._best.params = values

    @property
    def history(self) -> History:
        """The epochs and validations of the current or last run."""
        return self._run.history if self._run else History(self._objective.monitor_names)

    @property
    def epoch(self) -> int:
        """The number of finished epochs."""
        return len(self.history)

    @property
    def stop_reason(self) -> str | None:
        """``'patience'``, ``'min_gain'``, ``'max_updates'``, ``'max_seconds'``, ``'converged'``, ``'stalled'``,
        ``'non-finite'`` or ``'interrupted'``; None while a run goes on, and after ``break``."""
        return self._run.stop_reason if self._run else None

    @property
    def batch_monitors(self) -> dict[str, np.ndarray]:
        """Each monitor of the last epoch, with a value for each batch."""
        names = self._objective.monitor_names
        values = self._run.last_epoch if self._run else np.empty((0, len(names)))
        return dict(zip(names, values.T.copy()))

    @property
    def engine(self) -> str | None:
        """``'native'``, ``'graph'`` or ``'jax'``: the engine that trains, or None before the first run."""
        return self._current_model().trainer.name if self._model_settings else None

    def explain(self) -> str:
        """Say which engine trains and why, and show the code that it runs."""
        return self._current_model().trainer.explain()

    # From options to a run.

    @waits_for("differentiating the loss")
    def _prepared(self) -> Prepared:
        return self._objective.prepared()

    @waits_for("building the updates")
    def _trace(self, prepared: Prepared, settings: Settings) -> Trace:
        return trace.trace(self, prepared, settings)

    @waits_for("building the updates")
    def _new_model(self, prepared: Prepared, settings: Settings) -> Model:
        options = settings.options
        engines = Engines(options.engine, options.mode, options.threads, options.device, options.precision)
        return Model(self._objective, self._trace(prepared, settings), options, engines)

    def _current_model(self) -> Model:
        """The last run's, or one with the default options."""
        if self._model is None:
            prepared = self._prepared()
            with temporarily(self, keeps_success=self._model_settings is None):
                settings = self._model_settings or take_options(self, prepared, {})
                model = self._new_model(prepared, settings)
            if self._copied_state is not None:
                model.restore(self._copied_state, with_params=False)
            self._model_settings, self._model, self._copied_state = settings, model, None
        return self._model

    def _start(self, train: Any, valid: Any, max_updates: float | None, given: Mapping[str, Any]) -> Run:
        """A new run. If it is refused, the last one is as it was."""
        max_epochs = known.UNLIMITED if max_updates is None else known.count("max_updates", max_updates, 0)
        with Watch(given.get("verbose", 1)), temporarily(self, keeps_success=True), ExitStack() as undone_on_error:
            prepared, previous = self._prepared(), self._run
            settings = take_options(self, prepared, given)
            options = settings.options
            self._objective.check_validation(options)
            past = previous.past() if previous and options.resume else None
            key, own = ModelKey(self, prepared, given), self._cached_model if self._is_idle() else None
            if cached := CachedModel.take(key, prepared, self, own):
                settings = undone_on_error.enter_context(cached.started_again(self, key, self._draw_seed))
                model = cached.model
            else:
                model = self._new_model(prepared, settings)
                cached = CachedModel(model, prepared, key, self) if key.is_cacheable else None
            feeds = opening.open_for_run(
                train, valid, self._objective, options, self._default_batch_size, self._draw_seed, prepared
            )
            run = Run(self, model, options, Best(list(self._best.params), own=self._best.own), *feeds, max_epochs)
            if cached:
                cached.note_constants()
            if options.resume:
                run.resume(past)
        transforms.project(settings.limits)
        self._model_settings, self._model, self._cached_model, self._copied_state = settings, model, cached, None
        self._run, self._best = run, run.best
        if own and own is not cached:
            own.give_up()
        return run

    def _is_idle(self) -> bool:
        return self._run is None or not self._run.is_live

    def _offer(self, cached: CachedModel | None) -> None:
        """After a run or an evaluation. A callback may have started another run meanwhile."""
        if cached is not None and not sys.is_finalizing():
            cached.offer() if cached is self._cached_model else cached.give_up()


def _option_of_the_run(name: str) -> property:
    return property(lambda self: getattr(self._options, name), lambda self, value: setattr(self._options, name, value))


# Each shared option is an attribute, through which a callback can change a run. `engine` says which one ran.
for _name in known.DEFAULTS.keys() - {"engine"}:
    setattr(Optimizer, _name, _option_of_the_run(_name))


def option_names() -> set[str]:
    """Every option of every algorithm: programs pass one algorithm's options to another."""
    names = {*known.DEFAULTS, *known.ALIASES}
    for kind in {base for algorithm in _registry.values() for base in algorithm.__mro__}:
        if "_prepare" in vars(kind):
            names.update(_parameters_of(vars(kind)["_prepare"]))
    return names - {"self", "kwargs"}


@functools.lru_cache(maxsize=256)  # Reading the signatures would be a fifth of a short run's set-up.
def _parameters_of(method: Callable[..., None]) -> tuple[str, ...]:
    return tuple(inspect.signature(method).parameters)
