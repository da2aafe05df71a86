"""One round of the search: SciPy's L-BFGS-B, in coordinates where nothing depends on the user's units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.optimize

from .landscape import Landscape, Point, is_free

_NO_LIMIT = 2**31 - 1
_WALL = 1e30  # A loss this far above the slope's promise is of no more use to a line search than NaN.


@dataclass
class SearchFrame:
    """Axes along the weights, each as long as its unit; but for the weights that are ``turned``, ``directions``."""

    units: np.ndarray
    turned: np.ndarray | None = None
    directions: np.ndarray | None = None

    def move(self, z: np.ndarray) -> np.ndarray:
        move = self.units * z
        if self.directions is not None:
            move[self.turned] = self.directions @ z[self.turned]
        return move

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        slope = self.units * gradient
        if self.directions is not None:
            slope[self.turned] = gradient[self.turned] @ self.directions
        return slope


class SearchRound:
    """SciPy's first step has the length one. Here that is ``first_step`` in the frame, or else Newton's step.

    ``accept`` gets each point that is lower than all before, and says whether to go on.
    """

    def __init__(
        self,
        landscape: Landscape,
        origin: Point,
        frame: SearchFrame,
        first_step: float | None,
        accept: Callable[[Point], bool],
    ) -> None:
        self._landscape, self._frame, self._accept = landscape, frame, accept
        self._origin = self._accepted = self._lowest = origin
        self._steepness = scipy.linalg.norm(
            frame.slope(origin.gradient * is_free(landscape, origin)), check_finite=False
        )
        self._length = first_step or self._steepness
        self._bounds: scipy.optimize.Bounds | None = None

    def run(self, memory: int, iterations: int) -> bool:
        """Say whether the round ended by itself."""
        landscape, frame = self._landscape, self._frame
        if not 0 < self._steepness * self._length < np.inf:
            return True
        if np.isfinite(landscape.low).any() or np.isfinite(landscape.high).any():
            sides = [(side - self._origin.x) / (frame.units * self._length) for side in (landscape.low, landscape.high)]
            if frame.turned is not None:
                sides[0][frame.turned], sides[1][frame.turned] = -np.inf, np.inf
            self._bounds = scipy.optimize.Bounds(*sides)
        result = scipy.optimize.minimize(
            self._loss_and_slope,
            np.zeros_like(self._origin.x),
            method="L-BFGS-B",
            jac=True,
            bounds=self._bounds,
            callback=self._end_iteration,
            options={"maxcor": memory, "ftol": 0, "gtol": 0, "maxiter": iterations, "maxfun": _NO_LIMIT},
        )
        if self._lowest is not self._accepted:  # A line search that failed has still found something.
            self._accept(self._lowest)
        return result.nit < iterations

    def _loss_and_slope(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        landscape, scale = self._landscape, self._steepness * self._length
        x = self._origin.x + self._frame.move(z * self._length)
        if self._bounds is not None:  # Exactly on them, whatever the rounding.
            x = np.where(z <= self._bounds.lb, landscape.low, np.where(z >= self._bounds.ub, landscape.high, x))
        point, level = landscape.at(x) if z.any() else self._origin, self._accepted.loss / scale
        if point is not None:
            self._lowest = point if point.loss < self._lowest.loss else self._lowest
            gradient = point.gradient
            if self._bounds is not None:
                gradient = gradient * ((x >= landscape.low) & (x <= landscape.high))
            slope = self._frame.slope(gradient) / self._steepness
            if point.loss / scale < level + _WALL and np.isfinite(slope).all():
                return point.loss / scale, slope
        # SciPy cannot back away from NaN, so it is shown a slope that rises instead.
        return level + abs(level) + 1, -self._frame.slope(self._accepted.gradient) / self._steepness

    def _end_iteration(self, _: np.ndarray) -> None:
        if self._lowest is not self._accepted:
            self._accepted = self._lowest
            if not self._accept(self._lowest):
                raise StopIteration
