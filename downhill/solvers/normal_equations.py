"""The normal equations: the sums over rows that a least-squares step needs, as expressions for an engine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..symbolic.analysis.squares import Role, Squares
from ..symbolic.library import Variable, tensor

_NEGLIGIBLE = 1e-8  # Of the mean square of the observations.


class Totals(NamedTuple):
    total: Variable
    observations: Variable  # The residuals that show the scatter. Zero if the classical errors do not hold.
    weighted: Variable  # The squares whose weight is above zero.
    negatives: Variable  # Those whose weight is below.


def with_weight(weight: Variable, rows: Variable) -> Variable:
    """What has no weight is left out even if it is NaN, as for a missing value."""
    return tensor.switch(tensor.eq(weight, 0), np.float64(0), tensor.sqrt(abs(weight).astype("float64")) * rows)


def weighted_rows(squares: Squares, tangents: Sequence[Variable], width: int) -> tuple[list[Variable], list[Variable]]:
    """For each array of squares, a vector of residuals and a matrix of their derivatives along ``width`` directions."""
    vectors, matrices = [], []
    for (weight, residual, _), tangent in zip(squares.terms, tangents):
        vectors.append(with_weight(weight, residual).flatten())
        jacobian = with_weight(weight[..., None], tangent)
        matrices.append(jacobian if residual.ndim == 1 else jacobian.reshape((residual.size, width)))
    return vectors, matrices


def normal_equations(residuals: Sequence[Variable], jacobians: Sequence[Variable]) -> tuple[Variable, Variable]:
    """The gradient, and Gauss and Newton's Hessian."""
    gradient = _sum([2 * tensor.dot(vector, matrix) for vector, matrix in zip(residuals, jacobians)])
    return gradient, _sum([2 * tensor.dot(each.T, each) for each in jacobians])


def totals_of(squares: Squares, residuals: Sequence[Variable], weights: int) -> Totals:
    totals = [tensor.square(each).sum() for each in residuals]
    weighted = [(each.weight > 0).sum().astype("float64") for each in squares.terms]
    negatives = [(each.weight < 0).sum().astype("float64") for each in squares.terms]
    if squares.slope is not None:  # A function of the total that falls is as good as a negative weight.
        negatives.append(_sum(weighted) * (squares.slope < 0))
    count = _observations([each.role for each in squares.terms], totals, weighted, weights)
    return Totals(_sum(totals), count, _sum(weighted), _sum(negatives))


def mean_weight(squares: Squares) -> Variable:
    """Of those that have one."""
    sums = [(each.weight.sum(), (each.weight > 0).sum()) for each in squares.terms]
    total, count = (_sum(column).astype("float64") for column in zip(*sums))
    return total / count


def _sum(terms: Sequence[Variable]) -> Variable:
    return sum(terms[1:], terms[0]) if terms else tensor.constant(np.float64(0))


def _observations(
    roles: Sequence[Role], totals: Sequence[Variable], counts: Sequence[Variable], width: int
) -> Variable:
    """A penalty counts for what its size shows it to be worth, and at least as much as it can say of the weights."""
    plain = Role.OBSERVATION if Role.OBSERVATION in roles else Role.PENALTY
    total, count = (_sum([each for each, role in zip(column, roles) if role is plain]) for column in (totals, counts))
    found, scatter = count, total / tensor.maximum(count, 1)
    for role, own_total, own_count in zip(roles, totals, counts):
        if role is Role.PENALTY and role is not plain:
            worth = tensor.clip(tensor.round(4 * own_total / scatter), tensor.minimum(own_count, width), own_count)
            found += tensor.switch(own_total > _NEGLIGIBLE * scatter, worth, 0)
        elif role is plain and roles.count(plain) > 1:  # More zeros than the weights can make are no noise.
            found -= own_count * ((own_total < _NEGLIGIBLE * scatter) & (own_count > width))
    if reshaped := [each for each, role in zip(totals, roles) if role is Role.RESHAPED]:
        return tensor.switch(_sum(reshaped) <= _NEGLIGIBLE * scatter, found, 0)
    return found
