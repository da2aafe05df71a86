"""The sums over rows that a least-squares step needs, as expressions for an engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..symbolic.analysis.squares import NotSquares, squares_in
from ..symbolic.autodiff.jvp import push_forward
from ..symbolic.library import Variable, shared, tensor
from ..symbolic.rewrite.library_rewrites import quick_building
from .weights import Weights

_MOST_WEIGHTS = 5000  # A matrix then has 200 MB, and a step takes several.


class Sums(NamedTuple):
    """Of the weighted squares. The derivatives are along the columns of a basis."""

    hessian: Variable
    gradient: Variable
    total: Variable
    count: Variable  # Of those that have a weight.
    negatives: Variable  # Those whose weight is below zero.


def require_room_for_matrix(weights: Weights) -> None:
    if weights.count > _MOST_WEIGHTS:
        raise ValueError(
            f"lm and the covariance take up to {_MOST_WEIGHTS:,} values in the parameters, and these have "
            f"{weights.count:,}; use algo='lbfgs', with no covariance"
        )


def new_basis(weights: Weights) -> Variable:
    require_room_for_matrix(weights)
    return shared(np.eye(weights.count), name="basis", borrow=True, shape=(weights.count,) * 2)


def sums_of_squares(loss: Variable, weights: Weights, basis: Variable) -> Sums:
    with quick_building():
        squares, zero = squares_in(loss, weights.params), np.float64(0)
        seeds = dict(zip(weights.params, weights.pieces(basis)))
        tangents = push_forward([square.residual for square in squares], seeds, weights.count)
        parts: list[Sequence[Variable]] = []
        for (weight, residual), tangent in zip(squares, tangents):
            # What has no weight is left out even if it is NaN, as for a missing value.
            is_absent, root = tensor.eq(weight, 0), tensor.sqrt(abs(weight).astype("float64"))
            residuals = tensor.switch(is_absent, zero, root * residual).flatten()
            tangent = tensor.second(residual[..., None], tensor.zeros_like(basis[0])) if tangent is None else tangent
            jacobian = tensor.switch(is_absent[..., None], zero, root[..., None] * tangent)
            if residual.ndim != 1:
                jacobian = jacobian.reshape((residual.size, weights.count))
            products = 2 * tensor.dot(jacobian.T, jacobian), 2 * tensor.dot(residuals, jacobian)
            counts = (each.sum().astype("float64") for each in (weight > 0, weight < 0))
            parts.append([*products, tensor.square(residuals).sum(), *counts])
        return Sums(*(sum(column[1:], column[0]) for column in zip(*parts)))


def refuse_negatives(count: float) -> None:
    if count:
        raise NotSquares(f"{count:,.0f} of its squares are subtracted or have negative weights")


@contextmanager
def turned(basis: Variable, directions: np.ndarray) -> Iterator[None]:
    """Take derivatives along ``directions`` for a while, instead of along the weights."""
    basis.get_value(borrow=True)[:] = directions
    try:
        yield
    finally:
        basis.get_value(borrow=True)[:] = np.eye(len(directions))
