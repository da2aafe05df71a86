"""The posterior mode of a PyMC model, with its variables on their own scales."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..interop.pymc_graphs import initial_point, posterior_graph
from ..solvers.sparse.colouring import colour_jacobian
from ..solvers.weights import Weights
from ..symbolic.analysis.constraints import check_constraints
from ..symbolic.analysis.sparsity import NotSparse, Sparsity
from ..symbolic.autodiff.jvp import moved_by
from ..symbolic.graph.traversal import rebuild, walk
from ..symbolic.library import Mode, Variable, function, is_float
from ..symbolic.ops import Trait, has_trait
from ..symbolic.rewrite.library_rewrites import quick_building
from .assumptions import Request
from .covariance import Spread, marked
from .derived import directions_of
from .fitter import Fitter
from .pymc_draws import NormalApproximation
from .random_effects import NoStart, RandomEffectsFitter
from .result import Fit, Uncertainty, by_label, quantile
from .search import BadStart
from .selected_errors import SelectedSpread

_NOT_FINITE = "it is not finite near the mode"


def fit_model(model: Any, data: Any, starts: Any, request: Request, options: dict[str, Any], random: list[Any]) -> Fit:
    if misplaced := sorted({"params", "inputs", "bounds", "train"} & options.keys()) + ["data"] * (data is not None):
        raise ValueError(f"a PyMC model holds its own variables, their bounds and its data; leave out {misplaced}")
    if discrete := [each.name for each in model.free_RVs if not is_float(each)]:
        raise ValueError(
            f"the free variables {discrete} are discrete, so they have no gradient; observe them or marginalize them"
        )
    if not model.free_RVs:
        raise ValueError("the model has no free variables to fit")
    names, free_names = [getattr(each, "name", each) for each in random], [each.name for each in model.free_RVs]
    if unknown := [each for each in names if each not in free_names]:
        raise ValueError(f"random names {unknown}, but the free variables are {free_names}")
    effects = [each for each in model.free_RVs if each.name in names]
    value_names = [model.rvs_to_values[each].name for each in effects]
    named = [*model.free_RVs, *model.deterministics]
    with quick_building():  # Or PyMC compiles C for seconds, to run it once.
        if isinstance(starts, (list, tuple)):
            starts = [initial_point(model, each) for each in starts]
            starts = [{name: each[name] for name in each if name not in value_names} for each in starts]
        params, density, outputs = posterior_graph(model, effects)
        if constraints := check_constraints(options.get("constraints")):
            options = {**options, "constraints": rebuild(constraints, dict(zip(named, outputs)), stop=set(named))}
    # In natural units the search sets out as find_MAP does, and so towards the same mode.
    arguments = -density, None, {"natural_units": True, **options, "params": params}
    fitter = RandomEffectsFitter(*arguments, value_names) if effects else Fitter(*arguments)
    try:
        found = fitter.fit(starts, request._replace(likelihood=True, is_posterior=True))
    except NoStart:
        raise
    except BadStart:
        raise ValueError(
            "the model's log density or its gradient is not finite at the start; "
            "model.debug() shows where, and initval= or starts= gives another start"
        ) from None
    read, x = _reader(outputs, fitter.weights), fitter.weights.read()
    estimates = dict(zip([each.name for each in named], read(x)))
    sizes = [each.size for each in estimates.values()]
    errors, matrix, reasons, directions = np.full(sum(sizes), np.nan), None, dict[int, str](), None
    if isinstance(fitter.spread, SelectedSpread):
        errors, reasons = _carried_over_sparsely(read, x, fitter.spread, outputs, params)
    elif found.covariance is not None:
        suspects = moved_by([each for each in params if np.isnan(found.stderr[each.name]).any()], outputs)
        is_suspect = np.repeat([each in suspects for each in outputs], sizes)
        errors, free = _carried_over(read, x, fitter.spread, _probe(params), is_suspect, sum(sizes[: len(params)]))
        matrix, directions = free.covariance(), directions_of(free)
        reasons = marked(np.isnan(errors), next(iter(found.reasons.values()), _NOT_FINITE))
        is_discrete = np.repeat([not is_float(each) for each in outputs], sizes)
        errors[is_discrete], reasons = np.nan, reasons | marked(is_discrete, "it is discrete")
    limits, ends = np.full((2, len(errors)), [[-np.inf], [np.inf]]), None
    _carry_ends(limits, np.full((2, len(x)), [[-np.inf], [np.inf]]), outputs, fitter.weights)
    if found._uncertainty is not None and found._uncertainty.ends is not None:
        reach = quantile(found.level, math.inf) * np.array([-errors, errors])
        ends = np.clip(np.concatenate(list(estimates.values()), axis=None) + reach, *limits)
        _carry_ends(ends, found._uncertainty.ends, outputs, fitter.weights)
    root: Any = "it has no covariance; fit with covariance=True"
    if found.covariance is not None and isinstance(fitter.spread, Spread):
        root = "; ".join(f"{name}: {why}" for name, why in found.reasons.items()) or fitter.spread.root
    pieces = zip(estimates.items(), np.split(errors, np.cumsum(sizes)))
    return dataclasses.replace(
        found,
        params=estimates,
        stderr={name: piece.reshape(estimate.shape) for (name, estimate), piece in pieces},
        covariance=matrix,
        reasons=by_label(reasons, estimates),
        coords=_coords(model, estimates),
        _uncertainty=Uncertainty(None, directions, limits[0], limits[1], math.inf, ends),
        _posterior=NormalApproximation.of(model, dict(zip(found.params, fitter.weights.shapes)), x, root),
    )


def _coords(model: Any, estimates: dict[str, np.ndarray]) -> dict[str, dict[str, tuple]]:
    """For each variable whose dimensions all have names."""
    found = {}
    for name, values in estimates.items():
        dims = model.named_vars_to_dims.get(name, ())
        if dims and all(dims) and len(set(dims)) == values.ndim:
            found[name] = {dim: tuple(model.coords[dim] or range(length)) for dim, length in zip(dims, values.shape)}
    return found


def _carry_ends(ends: np.ndarray, unconstrained: np.ndarray, outputs: Sequence[Variable], weights: Weights) -> None:
    """Write low and high values into ``ends``, for the variables that are elementwise functions of their own alone."""

    def is_elementwise(output: Variable, param: Variable) -> bool:
        moved, (leaves, nodes) = moved_by([param], [output]), walk([output])
        on_the_way = (node for node in nodes if node.outputs[0] in moved)
        is_alone = not any(leaf in weights.params and leaf is not param for leaf in leaves)
        return is_alone and all(has_trait(node, Trait.ELEMENTWISE, Trait.IDENTITY) for node in on_the_way)

    free, first = outputs[: len(weights.params)], 0
    with np.errstate(all="ignore"):
        lows, highs = map(_reader(free, weights), unconstrained)
    for output, param, low, high in zip(free, weights.params, lows, highs):
        if is_elementwise(output, param):
            pair = np.array([low.ravel(), high.ravel()])
            ends[:, first : first + low.size] = np.where(pair[0] > pair[1], pair[::-1], pair)
        first += low.size


def _carried_over_sparsely(
    read: Callable[[np.ndarray], list[np.ndarray]],
    x: np.ndarray,
    spread: SelectedSpread,
    outputs: Sequence[Variable],
    params: Sequence[Variable],
) -> tuple[np.ndarray, dict[int, str]]:
    """The delta method with a sparse Jacobian for each output, and the reasons for the errors that it cannot give."""
    moves = _probe(params) * np.sqrt(np.nan_to_num(spread.variances()))
    found, reasons = list[np.ndarray](), dict[int, str]()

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
) -> tuple[np.ndarray, Spread]:
    """The delta method: the errors of all values, and the spread of the first ``kept``.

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
        blind = np.reshape(list(map(slope, spread.blind.T)), (-1, len(variances))).T
        drifts = np.square(blind).sum(axis=1)
        is_known = np.isfinite(variances) & (~is_suspect | (drifts < 1e-8 * variances))
    free = Spread(root, blind[:kept] * ~is_known[:kept, None], marked(~is_known[:kept], ""))
    return np.where(is_known, np.sqrt(variances), np.nan), free
