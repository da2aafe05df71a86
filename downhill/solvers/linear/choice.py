"""Chooses the linear solver: sparse if there is a structure, dense up to a size, and else conjugate gradients."""

from typing import Any

import numpy as np
import scipy.sparse

from ..evaluator import Evaluator, Point
from ..problem import MOST_FOR_A_MATRIX
from .conjugate_gradients import HessianOperator, KrylovModel, hessian_operator
from .gauss_newton import dense_gauss_newton_model
from .hessian import dense_hessian, dense_hessian_model, sparse_hessian, squared_scales
from .model import QuadraticModel
from .sparse import SparseModel


def hessian_at(evaluator: Evaluator, point: Point, previous: Any = None) -> Any:
    """An array, a sparse matrix or a ``HessianOperator``; None if it is not finite. ``previous`` is the last one."""
    if (structure := evaluator.structure(of_squares=False)) is not None:
        return sparse_hessian(evaluator, point, structure)
    if evaluator.problem.suits_dense_steps or isinstance(previous, np.ndarray):
        return dense_hessian(evaluator, point)
    return hessian_operator(evaluator, point, None if previous is None else abs(previous.diagonal()))


def hessian_model(evaluator: Evaluator, point: Point) -> QuadraticModel | None:
    """Of ``point.hessian``. Conjugate gradients are replaced by a dense matrix if that is convex and they are slow."""
    # A weight without any slope may leave its bound along negative curvature.
    free = evaluator.is_free(point) | ((point.gradient == 0) & (evaluator.low < evaluator.high))
    if isinstance(point.hessian, HessianOperator):
        model = KrylovModel(evaluator, point, squared_scales(point), free)
        if not model.is_cut_short or len(free) > MOST_FOR_A_MATRIX:
            return model
        if (dense := dense_hessian(evaluator, point)) is None or not _is_convex(dense):
            return model  # Eigenvalues at each step would cost far more.
        point.hessian = dense
    if scipy.sparse.issparse(point.hessian):
        return _sparse_model(evaluator, point, squared_scales(point), free)
    return None if point.hessian is None else dense_hessian_model(evaluator, point, free)


def _is_convex(matrix: np.ndarray) -> bool:
    return not scipy.linalg.lapack.dpotrf(matrix + np.diag(1e-10 * matrix.diagonal()))[1]


def gauss_newton_model(evaluator: Evaluator, point: Point) -> QuadraticModel:
    if type(point.hessian) is np.ndarray:
        return dense_gauss_newton_model(evaluator, point)
    return _sparse_model(evaluator, point, point.hessian.diagonal(), evaluator.is_free(point))


def _sparse_model(evaluator: Evaluator, point: Point, scales: np.ndarray, free: np.ndarray) -> SparseModel:
    model = SparseModel(point.hessian.structure.ldl, point.hessian, point.gradient, scales, free, evaluator.epsilon)
    if model.is_singular and model.gain < evaluator.epsilon**1.15 * abs(point.loss):
        model.gain = 0.0  # What is left of the step is rounding noise along the directions without effect.
    return model


def negative_curvature(evaluator: Evaluator, point: Point) -> np.ndarray | None:
    """A direction within the bounds along which the curvature is -1, if there is one. The size is of no concern."""
    point = Point(point.x, point.loss, point.gradient, point.monitors, point.count, hessian_at(evaluator, point))
    return None if (model := hessian_model(evaluator, point)) is None else model.way_down
