"""The optimizer that every algorithm extends, and the registry of algorithms."""

import copy
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from . import options as known
from . import transforms
from .data import opening
from .data.order import as_rng
from .dataset import DEFAULT_BATCH_SIZE
from .engines import Engines, check_choice
from .objective import Objective, Prepared, check_loss, fit_update
from .options import RunOptions, UpdateOptions
from .symbolic.library import Variable, shared, tensor
from .symbolic.rewriting import without_stack_traces
from .training.history import History
from .training.model import Best, Model, Trace, assign_params
from .training.run import Monitors, Run, Stride
from .util import as_float

__all__ = ["Optimizer", "build"]

Rule = Iterator[tuple[Variable, Variable]]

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


def algorithm_named(algo: str) -> type["Optimizer"]:
    if not isinstance(algo, str) or algo.lower() not in _registry:
        hint = known.suggestion(str(algo), sorted(_registry), known.ALGORITHM_SYNONYMS)
        raise ValueError(f"algo={algo!r} is unknown; choose one of {', '.join(sorted(_registry))}{hint}")
    return _registry[algo.lower()]


class Optimizer(UpdateOptions, RunOptions):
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

    _default_batch_size: ClassVar[int] = DEFAULT_BATCH_SIZE
    _advice: ClassVar[str] = "try a lower learning_rate, clipping or bounds"  # After a step that is not finite.

    def __init_subclass__(cls, name: str | None = "", **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if name is not None:
            _registry[name or cls.__name__.lower()] = cls

    def __init__(
        self,
        loss: Variable,
        params: Any = None,
        inputs: Any = None,
        updates: Any = (),
        monitors: Any = (),
        monitor_gradients: bool = False,
    ) -> None:
        self._objective = Objective(loss, params, inputs, updates, monitors, monitor_gradients)
        self._loss, self._params, self._inputs = loss, self._objective.params, self._objective.inputs
        self._best = Best([param.get_value() for param in self._params])
        self._count = shared(np.zeros((), "int64"), name="updates")
        self._warned: set[str] = set()
        self._model: Model | None = None
        self._run: Run | None = None

    # What an algorithm provides.

    def _prepare(self, *, learning_rate: Any = 1e-4, engine: str = "auto", **kwargs: Any) -> None:
        """Take the options of a run. A subclass takes its own and passes the rest on."""
        self._engine_choice = engine
        for alias, name in known.ALIASES.items():
            if alias in kwargs:
                kwargs[name] = kwargs.get(name) or kwargs[alias]
        for name, default in (known.UPDATE_DEFAULTS | known.RUN_DEFAULTS).items():
            setattr(self, name, kwargs.pop(name, default))
        self._check_update_options()
        self._check_run_options()
        check_choice(engine, self.device, self.precision)
        if callable(learning_rate):
            learning_rate = learning_rate(self._count)
        known.check_range("learning_rate", learning_rate, 0)
        self.learning_rate = as_float(learning_rate)
        if unfamiliar := [name for name in kwargs if name not in self._warned]:
            self._warned.update(unfamiliar)
            known.warn_of_unknown(unfamiliar, _option_names())

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        """Yield ``(state, new value)`` for each state, and ``(param, delta)``, which is subtracted."""
        raise NotImplementedError(f"{type(self).__name__} must define _get_updates_for(self, param, grad)")

    def _get_shared_updates(self, grads: list[Variable]) -> Rule:
        """Yield updates of state that all parameters share, given their gradients before clipping."""
        yield from ()

    def _derive(self, prepared: Prepared) -> list[Variable]:
        """What the rule reads of the loss besides its gradients. Called once for each form of the loss."""
        return [prepared.loss]

    def _draw_seed(self) -> int:
        """A seed that follows the option ``rng``."""
        return int.from_bytes(as_rng(self.rng).bytes(4), "little")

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
        run = self._start(train, valid, max_updates, options)
        self._drive(run)
        return run.result()

    def _drive(self, run: Run) -> None:
        for _ in run.steps("run"):
            pass

    def _steps(self, stride: Stride, *arguments: Any) -> Iterator[tuple[Monitors, Monitors]]:
        yield from self._start(*arguments).steps(stride)

    def get_updates(self, **options: Any) -> list[tuple[Variable, Variable]]:
        """The ``(shared variable, expression)`` pairs of one update, for your own ``function``."""
        trace = self._trace(options)
        implied = {
            state: value
            for state, value in trace.prepared.updates.items()
            if state.default_update is None and state not in self._objective.updates
        }
        return list({**trace.rule, **implied}.items())

    def evaluate(self, dataset: Any = None) -> Monitors:
        """The monitors over one epoch of ``dataset``, with each batch weighted by its rows."""
        model = self._current_model()
        feed = opening.open_for_evaluation(dataset, self._objective, self, self._default_batch_size)
        return dict(zip(self._objective.monitor_names, model.evaluate(feed)))

    def f_step(self, *batch: Any) -> list[float]:
        """Make one update, with the last run's options and state; return the monitors from before it."""
        return self._current_model().call(batch, trains=True)

    def f_eval(self, *batch: Any) -> list[float]:
        """The monitors of one batch."""
        return self._current_model().call(batch, trains=False)

    def set_params(self, targets: Any = None) -> None:
        """Set the parameters to a list of array-likes, or with None or ``'best'`` to the best seen."""
        if isinstance(targets, str) and targets != "best":
            raise ValueError(f"targets must be a list of arrays, None or 'best', not {targets!r}")
        if targets is not None and not isinstance(targets, str):
            assign_params(self._params, targets)
        elif self._model is None:
            assign_params(self._params, self._best.params)
        else:
            self._model.restore_best(self._best)

    # What a run has shown.

    @property
    def _best_params(self) -> list[Any]:
        self._best.params[:] = map(np.asarray, self._best.params)  # They may have been left on a device.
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
        """``'patience'``, ``'max_updates'``, ``'max_seconds'``, ``'converged'``, ``'stalled'``,
        ``'non-finite'`` or ``'interrupted'``; None while a run goes on, and after ``break``."""
        return self._run.stop_reason if self._run else None

    @property
    def batch_monitors(self) -> dict[str, np.ndarray]:
        """Each monitor of the last epoch, with a value for each batch."""
        names = self._objective.monitor_names
        values = self._run.passes.last_epoch if self._run else np.empty((0, len(names)))
        return dict(zip(names, values.T.copy()))

    @property
    def engine(self) -> str | None:
        """``'native'``, ``'graph'`` or ``'jax'``: the engine that trains, or None before the first run."""
        return self._model.trainer.name if self._model else None

    def explain(self) -> str:
        """Say which engine trains and why, and show the code that it runs."""
        return self._current_model().trainer.explain()

    # From options to a run.

    def _trace(self, options: Mapping[str, Any]) -> Trace:
        """Take the options, and build the updates of the parameters and of fresh optimizer state."""
        prepared = self._objective.prepared()
        self._loss = prepared.loss
        self._count = shared(np.zeros((), "int64"), name="updates")
        self._prepare(**options)
        self._limits = transforms.check_bounds(self._by_param("bounds"))
        overrides = self._by_param("param_options")
        gradients = transforms.clip_together(prepared.gradients, self.max_global_gradient_norm)
        updates = dict(self._get_shared_updates(prepared.gradients))
        derive = functools.cache(self._derive)
        self._derived = derive(prepared)
        with without_stack_traces():
            for param, gradient in zip(self._params, gradients):
                owner = self._with_options(options, overrides[param]) if param in overrides else self
                updates |= owner._updates_of(param, gradient)
        if transforms.reads(updates, self._count, [*self._derived, *gradients]):
            updates[self._count] = self._count + 1
        rule = {target: fit_update(target, value) for target, value in updates.items()}
        return Trace(type(self).__name__, prepared, rule, derive, self._advice)

    def _by_param(self, option: str) -> Mapping[Variable, Any]:
        given = getattr(self, option) or {}
        if not isinstance(given, Mapping) or not set(given) <= set(self._params):
            raise ValueError(f"{option} must be a dict whose keys are among the parameters {self._params}")
        return given

    def _with_options(self, options: Mapping[str, Any], overrides: Mapping[str, Any]) -> "Optimizer":
        if misplaced := sorted(known.WHOLE_MODEL_OPTIONS & set(overrides)):
            raise ValueError(f"{misplaced} apply to the whole run; move them out of param_options")
        other = copy.copy(self)
        other._prepare(**{**options, **overrides})
        return other

    def _updates_of(self, param: Variable, gradient: Variable) -> transforms.Updates:
        transforms.check_rate(self.learning_rate, param)
        gradient = transforms.clip(gradient, self)
        updates = {target: tensor.as_tensor_variable(value) for target, value in self._get_updates_for(param, gradient)}
        if param in updates:
            updates |= transforms.move(param, updates.pop(param), self.learning_rate, self)
        updates = transforms.follow_dtype(updates, param.dtype, [gradient, *self._derived], self.learning_rate)
        if param in updates and param in self._limits:
            updates[param] = transforms.confine(updates[param].astype(param.dtype), self._limits[param])
        return updates

    def _new_model(self, options: Mapping[str, Any]) -> Model:
        trace = self._trace(options)
        if self.valid_loss is not None:
            self._objective.require_inputs([check_loss(self.valid_loss, "valid_loss")], "valid_loss", self._inputs)
        engines = Engines(self._engine_choice, self.mode, self.threads, self.device, self.precision)
        return Model(self._objective, trace, self.valid_loss, engines)

    def _current_model(self) -> Model:
        self._model = self._model or self._new_model({})
        return self._model

    def _start(self, train: Any, valid: Any, max_updates: float | None, options: Mapping[str, Any]) -> Run:
        max_epochs = known.UNLIMITED if max_updates is None else known.count("max_updates", max_updates, 0)
        model = self._new_model(options)
        train_feed, valid_feed = opening.open_for_run(
            train, valid, self._objective, self, self._default_batch_size, self._draw_seed
        )
        run = Run(model, self, Best(list(self._best.params)), train_feed, valid_feed, max_epochs)
        if self.resume:
            run.resume(self._run)
        transforms.project(self._limits)
        self._model, self._run, self._best = model, run, run.best
        return run


def _option_names() -> set[str]:
    """Every option of every algorithm: programs pass one algorithm's options to another."""
    names = {*known.UPDATE_DEFAULTS, *known.RUN_DEFAULTS, *known.ALIASES}
    for kind in {base for algorithm in _registry.values() for base in algorithm.__mro__}:
        if "_prepare" in vars(kind):
            names.update(inspect.signature(vars(kind)["_prepare"]).parameters)
    return names - {"self", "kwargs"}
