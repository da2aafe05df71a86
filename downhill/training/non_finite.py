"""Explains a value that is not finite."""

from ..data.batches import Batches, FullBatch
from ..helpers.waiting import waits_for
from ..symbolic.library import Variable
from .model import Model
from .passes import Fault

EMPTY = "it divides by a total that is zero in every batch, as when a mask selects nothing; check that data"


@waits_for("looking for the cause of a value that is not finite")
def cause_of(fault: Fault, model: Model, loss: Variable = None) -> tuple[str | None, bool]:
    """What first went wrong, if that can be found, and whether it is the data.

    The parameters must still be those that met the fault. Of another ``loss``, the gradients are not examined.
    """
    if fault.batches is None:
        return None, False
    model.engines.publish()
    place = fault.batches.find_non_finite(fault.index)
    operation = None
    if not isinstance(fault.batches, FullBatch):  # Which is too large to interpret.
        operation = model.objective.first_non_finite(fault.batches.batch(fault.index), loss)
    if place is not None and (operation is None or " holds " in operation):
        return f"the input {model.ports[place[0]].name!r} is NaN or infinite in row {place[1]}", True
    return operation, operation is not None and " holds " in operation


@waits_for("looking for the cause of a value that is not finite")
def recurs(fault: Fault, model: Model) -> bool:
    """Whether the batch that failed is known to fail with the present parameters too."""
    return isinstance(fault.batches, Batches) and bool(
        model.objective.first_non_finite(fault.batches.batch(fault.index))
    )


def cause_at_start(fault: Fault | None, model: Model, valid_loss: Variable) -> str:
    """Why the first validation is not finite, with advice."""
    if fault is None:
        return EMPTY
    cause, is_data = cause_of(fault, model, model.objective.loss if valid_loss is None else valid_loss)
    advice = None if is_data else "check the starting parameters" + _for_counts(cause)
    return "; ".join(filter(None, [cause, advice]))


def subject_of(fault: Fault, model: Model) -> str:
    names = model.objective.param_names
    if fault.check is not None:
        return f"a parameter check failed ({str(fault.check).splitlines()[0]})"
    if fault.watched:
        return f"the gradient or the value of {names[fault.watched - 1]!r} is not finite"
    return f"the loss, over the parameters {names}, is not finite"


def advice_for(cause: str | None, is_data: bool, has_moved: bool, model: Model) -> str:
    if is_data:
        return "remove or fill such values, or mask them in the loss"
    if not has_moved:
        return "no step had been taken, so start from other parameters or change the loss there" + _for_counts(cause)
    return model.advice + _for_counts(cause)


def _for_counts(cause: str | None) -> str:
    is_empty = cause is not None and cause.startswith("division(0, 0)")
    return ", or if it divides by counts for each row or column, divide by maximum(counts, 1)" * is_empty
