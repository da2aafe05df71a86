"""The model of the dense Hessian, whose small eigenvalues a second pass recovers."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from .. import finite_differences
from ..evaluator import ROUNDING, Evaluator, Point
from ..formulas import SLOPE_SCALE
from ..sparse.structure import SparseMatrix, Structure
from .dense import LEAST_PIVOT, DenseModel, by_cholesky

_MOST_WITHOUT_SHORTCUTS = 8


class Eigensystem(NamedTuple):
    """Directions that the Hessian makes orthogonal, each with the length one when multiplied by ``scales``."""

    scales: np.ndarray
    directions: np.ndarray  # One in each column, over the free weights.
    curvatures: np.ndarray  # Zero for those that are rounding noise.
    coordinates: np.ndarray  # The inverse of the directions, which may be too nearly parallel to invert.


def sparse_hessian(evaluator: Evaluator, point: Point, structure: Structure) -> SparseMatrix | None:
    matrix = structure.colouring.matrix(functools.partial(evaluator.hessian_products, point.x))
    return None if matrix is None else structure.own(matrix)


def dense_hessian(evaluator: Evaluator, point: Point) -> np.ndarray | None:
    """Exact, unless an op has no second derivative. None if it is not finite."""
    if structure := evaluator.structure(of_squares=False):
        return None if (sparse := sparse_hessian(evaluator, point, structure)) is None else sparse.toarray()
    if (problem := evaluator.problem).has_exact_hessian:
        if (
            (quick := problem.predictor_hessian)
            and (sums := evaluator.call(quick[0], point.x))
            and math.isfinite(sums[0])
        ):
            return quick[1].matrix(sums[1])
        matrix = evaluator.hessian_products(point.x, problem.identity)
    else:
        found = finite_differences.measure_matrix(evaluator, point, finite_differences.first_guess(evaluator, point))
        matrix = found.matrix / found.units / found.units[:, None]
    return None if matrix is None else (matrix + matrix.T) / 2


def products_along(evaluator: Evaluator, point: Point, directions: np.ndarray) -> np.ndarray | None:
    """Of the Hessian with directions along which the curvature is about one or less."""
    if evaluator.problem.has_exact_hessian:
        return evaluator.hessian_products(point.x, directions)
    return finite_differences.hessian_products(evaluator, point, directions)


def squared_scales(point: Point) -> np.ndarray:
    """The curvature along each weight; or for one that has little, what its slope or its neighbours suggest."""
    own = abs(point.hessian.diagonal())
    scales = np.maximum(own, SLOPE_SCALE * point.gradient**2 / finite_differences.loss_scale(point))
    if (is_known := (scales > 0) & (scales == own)).all():
        return scales
    if isinstance(sizes := abs(point.hessian), np.ndarray):
        coupled = np.where(is_known, sizes**2 / np.where(is_known, scales, 1), sizes * (scales == 0)).max(axis=1)
    else:
        sizes = sizes.tocsr()
        is_firm, theirs = is_known[sizes.indices], scales[sizes.indices]
        sizes.data = np.where(is_firm, sizes.data**2 / np.where(is_firm, theirs, 1), sizes.data * (theirs == 0))
        coupled = sizes.max(axis=1).toarray().ravel()
    return np.where(is_known, scales, np.maximum(scales, coupled))


def least_curvature(evaluator: Evaluator) -> float:
    """That rounding cannot account for, in a scaled Hessian. Differences have fewer digits."""
    return evaluator.epsilon**1.5 if evaluator.problem.has_exact_hessian else ROUNDING * evaluator.epsilon


def is_plain(evaluator: Evaluator, hessian: Any) -> bool:
    """Whether it is exact to many digits, and large enough for a shortcut to pay."""
    is_exact = evaluator.problem.has_exact_hessian and ROUNDING * evaluator.epsilon < LEAST_PIVOT
    return is_exact and type(hessian) is np.ndarray and len(hessian) > _MOST_WITHOUT_SHORTCUTS


def eigensystem(evaluator: Evaluator, point: Point, free: np.ndarray) -> Eigensystem:
    scales = np.sqrt(squared_scales(point)[free])
    scales[scales == 0] = 1
    matrix = (point.hessian if free.all() else point.hessian[np.ix_(free, free)]) / scales / scales[:, None]
    if is_plain(evaluator, matrix) and (model := by_cholesky(matrix, scales)):
        lengths = np.linalg.norm(vectors := scipy.linalg.lapack.dtrtri(model.root)[0], axis=0)
        if lengths.dot(lengths) < 1 / LEAST_PIVOT:
            inverse = lengths[:, None] * model.root * scales
            return Eigensystem(scales, vectors / lengths / scales[:, None], lengths**-2, inverse)
    values, vectors = np.linalg.eigh(matrix)
    floor, inverse = ROUNDING * evaluator.epsilon, vectors.T
    if len(values) and (abs(values).min() < max(LEAST_PIVOT, floor) or not evaluator.problem.has_exact_hessian):
        roots = np.sqrt(np.maximum(abs(values), floor))
        vectors, inverse = vectors / roots, roots[:, None] * inverse
        basis = np.zeros((len(free), len(values)))
        basis[free] = vectors / scales[:, None]
        if (products := products_along(evaluator, point, basis)) is None:
            values = np.sign(values) * (abs(values) > floor)
        else:
            values, turn = np.linalg.eigh((basis.T @ products + products.T @ basis) / 2)
            vectors, inverse = vectors @ turn, turn.T @ inverse
            values = values * (abs(values) > np.maximum(floor, least_curvature(evaluator) * (vectors**2).sum(axis=0)))
        lengths = np.linalg.norm(vectors, axis=0)
        vectors, values, inverse = vectors / lengths, values / lengths**2, lengths[:, None] * inverse
    return Eigensystem(scales, vectors / scales[:, None], values, inverse * scales)


def dense_hessian_model(evaluator: Evaluator, point: Point, free: np.ndarray) -> DenseModel:
    if free.all():
        return by_cholesky(point.hessian, point.gradient) or _by_eigensystem(evaluator, point, free)
    found = by_cholesky(point.hessian[np.ix_(free, free)], point.gradient[free])
    return (found or _by_eigensystem(evaluator, point, free)).among_all(free)


def _by_eigensystem(evaluator: Evaluator, point: Point, free: np.ndarray) -> DenseModel:
    scales, directions, curvatures, coordinates = eigensystem(evaluator, point, free)
    least, slopes = least_curvature(evaluator), point.gradient[free] @ directions
    size = math.sqrt(abs(point.loss)) + np.linalg.norm(scales * point.x[free])
    slopes[(curvatures == 0) & (abs(slopes) <= math.sqrt(least) * size)] = 0  # Along a ridge it is rounding noise.
    bends = np.maximum(abs(curvatures), least)
    root = np.sqrt(bends)[:, None] * coordinates
    lowest = curvatures.argmin()
    way_down = directions[:, lowest] / math.sqrt(bends[lowest]) if curvatures[lowest] < 0 else None
    newton = directions @ (slopes / bends)
    return DenseModel(root, newton, float(slopes @ (slopes / bends)) / 2, not curvatures.all(), way_down)
