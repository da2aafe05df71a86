"""Fitting in one call."""

import sys
from typing import Any

from .result import Fit


def fit(
    loss: Any,
    data: Any = None,
    *,
    starts: Any = None,
    covariance: bool | None = None,
    likelihood: bool = False,
    **options: Any,
) -> Fit:
    """Minimize ``loss`` on all of ``data``, leave its parameters there, and give them with their standard errors.

    A sum or mean of squares is fitted by ``lm`` and gets the classical errors. Any other loss is fitted by ``lbfgs``
    and taken as a negative log-likelihood.

    Parameters
    ----------
    loss
        A scalar expression, or a PyMC model. A model gives its posterior mode, and is left unchanged.
    data
        As ``train`` is for :func:`minimize`.
    starts
        A number of starts to try: the present values, and others within the bounds or around them. Or a list of
        starts, each a dict by name or a list with a value for each parameter. The lowest result is kept.
    covariance
        Whether to compute it and the standard errors. By default, if the parameters have up to 500 values.
    likelihood
        Take squares as a negative log-likelihood too, as when they are halved and divided by known variances.
    options
        The keywords of :func:`minimize`, such as ``params``, ``bounds`` and ``callback``. ``verbose`` is 0 by default.
    """
    if "pymc" in sys.modules and isinstance(loss, sys.modules["pymc"].Model):
        from .pymc_models import fit_model

        return fit_model(loss, data, starts, covariance, options)
    from .fitter import Fitter  # Imports scipy.linalg, which is slow.

    return Fitter(loss, data, options).fit(starts, covariance, likelihood)
