"""Least squares as an optimizer."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..symbolic.library import Variable, shared, tensor
from ..training.run import Monitors, Run
from ..updates import transforms
from ..updates.trace import Derive, Rule
from .landscape import Point
from .normal_equations import new_basis, refuse_negatives, sums_of_squares, turned
from .searching import RunLandscape, Searcher
from .weights import Weights


class LM(Searcher):
    r"""Levenberg-Marquardt with a trust region, for a loss that is a sum or a mean of squares.

    It finds the residuals :math:`r` in the loss, which may have weights and squared penalties, and refuses any other
    term. Each iteration, which counts as an epoch, subtracts the :math:`\delta` that minimizes
    :math:`\|J \delta - r\|` within the region and the bounds. The Jacobian :math:`J` is exact, and only its sums over
    rows are kept. Lengths are scaled by its columns, so your own units do not matter.

    It has ``'converged'`` where a full step would gain less than the rounding error of the loss. Where no step gains
    what it should, :class:`~downhill.lbfgs.LBFGS` goes on from there and gives the verdict. It has no options, and
    only :meth:`minimize` is available.

    Reference: J. Moré, "The Levenberg-Marquardt Algorithm: Implementation and Theory", 1978.
    """

    _name = "lm"

    def _prepare(self, **kwargs: Any) -> None:
        self._basis: Variable = None
        self._sums: Sequence[Variable] = ()
        super()._prepare(**kwargs)

    def _derivation(self) -> Derive:
        weights = Weights(self._params)
        self._basis = basis = new_basis(weights)
        self._sums = [shared(np.zeros(shape), borrow=True) for shape in ((weights.count,) * 2, weights.count, 2)]
        return lambda prepared: sums_of_squares(prepared.loss, weights, basis)

    def _get_updates_for(self, param: Variable, grad: Variable) -> Rule:
        if param is self._params[0]:
            hessian, gradient, total, _, negatives = self._derived
            yield from zip(self._sums, [hessian, gradient, tensor.stack([total, negatives])])

    def minimize(
        self, train: Any = None, valid: Any = None, max_updates: float | None = None, **options: Any
    ) -> tuple[Monitors, Monitors]:
        if (valid is None or valid is train) and options.get("valid_loss") is None:
            options.setdefault("keep", "last")  # The last steps gain digits that the rounded loss cannot show.
        return super().minimize(train, valid, max_updates, **options)

    def _landscape(self, run: Run) -> RunLandscape:
        return _Residuals(run, self._limits, self._basis, list(self._sums))

    def _converges(self, landscape: Any, start: Point) -> bool:
        from .trust_region import TrustRegion  # Imports scipy.linalg, which is slow.

        return TrustRegion(landscape, start).converges()


class _Residuals(RunLandscape):
    def __init__(self, run: Run, limits: transforms.Bounds, basis: Variable, sums: list[Variable]) -> None:
        super().__init__(run, limits)
        self._basis, self._sums = basis, sums

    def _point(self, x: np.ndarray, monitors: np.ndarray) -> Point | None:
        hessian, gradient, (total, negatives) = (np.array(each.get_value(borrow=True)) for each in self._sums)
        refuse_negatives(negatives)
        return Point(x, float(total), gradient, monitors, hessian) if math.isfinite(total + hessian.trace()) else None

    def along(self, x: np.ndarray, basis: np.ndarray) -> Point | None:
        with turned(self._basis, basis):
            return self.at(x)
