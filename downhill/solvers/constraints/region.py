"""The trust region as a box. Its sides follow from the weights and the loss, so units do not matter."""

import numpy as np

from .lagrangian import Role
from .model import Model, Step

_FADING = 0.25  # Of the stake, in an iteration. A loss may pass through zero by chance.
_LEAST_STAKE = 1e-4  # Of the loss's linear terms, which may cancel.


class Region:
    def __init__(self, count: int) -> None:
        self.radius, self.units, self.stake = 1.0, np.zeros(0), 0.0  # The stake is the scale of the loss.
        self.sizes = np.zeros(count)  # The largest so far.
        self.reaches = np.zeros(count)  # The moves that would change the loss by its stake, if there are any.

    @property
    def box(self) -> np.ndarray:
        return self.radius * self.units

    def reshape(self, model: Model) -> None:
        """The box takes the proportions of a new model, and keeps its volume."""
        here, curvatures = model.here, abs(model.hessian.diagonal())
        sizes = np.maximum(self.sizes, abs(here.x))
        sizes = _spread(model, sizes.clip(1) if model.rows.evaluator.has_natural_units else sizes)
        slopes = abs(model.gradient + model.jumps.dot(here.jacobian) / 2) + model.jumps.dot(abs(here.jacobian)) / 2
        level = max(abs(here.loss), _LEAST_STAKE * slopes.dot(abs(here.x))) if model.is_known else 0
        stake = max(level, model.jumps.dot(abs(here.gaps)) / 2, _FADING * self.stake)
        self.stake = stake or slopes.dot(sizes) + curvatures.dot(sizes**2) or 1
        reaches = np.minimum(np.sqrt(self.stake / curvatures), self.stake / slopes)
        self.sizes = _spread(model, np.where((sizes > 0) | np.isinf(reaches), sizes, reaches))
        units = np.minimum(reaches, self.sizes)
        if not units.all():  # Nothing has any effect here, unless together with another weight.
            units = np.where(units, units, np.nan_to_num(self.stake / abs(model.hessian).dot(units), posinf=1))
        if len(self.units):
            self.radius *= np.exp(np.log(self.units / units).mean())
        self.units, self.reaches = units, np.where(np.isinf(reaches), units, reaches)

    def adapt(self, step: Step, ratio: float) -> None:
        """To the share of its promise that a step has kept."""
        if not ratio >= 0.25:
            self.radius *= step.length / 4
        elif not step.is_cut:  # Rows that are out of reach cost nothing.
            self.radius *= min(max(100 * step.length, 0.1), 1)
        elif ratio > 0.75:
            self.radius *= 30 if abs(ratio - 1) < 1e-3 else 2.5

    def loosen(self, chosen: np.ndarray, model: Model, step: Step) -> bool:
        """A weight may be near zero by chance, and so unable to move. Say whether one of these was."""
        wanted, slopes = self.reaches, abs(model.here.jacobian)
        if len(slopes):  # It should matter to the row that pulls at it most.
            rows = (slopes * abs(step.solution.multipliers[:, None])).argmax(axis=0)
            moves = slopes[rows].dot(self.units) / slopes[rows, np.arange(len(rows))]
            wanted = np.maximum(wanted, np.nan_to_num(moves, posinf=0))
        chosen = chosen & (self.sizes < wanted / 10)
        self.sizes[chosen], self.radius, self.units = wanted[chosen], 1, np.zeros(0)
        return bool(chosen.any())


def _spread(model: Model, sizes: np.ndarray) -> np.ndarray:
    """A weight without a size gets the least at which it matters to a constraint as much as all the rest."""
    while not sizes.all():
        is_constraint = model.rows.roles != Role.KINK
        slopes = abs(model.here.jacobian[is_constraint])
        totals = abs(model.here.gaps[is_constraint]) + slopes.dot(sizes)
        found = (totals[totals > 0, None] / slopes[totals > 0]).min(axis=0, initial=np.inf)
        if not (is_new := (sizes == 0) & (found > 0) & (found < np.inf)).any():
            break
        sizes = np.where(is_new, found, sizes)
    return sizes
