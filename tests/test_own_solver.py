"""A new search takes one file, as docs/architecture.md says, and serves fit and minimize alike."""

import numpy as np

import downhill
from downhill.solvers.optimizer import SolverOptimizer
from downhill.solvers.solver import Solver, Verdict
from downhill.symbolic import shared
from downhill.symbolic import tensor as T


class CoordinateSolver(Solver):
    """The secant of the slope along each weight in turn, which is exact for a parabola."""

    name = "coordinate"

    def search(self):
        while abs(self.point.gradient).max() > 1e-9:
            for move in np.eye(len(self.point.x)):
                slope, ahead = self.point.gradient @ move, self.evaluator.at(self.point.x + move).gradient @ move
                yield self.evaluator.at(self.point.x - move * slope / (ahead - slope))
        return Verdict.CONVERGED


class Coordinate(SolverOptimizer):
    solver = CoordinateSolver


def regression():
    rng, w, x, y = np.random.default_rng(0), shared(np.zeros(3), name="w"), T.dmatrix("x"), T.dvector("y")
    return ((x @ w - y) ** 2).sum(), w, [rng.normal(size=(30, 3)), rng.normal(size=30)]


def test_it_serves_fit():
    loss, _, (design, seen) = regression()
    fit = downhill.fit(loss, [design, seen], algo="coordinate")
    exact, (squares,), *_ = np.linalg.lstsq(design, seen, rcond=None)
    assert (fit.algo, fit.converged) == ("coordinate", True)
    np.testing.assert_allclose(fit.params["w"], exact, rtol=1e-8)
    np.testing.assert_allclose(fit.covariance, squares / 27 * np.linalg.inv(design.T @ design), rtol=1e-8)


def test_it_serves_minimize():
    loss, w, (design, seen) = regression()
    downhill.minimize(loss, [design, seen], algo="coordinate", max_updates=1, verbose=0)
    first = design[:, 0]
    np.testing.assert_allclose(w.get_value(), [first @ seen / (first @ first), 0, 0], rtol=1e-12)
