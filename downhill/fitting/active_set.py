"""The inverse curvature on the active set: in the directions that keep to the constraints and kinks that hold."""

import math
from collections.abc import Callable

import numpy as np

from ..solvers.constraints.lagrangian import Role
from ..solvers.constraints.matrix import split_space
from ..solvers.constraints.sqp import ActiveSet
from ..solvers.evaluator import ROUNDING, Evaluator, Point
from ..solvers.linear.hessian import least_curvature, products_along
from . import covariance
from .covariance import Spread, marked

AS_GIVEN = "They take the active constraints and kinks as given."
ON_KINK = "it rests on a kink"
ON_EDGE = "it rests on the edge of the loss's domain"
CONSTRAINED = "the constraints fix it"
KINKED_ROWS = "the loss has a kink in each row, so its curvature does not show the scatter; pass intervals='bootstrap'"
_REDUNDANT = 1e-13  # A singular value of the active rows.
_FIXED = 1e-9  # A weight's share in the directions that are left.


def has_kinked_rows(active: ActiveSet) -> bool:
    """Whether the data lie across a kink, as for a quantile. A penalty has no more kinks than weights to act on."""
    model, rows, sides = active.model, active.model.rows, active.solution.sides
    if np.count_nonzero((rows.roles == Role.PIECE) & (sides == 0)) > rows.lagrangian.slacks_of_loss:
        return True
    is_sharp = np.isin(rows.blocks, [block for block, kink in enumerate(rows.lagrangian.kinks) if kink.is_sharp])
    groups = np.where(np.bincount(rows.blocks)[rows.blocks] > 1, rows.blocks, -1)  # A loop may have made the rows.
    for group in np.unique(groups[model.jumps > 0]):
        own = (groups == group) & (model.jumps > 0)
        is_met = (sides[own] == 0).any() or len(np.unique(sides[own & is_sharp])) > 1
        if is_met and own.sum() > model.here.jacobian[own].any(axis=0).sum():
            return True
    return False


def inverse_gauss_newton(active: ActiveSet, evaluator: Evaluator, point: Point) -> Spread:
    def matrix_along(basis: np.ndarray) -> np.ndarray | None:
        width = basis.shape[1]
        turned = evaluator.gauss_newton(point.x, np.pad(basis, ((0, 0), (0, len(basis) - width))))
        return None if turned is None else turned.hessian[:width, :width]

    return _inverse(active, evaluator, point.hessian.diagonal(), matrix_along, None)


def inverse_hessian(active: ActiveSet) -> Spread:
    """Of the Lagrangian, which has the curvature of the constraints too."""
    model, evaluator, count = active.model, active.model.rows.evaluator, active.model.rows.count
    point = model.rows.curved(model.here, model.multipliers_of(active.solution))
    if point is None or point.hessian is None:
        return covariance.unknown(count, covariance.NO_HESSIAN)

    def with_slacks(basis: np.ndarray) -> np.ndarray:
        return np.pad(basis, ((0, len(point.x) - count), (0, 0)))

    def matrix_along(basis: np.ndarray) -> np.ndarray | None:
        products = products_along(evaluator, point, with_slacks(basis))
        return None if products is None else basis.T @ products[:count]

    def are_quadratic(directions: np.ndarray) -> np.ndarray:
        return covariance.are_quadratic(evaluator, point, with_slacks(directions))

    return _inverse(active, evaluator, point.hessian.diagonal()[:count], matrix_along, are_quadratic)


def _inverse(
    active: ActiveSet,
    evaluator: Evaluator,
    curvatures: np.ndarray,
    matrix_along: Callable[[np.ndarray], np.ndarray | None],
    are_quadratic: Callable[[np.ndarray], np.ndarray] | None,
) -> Spread:
    count, units, floor = len(curvatures), active.units.copy(), ROUNDING * evaluator.epsilon
    units[:count] = np.where(curvatures, abs(curvatures) ** -0.5, units[:count])
    basis, reasons = _free_directions(active, units)
    units, directions, bends = units[:count], basis, np.zeros(0)
    for _ in range(2 if basis.size else 0):  # The second pass recovers the small eigenvalues.
        directions = directions / np.sqrt(np.maximum(abs(bends), floor)) if len(bends) else directions
        if (matrix := matrix_along(directions * units[:, None])) is None:
            return covariance.unknown(count, covariance.NO_HESSIAN)
        bends, turn = np.linalg.eigh((matrix + matrix.T) / 2)
        directions = directions @ turn
    least = evaluator.epsilon**1.5 if are_quadratic is None else least_curvature(evaluator)
    is_seen = bends > np.maximum(floor, least * (directions**2).sum(axis=0))
    directions = directions / np.sqrt(np.where(is_seen, bends, 1))
    if are_quadratic is not None and is_seen.any():
        is_seen[is_seen] = are_quadratic(directions[:, is_seen] * units[:, None])
    limit = 10 * math.sqrt(evaluator.epsilon)
    spread = covariance.spread_of(
        directions[:, is_seen], directions[:, ~is_seen], units, limit, covariance.UNIDENTIFIED
    )
    spread.reasons |= reasons
    return spread


def _free_directions(active: ActiveSet, units: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
    """Orthonormal, over the weights in ``units``; and why some weights have no error."""
    model, rows, is_active = active.model, active.model.rows, active.solution.sides == 0
    x, count = model.here.x, rows.count
    is_on_bound = (x <= rows.evaluator.low) | (x >= rows.evaluator.high)
    basis = split_space(model.active_rows(active.solution._replace(walls=is_on_bound), units), _REDUNDANT)[-1]
    if len(x) > count:
        basis = split_space(basis[:count].T, _FIXED)[2].T
    is_fixed = np.linalg.norm(basis, axis=1) < _FIXED
    basis[is_fixed] = 0

    def is_met_by(role: Role) -> np.ndarray:
        return model.here.jacobian[is_active & (rows.roles == role), :count].any(axis=0)

    reasons = marked(is_fixed, CONSTRAINED) | marked(is_fixed & is_met_by(Role.KINK), ON_KINK)
    return basis, reasons | marked(is_met_by(Role.EDGE), ON_EDGE) | marked(is_on_bound[:count], covariance.ON_BOUND)
