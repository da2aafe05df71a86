"""The posterior mode of a PyMC model, with its variables on their own scales."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.utils import CheckParameterValue

from ..solvers.fitter import Fitter
from ..solvers.result import Fit, by_label
from ..solvers.uncertainty import Spread
from ..symbolic import graphs
from ..symbolic.library import Mode, Variable, function, is_float, shared, tensor
from ..symbolic.rewriting import without_stack_traces
from ..symbolic.tangents import moved_by


def fit_model(model: Any, data: Any, starts: Any, covariance: bool | None, options: dict[str, Any]) -> Fit:
    if misplaced := sorted({"params", "inputs", "bounds", "train"} & options.keys()) + ["data"] * (data is not None):
        raise ValueError(f"a PyMC model holds its own variables, their bounds and its data; leave out {misplaced}")
    if discrete := [each.name for each in model.free_RVs if not is_float(each)]:
        raise ValueError(
            f"the free variables {discrete} are discrete, so they have no gradient; observe them or marginalize them"
        )
    if not model.free_RVs:
        raise ValueError("the model has no free variables to fit")
    if isinstance(starts, (list, tuple)):
        starts = [_initial_point(model, each) for each in starts]
    with without_stack_traces():
        start = _initial_point(model, {})
        params = {
            value: shared(np.array(start[value.name], value.dtype), name=value.name, shape=value.type.shape)
            for value in model.value_vars
        }
        for param in params.values():  # The search then sets out as find_MAP does, and so towards the same mode.
            param.tag.has_natural_units = True
        named = [*model.free_RVs, *model.deterministics]
        density, *outputs = graphs.rebuild(
            [model.logp(jacobian=False), *model.replace_rvs_by_values(named)], params, _without_check
        )
    fitter = Fitter(-density, None, options | {"params": list(params.values())}, is_total=True)
    found = fitter.fit(starts, covariance, likelihood=True)
    read = _reader(outputs, fitter.weights)
    x = fitter.weights.read()
    estimates = dict(zip([each.name for each in named], read(x)))
    ends = np.cumsum([each.size for each in estimates.values()])
    errors, matrix, reasons = np.full(ends[-1], np.nan), None, {}
    if found.covariance is not None:
        doubtful = [param for param in params.values() if np.isnan(found.stderr[param.name]).any()]
        moved = moved_by(doubtful, outputs)
        is_suspect = np.repeat([each in moved for each in outputs], np.diff([0, *ends]))
        errors, spread = _carried_over(read, x, fitter.spread, is_suspect, ends[len(model.free_RVs) - 1])
        matrix = spread.covariance()
        reasons = dict.fromkeys(np.flatnonzero(np.isnan(errors)).tolist(), next(iter(found.reasons.values()), _KINK))
    stderr = {name: each.reshape(estimates[name].shape) for name, each in zip(estimates, np.split(errors, ends))}
    assumption = found.assumption.replace("a negative log-likelihood", "a normal posterior around its mode")
    return dataclasses.replace(
        found,
        params=estimates,
        stderr=stderr,
        covariance=matrix,
        reasons=by_label(reasons, estimates),
        assumption=assumption,
    )


_KINK = "it is not finite near the mode"


def _initial_point(model: Any, given: Any) -> dict[str, np.ndarray]:
    if not isinstance(given, Mapping):
        raise ValueError(f"each start of a PyMC model must be a dict of its variables' values, not {given!r}")
    if unknown := [key for key in given if getattr(key, "name", key) not in [each.name for each in model.free_RVs]]:
        raise ValueError(f"a start names {unknown}, but the free variables are {model.free_RVs}")
    return make_initial_point_fn(model=model, overrides=dict(given))(0)


def _without_check(variable: Variable) -> Variable:
    """As when PyMC compiles: a parameter outside its domain gives a density of zero, which a mixture can bear."""
    op = variable.owner.op
    if not (isinstance(op, CheckParameterValue) and op.can_be_replaced_by_ninf):
        return variable
    density, *conditions = variable.owner.inputs
    return tensor.switch(tensor.all(conditions), density, np.array(-np.inf, variable.dtype))


def _reader(outputs: Sequence[Variable], weights: Any) -> Callable[[np.ndarray], list[np.ndarray]]:
    inputs = [param.type() for param in weights.params]
    with without_stack_traces():
        results = graphs.rebuild(outputs, dict(zip(weights.params, inputs)))
        compiled = function(inputs, results, mode=Mode("py", None), on_unused_input="ignore")
    return lambda x: [
        np.array(each) for each in compiled(*(v.astype(p.dtype) for v, p in zip(weights.split(x), inputs)))
    ]


def _carried_over(
    read: Callable[[np.ndarray], list[np.ndarray]], x: np.ndarray, spread: Spread, is_suspect: np.ndarray, kept: int
) -> tuple[np.ndarray, Spread]:
    """The delta method: the errors of all values, and the spread of the first ``kept``.

    A suspect depends on a weight without an error. It still gets one if the data identify it, as they may a sum.
    """

    def slope(direction: np.ndarray) -> np.ndarray:
        ahead, behind = (np.concatenate(read(x + each * direction), axis=None, dtype="float64") for each in (h, -h))
        return (ahead - behind) / (2 * h)

    h = spread.probe
    root, variances, drifts = (
        np.empty((kept, spread.root.shape[1])),
        np.zeros(len(is_suspect)),
        np.zeros(len(is_suspect)),
    )
    with np.errstate(all="ignore"):
        for column, direction in enumerate(spread.root.T):
            change = slope(direction)
            root[:, column], variances = change[:kept], variances + change**2
        for direction in spread.blind.T:
            drifts += slope(direction) ** 2
        is_known = np.isfinite(variances) & (~is_suspect | (drifts < 1e-8 * variances))
    unknown = dict.fromkeys(np.flatnonzero(~is_known[:kept]).tolist(), "")
    return np.where(is_known, np.sqrt(variances), np.nan), Spread(root, root[:, :0], unknown)
