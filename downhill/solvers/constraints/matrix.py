"""The Jacobian of a quadratic program's rows. Bounds and a lasso have one entry in each, which is kept apart."""

from dataclasses import dataclass

import numpy as np
import scipy

_LEAST_PIVOT = 1e-11  # Of a diagonal element. Below it, normal equations have lost too many digits.


@dataclass
class RowMatrix:
    """The ``dense`` rows, and after them those that have only an entry in one of the ``columns``."""

    dense: np.ndarray
    columns: np.ndarray
    entries: np.ndarray

    def __abs__(self) -> "RowMatrix":
        return RowMatrix(abs(self.dense), self.columns, abs(self.entries))

    def times(self, step: np.ndarray) -> np.ndarray:
        return np.concatenate([self.dense.dot(step), self.entries * step[self.columns]])

    def combined(self, factors: np.ndarray) -> np.ndarray:
        """The sum of the rows, each times its factor."""
        count = len(self.dense)
        return factors[:count].dot(self.dense) + self.by_column(factors[count:] * self.entries)

    def by_column(self, values: np.ndarray) -> np.ndarray:
        """The totals of a value for each row that has one entry."""
        return np.bincount(self.columns, values, self.dense.shape[1])

    def normal_factor(self, weights: np.ndarray, hessian: np.ndarray, root: np.ndarray) -> np.ndarray:
        """The triangular root of ``hessian``, which is ``root.T @ root``, plus the rows' weighted outer products."""
        count = len(self.dense)
        rows, diagonal = self.dense * np.sqrt(weights[:count, None]), self.by_column(weights[count:] * self.entries**2)
        matrix = hessian + rows.T.dot(rows) if count else hessian.copy()
        matrix.flat[:: len(matrix) + 1] += diagonal
        factor, failed = scipy.linalg.lapack.dpotrf(matrix)
        if not failed and (factor.diagonal() ** 2 > _LEAST_PIVOT * matrix.diagonal()).all():
            return factor
        return np.linalg.qr(np.concatenate([rows, root, np.diag(np.sqrt(diagonal))]), "r")


def split_space(rows: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The singular value decomposition without the values below ``least``, and the null space in columns."""
    left, values, right = np.linalg.svd(rows, full_matrices=len(rows) < rows.shape[1])
    rank = np.count_nonzero(values > least)
    return left[:, :rank], values[:rank], right[:rank], right[rank:].T
