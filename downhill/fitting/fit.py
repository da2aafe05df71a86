"""Fitting in one call."""

import sys
from numbers import Real
from typing import Any

from .assumptions import Request
from .bootstrap import bootstrap_ends
from .fit_problem import lock_of
from .fitter import Fitter
from .native import PLAIN_OPTIONS, refit, remember
from .random_effects import RandomEffectsFitter, listed
from .result import Fit
from .scores import cluster_numbers

INTERVALS = ("errors", "profile", "bootstrap")


def fit(
    loss: Any,
    data: Any = None,
    *,
    random: Any = (),
    starts: Any = None,
    covariance: bool | None = None,
    likelihood: bool = False,
    robust: bool = False,
    clusters: Any = None,
    level: float = 0.95,
    intervals: str = "errors",
    **options: Any,
) -> Fit:
    """Minimize ``loss`` on all of ``data``, leave its parameters there, and give them with their standard errors.

    Squares are fitted by ``lm`` and get the classical errors. Any other loss is fitted by ``newton``. Its errors are
    those of a likelihood if its rows bear that out, the sandwich if they do not, and NaN if its rows are not known.

    Parameters
    ----------
    loss
        A scalar expression, or a PyMC model. A model gives its posterior mode, and is left unchanged.
    data
        As ``train`` is for :func:`minimize`.
    random
        Parameters, or their names, to integrate out by Laplace's method. The loss is then the joint negative
        log-likelihood of the data and these effects.
    starts
        A number of starts to try: the present values, and others within the bounds or around them. Or a list of
        starts, each a dict by name or a list with a value for each parameter. The lowest result is kept.
    covariance
        Whether to compute it and the standard errors. By default it is left out above 1,000 values in the parameters,
        and the errors too unless the problem is sparse.
    likelihood
        Declare that the loss is a negative log-likelihood, or the mean of one. The errors then come from its Hessian.
    robust
        Ask for the sandwich, which holds for independent rows whatever their variances.
    clusters
        A label for each row. It asks for the sandwich in which only rows with different labels are independent.
    level
        How often the intervals are to cover the truth.
    intervals
        ``'errors'`` takes them from the standard errors, ``'profile'`` from the loss with the rest fitted anew, and
        ``'bootstrap'`` from fits to rows that are drawn again.
    options
        The keywords of :func:`minimize`, such as ``params``, ``bounds``, ``constraints`` and ``callback``.
        ``verbose`` is 0 by default.
    """
    if isinstance(level, bool) or not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must be a share between 0 and 1, such as 0.95, not {level!r}")
    if intervals not in INTERVALS:
        raise ValueError(f"intervals must be one of {INTERVALS}, not {intervals!r}")
    numbers = None if clusters is None else cluster_numbers(clusters)
    request = Request(covariance, likelihood, robust or clusters is not None, numbers, float(level), intervals)
    effects = [] if random is None else listed(random)
    is_model = "pymc" in sys.modules and isinstance(loss, sys.modules["pymc"].Model)
    if intervals == "bootstrap" and (is_model or effects):
        raise ValueError("intervals='bootstrap' is not for PyMC models or random effects; use 'errors' or 'profile'")
    if is_model:
        from .pymc_models import fit_model

        return fit_model(loss, data, starts, request, options, effects)
    is_plain = starts is None and options.keys() <= PLAIN_OPTIONS
    is_plain = is_plain and not (effects or likelihood or request.robust or covariance is False)
    with lock_of(loss):
        if is_plain and intervals == "errors" and (found := refit(loss, data, request.level, options)):
            return found
        fitter = RandomEffectsFitter(loss, data, options, effects) if effects else Fitter(loss, data, options)
        found = fitter.fit(starts, request)
        if intervals == "bootstrap":
            ends = bootstrap_ends(fitter.problem, fitter.batch, found, request, options)
            found._uncertainty = found._uncertainty and found._uncertainty._replace(ends=ends)
        elif is_plain:
            remember(loss, fitter.problem, fitter.batch, options)
        return found
