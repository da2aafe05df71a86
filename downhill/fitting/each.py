"""Fitting one model to each of many data sets."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.convert import ports_for
from ..engines.protocol import shape_error
from ..helpers.locks import compile_lock
from ..helpers.warning import warn
from ..symbolic.analysis.shapes import Lengths
from ..updates.options import count
from .assumptions import Request
from .fit_problem import FitProblem
from .many.result import Fits
from .many.stacks import Stack, Starts, stack_of

_BY_CHANCE = 0.01  # The share of fits whose data may seem to contradict a true likelihood.


def fit_each(
    loss: Any,
    data: Any,
    *,
    groups: Any = None,
    starts: Mapping[Any, Any] | None = None,
    bounds: Any = None,
    params: Any = None,
    inputs: Any = None,
    likelihood: bool = False,
    robust: bool = False,
    thorough: bool = False,
    threads: int | None = None,
    verbose: int = 1,
) -> Fits:
    """Make the :func:`fit` of ``loss``, which is written for one data set, to each of many.

    The parameters keep their values. A row with a NaN is left out of its fit, and a fit that fails has its own
    ``stop_reason``.

    Parameters
    ----------
    data
        An array for each input, as for :func:`fit`. Its axes beyond those of the input come first, and broadcast.
    groups
        For a long table instead, a label for each row or the name of their column. Each group is a data set.
    starts
        Values by name, with leading axes that broadcast as those of the data do. By default, the present values.
    bounds, params, inputs, likelihood, robust
        As for :func:`fit`.
    thorough
        A search that loses its way where the data leave a parameter open, as in pure noise, ends as
        ``'undetermined'``, with NaN. With this it goes on as that of :func:`fit` does, for milliseconds or more.
    threads
        By default, the cores that the process may use.
    verbose
        With 0, a long call passes in silence.
    """
    with compile_lock:  # These load LLVM. A fork during an import would leave the child waiting for it.
        from ..engines.native.runtime.cores import usable_cores
        from .many import scheduling
        from .many.block_fitter import BlockFitter

    threads = usable_cores() if threads is None else count("threads", threads, 1)
    given = {"bounds": bounds, "params": params, "inputs": inputs}
    options = {name: value for name, value in given.items() if value is not None}
    new_fitter = functools.partial(BlockFitter, loss, Request(None, likelihood, robust, None), options, thorough)
    problem = (fitter := new_fitter()).problem
    stack = stack_of(ports_for(problem.objective.inputs), data, _starts(problem, starts), groups)
    if isinstance(stack, Stack):
        shapes = dict(zip(problem.objective.inputs, stack.cores))
        if Lengths(shapes.__getitem__).clash_in(loss):
            raise shape_error(
                problem.objective.inputs, [tuple(each.shape) for each in stack.sources], "their lengths differ"
            )
    if isinstance(stack, Stack) and scheduling.is_lazy(stack):
        table = scheduling.on_workers(fitter, stack, new_fitter)
    else:
        table = scheduling.in_threads(fitter, stack, threads, verbose)
    if fitter.contradicted > _BY_CHANCE * len(table.loss):
        warn(
            f"in {fitter.contradicted:,} of {len(table.loss):,} fits the data contradict that the loss is a negative "
            "log-likelihood; robust=True gives errors that do not rely on it"
        )
    return Fits(table, dict(zip(problem.objective.param_names, problem.weights.shapes)), stack.shape, stack.labels)


def _starts(problem: FitProblem, given: Mapping[Any, Any] | None) -> Starts:
    weights, names = problem.weights, problem.objective.param_names
    if not isinstance(given, Mapping | None):
        raise TypeError(f"the starts of fit_each must be a dict of arrays by name, not {type(given).__name__}")
    values, places = (
        weights.split(weights.read()),
        {key: i for keys in (names, weights.params) for i, key in enumerate(keys)},
    )
    for key, value in (given or {}).items():
        if key not in places:
            raise ValueError(f"starts names {key!r}, but the parameters are {names}")
        value, shape = np.asarray(value, "float64"), weights.shapes[places[key]]
        if value.ndim and value.shape[max(0, value.ndim - len(shape)) :] != shape:
            raise ValueError(f"starts gives {key!r} the shape {value.shape}, which must end in its own, {shape}")
        values[places[key]] = value if value.ndim else np.full(shape, value)
    return Starts(values, weights.shapes)
