"""A run's state as plain data, from which it can be resumed."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ..data.generators import generator_kind, plain, set_generator
from ..data.order import describe_order, order_state, restore_order
from ..symbolic.library import Variable
from .stopping import Record

if TYPE_CHECKING:
    from .run import Run

Snapshot = dict[str, Any]


def _kind(value: Any) -> str:
    if isinstance(value, dict):
        return generator_kind(value)
    return f"{value.dtype}{list(value.shape)}"


def _values(variables: Sequence[Variable]) -> list[Any]:
    return [plain(variable.get_value(borrow=True)) for variable in variables]


def _assign(variables: Sequence[Variable], values: Sequence[Any]) -> None:
    for variable, value in zip(variables, values):
        if isinstance(value, dict):
            generator = variable.get_value()
            set_generator(generator, value)
            value = generator
        variable.set_value(value)


def take(run: "Run") -> Snapshot:
    """The state as it is now. Arrays are not copied, so it must be used before the next update."""
    model = run.model
    values, weights = run.passes.unfinished()
    return {
        "algorithm": model.algorithm,
        "param_names": model.objective.param_names,
        "monitor_names": model.objective.monitor_names,
        "params": run.accepted_params or _values(model.objective.params),
        "optimizer_state": _values(model.optimizer_state),
        "carried": _values(model.carried),
        "generators": _values(model.generators),
        "best_params": list(run.best.params),
        "best_carried": list(run.best.carried),
        "record": asdict(run.judge.record),
        "history": run.history.saved(),
        "unfinished": {"values": values, "weights": weights},
        "train_order": order_state(run.passes.feed.order),
        "valid_order": run.judge.validator.order_state(),
        "is_careful": model.is_careful,
    }


def _layout(snapshot: Snapshot) -> dict[str, Any]:
    """Everything that must agree between a snapshot and the run that resumes it."""
    state = snapshot["optimizer_state"]
    return {
        "the algorithm": snapshot["algorithm"],
        "the parameters": list(zip(snapshot["param_names"], map(_kind, snapshot["params"]))),
        "the monitors": snapshot["monitor_names"],
        "the optimizer state": None if state is None else list(map(_kind, state)),
        "the updates": [(str(value.dtype), value.ndim) for value in snapshot["carried"]],
        "the random streams": list(map(_kind, snapshot["generators"])),
        "the training data": describe_order(snapshot["train_order"]),
        "the validation data": describe_order(snapshot["valid_order"]),
    }


def restore(run: "Run", snapshot: Snapshot, source: str, with_params: bool = True) -> None:
    """Continue ``snapshot`` in ``run``, or raise before anything changes."""
    theirs, ours = _layout(snapshot), _layout(take(run))
    if snapshot["optimizer_state"] is None:  # It ended on values that were not finite, so this starts afresh.
        del theirs["the optimizer state"]
    for part, saved in theirs.items():
        if saved != ours[part]:
            raise ValueError(
                f"{source} does not match this run in {part}: it has {saved}, and this run has {ours[part]}"
            )
    model = run.model
    if with_params:
        _assign(model.objective.params, snapshot["params"])
        _assign(model.carried, snapshot["carried"])
    _assign(model.optimizer_state, snapshot["optimizer_state"] or ())
    _assign(model.generators, snapshot["generators"])
    run.best.params, run.best.carried = list(snapshot["best_params"]), list(snapshot["best_carried"])
    run.judge.record = Record(**snapshot["record"])
    if run.judge.record.restarts:
        model.lift_step_limits()
    if snapshot["is_careful"]:
        run.passes.runner = model.become_careful()
    run.history.restore(snapshot["history"])
    run.passes.resume(**snapshot["unfinished"])
    restore_order(run.passes.feed.order, snapshot["train_order"])
    restore_order(run.judge.validator.feed.order, snapshot["valid_order"])
