"""The public home of ``LBFGS``, which is written in ``solvers/lbfgs.py``."""

from .solvers.lbfgs import LBFGS

__all__ = ["LBFGS"]
