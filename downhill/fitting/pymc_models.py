"""The posterior mode of a PyMC model, with its variables on their own scales."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..interop.pymc_graphs import initial_point, posterior_graph
from ..solvers.linear.colouring import colour_jacobian
from ..solvers.weights import Weights
from ..symbolic.analysis.sparsity import NotSparse, Sparsity
from ..symbolic.autodiff.jvp import moved_by
from ..symbolic.library import Mode, Variable, function, is_float
from ..symbolic.rewrite.library_rewrites import quick_building
from .assumptions import Request
from .covariance import Spread, marked
from .fitter import Fitter
from .result import Fit, by_label
from .search import BadStart
from .selected_errors import SelectedSpread

_NOT_FINITE = "it is not finite near the mode"


def fit_model(model: Any, data: Any, starts: Any, request: Request, options: dict[str, Any]) -> Fit:
    if misplaced := sorted({"params", "inputs", "bounds", "train"} & options.keys()) + ["data"] * (data is not None):
        raise ValueError(f"a PyMC model holds its own variables, their bounds and its data; leave out {misplaced}")
    if discrete := [each.name for each in model.free_RVs if not is_float(each)]:
        raise ValueError(
            f"the free variables {discrete} are discrete, so they have no gradient; observe them or marginalize them"
        )
    if not model.free_RVs:
        raise ValueError("the model has no free variables to fit")
    named = [*model.free_RVs, *model.deterministics]
    with quick_building():  # Or PyMC compiles C for seconds, to run it once.
        if isinstance(starts, (list, tuple)):
            starts = [initial_point(model, each) for each in starts]
        params, density, outputs = posterior_graph(model)
    # In natural units the search sets out as find_MAP does, and so towards the same mode.
    fitter = Fitter(-density, None, {"natural_units": True, **options, "params": params})
    try:
        found = fitter.fit(starts, request._replace(likelihood=True, is_posterior=True))
    except BadStart:
        raise ValueError(
            "the model's log density or its gradient is not finite at the start; "
            "model.debug() shows where, and initval= or starts= gives another start"
        ) from None
    read, x = _reader(outputs, fitter.weights), fitter.weights.read()
    estimates = dict(zip([each.name for each in named], read(x)))
    sizes = [each.size for each in estimates.values()]
    errors, matrix, reasons = np.full(sum(sizes), np.nan), None, {}
    if isinstance(fitter.spread, SelectedSpread):
        errors, reasons = _carried_over_sparsely(read, x, fitter.spread, outputs, params)
    elif found.covariance is not None:
        suspects = moved_by([each for each in params if np.isnan(found.stderr[each.name]).any()], outputs)
        is_suspect = np.repeat([each in suspects for each in outputs], sizes)
        errors, matrix = _carried_over(read, x, fitter.spread, _probe(params), is_suspect, sum(sizes[: len(params)]))
        reasons = marked(np.isnan(errors), next(iter(found.reasons.values()), _NOT_FINITE))
        is_discrete = np.repeat([not is_float(each) for each in outputs], sizes)
        errors[is_discrete], reasons = np.nan, reasons | marked(is_discrete, "it is discrete")
    pieces = zip(estimates.items(), np.split(errors, np.cumsum(sizes)))
    return dataclasses.replace(
        found,
        params=estimates,
        stderr={name: piece.reshape(estimate.shape) for (name, estimate), piece in pieces},
        covariance=matrix,
        reasons=by_label(reasons, estimates),
    )


def _carried_over_sparsely(
    read: Callable[[np.ndarray], list[np.ndarray]],
    x: np.ndarray,
    spread: SelectedSpread,
    outputs: Sequence[Variable],
    params: Sequence[Variable],
) -> tuple[np.ndarray, dict[int, str]]:
    """The delta method with a sparse Jacobian for each output, and the reasons for the errors that it cannot give."""
    moves, found, reasons = _probe(params) * np.sqrt(np.nan_to_num(spread.variances())), list[np.ndarray](), {}

    def errors_of(place: int) -> np.ndarray:
        def changes(directions: np.ndarray) -> np.ndarray:
            ends = ((read(x + move)[place], read(x - move)[place]) for move in directions.T * moves)
            return np.stack([(ahead.astype("float64") - behind).ravel() / 2 for ahead, behind in ends], axis=1)

        if (colouring := colour_jacobian(Sparsity(params, {}).jacobian([outputs[place]]))) is None:
            raise NotSparse
        jacobian: Any = colouring.matrix(changes)
        jacobian.data = np.where(moves[jacobian.indices] > 0, jacobian.data / moves[jacobian.indices], 1)
        return np.sqrt(spread.variances_of(jacobian))

    with np.errstate(all="ignore"):
        for place, value in enumerate(read(x)):
            errors, reason = np.full(value.size, np.nan), "it is discrete"
            if is_float(outputs[place]):
                try:
                    errors, reason = errors_of(place), next(iter(spread.reasons.values()), _NOT_FINITE)
                except NotSparse:
                    reason = "it depends on too many values for an error without the covariance"
            reasons |= dict.fromkeys((sum(map(len, found)) + np.flatnonzero(np.isnan(errors))).tolist(), reason)
            found.append(errors)
        read(x)
    return np.concatenate(found), reasons


def _probe(params: Sequence[Variable]) -> float:
    """The share of a standard error over which differences are taken."""
    return 0.1 if any(each.dtype == "float32" for each in params) else 1e-3


def _reader(outputs: Sequence[Variable], weights: Weights) -> Callable[[np.ndarray], list[np.ndarray]]:
    with quick_building():
        compiled = function([], outputs, mode=Mode("py", None))

    def read(x: np.ndarray) -> list[np.ndarray]:
        weights.assign(x)
        return [np.array(each) for each in compiled()]

    return read


def _carried_over(
    read: Callable[[np.ndarray], list[np.ndarray]],
    x: np.ndarray,
    spread: Spread,
    probe: float,
    is_suspect: np.ndarray,
    kept: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The delta method: the errors of all values, and the covariance of the first ``kept``.

    A suspect depends on a weight without an error. It still gets one if the data identify it, as they may a sum.
    """

    def slope(direction: np.ndarray) -> np.ndarray:
        move = probe * direction
        ahead, behind = (np.concatenate(read(each), axis=None, dtype="float64") for each in (x + move, x - move))
        return (ahead - behind) / (2 * probe)

    root, variances = np.empty((kept, spread.root.shape[1])), np.zeros(len(is_suspect))
    with np.errstate(all="ignore"):
        for column, change in enumerate(map(slope, spread.root.T)):
            root[:, column], variances = change[:kept], variances + change**2
        drifts = sum(change**2 for change in map(slope, spread.blind.T))
        is_known = np.isfinite(variances) & (~is_suspect | (drifts < 1e-8 * variances))
        matrix = Spread(root, root[:, :0], marked(~is_known[:kept], "")).covariance()
    return np.where(is_known, np.sqrt(variances), np.nan), matrix
